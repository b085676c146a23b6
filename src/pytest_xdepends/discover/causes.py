"""Finding out by experiment why one test, the *victim*, has failed.

First it runs with nothing but what it is declared to need. If it fails so, it needs an earlier test, a
*provider*, or else it fails by itself. If it passes, something has harmed it:

- a prerequisite has left its state in another process;
- a *spoiler* has run before it, without the *tidier* that follows in the serial order, or in that order too;
- a test or a fixture has clashed with it at the same moment.

If one experiment gives two outcomes, it is flaky. The likely tests are tried first, and a search among
the rest runs each about once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..core.text import some
from . import search
from .cures import Cures
from .experiments import Experiments, FlakyError
from .processes import MEETING, SCHEDULED, RunLog, Span
from .suite import Suite, file_of

ITSELF, NEED, SPOILT, CLASH, FLAKY, UNKNOWN = "itself", "need", "spoilt", "clash", "flaky", "unknown"
MOST_NEIGHBOURS = 4  # to try, of the tests that ran beside a victim
LAST_CHANCES = 6  # tests' worth of tries in which a victim that nothing explains may yet prove flaky


class Sighting(NamedTuple):
    """What was around a victim when it failed. Each list is in the order of the starts."""

    before: Sequence[str] = ()  # in its process
    beside: Sequence[str] = ()  # running, or the last one of a process that still had its fixtures up
    elsewhere: Sequence[str] = ()  # ended before it, in other processes


class Explanation(NamedTuple):
    kind: str
    victim: str
    sentence: str
    commands: Sequence[str] = ()  # that show the failure, one after the other
    rules: Sequence[str] = ()
    culprits: Sequence[str] = ()


def sighting(victim: str, spans: Mapping[str, Span]) -> Sighting:
    own = spans[victim]
    before, running, ended = [], [], []
    last = {}  # by process
    for test in sorted(spans, key=spans.__getitem__):
        span = spans[test]
        if test == victim or span.start > own.end:
            continue
        if span.process == own.process:
            if span.start <= own.start:
                before.append(test)
            continue
        last[span.process] = test
        if span.end >= own.start:
            running.append(test)
        else:
            ended.append(test)
    running.sort(key=lambda test: spans[test].end - spans[test].start, reverse=True)
    beside = list(dict.fromkeys([*running, *last.values()]))
    return Sighting(before, beside, elsewhere=ended)


def sighting_in(victim: str, run: RunLog) -> Sighting:
    return sighting(victim, run.spans)


class Causes:
    def __init__(self, experiments: Experiments, cures: Cures) -> None:
        self._experiments = experiments
        self._cures = cures
        self.known: list[Explanation] = []

    def is_after_known_spoiler(self, seen: Sighting, since: int = 0) -> bool:
        """Whether a victim has run after tests that have spoilt another, and so most likely this one.

        Only the explanations from the number `since` on count, and only those with a cure.
        """
        for explanation in self.known[since:]:
            if explanation.kind == SPOILT and explanation.rules:
                if set(explanation.culprits) <= set(seen.before):
                    return True
        return False

    def explain(self, victim: str, seen: Sighting, *, passes_serially: bool) -> Explanation:
        """`passes_serially` is false where that is not known."""
        experiments = self._experiments
        suite = experiments.selection if passes_serially else experiments.whole
        case = _Case(experiments, self._cures, suite, victim, self.known, passes_serially=passes_serially)
        try:
            known_tests = [[test for test in tests if test in suite.position] for tests in seen]
            explanation = case.solve(Sighting(*known_tests))
        except FlakyError:
            sentence = (
                f"{victim} is flaky, or depends on leftover files: one experiment has given two outcomes."
            )
            explanation = Explanation(FLAKY, victim, sentence, [experiments.command(case.base)])
        self.known.append(explanation)
        return explanation


class _Case:
    def __init__(
        self,
        experiments: Experiments,
        cures: Cures,
        suite: Suite,
        victim: str,
        known: Sequence[Explanation],
        *,
        passes_serially: bool,
    ) -> None:
        self.base = suite.with_needs(victim)
        self._experiments = experiments
        self._cures = cures
        self._suite = suite
        self._victim = victim
        self._known = known
        self._passes_serially = passes_serially
        base = set(self.base)
        self._earlier = [test for test in suite.tests[: suite.position[victim]] if test not in base]

    def solve(self, seen: Sighting) -> Explanation:
        if self._experiments.fails(self._victim, [self.base], times=2):
            return self._need()
        before = [test for test in seen.before if test not in self.base and not self._suite.is_isolated(test)]
        trials: list[Callable[[], Explanation | None]] = [
            lambda: self._lost_state(seen),
            lambda: self._spoilt(self._likely(before, SPOILT, self._spoils)),
            lambda: self._clash(seen.beside),
            lambda: self._spoilt(self._among(before, self._spoils)),
            lambda: self._spoilt_from_outside(seen.elsewhere),
        ]
        for trial in trials:
            if explanation := trial():
                return explanation
        self._experiments.fails(self._victim, [self.base], times=max(2, LAST_CHANCES // len(self.base)))
        sentence = (
            f"{self._victim} has passed in every experiment, each with what it is declared to need."
            " It fails only seldom, or only in a selection that lacks those tests."
        )
        return Explanation(UNKNOWN, self._victim, sentence)

    # Experiments

    def _with(self, tests: Sequence[str]) -> list[str]:
        return self._suite.with_needs(*tests, self._victim)

    def _helps(self, tests: Sequence[str]) -> bool:
        return not self._spoils(tests)

    def _spoils(self, tests: Sequence[str]) -> bool:
        """With the rest of their units up to the victim, as on a worker."""
        last = self._suite.position[self._victim]
        units = [
            other for test in tests for other in self._suite.unit(test) if self._suite.position[other] < last
        ]
        return self._experiments.fails(self._victim, [self._with(units)])

    def _spoils_from_outside(self, tests: Sequence[str]) -> bool:
        others = [test for test in self._suite.with_needs(*tests) if test != self._victim]
        return self._experiments.fails(self._victim, [others, self.base])

    def _confirm(self, tests: Sequence[str]) -> None:
        """Chance could fake one result."""
        if len(self._with(tests)) <= LAST_CHANCES:
            self._experiments.fails(self._victim, [self._with(tests)], times=2)

    # Searches

    def _likely(self, candidates: Sequence[str], kind: str, shows: search.Shows) -> Sequence[str]:
        """The causes that are known already, and the first and last test of the victim's own file."""
        for explanation in self._known:
            culprits = explanation.culprits
            if explanation.kind == kind and culprits and set(culprits) <= set(candidates) and shows(culprits):
                return culprits
        near = [test for test in candidates if file_of(test) == file_of(self._victim)]
        return search.at_an_end(near or candidates[-1:], shows) or ()

    def _among(self, candidates: Sequence[str], shows: search.Shows) -> Sequence[str]:
        near = [test for test in candidates if file_of(test) == file_of(self._victim)]
        far = [test for test in candidates if file_of(test) != file_of(self._victim)]
        if found := search.single(near, shows):
            return found
        if len(near) > 1 and shows(near):
            return self._fewest(near, shows)
        if found := search.single(far, shows):
            return found
        if far and len(candidates) > 1 and shows(candidates):
            return self._fewest(candidates, shows)
        return ()

    def _fewest(self, tests: Sequence[str], shows: search.Shows) -> Sequence[str]:
        """Within a file that is to run in order, it does not matter which they are."""
        if shows == self._helps and self._cures.container(self._suite, [self._victim, *tests]):
            return tests
        return search.fewest(tests, shows)

    # Causes

    def _need(self) -> Explanation:
        experiments, victim = self._experiments, self._victim
        providers = self._likely(self._earlier, NEED, self._helps) or self._among(self._earlier, self._helps)
        shown_by = [experiments.command(self.base)]
        if not providers:
            if self._passes_serially:
                raise FlakyError  # the very order that gave one outcome now gives the other
            return Explanation(
                ITSELF, victim, f"{victim} fails by itself, and after the earlier tests too.", shown_by
            )
        self._confirm(providers)
        in_memory = True
        sentence = f"{victim} fails without {some(providers, 3)}."
        if not self._cures.container(self._suite, [victim, *providers]):
            in_memory = self._spoils_from_outside(providers)
            where = "the same process" if in_memory else "any process"
            sentence = f"{victim} fails unless {some(providers, 3)} has run before it, in {where}."
        rules = self._cures.for_need(self._suite, victim, providers, in_memory=in_memory)
        return Explanation(NEED, victim, sentence, commands=shown_by, rules=rules, culprits=providers)

    def _lost_state(self, seen: Sighting) -> Explanation | None:
        experiments, victim = self._experiments, self._victim
        own = set(self._suite.unit(victim))
        apart = [test for test in self.base if test not in own and test not in seen.before]

        def fails_without(tests: Sequence[str]) -> bool:
            lane = {other for test in tests for other in self._suite.unit(test)}
            moved = [test for test in self.base if test in lane]
            rest = [test for test in self.base if test not in lane]
            return experiments.fails(victim, [moved, rest], SCHEDULED)

        if not apart or not fails_without(apart):
            return None
        needed = search.at_an_end(apart, fails_without) or search.fewest(apart, fails_without)
        commands = [
            experiments.command(needed, "-n0", "--depends-save=first.json"),
            experiments.command([victim], "-n0", "--depends-resume=first.json"),
        ]
        sentence = f"{victim} fails in another process than its prerequisite {some(needed, 3)}."
        return Explanation(
            NEED,
            victim,
            sentence,
            commands=commands,
            rules=self._cures.for_lost_state(self._suite, victim, needed),
        )

    def _spoilt(self, spoilers: Sequence[str]) -> Explanation | None:
        if not spoilers:
            return None
        experiments, suite, victim = self._experiments, self._suite, self._victim
        self._confirm(spoilers)
        in_memory = not self._spoils_from_outside(spoilers)
        tidiers, is_serial_fault = self._tidiers(spoilers)
        cure = self._cures.for_spoiler_in_memory if in_memory else self._cures.for_spoiler_outside
        sentence = f"{victim} fails after {some(spoilers, 3)}"
        if tidiers:
            sentence += f", unless {some(tidiers, 3)} has run too."
        elif is_serial_fault:
            sentence += ", in the serial order too."
        else:
            sentence += ", unless tests of other files tidy up."
        if not in_memory and tidiers:
            experiments.fails(victim, [self._with([*spoilers, *tidiers])], times=2)  # to leave nothing spoilt
        commands = [experiments.command(self._with(spoilers))]
        return Explanation(
            SPOILT,
            victim,
            sentence,
            commands=commands,
            rules=cure(suite, victim, spoilers, tidiers),
            culprits=spoilers,
        )

    def _tidiers(self, spoilers: Sequence[str]) -> tuple[Sequence[str], bool]:
        """Those in the spoiler's file that undo or prevent the harm, and whether no test at all does."""
        place = self._suite.position[spoilers[-1]]
        between = [test for test in self._earlier if self._suite.position[test] > place]
        own = [
            test for test in self._earlier if file_of(test) == file_of(spoilers[-1]) and test not in spoilers
        ]
        near = sorted(own, key=lambda test: self._suite.position[test] < place)  # the later ones first

        def tidies(tests: Sequence[str]) -> bool:
            return self._helps([*spoilers, *tests])

        if found := search.at_an_end(near[::-1], tidies):
            return found, False
        if not self._passes_serially and not tidies([*own, *between]):
            return (), True
        if len(near) > 2 and tidies(near):
            return self._suite.sorted(search.fewest(near, tidies)), False
        return (), False

    def _spoilt_from_outside(self, ended: Sequence[str]) -> Explanation | None:
        """By a test of another process, which may well be a later one."""
        experiments, suite, victim = self._experiments, self._suite, self._victim
        candidates = [test for test in ended if test not in self.base and not suite.is_cleanup(test)]
        sharing = [test for test in candidates if experiments.common_resources([victim], [test])]
        shows = self._spoils_from_outside
        spoilers = search.single(sharing, shows) or ()
        if not spoilers and candidates and shows(candidates):
            spoilers = search.fewest(candidates, shows)
        if not spoilers:
            return None
        spoilers = suite.sorted(spoilers)
        tidiers: Sequence[str] = ()
        if suite.position[spoilers[-1]] < suite.position[victim]:
            tidiers, _ = self._tidiers(spoilers)
        commands = [experiments.command(suite.with_needs(*spoilers)), experiments.command(self.base)]
        sentence = f"{victim} fails after {some(spoilers, 3)}, even in another process."
        rules = self._cures.for_spoiler_outside(suite, victim, spoilers, tidiers)
        return Explanation(SPOILT, victim, sentence, commands=commands, rules=rules, culprits=spoilers)

    def _clash(self, beside: Sequence[str]) -> Explanation | None:
        suite, victim = self._suite, self._victim

        def likelihood(test: str) -> tuple[bool, bool]:
            shares_a_fixture = not suite.fixtures[test].keys().isdisjoint(suite.fixtures[victim])
            return bool(self._experiments.common_resources([victim], [test])), shares_a_fixture

        for other in sorted(beside, key=likelihood, reverse=True)[:MOST_NEIGHBOURS]:
            lanes = [self.base, [test for test in suite.with_needs(other) if test != victim]]
            if self._experiments.fails(victim, lanes, MEETING):
                return clash(self._experiments, self._cures, suite, lanes)
        # A race may not happen again on demand, so it is enough that both have used one file.
        for other in beside:
            if likelihood(other)[0] and not suite.are_kept_apart(victim, other):
                return clash(self._experiments, self._cures, suite, [self.base, suite.with_needs(other)])
        return None


def clash(
    experiments: Experiments, cures: Cures, suite: Suite, lanes: Sequence[Sequence[str]]
) -> Explanation:
    """The last tests of two lanes have clashed."""
    victim, other = lanes[0][-1], lanes[1][-1]
    rules, resource = cures.for_clash(suite, *lanes)
    over = f", over {resource}" if resource else ""
    sentence = f"{victim} and {other} clash when they run at the same time{over}."
    command = experiments.command(suite.sorted([*lanes[0], *lanes[1]]), "-n2")
    return Explanation(CLASH, victim, sentence, commands=[command], rules=rules, culprits=[other])
