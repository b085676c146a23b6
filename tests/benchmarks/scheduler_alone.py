"""The scheduler on 256 simulated workers, with ties and locks. Its set-up is part of the time."""

import heapq
import random
import time
from collections import defaultdict, deque

from pytest_xdepends.core.plan import Plan, Planned, Tie
from pytest_xdepends.core.scheduling.scheduler import Recall, Scheduler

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
    return Plan(tests, (), edges, ties, [0] * (2 + size // 50))


def cost(size):
    rng = random.Random(0)
    plan = make_plan(size, rng)
    seconds = [rng.lognormvariate(-3, 1) for _ in range(size)]
    clock = time.perf_counter
    began = clock()
    scheduler = Scheduler(plan, seconds, {})
    for worker in range(WORKERS):
        scheduler.joined(str(worker))
    instructions = scheduler.dispatch()
    spent = clock() - began
    queues, ends, now = defaultdict(deque), [], 0.0
    while not scheduler.finished:
        recalled = []
        for instruction in instructions:
            queue = queues[instruction.worker]
            if isinstance(instruction, Recall):
                recalled.append((instruction.worker, [queue.pop() for _ in range(len(queue) - 1)]))
                continue
            if not queue:
                heapq.heappush(ends, (now + seconds[instruction.jobs[0].test], instruction.worker))
            queue.extend(job.test for job in instruction.jobs)
        if not recalled:
            now, worker = heapq.heappop(ends)
            test = queues[worker].popleft()
            if queues[worker]:
                heapq.heappush(ends, (now + seconds[queues[worker][0]], worker))
        began = clock()
        for other, tests in recalled:
            scheduler.returned(other, tests)
        if not recalled:
            scheduler.ended(worker, test, "passed", True, seconds[test])
        instructions = scheduler.dispatch()
        spent += clock() - began
    return spent


def report(environments, folder, options):
    small, large = (min(cost(size) for _ in range(options.rounds)) for size in (10_000, 100_000))
    title = "the scheduler alone, 100,000 tests on 256 workers"
    yield f"| {title} | {large * 10:.1f} µs a test, {large / small:.1f} times the cost of 10,000 |"
