"""What runs do about the things that `--depends-keep` has left: remind of them, or clean them up.

A test runs only once in a session, and with one set of values. So a run with `--depends-cleanup` takes the
first round of cleanups itself, and starts a process for each further round. `--depends-keep` starts one for
the cleanups that are in its way.

What stays true: a cleanup runs only under the options that its setup had, and never while a run uses it.
"""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pytest

from ...collect.plan_inputs import KeptInputs, Narrowing
from ...graph.edges import setups_of
from ...graph.plan import Plan
from ...graph.results import BLOCKED, FAILING, PASSED, PASSING, XFAILED
from ...graph.text import some
from ...notices import say
from ...processes.launcher import start_pytest
from ...processes.owner import Owner
from ...processes.waiting import Announce, Limit, wait_until
from ...record.added_options import AddedOptions, added_options, changed_options, words_to_restore
from ...record.decoding import from_json
from ...record.model import Entry
from ...run.ledger import Ledger
from ...run.state import RunState
from ...settings import ONLY_CLEANUPS
from .keeper import Keeper
from .pending import Pending, rounds
from .store import KeptStore


class Kept:
    """The plugin for a run that has not asked for kept things. It reminds of them, and uses none."""

    def __init__(self, config: pytest.Config, store: KeptStore) -> None:
        self._config = config
        self._store = store

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdepends_run_start(self, run_state: RunState) -> None:
        if run_state.ledgers and not self._config.getoption("setupplan", False):
            try:
                self.begin(run_state.ledgers[0])
            except pytest.fail.Exception as cut_short:  # by a signal
                raise KeyboardInterrupt(str(cut_short)) from None

    def pytest_xdepends_run_end(self, run_state: RunState) -> None:
        try:
            self.end(run_state.ledgers[0], is_interrupted=run_state.signals > 0)
        except pytest.fail.Exception as cut_short:
            run_state.add_fault(str(cut_short))
        except OSError as error:
            run_state.add_fault(f"the kept results could not be written: {error.strerror}")

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        result = yield
        for line in self._reminders():
            terminalreporter.write_line(line, yellow=True)
        return result

    def results(self) -> dict[str, Entry]:
        """Return the earlier results that this run may go on from."""
        return {}

    def plan_inputs(self) -> KeptInputs:
        return KeptInputs()

    def narrowing(self) -> Narrowing | None:
        return None

    def notes(self, plan: Plan) -> list[str]:
        """Return lines to print after collection."""
        return []

    def begin(self, ledger: Ledger) -> None:
        """Prepare for the first test."""
        with suppress(OSError, pytest.UsageError), self._store.locked():  # for `--depends-keep` to report
            self._forget_results([test.id for test in ledger.plan.tests])

    def _forget_results(self, tests: Sequence[str]) -> None:
        """Make the results of tests that are about to run again stale, with all that was built on them."""
        entries = self._store.results()
        runs = sorted({entry.run for entry in entries.values()})
        if again := entries.keys() & tests:
            entries.update((test, Entry(test, end=time.time(), replaces=runs)) for test in again)
            self._store.save_results(entries)
        for keeper in self._store.keepers():
            if prerequisites := set(keeper.read("order").get("prerequisites", ())).intersection(tests):
                keeper.mark_stale(f"its prerequisite {min(prerequisites)} has a newer result")

    def end(self, ledger: Ledger, *, is_interrupted: bool) -> None:
        """Note the pending cleanups whose work this run may have done, since it had the same values."""
        cleanups = self._store.pending.read()
        results = {entry.id: entry for entry in ledger.results("")[0]} if cleanups else {}
        for pending in cleanups:
            if not all(test in results for test in (pending.cleanup, *pending.setups)):
                continue
            is_same = all(results[setup].handoff == pending.values.get(setup, {}) for setup in pending.setups)
            if (
                is_same
                and results[pending.cleanup].verdict == PASSED
                and pending.fits(added_options(self._config))
            ):
                with suppress(OSError):
                    self._store.pending.write(pending._replace(has_run_since=True))

    def _reminders(self) -> Iterator[str]:
        """Yield lines for the end of the run."""
        by_command = defaultdict(list)
        for pending in self._store.pending.read():
            by_command[self._command_for(pending)].append(pending.cleanup)
        for command, names in by_command.items():
            yield f"xdepends: cleanups are pending: {some(names, 3)}. To run them: {command}"
        for message in self._store.pending.unreadable.values():
            yield f"xdepends: {message}"
        alive = [keeper for keeper in self._store.keepers() if keeper.is_alive()]
        if names := sorted(keeper.name.removeprefix("fixture ") for keeper in alive):
            yield f"xdepends: kept shared fixtures are up; --depends-cleanup tears them down: {some(names)}"

    def _command_for(self, pending: Pending) -> str:
        """Return the command that runs a cleanup under the options that its setup had."""
        then, now = pending.options or {}, added_options(self._config)
        words = ["pytest", "--depends-cleanup", *words_to_restore(then, now)]
        if not now.keys() >= then.keys():  # a conftest adds some, and only this path loads it
            words.append(pending.cleanup.partition("::")[0])
        if sys.platform == "win32":
            return subprocess.list2cmdline(words)
        return shlex.join(words)


