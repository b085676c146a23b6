import pytest
from model import NoFiles, make_test

from pytest_xdepends.graph.catalog import Catalog
from pytest_xdepends.graph.references import Resolver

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
