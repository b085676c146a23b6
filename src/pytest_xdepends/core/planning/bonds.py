"""Bonds, and the ties that they add up to.

A *bond* is a set of tests with one reason to be tied, and bonds that meet make one tie. A bond is *cautious*
if no write was seen or declared, and a tie is cautious if it needs such a bond.

What stays true: an isolated test shares its process with no test outside it. So a bond is cut at that
border, and the cut is reported.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Locate
from ..graph import Partition
from ..plan import CAUTIOUS, SEEN, WATCHED, Tie

MOST_REASONS = 5  # kept for one tie


class Reason(NamedTuple):
    text: str
    where: object  # for `Locate`, which is too slow to call for every use
    is_declared: bool = False  # by the user in so many words, as opposed to seen
    is_cautious: bool = False  # there may be a write, in code that we do not read
    is_watched: bool = False  # an earlier run has seen the change


class Bond(NamedTuple):
    tests: Sequence[int]
    reason: Reason


class Bonds:
    def __init__(self, isolation: Mapping[int, int]) -> None:
        self.kept: list[Bond] = []
        self.cut: list[Bond] = []
        self.sets: Partition[int] = Partition()
        self.tied: set[int] = set()
        self._isolation = isolation

    def add(self, bonds: Iterable[Bond]) -> None:
        for bond in bonds:
            sides = by_process(bond.tests, self._isolation)
            for tests in sides:
                if len(tests) > 1:
                    self.sets.merge_all(tests)
                    self.tied.update(tests)
                    self.kept.append(Bond(tests, bond.reason))
            if len(sides) > 1:
                self._report_cuts(sides, bond.reason)

    def _report_cuts(self, sides: list[list[int]], reason: Reason) -> None:
        for place, tests in enumerate(sides):
            if self.is_isolated(tests[0]):
                other_side = sides[place - 1]
                self.cut.append(Bond([tests[0], other_side[0]], reason))

    def is_isolated(self, test: int) -> bool:
        return test in self._isolation

    def ties(self, locate: Locate, seen: Partition[int]) -> list[Tie]:
        """`seen` has the sets that are left without the cautious bonds."""
        first_reasons: dict[int, dict[str, Reason]] = defaultdict(dict)
        for bond in sorted(self.kept, key=lambda bond: bond.reason.is_cautious):
            first_reasons[self.sets.find(bond.tests[0])].setdefault(bond.reason.text, bond.reason)
        parts: dict[int, list[list[int]]] = defaultdict(list)
        for tests in seen.sets():
            parts[self.sets.find(tests[0])].append(sorted(tests))
        ties = []
        for tests in map(sorted, self.sets.sets()):
            root = self.sets.find(tests[0])
            own = first_reasons[root]
            reasons = [f"{text} at {locate(own[text].where)}" for text in sorted(own)[:MOST_REASONS]]
            if tests in parts[root]:
                is_watched = all(reason.is_watched for reason in own.values())
                ties.append(Tie(tests, reasons, WATCHED if is_watched else SEEN))
            else:
                ties.append(Tie(tests, reasons, CAUTIOUS, parts[root]))
        return sorted(ties)


def by_process(tests: Sequence[int], isolation: Mapping[int, int]) -> list[list[int]]:
    sides: dict[int | None, list[int]] = defaultdict(list)
    for test in tests:
        sides[isolation.get(test)].append(test)
    return list(sides.values())
