"""Each of these tests assumes that nobody else uses the table meanwhile."""

import pytest
from app import app
from fastapi.testclient import TestClient


@pytest.fixture
def client():
    client = TestClient(app)
    client.delete("/users")
    return client


@pytest.mark.parametrize("name", ["ann", "bob", "cy", "di", "ed", "flo"])
def test_add(client, name):
    client.post(f"/users/{name}")
    assert client.get("/users").json() == [name]


def test_register(client):
    assert client.post("/users/gil").status_code == 200


@pytest.mark.depends(on="test_register")
def test_is_registered():
    assert TestClient(app).get("/users").json() == ["gil"]


@pytest.mark.depends(isolated=True)
def test_a_new_database_is_empty():
    assert TestClient(app).get("/users").json() == []
