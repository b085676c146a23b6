"""Whether a failure's message gives away a value that was handed on, which may be a secret.

pytest quotes, escapes and shortens what it shows. So it is enough that a message has any stretch of
`TELLTALE` characters from a value, in any of those forms. Values are given as JSON text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from json import dumps  # bound now, because suites mock it

from .values import decode

TELLTALE = 8
SHORTEST_INSIDE_A_WORD = 4  # characters; a shorter value counts only as a word of its own
COMMON = re.compile(
    r"\b[a-z][a-z0-9+]*://|@?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?/?"
    r"|\b(?:postgres(?:ql)?|database|password|username|rabbitmq|chromium|testuser)\b",
    re.IGNORECASE,
)


def reveals(message: str, texts: Iterable[str]) -> bool:
    """Whether a message shows any part of these values. In doubt it does."""
    message = message.casefold()
    stretches = set(_stretches(message))
    for text in texts:
        for part in _parts(decode(text), with_keys=True):
            for form in _forms(part.casefold()):
                if _is_shown(form, message, stretches):
                    return True
    return False


def distinctive(text: str) -> str:
    """A value without the parts that are too short or too common to give anything away."""
    pieces = []
    for part in _parts(decode(text), with_keys=False):
        pieces += [piece for piece in COMMON.split(part) if len(piece) >= TELLTALE]
    return dumps(pieces)


def _forms(part: str) -> set[str]:
    """A string as it is, and as it is escaped between quotes."""
    return {part, repr(part)[1:-1], ascii(part)[1:-1]}


def _stretches(text: str) -> Iterator[str]:
    for start in range(len(text) - TELLTALE + 1):
        yield text[start : start + TELLTALE]


def _is_shown(form: str, message: str, stretches: set[str]) -> bool:
    if len(form) >= TELLTALE:
        return not stretches.isdisjoint(_stretches(form))
    if form not in message:
        return False
    if len(form) >= SHORTEST_INSIDE_A_WORD:
        return True
    as_a_word = rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
    return re.search(as_a_word, message) is not None


def _parts(value: object, *, with_keys: bool) -> Iterator[str]:
    """The strings, numbers and booleans in a value, as text."""
    todo = [value]
    for part in todo:
        if isinstance(part, dict):
            todo += part.values()
            if with_keys:
                todo += [key for key in part if len(key) >= TELLTALE]
        elif isinstance(part, (list, tuple)):
            todo += part
        elif part not in (None, ""):
            yield str(part)
