"""`--depends-keep` uses nothing that has changed, restarts no more than it must, and cleans up rightly."""

import json
import shutil

import pytest

KEEP, CLEANUP = "--depends-keep", "--depends-cleanup"


@pytest.fixture
def kept(both):
    both.write("app.py", "ANSWER = 42").write("schema/1.sql", "create")
    yield both
    shutil.rmtree(both.root / ".pytest_cache/d/xdepends/owed", ignore_errors=True)
    both.run(CLEANUP)


def life(run):
    return [event for event, _ in run.notes("life")]


def pending(project):
    return list(project.root.glob(".pytest_cache/d/xdepends/owed/*.json"))


SERVED = """
    from pytest_xdepends import shared_fixture
    @shared_fixture(keep=True)
    def served():
        import app
        probe.note("life", "up")
        yield app.ANSWER + 0
    def test_seed(served): assert True
    @depends("test_seed")
    def test_a(served): assert served == 42
"""


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("app.py", "42", "0"), ("test_x.py", "+ 0", "- 42")],
    ids=["application", "fixture"],
)
def test_an_edit_restarts_a_service(kept, in_git, file, old, new):
    kept.tests(SERVED)
    if in_git and shutil.which("git"):
        kept.commit()
    kept.run(KEEP, "-ktest_a").expect(passed="seed a")
    run = kept.edit(file, old, new).run(KEEP, "-ktest_a").expect(1, passed="seed", failed="a")
    run.has(f"stopping the kept fixture served, because {file} has changed")


def test_an_edit_of_the_selected_test_restarts_nothing(kept):
    kept.tests(SERVED).write("test_y.py", "@depends('test_x.py::test_seed')\ndef test_b(): pass")
    if shutil.which("git"):
        kept.commit()
    kept.run(KEEP, "-ktest_a")
    assert not life(kept.edit("test_x.py", "== 42", "> 0").run(KEEP, "-ktest_a").expect(passed="a"))
    kept.edit("test_y.py", "pass", "assert N\nN = 1").run(KEEP, "-ktest_b").expect(passed="b")
    if shutil.which("git"):
        kept.commit()
    assert not life(kept.run(KEEP, "-ktest_a").expect(passed="a"))
    run = kept.edit("test_x.py", "assert True", "assert 0").run(KEEP, "-ktest_a")
    assert life(run.expect(1, failed="seed", skipped="a")) == ["up"]


def test_a_selected_test_that_a_prerequisite_calls_is_code_like_any_other(kept):
    kept.tests("def test_a(): assert 1\ndef test_b(): test_a()\n@depends('test_b')\ndef test_c(): pass").run(
        KEEP
    )
    kept.edit("test_x.py", "1", "0").run(KEEP, "-ktest_a or test_c").expect(1, failed="a b", skipped="c")


def test_watch_narrows_what_a_service_rests_on(kept):
    kept.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture(keep=True, watch=["schema"])
        def db(): probe.note("life", "db"); yield 1
        @shared_fixture(keep=True, watch=[])
        def cache(): probe.note("life", "cache"); yield
        @shared_fixture(keep=True)
        def web(db, cache): probe.note("life", "web"); yield
        def test_a(web): pass
    """)
    assert life(kept.run(KEEP)) == ["db", "cache", "web"]
    assert life(kept.write("app.py", "ANSWER = 1").run(KEEP)) == ["web"]
    assert life(kept.write("schema/2.sql", "alter").run(KEEP).has("schema/2.sql has changed")) == [
        "db",
        "web",
    ]
    assert life(kept.edit("test_x.py", "yield 1", "yield 2").run(KEEP)) == ["db", "web"]
    assert life(kept.run(KEEP)) == []
    kept.edit("test_x.py", '"schema"', '"shema"').run(KEEP).expect(1, error="a").has(
        "watches 'shema', which is not"
    )


OPTION = "def pytest_addoption(parser): parser.addoption('--env', default='local')"


def test_an_option_of_the_suite_restarts_a_service(kept):
    kept.write("conftest.py", OPTION).tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture(keep=True, watch=[])
        def site(pytestconfig): probe.note("life", "up"); return pytestconfig.getoption("env")
        def test_a(site, pytestconfig): assert site == pytestconfig.getoption("env")
    """).run(KEEP, "--env=one")
    assert life(kept.run(KEEP, "--env", "one", "-v", "-x", "--tb=short").expect(passed="a")) == []
    kept.run(KEEP, "--env=two").expect(passed="a").has("--env has changed")


