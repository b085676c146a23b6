"""No merge or retry is greener than the runs behind it, and only a pass clears a failure."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import TIMEOUT

RETRY = "--depends-retry=r.json", "--depends-save=r.json"
STAGES = "markers =\n  smoke\n  full\ndepends_stages = smoke full"
STAGED = """
    @pytest.mark.smoke
    def test_a(): assert "BREAK" not in os.environ
    @pytest.mark.full
    def test_b(): pass
    @depends(cleans_up="test_b")
    def test_undo(): pass
    def test_forgot(): pass
"""


def test_the_stages_together_are_the_suite(both):
    both.ini(STAGES).tests(STAGED)
    both.run("--depends-stage=smoke", "--depends-save=1.json").expect(passed="a forgot").has(
        "stage smoke: 1 passed\nin no stage: 1 passed"
    )
    both.report("1.json").expect(1).has("the stage full ran in no job")
    both.report("1.json", "--no-complete").expect(0).has(
        "2 tests collected, but run in no job: test_x.py::test_b"
    )
    both.report("1.json", "--complete", "--markdown=s.md").expect(1)
    assert "❌" in both.read("s.md") and "test_x.py::test_undo" in both.read("s.md")
    both.run("--depends-stage=full", "--depends-save=2.json").expect(passed="b undo")
    both.report("1.json", "2.json", "--complete").expect(0).has("stage full: 1 passed").lacks("no job")
    both.run("--depends-stage=ful").usage_error("'ful' is not one of the stages: smoke, full")


def test_a_blocked_test_is_told_of_its_stage_and_of_the_reason_for_a_skip(both):
    run = both.ini(STAGES).tests(STAGED).run(env={"BREAK": "1"})
    assert run.text["b"] == "blocked by test_x.py::test_a (failed), which holds back the stage full"
    run = both.tests("def test_a(): pytest.skip('no gpu')\n@depends('test_a')\ndef test_b(): pass").run()
    assert run.text["b"] == "blocked by test_x.py::test_a (skipped): no gpu"


@pytest.mark.parametrize("hook", ["pytest_sessionfinish()", "pytest_unconfigure()"])
def test_a_gate_keeps_the_retry_and_the_report_red(both, hook):
    both.write(
        "conftest.py",
        f"""
        sessions = []
        def pytest_sessionstart(session): sessions.append(session)
        def {hook}:
            if "GATE" in os.environ and sessions[0].testscollected and probe.worker() == "main":
                sessions[0].exitstatus = 1
    """,
    ).tests("def test_a(): pass\ndef test_b(): pass")
    both.run(*RETRY, env={"GATE": "1"}).expect(1, passed="a b")
    both.run(*RETRY, env={"GATE": "1"}).expect(1, passed="a b").has("status 1, which no test explains")
    both.run("--depends-resume=r.json", "--depends-save=next.json", "-ktest_a").expect(passed="a")
    both.report("next.json").expect(1).has("an earlier job: pytest exited with status 1")
    both.run(*RETRY, "-ktest_a").expect(1, passed="a")
    both.run(*RETRY).expect(passed="a b")
    both.report("r.json").expect(0)


def test_a_retry_runs_whatever_has_not_passed(both):
    both.tests("def test_a(): pass\ndef test_b(): assert 'SKIP' in os.environ; pytest.skip()")
    both.run("-ktest_a", "--depends-save=r.json")
    both.run(*RETRY).expect(1, failed="b")
    both.run(*RETRY, "-ktest_a").expect(1).has("test_b failed in an earlier attempt")
    both.run(*RETRY, env={"SKIP": "1"}).expect(1, skipped="b")
    both.tests("def test_a(): pass\ndef test_renamed(): pass").run(*RETRY).expect(passed="a renamed")
    both.report("r.json").expect(0)


def test_a_retry_says_which_blocked_test_it_has_left_out(project):
    project.tests("def test_a(): assert os.path.exists('mended')\n@depends('test_a')\ndef test_b(): pass")
    project.run(*RETRY).expect(1, failed="a", skipped="b")
    project.write("mended", "").run(*RETRY, "-ktest_a").expect(1, passed="a").has(
        "test_b was blocked in an earlier attempt"
    )


def test_a_record_of_another_commit_or_suite_is_not_trusted(project):
    project.tests("def test_a(): pass").run(*RETRY, env={"GITHUB_SHA": "aaa"})
    project.run(*RETRY, env={"GITHUB_SHA": "aaa"}).expect().has("nothing to retry")
    project.run("--depends-save=other.json", env={"GITHUB_SHA": "ccc"})
    project.run(*RETRY, env={"GITHUB_SHA": "bbb"}).expect(passed="a").has("from the commit aaa, not bbb")
    project.report("r.json", "other.json").expect(1).has("of different commits")
    unknown = {"GITHUB_SHA": "", "CI_COMMIT_SHA": ""}
    project.run(*RETRY, env=unknown)
    project.write("sub/pytest.ini", "[pytest]").write("sub/test_x.py", "def test_a(): assert 0")
    project.run("--depends-retry=../r.json", cwd="sub", env=unknown).expect(1, failed="a").has(
        "another suite"
    )


def test_a_run_that_is_killed_or_cannot_start_leaves_no_green_record(project):
    project.tests("def test_a(): 'HANG' in os.environ and probe.meet('a', 'never')").run(
        "--depends-save=r.json"
    )
    project.run("--depends-save=r.json", "--depends-rules-file=absent").usage_error()
    project.report("r.json").expect(1).has("could not start")
    project.run("--depends-save=r.json")
    process = project.start("--depends-save=r.json", env={"HANG": "1"})
    project.wait_for("a")
    process.kill()
    project.finish(process)
    project.report("r.json").expect(1).has("has not reached its end")
    project.run(*RETRY).expect(passed="a")


def test_a_run_that_was_ended_on_purpose_is_green_but_not_complete(project):
    project.tests("def test_a(): pytest.exit('enough', 0)\ndef test_b(): pass").run(
        "--depends-save=r.json"
    ).expect()
    project.report("r.json").expect(0)
    project.report("r.json", "--complete").expect(1)


# xdist's own loop, which runs the suite with no mark, cannot take an exit code of 0.
@pytest.mark.parametrize(("mark", "code"), [("@depends(lock='any')", 0), ("", 2)])
def test_a_failure_outlives_an_exit_in_its_own_teardown(both, mark, code):
    both.tests(f"""
        @pytest.fixture
        def leaving(): yield; pytest.exit("done", returncode={code})
        {mark}
        def test_a(leaving): assert 0
    """)
    assert both.run("--depends-save=r.json").code != 0
    both.report("r.json").expect(1).has("1 failed")


def test_a_look_at_the_suite_that_cannot_start_leaves_the_record_green(project):
    project.tests("def test_a(): pass").run("--depends-save=r.json").expect(passed="a")
    project.run("--co", "--depends-save=r.json", "--depends-resume=missing.json").usage_error("missing.json")
    project.report("r.json").expect(0)


def test_a_skip_on_the_retry_does_not_forgive_a_step(both):
    both.tests("""
        @depends(steps=True, retries=2)
        class TestOrder:
            def test_create(self):
                if not probe.first_time("made"): pytest.skip("it exists already")
            def test_pay(self): assert False, "declined"
            def test_ship(self): pass
    """)
    both.run(*RETRY).expect(1, skipped="TestOrder::create TestOrder::ship", failed="TestOrder::pay")
    both.report("r.json").expect(1).has("test_pay (failed): AssertionError: declined")


def test_a_teardown_error_at_a_fresh_start_is_recorded(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def mod(): yield; raise RuntimeError("could not stop")
        def test_a(mod): pass
        @depends(steps=True, retries=1)
        class TestS:
            def test_1(self): assert not probe.first_time("1")
            def test_2(self): pass
    """)
    assert project.run(*RETRY).code == 1
    project.report("r.json").expect(1).has("could not stop")
    assert "a" in project.run(*RETRY).outcomes


