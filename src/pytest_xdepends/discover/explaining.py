"""`--depends-explain`: the cause of each failure of a record, or of one test."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

import pytest

from ..core.text import bare, count, some
from ..record.decoding import RecordError
from ..record.format import load
from .causes import ITSELF, NEED, ON_WORKER, UNKNOWN, Explanation, Sighting, explain, sighting
from .suite import Suite
from .trials import Span, Trials

MOST_EXPLAINED = 10  # test functions of one record

Run = tuple[dict[str, Span], list[str]]  # when and where each test ran, and those that have failed


def explain_all(trials: Trials, target: str, directory: Path, last_run: Path) -> int:
    """`last_run` is the file that a parallel run with failures leaves in the cache."""
    if "::" not in target and (target.endswith(".json") or (directory / target).is_file()):
        spans, victims = _from_record(directory / target)
        if not victims:
            trials.say(f"xdepends: no test has failed in {target}.")
            return pytest.ExitCode.OK
        suite, failed = trials.suite_under(trials.rules, whole=True), victims
    else:
        suite = trials.suite_under(trials.rules, whole=True)
        spans, failed = _from_cache(last_run, suite)
        victims = _find(suite, target, failed)
    trials.processes.slowest = max((end - start for start, end, _ in spans.values()), default=None)
    # One case of a function stands for all.
    victims = list({bare(test): test for test in reversed(victims)}.values())[::-1]
    is_explained = True
    for victim in victims[:MOST_EXPLAINED]:
        if victim not in suite.position:
            trials.say(f"\n{victim} is not in the suite that this command collects.")
            is_explained = False
            continue
        seen = Sighting(before=suite.tests[: suite.position[victim]])  # all that is known without a run
        if victim in failed and victim in spans:
            seen = sighting(victim, spans)
        found = explain(trials, victim, seen, passes_serially=False)
        show(trials, found)
        is_explained &= found.kind != UNKNOWN
    if rest := victims[MOST_EXPLAINED:]:
        trials.say(f"\nThat leaves {count(len(rest), 'failure')}: {some(rest)}")
    trials.say(f"\nThis took {trials.bill()}.")
    return pytest.ExitCode.OK if is_explained else pytest.ExitCode.TESTS_FAILED


def _from_record(path: Path) -> Run:
    try:
        tests = load(path).tests
    except RecordError as error:
        raise pytest.UsageError(f"--depends-explain: cannot use {path}: {error}") from None
    spans = {entry.id: Span(entry.start, entry.end, entry.worker) for entry in tests if entry.worker}
    return spans, [entry.id for entry in tests if entry.is_failure]


def _from_cache(path: Path, suite: Suite) -> Run:
    spans, failed = {}, []
    with suppress(OSError, ValueError, TypeError, AttributeError):  # damage only loses the help
        for nodeid, (worker, start, end, has_failed) in json.loads(path.read_bytes()).items():
            test = nodeid if nodeid in suite.position else nodeid.rpartition("@")[0]  # xdist's group
            spans[test] = Span(float(start), float(end), worker)
            failed += [test] * has_failed
    return spans, failed


def _find(suite: Suite, target: str, failed: list[str]) -> list[str]:
    """The test with this node id, or this end of one. Of several cases, one that has failed is meant."""
    end = "::" + (target.replace("\\", "/") if "[" not in target else target)
    found = [test for test in suite.tests if f"::{test}".endswith(end) or f"::{bare(test)}".endswith(end)]
    if not found:
        raise pytest.UsageError(f"--depends-explain: {target!r} is neither a record's file nor a test")
    functions = sorted({bare(test) for test in found})
    if len(functions) > 1:
        raise pytest.UsageError(f"--depends-explain: {target!r} could be {some(functions)}")
    return [test for test in found if test in failed] or found


def show(trials: Trials, found: Explanation) -> None:
    lines = [f"\n{found.sentence}"]
    if found.command:
        lines.append(f"  To see it: {found.command}")
    if found.rules:
        lines += ["  To cure it, add to xdepends.rules:", *(f"    {rule}" for rule in found.rules)]
    elif found.kind in (ITSELF, ON_WORKER):
        lines.append("  No rule can cure it.")
    elif found.command:
        lines.append("  No rule was found that cures it.")
    if found.kind == NEED and found.rules:
        lines.append(
            "  Such a rule pulls nothing in. To run the test alone, name its needs in depends(on=...)."
        )
    trials.say("\n".join(lines))
