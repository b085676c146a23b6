"""What results and kept services rest on, besides each other: the code, and the suite's own options.

`changes` compares that for retries, resumed jobs and `--depends-keep` alike. Nothing from an earlier run is
used unless it finds no change. core/planning/reuse.py then says which of the passes fit this run.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..collect.plan_inputs import Edit
from ..core.text import have_changed
from ..record.added_options import AddedOptions, changed_options
from ..record.code import Code, changed_files, git

REST = ""  # in an outline: all but the functions


class Basis(NamedTuple):
    code: Code
    # Only `--depends-keep` has the rest.
    options: AddedOptions = {}  # noqa: RUF012
    resumed: Sequence[str] = ()  # the runs whose results and values it has used
    tests: Mapping[str, str] = {}  # the text of the files of tests that git cannot give back, by path


class Changes(NamedTuple):
    """All are empty if nothing has changed."""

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
    """The present text of a file of tests, in a form that keeps every byte. Empty if it is gone."""
    with suppress(OSError):
        return (root / path.removeprefix(code.prefix)).read_bytes().decode("latin-1")
    return ""


def _edit(path: str, then: Basis, root: Path) -> Edit | None:
    """None if either version is no valid Python."""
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
    """A module's functions and methods by qualified name, and the rest of it, without comments or places."""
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
