import pytest

from pytest_xdepends.collect import rule_text
from pytest_xdepends.ext.discover import fixes

RULES = "xdepends.rules"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_rules_are_added_in_the_files_own_encoding(tmp_path, encoding):
    path, own = tmp_path / RULES, "é.py runs alone".encode(encoding)
    path.write_bytes(own)
    fixes.append(path, ["ü.py runs in order"], "why", "")
    assert path.read_bytes().startswith(own)
    assert [rule.left for rule in rule_text.from_file(path, tmp_path)] == ["é.py", "ü.py"]


@pytest.mark.parametrize(
    "case", ["a b", "#", "a #b", "'", '"', 'a"] #b', "a] locks [b", '"] runs alone', "*", "::"]
)
def test_an_id_is_used_only_if_a_rule_can_hold_it(tmp_path, case):
    test, path = f"test_x.py::test_a[{case}]", tmp_path / RULES
    if fixes.can_name(test):
        line = f"{fixes.quoted(test)} runs after {fixes.quoted(test)}"
        fixes.append(path, [line], "why\nnot", "")
        assert [(rule.left, rule.right) for rule in rule_text.from_file(path, tmp_path)] == [(test, test)]
        assert fixes.has_rule(f"{line}  # mine", line)
    else:
        assert '"' in case
