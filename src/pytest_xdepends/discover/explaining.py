"""`--depends-explain`: the cause of each failure of a record, or of one test."""

from __future__ import annotations

from pathlib import Path

import pytest

from ..core.text import bare, count, some
from ..record.checks import RecordError
from ..record.format import load
from ..record.model import Record
from .causes import ITSELF, NEED, UNKNOWN, Causes, Explanation, Sighting, sighting
from .cures import Cures
from .experiments import Experiments, say
from .processes import Span
from .suite import Suite

MOST_EXPLAINED = 10  # failures of one record


def explain(experiments: Experiments, cures: Cures, target: str, directory: Path, last_run: Path) -> int:
    """`last_run` is where a parallel run with failures leaves its record."""
    record: Record | None
    if "::" not in target and (target.endswith(".json") or (directory / target).is_file()):
        record = _load(directory / target)
        victims = [entry.id for entry in record.tests if entry.is_failure]
        if not victims:
            say(f"xdepends: no test has failed in {target}.")
            return pytest.ExitCode.OK
    else:
        record = _load(last_run) if last_run.exists() else None
        victims = _find(experiments.whole, target, record)
    if record:
        experiments.processes.slowest = max((entry.duration or 0.0 for entry in record.tests), default=0.0)
    causes, explanations = Causes(experiments, cures), []
    suite = experiments.whole
    for victim in victims[:MOST_EXPLAINED]:
        if victim not in suite.position:
            say(f"\n{victim} is not in the suite that this command collects.")
            continue
        explanations.append(causes.explain(victim, _seen(victim, suite, record), passes_serially=False))
        show(explanations[-1])
    if len(victims) > MOST_EXPLAINED:
        rest = victims[MOST_EXPLAINED:]
        say(f"\nThat leaves {count(len(rest), 'failure')}: {some(rest)}")
    say(f"\nThis took {experiments.bill()}.")
    explained = [one for one in explanations if one.kind != UNKNOWN]
    if len(explained) == len(victims[:MOST_EXPLAINED]):
        return pytest.ExitCode.OK
    return pytest.ExitCode.TESTS_FAILED


def _load(path: Path) -> Record:
    try:
        return load(path)
    except RecordError as error:
        raise pytest.UsageError(f"--depends-explain: cannot use {path}: {error}") from None


def _find(suite: Suite, target: str, record: Record | None) -> list[str]:
    """A node id, or the end of one. Of several cases, those that have failed are meant, else the first."""
    wanted = target.replace("\\", "/") if "[" not in target else target
    end = f"::{wanted}"
    found = [test for test in suite.tests if f"::{test}".endswith(end) or f"::{bare(test)}".endswith(end)]
    if not found:
        raise pytest.UsageError(f"--depends-explain: {target!r} is neither a record's file nor a test")
    functions = sorted({bare(test) for test in found})
    if len(functions) > 1:
        raise pytest.UsageError(f"--depends-explain: {target!r} could be {some(functions)}")
    if record:
        failed = {entry.id for entry in record.tests if entry.is_failure}
        found = [test for test in found if test in failed] or found
    return found[:1]


def _seen(victim: str, suite: Suite, record: Record | None) -> Sighting:
    """Without a record in which it has failed, all that is known is the serial order."""
    if record and any(entry.id == victim and entry.is_failure and entry.worker for entry in record.tests):
        spans = {
            entry.id: Span(entry.start, entry.end, entry.worker) for entry in record.tests if entry.worker
        }
        return sighting(victim, spans)
    return Sighting(before=suite.tests[: suite.position[victim]])


def show(explanation: Explanation) -> None:
    say(f"\n{explanation.sentence}")
    if explanation.commands:
        say(f"  To see it: {' && '.join(explanation.commands)}")
    if explanation.rules:
        say("  To cure it, add to xdepends.rules:")
    elif explanation.kind == ITSELF:
        say("  No rule can cure it.")
    for rule in explanation.rules:
        say(f"    {rule}")
    if explanation.kind == NEED and explanation.rules and explanation.culprits:
        say("  A rule of order pulls nothing in. To run the test alone, name its needs in depends(on=...).")
