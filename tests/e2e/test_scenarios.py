"""`steps`, `in_order`, retries, and the rules that say the same."""

from xml.etree import ElementTree

import pytest

FLOW = """
    {}
    class TestF:
        def test_a(self): probe.signal(probe.worker())
        def test_b(self): assert not os.path.exists("broken")
        def test_c(self): assert probe.signalled(probe.worker())
"""
ALL = "TestF::a TestF::b TestF::c"


def flow(project, word, how):
    rule = {"steps": "runs as steps", "in_order": "runs in order"}.get(word)
    if how == "mark":
        return project.tests(FLOW.format(f"@depends({word}=True)" if rule else "@pytest.mark.incremental"))
    return project.tests(FLOW.format("")).write("xdepends.rules", f"{how} {rule}")


@pytest.mark.parametrize("how", ["mark", "test_x.py::TestF", "."])
def test_steps_block_and_pull_in(project, how):
    flow(project, "steps", how).run("-ktest_c").expect(passed=ALL).in_order(*ALL.split())
    project.write("broken", "").run().expect(1, passed="TestF::a", failed="TestF::b", skipped="TestF::c")


@pytest.mark.parametrize(
    ("word", "how"), [("in_order", "mark"), ("in_order", "test_x.py"), ("incremental", "mark")]
)
def test_in_order_neither_blocks_nor_pulls_in(both, word, how):
    flow(both, word, how).write("broken", "").remember({"TestF::test_c": 9, "TestF::test_a": 1})
    both.run("--strict-markers").expect(1, passed="TestF::a TestF::c", failed="TestF::b").in_order(
        *ALL.split()
    )
    both.run("-ktest_c").expect(1, failed="TestF::c")


def test_each_value_and_each_subclass_is_a_scenario(project):
    project.tests("""
        @pytest.fixture(scope="module", params="pq")
        def wide(request): return request.param
        @depends(steps=True)
        class Base:
            def test_a(self, n, wide): assert (self.name, n, wide) != ("One", 1, "p")
            def test_b(self, n, wide): pass
        @pytest.mark.parametrize("n", [1, 2])
        class TestOne(Base): name = "One"
        @pytest.mark.parametrize("n", [1])
        class TestTwo(Base): name = "Two"
    """)
    assert project.run().has("1 failed, 10 passed, 1 skipped").outcomes["TestOne::b[p-1]"] == "skipped"
    project.run("--depends-plan").has("tie 6: 2 tests").lacks("tie 7")


def test_a_cleanup_among_steps_runs_whatever_happens(project):
    project.tests("""
        pytestmark = depends(steps=True)
        def test_start(): pass
        @depends(cleans_up="test_start")
        def test_stop(): pass
        def test_use(): assert 0
        def test_more(): pass
    """)
    project.run().expect(1, passed="start stop", failed="use", skipped="more").in_order("use", "stop")


RETRIED = """
    @pytest.fixture(scope="module")
    def rows(): probe.note("up"); return []
    def fails(step):
        probe.note("attempt", step)
        return PLAN[step].pop(0)
    PLAN = {}
    @depends(steps=True, retries=2)
    class TestF:
        def test_a(self, rows, handoff):
            assert not rows and not handoff
            rows.append(1); handoff["a"] = len(PLAN["a"])
            assert not fails("a"), "a broke"
        def test_b(self, rows): assert not fails("b"), "b broke"
        def test_c(self): pass
    @depends("TestF::test_a")
    def test_outside(handoff): probe.note("value", handoff["a"])
"""


def test_a_scenario_runs_again_from_its_first_step(both):
    both.tests(RETRIED.format({"a": [0, 1, 0], "b": [1, 0]}))
    run = (
        both.run("-x", "--junitxml=out.xml", "--depends-save=s.json")
        .expect(passed=f"{ALL} outside")
        .lacks("warning")
    )
    assert ([step for step, _ in run.notes("attempt")], len(run.notes("up"))) == (list("abaab"), 3)
    assert (run.order[-1], run.notes("value")[0][0]) == ("outside", 1)
    run.has("4 passed", "TestF::test_b passed after it had failed with AssertionError: b broke")
    assert len(list(ElementTree.parse(both.root / "out.xml").iter("testcase"))) == 4


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (
            {"a": [0, 0, 0], "b": [1, 1, 1]},
            {"passed": "TestF::a outside", "failed": "TestF::b", "skipped": "TestF::c"},
        ),
        ({"a": [0, 1, 1], "b": [1]}, {"failed": "TestF::a", "skipped": "TestF::b TestF::c outside"}),
    ],
)
def test_the_last_attempt_decides(both, plan, expected):
    both.tests(RETRIED.format(plan)).run("--depends-save=s.json").expect(1, **expected)
    verdicts = [test["verdict"].replace("blocked", "skipped") for test in both.json("s.json")["tests"]]
    assert sorted(verdicts) == sorted(word for word, names in expected.items() for _ in names.split())


