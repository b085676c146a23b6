"""The plugin that finds the state which tests share in a process, so that they can share a worker too.

Before the run it reads the tests' code:

    uses.py         the way in: each test's uses of state, for planning
    code.py         which code is the suite's own, and its syntax trees
    protocol.py     reads a test with its fixtures, as pytest would call them
    interpreter.py  follows calls; effects.py says what it notes
    frames.py       reads the statements of one function
    calls.py        reads one call; stdlib.py does so for the standard library
    objects.py      knows what each value holds

During the run, changes.py compares snapshots (snapshot.py) from before and after each prerequisite.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...collect.planning import NewPlan
    from ...collect.selection import SelectionBuilder
    from ...graph.declarations import Test
    from ...graph.shared_state import Use
    from ...runtime.runner import Runner


def pytest_xdepends_uses(
    builder: SelectionBuilder,
    tests: Sequence[Test],
    related: Collection[int],
    settled: Collection[str],
    reads_code: bool,
) -> Iterable[tuple[int, Use]]:
    if builder.settings.same_worker == "never":
        return ()
    from .uses import StateFinder

    finder = StateFinder(builder.config, builder.file_collector.items, builder.settings.stateful_fixtures)
    return finder.uses(tests, related, settled, reads_code=reads_code)


def pytest_xdepends_planned(new: NewPlan) -> None:
    """Choose the prerequisites that are to be watched."""
    from ...graph.ties import watched_tests

    plan, settings, inputs = new.plan, new.builder.settings, new.builder.plan_inputs
    is_stored = settings.keep or "save" in settings.outputs
    is_parallel = inputs.mode not in ("", "each")
    if settings.same_worker == "never" or not (is_stored or is_parallel):
        return
    # A plain chain is on one worker in this run, but a later run may have only its end.
    together = [tie.tests for tie in plan.ties] if is_stored else [unit.tests for unit in plan.units]
    watched = set(watched_tests(plan, together, plan.needed_later))
    # Those that are tied for what they have changed before, to see whether they still do.
    known = inputs.changed.keys() | {test for test, one in inputs.earlier.items() if one.changed}
    watched.update(number for number, test in enumerate(plan.tests) if test.id in known)
    new.plan = plan._replace(watched_tests=sorted(watched), stores_changes=is_stored)


def pytest_xdepends_runner(runner: Runner) -> None:
    if runner.plan.watched_tests:
        from .changes import ChangeWatch

        runner.config.pluginmanager.register(ChangeWatch(runner))
