"""The run record as a JSON file. Every later release must open what this one writes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..core.graph import AFTER, CLEANS_UP, ON, STAGE, WAITS, Edge
from ..core.plan import Join
from ..core.values import encode
from ..core.verdicts import VERDICTS, Cause
from .files import write_atomically
from .model import Entry, Record

FORMAT = "pytest-xdepends-run"
VERSION = 1
MOST_MIB = 512


class RecordError(Exception):
    pass


def save(record: Record, path: Path) -> None:
    def entry(entry: Entry) -> dict[str, object]:
        handoff = {key: json.loads(text) for key, text in entry.handoff.items()}
        return {**entry._asdict(), "cause": entry.cause and entry.cause._asdict(), "handoff": handoff}

    size = len(record.tests)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "run": record.run,
        "started": record.started,
        "workers": record.workers,
        "problems": record.problems,
        "tests": [
            {**entry(test), "edges": own} for test, own in zip(record.tests, record.edges, strict=False)
        ],
        "joins": [
            {**join._asdict(), "cause": join.cause and join.cause._asdict(), "edges": own}
            for join, own in zip(record.joins, record.edges[size:], strict=True)
        ],
        "earlier": [entry(test) for test in record.earlier],
    }
    write_atomically(
        path, json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n", private=True
    )


def load(path: Path) -> Record:
    try:
        if path.stat().st_size > MOST_MIB * 2**20:
            raise RecordError(f"it is larger than the limit of {MOST_MIB} MiB")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise RecordError(error.strerror) from None
    except RecursionError:
        raise RecordError("it is nested too deeply") from None
    except ValueError as error:
        raise RecordError(f"it is cut off, or not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RecordError("it is not a run record of pytest-xdepends")
    version = _field(document, "version", int)
    if version != VERSION:
        advice = "; upgrade pytest-xdepends" if version > VERSION else ""
        raise RecordError(
            f"it has format version {version}, and this release reads version {VERSION}{advice}"
        )
    tests, joins = _field(document, "tests", list), _field(document, "joins", list)
    return Record(
        _field(document, "run", str),
        _field(document, "started", str),
        _strings(document, "workers"),
        [_entry(test) for test in tests],
        [Join(_field(join, "label", str), _field(join, "absent", bool), _cause(join)) for join in joins],
        [_edges(node, len(tests) + len(joins)) for node in tests + joins],
        [_entry(test) for test in _field(document, "earlier", list)],
        _strings(document, "problems"),
    )


def _damaged(holder: object, name: str) -> RecordError:
    where = f" of {holder['id']!r}" if isinstance(holder, dict) and isinstance(holder.get("id"), str) else ""
    return RecordError(f"it is damaged: the field {name!r}{where} is missing or has a wrong value")


def _field(holder: object, name: str, *kinds: type) -> Any:
    if not isinstance(holder, dict) or name not in holder or type(holder[name]) not in kinds:
        raise _damaged(holder, name)
    return holder[name]


def _strings(holder: object, name: str) -> list[str]:
    strings: list[str] = _field(holder, name, list)
    if not all(isinstance(string, str) for string in strings):
        raise _damaged(holder, name)
    return strings


def _seconds(holder: object, name: str) -> float:
    seconds: float = _field(holder, name, int, float)
    if not 0 <= seconds < 1e12:
        raise _damaged(holder, name)
    return seconds


def _cause(holder: object) -> Cause | None:
    cause = _field(holder, "cause", dict, type(None))
    if cause is None:
        return None
    kinds = zip(Cause._fields, (str, str, bool, str), strict=True)
    return Cause(*(_field(cause, name, kind) for name, kind in kinds))


def _edges(holder: object, nodes: int) -> list[Edge]:
    edges = []
    for edge in _field(holder, "edges", list):
        match edge:
            case [int(other), str(kind)] if 0 <= other < nodes and kind in (
                ON,
                AFTER,
                CLEANS_UP,
                STAGE,
                WAITS,
            ):
                edges.append((other, kind))
            case _:
                raise _damaged(holder, "edges")
    return edges


def _entry(test: Any) -> Entry:
    test_id = _field(test, "id", str)
    if _field(test, "verdict", str) not in VERDICTS:
        raise _damaged(test, "verdict")
    try:
        handoff = {key: encode(value) for key, value in _field(test, "handoff", dict).items()}
    except ValueError as error:
        raise RecordError(f"a handoff value of {test_id!r} is past a limit: {error}") from None
    return Entry(
        test_id,
        test["verdict"],
        _cause(test),
        _field(test, "reason", str),
        _field(test, "worker", str),
        _seconds(test, "start"),
        _seconds(test, "end"),
        None if test.get("duration") is None else _seconds(test, "duration"),
        _field(test, "batch", int),
        _field(test, "stage", str),
        handoff,
        _field(test, "cleaned_up", bool),
        _field(test, "run", str),
        _strings(test, "replaces"),
        _strings(test, "outlives"),
    )
