"""What --depends-discover cures and costs, on generated suites of each kind, with sleeping tests."""

import json
import os
import subprocess
import tempfile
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


MAKE, USE = case("make", "own.append(1)"), case("use", "assert own")
SPOIL, TIDY = case("spoil", "shared.state.append(1)"), case("tidy", "shared.state.clear()")
CLEAN, SHARED = case("clean", "assert not shared.state"), case("use", "assert shared.state")
# Reading the tests cannot follow `eval`.
UNSEEN = [
    case("make", "eval('own.append(1)')"),
    "@pytest.mark.depends(on='test_make')\n@pytest.mark.parametrize('n', range(4))\n"
    "def test_use(work, n): work(0.01); assert eval('own')\n",
]
KINDS = {
    "a need in its file": Kind({"a": [MAKE, *innocent(2), USE]}),
    "a need in another file": Kind({"a": [SPOIL, *innocent(2)], "z": [*innocent(2), SHARED]}),
    "a spoiler in its file": Kind({"a": [CLEAN, *innocent(2), SPOIL]}),
    "a spoiler in another file": Kind({"a": [CLEAN, *innocent(2)], "z": [*innocent(2), SPOIL]}),
    "a test that tidies up": Kind({"a": [SPOIL, TIDY, *innocent(1), CLEAN]}),
    "a clash over a file": Kind({"a": [writer("a")], "z": [writer("z")]}),
    "marks, and unseen state": Kind({"a": UNSEEN}),
    "a need in the slowest file": Kind({"a": [MAKE, *innocent(16, 0.1), USE]}, workers=4),
    "large innocent files": Kind({"a": [MAKE, *innocent(2), USE]}, workers=8, rest=(2, 24, 0.08)),
}


def pytest(python, suite, *args):
    """Returns the exit code, and the start and end of every test that ran, in whatever process."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "PYTHON"))}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [python, "-m", "pytest", "-q", *args],
            cwd=suite,
            env=inherited | {"NOTES": folder},
            stdout=subprocess.DEVNULL,
            timeout=TIMEOUT,
        )
        notes = [note for path in Path(folder).iterdir() for note in json.loads(path.read_text())]
    return done.returncode, [(start, end) for name, start, end in notes if name == "whole test"]


def span(times):
    return max(end for _, end in times) - min(start for start, _ in times)


def row(python, folder, name, kind):
    number, size, seconds = kind.rest
    files = kind.files | {f"m{n}": innocent(size, seconds) for n in range(number)}
    suite = write_suite(folder / name, {file: [HEAD, *tests] for file, tests in files.items()}, CONFTEST)
    (suite / "shared.py").write_text("state = []\n")
    workers = f"-n{kind.workers}"
    loadfile_code, loadfile = pytest(python, suite, workers, "--dist=loadfile", "-pno:xdepends")
    code, experiments = pytest(python, suite, workers, "--depends-discover")
    final_code, final = pytest(python, suite, workers)
    rules = suite / "xdepends.rules"
    lines = rules.read_text("utf-8").splitlines() if rules.exists() else []
    return [
        name,
        kind.workers,
        "yes" if code == final_code == 0 and lines else "no",
        sum(bool(line) and not line.startswith("#") for line in lines),
        f"{len(experiments) / len(final):.1f}",
        f"{span(final):.2f} s",
        f"{span(loadfile):.2f} s" + ", fails" * bool(loadfile_code),
        f"{span(final) / span(loadfile):.2f}",
    ]


def report(environments, folder, options):
    yield "| suite | workers | cured | rules | cost in runs | span | span of loadfile | ratio |"
    yield "| --- " * 8 + "|"
    for name, kind in KINDS.items():
        yield f"| {' | '.join(map(str, row(environments.python('ours'), folder, name, kind)))} |"
    yield ""
