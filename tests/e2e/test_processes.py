"""Every process that the plugin or a service starts ends with its owner, and no wait is endless or silent."""

import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from lib.probe import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks for survivors in /proc")

SEEDS = 6
KEEP, CLEANUP = "--depends-keep", "--depends-cleanup"
HEADER = """
import asyncio, atexit, multiprocessing, subprocess, sys, time
from pytest_xdepends import serve, shared_fixture
def child(**options): return subprocess.Popen(["sh", "-c", "sleep 600 & wait"], **options)
def hang(): probe.note("hanging", os.getpid()); probe.signal("hanging"); time.sleep(600)
"""


@pytest.fixture
def owned(both):
    """Its processes are known by a variable.

    They are real ones, since a warm one is no child of its starter.
    """
    (both.root.parent / "tmp").mkdir()
    both.cold().write("common.py", HEADER)
    both.variables = {"TMPDIR": str(both.root.parent / "tmp")}
    yield both
    for process in survivors(both):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


def suite(project, text):
    project.tests(text)
    return project.write("test_x.py", "from common import *\n" + project.read("test_x.py"))


def survivors(project):
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"PROBE_DIR={project.probe}\0".encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_bytes()
    return found


def leaves_nothing(project):
    with suppress(AssertionError):
        wait_until(lambda: not survivors(project) and not os.listdir(project.variables["TMPDIR"]), "the end")
    assert (survivors(project), os.listdir(project.variables["TMPDIR"])) == ({}, [])


def interrupted(project, *arguments, number=signal.SIGTERM):
    process = project.start(*arguments)
    project.wait_for("hanging")
    process.send_signal(number)
    return project.finish(process)


@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", None)], ids=["int", "kill"])
def test_a_keeper_that_never_comes_up_ends_with_its_run(owned, number):
    suite(owned, "@shared_fixture(keep=True)\ndef db(): child(); hang(); yield\ndef test_a(db): pass")
    assert interrupted(owned, KEEP, number=number).code
    leaves_nothing(owned)
    owned.run(CLEANUP).expect()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_one_signal_ends_an_eager_setup_and_the_cleanups_run(owned, kind):
    pause = "time.sleep(0.01)" if kind == "def" else "await asyncio.sleep(600)"
    suite(
        owned,
        f"""
        @shared_fixture(eager=True, on="test_make")
        {kind} db():
            try:
                child(); probe.signal("hanging")
                while True: {pause}
            finally: probe.note("finally")
        def test_make(): pass
        def test_use(db): pass
        @depends(cleans_up="test_make")
        def test_drop(): pass
        """,
    )
    run = interrupted(owned)
    assert run.code and run.outcomes["drop"] == "passed" and run.notes("finally"), run
    leaves_nothing(owned)


@pytest.mark.parametrize("keep", [False, True])
def test_one_signal_ends_a_teardown_that_hangs(owned, keep):
    suite(owned, "@shared_fixture(keep=True)\ndef db(): child(); yield; hang()\ndef test_a(db): pass")
    if keep:
        owned.run(KEEP).expect(passed="a")
    assert interrupted(owned, *[CLEANUP] * keep).has("teardown of the", "was interrupted").code
    leaves_nothing(owned)


@pytest.mark.parametrize("how", ["", "eager=True", "keep=True"])
def test_a_long_wait_says_what_it_is_for(owned, how):
    owned.write("conftest.py", "from pytest_xdepends.processes import waiting\nwaiting.PATIENCE = 0")
    suite(
        owned,
        f"""
        @shared_fixture({how})
        def db(): probe.note("process id", os.getpid()); probe.wait_for("told")
        def test_a(db): pass
        """,
    )
    process = owned.start(KEEP)
    line = next(line for line in process.stdout if "waiting for" in line)
    owned.signal("told")
    ((pid, _),) = owned.finish(process).notes("process id")
    assert "the setup of the shared fixture db, in process" in line and (
        how == "keep=True" or str(pid) in line
    )
    owned.run(CLEANUP)


@pytest.mark.parametrize("how", ["", "eager=True", "keep=True", "lock='a'"])
def test_a_service_has_a_timeout_of_its_own(owned, how):
    suite(
        owned,
        f"""
        @shared_fixture(timeout=0.2, {how})
        def slow(): child(); time.sleep(600)
        def test_a(slow): pass
        @depends(after="test_a")
        def test_b(slow): pass
        """,
    )
    run = owned.run(KEEP).expect(1, error="a", skipped="b").has("has reached its timeout of 0.2 s")
    assert "timeout" in run.text["b"]
    if how != "keep=True":
        owned.edit("test_x.py", "child(); time", "child(); yield; time").edit("test_x.py", "0.2", "3")
        assert owned.run().has("the teardown of the shared fixture slow has reached its timeout").code == 1
    leaves_nothing(owned)


