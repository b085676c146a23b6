"""Services as nodes. Each gets a join that waits for its prerequisites, and its users wait for the join.

The users carry the fixture's `on=` themselves, which is what pulls in, blocks and finds cycles. So these
joins change no order, and are added once the serial order is known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..declarations import SharedInstance
from ..edges import USES
from ..graph import Partition
from ..lock_demands import contended
from ..plan import Holder, Join, Service, fixture_id
from .draft import Draft


def add_services(
    draft: Draft, serial: Sequence[int], holders: Sequence[Holder], slots: Mapping[str, int]
) -> list[Service]:
    services: dict[str, Service] = {}
    eager: set[str] = set()
    sharing: dict[str, list[str]] = defaultdict(list)  # by session fixture
    for user in serial:
        test = draft.tests[user]
        for instance in test.shared:
            if instance.key not in services:
                services[instance.key] = _add_service(draft, instance, user, services)
                for fixture in instance.session_fixtures:
                    sharing[fixture].append(instance.key)
            if instance.is_eager:
                eager.add(instance.key)
        draft.edges[user] += [(services[instance.key].node, USES) for instance in test.shared]
    for service in reversed(services.values()):
        if service.key in eager:
            eager.update(service.needs)
    if not services:
        return []
    groups: Partition[str] = Partition()
    for keys in sharing.values():
        groups.merge_all(keys)
    for keys in groups.sets():
        if len(keys) > 1:
            services.update((key, services[key]._replace(group=min(keys))) for key in keys)
    return _with_locks(list(services.values()), eager, _in_order(holders, serial), slots)


def _add_service(draft: Draft, instance: SharedInstance, user: int, known: Mapping[str, Service]) -> Service:
    """The join gets those of its first user's edges that the fixture's own `on=` has made."""
    links = draft.selection.linker.links_by(draft.tests[user], instance.declaration)
    named = {(draft.number.get(target), kind) for target, kind in links}
    built_on = [known[key].node for key in instance.needs]
    node = draft.add_join(Join(fixture_id(instance.key)), built_on, USES)
    draft.edges[node] += [edge for edge in draft.edges[user] if edge in named]
    return Service(
        key=instance.key,
        fixture=instance.fixture,
        node=node,
        first_user=user,
        needs=instance.needs,
        is_kept=instance.is_kept,
        definition=instance.definition,
    )


def _in_order(holders: Sequence[Holder], serial: Sequence[int]) -> list[Holder]:
    position = {test: place for place, test in enumerate(serial)}
    return sorted(holders, key=lambda holder: min(position[test] for test in holder.tests))


def _with_locks(
    services: list[Service], eager: set[str], holders: list[Holder], slots: Mapping[str, int]
) -> list[Service]:
    """A service that takes turns on a lock is not kept, and is eager only if the first turn is its own."""
    scarce = contended(holders, slots)
    locks: dict[str, list[str]] = {}
    late: set[str] = set()
    wanted_earlier: set[str] = set()
    for holder in holders:
        locks[holder.service] = sorted(holder.locks)
        if wanted_earlier & holder.locks.keys():
            late.add(holder.service)
        wanted_earlier |= scarce & holder.locks.keys()
    found: dict[str, Service] = {}
    for service in services:
        key, needs = service.key, [found[other] for other in service.needs]
        own = locks.get(key, [])
        found[key] = service._replace(
            locks=own,
            is_eager=key in eager and key not in late and all(other.is_eager for other in needs),
            is_kept=service.is_kept and scarce.isdisjoint(own) and all(other.is_kept for other in needs),
        )
    return list(found.values())
