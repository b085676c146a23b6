"""The three commands: their options, and what discovery saves and says however it ends."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pytest

from .. import rule_text
from ..core.text import count, some
from ..options import OUTPUTS
from ..paths import relative
from ..processes.owner import Owner
from ..record.cache import LAST_RUN, folder_before_start
from ..settings import RULES_FILE, Settings
from ..signals import Signals
from . import leftovers, rules_file
from .checking import check
from .cures import Cures
from .discovery import Discovery
from .experiments import Experiments, OutOfTimeError, say
from .explaining import explain
from .journal import Journal
from .processes import ExperimentError, Processes
from .rules_file import Finding

COMMANDS = ("discover", "check", "explain")
EXCLUDED = (*OUTPUTS, "plan", "why", "keep", "cleanup", "retry", "shard")
DEFAULT_WORKERS = 4


def run_command(config: pytest.Config) -> int:
    settings = Settings(config)
    name, *others = (name for name in (*COMMANDS, *EXCLUDED) if config.getoption(f"depends_{name}"))
    if others:
        raise pytest.UsageError(f"--depends-{name} cannot be combined with --depends-{others[0]}")
    if not hasattr(config.option, "numprocesses"):
        raise pytest.UsageError(f"--depends-{name} needs pytest-xdist, which is switched off")
    path, written = settings.rules_path, ""
    if path and path.exists():
        written = rule_text.read_text(path)
        rule_text.from_file(path, config.rootpath)  # so that a bad line is reported where it is
    signals = Signals(_interrupt)
    signals.install()
    going_on = " The same command goes on from here." if name == "discover" else ""
    try:
        with ExitStack() as stack:
            owner = Owner()
            stack.callback(owner.end, spare_daemons=True)  # the reset command may have restarted one
            processes = Processes(config, owner, settings.reset)
            experiments = Experiments(config, processes, written, settings.budget)
            cures = Cures(experiments, _workers(config))
            if name == "explain":
                last_run = folder_before_start(config) / "d" / "xdepends" / LAST_RUN
                return explain(experiments, cures, settings.explain, config.invocation_params.dir, last_run)
            if name == "check":
                return check(experiments, cures)
            return _discover(config, experiments, cures, path or config.rootpath / RULES_FILE)
    except ExperimentError as error:
        say(f"xdepends: {error}")
        return error.code
    except OutOfTimeError:
        say(f"xdepends: the budget is spent before the end.{going_on}")
        return pytest.ExitCode.INTERRUPTED
    except KeyboardInterrupt:
        say(f"xdepends: interrupted before the end.{going_on}")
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


def _discover(config: pytest.Config, experiments: Experiments, cures: Cures, path: Path) -> int:
    say("xdepends: finding the rules that this suite needs. Its tests will run many times.")
    root, processes = config.rootpath, experiments.processes
    processes.reset()
    files = leftovers.snapshot(root)
    sources = sorted(
        item for item in files.items() if item[0].endswith(".py") or item[0] == str(config.inipath)
    )
    typed = [str(one) for one in config.invocation_params.args if not str(one).startswith("--depends-budget")]
    journal = Journal(
        folder_before_start(config), typed, sources, path.read_bytes() if path.exists() else b""
    )
    experiments.journal = journal
    experiments.rules = rule_text.decoded(journal.first_rules)
    if len(journal):
        say(f"xdepends: going on from {count(len(journal), 'experiment')} of an earlier try.")

    def save(findings: Sequence[Finding]) -> None:
        content = rules_file.extended(journal.first_rules, "".join(finding.text() for finding in findings))
        journal.saving_rules(content)
        try:
            rules_file.write(path, content)
        except OSError as error:
            raise pytest.UsageError(f"cannot write {path}: {error.strerror}") from None

    discovery = Discovery(experiments, cures, _workers(config), save)
    try:
        has_proof = discovery.run()
    finally:
        rules = sum(len(finding.rules) for finding in discovery.findings)
        if rules:
            say(f"Added {count(rules, 'rule')} to {relative(path, root)}.")
        else:
            say("No rule was added.")
        left = [name for name in leftovers.changed(files, root) if name != relative(path, root)]
        if left:
            say(f"The tests created or changed {count(len(left), 'file')}: {some(left, 10)}")
        if left and not processes.reset_command:
            say("  Such files can hide a dependency. --depends-reset=COMMAND runs before each experiment.")
    journal.remove()
    if has_proof and not rules:
        say("The suite works under -n as it is.")
    _say_left_out(discovery.failing, "they fail in the serial run")
    _say_left_out(discovery.flaky, "they are flaky")
    say(
        f"The search cost {experiments.cost:.1f} serial runs' worth of tests: {experiments.bill()}."
        f" That is {experiments.elapsed / discovery.serial_seconds:.1f} times as long as the serial run."
    )
    for line in discovery.conclusion():
        say(line)
    return pytest.ExitCode.OK if has_proof else pytest.ExitCode.TESTS_FAILED


def _say_left_out(tests: Sequence[str], why: str) -> None:
    if tests:
        say(f"Left out, since {why}:")
    for test in tests:
        say(f"  {test}")