def test_every_error_keeps_its_message(both):
    both.tests("""
        @pytest.fixture(scope="module")
        def server(): yield; raise OSError("server would not stop")
        @pytest.fixture
        def own(): yield; raise OSError("second")
        def test_b(own): assert 0, "first"
        @depends(after="test_b", same_worker=True)
        def test_c(server): pass
        @depends(after="test_c", same_worker=True)
        @pytest.mark.skip(reason="windows only")
        def test_d(server): pass
    """).run("--depends-save=r.json")
    both.report("r.json").expect(1).has("would not stop", "first", "also in teardown: OSError: second").lacks(
        "windows"
    )


def test_a_failed_prerequisite_that_was_pulled_in_is_retried(both):
    both.write("test_db.py", "def test_migrate(): assert 'BREAK' not in os.environ")
    both.tests("@depends('test_db.py::test_migrate')\ndef test_api(): pass")
    both.run("test_x.py", *RETRY, env={"BREAK": "1"}).expect(1, failed="migrate", skipped="api")
    both.run("test_x.py", *RETRY).expect(passed="migrate api").has("1 flaky test")


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_the_failures_of_an_attempt_that_is_repeated_reach_no_plugin(both):
    both.write(
        "conftest.py", "def pytest_exception_interact(node): probe.note('interact', node.name)"
    ).tests("""
        @depends(retries=1)
        def test_a(subtests):
            with subtests.test("part"): assert not probe.first_time("a")
    """)
    run = both.run().has("1 flaky test")
    assert (run.code, run.notes("interact")) == (0, []) and "failed" not in run.output.splitlines()[-1]


