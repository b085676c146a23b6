"""pytest-lazy-fixture and pytest-lazy-fixtures, whose parameters stand for fixtures."""

from __future__ import annotations

KINDS = ("LazyFixture", "LazyFixtureWrapper", "LazyFixtureCallableWrapper")
MOST_PARTS = 100  # of one parameter


def lazy_names(parameter: object) -> list[str]:
    """The fixtures that a parameter stands for, holds or is made from.

    `lf("user.name")` is a part of `user`.
    """
    names, todo = [], [parameter]
    for part in todo:
        inner: list[object] = []
        if type(part).__name__ in KINDS:
            fields = vars(part)
            if isinstance(fields.get("name"), str) and not fields.get("_func"):
                names.append(fields["name"].partition(".")[0])
            inner = [*fields.get("args", ()), *fields.get("kwargs", {}).values()]
        elif type(part) is dict:
            inner = list(part.values())
        elif type(part) is list or type(part) is tuple or type(part) is set:
            inner = list(part)
        todo += inner[: MOST_PARTS - len(todo)]
    return names
