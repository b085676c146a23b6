"""Whether a record can be trusted, and what it leaves to run under `--depends-retry`.

A retry leaves out what has passed in the job's earlier attempts, and runs all else. It runs everything if it
cannot tell what was wrong, since only that can show that it has been mended.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import pytest

from ..collect.plan_inputs import Narrowing
from ..core.results import PASSING
from ..record.code import Code, code_at
from ..record.decoding import RecordError
from ..record.format import load
from ..record.model import Record
from .basis import Basis, changes


def why_stale(record: Record, code: Code, root: Path) -> str:
    """Say how the code differs from that of a record. One of format 3 or older has only its commit."""
    in_files = ""
    if record.file_digests is not None:
        in_files = changes(Basis(record.code), Basis(code), root).in_code
    if record.commit and record.commit != code.commit:
        other = f"it is from the commit {record.commit[:12]}, not {code.commit[:12] or 'this one'}"
        return f"{other}, and {in_files}" if in_files.endswith("changed") else other
    return in_files


def is_of_another_suite(record: Record, code: Code, root: Path) -> bool:
    files = {entry.id.partition("::")[0] for entry in record.entries()}
    if files and not any(os.path.exists(root / file) for file in files):
        return True
    return bool(record.suite and code.suite and record.suite != code.suite)


def keep_coverage(config: pytest.Config) -> None:
    """Make pytest-cov add to the data of the earlier attempts. It erases them before a session starts."""
    arguments, root = config.known_args_namespace, config.rootpath
    if arguments.depends_retry:
        path = config.invocation_params.dir / Path(arguments.depends_retry).expanduser()
    else:
        folder = config.inipath.parent if config.inipath else root
        path = folder / Path(config.getini("depends_retry")).expanduser()
    with suppress(RecordError):  # which is reported later, or is the first attempt
        record, code = load(path), code_at(root)
        if not (
            why_stale(record, code, root) or is_of_another_suite(record, code, root) or why_all_again(record)
        ):
            arguments.cov_append = True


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
        passed -= {entry.id for entry in entries if entry.needs_retry}  # it was to run again, and has not
    blockers = {entry.cause.id for entry in entries if entry.cause}
    open_entries = [entry for entry in entries if entry.id not in passed]
    return Narrowing(
        left_out={*passed, *record.in_other_shards},
        added=[entry.id for entry in open_entries if entry.pulled or entry.id in blockers],
        awaited=[entry.id for entry in open_entries],
        shard=record.shard,
    )
