"""Kinds of tests and ways of collecting them."""

import pytest


def test_unittest_subtests_and_doctests(both):
    both.write("lib.py", 'def double(n):\n    """\n    >>> double(2)\n    5\n    """\n    return 2 * n')
    both.tests("""
        import unittest
        class TestU(unittest.TestCase):
            def test_sub(self):
                for n in (0, 1):
                    with self.subTest(n=n): assert n
            @depends("test_sub")
            def test_on_sub(self): pass
        @depends("lib.py::lib.double")
        def test_on_doctest(): pass
    """)
    run = both.run("--doctest-modules")
    assert run.text["TestU::on_sub"] == "blocked by test_x.py::TestU::test_sub (failed)"
    assert run.text["on_doctest"] == "blocked by lib.py::lib.double (failed)"


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs the subtests fixture")
def test_a_failed_subtest_blocks_and_a_skipped_one_does_not(both):
    both.tests("""
        def test_fails(subtests):
            with subtests.test(): assert 0
        def test_skips(subtests):
            with subtests.test(): pytest.skip()
        @depends("test_fails")
        def test_a(): pass
        @depends("test_skips")
        def test_b(): pass
    """)
    outcomes = both.run().outcomes
    assert (outcomes["a"], outcomes["b"]) == ("skipped", "passed")


def test_duplicates(both):
    both.tests("@depends('test_a')\ndef test_b(): pass\ndef test_a(): pass")
    run = both.run("--keep-duplicates", "test_x.py", "test_x.py").has("4 passed")
    assert run.order == ["a", "a", "b", "b"]


def test_odd_parameter_ids(both):
    ids = ["a::b", "x[1]", "me@host", "two words", "größe", "a/b", "*"]
    both.ini("disable_test_id_escaping_and_forfeit_all_rights_to_community_support = true")
    both.tests(f"""
        @pytest.mark.parametrize("n", [pytest.param(n, marks=depends(f"test_a[{{n}}]")) for n in {ids}])
        def test_b(n): pass
        @pytest.mark.parametrize("n", {ids})
        def test_a(n): assert n != "x[1]"
    """)
    run = both.run("--dist=loadgroup").has("1 failed, 12 passed, 1 skipped")
    assert run.outcomes["b[x[1]]"] == "skipped"


def test_an_id_that_pytest_escapes_can_be_written_plainly(project):
    project.tests("""
        @depends("test_a[größe]")
        def test_b(): pass
        @pytest.mark.parametrize("n", ["größe", "x"])
        def test_a(n): assert n != "x"
    """)
    assert project.run().outcomes["b"] == "passed"


def test_importlib_mode(project):
    project.write("a/test_same.py", "@depends('b/test_same.py::test_b')\ndef test_a(): pass")
    project.write("b/test_same.py", "def test_b(): pass")
    project.run("--import-mode=importlib", "a").expect(passed="a b").in_order("b", "a")


def test_pyargs_outside_rootdir(project):
    project.write("../site/pkg/__init__.py", "").write("../site/pkg/sub/__init__.py", "")
    project.write("../site/pkg/test_a.py", "@depends('sub/test_b.py::test_b')\ndef test_a(): pass")
    project.write("../site/pkg/sub/test_b.py", "@depends('test_c')\ndef test_b(): pass\ndef test_c(): pass")
    for target in ["pkg", "pkg.test_a"]:
        run = project.run("-opythonpath=../site", "--pyargs", target).has("3 passed")
        assert [name[-1] for name in run.order] == ["c", "b", "a"]


def test_marks_that_a_conftest_adds_count(both):
    both.write(
        "conftest.py",
        """
        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items):
            for item in items:
                if needs := {"test_a": "test_y.py", "test_b": "test_z.py"}.get(item.name):
                    item.add_marker(depends(on=needs))
    """,
    )
    both.tests("def test_a(): pass").write("test_y.py", "def test_b(): pass").write(
        "test_z.py", "def test_c(): pass"
    )
    both.run("test_x.py").expect(passed="a b c").in_order("c", "b", "a")


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_ff_and_nf_go_first_with_their_prerequisites(project, workers):
    chain = (
        "def test_a(): pass\n@depends('test_a')\ndef test_b(): pass\n@depends('test_b')\ndef test_c(): pass\n"
    )
    project.tests(chain).write(
        "test_y.py", "def test_p(): pass\ndef test_q(): pass\n@depends('test_q')\ndef test_f(): assert 0"
    )
    project.run()
    assert project.run("--ff", workers).order[:2] == ["q", "f"]
    project.write("test_z.py", "@depends('test_y.py::test_p')\ndef test_new(): pass")
    assert project.run("--nf", workers).order[:2] == ["p", "new"]
