"""Turning features into edges and joins, so that the scheduler need not know of them.

- A stage is a join of its tests and of the stage before, and the next stage waits for it. A failure outside
  this run holds a stage too: a file that did not import, or a recorded failure that is not tried again.
- A cleanup waits for all that is downstream of its setup. An edge to each of those tests would cost the
  square of a long chain, so every such node gets one join, which ends when all below that node has ended.
- Whatever waits for a step that may be retried waits for the last step too. Until then its pass is not final.
- `in_order` and other plugins' order marks give *soft edges*, which neither block nor pull in. Where they
  would make a cycle, those that run against the order of the other edges are left out.
- A service is a join that waits for its prerequisites, and its users wait for the join. They also carry its
  `on=` themselves, so these joins change no order, and are added once the serial order is known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from .declarations import SharedInstance, Test, containers
from .draft import Draft
from .edges import (
    BUILDS_ON,
    ORDER,
    REQUIRES,
    STAGE,
    USES,
    WAITS,
    CyclicError,
    Edges,
    Partition,
    components,
    dependents,
    prerequisites,
    reach,
    setups_of,
    topological,
)
from .pairing import previous_by_value
from .plan import Holder, Join, Retry, Service, contended, fixture_id
from .results import BLOCKED, FAILING, PASSED, SHARED_ERROR, Cause, Earlier


class Stages(NamedTuple):
    """The configured stages, and how to tell which one a test is in."""

    names: Sequence[str] = ()
    of_test: Callable[[Test], str] = lambda test: ""
    of_file: Callable[[str], Sequence[str]] = lambda path: ()  # those that its tests may be in
    broken: Sequence[Cause] = ()  # the files that failed to import


def add_stages(draft: Draft, stages: Stages) -> None:
    """Make the tests of each stage wait for a join of the stage before."""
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
    """Yield each failure outside this run that holds later stages back, with its stage."""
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
    """Return the tests of this run, and the classes, files and folders that they are in."""
    names = {test.id for test in draft.tests}
    for place in {test.place.address for test in draft.tests}:
        names.update(containers(place))
    return names


def _standing_failure(
    name: str, result: Earlier, earlier: Mapping[str, Earlier], tried_again: set[str]
) -> Cause | None:
    """Return the failure that an earlier result has or is blocked by, if it still counts.

    It does not once that test has passed, or if this run tries it again.
    """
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


def add_cleanups(draft: Draft) -> None:
    """Make each cleanup wait for all that is downstream of its setups."""
    setups = {node: _setups(draft, node) for node, test in enumerate(draft.tests) if test.is_cleanup}
    if not setups:
        return
    below = []  # by node: what is built on it, other than cleanups
    for own in dependents(draft.edges, BUILDS_ON):
        below.append([node for node in own if node not in setups])
    cleaned_by, required = _place_cleanups(draft, setups, below)
    for node, cleanup in required:
        below[node].append(cleanup)

    def step(node: int) -> list[int]:
        if node in setups and node not in cleaned_by:
            return []
        return below[node]

    drained = {}  # by node: the join that ends when all below it has ended
    for node in reach(chain.from_iterable(setups.values()), step):
        if step(node):
            drained[node] = draft.add_join(Join(""), (), WAITS)
    for node, join in drained.items():
        for other in below[node]:
            ends = [other, *cleaned_by.get(other, ())]
            if other in drained:
                ends.append(drained[other])
            draft.edges[join] += [(end, WAITS) for end in ends]
    for cleanup, own in setups.items():
        draft.edges[cleanup] += [(drained[setup], WAITS) for setup in own if setup in drained]


def _setups(draft: Draft, cleanup: int) -> list[int]:
    return setups_of(draft.edges, lambda node: isinstance(draft.targets[node], Test), [cleanup])


def _place_cleanups(
    draft: Draft, setups: dict[int, list[int]], below: list[list[int]]
) -> tuple[dict[int, list[int]], list[tuple[int, int]]]:
    """Return the cleanups of each setup, and each node that a cleanup requires, with that cleanup.

    Neither counts where it lies downstream of the cleanup's own setups, or it would wait for itself.
    """
    cleaned_by: dict[int, list[int]] = defaultdict(list)
    required: list[tuple[int, int]] = []
    for cleanup, own in setups.items():
        needs = [other for other, kind in draft.edges[cleanup] if kind in REQUIRES]
        inner: dict[int, None] = {}  # what is downstream of its setups
        if len(own) > 1 or needs:
            inner = reach(chain.from_iterable(below[setup] for setup in own), below.__getitem__)
        for setup in own:
            if setup not in inner:
                cleaned_by[setup].append(cleanup)
        required += [(other, cleanup) for other in needs if other not in inner and other not in own]
    return cleaned_by, required


def add_retries(draft: Draft) -> list[Retry]:
    """Return the tests that are retried together, and make their dependents wait for the last step."""
    retries = _retries(draft)
    scenarios = [retry.tests for retry in retries if retry.is_scenario]
    if scenarios:
        below = dependents(draft.edges)
        for steps in scenarios:
            _wait_for_last(draft, steps, below)
    return retries


def _wait_for_last(draft: Draft, steps: Sequence[int], below: list[list[int]]) -> None:
    """Make each test that waits for one of a scenario's steps wait for its last steps too."""
    own = set(steps)
    last = [step for step in steps if own.isdisjoint(below[step])]
    if not last:
        return  # a cycle
    waiting_already = set.intersection(*(set(below[step]) for step in last))

    def through_steps_and_joins(node: int) -> list[int]:
        if node < draft.size and node not in own:
            return []
        return [other for other in below[node] if other not in waiting_already]

    for node in reach(steps, through_steps_and_joins):
        if node < draft.size and node not in own:
            draft.edges[node] += [(step, WAITS) for step in last]


