"""The files that can be made of a record."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ...record.durations import read_seconds, save_durations
from ...record.files import append, check_writable, write_atomically
from ...record.format import save
from ...record.model import Record
from .diagrams import dot, mermaid, trace
from .junit import junit
from .markdown import markdown
from .page import page

HEAD = 2**16  # bytes of a file that tell its kind
# How an earlier output of each kind begins.
OWN = {
    "save": r'\s*\{[^{]*"format":\s*"pytest-xdepends-run"',
    "html": r"(?is)\s*<!doctype html>.{0,500}<title>pytest-xdepends</title>",
    "graph": r"digraph tests \{\s+rankdir=LR;|flowchart LR\s+(n0[\[(]|classDef )",
    "trace": r'\{"traceEvents":\[\{"ph":"M","name":"process_name","pid":1,"args":\{"name":"pytest"',
    "junitxml": r"\s*(<\?xml[^>]*>)?\s*<testsuites?[ >]",
    "markdown": r"(?s).*\n## (❌|✅|⚠️) `",
}


class OutputError(Exception):
    """A path is no use. The message says why, in one line."""


def check(outputs: Mapping[str, Path], flag: str) -> None:
    """Raise an OutputError unless all these files may be written.

    `outputs` is by kind, and `flag` is how their options begin. An output replaces only an empty file, or an
    earlier output of its own kind.
    """
    taken: dict[Path, str] = {}
    for kind, path in outputs.items():
        if taken.setdefault(path.resolve(), kind) != kind:
            raise OutputError(f"{flag}{kind} and {flag}{taken[path.resolve()]} both name {path}")
        if kind == "graph" and path.suffix.lower() not in (".dot", ".mmd"):
            raise OutputError(f"{flag}graph: {path} must end in .dot (Graphviz) or .mmd (Mermaid)")
        try:
            if path.is_file() and not _may_write(kind, path):
                verb = "add to" if kind == "markdown" else "replace"
                raise OutputError(
                    f"{flag}{kind} will not {verb} {path}, which is no earlier output of that kind."
                    f" If the value was forgotten, write {flag}{kind}=FILE. Otherwise delete the file first."
                )
            if kind == "markdown" and path.exists():
                append(path, "")  # a CI's summary file may lie in a folder that is not ours to write to
            else:
                check_writable(path)
        except OSError as error:
            raise OutputError(f"{flag}{kind}: cannot write {path}: {error.strerror}") from None


def _may_write(kind: str, path: Path) -> bool:
    """Return whether an existing file is empty, or an earlier output of this kind."""
    with path.open("rb") as file:
        data = file.read(HEAD)
    head = data.decode(json.detect_encoding(data), "replace")
    if kind == "durations" and head.strip():
        return read_seconds(path) is not None
    if kind == "markdown" and not re.match(OWN["save"], head):
        if path.suffix.lower() in (".md", ".markdown") or str(path) == os.environ.get("GITHUB_STEP_SUMMARY"):
            return True
    return not head.strip() or bool(re.match(OWN[kind], head))


def write(kind: str, path: Path, record: Record, title: str, *, ran: bool = True) -> None:
    """Write one kind of output. `ran` is false for a plan that was only collected."""
    if kind == "save":
        save(record, path)
    elif kind == "graph":
        draw = dot if path.suffix.lower() == ".dot" else mermaid
        write_atomically(path, draw(record, coloured=ran))
    elif kind == "durations":
        save_durations(record, path)
    elif kind == "trace":
        write_atomically(path, trace(record))
    elif kind == "junitxml":
        write_atomically(path, junit(record, title))
    elif kind == "markdown":
        append(path, markdown(record, title))
    else:
        write_atomically(path, page(record, title, "done" if ran else "plan"))
