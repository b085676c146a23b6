"""A keeper, a pending cleanup, an isolated test and a trial leave the run's own reports alone."""

import json

import pytest

PLUGINS = [
    "allure_pytest.plugin",
    "pytest_cov.plugin",
    "pytest_reportlog.plugin",
    "pytest_html.plugin",
    "html_fixtures",
    "metadata",
]
OPTIONS = (
    "--alluredir=allure --clean-alluredir --report-log=log.jsonl --html=r.html --junitxml=j.xml"
    " --log-file=run.log --log-level=INFO --cov=app --cov-report=json --cov-fail-under=100"
)
FILES = ["allure", "log.jsonl", "r.html", "j.xml", "run.log", ".coverage", "coverage.json"]
SUITE = """
    import app, logging, pytest_xdepends
    def test_first(): logging.info("first"); app.one()
    @pytest_xdepends.shared_fixture(keep=True, on="test_first")
    def db(): yield
    def test_make(db): pass
    @depends(cleans_up="test_make")
    def test_drop(db): pass
    @depends(after="test_make", isolated=True, same_worker=False)
    @pytest.mark.parametrize("n", "xy")
    def test_fresh(n): app.two()
"""


@pytest.fixture
def reported(both):
    both.plugins += PLUGINS
    return both.cold().write("app.py", "def one():\n    pass\ndef two():\n    pass").tests(SUITE)


@pytest.mark.parametrize("in_addopts", [False, True])
def test_the_reports_are_whole(reported, in_addopts):
    typed = [] if in_addopts else OPTIONS.split()
    reported.ini(f"addopts = {OPTIONS}" if in_addopts else "")
    for _ in range(2):  # the second run first runs the pending cleanup
        assert reported.run("--depends-keep", *typed).has("4 passed", "100%").code == 0
        assert len(list((reported.root / "allure").glob("*-result.json"))) == 4
        lines = list(map(json.loads, reported.read("log.jsonl").splitlines()))
        assert sum(line.get("when") == "call" for line in lines) == 4
        assert reported.read("j.xml").count("<testcase ") == 4 and "test_first" in reported.read("r.html")
        assert "first" in reported.read("run.log") and "\0" not in reported.read("run.log")
    reported.run("--depends-cleanup", *typed).has("1 passed").lacks("are up")


def test_trials_write_none_of_them(reported):
    assert reported.ini(f"addopts = {OPTIONS}").run("--depends-check").code == 0
    assert [name for name in FILES if (reported.root / name).exists()] == []


def test_a_retry_adds_to_the_coverage_of_the_same_code(reported):
    reported.tests(
        "import app\ndef test_a(): app.one()\ndef test_b(): app.two(); assert 'FIXED' in os.environ"
    )
    retry = ["--cov=app", "--cov-fail-under=100", "--depends-retry=r.json", "--depends-save=r.json"]
    reported.run(*retry).expect(1, passed="a", failed="b")
    reported.run(*retry, env={"FIXED": "1"}).expect(passed="b")
    reported.edit("test_x.py", "app.one()", "pass").run(*retry, env={"FIXED": "1"}).expect(1, passed="a b")


def test_a_pending_cleanup_is_written_while_pyfakefs_is_active(both):
    both.plugins += ["pyfakefs.pytest_plugin"]
    both.tests("""
        def test_make(request, handoff): request.getfixturevalue("fs"); handoff["id"] = 7; os._exit(1)
        @depends(cleans_up="test_make")
        def test_drop(handoff): assert handoff["id"] == 7
    """).run("--depends-keep", "-n0")
    both.run("--depends-cleanup").expect(passed="drop")
