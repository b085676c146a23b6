"""The custom names in a file that cannot or must not be imported, read from its text."""

from __future__ import annotations

import re

from ..compat import pytest_dependency
from ..core.declarations import UNREADABLE_NAME, Declaration

STRING = r""""[^"\n]*"|'[^'\n]*'"""
ALIAS = re.compile(r"^(\w+)\s*=\s*(?:\w+\.)?mark\.(depends|dependency)\s*$", re.MULTILINE)
CONSTANT = re.compile(rf"^(\w+)\s*=\s*({STRING})\s*$", re.MULTILINE)
VALUE = rf"[\[({{][^\])}}]*|\w*(?:{STRING})|[\w.]+"


def declared_names(source: str) -> list[Declaration]:
    source = re.sub(rf"({STRING})|#.*", lambda match: match[1] or "", source)
    markers = {"depends": "depends", "dependency": "dependency", **dict(ALIAS.findall(source))}
    constants = dict(CONSTANT.findall(source))
    declarations = []
    call = rf"\b({'|'.join(markers)})\((?:[^()]|\([^()]*\))*?\bname\s*=\s*({VALUE})"
    for marker, value in re.findall(call, source):
        parts = [constants.get(part, part) for part in re.findall(rf"\w*(?:{STRING})|[\w.]+", value)]
        declaration = Declaration()
        declaration.names = [part[1:-1] if part[0] in "\"'" else UNREADABLE_NAME for part in parts]
        if markers[marker] == pytest_dependency.MARK:
            declaration.dialect = pytest_dependency.dialect_for("module", False)
        declarations.append(declaration)
    return declarations
