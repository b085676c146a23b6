"""What the arguments of a `depends` mark mean, and what is said about wrong ones."""

import enum

import pytest
from suites import depends


class Name(str, enum.Enum):
    DB = "db"


def function(): ...


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a", ["a"]),
        (["b", "a"], ["b", "a"]),
        ({"b", "a"}, ["a", "b"]),
        ({"a": 1}.keys(), ["a"]),
        (iter("ba"), ["b", "a"]),
        (Name.DB, ["db"]),
        (function, ["f.py::function"]),
        (None, []),
    ],
)
def test_the_forms_of_a_reference(value, expected):
    mark = depends(on=value)
    assert (list(map(str, mark.on)), mark.errors) == (expected, ())


def test_positional_references_add_to_on():
    assert depends("a", ["b"], on="c").on == ("a", "b", "c")


def test_commas_separate_the_names_in_per():
    assert depends("a", per="tenant, n,").per == ("tenant", "n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"on": 42}, "on= takes a reference (a non-empty string, or a test function or class), or a list"),
        ({"on": " "}, "not ' '"),
        ({"after": [[]]}, "not a list"),
        ({"cleans_up": object()}, "not a object"),
        ({"name": [None]}, "name= takes a non-empty string"),
        ({"lock": 3}, "lock= takes a non-empty string"),
        ({"alone": 1}, "alone= takes True or False, not 1"),
        ({"retries": -1}, "retries= takes a whole number from 0, not -1"),
        ({"retries": True}, "not True"),
        ({"steps": True}, "steps=True goes on a class or a module, not on one test"),
        (
            {"retries": 1, "steps": True, "same_worker": False, "inherited": True},
            "excludes same_worker=False",
        ),
    ],
)
def test_a_wrong_argument_is_named(arguments, expected):
    (error,) = depends(**arguments).errors
    assert expected in error


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"depends": "a"}, "only orders by the unknown keyword depends=; did you mean on=?"),
        ({"locks": "a"}, "did you mean lock=?"),
        ({"zzz": "a"}, "it takes on=, after="),
        ({"per": "n"}, "per= does nothing without on= in the same mark"),
        ({"allow_skipped": True}, "allow_skipped= does nothing without on="),
    ],
)
def test_an_argument_that_does_nothing_warns(arguments, expected):
    mark = depends(**arguments)
    (warning,) = mark.warnings
    assert expected in warning
    assert not mark.errors
