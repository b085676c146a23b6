"""Writing a small suite, running pytest on it, and reading what happened."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from lib.probe import wait_until

TIMEOUT = 120
LIB = Path(__file__).parent / "lib"
WARM = Path(__file__).parent / "warm"
DOCS = Path(__file__).parents[1] / "docs"
HEADER = "import os, pytest, probe\ndepends = pytest.mark.depends\n"
LINE_OFFSET = HEADER.count("\n")


def short(nodeid):
    """`test_x.py::TestC::test_a[1]` is `TestC::a[1]`."""
    return nodeid.partition("::")[2].replace("test_", "")


def heed_ctrl_c():
    """A job in the background inherits an ignored SIGINT, and so would every run that it starts."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Run:
    def __init__(self, code, output, events):
        self.code = code
        self.output = output
        self.events = events
        self.reports = [tuple(name) for event, name, _ in events if event == "report"]
        self.order = [short(name) for event, name, _ in events if event == "start"]
        self.worker = {short(name): worker for event, name, worker in events if event == "start"}
        self.text = {short(nodeid): text for nodeid, _, text in self.reports}
        outcomes = defaultdict(list)
        for nodeid, outcome, _ in self.reports:
            outcomes[short(nodeid)].append(outcome)
        self.outcomes = {name: "+".join(found) for name, found in outcomes.items()}

    def __repr__(self):
        return f"<exit code {self.code}>\n{self.output}"

    def expect(self, code=0, **names):
        """`expect(1, passed="a b", failed="c")`: these tests were reported once each, and no others."""
        expected = {name: outcome for outcome, listed in names.items() for name in listed.split()}
        assert (self.outcomes, self.code) == (expected, code), self.output
        return self

    def has(self, *texts):
        for text in texts:
            assert text in self.output, f"{text!r} is not in:\n{self.output}"
        return self

    def lacks(self, *texts):
        for text in texts:
            assert text not in self.output, f"{text!r} is in:\n{self.output}"
        return self

    def once(self, text):
        assert self.output.count(text) == 1, self.output
        return self

    def notes(self, event):
        return [(name, worker) for kind, name, worker in self.events if kind == event]

    def processes(self):
        """By process id, the node ids of the tests that it ran."""
        paths = defaultdict(list)
        for (process, nodeid), _ in self.notes("process"):
            paths[process].append(nodeid)
        return paths

    def company(self):
        """The tests of each process, as `short` names them."""
        return sorted(" ".join(map(short, path)) for path in self.processes().values())

    def steps(self):
        return [(event, short(name)) for event, name, _ in self.events if event in ("start", "end")]

    def in_order(self, *names):
        """Each ended before the next started."""
        steps = self.steps()
        for one, other in pairwise(names):
            assert steps.index(("end", one)) < steps.index(("start", other)), steps
        return self

    def usage_error(self, *texts):
        lines = [line for line in self.output.splitlines() if line.startswith("ERROR:")]
        assert (self.code, len(lines), self.order) == (4, 1, []), self.output
        assert all(text in lines[0] for text in texts), lines
        return self.lacks("Traceback")


@contextmanager
def warm_python():
    """Yields the variables for a project to start its processes by tests/warm."""
    with tempfile.TemporaryDirectory() as folder:
        environment = Project(Path(folder)).environment()
        client, address = Path(folder, "python"), f"{folder}/socket"
        client.write_text(f"#!{sys.executable} -SE\n{(WARM / 'client.py').read_text()}")
        client.chmod(0o700)
        command = [sys.executable, "-u", WARM / "server.py", address]
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            assert server.stdout.readline() == b"ready\n"
            settings = sorted(item for item in environment.items() if item[0].startswith("PYTHON"))
            yield {"WARM_PYTHON": str(client), "WARM_SOCKET": address, "WARM_SETTINGS": repr(settings)}


