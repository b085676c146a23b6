"""Beside pytest-forked, which needs an older pytest. Run it with `tox -e forked`."""

import pytest


@pytest.fixture
def forking(both):
    both.plugins += ["pytest_forked"]
    return both


def test_verdicts_come_back_from_the_child(forking):
    forking.tests("""
        @depends("test_a")
        def test_b(): pass
        def test_a(): pass
        def test_dies(): os._exit(1)
        @depends("test_dies")
        def test_c(): pass
    """)
    forking.run("--forked").expect(1, passed="a b", failed="dies", skipped="c").in_order("a", "b")


def test_a_child_reads_handoff_and_cannot_write_it(forking):
    forking.tests("""
        def test_a(handoff): handoff["key"] = 1
        @pytest.mark.forked
        @depends("test_a")
        def test_reads(handoff): assert dict(handoff) == {"key": 1}
        @pytest.mark.forked
        def test_writes(handoff): handoff["other"] = 2
        def test_z(): pass
    """)
    forking.run().expect(1, passed="a reads z", failed="writes").has("in a forked process")


def test_a_wide_fixture_in_a_child_of_a_worker_cannot_read_handoff(project):
    project.plugins += ["pytest_forked"]
    project.write("test_a.py", "def test_a(handoff): handoff['key'] = 1").tests("""
        pytestmark = [pytest.mark.forked, depends("test_a.py")]
        @pytest.fixture(scope="module")
        def wide(handoff): return handoff["key"]
        def test_b(wide): assert wide == 1
    """)
    project.run("-n2").expect(1, passed="a", error="b").has("cannot be used in a forked process")


def test_a_shared_fixture_says_that_it_cannot_fork(forking):
    forking.tests("""
        import pytest_xdepends
        @pytest_xdepends.shared_fixture
        def server(): return 1
        def test_a(server): pass
    """)
    forking.run("--forked").expect(1, error="a").has("cannot be used in a forked process")
