"""Ties."""

import re

import pytest

STATEFUL = """
    import unittest
    token = None
    seen = []
    CONSTANT = [1]

    @pytest.fixture(scope="module")
    def box(): probe.note("box"); return {}

    def test_put(box): box["k"] = 1
    def test_assign():
        global token
        token = 1
    def test_append(): seen.append(1)
    def test_constant(): assert CONSTANT
    def test_sibling(box): pass
    def test_attribute(): pytest.state = 1

    @depends("test_put")
    def test_between(): pass
    @depends("test_between")
    def test_get(box): assert box["k"]
    @depends("test_assign")
    def test_read(): assert token
    @depends("test_append")
    def test_pop(): assert [seen.pop() for _ in "x"]
    @depends("test_constant")
    def test_constant_too(): assert CONSTANT
    @depends("test_attribute", same_worker=True)
    def test_attribute_too(): assert pytest.state
    @depends("test_sibling", same_worker=False)
    def test_untied(box): pass

    class TestUnit(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.rows = []
        def test_z(self): self.rows.append(1)
        @depends("test_z")
        def test_a(self): assert self.rows

    class TestPlain(unittest.TestCase):
        def test_z(self): pass
        @depends("test_z")
        def test_a(self): pass
"""


def ties(run):
    found = re.findall(r"^tie \d+: .*? by (.*) \(.*\)\n((?:  .*\n)+)", run.output, re.MULTILINE)
    return {" ".join(re.findall(r"::test_(\w+)", tests)): why for why, tests in found}


def test_the_plan_says_what_is_tied_and_why(project):
    assert ties(project.tests(STATEFUL).run("--depends-plan")) == {
        "put sibling get": "fixture box (module scope) at test_x.py:11",
        "assign read": "module variable token at test_x.py:14",
        "append pop": "module variable seen at test_x.py:15",
        "attribute attribute_too": "pytest.state at test_x.py:18, same_worker=True at test_x.py:30",
        "z a": (
            "class attribute TestUnit.rows at test_x.py:38, fixture setUpClass (class scope) at test_x.py:35"
        ),
    }


def test_tied_tests_run_on_one_worker(project):
    run = project.tests(STATEFUL).run("-n2").has("17 passed").lacks("warning")
    for one, other in [("assign", "read"), ("append", "pop"), ("TestUnit::z", "TestUnit::a")]:
        assert run.worker[one] == run.worker[other]


def test_ties_never_pull_a_test_over_another(project):
    order = project.tests(STATEFUL).run().has("17 passed").lacks("warning").order
    assert order[:13] == re.findall(r"def test_(\w+)", STATEFUL)[:13]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("never", ["c d"]),
        ("seen", ["a b", "c d"]),
        ("auto", ["a b", "c d"]),
        ("file", ["a b e", "c d"]),
        ("always", ["a b e f", "c d"]),
    ],
)
def test_same_worker_modes(project, mode, expected):
    project.write("test_y.py", "@depends('test_x.py::test_a')\ndef test_f(): pass")
    project.tests("""
        rows = []
        def test_a(): rows.append(1)
        @depends("test_a")
        def test_b(): rows
        @depends("test_b")
        def test_e(): pass
        def test_c(): pass
        @depends("test_c", same_worker=True)
        @depends("test_a", same_worker=False)
        def test_d(): pass
    """)
    assert sorted(ties(project.run("--depends-plan", f"--depends-same-worker={mode}"))) == expected
    run = project.run("-n2", f"--depends-same-worker={mode}").expect(passed="a b c d e f")
    for tied in expected:
        assert len({run.worker[name] for name in tied.split()}) == 1, run


