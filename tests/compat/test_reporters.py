"""Beside plugins that watch tests and report on them."""

import pytest

# Both workers keep the module up for test_c, so one of them ends it late.
LATE_ERROR = """
    @pytest.fixture(scope="module")
    def pump(): yield; raise OSError("still running")
    def test_a(pump): probe.meet("a", "b")
    def test_b(pump): probe.meet("b", "a")
    @depends(after=["test_a", "test_b"])
    def test_c(): pass
"""


def allure_results(project):
    results = [project.json(path) for path in project.root.glob("allure/*-result.json")]
    return sorted((result["name"], result["status"]) for result in results)


def test_cov_asyncio_and_html(both):
    both.plugins += ["pytest_cov", "asyncio", "html", "html_fixtures", "metadata"]
    both.ini("asyncio_mode = auto")
    both.write("lib.py", "def one():\n    return 1\ndef two():\n    return 2").tests("""
        import asyncio, lib, pytest_asyncio
        @pytest_asyncio.fixture
        async def later(): await asyncio.sleep(0); yield lib.one()
        @depends("test_a")
        async def test_b(handoff): assert handoff["n"] == lib.two()
        async def test_a(later, handoff): handoff["n"] = later + 1
        async def test_fails(): assert 0
        @depends("test_fails")
        async def test_c(): pass
    """)
    both.run("--cov=lib", "--html=r.html").expect(1, passed="a b", failed="fails", skipped="c").has("100%\n")
    page = (both.root / "r.html").read_text(encoding="utf-8")
    assert "2 Passed" in page and "blocked by test_x.py::test_fails (failed)" in page


def test_allure_sees_a_late_teardown(project):
    project.plugins += ["allure_pytest"]
    project.tests(LATE_ERROR).run("-n2", "--alluredir=allure").has("3 passed, 2 errors")
    results = allure_results(project)
    assert [name for name, _ in results] == ["test_a", "test_b", "test_c"]
    assert [status for _, status in results].count("broken") == 2


def test_allure_sees_blocked_tests_and_each_attempt(both):
    both.plugins += ["allure_pytest"]
    both.tests("""
        @depends(steps=True, retries=1)
        class TestSteps:
            def test_a(self): assert not probe.first_time("a")
        def test_b(): assert 0
        @depends("test_b")
        def test_c(): pass
    """)
    both.run("--alluredir=allure").expect(1, passed="TestSteps::a", failed="b", skipped="c")
    assert allure_results(both) == [
        ("test_a", "failed"),
        ("test_a", "passed"),
        ("test_b", "failed"),
        ("test_c", "skipped"),
    ]


@pytest.mark.parametrize("action", ["skip", "fail"])
def test_syrupy_keeps_the_snapshots_of_blocked_tests(both, action):
    both.plugins += ["syrupy"]
    both.tests("""
        def test_a(): assert "BROKEN" not in os.environ
        @depends("test_a")
        def test_b(snapshot): assert snapshot == "kept"
    """)
    both.run("--snapshot-update").expect(passed="a b")
    both.run("--snapshot-update", f"--failed-dependency-action={action}", env={"BROKEN": "1"}).lacks(
        "deleted"
    )
    assert "kept" in both.read("__snapshots__/test_x.ambr")


def test_syrupy_in_a_scenario_that_retries(both):
    both.plugins += ["syrupy"]
    both.tests("""
        pytestmark = depends(steps=True, retries=1)
        def test_a(snapshot): assert snapshot == "kept"
        def test_b(): assert "FLAKY" not in os.environ or not probe.first_time("b")
    """)
    both.run("--snapshot-update").expect(passed="a b")
    both.run(env={"FLAKY": "1"}).expect(passed="a b")


def test_the_title_of_a_worker_follows_its_test(project):
    project.cold()
    project.tests("""
        from setproctitle import getproctitle
        def test_a(): assert getproctitle() == "[pytest-xdist running] test_x.py::test_a"
        @depends("test_a")
        def test_b(): assert getproctitle() == "[pytest-xdist running] test_x.py::test_b"
    """)
    project.run("-n2").expect(passed="a b")


def test_json_report_sees_a_late_teardown(project):
    project.plugins += ["pytest_jsonreport.plugin"]
    project.tests(LATE_ERROR).run("-n2", "--json-report").has("3 passed, 2 errors")
    outcomes = [test["outcome"] for test in project.json(".report.json")["tests"]]
    assert sorted(outcomes) == ["error", "error", "passed"]
