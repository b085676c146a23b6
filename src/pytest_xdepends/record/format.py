"""The run record as a JSON file. Every later release must open what this one writes.

Each version only adds fields to the one before, and a test leaves out those that have their default. So one
reader serves all, and the migrations work out what older versions have in another form.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from ..graph.edges import KINDS, gc_paused
from ..graph.plan import Join
from ..graph.results import ERROR, VERDICTS
from ..paths import expand
from ..plain_data import TAG, decode, encode
from .decoding import FieldError, RecordError, are_seconds, from_json
from .files import write_atomically
from .model import Entry, Record

FORMAT = "pytest-xdepends-run"
VERSION = 4
MOST_MIB = 512

FIRST_FIELDS = Entry._fields[: Entry._fields.index("teardown_error")]
LATER_FIELDS = {name: Entry._field_defaults[name] for name in Entry._fields[len(FIRST_FIELDS) :]}


TIMES = ("start", "end", "duration", "fixture_seconds", "session_seconds")

# By version: where the fields of a record begin that it lacks.
FIRST_NEW_FIELD = {1: "files", 2: "fixtures", 3: "file_digests"}


class NotARecordError(RecordError):
    """A file is sound JSON, but no run record."""


@gc_paused()
def save(record: Record, path: Path) -> None:
    """Write a record to a file, in the newest format."""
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
    """Return an entry as a JSON object, without the later fields that have their defaults."""
    fields = _fields(entry)
    fields["handoff"] = {key: json.loads(text) for key, text in entry.handoff.items()}
    fields["executions"] = [one._asdict() for one in entry.executions]
    for name, default in LATER_FIELDS.items():
        if fields[name] == default or fields[name] == []:
            del fields[name]
    return fields


@gc_paused()
def load(path: Path) -> Record:
    """Read a record of any released version. Raises a RecordError if the file is no use."""
    document = _document(path)
    version = _version(document)
    for name in Record._fields:
        if name == FIRST_NEW_FIELD.get(version):
            break
        if name != "edges" and name not in document:
            raise FieldError(name, document)
    fields = {name: _entries(document, name) for name in ("tests", "earlier", "files", "fixtures")}
    nodes = [*fields["tests"], *_objects(document, "joins")]
    record: Record = from_json(Record, {**document, **fields, "edges": [node.get("edges") for node in nodes]})
    for entry in chain(*fields.values()):
        for name in FIRST_FIELDS:
            if name not in entry and name != "duration":
                raise FieldError(name, entry)
    _check_entries(record)
    _check_numbers(record)
    if version == 1:
        record = _from_version_1(record)
    if version <= 2:
        record = _from_version_2(record)
    return record


def _version(document: dict[str, Any]) -> int:
    """Return a document's format version. Raises RecordError if this release cannot read it."""
    version = document.get("version")
    if type(version) is not int:
        raise FieldError("version", document)
    if 1 <= version <= VERSION:
        return version
    message = f"it has format version {version}, and this release reads versions 1 to {VERSION}"
    if version > VERSION:
        message += "; upgrade pytest-xdepends"
    raise RecordError(message)


def load_all(paths: Iterable[Path]) -> dict[Path, Record]:
    """Return the records in files and folders and behind patterns. A folder may hold other JSON files too."""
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
    """Return the JSON in a record's file. Raises RecordError if it is no record."""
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
    """Fill in what a record of version 2 has in another form.

    It does not say whether a run has resumed from others or retried them, and took both for a retry.
    """
    tests = [
        entry._replace(failed_attempts=[entry.retried]) if entry.retried else entry for entry in record.tests
    ]
    return record._replace(tests=tests, earlier_attempts=record.resumed)


def _from_version_1(record: Record) -> Record:
    """Return a record of version 1 with the fields that later versions have added."""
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


def _as_text(stored: object) -> str:
    """Check a stored handoff value against the limits."""
    text = json.dumps(stored)
    return encode(decode(text) if TAG in text else stored)


def _objects(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = document.get(name, [])
    if type(found) is not list or not all(type(one) is dict for one in found):
        raise FieldError(name, document)
    return found


def _entries(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return a list of entries, with the fields that the file holds in another form as `Entry` has them."""
    entries = _objects(document, name)
    for entry in entries:
        # Up to version 3, `outlives` had some of the runs that `replaces` has now.
        if type(entry.get("outlives")) is list and type(entry.get("replaces")) is list:
            entry["replaces"] = sorted(set(map(str, entry["replaces"] + entry["outlives"])))
        if type(entry.get("handoff")) is dict:
            try:
                entry["handoff"] = {key: _as_text(value) for key, value in entry["handoff"].items()}
            except (TypeError, ValueError, RecursionError) as error:
                raise RecordError(
                    f"a handoff value of {entry.get('id')!r} is past a limit: {error}"
                ) from None
    return entries


def _check_entries(record: Record) -> None:
    """Raise a FieldError for a verdict or a time that has the right type, but cannot be."""
    for entry in (*record.entries(), *record.fixtures):
        wrong = [name for name in TIMES if not are_seconds(getattr(entry, name) or 0)]
        if entry.verdict not in VERDICTS:
            wrong.append("verdict")
        if not all(are_seconds(one.start, one.end) for one in entry.executions):
            wrong.append("executions")
        if wrong:
            raise FieldError(wrong[0], {"id": entry.id})


def _check_numbers(record: Record) -> None:
    """Raise a FieldError for a number that is out of its range, such as an edge to no node."""
    tests, nodes = range(len(record.tests)), range(len(record.edges))
    timed, counts = [*record.tests, *record.fixtures], range(1, 10**9)
    shards = filter(None, [*record.shards, record.shard])
    numbers: dict[str, tuple[Iterable[int | None], range]] = {
        "edges": ([other if kind in KINDS else -1 for own in record.edges for other, kind in own], nodes),
        "waited_on": ([entry.waited_on for entry in timed], range(len(timed))),
        "node": ([entry.node for entry in record.fixtures], nodes[len(tests) :]),
        "ties": ([test for tie in record.ties for test in chain(tie.tests, *tie.seen_parts)], tests),
        "holders": ([test for holder in record.holders for test in holder.tests], tests),
        "cycles": (chain(*record.cycles), tests),
        "shards": ([number for shard in shards for number in (shard.which, shard.total)], counts),
        "slots": (chain(record.slots.values(), *(one.locks.values() for one in record.holders)), counts),
        "outcomes": (record.outcomes.values(), counts),
    }
    for name, (values, allowed) in numbers.items():
        if not all(value is None or value in allowed for value in values):
            raise FieldError(name, None)
