"""Counts, lists and names as messages write them."""

from __future__ import annotations

import re
from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"


def some(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown


def have_changed(names: Sequence[str]) -> str:
    verb = "has" if len(names) == 1 else "have"
    return f"{some(names, 3)} {verb} changed"


def bare(test: str) -> str:
    """Return a node id without the id of its case."""
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def visible(text: str) -> str:
    """Return the text with an escape for each character that cannot be printed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, most: int) -> str:
    """Return a text without its middle, if it is longer than `most`."""
    if len(text) <= most:
        return text
    return f"{text[: most // 4]}\n[…]\n{text[-(most - most // 4) :]}"
