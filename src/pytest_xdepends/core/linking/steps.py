"""Which step of a scenario comes before which.

A step's *values* are those of its wide parameters, of its class's, and of any in `per=`. It follows the
latest steps whose values do not contradict its own. So each value is a scenario of its own, and a step
without the parameter belongs to them all:

    setup <- add[eu] <- pay[eu] <- report
          <- add[us] <- pay[us] <-'
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from ..declarations import Declaration, Test
from ..graph import Partition
from .pairing import Keys

Names = tuple[str, ...]
Values = tuple[Hashable, ...]


def previous_steps(steps: Sequence[Test], per: Sequence[str] | None, keys: Keys) -> dict[Test, list[Test]]:
    """`steps` are in order. `per=[]` makes them one scenario, whatever their parameters."""

    def splitting(step: Test) -> Collection[str]:
        if per == ():
            return ()
        return {*step.wide_params, *step.place.params, *(per or ())}

    # A cleanup runs after all that is built on its setup, wherever it is written.
    return _previous(steps, keys, splitting=splitting, may_be_followed=lambda step: not step.is_cleanup)


def previous_by_value(tests: Sequence[Test]) -> dict[Test, list[Test]]:
    """The same for tests that only keep an order or a worker. Only wide parameters part those."""
    return _previous(
        tests, Keys(), splitting=lambda test: test.wide_params, may_be_followed=lambda test: True
    )


def _previous(
    steps: Sequence[Test],
    keys: Keys,
    *,
    splitting: Callable[[Test], Collection[str]],
    may_be_followed: Callable[[Test], bool],
) -> dict[Test, list[Test]]:
    """`splitting` gives the names of the parameters that make up a step's values."""
    latest: dict[Names, dict[Values, Test]] = defaultdict(dict)
    previous: dict[Test, list[Test]] = {}
    for step in steps:
        wanted = splitting(step)
        names = tuple(sorted(name for name in step.params or () if name in wanted))
        previous[step] = []
        for other_names, by_values in latest.items():
            for values in _agreeing(step, names, other_names, by_values, keys):
                previous[step].append(by_values[values])
                # A step that has no parameter of its own stands in for the other from now on.
                if set(names) <= set(other_names) and may_be_followed(step):
                    del by_values[values]
        if may_be_followed(step):
            latest[names][keys.of(step, names)] = step
    return previous


def sets_by_value(tests: Sequence[Test]) -> list[list[Test]]:
    """The tests that may share an instance of a wide fixture. One without the parameter joins all values."""
    if not any(test.wide_params for test in tests):
        return [list(tests)]
    sets: Partition[Test] = Partition()
    for test, before in previous_by_value(tests).items():
        sets.merge_all([test, *before])
    return sets.sets()


def scenarios_by_value(tests: Sequence[Test]) -> list[list[int]]:
    """The steps of each class or module that has a scenario for each value of a wide parameter."""
    steps: dict[Declaration, list[int]] = defaultdict(list)
    for index, test in enumerate(tests):
        for declaration in test.declarations:
            if declaration.steps and declaration.per != ():
                steps[declaration].append(index)
    return [own for own in steps.values() if any(tests[index].wide_params for index in own)]


def _agreeing(
    step: Test, names: Names, other_names: Names, others: dict[Values, Test], keys: Keys
) -> list[Values]:
    """The values among `others` that do not contradict the step's."""
    common = [name for name in other_names if name in names]
    own = keys.of(step, common)
    if len(common) == len(other_names):
        return [own] if own in others else []
    return [values for values, other in others.items() if keys.of(other, common) == own]
