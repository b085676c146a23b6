"""A prerequisite that changes its process keeps its dependents there."""

import pytest

APP = """
    import functools, logging
    USERS = {}
    count = 0
    class Store:
        rows = []
        def __init__(self): self.items = {"deep": [[]]}
        @property
        def trap(self): probe.note("called")
        def __len__(self): probe.note("called"); return 0
    class Slots:
        __slots__ = ("value",)
    store, slots = Store(), Slots()
    def counter():
        seen = []
        return lambda: seen.append(1) or len(seen)
    tick = counter()
    @functools.cache
    def setting(): return object()
"""
# All workers are idle when the readers become ready, so they spread unless they are kept.
SUITE = """
    import importlib, logging, sqlite3
    def app(): return importlib.import_module("app")
    {top}
    def test_write({fixtures}): {write}
    @depends("test_write"{options})
    @pytest.mark.parametrize("n", range(3))
    def test_read(n, {fixtures}): {read}
"""
ALL = "write read[0] read[1] read[2]"
MEET = "probe.meet(str(n), *map(str, range(3)))"


def suite(project, write, read, top="app()", fixtures="", options=""):
    project.write("app.py", APP).ini("pythonpath = .")
    return project.tests(SUITE.format(write=write, read=read, top=top, fixtures=fixtures, options=options))


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("app().USERS['x'] = 1", "app().USERS"),
        ("app().count += 1", "app().count"),
        ("app().Store.rows.append(1)", "app().Store.rows"),
        ("app().store.items['deep'][0].append(1)", "app().store.items['deep'][0]"),
        ("app().slots.value = 1", "app().slots.value"),
        ("app().tick()", "app().tick() > 1"),
        ("app().os.environ['X'] = '1'", "app().os.environ['X']"),
    ],
)
def test_a_change_in_the_application_keeps_the_dependents(project, write, read):
    run = suite(project, write, f"assert {read}").run("-n3").expect(passed=ALL)
    assert (run.company(), run.notes("called")) == ([ALL], [])


def test_a_change_by_a_failed_attempt_counts(project):
    write = "app().USERS['x'] = 1; assert not probe.first_time('write')"
    suite(project, write, "assert app().USERS", top="app()\n    @depends(retries=1)")
    project.run("-n3").expect(passed=ALL)


START_AND_STOP = """
    import importlib
    def app(): return importlib.import_module("app")
    process = None
    {top}
    def test_start(): global process; process = 1
    @depends("test_start")
    @pytest.mark.parametrize("n", range(3))
    def test_use(n): {use}
    @depends(cleans_up="test_start")
    def test_stop(): assert process
"""


@pytest.mark.parametrize(
    ("top", "use"),
    [
        ("", MEET),
        ("app().USERS['callback'] = lambda: process", "assert app().USERS['callback']()"),
        ("app().USERS['callback'] = lambda: globals()['pro' + 'cess']", "assert app().USERS['callback']()"),
    ],
    ids=["spread", "named by a callback", "reached by globals"],
)
def test_a_variable_that_only_a_tie_names_keeps_no_other_dependent(project, top, use):
    project.write("app.py", APP).ini("pythonpath = .").tests(START_AND_STOP.format(top=top, use=use))
    project.run("-n3").expect(passed="start use[0] use[1] use[2] stop")


def test_nothing_below_a_change_is_watched(project):
    project.tests("""
        from pytest_xdepends.ext.state.snapshot import Snapshots
        take = Snapshots.take
        Snapshots.take = lambda *arguments: probe.note("snapshot", running()) or take(*arguments)
        def running(): return os.environ["PYTEST_CURRENT_TEST"].split()[0]
        def app(): return __import__("app")
        app()
        def test_a(): app().count += 1
        @depends("test_a")
        def test_b(): app().count += 1
        @depends("test_b")
        @pytest.mark.parametrize("n", range(2))
        def test_c(n): assert app().count == 2
    """)
    run = project.write("app.py", APP).ini("pythonpath = .").run("-n2").expect(passed="a b c[0] c[1]")
    assert {test for test, _ in run.notes("snapshot")} == {"test_x.py::test_a"}


