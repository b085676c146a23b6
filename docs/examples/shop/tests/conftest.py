import json
import os
from http.client import HTTPConnection

import pytest


@pytest.fixture(params=["acme", "globex", "initech", "umbrella"])
def tenant(request):
    return request.param


@pytest.fixture
def work(pytestconfig):
    """Where the artefact and the database live. Runs side by side each need their own SHOP_DIR."""
    folder = pytestconfig.rootpath / os.environ.get("SHOP_DIR", ".work")
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def call(handoff):
    """Calls the service that a test upstream has started, on whichever worker."""

    def call(method, path):
        connection = HTTPConnection("127.0.0.1", handoff["port"], timeout=30)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    return call
