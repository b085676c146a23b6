import pytest
from model import NoFiles, lay_out, make_test

from pytest_xdepends.core.linking.catalog import Catalog
from pytest_xdepends.core.linking.references import Resolver
from pytest_xdepends.core.planning.expressions import negations_only

SUITE = {
    "asker": "t/api/test_a.py::TestC::test_me",
    "method": "t/api/test_a.py::TestC::test_x",
    "function": "t/api/test_a.py::test_x",
    "eu1": "t/api/test_a.py::test_op[eu-1]",
    "eu2": "t/api/test_a.py::test_op[eu-a::b/c]",
    "us": "t/api/test_a.py::test_op[us-1]",
    "other": "t/api/test_a.py::TestD::test_y",
    "near": "t/api/test_b.py::test_z",
    "far": "t/test_b.py::test_z",
    "root": "test_b.py::test_z",
    "hidden": "t/api/test_a.py::test_hidden",
}


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("test_x", "method"),
        ("test_hidden", "far"),
        ("group", "far root"),
        ("gr*", "far root"),
        ("TestD", "other"),
        ("TestD::test_y", "other"),
        ("test_op", "eu1 eu2 us"),
        ("test_op[us-1]", "us"),
        ("test_op[eu-a::b/c]", "eu2"),
        ("test_op[eu-*]", "eu1 eu2"),
        ("test_o*", "eu1 eu2 us"),
        ("Test*::test_y", "other"),
        ("test_b.py", "root"),
        ("../test_b.py::test_z", "far"),
        ("./t/test_b.py", "far"),
        ("t\\api\\test_b.py::test_z", "near"),
        ("/t/api/test_b.py::test_z", "near"),
        ("test_a.py::test_x", "function"),
        ("t/api/", "asker method function eu1 eu2 us other near hidden"),
        ("t/*.py", "far"),
        ("t/*/test_b.py::test_*", "near"),
        ("t/api/test_a.py::*_y", ""),
        ("test_op[eu]", ""),
        ("test_[o]p", ""),
        ("test_y", ""),
        ("/", ""),
    ],
)
def test_what_a_reference_means(reference, expected):
    names = {"far": ["group", "test_hidden"], "root": ["group"]}
    tests = {key: make_test(address, name=names.get(key, ())) for key, address in SUITE.items()}
    found = Resolver(Catalog(tests.values(), NoFiles())).resolve(reference, tests["asker"].place)
    assert sorted(test.id for test in found) == sorted(SUITE[key] for key in expected.split())


def test_a_group_leaves_out_the_asking_tests_cases():
    tests = [make_test(f"f.py::last[{case}]", on=["f.py"]) for case in "12"] + [make_test("f.py::a")]
    layout, problems = lay_out(tests)
    assert (layout.batch, problems.errors) == ([1, 2, 2], [])


def test_groups_and_cleanups_keep_the_graph_linear():
    tests = [make_test(f"b.py::t{number}", on=["a.py"]) for number in range(2000)]
    tests += [make_test(f"a.py::t{number}") for number in range(2000)]
    tests += [make_test(f"c.py::t{number}", cleans_up=[f"a.py::t{number}"]) for number in range(2000)]
    assert sum(map(len, lay_out(tests)[0].edges)) < 5 * len(tests)


def test_a_deep_chain_written_backwards():
    tests = [make_test(f"f.py::t{number}", on=[f"t{number + 1}"] * (number < 4999)) for number in range(5000)]
    layout, _ = lay_out(tests)
    assert (layout.tests, layout.batch) == (tests[::-1], list(range(1, 5001)))


def test_files_that_need_each_other_are_entered_no_more_than_they_must_be():
    tests = [make_test(f"a.py::t{number}", on=[f"b.py::t{number}"]) for number in range(3)]
    tests += [make_test(f"b.py::t{number}", on=["a.py::t0"] * (number == 3)) for number in range(4)]
    assert "".join(test.id[0] for test in lay_out(tests)[0].tests) == "bbbaaab"


def test_shards_of_many_chains_are_even_and_repeat_only_the_shared_prerequisite():
    tests = [make_test("db.py::migrate")]
    for chain in range(200):
        for step in range(1 + chain % 9):
            tests.append(make_test(f"c{chain}.py::s{step}", on=[f"s{step - 1}" if step else "db.py"]))
    sizes = [len(lay_out(tests, shard=(which, 7))[0].tests) for which in range(1, 8)]
    assert sum(sizes) == len(tests) + 6
    assert max(sizes) <= 1.1 * sum(sizes) / 7


def test_shards_balance_by_time():
    tests = [make_test(f"f.py::t{number}") for number in range(10)]
    durations = {test.id: 1 for test in tests} | {"f.py::t3": 9}
    assert [test.id for test in lay_out(tests, shard=(1, 2), durations=durations)[0].tests] == ["f.py::t3"]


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


def test_a_shard_has_the_ties_and_setups_of_its_tests():
    tests = [make_test("a.py::hub"), make_test("a.py::tied", after=["hub"], same_worker=True)]
    tests += [make_test(f"b.py::t{number}", on=["a.py::hub"]) for number in range(9)]
    tests += [make_test("c.py::db"), make_test("c.py::web"), make_test("c.py::stop", cleans_up=["db", "web"])]
    for which in range(1, 13):
        shard = {test.id[6:] for test in lay_out(tests, shard=(which, 12))[0].tests}
        assert "tied" not in shard or "hub" in shard
        assert len(shard & {"db", "web", "stop"}) in (0, 3)
