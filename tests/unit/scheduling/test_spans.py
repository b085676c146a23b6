"""Limits on how far from its bound each shape ends, on simulated workers."""

import math
import random
from statistics import mean

import pytest
from benchmarks.shapes import SHAPES, bound_and_ideal
from model import FIXTURE, make_plan, make_test, service
from simulation import Simulation
from suites import depends

WORKERS = 8


def time_of(rng, median=0.1, sigma=1):
    return rng.lognormvariate(math.log(median), sigma)


def span(plan, seconds, rng, error, *, slots=None, workers=WORKERS, **rest):
    """The scheduler gets estimates with this much error."""
    real = Simulation(plan, [seconds[test.id] for test in plan.tests], slots or {}, workers, **rest)
    estimates = [own * rng.lognormvariate(0, math.log(1 + error)) for own in real.seconds]
    return real.span_with(real._replace(seconds=estimates).scheduler())


def graph(shape):
    def ratio(rng, error):
        needs = SHAPES[shape](rng)
        name = "f{0[0]:02}.py::t{0[1]}".format
        seconds = {test: time_of(rng) for test in needs}
        plan = make_plan([make_test(name(test), on=map(name, own)) for test, own in needs.items()])
        by_id = {name(test): own for test, own in seconds.items()}
        return span(plan, by_id, rng, error) / bound_and_ideal(needs, seconds, WORKERS)[1]

    return ratio


def readers_after_a_writer(rng, error):
    seconds = dict.fromkeys(["f.py::write", *(f"f.py::read{n}" for n in range(9))], 1)
    extras = {test: {"locks": "s" * (8 if "write" in test else 1)} for test in seconds}
    plan = make_plan(list(map(make_test, seconds)), extras, slots={"s": 8})
    return span(plan, seconds, rng, error, slots={"s": 8}, workers=3) / 4


def one_lock(rng, error):
    kinds = rng.sample(["locked", "free"] * 30, 60)
    seconds = {f"f.py::{kind}{n}": 0.1 if kind == "locked" else 0.3 for n, kind in enumerate(kinds)}
    plan = make_plan(list(map(make_test, seconds)), {t: {"locks": "a"} for t in seconds if "locked" in t})
    return span(plan, seconds, rng, error, workers=4) / 3


def weighted_lock(rng, error):
    weights = {f"f.py::t{n}": rng.choice([1, 1, 1, 2, 4]) for n in range(200)}
    seconds = {test: time_of(rng, sigma=0.5) for test in weights}
    extras = {test: {"locks": "c" * weight} for test, weight in weights.items()}
    plan = make_plan(list(map(make_test, seconds)), extras, slots={"c": 8})
    bound = sum(seconds[test] * weights[test] for test in weights) / 8
    return span(plan, seconds, rng, error, slots={"c": 8}) / bound


def module_fixtures(rng, error):
    weights = [rng.lognormvariate(0, 0.5) for _ in range(16)]
    files = sorted([*range(16), *rng.choices(range(16), weights, k=260)])
    seconds = {f"f{file:02}.py::t{n}": time_of(rng) for n, file in enumerate(files)}
    plan = make_plan(list(map(make_test, seconds)), dict.fromkeys(seconds, FIXTURE))
    bound = max(max(seconds.values()) + 0.3, (sum(seconds.values()) + 16 * 0.3) / WORKERS)
    return span(plan, seconds, rng, error, entry_costs=[0] + [0.3] * 16) / bound


def stages_and_the_rest(rng, error):
    """Two stages. The second has users of a shared fixture, a lock with two slots, and scenarios."""
    sizes = {"a_smoke": 40, "api": 120, "devices": 30} | {f"scenario{n}": 6 for n in range(8)}
    times = {
        file: [time_of(rng, 0.15 if size == 6 else 0.1, 0.5) for _ in range(size)]
        for file, size in sizes.items()
    }
    seconds = {f"{file}.py::t{n}": own for file in times for n, own in enumerate(times[file])}
    marks = {file: {"declarations": [depends(steps=True, inherited=True)]} for file in sizes}
    marks |= {"a_smoke": {}, "api": {"shared": [service("server")]}, "devices": {"locks": "p"}}
    plan = make_plan(
        list(map(make_test, seconds)),
        {test: marks[test.partition(".")[0]] for test in seconds},
        stages={test: "1" if "smoke" in test else "2" for test in seconds},
        slots={"p": 2},
    )
    smoke = times.pop("a_smoke")
    chains = [sum(own) for own in times.values() if len(own) == 6]
    full = max((0.5 + sum(map(sum, times.values()))) / WORKERS, sum(times["devices"]) / 2, *chains)
    bound = max(sum(smoke) / WORKERS, *smoke) + full
    return span(plan, seconds, rng, error, slots={"p": 2}, setups={"server@": 0.5}) / bound


# The mean and the worst of the seeds, with estimates that are 5% off.
LIMITS = {
    **{shape: (graph(shape), 1.03, 1.08) for shape in SHAPES},
    "readers after a writer": (readers_after_a_writer, 1, 1),
    "one lock": (one_lock, 1.04, 1.08),
    "a weighted lock": (weighted_lock, 1.11, 1.13),
    "module fixtures": (module_fixtures, 1.065, 1.1),
    "stages and the rest": (stages_and_the_rest, 1.15, 1.18),
}


@pytest.mark.parametrize("shape", LIMITS)
def test_a_shape_ends_near_its_bound(shape):
    ratio, limit_of_mean, limit = LIMITS[shape]
    ratios = [ratio(random.Random(seed), 0.05) for seed in range(8)]
    assert mean(ratios) <= limit_of_mean and max(ratios) <= limit, ratios
