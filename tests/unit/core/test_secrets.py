import json

import pytest

from pytest_xdepends.core.secrets import distinctive, reveals


@pytest.mark.parametrize(
    ("value", "message", "is_revealed"),
    [
        ("correct-horse-battery", "assert 'correct-...ttery' == 1", True),
        ("correct-horse-battery", "assert 'correct...tery' == 1", False),
        ("line\none\ntwo", r"KeyError: 'LINE\nONE\nTWO'", True),
        ("pässwörter", r"b'p\xe4ssw\xf6rter'", True),
        ({"user": ["ann", 4711]}, "order 47110 is unknown", True),
        (7, "assert 7 == 8", True),
        (7, "assert 17 == 8", False),
        ({"a-telling-key": None}, "a-telling-key", True),
        ({"user": None}, "no user", False),
    ],
)
def test_what_gives_a_value_away(value, message, is_revealed):
    assert reveals(message, [json.dumps(value)]) is is_revealed


def test_the_common_parts_of_an_address_are_no_secret():
    address = json.dumps({"address": "postgresql://admin:s3cr3t-word@localhost:5432/shop"})
    assert json.loads(distinctive(address)) == ["admin:s3cr3t-word"]
