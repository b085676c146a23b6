import json

import pytest

from pytest_xdepends.record.masking import Masker


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        ("correct-horse-battery", "assert 'correct-...ttery' == 1", "assert '***' == 1"),
        ("line\none\ntwo", r"KeyError: 'LINE\nONE\nTWO'", "KeyError: '***'"),
        ("pässwörter", r"b'p\xc3\xa4ssw\xc3\xb6rter'", "b'***'"),
        ("a b/c+d=e", "GET /?key=a%20b%2Fc%2Bd%3De", "GET /?key=***"),
        ({"password": "hunter2"}, "{'password': 'hunter2'}", "{'password': '***'}"),
        ({"id": 42}, "RuntimeError: 503 for /items/42", "RuntimeError: 503 for /items/***"),
        (7, "test_x.py:7: assert 7 == 17", "test_x.py:7: assert *** == 17"),
        ("test", "test_a has the latest test", "test_a has the latest ***"),
        ({"token-12345": True}, "True for token-12345", "True for ***"),
        (
            "postgresql://ann:s3cr3t@localhost:5432/",
            "postgresql://ann:s3cr3t@localhost:5432",
            "postgresql://***@localhost:5432",
        ),
        ("ab" * 5000 + "0123456789" * 9, "x " + "0123456789" * 9 + " y", "x *** y"),
    ],
)
def test_a_value_is_replaced_and_the_rest_stays(value, text, masked):
    assert Masker([json.dumps(value)])(text) == masked
