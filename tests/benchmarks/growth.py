"""Each feature at 5,000 and 50,000 tests. Ten times the tests should cost about ten times as much."""

import json
import random
import time
from statistics import median

from environments import write_suite

from pytest_xdepends.ext.reports.merging import combine
from pytest_xdepends.graph.plan import Shard
from pytest_xdepends.record import format as record_format
from pytest_xdepends.record.model import Entry, Record

CASES = "@pytest.mark.parametrize('n', range({size}))\n"
MARK = "pytest.mark.depends"
# The text of a file, by the number of its tests. Each runs through the planner and the scheduler.
FEATURES = {
    "a pattern for each test": lambda size: "".join(
        f"def test_make_{n}_x(): pass\n@{MARK}('test_make_{n}_*')\ndef test_use{n}(): pass\n"
        for n in range(size // 2)
    ),
    "pairing by values that cannot be hashed": lambda size: (
        f"cases = pytest.mark.parametrize('n', [{{'n': n}} for n in range({size // 2})])\n"
        f"@cases\ndef test_a(n): pass\n@cases\n@{MARK}('test_a', per='n')\ndef test_b(n): pass\n"
    ),
    "a different mix of locks for each test": lambda size: (
        f"cases = [pytest.param(n, marks={MARK}(lock=['db', f'row{{n}}'])) for n in range({size})]\n"
        "@pytest.mark.parametrize('n', cases)\ndef test_a(n): pass\n"
    ),
    "one scenario": lambda size: (
        f"pytestmark = {MARK}(steps=True, retries=1)\n{CASES.format(size=size)}def test_a(n): pass\n"
    ),
    "many scenarios": lambda size: (
        f"@{MARK}(steps=True)\n@pytest.mark.parametrize('n', range({size // 2}), scope='class')\n"
        "class TestFlow:\n def test_a(self, n): pass\n def test_b(self, n): pass\n"
    ),
    "writers and readers of one variable": lambda size: (
        f"state = {{}}\n{CASES.format(size=size // 2)}def test_a(n): state[n] = 1\n"
        f"@{MARK}('test_a')\n{CASES.format(size=size // 2)}def test_b(n): state[n]\n"
    ),
    "tests that wait for their own file": lambda size: (
        f"{CASES.format(size=size // 2)}def test_a(n): pass\n"
        f"@{MARK}(after='test_all.py')\n{CASES.format(size=size // 2)}def test_b(n): pass\n"
    ),
    "a cleanup for each setup": lambda size: (
        f"{CASES.format(size=size // 2)}def test_a(n): pass\n"
        f"@{MARK}(cleans_up='test_a', per='n')\n{CASES.format(size=size // 2)}def test_b(n): pass\n"
    ),
    "a shared fixture and alone tests": lambda size: (
        "import pytest_xdepends\n@pytest_xdepends.shared_fixture\ndef db(): return 1\n"
        f"{CASES.format(size=size // 2)}def test_a(n, db): pass\n"
        f"@{MARK}(alone=True)\n{CASES.format(size=size // 2)}def test_b(n): pass\n"
    ),
}
# Replays the plan on made-up workers, since running 50,000 tests would hide our share of the time.
TIMER = """
import time, pytest
from pytest_xdepends.collect.planning import Planning
from simulation import Simulation

plan = Planning._plan

def timed(self):
    began = time.process_time()
    draft = plan(self)
    Simulation(draft.suite.plan, [0.1] * len(draft.suite.items), {}, 8).span()
    with open("seconds", "w") as file:
        print(time.process_time() - began, file=file)
    return draft

Planning._plan = timed
"""


def planning_seconds(environments, suite):
    environments.pytest("ours", suite, "--collect-only", "--assert=plain")
    return float((suite / "seconds").read_text())


def growth(environments, folder, options):
    yield "| planning and scheduling | CPU for 50,000 tests / for 5,000 |"
    yield "| --- | --- |"
    for number, (title, text) in enumerate(FEATURES.items()):
        suites = [
            write_suite(folder / f"{number}-{size}", {"all": [text(size)]}, TIMER) for size in (5_000, 50_000)
        ]
        rounds = [[planning_seconds(environments, suite) for suite in suites] for _ in range(options.rounds)]
        ratio, seconds = median(many / few for few, many in rounds), median(many for _, many in rounds)
        yield f"| {title} | {ratio:.1f} ({seconds * 20:.0f} µs a test) |"
    yield ""


def merge(environments, folder, options):
    rng, size = random.Random(0), 100_000 // 64
    for shard in range(64):
        run, own = f"run{shard}", Shard(shard + 1, 64, "cut")
        tests = [
            Entry(f"test_{shard}.py::test_{n}", "passed", None, "", "gw0", n, n + 1, 1.0, run=run)
            for n in range(size)
        ]
        edges = [[(rng.randrange(n), "on")] if n else [] for n in range(size)]
        record = Record(run, "2026-01-01T00:00:00+00:00", ["gw0"], tests, [], edges, shards=[own], shard=own)
        record_format.save(record, folder / f"{shard}.json")

    def best(work):
        def once():
            began = time.process_time()
            work()
            return time.process_time() - began

        return min(once() for _ in range(options.rounds))

    plain = best(lambda: [json.loads(path.read_bytes()) for path in folder.iterdir()])
    ours = best(lambda: combine({path.stem: one for path, one in record_format.load_all([folder]).items()}))
    yield f"| reading and merging 64 records with 100,000 tests / `json.load` | {ours / plain:.1f} |"
