import os
import subprocess
import sys
import uuid

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

import pytest_xdepends

SERVER = make_url(os.environ["TEST_SERVER"])  # such as postgresql+psycopg://postgres:secret@127.0.0.1:5432
OWN_DATABASE = f"test_{os.getpid()}_{uuid.uuid4().hex[:8]}"


def url_of(name):
    return SERVER.set(database=name).render_as_string(hide_password=False)


# This must come before the application is imported, since it reads its settings then.
os.environ["DATABASE_URL"] = url_of(OWN_DATABASE)


def run_sql(statement):
    engine = create_engine(url_of("postgres"), isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.execute(text(statement))


@pytest_xdepends.shared_fixture
def template():
    """One migrated database for the whole run."""
    name = f"{OWN_DATABASE}_template"
    run_sql(f"CREATE DATABASE {name}")
    try:
        environment = {**os.environ, "DATABASE_URL": url_of(name)}
        subprocess.run([sys.executable, "-m", "migrate"], env=environment, check=True)
        yield name
    finally:
        run_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session", autouse=True)
def database(template):
    """A copy of it for this process."""
    run_sql(f"CREATE DATABASE {OWN_DATABASE} TEMPLATE {template}")
    yield
    run_sql(f"DROP DATABASE {OWN_DATABASE} WITH (FORCE)")
