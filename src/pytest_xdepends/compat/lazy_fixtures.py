"""pytest-lazy-fixture and pytest-lazy-fixtures, whose parameters stand for fixtures."""

from __future__ import annotations

KINDS = ("LazyFixture", "LazyFixtureWrapper")


def lazy_name(parameter: object) -> str | None:
    """The fixture that a parameter stands for. `lf("user.name")` is a part of `user`."""
    name = None
    if type(parameter).__name__ in KINDS:
        name = vars(parameter).get("name")
    if not isinstance(name, str):
        return None
    return name.partition(".")[0]
