"""Workers behind execnet's socket server, each with its own copy of the suite."""

import os
import shutil
import signal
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
    project.run(*options, "-kstop", "--depends-resume=only-here.json", env=CONTROLLER).expect(passed="a stop")


@pytest.mark.parametrize("second", ["", "old"])
def test_a_worker_that_cannot_take_part(project, machines, second):
    project.tests(SUITE).write(
        "old.py", f"import pytest_xdepends as w\nw.__version__ = '0.2.0'\npytest_plugins = '{OURS}'"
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


def test_a_rules_file_reaches_machines_that_lack_it(project, machines):
    project.tests("""
        def test_c(): pass
        def test_b(): pass
        def test_a(): assert 0
        def test_d(): pass
    """)
    options = machines(OURS, OURS)
    project.write(
        "xdepends.rules",
        """
        test_x.py::test_b depends on test_x.py::test_a
        test_x.py::test_c runs after test_x.py::test_a
        test_x.py::test_d shares a worker with test_x.py::test_c
    """,
    )
    run = project.run(*options, env=CONTROLLER).expect(1, passed="c d", failed="a", skipped="b")
    assert run.in_order("a", "c").worker["c"] == run.worker["d"] != "main"


def test_a_shared_fixture_and_lock_slots(project, machines):
    project.ini("depends_locks = seats=2").tests("""
        import pytest_xdepends
        @pytest_xdepends.shared_fixture
        def server():
            probe.note("life", "up")
            yield os.getcwd()
            probe.note("life", "down")
        @depends(lock="seats")
        @pytest.mark.parametrize("n", "xy")
        def test_a(n, server, lock_slots):
            probe.meet(n, "x", "y")
            probe.note("life", "used")
            probe.note("seen", [lock_slots["seats"], server == os.getcwd()])
    """)
    run = project.run(*machines(OURS, OURS), env=CONTROLLER).expect(passed="a[x] a[y]")
    assert [event for event, _ in run.notes("life")] == ["up", "used", "used", "down"]
    slots, is_owner = zip(*(seen for seen, _ in run.notes("seen")), strict=True)
    assert (sorted(slots), sorted(is_owner)) == ([0, 1], [False, True])


def test_a_scenario_retries(project, machines):
    project.tests("""
        @depends(steps=True, retries=2)
        class TestBuy:
            def test_a(self, handoff):
                assert not handoff
                handoff["attempt"] = 1 if probe.first_time("a") else 2
            def test_b(self, handoff): assert handoff["attempt"] == 2
        @depends("TestBuy")
        @pytest.mark.parametrize("n", "xy")
        def test_after(n, handoff):
            probe.meet(n, "x", "y")
            assert handoff["attempt"] == 2
    """)
    run = project.run(*machines(OURS, OURS), "--junitxml=out.xml", env=CONTROLLER)
    run.expect(passed="TestBuy::a TestBuy::b after[x] after[y]")
    assert run.order[:4] == ["TestBuy::a", "TestBuy::b"] * 2
    assert project.read("out.xml").count("<testcase") == 4


def test_the_debugging_loop_and_a_skip_that_is_allowed(project, machines):
    project.tests("""
        def test_start(handoff): handoff["port"] = 7
        @depends("test_start")
        def test_optional(): pytest.skip()
        @depends(["test_start", "test_optional"], allow_skipped=True)
        def test_last(handoff): assert handoff["port"] == 7
        @depends(cleans_up="test_start")
        def test_stop(handoff): assert handoff["port"] == 7
    """)

    def run(*args):
        return project.run(*machines(OURS), *args, env=CONTROLLER)

    run("-klast", "--depends-keep").expect(passed="start last", skipped="optional").has(
        "cleanups are pending"
    )
    run("-klast", "--depends-keep").expect(passed="last", skipped="optional").has("reusing 1 kept result")
    run("--depends-cleanup").expect(passed="stop")
    run("--depends-why=test_last").expect().has("test_x.py::test_optional")


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_a_signal_to_the_controller_cleans_up_on_other_machines(project, machines):
    project.tests("""
        def test_start(): pass
        @depends("test_start")
        def test_long(): probe.meet("running", "never")
        @depends(cleans_up="test_start")
        def test_stop(): pass
    """)
    process = project.start(*machines(OURS, OURS), "--depends-save=run.json", env=CONTROLLER)
    project.wait_for("running")
    process.send_signal(signal.SIGTERM)
    project.finish(process).expect(2, passed="start stop")
    assert project.json("run.json")["tests"][1]["reason"] == "interrupted"


def test_an_isolated_test_needs_a_worker_that_can_be_copied(project, machines):
    project.tests("@depends(isolated=True)\ndef test_a(): pass")
    project.run(*machines(OURS), env=CONTROLLER).usage_error("add a popen or ssh worker")
