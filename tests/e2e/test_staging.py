"""Stages, order-only edges, cleanups, paired parameters and locks."""

import pytest

STAGED = """
    @pytest.mark.smoke
    @pytest.mark.api
    def test_smoke(): assert not os.path.exists("broken")
    @pytest.mark.smoke
    def test_skips(): pytest.skip()
    @pytest.mark.api
    @pytest.mark.parametrize("n", "xy")
    def test_api(n):
        if probe.worker() != "main": probe.meet(n, "x", "y")
    def test_free(): pass
"""


def test_stages_order_and_gate(both):
    both.ini("markers =\n  smoke\n  api\ndepends_stages = smoke api e2e/")
    both.tests(STAGED).write("e2e/test_e.py", "def test_e(): pass")
    run = both.run().expect(passed="smoke api[x] api[y] e free", skipped="skips")
    run.in_order("smoke", "api[x]", "e").in_order("skips", "api[y]", "e")
    run = (
        both.write("broken", "")
        .run()
        .expect(1, failed="smoke", passed="free", skipped="skips api[x] api[y] e")
    )
    assert run.text["e"] == "blocked by test_x.py::test_smoke (failed), which holds back the stage e2e/"
    both.run("e2e").expect(passed="e")


def test_after_orders_but_neither_blocks_nor_pulls_in(project):
    project.tests("@depends(after='test_a')\ndef test_b(): pass\ndef test_a(): assert 0")
    project.run().expect(1, failed="a", passed="b").in_order("a", "b")
    project.run("test_x.py::test_b").expect(passed="b")


NESTED = """
    pytestmark = depends("test_y.py")
    @depends(cleans_up="test_outer")
    def test_stop_outer(handoff): assert handoff["port"] == 1
    @depends(cleans_up="test_inner")
    def test_stop_inner(handoff): assert handoff["port"] == 2
    @depends(cleans_up="test_never")
    def test_stop_never(): pass
    def test_outer(handoff): handoff["port"] = 1
    @depends("test_outer")
    def test_inner(handoff): handoff["port"] = 2
    @depends("test_inner")
    def test_use(): assert 0
    @depends("test_use")
    def test_never(): pass
"""


def test_cleanups(both):
    both.tests(NESTED).write("test_y.py", "def test_y(): pass")
    passed = "y outer inner stop_inner stop_outer"
    run = both.run().expect(1, passed=passed, failed="use", skipped="never stop_never")
    run.in_order("outer", "inner", "use", "stop_inner", "stop_outer")
    for stop in ("-x", "--sw"):
        run = both.run(stop).expect(1 if stop == "-x" and not both.mode else 2, passed=passed, failed="use")
        run.in_order("use", "stop_inner", "stop_outer").lacks("did not run")


def test_a_cleanup_follows_its_setup_into_a_selection_but_not_the_reverse(project):
    project.tests("""
        def test_start(handoff):
            handoff["pid"] = 7
            assert 0
        class TestLater:
            @depends(cleans_up="test_start")
            def test_stop(self, handoff): probe.note("pid", handoff.get("pid"))
    """)
    run = (
        project.run("test_x.py::test_start")
        .expect(1, failed="start", passed="TestLater::stop")
        .has("added 1 cleanup")
    )
    assert run.notes("pid")[0][0] == 7
    project.run("-kstop").expect(passed="TestLater::stop")
    project.run("-k", "not stop").expect(1, failed="start")


def test_a_cleanup_gets_the_values_of_a_setup_that_crashed_under_x(project):
    project.tests("""
        def test_start(handoff):
            handoff["pid"] = 7
            os._exit(1)
        @depends(cleans_up="test_start")
        def test_stop(handoff): assert handoff["pid"] == 7
        @depends(after="test_start")
        def test_more(): pass
    """)
    project.run("-n1", "-x").expect(2, failed="start", passed="stop")


def test_locks_in_a_suite_with_no_edges(project):
    project.ini("depends_locks = browser = 2").tests("""
        @depends(lock="browser")
        @pytest.mark.parametrize("n", range(5))
        def test_browser(n): probe.meet(n, 0, 1)
        @depends(lock=["db", "other"])
        @pytest.mark.parametrize("n", range(4))
        def test_db(n): probe.wait_for("free")
        def test_free(): probe.signal("free")
        @depends(alone=True)
        def test_alone(): pass
    """)
    running, most = set(), {}
    for event, name in project.run("-n4").has("11 passed").steps():
        (running.add if event == "start" else running.remove)(name)
        assert "alone" not in running or len(running) == 1
        for kind in ("browser", "db"):
            most[kind] = max(most.get(kind, 0), sum(test.startswith(kind) for test in running))
    assert most == {"browser": 2, "db": 1}


