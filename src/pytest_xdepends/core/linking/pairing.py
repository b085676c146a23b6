"""`per=`: which cases of a prerequisite belong to a case of its dependent."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import fields, is_dataclass

from ..declarations import Test


class PairingError(Exception):
    pass


def comparable(value: object) -> Hashable:
    """A key that is equal for equal values. Raises TypeError if there is none."""
    if isinstance(value, dict):
        return dict, frozenset((key, comparable(inner)) for key, inner in value.items())
    if isinstance(value, (list, tuple)):
        return isinstance(value, list), tuple(map(comparable, value))
    if is_dataclass(value) and not isinstance(value, Hashable):
        return type(value), comparable(
            [getattr(value, field.name) for field in fields(value) if field.compare]
        )
    return frozenset(value if isinstance(value, set) else [value]), isinstance(value, set)


class Partners:
    """The cases of one reference, sorted by their values for the paired parameters."""

    def __init__(self, cases: Sequence[Test], names: Sequence[str]) -> None:
        self._names = names
        self._unhashable: list[object] = []
        self._keys: dict[int, Hashable] = {}
        # Nobody knows the cases of a file that was not collected, so it is everyone's partner.
        self._gaps = [case for case in cases if case.is_gap]
        self._by_values: dict[Hashable, list[Test]] = {}
        self._error = ""
        try:
            for case in cases:
                if not case.is_gap:
                    self._by_values.setdefault(self._values(case), list(self._gaps)).append(case)
        except PairingError as error:
            self._error = str(error)

    def of(self, test: Test, reference: str) -> list[Test]:
        values = self._values(test)
        if self._error:
            raise PairingError(self._error)
        if found := self._by_values.get(values, self._gaps):
            return found
        shown = " and ".join(self._names)
        raise PairingError(f"per: no case of {reference!r} has the same {shown} as {test.id}")

    def _values(self, test: Test) -> Hashable:
        params = test.params or {}
        for name in self._names:
            if name not in params:
                has = f"it has {', '.join(params)}" if params else "it is not parametrized"
                raise PairingError(f"per={name!r}: {test.bare} has no such parameter; {has}")
        return tuple(self._key(params[name]) for name in self._names)

    def _key(self, value: object) -> Hashable:
        try:
            return comparable(value)
        except TypeError:
            if id(value) not in self._keys:
                self._keys[id(value)] = (Partners, self._position(value))
            return self._keys[id(value)]

    def _position(self, value: object) -> int:
        try:
            return self._unhashable.index(value)
        except ValueError:  # absent, or an array that will not say whether it is equal
            self._unhashable.append(value)
            return len(self._unhashable) - 1
