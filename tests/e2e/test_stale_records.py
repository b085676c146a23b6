"""A retry, a resumed job and a report trust nothing that has changed since its record was made."""

import shutil

import pytest

RETRY = ("--depends-retry=r.json", "--depends-save=r.json")
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

STORE = """
    from pytest_xdepends import shared_fixture
    @shared_fixture
    def store(tmp_path_factory): return str(tmp_path_factory.mktemp("db"))
    def test_make(store): open(f"{store}/user", "w").close()
    @depends("test_make")
    def test_order(store): open(f"{store}/order", "w").close()
    def test_other(): pass
    @depends(cleans_up="test_make")
    def test_drop(store): assert not os.path.exists(f"{store}/{os.environ['LEFT']}")
"""


@pytest.mark.parametrize("again", [RETRY, ["--lf"], ["--sw"]], ids=["retry", "lf", "sw"])
def test_a_cleanup_that_has_failed_runs_again_after_all_that_it_saw(both, again):
    both.tests(STORE).run(*again, env={"LEFT": "order"}).has("1 failed")
    for _ in range(2):
        run = both.run(*again, env={"LEFT": "order"})
        assert run.code and run.outcomes == {"make": "passed", "order": "passed", "drop": "failed"}, run


@pytest.mark.parametrize("again", [RETRY, ["--lf"], ["--sw"]], ids=["retry", "lf", "sw"])
def test_a_mended_cleanup_gets_the_values_of_its_setup(project, again):
    project.tests("""
        def test_make(handoff): handoff["id"] = 1
        @depends(cleans_up="test_make")
        def test_drop(handoff): assert handoff["id"] and "FIXED" in os.environ
    """).run(*again)
    project.run(*again, env={"FIXED": "1"}).expect(passed="make drop")


APP = "import app\ndef test_build(): assert app.A == 1\n@depends('test_build')\ndef test_use(): pass"


@pytest.mark.parametrize("in_git", [False, pytest.param(True, marks=needs_git)])
def test_an_edit_makes_a_retry_run_everything(both, in_git):
    both.write("app.py", "A = 1").tests(APP)
    if in_git:
        both.commit()
    both.run(*RETRY).expect(passed="build use")
    both.write("notes.txt", "no code").run(*RETRY).expect().has("nothing to retry")
    both.write("app.py", "A = 0").run(*RETRY).expect(1, failed="build", skipped="use").has(
        "app.py has changed"
    )


@needs_git
def test_a_record_of_another_commit_is_not_resumed(both):
    both.write("app.py", "A = 1").tests(APP).commit().run("-kbuild", "--depends-save=a.json")
    both.run("-kuse", "--depends-resume=a.json").expect(passed="use")
    run = (
        both.write("app.py", "A = 0")
        .commit()
        .run("-kuse", "--depends-resume=a.json", "--depends-save=b.json")
    )
    run.expect(1, failed="build", skipped="use").has("not resuming from a.json", "and app.py")
    assert both.json("b.json")["earlier"] == []


@needs_git
def test_a_report_in_a_checkout_is_red_for_records_of_other_code(project):
    project.write(".gitignore", "out\n_version.py").write("app.py", "A = 1").tests(APP).write(
        "x.lock", "1"
    ).commit()
    project.write("generated.py", "B = 1").write("_version.py", "V = 1").write("x.lock", "2")
    project.run("--depends-save=out/a.json")
    (project.root / "generated.py").unlink()
    project.write("_version.py", "V = 2").write("x.lock", "1").report("out").expect(0)
    project.write("conftest.py", "import nowhere").run("--depends-save=out/a.json").expect(4)
    project.report("out").expect(1).has("conftest.py has changed")
    project.commit().report("out", "--no-complete").expect(1).has("but this checkout has")


def test_a_stage_that_ran_in_no_job_makes_the_report_red(project):
    project.ini("depends_stages = a b").write("a/test_a.py", "def test_a(): pass")
    project.write("b/test_b.py", "pytest.importorskip('only_in_its_job')\ndef test_b(): pass")
    project.run("--depends-stage=a", "--depends-save=1.json").expect(passed="a")
    project.report("1.json", "--markdown=s.md").expect(1).has("the stage b ran in no job")
    assert "❌" in project.read("s.md")
    project.report("1.json", "--no-complete", "--save=part.json").expect(0)
    project.report("part.json").expect(1)
    project.run("--depends-stage=b", "--depends-resume=1.json", "--depends-save=2.json")
    project.report("2.json").expect(0)
    project.run("a", "--depends-save=by-path.json")
    project.report("by-path.json").expect(0)
    project.report("by-path.json", "--complete").expect(1).has("the stage b ran in no job")


