"""One record from those of many jobs, and what `xdepends report` prints of it.

Each test has one result, by the rules of `merge`, and takes its edges from the job that gave it. A test
that was absent from one job is the test of that name in another, which is how the graphs join up.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from ...graph.edges import STAGE, CyclicError, Edges, batches, components, prerequisites, topological
from ...graph.plan import Holder, Join, Tie
from ...graph.results import FAILING
from ...graph.text import count, some
from ...record import verdict
from ...record.model import Entry, Execution, Record, merge

MOST_LINES = 50  # of one kind
MOST_ERRORS = 3  # of one test


def combine(jobs: Mapping[str, Record]) -> Record:
    """Merge the records of several jobs, given by name, into one."""
    records = dict(sorted(jobs.items(), key=lambda job: (len(job[1].resumed), job[1].started, job[0])))
    results = merge(entry for record in records.values() for entry in (*record.tests, *record.earlier))
    graph = _MergedGraph(results)
    offsets = _offsets(records)
    for name, record in records.items():
        has_distinct_workers = record.jobs or len(records) == 1
        prefix = "" if has_distinct_workers else f"{name}/"
        graph.add(record, prefix, offsets[name])
    every = list(records.values())
    stages = list(dict.fromkeys(stage for record in every for stage in record.stages))
    graph.finish(stages if len(every) > 1 else [])
    superseded = {run for record in every for run in record.resumed}
    current = {name: record for name, record in records.items() if record.run not in superseded}
    retried = {run for record in every for run in record.earlier_attempts}
    standing = {name: record for name, record in records.items() if record.run not in retried}
    code = next(iter(standing.values()), every[0]).code
    files = merge(entry for record in every for entry in record.files)
    return Record(
        run=os.urandom(16).hex(),
        started=every[0].started,
        workers=list(graph.workers),
        tests=graph.tests,
        joins=graph.joins,
        edges=graph.edges,
        problems=[f"{name}: {text}" for name, record in current.items() for text in record.problems],
        files=list(files.values()),
        ties=graph.ties,
        fixtures=graph.fixtures,
        holders=graph.holders,
        slots={lock: size for record in every for lock, size in record.slots.items()},
        capacity=len(graph.workers),
        faults=[*_faults_of_jobs(standing, retried.union(record.run for record in every)), *_mixed(standing)],
        unselected=sorted(
            {test for record in standing.values() for test in _left_out(record)} - results.keys()
        ),
        commit=code.commit,
        suite=code.suite,
        file_digests=code.files,
        stages=stages,
        selected_stages=sorted({stage for record in every for stage in record.selected_stages}),
        shards=sorted({shard for record in every for shard in record.shards}),
        resumed=sorted(superseded.union(record.run for record in every)),
        jobs=[job for name, record in records.items() for job in record.jobs or [name]],
    )


def _faults_of_jobs(standing: Mapping[str, Record], known: set[str]) -> Iterator[str]:
    """Return the faults of all jobs.

    A job that has resumed from another speaks for it, unless that one is `known` from its own record.
    """
    carried: dict[str, Sequence[str]] = {}
    for name, record in standing.items():
        yield from (f"{name}: {text}" for text in record.faults)
        if not (record.is_planned or record.faults):
            yield f"{name}: it ended before it knew its tests"
        carried.update(record.resumed_faults)
    for run in sorted(carried.keys() - known):
        yield from (f"an earlier job: {text}" for text in carried[run])


def _mixed(jobs: Mapping[str, Record]) -> Iterator[str]:
    commits = {record.commit: name for name, record in jobs.items() if record.commit}
    if len(commits) > 1:
        each = [f"{name} of {commit[:12]}" for commit, name in commits.items()]
        yield f"the records are of different commits: {some(each)}"


def _left_out(record: Record) -> list[str]:
    return [*record.unselected, *record.in_other_shards]


def _offsets(jobs: Mapping[str, Record]) -> dict[str, float]:
    """Return what to add to each job's times. The stretches in which no job ran a test are left out."""
    stretches = []
    moments: dict[str, float] = {}
    ends: dict[str, float] = {}  # by run
    for name, record in jobs.items():
        first, last = record.stretch()
        # Whatever its machine's clock says, a job has begun after those that it went on from.
        moments[name] = max([_moment(record), *(ends[run] - first for run in record.resumed if run in ends)])
        ends[record.run] = moments[name] + last
        stretches.append((moments[name] + first, moments[name] + last, name))
    offsets, skipped, busy_until = {}, 0.0, 0.0
    for start, end, name in sorted(stretches):
        skipped += max(0.0, start - busy_until)
        busy_until = max(busy_until, end)
        offsets[name] = moments[name] - skipped
    return offsets


