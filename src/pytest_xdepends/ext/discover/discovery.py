"""`--depends-discover` and `--depends-check`: trying a suite in the ways that a parallel run could break it.

Sampling cannot show that tests are independent. So discovery starts from rules that are safe, and loosens
them only where that saves time:

1. It runs the suite serially, for the outcomes that every other run must match, and keeps each file in order.
2. It locks what two files write, and orders the files that read it.
3. It runs each file alone, which finds the needs across files.
4. It runs the suite without the files that clean up after others, and in random splits, which finds
polluters.
5. It runs the users of a server or a fixture in the middle of each other, which finds clashes.
6. It frees a file that would limit the speed-up, if its tests pass alone, backwards and in random splits.
7. It runs the suite on workers, until two runs in a row give the serial outcomes.

Whatever differs on the way is explained, and its rules hold from then on. A check takes the suite's rules as
they are, and does steps 2 to 5 with the tests that those leave free.
"""

from __future__ import annotations

import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from heapq import heapreplace
from itertools import product

import pytest

from ...graph.rules import ANY_ORDER, IN_ORDER
from ...graph.text import bare, count, some
from . import fixes
from .causes import CLASH, FLAKY, NEED, ON_WORKER, UNKNOWN, Explanation, Sighting, explain, sighting
from .file_watch import CONNECTS, READS, WRITES
from .fixes import has_rule, quoted
from .processes import CALL, TEARDOWN, Pause, Trial, TrialError
from .suite import Suite, Unit, file_of, flat
from .trials import FAILED, Log, Trials, as_time

ALL_IN_ORDER = f". {IN_ORDER}"
MOST_SPLITS, LEAST_SPLITS_OF_A_FILE, MOST_PAUSES, MOST_RUNS = 12, 4, 24, 10
MOST_CHANGERS = 3  # of a variable that is never restored; with more it is taken for a counter
WORTH_A_SPLIT, LEAST_GAIN = 1.1, 0.25  # times the least possible span, and seconds


