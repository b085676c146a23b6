"""What `--depends-plan` prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .edges import KINDS, ON, ORDER, USES, WAITS, tests_behind
from .plan import Plan, Service, fixture_id, shared_name
from .text import count, some

MOST_LISTED = 8  # tests of one group; listing them all for each dependent would be n squared


def plan_lines(plan: Plan) -> Iterator[str]:
    """Yield the lines for the shared fixtures, the batches and the ties."""
    batches: dict[int, list[int]] = defaultdict(list)
    for test, planned in enumerate(plan.tests):
        batches[planned.batch].append(test)
    names = _names(plan)
    tie_of = {test: number for number, tie in enumerate(plan.ties, 1) for test in tie.tests}
    retries = {test: retry.times for retry in plan.retries for test in retry.tests}
    isolated = plan.isolated_tests()
    for service in plan.services:
        parts = [*_service_tags(service), *_waits(plan, service.node, names)]
        yield "  ".join([f"shared {fixture_id(service.key)}", *parts])
    for batch, tests in sorted(batches.items()):
        yield f"batch {batch} ({count(len(tests), 'test')})"
        for test in tests:
            parts = [*_tags(plan, test, tie_of, retries, isolated), *_waits(plan, test, names)]
            yield "  " + "  ".join([plan.tests[test].id, *parts])
    for number, tie in enumerate(plan.ties, 1):
        size, reasons = count(len(tie.tests), "test"), ", ".join(tie.reasons)
        yield f"tie {number}: {size} tied to one worker by {reasons} ({tie.kind})"
        yield from (f"  {plan.tests[test].id}" for test in tie.tests)


def _service_tags(service: Service) -> Iterator[str]:
    """Yield the labels in brackets that follow a shared fixture's name."""
    if service.is_eager:
        yield "[eager]"
    if service.locks:
        yield f"[lock {', '.join(service.locks)}]"
    if service.is_kept:
        yield "[keep]"


def _tags(
    plan: Plan, test: int, tie_of: dict[int, int], retries: dict[int, int], isolated: set[int]
) -> Iterator[str]:
    """Yield the labels in brackets that follow a test's id."""
    planned = plan.tests[test]
    if planned.pulled:
        yield "[pulled in]"
    if planned.stage:
        yield f"[stage {planned.stage}]"
    if test in tie_of:
        yield f"[tie {tie_of[test]}]"
    if planned.locks:
        yield f"[lock {', '.join(planned.locks)}]"
    if planned.alone:
        yield "[alone]"
    if test in isolated:
        yield "[isolated]"
    if test in retries:
        yield f"[retries {retries[test]}]"
    if planned.shared:
        yield f"[shared fixture {', '.join(map(shared_name, planned.shared))}]"
    if planned.block:
        yield f"[{planned.block}]"


def _waits(plan: Plan, test: int, names: list[str]) -> list[str]:
    """Return what a node waits for, as one phrase for each kind of edge."""
    by_verb: dict[str, dict[str, None]] = defaultdict(dict)
    for other, kind in plan.edges[test]:
        if kind == USES and test < len(plan.tests):  # a tag says so
            continue
        if kind == WAITS and plan.tests[test].cleanup:
            by_verb["and"]["all that depends on it"] = None
        else:
            by_verb[KINDS[kind].verb][names[other]] = None
    return [f"{verb} {', '.join(others)}" for verb, others in by_verb.items()]


def _names(plan: Plan) -> list[str]:
    """Return how each node reads in the list of what a test waits for."""
    names = [test.id for test in plan.tests]
    for join in plan.joins:
        if not join.absent:
            names.append(join.label)
        elif join.cause:
            names.append(str(join.cause))
        else:
            names.append(f"{join.label} (not in this run)")
    services = {service.node for service in plan.services}
    for node, join in enumerate(plan.joins, len(plan.tests)):
        is_group = all(kind in (ON, ORDER) for _, kind in plan.edges[node])
        if join.absent or node in services or not is_group:
            continue
        members = [names[test] for test in tests_behind(plan.edges, plan.is_test, [node])]
        if len(members) > MOST_LISTED:
            names[node] = f"the {len(members)} tests of {join.label} ({some(members, 2)})"
        else:
            names[node] = ", ".join(members)
    return names
