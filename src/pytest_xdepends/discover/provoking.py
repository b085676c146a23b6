"""Making the failures happen that a parallel run would show only by chance.

A worker runs the serial order with gaps. So a probe deals the tests out to a few processes, which parts each
from its neighbours, and from its prerequisites where the plan allows. Tests that use the same file or port
are tried in pairs, at the same moment and in the wrong order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, zip_longest

from ..core.text import some
from .causes import SPOILT, Explanation, clash
from .cures import Cures
from .experiments import Experiments, FlakyError, User, lanes_without
from .file_watch import MAKES_FOLDER, READS, WRITES
from .processes import IN_TURN, MEETING, SCHEDULED, SIDE_BY_SIDE, Experiment, RunLog
from .suite import Suite, file_of

MOST_RESOURCES, MOST_USERS, MOST_PAIRS = 12, 20, 2  # to try, and the last two for each resource


def lanes_of(suite: Suite, tests: Sequence[str], number: int) -> list[list[str]]:
    """Deal tests out like cards. The lane with the last test comes last.

    A lane is skipped at each new file, so that files of like size do not keep their tests together. Three
    lanes and then two would both leave every sixth test of a file with the first, which often sets the rest
    up. So with two, those get a third.
    """
    lane_of: dict[str, int] = {}
    first_turns: dict[str, int] = {}  # by file
    has_edges = any(suite.plan.edges)
    for turn, unit in enumerate(suite.units(tests)):
        place = turn - first_turns.setdefault(file_of(unit[0]), turn)
        lane = (turn + len(first_turns)) % number
        if number == 2 and place and place % 6 == 0:
            lane = number
        upstream = suite.upstream(unit[0]) if has_edges else []
        if upstream and lane_of.get(upstream[-1]) == lane:
            lane = (lane + 1) % number
        lane_of.update(dict.fromkeys(unit, lane))
    lanes = ([test for test in tests if lane_of[test] == lane] for lane in range(number + 1))
    return sorted(filter(None, lanes), key=lambda lane: suite.position[lane[-1]])


def run_lanes(
    experiments: Experiments, suite: Suite, lanes: list[list[str]], ignored: Sequence[str] = ()
) -> list[RunLog]:
    """Side by side if they cannot clash, as far as is known. Else the later lanes go first."""
    lane_of = {test: number for number, lane in enumerate(lanes) for test in lane}
    may_clash = bool(experiments.processes.reset_command)
    for users in experiments.contested().values():
        lanes_using = {lane_of.get(test) for test, _ in users}
        if len(lanes_using) > 1 or any(fixture for _, fixture in users):
            may_clash = True
    if suite.plan.constrains():
        experiment = Experiment(lanes, SCHEDULED, workers=1 if may_clash else 2)
    else:
        experiment = Experiment(lanes[::-1], IN_TURN if may_clash else SIDE_BY_SIDE)
    runs = [experiments.run(experiment._replace(ignored_rules=ignored))]
    # After a test that hangs or kills its process, the rest of its lane get another.
    rest = lanes_without(lanes, runs[0].spans)
    if runs[0].running and rest and not suite.plan.constrains():
        runs += run_lanes(experiments, suite, rest, ignored)
    return runs


class PairTrials:
    def __init__(self, experiments: Experiments, cures: Cures, left_out: set[str]) -> None:
        self._experiments = experiments
        self._cures = cures
        self._left_out = left_out

    def findings(self) -> Iterator[Explanation]:
        """The caller may add rules in between."""
        tried: set[frozenset[User]] = set()
        for resource, users in self._experiments.contested().items():
            only_made = all(use == MAKES_FOLDER for use in users.values())
            if frozenset(users) in tried or only_made or len(tried) == MOST_RESOURCES:
                continue
            tried.add(frozenset(users))
            for trial in (self._try_together, self._try_coming_between, self._try_later_writer):
                with suppress(FlakyError):  # the parallel runs will find out which test that is
                    if explanation := trial(resource, users):
                        yield explanation

    def _lanes(self, users: dict[User, int]) -> list[list[str]]:
        """What to run for each user, with the writers first. A fixture gets tests that need it to stay up."""
        suite = self._experiments.selection
        # By file, since other files are likeliest to write other things.
        found: dict[str, list[list[str]]] = {}
        for test, fixture in sorted(users, key=lambda user: not users[user] & WRITES):
            lanes = [[test]]
            if fixture and fixture in suite.fixtures.get(test, ()):
                home = suite.fixtures[test][fixture]
                sharers = [one for one in suite.tests if suite.fixtures[one].get(fixture) == home]
                lanes = [unit[-1:] for unit in suite.units(sharers)[:2]]
            for lane in lanes:
                if lane[-1] in suite.position and self._left_out.isdisjoint(suite.with_needs(*lane)):
                    found.setdefault(file_of(test), []).append(suite.with_needs(*lane))
        in_turn = [lane for row in zip_longest(*found.values()) for lane in row if lane]
        return in_turn[:MOST_USERS]

    def _try_together(self, resource: str, users: dict[User, int]) -> Explanation | None:
        experiments, suite = self._experiments, self._experiments.selection
        pairs = (
            pair
            for pair in combinations(self._lanes(users), 2)
            if pair[0][-1] != pair[1][-1] and not suite.are_kept_apart(pair[0][-1], pair[1][-1])
        )
        for pair in islice(pairs, MOST_PAIRS):
            wrong = set(experiments.wrong(experiments.run(Experiment(pair, MEETING, contested=resource))))
            if wrong and not any(experiments.fails(lane[-1], [lane]) for lane in pair):
                return clash(experiments, self._cures, suite, pair if wrong & set(pair[0]) else pair[::-1])
        return None

    def _tests(self, users: dict[User, int], uses: int) -> list[str]:
        tests = (test for (test, fixture), use in users.items() if use & uses and not fixture)
        return self._experiments.selection.sorted(set(tests) - self._left_out)

    def _try_later_writer(self, resource: str, users: dict[User, int]) -> Explanation | None:
        """Run the last writer before the first test that only reads."""
        experiments, suite = self._experiments, self._experiments.selection
        writers = self._tests(users, WRITES)
        readers = [test for test in self._tests(users, READS) if test not in writers]
        if not (writers and readers) or suite.position[writers[-1]] < suite.position[readers[0]]:
            return None
        victim, spoiler = readers[0], writers[-1]
        lanes = [suite.with_needs(spoiler), suite.with_needs(victim)]
        if suite.are_in_sequence(victim, spoiler) or not experiments.fails(victim, lanes):
            return None
        if experiments.fails(victim, [lanes[1]]) and experiments.processes.reset_command:
            return None  # it fails for some other reason
        sentence = f"{victim} fails after {spoiler} has got at {self._cures.shown(resource)}."
        rules = self._cures.for_spoiler_outside(suite, victim, [spoiler], ())
        return Explanation(
            SPOILT,
            victim,
            sentence,
            commands=list(map(experiments.command, lanes)),
            rules=rules,
            culprits=[spoiler],
        )

    def _try_coming_between(self, resource: str, users: dict[User, int]) -> Explanation | None:
        """Put another writer between two tied tests, of which the second reads what the first has left."""
        experiments, suite = self._experiments, self._experiments.selection
        unit = next((own for own in suite.units(self._tests(users, READS | WRITES)) if len(own) > 1), None)
        if unit is None:
            return None
        victim, base = unit[-1], suite.with_needs(unit[-1])
        other = next(
            (test for test in self._tests(users, WRITES) if not suite.are_kept_apart(victim, test)), None
        )
        if other is None:
            return None
        order = list(dict.fromkeys([*base[:-1], *suite.with_needs(other), victim]))
        if not experiments.fails(victim, [order]) or experiments.fails(victim, [base]):
            return None
        sentence = f"{victim} fails if {other} gets at {self._cures.shown(resource)} after {some(unit[:1])}."
        rules = self._cures.for_interloper(suite, unit, other, resource)
        return Explanation(
            SPOILT, victim, sentence, commands=[experiments.command(order)], rules=rules, culprits=[other]
        )
