"""`--depends-always` on suites with no marks, beside xdist's modes and other users of durations."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from environments import CONFTEST, function, write_suite
from spans import notes_of, span_of

WORKERS = 8
COSTLY = """
@pytest.fixture(scope="module")
def costly():
    start = time.time()
    time.sleep({})
    sys.notes.append(("costly", start, time.time()))
"""
# Files, tests, and the seconds that each file's module fixture takes.
SUITES = {
    "16 files, 276 tests": (16, 276, 0),
    "with a fixture of 0.3 s": (16, 276, 0.3),
    "40 files, 400 tests, 0.2 s": (40, 400, 0.2),
}


def make_suite(folder, rng, files, tests, cost):
    """Returns the suite and its bound."""
    weights = [rng.lognormvariate(0, 0.5) for _ in range(files)]
    homes = [*range(files), *rng.choices(range(files), weights, k=tests - files)]
    seconds = [round(rng.lognormvariate(math.log(0.1), 1), 4) for _ in homes]
    texts = {f"{file:02}": [] for file in range(files)}
    for number, (file, own) in enumerate(zip(homes, seconds, strict=True)):
        texts[f"{file:02}"].append(function(number, (), f"work({own})", "work, costly" if cost else "work"))
    bound = max(max(seconds) + cost, (sum(seconds) + files * cost) / WORKERS)
    return write_suite(folder, texts, CONFTEST + COSTLY.format(cost)), bound


def second_run(name, *args):
    def span(environments, suite):
        runs = [notes_of(environments, name, suite, f"-n{WORKERS}", *args) for _ in range(2)]
        return span_of(runs[1])

    return span


def stock(mode):
    return lambda environments, suite: span_of(
        notes_of(environments, "stock", suite, f"-n{WORKERS}", f"--dist={mode}")
    )


def split(algorithm):
    """Each group is a job of its own, so the slowest decides."""

    def span(environments, suite):
        if not (suite / ".test_durations").exists():
            notes_of(environments, "pytest-split", suite, f"-n{WORKERS}", "--store-durations")
        args = f"--splits={WORKERS}", f"--splitting-algorithm={algorithm}", "-pno:cacheprovider"
        with ThreadPoolExecutor(WORKERS) as pool:
            jobs = [
                pool.submit(notes_of, environments, "pytest-split", suite, *args, f"--group={group + 1}")
                for group in range(WORKERS)
            ]
        return max(span_of(job.result()) for job in jobs)

    return span


CONTENDERS = {
    "`--depends-always`, second run": second_run("ours", "--depends-always"),
    **{f"`--dist {mode}`": stock(mode) for mode in ("load", "worksteal", "loadfile")},
    "pytest-timing, second run": second_run(
        "pytest-timing", "--timing-json", "--timing-schedule=pytest-timing.json"
    ),
    "pytest-split, `duration_based_chunks`": split("duration_based_chunks"),
    "pytest-split, `least_duration`": split("least_duration"),
    "pytest-slowest-first, second run": second_run("pytest-slowest-first", "--sf", "--dist=loadgroup"),
}


def report(environments, folder, options):
    suites = {
        title: [
            make_suite(folder / f"{number}-{seed}", random.Random(seed), *sizes)
            for seed in range(options.seeds)
        ]
        for number, (title, sizes) in enumerate(SUITES.items())
    }
    yield f"| span / bound, no marks, {WORKERS} workers | {' | '.join(SUITES)} |"
    yield "| --- " * (len(SUITES) + 1) + "|"
    for label, span in CONTENDERS.items():
        ratios = [mean(span(environments, suite) / bound for suite, bound in own) for own in suites.values()]
        yield f"| {label} | {' | '.join(f'{ratio:.3f}' for ratio in ratios)} |"
    yield ""
