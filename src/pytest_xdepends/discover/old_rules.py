"""The rules that a suite has already: which are stale, and which it needs no longer. They are only named."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from ..core.linking.rules import IN_ORDER
from ..core.text import count
from .experiments import Experiments
from .processes import Experiment
from .provoking import lanes_of, run_lanes
from .rules_file import SHOWN_BY

MOST_LANES = 8
MOST_COST = 0.5  # serial runs' worth, but a few tests in any case
FEW_TESTS = 10


def unneeded(experiments: Experiments, text: str) -> Iterator[str]:
    """`text` is that of the rules file."""
    limit = experiments.tests_run + max(MOST_COST * len(experiments.selection.tests), FEW_TESTS)
    results: dict[str, bool] = {}
    for rule, command in _with_evidence(text):
        subjects = experiments.selection.sorted(experiments.selection.subjects.get(rule, ()))
        if not subjects:
            continue
        if command:
            if command not in results and experiments.tests_run < limit:
                results[command] = _passes_now(experiments, command)
            if results.get(command):
                yield f"{rule}: the failure that it was written for no longer shows"
        elif rule.endswith(IN_ORDER) and experiments.tests_run + len(subjects) <= limit:
            if _pass_apart(experiments, rule, subjects):
                yield f"{rule}: its {count(len(subjects), 'test')} pass apart, but may tidy up for others"


def _with_evidence(text: str) -> Iterator[tuple[str, str]]:
    command = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith(SHOWN_BY):
            command = line.removeprefix(SHOWN_BY)
        elif line and not line.startswith("#"):
            yield line.partition(" #")[0].strip(), command
            command = ""


def _passes_now(experiments: Experiments, command: str) -> bool:
    """Only plain serial runs are repeated. A command is read for its tests, and never run as it stands."""
    try:
        words = [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")]
    except ValueError:
        return False
    lanes: list[list[str]] = []
    for word in words:
        if word == "pytest":
            lanes.append([])
        elif lanes and "::" in word:
            lanes[-1].append(word)
    is_plain = words.count("-n0") == len(lanes) and not any(
        word.startswith("--depends-save") for word in words
    )
    tests = {test for lane in lanes for test in lane}
    if not (is_plain and lanes and all(lanes) and experiments.selection.position.keys() >= tests):
        return False
    run = experiments.run(Experiment(lanes), rules="")
    return run.outcomes.keys() >= tests and not experiments.wrong(run)


def _pass_apart(experiments: Experiments, rule: str, subjects: list[str]) -> bool:
    others = "\n".join(
        line for line in experiments.rules.splitlines() if line.partition(" #")[0].strip() != rule
    )
    suite = experiments.suite_under(others)
    lanes = lanes_of(suite, suite.with_needs(*subjects), MOST_LANES)
    return not any(experiments.wrong(run) for run in run_lanes(experiments, suite, lanes, [rule]))
