"""The custom names in a file that cannot or must not be imported, read from its text."""

from __future__ import annotations

import re

from ..compat import pytest_dependency
from ..core.declarations import UNREADABLE_NAME, Declaration

STRING = r""""[^"\n]*"|'[^'\n]*'"""
ALIAS = re.compile(r"^(\w+)\s*=\s*(?:\w+\.)?mark\.(depends|dependency)\s*$", re.MULTILINE)
CONSTANT = re.compile(rf"^(\w+)\s*=\s*({STRING})\s*$", re.MULTILINE)
WORD = rf"\w*(?:{STRING})|[\w.]+"  # a string with any prefix, or a dotted name
WORDS = rf"(?:(?:{WORD})\s*,\s*)*(?:{WORD})?"
# One word, or a list, tuple or set of words, with nothing computed from it.
PLAIN_VALUE = re.compile(rf"({WORD}|[\[({{]\s*{WORDS}\s*[\])}}])\s*[,)]")


def declared_names(source: str) -> list[Declaration]:
    source = re.sub(rf"({STRING})|#.*", r"\1", source)  # without its comments
    markers = {"depends": "depends", "dependency": "dependency", **dict(ALIAS.findall(source))}
    constants = dict(CONSTANT.findall(source))
    declarations = []
    call = rf"\b({'|'.join(markers)})\((?:[^()]|\([^()]*\))*?\bname\s*=\s*"
    for found in re.finditer(call, source):
        declaration = Declaration()
        declaration.names = [UNREADABLE_NAME]
        if value := PLAIN_VALUE.match(source, found.end()):
            declaration.names = [_text_of(constants.get(word, word)) for word in re.findall(WORD, value[1])]
        if markers[found[1]] == pytest_dependency.MARK:
            declaration.dialect = pytest_dependency.dialect_for("module", ignore_unknown=False)
        declarations.append(declaration)
    return declarations


def _text_of(word: str) -> str:
    if word[0] in "\"'":
        return word[1:-1]
    return UNREADABLE_NAME
