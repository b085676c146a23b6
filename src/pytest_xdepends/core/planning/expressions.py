"""What a `-k` or `-m` expression rules out, as opposed to what it merely does not select."""

from __future__ import annotations

import re

_NAME = r"[^\s()]+"
_ARGUMENTS = r"""\s*\((?:"[^"]*"|'[^']*'|[^()"'])*\)"""
_TOKEN = re.compile(rf"[()]|(?:not|and|or)(?![^\s()])|{_NAME}(?:{_ARGUMENTS})?")


def negations_only(expression: str) -> str | None:
    """The expression with its un-negated terms made true, or None if it negates nothing."""
    around = [False]  # whether each open bracket is negated
    pending = negates = False
    result = []
    for token in _TOKEN.findall(expression):
        if token == "not":
            pending = not pending
        elif token == "(":
            around.append(around[-1] != pending)
            pending = False
        elif token == ")":
            around.pop()
        elif token not in ("and", "or"):
            if around[-1] == pending:
                token = f"({token} or not {token})"
            else:
                negates = True
            pending = False
        result.append(token)
    return " ".join(result) if negates else None
