"""Finding out by trials why one test, the *victim*, has failed.

First it runs alone, with only what it is declared to need. If it fails so, it needs an earlier test, or fails
on any worker, or by itself. If it passes, something has harmed it:

- a *polluter* has run before it, without the *cleaner* that follows in the serial order;
- a prerequisite has left its state in another process;
- a test or a fixture has clashed with it at the same moment.

What stays true: a cause has shown itself in a fresh process, and its rules have been tried. If one trial
gives two outcomes, the victim is flaky.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...graph.rules import ISOLATED, RUNS_AFTER
from ...graph.text import some
from . import fixes
from .processes import CALL, TEARDOWN, Pause, Trial
from .suite import Suite, Unit, file_of, flat
from .trials import FlakyError, Span, Trials

NEED, POLLUTED, CLASH = "need", "polluted", "clash"  # these have rules
ITSELF, ON_WORKER, FLAKY, UNKNOWN = "itself", "on worker", "flaky", "unknown"
MOST_SUSPECTS = 6  # that are tried one by one
MOST_POLLUTERS = 8  # of one victim

Shows = Callable[[Sequence[Unit]], bool]


class Sighting(NamedTuple):
    """What was around a victim when it failed. Each list is in the order of the starts."""

    before: Sequence[str] = ()  # in its process
    beside: Mapping[str, float | None] = {}  # how much later each has started; None if it had ended
    elsewhere: Sequence[str] = ()  # ended before it, in other processes
    is_on_worker: bool = True
    trial: Trial | None = None  # with pauses, so that it will show the same again


class Explanation(NamedTuple):
    """The cause of one victim's failure, with the rules that fix it."""

    kind: str
    sentence: str
    command: str = ""  # that shows the failure
    rules: Sequence[str] = ()


def sighting(victim: str, spans: Mapping[str, Span]) -> Sighting:
    """Return which tests ran before a victim in its process, beside it, and earlier elsewhere."""
    own = spans[victim]
    before, ended = [], []
    beside: dict[str, float | None] = {}
    last = {}  # by process; its fixtures were still up, or being torn down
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
            beside[test] = span.start - own.start
        else:
            ended.append(test)
    return Sighting(before, beside | {test: None for test in last.values() if test not in beside}, ended)


def fewest(candidates: Sequence[Unit], shows: Shows) -> Sequence[Unit]:
    """Narrow down candidates that show an effect, until no half of them can be dropped."""
    if len(candidates) < 2:
        return candidates
    early, late = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    for half in (late, early):
        if shows(half):
            return fewest(half, shows)
    early = fewest(early, lambda units: shows([*units, *late]))
    return [*early, *fewest(late, lambda units: shows([*early, *units]))]


def explain(trials: Trials, victim: str, seen: Sighting, *, passes_serially: bool) -> Explanation:
    """Find the cause of one victim's failure.

    `passes_serially` is false where that is not known, and the cause may lie outside the selection.
    """
    while True:
        case = _Case(trials, victim, passes_serially=passes_serially)
        try:
            return case.solve(seen)
        except FlakyError:
            if not case.doubts_forks:
                sentence = (
                    f"{victim} is flaky, or depends on leftover files: one trial has given two outcomes."
                )
                return Explanation(FLAKY, sentence, trials.command(case.alone))
            trials.processes.may_fork = False


