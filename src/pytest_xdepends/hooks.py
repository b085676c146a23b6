"""The hooks by which the core calls its built-in plugins, which are in ext/. They are private for now."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .collect.given_order import Sorting
    from .collect.items import MarkReader
    from .collect.plan_inputs import KeptInputs
    from .collect.planning import NewPlan
    from .collect.selection import SelectionBuilder
    from .graph.declarations import Test
    from .graph.shared_state import Use
    from .record.model import Record
    from .run.history import EarlierRuns, History
    from .run.session_finish import SessionFinish
    from .run.state import RunState
    from .runtime.runner import Runner
    from .services.fixtures import KeptService
    from .services.hosts import Host


# Collection and planning, in every process that collects


@pytest.hookspec(firstresult=True)
def pytest_xdepends_declares(config: pytest.Config, nodes: Sequence[Any], order_marks: str) -> bool | None:
    """Return True if these items and collectors declare something in another plugin's terms."""


def pytest_xdepends_planning(config: pytest.Config) -> None:
    """Prepare for planning. A suite that declares nothing never gets here."""


def pytest_xdepends_mark_readers(config: pytest.Config) -> Mapping[str, MarkReader] | None:
    """Return the functions that read other plugins' marks, by the names of the marks."""


@pytest.hookspec(firstresult=True)
def pytest_xdepends_parameters(params: Mapping[str, object]) -> Mapping[str, object] | None:
    """Return a case's parameters as the test's author has written them, if a plugin has wrapped them."""


def pytest_xdepends_fixture_aliases(params: Mapping[str, object]) -> Sequence[tuple[str, str]] | None:
    """Return the parameters of a case that stand for a fixture, each with that fixture's name."""


@pytest.hookspec(firstresult=True)
def pytest_xdepends_sorting(config: pytest.Config) -> Sorting | None:
    """Return the order that a plugin gives to tests by their marks."""


def pytest_xdepends_uses(
    builder: SelectionBuilder,
    tests: Sequence[Test],
    related: Collection[int],
    settled: Collection[str],
    reads_code: bool,
) -> Iterable[tuple[int, Use]] | None:
    """Return the state in its process that each test uses, with the number of the test.

    `related` are the tests that have an edge or a declared tie, and the `settled` files are tied as a whole.
    `reads_code` is false where another process reads the tests' code for this one.
    """


@pytest.hookspec(firstresult=True)
def pytest_xdepends_changes(config: pytest.Config, kept: KeptInputs, selected: Sequence[Test]) -> str | None:
    """Return the change that makes the kept results stale for this selection, in words."""


def pytest_xdepends_planned(new: NewPlan) -> None:
    """Add to a plan, or to its warnings. It is called again if a plugin changes the items afterwards."""


# In the process that runs tests


def pytest_xdepends_runner(runner: Runner) -> None:
    """Register whatever acts while the tests of a plan run."""


@pytest.hookspec(firstresult=True)
def pytest_xdepends_pause_timer() -> AbstractContextManager[float | None] | None:
    """Return a block in which the running test's timer stands still.

    The block gives the default timeout for services.
    """


@pytest.hookspec(firstresult=True)
def pytest_xdepends_host(config: pytest.Config, kept: KeptService) -> Host | None:
    """Return the place where a service is to run that must outlive this run."""


# In the process that reports the run


@pytest.hookspec(firstresult=True)
def pytest_xdepends_earlier_runs(config: pytest.Config, history: History) -> EarlierRuns | None:
    """Return what earlier runs have left for this one, besides their records."""


def pytest_xdepends_recording(finish: SessionFinish) -> None:
    """Prepare for a run whose results will be recorded."""


def pytest_xdepends_run_start(run_state: RunState) -> None:
    """Act just before the first test."""


def pytest_xdepends_run_end(run_state: RunState) -> None:
    """Act after the last test, before the record is made."""


def pytest_xdepends_record(record: Record) -> None:
    """Take the record of the run, once the exit status is known."""
