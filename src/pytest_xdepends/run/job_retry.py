"""`--depends-retry`: whether a record can be trusted, and what it leaves to run.

A retry leaves out what has passed in the job's earlier attempts, and runs all else. It runs everything if it
cannot tell what was wrong, since only that can show that it has been mended.
"""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..collect.plan_inputs import Narrowing
from ..core.results import PASSING
from ..record.model import Record

COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT", "BUILD_SOURCEVERSION", "CIRCLE_SHA1")


class Origin(NamedTuple):
    """What a run has tested."""

    commit: str  # empty if it is not known
    suite: str  # the rootdir's path in its repository, or else its name; empty if it is not known


def origin_of(root: Path) -> Origin:
    try:
        done = subprocess.run(
            ["git", "rev-parse", "HEAD", "--show-prefix"],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=10,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        commit = next(filter(None, map(os.environ.get, COMMIT_VARIABLES)), "")
        return Origin(commit, "" if commit else root.name)
    commit, _, folder = done.stdout.partition("\n")
    return Origin(commit, f"./{folder.strip()}")


def why_untrusted(record: Record, origin: Origin, root: Path) -> str | None:
    if record.commit and record.commit != origin.commit:
        return f"it is from the commit {record.commit[:12]}, not {origin.commit[:12] or 'this one'}"
    files = {entry.id.partition("::")[0] for entry in record.entries()}
    is_foreign = files and not any(os.path.exists(root / file) for file in files)
    if is_foreign or (record.suite and origin.suite and record.suite != origin.suite):
        return "it is from another suite"
    return None


def why_all_again(record: Record) -> str | None:
    if record.faults:
        return record.faults[0].partition("\n")[0].rstrip(":")
    if not record.is_planned:
        return "it ended before it knew its tests"
    return None


def narrowing(record: Record) -> Narrowing:
    entries = record.own_entries()
    # A wide fixture's teardown error may have landed on a test that does not use the fixture.
    # Only the tests of that process can show whether it is mended.
    suspect = {(entry.run, entry.worker) for entry in entries if entry.teardown_error}
    passed = set()
    if why_all_again(record) is None:
        passed = {
            one.id for one in entries if one.verdict in PASSING and (one.run, one.worker) not in suspect
        }
    blockers = {entry.cause.id for entry in entries if entry.cause}
    open_entries = [entry for entry in entries if entry.needs_retry or entry.id not in passed]
    return Narrowing(
        left_out={*passed, *record.in_other_shards},
        added=[entry.id for entry in open_entries if entry.pulled or entry.id in blockers],
        awaited=[entry.id for entry in open_entries],
        shard=record.shard,
    )
