"""The scheduler on 256 simulated workers, and how its cost grows. Its set-up is part of the time."""

import random
import time
from statistics import median

from simulation import Simulation

from pytest_xdepends.graph.plan import SESSION, Holder, Plan, Planned, Tie, Unit
from pytest_xdepends.scheduling.scheduler import Scheduler

WORKERS = 256
SLOTS = {"cpu": 8, "db": 3}


def plan_of(size, locks, edges, ties=()):
    """Files of 50 tests. `locks` is by test."""
    tests = [Planned(f"t{test}", scope=1 + test // 50, locks=sorted(locks[test])) for test in range(size)]
    holders = [Holder([test], own) for test, own in enumerate(locks) if own]
    units = [Unit(tie.tests) for tie in ties]
    return Plan(tests, (), edges, ties, units, holders, scopes=[SESSION] * (2 + size // 50))


def mixed(size, rng):
    """A fifth of the tests are in tied chains of five, and one in twenty takes one of twenty locks."""
    locks = [{f"lock{rng.randrange(20)}": 1} if rng.random() < 0.05 else {} for _ in range(size)]
    edges = []
    for test in range(size):
        needs = [test - 1] if 0 < test % 25 < 5 else rng.sample(range(test), min(test, rng.randint(0, 2)))
        edges.append([(other, "on") for other in needs])
    return plan_of(size, locks, edges, [Tie(range(test, test + 5), ()) for test in range(0, size, 25)])


def one_lock(size, rng):
    return plan_of(size, [{"db": 1}] * size, [[]] * size)


def two_locks(size, rng):
    return plan_of(size, [{"db": 1, "cpu": rng.choice([1, 2, 8])} for _ in range(size)], [[]] * size)


def chain(size, rng):
    return plan_of(size, [{}] * size, [[(test - 1, "on")] * bool(test) for test in range(size)])


SHAPES = {
    "ties and locks": mixed,
    "one lock": one_lock,
    "two locks, one weighted": two_locks,
    "a chain": chain,
}


def events_of(plan, seconds):
    """The calls that a simulated run makes on the scheduler, which always answers them the same way."""
    events, replay = [], Simulation(plan, seconds, SLOTS, WORKERS)
    scheduler = replay.scheduler()

    class Recorder:
        def __getattr__(self, name):
            def call(*arguments):
                events.append((getattr(Scheduler, name), arguments))
                return getattr(scheduler, name)(*arguments)

            return call

    replay.span_with(Recorder())
    return events


def cost(shape, size):
    rng = random.Random(0)
    plan = shape(size, rng)
    seconds = [rng.lognormvariate(-3, 1) for _ in range(size)]
    events = events_of(plan, seconds)
    began = time.process_time()
    scheduler = Scheduler(plan, seconds, SLOTS, WORKERS)
    for method, arguments in events:
        method(scheduler, *arguments)
    assert scheduler.is_finished
    return time.process_time() - began


def report(environments, folder, options):
    for title, shape in SHAPES.items():
        costs = [(cost(shape, 2_000), cost(shape, 20_000)) for _ in range(options.rounds)]
        growth = median(large / small for small, large in costs)
        each = median(large for _, large in costs) / 20_000
        figure = f"{each * 1e6:.0f} µs a test, {growth:.1f} times the cost of 2,000"
        yield f"| the scheduler alone, 20,000 tests on 256 workers: {title} | {figure} |"
