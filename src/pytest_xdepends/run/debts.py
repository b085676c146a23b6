"""The cleanups that `--depends-keep` has left unrun. Each debt is a file, so runs at once lose none.

What stays true: a debt is on disk before its setup starts, with the values that its cleanup will need, and
it is removed only when that cleanup has passed, or by hand.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from ..core.results import debt_token
from ..record.file_lock import is_locked, lock
from ..record.files import write_atomically

Values = Mapping[str, Mapping[str, str]]  # JSON text by test and key
LONGEST_NAME = 60  # characters of a cleanup's name in that of a file


class Debt(NamedTuple):
    cleanup: str
    setups: Sequence[str]  # that have started; empty if release 0.2.0 has left it
    run: str
    values: Values  # of the setups, and of the tests upstream of them
    rests_on: Sequence[str] = ()  # the tokens of the debts that must be paid after this one
    made: float = 0.0

    @property
    def token(self) -> str:
        return debt_token(self.run, self.cleanup)


class Debts:
    def __init__(self, folder: Path, run: str) -> None:
        self.folder = folder / "owed"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._run = run
        self._paths: dict[str, Path] = {}  # by token
        self._lock: int | None = None

    def read(self) -> list[Debt]:
        """The newest comes first."""
        debts = []
        for path in sorted(self.folder.glob("*.json")):
            try:
                debts.append(Debt(**json.loads(path.read_bytes())))
            except FileNotFoundError:  # another run has paid it
                continue
            except (OSError, TypeError, ValueError) as error:
                raise pytest.UsageError(
                    f"cannot read the owed cleanup in {path}: {error}. Deleting the file gives it up."
                ) from None
            self._paths[debts[-1].token] = path
        return sorted(debts, key=lambda debt: -debt.made)

    def path(self, debt: Debt) -> Path:
        if debt.token not in self._paths:
            name = re.sub(r"[^\w.-]+", "_", debt.cleanup.rpartition("::")[2], flags=re.ASCII)[:LONGEST_NAME]
            self._paths[debt.token] = self.folder / f"{name}-{os.urandom(4).hex()}.json"
        return self._paths[debt.token]

    def write(self, debt: Debt) -> None:
        if self._lock is None and debt.run == self._run:
            self._lock = lock(self._lock_file(self._run))
        debt = debt._replace(made=debt.made or time.time())
        write_atomically(self.path(debt), json.dumps(debt._asdict(), indent=1), private=True)

    def remove(self, debt: Debt) -> None:
        self.path(debt).unlink(missing_ok=True)
        if not self.is_in_use(debt):
            self._lock_file(debt.run).unlink(missing_ok=True)

    def is_in_use(self, debt: Debt) -> bool:
        """Whether the run that has made it is still going."""
        return is_locked(self._lock_file(debt.run))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
            self._lock_file(self._run).unlink(missing_ok=True)

    def _lock_file(self, run: str) -> Path:
        return self.folder / f"{run}.running"


def in_the_way(debts: Sequence[Debt], setups: Collection[str], cleanups: Collection[str]) -> list[Debt]:
    """The debts to pay before these setups, which have these cleanups, run again."""
    due = {
        debt.token for debt in debts if debt.cleanup in cleanups or not set(debt.setups).isdisjoint(setups)
    }
    return [debt for debt in debts if debt.token in due or not due.isdisjoint(debt.rests_on)]


def rounds(debts: Iterable[Debt]) -> list[list[Debt]]:
    """One run pays one debt of each cleanup and setup. The debts of one run stay together where they can."""
    by_run: dict[str, list[Debt]] = defaultdict(list)
    for debt in debts:
        by_run[debt.run].append(debt)
    found: list[list[Debt]] = []
    for own in by_run.values():
        names = _names(own)
        fitting = next((others for others in found if names.isdisjoint(_names(others))), None)
        if fitting is None:
            found.append(own)
        else:
            fitting += own
    return found


def _names(debts: Iterable[Debt]) -> set[str]:
    return {name for debt in debts for name in (debt.cleanup, *debt.setups)}
