"""Explaining why a test's outcome differs when the order does, and finding the rule that prevents it.

The test is a *victim*. If it fails by itself, it needs something that an earlier test, a *provider*, leaves.
If it passes by itself, a *spoiler* has run before it: one that comes later in the serial run, or one whose
*tidier* was missing. If the same experiment gives two outcomes, the test is flaky.

A cause in the victim's own file puts that whole file in order, which also covers what no experiment has
shown. Only a file that would then decide the length of the run gets narrower rules.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..core.text import count, some
from . import search
from .experiments import Experiments, FlakyError
from .known_suite import class_of, file_of

MOST_NARROWED = 8  # causes in one file, after which it is put in order after all


class OrderCauses:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self._suite = experiments.suite
        self._providers: list[Sequence[str]] = []  # the causes found so far
        self._spoilers: list[Sequence[str]] = []
        self._narrowed: dict[str, set[str]] = defaultdict(set)  # by file, the tests with narrow rules

    def explain(self, victim: str, before: Sequence[str], others: Sequence[str]) -> Sequence[str]:
        """Returns the victims that are now explained: this one, and those `others` with the same cause.

        `before` are the tests that ran before it when it failed.
        """
        base = self._suite.with_needs(victim)
        self._experiments.confirm(base)  # before any search, which a flaky test would lead astray
        if not self._experiments.is_fine(base):
            return self._explain_need(victim, base, others)
        return self._explain_spoiler(victim, base, [test for test in before if test not in base], others)

    def _find(
        self, victim: str, candidates: Sequence[str], known: Sequence[Sequence[str]], shows: search.Shows
    ) -> Sequence[str]:
        """Try the causes that are known, then the victim's own file, and only then all the candidates."""
        for cause in known:
            if set(cause) <= set(candidates) and shows(cause):
                return cause
        near = [test for test in candidates if file_of(test) == file_of(victim)]
        far = [test for test in candidates if file_of(test) != file_of(victim)]
        if found := search.at_an_end(near, shows) or search.single(near, shows):
            return found
        if near and shows(near):
            return near
        # A victim that is back with a second spoiler need not try again those that did it no harm.
        if known is self._spoilers:
            harmless = self._experiments.harmless_to(victim)
        else:
            harmless = set()
        far = [test for test in far if test not in harmless]
        if found := search.at_an_end(far, shows) or search.single(far, shows):
            return found
        if candidates and shows(candidates):
            return candidates
        raise FlakyError  # the very order that gave one outcome now gives the other

    def _explain_need(self, victim: str, base: list[str], others: Sequence[str]) -> Sequence[str]:
        suite, experiments = self._suite, self._experiments
        candidates = [test for test in suite.tests[: suite.position[victim]] if test not in base]

        def helps(tests: Sequence[str]) -> bool:
            return experiments.is_fine(suite.with_needs(*tests, victim))

        providers = self._find(victim, candidates, self._providers, helps)
        container = self._container(victim, providers)
        if not container:
            providers = search.fewest(providers, helps)
            container = self._container(victim, providers)
        experiments.confirm(suite.with_needs(*providers, victim))
        if container:
            if len(providers) == 1:
                cause = providers[0]
            else:
                cause = "the tests before it"
            experiments.note(
                suite.keep_in_order(container), f"{victim} fails without {cause}.", experiments.command(base)
            )
            return [victim]
        self._providers.append(providers)
        later = [test for test in others if suite.position[test] > suite.position[providers[-1]]]
        victims = suite.sorted([victim, *self._also_helped(providers, later)])
        experiments.run(suite.with_needs(*providers))
        tied = self._failing(suite.with_needs(*victims), victims, reset=False)
        rules = suite.provide(victims, providers)
        if tied:
            rules += suite.tie(tied, providers)
        if victim in tied:
            where = "in the same process"
        else:
            where = "in any process"
        evidence = f"{victim} fails unless {some(providers)} has run before it, {where}.{_more(victims)}"
        experiments.note(rules, evidence, experiments.command(base))
        return victims

    def _explain_spoiler(
        self, victim: str, base: list[str], before: list[str], others: Sequence[str]
    ) -> Sequence[str]:
        suite, experiments = self._suite, self._experiments

        def spoils(tests: Sequence[str]) -> bool:
            return not experiments.is_fine([*tests, *base])

        spoilers = search.fewest(self._find(victim, before, self._spoilers, spoils), spoils)
        experiments.confirm([*spoilers, *base])
        evidence, command = f"{victim} fails after {some(spoilers)}", experiments.command([*spoilers, *base])
        spoiler = suite.sorted(spoilers)[-1]
        self._spoilers.append(spoilers)
        if suite.position[spoiler] < suite.position[victim]:
            return self._explain_tidying(victim, base, spoilers, others)
        if container := self._container(victim, spoilers):
            experiments.note(suite.keep_in_order(container), f"{evidence}.", command)
            return [victim]
        earlier = [test for test in others if suite.position[test] < suite.position[spoiler]]
        victims = suite.sorted([victim, *self._also_spoilt(spoilers, earlier)])
        suite.spoilers.add(spoiler)
        experiments.note(suite.put_after([spoiler], victims), f"{evidence}.{_more(victims)}", command)
        return victims

    def _explain_tidying(
        self, victim: str, base: list[str], spoilers: Sequence[str], others: Sequence[str]
    ) -> Sequence[str]:
        """The spoiler comes first in the serial run too, so another test there undoes or prevents it."""
        suite, experiments = self._suite, self._experiments
        spoiler = suite.sorted(spoilers)[-1]
        place, taken = suite.position[spoiler], {*spoilers, *base}
        # `_find` tries the ends first, and the likeliest tidier is the very next test.
        around = [*suite.tests[place : suite.position[victim]], *suite.tests[:place]]

        def tidies(tests: Sequence[str]) -> bool:
            return experiments.is_fine(suite.sorted([*tests, *taken]))

        candidates = [test for test in around if test not in taken]
        found: Sequence[str] = []
        if not tidies([]):
            found = self._find(spoiler, candidates, [], tidies)
        tidiers = suite.sorted(search.fewest(found, tidies))
        involved = suite.sorted([*spoilers, *tidiers])
        container = self._container(spoiler, involved)
        if container:
            rules = suite.keep_in_order(container)
        else:
            rules = suite.chain(involved)
        later = [test for test in others if suite.position[test] > suite.position[involved[-1]]]
        victims = [victim, *self._also_spoilt(spoilers, later)]
        # Else a victim could get between the two, on their worker or, if the state is a file, on any.
        if outside := [test for test in victims if suite.unit_of(test) != suite.unit_of(spoiler)]:
            rules += suite.put_after(outside, involved[-1:])
        experiments.run(involved)  # so that no spoilt file is left for the next experiment
        unless = f", unless {some(tidiers)} has run too" if tidiers else ""
        evidence = f"{victim} fails after {some(spoilers)}{unless}.{_more(victims)}"
        experiments.note(rules, evidence, experiments.command([*spoilers, *base]))
        return victims

    # Two experiments tell which of the other victims have the same cause.

    def _also_helped(self, providers: Sequence[str], victims: Sequence[str]) -> set[str]:
        helped = set(victims) - self._failing(self._suite.with_needs(*providers, *victims), victims)
        return self._failing(self._suite.with_needs(*helped), helped)

    def _also_spoilt(self, spoilers: Sequence[str], victims: Sequence[str]) -> set[str]:
        victims = [test for test in victims if test not in spoilers]
        order = [test for test in self._suite.with_needs(*victims) if test not in spoilers]
        spoilt = self._failing([*spoilers, *order], victims)
        return spoilt - self._failing(self._suite.with_needs(*spoilt), spoilt)

    def _failing(self, order: Sequence[str], victims: Collection[str], *, reset: bool = True) -> set[str]:
        if not victims:
            return set()
        run = self._experiments.run(order, reset=reset)
        differing = set(self._suite.differing(run))
        return {test for test in victims if test in differing or test not in run.outcomes}

    def _container(self, test: str, causes: Sequence[str]) -> str:
        """The test's file or class, if that holds the causes and may be put in order."""
        suite, file = self._suite, file_of(test)
        holding = [one for one in (file, class_of(test)) if set(causes) <= set(suite.members(one))]
        for container in holding:
            if not suite.is_heavy(suite.members(container)):
                return container
        if holding:
            self._narrowed[file].add(test)
        if holding and len(self._narrowed[file]) > MOST_NARROWED:
            return holding[-1]
        return ""


def _more(victims: Sequence[str]) -> str:
    if len(victims) > 1:
        return f" The same goes for {count(len(victims) - 1, 'more test')}."
    return ""
