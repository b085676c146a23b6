"""What would have made a run shorter, and by how much.

Each change is tried in a simulation with the recorded durations, and set against one with no change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.edges import STAGE, Edges
from ..core.plan import CAUTIOUS, FixtureGroup, Holder, Plan, Planned, Service, Unit, fixture_id
from ..core.scheduling.simulation import Simulation
from ..core.text import count, some
from ..record.model import Record
from .services import first_users
from .timing import Limit, by_stage, seconds_of

SLOWEST_SERVICES = 4  # each costs a simulation


class Remedy(NamedTuple):
    gain: float  # seconds
    text: str


def best_remedy(record: Record, limit: Limit, *, any_order: bool) -> Remedy:
    run = _as_run(record)._replace(any_order=any_order)
    span = run.span()
    remedies = [Remedy(span - changed.span(), text) for text, changed in _changes(record, limit, run)]
    return max(remedies, key=lambda remedy: round(remedy.gain, 6))


def gain_of_any_order(record: Record) -> float:
    run = _as_run(record)
    return run.span() - run._replace(any_order=True).span()


def _as_run(record: Record) -> Simulation:
    costs = {"": 0.0}
    paid = [entry.fixture_seconds if entry.series else 0.0 for entry in record.tests]
    for entry, own in zip(record.tests, paid, strict=True):
        costs[entry.series] = max(costs.get(entry.series, 0.0), own)
    number_of = {label: number for number, label in enumerate(costs)}
    tests = [
        Planned(
            entry.id,
            entry.batch,
            locks=sorted(set(entry.locks)),
            alone=entry.alone,
            fixture_group=number_of[entry.series],
        )
        for entry in record.tests
    ]
    services = _services(record)
    keys = {service.node: service.key for service in services}
    if keys:
        for test, planned in enumerate(tests):
            tests[test] = planned._replace(
                shared=[keys[other] for other, _ in record.edges[test] if other in keys]
            )
    units = [Unit(tie.tests) for tie in record.ties]
    plan = Plan(
        tests,
        record.joins,
        record.edges,
        units=units,
        holders=_holders(record, services),
        services=services,
        fixture_groups=list(map(FixtureGroup, costs)),
        strict_batches=record.strict_batches,
    )
    seconds = [max(0.0, whole - own) for whole, own in zip(seconds_of(record), paid, strict=True)]
    setups = {keys[entry.node]: entry.duration or 0.0 for entry in record.fixtures if entry.node in keys}
    workers = max(record.capacity, 1)
    return Simulation(plan, seconds, record.slots, workers, entry_costs=list(costs.values()), setups=setups)


def _services(record: Record) -> list[Service]:
    """Here a service's key is its id and its node."""
    if not record.fixtures:
        return []
    entries = {entry.node: entry for entry in record.fixtures if entry.node is not None}
    keys = {node: f"{entry.id}@{node}" for node, entry in entries.items()}
    first_user = first_users(record)
    return [
        Service(
            key=keys[node],
            fixture=entry.id,
            node=node,
            first_user=first_user[node],
            needs=[keys[other] for other, _ in record.edges[node] if other in keys],
            locks=entry.locks,
            is_eager=entry.eager,
        )
        for node, entry in entries.items()
        if node in first_user
    ]


def _holders(record: Record, services: Sequence[Service]) -> list[Holder]:
    if not record.holders:  # before format version 3, each test held its own locks
        asking = [(test, entry) for test, entry in enumerate(record.tests) if entry.locks or entry.alone]
        return [Holder([test], dict.fromkeys(entry.locks, 1), entry.alone) for test, entry in asking]
    keys = {service.fixture: service.key for service in services}
    return [
        holder._replace(service=holder.service and keys[fixture_id(holder.service)])
        for holder in record.holders
    ]


