"""Signals, `pytest.exit` and the debugging loop: whatever was started gets cleaned up."""

import contextlib
import os
import signal
import subprocess

import pytest

from pytest_xdepends.run.state import RunState
from pytest_xdepends.signals import ECHO

posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")
SUITE = """
    from pytest_xdepends import shared_fixture
    @shared_fixture
    def server(): yield 1; probe.note("down", os.getpid())
    def test_start(handoff, server): handoff["pid"] = 7
    @depends("test_start")
    def test_long(): {}
    @depends(after="test_long")
    def test_later(): pass
    @depends(cleans_up="test_start")
    def test_stop(handoff, server): {}
"""
HANGS = 'probe.meet("running", "never")'


def start(project, *args):
    process = project.cold().start(*args, start_new_session=True)
    project.wait_for("running")
    return process


@posix
@pytest.mark.parametrize(("name", "send"), [("SIGINT", "killpg"), ("SIGTERM", "kill")])
def test_the_first_signal_cleans_up(both, name, send):
    process = start(
        both.tests(SUITE.format(HANGS, "assert handoff['pid'] == 7")),
        "--depends-save=run.json",
        "--depends-html=p.html",
    )
    getattr(os, send)(process.pid, getattr(signal, name))
    run = both.finish(process).expect(2, passed="start stop").lacks("did not run")
    record = both.json("run.json")
    assert [test["reason"] or test["verdict"] for test in record["tests"]] == [
        "passed",
        "interrupted",
        "not run",
        "passed",
    ]
    assert (record["problems"], record["is_partial"]) == (["The run was interrupted."], True)
    ((owner, _),) = run.notes("down")
    with pytest.raises(ProcessLookupError):
        os.kill(owner, 0)


@posix
def test_the_second_signal_stops_at_once_and_names_what_is_left(both):
    process = start(both.tests(SUITE.format(HANGS, 'probe.meet("cleaning", "never")')))
    os.kill(process.pid, signal.SIGTERM)
    both.wait_for("cleaning")
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2 * ECHO)
    os.kill(process.pid, signal.SIGINT)
    run = (
        both.finish(process)
        .expect(2, passed="start")
        .has("did not run", "test_x.py::test_stop\nthe teardown of the shared fixture server")
    )
    assert run.notes("down") == []


@pytest.mark.skipif(os.name != "nt", reason="Ctrl-Break is Windows'")
def test_ctrl_break_cleans_up(project):
    breaks = "import signal; signal.raise_signal(signal.SIGBREAK)"
    project.tests(SUITE.format(breaks, "pass")).run().expect(2, passed="start stop")


def test_an_echo_of_a_signal_is_no_second_one():
    state = RunState({})
    assert [state.signalled(at) for at in (7, 7.01, 7.4)] == [
        True,
        False,
        False,
    ] and not state.must_end_at_once
    assert state.signalled(8) and state.must_end_at_once


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_a_wrapper_forwards_too_cleans_up(both, name):
    # The echo counts as one however late this machine delivers it.
    both.write("conftest.py", "import pytest_xdepends.run.state as state\nstate.ECHO = 600")
    process = start(both.tests(SUITE.format(HANGS, "probe.meet('cleaning', 'echo')")))
    os.killpg(process.pid, getattr(signal, name))
    os.kill(process.pid, getattr(signal, name))
    both.wait_for("cleaning")
    os.killpg(process.pid, getattr(signal, name))
    both.signal("echo")
    both.finish(process).expect(2, passed="start stop")


@posix
@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None"])
def test_a_handler_that_a_test_has_replaced_comes_back(project, handler):
    suite = SUITE.replace('handoff["pid"] = 7', f"import signal; signal.signal(signal.SIGTERM, {handler})")
    process = start(project.tests(suite.format(HANGS, "pass")))
    os.kill(process.pid, signal.SIGTERM)
    project.finish(process).expect(2, passed="start stop")


def test_a_test_can_catch_its_own_ctrl_c(both):
    both.tests("""
        import signal
        @pytest.mark.parametrize("n", "xy")
        def test_a(n):
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            with pytest.raises(KeyboardInterrupt): signal.raise_signal(signal.SIGINT)
        @depends(cleans_up="test_a")
        def test_b(): pass
    """).run("--depends-save=r.json").expect(passed="a[x] a[y] b")


@posix
def test_interrupted_tests_are_torn_down_before_a_cleanup_starts(project):
    project.tests("""
        @pytest.fixture
        def slow(request):
            yield; probe.meet(request.node.name, "test_n[x]", "test_n[y]"); probe.note("order", "down")
        def test_start(): pass
        @depends("test_start")
        @pytest.mark.parametrize("n", "xy")
        def test_n(slow, n): probe.meet(n, "x", "y"); probe.meet("running", "never")
        @depends(cleans_up="test_start")
        def test_stop(): probe.note("order", "cleanup")
    """)
    process = start(project, "-n3")
    os.kill(process.pid, signal.SIGTERM)
    assert [event for event, _ in project.finish(process).notes("order")] == ["down", "down", "cleanup"]


