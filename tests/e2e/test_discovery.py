"""--depends-discover. A search starts dozens of processes, so each suite here holds several faults."""

import os
import re
import shlex
import subprocess
import sys

import pytest

RULES = "xdepends.rules"
PROOF = "workers gave the serial outcomes of"
NEED = """
    made = []
    def test_make(): made.append(1)
    def test_use(): assert made
"""


def innocent(number):
    return f"@pytest.mark.parametrize('n', range({number}))\ndef test_innocent(n): pass\n"


def discover(project, *args):
    return project.run("--depends-discover", "-n2", *args).lacks("Traceback")


def rules(project):
    return [line for line in project.read(RULES).splitlines() if line and not line.startswith("#")]


def cost(run):
    return float(re.search(r"The search cost (\S+) serial runs", run.output)[1])


def python(code):
    words = [sys.executable, "-c", code]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def test_needs_and_tidiers_get_rules_with_evidence_and_a_later_spoiler_gets_none(project):
    project.write("store.py", "dirt = []")
    project.write("test_a.py", NEED)
    project.write(
        "test_b.py",
        "import store\ndef test_0(): pass\n"
        "def test_spoil(): store.dirt.append(1)\ndef test_tidy(): store.dirt.clear()",
    )
    project.write("test_c.py", "import store\n" + innocent(6).replace("pass", "assert not store.dirt"))
    project.write("test_m.py", innocent(60) + "def test_broken(): assert False")
    project.write("test_z.py", "import store\ndef test_spoil(): store.dirt.append(1)")
    run = discover(project, "-x").has("Expect 5 to 7 runs", "Serial: ", "times as long as the serial run")
    assert run.code == 0 and run.output.endswith(f"{PROOF} 72 tests; left out: test_m.py::test_broken.\n")
    assert rules(project) == ["test_a.py runs in order", "test_b.py runs in order"]
    assert cost(run) == pytest.approx(len(run.order) / 73, abs=0.06) and cost(run) <= 6.5
    command = re.findall("# To see it: pytest (.*)", project.read(RULES))[-1]
    assert list(project.run(*shlex.split(command)).outcomes.values()) == ["passed", "failed"]
    assert not (project.root / ".pytest_cache" / "d").exists()


def test_a_suite_that_works_gets_no_rule_for_five_runs(project):
    project.tests("""
        import shutil
        own = []
        @pytest.mark.parametrize("n", range(8))
        def test_reads(n, tmp_path):
            assert not own
            (tmp_path / "a").mkdir(); (tmp_path / "a" / "file").touch(); shutil.rmtree(tmp_path / "a")
        def test_spoils(): own.append(1)
    """)
    run = discover(project).has("The suite works under -n as it is", PROOF).lacks("in pairs")
    assert (run.code, cost(run)) == (0, 5) and not (project.root / RULES).exists()


def test_needs_across_files_with_a_reset_and_odd_ids_and_a_second_search(project):
    project.write("store.py", "token = []")
    project.write(
        "test_a.py",
        """
        import store
        @pytest.mark.parametrize("text", ["a] runs after #\\N{SNOWMAN}"])
        def test_login(text): store.token.append(1)
        def test_export(): open("data", "w").close()
        """,
    )
    project.write(
        "test_b.py",
        """
        import store
        def test_call(): assert store.token
        def test_import(): assert os.path.exists("data")
        """,
    )
    reset = "--depends-reset=" + python("import pathlib; pathlib.Path('data').unlink(missing_ok=True)")
    assert discover(project, reset).has("created or changed 1 file: data").code == 0
    login = '"test_a.py::test_login[a] runs after #\\u2603]"'
    assert rules(project) == [
        f"test_b.py runs after {login}",
        f"test_b.py shares a worker with {login}",
        "test_b.py runs after test_a.py::test_export",
    ]
    before = project.read(RULES)
    assert discover(project, reset).has("No rule was added", PROOF).lacks("Left out", "No longer").code == 0
    assert project.read(RULES) == before


# Chance has no part: a test waits for the other if their processes were started to meet.
MEET = """
    import pathlib
    from pytest_xdepends.discover.probe import VARIABLE, Orders, loads
    def meet():
        if files := Orders(*loads(pathlib.Path(os.environ[VARIABLE]).read_text())).meeting:
            probe.meet(*(os.path.basename(file) for file in files))
"""


def test_a_lock_covers_every_user_of_the_file_and_is_added_to_the_users_lines(project):
    project.write("meeting.py", MEET).tests("""
        import pathlib, meeting
        DB = pathlib.Path("data/db.txt")
        def use(word):
            os.makedirs("data", exist_ok=True)
            DB.write_text(word); meeting.meet(); assert DB.read_text() == word
        def test_a(): use("a")
        def test_b(): use("b")
        def test_wipe(): DB.unlink(missing_ok=True)
        def test_other(): open("left", "w").close()
    """)
    own = b"# mine\r\ntest_x.py::test_other  locks printer  # keep"
    (project.root / RULES).write_bytes(own)
    assert discover(project).has("over data/db.txt", "can hide a dependency. --depends-reset").code == 0
    assert rules(project)[1:] == [f"test_x.py::test_{name} locks data-db.txt" for name in ("a", "b", "wipe")]
    assert (project.root / RULES).read_bytes().startswith(own + b"\r\n")


def test_a_clash_is_found_however_briefly_each_test_uses_the_file(project):
    project.tests("""
        import pathlib, time
        def use(word):
            scratch = pathlib.Path("scratch.txt")
            scratch.write_text(word)
            assert scratch.read_text() == word
            scratch.unlink()
        def test_a(): use("a")
        def test_b(): time.sleep(0.01); use("b")
    """)
    assert discover(project).code == 0
    assert rules(project) == ["test_x.py locks scratch.txt"]