def test_setup_module_ties_and_fixture_parameters_do_not(project):
    project.write(
        "test_y.py", "def setup_module(): pass\ndef test_c(): pass\n@depends('test_c')\ndef test_d(): pass"
    )
    project.tests("""
        @pytest.fixture(scope="module", params="xy")
        def db(request): return request.param
        def test_a(db): pass
        @depends("test_a", per="db")
        def test_b(db): pass
    """)
    run = project.run("--depends-plan").has("tie 3: 2 tests").lacks("tie 4")
    assert ties(run)["c d"] == "fixture setup_module (module scope) at test_y.py:1"
    run = project.run("-n2").expect(passed="a[x] a[y] b[x] b[y] c d")
    for one, other in [("a[x]", "b[x]"), ("a[y]", "b[y]"), ("c", "d")]:
        assert run.worker[one] == run.worker[other], run


CROSSING = """
    @pytest.fixture(scope="module")
    def box(): return {}
    def test_a(box): box["k"] = 1
    @depends("test_y.py::test_between")
    def test_b(box): assert box
"""


@pytest.mark.parametrize("workers", ["-n0", "-n1", "-n2"])
def test_a_worker_holds_its_fixture_unless_nothing_else_can_progress(project, workers):
    project.tests(CROSSING).write("test_y.py", "@depends('test_x.py::test_a')\ndef test_between(): pass")
    run = project.run(workers)
    if workers == "-n2":
        run.expect(passed="a between b").lacks("warning")
    else:
        run.expect(1, passed="a between", failed="b")
        run.once(
            "fixture 'box' was torn down and set up again between tied tests:"
            " test_x.py::test_a, test_x.py::test_b"
        )


@pytest.mark.parametrize(
    ("check", "is_hinted"),
    [("assert app.recall()", True), ("assert 2 + 2 == 5", False), ("raise TimeoutError", False)],
)
def test_siblings_spread_out_and_a_failure_that_looks_like_lost_state_gets_a_hint(project, check, is_hinted):
    project.ini("pythonpath = src").write(
        "src/app.py",
        "import io\n_seen = io.StringIO()\ndef note(): _seen.write('x')\nrecall = _seen.getvalue",
    )
    suite = f"""
        import app
        def test_a(): app.note()
        @depends("test_a")
        @pytest.mark.parametrize("n", "xy")
        def test_b(n):
            probe.meet(n, "x", "y")
            {check}
    """
    line = '@pytest.mark.depends(on="test_x.py::test_a", same_worker=True)'
    run = project.tests(suite).run("-n2")
    assert (run.code, run.output.count(line)) == (1, is_hinted), run
    if is_hinted:
        mended = suite.replace('probe.meet(n, "x", "y")', "pass").replace(
            "@depends(", f"{line}\n        @depends("
        )
        project.tests(mended).run("-n2").expect(passed="a b[x] b[y]")


def test_state_dies_with_its_worker(project):
    project.tests("""
        rows = []
        def test_a(): rows.append(1)
        @depends("test_a")
        def test_crash(): rows, os._exit(1)
        @depends("test_a")
        def test_b(): assert rows
    """)
    run = project.run("-n2").expect(1, passed="a", failed="crash", skipped="b")
    assert re.fullmatch(r"blocked by test_x.py::test_a \(state lost\): worker gw\d crashed", run.text["b"])


