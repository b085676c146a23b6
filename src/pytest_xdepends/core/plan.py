"""The plan: all that running a suite takes, as plain data that can cross to another machine."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from .garbage import gc_paused
from .graph import Edges
from .verdicts import Block, Cause


class Planned(NamedTuple):
    """A test in the plan."""

    id: str
    batch: int = 1
    scope: int = 0  # its class or file, as an index into Plan.scopes
    # Keys for its wide fixtures, outermost first. A negative one is a session fixture's parameter.
    warm: Sequence[int] = ()
    stage: str = ""
    locks: Sequence[str] = ()
    alone: bool = False
    cleanup: bool = False
    pulled: bool = False
    first: bool = False  # put first by --ff or --nf
    group: str = ""  # under xdist's loadscope, loadfile and loadgroup
    nodeid: str = ""  # pytest's, where a plugin has rewritten it
    block: Block | None = None


class Join(NamedTuple):
    """A node that runs nothing: a group, a stage, or a test that is not in this run."""

    label: str
    absent: bool = False
    cause: Cause | None = None


class Tie(NamedTuple):
    tests: Sequence[int]
    reasons: Sequence[str]
    holds: bool = True  # whether its worker waits for its next test rather than run another


class Plan(NamedTuple):
    tests: Sequence[Planned] = ()  # in serial order
    joins: Sequence[Join] = ()
    edges: Edges = []  # noqa: RUF012
    ties: Sequence[Tie] = ()
    scopes: Sequence[int] = (0,)  # each scope's parent; scope 0 is the session
    failed_action: str = "skip"
    strict_batches: bool = False
    errors: int = 0
    empty_shard: bool = False
    stepwise_resumed: bool = False
    notes: Sequence[str] = ()  # lines to print after collection

    def label(self, node: int) -> str:
        size = len(self.tests)
        return self.tests[node].id if node < size else self.joins[node - size].label

    def is_test(self, node: int) -> bool:
        """Whether a node is a test, in this run or not."""
        return node < len(self.tests) or self.joins[node - len(self.tests)].absent

    def constrains(self) -> bool:
        """Whether there is anything here that pytest or xdist alone would get wrong."""
        return bool(
            self.errors
            or self.ties
            or any(self.edges)
            or any(test.locks or test.alone or test.block for test in self.tests)
        )

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    @gc_paused()
    def from_json(cls, text: str) -> Plan:
        tests, joins, edges, ties, *rest = json.loads(text)
        return cls(
            [Planned(*test[:-1], block=block_from_json(test[-1])) for test in tests],  # type: ignore[misc]
            [Join(label, absent, cause and Cause(*cause)) for label, absent, cause in joins],
            [[(other, kind) for other, kind in own] for own in edges],
            [Tie(*tie) for tie in ties],
            *rest,
        )


def block_from_json(block: Any) -> Block | None:
    return Block(Cause(*block[0]), block[1]) if block else None
