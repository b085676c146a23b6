"""The search as a whole:

1. Run the suite serially, for the outcomes that every other run must match.
2. Probe it in the reversed order and in four stripes, and explain what differs. A rule can hide another
   fault of the same tests, so the reversed probe is repeated under the rules until it shows nothing new.
3. Run tests that write the same file or port at the same moment.
4. Run it on several numbers of workers, explaining what differs, until three runs in a row match.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest

from .. import rule_text
from ..core.words import count, some
from ..paths import relative
from ..record.checks import RecordError
from ..record.format import load
from ..settings import OUTPUTS, RULES_FILE, Settings
from ..signals import Signals
from . import leftovers
from .clashes import Clashes
from .inquiry import FlakyError, Inquiry
from .lab import Lab, LabError, Run
from .suite import Suite

STRIPES, PROOFS = 4, 3
MOST_ROUNDS, MOST_PARALLEL_RUNS = 3, 12
MOST_COST = 25  # serial runs' worth of tests, and a few more for a tiny suite, at which it gives up
EXCLUDED = (*OUTPUTS, "plan", "why", "keep", "cleanup", "retry", "shard")
HEADER = "# Rules for pytest-xdepends, one a line. Those under a comment like the next were found by --depends-discover.\n"


def say(line: str) -> None:
    print(line.encode("ascii", "backslashreplace").decode(), flush=True)


def discover(config: pytest.Config) -> int:
    settings = Settings(config)
    if not hasattr(config.option, "numprocesses"):
        raise pytest.UsageError("--depends-discover needs pytest-xdist, which is switched off")
    for name in EXCLUDED:
        if config.getoption(f"depends_{name}"):
            raise pytest.UsageError(f"--depends-discover cannot be combined with --depends-{name}")
    path = settings.rules_path or config.rootpath / RULES_FILE
    written = rule_text.read_text(path) if path.exists() else ""
    if written:
        rule_text.from_file(path, config.rootpath)  # so that a bad line is reported where it is
    say("xdepends: finding the rules that this suite needs. Its tests will run many times, in many orders.")
    signals = Signals(_interrupt)
    signals.install()
    with tempfile.TemporaryDirectory(prefix="xdepends-", ignore_cleanup_errors=True) as folder:
        discovery = Discovery(config, Lab(config, Path(folder).resolve(), settings.reset), settings.reset)
        try:
            return discovery.run(written)
        except LabError as error:
            say(f"xdepends: {error}")
            return pytest.ExitCode.USAGE_ERROR
        except KeyboardInterrupt:
            say("xdepends: interrupted, so there is no proof")
            return pytest.ExitCode.INTERRUPTED
        finally:
            discovery.write(path)
            discovery.conclude()
            signals.remove()


def _interrupt(name: str) -> None:
    raise KeyboardInterrupt(name)


class Discovery:
    def __init__(self, config: pytest.Config, lab: Lab, reset: str) -> None:
        asked = config.option.numprocesses
        self._workers = max(2, asked if isinstance(asked, int) else os.cpu_count() or 2) if asked else 4
        self._root = config.rootpath
        self._lab = lab
        self._reset = reset
        self._suite: Suite | None = None
        self._unexplained: dict[str, int] = {}  # with how often each has differed in a parallel run
        self._closing: list[str] = []

    def run(self, written: str) -> int:
        self._lab.reset()
        before = leftovers.snapshot(self._root)
        suite = self._suite = self._run_serially(written)
        if changed := leftovers.changed(before, self._root):
            advice = (
                ""
                if self._reset
                else " Left in place, they can hide a dependency: --depends-reset=COMMAND runs before each experiment."
            )
            say(f"  The run created or changed {count(len(changed), 'file')}: {some(changed, 10)}.{advice}")
        inquiry = Inquiry(self._lab, suite, self._workers, self._reset, say)
        clashes = Clashes(self._lab, suite, inquiry, self._root)
        self._probe(suite, inquiry)
        self._step("tests that write the same file or port, side by side")
        clashes.try_shared_resources()
        return 0 if self._prove(suite, inquiry, clashes) else 1

    def _step(self, title: str) -> None:
        say(f"[{self._cost():4.1f} runs] {title}")

    def _cost(self) -> float:
        return self._lab.tests_run / len(self._suite.tests) if self._suite else 0.0

    def _is_spent(self) -> bool:
        return self._cost() > MOST_COST and self._lab.tests_run > 500

    def _run_serially(self, written: str) -> Suite:
        self._step("the serial run")
        lab = self._lab
        run = lab.run(
            None,
            written,
            f"--depends-save={lab.folder / 'serial.json'}",
            f"-ocache_dir={lab.folder / 'cache'}",
            reset=False,
        )
        if run.code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or run.running or not run.spans:
            raise LabError(
                f"the serial run must get through its tests first. It ended like this:\n{run.output[-3000:]}"
            )
        try:
            suite = Suite(run, load(lab.folder / "serial.json"), written)
        except RecordError as error:
            raise LabError(f"the serial run left no record: {error}") from None
        lab.known_seconds = suite.seconds
        lab.startup_seconds = max(0.0, run.seconds - sum(suite.seconds.values()))
        return suite

    def _probe(self, suite: Suite, inquiry: Inquiry) -> None:
        self._step("in the reversed order")
        runs = self._run_through(suite.tests[::-1], suite.written)
        units = suite.units()
        for stripe in range(min(STRIPES, len(units))):
            self._step(f"every fourth test, from number {stripe + 1}")
            runs += self._run_through(
                suite.sorted(test for unit in units[stripe::STRIPES] for test in unit), suite.written
            )
        for _ in range(MOST_ROUNDS):
            if not self._explain_all(suite, inquiry, runs):
                break
            self._step("in the reversed order, under the rules so far")
            runs = self._run_through([test for unit in suite.units()[::-1] for test in unit], suite.rules)

    def _run_through(self, tests: Sequence[str], rules: str) -> list[Run]:
        """After a test that hangs or kills its process, the rest get another."""
        runs = [self._lab.run(tests, rules)]
        while runs[-1].running and (tests := [test for test in tests if test not in runs[-1].spans]):
            runs.append(self._lab.run(tests, rules))
        return runs

    def _explain_all(self, suite: Suite, inquiry: Inquiry, runs: Sequence[Run]) -> bool:
        """Returns whether any victim was put off, because a new rule for its file may have cured it."""
        before: dict[str, list[str]] = {}
        for run in runs:
            order = run.order
            before.update(
                {test: order[: order.index(test)] for test in suite.differing(run) if test not in before}
            )
        victims = suite.sorted(before)
        if victims:
            self._step(f"explaining {count(len(victims), 'failure')}")
        were_in_order = {victim for victim in victims if suite.is_in_order(victim)}
        has_put_off = False
        while victims and not self._is_spent():
            victim, *victims = victims
            if suite.is_in_order(victim) and victim not in were_in_order:
                has_put_off = True
                continue
            try:
                explained = inquiry.explain(victim, before[victim], victims)
            except FlakyError:
                explained = []
            if not explained:  # the very order in which it failed does not make it fail again
                suite.flaky.append(victim)
            victims = [test for test in victims if test not in explained]
        return has_put_off

    def _prove(self, suite: Suite, inquiry: Inquiry, clashes: Clashes) -> bool:
        counts = [self._workers + 1, 2 if self._workers > 2 else 4, self._workers]
        matches = 0
        for number in range(MOST_PARALLEL_RUNS):
            if self._is_spent():
                break
            run = self._run_in_parallel(suite, counts[matches], has_history=number > 0)
            victims = suite.differing(run)
            lost = [test for test in suite.tests if test not in run.outcomes]
            known = len(suite.findings)
            self._explain_parallel(suite, inquiry, clashes, run, victims)
            is_match = not lost and len(suite.findings) == known and set(victims) <= set(suite.flaky)
            matches = matches + 1 if is_match else 0
            if matches == PROOFS:
                self._closing = self._proof(suite, run, counts)
                return True
            if lost and not victims:
                say(
                    f"  {count(len(lost), 'test')} did not run. The run ended like this:\n{run.output[-2000:]}"
                )
                self._unexplained.update(dict.fromkeys(lost, 1))
            if max(self._unexplained.values(), default=0) >= PROOFS or (lost and not victims):
                break
        unexplained = some(list(self._unexplained), 10) if self._unexplained else "new tests keep failing"
        self._closing = [
            f"No proof: parallel runs still differ from the serial one. Unexplained: {unexplained}."
        ]
        return False

    def _run_in_parallel(self, suite: Suite, workers: int, *, has_history: bool) -> Run:
        self._step(f"on {workers} workers")
        folder = self._lab.folder
        (folder / "parallel.json").unlink(missing_ok=True)
        options = [f"-n{workers}", *[f"-ocache_dir={folder / 'cache'}"] * has_history]
        # Asking for a record would take a suite that needs nothing off xdist's own scheduler.
        options += [f"--depends-save={folder / 'parallel.json'}"] * (suite.declares or bool(suite.findings))
        return self._lab.run(None, suite.rules, *options)

    def _explain_parallel(
        self, suite: Suite, inquiry: Inquiry, clashes: Clashes, run: Run, victims: list[str]
    ) -> None:
        were_in_order = {victim for victim in victims if suite.is_in_order(victim)}
        locks = {victim: set(suite.locks.get(victim, ())) for victim in victims}
        while victims and not self._is_spent():
            victim, *victims = victims
            has_new_lock = suite.locks.get(victim, set()) != locks[victim]
            if has_new_lock or (suite.is_in_order(victim) and victim not in were_in_order):
                continue
            known = len(suite.findings)
            try:
                explained = self._explain_one(suite, inquiry, clashes, run, victim, victims)
            except FlakyError:
                suite.flaky.append(victim)
                self._unexplained.pop(victim, None)
                continue
            if len(suite.findings) == known:
                self._unexplained[victim] = self._unexplained.get(victim, 0) + 1
            victims = [test for test in victims if test not in explained]

    def _explain_one(
        self, suite: Suite, inquiry: Inquiry, clashes: Clashes, run: Run, victim: str, others: list[str]
    ) -> Sequence[str]:
        own = run.spans.get(victim)
        before = [
            test
            for test, span in run.spans.items()
            if own and span.end <= own.start and test in suite.position
        ]
        on_its_worker = [test for test in before if own and run.spans[test].worker == own.worker]
        base = suite.with_tied(victim)
        if not inquiry.is_fine(base, times=2):
            return inquiry.explain(victim, [], others)
        if explained := clashes.explain_lost_state(victim, run) or [victim] * clashes.explain_shared_resource(
            victim, run
        ):
            return explained
        for suspects in (on_its_worker, before):
            suspects = [test for test in suspects if test not in base]
            if suspects and not inquiry.is_fine([*suspects, *base]):
                return inquiry.explain(victim, suspects, others)
            if suspects == [test for test in on_its_worker if test not in base] and clashes.explain_clash(
                victim, run
            ):
                return [victim]
        inquiry.is_fine(base, times=5)  # a last chance to show that it is flaky
        return []

    def _proof(self, suite: Suite, last: Run, counts: Sequence[int]) -> list[str]:
        lines = [f"Proof: runs on {counts[0]}, {counts[1]} and {counts[2]} workers gave the serial outcomes."]
        if self._unexplained:
            lines.append(f"Differed once for no reason that was found: {some(list(self._unexplained), 10)}.")
        lines.append(f"Serial: {suite.serial.seconds:.2f}s. On {self._workers} workers: {last.seconds:.2f}s.")
        record = self._lab.folder / "parallel.json"
        findings = load(record).findings if record.exists() else ["limited by the number of workers alone"]
        return [
            *lines,
            *(
                f"Now {text}" if number == 0 else text.capitalize()[:1] + text[1:]
                for number, text in enumerate(findings)
            ),
        ]

    def write(self, path: Path) -> None:
        """Add to the file in its own encoding and line ends, so that the user's lines stay as they are."""
        findings = self._suite.findings if self._suite else []
        name = relative(path, self._root)
        if not findings:
            return say(f"No rule was added to {name}.") if self._suite else None
        old = path.read_bytes() if path.exists() else b""
        text, encoding = rule_text.read_text(path) if old else "", json.detect_encoding(old)
        new = (HEADER if not text else "" if text.endswith(("\n", "\r")) else "\n") + "".join(
            one.text() for one in findings
        )
        data = new.replace("\n", "\r\n" if "\r\n" in text else "\n").encode(encoding, "backslashreplace")
        try:
            with path.open("ab") as file:
                file.write(data.removeprefix("".encode(encoding)))  # without a second byte order mark
            say(f"Added {count(sum(len(one.rules) for one in findings), 'rule')} to {name}.")
        except OSError as error:
            say(f"Cannot write {name}: {error.strerror}. These are the rules:{new}")
            raise pytest.UsageError(f"cannot write {path}: {error.strerror}") from None

    def conclude(self) -> None:
        suite = self._suite
        if suite is None:
            return
        for tests, why in (
            (suite.failing, "they fail in the serial run too"),
            (suite.flaky, "they are flaky"),
        ):
            if tests:
                say(f"Left out, since {why}: {some(tests, 20)}")
        say(f"The search cost {self._cost():.1f} serial runs' worth of tests.")
        for line in self._closing:
            say(line)