def test_a_change_counts_in_a_module_that_the_test_itself_imports(project):
    suite(project, "app().USERS['x'] = 1", "assert app().USERS", top="").run("-n3").expect(passed=ALL)


@pytest.mark.parametrize(
    ("top", "write"),
    [
        ("", "app()"),
        ("app()", "app().setting()"),
        ("app()", "app().log = logging.getLogger('app'); app().log.setLevel(10)"),
        ("app()", "monkeypatch.setitem(app().USERS, 'x', 1)"),
    ],
)
def test_imports_caches_loggers_and_what_is_undone_are_no_change(project, top, write):
    suite(project, write, MEET, top, "monkeypatch").run("-n3").expect(passed=ALL)


@pytest.mark.parametrize(
    ("options", "args"), [(", same_worker=False", []), ("", ["--depends-same-worker=never"])]
)
def test_watching_can_be_switched_off(project, options, args):
    suite(project, "app().count += 1", MEET, options=options).run("-n3", *args).expect(passed=ALL)


def test_a_database_in_memory_is_watched_across_files(project):
    project.write(
        "conftest.py",
        """
        import sqlite3
        @pytest.fixture(scope="session")
        def db():
            connection = sqlite3.connect(":memory:")
            connection.execute("create table users (name)")
            return connection
        """,
    )
    project.write("test_a.py", "def test_write(db): db.execute('insert into users values (1)'); db.commit()")
    project.tests("""
        @depends("test_a.py::test_write")
        @pytest.mark.parametrize("n", range(3))
        def test_read(db, n): assert db.execute("select * from users").fetchall()
    """)
    project.run("-n3").expect(passed=ALL)


def test_the_summary_names_the_variable_and_the_way_out(project):
    suite(project, "app().USERS['x'] = 1", "__import__('time').sleep(0.3)")
    for _ in range(2):
        project.run("-n3", "-v").has(
            "a change to app.USERS", "same_worker=False or --depends-same-worker=never"
        )


def test_the_next_run_keeps_two_such_prerequisites_together(project):
    project.write("app.py", APP).ini("pythonpath = .").tests("""
        import importlib
        def add(name):
            if os.environ.get("APART"): probe.meet(name, "a", "b")
            importlib.import_module("app").USERS[name] = 1
        def test_a(): add("a")
        def test_b(): add("b")
        @depends(["test_a", "test_b"])
        def test_both(): assert len(importlib.import_module("app").USERS) == 2
    """)
    first = project.run("-n2", env={"APART": "1"})
    first.expect(1, passed="a b", failed="both").has("has changed app.USERS", "The next run keeps them")
    assert project.run("-n2").expect(passed="a b both").company() == ["a b both"]


def test_what_a_run_has_seen_is_in_the_next_plan_and_decides_no_shard(project):
    suite(project, "app().count += 1", "assert app().count")
    shard = project.collected("--depends-shard=1/2")
    project.run("-n2").expect(passed=ALL)
    project.run("--depends-plan").has("a change to app.count")
    assert project.collected("--depends-shard=1/2") == shard


def test_a_retried_job_runs_the_writer_again(both):
    suite(both, "app().count += 1", "assert app().count and (n or os.environ.get('MENDED'))")
    both.run("--depends-save=run.json", "-pno:cacheprovider").expect(
        1, passed="write read[1] read[2]", failed="read[0]"
    )
    retry = both.run("--depends-retry=run.json", "-pno:cacheprovider", env={"MENDED": "1"})
    assert (retry.code, retry.order[:2]) == (0, ["write", "read[0]"]), retry


def test_a_crash_blocks_the_dependents_whose_state_it_has_taken(project):
    run = suite(project, "app().count += 1", "n or os._exit(1)").run("-n2")
    run.expect(1, passed="write", failed="read[0]", skipped="read[1] read[2]").has("state lost")
