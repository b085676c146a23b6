"""Pairing by parameters: which cases of a prerequisite, or which steps, belong to a case of a dependent.

`per=` pairs by the parameters that it names, and it is an error if it cannot. Parameters of class scope
or wider pair by themselves, as far as they can.

A step's *values* are those of its wide parameters, of its class's, and of any in `per=`. It follows the
latest steps whose values do not contradict its own. So each value is a scenario of its own, and a step
without the parameter belongs to them all:

    setup <- add[eu] <- pay[eu] <- report
          <- add[us] <- pay[us] <-'
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import fields, is_dataclass
from itertools import chain

from .declarations import Declaration, Test
from .edges import Partition

MOST_COMPARED = 64
Names = tuple[str, ...]
Values = tuple[Hashable, ...]


class PairingError(Exception):
    """A case has no partner for `per=`."""


def comparable(value: object) -> Hashable:
    """Return a key that is equal for equal values. Raises TypeError if there is none."""
    if isinstance(value, dict):
        return dict, frozenset((key, comparable(inner)) for key, inner in value.items())
    if isinstance(value, (list, tuple)):
        return isinstance(value, list), tuple(map(comparable, value))
    if is_dataclass(value) and not isinstance(value, Hashable):
        compared = [getattr(value, field.name) for field in fields(value) if field.compare]
        return type(value), comparable(compared)
    if isinstance(value, set):
        return set, frozenset(value)
    return object, frozenset([value])  # which hashes it now, and makes a NaN equal to itself


class Keys:
    """Keys for parameter values, also for those that can only be compared with `==`.

    Comparing each of those with all the others would cost their square. So past a few, a value is
    compared only with those that have the same plain attributes.
    """

    def __init__(self) -> None:
        self._by_identity: dict[int, Hashable] = {}  # the tests keep their values alive
        self._first: list[object] = []
        self._by_attributes: dict[Hashable, list[object]] = defaultdict(list)

    def of(self, test: Test, names: Sequence[str]) -> tuple[Hashable, ...]:
        params = test.params or {}
        return tuple(self.of_value(params[name]) for name in names)

    def of_value(self, value: object) -> Hashable:
        """Return a key that is equal for equal values."""
        if id(value) not in self._by_identity:
            try:
                self._by_identity[id(value)] = comparable(value)
            except (TypeError, RecursionError):
                self._by_identity[id(value)] = (Keys, id(self._first_equal(value)))
        return self._by_identity[id(value)]

    def _first_equal(self, value: object) -> object:
        """Return the first value seen that equals this one, or else this one."""
        alike = self._by_attributes[_plain_attributes(value)]
        for other in (*alike, *self._first):
            if _are_equal(other, value):
                return other
        if len(self._first) < MOST_COMPARED:
            self._first.append(value)
        else:
            alike.append(value)
        return value


def _plain_attributes(value: object) -> frozenset[object]:
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    attributes = [getattr(value, name, None) for name in names]
    return frozenset(one for one in attributes if isinstance(one, (str, int, float)))


def _have_equal(test: Test, other: Test, names: Sequence[str]) -> bool:
    params, others = test.params or {}, other.params or {}
    return all(_are_equal(params[name], others[name]) for name in names)


def _are_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # an array will not say, and a careless `__eq__` trips over another type
        return False


class Partners:
    """The cases of one reference, sorted by their values for the parameters in `per=`."""

    def __init__(self, cases: Sequence[Test], names: Sequence[str], keys: Keys) -> None:
        self._names = names
        self._keys = keys
        # Nobody knows the cases of a file that was not collected, so it is everyone's partner.
        self._uncollected = [case for case in cases if case.is_uncollected]
        self._cases = [case for case in cases if not case.is_uncollected]
        self._error = ""
        self._by_values: dict[Hashable, list[Test]] = defaultdict(lambda: list(self._uncollected))
        for case in self._cases:
            self._error = self._missing_parameter_error(case)
            if self._error:
                break
            self._by_values[keys.of(case, names)].append(case)

    def of(self, test: Test, reference: str) -> list[Test]:
        """Return the cases that have a test's values. Raises PairingError if there is none."""
        if error := self._missing_parameter_error(test) or self._error:
            raise PairingError(error)
        values = self._keys.of(test, self._names)
        if values not in self._by_values:  # an `==` that looks past the attributes, or no partner
            equal = [case for case in self._cases if _have_equal(test, case, self._names)]
            self._by_values[values] = [*self._uncollected, *equal]
        if found := self._by_values[values]:
            return found
        shown = " and ".join(self._names)
        raise PairingError(f"per: no case of {reference!r} has the same {shown} as {test.id}")

    def _missing_parameter_error(self, test: Test) -> str:
        """Return the error if a test lacks one of the parameters, or else ""."""
        params = test.params or {}
        for name in self._names:
            if name in params:
                continue
            error = f"per={name!r}: {test.bare} has no such parameter"
            if params:
                return f"{error}; it has {', '.join(params)}"
            return f"{error}; it is not parametrized"
        return ""


