"""Parallel runs, and explaining what differs in them, until three in a row give the serial outcomes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..core.text import count, some
from ..record.checks import RecordError
from ..record.format import load
from .clashes import Clashes
from .experiments import Experiments, FlakyError, say
from .lost_state import LostState
from .order_causes import OrderCauses
from .subprocess_runner import RunLog

PROOFS, MOST_RUNS = 3, 12
LAST_CHANCES = 8  # tries in which a test that nothing explains may yet prove flaky


class Proof:
    def __init__(
        self, experiments: Experiments, order_causes: OrderCauses, clashes: Clashes, lost_state: LostState
    ) -> None:
        self._experiments = experiments
        self._suite = experiments.suite
        self._order_causes = order_causes
        self._clashes = clashes
        self._lost_state = lost_state
        self._record = experiments.runner.folder / "parallel.json"
        self._unexplained: Counter[str] = Counter()  # how often each has differed
        workers = self._suite.workers
        self._counts = [workers + 1, 2 if workers > 2 else 4, workers]  # the last is the one that is timed
        self._last: RunLog | None = None
        self.holds = False

    def seek(self) -> None:
        suite, matches = self._suite, 0
        for number in range(MOST_RUNS):
            if self._experiments.is_spent or max(self._unexplained.values(), default=0) >= PROOFS:
                return
            run = self._last = self._run(self._counts[matches], has_history=number > 0)
            victims = suite.differing(run)
            lost = [test for test in suite.tests if test not in run.outcomes]
            if (lost or run.code not in (0, 1)) and not victims:
                say(f"  The run did not get through its tests. It ended like this:\n{run.output[-2000:]}")
                self._unexplained.update(lost or [f"exit code {run.code}"])
                return
            self._explain_all(run, victims)
            if not lost and set(victims) <= set(suite.flaky):
                matches = matches + 1
            else:
                matches = 0
            if matches == PROOFS:
                self.holds = len(suite.left_out) < len(suite.tests)
                return

    def _run(self, workers: int, *, has_history: bool) -> RunLog:
        """With the durations of earlier runs tests go to other workers, so both kinds of run are tried."""
        suite, runner = self._suite, self._experiments.runner
        self._experiments.step(f"on {workers} workers")
        self._record.unlink(missing_ok=True)
        options = [f"-n{workers}", f"--depends-save={self._record}"]
        if has_history:
            options += runner.history
        return runner.run(None, suite.rules, *options)

    def _explain_all(self, run: RunLog, victims: list[str]) -> None:
        suite = self._suite
        protection = {victim: suite.protection(victim) for victim in victims}
        while victims and not self._experiments.is_spent:
            victim, *victims = victims
            if suite.protection(victim) != protection[victim]:
                continue  # a new rule may have cured it, which the next run shows
            known = len(suite.findings)
            try:
                explained = self._explain(run, victim, victims)
            except FlakyError:
                suite.flaky.append(victim)
                del self._unexplained[victim]
                continue
            if len(suite.findings) == known:
                self._unexplained[victim] += 1
            else:
                del self._unexplained[victim]
            victims = [test for test in victims if test not in explained]

    def _explain(self, run: RunLog, victim: str, others: list[str]) -> Sequence[str]:
        """Explain failures, trying the cheap explanations first. Returns the victims that are explained."""
        suite, experiments = self._suite, self._experiments
        if victim not in run.spans:
            return []
        base, own = suite.with_needs(victim), run.spans[victim]
        experiments.confirm(base)
        if not experiments.is_fine(base):
            return self._order_causes.explain(victim, [], others)
        if self._lost_state.explain(victim, run) or self._clashes.explain_by_resource(victim, run):
            return [victim]
        ended = [test for test, span in run.spans.items() if span.end <= own.start and test not in base]
        before = [test for test in ended if test in suite.position]
        on_its_worker = [test for test in before if run.spans[test].worker == own.worker]
        if not experiments.is_fine([*on_its_worker, *base]):
            return self._order_causes.explain(victim, on_its_worker, others)
        if self._clashes.explain_by_neighbour(victim, run):
            return [victim]
        experiments.is_fine(base, times=max(2, LAST_CHANCES // len(base)))
        if victim not in self._unexplained and not experiments.is_fine([*before, *base]):
            return self._order_causes.explain(victim, before, others)
        return []

    def conclusion(self) -> list[str]:
        unexplained = some(list(self._unexplained), 10)
        if self.holds:
            first, second, third = self._counts
            lines = [f"Proof: runs on {first}, {second} and {third} workers gave the serial outcomes."]
            if unexplained:
                lines.insert(0, f"Differed in an earlier run, for no reason that was found: {unexplained}")
        elif len(self._suite.left_out) == len(self._suite.tests):
            lines = ["No proof: every test was left out."]
        elif unexplained:
            lines = [f"No proof: parallel runs still differ from the serial one. Unexplained: {unexplained}"]
        else:
            lines = ["No proof: the search has reached its limit. Run it again to go on from these rules."]
        return [*lines, *self._times()]

    def _times(self) -> list[str]:
        run = self._last
        if run is None or not run.spans:
            return []
        workers = len({span.worker for span in run.spans.values()})
        workers = self._suite.workers if self.holds else workers
        try:
            findings = list(load(self._record).findings)
        except RecordError:
            findings = []
        # A second slot would bring back the clash that a lock was found for.
        findings = [text for text in findings if "depends_locks" not in text]
        limit, *remedies = findings or [_plain_limit(run, workers)]
        return [
            f"Serial: {self._suite.serial.seconds:.2f}s. On {count(workers, 'worker')}: {run.seconds:.2f}s.",
            f"Now {limit}.",
            *(f"{text[0].upper()}{text[1:]}." for text in remedies),
        ]


def _plain_limit(run: RunLog, workers: int) -> str:
    """Of a run that left no record, since it was all xdist's."""
    seconds = {test: span.end - span.start for test, span in run.spans.items()}
    slowest, work = max(seconds, key=seconds.__getitem__), sum(seconds.values())
    if seconds[slowest] > work / workers:
        return f"limited by one test: {slowest} takes {seconds[slowest]:.2f}s"
    return f"limited by the number of workers: {work:.2f}s of work on {count(workers, 'worker')}"