class CleanupRun(Kept):
    """A run with `--depends-cleanup`. With `only`, it runs the cleanups with those tokens for another run."""

    def __init__(self, config: pytest.Config, store: KeptStore, only: Sequence[str]) -> None:
        super().__init__(config, store)
        self._options = added_options(config)
        self._only = only
        self._usages = [] if only else store.usages()
        self._free = [one for one in store.pending.read() if not self._is_in_use(one)]
        if only:
            self._free = [one for one in self._free if one.token in only]
        self._rounds = rounds(one for one in self._free if one.fits(self._options))
        self._own = self._rounds[0] if self._rounds else []
        needed = {token for pending in self._own for token in pending.services}
        self._keepers = [
            keeper
            for keeper in store.keepers()
            if keeper.token() and (keeper.token() in needed or has_options(keeper, self._options))
        ]

    def _is_in_use(self, pending: Pending) -> bool:
        return any(usage.covers(pending) for usage in self._usages)

    def results(self) -> dict[str, Entry]:
        """Return a pass for each setup and each test upstream of one, with the values that it had."""
        values = {test: own for pending in reversed(self._own) for test, own in pending.values.items()}
        tokens = self.plan_inputs().services_up
        return {test: Entry(test, PASSED, handoff=own, rests_on=list(tokens)) for test, own in values.items()}

    def plan_inputs(self) -> KeptInputs:
        return KeptInputs(services_up=[keeper.token() for keeper in self._keepers])

    def narrowing(self) -> Narrowing:
        return Narrowing(pending=[(pending.cleanup, pending.setups) for pending in self._own])

    def notes(self, plan: Plan) -> list[str]:
        """Return the lines that say why nothing, or not everything, is cleaned up."""
        if not (self._free or self._usages):
            return ["xdepends: no cleanup is pending"]
        return [
            f"xdepends: the run with process id {usage.process} is going on, so what it uses is left alone"
            for usage in self._usages
        ]

    def begin(self, ledger: Ledger) -> None:
        """Give the cleanups the kept services and the values that their setups had."""
        for service in ledger.plan.services:
            for keeper in self._keepers:
                # The keys of release 0.3.0 have no "#".
                if keeper.service in (service.key, service.key.rpartition("#")[0]):
                    ledger.kept_services[service.key] = keeper.provided()._replace(service=service.key)
        self._pass_values_to_renamed_setups(ledger)

    def _pass_values_to_renamed_setups(self, ledger: Ledger) -> None:
        """Give the values of tests that are gone to the first setup that a pending cleanup does not know."""
        plan = ledger.plan
        by_cleanup = {pending.cleanup: pending for pending in self._own}
        labels = {plan.label(node) for node in range(len(plan.edges))}
        for cleanup, setups in cleanups_of(plan):
            if cleanup not in by_cleanup:
                continue
            values = by_cleanup[cleanup].values
            renamed = [setup for setup in setups if plan.label(setup) not in values]
            if not renamed:
                continue
            for test in values.keys() - labels:
                for key, text in values[test].items():
                    ledger.values.write(renamed[0], key, text)

    def end(self, ledger: Ledger, *, is_interrupted: bool) -> None:
        for fault in self._finish(ledger, is_interrupted=is_interrupted):
            ledger.add_fault(fault)

    def _finish(self, ledger: Ledger, *, is_interrupted: bool) -> Iterator[str]:
        """Run the further rounds, and stop the kept services. Yields what has gone wrong."""
        yield from self._settle(ledger)
        for pending in self._free:
            if not pending.fits(self._options):
                command = self._command_for(pending)
                yield f"{pending.cleanup} is still pending, since its setup had other options. Run: {command}"
        if self._only or is_interrupted:
            return
        for cleanups in self._rounds[1:]:
            if output := run_apart(self._config, cleanups, self._store.say_waiting):
                yield f"{some([one.cleanup for one in cleanups])} of an earlier run did not pass:\n{output}"
        with self._store.locked():
            self._store.save_results({})
        yield from self._stop_keepers()

    def _settle(self, ledger: Ledger) -> Iterator[str]:
        """Remove the cleanups that have passed, and those that never could."""
        plan, files = ledger.plan, self._store.pending
        results = {entry.id: entry for entry in ledger.snapshot()}
        setups = {cleanup: set(map(plan.label, own)) for cleanup, own in cleanups_of(plan)}
        services_up = [keeper.token() for keeper in self._keepers if not keeper.ailing.exists()]
        for pending in self._own:
            names = [cleanup for cleanup, own in setups.items() if not own.isdisjoint(pending.setups)]
            if pending.cleanup in results:
                names = [pending.cleanup]
            unpassed = [results[name] for name in names if results[name].verdict not in (*PASSING, XFAILED)]
            hopeless = ""
            if unpassed and all(entry.verdict in (*FAILING, BLOCKED) for entry in unpassed):
                hopeless = pending.why_hopeless(unpassed[0].reason, services_up)
            if hopeless or (names and not unpassed):
                files.remove(pending)
            if hopeless:
                yield f"{pending.cleanup} did not pass and is given up, because {hopeless}"
            elif unpassed or not names:
                why = "did not pass" if names else "was not found"
                path = files.path(pending)
                yield f"{pending.cleanup} {why}, and is still pending; deleting {path} gives it up"

    def _stop_keepers(self) -> Iterator[str]:
        """Stop the keepers, other than those that another run uses or a pending cleanup needs."""
        used = {key for usage in self._store.usages() for key in usage.services}
        needed = {token for pending in self._store.pending.read() for token in pending.services}
        for keeper in self._store.keepers():
            if keeper.service in used or keeper.token() in needed:
                needed.update(keeper.rests_on)
                continue
            name, was_up = keeper.name, keeper.is_alive()
            if error := keeper.stop(self._store.say_waiting):
                yield f"the kept {name} failed in its teardown:\n{error}"
            elif was_up:
                say(self._config, f"\nxdepends: tore down the kept {name}")