def test_equal_parameters_and_nested_classes_share_an_instance(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def db(request): return request.param
        @pytest.fixture(scope="class")
        def cart(): return []
        @pytest.mark.parametrize("db", [{"engine": ["pg"]}], indirect=True)
        def test_a(db): pass
        @depends("test_a")
        @pytest.mark.parametrize("db", [{"engine": ["pg"]}], indirect=True)
        def test_b(db): pass
        class TestOuter:
            def test_c(self, cart): pass
            class TestInner:
                @depends("test_c")
                def test_d(self, cart): pass
    """)
    assert sorted(ties(project.run("--depends-plan"))) == ["a b", "c d"]


@pytest.mark.parametrize("mark", ["", "@pytest.mark.dependency('test_fill')"])
def test_a_test_after_the_last_tied_one_joins_them(project, mark):
    project.tests(f"""
        import logging, sqlite3
        db, log = sqlite3.connect(":memory:"), logging.getLogger()
        @pytest.mark.dependency()
        def test_create(): db.execute("create table t (x)"); log.info("")
        @pytest.mark.dependency(depends=["test_create"])
        def test_fill(): db.execute("insert into t values (1)")
        {mark}
        def test_drop(): db.execute("drop table t")
        def test_free(): log.info("")
    """)
    assert list(ties(project.run("--depends-plan"))) == ["create fill drop"]
    project.run("-n3").expect(passed="create fill drop free")


def test_a_positional_name_in_a_dependency_mark_orders_and_ties_but_never_skips(project):
    project.tests("""
        @pytest.mark.dependency("test_b")
        def test_a(): pass
        def test_b(): assert 0
        @pytest.mark.dependency("test_own", "nothing")
        def test_own(): pass
        @pytest.mark.dependency("test_d")
        def test_c(): pass
        @pytest.mark.dependency(depends=["test_c"])
        def test_d(): pass
    """)
    assert list(ties(project.run("--depends-plan"))) == ["b a", "c d"]
    project.run().expect(1, passed="a own c d", failed="b").in_order("b", "a").in_order("c", "d")
    project.run("-ktest_a").expect(passed="a")


def test_only_the_ties_made_out_of_caution_are_cut(project):
    project.write(
        "test_y.py",
        """
        @pytest.mark.dependency()
        def test_smoke(): pass
        @pytest.mark.dependency(depends=["test_smoke"])
        @pytest.mark.parametrize("n", range(4))
        def test_pure(n): pass
    """,
    ).tests("rows = []\ndef test_a(): rows.append(1)\n@depends('test_a')\ndef test_b(): assert rows")
    project.run("--depends-plan").has(
        "module variable rows at test_x.py:4 (seen or declared)",
        "(out of caution; --depends-same-worker=seen cuts it)",
    )
    assert list(ties(project.run("--depends-plan", "--depends-same-worker=seen"))) == ["a b"]
    project.run("-n2", "--depends-same-worker=seen", "--depends-save=r.json").has("7 passed")
    assert [tie["kind"] for tie in project.json("r.json")["ties"]] == ["seen or declared"]


BROKEN_READER = """
    from pytest_xdepends.ext.state.frames import Frame
    def refuse(self, node): probe.note("read"); raise AttributeError
    Frame._DictComp = refuse
"""


def test_a_test_that_cannot_be_read_is_tied_by_its_names(project):
    project.write("conftest.py", BROKEN_READER).ini("filterwarnings = error").tests("""
        SEEN, OTHER = {}, {}
        def keep(value): SEEN["all"] = {part: 1 for part in value}
        @pytest.mark.parametrize("n", [1, 2])
        def test_a(n): keep("ab")
        @depends("test_a")
        def test_b(): assert SEEN["all"]
        @depends("test_a")
        def test_c(): assert not OTHER
    """)
    assert list(ties(project.run("--depends-plan"))) == ["a a b"]
    project.run("-n2").has("4 passed").once("cannot read the code of test_x.py::test_a[1] and 1 other test")
    assert project.run("--depends-same-worker=never").has("4 passed").lacks("warning").notes("read") == []


def test_the_hint_names_the_prerequisite_that_used_the_same_fixture(project):
    project.ini("pythonpath = src").write(
        "src/app.py", "import io\nclass Db(io.StringIO):\n    def save(self): self.write('x')"
    )
    project.tests("""
        import app
        @pytest.fixture(scope="session")
        def db(): return app.Db()
        def test_boot(): pass
        @depends("test_boot")
        def test_register(db, handoff): db.save(); handoff["id"] = 1
        @depends("test_register")
        @pytest.mark.parametrize("n", "xy")
        def test_use(db, n): probe.meet(n, "x", "y"); assert db.tell() == 1
    """)
    project.run("-n2").once('depends(on="test_x.py::test_register", same_worker=True)')


def test_the_plan_says_when_its_ties_would_not_hold(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def cart(): return []
        def test_add(cart): cart.append(1)
        def test_read(cart): assert cart == [1]
    """)
    note = "its ties hold only with --depends-always"
    project.run("--depends-plan").has("tie 1: 2 tests", note)
    assert note not in project.run("--depends-plan", "--depends-always").has("tie 1: 2 tests").output