def test_of_nested_stages_the_narrower_wins(both):
    both.ini("markers = slow\ndepends_stages = tests/smoke tests tests/e2e")
    for name, body in {"smoke": "pass", "api": "assert 0", "e2e": "pass"}.items():
        both.write(f"tests/{name}/test_{name}.py", f"def test_{name}(): {body}")
    both.run().expect(1, passed="smoke", failed="api", skipped="e2e")
    both.run("--depends-stage=tests/e2e").expect(passed="e2e")
    both.run("-o", "depends_stages=tests ./tests/").usage_error("'./tests/' can hold no test")
    both.run("-o", "depends_stages=. slow").usage_error("'slow' can hold no test")


def test_a_failure_is_not_cleared_by_losing_its_case(both):
    both.tests("""
        @pytest.mark.parametrize("x", os.environ["CASES"].split())
        def test_a(x): assert x != "bad"
    """).run(*RETRY, env={"CASES": "good bad"})
    for cases in ("", "good"):
        assert (
            both.run(*RETRY, env={"CASES": cases}).has("test_a[bad] failed in an earlier attempt").code == 1
        )
    both.run(*RETRY, env={"CASES": "good renamed"}).expect(passed="a[renamed]")


@pytest.mark.parametrize("last", ["@depends('test_b')", "@pytest.mark.skip", "@pytest.mark.xfail(run=False)"])
def test_a_mended_teardown_clears_its_error_whichever_test_it_landed_on(both, last):
    both.tests(f"""
        @pytest.fixture(scope="module")
        def module(): yield; assert "FIXED" in os.environ
        def test_a(module): pass
        def test_b(): pytest.skip()
        {last}
        def test_c(): pass
    """)
    assert [both.run(*RETRY).code for _ in range(2)] == [1, 1]
    assert both.run(*RETRY, env={"FIXED": "1"}).code == 0
    both.report("r.json").expect(0)


def test_tests_that_a_skip_has_blocked_show_in_the_headline(project):
    project.tests("""
        @pytest.mark.xfail
        def test_login(): assert 0
        @depends("test_login")
        @pytest.mark.parametrize("n", range(40))
        def test_page(n): pass
    """).run("--depends-save=r.json")
    assert "40 blocked" in project.report("r.json", "--markdown=s.md").expect(0).output.splitlines()[0]
    headline = project.read("s.md").strip().splitlines()[0]
    assert "40 blocked" in headline and "✅" not in headline


def test_a_pass_is_not_used_once_a_test_upstream_has_a_newer_result(project):
    project.tests("""
        def test_a(handoff): handoff["a"] = os.urandom(8).hex()
        @depends("test_a")
        def test_b(handoff): handoff["b"] = handoff["a"]
        @depends("test_b")
        def test_c(handoff): assert handoff["a"] == handoff["b"]
    """)
    resume = ("test_x.py", "--depends-resume=r.json", "--depends-save=r.json")  # a part keeps its values
    project.run("test_x.py", "--depends-save=r.json")
    project.run(*resume, "-k", "test_a or test_c").expect(passed="a b c").has("upstream has a newer result")
    project.run(*resume, "-ktest_a").expect(passed="a")
    project.run(*resume, "-ktest_c").expect(passed="b c")
    project.run(*resume, "-ktest_c").expect(passed="c")


@pytest.mark.parametrize(
    ("fixture", "again"),
    [
        ("os.mkdir('db'); yield; __import__('shutil').rmtree('db')", "make use"),
        ("os.makedirs('db', exist_ok=True); file = open(__file__); yield; file.close()", "use"),
    ],
    ids=["removes", "only closes"],
)
def test_a_pass_is_not_used_if_the_teardown_of_a_fixture_has_undone_it(project, fixture, again):
    project.tests(f"""
        @pytest.fixture(scope="session")
        def db(): {fixture}
        def test_make(db): os.system("echo > db/user")
        @depends("test_make", same_worker=False)
        def test_use(db): assert os.path.exists("db/user") and "FIXED" in os.environ
    """).run(*RETRY)
    project.run(*RETRY, env={"FIXED": "1"}).expect(passed=again)


def test_a_failure_in_a_stale_record_runs_again_before_a_later_stage_does(both):
    both.ini("depends_stages = unit deploy").write("deploy/test_release.py", "def test_release(): pass")
    both.write("unit/test_a.py", "def test_a(): assert 0\ndef test_b(): pass").run(
        "unit", "--depends-save=1.json"
    )
    both.write("generated.py", "A = 1").run("deploy", "--depends-resume=1.json").expect(
        1, failed="a", skipped="release"
    )
    both.edit("unit/test_a.py", "0", "1").run("deploy", "--depends-resume=1.json").expect(passed="a release")
