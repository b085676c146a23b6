"""What limited a run's time, in words.

The scheduler has noted what each test waited for. Along the critical path, the time for which workers stood
idle is put down to the wait that it led up to. The wait with the most idle time is what limited the run. If
the workers were hardly ever idle, their number did.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from ...graph import results
from ...graph.edges import gc_paused
from ...graph.text import count, some
from ...record.model import Entry, Record
from . import timing
from .timing import services_as_tests

HARDLY_IDLE = 0.15  # of the workers' time
ONE_TEST, TEARDOWN = "one test", "teardown of the shared "
ADVICE = {
    results.WORKER: "More workers help only if the machine has cores to spare",
    results.PREREQUISITE: "Only making those faster helps, or dropping a dependency that is not needed",
    results.STAGES: "Fewer stages help only if the later tests need not wait for the earlier ones",
    results.BATCH: "--depends-schedule=ready helps only if no test relies on the batches",
    results.TIE: "Cutting it helps only if its tests share no state",
    results.ALONE: "A lock in its place helps only if the test disturbs just some others",
    results.ORDER_OF_WORKERS: "--depends-worker-order=any helps only if the tests pass in any order",
    results.PROCESS: "Isolating a whole class or file helps only if its tests may share a process",
    results.LOCK: "More slots help only if the thing that it guards can bear more users",
    ONE_TEST: "Only making it faster helps, or splitting it",
    TEARDOWN: "Only making it faster helps",
    "fixture": "shared_fixture(eager=True) helps only if other tests can run while it starts",
}
NAMES = {
    results.WORKER: "the number of workers",
    results.STAGES: "the stages, each of which waits for the one before",
    results.BATCH: "strict batches, each of which waits for the one before",
    results.ALONE: "tests that run alone",
    results.ORDER_OF_WORKERS: "the serial order: the idle workers had gone past the ready tests",
    results.PROCESS: "the start of processes for isolated tests",
}


class _IdleTime:
    """How many seconds the workers stood idle, added up over any stretch of the run."""

    def __init__(self, record: Record) -> None:
        busy = [one for entry in record.tests if not entry.is_service for one in entry.all_executions]
        busy += [
            one
            for entry in record.tests
            if entry.is_service and not entry.eager
            for one in entry.all_executions[:1]
        ]
        changes = sorted([*((one.start, -1) for one in busy), *((one.end, 1) for one in busy)])
        self._moments, self._sums, self._idle = [0.0], [0.0], [max(record.capacity, 1)]
        for moment, change in changes:
            self._sums.append(self._until(moment))
            self._moments.append(moment)
            self._idle.append(self._idle[-1] + change)

    def _until(self, moment: float) -> float:
        last = bisect_right(self._moments, moment) - 1
        return self._sums[last] + max(self._idle[last], 0) * (moment - self._moments[last])

    def between(self, start: float, end: float) -> float:
        return self._until(end) - self._until(start) if start < end else 0.0


@gc_paused()
def explained(record: Record) -> Record:
    """Return the record with its findings."""
    timed = services_as_tests(record)
    times = timing.measure(timed)
    if not (times.span and times.critical_path):
        return record
    if record.is_partial:
        return record._replace(findings=["the run was stopped early, so its times are partial"])
    return record._replace(findings=[_limit(timed, times)])


def _limit(record: Record, times: timing.Timing) -> str:
    """Return the line that names what has limited the run, and what would help."""
    path = [record.tests[test] for test in times.critical_path]
    idle, steps = _idle_by_wait(record, path)
    wait = max(idle, key=idle.__getitem__)
    if record.capacity < 2 or sum(idle.values()) < HARDLY_IDLE * record.capacity * times.span:
        wait = results.WORKER
    kind = next((kind for kind in (results.LOCK, TEARDOWN, "fixture") if wait.startswith(kind)), wait)
    return f"limited by {_name(record, kind, wait, steps[wait])}. {ADVICE.get(kind, ADVICE[TEARDOWN])}"


def _idle_by_wait(record: Record, path: Sequence[Entry]) -> tuple[dict[str, float], dict[str, list[Entry]]]:
    """Return the idle seconds that are put down to each kind of wait, and the tests that ran during them."""
    idle_time = _IdleTime(record)
    teardowns = [
        (entry.id, one) for entry in record.tests if entry.is_service for one in entry.executions[1:]
    ]
    idle: dict[str, float] = defaultdict(float)
    steps: dict[str, list[Entry]] = defaultdict(list)
    if path[0].waited_for == results.PROCESS:
        idle[results.PROCESS] = idle_time.between(record.stretch()[0], path[0].start)
    for entry, following in zip(path, [*path[1:], None], strict=True):
        end = following.start if following else entry.end
        wait = _wait_during(entry, following)
        seconds = idle_time.between(entry.start, end)
        if following:
            for service, teardown in teardowns:
                during = idle_time.between(max(entry.end, teardown.start), min(end, teardown.end))
                idle[TEARDOWN + service] += during
                seconds -= during
        idle[wait] += seconds
        steps[wait].append(entry)
    return idle, steps


def _wait_during(entry: Entry, following: Entry | None) -> str:
    """Return why workers stood idle while a test of the critical path ran."""
    if entry.is_service:
        return entry.id
    if entry.alone:
        return results.ALONE
    if following and following.waited_for not in ("", results.WORKER):
        return following.waited_for
    # Nothing else had to wait for it. But it may be the end of a queue.
    if entry.waited_for.startswith(results.LOCK) or entry.waited_for in (results.PREREQUISITE, results.TIE):
        return entry.waited_for
    return ONE_TEST


def _name(record: Record, kind: str, wait: str, steps: Sequence[Entry]) -> str:
    """Return the words for the lock, chain, tie or test that has limited the run."""
    slowest = max(steps, key=lambda entry: entry.seconds, default=None)
    if kind == results.LOCK:
        return f"the {wait}, which has {count(record.slots.get(wait.removeprefix(kind), 1), 'slot')}"
    if kind == "fixture":
        return f"the setup of the shared {wait}"
    if kind == ONE_TEST and slowest:
        return f"one test: {slowest.id} takes {slowest.seconds:.2f}s"
    if kind == results.PREREQUISITE and slowest:
        return (
            f"a chain of {count(len(steps), 'test')} that depend on each other; the slowest is {slowest.id}"
        )
    if kind == results.TIE and slowest:
        for tie in record.ties:
            if any(record.tests[test] is slowest for test in tie.tests):
                how = f" ({tie.kind})" if tie.kind else ""
                return f"a tie of {len(tie.tests)} tests on one worker, by {some(tie.reasons, 2)}{how}"
        return "tests that must share a worker"
    return NAMES.get(kind, f"the {wait}")


def lines(record: Record, *, whole: bool) -> list[str]:
    """Return the schedule for the summary: two lines, or all of it."""
    record = services_as_tests(record)
    times = timing.measure(record)
    if not (times.span and times.bound and times.critical_path):
        return []
    partial, bound = "", f", lower bound {times.bound:.2f}s ({times.span / times.bound:.2f}x)"
    if record.is_partial:
        partial, bound = " (partial)", ""
    workers = f"{count(record.capacity, 'worker')} {times.busy:.0%} busy"
    found = [f"first to last test{partial} {times.span:.2f}s{bound}; {workers}"]
    if whole:
        found.append(f"critical path{partial}: {times.critical:.2f}s")
        for one in map(record.tests.__getitem__, times.critical_path):
            wait = f"  (waited for: {one.waited_for})" if one.waited_for else ""
            found.append(f"  {one.end - one.start:6.2f}s {one.id}{wait}")
    return [*found, *(f"{text}." for text in record.findings)]
