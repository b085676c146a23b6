"""Masking the values that tests and shared fixtures hand on, since any of them may be a secret.

This is done once, when the record is made, and every report is made from that.

pytest quotes, escapes and shortens what it shows. So any stretch of `STRETCH` characters from a value is
masked, in any of those forms and in any case. A shorter value is masked where it stands whole.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from json import dumps  # bound now, because suites mock it
from string import ascii_lowercase, ascii_uppercase
from urllib.parse import quote

from ..graph.results import NOT_RUN, Cause
from ..plain_data import decode
from .model import Entry, Record

MASK = "***"
STRETCH = 8
LONG = 4096  # characters; of a longer value only every eighth stretch is looked for, which saves memory
# The parts of an address that tell nothing.
COMMON = re.compile(r"\b[a-z][a-z0-9+]*://|@?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?/?")
LINE_NUMBER = re.compile(r"(?:\.py:|, line )$")
SHORTENED = re.compile(r"\w*\.\.\.\*\*\*|\*\*\*\.\.\.\w*")  # the other end of a value that pytest has cut
LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)  # `str.lower` may change the length


class Masker:
    """A function that replaces the given values in a text with `***`."""

    def __init__(self, handed_on: Iterable[str], shared: Iterable[str] = ()) -> None:
        """The values are JSON text. They are looked at only when there is something to mask."""
        self._handed_on = handed_on
        self._shared = shared

    @cached_property
    def _pieces(self) -> dict[int, set[str]]:
        """What to look for, by length."""
        pieces: dict[int, set[str]] = defaultdict(set)
        parts = {part for text in self._handed_on for part in _parts(decode(text))}
        # A shared fixture's value often has settings such as a database's number.
        parts.update(part for text in self._shared for part in _parts(decode(text)) if len(part) > 3)
        for part in parts:
            for form in _forms(part):
                size, step = min(len(form), STRETCH), STRETCH if len(form) > LONG else 1
                pieces[size].update(form[at : at + size] for at in range(0, len(form) - size + 1, step))
        return pieces

    def __call__(self, text: str) -> str:
        if not text or not self._pieces:
            return text
        lower, hidden = text.translate(LOWER), bytearray(len(text))
        for size, pieces in self._pieces.items():
            for at in range(len(text) - size + 1):
                if lower[at : at + size] in pieces and (
                    size == STRETCH or _stands_whole(text, at, at + size)
                ):
                    hidden[at : at + size] = b"\1" * size
        parts, end = [], 0
        for stretch in re.finditer(b"\1+", hidden):
            parts += [text[end : stretch.start()], MASK]
            end = stretch.end()
        return SHORTENED.sub(MASK, "".join([*parts, text[end:]])) if parts else text


def _stands_whole(text: str, start: int, end: int) -> bool:
    """Return whether a short value is more than a chance part of a word, a number or a place in a file."""
    found = text[start:end]
    if found.isdigit() and LINE_NUMBER.search(text[max(0, start - 7) : start]):
        return False
    if len(found) > 3 and not found.isalpha():
        return True
    return not re.search(r"\w", text[max(0, start - 1) : start] + text[end : end + 1])


def _forms(part: str) -> set[str]:
    """Return a string as it is, as it is escaped between quotes or in an address, and as bytes."""
    data = part.encode("utf-8", "backslashreplace")
    forms = {
        part,
        repr(part)[1:-1],
        ascii(part)[1:-1],
        dumps(part)[1:-1],
        repr(data)[2:-1],
        quote(data, safe=""),
    }
    return {form.translate(LOWER) for form in forms}


def _parts(value: object) -> Iterator[str]:
    """Yield the strings and numbers in a value, as text.

    A key counts only if it has a digit, as a token would.
    """
    todo = [value]
    for part in todo:
        if isinstance(part, dict):
            todo += [*part.values(), *(key for key in part if len(key) >= STRETCH and re.search(r"\d", key))]
        elif isinstance(part, (list, tuple)):
            todo += part
        elif part is not None and not isinstance(part, bool):
            yield from (piece for piece in COMMON.split(str(part)) if re.search(r"\w", piece))


def masked_record(record: Record, mask: Masker) -> Record:
    """Return a record with all values masked in its texts.

    The entries of earlier runs were masked when their own records were made.
    """
    return record._replace(
        tests=[masked_entry(entry, mask) for entry in record.tests],
        fixtures=[masked_entry(entry, mask) for entry in record.fixtures],
        files=[masked_entry(entry, mask) for entry in record.files],
        problems=list(map(mask, record.problems)),
        faults=list(map(mask, record.faults)),
    )


def masked_entry(entry: Entry, mask: Masker) -> Entry:
    """Return an entry with all values masked in its messages, traceback, output and properties."""
    texts = (
        entry.reason,
        entry.errors,
        entry.failed_attempts,
        entry.traceback,
        entry.output,
        entry.properties,
    )
    if not any(texts):
        return entry
    cause, reason = _masked_cause(entry.cause, mask), entry.reason
    if entry.cause and cause:  # the rest of its reason is ids
        reason = reason.replace(str(entry.cause), str(cause))
    elif entry.verdict != NOT_RUN:
        reason = mask(reason)
    return entry._replace(
        cause=cause,
        reason=reason,
        errors=list(map(mask, entry.errors)),
        failed_attempts=list(map(mask, entry.failed_attempts)),
        retried=mask(entry.retried),
        traceback=mask(entry.traceback),
        output=mask(entry.output),
        properties=[(name, mask(value)) for name, value in entry.properties],
    )


def _masked_cause(cause: Cause | None, mask: Masker) -> Cause | None:
    return cause and cause._replace(detail=mask(cause.detail))