def _moment(record: Record) -> float:
    try:
        return datetime.fromisoformat(record.started).timestamp()
    except (ValueError, OverflowError):
        return 0.0


class _MergedGraph:
    """The graph of several jobs, as it is built up job by job."""

    def __init__(self, results: Mapping[str, Entry]) -> None:
        self._number = {test: number for number, test in enumerate(results)}
        self.tests = list(results.values())
        self.edges: Edges = [[] for _ in self.tests]
        self.joins: list[Join] = []
        self.ties: list[Tie] = []
        self.fixtures: list[Entry] = []
        self.workers: dict[str, None] = {}
        self.holders: list[Holder] = []
        self._placed = bytearray(len(self.tests))
        self._executions: dict[int, list[Execution]] = defaultdict(list)  # also those that were replaced

    def add(self, record: Record, prefix: str, offset: float) -> None:
        """Add a job's edges, times and workers.

        `prefix` goes before the names of its workers, and `offset` is added to its times.
        """
        number = [self._number[entry.id] for entry in record.tests]
        new_joins = []
        for node, join in enumerate(record.joins, len(record.tests)):
            if join.absent and join.label in self._number:
                number.append(self._number[join.label])
            else:
                number.append(len(self.tests) + len(self.joins))
                self.joins.append(join)
                new_joins.append(node)
        self.edges += ([(number[other], kind) for other, kind in record.edges[node]] for node in new_joins)
        self.workers.update((prefix + worker, None) for worker in record.workers)
        # `waited_on` counts through the tests, and then through the services.
        first_service = len(self.tests) + len(self.fixtures)
        timed = [*number[: len(record.tests)], *range(first_service, first_service + len(record.fixtures))]

        def later(seconds: float) -> float:
            return max(0.0, round(seconds + offset, 6))

        def moved(result: Entry, entry: Entry) -> Entry:
            return result._replace(
                worker=entry.worker and prefix + entry.worker,
                start=later(entry.start),
                end=later(entry.end),
                waited_on=None if entry.waited_on is None else timed[entry.waited_on],
                node=None if entry.node is None else number[entry.node],
            )

        def executions(entry: Entry) -> list[Execution]:
            return [
                Execution(prefix + one.worker, later(one.start), later(one.end), one.verdict)
                for one in entry.all_executions
            ]

        own = set()
        for node, entry in enumerate(record.tests):
            test = number[node]
            self._executions[test] += executions(entry)
            if self.tests[test].run == entry.run and not self._placed[test]:
                self._placed[test] = True
                own.add(node)
                self.edges[test] = [(number[other], kind) for other, kind in record.edges[node]]
                self.tests[test] = moved(self.tests[test], entry)
        self.holders += (
            holder._replace(tests=[number[test] for test in holder.tests])
            for holder in record.holders
            if own.issuperset(holder.tests)
        )
        self.fixtures += [
            moved(entry, entry)._replace(executions=executions(entry)) for entry in record.fixtures
        ]
        ties = (Tie([number[test] for test in tie.tests if test in own], tie.reasons) for tie in record.ties)
        self.ties += (tie for tie in ties if len(tie.tests) > 1)

    def _cut_cycles(self) -> None:
        for nodes in components(prerequisites(self.edges)):
            knot = set(nodes)
            for node in nodes:
                self.edges[node] = [(other, kind) for other, kind in self.edges[node] if other not in knot]

    def _add_stages(self, stages: Sequence[str]) -> None:
        """Add the edges between stages. A job of one stage has no edge to the stages before."""
        before: list[tuple[int, str]] = []
        for stage in stages:
            members = [test for test, entry in enumerate(self.tests) if entry.stage == stage]
            for test in members:
                self.edges[test] = [*self.edges[test], *before]
            if members and stage != stages[-1]:
                self.joins.append(Join(f"stage {stage}"))
                self.edges.append([*before, *((test, STAGE) for test in members)])
                before = [(len(self.edges) - 1, STAGE)]

    def finish(self, stages: Sequence[str]) -> None:
        """Add the edges between stages, and work out each test's batch in the whole graph."""
        self._add_stages(stages)
        try:
            order = topological(self.edges)
        except CyclicError:  # the jobs ran different versions of the suite
            self._cut_cycles()
            order = topological(self.edges)
        batch = batches(self.edges, len(self.tests), order)
        for test, entry in enumerate(self.tests):
            if not self._placed[test]:  # from a job whose own record is not here, so its times mean nothing
                entry = entry._replace(worker="", start=0.0, end=0.0, waited_for="", waited_on=None)
            executions = self._executions[test]
            if self._placed[test] and len(executions) > 1:
                entry = entry._replace(executions=executions)
            elif entry.executions:
                entry = entry._replace(executions=())
            if entry.batch == batch[test]:
                self.tests[test] = entry
            else:
                self.tests[test] = entry._replace(batch=batch[test])
        users = {other: test for test in reversed(range(len(self.tests))) for other, _ in self.edges[test]}
        for place, entry in enumerate(self.fixtures):
            if entry.node in users:
                self.fixtures[place] = entry._replace(batch=batch[users[entry.node]])