def _changes(record: Record, limit: Limit, run: Simulation) -> Iterator[tuple[str, Simulation]]:
    plan, seconds = run.plan, run.seconds

    limiting = [test for test in limit.tests if test < len(seconds)]
    slowest = max(limiting or range(len(seconds)), key=seconds.__getitem__)
    halved = [own / 2 if test == slowest else own for test, own in enumerate(seconds)]
    yield f"making {plan.label(slowest)} twice as fast", run._replace(seconds=halved)
    yield from _changes_of_services(run)
    workers = max(2 * run.workers, 4)
    yield f"running on {count(workers, 'worker')}", run._replace(workers=workers)
    yield from _changes_of_locks(run)
    if any(tie.kind == CAUTIOUS for tie in record.ties):
        units = [Unit(tie.tests) for tie in record.ties if tie.kind != CAUTIOUS]
        units += [Unit(part) for tie in record.ties for part in tie.seen_parts]
        text = "cutting the ties that were made out of caution (--depends-same-worker=seen)"
        yield text, run._replace(plan=plan._replace(units=units))
    if any(planned.alone for planned in plan.tests):
        tests = [planned._replace(alone=False) for planned in plan.tests]
        holders = [holder._replace(alone=False) for holder in plan.holders]
        beside = plan._replace(tests=tests, holders=holders)
        yield "letting the alone tests run beside others", run._replace(plan=beside)
    if plan.strict_batches:
        yield "--depends-schedule=ready", run._replace(plan=plan._replace(strict_batches=False))
    for text, edges in _joined_stages(record):
        yield text, run._replace(plan=plan._replace(edges=edges))


def _changes_of_locks(run: Simulation) -> Iterator[tuple[str, Simulation]]:
    """More slots for the busiest lock."""
    work: dict[str, float] = defaultdict(float)
    for test, planned in enumerate(run.plan.tests):
        for lock in planned.locks:
            work[lock] += run.seconds[test]
    if not work:
        return
    lock = max(work, key=lambda lock: work[lock] / run.slots.get(lock, 1))
    now = run.slots.get(lock, 1)
    for size in sorted({now + 1, 2 * now}):  # one more may leave as many turns to take
        more = "another slot" if size == now + 1 else f"{now} more slots"
        text = f"{more} for the lock {lock} (depends_locks = {lock}={size})"
        yield text, run._replace(slots={**run.slots, lock: size})


def _changes_of_services(run: Simulation) -> Iterator[tuple[str, Simulation]]:
    plan = run.plan
    for service in sorted(plan.services, key=lambda one: -run.setups[one.key])[:SLOWEST_SERVICES]:
        halved = {**run.setups, service.key: run.setups[service.key] / 2}
        yield f"making {service.fixture} twice as fast", run._replace(setups=halved)
    locked = {service.key for service in plan.services if service.locks}  # these may have to take turns
    lazy = [one for one in plan.services if not one.is_eager and locked.isdisjoint([one.key, *one.needs])]
    if lazy:
        services = [one._replace(is_eager=True) if one in lazy else one for one in plan.services]
        names = some([service.fixture.removeprefix("fixture ") for service in lazy])
        yield f"eager=True on {names}", run._replace(plan=plan._replace(services=services))


def _joined_stages(record: Record) -> Iterator[tuple[str, Edges]]:
    """The stage that left workers idle the longest, made one with the next."""
    tests, stages = record.tests, by_stage(record)
    starts = {stage: min(tests[test].start for test in own) for stage, own in stages.items()}

    def idle(pair: tuple[str, str]) -> float:
        work = sum(tests[test].seconds for test in stages[pair[0]])
        return (starts[pair[1]] - starts[pair[0]]) * record.capacity - work

    if pairs := list(pairwise(sorted(stages, key=starts.__getitem__))):
        first, second = max(pairs, key=idle)
        before = [edge for edge in record.edges[stages[first][0]] if edge[1] == STAGE]
        edges = list(record.edges)
        for test in stages[second]:
            edges[test] = [*(edge for edge in edges[test] if edge[1] != STAGE), *before]
        yield f"making one stage of {first} and {second}", edges
