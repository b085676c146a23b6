"""`--depends-discover`: explaining in a loop, and a proof.

1. Run the suite serially, for the outcomes that every other run must match.
2. Probe it in three lanes, try the pairs that share a file, and probe it in two lanes.
3. Run it on several numbers of workers and with several sets of durations, until all of those match.

Whatever differs on the way is explained, and its rules are saved at once.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pytest

from ..core.text import count, some
from . import old_rules
from .causes import FLAKY, NEED, Causes, Explanation, Sighting, sighting_in
from .cures import Cures
from .experiments import Experiments, as_time, say
from .processes import FAILED, HUNG, Experiment, ExperimentError, RunLog
from .provoking import PairTrials, lanes_of, run_lanes
from .rules_file import Finding, has_rule

# Costs are in serial runs' worth of tests.
WORKING_COST, USUAL_COST = 5, 6.5  # that a suite stays below if it needs no rule, and if it needs few
MOST_COST, FEW_TESTS = 25, 500  # it gives up beyond both that cost and this many tests
LEAST_PROOFS, MOST_RUNS, MOST_TRIES = 2, 12, 3
MOST_EXPLAINED = 3  # of the tests that fail in the serial run


def run_serially(experiments: Experiments) -> RunLog:
    run = experiments.run(Experiment())
    if run.code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or run.running or not run.spans:
        raise ExperimentError(f"the serial run must get through its tests. It ended like this:\n{run.output}")
    experiments.expected = dict(run.outcomes)
    experiments.processes.slowest = max(experiments.seconds.values())
    experiments.processes.startup_seconds = max(0.0, run.seconds - sum(experiments.seconds.values()))
    return run


class Discovery:
    def __init__(
        self, experiments: Experiments, cures: Cures, workers: int, save: Callable[[Sequence[Finding]], None]
    ) -> None:
        self.findings: list[Finding] = []
        self.failing: list[str] = []  # in the serial run
        self.flaky: list[str] = []
        self.serial_seconds = 0.0
        self._experiments = experiments
        self._cures = cures
        self._causes = Causes(experiments, cures)
        self._workers = workers
        self._save = save
        self._written = experiments.rules
        self._unexplained: Counter[str] = Counter()  # how often each has differed
        self._passed_elsewhere: set[str] = set()  # of the failing ones
        self._proofs: list[tuple[int, RunLog]] = []  # the parallel runs since the last difference
        self._has_proof = False

    def run(self) -> bool:
        """Returns whether there is a proof."""
        experiments = self._experiments
        self._ignore_stale_rules()
        experiments.step("the serial run")
        serial = run_serially(experiments)
        self.serial_seconds = serial.seconds
        self.failing = serial.failing()
        most = as_time(USUAL_COST * serial.seconds + 20 * experiments.processes.startup_seconds)
        say(f"  It took {as_time(serial.seconds)}. Expect 5 to 7 runs' worth of tests, in about {most}.")
        say("  A suite with many causes takes longer.")
        for line in old_rules.unneeded(experiments, self._written):
            say(f"  No longer needed: {line}.")
        self._probe(3)
        if experiments.contested():
            experiments.step("tests that use the same file or port, in pairs")
            for explanation in PairTrials(experiments, self._cures, self._left_out).findings():
                self._add(explanation)
        for number in (2, 5, 7):  # one fault can hide another
            known = len(self.findings)
            self._probe(number)
            if len(self.findings) == known:
                break
        self._drop_implied_rules()
        self._prove()
        self._explain_failing(serial)
        return self._has_proof

    @property
    def _left_out(self) -> set[str]:
        return {*self.failing, *self.flaky}

    @property
    def _is_spent(self) -> bool:
        return self._experiments.cost > MOST_COST and self._experiments.tests_run > FEW_TESTS

    def _ignore_stale_rules(self) -> None:
        stale = self._experiments.selection.stale
        for rule, reference in stale.items():
            say(f"  Stale, since {reference!r} matches no test, and ignored from here on: {rule}")
        self._experiments.ignored_rules = list(stale)

    # Finding rules

    def _probe(self, number: int) -> None:
        experiments, suite = self._experiments, self._experiments.selection
        tests = suite.tests
        if not self.findings:  # a suite that works so far has only what is left of its cost
            tests = suite.tests[: max(0, (WORKING_COST - LEAST_PROOFS) * len(tests) - experiments.tests_run)]
        lanes = lanes_of(suite, tests, number)
        if len(lanes) > 1:
            experiments.step(f"dealt out to {len(lanes)} processes")
            for run in run_lanes(experiments, suite, lanes):
                self._explain_all(run)

    def _victims(self, run: RunLog) -> list[str]:
        """A test that a difference has blocked is no news."""
        experiments, suite = self._experiments, self._experiments.selection
        differing = {
            test for test, outcome in run.outcomes.items() if outcome != experiments.expected.get(test)
        }
        self._passed_elsewhere.update(test for test in self.failing if test in differing)
        return [
            test
            for test in suite.sorted(differing - self._left_out)
            if run.outcomes[test] in (FAILED, HUNG) or differing.isdisjoint(suite.upstream(test))
        ]

    def _explain_all(self, run: RunLog) -> list[str]:
        """Returns the victims."""
        experiments, suite = self._experiments, self._experiments.selection
        victims, known = self._victims(run), len(self._causes.known)
        if victims:
            experiments.step(f"explaining {count(len(victims), 'failure')}")
        protected = []
        for victim in victims:
            seen = sighting_in(victim, run)
            if experiments.selection.protection(victim) != suite.protection(victim):
                protected.append(victim)
                continue
            if self._is_spent or self._causes.is_after_known_spoiler(seen, since=known):
                continue  # the next run shows whether a new rule has cured it
            explanation = self._causes.explain(victim, seen, passes_serially=True)
            if explanation.kind == FLAKY:
                self.flaky.append(victim)
            if self._add(explanation) or explanation.kind == FLAKY:
                del self._unexplained[victim]
            else:
                self._unexplained[victim] += 1
        if protected and not self._is_spent:  # a rule for another victim may not give these all they need
            self._explain_all(experiments.run(Experiment([experiments.selection.with_needs(*protected)])))
        return victims

    def _add(self, explanation: Explanation) -> bool:
        """False if it has no new rule, or the planner refuses them."""
        experiments = self._experiments
        rules = [rule for rule in dict.fromkeys(explanation.rules) if not has_rule(experiments.rules, rule)]
        commands = [
            one.replace("pytest ", "pytest --depends-rules-file=none ", 1) for one in explanation.commands
        ]
        command = " && ".join(filter(None, [experiments.processes.reset_command, *commands]))
        finding = Finding(rules, explanation.sentence, command)
        if not rules or experiments.suite_under(self._text([*self.findings, finding])).plan.errors:
            return False
        say(f"  {finding.evidence}")
        for rule in rules:
            say(f"    {rule}")
        self._set_findings([*self.findings, finding])
        return True

    def _text(self, findings: Iterable[Finding]) -> str:
        return "\n".join([self._written, *(rule for finding in findings for rule in finding.rules)])

    def _set_findings(self, findings: list[Finding]) -> None:
        self.findings = findings
        self._experiments.rules = self._text(findings)
        self._save(findings)

    def _drop_implied_rules(self) -> None:
        """Ask the planner if the suite is as safe without a finding. The last one was needed when made."""
        experiments = self._experiments
        for finding in self.findings[:-1]:
            suite = experiments.selection
            others = [one for one in self.findings if one is not finding]
            tests = {test for rule in finding.rules for test in suite.subjects.get(rule, ())}
            covered = {test for one in others for rule in one.rules for test in suite.subjects.get(rule, ())}
            # What is implied only by way of a third file would be lost in a selection without that file.
            if tests <= covered and experiments.suite_under(self._text(others)).guarantees(suite, tests):
                say(f"  Dropped, since other rules imply it: {some(finding.rules)}")
                self._set_findings(others)

    # The proof

    def _prove(self) -> None:
        experiments = self._experiments
        for _ in range(MOST_RUNS):
            if self._is_spent or max(self._unexplained.values(), default=0) >= MOST_TRIES:
                return
            turns = self._proof_runs()
            number, durations = turns[len(self._proofs)]
            experiments.step(f"on {number} workers")
            run = experiments.run(Experiment(workers=number, durations=durations))
            known = len(self.findings)
            victims = self._explain_all(run)
            lost = [test for test in experiments.expected if test not in run.outcomes]
            has_error = run.code not in (0, 1) or (run.code and not self._left_out)
            if (lost or has_error) and not victims:
                say(f"  The run has gone wrong outside its tests. It ended like this:\n{run.output[-2000:]}")
                self._unexplained.update(lost or [f"exit code {run.code}"])
                return
            if lost or not set(victims) <= set(self.flaky):
                self._proofs.clear()
                if len(self.findings) > known:
                    self._drop_implied_rules()
                continue
            self._proofs.append((number, run))
            can_afford_more = self.findings and experiments.cost + 1 <= USUAL_COST
            if len(self._proofs) == len(turns) or (len(self._proofs) >= LEAST_PROOFS and not can_afford_more):
                self._has_proof = len(self._left_out) < len(experiments.expected)
                return

    def _proof_runs(self) -> list[tuple[int, list[tuple[str, float]]]]:
        """The workers and the durations of each. Wrong durations, or none, make other schedules."""
        true_times = sorted(self._experiments.seconds.items())
        shuffled = random.Random(len(self.findings)).sample(true_times, len(true_times))
        wrong_times = [(test, seconds) for (test, _), (_, seconds) in zip(true_times, shuffled, strict=True)]
        other_number = 2 if self._workers > 2 else 4
        return [(self._workers + 1, wrong_times), (self._workers, true_times), (other_number, [])]

    def _explain_failing(self, serial: RunLog) -> None:
        """Such a test may be spoilt serially, or need one that is not selected. It gets no rule."""
        experiments = self._experiments
        doubtful = [
            test for test in self.failing if experiments.has_selection or test in self._passed_elsewhere
        ]
        if doubtful:
            experiments.step("explaining what fails in the serial run")
        for test in doubtful[:MOST_EXPLAINED]:
            seen = Sighting(sighting_in(test, serial).before)
            explanation = self._causes.explain(test, seen, passes_serially=False)
            say(f"  {explanation.sentence}")
            if explanation.kind == NEED:
                say("  That is outside the selection, so widen it.")

    def conclusion(self) -> list[str]:
        """The last line claims what was run, and no more."""
        experiments, unexplained = self._experiments, some(list(self._unexplained), 10)
        if not self._has_proof:
            if len(self._left_out) == len(experiments.expected):
                return ["No proof: every test was left out."]
            if unexplained:
                return [
                    f"No proof: parallel runs still differ from the serial one. Unexplained: {unexplained}"
                ]
            return ["No proof: the search has reached its limit. Run it again to go on from these rules."]
        timed = self._proofs[1][1]
        lines = [
            f"Serial: {self.serial_seconds:.2f}s. On {count(self._workers, 'worker')}: {timed.seconds:.2f}s."
        ]
        if unexplained:
            lines.append(f"Differed in an earlier run, for no reason that was found: {unexplained}")
        *others, last = (str(number) for number, _ in self._proofs)
        proven = count(len(experiments.expected) - len(self._left_out), "test")
        claim = f"Proof: runs on {', '.join(others)} and {last} workers gave the serial outcomes of {proven}"
        if self._left_out:
            claim += f"; left out: {some([*self.failing, *self.flaky], 3)}"
        if experiments.ignored_rules:
            claim += f"; without {count(len(experiments.ignored_rules), 'stale rule')}"
        if experiments.has_selection:
            claim += "; any tests outside the selection were not run, and may yet spoil these"
        return [*lines, f"{claim}."]
