"""The marker, verdicts and collection errors."""

from xml.etree import ElementTree

import pytest

from support import LINE_OFFSET

GRAPH = {"h": "g", "g": "ef", "e": "cd", "c": "a", "d": "b", "f": "ab", "i": "a", "j": "b", "a": "", "b": ""}


def source(graph):
    return "".join(
        f"@depends(on={[f'test_{n}' for n in on]})\ndef test_{name}(): pass\n" for name, on in graph.items()
    )


def test_the_plan_prints_the_batches_and_runs_nothing(both):
    run = both.tests(source(GRAPH)).run("--depends-plan").expect(0)
    batches = [
        {line.split()[0][-1] for line in batch.splitlines() if line.startswith("  ")}
        for batch in run.output.split("\nbatch ")[1:]
    ]
    assert batches == [set("ab"), set("cdfij"), set("e"), set("g"), set("h")]
    run.has("batch 5", "test_x.py::test_e  waits for test_x.py::test_c, test_x.py::test_d")


@pytest.mark.parametrize("schedule", ["ready", "batches"])
def test_tests_run_in_dependency_order(both, schedule):
    run = both.tests(source(GRAPH)).run(f"--depends-schedule={schedule}").expect(passed=" ".join(GRAPH))
    for name, on in GRAPH.items():
        for other in on:
            run.in_order(other, name)
    if schedule == "batches":
        for name in "cdfij":
            run.in_order("a", name, "e").in_order("b", name)


def test_marks_add_up_wherever_they_are(project):
    project.write("test_z.py", "def test_far(): pass\ndef test_bad(): assert 0")
    project.tests("""
        pytestmark = depends("test_z.py::test_far")
        def test_fails(): assert 0
        def test_passes(): pass

        @depends(on="test_passes")
        @depends(on={test_fails})
        def test_stacked(): pass

        @pytest.mark.parametrize("n", [1, pytest.param(2, marks=depends(on=("test_z.py::test_bad",)))])
        def test_case(n): pass

        @depends(on=["test_login", "test_signup"])
        class Base:
            def test_shop(self): pass
            def test_signup(self): pass
            def test_login(self): assert self.works
            @depends(on=test_shop)
            def test_pay(self): pass

        class TestGood(Base): works = True
        class TestBad(Base): works = False

        @depends(on=TestGood, name="last")
        def test_class(): pass
    """)
    run = project.run().expect(
        1,
        passed="far passes case[1] class TestBad::signup "
        "TestGood::shop TestGood::signup TestGood::login TestGood::pay",
        failed="bad fails TestBad::login",
        skipped="stacked case[2] TestBad::shop TestBad::pay",
    )
    run.in_order("far", "TestGood::login", "TestGood::shop", "TestGood::pay", "class")


def test_what_blocks_and_how_it_is_reported(both):
    names = ["failed", "error", "teardown", "skipped", "xfailed", "xpassed", "strict"]
    both.tests("""
        @pytest.fixture
        def broken(): raise OSError
        @pytest.fixture
        def breaks(): yield; raise OSError
        @pytest.fixture
        def watched(): probe.note("fixture")
        def test_failed(): assert 0
        def test_error(broken): pass
        def test_teardown(breaks): pass
        def test_skipped(): pytest.skip()
        @pytest.mark.xfail
        def test_xfailed(): assert 0
        @pytest.mark.xfail
        def test_xpassed(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
    """)
    both.write(
        "test_y.py",
        "from test_x import watched\n"
        + "".join(
            f"@depends('test_x.py::test_{name}')\ndef test_on_{name}(watched): pass\n" for name in names
        )
        + "@depends('test_on_failed')\ndef test_0(): pass\n"
        + "".join(f"@depends('test_{link}')\ndef test_{link + 1}(): pass\n" for link in range(10)),
    )
    run = both.run("-rs", "--junitxml=out.xml")
    words = {
        "failed": "failed",
        "error": "error",
        "teardown": "error",
        "skipped": "skipped",
        "xfailed": "xfailed",
    }
    for name, word in {**words, "strict": "failed"}.items():
        assert run.text[f"on_{name}"] == f"blocked by test_x.py::test_{name} ({word})"
    assert (run.outcomes["on_xpassed"], len(run.notes("fixture"))) == ("passed", 1)
    assert run.text["10"] == "blocked by test_x.py::test_failed (failed)"
    run.has(f"test_y.py:{LINE_OFFSET + 2}: blocked by").once(
        "12 tests blocked by test_x.py::test_failed (failed)"
    )
    cases = [case.get("name") for case in ElementTree.parse(both.root / "out.xml").iter("testcase")]
    assert len(cases) == len(set(cases)) == 25


