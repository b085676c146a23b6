import json
import os
import socket
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import pytest_xdepends


class AcceptEveryCharge(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        """It would print each request."""


@pytest_xdepends.shared_fixture
def gateway():
    """The port of a stand-in for the payment gateway. One serves all workers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), AcceptEveryCharge) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(params=["acme", "globex", "initech", "umbrella"])
def tenant(request):
    return request.param


@pytest.fixture(scope="session")
def work(pytestconfig):
    """Where the artefact and the database live. Runs side by side each need their own SHOP_DIR."""
    folder = pytestconfig.rootpath / os.environ.get("SHOP_DIR", ".work")
    folder.mkdir(exist_ok=True)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest_xdepends.shared_fixture(on=["test_build.py", "test_db.py::test_migrate"], eager=True, keep=True)
def shop(work):
    """The port of the running shop."""
    port = free_port()
    command = [sys.executable, work / "shop.pyz", work / "shop.db", port]
    with pytest_xdepends.serve(command, ready=f"http://127.0.0.1:{port}/health"):
        yield port


@pytest.fixture
def call(shop):
    def call(method, path, **headers):
        connection = HTTPConnection("127.0.0.1", shop, timeout=30)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    return call