def has_options(keeper: Keeper, options: AddedOptions) -> bool:
    """Return whether a keeper was started with these options.

    One of release 0.3.0 does not say, and counts as fitting.
    """
    own = keeper.read("up").get("options")
    return own is None or not changed_options(from_json(AddedOptions, own), options)


def run_apart(config: pytest.Config, cleanups: Sequence[Pending], announce: Announce) -> str:
    """Run one round in another process. Returns its output, unless all has passed."""
    invocation = None
    if not cleanups[0].fits(added_options(config)):
        # The tests that were named then may have been renamed since.
        typed = [one if one.startswith("-") else one.partition("::")[0] for one in cleanups[0].arguments]
        invocation = typed, cleanups[0].folder
    with Owner() as owner:
        output = owner.folder() / "output"
        process = start_pytest(
            config,
            owner,
            ["--depends-cleanup", "--maxfail=0", f"--basetemp={owner.folder() / 'tmp'}"],
            output,
            variables={ONLY_CLEANUPS: json.dumps([pending.token for pending in cleanups])},
            invocation=invocation,
        )
        limit = Limit(f"the pending cleanup {some([pending.cleanup for pending in cleanups])}", announce)
        limit.process = process.pid
        wait_until(lambda: process.poll() is not None, limit)
        return output.read_text("utf-8", "replace") if process.returncode else ""


def cleanups_of(plan: Plan) -> list[tuple[str, list[int]]]:
    """Return the cleanups that run in a plan, each with its setups."""
    return [
        (planned.id, setups_of(plan.edges, plan.is_test, [test]))
        for test, planned in enumerate(plan.tests)
        if planned.cleanup
    ]
