"""Checksums by which the controller sees how two workers' collections differ."""

from __future__ import annotations

from collections.abc import Sequence
from zlib import crc32

import pytest

from ..core.declarations import Test
from ..core.plan import Checksums, Plan


def checksums(collected: Sequence[pytest.Item], plan: Plan, tests: Sequence[Test]) -> Checksums:
    """`tests` are those of the plan."""
    values = cases = 0
    for unit in plan.units:
        if not unit.is_isolated:
            continue
        for number in unit.tests:
            test = tests[number]
            params = test.params or {}
            text = _plain_text(list(params.values()))
            values += _checksum(test.bare + text)
            cases += _checksum(test.id + text)
    return Checksums(_checksum("\n".join(item.nodeid for item in collected)), values, cases)


def _checksum(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))


def _plain_text(value: object, depth: int = 3) -> str:
    """Leaves out the suite's own objects, whose `repr` may do anything."""
    if type(value) in (str, bytes, bool, float):
        return repr(value)
    if type(value) is int:
        return hex(value)  # which has no limit on its length
    if isinstance(value, (tuple, list)) and depth:
        return ",".join(_plain_text(one, depth - 1) for one in value)
    return ""
