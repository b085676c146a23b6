"""Which tests a run holds: the selected ones and what they need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ..declarations import Options, Test
from ..graph import CLEANS_UP, ON, reach
from ..linking.links import Group, Linker, Node
from ..verdicts import ERROR, FAILED, PASSING, Cause, Earlier

FindTies = Callable[[list[Test]], Iterable[Sequence[Test]]]


class Selection:
    """`run` holds the tests that will run, the given ones first. The rest speaks for those that will not."""

    def __init__(
        self, selected: Sequence[Test], linker: Linker, options: Options, earlier: Mapping[str, Earlier]
    ) -> None:
        self.linker = linker
        self.earlier = earlier
        self._options = options
        self._again: set[Node] = set()  # recorded as passed, but what they left behind is gone
        self.selected = list(selected)
        if options.with_dependents:
            self.selected = self._with_dependents(selected)
        self.run = self._closure(self.selected, self._is_pulled)

    def repeat_lost_work(self, find_ties: FindTies) -> None:
        """Pull in the recorded passes that are of no use in a new process."""
        if not self.earlier or self._options.only_selected:
            return
        needed = self._closure(self.selected, lambda test: self._passed(test) or self._is_pulled(test))
        self._again.update(self._cleaned_away(needed))
        ties = list(find_ties([test for test in needed if not test.is_gap]))
        roots = self.selected
        while True:
            self.run = self._closure(roots, self._is_pulled)
            running = set(self.run)
            lost = [
                test for tie in ties if not running.isdisjoint(tie) for test in tie if test not in running
            ]
            self._again.update(lost)
            if not (lost := [test for test in lost if not test.out]):
                return
            roots = [*self.run, *lost]

    def _cleaned_away(self, needed: list[Test]) -> list[Node]:
        """The setups that have been cleaned up since they passed, and what was built on them."""
        passed = {test: self.earlier[test.id] for test in needed if self._passed(test)}
        gone = list(self._downstream([test for test, result in passed.items() if result.cleaned_up], needed))
        for run in {run for result in passed.values() for run in result.outlives}:
            restarted = [test for test, result in passed.items() if run in result.outlives]
            below = set(self._downstream(restarted, needed))
            gone += [test for test, result in passed.items() if result.run == run and test in below]
        return gone

    def link_absent(self) -> None:
        """Link the absent tests whose edges count, so that the files they name are loaded."""
        if self.earlier or self._options.only_selected:
            running: set[Node] = set(self.run)
            reach(
                running,
                lambda node: (
                    [other for other, _ in self.linker.links(node)]
                    if node in running or self.keeps_edges(node)
                    else ()
                ),
            )

    def keeps_edges(self, absent: Node) -> bool:
        """Whether order and values pass through a node that is not in the run."""
        return isinstance(absent, Group) or self._options.only_selected or absent.id in self.earlier

    def cause(self, absent: Test) -> Cause | None:
        """Why the dependents of a test that is not in the run are blocked, if they are."""
        if self._failed(absent):
            return self.earlier[absent.id].cause
        if self._options.only_selected or self._passed(absent) or not absent.out:
            return None
        # To pytest-depends such a test is missing, and its setting keeps its meaning.
        return absent.out if absent.out.failure or self._options.missing_action != "run" else None

    def _is_pulled(self, test: Test) -> bool:
        return not (test.out or self._passed(test) or self._failed(test))

    def _passed(self, test: Test) -> bool:
        return (
            test.id in self.earlier and self.earlier[test.id].verdict in PASSING and test not in self._again
        )

    def _failed(self, test: Test) -> bool:
        return test.id in self.earlier and self.earlier[test.id].verdict in (FAILED, ERROR)

    def _closure(self, roots: Iterable[Test], admits: Callable[[Test], bool]) -> list[Test]:
        links = self.linker.links
        found: dict[Node, None] = dict.fromkeys(roots)
        todo = list(found)
        while todo:
            for node in todo:
                for other, kind in links(node):
                    if other in found or kind != ON or self._options.only_selected:
                        continue
                    if isinstance(other, Group) or admits(other):
                        found[other] = None
                        todo.append(other)
            # Linking has loaded the setups' files, where their cleanups are looked for.
            todo = list(dict.fromkeys(self._cleanups(found)))
            found.update(dict.fromkeys(todo))
        return [node for node in found if isinstance(node, Test)]

    def _cleanups(self, found: Mapping[Node, None]) -> Iterator[Test]:
        if not self._options.only_selected:
            for setup, cleanups in self.linker.cleanups().items():
                if setup in found:
                    yield from (cleanup for cleanup in cleanups if cleanup not in found and not cleanup.out)

    def _with_dependents(self, selected: Sequence[Test]) -> list[Test]:
        self.linker.catalog.load_suite()
        allowed = [test for test in self.linker.catalog.tests if not test.out]
        return [node for node in self._downstream(selected, allowed) if isinstance(node, Test)]

    def _downstream(self, starts: Iterable[Node], among: Iterable[Node]) -> Iterable[Node]:
        dependents: dict[Node, list[Node]] = defaultdict(list)
        links = self.linker.links

        def groups(node: Node) -> list[Node]:
            return [other for other, _ in links(node) if isinstance(other, Group)]

        for node in reach(among, groups):
            for other, kind in links(node):
                if kind != CLEANS_UP:
                    dependents[other].append(node)
        return reach(starts, dependents.__getitem__)
