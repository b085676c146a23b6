"""Which tests a run holds: the selected ones and what they need.

From the selected tests it follows the links that require a test, and adds the cleanups of all that it
finds. It stops at a test that is ruled out, and at one whose result is known from an earlier run.

What stays true: `run` starts with the given tests, in their order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ..declarations import Options, Test
from ..edges import BUILDS_ON, CLEANS_UP, KINDS, ON, REQUIRES, BlockedBy
from ..graph import reach
from ..linking.groups import Group
from ..linking.linker import Link, Linker, Target
from ..results import ERROR, FAILED, PASSING, RULED_OUT, Cause, Earlier, token_name

FindTies = Callable[[list[Test]], Iterable[Sequence[Test]]]


class Selection:
    """`run` holds the tests that will run. The rest speaks for those that will not."""

    def __init__(
        self,
        selected: Sequence[Test],
        linker: Linker,
        options: Options,
        earlier: Mapping[str, Earlier],
        *,
        added: Sequence[Test] = (),
    ) -> None:
        """The `added` tests are pulled in whether or not a selected one needs them."""
        self.linker = linker
        self.earlier = earlier
        self._options = options
        self._again: set[Target] = set()  # recorded as passed, but what they left behind is gone
        self._doomed: set[Target] = set()  # sure to be blocked
        if options.with_dependents:
            self.selected = self._with_dependents(selected)
        else:
            self.selected = list(selected)
        self._roots = [*self.selected, *added]
        self.run = self._closure(self._roots, self._is_pulled)

    def complete(self, find_ties: FindTies) -> None:
        """Correct the run for earlier results and for what is sure to be blocked. `find_ties` needs a
        planner, which needs this object, so it cannot be done from the start."""
        self._repeat_lost_work(find_ties)
        self._spare_doomed_work()
        self._link_absent()

    def _repeat_lost_work(self, find_ties: FindTies) -> None:
        """Pull in the recorded passes that are of no use in a new process."""
        if not self.earlier or self._options.only_selected:
            return
        needed = self._closure(self._roots, lambda test: self.is_reused(test) or self._is_pulled(test))
        self._again.update(self._cleaned_away(needed))
        ties = list(find_ties([test for test in needed if not test.is_uncollected]))
        roots = self._roots
        while True:
            self.run = self._closure(roots, self._is_pulled)
            running = set(self.run)
            lost = []  # the rest of each tie that runs in part, since its state is not in this process
            for tie in ties:
                if not running.isdisjoint(tie):
                    lost += [test for test in tie if test not in running]
            self._again.update(lost)
            undone = self._undone(needed)
            self._again.update(self._downstream(undone, needed))
            lost = [test for test in lost if not test.out]
            if not (lost or undone):
                return
            roots = [*self.run, *lost]

    def _undone(self, needed: list[Test]) -> list[Test]:
        """The passes that rest on something which this run makes anew: a service, or an owed setup."""
        cleanups = self.linker.cleanups()
        paid = {cleanup.id for test in self.run for cleanup in cleanups.get(test, ())}
        services = {instance.key for test in self.run for instance in test.shared}
        undone = []
        for test in filter(self.is_reused, needed):
            rests_on = {instance.key for instance in test.shared}
            still_up = set()
            for token in self.earlier[test.id].rests_on:
                rests_on.add(token_name(token))
                if token in self._options.standing:
                    still_up.add(token_name(token))
            if rests_on & paid or (rests_on - still_up) & services:
                undone.append(test)
        return undone

    def _spare_doomed_work(self) -> None:
        """Pull in nothing for the sake of a test that is known to be blocked before anything runs."""
        has_pulled_in = len(self.run) > len(self.selected)
        if not has_pulled_in or self._options.failed_action == "run" or self._again:
            return
        below: dict[Target, list[Target]] = defaultdict(list)
        running: set[Target] = set(self.run)
        for target in reach(running, self._groups):
            for other, kind in self.links(target):
                if KINDS[kind].blocked_by is BlockedBy.ALL:
                    below[other].append(target)
        absent = [test for test in below if isinstance(test, Test) and test not in running]
        causes: list[Target] = [test for test in absent if self.cause(test)]
        self._doomed = set(reach(causes, below.__getitem__))
        if self._doomed:
            self.run = self._closure(self._roots, self._is_pulled)

    def _link_absent(self) -> None:
        """Link the absent tests that the run waits for, so that the files they name are loaded."""
        if len(self.run) > 1 or self.earlier or self._options.only_selected:
            running: list[Target] = list(self.run)
            reach(running, lambda target: [other for other, _ in self.linker.links(target)])

    def links(self, target: Target) -> Sequence[Link]:
        """A group leaves out the tests that were ruled out, unless that is all of them."""
        links = self.linker.links(target)
        if isinstance(target, Group) and any(test.out for test in target.tests):
            allowed = [test for test in target.tests if not self._is_ruled_out(test)]
            if allowed:
                return [(test, ON) for test in allowed]
        return links

    def keeps_edges(self, absent: Target) -> bool:
        """Whether verdicts, and not only order, pass through something that is not in the run."""
        return isinstance(absent, Group) or self._options.only_selected or absent.id in self.earlier

    def cause(self, absent: Test) -> Cause | None:
        """Why the dependents of a test that is not in the run are blocked, if they are."""
        if self._has_failed(absent):
            return self.earlier[absent.id].cause
        if self._options.only_selected or self.is_reused(absent) or not absent.out:
            return None
        # A test that is ruled out counts as missing, for that setting.
        if absent.out.failure or self._options.missing_action != "run":
            return absent.out
        return None

    def is_reused(self, test: Test) -> bool:
        """Whether an earlier run's pass stands for a test that is not in the run."""
        if test.id not in self.earlier or test in self._again:
            return False
        return self.earlier[test.id].verdict in PASSING

    def _has_failed(self, test: Test) -> bool:
        if test.id not in self.earlier or test.is_uncollected:
            return False
        return self.earlier[test.id].verdict in (FAILED, ERROR)

    def _is_ruled_out(self, test: Test) -> bool:
        if test.out is None:
            return False
        return test.out.word.startswith(RULED_OUT) and self.cause(test) == test.out

    def _is_pulled(self, test: Test) -> bool:
        return not (test.out or self.is_reused(test) or self._has_failed(test))

    def _cleaned_away(self, needed: list[Test]) -> list[Target]:
        """The setups that have been cleaned up since they passed, and what was built on them."""
        passed = {test: self.earlier[test.id] for test in needed if self.is_reused(test)}
        cleaned_up = [test for test, result in passed.items() if result.cleaned_up]
        gone = list(self._downstream(cleaned_up, needed))
        # A setup that has passed again since its cleanup does not bring back what was built on it before.
        for run in {run for result in passed.values() for run in result.outlives}:
            restarted = [test for test, result in passed.items() if run in result.outlives]
            below = set(self._downstream(restarted, needed))
            gone += [test for test, result in passed.items() if result.run == run and test in below]
        return gone

    def _closure(self, roots: Iterable[Test], admits: Callable[[Test], bool]) -> list[Test]:
        """The roots, then all that they need and that is admitted, with the cleanups of those."""
        found: dict[Target, None] = dict.fromkeys(roots)
        todo = list(found)
        while todo:
            for target in todo:
                for other in self._needs(target, found):
                    if other in found or self._options.only_selected:
                        continue
                    if target in self._doomed and other not in self._doomed:
                        continue
                    if isinstance(other, Group) or admits(other):
                        found[other] = None
                        todo.append(other)
            # Linking has loaded the setups' files, where their cleanups are looked for.
            todo = list(dict.fromkeys(self._cleanups(found)))
            found.update(dict.fromkeys(todo))
        return [target for target in found if isinstance(target, Test)]

    def _needs(self, target: Target, found: Mapping[Target, None]) -> Iterator[Target]:
        """What a target requires. The caller may add each to `found` before it asks for the next."""
        for other, kind in self.linker.links(target):
            if kind not in REQUIRES:
                continue
            yield other
            # A cleanup may be selected by itself, to remove what an earlier run has left. But a test that
            # depends on it needs it to have something to undo.
            if isinstance(other, Test) and other in found:
                for setup, setup_kind in self.linker.links(other):
                    if setup_kind == CLEANS_UP:
                        yield setup

    def _cleanups(self, found: Mapping[Target, None]) -> Iterator[Test]:
        """The cleanups that these still lack."""
        if self._options.only_selected:
            return
        for setup, cleanups in self.linker.cleanups().items():
            if setup in found:
                for cleanup in cleanups:
                    if cleanup not in found and not cleanup.out:
                        yield cleanup

    def _with_dependents(self, selected: Sequence[Test]) -> list[Test]:
        self.linker.catalog.load_suite()
        allowed = [test for test in self.linker.catalog.tests if not test.out]
        return [target for target in self._downstream(selected, allowed) if isinstance(target, Test)]

    def _groups(self, target: Target) -> list[Target]:
        return [other for other, _ in self.linker.links(target) if isinstance(other, Group)]

    def _downstream(self, starts: Iterable[Target], among: Iterable[Target]) -> Iterable[Target]:
        dependents: dict[Target, list[Target]] = defaultdict(list)
        for target in reach(among, self._groups):
            for other, kind in self.linker.links(target):
                if kind in BUILDS_ON:
                    dependents[other].append(target)
        return reach(starts, dependents.__getitem__)
