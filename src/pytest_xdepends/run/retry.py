"""Reading the records of earlier runs: whether they can be trusted, and what they leave to run.

`changes` compares the code and the options of two runs, for retries, resumed jobs and `--depends-keep` alike.
Nothing from an earlier run is used unless it finds no change. graph/selection.py then says which of the
passes fit this run.

A retry leaves out what has passed in the job's earlier attempts, and runs all else. It runs everything if it
cannot tell what was wrong, since only that can show that it has been mended.
"""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from ..collect.plan_inputs import Edit, Narrowing
from ..graph.estimates import Durations
from ..graph.results import PASSING
from ..graph.text import have_changed, some
from ..notices import warn
from ..record.added_options import AddedOptions, changed_options
from ..record.code import Code, changed_files, code_at, git
from ..record.decoding import RecordError
from ..record.durations import load_durations
from ..record.format import load, load_all
from ..record.model import Entry, Record, merge
from ..settings import Settings

REST = ""  # in an outline: all but the functions


class Basis(NamedTuple):
    """The code and the options of a run."""

    code: Code
    # Only `--depends-keep` has the rest.
    options: AddedOptions = {}  # noqa: RUF012
    resumed: Sequence[str] = ()  # the runs whose results and values it has used
    tests: Mapping[str, str] = {}  # the text of the files of tests that git cannot give back, by path


class Changes(NamedTuple):
    """What differs between two runs. All fields are empty if nothing does."""

    in_options: str = ""  # in words
    in_code: str = ""
    edits: Sequence[Edit] = ()  # if `in_code` is empty: those to files of tests


def changes(then: Basis, now: Basis, root: Path, test_files: Sequence[str] = ()) -> Changes:
    """Compare two runs. Edits of files that match `test_files` are listed, for planning to judge."""
    in_options = ""
    if flags := changed_options(then.options, now.options):
        in_options = have_changed(flags)
    elif list(then.resumed) != list(now.resumed):
        in_options = "the resumed records have changed"

    paths = changed_files(then.code, now.code, root)
    if paths is None:
        return Changes(in_options, "the code cannot be compared with what it was")
    prefix = now.code.prefix
    edits = [_edit(path, then, root) if is_test_file(path, now.code, test_files) else None for path in paths]
    if others := [path.removeprefix(prefix) for path, edit in zip(paths, edits, strict=True) if edit is None]:
        return Changes(in_options, have_changed(others))
    return Changes(in_options, edits=[edit for edit in edits if edit and edit.functions])


def is_test_file(path: str, code: Code, patterns: Sequence[str]) -> bool:
    is_candidate = path.startswith(code.prefix) and path.endswith(".py") and Path(path).name != "conftest.py"
    return is_candidate and any(map(Path(path).match, patterns))


def text_at(path: str, code: Code, root: Path) -> str:
    """Return the present text of a file of tests, in a form that keeps every byte. Empty if it is gone."""
    with suppress(OSError):
        return (root / path.removeprefix(code.prefix)).read_bytes().decode("latin-1")
    return ""


def _edit(path: str, then: Basis, root: Path) -> Edit | None:
    """Return which functions of a file have changed, or None if either version is no valid Python."""
    old = then.tests.get(path, "").encode("latin-1")
    if path not in then.tests and then.code.is_in_git:
        old = git(root, "cat-file", "blob", "--end-of-options", f"{then.code.commit}:{path}") or b""
    try:
        before, after = _outline(old), _outline(text_at(path, then.code, root).encode("latin-1"))
    except (SyntaxError, ValueError, RecursionError):
        return None
    functions = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    return Edit(path.removeprefix(then.code.prefix), functions)


