"""A small application that reads its settings and makes its engine on import."""

import os

from fastapi import FastAPI
from sqlalchemy import create_engine, text

engine = create_engine(os.environ["DATABASE_URL"])
app = FastAPI()


@app.post("/users/{name}")
def add_user(name: str) -> None:
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO users VALUES (:name)"), {"name": name})


@app.get("/users")
def list_users() -> list[str]:
    with engine.begin() as connection:
        return list(connection.scalars(text("SELECT name FROM users ORDER BY name")))


@app.delete("/users")
def delete_users() -> None:
    with engine.begin() as connection:
        connection.execute(text("DELETE FROM users"))
