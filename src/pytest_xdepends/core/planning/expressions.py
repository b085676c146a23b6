"""What a `-k` or `-m` expression rules out, as opposed to what it merely does not select."""

from __future__ import annotations

import re

_NAME = r"[^\s()]+"
_ARGUMENTS = r"""\s*\((?:"[^"]*"|'[^']*'|[^()"'])*\)"""
_TOKEN = re.compile(rf"[()]|(?:not|and|or)(?![^\s()])|{_NAME}(?:{_ARGUMENTS})?")


def negations_only(expression: str) -> str | None:
    """The expression with its un-negated terms made true, or None if it negates nothing."""
    in_negation = [False]  # for each open bracket
    follows_not = False
    negates = False
    result = []
    for token in _TOKEN.findall(expression):
        is_negated = in_negation[-1] != follows_not
        if token == "not":
            follows_not = not follows_not
        elif token == "(":
            in_negation.append(is_negated)
            follows_not = False
        elif token == ")":
            in_negation.pop()
        elif token not in ("and", "or"):
            if is_negated:
                negates = True
            else:
                token = f"({token} or not {token})"
            follows_not = False
        result.append(token)
    if not negates:
        return None
    return " ".join(result)
