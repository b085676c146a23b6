"""Custom names are read from the text of a file that was not imported."""

import pytest

from pytest_xdepends.collect.extra_files import declared_names
from pytest_xdepends.graph.declarations import UNREADABLE_NAME


def names(value):
    source = f'DB = "db"\n@pytest.mark.depends(on="x", name={value})\ndef test_a(:'
    (declaration,) = declared_names(source, {})
    return declaration.names


@pytest.mark.parametrize(
    ("value", "expected"),
    [('"a"', ["a"]), ("DB", ["db"]), ("['a', DB,\n], after='y'", ["a", "db"]), ('("a, b",)', ["a, b"])],
)
def test_strings_and_constants_are_read(value, expected):
    assert names(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        'DB + "_up"',
        '"A".lower()',
        '"{}".format(1)',
        'f"{DB}"',
        '"a" "b"',
        '[DB + "x"]',
        "make()",
        "other.NAME",
    ],
)
def test_a_computed_name_may_be_any_name(value):
    assert names(value) == [UNREADABLE_NAME]
