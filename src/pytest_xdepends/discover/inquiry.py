"""Explaining why a test's outcome differs when the order does, and finding the rule that prevents it.

The test is a *victim*. If it fails by itself, it *needs* something that an earlier test provides. If it
passes by itself, a *spoiler* has run before it: one that comes later in the serial run, or one that
comes earlier and whose tidying-up was missing. If the same experiment gives two outcomes, it is flaky.

A cause in the victim's own file puts that whole file in order, which also covers what no experiment has
shown. Only a file that would then decide the length of the run gets narrower rules.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from ..core.words import some
from . import search
from .lab import Lab, Run
from .suite import Finding, Suite, class_of, file_of

REPEATS = 3  # of each of the two small experiments that a rule rests on
HEAVY, HEAVY_BY_SECONDS = 1.2, 0.3  # more than one worker's share of the run, for a file to be narrowed
MOST_NARROWED = 12  # victims in one file or class


class FlakyError(Exception):
    """The same experiment has given two outcomes."""


class Inquiry:
    def __init__(self, lab: Lab, suite: Suite, workers: int, reset: str, say: Callable[[str], None]) -> None:
        self._lab = lab
        self._suite = suite
        self._workers = workers
        self._reset = reset
        self._say = say
        self._seen: dict[tuple[str, ...], bool] = {}  # whether the last test of an order was as it should be
        self._causes: dict[bool, list[Sequence[str]]] = {True: [], False: []}  # providers, and spoilers

    def run(self, tests: Sequence[str], *options: str, reset: bool = True) -> Run:
        """Under the user's rules alone, since ours would put right the very order that is being tried."""
        return self._lab.run(tests, self._suite.written, *options, reset=reset)

    def is_fine(self, tests: Sequence[str], *, times: int = 1) -> bool:
        """Whether the last of these tests has its serial outcome."""
        key = tuple(tests)
        for _ in range(times - (key in self._seen)):
            run = self.run(tests)
            fine = tests[-1] in run.outcomes and tests[-1] not in self._suite.differing(run)
            if self._seen.setdefault(key, fine) != fine:
                raise FlakyError
        return self._seen[key]

    def note(self, rules: Sequence[str], evidence: str, command: str) -> None:
        finding = self._suite.add(
            Finding(rules, evidence, f"{self._reset} && {command}" if self._reset else command)
        )
        if finding:
            self._say(f"  {evidence}")
            for rule in finding.rules:
                self._say(f"    {rule}")

    def command(self, tests: Sequence[str], *options: str) -> str:
        return shlex.join(["pytest", "--depends-rules-file=none", *(options or ["-n0"]), *tests])

    def explain(self, victim: str, before: Sequence[str], others: Sequence[str]) -> Sequence[str]:
        """Returns the victims that are now explained, of this one and the `others`. None, if the order is
        not at fault. `before` are the tests that ran before it when it failed."""
        base = self._suite.with_tied(victim)
        if not self.is_fine(base, times=2):
            return self._explain_need(victim, base, others)
        return self._explain_spoiler(victim, base, [test for test in before if test not in base], others)

    def _find(
        self, victim: str, candidates: Sequence[str], shows: search.Shows, *, is_need: bool
    ) -> Sequence[str] | None:
        """Try the causes that are known, then the victim's neighbours, and only then all the candidates."""
        for known in self._causes[is_need]:
            if set(known) <= set(candidates) and shows(known):
                return known
        near = [test for test in candidates if file_of(test) == file_of(victim)]
        found = search.nearest(near, shows)
        if found is None and len(near) < len(candidates):
            far = [test for test in candidates if file_of(test) != file_of(victim)]
            found = search.single(far, shows) or (candidates if shows(candidates) else None)
        return found

    def _explain_need(self, victim: str, base: list[str], others: Sequence[str]) -> Sequence[str]:
        suite = self._suite
        candidates = [test for test in suite.tests[: suite.position[victim]] if test not in base]

        def helps(tests: Sequence[str]) -> bool:
            return self.is_fine(suite.sorted([*tests, *base]))

        providers = self._find(victim, candidates, helps, is_need=True)
        if providers is None:
            raise FlakyError  # it has failed in the very order in which it passed
        if self._order_its_container(
            victim,
            providers,
            others,
            f"fails without {some(providers[-1:])}"
            if len(providers) == 1
            else "fails by itself, and passes after the tests before it",
            base,
            suite.sorted([*providers, *base]),
        ):
            return [victim]
        providers = search.fewest(providers, helps)
        self._confirm(base, suite.sorted([*providers, *base]))
        self._causes[True].append(providers)
        self.run(providers, "--depends-only-selected" if suite.declares else "-n0")
        is_tied = victim in suite.differing(self.run(base, reset=False))
        where = "in the same process" if is_tied else "in any process"
        self.note(
            suite.put_after([victim], providers, tied=is_tied),
            f"{victim} fails unless {some(providers)} has run before it, {where}.",
            self.command(base),
        )
        return [victim]

    def _explain_spoiler(
        self, victim: str, base: list[str], before: list[str], others: Sequence[str]
    ) -> Sequence[str]:
        suite = self._suite

        def spoils(tests: Sequence[str]) -> bool:
            return not self.is_fine([*tests, *base])

        spoilers = self._find(victim, before, spoils, is_need=False)
        if spoilers is None:
            return []
        spoilers = search.fewest(spoilers, spoils)
        failing, evidence = [*spoilers, *base], f"fails after {some(spoilers)}"
        if self._order_its_container(victim, spoilers, others, evidence, failing, base):
            return [victim]
        self._confirm(failing, base)
        self._causes[False].append(spoilers)
        spoiler = suite.sorted(spoilers)[-1]
        if suite.position[spoiler] < suite.position[victim]:
            return self._explain_tidying(victim, base, spoilers)
        # One experiment tells which of the other victims are this spoiler's too.
        earlier = [
            test for test in others if suite.position[test] < suite.position[spoiler] and test not in spoilers
        ]
        victims = suite.sorted([victim, *self._also_spoilt(spoilers, earlier)])
        more = f" So do {len(victims) - 1} more." * (len(victims) > 1)
        self.note(
            suite.put_after([spoiler], victims, tied=False),
            f"{victim} {evidence}.{more}",
            self.command(failing),
        )
        return victims

    def _also_spoilt(self, spoilers: Sequence[str], victims: Sequence[str]) -> list[str]:
        suite = self._suite
        order = suite.sorted(
            test for victim in victims for test in suite.with_tied(victim) if test not in spoilers
        )
        spoilt = set(suite.differing(self.run([*spoilers, *order]))).intersection(victims) if order else set()
        return list(spoilt.difference(suite.differing(self.run(order)))) if spoilt else []

    def _explain_tidying(self, victim: str, base: list[str], spoilers: Sequence[str]) -> Sequence[str]:
        """The spoiler comes first in the serial run too, so a test between the two tidies up."""
        suite = self._suite
        spoiler = suite.sorted(spoilers)[-1]
        between = [
            test
            for test in suite.tests[suite.position[spoiler] + 1 : suite.position[victim]]
            if test not in base
        ]

        def tidies(tests: Sequence[str]) -> bool:
            return self.is_fine([*spoilers, *tests, *base])

        own = [test for test in between if file_of(test) == file_of(spoiler)]
        found = next((tests for tests in (own, between) if tests and tidies(tests)), None)
        if found is None:
            return []
        tidiers = search.fewest(found, tidies)
        if found is own and not self._is_heavy(file_of(spoiler)):
            rules = suite.keep_in_order(file_of(spoiler))
        else:
            rules = suite.put_after(tidiers, [spoiler], tied=True)
        # What is left outside the process, as in a file, spoils the victim on any worker.
        self.run(spoilers)
        if victim in suite.differing(self.run(base, reset=False)):
            rules += suite.put_after([victim], tidiers, tied=False)
        self.run([*spoilers, *tidiers])
        self.note(
            rules,
            f"{victim} fails after {some(spoilers)}, unless {some(tidiers)} has tidied up.",
            self.command([*spoilers, *base]),
        )
        return [victim]

    def _order_its_container(
        self,
        victim: str,
        causes: Sequence[str],
        others: Sequence[str],
        evidence: str,
        failing: Sequence[str],
        passing: Sequence[str],
    ) -> bool:
        """Put the victim's file or class in order, if that holds the causes and is not too heavy."""
        suite = self._suite
        holding = [
            one for one in (file_of(victim), class_of(victim)) if set(causes) <= set(suite.members(one))
        ]
        light = [one for one in holding if not self._is_heavy(one)]
        crowded = [
            one for one in holding if len(set(suite.members(one)).intersection(others)) > MOST_NARROWED
        ]
        for container in (light or crowded[-1:])[:1]:
            self._confirm(failing, passing)
            self.note(suite.keep_in_order(container), f"{victim} {evidence}.", self.command(failing))
            return True
        return False

    def _confirm(self, failing: Sequence[str], passing: Sequence[str]) -> None:
        """Chance could fake either result, but hardly several times. Only small experiments are repeated."""
        for tests in (failing, passing):
            self.is_fine(
                tests,
                times=REPEATS
                if len(tests) * REPEATS * 20 <= len(self._suite.tests)
                else 2
                if len(tests) < 3
                else 1,
            )

    def _is_heavy(self, container: str) -> bool:
        seconds = self._suite.seconds
        share = max(sum(seconds.values()) / self._workers, *seconds.values())
        own = sum(seconds[test] for test in self._suite.members(container))
        return own > HEAVY * share and own > share + HEAVY_BY_SECONDS