CHILDREN = """
    @pytest.fixture(scope="session")
    def below(): return child()
    @shared_fixture(keep=True)
    def db(below):
        child(); child(start_new_session=True); child(env={"PROBE_DIR": os.environ["PROBE_DIR"]})
        subprocess.run("setsid sleep 600 &" if "DAEMON" in os.environ else "sleep 600 &", shell=True)
        os.system("sleep 600 &" if "DAEMON" in os.environ else "")
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
        atexit.register(probe.note, "at exit")
        yield os.getpid()
    def test_a(db):
        probe.note("host", db)
        if "CRASH" in os.environ: os._exit(1)
"""


def test_children_end_with_their_service_and_with_a_crash(owned):
    suite(owned, CHILDREN).run().expect(passed="a")
    leaves_nothing(owned)
    assert owned.run(env={"CRASH": "1", "DAEMON": "1"}).code
    leaves_nothing(owned)


@pytest.mark.parametrize("end", ["cleanup", "kill", "kill the guards too", "--cache-clear"])
def test_children_end_with_their_keeper(owned, end):
    ((keeper, _),) = suite(owned, CHILDREN).run(KEEP, env={"DAEMON": "1"}).notes("host")
    if end == "kill the guards too":
        for process, command in survivors(owned).items():
            if b"guard.py" in command:
                os.kill(process, signal.SIGKILL)
    if end.startswith("kill"):
        os.kill(keeper, signal.SIGKILL)
        wait_until(lambda: keeper not in survivors(owned), "the keeper to die")
    if end == "kill the guards too":
        wait_until(lambda: owned.run("-knothing") and len(survivors(owned)) == 0, "the next run to end them")
    elif end != "kill":
        assert owned.run("-knothing", CLEANUP if end == "cleanup" else end).notes("at exit")
    leaves_nothing(owned)


def test_a_kept_services_folder_outlasts_the_cache(owned):
    suite(
        owned,
        """
        @shared_fixture(keep=True)
        def db(tmp_path_factory):
            (file := tmp_path_factory.mktemp("db") / "pid").touch(); yield
            probe.note("found", file.exists()); probe.signal("down")
        def test_a(db): pass
        """,
    ).run(KEEP)
    os.rename(owned.root / ".pytest_cache", owned.root / ".gone")
    owned.wait_for("down")
    assert '["found", true' in (owned.probe / "events").read_text()
    leaves_nothing(owned)


def test_what_tests_start_in_trials_ends_with_those(project):
    (project.root.parent / "tmp").mkdir()
    project.variables = {"TMPDIR": str(project.root.parent / "tmp")}
    suite(project.cold().write("common.py", HEADER), "def test_a(): child()\ndef test_b(): pass")
    assert project.run("--depends-check").code == 0
    leaves_nothing(project)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, getattr(signal, "SIGHUP", None)], ids=["ctrl-c", "hang-up"]
)
def test_a_signal_to_the_whole_group_spares_the_server_for_the_cleanups(owned, number):
    suite(
        owned,
        """
        @shared_fixture
        def server():
            with subprocess.Popen(["sleep", "600"]) as process: yield process.pid; process.kill()
        def test_make(server): pass
        @depends("test_make")
        def test_use(): hang()
        @depends(cleans_up="test_make")
        def test_drop(server): assert open(f"/proc/{server}/stat").read().split()[2] != "Z"
        """,
    )
    process = owned.start(start_new_session=True)
    owned.wait_for("hanging")
    if number == signal.SIGHUP:  # the terminal is gone too
        process.stdout.close()
        process.stdout = open(os.devnull)  # noqa: SIM115
    os.killpg(process.pid, number)
    run = owned.finish(process)
    assert run.code and run.outcomes["drop"] == "passed", run
    leaves_nothing(owned)


def test_soak(owned, seed):
    """Whichever process gets whichever signal at whatever moment, nothing is left."""
    rng = random.Random(seed)
    suite(
        owned,
        """
        def service(**options):
            @shared_fixture(**options)
            def fixture(tmp_path_factory):
                child(); time.sleep(0.1)
                file = tmp_path_factory.mktemp("s") / "up"
                with serve(f"touch {file}; sleep 600 & wait", shell=True, ready=file.exists):
                    yield; time.sleep(0.1)
            return fixture
        plain, eager, kept, locked = service(), service(eager=True), service(keep=True), service(lock="a")
        def test_make(plain, kept): probe.signal("begun")
        @depends("test_make", isolated=True)
        def test_isolated(eager, locked): time.sleep(0.1)
        @depends(cleans_up="test_make")
        def test_drop(kept): pass
        """,
    )
    for _ in range(2):
        process = owned.start(*rng.choice([[], [KEEP]]))
        time.sleep(rng.uniform(0.3, 3))  # any moment must do
        ours = [one for one, command in survivors(owned).items() if b"guard.py" not in command]
        with suppress(ProcessLookupError):
            os.kill(
                rng.choice([process.pid, *ours[:4]]),
                rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]),
            )
        with process:
            process.communicate(timeout=120)
    owned.run(CLEANUP)
    leaves_nothing(owned)
