"""Stages as edges: each stage is a join of its tests and of the stage before, and the next waits for it.

A failure that is not in this run holds a stage too, as an absent node: a file that did not import, or
a recorded failure that this run does not try again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Test, containers
from ..edges import STAGE
from ..plan import Join
from ..results import BLOCKED, FAILING, PASSED, SHARED_ERROR, Cause, Earlier
from .draft import Draft


class Stages(NamedTuple):
    names: Sequence[str] = ()
    of_test: Callable[[Test], str] = lambda test: ""
    of_file: Callable[[str], Sequence[str]] = lambda path: ()  # those that its tests may be in
    broken: Sequence[Cause] = ()  # the files that failed to import


def add_stages(draft: Draft, stages: Stages) -> None:
    if not stages.names:
        return
    members: dict[str, list[int]] = defaultdict(list)
    for node, test in enumerate(draft.tests):
        if not test.is_cleanup:
            draft.stage[node] = stages.of_test(test)
            members[draft.stage[node]].append(node)
    failures: dict[str, Cause] = {}  # the first of each stage
    for stage, failure in _failures(draft, stages):
        failures.setdefault(stage, failure)
    before: list[int] = []
    for name in stages.names:
        for node in members[name]:
            draft.edges[node] += [(join, STAGE) for join in before]
        waits = list(members[name])
        if cause := failures.get(name):
            waits.append(draft.add_join(Join(cause.id, absent=True, cause=cause), (), STAGE))
        if waits:
            before = [draft.add_join(Join(f"stage {name}", is_checkpoint=True), before + waits, STAGE)]


def _failures(draft: Draft, stages: Stages) -> Iterator[tuple[str, Cause]]:
    earlier = draft.selection.earlier
    tried_again = _tried_again(draft) if earlier else set()
    for name, result in sorted(earlier.items()):
        if name in tried_again:
            continue
        cause = _standing_failure(name, result, earlier, tried_again)
        if cause is None:
            continue
        if "::" in name:
            yield result.stage, cause
        else:
            for stage in stages.of_file(name):
                yield stage, cause
    for cause in stages.broken:
        for stage in stages.of_file(cause.id):
            yield stage, cause


def _tried_again(draft: Draft) -> set[str]:
    """The tests of this run, and the classes, files and folders that they are in."""
    names = {test.id for test in draft.tests}
    for place in {test.place.address for test in draft.tests}:
        names.update(containers(place))
    return names


def _standing_failure(
    name: str, result: Earlier, earlier: Mapping[str, Earlier], tried_again: set[str]
) -> Cause | None:
    """The failure that an earlier result has or is blocked by, unless that is mended or is tried again."""
    cause = result.cause
    if result.verdict in FAILING:
        return cause
    if result.teardown_error:
        return Cause(name, SHARED_ERROR, failure=True, detail="in an earlier run")
    if result.verdict != BLOCKED or cause is None or not cause.failure:
        return None
    if cause.id in tried_again:
        return None
    if cause.id in earlier and earlier[cause.id].verdict == PASSED:
        return None
    return cause
