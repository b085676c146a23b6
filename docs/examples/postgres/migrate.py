"""Stands in for `alembic upgrade head`."""

from app import engine
from sqlalchemy import text

with engine.begin() as connection:
    connection.execute(text("CREATE TABLE users (name text PRIMARY KEY)"))
