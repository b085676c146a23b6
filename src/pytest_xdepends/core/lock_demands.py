"""What a holder demands of the locks. Planning and scheduling must agree on that.

Running alone is a lock too, with endless slots: a scenario takes one of them and an `alone` holder takes
all, so neither starts in the middle of the other. Plain tests keep clear of it by the scheduler's own rule.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from .plan import Holder

ALONE = "\0alone"  # no lock that a user has named
ENDLESS = 10**9


def demand(holder: Holder) -> Mapping[str, int]:
    if holder.alone:
        return {**holder.locks, ALONE: ENDLESS}
    if holder.is_scenario:
        return {**holder.locks, ALONE: 1}
    return holder.locks


def size(lock: str, slots: Mapping[str, int]) -> int:
    if lock == ALONE:
        return ENDLESS
    return slots.get(lock, 1)


def total_demand(holders: Iterable[Holder]) -> Counter[str]:
    total: Counter[str] = Counter()
    for holder in holders:
        total.update(demand(holder))
    return total


def contended(holders: Iterable[Holder], slots: Mapping[str, int]) -> set[str]:
    """The locks that cannot serve all their holders at once."""
    return {lock for lock, wanted in total_demand(holders).items() if wanted > size(lock, slots)}
