"""Which tests run in a process of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from ..declarations import Declaration, Test


def find_isolation(tests: Sequence[Test]) -> dict[int, int]:
    """For each isolated test, its process, as the number of the first test there.

    The narrowest declaration counts, so a test can leave the process of its class, or have none.
    """
    sizes = Counter(one for test in tests for one in test.declarations if one.isolated is not None)
    first_of: dict[Hashable, int] = {}
    isolation = {}

    def breadth(declaration: Declaration) -> int:
        return sizes[declaration] if declaration.inherited else 0

    if not sizes:
        return {}
    for number, test in enumerate(tests):
        declaration = min((one for one in test.declarations if one in sizes), key=breadth, default=None)
        if declaration and declaration.isolated:
            isolation[number] = first_of.setdefault(declaration if declaration.inherited else number, number)
    return isolation
