"""pytest-django. Each worker has a database of its own, and a transactional test leaves it flushed."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ...collect.planning import NewPlan
from ...graph.declarations import Test
from ...graph.edges import REQUIRES
from ...graph.problems import Problem
from ...graph.shared_state import Reason, Use
from ...internals.pytest import definitions_of

if TYPE_CHECKING:
    from ...runtime.runner import Runner

ROLLS_BACK, FLUSHES, NO_DATABASE = range(3)
FLUSHING_FIXTURES = {"transactional_db", "live_server", "django_db_reset_sequences"}


def pytest_xdepends_uses(tests: Sequence[Test]) -> Iterable[tuple[int, Use]]:
    return _find_uses(tests) if is_active() else ()


def pytest_xdepends_planned(new: NewPlan) -> None:
    for test, text in flushes_too_early(new.layout.tests, new.layout.stage):
        new.problems.warnings.append(Problem(new.builder.locate(test.item), text))


def pytest_xdepends_runner(runner: Runner) -> None:
    runner.config.pluginmanager.register(RollbackHints(runner))


class RollbackHints:
    """The plugin that tells a failed test that its prerequisites' rows have been rolled back."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test, items = self._runner.test, self._runner.items
        if report.failed and report.when == "call" and test is not None:
            needs = [other for other, kind in self._runner.plan.edges[test] if kind in REQUIRES]
            if hint := rollback_hint(item, [items[other] for other in needs if other < len(items)]):
                report.sections.append(("xdepends", hint))
        return report


def is_active() -> bool:
    return "pytest_django.plugin" in sys.modules and "django.test" in sys.modules


def database_use(item: Any) -> int:
    """Return how a test uses the database: not at all, with a rollback, or with a flush."""
    django, cls = sys.modules["django.test"], getattr(item, "cls", None)
    if cls and issubclass(cls, django.TransactionTestCase):
        if issubclass(cls, django.TestCase):
            return ROLLS_BACK
        return FLUSHES
    mark, fixtures = item.get_closest_marker("django_db"), getattr(item, "fixturenames", ())
    is_transactional = mark and any(
        [*mark.args[:2], mark.kwargs.get("transaction"), mark.kwargs.get("reset_sequences")]
    )
    if is_transactional or FLUSHING_FIXTURES.intersection(fixtures):
        return FLUSHES
    if mark or "db" in fixtures:
        return ROLLS_BACK
    return NO_DATABASE


def rollback_hint(item: Any, earlier: Sequence[Any]) -> str | None:
    """Return a hint for a failed test whose prerequisites' rows have been rolled back."""
    if not is_active() or database_use(item) == NO_DATABASE:
        return None
    if all(database_use(one) == NO_DATABASE for one in earlier):
        return None
    return (
        "pytest-django undoes each test's changes to the database, so this test has none of the rows that its"
        " prerequisites made. To keep rows across steps, leave out django_db and use a class fixture that"
        " unblocks the database."
    )


def _find_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    """Yield each test that uses the database. It counts as a writer unless it rolls back."""
    for index, test in enumerate(tests):
        use, unblocks = database_use(test.item), _unblocks(test)
        if use != NO_DATABASE or unblocks:
            reason = Reason("pytest-django's database", test.item)
            yield index, Use("django", reason, writes=unblocks or use == FLUSHES)


def _unblocks(test: Test) -> bool:
    """Return whether a test or its function fixtures reach the database outside a transaction."""
    for definition in definitions_of(test.item):
        if definition.scope == "function" and "django_db_blocker" in definition.argnames:
            if not definition.func.__module__.startswith("pytest_django"):
                return True
    code = getattr(test.function, "__code__", None)
    return code is not None and "django_db_blocker" in code.co_varnames


def flushes_too_early(tests: Sequence[Test], stages: Sequence[str]) -> Iterator[tuple[Test, str]]:
    """Yield a warning if a stage puts a test that flushes the database before one that needs its rows."""
    if not is_active() or not any(stages):
        return
    flusher = None
    for test, stage in zip(tests, stages, strict=True):
        use = database_use(test.item)
        if use == FLUSHES and stage and flusher is None:
            flusher = test, stage
        elif use == ROLLS_BACK and flusher and stage not in ("", flusher[1]):
            yield (
                flusher[0],
                f"{flusher[0].id} flushes the database, and its stage {flusher[1]} makes it run before"
                f" {test.id}, which then lacks the rows that migrations or session fixtures have added."
                " pytest-django would run it last. Move it to the last stage that uses the database.",
            )
            return
