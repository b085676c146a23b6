"""Adding rules to the rules file without touching the user's lines."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

import pytest

from .. import rule_text
from ..core.declarations import Location
from ..core.linking.rules import RUNS_AFTER

HEADER = "# Rules for pytest-xdepends, one a line. --depends-discover only ever adds to this file.\n"


def quoted(reference: str) -> str:
    if re.search(r"[\s#]", reference) and '"' not in reference:
        return f'"{reference}"'
    return reference


def can_name(test: str) -> bool:
    """Whether a rule with this id would be read back as it was meant. A case's id may hold anything."""
    line = f"{quoted(test)} {RUNS_AFTER} {quoted(test)}"
    may_start_a_comment = '"' in test and "#" in test
    try:
        rule = rule_text.parse(line, Location(""))
    except pytest.UsageError:
        return False
    return rule.left == rule.right == test and test.isprintable() and not may_start_a_comment


def has_rule(text: str, rule: str) -> bool:
    wanted = " ".join(rule.split())
    return any(f"{' '.join(line.split())} #".startswith(f"{wanted} #") for line in text.splitlines())


def append(path: Path, rules: Sequence[str], evidence: str, command: str) -> None:
    """Add rules under a comment, in the file's own encoding and line ends. No byte that is there changes."""
    comments = [evidence, *([f"To see it: {command}"] if command else [])]
    text = "\n".join(["", *(f"# {' '.join(comment.splitlines())}" for comment in comments), *rules, ""])
    try:
        with path.open("a+b") as file:
            file.seek(0)
            file.write(_encoded(text, like=file.read()))
    except OSError as error:
        raise pytest.UsageError(f"cannot write {path}: {error.strerror}") from None


def _encoded(text: str, like: bytes) -> bytes:
    encoding: str = json.detect_encoding(like)
    written = like.decode(encoding, "replace")
    if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order, not the file's
        encoding += "-le" if like.startswith(b"\xff") else "-be"
    if not written:
        text = HEADER + text
    elif not written.endswith(("\n", "\r")):
        text = "\n" + text
    if "\r\n" in written:
        text = text.replace("\n", "\r\n")
    return text.encode(encoding.removesuffix("-sig"), "backslashreplace")
