"""--depends-discover. A search starts dozens of processes, so each suite here holds several faults."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from support import TIMEOUT

RULES = "xdepends.rules"
PROOF = "Proof: runs on 3, 4 and 2 workers gave the serial outcomes."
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


def test_needs_and_spoilers_get_rules_with_evidence_within_the_cost(project):
    project.write("store.py", "dirt = []")
    project.write("test_a.py", NEED)
    project.write("test_b.py", "own = []\ndef test_clean(): assert not own\ndef test_spoil(): own.append(1)")
    project.write("test_c.py", "import store\ndef test_clean(): assert not store.dirt")
    project.write("test_m.py", innocent(60) + "def test_broken(): assert False")
    project.write("test_z.py", "import store\ndef test_spoil(): store.dirt.append(1)")
    run = discover(project, "-x").has(PROOF, "will run many times", "Serial: ", "Now limited by")
    run.has("fail in the serial run too:\n  test_m.py::test_broken")
    assert run.code == 0
    assert rules(project) == [
        "test_a.py runs in order",
        "test_b.py runs in order",
        "test_z.py::test_spoil runs after test_c.py::test_clean",
    ]
    assert cost(run) == pytest.approx(len(run.order) / 67, abs=0.06) and cost(run) <= 10
    command = re.findall("# To see it: pytest (.*)", project.read(RULES))[-1]
    project.run(*shlex.split(command)).expect(1, passed="spoil", failed="clean")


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
        f"test_b.py::test_call runs after {login}",
        f"test_b.py::test_call shares a worker with {login}",
        "test_b.py::test_import runs after test_a.py::test_export",
    ]
    before = project.read(RULES)
    assert discover(project, reset).has("No rule was added", PROOF).lacks("Left out").code == 0
    assert project.read(RULES) == before


def test_faults_that_the_reversed_order_does_not_show_are_added_to_the_users_lines(project):
    # Chance has no part: each writer waits for the other if their processes were started to meet.
    writer = """
        import pathlib
        from pytest_xdepends.discover.probe import VARIABLE, Orders, loads
        def test_write():
            out = pathlib.Path("out.txt")
            out.write_text(__name__)
            if Orders(*loads(pathlib.Path(os.environ[VARIABLE]).read_text())).meeting:
                probe.meet(__name__, "test_a", "test_b")
            assert out.read_text() == __name__
    """
    project.write("test_a.py", writer).write("test_b.py", writer)
    project.write("store.py", "dirt = []")
    project.write(
        "test_c.py",
        """
        import store
        def test_spoil(): store.dirt.append(1)
        def test_tidy(): store.dirt.clear()
        """,
    )
    project.write(
        "test_d.py", "import store\ndef test_other(): pass\ndef test_clean(): assert not store.dirt"
    )
    project.write("test_m.py", innocent(40)).write("test_unselected.py", NEED)
    project.tests("""
        token = []
        def test_login(): eval("token.append(1)")
        @depends(on="test_login")
        def test_call(): assert eval("token")
    """)
    own = b"# mine\r\ntest_d.py::test_other  locks printer  # keep"
    (project.root / RULES).write_bytes(own)
    run = discover(project, "-k", "not unselected")
    run.has(
        "over out.txt", "can hide a dependency. --depends-reset", "unless test_c.py::test_tidy has run too"
    )
    assert run.code == 0
    # All the tests append to the probe's log, which is no reason for a lock.
    assert rules(project)[1:] == [
        "test_x.py::test_call shares a worker with test_x.py::test_login",
        "test_a.py::test_write locks out.txt",
        "test_b.py::test_write locks out.txt",
        "test_c.py runs in order",
        "test_d.py::test_clean runs after test_c.py::test_tidy",
    ]
    assert (project.root / RULES).read_bytes().startswith(own + b"\r\n")
    assert (project.root / "out.txt").exists()


def test_a_test_that_overwrites_what_two_tied_tests_pass_on_waits_for_them(project):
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
        "test_b.py::test_other runs after test_a.py",
    ]
    assert "fails if test_b.py::test_other gets at out.txt just before it" in project.read(RULES)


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
    assert rules(project) == [
        "test_x.py::test_use runs after test_x.py::test_make",
        "test_x.py::test_use shares a worker with test_x.py::test_make",
        "test_x.py::TestSteps runs in order",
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


@pytest.mark.skipif(os.name == "nt", reason="Ctrl-C cannot be sent to one process")
def test_a_hang_is_explained_and_ctrl_c_keeps_the_findings(project):
    project.write(
        "conftest.py",
        """
        def pytest_collection():
            if probe.worker() != "main":
                probe.signal("parallel")
                probe.wait_for("never")
        """,
    )
    project.tests("""
        import threading
        ready = threading.Event()
        def test_start(): ready.set()
        def test_wait(): ready.wait()
    """)
    process = project.start("--depends-discover", "-n2")
    try:
        for line in process.stdout:  # the search's own timeouts end this wait
            if "on 3 workers" in line:
                break
        project.wait_for("parallel")
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT)
    finally:
        run = project.finish(process)
    assert run.code == 2
    assert rules(project) == ["test_x.py runs in order"]


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["-knothing", "-pno:cacheprovider", "--strict-config"], 5, "no tests were selected"),
        (["missing.py"], 4, "the serial run must get through its tests"),
        (["--depends-reset=exit 3"], 4, "exited with 3"),
        (["--depends-plan"], 4, "cannot be combined with --depends-plan"),
    ],
)
def test_a_search_that_cannot_start_says_why(project, args, code, text):
    assert discover(project.tests(NEED), *args).has(text).code == code
