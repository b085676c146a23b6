"""Workers behind execnet's socket server, each with its own copy of the suite."""

import shutil
import subprocess
import sys

import pytest

SERVER = """
import execnet
from execnet.script import socketserver
socketserver.execmodel = execnet.gateway_base.get_execmodel("thread")
socket = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print("port", socket.getsockname()[1], flush=True)
socketserver.startserver(socket, loop=False)
"""
SUITE = """
    def test_a(handoff): handoff["from"] = os.getcwd()
    @depends("test_a", lock="seats")
    @pytest.mark.parametrize("n", "xy")
    def test_b(n, handoff):
        probe.meet(n, "x", "y")
        probe.note("folders", [handoff["from"], os.getcwd()])
    @depends(cleans_up="test_a")
    def test_stop(handoff): assert handoff["from"]
"""


@pytest.fixture
def machines(project, tmp_path):
    """Starts a server for each list of plugins, and returns the options that reach them."""
    servers = []
    project.plugins = []

    def start(*plugins):
        options = ["--dist=load"]
        for number, own in enumerate(plugins):
            home = tmp_path / f"machine{len(servers)}" / "suite"
            shutil.copytree(project.root, home)
            environment = project.environment(PYTEST_PLUGINS=f"xdist.plugin,{own}".strip(","))
            command = [sys.executable, "-c", SERVER]
            servers.append(
                subprocess.Popen(command, env=environment, cwd=home, stdout=subprocess.PIPE, text=True)
            )
            port = next(line for line in servers[-1].stdout if line.startswith("port")).split()[1]
            options.append(f"--tx=socket=127.0.0.1:{port}//chdir={home}//id=m{number}")
        return options

    yield start
    for server in servers:
        with server:
            server.kill()


OURS = "pytest_xdepends.plugin"
CONTROLLER = {"PYTEST_PLUGINS": f"xdist.plugin,{OURS}"}


def test_everything_travels_over_execnet(project, machines):
    project.tests(SUITE).ini("depends_locks = seats=2")
    run = project.run(*machines(OURS, OURS), "--depends-save=run.json", env=CONTROLLER)
    run.expect(passed="a b[x] b[y] stop")
    assert sorted(written == read for (written, read), _ in run.notes("folders")) == [False, True]

    options = machines(OURS, OURS)
    shutil.move(project.root / "run.json", project.root / "only-here.json")
    project.run(*options, "-kstop", "--depends-resume=only-here.json", env=CONTROLLER).expect(passed="stop")


@pytest.mark.parametrize("second", ["", "old"])
def test_a_worker_that_cannot_take_part(project, machines, second):
    project.tests(SUITE).write(
        "old.py", f"import pytest_xdepends.parallel.messages as w\nw.VERSION = 0\npytest_plugins = '{OURS}'"
    )
    run = project.run(*machines(OURS, second), env=CONTROLLER)
    run.usage_error("worker m1", "pytest-xdepends", "declares dependencies")


def test_a_worker_without_the_plugin_and_one_of_our_options(project, machines):
    project.tests("def test_a(): pass")
    project.run(*machines(""), "--depends-schedule=batches", env=CONTROLLER).usage_error(
        "m0", "--depends-schedule"
    )


def test_a_worker_without_the_plugin_and_no_declarations(project, machines):
    project.tests("def test_a(): pass")
    project.run(*machines(OURS, ""), env=CONTROLLER).expect(passed="a").once(
        "m1 does not have pytest-xdepends"
    )
