"""Beside pytest-timeout."""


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
