"""What limited a run's time, in words."""

from __future__ import annotations

from collections import Counter

from ..core.garbage import gc_paused
from ..core.words import count, some
from ..record.model import Record
from . import timing, waits
from .timing import Limit

SLOWEST = 3
# Replays may take this part of the run's own time, or any time in a small run.
REPLAY_SECONDS_A_TEST, REPLAY_SHARE, FEW_TESTS = 1.5e-4, 0.02, 1000
WORTHWHILE = 0.03  # of the span
FAR_ABOVE = 1.25  # times the bound


@gc_paused()
def explained(record: Record, *, may_replay: bool = True) -> Record:
    """The record with why each test started when it did, and with its findings."""
    record = waits.with_waits(record)
    times = timing.measure(record)
    if not times.span:
        return record
    if record.is_partial:
        return record._replace(findings=["the run was stopped early, so its times are partial"])
    limit = timing.limit_of(record)
    findings = [f"limited by {_in_words(record, limit)}{_beyond_the_bound(record, times)}"]
    size = len(record.tests)
    if may_replay and (size <= FEW_TESTS or size * REPLAY_SECONDS_A_TEST <= REPLAY_SHARE * times.span):
        from .remedies import best_remedy

        gain, text = best_remedy(record, limit)
        is_worthwhile = gain >= WORTHWHILE * times.span
        findings.append(
            f"best remedy: {text} would save about {gain:.2f}s ({gain / times.span:.0%})"
            if is_worthwhile
            else "best remedy: none, since no one change would save much"
        )
    return record._replace(findings=findings)


def _in_words(record: Record, limit: Limit) -> str:
    tests, seconds = limit.tests, timing.seconds_of(record)
    if limit.kind == timing.LOCK:
        slots = count(record.slots.get(limit.lock, 1), "slot")
        return f"the lock {limit.lock}: {count(len(tests), 'test')} need {limit.seconds:.2f}s on its {slots}"
    if limit.kind == timing.TIE:
        on_chain = set(tests)
        tie = max(record.ties, key=lambda tie: sum(seconds[test] for test in tie.tests if test in on_chain))
        work = sum(seconds[test] for test in tie.tests)
        return f"a tie: {count(len(tie.tests), 'test')} need {work:.2f}s on one worker, by {some(tie.reasons, 2)}"
    if limit.kind == timing.ALONE:
        return f"{count(len(tests), 'alone test')}, with {sum(seconds[test] for test in tests):.2f}s when nothing else may run"
    if limit.kind == timing.WORK:
        return f"the number of workers: {sum(seconds):.2f}s of work on {count(max(record.capacity, 1), 'worker')}"
    last = record.tests[tests[-1]].id
    return (
        f"one test: {last} takes {limit.seconds:.2f}s"
        if len(tests) == 1
        else f"a chain of prerequisites: {len(tests)} tests need {limit.seconds:.2f}s, up to {last}"
    )


def _beyond_the_bound(record: Record, times: timing.Timing) -> str:
    """Where the bound explains little, say what the critical path waited for."""
    if times.span < FAR_ABOVE * times.bound:
        return ""
    waited: Counter[str] = Counter()
    for test in times.critical_path:
        entry = record.tests[test]
        if entry.waited_on is not None:
            waited[entry.waited_for] += round(
                1e6 * (record.tests[entry.waited_on].end - record.tests[entry.waited_on].start)
            )
    if times.critical < times.span / 2:
        return "; the tests are so short that most of the span went on handing them out"
    return "".join(f"; the critical path mostly waited for: {kind}" for kind, _ in waited.most_common(1))


def lines(record: Record, *, whole: bool) -> list[str]:
    """The schedule section of the summary."""
    times = timing.measure(record)
    if not (times.span and times.bound and times.critical_path):
        return []
    path = [record.tests[test] for test in times.critical_path]
    head = [
        f"span {times.span:.2f}s, lower bound {times.bound:.2f}s ({times.span / times.bound:.2f}x);"
        f" {count(record.capacity, 'worker')} {times.busy:.0%} busy",
        f"critical path{' (partial)' * record.is_partial}: {times.critical:.2f}s in {count(len(path), 'test')}",
    ]
    if whole:
        steps = [
            f"  {one.end - one.start:6.2f}s {one.id}"
            + f"  (waited for: {one.waited_for})" * bool(one.waited_for)
            for one in path
        ]
    else:
        slowest = sorted(path, key=lambda entry: entry.start - entry.end)[:SLOWEST]
        steps = ["slowest on it: " + ", ".join(f"{one.id} ({one.end - one.start:.2f}s)" for one in slowest)]
    return [*head, *steps, *record.findings]
