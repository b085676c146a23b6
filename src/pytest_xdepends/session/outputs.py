"""The files that a run was asked for. Report code is imported only then."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from ..core.verdicts import FAILING, PASSED
from ..record.files import write_atomically
from ..record.model import Entry, Record
from ..settings import Settings
from .ledger import Ledger

if TYPE_CHECKING:
    from .live import Live


class Outputs:
    def __init__(self, settings: Settings, title: str) -> None:
        self._settings = settings
        self._title = title
        self._run = uuid4().hex
        self._started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self._live: Live | None = None

    def record(self, ledgers: list[Ledger], problems: list[str]) -> Record:
        """`--dist each` has a ledger a worker. The first gives the times, and the worst the verdict."""
        first, *others = ledgers
        tests, earlier = first.results(self._run)
        for ledger in others:
            found = {entry.id: entry for entry in ledger.snapshot()}
            tests = [_with_worse(entry, found.get(entry.id, entry)) for entry in tests]
        plan = first.plan
        return Record(
            self._run, self._started, list(first.workers), tests, plan.joins, plan.edges, earlier, problems
        )

    def follow(self, ledger: Ledger) -> None:
        if self._settings.live and self._settings.html:
            from .live import Live

            plan = ledger.plan
            record = Record(self._run, self._started, [], ledger.snapshot(), plan.joins, plan.edges)
            self._live = Live(self._settings.html, record, self._title, ledger)

    def write(self, record: Record, *, ran: bool) -> list[tuple[str, bool]]:
        """A line for each file, and whether it was written."""
        settings = self._settings
        if self._live:
            self._live.stop()
        writers: list[tuple[Path | None, Callable[[Record, Path, bool], None]]] = [
            (settings.save if ran else None, _save),
            (settings.graph, _graph),
            (settings.trace if ran else None, _trace),
            (settings.html, self._page),
        ]
        lines = []
        for path, write in writers:
            if path:
                try:
                    write(record, path, ran)
                    lines.append((f"xdepends: wrote {path}", True))
                except OSError as error:
                    lines.append((f"xdepends: cannot write {path}: {error.strerror}", False))
        return lines

    def _page(self, record: Record, path: Path, ran: bool) -> None:
        from ..report.page import page

        write_atomically(path, page(record, self._title, "done" if ran else "plan"))
        if self._live:
            self._live.remove_script()


def _with_worse(entry: Entry, other: Entry) -> Entry:
    worse = max(entry, other, key=lambda one: (one.verdict in FAILING, one.verdict != PASSED))
    return entry._replace(verdict=worse.verdict, cause=worse.cause, reason=worse.reason)


def _save(record: Record, path: Path, ran: bool) -> None:
    from ..record.format import save

    save(record, path)


def _graph(record: Record, path: Path, ran: bool) -> None:
    from ..report.diagrams import dot, mermaid

    write_atomically(path, (dot if path.suffix.lower() == ".dot" else mermaid)(record, coloured=ran))


def _trace(record: Record, path: Path, ran: bool) -> None:
    from ..report.trace import trace

    write_atomically(path, trace(record))