BLOCKED = """
    def test_a(): assert 0
    @pytest.mark.xfail
    @depends("test_a")
    def test_b(): pass
    @pytest.mark.skip
    @depends("test_a")
    def test_c(): pass
"""


def test_blocked_tests_can_fail(both):
    run = both.tests(BLOCKED).run("--failed-dependency-action=fail").expect(1, failed="a b", skipped="c")
    run.has("FAILED test_x.py::test_b", "blocked by test_x.py::test_a (failed)")


def test_blocked_tests_can_run(both):
    both.tests(BLOCKED).ini("failed_dependency_action = run")
    both.run().expect(1, failed="a", xpassed="b", skipped="c").in_order("a", "b")


def test_a_cycle_is_a_collection_error(both):
    both.tests(source({**GRAPH, "a": "i", "s": "s"}))
    run = both.run("--junitxml=out.xml").expect(2).lacks("Traceback").has("2 errors during collection")
    errors = run.output.partition(" ERRORS ")[2].partition("short test summary")[0]
    assert errors.count("dependency cycle: test_i -> test_a -> test_i") == 1
    assert "test_s -> test_s" in errors and "5 other tests depend on this cycle" in errors
    assert f"test_x.py:{LINE_OFFSET + 13}: test_x.py::test_i depends on" in errors
    assert "test_c" not in errors
    assert (both.root / "out.xml").read_text().count("<error ") == 2
    both.run("--continue-on-collection-errors").expect(1, passed="b d j", skipped="a i c e f g h s")


def test_a_missing_reference(project):
    project.write("test_y.py", "def test_migrate(): pass")
    project.tests('@depends("test_migrat")\ndef test_a(): pass\n@depends("test_a")\ndef test_b(): pass')
    project.run().expect(2).has(
        f"test_x.py:{LINE_OFFSET + 1}: 'test_migrat' matches no test",
        "Closest names: test_y.py::test_migrate",
        "--missing-dependency-action",
    )
    project.run("--missing-dependency-action=skip").expect(0, passed="migrate", skipped="a b").has(
        "test_migrat (not found)"
    )
    project.run("--missing-dependency-action", "fail").expect(1, passed="migrate", failed="a", skipped="b")
    project.run("-o", "missing_dependency_action=run").expect(passed="migrate a b")


def test_bad_arguments_are_named(project):
    marks = ["on=42", 'on=""', 'name=[None], on="test_0"', "alone=1", "retries=-1", "lock=3", "after=[[]]"]
    project.tests(
        "".join(f"@depends({mark})\ndef test_{index}(): pass\n" for index, mark in enumerate(marks))
    )
    project.run().expect(2).lacks("Traceback").has(
        "on= takes a reference",
        "not 42",
        "not ''",
        "name= takes a non-empty string",
        "alone= takes True or False",
        "retries= takes a whole number",
        "lock= takes",
        "not a list",
    )


def test_a_function_given_without_on_is_an_error(project):
    project.tests("def test_a(other=None): pass\n@depends(test_a)\ndef test_b(): pass")
    project.run().expect(2).has("write depends(on=test_a)")


def test_an_unknown_keyword_warns(both):
    both.tests('def test_a(): pass\n@depends(depends="test_a")\ndef test_b(): pass')
    both.run().expect(passed="a b").has("DependsWarning", "did you mean on=?")
    run = both.run("-Werror::pytest_xdepends.DependsWarning").expect(2)
    run.has(
        f"test_x.py:{LINE_OFFSET + 2}: DependsWarning: depends() only orders by the unknown keyword depends="
    )


def test_without_xdist(project):
    project.plugins = ["xdepends", "no:xdist", "no:cacheprovider"]
    project.tests(source(GRAPH)).run().expect(passed=" ".join(GRAPH)).in_order("g", "h")


def test_the_shop_example(both):
    assert set(both.copy_shop().run().has("29 passed").outcomes.values()) == {"passed"}