def test_an_internal_error_cleans_up(project):
    project.write(
        "conftest.py",
        "def pytest_runtest_logstart(nodeid): assert probe.worker() == 'main' or 'long' not in nodeid",
    )
    run = (
        project.tests(SUITE.format("pass", "pass"))
        .run("-n2")
        .has("an internal error during test_x.py::test_long")
    )
    assert run.code and run.outcomes == {"start": "passed", "stop": "passed"}


def test_pytest_exit_cleans_up(both):
    run = (
        both.tests(SUITE.format("pytest.exit('Quitting debugger')", "pass"))
        .run()
        .expect(2, passed="start stop")
    )
    assert len(run.notes("down")) == 1


def test_quitting_the_debugger_cleans_up(project):
    # With no input the debugger reads the end of the file, and quits.
    run = (
        project.tests(SUITE.format("assert 0", "pass"))
        .run("--pdb")
        .expect(2, passed="start stop", failed="long")
    )
    assert len(run.notes("down")) == 1


def test_which_runs_have_a_handler(both):
    both.tests("""
        import signal
        @depends(lock="any")
        def test_a(): probe.note("handler", type(signal.getsignal(signal.SIGTERM)).__module__)
    """)

    def handler(*args):
        return both.run(*args).expect(passed="a").notes("handler")[0][0]

    ours = "pytest_xdepends.signals"
    assert (handler(), handler("--depends-save=s.json")) == (ours if both.mode else "signal", ours)
    both.write("conftest.py", "import signal\ndef own(*_): pass\nsignal.signal(signal.SIGTERM, own)")
    assert handler("--depends-save=s.json") == "builtins"


def test_a_test_that_asks_who_handles_sigterm_hears_of_nobody(both):
    both.tests("""
        import signal
        def test_a():
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            assert signal.signal(signal.SIGTERM, print) in (signal.SIG_DFL, signal.SIG_IGN)
    """).run("--depends-save=r.json").expect(passed="a")


@posix
def test_a_test_that_saves_the_handler_and_puts_it_back_can_be_cancelled(project):
    puts_back = "import signal; signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))"
    process = start(project.tests(SUITE.format(f"{puts_back}; {HANGS}", "pass")))
    os.kill(process.pid, signal.SIGTERM)
    project.finish(process).expect(2, passed="start stop")


@posix
def test_a_forked_child_still_dies_of_sigterm(project):
    project.tests("""
        import multiprocessing
        def test_a():
            child = multiprocessing.get_context("fork").Process(target=probe.meet, args=("child", "never"))
            child.start(); probe.wait_for("child"); child.terminate(); child.join()
            assert child.exitcode == -15
            for _ in range(20):  # before it has begun to run
                child = multiprocessing.get_context("fork").Process(target=probe.wait_for, args=["never"])
                child.start(); child.terminate(); child.join()
                assert child.exitcode == -15
    """)
    project.run("--depends-save=s.json").expect(passed="a")


PIPELINE = """
    rows = []
    def test_start(handoff): handoff["pid"] = 7
    @depends("test_start", lock="db")
    def test_seed(): assert not os.path.exists("no-seed")
    def test_fill(): rows.append(1)
    @pytest.mark.slow
    @depends("test_seed")
    @depends("test_fill", lock="mail")
    def test_last(handoff): assert rows and handoff["pid"] == 7 and os.path.exists("fixed")
    @depends(cleans_up="test_start")
    def test_stop(handoff): assert handoff["pid"] == 7
"""


def test_the_debugging_loop(both):
    both.tests(PIPELINE).ini("markers = slow").write("no-seed", "")
    keep = ("-klast", "--depends-keep")
    both.run(*keep).expect(1, passed="start fill", failed="seed", skipped="last").has("cleanups are pending")
    (both.root / "no-seed").unlink()
    both.run(*keep).expect(1, passed="seed fill", failed="last").has(
        "reusing 1 kept result, up to ", "old: test_x.py::test_start"
    )
    both.write("fixed", "").run(*keep).expect(passed="fill last").has("reusing 2 kept results")
    both.run("-kfill").expect(passed="fill").has("pending: test_x.py::test_stop. To run them")
    both.run("-kfill", "--depends-cleanup").expect(passed="stop").lacks("are pending")
    both.run("--depends-cleanup").expect().has("no cleanup is pending")
    both.run(*keep).expect(passed="start seed fill last").lacks("reusing")


def test_why(both):
    both.tests(PIPELINE).ini("markers = slow\ndepends_stages = slow")
    both.run(
        "-klast", "--depends-why=test_seed", "--depends-why=test_x.py::test_last", "--depends-why=test_stop"
    ).expect().has(
        "test_x.py::test_seed  (test_x.py:5)\n"
        "  is pulled in by test_x.py::test_last  (test_x.py:9)\n"
        "  waits for:\n    test_x.py::test_start, which must pass  (test_x.py:5)\n"
        "  is waited for by:\n    test_x.py::test_last  (test_x.py:9)\n"
        "  takes the lock db  (test_x.py:5)\n",
        "because it is selected",
        "test_x.py::test_fill, which must pass  (test_x.py:10)",
        "is in the stage slow  (pytest.ini:3)",
        "is tied to test_x.py::test_fill  (seen or declared)\n    by module variable rows at test_x.py:7",
        "is pulled in as the cleanup of test_start  (test_x.py:12)",
    )
    both.run("--depends-why=test_sede").usage_error("matches no test", "test_x.py::test_seed")
