"""The run record as a JSON file. Every later release must open what this one writes.

Each version only adds fields to the one before, and a test leaves out those that have their default. So one
reader serves all, and the migrations work out what older versions have in another form.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

from ..core.edges import KINDS, Edge
from ..core.gc import gc_paused
from ..core.plan import Holder, Join, Shard, Tie
from ..core.results import ERROR, VERDICTS, Cause
from ..core.values import TAG, decode, encode
from ..paths import expand
from .checks import (
    COUNTS,
    LIST,
    REQUIRED,
    TEXT,
    TEXTS,
    Check,
    RecordError,
    are_seconds,
    column,
    each,
    lists,
    of,
    tuples,
)
from .files import write_atomically
from .model import Entry, Execution, Record

FORMAT = "pytest-xdepends-run"
VERSION = 4
MOST_MIB = 512

FIRST_FIELDS = Entry._fields[: Entry._fields.index("teardown_error")]
LATER_FIELDS = {name: Entry._field_defaults[name] for name in Entry._fields[len(FIRST_FIELDS) :]}


ENTRY: Mapping[str, Check] = {
    **dict.fromkeys(
        ("id", "reason", "worker", "stage", "run", "retried", "series", "waited_for", "changed"), TEXT
    ),
    **dict.fromkeys(("traceback", "output"), TEXT),
    "properties": lists(each(lambda pair: LIST([pair]) and len(pair) == 2 and TEXT(pair))),
    "dropped_values": of(bool),
    **dict.fromkeys(("start", "end", "fixture_seconds", "session_seconds"), are_seconds),
    **dict.fromkeys(
        ("cleaned_up", "teardown_error", "cleanup", "alone", "eager", "pulled", "isolated"), of(bool)
    ),
    **dict.fromkeys(("replaces", "locks", "shared", "rests_on", "errors", "failed_attempts"), TEXTS),
    "verdict": lambda values: TEXT(values) and VERDICTS.issuperset(values),
    "cause": of(dict, NoneType),
    "duration": lambda values: are_seconds([value for value in values if value is not None]),
    "batch": of(int),
    "handoff": of(dict),
    "waited_on": of(int, NoneType),
    "node": of(int, NoneType),
    "executions": LIST,
}
# The fields of a record that are taken as they stand.
PLAIN_FIELDS: Mapping[str, Check] = {
    **dict.fromkeys(("run", "started", "commit", "suite"), TEXT),
    **dict.fromkeys(("workers", "problems", "faults", "resumed", "findings", "jobs"), TEXTS),
    **dict.fromkeys(
        ("unselected", "in_other_shards", "earlier_attempts", "stages", "selected_stages"), TEXTS
    ),
    **dict.fromkeys(("strict_batches", "is_partial", "is_planned", "may_be_incomplete"), of(bool)),
    **dict.fromkeys(("slots", "outcomes"), COUNTS),
    "capacity": of(int),
    "exit_status": of(int, NoneType),
    "file_digests": each(lambda files: files is None or (type(files) is dict and TEXT(list(files.values())))),
    "resumed_faults": each(lambda faults: type(faults) is dict and TEXTS(list(faults.values()))),
}
# By version: where the fields of a record begin that it lacks.
FIRST_NEW_FIELD = {1: "files", 2: "fixtures", 3: "file_digests"}


class NotARecordError(RecordError):
    """A file is sound JSON, but no run record."""


@gc_paused()
def save(record: Record, path: Path) -> None:
    nodes = [*map(_entry_fields, record.tests), *map(_fields, record.joins)]
    for node, own in zip(nodes, record.edges, strict=True):
        node["edges"] = own
    document = {"format": FORMAT, "version": VERSION, **record._asdict()}
    del document["edges"]
    document.update(
        tests=nodes[: len(record.tests)],
        joins=nodes[len(record.tests) :],
        earlier=list(map(_entry_fields, record.earlier)),
        files=list(map(_entry_fields, record.files)),
        fixtures=list(map(_entry_fields, record.fixtures)),
        holders=[holder._asdict() for holder in record.holders],
        ties=[tie._asdict() for tie in record.ties],
        shards=[shard._asdict() for shard in record.shards],
        shard=record.shard and record.shard._asdict(),
    )
    write_atomically(
        path, json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n", private=True
    )


def _fields(holder: Entry | Join) -> dict[str, Any]:
    return {**holder._asdict(), "cause": holder.cause and holder.cause._asdict()}


def _entry_fields(entry: Entry) -> dict[str, Any]:
    fields = _fields(entry)
    fields["handoff"] = {key: json.loads(text) for key, text in entry.handoff.items()}
    fields["executions"] = [one._asdict() for one in entry.executions]
    for name, default in LATER_FIELDS.items():
        if fields[name] == default or fields[name] == []:
            del fields[name]
    return fields


@gc_paused()
def load(path: Path) -> Record:
    document = _document(path)
    version = _version(document)
    _fill_in_new_fields(document, version)

    def field(name: str, check: Check) -> Any:
        return column([document], name, check)[0]

    tests, joins, fixtures = field("tests", LIST), field("joins", LIST), field("fixtures", LIST)
    entries = _entries(tests)
    size = len(tests)
    column([*tests, *fixtures], "waited_on", _is_none_or_in(range(size + len(fixtures))), None)
    column(fixtures, "node", _is_none_or_in(range(size, size + len(joins))), None)

    is_test = each(lambda node: type(node) is int and 0 <= node < size)
    is_pair = each(lambda pair: type(pair) is list and len(pair) == 2 and is_test(pair))
    holder_checks = [lists(is_test), COUNTS, of(bool), of(bool), TEXTS, TEXT]
    tie_checks = [lists(is_test), TEXTS]
    if version >= 3:
        tie_checks += [TEXT, lists(lists(is_test))]
    shard = field("shard", of(dict, NoneType))
    record = Record(
        tests=entries,
        joins=_joins(joins),
        edges=_edges(tests + joins),
        earlier=_entries(field("earlier", LIST)),
        files=_entries(field("files", LIST)),
        fixtures=_entries(fixtures),
        ties=tuples(Tie, field("ties", LIST), *tie_checks),
        holders=tuples(Holder, field("holders", LIST), *holder_checks),
        cycles=[tuple(pair) for pair in field("cycles", lists(is_pair))],
        shards=_shards(field("shards", LIST)),
        shard=_shards([shard])[0] if shard else None,
        **{name: field(name, check) for name, check in PLAIN_FIELDS.items()},
    )
    if version == 1:
        record = _from_version_1(record)
    if version <= 2:
        record = _from_version_2(record)
    return record


def _version(document: dict[str, Any]) -> int:
    version: int = column([document], "version", of(int))[0]
    if 1 <= version <= VERSION:
        return version
    message = f"it has format version {version}, and this release reads versions 1 to {VERSION}"
    if version > VERSION:
        message += "; upgrade pytest-xdepends"
    raise RecordError(message)


def _fill_in_new_fields(document: dict[str, Any], version: int) -> None:
    if version < VERSION:
        first_new = Record._fields.index(FIRST_NEW_FIELD[version])
        for name in Record._fields[first_new:]:
            document[name] = Record._field_defaults[name]


def _is_none_or_in(nodes: range) -> Check:
    return each(lambda node: node is None or (type(node) is int and node in nodes))


def load_all(paths: Iterable[Path]) -> dict[Path, Record]:
    """The records in files and folders and behind patterns. A folder may hold other JSON files too."""
    records = {}
    passed_over: list[tuple[Path, RecordError]] = []
    for path, is_named in expand(paths):
        try:
            records[path] = load(path)
        except RecordError as error:
            if is_named or not isinstance(error, NotARecordError):
                raise RecordError(f"cannot use {path}: {error}") from None
            passed_over.append((path, error))
    if passed_over and not records:
        path, why = passed_over[0]
        raise RecordError(f"cannot use {path}: {why}")
    return records


def _document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_MIB * 2**20:
            raise RecordError(f"it is larger than the limit of {MOST_MIB} MiB")
        if path.is_char_device() or path.is_block_device():
            raise RecordError("it is a device, not a file")
        document = json.loads(path.read_bytes())
    except OSError as error:
        if path.is_dir():
            raise RecordError("it is a folder with no record in it") from None
        raise RecordError(error.strerror) from None
    except RecursionError:
        raise RecordError("it is nested too deeply") from None
    except ValueError as error:
        raise RecordError(f"it is cut off, or not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise NotARecordError("it is not a run record of pytest-xdepends")
    return document


def _from_version_2(record: Record) -> Record:
    """It does not say whether a run has resumed from others or retried them, and took both for a retry."""
    tests = [
        entry._replace(failed_attempts=[entry.retried]) if entry.retried else entry for entry in record.tests
    ]
    return record._replace(tests=tests, earlier_attempts=record.resumed)


def _from_version_1(record: Record) -> Record:
    broken = (
        re.match(r"Collection error: ([^\s:]+)(?:::\S+)?: (?!\d)(.*)", text) for text in record.problems
    )
    is_partial = any(not text.startswith("Collection error") for text in record.problems)
    return record._replace(
        files=[Entry(match[1], ERROR, reason=match[2], run=record.run) for match in broken if match],
        capacity=len(record.workers),
        is_partial=is_partial,
        is_planned=bool(record.tests) or not record.problems,
        resumed=sorted({entry.run for entry in record.earlier}),
    )


def _shards(holders: Iterable[Any]) -> list[Shard]:
    is_count = each(lambda number: type(number) is int and 0 < number < 10**9)
    return tuples(Shard, holders, is_count, is_count, TEXT)


def _causes(causes: list[Any]) -> list[Cause | None]:
    given = [cause for cause in causes if cause is not None]
    checks = TEXT, TEXT, of(bool), TEXT
    found = iter(tuples(Cause, given, *checks))
    return [None if cause is None else next(found) for cause in causes]


def _joins(joins: list[Any]) -> list[Join]:
    causes = _causes(column(joins, "cause", ENTRY["cause"]))
    checkpoints = column(joins, "is_checkpoint", of(bool), False)
    labels, are_absent = column(joins, "label", TEXT), column(joins, "absent", of(bool))
    return [Join(*fields) for fields in zip(labels, are_absent, causes, checkpoints, strict=True)]


def _edges(nodes: list[Any]) -> list[list[Edge]]:
    def is_edge(edge: Any) -> bool:
        return (
            type(edge) is list
            and len(edge) == 2
            and type(edge[0]) is int
            and 0 <= edge[0] < len(nodes)
            and edge[1] in KINDS
        )

    return [[(other, kind) for other, kind in own] for own in column(nodes, "edges", lists(each(is_edge)))]


def _as_text(stored: object) -> str:
    """Check a stored handoff value against the limits."""
    text = json.dumps(stored)
    return encode(decode(text) if TAG in text else stored)


def _entries(tests: list[Any]) -> list[Entry]:
    defaults = {**LATER_FIELDS, "duration": None}
    columns = {name: column(tests, name, ENTRY[name], defaults.get(name, REQUIRED)) for name in Entry._fields}
    columns["cause"] = _causes(columns["cause"])
    # Up to version 3, `outlives` had some of the runs that `replaces` has now.
    for place, runs in enumerate(column(tests, "outlives", TEXTS, ())):
        if runs:
            columns["replaces"][place] = sorted({*columns["replaces"][place], *runs})
    checks = [TEXT, are_seconds, are_seconds, TEXT]
    columns["executions"] = [own and tuples(Execution, own, *checks) for own in columns["executions"]]
    for place, values in enumerate(columns["handoff"]):
        try:
            columns["handoff"][place] = values and {key: _as_text(value) for key, value in values.items()}
        except (TypeError, ValueError, RecursionError) as error:
            raise RecordError(
                f"a handoff value of {columns['id'][place]!r} is past a limit: {error}"
            ) from None
    return list(map(Entry._make, zip(*columns.values(), strict=True)))
