"""From the run's state to the run record."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from ..graph.plan import CAUTIOUS, SEEN, WATCHED, Plan, Tie, Unit
from ..graph.results import ERROR, NOT_RUN, PASSED
from ..graph.ties import ties_made_while_running
from ..record.decoding import RecordError
from ..record.masking import masked_record
from ..record.model import Entry, Record
from ..settings import Settings
from .history import History
from .ledger import Ledger
from .state import RunState


class Recording:
    """Makes the record of a run from its state."""

    def __init__(self, run_state: RunState, settings: Settings, history: History) -> None:
        self._run_state = run_state
        self._settings = settings
        self._history = history
        self._run = os.urandom(16).hex()
        self._started = _now()

    def begin(self) -> None:
        self._started = _now()

    def unfinished(self) -> Record:
        """Return what stands in the record's place while the run goes on, and after a kill."""
        return self.record()._replace(faults=["the run has not reached its end"])

    def record(self, ending: str = "", outcomes: Mapping[str, int] | None = None) -> Record:
        """Return the record of the run so far.

        `ending` says how the run ended, if not in the ordinary way.
        """
        run_state, resumed = self._run_state, self._history.resumed
        first, *others = run_state.ledgers or [Ledger(Plan(), run_state.earlier, run_state.add_fault)]
        tests, earlier = first.results(self._run)
        # Under `--dist each` the first worker gives the times, and the worst the verdict.
        for ledger in others:
            found = {entry.id: entry for entry in ledger.snapshot()}
            tests = [_with_worse(entry, found.get(entry.id, entry)) for entry in tests]
        plan, retried = first.plan, self._history.retried
        attempts, in_other_shards = [], plan.in_other_shards
        if retried:
            attempts = [*retried.earlier_attempts, retried.run]
            in_other_shards = in_other_shards or retried.in_other_shards
        code = self._history.code()
        problems = [f"Collection error: {error.text}" for error in run_state.collection_errors]
        if run_state.why_cut_short:
            problems.append(run_state.why_cut_short[0])
        elif ending:
            problems.append(ending)
        shards = [plan.shard] if plan.shard else []
        shards += [shard for record in resumed for shard in record.shards]
        record = Record(
            run=self._run,
            started=self._started,
            workers=list(first.workers),
            tests=first.without_needless_values(tests),
            joins=plan.joins,
            edges=plan.edges,
            earlier=[entry for entry in earlier if "::" in entry.id],
            problems=[*problems, *run_state.faults],
            files=self._files([entry for entry in earlier if "::" not in entry.id], first),
            ties=ties_of(plan, tests),
            cycles=plan.cycles,
            slots=self._settings.slots,
            capacity=run_state.capacity,
            strict_batches=plan.strict_batches,
            is_partial=any(entry.verdict == NOT_RUN for entry in tests),
            is_planned=bool(run_state.ledgers),
            faults=list(self._faults(tests, first)),
            commit=code.commit,
            suite=code.suite,
            file_digests=code.files,
            stages=plan.stages,
            selected_stages=sorted(
                set(plan.selected_stages).union(*(one.selected_stages for one in resumed))
            ),
            unselected=plan.unselected,
            in_other_shards=in_other_shards,
            earlier_attempts=attempts,
            resumed_faults=_faults_of(resumed, but=attempts),
            shards=list(dict.fromkeys(shards)),
            shard=plan.shard,
            resumed=sorted({run for record in resumed for run in (record.run, *record.resumed)}),
            outcomes=outcomes or {},
            fixtures=[entry._replace(run=self._run) for entry in first.service_entries()],
            holders=plan.holders,
        )
        for ledger in (first, *others):
            record = masked_record(record, ledger.masker())
        return record

    def _faults(self, tests: Sequence[Entry], ledger: Ledger) -> Iterator[str]:
        """Yield what makes this run red, other than its tests' verdicts."""
        run_state, retried = self._run_state, self._history.retried
        yield from run_state.faults
        yield from (f"{test} was not run" for test in run_state.unplanned)
        if run_state.why_cut_short and not any(entry.verdict == NOT_RUN for entry in tests):
            yield run_state.why_cut_short[0]
        if retried and retried.faults:  # which only a run of all its tests can clear
            repeated = {*ledger.replaced(), *(entry.id for entry in tests if entry.verdict != NOT_RUN)}
            if any("::" in entry.id and entry.id not in repeated for entry in retried.own_entries()):
                yield from retried.faults

    def _files(self, earlier: list[Entry], ledger: Ledger) -> list[Entry]:
        """Return the entries of the files that failed to import.

        A file that failed to import stays a failure until a later run has run tests of it.
        """
        files = {entry.id: entry for entry in earlier}
        mended = ledger.paths_that_ran() if files else set()
        news = [Entry(path, PASSED) for path in files if path in mended]
        news += [Entry(path, ERROR, reason=text) for path, text in self._run_state.collection_errors if path]
        for entry in news:
            before = files.get(entry.id)
            if before:
                replaces = sorted({*before.replaces, before.run} - {self._run})
            else:
                replaces = []
            files[entry.id] = entry._replace(run=self._run, replaces=replaces)
        return list(files.values())


def mark_as_outdated(path: Path) -> None:
    """Add a fault to the record at this path, which a run that could not start was to replace."""
    from ..record.format import load, save

    with suppress(OSError, RecordError):
        record = load(path)
        save(
            record._replace(faults=[*record.faults, "a later run with this record's path could not start"]),
            path,
        )


def _faults_of(records: Sequence[Record], but: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return, by run, the faults of these records that no retry has cleared."""
    faults: dict[str, Sequence[str]] = {}
    retried = set(but)
    for record in records:
        faults.update({**record.resumed_faults, record.run: record.faults})
        retried.update(record.earlier_attempts)
    return {run: own for run, own in faults.items() if own and run not in retried}


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _badness(entry: Entry) -> tuple[bool, ...]:
    return entry.is_failure, entry.is_blocked_by_failure, entry.is_unrun, entry.verdict != PASSED


def _with_worse(entry: Entry, other: Entry) -> Entry:
    """Return an entry with the verdict and messages of the worse of two results of one test."""
    worse = max(entry, other, key=_badness)
    return entry._replace(
        verdict=worse.verdict,
        cause=worse.cause,
        reason=worse.reason,
        teardown_error=worse.teardown_error,
        errors=worse.errors,
        traceback=worse.traceback,
        output=worse.output,
        failed_attempts=entry.failed_attempts or other.failed_attempts,
    )


def ties_of(plan: Plan, tests: Sequence[Entry]) -> list[Tie]:
    changed = {test: entry.changed for test, entry in enumerate(tests) if entry.changed}
    planned = [_as_tie(unit, plan) for unit in plan.units if unit.reasons]
    return planned + ties_made_while_running(plan, changed, [entry.worker for entry in tests])


def _as_tie(unit: Unit, plan: Plan) -> Tie:
    """Return a unit as a tie of the record, with the kind of its weakest reason."""
    ties = [plan.ties[number] for number in unit.ties]
    if not ties:  # a group
        return Tie(unit.tests, unit.reasons)
    kinds = {tie.kind for tie in ties}
    if CAUTIOUS not in kinds:
        return Tie(unit.tests, unit.reasons, SEEN if SEEN in kinds else WATCHED)
    parts = [tie.tests for tie in ties if tie.kind != CAUTIOUS]
    parts += [part for tie in ties for part in tie.seen_parts]
    return Tie(unit.tests, unit.reasons, CAUTIOUS, parts)
