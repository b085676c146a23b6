"""Crashes, stops, teardown errors and broken files."""

import os

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@pytest.mark.parametrize("death", ["os._exit(1)", pytest.param("os.kill(os.getpid(), 9)", marks=posix)])
def test_a_crash_fails_one_test(project, death):
    project.tests(f"""
        def test_a(): pass
        @depends("test_a")
        @pytest.mark.parametrize("n", range(120))
        def test_n(n):
            if n == 60: {death}
        @depends("test_n[60]", after="test_n")
        def test_b(): pass
    """)
    others = " ".join(f"n[{n}]" for n in range(120) if n != 60)
    run = project.run("-n2").expect(1, passed=f"a {others}", failed="n[60]", skipped="b")
    assert len(run.order) == 121
    assert run.text["b"].startswith("blocked by test_x.py::test_n[60] (failed): worker gw")


@pytest.mark.parametrize("workers", ["-n1", "-n2"])
def test_with_no_restart_left_the_run_says_what_it_did_not_run(project, workers):
    project.tests("def test_a(): os._exit(1)\n@depends(after='test_a')\ndef test_b(): pass")
    run = project.run(workers, "--max-worker-restart=0").expect(1, failed="a")
    run.has("1 test not run:\n  test_x.py::test_b")


def test_x_starts_nothing_new_and_tears_down(both):
    both.tests("""
        @pytest.fixture(scope="session", autouse=True)
        def resource(): probe.note("up"); yield; probe.note("down")
        def test_a(): assert 0
        @depends(after="test_a")
        @pytest.mark.parametrize("n", range(5))
        def test_b(n): pass
    """)
    run = both.run("-x").expect(2 if both.mode else 1, failed="a")
    assert sorted(run.notes("up")) == sorted(set(run.notes("down"))) != []  # once in each process


def test_pytest_exit_ends_the_run(both):
    both.tests("def test_a(): pytest.exit('enough', 1)\n@depends(after='test_a')\ndef test_b(): pass")
    run = both.run().lacks("INTERNALERROR")
    assert (run.order, run.code != 0) == (["a"], True)


@pytest.mark.parametrize("scope", ["class", "module", "session"])
def test_a_wide_teardown_error_is_reported_and_blocks_nothing(both, scope):
    both.write("test_y.py", "@depends('test_x.py')\ndef test_later(): pass")
    both.tests(f"""
        @pytest.fixture(scope="{scope}")
        def wide(): probe.note("up"); yield; raise OSError("boom")
        class TestC:
            @pytest.mark.parametrize("n", "ab")
            def test_n(self, wide, n):
                if probe.worker() != "main": probe.meet(n, "a", "b")
    """)
    run = both.run().has("3 passed", "boom")
    errors = [outcome for _, outcome, _ in run.reports if outcome == "error"]
    assert (run.code, len(errors)) == (1, len(run.notes("up")))


def test_a_crash_in_a_late_teardown_is_an_error(project):
    project.write("test_y.py", "@depends('test_x.py')\ndef test_later(): pass")
    project.tests("""
        @pytest.fixture(scope="module")
        def wide():
            yield
            if probe.signalled(probe.worker()): os._exit(1)
        def test_a(wide): probe.signal(probe.worker()); probe.meet("a", "b")
        def test_b(wide): probe.meet("b", "a")
    """)
    run = project.run("-n2").has("crashed while tearing down", "3 passed, 1 error")
    assert run.code == 1


def test_a_stuck_run_says_who_waits_for_what(project):
    project.write(
        "conftest.py",
        """
        from pytest_xdepends.scheduling.scheduler import Scheduler
        admit = Scheduler._admit
        Scheduler._admit = lambda self, nodes: admit(self, [node for node in nodes if node != 1])
    """,
    )
    project.tests("def test_a(): pass\ndef test_b(): pass\n@depends('test_b')\ndef test_c(): pass")
    project.run("-n2").expect(2, passed="a").has("test_x.py::test_c waits for test_x.py::test_b")


NEEDS_MODULE = """
    @depends("test_y.py::test_db")
    def test_by_id(): pass
    @depends("db")
    def test_by_name(): pass
    def test_free(): pass
"""


@pytest.mark.parametrize("selection", [[], ["test_x.py"]])
def test_a_module_that_skips_itself_blocks_its_dependents(both, selection):
    both.write("test_y.py", "pytest.importorskip('absent')\n@depends(name='db')\ndef test_db(): pass")
    run = both.tests(NEEDS_MODULE).run(*selection).expect(passed="free", skipped="by_id by_name")
    assert run.text["by_id"].startswith("blocked by test_y.py::test_db (skipped): could not import 'absent'")


