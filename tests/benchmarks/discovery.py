"""What --depends-discover cures and costs, on generated suites of each kind, with sleeping tests."""

import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from environments import CONFTEST, write_suite

TIMEOUT = 600
HEAD = "import os, pathlib, shared\nown = []\nOUT = pathlib.Path('out.txt')\n"


def case(name, body="pass", seconds=0.01):
    return f"def test_{name}(work): work({seconds}); {body}\n"


def innocent(number, seconds=0.01):
    return [case(f"innocent_{n}", seconds=seconds) for n in range(number)]


def writer(text):
    body = f"OUT.write_text('{text}'); work(0.2); assert OUT.read_text() == '{text}'; OUT.unlink()"
    return case("write", body)


class Kind(NamedTuple):
    files: dict
    workers: int = 2
    rest: tuple = (4, 10, 0.01)  # innocent files, the tests in each, and the seconds of each test
    conftest: str = ""


MAKE, USE = case("make", "own.append(1)"), case("use", "assert own")
SPOIL, TIDY = case("spoil", "shared.state.append(1)"), case("tidy", "shared.state.clear()")
CLEAN, SHARED = case("clean", "assert not shared.state"), case("use", "assert shared.state")
# Reading the tests cannot follow `eval`.
UNSEEN = [
    case("make", "eval('own.append(1)')"),
    "@pytest.mark.depends(on='test_make')\n@pytest.mark.parametrize('n', range(4))\n"
    "def test_use(work, n): work(0.01); assert eval('own')\n",
]
SLOW_START = "\n@pytest.fixture(scope='session', autouse=True)\ndef boot(): time.sleep(2)\n"
KINDS = {
    "a suite that works": Kind({}),
    "a need in its file": Kind({"a": [MAKE, *innocent(2), USE]}),
    "a need in another file": Kind({"a": [SPOIL, *innocent(2)], "z": [*innocent(2), SHARED]}),
    "a later spoiler, which needs no rule": Kind({"a": [CLEAN, *innocent(2)], "z": [*innocent(2), SPOIL]}),
    "a test that tidies up": Kind({"a": [SPOIL, TIDY, *innocent(1), CLEAN]}),
    "a clash over a file": Kind({"a": [writer("a")], "z": [writer("z")]}),
    "marks, and unseen state": Kind({"a": UNSEEN}),
    "a need in the slowest file": Kind({"a": [MAKE, *innocent(16, 0.1), USE]}, workers=4),
    "large innocent files": Kind({"a": [MAKE, *innocent(2), USE]}, workers=8, rest=(2, 24, 0.08)),
    "a need, and a 2 s session fixture": Kind({"a": [MAKE, *innocent(2), USE]}, conftest=SLOW_START),
}


class Run(NamedTuple):
    code: int
    output: str
    seconds: float
    tests: list  # the start and end of every test that ran, in whatever process

    @property
    def span(self):
        return max(end for _, end in self.tests) - min(start for start, _ in self.tests)


def pytest(python, suite, *args):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "PYTHON"))}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(
            [python, "-m", "pytest", "-q", *args],
            cwd=suite,
            env=inherited | {"NOTES": folder},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        seconds = time.perf_counter() - started
        notes = [note for path in Path(folder).iterdir() for note in json.loads(path.read_text())]
    tests = [(start, end) for name, start, end in notes if name == "whole test"]
    return Run(done.returncode, done.stdout, seconds, tests)


def measure(python, folder, name, kind):
    """Returns the cost in serial runs' worth of tests, and the table's row."""
    number, size, seconds = kind.rest
    files = kind.files | {f"m{n}": innocent(size, seconds) for n in range(number)}
    files = {file: [HEAD, *tests] for file, tests in files.items()}
    suite = write_suite(folder / name, files, CONFTEST + kind.conftest)
    (suite / "shared.py").write_text("state = []\n")
    workers = f"-n{kind.workers}"
    serial = pytest(python, suite, "-pno:cacheprovider")
    loadfile = pytest(python, suite, workers, "--dist=loadfile", "-pno:xdepends")
    search = pytest(python, suite, workers, "--depends-discover")
    final = pytest(python, suite, workers)
    rules = suite / "xdepends.rules"
    lines = rules.read_text("utf-8").splitlines() if rules.exists() else []
    cost = len(search.tests) / len(serial.tests)
    return cost, [
        name,
        kind.workers,
        "yes" if search.code == final.code == 0 else "no",
        sum(bool(line) and not line.startswith("#") for line in lines),
        f"{cost:.1f}",
        re.search(r"in (\d+) processes", search.output)[1],
        f"{search.seconds / serial.seconds:.0f}",
        f"{final.span / loadfile.span:.2f}" + ", which fails" * bool(loadfile.code),
    ]


def report(environments, folder, options):
    yield "| suite | workers | passes | rules | cost | processes | time over serial | span over loadfile |"
    yield "| --- " * 8 + "|"
    costs = []
    for name, kind in KINDS.items():
        cost, row = measure(environments.python("ours"), folder, name, kind)
        costs.append(cost)
        yield f"| {' | '.join(map(str, row))} |"
    yield f"\nThe median cost is {statistics.median(costs):.1f}.\n"
