"""What the plugin costs, next to pytest and xdist without it."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median

from environments import CONFTEST, function, write_suite
from spans import notes_of


def in_turn(environments, suite, runs, number):
    """Each round begins with the next contender, so that none always follows the same."""
    order = [(number + step) % len(runs) for step in range(len(runs))]
    usages = {which: environments.pytest(runs[which][0], suite, *runs[which][1:]) for which in order}
    return [usages[which] for which in range(len(runs))]


def on_one_core(environments, suite, runs, number):
    """All at once, so that every change in the machine's speed meets them alike. Good for CPU time only."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with ThreadPoolExecutor(len(runs)) as pool:
            jobs = [
                pool.submit(environments.pytest, name, suite, f"-ocache_dir=.{name}", *args)
                for name, *args in runs
            ]
    finally:
        os.sched_setaffinity(0, cores)
    return [job.result() for job in jobs]


def compare(environments, suite, runs, rounds, how=in_turn):
    """Returns a function that gives one contender's ratio to the first: the median of the rounds' ratios."""
    in_turn(environments, suite, runs, 0)  # so that bytecode is cached for all
    usages = [how(environments, suite, runs, number) for number in range(rounds)]
    return lambda which, field: median(getattr(row[which], field) / getattr(row[0], field) for row in usages)


def against_stock(environments, suite, rounds, options, mode):
    names = ["stock", "ours", *["baseline"] * bool(options.baseline)]
    how, field = (on_one_core, "cpu") if mode == "-n0" else (in_turn, "wall")
    ratio = compare(environments, suite, [(name, mode) for name in names], rounds, how)
    return f"{ratio(1, field):.3f}" + (f" (baseline: {ratio(2, field):.3f})" if options.baseline else "")


def hand_off(environments, folder, options):
    chain = [function(n, [f"test_{n - 1}"] * bool(n), "work(0)", "work") for n in range(1000)]
    suite = write_suite(folder / "chain", {"chain": chain}, CONFTEST)

    def gap(notes, whole):
        times = sorted(times for name, *times in notes if (name == "whole test") == whole)
        return f"{median(after[0] - before[1] for before, after in pairwise(times)) * 1000:.2f} ms"

    ours, stock = notes_of(environments, "ours", suite, "-n2"), notes_of(environments, "stock", suite, "-n1")
    yield f"| hand-off, from a prerequisite's teardown to its dependent's setup, median | {gap(ours, True)} |"
    yield f"| the same, from body to body | {gap(ours, False)} (stock xdist, `-n 1`: {gap(stock, False)}) |"


def no_ops(environments, folder, options):
    files = {
        file: [function(n, ["test_0"] * (n == 1 and file % 5 == 0)) for n in range(100)] for file in range(50)
    }
    ratio = against_stock(environments, write_suite(folder / "no-ops", files), options.rounds, options, "-n2")
    yield f"| 5,000 no-op tests with 10 edges, `-n 2`, whole process / stock xdist | {ratio} |"


def always(environments, folder, options):
    suite = write_suite(folder / "always", {file: [function(n) for n in range(100)] for file in range(50)})
    ratio = compare(
        environments, suite, [("stock", "-n2"), ("ours", "-n2", "--depends-always")], options.rounds
    )
    yield f"| 5,000 no-op tests with `--depends-always`, `-n 2` / stock xdist | {ratio(1, 'wall'):.3f} |"


def undeclared(environments, folder, options):
    suite = write_suite(folder / "plain", {file: [function(n) for n in range(100)] for file in range(10)})
    serial, parallel = (
        against_stock(environments, suite, 3 * options.rounds, options, mode) for mode in ("-n0", "-n2")
    )
    title = "1,000 no-op tests that declare nothing, whole process / not installed"
    yield f"| {title} | {serial} serial, {parallel} with `-n 2` |"


def fixtures(environments, folder, options):
    tests = [function(n, ["test_first.py"], "work(0.01)", "work, resource") for n in range(50)]
    suite = write_suite(
        folder / "fixtures", {"first": [function(0)], **dict.fromkeys(range(20), tests)}, CONFTEST
    )
    stock, cold, warm = (
        sum(name == "resource" for name, _, _ in notes_of(environments, name, suite, "-n4"))
        for name in ("stock", "ours", "ours")
    )
    title = "module fixture setups, 20 modules of 50 tests, `-n 4`"
    yield f"| {title} | {cold}, and {warm} with history (stock xdist: {stock}) |"


