"""Findings as text, and adding them to the rules file without touching the user's lines."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from .. import rule_text
from ..core.declarations import Location
from ..core.linking.rules import RUNS_AFTER

HEADER = "# Rules for pytest-xdepends, one a line. --depends-discover only ever adds to this file.\n"
SHOWN_BY = "# To see it: "


class Finding(NamedTuple):
    rules: Sequence[str]
    evidence: str
    command: str  # that shows the failure

    def text(self) -> str:
        """Each rule has the comment, so that the user can move or delete any one."""
        comment = [f"# {_one_line(self.evidence)}", f"{SHOWN_BY}{_one_line(self.command)}"]
        return "".join("\n".join(["", *comment, rule, ""]) for rule in self.rules)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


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


def extended(old: bytes, text: str) -> bytes:
    """In the file's own encoding and line ends."""
    encoding: str = json.detect_encoding(old)
    written = old.decode(encoding, "replace")
    if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order, not the file's
        encoding += "-le" if old.startswith(b"\xff") else "-be"
    if not written:
        text = HEADER + text
    elif not written.endswith(("\n", "\r")):
        text = "\n" + text
    if "\r\n" in written:
        text = text.replace("\n", "\r\n")
    return old + text.encode(encoding.removesuffix("-sig"), "backslashreplace")


def write(path: Path, content: bytes) -> None:
    """In place, so that links and permissions stay. The user's lines are overwritten only with themselves."""
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(content)
        file.truncate()
