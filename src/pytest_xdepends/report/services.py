"""A record in which the services stand among the tests, for the reports in which time is all that counts."""

from __future__ import annotations

from ..core.edges import USES, WAITS
from ..record.model import Entry, Record


def services_as_tests(record: Record) -> Record:
    """The services follow the tests, in the place of their joins. An eager one gets a worker of its own."""
    if not record.fixtures:
        return record
    size = len(record.tests)
    number = {node: node for node in range(size)}
    number.update(
        (entry.node, at) for at, entry in enumerate(record.fixtures, size) if entry.node is not None
    )
    joins = [node for node in range(size, len(record.edges)) if node not in number]
    number.update((node, at) for at, node in enumerate(joins, size + len(record.fixtures)))
    first_user = first_users(record)
    edges = list(record.edges[:size])
    for entry in record.fixtures:
        own = [] if entry.node is None else list(record.edges[entry.node])
        if not entry.eager and entry.node in first_user:  # it starts only when a user could
            of_user = record.edges[first_user[entry.node]]
            own += [(other, WAITS) for other, kind in of_user if kind != USES and (other, kind) not in own]
        edges.append(own)
    edges += [record.edges[node] for node in joins]
    services = [_in_own_lane(entry) for entry in record.fixtures]
    return record._replace(
        tests=[*_after_their_services(record), *services],
        joins=[record.joins[node - size] for node in joins],
        edges=[[(number[other], kind) for other, kind in own] for own in edges],
        workers=list(dict.fromkeys([*record.workers, *(entry.worker for entry in services if entry.worker)])),
        fixtures=(),
    )


def first_users(record: Record) -> dict[int, int]:
    """By the join of each service."""
    found: dict[int, int] = {}
    for test in reversed(range(len(record.tests))):
        found.update((other, test) for other, kind in record.edges[test] if kind == USES)
    return found


def _in_own_lane(service: Entry) -> Entry:
    """Its locks are left out, since it holds them for longer than its setup takes."""
    if service.eager and service.worker:
        lane = f"{service.worker} ({service.id})"
        executions = [one._replace(worker=lane) for one in service.executions]
        return service._replace(worker=lane, executions=executions, locks=())
    return service._replace(locks=())


def _after_their_services(record: Record) -> list[Entry]:
    """A test that has set a service up has spent a moment of its own before that."""
    ends = {entry.node: entry.end for entry in record.fixtures if entry.node is not None}
    tests = []
    for entry, edges in zip(record.tests, record.edges, strict=False):
        is_up_at = max((ends.get(other, 0.0) for other, kind in edges if kind == USES), default=0.0)
        if entry.start < is_up_at <= entry.end:
            later = [
                one._replace(start=is_up_at) if one.start < is_up_at <= one.end else one
                for one in entry.executions
            ]
            entry = entry._replace(start=is_up_at, executions=later)
        tests.append(entry)
    return tests
