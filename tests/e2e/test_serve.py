"""`serve` starts a server, waits for it, shows its output, and stops all of it."""

import socket

import pytest

SERVER = """
    import http.server, subprocess, sys
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            print("asked for", self.path)
            self.send_response(404 if "no" in self.path else 200); self.end_headers()
    if sys.argv[2:] == ["parent"]: subprocess.run([sys.executable, "server.py", sys.argv[1]])
    if sys.argv[2:] == ["dies"]: sys.exit("no database")
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
HEADER = """
import http.client, socket, sys
from pytest_xdepends import serve, shared_fixture
PORT = int(os.environ["PORT"])
COMMAND = [sys.executable, "server.py", PORT]
def get(path):
    line = http.client.HTTPConnection("127.0.0.1", PORT, timeout=30)
    line.request("GET", path); status = line.getresponse().status; line.close()
    return status
"""


def suite(project, text):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        project.variables["PORT"] = str(listener.getsockname()[1])
    return (
        project.write("server.py", SERVER).write("common.py", HEADER).tests("    from common import *" + text)
    )


def test_each_kind_of_readiness_and_the_whole_tree_is_stopped(project):
    suite(
        project,
        """
    @pytest.mark.parametrize("ready", [PORT, f"http://127.0.0.1:{PORT}/up", lambda: get("/")], ids="puf")
    def test_a(ready):
        with serve([*COMMAND, "parent"], ready=ready, cwd=".") as process: assert get("/") == 200
        assert process.returncode is not None
        with pytest.raises(ConnectionError): get("/")
    """,
    ).run("-Werror").expect(passed="a[p] a[u] a[f]")


def test_errors_say_what_has_happened(project):
    run = suite(
        project,
        """
    def test_dies():
        with serve([*COMMAND, "dies"], ready=PORT): pass
    def test_late():
        with serve(COMMAND, ready=lambda: get("/no") == 200, timeout=0): pass
    def test_taken():
        with socket.create_server(("127.0.0.1", PORT)), serve(COMMAND, ready=f"http://127.0.0.1:{PORT}"): pass
    def test_typo():
        with serve(COMMAND, ready="localhost:80"): pass
    """,
    ).run()
    run.expect(1, failed="dies late taken typo")
    assert "exited with status 1" in run.text["dies"] and "no database" in run.text["dies"]
    assert "was not ready after 0 s" in run.text["late"]
    assert "answers before the server has started" in run.text["taken"]
    assert "ready= must be" in run.text["typo"]


@pytest.mark.parametrize("decorator", ["shared_fixture", "pytest.fixture(scope='session')", "pytest.fixture"])
def test_its_output_shows_in_the_report_of_a_failure(project, decorator):
    run = suite(
        project,
        f"""
    @{decorator}
    def server():
        with serve(COMMAND, ready=PORT): yield
    def test_a(server): get("/" + "first")
    def test_b(server): assert not get("/" + "second")
    """,
    ).run("--junitxml=j.xml", "-ojunit_logging=all")
    run.expect(1, passed="a", failed="b").has("asked for /second").lacks("/first")
    assert project.read("j.xml").count("asked for /second") == 1
