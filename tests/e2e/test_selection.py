"""Running one test brings what it needs."""

import pytest


@pytest.fixture
def suite(project):
    return write_suite(project)


def write_suite(project):
    project.ini("markers =\n    api\n    destructive")
    project.write("tests/db/conftest.py", "@pytest.fixture\ndef db(): return 1")
    project.write(
        "tests/db/test_db.py",
        """
        probe.note("import", "db")
        @pytest.mark.destructive
        def test_migrate(db): assert not os.path.exists("broken")
        @depends("tests/test_other.py")
        def test_unneeded(): pass
    """,
    )
    project.write(
        "tests/api/test_api.py",
        """
        @depends("tests/db/test_db.py::test_migrate")
        def test_login(): assert not os.path.exists("no-login")
        @pytest.mark.api
        @depends("test_login")
        def test_order(): pass
        def test_loose(): pass
    """,
    )
    return project.write("tests/test_other.py", "probe.note('import', 'other')\ndef test_other(): pass")


@pytest.mark.parametrize(
    ("args", "cwd"), [(["-korder"], "."), (["-mapi"], "."), (["test_api.py::test_order"], "tests/api")]
)
def test_prerequisites_are_pulled_in(both, args, cwd):
    suite = write_suite(both)
    run = suite.run(*args, cwd=cwd).expect(passed="migrate login order").in_order("migrate", "login", "order")
    run.once("added 2 prerequisites")
    if cwd != ".":
        assert {name for name, _ in run.notes("import")} == {"db"}
    if not suite.mode:
        run.has("collected 6 items / 3 deselected / 3 selected" if cwd == "." else "collected 3 items\n")
        run.has("3 passed, 3 deselected" if cwd == "." else "3 passed in")


def test_the_plan_marks_what_was_pulled_in(suite):
    run = suite.run("--depends-plan", "tests/api").once("[pulled in]")
    run.has("tests/db/test_db.py::test_migrate  [pulled in]")


@pytest.mark.parametrize(
    ("args", "by"),
    [
        (["-m", "api and not destructive"], '-m "api and not destructive"'),
        (["tests/api", "-k", "not migrate and not loose"], '-k "not migrate and not loose"'),
        (["tests/api/test_api.py::test_order", "--deselect=tests/db"], "--deselect"),
        (["-mapi", "--ignore=tests/db"], "--ignore"),
        (["-mapi", "--ignore-glob=*_db.py"], "--ignore-glob"),
    ],
)
def test_what_the_user_ruled_out_stays_out(suite, args, by):
    run = suite.run(*args).expect(skipped="login order")
    assert run.text["order"] == f"blocked by tests/db/test_db.py::test_migrate (ruled out by {by})"


REMOVE = (
    "def pytest_collection_modifyitems(config, items): items[:] = [i for i in items if 'migr' not in i.name]"
)
SKIP = """
def pytest_collection_modifyitems(items):
    for item in items:
        probe.note("seen", item.name)
        if 'migr' in item.name: item.add_marker("skip")
"""


@pytest.mark.parametrize("args", [["-mapi"], ["tests/api/test_api.py::test_order"]])
@pytest.mark.parametrize(
    "conftest", ["collect_ignore = ['test_db.py']", REMOVE, f"@pytest.hookimpl(trylast=True)\n{REMOVE}"]
)
def test_what_a_conftest_removed_stays_out(suite, args, conftest):
    run = suite.write("tests/db/conftest.py", conftest).run(*args).expect(skipped="login order")
    assert "test_migrate (ruled out by" in run.text["order"]


def test_hooks_see_each_pulled_in_test_once(both):
    suite = write_suite(both)
    run = (
        suite.write("conftest.py", SKIP)
        .run("tests/api")
        .expect(passed="loose", skipped="migrate login order")
    )
    assert len(run.notes("seen")) == len(set(run.notes("seen")))


def test_only_selected(suite):
    suite.run("--depends-only-selected", "-k", "order or migrate").expect(passed="migrate order").in_order(
        "migrate", "order"
    )
    suite.run("--depends-only-selected", "tests/api", "--ignore=tests/db").expect(passed="login order loose")


def test_with_dependents(suite):
    run = suite.run("--depends-with-dependents", "tests/api/test_api.py::test_login")
    run.expect(passed="migrate login order").has("added 1 prerequisite, 1 dependent")
    suite.run("--depends-with-dependents", "tests/test_other.py").expect(passed="other unneeded")


