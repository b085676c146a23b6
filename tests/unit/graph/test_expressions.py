import pytest

from pytest_xdepends.collect.deselection import negations_only


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("api", None),
        ("not not api", None),
        ("nothing or android", None),
        ("api and not slow", "(api or not api) and not slow"),
        ("not(a or not b)", "not ( a or not (b or not b) )"),
        ("not env(name='a) b') or t[x-1]", "not env(name='a) b') or (t[x-1] or not t[x-1])"),
    ],
)
def test_only_negated_terms_rule_out(expression, expected):
    assert negations_only(expression) == expected
