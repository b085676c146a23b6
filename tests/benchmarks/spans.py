"""How near each contender comes to the lower bound and to the ideal, with sleeping tests."""

import json
import math
import random
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import networkx as nx
from environments import CONFTEST, function, write_suite
from shapes import SHAPES, bound_and_ideal

WORKERS = 8
MEDIAN = 0.1  # seconds
NO_CACHE = "-pno:cacheprovider"
# In this order, so that the first run leaves the history for the others.
PARALLEL = {
    "no history": [f"-n{WORKERS}"],
    "with history": [f"-n{WORKERS}"],
    "any order, with history": [f"-n{WORKERS}", "--depends-worker-order=any"],
    "any order, no history": [f"-n{WORKERS}", "--depends-worker-order=any", NO_CACHE],
    "strict batches": [f"-n{WORKERS}", "--depends-schedule=batches"],
}
SLOW = {
    "pytest-depends, a group for each component": [
        "pytest-depends",
        f"-n{WORKERS}",
        "--dist=loadgroup",
        NO_CACHE,
    ],
    "serial": ["ours", NO_CACHE],
}


def notes_of(environments, name, suite, *args):
    with tempfile.TemporaryDirectory() as folder:
        environments.pytest(name, suite, *args, NOTES=folder)
        return [note for path in Path(folder).iterdir() for note in json.loads(path.read_text())]


def span_of(notes):
    """From the first start to the last end, of tests' bodies and of the fixtures that take time."""
    times = [(start, end) for name, start, end in notes if name != "whole test"]
    return max(end for _, end in times) - min(start for start, _ in times)


class Suite:
    def __init__(self, folder, shape, seed):
        rng = random.Random(seed)
        self.shape = shape
        self.needs = needs = SHAPES[shape](rng)
        seconds = {test: round(rng.lognormvariate(math.log(MEDIAN), 1), 4) for test in needs}
        self.bound, self.ideal = bound_and_ideal(needs, seconds, WORKERS)
        sizes = Counter(file for file, _ in needs)
        components = nx.connected_components(nx.Graph(needs))
        group = {test: number for number, tests in enumerate(components) for test in tests}
        files = defaultdict(list)
        for test, own in needs.items():
            whole = own and len(own) == sizes[own[0][0]] and own[0][0] != test[0]
            on = (
                [f"test_{own[0][0]:02}.py"]
                if whole
                else [f"test_{file:02}.py::test_{file}_{n}" for file, n in own]
            )
            mark = f"@pytest.mark.xdist_group('g{group[test]}')\n"  # only --dist=loadgroup reads it
            files[f"{test[0]:02}"].append(
                mark + function("{}_{}".format(*test), on, f"work({seconds[test]})", "work")
            )
        self.folder = write_suite(folder / f"{shape} {seed}", files, CONFTEST)

    def span(self, environments, name, *args):
        times = {test: (start, end) for test, start, end in notes_of(environments, name, self.folder, *args)}
        times = {test: times["test_{}_{}".format(*test)] for test in self.needs}  # so every test has run
        assert all(times[other][1] <= times[test][0] for test, own in self.needs.items() for other in own)
        return max(end for _, end in times.values()) - min(start for start, _ in times.values())


def report(environments, folder, options):
    suites = [Suite(folder, shape, seed) for seed in range(options.seeds) for shape in SHAPES]
    spans = {
        (label, suite): suite.span(environments, "ours", *args)
        for suite in suites
        for label, args in PARALLEL.items()
    }
    labels = [*PARALLEL, *SLOW]
    if options.baseline:
        for label in ("baseline, no history", "baseline, with history"):
            labels.append(label)
            args = f"-n{WORKERS}", "-ocache_dir=.baseline"
            spans |= {(label, suite): suite.span(environments, "baseline", *args) for suite in suites}
    environments.python("pytest-depends")
    with ThreadPoolExecutor(8) as pool:  # these keep about one worker busy, with sleeping
        slow = {
            (label, suite): pool.submit(suite.span, environments, *args)
            for label, args in SLOW.items()
            for suite in suites
        }
    spans |= {key: future.result() for key, future in slow.items()}
    for measure, title in [("ideal", "span / ideal"), ("bound", "span / lower bound")]:
        yield f"| {title} | {' | '.join(SHAPES)} | mean |"
        yield "| --- " * (len(SHAPES) + 2) + "|"
        for label in labels:
            row = [
                mean(spans[label, one] / getattr(one, measure) for one in suites if one.shape == shape)
                for shape in SHAPES
            ]
            yield f"| {label} | {' | '.join(f'{ratio:.3f}' for ratio in (*row, mean(row)))} |"
        yield ""
