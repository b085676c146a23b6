"""The kinds of edge: what each does, and how it is worded.

Every edge makes a node wait until another has ended. Code asks this table what else an edge does, and
never which feature has made it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from .results import Cause

ON = "on"  # a group's join holds its tests by this kind too
ON_OR_SKIPPED = "on_or_skipped"
AFTER = "after"
ORDER = "order"  # like AFTER, but it gives way where it would make a cycle
CLEANS_UP = "cleans_up"  # the cleanup runs only if the other test has started
STAGE = "stage"
USES = "uses"  # a shared fixture, whose join ends when it may be set up
WAITS = "waits"  # added by planning


class BlockedBy(Enum):
    """Which outcomes of the prerequisite keep the dependent from running."""

    NOTHING = "nothing"
    FAILURES = "a failure, or an error in the teardown of a wide fixture"
    ALL_BUT_SKIPS = "anything but a pass, a skip or an expected failure"
    ALL = "anything but a pass"


class EdgeKind(NamedTuple):
    verb: str  # in the plan: "A <verb> B"
    cycle_verb: str  # the same in the message about a cycle
    demand: str = "must end"  # in `--depends-why`: "B, which <demand>"
    label: str = ""  # on the edge in a drawing
    blocked_by: BlockedBy = BlockedBy.NOTHING
    pulls_in: bool = False  # the prerequisite joins a selection that has the dependent
    builds_on: bool = False  # a cleanup of the prerequisite waits for the dependent
    carries: bool = False  # `handoff` values and shared state travel along it


KINDS = {
    ON: EdgeKind(
        "waits for",
        "depends on",
        demand="must pass",
        blocked_by=BlockedBy.ALL,
        pulls_in=True,
        builds_on=True,
        carries=True,
    ),
    ON_OR_SKIPPED: EdgeKind(
        "waits for a pass or skip of",
        "depends on",
        demand="must pass or skip",
        label="or skipped",
        blocked_by=BlockedBy.ALL_BUT_SKIPS,
        pulls_in=True,
        builds_on=True,
        carries=True,
    ),
    AFTER: EdgeKind("runs after", "runs after", label="after", builds_on=True, carries=True),
    ORDER: EdgeKind("runs after", "runs after", label="order", carries=True),
    CLEANS_UP: EdgeKind(
        "cleans up after", "cleans up after", demand="must have started", label="cleanup", carries=True
    ),
    STAGE: EdgeKind("waits for", "is in a later stage than", blocked_by=BlockedBy.FAILURES),
    USES: EdgeKind("uses", "uses", label="uses"),
    WAITS: EdgeKind("waits for the last attempt of", "as a cleanup, or for a retry, waits for"),
}

REQUIRES = frozenset(name for name, kind in KINDS.items() if kind.pulls_in)
BUILDS_ON = frozenset(name for name, kind in KINDS.items() if kind.builds_on)
CARRIES = frozenset(name for name, kind in KINDS.items() if kind.carries)
BLOCKS = frozenset(name for name, kind in KINDS.items() if kind.blocked_by is not BlockedBy.NOTHING)

Edge = tuple[int, str]  # the node that is waited for, and the name of the kind
Edges = list[list[Edge]]  # by node


def blocking_cause(
    edges: Iterable[Edge], causes: Mapping[int, Cause], teardown_errors: Mapping[int, Cause] = {}
) -> Cause | None:
    """Why a node with these edges must not run, given the causes of the nodes that did not pass.

    The first failure wins, then the first other cause, and a skip last. So no schedule changes the answer.
    """
    found = None
    for other, kind in edges:
        cause = _passed_on(KINDS[kind].blocked_by, causes.get(other), teardown_errors.get(other))
        if cause is None:
            continue
        if cause.failure:
            return cause
        if found is None or (found.is_skip and not cause.is_skip):
            found = cause
    return found


def _passed_on(blocked_by: BlockedBy, cause: Cause | None, teardown_error: Cause | None) -> Cause | None:
    if blocked_by is BlockedBy.ALL:
        return cause
    if blocked_by is BlockedBy.ALL_BUT_SKIPS and cause and not cause.is_skip:
        return cause
    if blocked_by is BlockedBy.FAILURES:
        if cause and cause.failure:
            return cause
        return teardown_error
    return None
