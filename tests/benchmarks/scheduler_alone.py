"""The scheduler on 256 simulated workers, with ties and locks. Its set-up is part of the time."""

import random
import subprocess
import time
from statistics import median

from pytest_xdepends.core.plan import SESSION, Plan, Planned, Tie, Unit
from pytest_xdepends.core.scheduling.scheduler import Scheduler
from pytest_xdepends.core.scheduling.simulation import Simulation

WORKERS = 256


def make_plan(size, rng):
    """Files of 50 tests. A fifth of the tests are in tied chains of five, and one in twenty takes a lock."""
    tests, edges, ties = [], [], []
    for test in range(size):
        locks = [f"lock{rng.randrange(20)}"] if rng.random() < 0.05 else ()
        tests.append(Planned(f"f{test // 50}.py::t{test}", scope=1 + test // 50, locks=locks))
        if test % 25 == 0:
            ties.append(Tie(range(test, test + 5), ()))
        needs = [test - 1] if 0 < test % 25 < 5 else rng.sample(range(test), min(test, rng.randint(0, 2)))
        edges.append([(other, "on") for other in needs])
    units = [Unit(tie.tests) for tie in ties]
    return Plan(tests, (), edges, ties, units, scopes=[SESSION] * (2 + size // 50))


def events_of(plan, seconds):
    """The calls that a simulated run makes on the scheduler, which always answers them the same way."""
    events, replay = [], Simulation(plan, seconds, {}, WORKERS)
    scheduler = replay.scheduler()

    class Recorder:
        def __getattr__(self, name):
            def call(*arguments):
                events.append((getattr(Scheduler, name), arguments))
                return getattr(scheduler, name)(*arguments)

            return call

    replay.span_with(Recorder())
    return events


def cost(size):
    rng = random.Random(0)
    plan = make_plan(size, rng)
    seconds = [rng.lognormvariate(-3, 1) for _ in range(size)]
    events = events_of(plan, seconds)
    began = time.process_time()
    scheduler = Scheduler(plan, seconds, {}, WORKERS)
    for method, arguments in events:
        method(scheduler, *arguments)
    assert scheduler.is_finished
    return time.process_time() - began


def baseline_cost(environments, checkout, size):
    command = [environments.python("baseline"), "-c", f"import scheduler_alone as s; print(s.cost({size}))"]
    return float(subprocess.check_output(command, cwd=checkout / "tests/benchmarks", timeout=900))


def report(environments, folder, options):
    small, large, before = [], [], []
    for _ in range(options.rounds):
        small.append(cost(10_000))
        large.append(cost(100_000))
        if options.baseline:
            before.append(baseline_cost(environments, options.baseline, 100_000))
    title = "the scheduler alone, 100,000 tests on 256 workers"
    growth = median(many / few for many, few in zip(large, small, strict=True))
    figure = f"{median(large) * 10:.1f} µs a test, {growth:.1f} times the cost of 10,000"
    yield f"| {title} | {figure}" + (f" (baseline: {median(before) * 10:.1f} µs) |" if before else " |")