def merged_lines(record: Record) -> Iterator[str]:
    """Yield the lines that `xdepends report` prints."""
    tests, jobs = count(len(record.tests), "test"), count(len(record.jobs), "job")
    yield f"{tests} in {jobs}: {verdict.totals(record.tests)}"
    yield from verdict.stage_lines(record.tests)

    causes = verdict.root_causes(record)
    for cause in causes[:MOST_LINES]:
        yield from _cause_lines(cause, record)
    if len(causes) > MOST_LINES:
        yield f"and {count(len(causes) - MOST_LINES, 'more root cause')}"
    for line in verdict.flaky_lines(record.tests)[:MOST_LINES]:
        yield f"flaky: {line}"
    missed = verdict.in_no_job(record)
    if missed:
        yield f"{count(len(missed), 'test')} collected, but run in no job: {some(missed, MOST_LINES)}"

    faults = verdict.faults(record)
    for problem in record.problems[:MOST_LINES]:
        if problem not in faults:
            yield problem.partition("\n")[0]
    yield from faults
    yield from record.findings


def _cause_lines(cause: verdict.RootCause, record: Record) -> Iterator[str]:
    """Yield the lines on one root cause: its message, and the tests that it has blocked."""
    message = verdict.first_line(cause.message)
    if message:
        yield f"{cause.title}: {message}"
    else:
        yield cause.title
    if cause.node is not None:
        for error in _further_errors(record.tests[cause.node]):
            yield f"  also in {verdict.first_line(error)}"
    if cause.blocked:
        blocked = [record.tests[test].id for test in cause.blocked]
        yield f"  blocked {count(len(blocked), 'test')}: {some(blocked, 3)}"


def _further_errors(entry: Entry) -> Sequence[str]:
    """Return the errors of a test, but for the one that its cause's line shows already."""
    if entry.verdict in FAILING:
        return entry.errors[:MOST_ERRORS]
    return entry.errors[1:MOST_ERRORS]
