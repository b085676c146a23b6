"""Beside pytest-timeout."""

import pytest


def test_waiting_is_not_timed(project):
    # The timer is a stand-in that notes when it runs, so no real time has to pass.
    project.plugins += ["timeout"]
    project.write(
        "conftest.py",
        """
        def pytest_timeout_set_timer(item): probe.note("timer", item.name); return True
    """,
    )
    project.tests("def test_a(): pass\n@pytest.mark.timeout(1)\n@depends('test_a')\ndef test_b(): pass")
    events = [(event, name) for event, name, _ in project.run("-n2").expect(passed="a b").events]
    assert events.index(("end", "test_x.py::test_a")) < events.index(("timer", "test_b"))


def test_the_thread_method_is_a_crash(project):
    project.plugins += ["timeout"]
    project.tests("""
        @pytest.mark.timeout(0.2, method="thread")
        def test_a(): probe.wait_for("never")
        @depends("test_a")
        def test_b(): pass
    """)
    project.run("-n2").expect(1, failed="a", skipped="b")


def test_a_late_teardown_is_timed(project):
    project.plugins += ["timeout"]
    project.tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; probe.wait_for("never")
        @pytest.mark.timeout(3)
        def test_a(wide): probe.signal("a")
        @depends(lock="any")
        def test_b(): probe.wait_for("a")
    """)
    project.run("-n2").has("2 passed, 1 error", "Failed: Timeout")


def test_a_tests_timer_stands_still_for_a_shared_fixture(both):
    both.plugins += ["timeout"]
    both.write(
        "conftest.py",
        """
        def pytest_timeout_set_timer(): probe.note("life", "timed"); return True
        def pytest_timeout_cancel_timer(): probe.note("life", "untimed"); return True
        """,
    )
    both.tests("""
        import pytest_xdepends
        @pytest_xdepends.shared_fixture
        def db(): probe.note("life", "up"); yield; probe.note("life", "down")
        def test_a(db): probe.note("life", "test")
    """)
    events = " ".join(event for event, _ in both.run("--timeout=2").expect(passed="a").notes("life"))
    assert "untimed up timed test" in events and "untimed down" in events


@pytest.mark.parametrize("how", ["eager=True", "lock='a'"])
def test_a_shared_fixture_gets_the_timeout_of_the_run(both, how):
    both.plugins += ["timeout"]
    both.write("conftest.py", "from pytest_xdepends.ext.compat import running as t\nt.LEAST_FOR_SERVICES = 0")
    both.tests(f"""
        import pytest_xdepends
        @pytest_xdepends.shared_fixture({how})
        def db():
            if {how == "lock='a'"}: yield
            probe.wait_for("never")
        def test_a(db): pass
    """)
    assert both.run("--timeout=2").has("of the shared fixture db has reached its timeout of 2 s").code == 1


def test_a_waiting_workers_session_fixture_is_timed(project):
    project.plugins += ["timeout"]
    project.tests("""
        @pytest.fixture(scope="session", autouse=True)
        def stuck(): __import__("time").sleep(600)
        def test_a(): pass
        @depends("test_a")
        def test_b(): pass
    """)
    project.run("-n2", "--timeout=1").expect(1, error="a", skipped="b")
