"""The plugin in the process that reports a run. `Serial` is here, and parallel/controller.py has the other.

Every suite loads this, so it imports the rest only once there is something to plan or to save.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING

import pytest

from .. import clock
from ..collect.hooks import CollectionHooks, Confirm
from ..internals import check_session
from ..notices import WaitNotices, ignore_terminal_errors, say
from ..settings import Settings

if TYPE_CHECKING:
    from ..collect.plan_inputs import PlanInputs
    from ..collect.planning import PlannedSuite, Planning
    from ..graph.plan import Plan
    from ..signals import Signals
    from .history import History
    from .serial_loop import Isolation, SerialLoop
    from .state import RunState


class Role:
    """The base of the plugins that report a run.

    It holds the settings, the history, the state and the signals.
    """

    def __init__(self, session: pytest.Session) -> None:
        self.session = session
        self.config = session.config
        self.settings = Settings(session.config)
        self._history: History | None = None
        if self.settings.given or self.settings.has_rules_file:
            self.need_history()  # which may refuse a file
        self._failed_collections: list[pytest.CollectReport] = []
        self._state: RunState | None = None
        self.signals: Signals | None = None
        if self.settings.saves_something:
            self.need_state()  # even an interrupted collection leaves a record
            self.take_signals()

    @property
    def wants_plan(self) -> bool:
        return self.settings.wants_plan or bool(self._history and self._history.rules)

    def need_history(self) -> History:
        """Return what earlier runs have left, reading it on first need."""
        if self._history is None:
            from .history import History

            try:
                self._history = History(self.config, self.settings)
            except pytest.UsageError:
                if "save" in self.settings.outputs and not self.settings.only_looks:
                    from .recording import mark_as_outdated

                    mark_as_outdated(self.settings.outputs["save"])
                raise
        return self._history

    def need_state(self) -> RunState:
        """Return the run's state, made on first need. A suite that declares nothing never gets here."""
        if self._state is None:
            from .session_finish import SessionFinish
            from .state import RunState

            self._state = RunState(self.need_history().earlier)
            SessionFinish(self.session, self.settings, self.need_history(), self._state)
            for report in self._failed_collections:
                self.pytest_collectreport(report)
        return self._state

    def begin(self, workers: int | None = None) -> None:
        """Prepare for the first test.

        `workers` share the tests; None means that each process runs a whole plan.
        """
        run_state = self.need_state()
        if workers is not None:
            run_state.share_between(workers)
        self.config.hook.pytest_xdepends_run_start(run_state=run_state)
        if run_state.plan.shares_fixtures:
            announce = WaitNotices(self.config)
            for ledger in run_state.ledgers:
                ledger.announce = announce
        run_state.begin()

    def notes(self, plan: Plan) -> list[str]:
        """Return the lines to print after collection."""
        notes = [*self.need_history().notes, *plan.notes]
        if not plan.tests and self.need_history().retried:
            notes.append("xdepends: nothing to retry")
        if kept := self.need_history().kept:
            notes += kept.notes(plan)
        return notes

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.failed:
            return
        if self._state is None:
            self._failed_collections.append(report)
            return
        from .state import CollectionError

        raised = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
        if raised:
            text = f"{report.nodeid}: {raised[-1]}"
        else:
            text = report.longreprtext
        path = report.nodeid.partition("::")[0] or "."
        if hasattr(report, "from_xdepends"):
            path = ""
        self._state.collection_failed(CollectionError(path, text[:2000]))

    def take_signals(self) -> None:
        """Install our signal handlers until pytest ends, unless they are installed."""
        from ..signals import Signals

        if self.signals is None:
            self.signals = Signals(self._on_signal)
            self.signals.install()
            self.config.add_cleanup(self.signals.remove)

    def _on_signal(self, name: str) -> None:
        """Turn the first signal into an orderly stop, and a later one into a KeyboardInterrupt."""
        __tracebackhide__ = True
        if name == "SIGHUP":
            ignore_terminal_errors(self.config)
        run_state = self.need_state()
        if not run_state.signalled(clock.now()):
            return
        if run_state.must_end_at_once or not self._stop_gently(f"{name} received"):
            raise KeyboardInterrupt(name)

    def _stop_gently(self, reason: str) -> bool:
        """Stop so that the cleanups still run, from a signal handler.

        Returns False if no test has started.
        """
        raise NotImplementedError


