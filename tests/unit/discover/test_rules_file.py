import pytest

from pytest_xdepends import rule_text
from pytest_xdepends.discover import rules_file

RULES = "xdepends.rules"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_rules_are_added_in_the_files_own_encoding(tmp_path, encoding):
    path, own = tmp_path / RULES, "é.py runs alone".encode(encoding)
    path.write_bytes(own)
    rules_file.append(path, ["ü.py runs in order"], "why", "")
    assert path.read_bytes().startswith(own)
    assert [rule.left for rule in rule_text.from_file(path, tmp_path)] == ["é.py", "ü.py"]


@pytest.mark.parametrize(
    "case", ["a b", "#", "a #b", "'", '"', 'a"] #b', "a] locks [b", '"] runs alone', "*", "::"]
)
def test_an_id_is_used_only_if_a_rule_can_hold_it(tmp_path, case):
    test, path = f"test_x.py::test_a[{case}]", tmp_path / RULES
    if rules_file.can_name(test):
        line = f"{rules_file.quoted(test)} runs after {rules_file.quoted(test)}"
        rules_file.append(path, [line], "why\nnot", "")
        assert [(rule.left, rule.right) for rule in rule_text.from_file(path, tmp_path)] == [(test, test)]
        assert rules_file.has_rule(f"{line}  # mine", line)
    else:
        assert '"' in case
