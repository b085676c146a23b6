"""Suites with locks, ties, scenarios and a shared fixture, against the bound that knows of them."""

import math
import random
from statistics import mean
from typing import NamedTuple

from environments import CONFTEST, function, write_suite
from shapes import bound_and_ideal, stage
from spans import notes_of, span_of

SHARED = """
import pytest_xdepends

@pytest_xdepends.shared_fixture
def server():
    start = time.time()
    time.sleep(0.5)
    sys.notes.append(("server", start, time.time()))
    return "up"

@pytest.fixture(scope="session")
def client():
    class Client:
        base = "/api"
        def get(self, path): return self.base + path
    return Client()
"""


class Shape(NamedTuple):
    files: dict
    workers: int
    bound: float
    settings: str = ""


def test(name, seconds, mark="", body="", fixtures=""):
    marked = f"@pytest.mark.{mark}\n" if mark else ""
    return marked + function(name, (), f"{body}work({seconds})", f"work, {fixtures}")


def times(rng, number, median):
    return [round(rng.lognormvariate(math.log(median), 0.5), 4) for _ in range(number)]


def one_lock(rng, scale):
    locked = [test(f"locked{n}", 0.1, "depends(lock='db')") for n in range(30 * scale)]
    tests = locked + [test(n, 0.3) for n in range(30 * scale)]
    rng.shuffle(tests)
    return Shape({"lock": tests}, 4, 3 * scale)


def tied_cleanup(rng, scale):
    tests = [
        test("start", 0.01, body="global up; up = 1; "),
        *(test(n, 0.2, "depends('test_start')") for n in range(20 * scale)),
        test("stop", 0.01, "depends(cleans_up='test_start')", "assert up; "),
    ]
    return Shape({"service": tests}, 2, 0.01 + 2 * scale)


def client_readers(rng, scale):
    seconds = times(rng, 400 * scale, 0.05)
    readers = [
        test(n, own, "depends('test_login')", "client.get('/'); ", "client") for n, own in enumerate(seconds)
    ]
    login = test("login", 0, body="client.get('/login'); ", fixtures="client")
    return Shape({"api": [login, *readers]}, 8, sum(seconds) / 8)


def small_graph(rng, scale):
    """Its bound is the ideal schedule."""
    needs = {
        one: rng.sample(stage(layer - 1, 32 * scale), rng.randint(1, 3)) if layer else []
        for layer in range(5)
        for one in stage(layer, 32 * scale)
    }
    seconds = {one: round(rng.lognormvariate(math.log(0.06), 1), 4) for one in needs}
    name = "{0[0]}_{0[1]}".format
    tests = [
        function(name(one), [f"test_{name(other)}" for other in own], f"work({seconds[one]})", "work")
        for one, own in needs.items()
    ]
    return Shape({"graph": tests}, 8, bound_and_ideal(needs, seconds, 8)[1])


def mixed(rng, scale):
    """Two stages. The second has scenarios, a lock with two slots, and users of a shared fixture."""
    smoke, api, devices = (times(rng, number * scale, 0.1) for number in (40, 120, 30))
    scenarios = [times(rng, 6, 0.15) for _ in range(8 * scale)]
    files = {
        "a_smoke": [test(n, own, "smoke") for n, own in enumerate(smoke)],
        "api": [test(n, own, "full", fixtures="server") for n, own in enumerate(api)],
        "devices": [
            "@pytest.mark.full\n" + test(n, own, "depends(lock='phone')") for n, own in enumerate(devices)
        ],
    }
    for number, steps in enumerate(scenarios):
        marks = "pytestmark = [pytest.mark.full, pytest.mark.depends(steps=True)]\n"
        files[f"scenario{number}"] = [marks, *(test(n, own) for n, own in enumerate(steps))]
    work = 0.5 + sum(api) + sum(devices) + sum(map(sum, scenarios))
    bound = max(sum(smoke) / 8, *smoke) + max(work / 8, sum(devices) / 2, *map(sum, scenarios))
    return Shape(files, 8, bound, "  smoke\n  full\ndepends_stages = smoke full\ndepends_locks = phone=2\n")


def readers_after_a_writer(rng, scale):
    readers = [test(n, 1, "depends(lock='s')") for n in range(9 * scale)]
    tests = [test("write", 1, "depends(lock={'s': 8})"), *readers]
    return Shape({"readers": tests}, 3, 1 + 3 * scale, "depends_locks = s=8\n")


FOLDER = """
import pathlib, pytest_xdepends

@pytest_xdepends.shared_fixture
def db(tmp_path_factory):
    return str(tmp_path_factory.mktemp("db"))
"""


def file_readers(rng, scale):
    schema = "(pathlib.Path(db) / 'schema')"
    write = test("write", 0.1, body=f"{schema}.write_text('x'); ", fixtures="db")
    readers = [
        test(n, 0.2, "depends('test_write')", f"{schema}.read_text(); ", "db") for n in range(40 * scale)
    ]
    return Shape({"files": [FOLDER, write, *readers]}, 4, 0.1 + 2 * scale)


SERVICES = """
import time, pytest_xdepends

def service():
    @pytest_xdepends.shared_fixture
    def fixture():
        time.sleep(2)
    return fixture

postgres, redis, kafka = service(), service(), service()

@pytest_xdepends.shared_fixture(eager=True)
def web(postgres, redis, kafka):
    time.sleep(2)
"""


def eager_services(rng, scale):
    api = [test(n, 0, "api", fixtures="web") for n in range(4 * scale)]
    tests = [SERVICES, test("unit", 2, "unit"), *api]
    return Shape({"stack": tests}, 3, 4, "  unit\n  api\ndepends_stages = unit api\n")


SHAPES = {
    "four eager services of 2 s, one built on the others, and a test of 2 s, `-n 3`": eager_services,
    "30 tests of 0.1 s behind a lock and 30 free ones of 0.3 s, `-n 4`": one_lock,
    "a writer that takes all slots of a lock, and then 9 readers of 1 s, `-n 3`": readers_after_a_writer,
    "40 dependents of a test that writes into a shared fixture's folder, `-n 4`": file_readers,
    "a start tied to its cleanup, with 20 tests of 0.2 s between, `-n 2`": tied_cleanup,
    "400 dependents that read a session-wide client, `-n 8`": client_readers,
    "a graph of 160 tests with a median of 60 ms, `-n 8`, against the ideal": small_graph,
    "stages, a lock, scenarios and a shared fixture, `-n 8`": mixed,
}


def pytests_share(notes):
    """What the protocol around the tests adds to their time. No schedule can save it."""
    whole = sum(end - start for name, start, end in notes if name == "whole test")
    return whole / sum(end - start for name, start, end in notes if name != "whole test") - 1


def report(environments, folder, options):
    yield "| span / bound, on a second run | this size | twice the size | pytest's own time / the tests' |"
    yield "| --- | --- | --- | --- |"
    for title, make in SHAPES.items():
        ratios, shares = {1: [], 2: []}, []
        for scale, seed in ((scale, seed) for scale in ratios for seed in range(options.seeds)):
            shape = make(random.Random(seed), scale)
            suite = write_suite(
                folder / f"{make.__name__}-{scale}-{seed}", shape.files, CONFTEST + SHARED, shape.settings
            )
            _, second = (notes_of(environments, "ours", suite, f"-n{shape.workers}") for _ in range(2))
            ratios[scale].append(span_of(second) / shape.bound)
            shares.append(pytests_share(second))
        yield f"| {title} | {mean(ratios[1]):.3f} | {mean(ratios[2]):.3f} | {mean(shares):.1%} |"
    yield ""