def test_files_that_clash_through_a_module_fixture_lock_it(project):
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
        project.write(
            f"test_{name}.py",
            """
            @pytest.mark.dependency()
            def test_add(db): db.execute("insert into t values (?)", [__name__])
            @pytest.mark.dependency(depends=["test_add"])
            def test_list(db): assert db.execute("select x from t").fetchall() == [(__name__,)]
        """,
        )
    assert (discover(project).code, rules(project)) == (0, ["fixture:db locks test.db"])


def test_unseen_state_of_a_prerequisite_and_a_spoiler_that_other_files_tidy_up_after(project):
    project.write("store.py", "dirt = []").write(
        "test_a.py", "import store\ndef test_spoil(): eval('store.dirt.append(1)')"
    )
    project.write("test_b.py", "import store\ndef test_0(): pass\ndef test_tidy(): store.dirt.clear()")
    project.write(
        "test_c.py", "import store\n" + innocent(3).replace("pass", "assert not store.dirt")
    ).tests("""
        token = []
        def test_login(): eval("token.append(1)")
        @depends(on="test_login")
        def test_call(): assert eval("token")
    """)
    assert discover(project).code == 0
    assert sorted(rules(project)) == [
        "test_a.py::test_spoil runs isolated",
        "test_x.py::test_call shares a worker with test_x.py::test_login",
    ]


def test_old_rules_are_named_and_the_claim_is_limited_to_the_selection(project):
    project.write("test_a.py", innocent(2)).tests(NEED)
    project.write(RULES, "test_a.py runs in order\ntest_a.py depends on test_x.py::test_gone\n")
    run = discover(project, "-k", "not make").has(
        "Stale, since 'test_x.py::test_gone' matches no test", "No longer needed: test_a.py runs in order"
    )
    assert "without 1 stale rule; any tests outside the selection were not run" in run.output.splitlines()[-1]
    discover(project, "test_x.py::test_use", "test_a.py").has(
        "test_use fails without test_x.py::test_make", "widen it"
    )


def test_a_test_that_overwrites_what_two_tied_tests_pass_on_takes_turns_with_them(project):
    project.write(
        "test_a.py",
        """
        from pathlib import Path
        made = []
        def test_save(): made.append(1); Path("out.txt").write_text("a")
        def test_load(): assert made and Path("out.txt").read_text() == "a"
    """,
    ).write("test_b.py", "def test_other():\n    with open('out.txt', 'w') as file: file.write('b')")
    project.write(RULES, "test_a.py runs in order\n")
    discover(project).has(PROOF)
    assert rules(project) == [
        "test_a.py runs in order",
        "test_a.py locks out.txt",
        "test_b.py::test_other locks out.txt",
    ]


def test_the_file_that_decides_the_time_gets_narrow_rules(project):
    # The probe's clock is put forward, so that the tests take long without a wait.
    project.write(
        "conftest.py",
        """
        import itertools
        from pytest_xdepends.discover.probe import Probe
        Probe._note.__kwdefaults__["_clock"] = itertools.count().__next__
        """,
    )
    project.tests(
        "made, steps = [], []\ndef test_make(): made.append(1)\n"
        + innocent(8)
        + "def test_use(): assert made\n"
        + "class TestSteps:\n  def test_one(self): steps.append(1)\n  def test_two(self): assert steps"
    )
    assert discover(project).code == 0
    assert sorted(rules(project)) == [
        "test_x.py::TestSteps runs in order",
        "test_x.py::test_use runs after test_x.py::test_make",
        "test_x.py::test_use shares a worker with test_x.py::test_make",
    ]


def test_a_flaky_test_is_left_out_and_an_unexplained_one_denies_the_proof(project):
    project.tests("""
        def test_flaky():
            with open(probe.folder() / "tries", "a") as file:
                assert file.write(".") and file.tell() % 2
        def test_no_workers(): assert probe.worker() == "main"
    """)
    run = discover(project).has("they are flaky:\n  test_x.py::test_flaky", "No rule was added")
    assert run.has("Unexplained: test_x.py::test_no_workers").lacks("Proof:").code == 1
    assert not (project.root / RULES).exists()


def test_a_hang_is_explained_and_a_killed_search_goes_on_where_it_stopped(project):
    project.write(
        "conftest.py",
        """
        def pytest_collection():
            if probe.worker() != "main" and "WAIT" in os.environ: probe.meet("parallel", "go on")
    """,
    ).tests("""
        import threading
        ready = threading.Event()
        def test_start(): ready.set()
        def test_wait(): ready.wait()
    """)
    process = project.start("--depends-discover", "-n2", env={"WAIT": "1"})
    try:
        for line in process.stdout:  # the search's own timeouts end this wait
            if "on 3 workers" in line:
                break
        project.wait_for("parallel")
    finally:
        process.kill()
        project.signal("go on")
        project.finish(process)
    before = project.read(RULES)
    assert rules(project) == ["test_x.py runs in order"]
    run = discover(project).has("going on from", PROOF)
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


@pytest.mark.parametrize(
    ("first", "second", "last", "distance"),
    [("dirt.append(1)", "dirt.clear()", "assert not dirt", 3), ("dirt.append(1)", "pass", "assert dirt", 6)],
    ids=["a tidier", "a need six tests on"],
)
def test_a_lone_victim_of_a_files_first_test(project, first, second, last, distance):
    bodies = [first, second, *["pass"] * (distance - 2), last]
    project.tests("\n".join(["dirt = []", *(f"def test_{n}(): {body}" for n, body in enumerate(bodies))]))
    discover(project).has(PROOF)
    assert rules(project) == ["test_x.py runs in order"]
