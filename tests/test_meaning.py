"""References and parameters mean what people meant."""

import pytest

MARKS = {
    "depends": ("", "@depends(on='test_open')"),
    "dependency": ("@pytest.mark.dependency(name='open')", "@pytest.mark.dependency(depends=['open'])"),
}


@pytest.mark.parametrize("scope", ["class", "module", "session"])
def test_each_value_of_a_wide_fixture_is_a_scenario(both, scope):
    both.tests(f"""
        @pytest.fixture(scope="{scope}", params=["eu", "us"])
        def cart(request): return []
        class TestC:
            def test_add(self, cart): cart.append("pen")
            @depends(on="test_add")
            def test_total(self, cart): assert cart == ["pen"]
    """)
    run = both.run().has("4 passed").lacks("warning")
    assert both.mode or [name[7:] for name in run.order] == ["add[eu]", "total[eu]", "add[us]", "total[us]"]


@pytest.mark.parametrize("dialect", MARKS)
def test_a_failure_blocks_only_its_own_scenario(both, dialect):
    both.tests(
        """
        @pytest.mark.parametrize("region", ["eu", "us"], scope="class")
        class TestS:
            {}
            def test_open(self, region): assert region == "us"
            {}
            def test_sell(self, region): ...
    """.format(*MARKS[dialect])
    )
    both.run().expect(
        1, failed="TestS::open[eu]", skipped="TestS::sell[eu]", passed="TestS::open[us] TestS::sell[us]"
    )


def test_what_is_not_paired_by_itself(both):
    both.tests("""
        @pytest.fixture(scope="module", params="ab")
        def wide(request): return request.param
        @pytest.mark.parametrize("n", [1, 2])
        def test_up(wide, n): assert (wide, n) != ("a", 1)
        @depends("test_up", per=[])
        def test_off(wide): pass
        @depends("test_up[a-1]")
        def test_one(wide): pass
        @depends("test_up")
        @pytest.mark.parametrize("n", [2])
        def test_narrow(wide, n): pass
        @depends("test_up", per="n")
        @pytest.mark.parametrize("n", [1, 2])
        def test_added(wide, n): pass
        @depends("test_up")
        @pytest.mark.parametrize("wide", ["c"], indirect=True)
        def test_no_partner(wide): pass
    """)
    skipped = {name for name, outcome in both.run().outcomes.items() if outcome == "skipped"}
    assert skipped == set("off[a] off[b] one[a] one[b] narrow[a-2] added[a-1] no_partner[c]".split())


def test_pairing_by_values_that_cannot_be_hashed(project):
    project.tests("""
        compared = 0
        class Region:
            def __init__(self, code): self.code = code
            def __eq__(self, other):
                Region.compared += 1
                return self.code == other.code
        Region.compared = 0
        regions = lambda: pytest.mark.parametrize("region", [Region(n) for n in range(1000)], ids=range(1000))
        @regions()
        def test_a(region): pass
        @regions()
        @depends("test_a", per="region")
        def test_b(region): pass
    """).write(
        "conftest.py",
        "import sys\n"
        "def pytest_sessionfinish(): probe.note('compared', sys.modules['test_x'].Region.compared)",
    )
    run = project.run("--depends-plan").has("test_b[999]  waits for test_x.py::test_a[999]\n")
    assert run.notes("compared")[0][0] < 100 * 2000


def test_an_overriding_methods_name_stays_in_its_subclass(both):
    both.tests("""
        class TestDisk:
            @pytest.mark.dependency(name="save")
            def test_save(self): ...
            @pytest.mark.dependency(depends=["save"])
            def test_load(self): ...
        class TestCloud(TestDisk):
            @pytest.mark.dependency(name="save")
            def test_save(self): assert False
    """)
    both.run().expect(
        1, passed="TestDisk::save TestDisk::load", failed="TestCloud::save", skipped="TestCloud::load"
    )


@pytest.mark.parametrize(
    "mark", ["depends(on={!r})", "pytest.mark.dependency(depends=[{!r}], scope='session')"]
)
@pytest.mark.parametrize("start", [".", "app", "app/tests"])
def test_a_path_is_tried_from_each_folder_above_the_test(both, start, mark):
    (both.root / "pytest.ini").unlink()
    both.write("app/tests/test_db.py", "def test_migrate(): ...")
    both.write(
        "app/tests/test_api.py", f"@{mark.format('tests/test_db.py::test_migrate')}\ndef test_get(): ..."
    )
    both.run(cwd=start).expect(passed="migrate get").in_order("migrate", "get")


