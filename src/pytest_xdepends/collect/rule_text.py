"""Rules as people write them, in the configuration or in a rules file."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable
from pathlib import Path

import pytest

from ..graph.declarations import Location, Rule
from ..graph.marks import KEYWORDS
from ..graph.rules import (
    ALONE,
    ANY_ORDER,
    AS_STEPS,
    CLEANS_UP,
    DEPENDS_ON,
    IN_ORDER,
    ISOLATED,
    LOCKS,
    NAMED,
    RUNS_AFTER,
    SHARES,
)
from ..paths import relative

FORMS = {
    DEPENDS_ON: " B",
    RUNS_AFTER: " B",
    IN_ORDER: "",
    ANY_ORDER: "",
    AS_STEPS: "",
    ALONE: "",
    ISOLATED: "",
    LOCKS: " NAME",
    SHARES: " B",
    CLEANS_UP: " B",
    NAMED: " NAME",
}
QUOTES = (
    "\"'`\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"
    "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
)
MOST_MIB = 16

_VERB = re.compile(rf"\s({'|'.join(FORMS)})(?=\s|\.?$)".replace(" ", r"\s+"), re.IGNORECASE)
_WITH = re.compile(r",?\s+with\s+(?=\w+\s*=)", re.IGNORECASE)
_LITERAL = re.compile(r'\[[^\]]*\]|"[^"]*"')  # a case's id or a quoted path may hold anything


def read_text(path: Path) -> str:
    """Return the text of a rules file. One that is unreadable or too large is a usage error."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_MIB * 2**20 + 1)  # a device has no size, and may have no end
        if len(data) > MOST_MIB * 2**20:
            raise pytest.UsageError(f"{path}: a rules file may have {MOST_MIB} MiB at most")
    except OSError as error:
        raise pytest.UsageError(f"cannot read the rules file {path}: {error.strerror}") from None
    return decoded(data)


def decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def from_file(path: Path, root: Path) -> list[Rule]:
    """Return the rules in a file."""
    file = relative(path, root)
    rules = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = _without_comment(line)
        if text:
            rules.append(parse(text, Location(file, number)))
    return rules


def from_configuration(lines: Iterable[str], path: Path | None, root: Path) -> list[Rule]:
    """Parse the rules of `depends_rules`.

    pytest does not say where in its file an entry is, so each is looked for there.
    """
    if path is None:
        return [parse(line, Location("depends_rules")) for line in lines]
    source = list(enumerate(path.read_text("utf-8", "replace").splitlines(), 1))
    whole_lines = {text.rpartition("=")[2].strip(" \t,[]\"'"): number for number, text in source}

    def number_of(line: str) -> int:
        if line in whole_lines:
            return whole_lines[line]
        return next((number for number, text in source if line in text), 0)

    file = relative(path, root)
    return [parse(line, Location(file, number_of(line))) for line in lines]


def parse(text: str, location: Location) -> Rule:
    """Return the rule in one line of text. A line that is no rule is a usage error."""
    line, arguments = text, {}
    if more := _WITH.search(_masked(text)):
        line, arguments = text[: more.start()], _arguments(text[more.end() :], location)
    matches = list(_VERB.finditer(_masked(line)))
    if len(matches) > 1:  # a name may have these words in it
        matches = [match for match in matches if match[1] not in (CLEANS_UP, NAMED)]
    if len(matches) == 1:
        match = matches[0]
        verb = " ".join(match[1].lower().split())
        left = line[: match.start()].strip().strip(QUOTES)
        right = line[match.end() :].strip().strip(QUOTES)
        takes_object = bool(FORMS[verb])
        if not takes_object and right == ".":  # a full stop
            right = ""
        if left and bool(right) == takes_object:
            return Rule(left, verb, right, text=text, location=location, arguments=arguments)
    forms = ", ".join(f"'A {verb}{rest}'" for verb, rest in FORMS.items())
    raise pytest.UsageError(f"{location}: {text[:200]!r} is not a rule. The forms are {forms}.")


def _arguments(text: str, location: Location) -> dict[str, object]:
    """Parse the arguments after `with`.

    What follows `with`. It is written as in a mark, but a single word needs no quotes.
    """

    def value_of(node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return {"true": True, "false": False}.get(node.id, node.id)
        return ast.literal_eval(node)

    try:
        call = ast.parse(f"depends({text[:2000].rstrip('.')})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        arguments = {str(one.arg): value_of(one.value) for one in call.keywords}
    except (SyntaxError, TypeError, ValueError):
        raise pytest.UsageError(
            f"{location}: after 'with' come arguments as in a mark, such as retries=2, not {text[:200]!r}"
        ) from None
    for keyword in arguments:
        if keyword not in KEYWORDS:
            raise pytest.UsageError(f"{location}: {keyword}= is none of {', '.join(KEYWORDS)}")
    return arguments


def _masked(line: str) -> str:
    # Past the last `]` every `[` would be searched to the end in vain, which takes quadratic time.
    end = line.rfind("]") + 1
    searched = line[:end] + line[end:].replace("[", "x")
    masked = _LITERAL.sub(lambda match: "\0" * len(match[0]), searched)
    return "".join("x" if hidden == "\0" else own for own, hidden in zip(line, masked, strict=True))


def _without_comment(line: str) -> str:
    if comment := re.search(r"(^|\s)#", _masked(line)):
        line = line[: comment.start()]
    return line.strip()
