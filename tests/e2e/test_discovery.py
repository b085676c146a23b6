"""--depends-discover. A search takes seconds, so most suites here hold several faults."""

import os
import re
import shlex
import subprocess
import sys

import pytest

RULES = "xdepends.rules"
ALL = ". runs in order"
END = "workers, gave the serial outcomes of"
NEED = """
    made = []
    def test_make(): made.append(1)
    def test_use(): assert made
"""
# The probe's clock goes a second forward whenever it is read, so that tests take long without a wait.
SLOW_CLOCK = """
    import itertools
    from pytest_xdepends.ext.discover.probe import Probe
    Probe._note.__kwdefaults__["_clock"] = itertools.count().__next__
"""


def innocent(number):
    return f"@pytest.mark.parametrize('n', range({number}))\ndef test_innocent(n): pass\n"


def discover(project, *args):
    return project.run("--depends-discover", "-n2", *args).lacks("Traceback", "roof")


def rules(project):
    return [line for line in project.read(RULES).splitlines() if line and not line.startswith("#")]


def python(code):
    words = [sys.executable, "-c", code]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def test_one_rule_covers_all_faults_within_files_and_later_files_too(project):
    project.write("test_a.py", NEED).write("test_m.py", innocent(9) + "def test_broken(): assert False")
    project.tests("""
        def test_pollute(): os.environ["MODE"] = "odd"
        def test_clean(): os.environ.pop("MODE", None)
        def test_victim(): assert "MODE" not in os.environ
    """)
    run = discover(project, "-x").has("serial run:\n  test_m.py::test_broken", "a speed-up of at most")
    assert (run.code, rules(project)) == (0, [ALL]) and run.output.endswith(f"{END} 14 tests.\n")
    assert not list(project.root.glob(".pytest_cache/d/xdepends/*"))
    project.write("new/test_new.py", NEED).run("new", "--depends-plan").has("2 tests tied")


def test_needs_and_polluters_across_files(project):
    project.write("store.py", "token = []").write(
        "test_a.py", "import store\ndef test_login(): store.token.append(1)"
    )
    project.write("test_b.py", "def test_pollute(): os.environ['MODE'] = 'odd'")
    project.write("test_c.py", "def test_clean(): os.environ.pop('MODE', None)")
    project.write("test_d.py", "import store\ndef test_call(): assert store.token")
    project.write("test_e.py", "def test_victim(): assert 'MODE' not in os.environ")
    project.write("test_z.py", "def test_later_polluter(): os.environ['MODE'] = 'odd'")
    assert discover(project).code == 0
    assert rules(project) == [ALL, "test_d.py shares a worker with test_a.py", "test_b.py runs isolated"]
    command = re.findall("# To see it: pytest (.*)", project.read(RULES))[-1]
    assert list(project.run(*shlex.split(command)).outcomes.values()) == ["passed", "failed"]
    before = project.read(RULES)
    assert discover(project).has("No rule was added", END).code == 0
    assert project.read(RULES) == before


@pytest.mark.parametrize("reset", [False, True])
def test_a_reader_runs_after_the_writer_of_a_file(project, reset):
    project.write("test_a.py", "def test_export(): open('data', 'w').close()")
    check = "assert os.path.exists('data')" if reset else "open('data').close()"
    project.write("test_b.py", f"def test_import(): {check}")
    command = python("import pathlib; pathlib.Path('data').unlink(missing_ok=True)")
    assert discover(project, *[f"--depends-reset={command}"] * reset).has("changed 1 file: data").code == 0
    assert rules(project) == [ALL, "test_b.py runs after test_a.py"]


def test_what_several_files_write_gets_one_lock_that_is_added_to_the_users_lines(project):
    for name in "abcd":
        project.write(
            f"db/test_{name}.py",
            f"""
            def teardown_module(): os.remove("db.txt")
            def test_{name}(): open("db.txt", "w").close(); open(f"own-{{probe.worker()}}", "w").close()
            """,
        )
    project.write("test_a1.py", innocent(1)).write("test_a2.py", innocent(1)).tests(
        f"def test_types(): open({RULES!r}, 'a').write('# typed meanwhile\\r\\n' * probe.first_time('type'))"
    )
    own = b"# mine\r\ntest_x.py  locks printer  # keep\r\n"
    (project.root / RULES).write_bytes(own)
    assert discover(project).has("can hide a dependency. --depends-reset").code == 0
    assert rules(project)[1:] == [ALL, "db locks db.txt"]
    assert (project.root / RULES).read_bytes().startswith(own + b"# typed meanwhile\r")


def test_a_fixture_that_writes_a_database_holds_the_lock(project):
    project.write(
        "conftest.py",
        """
        import sqlite3
        @pytest.fixture(scope="module")
        def db():
            db = sqlite3.connect("test.db", isolation_level=None)
            db.executescript("create table if not exists t (x); delete from t")
            yield db
            db.close()
    """,
    )
    for name in "ab":
        project.write(f"test_{name}.py", "def test_add(db): db.execute('insert into t values (1)')")
    assert discover(project).has("The lock test.db leaves little", "A database for each worker").code == 0
    assert rules(project) == [ALL, "fixture:db locks test.db"]


