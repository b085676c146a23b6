"""The cleanups that `--depends-keep` has left unrun. Each is a file, so runs at the same time lose none.

What stays true: a pending cleanup is on disk before its setup starts, with the values that it will need. It
is removed only when it has passed, when it has failed and could never pass, or by hand.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path
from typing import NamedTuple

from ...graph.results import cleanup_token
from ...record.added_options import AddedOptions, changed_options
from ...record.decoding import RecordError, from_json
from ...record.files import write_atomically

LONGEST_NAME = 60  # characters of a cleanup's name in that of a file


class Pending(NamedTuple):
    """A cleanup that is left to a later run, with all that it will need."""

    cleanup: str
    setups: Sequence[str]  # that have started; empty if release 0.2.0 has left it
    run: str
    values: Mapping[str, Mapping[str, str]]  # JSON text by test and key, of the setups and those upstream
    rests_on: Sequence[str] = ()  # the tokens of the cleanups that must run after this one
    made: float = 0.0
    # Release 0.3.0 has none of the rest.
    options: AddedOptions | None = None
    arguments: Sequence[str] = ()  # of the pytest that has run its setups
    folder: str = ""  # where that was started
    services: Sequence[str] = ()  # the tokens of those that it needs, as its setups had them
    setups_have_passed: bool = True
    needs_memory: bool = False  # a setup has changed something in its process
    has_run_since: bool = False  # in a run without `--depends-keep`, with the same values

    @property
    def token(self) -> str:
        return cleanup_token(self.run, self.cleanup)

    def fits(self, options: AddedOptions) -> bool:
        """Return whether these are the options that its setups had."""
        return self.options is None or not changed_options(self.options, options)

    def why_hopeless(self, failure: str, services_up: Collection[str]) -> str:
        """Return why a cleanup that has failed with this message could never pass, or nothing if it might."""
        if not set(self.services).issubset(services_up):
            return "a shared fixture that its setup used is gone"
        if self.needs_memory:
            return "what its setup has made was in the memory of that run"
        if self.has_run_since:
            return "a later run has cleaned up the same thing"
        has_values = any(self.values.get(setup) for setup in self.setups)
        if not self.setups_have_passed and (failure.startswith("KeyError") or not has_values):
            return "its setup did not get far enough"
        return ""


class PendingFiles:
    """Reads and writes the files of the pending cleanups."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "owed"
        self.unreadable: dict[Path, str] = {}  # a message for each such file
        self._paths: dict[str, Path] = {}  # by token

    def read(self) -> list[Pending]:
        """Return them all, the newest first."""
        found = []
        for path in sorted(self.folder.glob("*.json")):
            try:
                found.append(from_json(Pending, loads(path.read_bytes())))
            except FileNotFoundError:  # another run has just run it
                continue
            except (OSError, RecordError, TypeError, ValueError) as error:
                self.unreadable[path] = (
                    f"cannot read the pending cleanup in {path}: {error}. Deleting the file gives it up."
                )
                continue
            self._paths[found[-1].token] = path
        return sorted(found, key=lambda pending: -pending.made)

    def path(self, pending: Pending) -> Path:
        if pending.token not in self._paths:
            name = re.sub(r"[^\w.-]+", "_", pending.cleanup.rpartition("::")[2], flags=re.ASCII)
            self._paths[pending.token] = self.folder / f"{name[:LONGEST_NAME]}-{os.urandom(4).hex()}.json"
        return self._paths[pending.token]

    def write(self, pending: Pending) -> None:
        write_atomically(self.path(pending), dumps(pending._asdict(), indent=1), private=True)

    def remove(self, pending: Pending) -> None:
        self.path(pending).unlink(missing_ok=True)


def with_inner(due: Iterable[Pending], among: Sequence[Pending]) -> list[Pending]:
    """Return these cleanups, and those that have to run before them."""
    tokens = {pending.token for pending in due}
    return [one for one in among if one.token in tokens or not tokens.isdisjoint(one.rests_on)]


def rounds(cleanups: Iterable[Pending]) -> list[list[Pending]]:
    """Group the cleanups into pytest runs. Each has one set of options, and one result for each test."""
    by_run: dict[str, list[Pending]] = defaultdict(list)
    for pending in cleanups:
        by_run[pending.run].append(pending)
    found: list[list[Pending]] = []
    for own in by_run.values():
        fitting = next((others for others in found if _go_together(own, others)), None)
        if fitting is None:
            found.append(own)
        else:
            fitting += own
    return found


def _go_together(some: Sequence[Pending], others: Sequence[Pending]) -> bool:
    def names(cleanups: Iterable[Pending]) -> set[str]:
        return {name for pending in cleanups for name in (pending.cleanup, *pending.setups)}

    return some[0].options == others[0].options and names(some).isdisjoint(names(others))