def test_a_service_starts_again_after_its_prerequisite(kept):
    kept.tests("""
        from pytest_xdepends import shared_fixture
        def test_build(handoff): handoff["version"] = os.environ["V"]; handoff["unread"] = 1
        def test_lint(handoff): handoff["unread"] = 2
        @shared_fixture(on=["test_build", "test_lint"], keep=True)
        def web(handoff): assert len(handoff.all("unread")) == 2; yield handoff["version"]
        def test_web(web): assert web == "good"
    """)
    kept.run(KEEP, env={"V": "good"}).expect(passed="build lint web")
    kept.run(KEEP, "-ktest_web").expect(passed="web")
    kept.run(KEEP, "-ktest_build", env={"V": "broken"}).expect(passed="build")
    kept.run(KEEP, "-ktest_web").expect(1, failed="web").has("test_build has a newer result")


def test_each_parameter_has_its_own_instance(kept):
    kept.write(
        "kinds.py",
        """
        import dataclasses, pytest_xdepends
        Postgres, MySQL = (dataclasses.make_dataclass(name, []) for name in ("Postgres", "MySQL"))
        class Plain:
            def __init__(self, name): self.name = name
            def __repr__(self): return self.name
        @pytest_xdepends.shared_fixture(keep=True)
        def db(request): probe.note("life", "up"); return repr(request.param)
        """,
    )
    test = "from kinds import *\n@pytest.mark.parametrize('db, v', [(v, v) for v in {}], indirect=['db'])\n"
    test += "def test_a(db, v): assert db == repr(v)"
    kept.write("test_a.py", test.format("[Postgres(), '1', Plain('a')]"))
    kept.write("test_b.py", test.format("[MySQL(), 1, Plain('b'), True, 1.0]"))
    for file, starts in [("test_a.py", 3), ("test_b.py", 5), ("test_a.py", 0)]:
        run = kept.run(KEEP, file)
        assert (run.code, len(life(run))) == (0, starts), run


REMOTE = """
    def test_create(handoff, pytestconfig): handoff["id"] = 7; os.mkdir(pytestconfig.getoption("env"))
    @depends(cleans_up="test_create")
    def test_delete(handoff, pytestconfig): assert handoff["id"]; os.rmdir(pytestconfig.getoption("env"))
"""


def test_a_pending_cleanup_runs_only_under_the_options_of_its_setup(kept):
    kept.write("conftest.py", OPTION).tests(REMOTE).run(KEEP, "--env=dev")
    command = "pytest --depends-cleanup --env=dev"
    kept.run("--env=staging").expect(passed="create delete").has(command)
    kept.run(KEEP, "--env=staging").expect(passed="create").has(command)
    kept.run(CLEANUP, "--env=staging").expect(1, passed="delete").has(command)
    assert (kept.root / "dev").exists() and not (kept.root / "staging").exists()
    kept.run(CLEANUP, "--env=dev").expect(passed="delete").lacks("are pending")


STORE = """
    from pytest_xdepends import shared_fixture
    {decorator}
    def store(tmp_path_factory): return str(tmp_path_factory.mktemp("db"))
    def test_make(store): open(f"{{store}}/u", "w").close()
    @depends("test_make")
    def test_inner(): pass
    @depends(cleans_up="test_inner")
    def test_undo_inner(): pass
    @depends("test_inner")
    def test_use(store): assert os.path.exists(f"{{store}}/u")
    @depends(cleans_up="test_make")
    def test_drop(store): os.unlink(f"{{store}}/u")
"""


@pytest.mark.parametrize("decorator", ["@shared_fixture", "@pytest.fixture(scope='session')"])
def test_a_cleanup_runs_before_a_fixture_that_is_not_kept_ends(kept, decorator):
    kept.tests(STORE.format(decorator=decorator))
    for _ in range(2):
        run = kept.run(KEEP, "-kuse").expect(passed="make inner use undo_inner drop")
        run.has("cleaning up in this run, because").lacks("are pending")
    kept.run(CLEANUP).expect()


