"""Beside plugins that run a test again."""

import pytest

SCENARIO = """
    @pytest.fixture(scope="class")
    def basket(): return []
    @depends(steps=True, retries=2)
    class TestBuy:
        def test_a(self, basket, handoff):
            assert not basket and not handoff
            basket.append(1); handoff["n"] = 1
        def test_b(self, basket): assert basket == [1] and not any(map(probe.first_time, "{failures}"))
        def test_c(self): pass
    @depends("TestBuy")
    def test_after(handoff): assert handoff["n"] == 1
"""
FLAKY = """
        def test_flaky(handoff):
            assert not handoff
            handoff["attempt"] = 1 if probe.first_time("flaky") else 2
            if handoff["attempt"] == 1: raise OSError("no answer")
        @depends("test_flaky")
        def test_a(handoff): assert handoff["attempt"] == 2
        def test_broken(): assert 0
        @depends("test_broken")
        def test_b(): pass
"""


def test_the_last_attempt_decides(both):
    both.plugins += ["rerunfailures"]
    both.tests(FLAKY)
    run = both.run("--reruns=1")
    assert run.outcomes == {"flaky": "rerun+passed", "a": "passed", "broken": "rerun+failed", "b": "skipped"}
    run.has("1 flaky test", "test_x.py::test_flaky passed after it had failed with OSError: no answer")


# pytest-rerunfailures' worker does not wait for its controller to learn that a test may be rerun, so a test
# that dies at once may not be. A question on the same connection is answered only after that news.
CRASH = """
    @pytest.fixture
    def crash(request):
        request.config.failures_db.get_test_reruns(request.node.nodeid)
        return lambda: os._exit(1)
"""


def test_a_crash_is_retried(project):
    project.plugins += ["rerunfailures"]
    project.write("conftest.py", CRASH).tests("""
        def test_once(handoff, crash):
            assert not handoff
            handoff["k"] = 1
            if probe.first_time("once"): crash()
        def test_always(crash): crash()
        @depends("test_once")
        def test_a(): pass
        @depends("test_always")
        def test_b(): pass
    """)
    run = project.run("-n2", "--reruns=1").has("1 flaky test")
    assert run.outcomes == {"once": "rerun+passed", "a": "passed", "always": "rerun+failed", "b": "skipped"}


def test_a_retry_that_has_lost_its_state_is_no_success(project):
    project.plugins += ["rerunfailures"]
    project.write("conftest.py", CRASH).tests("""
        def test_a(): pass
        @depends("test_a", same_worker=True)
        def test_b(crash): crash()
    """)
    assert project.run("-n1", "--reruns=1").has("state lost").code == 1


@pytest.mark.parametrize(("reruns", "failures"), [(0, "12"), (1, "123")])
def test_a_scenario_retries_beside_reruns(both, reruns, failures):
    both.plugins += ["rerunfailures"]
    both.tests(SCENARIO.format(failures=failures))
    run = both.run(f"--reruns={reruns}", "--junitxml=out.xml").has("4 passed")
    # pytest-rerunfailures adds an element for each rerun of its own.
    assert run.code == 0 and both.read("out.xml").count("<testcase") == 4 + reruns, run


def test_a_scenario_fails_for_good_beside_reruns(both):
    both.plugins += ["rerunfailures"]
    run = both.tests(SCENARIO.format(failures="123456")).run("--reruns=1")
    assert run.has("1 failed, 1 passed, 2 skipped").order.count("TestBuy::a") == 3


@pytest.mark.parametrize(
    ("plugin", "mark"), [("flaky.flaky_pytest_plugin", "max_runs=2"), ("pytest-retry", "retries=1")]
)
def test_other_plugins_that_rerun(both, plugin, mark):
    both.plugins += [plugin]
    both.tests(f"""
        pytestmark = pytest.mark.flaky({mark})
        {FLAKY}
        @depends(steps=True, retries=1)
        class TestSteps:
            def test_c(self): assert not probe.first_time("c")
    """)
    both.run().has("1 failed, 3 passed, 1 skipped", "2 flaky tests")
