"""References and parameters mean what people meant."""

import pytest

MARKS = {
    "depends": ("", "@depends(on='test_open')"),
    "dependency": ("@pytest.mark.dependency(name='open')", "@pytest.mark.dependency(depends=['open'])"),
}


@pytest.mark.parametrize("scope", ["class", "module", "session"])
def test_each_value_of_a_wide_fixture_is_a_scenario(project, scope):
    project.tests(f"""
        @pytest.fixture(scope="{scope}", params=["eu", "us"])
        def cart(request): return []
        class TestC:
            def test_add(self, cart): cart.append("pen")
            @depends(on="test_add")
            def test_total(self, cart): assert cart == ["pen"]
    """)
    run = project.run().has("4 passed").lacks("warning")
    assert [name[7:] for name in run.order] == ["add[eu]", "total[eu]", "add[us]", "total[us]"]


@pytest.mark.parametrize("dialect", MARKS)
def test_a_failure_blocks_only_its_own_scenario(project, dialect):
    project.tests(
        """
        @pytest.mark.parametrize("region", ["eu", "us"], scope="class")
        class TestS:
            {}
            def test_open(self, region): assert region == "us"
            {}
            def test_sell(self, region): ...
    """.format(*MARKS[dialect])
    )
    project.run().expect(
        1, failed="TestS::open[eu]", skipped="TestS::sell[eu]", passed="TestS::open[us] TestS::sell[us]"
    )


def test_an_overriding_methods_name_stays_in_its_subclass(project):
    project.tests("""
        class TestDisk:
            @pytest.mark.dependency(name="save")
            def test_save(self): ...
            @pytest.mark.dependency(depends=["save"])
            def test_load(self): ...
        class TestCloud(TestDisk):
            @pytest.mark.dependency(name="save")
            def test_save(self): assert False
    """)
    project.run().expect(
        1, passed="TestDisk::save TestDisk::load", failed="TestCloud::save", skipped="TestCloud::load"
    )


@pytest.mark.parametrize(
    "mark", ["depends(on={!r})", "pytest.mark.dependency(depends=[{!r}], scope='session')"]
)
@pytest.mark.parametrize("start", [".", "app", "app/tests"])
def test_a_path_is_tried_from_each_folder_above_the_test(project, start, mark):
    (project.root / "pytest.ini").unlink()
    project.write("app/tests/test_db.py", "def test_migrate(): ...")
    project.write(
        "app/tests/test_api.py", f"@{mark.format('tests/test_db.py::test_migrate')}\ndef test_get(): ..."
    )
    project.run(cwd=start).expect(passed="migrate get").in_order("migrate", "get")


@pytest.mark.parametrize("how", ["module", "class", "rule"])
def test_what_waits_for_a_group_around_it_waits_for_the_rest(project, how):
    suites = {
        "module": (
            "pytestmark = depends(on='.')\nclass TestC:\n def test_a(self): ...\n def test_b(self): ..."
        ),
        "class": "@depends(on='.')\nclass TestC:\n def test_a(self): ...\n def test_b(self): ...",
        "rule": "class TestC:\n def test_a(self): ...\n def test_b(self): ...",
    }
    project.tests(suites[how]).ini("depends_rules = test_x.py depends on ." * (how == "rule"))
    project.run().expect(passed="TestC::a TestC::b").once("makes none of them wait")
    project.write("test_y.py", "def test_work(): assert 0").run().expect(
        1, failed="work", skipped="TestC::a TestC::b"
    ).lacks("warning")


def test_an_empty_mark_warns(project):
    project.tests("@depends()\ndef test_a(): ...").run().expect(passed="a").has(
        "with no arguments does nothing"
    )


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
