"""From JSON to the named tuples that annotations ask for. Records, pending cleanups and messages all use it.

What stays true: the result has the annotated types, and nothing else is built, whoever has written the JSON.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

Decoder = Callable[[Any], Any]
MOST_SECONDS = 1e12


class RecordError(Exception):
    """A file is no use as a run record. The message says why, in one line."""


class FieldError(RecordError):
    """A field of a JSON object is missing, or has a wrong value."""

    def __init__(self, name: str, holder: object) -> None:
        where = ""
        if isinstance(holder, dict) and isinstance(holder.get("id"), str):
            where = f" of {holder['id']!r}"
        super().__init__(f"it is damaged: the field {name!r}{where} is missing or has a wrong value")


def from_json(kind: Any, value: object) -> Any:
    """Return a JSON value as the given type.

    A named tuple may be a list, or an object with its fields' names. Raises a FieldError for a wrong field of
    an object, and else a TypeError or ValueError.
    """
    return _decoder(kind)(value)


def are_seconds(*values: object) -> bool:
    """Return whether all these are numbers that can be times."""
    return all(isinstance(one, (int, float)) and 0 <= one < MOST_SECONDS for one in values)


@cache
def _decoder(kind: Any) -> Decoder:
    """Return a function that checks a JSON value, and turns it into this type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if hasattr(kind, "_fields"):
        return _named_tuple_decoder(kind)
    if origin is None:
        return _scalar_decoder(kind)
    inner = [_decoder(argument) for argument in arguments if argument is not NoneType]
    first, last = inner[0], inner[-1]
    if origin in (Union, UnionType):  # of one type and None
        return lambda value: None if value is None else first(value)
    if origin is tuple:
        return lambda values: tuple([one(value) for one, value in zip(inner, _list(values), strict=True)])
    if issubclass(origin, Mapping):
        return lambda values: {key: last(value) for key, value in dict.items(values)}
    return lambda values: [first(value) for value in _list(values)]


def _list(value: Any) -> Any:
    if not isinstance(value, (list, tuple)):
        raise TypeError("it is not a list")
    return value


def _scalar_decoder(kind: type) -> Decoder:
    """Return a function that checks that a value is a string, number or flag of this type."""
    allowed = (int, float) if kind is float else (kind,)

    def decode(value: Any) -> Any:
        if type(value) not in allowed:
            raise TypeError(f"it is no {kind.__name__}")
        return value

    return decode


def _named_tuple_decoder(kind: Any) -> Decoder:
    """Return a function that turns a JSON list or object into this named tuple."""
    decoders = {name: _decoder(annotation) for name, annotation in get_type_hints(kind).items()}
    required = [name for name in decoders if name not in kind._field_defaults]

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return kind._make(
                [one(field) for one, field in zip(decoders.values(), _list(value), strict=True)]
            )
        fields = {}
        for name in (*required, *(value.keys() & decoders.keys()).difference(required)):
            try:
                fields[name] = decoders[name](value[name])
            except (KeyError, TypeError, ValueError):
                raise FieldError(name, value) from None
        return kind(**fields)

    return decode
