"""The `handoff` fixture as a mapping, over what two upstream tests have written."""

import pytest

from pytest_xdepends import Handoff, HandoffError


class Upstream:
    upstream = "upstream"

    def __init__(self):
        self.values = {"token": [("login", '"t"')], "port": [("one", "1"), ("two", "2")]}
        self.writes = []

    def write(self, key, text):
        self.writes.append((key, text))

    def read(self, key, hidden_too):
        return self.values.get(key, [])

    def keys(self):
        return list(self.values)


@pytest.fixture
def upstream():
    return Upstream()


@pytest.fixture
def mapping(upstream):
    return Handoff(upstream)


def test_own_values_lie_over_those_from_upstream(mapping):
    mapping.update({"token": "mine"}, order=7)
    assert (mapping["token"], mapping.all("token")) == ("mine", {"login": "t"})
    assert (list(mapping), len(mapping)) == (["order", "port", "token"], 3)
    del mapping["token"]
    assert mapping["token"] == "t"


def test_setdefault_writes_only_what_nobody_has(mapping, upstream):
    assert (mapping.setdefault("token", "new"), mapping.setdefault("user", "ann")) == ("t", "ann")
    assert upstream.writes == [("user", '"ann"')]


def test_pop_and_clear_remove_only_own_values(mapping, upstream):
    mapping.update(a=1, b=2, c=3)
    assert (mapping.pop("a"), mapping.pop("a", "gone"), mapping.popitem()) == (1, "gone", ("c", 3))
    mapping.clear()
    assert list(mapping) == ["port", "token"]
    assert [key for key, text in upstream.writes if text is None] == ["a", "c", "b"]
    with pytest.raises(HandoffError, match="was written upstream"):
        mapping.pop("token")


def test_a_missing_key_names_those_on_offer(mapping):
    for use in (mapping.__getitem__, mapping.__delitem__, mapping.pop):
        with pytest.raises(KeyError, match="available keys: 'port', 'token'"):
            use("tokn")


def test_two_writers_are_named_and_no_value_is_shown(mapping):
    with pytest.raises(HandoffError, match="do not depend on each other: one, two"):
        mapping.get("port")
    assert repr(mapping) == "<Handoff keys=['port', 'token']>"


def test_a_key_is_a_string(mapping):
    assert 1 not in mapping
    with pytest.raises(HandoffError, match="must be a string, not int"):
        mapping[1] = 2
