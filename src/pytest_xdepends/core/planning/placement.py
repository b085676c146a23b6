"""Where pulled-in tests go among the selected ones, before dependencies reorder both."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from ..declarations import Test, containers


def place_among(
    selected: Sequence[Test], added: Sequence[Test], position: Callable[[Test], int]
) -> list[Test]:
    """Next to the selected tests of the same file, else of the closest folder, so no fixture runs twice.

    `position` gives a test's place within its file.
    """
    if not added:
        return list(selected)
    by_file: dict[str, list[int]] = defaultdict(list)
    for index, test in enumerate(selected):
        by_file[test.place.file].append(index)
    last: dict[str, int] = {}
    for file, indices in by_file.items():
        for around in containers(file):
            last[around] = max(last.get(around, 0), indices[-1])
    furthest = {
        file: list(accumulate((position(selected[index]) for index in by_file[file]), max))
        for file in {test.place.file for test in added}
    }

    def key(test: Test) -> tuple[float, list[str], int]:
        """The selected tests have whole numbers. A closer container gives a smaller fraction after one."""
        file = test.place.file
        if indices := by_file[file]:
            before = bisect_right(furthest[file], position(test))
            index = indices[before] - 0.25 if before < len(indices) else indices[-1] + 0.25
        else:
            around = next((around for around in containers(file) if around in last), "")
            index = last.get(around, len(selected)) + 0.5 + 0.25 / (2 + around.count("/") - (around == "."))
        return index, file.split("/"), position(test)

    keyed: list[tuple[tuple[float, list[str], int], Test]] = [(key(test), test) for test in added]
    keyed += [((index, [], 0), test) for index, test in enumerate(selected)]
    return [test for _, test in sorted(keyed, key=lambda pair: pair[0])]