def collection(environments, folder, options):
    rng = random.Random(0)

    def references(file, n):
        near = f"test_{rng.randrange(n)}" if n else None
        far = [f"test_{rng.randrange(file):03}.py::test_{rng.randrange(100)}" for _ in range(2) if file]
        return [near, far[0] if far else "test_0"] if near else far

    suites = {
        "20,000 tests with 2 references each": {
            f"{file:03}": [function(n, references(file, n)) for n in range(100)] for file in range(200)
        },
        "2,000 tests that depend on a file of 2,000": {
            "a": [function(n) for n in range(2000)],
            "b": [function(n, ["test_a.py"]) for n in range(2000)],
        },
    }
    for number, (title, files) in enumerate(suites.items()):
        rival = "baseline" if options.baseline else "pytest-depends"
        runs = [(name, "--collect-only") for name in ("stock", "ours", rival)]
        ratio = compare(
            environments, write_suite(folder / str(number), files), runs, options.rounds, on_one_core
        )
        ours, other = (f"{ratio(which, 'cpu'):.2f} and {ratio(which, 'memory'):.2f}" for which in (1, 2))
        yield f"| collecting {title}: CPU and peak memory / plain pytest | {ours} ({rival}: {other}) |"


CLIENT = """
import pytest
class Client:
    def __init__(self): self.headers = {}
    def request(self, method, path, **options):
        call = {"method": method, "path": path, "headers": {**self.headers, **options.pop("headers", {})}}
        call["json"] = options.get("json")
        return call
    def post(self, path, json=None): return self.request("POST", path, json=json)
@pytest.fixture(scope="session")
def api(): return Client()
"""


def reading(environments, folder, options):
    def tests(number):
        mark = "@pytest.mark.depends(on='Test0::test_0')\n" if number else ""
        body = 'assert api.post("/u", json={{"n": {0}}})["json"]["n"] == {0}'
        methods = (f"    def test_{n}(self, api): {body.format(n)}\n" for n in range(10))
        return f"{mark}class Test{number}:\n{''.join(methods)}"

    for size in (2_000, 20_000):
        files = {file: list(map(tests, range(10))) for file in range(size // 100)}
        suite = write_suite(folder / f"client-{size}", files, CLIENT)
        runs = [(name, "--collect-only") for name in ("stock", "ours")]
        ratio = compare(environments, suite, runs, options.rounds, on_one_core)(1, "cpu")
        yield f"| collecting {size:,} tests that call their own client: CPU / plain pytest | {ratio:.2f} |"


MODULE = """
import logging, os
log = logging.getLogger(__name__)
LIMIT, NAMES = 10, ["a", "b"]
class Model:
    kind = "model"
    def save(self): pass
    def load(self): pass
def create(): pass
def read(): pass
def update(): pass
"""
SNAPSHOTS = """
import importlib, sys, timeit
from pytest_xdepends.ext.state.snapshot import Snapshots
sys.path.insert(0, sys.argv[1])
for number in range(500): importlib.import_module(f"module{number}")
snapshots = Snapshots(lambda file: file.startswith(sys.argv[1]))
print(sorted(timeit.repeat(lambda: snapshots.take({}), number=1, repeat=51))[25])
"""


def watching(environments, folder, options):
    for number in range(500):
        (folder / f"module{number}.py").write_text(MODULE)
    seconds = subprocess.check_output([environments.python("ours"), "-c", SNAPSHOTS, folder], timeout=900)
    yield f"| one snapshot of a project of 500 modules | {float(seconds) * 1000:.1f} ms |"


def page(environments, folder, options):
    files = {file: [function(n, ["test_0"] * bool(n)) for n in range(100)] for file in range(100)}
    runs = [
        ("ours", "-n2", *args)
        for args in ([], ["--depends-html=p.html"], ["--depends-html=p.html", "--depends-live"])
    ]
    ratio = compare(environments, write_suite(folder / "page", files), runs, options.rounds)
    title = "10,000 no-op tests, `-n 2`, with the page / without"
    yield f"| {title} | {ratio(1, 'wall'):.3f}, and {ratio(2, 'wall'):.3f} live |"


PARTS = {
    part.__name__: part
    for part in (hand_off, no_ops, always, undeclared, fixtures, collection, reading, watching, page)
}