def test_one_clash_over_something_unseen_locks_the_common_session_fixture(project):
    project.write(
        "conftest.py",
        """
        @pytest.fixture(scope="session")
        def table(): os.makedirs("site-packages", exist_ok=True); return "site-packages"
        @pytest.fixture
        def row(table, request):
            os.mkdir(path := f"{table}/{request.module.__name__}")
            yield
            os.rmdir(path)
        """,
    )
    project.write("test_a.py", "def test_row(row): pass").write("test_b.py", "def test_row(row): pass")
    project.write("test_c.py", "def test_empty(table): assert not os.listdir(table)").tests(innocent(2))
    assert (discover(project).code, rules(project)) == (0, [ALL, "fixture:table locks table"])


def test_it_names_the_tests_that_leave_no_speed_up(project):
    run = discover(project.write("conftest.py", SLOW_CLOCK).tests(NEED))
    assert run.has("2 tests, from test_x.py::test_make on, share one worker and take 100%").code == 0


def test_a_long_file_is_freed_only_if_its_tests_pass_apart(project):
    hidden = """
        import decimal
        def test_pollute(): decimal.getcontext().prec = 3
        def test_clean(): decimal.getcontext().prec = 28
        def test_victim(): assert decimal.getcontext().prec == 28
    """
    project.write("conftest.py", SLOW_CLOCK).write("test_a.py", innocent(9)).write("test_b.py", NEED).tests(
        hidden
    )
    assert (
        project.run("--depends-discover", "-n9").has("It stays in order, since test_x.py::test_victim").code
        == 0
    )
    assert rules(project) == [ALL, "test_a.py runs in any order"]


def test_a_suite_that_starts_a_thread_on_import_gets_fresh_processes(project):
    project.write(
        "store.py",
        """
        import threading
        token, importer = [], os.getpid()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        """,
    )
    project.write(
        "test_a.py", "import store\ndef test_a(): store.token.append(os.getpid() == store.importer)"
    )
    project.write("test_b.py", "import store\ndef test_b(): assert store.token == [True]")
    assert (discover(project).code, rules(project)[1:]) == (0, ["test_b.py shares a worker with test_a.py"])


def test_unseen_state_of_a_prerequisite_in_another_file(project):
    project.write("test_a.py", "import decimal\ndef test_login(): eval('decimal.getcontext()').prec = 3")
    for name in "bc":
        project.write(
            f"test_{name}.py",
            "import decimal\n@depends('test_a.py')\n"
            "def test_call(): assert eval('decimal.getcontext()').prec == 3",
        )
    assert discover(project).code == 0
    assert set(rules(project)[1:]) == {f"test_{name}.py shares a worker with test_a.py" for name in "bc"}


def test_a_stale_rule_is_passed_over_and_the_claim_is_limited_to_the_selection(project):
    project.write("test_a.py", innocent(2)).tests(NEED)
    project.write(RULES, "test_a.py depends on test_x.py::test_gone\n")
    discover(project, "-k", "not use").has(
        "Ignored, since it matches no test: test_a.py", "outside the selection", END
    )


def test_a_flaky_test_is_left_out_and_one_that_fails_on_any_worker_is_named(project):
    project.write(
        "test_a.py",
        """
        def test_flaky():
            with open(probe.folder() / "tries", "a") as file:
                assert file.write(".") and file.tell() % 2
        """,
    ).tests(
        "@pytest.mark.parametrize('n', range(6))\ndef test_no_workers(n): assert probe.worker() == 'main'"
    )
    run = discover(project).has("they are flaky:\n  test_a.py::test_flaky").once("fails on any xdist worker")
    assert (run.lacks(END).code, rules(project)) == (1, [ALL])


def test_a_hang_is_explained_and_a_killed_search_goes_on_where_it_stopped(project):
    project.write(
        "conftest.py",
        """
        import threading
        ready = threading.Event()
        def pytest_collection():
            if probe.worker() != "main" and "WAIT" in os.environ: probe.meet("parallel", "go on")
    """,
    )
    project.write("test_a.py", "from conftest import ready\ndef test_start(): ready.set()")
    project.write("test_b.py", "from conftest import ready\ndef test_wait(): ready.wait()")
    process = project.start("--depends-discover", "-n2", env={"WAIT": "1"})
    try:
        for line in process.stdout:  # the search's own timeouts end this wait
            if "on 2 workers" in line:
                break
        project.wait_for("parallel")
    finally:
        process.kill()
        project.signal("go on")
        project.finish(process)
    before = project.read(RULES)
    assert rules(project) == [ALL, "test_b.py shares a worker with test_a.py"]
    (journal,) = project.root.glob(".pytest_cache/d/xdepends/search-*")
    assert os.name == "nt" or journal.stat().st_mode & 0o77 == 0
    run = discover(project).has("going on from", END)
    assert {worker for _, worker in run.notes("start")}.isdisjoint(["main"]) and project.read(RULES) == before


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["-knothing", "-pno:cacheprovider", "--strict-config"], 5, "no tests were selected"),
        (["missing.py"], 4, "file or directory not found"),
        (["--depends-budget=0s"], 2, "the budget is spent"),
        (["--depends-budget=60"], 4, "is not a time with a unit"),
        (["--depends-reset=exit 3"], 4, "exited with 3"),
        (["--depends-plan"], 4, "cannot be combined with --depends-plan"),
    ],
)
def test_a_search_that_cannot_start_says_why(project, args, code, text):
    assert discover(project.tests(NEED), *args).has(text).code == code
