from pytest_xdepends.graph.catalog import Texts


def test_a_star_crosses_separators_only_inside_brackets():
    texts = Texts(["a/b.py::t", "a.py::C::t", "a.py::t", "a.py::t[x/y::z]"])
    assert texts.matching("", "*.py::*t") == ["a.py::t"]
    assert texts.matching("a.py::", "t[*]") == ["a.py::t[x/y::z]"]
