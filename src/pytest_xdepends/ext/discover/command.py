"""The three commands: their options, which failures they explain, and what they save and print."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from hashlib import sha256
from pathlib import Path

import pytest

from ...collect import rule_text
from ...graph.text import bare, count, some
from ...options import OUTPUTS
from ...paths import relative
from ...processes.owner import Owner
from ...record import LAST_FAILED_RUN
from ...record.cache import folder_before_start
from ...record.decoding import RecordError
from ...record.format import load
from ...settings import RULES_FILE, Settings
from ...signals import Signals
from . import fixes
from .causes import ITSELF, NEED, ON_WORKER, UNKNOWN, Explanation, Sighting, explain, sighting
from .discovery import Discovery
from .processes import TrialError
from .suite import Suite
from .trials import OutOfTimeError, Span, Trials, as_time

COMMANDS = ("discover", "check", "explain")
EXCLUDED = (*OUTPUTS, "plan", "why", "keep", "cleanup", "retry", "shard")
DEFAULT_WORKERS = 4
MOST_FILES = 200_000  # that are looked at for leftovers
PASSED_OVER = {"__pycache__", "node_modules", "site-packages", ".git", ".hg", ".tox", ".venv", ".hypothesis"}
MOST_EXPLAINED = 10  # test functions of one record
Run = tuple[dict[str, Span], list[str]]  # when and where each test ran, and those that have failed


def run_command(config: pytest.Config) -> int:
    """Run `--depends-explain`, `--depends-check` or `--depends-discover`, and return the exit code."""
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
    with ExitStack() as stack:
        stack.callback(signals.remove)
        owner = Owner()
        stack.callback(owner.end, spare_daemons=True)  # the reset command may have restarted one
        trials = Trials(config, settings, owner, written)
        stack.enter_context(closing(trials.processes))
        try:
            if name == "explain":
                last_run = folder_before_start(config) / "v" / LAST_FAILED_RUN
                return explain_all(trials, settings.explain, config.invocation_params.dir, last_run)
            if name == "check":
                return _check(trials, _workers(config))
            return _discover(config, settings, trials, path or config.rootpath / RULES_FILE)
        except TrialError as error:
            trials.say(f"xdepends: {error}")
            return error.code
        except OutOfTimeError:
            trials.say(f"xdepends: the budget is spent before the end.{going_on}")
        except KeyboardInterrupt:
            trials.say(f"xdepends: interrupted before the end.{going_on}")
    return pytest.ExitCode.INTERRUPTED


def _interrupt(name: str) -> None:
    raise KeyboardInterrupt(name)


def _workers(config: pytest.Config) -> int:
    asked = config.option.numprocesses or DEFAULT_WORKERS
    if not isinstance(asked, int):
        asked = os.cpu_count() or 2
    return max(2, asked)


def _check(trials: Trials, workers: int) -> int:
    """Look for undeclared dependencies, print them, and return the exit code. It writes no rule."""
    findings: list[Explanation] = []
    discovery = Discovery(trials, workers, findings.append)
    discovery.check()
    findings += [Explanation("", f"{test} is flaky.") for test in discovery.flaky]
    findings += [Explanation("", sentence) for sentence in discovery.incurable.values()]
    for found in findings:
        show(trials, found)
    trials.say(f"\nThis took {trials.bill()}.")
    if findings:
        trials.say(f"The check has failed, with {count(len(findings), 'cause')}.")
        return pytest.ExitCode.TESTS_FAILED
    tests = count(len(trials.expected), "test")
    trials.say(f"The check has passed: {tests} ran without the rest of the suite, and apart.")
    return pytest.ExitCode.OK


def _discover(config: pytest.Config, settings: Settings, trials: Trials, path: Path) -> int:
    """Find the rules that the suite needs, add them to the rules file, and return the exit code."""
    say, root, cache = trials.say, config.rootpath, folder_before_start(config)
    say("xdepends: finding the rules that this suite needs. Its tests will run many times.")
    trials.processes.reset()
    files = _files_in(root, but=cache)
    typed = [str(one) for one in config.invocation_params.args if not str(one).startswith("--depends-budget")]
    sources = sorted(
        item for item in files.items() if item[0].endswith(".py") or item[0] == str(config.inipath)
    )
    journal = cache / "d" / "xdepends" / f"search-{sha256(ascii([typed, sources]).encode()).hexdigest()[:24]}"
    if known := trials.open_journal(journal):
        say(f"xdepends: going on from {count(known, 'trial')} of an earlier try.")
    added: list[str] = []

    def save(found: Explanation) -> None:
        command = found.command.replace("pytest ", "pytest --depends-rules-file=none ")
        if command and settings.reset:
            command = f"{settings.reset} && {command}"
        fixes.append(path, found.rules, found.sentence, command)
        added.extend(found.rules)
        say("\n    ".join([f"  {found.sentence}", *found.rules]))

    discovery = Discovery(trials, _workers(config), save)
    try:
        discovery.discover()
    finally:
        say(
            f"Added {count(len(added), 'rule')} to {relative(path, root)}." if added else "No rule was added."
        )
        changed = [name for name, state in _files_in(root, but=cache).items() if files.get(name) != state]
        if left := sorted(relative(name, root) for name in changed if name != str(path)):
            say(f"The tests created or changed {count(len(left), 'file')}: {some(left, 10)}")
            if not settings.reset:
                say("  Such files can hide a dependency. --depends-reset=COMMAND runs before each trial.")
    for old in journal.parent.glob("search-*"):
        with suppress(OSError):
            old.unlink()
    return _conclude(trials, discovery, settings, _workers(config))


def _conclude(trials: Trials, discovery: Discovery, settings: Settings, workers: int) -> int:
    """Say what was run, and no more."""
    say = trials.say
    for why, tests in (
        ("they fail in the serial run", discovery.failing),
        ("they are flaky", discovery.flaky),
    ):
        if tests:
            say("\n  ".join([f"Left out, since {why}:", *tests]))
    say(f"This took {trials.bill()}, where the serial run took {as_time(discovery.serial_seconds)}.")
    for line in _speed_up(trials, settings.slots, workers):
        say(line)
    compared = len(trials.expected) - len(discovery.failing) - len(discovery.flaky)
    if discovery.incurable or not compared:
        say(
            "\n  ".join(["Runs on workers still differ from the serial run.", *discovery.incurable.values()])
            if compared
            else "Every test was left out."
        )
        return pytest.ExitCode.TESTS_FAILED
    if trials.has_selection:
        say("Tests outside the selection were not run, and may yet disturb these.")
    one, other = discovery.passed_on
    say(
        f"The last runs, on {one} and {other} workers, gave the serial outcomes of {count(compared, 'test')}."
    )
    return pytest.ExitCode.OK


def _speed_up(trials: Trials, slots: Mapping[str, int], workers: int) -> Iterator[str]:
    """Yield the speed-up that the rules leave, and the lock or unit that is to blame if it is little."""
    suite, seconds = trials.selection, trials.seconds
    work = sum(seconds.values())
    speed_up = work / (suite.least_seconds(seconds, slots, workers) or 1)
    yield f"The rules leave a speed-up of at most {speed_up:.1f} on {workers} workers."

    def time_of(tests: Sequence[str]) -> float:
        return sum(seconds.get(test, 0.0) for test in tests)

    users: dict[str, list[str]] = defaultdict(list)
    for planned in suite.plan.tests:
        for lock in planned.locks:
            users[lock].append(planned.pytest_id)
    lock = max(users, key=lambda name: time_of(users[name]), default="")
    unit = max(suite.units(suite.tests), key=time_of)
    too_much = max(work / 2, 1.25 * work / workers)
    if lock and time_of(users[lock]) / slots.get(lock, 1) > too_much:
        share = time_of(users[lock]) / work
        yield (
            f"  The lock {lock} leaves little, since it covers {share:.0%} of the tests' time."
            ' To do without it, see "A database for each worker" in the manual (docs/recipes.md).'
        )
    elif len(unit) > 1 and time_of(unit) > too_much:
        yield (
            f"  {len(unit)} tests, from {unit[0]} on, share one worker and take {time_of(unit) / work:.0%} of"
            " the time. --depends-plan shows what ties them."
        )


def _files_in(root: Path, but: Path) -> dict[str, tuple[int, int]]:
    """Return, by path, when each file was last changed, and its size."""
    found: dict[str, tuple[int, int]] = {}
    for folder, subfolders, names in os.walk(root):
        if len(found) > MOST_FILES:
            break
        subfolders[:] = [name for name in subfolders if name not in PASSED_OVER and Path(folder, name) != but]
        for name in names:
            with suppress(OSError):
                status = os.stat(path := os.path.join(folder, name))
                found[path] = status.st_mtime_ns, status.st_size
    return found


def explain_all(trials: Trials, target: str, directory: Path, last_run: Path) -> int:
    """Explain the failures of a record, or of one test.

    `last_run` is the file that a parallel run with failures leaves in the cache.
    """
    if "::" not in target and (target.endswith(".json") or (directory / target).is_file()):
        spans, victims = _from_record(directory / target)
        if not victims:
            trials.say(f"xdepends: no test has failed in {target}.")
            return pytest.ExitCode.OK
        suite, failed = trials.suite_under(trials.rules, whole=True), victims
    else:
        suite = trials.suite_under(trials.rules, whole=True)
        spans, failed = _from_cache(last_run, suite)
        victims = _find(suite, target, failed)
    trials.processes.slowest = max((end - start for start, end, _ in spans.values()), default=None)
    # One case of a function stands for all.
    victims = list({bare(test): test for test in reversed(victims)}.values())[::-1]
    is_explained = True
    for victim in victims[:MOST_EXPLAINED]:
        if victim not in suite.position:
            trials.say(f"\n{victim} is not in the suite that this command collects.")
            is_explained = False
            continue
        seen = Sighting(before=suite.tests[: suite.position[victim]])  # all that is known without a run
        if victim in failed and victim in spans:
            seen = sighting(victim, spans)
        found = explain(trials, victim, seen, passes_serially=False)
        show(trials, found)
        is_explained &= found.kind != UNKNOWN
    if rest := victims[MOST_EXPLAINED:]:
        trials.say(f"\nThat leaves {count(len(rest), 'failure')}: {some(rest)}")
    trials.say(f"\nThis took {trials.bill()}.")
    return pytest.ExitCode.OK if is_explained else pytest.ExitCode.TESTS_FAILED


def _from_record(path: Path) -> Run:
    """Return when and where each test of a run record ran, and which tests failed."""
    try:
        tests = load(path).tests
    except RecordError as error:
        raise pytest.UsageError(f"--depends-explain: cannot use {path}: {error}") from None
    spans = {entry.id: Span(entry.start, entry.end, entry.worker) for entry in tests if entry.worker}
    return spans, [entry.id for entry in tests if entry.is_failure]


def _from_cache(path: Path, suite: Suite) -> Run:
    """Return when and where each test of the last failed run ran, and which tests failed."""
    spans, failed = {}, []
    with suppress(OSError, ValueError, TypeError, AttributeError):  # damage only loses the help
        for nodeid, (worker, start, end, has_failed) in json.loads(path.read_bytes()).items():
            test = nodeid if nodeid in suite.position else nodeid.rpartition("@")[0]  # xdist's group
            spans[test] = Span(float(start), float(end), worker)
            if has_failed:
                failed.append(test)
    return spans, failed


def _find(suite: Suite, target: str, failed: list[str]) -> list[str]:
    """Return the test with this node id, or this end of one.

    Of several cases, one that has failed is meant.
    """
    end = "::" + (target.replace("\\", "/") if "[" not in target else target)
    found = [test for test in suite.tests if f"::{test}".endswith(end) or f"::{bare(test)}".endswith(end)]
    if not found:
        raise pytest.UsageError(f"--depends-explain: {target!r} is neither a record's file nor a test")
    functions = sorted({bare(test) for test in found})
    if len(functions) > 1:
        raise pytest.UsageError(f"--depends-explain: {target!r} could be {some(functions)}")
    return [test for test in found if test in failed] or found


def show(trials: Trials, found: Explanation) -> None:
    """Print a cause, the command that shows it, and the rules that fix it."""
    lines = [f"\n{found.sentence}"]
    if found.command:
        lines.append(f"  To see it: {found.command}")
    if found.rules:
        lines += ["  To fix it, add to xdepends.rules:", *(f"    {rule}" for rule in found.rules)]
    elif found.kind in (ITSELF, ON_WORKER):
        lines.append("  No rule can fix it.")
    elif found.command:
        lines.append("  No rule was found that fixes it.")
    if found.kind == NEED and found.rules:
        lines.append(
            "  Such a rule pulls nothing in. To run the test alone, name its needs in depends(on=...)."
        )
    trials.say("\n".join(lines))