def test_a_crash_in_a_scenario_loses_no_report(project):
    project.tests(
        FLOW.format("@depends(steps=True, retries=1)").replace(
            'assert not os.path.exists("broken")', "os._exit(1)"
        )
    )
    project.run("-n2").expect(1, passed="TestF::a", failed="TestF::b", skipped="TestF::c")


def test_unittest_steps_retry_on_a_fresh_class(both):
    both.tests("""
        import unittest
        @depends(steps=True, retries=1)
        class TestU(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.rows = []
            def test_a(self): self.rows.append(1)
            def test_b(self): assert not probe.first_time("b") and self.rows == [1]
    """)
    both.run().expect(passed="TestU::a TestU::b")


FLAKY_STEP = """
    tries = []
    @depends(steps=True, retries=1)
    class TestS:
        def test_step(self): tries.append(1); assert len(tries) > 1
"""
LEAKY = """
    @pytest.fixture(scope="module")
    def server():
        yield
        raise RuntimeError("a " + "leak")
    def test_a(server): pass
"""


def test_a_scenarios_retry_loses_no_teardown_error(both):
    assert both.tests(LEAKY + FLAKY_STEP).run().has("a leak").code == 1


def test_a_jobs_retry_runs_the_fixture_whose_teardown_failed(project):
    project.tests(LEAKY + "    def test_b(): pass")
    for _ in range(2):
        assert project.run("--depends-retry=r.json", "--depends-save=r.json").has("a leak").code == 1


def test_a_retry_spares_the_module_state_of_other_tests(both):
    both.tests(f"""
    @pytest.fixture(scope="module")
    def context(): return {{}}
    def test_login(context): context["token"] = 1
    {FLAKY_STEP}
    @depends("test_login")
    def test_profile(context): assert context["token"]
    """).run().expect(passed="login TestS::step profile")


@pytest.mark.parametrize(
    ("steps", "failing", "later_file"),
    [(True, "call", ""), (False, "call", "def test_z(): pass"), (True, "teardown", "def test_z(): pass")],
    ids=["scenario", "plain", "teardown"],
)
def test_a_retry_at_the_end_of_a_file_finds_its_module_state(both, steps, failing, later_file):
    both.write("test_z.py", later_file).tests(f"""
        def fail_once(when): assert when != "{failing}" or not probe.first_time(when)
        @pytest.fixture(scope="module")
        def context():
            yield {{}}
            assert probe.first_time("the module's teardown")
        @pytest.fixture
        def own():
            yield
            fail_once("teardown")
        def test_login(context): context["token"] = 1
        @depends("test_login", steps={steps}, retries=1)
        class TestS:
            def test_step(self, context, own):
                assert context["token"]
                fail_once("call")
    """)
    assert both.run().has("1 flaky test").code == 0


def test_workers_agree_on_the_age_of_kept_results(project):
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass").write(
        "conftest.py",
        """
        import itertools
        from pytest_xdepends.ext.keep import keeping as keep
        ticks = itertools.count()
        keep._age = lambda seconds: f"{next(ticks)} s"
    """,
    )
    project.run("--depends-keep", "-kb").expect(passed="a b")
    project.run("-n2", "--depends-keep", "-ktest_b").expect(passed="b")


def test_paired_parameters(project):
    project.tests("""
        @pytest.fixture(params=[{"name": "a"}, {"name": "b"}], ids="ab")
        def tenant(request): return request.param
        @pytest.mark.parametrize("n", [1, 2])
        def test_create(tenant, n): assert (tenant["name"], n) != ("a", 2)
        @depends("test_create", per="tenant")
        @pytest.mark.parametrize("tenant", [{"name": "b"}, {"name": "a"}], ids="ba")
        def test_use(tenant): pass
        @depends("test_create", per=["n", "tenant"])
        @pytest.mark.parametrize("n", [1])
        def test_both(tenant, n): pass
    """)
    project.run().expect(
        1,
        passed="create[a-1] create[b-1] create[b-2] use[b] both[a-1] both[b-1]",
        failed="create[a-2]",
        skipped="use[a]",
    )
