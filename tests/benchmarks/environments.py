"""One virtual environment for each contender, so that none pays for another's imports."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[2]
PACKAGES = {
    "ours": [str(PROJECT)],
    "stock": [],
    "pytest-depends": ["pytest-depends==1.0.1"],
    "pytest-split": ["pytest-split"],
    "pytest-slowest-first": ["pytest-slowest-first"],
    "pytest-timing": ["pytest-timing==0.4.*"],
}
# A process of its own, because a child inherits the peak memory of its parent.
METER = """
import resource, subprocess, sys, threading, time
began = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
timeout = threading.Timer(900, process.kill)
timeout.start()
code = process.wait()
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
timeout.cancel()
sys.exit(code)
"""


class Usage(NamedTuple):
    wall: float
    cpu: float
    memory: float


class Environments:
    def __init__(self, folder, baseline=None):
        self._packages = PACKAGES | {"baseline": [str(baseline)]}
        self._folder = folder
        self._ready = set()

    def python(self, name):
        python = self._folder / name / "bin" / "python"
        if name not in self._ready:
            if not python.exists():
                subprocess.run([sys.executable, "-m", "venv", self._folder / name], check=True)
            same = [f"{package}=={version(package)}" for package in ("pytest", "pytest-xdist")]
            subprocess.run([python, "-m", "pip", "install", "-qq", *same, *self._packages[name]], check=True)
            self._ready.add(name)
        return python

    def pytest(self, name, suite, *args, **variables):
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "PYTHON"))
        }
        command = [self.python(name), "-m", "pytest", "-q", *args]
        meter = [sys.executable, "-Sc", METER, *command]
        measured = subprocess.run(
            meter, cwd=suite, env=inherited | variables, stdout=subprocess.PIPE, check=True
        )
        return Usage(*map(float, measured.stdout.split()))


CONFTEST = """
import json, os, sys, time, pytest
sys.notes = []  # a variable of the suite would count as changed state, and tie all dependent tests

@pytest.fixture
def work(request):
    def work(seconds):
        start = time.time()
        if seconds:
            time.sleep(seconds)
        sys.notes.append((request.node.name, start, time.time()))
    return work

@pytest.fixture(scope="module")
def resource():
    sys.notes.append(("resource", 0, 0))

@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    start = time.time()
    result = yield
    sys.notes.append(("whole test", start, time.time()))
    return result

def pytest_sessionfinish():
    with open(os.path.join(os.environ["NOTES"], str(os.getpid())), "w") as file:
        json.dump(sys.notes, file)
"""


def write_suite(folder, files, conftest="", settings=""):
    folder.mkdir()
    (folder / "pytest.ini").write_text(f"[pytest]\nmarkers = depends\n{settings}")
    for name, tests in files.items():
        (folder / f"test_{name}.py").write_text("import pytest\n" + "".join(tests))
    if conftest:
        (folder / "conftest.py").write_text(conftest)
    return folder


def function(name, on=(), body="pass", fixtures=""):
    return f"@pytest.mark.depends(on={list(on)})\n" * bool(on) + f"def test_{name}({fixtures}): {body}\n"
