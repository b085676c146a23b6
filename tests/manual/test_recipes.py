"""The recipes work as the manual prints them."""

import json
import os
import re
import shutil
import sys
import threading
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import DOCS

PAGE = (DOCS / "recipes.md").read_text(encoding="utf-8")
USERS_OF_WEB = """
    @pytest.mark.parametrize("n", range(2))
    def test_page(web, n):
        probe.signal(f"here{n}")
        probe.wait_for(f"here{1 - n}")
        assert web == "http://127.0.0.1:4321"
"""


def blocks(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n##")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def write_files(project, heading):
    for block in blocks(heading):
        first, _, text = block.partition("\n")
        project.write(first.removeprefix("# "), text)


def test_the_database_recipe_is_the_example():
    for block in blocks("A database for each worker"):
        first, _, text = block.partition("\n")
        assert text == (DOCS / "examples/postgres" / first.removeprefix("# ")).read_text(encoding="utf-8")


@pytest.mark.parametrize(("mode", "processes"), [([], 2), (["-n2"], 3)], ids=["serial", "workers"])
def test_each_process_gets_a_copy_of_one_migrated_database(project, mode, processes):
    path = os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")])
    assert shutil.which("initdb", path=path), "this test needs PostgreSQL"
    project.cold().copy_example("postgres")
    (server,) = blocks("Starting the server too")
    recipe = project.read("conftest.py").replace("def template():", "def template(server):")
    noting = "    import probe\n    probe.note('sql', statement)\n    engine = "
    project.write("conftest.py", server + recipe.replace("    engine = ", noting))
    run = project.run(*mode, env={"PATH": path}).has("9 passed")
    created = [statement.split()[2] for statement, _ in run.notes("sql") if statement.startswith("CREATE")]
    dropped = [statement.split()[2] for statement, _ in run.notes("sql") if statement.startswith("DROP")]
    assert run.code == 0 and sorted(created) == sorted(dropped)
    assert [name.endswith("_template") for name in created] == [True] + [False] * processes


def test_the_database_recipe_ties_no_file_to_another(project):
    project.cold().copy_example("postgres").write("xdepends.rules", ". runs in order")
    project.write("tests/test_zoo.py", "def test_a(): pass\ndef test_b(): pass")
    run = project.run("--depends-plan", env={"TEST_SERVER": "postgresql+psycopg://127.0.0.1:1"})
    run.has("tie 1: 8 tests", "tie 2: 2 tests")


def test_pytest_docker_starts_its_containers_once(project):
    write_files(project, "With pytest-docker")
    project.write(
        "bin/docker",
        f"""#!{sys.executable}
import sys
verb = next(word for word in sys.argv if word in ("up", "port", "down"))
print(verb, file=open({str(project.root / "calls")!r}, "a"))
print("0.0.0.0:4321")
""",
    )
    (project.root / "bin/docker").chmod(0o755)
    path = f"{project.root / 'bin'}{os.pathsep}{os.environ['PATH']}"
    run = project.tests(USERS_OF_WEB).run("-n2", "-ppytest_docker", env={"PATH": path, "DOCKER_HOST": ""})
    assert (run.code, project.read("calls").split()) == (0, ["up", "port", "down"]), run


class Engine(BaseHTTPRequestHandler):
    """Answers as much of Docker's API as starting and removing one container takes."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.command, self.path.partition("?")[0].rpartition("/")[2]))
        found = {
            "ApiVersion": "1.43",
            "Id": "c0ffee",
            "State": {"Status": "running"},
            "NetworkSettings": {"Ports": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "4321"}]}},
        }
        body = json.dumps(found).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *arguments):
        pass


def test_testcontainers_starts_its_container_once(project):
    write_files(project, "With testcontainers")
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine:
        engine.calls = []
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        variables = {
            "DOCKER_HOST": f"tcp://127.0.0.1:{engine.server_port}",
            "TESTCONTAINERS_RYUK_DISABLED": "true",
            "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
            "HOME": str(project.root),
        }
        run = project.tests(USERS_OF_WEB).run("-n2", env=variables)
        engine.shutdown()
    changes = [call for call in engine.calls if call[0] != "GET"]
    assert (run.code, changes) == (0, [("POST", "create"), ("POST", "start"), ("DELETE", "c0ffee")]), run


def test_a_pool_gives_no_account_to_two_tests_at_once(project):
    write_files(project, "A pool of accounts or devices")
    project.tests("""
        import os
        @pytest.mark.parametrize("n", range(8))
        def test_login(account, n):
            os.mkdir(account)
            probe.signal(account)
            probe.wait_for("ann@example.com", "bob@example.com")
            os.rmdir(account)
        @depends(steps=True)
        class TestSteps:
            def test_a(self, account): probe.note("account", account)
            def test_b(self, account): probe.note("account", account)
    """)
    run = project.run("-n3").has("10 passed")
    assert len(set(run.notes("account"))) == 1