class WidePartners:
    """The cases of one reference, sorted by their values for those of the wide `names` that they have.

    A function with no case for a dependent's values counts with all its cases.
    """

    def __init__(self, cases: Sequence[Test], names: Sequence[str], keys: Keys) -> None:
        self._cases = cases
        self._names = names
        self._keys = keys
        self._found: dict[Hashable, list[Test]] = {}
        # By function and the names that it shares, then by the values for those.
        self._functions: dict[tuple[str, tuple[str, ...]], dict[Hashable, list[Test]]] = defaultdict(dict)
        for case in cases:
            shared = tuple(name for name in names if name in case.wide_params)
            function = case.bare if shared else ""  # those that share no name count as one
            self._functions[function, shared].setdefault(keys.of(case, shared), []).append(case)

    def of(self, test: Test) -> list[Test] | None:
        """Return the partners of a test, or None if that is all the cases."""
        values = self._keys.of(test, self._names)
        if values not in self._found:
            found = self._found[values] = []
            for (_, shared), by_values in self._functions.items():
                partners = by_values.get(self._keys.of(test, shared))
                if partners:
                    found += partners
                else:
                    found += chain.from_iterable(by_values.values())
        if len(self._found[values]) < len(self._cases):
            return self._found[values]
        return None


def previous_steps(steps: Sequence[Test], per: Sequence[str] | None, keys: Keys) -> dict[Test, list[Test]]:
    """Return the steps just before each step.

    `steps` are in order. `per=[]` makes them one scenario, whatever their parameters.
    """

    def splitting(step: Test) -> Collection[str]:
        if per == ():
            return ()
        return {*step.wide_params, *step.place.params, *(per or ())}

    # A cleanup runs after all that is built on its setup, wherever it is written.
    return _previous(steps, keys, splitting=splitting, may_be_followed=lambda step: not step.is_cleanup)


def previous_by_value(tests: Sequence[Test]) -> dict[Test, list[Test]]:
    """Return the tests just before each, for tests that only keep an order or a worker.

    Only wide parameters part those.
    """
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
    """Return the steps just before each step.

    `splitting` gives the names of the parameters that make up a step's values.
    """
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
    """Return the tests that may share an instance of a wide fixture.

    One without the parameter joins all values.
    """
    if not any(test.wide_params for test in tests):
        return [list(tests)]
    sets: Partition[Test] = Partition()
    for test, before in previous_by_value(tests).items():
        sets.merge_all([test, *before])
    return sets.sets()


def scenarios_by_value(tests: Sequence[Test]) -> list[list[int]]:
    """Return the steps of each class or module that has a scenario for each value of a wide parameter."""
    steps: dict[Declaration, list[int]] = defaultdict(list)
    for index, test in enumerate(tests):
        for declaration in test.declarations:
            if declaration.steps and declaration.per != ():
                steps[declaration].append(index)
    return [own for own in steps.values() if any(tests[index].wide_params for index in own)]


def _agreeing(
    step: Test, names: Names, other_names: Names, others: dict[Values, Test], keys: Keys
) -> list[Values]:
    """Return the values among `others` that do not contradict the step's."""
    common = [name for name in other_names if name in names]
    own = keys.of(step, common)
    if len(common) == len(other_names):
        return [own] if own in others else []
    return [values for values, other in others.items() if keys.of(other, common) == own]