class _Case:
    """The search for the cause of one victim's failure."""

    def __init__(self, trials: Trials, victim: str, *, passes_serially: bool) -> None:
        self._trials = trials
        self._victim = victim
        self._passes_serially = passes_serially
        self._results: dict[str, bool] = {}
        self._rules: list[str] = []
        self._suite = self._suite_with([])
        self.alone = self._suite.upstream([victim])
        self.doubts_forks = False

    def solve(self, seen: Sighting) -> Explanation:
        """Return why the victim has failed, by trying each kind of cause in turn."""
        known, alone = self._suite.position, Trial([self.alone])
        if seen.is_on_worker and self._fails(on_worker := alone._replace(workers=1)):
            if not self._fails(alone._replace(is_fresh=True)) and self._fails(on_worker, again=True):
                sentence = f"{self._victim} fails on any xdist worker, even alone, and passes without -n."
                return Explanation(ON_WORKER, sentence, self._trials.command(self.alone, workers=1))
        if self._fails(alone):
            return self._need()
        found = (
            self._pollution([test for test in seen.before if test in known])
            or self._lost_state(seen)
            or self._clash(seen)
            or self._pollution_from_outside([test for test in seen.elsewhere if test in known])
        )
        if found:
            return found
        for _ in range(2):
            self._fails(alone, again=True)
        sentence = f"No cause was found for {self._victim}. It has passed alone, and in every replay."
        return Explanation(UNKNOWN, sentence)

    # Trials

    def _text(self, rules: Sequence[str]) -> str:
        return "\n".join([self._trials.rules, *self._rules, *rules])

    def _suite_with(self, rules: Sequence[str]) -> Suite:
        return self._trials.suite_under(self._text(rules), whole=not self._passes_serially)

    def _fails(self, trial: Trial, *, again: bool = False) -> bool:
        """Return whether the victim goes wrong. A test that hangs or dies on the way is left out."""
        trial = trial._replace(rules=trial.rules or self._trials.rules)
        if repr(trial) in self._results and not again:
            return self._results[repr(trial)]
        log = self._trials.run(trial)
        if self._victim not in log.outcomes and not log.unended.isdisjoint(flat(trial.lanes)):
            lanes = [[test for test in lane if test not in log.unended] for lane in trial.lanes]
            return self._fails(trial._replace(lanes=lanes))
        fails = self._victim not in log.outcomes or self._victim in self._trials.wrong(log)
        if self._results.setdefault(repr(trial), fails) != fails and not trial.pauses:
            raise FlakyError
        return fails

    def _confirm(self, trial: Trial) -> None:
        """Raise FlakyError unless a fresh process gives what a fork has."""
        expected = self._fails(trial)
        if self._fails(trial._replace(is_fresh=True)) != expected:
            self.doubts_forks = self._trials.processes.may_fork and self._fails(trial, again=True) == expected
            raise FlakyError

    def _after(self, units: Sequence[Sequence[str]], suite: Suite | None = None) -> Trial:
        """Return a trial that runs these units and then the victim, in one process.

        It also has the tests that a worker would run between them.
        """
        suite = suite or self._suite
        tests = [
            test
            for test in flat(units)
            if not suite.is_isolated(test) and not suite.is_isolated(self._victim)
        ]
        last = suite.position[self._victim]
        whole = [
            [other for other in suite.unit(unit[0]) if suite.position[other] < last]
            for unit in suite.units(tests)
        ]
        if tests == suite.sorted(tests) and all(suite.position[test] < last for test in tests):
            return Trial([suite.upstream([*flat(whole), self._victim])])
        before = [test for test in suite.lane(tests) if test != self._victim]
        return Trial([list(dict.fromkeys([*before, *suite.upstream([self._victim])]))])

    def _in_another_process(self, units: Sequence[Unit]) -> Trial:
        return Trial([[test for test in self._suite.lane(flat(units)) if test != self._victim], self.alone])

    def _find(self, tests: Sequence[str], shows: Shows) -> Sequence[Unit]:
        """Return the few units that show an effect.

        Those that are known to leave something behind are tried first.
        """
        suite, trials = self._suite, self._trials
        units = suite.units(
            test for test in tests if test not in self.alone and not suite.planned(test).cleanup
        )
        own = [users for users in trials.users(suite).values() if not users.keys().isdisjoint(self.alone)]
        sharing = [unit for unit in units[::-1] if any(not users.keys().isdisjoint(unit) for users in own)]
        changing = [unit for unit in units[::-1] if not trials.changes.keys().isdisjoint(unit)]
        for unit in [*sharing[:MOST_SUSPECTS], *changing[:MOST_SUSPECTS], *units[-1:]]:
            if shows([unit]):
                return [unit]
        return fewest(units, shows) if units and shows(units) else []

    def _named(self, units: Sequence[Unit]) -> str:
        return some(list(dict.fromkeys(fixes.name_of(self._suite, unit[-1]) for unit in units)), 3)

    def _is_fixed_by(self, rules: Sequence[str], units: Sequence[Unit] = ()) -> bool:
        suite = self._suite_with(rules)
        return len(suite.errors) == len(self._suite.errors) and not self._fails(self._after(units, suite))

    # Causes

    def _need(self) -> Explanation:
        """Explain a victim that fails alone, by finding the earlier tests that it needs."""
        suite, victim, alone = self._suite, self._victim, Trial([self.alone])
        self._confirm(alone)
        earlier = suite.tests[: suite.position[victim]]
        needed = self._find(earlier, lambda units: not self._fails(self._after(units)))
        command = self._trials.command(self.alone)
        if not needed:
            if self._passes_serially:
                raise FlakyError  # the very order that gave one outcome now gives the other
            return Explanation(ITSELF, f"{victim} fails by itself, and after the earlier tests too.", command)
        in_memory = self._fails(self._in_another_process(needed))
        if not in_memory and not self._trials.processes.reset_command and not self._leave_a_trace(needed):
            self._fails(alone, again=True)  # chance would look the same
        rules = fixes.for_order(suite, flat(needed), victim, in_memory=in_memory)
        if not in_memory:  # it may clean up after an earlier user of the same thing
            rules += self._after_earlier_user(needed[0][0])
        where = "the same process" if in_memory else "any process"
        sentence = f"{victim} fails unless it runs after {self._named(needed)}, in {where}."
        return Explanation(NEED, sentence, command, rules if self._is_fixed_by(rules) else ())

    def _leave_a_trace(self, units: Sequence[Unit]) -> bool:
        return any(
            not users.keys().isdisjoint(flat(units)) for users in self._trials.users(self._suite).values()
        )

    def _after_earlier_user(self, test: str) -> list[str]:
        """Return the rules that put a test after the last earlier user of its files or ports."""
        suite = self._suite
        sharing = [
            one for one in self._trials.users(suite).values() if not one.keys().isdisjoint(suite.unit(test))
        ]
        earlier = [
            one
            for one in suite.sorted(flat(map(list, sharing)))
            if suite.position[one] < suite.position[test]
        ]
        return fixes.for_order(suite, earlier[-1:], test, in_memory=False)

    def _pollution(self, before: Sequence[str]) -> Explanation | None:
        """Find and fix one polluter after another, until the victim passes after all these tests."""
        sentences: list[str] = []
        command = ""
        while before and len(sentences) < MOST_POLLUTERS and self._fails(self._after([before])):
            if self._stays_broken():
                return self._need()
            polluters = self._find(before, lambda units: self._fails(self._after(units)))
            if not polluters:
                break
            self._confirm(self._after(polluters))
            command = command or self._trials.command(*self._after(polluters).lanes)
            sentence, rules = self._fix_pollution(polluters)
            sentences.append(sentence)
            if not rules:
                return Explanation(POLLUTED, " ".join(sentences), command)
            self._rules += rules
            self._suite = self._suite_with([])
            self.alone = self._suite.upstream([self._victim])
            before = [test for test in before if test not in flat(polluters)]
        return Explanation(POLLUTED, " ".join(sentences), command, self._rules) if sentences else None

    def _stays_broken(self) -> bool:
        """Return whether a trial has left something behind that makes the victim fail alone too."""
        self._results = {key: fails for key, fails in self._results.items() if fails}
        return self._fails(Trial([self.alone]))

    def _fix_pollution(self, polluters: Sequence[Unit]) -> tuple[str, list[str]]:
        """Return a sentence on these polluters, and the first rules that prove to fix it."""
        suite, victim, polluter = self._suite, self._victim, polluters[-1][-1]
        sentence = f"{victim} fails after {self._named(polluters)}"
        in_memory = not self._fails(self._in_another_process(polluters))
        if suite.position[polluter] > suite.position[victim]:
            sentence += ", which comes later in the serial order"
        between = suite.tests[suite.position[polluter] + 1 : suite.position[victim]]

        def fix_by_cleaner(tests: Sequence[str]) -> tuple[str, list[str]] | None:
            cleaners = self._find(tests, lambda units: not self._fails(self._after([*polluters, *units])))
            if not cleaners:
                return None
            rules = fixes.for_order(suite, [polluter], cleaners[-1][-1], in_memory=in_memory)
            if not in_memory:
                rules += fixes.for_order(suite, flat(cleaners), victim, in_memory=False)
            rules = list(dict.fromkeys(rules))
            text = f"{sentence}, unless {self._named(cleaners)} has run too."
            return text, rules if self._is_fixed_by(rules, polluters) else []

        # A worker only moves forward, so one that must run the cleaner too does that before any victim.
        if fixed := fix_by_cleaner([test for test in between if file_of(test) == file_of(polluter)]):
            return fixed
        isolation = [f"{fixes.name_of(suite, polluter)} {ISOLATED}"]
        if (
            in_memory
            and suite.upstream([polluter]) == polluters[-1]
            and self._is_fixed_by(isolation, polluters)
        ):
            return f"{sentence}.", isolation
        if fixed := fix_by_cleaner(between):
            return fixed
        rules = [f"{fixes.name_of(suite, polluter)} {RUNS_AFTER} {fixes.name_of(suite, victim)}"]
        return f"{sentence}.", rules if self._is_fixed_by(rules) else []

    def _pollution_from_outside(self, ended: Sequence[str]) -> Explanation | None:
        """Look for a polluter among the tests of other processes.

        It may come later in the serial order than the victim.
        """
        polluters = self._find(ended, lambda units: self._fails(self._in_another_process(units)))
        if not polluters:
            return None
        sentence, rules = self._fix_pollution(polluters)
        return Explanation(
            POLLUTED, sentence, self._trials.command(*self._in_another_process(polluters).lanes), rules
        )

    def _lost_state(self, seen: Sighting) -> Explanation | None:
        """Explain a victim that fails when its prerequisite has run in another process."""
        suite, victim = self._suite, self._victim
        apart = [test for test in self.alone if test in seen.elsewhere and test not in suite.unit(victim)]
        for unit in suite.units(apart)[::-1][:MOST_SUSPECTS]:
            # Isolating either parts them, unless that would cut a tie. If both would, it cannot be tried.
            ways = [[f"{fixes.name_of(suite, test)} {ISOLATED}" for test in own] for own in (unit, [victim])]
            way = next((way for way in ways if len(self._suite_with(way).errors) == len(suite.errors)), None)
            if way is None or self._fails(Trial([self.alone], workers=1, rules=self._text(way))):
                rules = fixes.for_order(suite, unit, victim, in_memory=True)
                sentence = f"{victim} fails in another process than its prerequisite {self._named([unit])}."
                return Explanation(NEED, sentence, rules=rules if self._is_fixed_by(rules) else ())
        return None

    def _clash(self, seen: Sighting) -> Explanation | None:
        """Explain a victim that fails only while another test runs at the same time."""
        suite, victim = self._suite, self._victim
        own = [users for users in self._trials.users(suite).values() if victim in users]

        def likelihood(test: str) -> tuple[bool, bool]:
            has_common_fixture = not suite.fixtures[test].keys().isdisjoint(suite.fixtures[victim])
            return any(test in users for users in own), has_common_fixture

        others = [test for test in seen.beside if test in suite.position and test not in self.alone]
        for other in sorted(others, key=likelihood, reverse=True)[:MOST_SUSPECTS]:
            lane = [test for test in suite.upstream([other]) if test != victim]
            shown = (
                [seen.trial]
                if seen.trial
                else filter(self._fails, _overlaps(self.alone, lane, seen.beside[other]))
            )
            if any(self._fails(trial._replace(is_fresh=True)) for trial in shown):
                if self._fails(Trial([lane, self.alone])):
                    return None  # it takes no overlap, so a lock would not help
                rules, thing = fixes.for_clash(self._trials, suite, victim, other)
                sentence = f"{victim} and {other} clash when they run at the same time"
                command = self._trials.command(suite.sorted([*self.alone, *lane]), workers=2)
                sentence += f", over {thing}." if thing else "."
                return Explanation(CLASH, sentence, command, rules if self._is_fixed_by(rules) else ())
        return None


def _overlaps(own: Sequence[str], other: Sequence[str], lag: float | None) -> list[Trial]:
    """Return trials in which the last tests of two lanes overlap.

    They do so as they were seen to, and each in the middle of the other.
    """
    trials = [Trial([own, other], pauses=[Pause(own[-1], CALL)])]
    if lag is not None:
        pauses = [Pause(own[-1], CALL, max(0.0, -lag)), Pause(other[-1], CALL, max(0.0, lag))]
        trials.insert(0, Trial([own, other], pauses=pauses))
    return [*trials, Trial([other, own], pauses=[Pause(other[-1], TEARDOWN)])]