def test_a_cleanup_runs_before_its_kept_service_restarts(kept):
    kept.write("conftest.py", OPTION).tests(STORE.format(decorator="@shared_fixture(keep=True)"))
    kept.run(KEEP, "-kuse", "--env=dev").expect(passed="make inner use")
    run = kept.run(KEEP, "-kuse", "--env=staging").lacks("did not pass")
    assert run.order == ["undo_inner", "drop", "make", "inner", "use"]
    kept.write("app.py", "").run(CLEANUP, "--env=staging").expect(passed="undo_inner drop").lacks("are up")


def test_a_service_stays_up_for_a_cleanup_that_has_failed_and_a_hopeless_one_is_given_up(kept):
    kept.tests(STORE.format(decorator="@shared_fixture(keep=True)")).run(KEEP)
    kept.edit("test_x.py", "os.unlink", "os.typo").run(CLEANUP).has("is still pending", "are up")
    kept.edit("test_x.py", "os.typo", "os.unlink").run(CLEANUP).expect(passed="drop").lacks("are up")
    kept.run(KEEP)
    shutil.rmtree(kept.root / ".pytest_cache/d/xdepends/keepers", ignore_errors=True)
    kept.run(CLEANUP).expect(1, passed="undo_inner", failed="drop").has(
        "is given up, because a shared fixture"
    )
    assert not pending(kept)


def test_a_setup_that_fails_leaves_nothing_pending(kept):
    kept.tests("""
        def test_make(handoff): assert 0; handoff["id"] = 1
        @depends(cleans_up="test_make")
        def test_drop(handoff): handoff["id"]
    """)
    kept.run(KEEP).expect(1, failed="make drop").has("a setup did not pass").lacks("are pending")
    kept.run(CLEANUP).expect()


def test_a_cleanup_whose_work_a_plain_run_has_done_does_not_stay_pending(kept):
    kept.tests("""
        def test_make(): os.makedirs("user", exist_ok=True)
        @depends(cleans_up="test_make")
        def test_drop(): os.rmdir("user")
    """).run(KEEP)
    kept.run().expect(passed="make drop").has("are pending")
    kept.run(CLEANUP).expect(1, failed="drop").has("is given up")
    assert not pending(kept)


def test_what_a_run_is_using_is_left_alone(kept):
    kept.tests(
        STORE.format(decorator="@shared_fixture(keep=True)").replace(
            "def test_use(store):",
            "def test_use(store): 'HANG' in os.environ and probe.meet('hanging', 'go on');",
        )
    ).run(KEEP)
    process = kept.start(KEEP, "-kuse", env={"HANG": "1"})
    kept.wait_for("hanging")
    try:
        kept.run(CLEANUP).expect().has("is going on", "are pending", "are up")
        kept.write("app.py", "").run(KEEP).usage_error("app.py has changed", "is using it")
    finally:
        kept.signal("go on")
    assert kept.finish(process).code == 0
    kept.run(CLEANUP).expect(passed="undo_inner drop")


def test_a_setup_does_not_start_if_its_cleanup_cannot_be_written(kept):
    kept.tests("""
        FOLDER = ".pytest_cache/d/xdepends/owed"
        def test_first(): os.rmdir(FOLDER); open(FOLDER, "w").close()
        @depends("test_first")
        def test_make(): pass
        @depends(cleans_up="test_make")
        def test_drop(): pass
    """)
    run = kept.run(KEEP).has("cannot be left pending")
    assert (run.code, run.order) == (1, ["first"])
    kept.run(KEEP).usage_error("owed")
    (kept.root / ".pytest_cache/d/xdepends/owed").unlink()


def test_damaged_files_are_named_and_stop_no_plain_run(kept):
    kept.write("conftest.py", OPTION).tests(REMOTE).run(KEEP)
    (file,) = pending(kept)
    file.write_text(json.dumps({**json.loads(file.read_text()), "values": None}))
    kept.write(".pytest_cache/d/xdepends/keepers/0/order.json", "")
    kept.run(CLEANUP).usage_error(file.name, "'values'")
    kept.run("--env=other").expect(passed="create delete").has(file.name)
    file.unlink()
    kept.run(KEEP, "--env=other").expect(passed="create")


def test_a_kept_prerequisite_says_why_it_runs_again(project):
    project.tests(
        "seen = []\ndef test_a(): seen.append(1)\n@depends('test_a')\ndef test_b(): assert seen"
    ).run(KEEP)
    project.run(KEEP, "-ktest_b").expect(passed="a b").has("because it shares state with test_x.py::test_b")