class Serial(Role):
    """The plugin in a process without workers. It plans, and then wraps pytest's loop."""

    suite: PlannedSuite | None = None
    _loop: SerialLoop | None = None
    _plan_inputs: PlanInputs

    def __init__(self, session: pytest.Session, isolation: Callable[..., Isolation]) -> None:
        """`isolation` makes what starts the processes of isolated tests, which needs xdist."""
        super().__init__(session)
        self._isolation = isolation

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        CollectionHooks(self.session, self._plan)

    def _plan(self, collection: CollectionHooks) -> Confirm | None:
        """Begin planning if the run needs it, and return the function that confirms the plan."""
        if not (self.wants_plan or collection.sees_declarations(self.settings.order_marks)):
            return None
        check_session(self.session)
        from ..collect.planning import Planning

        self._plan_inputs = self.need_history().plan_inputs()
        return partial(self._confirm, Planning(collection, self.settings, self._plan_inputs))

    def _confirm(self, planning: Planning) -> None:
        """Finish the plan, and open the run's ledger for it."""
        self.suite = planning.confirm()
        if self.suite is None:
            return
        plan = self.suite.plan
        # An editor collects at every save, and such a listing has no results and no exit code of ours.
        is_mere_listing = self.config.option.collectonly and not self.settings.saves_something
        if plan.may_be_empty or not is_mere_listing:
            self.need_state().open(plan)
        for line in plan.listings:
            say(self.config, line)

    def pytest_report_collectionfinish(self) -> list[str]:
        if self.suite is None:
            return []
        notes = self.notes(self.suite.plan)
        if self.suite.plan.has_isolated and not (self.settings.runs_nothing or self._may_isolate()):
            notes.append("xdepends: isolated tests need -n 1 or more; without it they share this process")
        return notes

    def _may_isolate(self) -> bool:
        """Return whether isolated tests get processes of their own.

        They do not under `-n0`, `-p no:xdist` or a debugger.
        """
        from ..runtime.interrupts import is_debugged

        return getattr(self.config.option, "numprocesses", 0) is None and not is_debugged(self.config)

    @pytest.hookimpl(specname="pytest_runtestloop", tryfirst=True)
    def pytest_runtestloop_with_isolation(self) -> bool | None:
        """Take the place of pytest's loop, which cannot leave a test to another process."""
        if self._loop is None or self._loop.isolation is None:
            return None
        self._loop.run_all()
        return True

    def _stop_gently(self, reason: str) -> bool:
        __tracebackhide__ = True
        if self._loop:
            self._loop.interrupt(reason)
        return self._loop is not None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config, suite = session.config, self.suite
        is_refused = session.testsfailed and not config.option.continue_on_collection_errors
        if self.settings.runs_nothing:
            config.option.collectonly = True  # only now, or pytest would print its tree too
        if self.settings.plan and suite and not is_refused:
            from ..graph.plan_text import plan_lines

            say(config, "\n".join(["", *plan_lines(suite.plan)]))
        if suite is None or is_refused or config.option.collectonly:
            return (yield)
        from .serial_loop import SerialLoop

        run_state = self.need_state()
        self._loop = SerialLoop(session, suite, run_state, self.settings.slots)
        if suite.plan.has_isolated and self._may_isolate():
            self._loop.isolation = self._isolation(config, suite.plan, self._plan_inputs, self._loop)
        if suite.plan.needs_orderly_stop or self._loop.isolation:
            self.take_signals()
        if self.signals:
            self._loop.share_signals(self.signals)
        self.begin()
        with self._loop.running():
            return (yield)
