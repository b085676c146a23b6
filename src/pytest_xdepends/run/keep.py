"""The debugging loop: what `--depends-keep` leaves for later runs, and how that is taken down again.

It leaves three things in pytest's cache: the results that passed, the debts (see debts.py), and the keepers
of services (see record/keepers.py). A result *rests on* the tokens of its services, and of the debts whose
cleanups will undo it, and it is reused only while those stand.

Debts that are due before this run can go on are paid by another pytest process, since a test runs only once
in a session. That process gets this one's arguments, and the debts' tokens in its environment.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence

import pytest

from ..collect.plan_inputs import Narrowing
from ..core.edges import CARRIES
from ..core.graph import dependents, reach, setups_of
from ..core.plan import Plan, fixture_id
from ..core.results import NOT_RUN, PASSED, PASSING, debt_token, is_debt
from ..core.text import some
from ..notices import say, warn
from ..record import cache, keepers
from ..record.checks import RecordError
from ..record.file_lock import locked
from ..record.format import load, save
from ..record.model import Entry, Record
from ..settings import PAYING, Settings
from .debts import Debt, Debts, in_the_way, rounds
from .ledger import Ledger

UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


class Kept:
    """The results, debts and keepers of `--depends-keep`. A kept entry's `end` counts from the epoch."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._run = os.urandom(8).hex()
        self._folder = cache.keeping_folder(config)
        self._keepers = self._folder / "keepers"
        self._debts = Debts(self._folder, self._run)
        config.add_cleanup(self._debts.close)
        self._made: dict[str, Debt] = {}  # by this run, for each cleanup
        self._migrate()
        self._paying: list[Debt] = []
        if settings.cleanup:
            debts = self._debts.read()
            if settings.paying:
                debts = [debt for debt in debts if debt.token in settings.paying]
            if debts:
                self._paying = rounds(debts)[0]
        self.entries: dict[str, Entry] = {}
        if settings.keep:
            self.entries = self._standing_results()
        elif settings.cleanup:
            values = {test: own for debt in reversed(self._paying) for test, own in debt.values.items()}
            self.entries = {test: Entry(test, PASSED, handoff=own) for test, own in values.items()}

    # Before the run

    def _migrate(self) -> None:
        """Release 0.2.0 kept a list of cleanups in the cache, and their values among the results."""
        if owed := cache.owed_cleanups(self._config):
            entries = self._load()
            values = {test: entry.handoff for test, entry in entries.items()}
            for cleanup in owed:
                self._debts.write(Debt(cleanup, [], "earlier", values))
            tokens = [debt_token("earlier", cleanup) for cleanup in owed]
            self._save({test: entry._replace(rests_on=tokens) for test, entry in entries.items()})
            cache.set_owed_cleanups(self._config, [])

    def _load(self) -> dict[str, Entry]:
        path = self._folder / "kept.json"
        try:
            if path.exists():
                return {entry.id: entry for entry in load(path).earlier}
        except RecordError as error:
            raise pytest.UsageError(
                f"cannot use the kept results in {path}: {error}. Deleting the file forgets them."
            ) from None
        return {}

    def _standing_results(self) -> dict[str, Entry]:
        """Whether a service that is down matters is for planning to say."""
        owed = {debt.token for debt in self._debts.read()}
        return {
            test: entry
            for test, entry in self._load().items()
            if all(token in owed or not is_debt(token) for token in entry.rests_on)
        }

    def standing(self) -> set[str]:
        if self._settings.keep or self._settings.cleanup:
            return keepers.standing(self._keepers)
        return set()

    def ages(self) -> dict[str, str]:
        passes = [entry for entry in self.entries.values() if entry.verdict == PASSED and entry.end]
        return {entry.id: _age(time.time() - entry.end) for entry in sorted(passes, key=lambda one: one.end)}

    def narrowing(self) -> Narrowing:
        """For `--depends-cleanup`."""
        return Narrowing(owed=[(debt.cleanup, debt.setups) for debt in self._paying])

    def begin(self, ledger: Ledger) -> None:
        """The first test is about to start."""
        plan = ledger.plan
        if self._settings.cleanup:
            self._pass_values_to_renamed_setups(ledger)
            return
        setups, cleanups = set(), set()  # the setups that are to run, and their cleanups
        for cleanup, own in [*plan.owed, *_cleanups(plan)]:
            for setup in own:
                if setup < len(plan.tests):
                    setups.add(plan.label(setup))
                    cleanups.add(cleanup)
        unused = [debt for debt in self._debts.read() if not self._debts.is_in_use(debt)]
        for debts in rounds(in_the_way(unused, setups, cleanups)):
            names = some([debt.cleanup for debt in debts])
            say(self._config, f"xdepends: a setup is to run again, so its owed cleanup runs first: {names}")
            if output := self._pay_apart(debts):
                warn(self._config, f"{names} did not pass, and is still owed:\n{output}")
        if self._settings.keep:
            ledger.on_owing = lambda test: self._owe(ledger, test)

    def _pass_values_to_renamed_setups(self, ledger: Ledger) -> None:
        """The values of tests that are gone go to the first setup that a debt does not know."""
        plan = ledger.plan
        by_cleanup = {debt.cleanup: debt for debt in self._paying}
        labels = {plan.label(node) for node in range(len(plan.edges))}
        for cleanup, setups in _cleanups(plan):
            if cleanup not in by_cleanup:
                continue
            values = by_cleanup[cleanup].values
            renamed = [setup for setup in setups if plan.label(setup) not in values]
            if not renamed:
                continue
            for test in values.keys() - labels:
                for key, text in values[test].items():
                    ledger.values.write(renamed[0], key, text)

    def _pay_apart(self, debts: Sequence[Debt]) -> str:
        """Returns the output, unless all has passed."""
        invocation = self._config.invocation_params
        arguments = [str(one) for one in invocation.args if one not in ("--depends-keep", "--cache-clear")]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            own = ["--depends-cleanup", "-n0", "--color=no", "--maxfail=0", f"--basetemp={temporary}/tmp"]
            with open(f"{temporary}/output", "w+", encoding="utf-8", errors="replace") as output:
                done = subprocess.run(
                    [sys.executable, "-m", "pytest", *arguments, *own],
                    cwd=invocation.dir,
                    env={**os.environ, PAYING: json.dumps([debt.token for debt in debts])},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
                if done.returncode == 0:
                    return ""
                output.seek(0)
                return output.read()

    # During the run

    def _owe(self, ledger: Ledger, setup: int) -> None:
        """A setup is about to start, or has written a value."""
        plan = ledger.plan
        upstream = reach([setup], lambda node: [other for other, kind in plan.edges[node] if kind in CARRIES])
        values = {
            plan.label(node): dict(ledger.values.written.get(node, {}))
            for node in upstream
            if plan.is_test(node)
        }
        rests_on = {token for node in upstream if node != setup for token in self._tokens_of(plan, node)}
        for cleanup, setups in plan.owed:
            if setup in setups:
                debt = self._made.get(cleanup, Debt(cleanup, [], self._run, {}, made=time.time()))
                self._made[cleanup] = debt._replace(
                    setups=sorted({*debt.setups, plan.label(setup)}),
                    values={**debt.values, **values},
                    rests_on=sorted({*debt.rests_on, *rests_on} - {debt.token}),
                )
                self._debts.write(self._made[cleanup])

    def _tokens_of(self, plan: Plan, node: int) -> list[str]:
        """The debts of a setup in this run, or what a reused result rests on."""
        if node < len(plan.tests):
            return [debt.token for debt in self._made.values() if plan.label(node) in debt.setups]
        entry = self.entries.get(plan.label(node))
        if entry is None:
            return []
        return [token for token in entry.rests_on if is_debt(token)]

    # After the run

    def keep(self, ledger: Ledger, results: Sequence[Entry]) -> None:
        plan = ledger.plan
        below = dependents(plan.edges, CARRIES)
        tokens: list[set[str]] = [set(entry.rests_on) for entry in results]
        for node in range(len(plan.edges)):
            if own := self._tokens_of(plan, node):
                for test in reach([node], below.__getitem__):
                    if test < len(results):
                        tokens[test].update(own)
        with locked(self._folder / "kept.lock"):  # another run may be ending too
            entries = self._load()
            for entry, rests_on in zip(results, tokens, strict=True):
                if entry.duration is not None:
                    verdict = PASSED if entry.verdict in PASSING else NOT_RUN
                    entries[entry.id] = Entry(
                        entry.id,
                        verdict,
                        end=time.time(),
                        handoff=entry.handoff,
                        run=entry.run,
                        rests_on=sorted(rests_on),
                    )
            self._save(entries)

    def clean_up(self, plan: Plan, results: Sequence[Entry]) -> Iterator[str]:
        """End a run with `--depends-cleanup`. Yields what has gone wrong, other than tests."""
        verdicts = {entry.id: entry.verdict for entry in results}
        setups = {cleanup: set(map(plan.label, own)) for cleanup, own in _cleanups(plan)}
        for debt in self._paying:
            renamed = [cleanup for cleanup, own in setups.items() if not own.isdisjoint(debt.setups)]
            cleanups = [debt.cleanup] if debt.cleanup in verdicts else renamed
            if cleanups and all(verdicts[cleanup] in PASSING for cleanup in cleanups):
                self._debts.remove(debt)
                continue
            why = "did not pass" if cleanups else "was not found"
            yield f"{debt.cleanup} {why}, and is still owed; deleting {self._debts.path(debt)} gives it up"
        if self._settings.paying:
            return
        tried = {debt.token for debt in self._paying}
        for debts in rounds(debt for debt in self._debts.read() if debt.token not in tried):
            if output := self._pay_apart(debts):
                yield f"{some([debt.cleanup for debt in debts])} of an earlier run is still owed:\n{output}"
        self._save({})
        for keeper in keepers.all_in(self._keepers):
            name = fixture_id(keeper.read("order")["service"])
            was_up = keeper.is_alive()
            if error := keeper.stop():
                yield f"the kept {name} failed in its teardown:\n{error}"
            elif was_up:
                say(self._config, f"\nxdepends: tore down the kept {name}")

    def reminders(self) -> Iterator[str]:
        if owed := [debt.cleanup for debt in self._debts.read()]:
            yield f"xdepends: cleanups are owed; --depends-cleanup runs them: {some(owed, 3)}"
        alive = [keeper.read("order") for keeper in keepers.all_in(self._keepers) if keeper.is_alive()]
        if names := sorted(fixture_id(order["service"]).removeprefix("fixture ") for order in alive):
            yield f"xdepends: kept shared fixtures are up; --depends-cleanup tears them down: {some(names)}"

    def _save(self, entries: Mapping[str, Entry]) -> None:
        path = self._folder / "kept.json"
        if entries:
            record = Record(run="", started="", workers=[], tests=[], joins=[], edges=[])
            save(record._replace(earlier=list(entries.values())), path)
        else:
            path.unlink(missing_ok=True)


def _cleanups(plan: Plan) -> list[tuple[str, list[int]]]:
    """Those of the plan, each with its setups."""
    return [
        (planned.id, setups_of(plan.edges, plan.is_test, [test]))
        for test, planned in enumerate(plan.tests)
        if planned.cleanup
    ]


def _age(seconds: float) -> str:
    for size, unit in UNITS:
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(0, int(seconds))} s"