def _retries(draft: Draft) -> list[Retry]:
    """Return each scenario and each single test that has `retries=`."""
    sets: Partition[int] = Partition()
    times: dict[int, int] = defaultdict(int)
    steps = set()
    for node, test in enumerate(draft.tests):
        for declaration in test.declarations:
            if not declaration.retries or (declaration.steps and test.is_cleanup):
                continue
            before: Sequence[Test] = ()
            if declaration.steps:
                before = draft.selection.linker.steps(declaration).get(test, ())
                steps.add(node)
            sets.merge_all([node, *(draft.number[step] for step in before if draft.runs(step))])
            times[node] = max(times[node], declaration.retries)
    retries = []
    for tests in sets.sets():
        most = max(times[test] for test in tests)
        retries.append(Retry(tests, most, is_scenario=not steps.isdisjoint(tests)))
    return retries


class Ordering(NamedTuple):
    """All of `after` wait until all of `before` have ended."""

    before: Sequence[int]
    after: Sequence[int]
    label: str = ""


FindOrderings = Callable[[Sequence[Test]], Iterable[Ordering]]


def add_orderings(draft: Draft, order: list[int], others: Iterable[Ordering]) -> list[int]:
    """Add the soft edges, and return a new topological order. `order` is topological for the graph so far."""
    orderings = [*_in_order(draft), *_by_links(draft), *others]
    if not orderings:
        return order
    for before, after, label in orderings:
        if len(before) == 1:
            node = before[0]
        else:
            node = draft.add_join(Join(label), before, ORDER)
        for test in after:
            draft.edges[test].append((node, ORDER))
    return without_cycles(draft, order)


def without_cycles(draft: Draft, order: list[int]) -> list[int]:
    """Drop the newly added edges that make a cycle and run against `order`, which was topological before.

    Return a topological order for the new graph.
    """
    try:
        return topological(draft.edges)
    except CyclicError:
        pass
    position = _positions(draft.edges, order)
    for nodes in components(prerequisites(draft.edges)):
        cycle_group = set(nodes)
        for node in nodes:
            draft.edges[node] = [
                (other, kind)
                for other, kind in draft.edges[node]
                if other not in cycle_group or position[other] < position[node]
            ]
    return topological(draft.edges)


def _positions(edges: Edges, order: list[int]) -> dict[int, tuple[int, int]]:
    """Return the old order, with each new join right after the last of what it waits for."""
    position = {node: (index, 0) for index, node in enumerate(order)}
    new_edges: Edges = [[] for _ in order]
    new_edges += edges[len(order) :]
    for step, node in enumerate(topological(new_edges), 1):
        if node not in position:
            last = max((position[other][0] for other, _ in new_edges[node]), default=-1)
            position[node] = (last, step)
    return position


def _in_order(draft: Draft) -> Iterator[Ordering]:
    """Yield the orderings that `in_order=True` asks for."""
    for declaration, nodes in draft.carriers().items():
        if declaration.in_order:
            tests = draft.selection.linker.in_order([draft.tests[node] for node in nodes])
            if declaration.per == ():
                previous = {other: [one] for one, other in pairwise(tests)}
            else:
                previous = previous_by_value(tests)
            for test, before in previous.items():
                for other in before:
                    yield Ordering([draft.number[other]], [draft.number[test]])


def _by_links(draft: Draft) -> Iterator[Ordering]:
    """Yield the orderings of the soft edges that marks have named."""
    for other, node in draft.soft_edges:
        if draft.runs(other) and node < draft.size:
            yield Ordering([draft.number[other]], [node])


def add_services(
    draft: Draft, serial: Sequence[int], holders: Sequence[Holder], slots: Mapping[str, int]
) -> list[Service]:
    """Add a join for each service, make its users wait for that, and return the services."""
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
    return _with_locks(list(services.values()), eager, _by_first_test(holders, serial), slots)


def _add_service(draft: Draft, instance: SharedInstance, user: int, known: Mapping[str, Service]) -> Service:
    """Add a service's join, and return the service.

    The join gets those of its first user's edges that the fixture's own `on=` has made.
    """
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


def _by_first_test(holders: Sequence[Holder], serial: Sequence[int]) -> list[Holder]:
    position = {test: place for place, test in enumerate(serial)}
    return sorted(holders, key=lambda holder: min(position[test] for test in holder.tests))


def _with_locks(
    services: list[Service], eager: set[str], holders: list[Holder], slots: Mapping[str, int]
) -> list[Service]:
    """Return the services with their locks.

    One whose lock is contended is not kept, and is eager only if no earlier test wants that lock.
    """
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