@pytest.mark.parametrize("selection", [[], ["test_x.py"]])
def test_a_module_that_fails_to_import_blocks_its_dependents(both, selection):
    both.write("test_y.py", "import absent\n@depends(name=['db'])\ndef test_db(): pass")
    run = both.tests(NEEDS_MODULE).run(
        *selection, *([] if both.mode else ["--continue-on-collection-errors"])
    )
    run.expect(1, passed="free", skipped="by_id by_name").once("ERROR collecting test_y.py").lacks(
        "matches no test"
    )
    assert "failed to import with ModuleNotFoundError" in run.text["by_name"]


def test_an_xfail_mark_does_not_hide_a_wide_teardown_error(both):
    both.tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; raise OSError("boom")
        def test_a(): pass
        @pytest.mark.xfail
        @depends("test_a")
        def test_b(wide): assert 0
    """)
    assert both.run().has("1 passed, 1 xfailed, 1 error").code == 1


def test_a_teardown_hook_that_fails_blocks_even_at_the_end_of_a_module(project):
    project.write(
        "conftest.py",
        """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_teardown(item):
            yield
            assert item.name != "test_a"
    """,
    )
    project.tests("def test_a(): pass").write("test_y.py", "@depends('test_x.py')\ndef test_b(): pass")
    assert project.run().text["b"] == "blocked by test_x.py::test_a (error)"


def test_a_late_teardown_has_its_warnings_filtered(project):
    project.tests("""
        import warnings
        @pytest.fixture(scope="module")
        def wide(): yield; warnings.warn("late")
        def test_a(wide): probe.meet("a", "b")
        @depends(lock="any")
        def test_b(): probe.meet("b", "a")
    """)
    project.run("-n2").expect(passed="a b").has("UserWarning: late")
    assert project.run("-n2", "-Werror::UserWarning").has("2 passed, 1 error").code == 1


def test_a_suite_that_mocks_json_and_the_clock(both):
    both.tests("""
        from unittest import mock
        @pytest.fixture(scope="module", autouse=True)
        def mocks():
            with mock.patch("time.perf_counter", return_value=-1), mock.patch("json.loads", return_value=0):
                yield
        def test_a(handoff): handoff["k"] = 1
        @depends("test_a")
        def test_b(handoff): assert handoff["k"] == 1
    """)
    both.cold().run("--depends-save=s.json").expect(passed="a b")
    assert all(0 < test["duration"] < 100 for test in both.json("s.json")["tests"])


def test_no_part_of_the_plugin_is_first_imported_under_a_tests_mocks(project):
    project.write(
        "conftest.py",
        """
        import sys
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_protocol():
            before = set(sys.modules)
            yield
            probe.note("new", sorted(name for name in set(sys.modules) - before if "xdepends" in name))
            return True
    """,
    )
    project.cold().tests("""
        import pytest_xdepends
        @pytest_xdepends.shared_fixture(keep=True)
        def server(): return 1
        @depends(lock="one", retries=1)
        def test_a(handoff, server, lock_slots): handoff["k"] = 1; assert not probe.first_time("a")
        @depends("test_a")
        def test_b(handoff): assert handoff["k"] == 1
    """)
    try:
        run = project.run("-n2", "--depends-keep").expect(passed="a b")
    finally:
        project.run("--depends-cleanup")
    assert {name for names, _ in run.notes("new") for name in names} == set() and run.notes("new")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("NAME = 'db'\n@depends(name=NAME)", True),
        ("D = pytest.mark.depends\n@D(on=f('x'), name=('other', 'db'))", True),
        ("from names import NAME\n@depends(name=NAME)", True),
        ("# @depends(name='db')", False),
    ],
)
def test_custom_names_in_a_file_that_is_not_imported(project, text, found):
    project.write("test_y.py", f"{text}\ndef test_db(): pass").tests("@depends('db')\ndef test_a(): pass")
    run = project.run("--ignore=test_y.py")
    assert run.has("ruled out by --ignore" if found else "matches no test").code == (0 if found else 2)


def test_a_worker_that_wants_to_stop_from_the_start(project):
    project.write("conftest.py", "def pytest_collection_finish(session): session.shouldstop = 'not today'")
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    project.run("-n1").expect(2).has("not today")


def test_a_worker_that_dies_at_start_up_is_replaced(project):
    project.write("conftest.py", "if probe.worker() == 'gw1': os._exit(9)").tests("def test_a(): pass")
    project.run("-n2", "--depends-save=job.json").expect(passed="a")
