"""What a holder demands of the locks. Planning and scheduling must agree on that.

Running alone is a lock too, with endless slots: a scenario takes one of them and an `alone` holder takes
all, so neither starts in the middle of the other. Plain tests keep clear of it by the scheduler's own rule.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from .plan import Holder, shared_name

ALONE = "\0alone"  # no lock that a user has named
ENDLESS = 10**9
LENT_BY = " of the shared fixture "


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


def lent_lock(lock: str, service: str) -> str:
    """The name of the lock on which the borrowers of a service's slots take turns."""
    return f"{lock}{LENT_BY}{shared_name(service)}"


def declared_name(lock: str) -> str:
    """The name that the user has given to a lock, whether or not it is lent."""
    return lock.partition(LENT_BY)[0]
