"""Which cases of a prerequisite belong to a case of its dependent."""

from dataclasses import dataclass, field

import pytest
from suites import Planning, case, depends

from pytest_xdepends.graph.pairing import Keys


def grid(name, *marks, wide=(), regions="ab", sizes=(1, 2)):
    return [case(name, *marks, wide=wide, region=region, n=n) for region in regions for n in sizes]


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        (None, "up[a-1] up[a-2] up[b-1] up[b-2]"),
        ("region", "up[a-1] up[a-2]"),
        ("n", "up[a-1] up[b-1]"),
        (["n", "region"], "up[a-1]"),
    ],
)
def test_per_pairs_by_the_parameters_that_it_names(per, expected):
    assert Planning(*grid("up"), *grid("use", depends("up", per=per))).waits("use[a-1]") == expected


@pytest.mark.parametrize(
    ("mark", "region", "expected"),
    [
        (depends("up"), "a", "up[a-1] up[a-2]"),
        (depends("up", per="n"), "a", "up[a-1]"),
        (depends("up", per=[]), "a", "up[a-1] up[a-2] up[b-1] up[b-2]"),
        (depends("up[b-*]"), "a", "up[b-1] up[b-2]"),
        (depends("up"), "c", "up[a-1] up[a-2] up[b-1] up[b-2]"),
    ],
    ids=["plain", "per adds", "switched off", "cases named", "no partner"],
)
def test_wide_parameters_pair_by_themselves(mark, region, expected):
    user = case("use", mark, wide=["region"], region=region, n=1)
    assert Planning(*grid("up", wide=["region"]), user).waits(f"use[{region}-1]") == expected


def test_a_test_without_the_wide_parameter_is_everyones_prerequisite():
    ups = [case("g.py::plain"), *(case("g.py::up", wide=["region"], region=one) for one in "ab")]
    plan = Planning(*ups, case("use", depends("g.py"), wide=["region"], region="b"))
    assert plan.waits("use[b]") == "g.py::plain g.py::up[b]"


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (case("use", depends("up", per="n"), n=2), "per: no case of 'up' has the same n as f.py::use[2]"),
        (
            case("use", depends("up", per="n")),
            "per='n': f.py::use has no such parameter; it is not parametrized",
        ),
        (case("use", depends("up", per="m"), m=1), "per='m': f.py::up has no such parameter; it has n"),
    ],
)
def test_a_pairing_that_cannot_be_made_is_an_error(user, expected):
    plan = Planning(case("up", n=1), user)
    assert plan.errors == [expected]
    assert [str(block) for block in plan.blocks.values()] == ["blocked by f.py::use (bad declaration)"]


@dataclass
class Tenant:
    name: str
    note: str = field(default="", compare=False)


class Region:
    """Equal by its code, with no hash."""

    comparisons = 0

    def __init__(self, code):
        self.code = code

    def __eq__(self, other):
        Region.comparisons += 1
        return self.code == other.code


def key_of(keys, value, alive=[]):  # noqa: B006
    alive.append(value)
    return keys.of(case("t", value=value), ["value"])


@pytest.mark.parametrize(
    ("one", "equal", "other"),
    [
        ({"a": [1]}, {"a": [1]}, {"a": [2]}),
        ([1, 2], [1, 2], (1, 2)),
        ({1}, {1}, 1),
        (Tenant("a", "x"), Tenant("a", "y"), Tenant("b")),
        (Region(1), Region(1), Region(2)),
        (Region(1), Region(1), bytearray(b"its == trips over this")),
    ],
)
def test_values_pair_if_they_are_equal(one, equal, other):
    keys = Keys()
    assert key_of(keys, one) == key_of(keys, equal) != key_of(keys, other)


def test_values_that_cannot_be_hashed_are_not_all_compared_with_each_other():
    keys, Region.comparisons = Keys(), 0
    first, second = ([key_of(keys, Region(code)) for code in range(1000)] for _ in range(2))
    assert first == second and len(set(first)) == 1000
    assert Region.comparisons < 100 * 2000