def test_flaky_is_an_outcome(both):
    both.tests("""
        @pytest.fixture(scope="module")
        def mod(): probe.note("mod")
        @depends(retries=2)
        def test_a(mod): assert not probe.first_time("a"), "first failure"
        @depends("test_a", same_worker=True)
        def test_b(mod): assert "BREAK" not in os.environ, "by the job"
        @depends(retries=1)
        def test_c(): assert "BREAK" not in os.environ
    """)
    run = both.run(*RETRY, env={"BREAK": "1"}).expect(1, passed="a", failed="b c")
    assert (
        len(run.has("test_a passed after it had failed with AssertionError: first failure").notes("mod")) == 1
    )
    both.run(*RETRY).has("3 flaky tests")
    both.report("r.json", "--markdown=s.md", "--html=p.html").expect(0).has("1 job: 3 flaky", "by the job")
    assert "by the job" in both.read("s.md") and "by the job" in both.read("p.html")
    both.report("r.json", "--fail-on-flaky").expect(1)


def test_one_junit_file_has_each_test_once(project):
    project.write("test_broken.py", "import absent").tests("""
        def test_common(): pass
        @depends("test_common")
        @pytest.mark.parametrize("n", ["<b>&a::b", "other"])
        def test_n(n): assert n == "other", "]]> \\x1b[31m\\x00 \\ud800 <i>"
        class TestC:
            @depends(retries=1)
            def test_flaky(self): assert not probe.first_time("f")
    """)
    for shard in "12":
        project.run(
            f"--depends-shard={shard}/2", f"--depends-save={shard}.json", "--continue-on-collection-errors"
        )
    project.report("1.json", "2.json", "--junitxml=j.xml").expect(1)
    top = ElementTree.parse(project.root / "j.xml").getroot()
    cases = {
        (case.get("classname"), case.get("name")): [part.tag for part in case]
        for case in top.iter("testcase")
    }
    assert cases == {
        ("test_x", "test_common"): [],
        ("test_x", "test_n[<b>&a::b]"): ["failure"],
        ("test_x", "test_n[other]"): [],
        ("test_x.TestC", "test_flaky"): ["flakyFailure"],
        ("", "test_broken"): ["error"],
    }
    assert (top.get("tests"), top.get("failures"), top.get("errors")) == ("5", "1", "1")
    assert "]]> #x00" in top.find(".//failure").text


@pytest.mark.parametrize("mode", ["loadfile", "loadgroup"])
def test_shards_cut_no_group(project, mode):
    for name in "ab":
        project.write(
            f"test_{name}.py",
            f"""
            pytestmark = pytest.mark.xdist_group("{name}")
            cart = []
            def test_add(): cart.append(1)
            def test_total(): assert cart
        """,
        )
    runs = [project.run("-n2", f"--dist={mode}", f"--depends-shard={shard}/3") for shard in "123"]
    assert [(run.code, len(run.order)) for run in runs] == [(0, 2), (0, 2), (0, 0)]


def test_the_start_of_a_tie_that_a_selector_has_dropped_is_pulled_in(project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): del items[0]")
    project.ini("depends_selectors = conftest.py").tests("""
        pytestmark = depends(in_order=True)
        def test_a(): pass
        def test_b(): pass
    """).run().expect(passed="a b")


def test_a_reader_that_has_seen_enough_gets_no_traceback(project):
    project.tests("def test_a(): pass").run("--depends-save=r.json")
    command = [sys.executable, "-m", "pytest_xdepends", "report", "r.json"]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(TIMEOUT)) == (b"", 0)