def test_a_teardown_error_holds_the_next_stage_on_whichever_worker(both):
    both.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_later(): pass").tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; raise OSError
        def test_a(wide):
            if probe.worker() != "main": probe.wait_for("c")
        def test_b(): pass
        def test_c(): probe.signal("c")
    """)
    assert both.run().has("3 passed, 1 skipped, 1 error").outcomes["later"] == "skipped"


def test_a_file_that_fails_to_import_holds_the_next_stage(both):
    both.ini("markers = smoke\ndepends_stages = smoke test_y.py").write("test_y.py", "def test_later(): pass")
    both.tests("import absent\n@pytest.mark.smoke\ndef test_a(): pass")
    both.run("--continue-on-collection-errors").expect(1, skipped="later")


def test_a_stage_marker_that_a_conftest_outside_the_selection_registers(project):
    project.ini("depends_stages = slow").tests("def test_a(): pass").write(
        "sub/test_b.py", "def test_b(): pass"
    )
    project.write(
        "sub/conftest.py", "def pytest_configure(config): config.addinivalue_line('markers', 'slow')"
    )
    project.run("test_x.py").expect(passed="a")


def test_an_inherited_cleanup_follows_its_setup(project):
    project.write(
        "base.py",
        """
        class Base:
            def test_start(self): pass
            @depends(cleans_up="test_start")
            def test_stop(self): pass
    """,
    )
    project.tests("from base import Base\nclass TestC(Base): pass")
    project.run("test_x.py::TestC::test_start").expect(passed="TestC::start TestC::stop")


def test_the_end_of_a_stage_waits_for_a_teardown_that_is_under_way(project):
    project.ini("markers =\n  quick\n  full\ndepends_stages = quick full")
    project.write(
        "test_queue.py",
        """
        @pytest.fixture(scope="module")
        def queue():
            yield
            probe.meet("closing", "health-reported")
            raise RuntimeError("messages left over")
        @pytest.mark.quick
        def test_put(queue): probe.wait_for("health")
        @depends(on="test_rest.py::test_report")
        def test_stats(): pass
    """,
    ).write(
        "test_rest.py",
        """
        @pytest.mark.quick
        def test_health(): probe.meet("health", "closing")
        @depends(on="test_queue.py::test_put")
        def test_report(): pass
        @pytest.mark.full
        def test_load(): pass
    """,
    ).write(
        "conftest.py",
        """
        def pytest_runtest_logfinish(nodeid):
            if probe.worker() == "main" and "health" in nodeid: probe.signal("health-reported")
    """,
    )
    assert project.run("-n2").has("4 passed, 1 skipped, 1 error").outcomes["load"] == "skipped"


@pytest.mark.parametrize("where", ["unit", "unit/inner"])
def test_a_file_that_failed_to_import_holds_its_stage_in_the_next_job(project, where):
    project.ini("depends_stages = unit deploy").write("deploy/test_release.py", "def test_release(): pass")
    project.write(f"{where}/test_parser.py", "import absent").run("unit", "--depends-save=job.json")
    project.run("deploy", "--depends-resume=job.json").expect(1, skipped="release")
    project.write(f"{where}/test_parser.py", "def test_parse(): pass")
    project.run("deploy", "--depends-resume=job.json").expect(passed="parse release")
    project.run("unit", "--depends-retry=job.json", "--depends-save=again.json").expect(passed="parse")
    project.run("deploy", "--depends-resume=job.json", "--depends-resume=again.json").expect(passed="release")


@pytest.mark.parametrize("mark", ["depends('test_a')", "depends('nothing')"])
def test_a_bad_declaration_holds_its_stage_in_the_next_job(project, mark):
    project.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_b(): pass")
    project.tests(f"@{mark}\ndef test_a(): pass").run("test_x.py", "--depends-save=job.json").expect(2)
    project.run("test_y.py", "--depends-resume=job.json").expect(1, skipped="b")


def test_a_teardown_error_on_a_blocked_test_holds_the_stage(both):
    both.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_push(): pass").tests("""
        @pytest.fixture(scope="class")
        def builder(): yield; raise RuntimeError("did not stop")
        class TestImage:
            @pytest.mark.xfail
            def test_arm(self, builder): assert False
            @depends(on="test_arm")
            def test_boots(self): pass
    """)
    assert both.run("test_x.py", "--depends-save=job.json").code == 1
    both.run("test_y.py", "--depends-resume=job.json").expect(1, skipped="push")
    assert both.run().outcomes["push"] == "skipped"
