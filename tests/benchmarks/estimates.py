"""The graphs on simulated workers, with estimates that are wrong by a known amount."""

import math
import random
from statistics import mean

from shapes import SHAPES, bound_and_ideal
from simulation import Simulation
from spans import MEDIAN, WORKERS

from pytest_xdepends.graph.edges import ON, add_join
from pytest_xdepends.graph.plan import Join, Plan, Planned

SEEDS = 10
ERRORS = {"exact": 0, "20% off": 0.2, "100% off": 1}


def plan_of(needs):
    """Equal lists of prerequisites share a join, as references to one file do."""
    number = {test: index for index, test in enumerate(needs)}
    edges, joins = [[] for _ in needs], {}
    for test, own in needs.items():
        waits = tuple(number[other] for other in own)
        if len(waits) > 3:
            if waits not in joins:
                joins[waits] = add_join(edges, waits, ON)
            waits = [joins[waits]]
        edges[number[test]] = [(other, ON) for other in waits]
    return Plan([Planned(str(test)) for test in needs], [Join("")] * len(joins), edges)


def ratio(shape, seed, error):
    rng = random.Random(seed)
    needs = SHAPES[shape](rng)
    seconds = {test: rng.lognormvariate(math.log(MEDIAN), 1) for test in needs}
    estimates = [own * rng.lognormvariate(0, math.log(1 + error)) for own in seconds.values()]
    real = Simulation(plan_of(needs), list(seconds.values()), {}, WORKERS)
    return (
        real.span_with(real._replace(seconds=estimates).scheduler())
        / bound_and_ideal(needs, seconds, WORKERS)[1]
    )


def report(environments, folder, options):
    yield f"| simulated span / ideal | {' | '.join(SHAPES)} |"
    yield "| --- " * (len(SHAPES) + 1) + "|"
    for label, error in ERRORS.items():
        row = [mean(ratio(shape, seed, error) for seed in range(SEEDS)) for shape in SHAPES]
        yield f"| estimates {label} | {' | '.join(f'{one:.3f}' for one in row)} |"
    yield ""
