"""The files that can be made of a record. Each kind's code is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..record.files import append, check_writable, write_atomically
from ..record.model import Record


class OutputError(Exception):
    """A path is no use. The message says why, in one line."""


def check(outputs: Mapping[str, Path], flag: str) -> None:
    """`outputs` is by kind, and `flag` is how the options for them begin."""
    taken: dict[Path, str] = {}
    for kind, path in outputs.items():
        if taken.setdefault(path.resolve(), kind) != kind:
            raise OutputError(f"{flag}{kind} and {flag}{taken[path.resolve()]} both name {path}")
        if kind == "graph" and path.suffix.lower() not in (".dot", ".mmd"):
            raise OutputError(f"{flag}graph: {path} must end in .dot (Graphviz) or .mmd (Mermaid)")
        try:
            if kind == "markdown" and path.exists():
                append(path, "")  # a CI's summary file may lie in a folder that is not ours to write to
            else:
                check_writable(path)
        except OSError as error:
            raise OutputError(f"{flag}{kind}: cannot write {path}: {error.strerror}") from None


def write(kind: str, path: Path, record: Record, title: str, *, ran: bool = True) -> None:
    if kind == "save":
        from ..record.format import save

        save(record, path)
    elif kind == "graph":
        from .diagrams import dot, mermaid

        draw = dot if path.suffix.lower() == ".dot" else mermaid
        write_atomically(path, draw(record, coloured=ran))
    elif kind == "trace":
        from .trace import trace

        write_atomically(path, trace(record))
    elif kind == "junitxml":
        from .junit import junit

        write_atomically(path, junit(record, title))
    elif kind == "markdown":
        from .markdown import markdown

        append(path, markdown(record, title))
    else:
        from .page import page

        write_atomically(path, page(record, title, "done" if ran else "plan"))