def _outline(source: bytes) -> dict[str, str]:
    """Return a module's functions by qualified name, and the rest of it, without comments or places."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pytest shows those when it imports the file
        tree = ast.parse(source)
    outline: dict[str, str] = {}
    for name, function in _take_functions(tree, ""):
        outline[name] = outline.get(name, "") + ast.dump(function)
    return {**outline, REST: ast.dump(tree)}


def _take_functions(parent: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, ast.AST]]:
    """Remove the functions from a module or class and from the classes in it, and yield them."""
    for node in list(parent.body):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            parent.body.remove(node)
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _take_functions(node, f"{prefix}{node.name}.")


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


def why_all_again(record: Record) -> str | None:
    """Return why a retry of this record has to run all its tests, or None if it need not."""
    if record.faults:
        return record.faults[0].partition("\n")[0].rstrip(":")
    if not record.is_planned:
        return "it ended before it knew its tests"
    return None


def narrowing(record: Record) -> Narrowing:
    """Return which tests a retry of this record leaves out, adds and expects."""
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


def will_leave_out_passes(path: Path, root: Path) -> bool:
    """Return whether a retry from this file will trust the passes in it."""
    try:
        record, code = load(path), code_at(root)
    except RecordError:  # which is reported later, or is the first attempt
        return False
    return not (
        why_stale(record, code, root) or is_of_another_suite(record, code, root) or why_all_again(record)
    )


def read_retried(
    config: pytest.Config, settings: Settings, code: Code, note: Callable[[str], None]
) -> Record | None:
    """Return the record of `--depends-retry`, if there is one that can be trusted."""
    path, wanted, root = settings.retry, settings.shard, config.rootpath
    assert path
    if not path.exists():
        note(f"xdepends: there is no {path.name} to retry yet, so this is the first attempt")
        return None
    record, *others = _records("--depends-retry", [path]).values()
    if others:
        raise pytest.UsageError(
            f"--depends-retry: {path} has several records; merge them with `xdepends report --save`"
        )
    why = why_stale(record, code, root)
    if is_of_another_suite(record, code, root):
        why = "it is from another suite"
    if why:
        note(f"xdepends: {path.name} is not trusted, so everything runs: {why}")
        return None
    if fault := why_all_again(record):
        note(f"xdepends: everything runs again, since in {path.name} {fault}")
    if wanted and record.shard and record.shard[:2] != wanted:
        raise pytest.UsageError(
            f"--depends-retry: {path} is of shard {record.shard.which}/{record.shard.total},"
            f" not {wanted[0]}/{wanted[1]}"
        )
    return record


def read_resumed(
    config: pytest.Config, settings: Settings, code: Code, note: Callable[[str], None]
) -> tuple[list[Record], list[str]]:
    """Return the records of `--depends-resume` that can be trusted, and what had not passed in the others."""
    records, root = _records("--depends-resume", settings.resume), config.rootpath
    files = {entry.id.partition("::")[0] for record in records.values() for entry in record.entries()}
    if files and not any(os.path.exists(root / file) for file in files):
        warn(
            config,
            f"no test in the resumed records is under the rootdir {root}. If that is the"
            " wrong rootdir, write --depends-resume=FILE with the equals sign.",
        )
    reasons = {path: why_stale(record, code, root) for path, record in records.items()}
    for why in filter(None, dict.fromkeys(reasons.values())):
        names = some([path.name for path in records if reasons[path] == why])
        note(f"xdepends: not resuming from {names}: {why}")
    stale = results_of([record for path, record in records.items() if reasons[path]])
    unproven = [test for test, entry in stale.items() if entry.needs_retry]
    return [record for path, record in records.items() if not reasons[path]], unproven


def results_of(records: Sequence[Record]) -> dict[str, Entry]:
    """Return one result for each test of these records."""
    return merge(entry for record in records for entry in record.entries())


def read_durations(paths: Sequence[Path]) -> Durations:
    """Return the durations in the files of `--depends-durations`."""
    try:
        return load_durations(paths)
    except RecordError as error:
        raise pytest.UsageError(f"--depends-durations: {error}") from None


def _records(flag: str, paths: Sequence[Path]) -> dict[Path, Record]:
    try:
        return load_all(paths)
    except RecordError as error:
        raise pytest.UsageError(f"{flag}: {error}") from None