def test_last_failed_remembers_blocked_tests(both):
    suite = write_suite(both)
    suite.write("no-login", "").run().has("1 failed, 4 passed, 1 skipped")
    suite.write("broken", "").run("--lf").expect(1, failed="migrate", skipped="login order")
    (suite.root / "broken").unlink()
    (suite.root / "no-login").unlink()
    suite.run("--lf").expect(passed="migrate login order")
    assert suite.json(".pytest_cache/v/cache/lastfailed") == {}


def test_stepwise_leaves_out_only_what_passed(both):
    both.tests("""
        @depends(after="test_b")
        def test_early(): pass
        def test_done(): pass
        @depends(after="test_done")
        def test_a(): pass
        @depends("test_a")
        def test_b(): assert os.path.exists("fixed")
        @depends("test_b")
        def test_c(): pass
    """)
    both.run("--sw").expect(2, passed="done a", failed="b")
    both.run("--sw").expect(2, passed="a", failed="b")
    both.write("fixed", "").run("--sw").expect(passed="a b c early")
    both.run("--sw").expect(passed="done a b c early")


def test_a_custom_name_widens_the_search_to_the_configured_suite(project):
    project.ini("testpaths = tests").write("tests/test_broken.py", "import absent")
    for name in ("tests/a/test_a", "tests/test_b", "elsewhere/test_c"):
        project.write(f"{name}.py", f"@depends(name='db')\ndef test_{name[-1]}(): pass")
    project.write("tests/a/test_d.py", "@depends('db')\ndef test_d(): pass")
    project.run("tests/a").expect(passed="a b d")


def test_no_fixture_runs_twice(project):
    fixture = '@pytest.fixture(scope="{0}", autouse=True)\ndef {0}(): probe.note("{0}")\n'
    project.write("pkg/__init__.py", "").write("pkg/conftest.py", fixture.format("package"))
    project.write(
        "pkg/test_a.py",
        fixture.format("module") + "def test_1(): pass\ndef test_2(): pass\ndef test_3(): pass",
    )
    project.write("pkg/test_b.py", "def test_4(): pass")
    project.write("test_z.py", "@depends('pkg/test_b.py', 'pkg/test_a.py::test_1')\ndef test_5(): pass")
    run = project.run("pkg/test_a.py::test_2", "test_z.py")
    assert (run.order, len(run.notes("package")), len(run.notes("module"))) == (list("1245"), 1, 1)


def test_errors_count_only_where_they_touch_the_selection(project):
    project.tests("""
        @depends("test_a")
        def test_a(): pass
        @depends("nothing", alone=3)
        def test_b(): pass
        @depends("test_a")
        def test_c(): pass
        def test_d(): pass
        @depends("test_d")
        def test_e(): pass
    """)
    project.run("-k", "test_e").expect(passed="d e")
    project.run("test_x.py::test_c").expect(2).has("dependency cycle").lacks("nothing")


def test_files_that_pytest_collects_only_when_named(project):
    project.write("checks.py", "def test_a(): pass").write("build/test_b.py", "def test_b(): pass")
    project.write("helper.py", "raise OSError").write("test_y.py", "def test_y(): pass")
    project.tests("@depends('checks.py::test_a', 'build/test_b.py', '*.py::test_y')\ndef test_c(): pass")
    project.run("test_x.py").expect(passed="a b c y")


def test_a_broken_file_that_is_not_needed(project):
    project.write("test_exits.py", "raise SystemExit(3)").write("test_broken.py", "import absent")
    project.write("test_y.py", "@depends(name='db')\ndef test_a(): pass")
    project.tests("@depends('db', after='test_broken.py')\ndef test_b(): pass").run("test_x.py").expect(
        passed="a b"
    )


def test_stepwise_resumes_at_a_failure_that_was_pulled_in(both):
    both.write("test_y.py", "def test_needed(): assert os.path.exists('fixed')")
    both.write("test_a.py", "def test_a(): pass").tests("@depends('test_y.py')\ndef test_b(): pass")
    both.run("test_a.py", "test_x.py", "--sw").expect(2, passed="a", failed="needed")
    both.write("fixed", "").run("test_a.py", "test_x.py", "--sw").expect(passed="needed b")