class Discovery:
    """Runs the steps of a discovery or a check, and collects the rules that they find."""

    def __init__(self, trials: Trials, workers: int, report: Callable[[Explanation], None]) -> None:
        """`report` is given each finding, once its rules hold."""
        self.failing: list[str] = []  # in the serial run
        self.flaky: list[str] = []
        self.incurable: dict[str, str] = {}  # by test function: a sentence
        # The workers of the runs that have matched since the last that has not.
        self.passed_on: list[int] = []
        self.serial_seconds = 0.0
        self._trials = trials
        self._workers = workers
        self._report = report
        self._random = random.Random(0)
        self._session_seconds = 0.0  # that each process spends on session fixtures
        self._unexplained: Counter[str] = Counter()
        self._freed: list[str] = []  # the rules that exempt a file, until they are reported

    @property
    def _suite(self) -> Suite:
        return self._trials.selection

    def discover(self) -> None:
        """Find the rules that the suite needs, and report each one."""
        self._drop_stale_rules()
        self._run_serially()
        self._keep_files_in_order()
        self._provoke()
        self._free_long_files()
        self._run_on_workers()
        for rule in self._freed:
            self._report(
                Explanation("", "Its tests have passed alone, backwards and in random splits.", rules=[rule])
            )

    def check(self) -> None:
        """Report each undeclared dependency that the trials show."""
        serial = self._run_serially()
        seen: set[str] = set()
        for victim in self.failing:
            if bare(victim) not in seen:
                before = Sighting(sighting(victim, serial.spans).before, is_on_worker=False)
                found = explain(self._trials, victim, before, passes_serially=False)
                if not seen.issuperset(found.rules or [victim]):
                    self._report(found)
                seen.update([bare(victim), *found.rules])
        self._provoke()
        if any(self._suite.plan.edges):  # only a worker can lack what a prerequisite has left
            self._run_on_workers()

    def _provoke(self) -> None:
        """Run each kind of trial that can bring an undeclared dependency out."""
        self._protect_resources()
        self._run_units_alone()
        self._run_without_cleaners()
        self._interrupt_users()
        self._run_splits()

    # Findings

    def _add(self, found: Explanation) -> bool:
        """Let the new rules of a finding hold. False if it has none, or the planner refuses them."""
        trials = self._trials
        rules = [rule for rule in dict.fromkeys(found.rules) if not has_rule(trials.rules, rule)]
        text = "\n".join([trials.rules, *rules])
        if not rules or len(trials.suite_under(text).errors) > len(self._suite.errors):
            return False
        trials.rules = text
        self._report(found._replace(rules=rules))
        return True

    def _victims(self, log: Log) -> list[str]:
        """Return the tests that went wrong in a trial, other than blocked and known ones."""
        known = {*self.failing, *self.flaky}
        wrong = {test for test in self._trials.wrong(log) if test not in known}
        return [
            test
            for test in self._suite.sorted(wrong)
            if bare(test) not in self.incurable
            and (log.outcomes[test] == FAILED or wrong.isdisjoint(self._suite.upstream([test])[:-1]))
        ]

    def _try(self, make: Callable[[], Trial]) -> None:
        """Run a trial and fix what goes wrong.

        It is repeated under the new rules, since one fault can hide another.
        """
        rules = None
        while rules != self._trials.rules:
            rules, trial = self._trials.rules, make()
            if trial.lanes:
                self._fix(self._trials.run(trial._replace(rules=rules), is_journaled=True))

    def _fix(self, log: Log) -> None:
        """Explain the victims of a trial until one gets a rule, which may well fix the others."""
        tried = set()
        for victim in self._victims(log):
            if bare(victim) in tried:
                continue
            tried.add(bare(victim))
            seen = sighting(victim, log.spans)._replace(is_on_worker=bool(log.trial.workers))
            if log.trial.pauses:
                paused, others = log.trial.lanes
                beside = others[::-1] if victim in paused else [log.trial.pauses[0].test]
                seen = seen._replace(beside=dict.fromkeys(beside), trial=log.trial)
            found = explain(self._trials, victim, seen, passes_serially=True)
            if found.kind == UNKNOWN and self._unexplained[bare(victim)] and seen.beside:
                # A race may not happen on demand, but it has now happened twice.
                rules, thing = fixes.for_clash(self._trials, self._suite, victim, next(iter(seen.beside)))
                sentence = f"{victim} has failed twice beside other users of {thing or 'something unseen'}."
                found = Explanation(CLASH, sentence, rules=rules)
            if self._add(found):
                return
            if found.kind == FLAKY:
                self.flaky.append(victim)
            elif found.kind == UNKNOWN and self._unexplained[bare(victim)] < 2:
                self._unexplained[bare(victim)] += 1
            else:
                cases = len(self._suite.members[bare(victim)]) if found.kind == ON_WORKER else 1
                self.incurable[bare(victim)] = found.sentence
                if cases > 1:
                    self.incurable[bare(victim)] += f" It has {cases} cases."

    # Steps 1 and 2

    def _drop_stale_rules(self) -> None:
        """Leave the user's rules that match no test out of the trials."""
        lines = self._trials.rules.splitlines()
        for error in self._suite.errors:
            for number in re.findall(r"[/\\]rules:(\d+): .* matches no test", error):
                if lines[int(number) - 1]:
                    self._trials.say(f"  Ignored, since it matches no test: {lines[int(number) - 1]}")
                    lines[int(number) - 1] = ""
        self._trials.rules = "\n".join(lines)

    def _run_serially(self) -> Log:
        """Run the suite without workers, to learn its expected outcomes and its times."""
        trials = self._trials
        trials.step(f"running {count(len(self._suite.tests), 'test')} serially")
        log = trials.run(Trial(rules=trials.rules, is_fresh=True), is_journaled=True)
        if log.code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or log.unended or not log.spans:
            raise TrialError(f"the serial run must get through its tests. It ended like this:\n{log.output}")
        trials.expected = dict(log.outcomes)
        trials.processes.slowest = max(end - start for start, end, _ in log.spans.values())
        self._session_seconds = sum(log.session_seconds.values())
        trials.processes.startup_seconds = max(
            0.0, log.seconds - sum(trials.seconds.values()) - self._session_seconds
        )
        self.serial_seconds = log.seconds
        self.failing = [test for test, outcome in log.outcomes.items() if outcome == FAILED]
        trials.say(f"  That took {as_time(log.seconds)}. Expect about {as_time(5 * log.seconds + 6)} more.")
        return log

    def _keep_files_in_order(self) -> None:
        """Add the rule that keeps every file in order."""
        sentence = "To be safe, each file runs in its written order, on one worker."
        suite = self._trials.suite_under(f"{self._trials.rules}\n{ALL_IN_ORDER}")
        # A file holds all the locks of its tests at once, which two that span stages cannot both do.
        refused = {
            file_of(one.id)
            for one in suite.plan.tests
            if one.block and not self._suite.planned(one.pytest_id).block
        }
        self._add(
            Explanation(
                "", sentence, rules=[ALL_IN_ORDER, *(f"{quoted(one)} {ANY_ORDER}" for one in sorted(refused))]
            )
        )

    def _contested(self, suite: Suite) -> dict[str, dict[str, int]]:
        """Return the resources that one unit writes and another uses, with their users."""
        found = {}
        for resource, users in self._trials.users(suite).items():
            if any(use & WRITES for use in users.values()) and len(suite.units(users)) > 1:
                found[resource] = {test: users[test] for test in suite.sorted(users)}
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))

    def _protect_resources(self) -> None:
        """Add rules for the files and ports that one test writes and another uses."""
        trials, suite = self._trials, self._suite
        contested = self._contested(suite)
        contested = {
            name: own for name, own in contested.items() if not suite.are_kept_apart(suite.units(own))
        }
        if not contested:
            return
        trials.step("looking at the files and ports that tests have in common")
        # A path that is another on a worker, as with its id or a random part, is no common one.
        samples = {next(test for test, use in users.items() if use & WRITES) for users in contested.values()}
        log = trials.run(Trial([suite.upstream(samples)], workers=1, rules=trials.rules))
        again = {name for by_fixture in log.uses.values() for uses in by_fixture.values() for name in uses}
        for resource, users in contested.items():
            is_unseen = log.uses.keys().isdisjoint(users)
            if is_unseen or any(name == resource or name.startswith(resource + os.sep) for name in again):
                self._protect(resource, users)

    def _protect(self, resource: str, users: Mapping[str, int]) -> None:
        """Let its readers wait for the writer before them, and lock it if there is a later writer too."""
        name, units = fixes.shown(self._trials, resource), self._suite.units(users)
        writers = [unit for unit in units if any(users[test] & WRITES for test in unit)]
        readers: dict[str, list[str]] = defaultdict(list)  # by the writer before them
        writer = ""
        for unit in units:
            if unit in writers:
                writer = unit[-1]
            elif writer and users[unit[0]] & READS and not self._suite.waits_for(unit[0], writer):
                readers[writer] += unit
        for writer, tests in readers.items():
            sentence = f"{some(tests, 1)} reads {name}, which {writer} writes."
            self._add(Explanation(NEED, sentence, rules=fixes.for_readers(self._suite, tests, writer)))
        if writers != units[:1] and not self._suite.are_kept_apart(self._suite.units(users)):
            sentence = f"{name} is written by {some([unit[0] for unit in writers], 2)}, and used by others."
            self._add(
                Explanation(
                    CLASH, sentence, rules=fixes.for_resource(self._trials, self._suite, resource, users)
                )
            )

    # Steps 3 to 5

    def _units(self) -> list[Unit]:
        suite = self._suite
        return suite.units(test for test in suite.tests if not suite.planned(test).cleanup)

    def _lanes(self, groups: Sequence[Sequence[str]], suite: Suite | None = None) -> Trial:
        """Return a trial for these groups of tests.

        A process for each group. They run side by side only if nothing suggests that they could clash.
        """
        suite = suite or self._suite
        lanes = [suite.lane(group) for group in groups if group]
        shared = [users for users in self._trials.users(suite).values() if len(suite.units(users)) > 1]
        may_clash = (
            shared or suite.plan.holders or suite.plan.services or len(flat(lanes)) > len(set(flat(lanes)))
        )
        return Trial(lanes, at_once=1 if may_clash or self._trials.processes.reset_command else self._workers)

    def _try_each(self, groups: Sequence[Sequence[str]]) -> None:
        """Run each group of tests in a process of its own, and fix what goes wrong."""
        if not self._trials.processes.reset_command:
            self._try(lambda: self._lanes(groups))
            return
        for group in groups:
            self._try(partial(self._lanes, [group]))

    def _most_processes(self) -> int:
        """Return how many can be started in about the time of a serial run."""
        processes = self._trials.processes
        each = self._session_seconds + (0.03 if processes.may_fork else processes.startup_seconds)
        return max(1, int((self.serial_seconds + 2) / each))

    def _run_units_alone(self) -> None:
        """Run each file or unit without the others, to find what it needs from them."""
        units, most = self._units(), self._most_processes()
        if len(units) < 2:
            return
        self._trials.step(f"running each of {len(units)} files or groups of tests alone")
        if len(units) > most:
            # Backwards, each runs before all that it could need. Only those that fail so get a process.
            groups = [flat(units[start::most][::-1]) for start in range(most)]
            log = self._trials.run(self._lanes(groups)._replace(rules=self._trials.rules), is_journaled=True)
            victims = set(self._victims(log))
            units = [unit for unit in units if not victims.isdisjoint(unit) or unit[-1] not in log.outcomes]
        self._try_each(units)

    def _cleaners(self, units: Sequence[Unit]) -> list[Unit]:
        """Return the units that changed a variable which an earlier unit had left changed."""
        changers: dict[str, list[tuple[Unit, int, int]]] = defaultdict(list)
        for unit in units:
            net: dict[str, tuple[int, int]] = {}
            for test in unit:
                for name, (old, new) in self._trials.changes.get(test, {}).items():
                    net[name] = net.get(name, (old, new))[0], new
            for name, (old, new) in net.items():
                if old != new:
                    changers[name].append((unit, old, new))
        cleaners = []
        for own in changers.values():
            for number, (unit, _, new) in enumerate(own):
                is_restored = any(new == old for _, old, _ in own[:number])
                if number and (is_restored or len(own) <= MOST_CHANGERS) and unit not in cleaners:
                    cleaners.append(unit)
        return cleaners

    def _run_without_cleaners(self) -> None:
        """Run the suite without the tests that clean up after others.

        A cleaner may be a victim too, so every other one is also left out, if there is time.
        """
        units = self._units()
        cleaners = self._cleaners(units)
        if cleaners:
            self._trials.step("running the suite without the tests that clean up after others")
        for number, left_out in enumerate([cleaners, cleaners[::2], cleaners[1::2]][: 2 * len(cleaners) - 1]):
            if left_out and (number == 0 or self._has_time(3)):
                self._try_on_workers([flat(unit for unit in units if unit not in left_out)])

    def _try_on_workers(self, groups: Sequence[Sequence[str]]) -> None:
        self._try(lambda: self._lanes(list(map(self._on_one_worker, groups))))

    def _on_one_worker(self, tests: Sequence[str]) -> list[str]:
        """Return what a worker that takes these tests runs, under the present rules."""
        suite = self._suite
        units = suite.units(test for test in tests if not suite.is_isolated(test))
        return suite.sorted(flat(suite.unit(unit[0]) for unit in units))

    def _has_time(self, serial_runs: float) -> bool:
        """Return whether the search so far has taken less than this many serial runs, and a few seconds."""
        return self._trials.elapsed < serial_runs * (self.serial_seconds + 1)

    def _interrupt_users(self) -> None:
        """Pause one user of a server or fixture while others run, to find clashes."""
        for number, (paused, others, pause) in enumerate(self._interruptions()):
            if number == MOST_PAUSES or (number > 1 and not self._has_time(3)):
                return
            if number == 0:
                self._trials.step("running the users of a server or fixture in the middle of each other")
            suite = self._suite
            lanes = [suite.upstream(paused), suite.upstream(others)]
            if set(lanes[0]).isdisjoint(lanes[1]) and not suite.are_kept_apart([paused, others]):
                self._fix(
                    self._trials.run(
                        Trial(lanes, pauses=[pause], rules=self._trials.rules), is_journaled=True
                    )
                )

    def _interruptions(self) -> Iterator[tuple[Unit, list[str], Pause]]:
        """Yield a unit's users of one thing, the other users that are to run in between, and where."""
        suite = self._suite
        things: list[tuple[list[str], list[str]]] = [
            (suite.sorted(users), [resource, TEARDOWN])
            for resource, users in self._trials.users(suite).items()
            if any(use & CONNECTS for use in users.values())
        ]
        things += [(users, [TEARDOWN, CALL]) for users in suite.users.values()]
        rounds = []
        for users, points in things:
            units = suite.units(test for test in users if test not in self.failing)
            if len(units) > 1:
                choices = list(product(points, units))
                self._random.shuffle(choices)
                rounds.append(
                    [
                        (point, unit, units)
                        for point, unit in sorted(choices, key=lambda one: points.index(one[0]))
                    ]
                )
        for turn in range(MOST_PAUSES):
            for point, unit, units in (own[turn % len(own)] for own in rounds if turn < 2 * len(own)):
                others = [other for other in units if other is not unit]
                others = self._random.sample(others, min(3, len(others)))
                yield unit, suite.sorted(flat(others)), Pause(self._random.choice(unit), point)

    def _split(self, units: Sequence[Unit]) -> list[list[str]]:
        groups: list[list[str]] = [[], []]
        for unit in units:
            self._random.choice(groups).extend(unit)
        return groups

    def _run_splits(self) -> None:
        """Run the units in random splits, as workers might, to find polluters."""
        for number in range(MOST_SPLITS):
            if len(self._units()) < 3 or (number and not self._has_time(3.5)):
                return
            if number == 0:
                self._trials.step("running random splits")
            self._try_on_workers(self._split(self._units()))

    # Step 6

    def _free_long_files(self) -> None:
        """Try the longest file for as long as whole files would cost time."""
        seconds = self._trials.seconds

        least = max(sum(seconds.values()) / self._workers, *seconds.values())
        for unit in sorted(self._units(), key=self._time_of, reverse=True):
            loads = [0.0] * self._workers
            for own in sorted(map(self._time_of, self._units()), reverse=True):
                heapreplace(loads, loads[0] + own)
            if max(loads) <= max(WORTH_A_SPLIT * least, least + LEAST_GAIN):
                return
            if not self._free(unit):
                least = max(least, self._time_of(unit))

    def _time_of(self, tests: Sequence[str]) -> float:
        return sum(self._trials.seconds.get(test, 0.0) for test in tests)

    def _free(self, tests: Unit) -> bool:
        """Let a file run in any order if its tests pass every trial apart. Returns whether they do."""
        trials, file = self._trials, file_of(tests[0])
        rule = f"{quoted(file)} {ANY_ORDER}"
        suite = trials.suite_under(f"{trials.rules}\n{rule}")
        units = suite.units(tests)
        is_contested = any(
            len(suite.units(users.keys() & tests)) > 1 for users in self._contested(suite).values()
        )
        if len(units) < 2 or is_contested or any(suite.planned(test).locks for test in tests):
            return False
        if len(units) > 2 * self._most_processes():
            trials.say(
                f"  {file} limits the speed-up, but stays in order, since trying each of its tests alone"
                f" would take too long. If they are independent, add the rule: {rule}"
            )
            return False
        trials.step(f"trying to split {file}, which would limit the speed-up")
        # Backwards, each cleaner runs before its polluter. So what follows meets all that the tests leave
        # behind.
        backwards = suite.lane(flat(units[::-1]))
        later = self._on_one_worker(suite.tests[suite.position[tests[-1]] + 1 :])
        rounds = [self._lanes(units, suite), Trial([[*backwards, *backwards, *later]])]
        rounds += [self._lanes(self._split(units), suite) for _ in range(MOST_SPLITS)]
        for number, planned in enumerate(rounds):
            if number >= 2 + LEAST_SPLITS_OF_A_FILE and not self._has_time(4.5):
                break
            trial = planned._replace(rules=trials.rules)
            if not trials.processes.reset_command:  # as they will run
                trial = trial._replace(at_once=self._workers)
            if victims := self._victims(trials.run(trial, is_journaled=True)):
                trials.say(f"  It stays in order, since {victims[0]} went wrong apart from the others.")
                return False
        trials.rules += f"\n{rule}"
        self._freed.append(rule)
        return True

    # Step 7

    def _run_on_workers(self) -> None:
        """Run the suite under xdist and fix what fails, until two runs in a row pass."""
        trials = self._trials
        for _ in range(MOST_RUNS):
            # Without durations, and on other workers, the schedule is another.
            workers, durations = [(self._workers, sorted(trials.seconds.items())), (self._workers + 1, [])][
                len(self.passed_on)
            ]
            trials.step(f"running the suite on {workers} workers")
            log = trials.run(
                Trial(workers=workers, rules=trials.rules, durations=durations), is_journaled=True
            )
            victims = self._victims(log)
            lost = [test for test in trials.expected if test not in log.outcomes]
            if not victims and (lost or log.code not in (0, 1) or (log.code and not trials.wrong(log))):
                self.incurable[""] = (
                    f"The run has gone wrong outside its tests. It ended like this:\n{log.output}"
                )
                return
            if not self._take_back_splits(victims):
                self._fix(log)
            if self._victims(log):
                self.passed_on.clear()
                continue
            self.passed_on.append(workers)
            if len(self.passed_on) == 2:
                return
        self.incurable[""] = (
            f"{MOST_RUNS} runs on workers were not enough. Run it again to go on from these rules."
        )

    def _take_back_splits(self, victims: Sequence[str]) -> bool:
        """Put files that were freed back in order, and return whether there were any.

        A victim may be in a freed file, or after one whose cleaner has run elsewhere.
        """
        rules = {f"{quoted(file_of(victim))} {ANY_ORDER}" for victim in victims}
        doubtful = [rule for rule in self._freed if rule in rules]
        if victims and not doubtful:
            doubtful = list(self._freed)
        for rule in doubtful:
            self._trials.say(f"  Taken back: {rule}")
            self._trials.rules = self._trials.rules.replace(f"\n{rule}", "")
        self._freed = [rule for rule in self._freed if rule not in doubtful]
        return bool(doubtful)
