"""What limited a run's time, in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core.gc import gc_paused
from ..core.text import count, some
from ..record.model import Entry, Record
from . import timing, waits
from .services import services_as_tests
from .timing import Limit

SLOWEST = 3
# Simulations may take this part of the run's own time, or any time in a small run.
SECONDS_A_TEST, SIMULATION_SHARE, FEW_TESTS = 1.5e-4, 0.02, 1000
WORTHWHILE = 0.03  # of the span
WORTH_THE_RISK = 0.1
LEAST_GAIN = 0.01  # seconds; less would be printed as nothing
FAR_ABOVE = 1.25  # times the bound
WAIT_OF_LIMIT = {
    timing.CHAIN: waits.PREREQUISITE,
    timing.STAGES: waits.EARLIER_STAGE,
    timing.TIE: waits.TIE,
    timing.ALONE: waits.ALONE,
    timing.WORK: waits.WORKER,
}
WAITS_IN_WORDS = {
    waits.PREREQUISITE: "prerequisites",
    waits.EARLIER_STAGE: "earlier stages",
    waits.TIE: "tied tests",
    waits.ALONE: "tests that run alone",
    waits.WORKER: "a free worker",
}


@gc_paused()
def explained(record: Record, *, may_simulate: bool = True, worker_order: str = "") -> Record:
    """The record with why each test started when it did, and with its findings.

    `worker_order` is that setting's value, if this plugin has scheduled the run.
    """
    record = waits.with_waits(record)
    timed = services_as_tests(record)
    times = timing.measure(timed)
    if not times.span:
        return record
    if record.is_partial:
        return record._replace(findings=["the run was stopped early, so its times are partial"])
    limit = timing.limit_of(timed)
    findings = [f"limited by {_cause(timed, times, limit)}"]
    size = len(record.tests)
    if may_simulate and (size <= FEW_TESTS or size * SECONDS_A_TEST <= SIMULATION_SHARE * times.span):
        findings += _advice(record, limit, times.span, worker_order)
    return record._replace(findings=findings)


def _advice(record: Record, limit: Limit, span: float, worker_order: str) -> Iterator[str]:
    from .remedies import best_remedy, gain_of_any_order

    gain, text = best_remedy(record, limit, any_order=worker_order == "any")
    if gain >= max(WORTHWHILE * span, LEAST_GAIN):
        yield f"best remedy: {text} would save about {gain:.2f}s ({gain / span:.0%})"
    else:
        yield "best remedy: none, since no one change would save much"
    if worker_order != "serial":
        return
    gain = gain_of_any_order(record)
    if gain >= max(WORTH_THE_RISK * span, LEAST_GAIN):
        yield (
            f"--depends-worker-order=any would save about {gain:.2f}s ({gain / span:.0%}), but a"
            " test could then meet what a later one has left in its process"
        )


def _in_words(record: Record, limit: Limit) -> str:
    tests, seconds = limit.tests, timing.seconds_of(record)
    least = f"{limit.seconds:.2f}s"
    if limit.kind == timing.LOCK:
        slots = count(record.slots.get(limit.name, 1), "slot")
        return f"the lock {limit.name}: {least} for {count(len(tests), 'test')} on its {slots}"
    if limit.kind == timing.TIE:
        on_chain = set(tests)
        tie = max(record.ties, key=lambda tie: sum(seconds[test] for test in tie.tests if test in on_chain))
        kind = f" ({tie.kind})" if tie.kind else ""
        return (
            f"a tie: {len(tie.tests)} tests share a worker, which makes a chain of {least};"
            f" they are tied by {some(tie.reasons, 2)}{kind}"
        )
    if limit.kind == timing.ALONE:
        lonely = sum(seconds[test] for test in tests)
        return f"running alone: nothing else may run in the {lonely:.2f}s of {count(len(tests), 'test')}"
    if limit.kind == timing.STAGES:
        return f"the stages: they need {least} one after another, and stage {limit.name} is the longest"
    if limit.kind == timing.WORK:
        workers = count(max(record.capacity, 1), "worker")
        return f"the number of workers: {timing.work_of(record):.2f}s of work on {workers}"
    last = record.tests[tests[-1]].id
    if len(tests) == 1:
        return f"one test: {last} takes {least}"
    chain = _counted([record.tests[test] for test in tests])
    return f"a chain of prerequisites: {chain} need {least}, up to {last}"


def _counted(entries: Sequence[Entry]) -> str:
    services = sum(entry.is_service for entry in entries)
    if not services:
        return count(len(entries), "test")
    return f"{count(len(entries) - services, 'test')} and {count(services, 'shared fixture')}"


def _cause(record: Record, times: timing.Timing, limit: Limit) -> str:
    """Where the bound explains little, the critical path has to."""
    if times.span < FAR_ABOVE * times.bound:
        return _in_words(record, limit)
    if times.critical < times.span / 2:
        return "the time between tests, such as handing them out: it took most of the span"
    waited: dict[str, float] = defaultdict(float)
    if limit.kind == timing.LOCK:
        named = waits.LOCK + limit.name
    else:
        named = WAIT_OF_LIMIT[limit.kind]
    for entry in map(record.tests.__getitem__, times.critical_path):
        if entry.waited_on is not None and entry.waited_for != named:
            other = record.tests[entry.waited_on]
            waited[entry.waited_for] += other.seconds
    most = max(waited, key=waited.__getitem__, default="")
    if waited[most] < (times.span - times.bound) / 2:
        return _in_words(record, limit)
    if most == waits.BATCH:
        return "strict batches: each waited for the slowest test of the one before"
    words = WAITS_IN_WORDS.get(most, f"the {most}")
    return f"{_in_words(record, limit)}; the critical path also waited {waited[most]:.2f}s for {words}"


def lines(record: Record, *, whole: bool) -> list[str]:
    """The schedule section of the summary."""
    record = services_as_tests(record)
    times = timing.measure(record)
    if not (times.span and times.bound and times.critical_path):
        return []
    path = [record.tests[test] for test in times.critical_path]
    if record.is_partial:
        partial, bound = " (partial)", ""
    else:
        partial, bound = "", f", lower bound {times.bound:.2f}s ({times.span / times.bound:.2f}x)"
    head = [
        f"span{partial} {times.span:.2f}s{bound}; {count(record.capacity, 'worker')} {times.busy:.0%} busy",
        f"critical path{partial}: {times.critical:.2f}s in {_counted(path)}",
    ]
    if whole:
        steps = []
        for one in path:
            steps.append(f"  {one.seconds:6.2f}s {one.id}")
            if one.waited_for:
                steps[-1] += f"  (waited for: {one.waited_for})"
    else:
        slowest = sorted(path, key=lambda entry: -entry.seconds)[:SLOWEST]
        steps = ["slowest on it: " + ", ".join(f"{one.id} ({one.seconds:.2f}s)" for one in slowest)]
    return [*head, *steps, *record.findings]
