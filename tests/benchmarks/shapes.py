"""Five shapes of about 500 tests. Each maps a test, as (file, number), to its prerequisites.

Prerequisites come first in each mapping.
"""

import heapq


def stage(file, size):
    return [(file, number) for number in range(size)]


def staged_pipeline(rng):
    build, migrate, smoke, api, e2e, report = (
        stage(file, size) for file, size in enumerate([1, 8, 40, 350, 100, 1])
    )
    needs = {build[0]: []}
    for tests, before in [(migrate, build), (smoke, migrate), (api, smoke)]:
        needs.update(dict.fromkeys(tests, before))
    return needs | {test: rng.sample(api, 3) for test in e2e} | {report[0]: e2e}


def layered(rng):
    return {
        test: rng.sample(stage(layer - 1, 50), rng.randint(1, 3)) if layer else []
        for layer in range(10)
        for test in stage(layer, 50)
    }


def chains_and_loose(rng):
    chains = {
        test: [(file, test[1] - 1)] * bool(test[1])
        for file in range(20)
        for test in stage(file, rng.randint(3, 25))
    }
    return chains | {test: [] for test in stage(20, 500 - len(chains))}


def chains_last(rng):
    chains = {test: own for test, own in chains_and_loose(rng).items() if test[0] < 20}
    loose = stage(0, 500 - len(chains))
    moved = {(file + 1, n): [(file + 1, before) for _, before in own] for (file, n), own in chains.items()}
    return {test: [] for test in loose} | moved


def fork_join(rng):
    needs, before = {}, []
    for file, size in enumerate([1, 99] * 5 + [1]):
        needs.update(dict.fromkeys(stage(file, size), before))
        before = stage(file, size)
    return needs


SHAPES = {
    "staged pipeline": staged_pipeline,
    "layered": layered,
    "chains first": chains_and_loose,
    "chains last": chains_last,
    "fork-join": fork_join,
}


def bound_and_ideal(needs, seconds, workers):
    """The lower bound, and the span of a longest-time-first schedule that costs nothing to dispatch."""
    below = {test: [] for test in needs}
    for test, own in needs.items():
        for other in own:
            below[other].append(test)
    remaining = {}
    for test in reversed(needs):
        remaining[test] = seconds[test] + max((remaining[other] for other in below[test]), default=0)
    waiting = {test: len(own) for test, own in needs.items()}
    ready = sorted((-remaining[test], test) for test in needs if not waiting[test])
    running, now = [], 0
    while ready or running:
        while ready and len(running) < workers:
            _, test = heapq.heappop(ready)
            heapq.heappush(running, (now + seconds[test], test))
        now, test = heapq.heappop(running)
        for other in below[test]:
            waiting[other] -= 1
            if not waiting[other]:
                heapq.heappush(ready, (-remaining[other], other))
    return max(*remaining.values(), sum(seconds.values()) / workers), now