class Project:
    def __init__(self, folder, mode=(), warm=None):
        self._warm = warm or {}
        self.root = folder / "project"
        self.root.mkdir(parents=True)
        self.probe = folder / "probe"
        self.mode = list(mode)
        self.variables = {}
        self.plugins = ["xdist", "xdepends"]  # None loads all that are installed
        self.ini("")

    def cold(self):
        """Start real interpreters from now on."""
        self._warm = {}
        return self

    @property
    def python(self):
        return self._warm.get("WARM_PYTHON", sys.executable)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        header = HEADER if path.endswith(".py") and text.strip() else ""
        file.write_text(header + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return self

    def tests(self, text):
        return self.write("test_x.py", text)

    def ini(self, text):
        return self.write("pytest.ini", "[pytest]\n" + textwrap.dedent(text))

    def commit(self):
        """Commit all the files, in a repository that is made on first need."""
        identity = [
            "-c",
            "user.name=tests",
            "-c",
            "user.email=tests@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for command in (["init"], ["add", "-A"], [*identity, "commit", "--allow-empty", "-m", "change"]):
            subprocess.run(["git", *command], cwd=self.root, check=True, capture_output=True, timeout=TIMEOUT)
        return self

    def edit(self, path, old, new):
        text = self.read(path)
        assert old in text, text
        (self.root / path).write_text(text.replace(old, new), encoding="utf-8")
        return self

    def remember(self, seconds):
        """Durations from an earlier run, by the names of tests in test_x.py."""
        ids = {f"test_x.py::{'test_' * ('::' not in name)}{name}": own for name, own in seconds.items()}
        return self.write(".pytest_cache/v/xdepends/durations", json.dumps({"version": 1, "seconds": ids}))

    def report(self, *args):
        command = [self.python, "-m", "pytest_xdepends", "report", *map(str, args)]
        done = subprocess.run(
            command,
            cwd=self.root,
            env=self.environment(),
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT,
        )
        return Run(done.returncode, done.stdout + done.stderr, []).lacks("Traceback")

    def read(self, path):
        return (self.root / path).read_text(encoding="utf-8")

    def environment(self, **extra):
        # Under tox's variables all suites would share one cache. Without bytecode, runs take twice as long.
        unwanted = ("PYTEST_", "TOX_", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        own = {"PROBE_DIR": str(self.probe), "PYTHONPATH": str(LIB), "COLUMNS": "200", "PYTHONUTF8": "1"}
        if self.plugins is not None:
            own["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        return {**inherited, **own, **self._warm, **self.variables, **extra}

    def start(self, *args, cwd=".", env=None, **options):
        shutil.rmtree(self.probe, ignore_errors=True)
        self.probe.mkdir()
        (self.probe / "events").touch()
        # Files are rewritten within a second, which a cached module would hide.
        for cached in self.root.rglob("__pycache__"):
            shutil.rmtree(cached)
        plugins = [f"-p{name}" for name in ("probe", *(self.plugins or ()))]
        return subprocess.Popen(
            [
                self.python,
                "-m",
                "pytest",
                *plugins,
                f"--basetemp={self.probe}/tmp",
                *self.mode,
                *map(str, args),
            ],
            cwd=self.root / cwd,
            env=self.environment(**(env or {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            preexec_fn=heed_ctrl_c if os.name == "posix" else None,
            **options,
        )

    def finish(self, process):
        with process:
            try:
                output, _ = process.communicate(timeout=TIMEOUT)
            finally:
                process.kill()
        assert "INTERNALERROR" not in output and process.returncode != 3, output
        lines = (self.probe / "events").read_text(encoding="utf-8").splitlines()
        return Run(process.returncode, output, [json.loads(line) for line in lines])

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def collected(self, *args):
        """The node ids in serial order."""
        return [line for line in self.run("--co", "-q", *args).output.splitlines() if "::" in line]

    def wait_for(self, *signals):
        wait_until(lambda: all((self.probe / f"signal-{name}").exists() for name in signals), signals)

    def signal(self, name):
        (self.probe / f"signal-{name}").touch()

    def json(self, path):
        return json.loads(self.read(path))

    def copy_example(self, name):
        made = shutil.ignore_patterns(".*", "__pycache__", "xdepends.rules")
        shutil.copytree(DOCS / "examples" / name, self.root, dirs_exist_ok=True, ignore=made)
        return self

    def copy_shop(self):
        return self.copy_example("shop")
