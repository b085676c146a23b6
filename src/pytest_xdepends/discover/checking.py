"""`--depends-check`: whether the selected tests lean on anything undeclared, or clash with each other."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from ..core.text import count
from .causes import Causes, Explanation, Sighting, sighting_in
from .cures import Cures
from .discovery import run_serially
from .experiments import Experiments, say
from .explaining import MOST_EXPLAINED, show
from .provoking import PairTrials, lanes_of, run_lanes

LANES = (7, 2)  # of its probes; in the first, the tests of a small selection each get a process


def check(experiments: Experiments, cures: Cures) -> int:
    size = len(experiments.selection.tests)
    say(f"xdepends: checking {count(size, 'test')}, which will run about three times.")
    problems = 0
    for explanation in _findings(experiments, cures):
        show(explanation)
        problems += 1
        if problems == MOST_EXPLAINED:
            say("\nThere may be more.")
            break
    say(f"\nThis took {experiments.bill()}.")
    if problems:
        say(f"The check has failed, with {count(problems, 'cause')}.")
        return pytest.ExitCode.TESTS_FAILED
    say(f"The check has passed: {count(size, 'test')} ran without the rest of the suite, and apart.")
    return pytest.ExitCode.OK


def _findings(experiments: Experiments, cures: Cures) -> Iterator[Explanation]:
    """Each cause once. Its rules hold for the experiments that follow, though they are not saved."""
    causes, seen = Causes(experiments, cures), set()

    def is_covered(victim: str, protection: object) -> bool:
        return victim in seen or experiments.selection.protection(victim) != protection

    def found(explanation: Explanation) -> Explanation:
        seen.add(explanation.victim)
        experiments.rules += "".join(f"\n{rule}" for rule in explanation.rules)
        return explanation

    serial = run_serially(experiments)
    failing = serial.failing()
    cured: set[str] = set()
    seen.update(failing)
    for victim in failing:
        sighting = Sighting(sighting_in(victim, serial).before)
        if causes.is_after_known_spoiler(sighting):
            continue
        explanation = causes.explain(victim, sighting, passes_serially=False)
        if not explanation.rules or not cured.issuperset(explanation.rules):
            cured.update(explanation.rules)
            yield explanation
    for number in LANES:
        suite = experiments.selection
        tests = [test for test in suite.tests if seen.isdisjoint(suite.with_needs(test))]
        lanes = lanes_of(suite, tests, number)
        if len(lanes) < 2:
            break
        for run in run_lanes(experiments, suite, lanes):
            for victim in suite.sorted(experiments.wrong(run)):
                if not is_covered(victim, suite.protection(victim)):
                    yield found(causes.explain(victim, sighting_in(victim, run), passes_serially=True))
    yield from map(found, PairTrials(experiments, cures, set(failing)).findings())