def test_tests_that_wait_for_one_group_do_not_wait_for_each_other(both):
    both.tests("""
        @depends(after=".")
        def test_leaks(): ...
        @depends(after=".")
        def test_logs(): ...
        @depends(after="test_x.py")
        def test_file(): ...
        def test_work(): ...
    """).write("test_y.py", "def test_other(): ...")
    both.run().expect(passed="leaks logs file work other").in_order("work", "file", "leaks").in_order(
        "file", "logs"
    )


@pytest.mark.parametrize("how", ["module", "class", "rule"])
def test_what_waits_for_a_group_around_it_waits_for_the_rest(both, how):
    suites = {
        "module": (
            "pytestmark = depends(on='.')\nclass TestC:\n def test_a(self): ...\n def test_b(self): ..."
        ),
        "class": "@depends(on='.')\nclass TestC:\n def test_a(self): ...\n def test_b(self): ...",
        "rule": "class TestC:\n def test_a(self): ...\n def test_b(self): ...",
    }
    both.tests(suites[how]).ini("depends_rules = test_x.py depends on ." * (how == "rule"))
    both.run().expect(passed="TestC::a TestC::b").once("makes none of them wait")
    both.write("test_y.py", "def test_work(): assert 0").run().expect(
        1, failed="work", skipped="TestC::a TestC::b"
    ).lacks("warning")


def test_a_group_leaves_out_what_was_ruled_out(both):
    both.write("test_db.py", "def test_up(): ...\ndef test_slow(): ...").tests(
        "@depends('test_db.py')\ndef test_get(): ..."
    )
    both.run("-k", "get and not slow").expect(passed="up get")
    both.run("--deselect=test_db.py").expect(skipped="get")


def test_an_empty_mark_warns(both):
    both.tests("@depends()\ndef test_a(): ...").run().expect(passed="a").has("with no arguments does nothing")


def test_a_missing_dependency_name_gets_a_suggestion(both):
    both.tests("""
        class TestPay:
            def test_card(self): ...
            @pytest.mark.dependency(depends=["test_card"])
            def test_refund(self): ...
    """)
    both.run().expect(passed="TestPay::card", skipped="TestPay::refund").has(
        "Did you mean TestPay::test_card?"
    )


def test_messages_about_a_thousand_tests_stay_short(project):
    for mark in (
        "depends('test_{}')",
        "depends('absent_{}')",
        "depends(onn='{}')",
        "pytest.mark.dependency(depends=['absent_{}'])",
    ):
        project.tests("".join(f"@{mark.format((n + 1) % 1000)}\ndef test_{n}(): ...\n" for n in range(1000)))
        assert len(project.run("-q").output.splitlines()) < 90


def test_listings_come_before_the_count(project):
    project.tests("@depends(name='db')\ndef test_a(): pass")
    output = project.run("--list-dependency-names").output
    assert output.index("Available dependency names") < output.index("collected 1 item")


def test_allow_skipped(both):
    both.tests("""
        def test_skips(): pytest.skip()
        @pytest.mark.xfail
        def test_xfails(): assert 0
        def test_fails(): assert 0
        @depends("test_skips")
        def test_behind_skip(): pass
        @depends("test_skips", "test_fails")
        def test_behind_both(): pass
        @depends(on=["test_skips", "test_xfails", "test_behind_skip"], allow_skipped=True)
        def test_through(): pass
        @depends(on="test_behind_*", allow_skipped=True)
        def test_not_through(): pass
    """)
    both.run("-kthrough").expect(
        1,
        passed="through",
        failed="fails",
        xfailed="xfails",
        skipped="skips behind_skip behind_both not_through",
    )


def test_nothing_is_pulled_in_for_a_test_that_is_sure_to_be_blocked(both):
    both.tests(
        "def test_costly(): pass\ndef test_gone(): pass\n@depends('test_costly', 'test_gone')\n"
        "def test_wanted(): pass"
    )
    both.run("-k", "wanted and not gone").expect(skipped="wanted")
