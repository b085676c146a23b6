"""Beside plugins that choose tests."""

import pytest


def test_split(both):
    both.plugins += ["pytest-split"]
    both.tests(
        "".join(f"def test_{name}(): pass\n" for name in "abcdefgh")
        + "@depends('test_a')\ndef test_z(): pass"
    )
    both.run("--splits=3", "--group=3").expect(passed="a g h z")


@pytest.mark.parametrize("file", ["test_x.py", "test_y.py"])
def test_what_testmon_passes_over_is_pulled_in(both, file):
    both.plugins += ["pytest-testmon"]
    first = "def test_first():\n    pass\n"
    rest = f"def test_idle():\n    pass\n@depends('{file}::test_first')\ndef test_changed():\n    assert 1"
    suite = first * (file == "test_x.py") + rest
    both.write(file, first).tests(suite)
    both.run("--testmon").expect(passed="first idle changed")
    both.tests(suite.replace("assert 1", "assert not 1"))
    both.run("--testmon").expect(1, passed="first", failed="changed")


def test_testmon_comes_back_to_a_test_that_was_blocked(both):
    both.plugins += ["pytest-testmon"]
    both.tests("""
        def test_a(): assert "BROKEN" not in os.environ
        @depends("test_a")
        def test_b(): assert 0
    """)
    both.run("--testmon", env={"BROKEN": "1"}).expect(1, failed="a", skipped="b")
    both.run("--testmon").expect(1, passed="a", failed="b")


def test_testmon_hears_of_the_last_test_of_each_worker(project):
    project.plugins += ["pytest-testmon"]
    project.tests("""
        @pytest.mark.parametrize("n", "xy")
        def test_a(n): probe.meet(n, "x", "y")
        @depends("test_a")
        def test_b(): pass
    """)
    project.run("--testmon", "-n2").expect(passed="a[x] a[y] b")
    project.run("--testmon").expect()


def test_testmon_hears_of_the_tests_before_a_retry(project):
    project.plugins += ["pytest-testmon"]
    project.tests("""
        def test_a(): pass
        @depends(steps=True, retries=1)
        class TestSteps:
            def test_b(self): assert not probe.first_time("b")
    """)
    project.run("--testmon").expect(passed="a TestSteps::b")
    project.run("--testmon").expect()
