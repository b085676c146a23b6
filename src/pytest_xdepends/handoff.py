"""The mapping behind the `handoff` fixture, and the warning and error classes that suites import."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any, Protocol

import pytest

from .plain_data import MOST_BYTES, decode, encode


class DependsWarning(pytest.PytestWarning):
    """The category of every warning from this plugin."""

    __module__ = "pytest_xdepends"


class HandoffError(Exception):
    """A value cannot be handed on, or it is unclear whose value is meant."""

    __module__ = "pytest_xdepends"


class Exchange(Protocol):
    """One test's access to the values of the run, which are JSON text."""

    upstream: str  # whose values it sees, in words

    def write(self, key: str, text: str | None) -> None: ...

    def read(self, key: str, hidden_too: bool) -> list[tuple[str, str]]: ...

    def keys(self) -> list[str]: ...


# Every method hides its frame, because pytest prints the arguments of the frames that it shows.
class Handoff(MutableMapping[str, Any]):
    """The `handoff` fixture: what this test writes, over what the tests upstream of it wrote.

    Values are JSON data, tuples and paths, and are copied on the way in and on the way out.
    """

    __module__ = "pytest_xdepends"

    def __init__(self, exchange: Exchange | None = None) -> None:
        self._exchange = exchange
        self._own: dict[str, str] = {}
        self._bytes = 0

    def all(self, key: str) -> dict[str, Any]:
        """Return every upstream value of a key, by the node id of the test that wrote it."""
        return {writer: decode(text) for writer, text in self._read(key, hidden_too=True)}

    def __getitem__(self, key: str) -> Any:
        __tracebackhide__ = True
        if key in self._own:
            return decode(self._own[key])
        found = self._read(key)
        if not found:
            raise self._missing(key)
        if len(found) > 1:
            from .graph.text import some

            writers = some([writer for writer, _ in found])
            raise HandoffError(
                f"handoff[{key!r}] was written by tests that do not depend on each other: {writers}."
                f" Use handoff.all({key!r}) to get every value."
            )
        return decode(found[0][1])

    def __setitem__(self, key: str, value: Any) -> None:
        __tracebackhide__ = True
        if not isinstance(key, str):
            raise HandoffError(f"a handoff key must be a string, not {type(key).__name__}")
        try:
            text = encode(value)
        except (TypeError, ValueError) as error:
            raise HandoffError(f"cannot write handoff[{key!r}]: {error}") from None
        total = self._bytes - self._size(key, self._own.get(key)) + self._size(key, text)
        if total > MOST_BYTES:
            raise HandoffError(
                f"cannot write handoff[{key!r}]: this test's values would take {total:,} bytes as JSON,"
                " and the limit is 1 MiB. Store a path or an id instead."
            )
        if self._exchange:
            self._exchange.write(key, text)
        self._own[key] = text
        self._bytes = total

    def update(self, other: Any = (), /, **values: Any) -> None:
        __tracebackhide__ = True
        for key, value in {**dict(other), **values}.items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None) -> Any:
        __tracebackhide__ = True
        if key not in self:
            self[key] = default
        return self[key]

    def __delitem__(self, key: str) -> None:
        __tracebackhide__ = True
        if key not in self._own:
            if key in self:
                raise HandoffError(f"handoff[{key!r}] was written upstream, so this test cannot delete it")
            raise self._missing(key)
        self._bytes -= self._size(key, self._own.pop(key))
        if self._exchange:
            self._exchange.write(key, None)

    def pop(self, key: str, *default: Any) -> Any:
        __tracebackhide__ = True
        value = self.get(key, *default) if default else self[key]
        if key in self:
            del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove and return one of this test's own values. Those are also all that `clear` removes."""
        if not self._own:
            raise KeyError("this test has written no values")
        key = next(reversed(self._own))
        return key, self.pop(key)

    def get(self, key: str, default: Any = None) -> Any:
        __tracebackhide__ = True
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        return key in self._own or bool(self._read(key))

    def __iter__(self) -> Iterator[str]:
        upstream = self._exchange.keys() if self._exchange else ()
        return iter(sorted({*upstream, *self._own}))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Handoff keys={list(self)}>"

    def _read(self, key: object, hidden_too: bool = False) -> list[tuple[str, str]]:
        __tracebackhide__ = True
        if self._exchange and isinstance(key, str):
            return self._exchange.read(key, hidden_too)
        return []

    @staticmethod
    def _size(key: str, text: str | None) -> int:
        if text is None:
            return 0
        return len((key + text).encode("utf-8", "surrogatepass"))

    def _missing(self, key: object) -> KeyError:
        available = ", ".join(map(repr, self)) or "none"
        upstream = self._exchange.upstream if self._exchange else "upstream"
        return KeyError(f"no test {upstream} wrote handoff[{key!r}]; available keys: {available}")
