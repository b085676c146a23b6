"""The command: its options, and what it saves and says however the search ends."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest

from .. import rule_text
from ..core.text import count, some
from ..options import OUTPUTS
from ..paths import relative
from ..settings import RULES_FILE, Settings
from ..signals import Signals
from . import leftovers, rules_file
from .discovery import Discovery, run_serially
from .experiments import Experiments, say
from .rules_file import Finding
from .subprocess_runner import ExperimentError, SubprocessRunner

EXCLUDED = (*OUTPUTS, "plan", "why", "keep", "cleanup", "retry", "shard")
DEFAULT_WORKERS = 4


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
    try:
        with tempfile.TemporaryDirectory(prefix="xdepends-", ignore_cleanup_errors=True) as folder:
            return _search(
                SubprocessRunner(config, Path(folder).resolve(), settings.reset),
                path,
                written,
                _workers(config),
            )
    except ExperimentError as error:
        say(f"xdepends: {error}")
        return error.code
    except KeyboardInterrupt:
        say("xdepends: interrupted, so there is no proof. Run it again to go on from the rules so far.")
        return pytest.ExitCode.INTERRUPTED
    finally:
        signals.remove()


def _interrupt(name: str) -> None:
    raise KeyboardInterrupt(name)


def _workers(config: pytest.Config) -> int:
    asked = config.option.numprocesses or DEFAULT_WORKERS
    if not isinstance(asked, int):
        asked = os.cpu_count() or 2
    return max(2, asked)


def _search(runner: SubprocessRunner, path: Path, written: str, workers: int) -> int:
    runner.reset()
    files = leftovers.snapshot(runner.root)
    say("[ 0.0 runs] the serial run")
    experiments = Experiments(runner, run_serially(runner, written, workers))
    left = leftovers.changed(files, runner.root)
    _name_leftovers(left, runner)
    try:
        proof = Discovery(experiments).run()
    finally:
        _save(experiments.suite.findings, path, runner.root)
        named = {*left, relative(path, runner.root)}
        _name_leftovers([name for name in leftovers.changed(files, runner.root) if name not in named], runner)
        _name_left_out(experiments, has_leftovers=bool(left) and not runner.reset_command)
        say(f"The search cost {experiments.cost:.1f} serial runs' worth of tests.")
    for line in proof.conclusion():
        say(line)
    if proof.holds:
        return pytest.ExitCode.OK
    return pytest.ExitCode.TESTS_FAILED


def _save(findings: Sequence[Finding], path: Path, root: Path) -> None:
    name, text = relative(path, root), "".join(finding.text() for finding in findings)
    if not findings:
        say(f"No rule was added to {name}.")
        return
    try:
        rules_file.append(path, text)
    except OSError as error:
        say(f"These are the rules:{text}")
        raise pytest.UsageError(f"cannot write {path}: {error.strerror}") from None
    say(f"Added {count(sum(len(finding.rules) for finding in findings), 'rule')} to {name}.")


def _name_leftovers(names: Sequence[str], runner: SubprocessRunner) -> None:
    if names:
        say(f"  The tests created or changed {count(len(names), 'file')}: {some(names, 10)}")
        if not runner.reset_command:
            say("  Such files can hide a dependency. --depends-reset=COMMAND runs before each experiment.")


def _name_left_out(experiments: Experiments, *, has_leftovers: bool) -> None:
    suite = experiments.suite
    flaky = "they are flaky"
    if has_leftovers:
        flaky += ", or depend on leftover files"
    for tests, why in ((suite.failing, "they fail in the serial run too"), (suite.flaky, flaky)):
        if tests:
            say(f"Left out, since {why}:")
            for test in tests:
                say(f"  {test}")
