"""The debugging loop: a run with `--depends-keep` starts from what earlier ones have left, and leaves more.

It leaves the results that passed, the cleanups that it has put off, and the keepers of services. One basis,
the code and the options, stands for them all. Before its first test, a run drops or marks whatever a change
has made stale, and only then stores its own basis.

What stays true, also after a kill: a stored result or an unmarked keeper is of the stored basis, and no test
that it rests on has started again since.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pytest

from ...collect.plan_inputs import KeptInputs
from ...graph.edges import CARRIES, dependents, reach
from ...graph.plan import Deferred, Plan, fixture_id
from ...graph.results import NOT_RUN, PASSED, PASSING, is_cleanup_token
from ...graph.text import count, have_changed, some
from ...notices import say, warn
from ...record.added_options import added_options, changed_options
from ...record.code import Code, differing, watched_files
from ...record.model import Entry
from ...run.history import History
from ...run.ledger import Ledger
from ...run.retry import Basis, Changes, changes, is_test_file, text_at
from .keeper import Keeper
from .kept import CleanupRun, Kept, cleanups_of, has_options, run_apart
from .pending import Pending, rounds, with_inner
from .store import KeptStore, Usage

UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def open_kept(config: pytest.Config, history: History) -> Kept | None:
    """Open what earlier runs have kept, and register the plugin that deals with it in this kind of run."""
    settings = history.settings
    try:
        store = KeptStore(config)
    except pytest.UsageError:
        if settings.keep or settings.cleanup:
            raise
        return None  # a run that has not asked for it must go on
    store.migrate()
    for keeper in store.keepers():
        keeper.end_orphans()
    kept = Kept(config, store)
    if settings.keep or settings.cleanup:
        store.pending.read()
        for message in store.pending.unreadable.values():
            raise pytest.UsageError(message)
    if settings.cleanup:
        kept = CleanupRun(config, store, settings.only_cleanups)
    elif settings.keep:
        resumed = [record.run for record in history.resumed]
        kept = KeepingRun(config, store, history.code(), resumed, history.earlier)
    config.pluginmanager.register(kept)
    return kept


class KeepingRun(Kept):
    """A run with `--depends-keep`. `others` has the results of the `resumed` runs, which come first."""

    def __init__(
        self,
        config: pytest.Config,
        store: KeptStore,
        code: Code,
        resumed: Sequence[str],
        others: Mapping[str, Entry],
    ) -> None:
        super().__init__(config, store)
        self._run = os.urandom(8).hex()
        self._made: dict[str, Pending] = {}  # by this run, for each cleanup
        self._deferred: dict[int, list[Deferred]] = defaultdict(list)  # by setup
        self._unwritten: set[str] = set()  # the cleanups whose failure to be written has been reported

        root, patterns = config.rootpath, config.getini("python_files")
        tests = {
            path: text_at(path, code, root) for path in code.files or () if is_test_file(path, code, patterns)
        }
        self._basis = Basis(code, added_options(config), sorted(resumed), tests)
        self._changes = Changes(in_options="it is not known which code they are of")
        if stored := store.basis():
            self._changes = changes(stored, self._basis, root, patterns)

        self._services_up = set(self._usable_keepers())
        pending = {one.token: one for one in store.pending.read()}
        self._results = {}
        for test, entry in store.results().items():
            cleanups = [pending.get(token) for token in entry.rests_on if is_cleanup_token(token)]
            if not all(cleanups):
                entry = entry._replace(cleaned_up=True)
            # A cleanup runs before a service that it needs is stopped.
            if test not in others and all(
                self._services_up.issuperset(one.services) for one in cleanups if one
            ):
                self._results[test] = entry

    # Before planning

    def _usable_keepers(self) -> dict[str, Keeper]:
        """Return the keepers that this run can use, by token.

        Whether a change of code counts is not known before planning, and is left out.
        """
        usable: dict[str, Keeper] = {}
        for keeper in reversed(self._store.keepers()):
            if not self._why_unusable(keeper, usable):
                usable[keeper.token()] = keeper
        return usable

    def _why_unusable(self, keeper: Keeper, usable: Mapping[str, Keeper]) -> str:
        """Return why this run cannot use a kept service, or "" if it can."""
        order = keeper.read("order")
        if not keeper.token():
            return "its process has ended"
        if keeper.ailing.exists():
            return "a process that it has started has ended"
        if reason := keeper.read("stale").get("reason"):
            return str(reason)
        if not has_options(keeper, self._basis.options):
            return "it was started with other options"
        if paths := differing(
            order.get("watched", {}), watched_files(self._config.rootpath, order.get("watch"))
        ):
            return have_changed(paths)
        if not usable.keys() >= set(keeper.rests_on):
            return "a fixture that it takes starts again"
        return ""

    def results(self) -> dict[str, Entry]:
        return self._results

    def plan_inputs(self) -> KeptInputs:
        """Return what planning needs to know of the kept results and services."""
        entries = sorted(self._results.values(), key=lambda entry: entry.end)
        return KeptInputs(
            ages={entry.id: _age(time.time() - entry.end) for entry in entries},
            services_up=self._services_up,
            change=self._changes.in_options or self._changes.in_code,
            edits=self._changes.edits,
        )

    def notes(self, plan: Plan) -> list[str]:
        passes = sum(entry.verdict == PASSED for entry in self._results.values())
        if plan.change and passes:
            return [f"xdepends: forgetting {count(passes, 'kept result')}, because {plan.change}"]
        return []

    # Before the first test

    def begin(self, ledger: Ledger) -> None:
        """Drop what is stale, run the cleanups that are in the way, and take over the kept services."""
        plan = ledger.plan
        with self._store.locked():
            self._drop_stale(plan)
            ending = self._keepers_to_end(plan)
            usages = self._store.usages()
            self._refuse_if_in_use(plan, ending, usages)
            self._store.announce(self._usage(plan))
        self._run_cleanups_in_the_way(plan, ending, usages)
        for keeper, reason in ending.items():
            name = keeper.name
            say(self._config, f"xdepends: stopping the kept {name}, because {reason}")
            if error := keeper.stop(self._store.say_waiting):
                warn(self._config, f"the kept {name} failed in its teardown:\n{error}")
        wanted = {service.key for service in plan.services}
        for keeper in self._usable_keepers().values():
            if keeper.service in wanted:
                ledger.kept_services[keeper.service] = keeper.provided()
        for deferred in plan.deferred:
            for setup in deferred.setups:
                self._deferred[setup].append(deferred)
        ledger.save_pending = lambda setup: self._save_pending(ledger, setup)

    def _drop_stale(self, plan: Plan) -> None:
        """Forget the kept results that are stale or about to be renewed, and mark stale keepers."""
        if plan.change:
            self._store.save_results({})
            for keeper in self._store.keepers():
                if self._changes.in_options or keeper.read("order").get("watch") is None:
                    keeper.mark_stale(plan.change)
        # Another case of an edited function may have a result, though only this one is selected.
        edited = {name.rpartition(".")[2] for edit in self._changes.edits for name in edit.functions}
        siblings = [test for test in self._results if test.partition("[")[0].rpartition("::")[2] in edited]
        self._forget_results([*(test.id for test in plan.tests), *siblings])
        self._store.save_basis(self._basis)

    def _keepers_to_end(self, plan: Plan) -> dict[Keeper, str]:
        """Return the keepers that this run needs and cannot use, each with the reason.

        Each comes after those that are built on it.
        """
        services = {service.key: service for service in plan.services}
        usable: dict[str, Keeper] = {}
        ending: dict[Keeper, str] = {}
        for keeper in reversed(self._store.keepers()):
            service = services.get(keeper.service)
            if service is None and keeper.service in {key.rpartition("#")[0] for key in services}:
                ending[keeper] = "an older release has started it"
                continue
            reason = self._why_unusable(keeper, usable)
            if service and not service.is_kept:
                reason = reason or "it cannot be kept in this run"
            if service and service.definition != keeper.read("order").get("definition", ""):
                reason = reason or "its definition has changed"
            if not reason:
                usable[keeper.token()] = keeper
            elif service or any(other.read("up").get("token") in keeper.rests_on for other in ending):
                ending[keeper] = reason
        return dict(reversed(ending.items()))

    def _refuse_if_in_use(self, plan: Plan, ending: Mapping[Keeper, str], usages: Sequence[Usage]) -> None:
        """Raise a usage error if another run is using a service that would have to restart."""
        reasons = {keeper.service: reason for keeper, reason in ending.items() if keeper.token()}
        for usage in usages:
            clashes = {key: reasons[key] for key in usage.services if key in reasons}
            if flags := changed_options(usage.options, self._basis.options):
                clashes.update(
                    (one.key, have_changed(flags)) for one in plan.services if one.key in usage.services
                )
            if clashes:
                key = min(clashes)
                raise pytest.UsageError(
                    f"--depends-keep: the kept {fixture_id(key)} has to start again, because {clashes[key]}."
                    f" But the run with process id {usage.process} is using it. Let that run end first."
                )

    def _usage(self, plan: Plan) -> Usage:
        """Return the kept services and pending cleanups that this run relies on."""
        absent = {join.label for join in plan.joins if join.absent}.difference(plan.stale)
        tokens = {token for test in absent & self._results.keys() for token in self._results[test].rests_on}
        services = [service.key for service in plan.services if service.is_kept]
        return Usage(
            self._run, os.getpid(), self._basis.options, services, sorted(filter(is_cleanup_token, tokens))
        )

    def _run_cleanups_in_the_way(
        self, plan: Plan, ending: Mapping[Keeper, str], usages: Sequence[Usage]
    ) -> None:
        """Run the pending cleanups whose setups run again, or whose services are to end."""
        names = set()
        deferred = [(one.cleanup, list(one.setups)) for one in plan.deferred]
        for cleanup, setups in [*deferred, *cleanups_of(plan)]:
            running = [plan.label(setup) for setup in setups if setup < len(plan.tests)]
            if running:
                names.update([cleanup, *running])
        tokens = {keeper.read("up").get("token") for keeper in ending}
        free = [one for one in self._store.pending.read() if not any(usage.covers(one) for usage in usages)]
        due = [one for one in free if not tokens.isdisjoint(one.services)]
        for pending in free:
            if pending.fits(self._basis.options) and not names.isdisjoint([pending.cleanup, *pending.setups]):
                due.append(pending)
        for cleanups in rounds(with_inner(due, free)):
            self._run_apart(cleanups, "first running what is pending from an earlier run")

    def _run_apart(self, cleanups: Sequence[Pending], title: str) -> None:
        names = some([pending.cleanup for pending in cleanups])
        say(self._config, f"xdepends: {title}: {names}")
        if output := run_apart(self._config, cleanups, self._store.say_waiting):
            warn(self._config, f"{names} did not pass:\n{output}")

    # During the run

    def _save_pending(self, ledger: Ledger, setup: int) -> str:
        """Write the cleanups of a setup, with all that is known so far. Returns any error."""
        for deferred in self._deferred.get(setup, ()):
            pending = self._pending(ledger, deferred, setup)
            try:
                self._store.pending.write(pending)
            except OSError as error:
                text = f"cannot write {self._store.pending.path(pending)}: {error.strerror}"
                if deferred.cleanup not in self._unwritten:
                    self._unwritten.add(deferred.cleanup)
                    ledger.add_fault(f"the cleanup {deferred.cleanup} cannot be left pending: {text}")
                return text
            self._made[deferred.cleanup] = pending
        return ""

    def _pending(self, ledger: Ledger, deferred: Deferred, setup: int) -> Pending:
        """Return what a later run needs for a cleanup, now that one more of its setups starts."""
        plan, invocation = ledger.plan, self._config.invocation_params
        before = self._made.get(
            deferred.cleanup, Pending(deferred.cleanup, [], self._run, {}, made=time.time())
        )
        upstream = reach([setup], lambda node: [other for other, kind in plan.edges[node] if kind in CARRIES])
        values = {
            plan.label(node): dict(ledger.values.written.get(node, {}))
            for node in upstream
            if plan.is_test(node)
        }
        rests_on = {token for node in upstream if node != setup for token in self._tokens_of(plan, node)}
        setups = {*before.setups, plan.label(setup)}
        results = [ledger.entries[one] for one in deferred.setups if plan.label(one) in setups]
        return before._replace(
            setups=sorted(setups),
            values={**before.values, **values},
            rests_on=sorted({*before.rests_on, *rests_on} - {before.token}),
            options=self._basis.options,
            arguments=list(map(str, invocation.args)),
            folder=str(invocation.dir),
            services=list(filter(None, map(ledger.service_tokens.get, deferred.services))),
            needs_memory=any(entry and entry.changed for entry in results),
            setups_have_passed=all(entry and entry.verdict in PASSING for entry in results),
        )

    def _tokens_of(self, plan: Plan, node: int) -> list[str]:
        """Return the tokens of the cleanups that will undo a setup of this run, or a reused result."""
        if node < len(plan.tests):
            made = (self._made.get(deferred.cleanup) for deferred in self._deferred.get(node, ()))
            return [pending.token for pending in made if pending and plan.label(node) in pending.setups]
        entry = self._results.get(plan.label(node))
        if entry is None or plan.label(node) in plan.stale:
            return []
        return list(filter(is_cleanup_token, entry.rests_on))

    # After the run

    def end(self, ledger: Ledger, *, is_interrupted: bool) -> None:
        """Store this run's results, and run the cleanups of setups that did not pass."""
        self._keep_results(ledger)
        # What a failed setup has left is of no use to the next run, and its cleanup may never pass.
        made = list(self._made.values())
        unfinished = [pending for pending in made if not pending.setups_have_passed]
        if unfinished and not is_interrupted:
            self._run_apart(with_inner(unfinished, made), "cleaning up now, because a setup did not pass")

    def _keep_results(self, ledger: Ledger) -> None:
        """Store each result, with the services and pending cleanups that it rests on."""
        plan = ledger.plan
        results, earlier = ledger.results(self._run)
        below = dependents(plan.edges, CARRIES)
        tokens: list[set[str]] = [set(entry.rests_on) for entry in results]
        for node in range(len(plan.edges)):
            if own := self._tokens_of(plan, node):
                for test in reach([node], below.__getitem__):
                    if test < len(results):
                        tokens[test].update(own)
        with self._store.locked():
            if self._store.basis() != self._basis:  # a run with other code or options has begun since
                return
            entries = self._store.results()
            for entry in earlier:
                if entry.cleaned_up and entry.id in entries:
                    entries[entry.id] = entries[entry.id]._replace(cleaned_up=True)
            for entry, rests_on in zip(results, tokens, strict=True):
                if entry.duration is not None:
                    entries[entry.id] = Entry(
                        entry.id,
                        PASSED if entry.verdict in PASSING else NOT_RUN,
                        end=time.time(),
                        handoff=entry.handoff,
                        cleaned_up=entry.cleaned_up,
                        changed=entry.changed,
                        run=self._run,
                        replaces=entries[entry.id].replaces if entry.id in entries else (),
                        rests_on=sorted(rests_on),
                    )
            self._store.save_results(entries)


def _age(seconds: float) -> str:
    for size, unit in UNITS:
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(0, int(seconds))} s"
