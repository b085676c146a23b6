"""A process of its own."""

import pytest

FRESH = """
    import sys
    def test_before(): sys.kept = probe.worker()
    {}
    @pytest.mark.parametrize("n", "xyz")
    def test_fresh(n):
        assert not hasattr(sys, "engine")
        sys.engine = n
    @depends("test_before", same_worker=True, after="test_fresh")
    def test_after(): assert sys.kept
"""
ISOLATED = "@depends(isolated=True)"


@pytest.mark.parametrize("workers", [1, 2])
def test_each_case_gets_a_process_and_workers_keep_their_state(project, workers):
    project.tests(
        FRESH.format(ISOLATED).replace(', after="test_fresh")', ')\n    @depends(after="test_fresh")')
    )
    run = project.run(f"-n{workers}", "--max-worker-restart=0").lacks("crashed", "node down", "warning")
    assert run.has("5 passed").company() == ["before after", "fresh[x]", "fresh[y]", "fresh[z]"]
    running = 0
    for event, _ in run.steps():
        running += 1 if event == "start" else -1
        assert running <= workers


CLASS = """
    def test_free(): pass
    {}
    class TestA:
        def test_a(self): pass
        {}
        def test_b(self): pass
        def test_c(self): pass
"""


@pytest.mark.parametrize(
    ("marks", "rule", "company"),
    [
        ((ISOLATED, ""), "", ["a b c", "free"]),
        ((ISOLATED, ISOLATED), "", ["a c", "b", "free"]),
        ((ISOLATED, "@depends(isolated=False)"), "", ["a c", "free b"]),
        (("", ""), "test_x.py", ["free a b c"]),
        (("", ""), "test_x.py::TestA", ["a b c", "free"]),
        (("", ""), "test_x.py::TestA::test_*", ["a", "b", "c", "free"]),
    ],
)
def test_who_shares_the_process(project, marks, rule, company):
    project.tests(CLASS.format(*marks)).write("xdepends.rules", rule and f"{rule} runs isolated")
    run = project.run("-n1", "--dist=loadfile").has("4 passed")
    assert [path.replace("TestA::", "") for path in run.company()] == company
    assert "gw0" not in {worker for name, worker in run.worker.items() if name == "TestA::a"}


def test_edges_values_locks_and_shared_fixtures_reach_it(project):
    project.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def server(): probe.note("life", "up"); yield 80; probe.note("life", "down")
        @depends(isolated=True, lock="db")
        def test_own(server, handoff, lock_slots): handoff["slots"] = lock_slots
        @depends("test_own", isolated=True)
        def test_next(server, handoff): assert handoff["slots"] == {"db": 0}
        @depends("test_next")
        def test_plain(server): probe.note("life", "used"); assert 0
        @depends("test_plain", isolated=True)
        def test_blocked(): pass
    """)
    run = project.run("-n2", "--depends-save=s.json")
    run.expect(1, passed="own next", failed="plain", skipped="blocked")
    assert [event for event, _ in run.notes("life")] == ["up", "used", "down"]
    assert project.json("s.json")["capacity"] == 2


def test_its_process_starts_while_other_tests_run(project):
    project.tests("""
        if probe.worker() not in ("main", "gw0"): probe.signal("collected")
        def test_slow(): probe.wait_for("collected")
        @depends("test_slow", isolated=True)
        def test_own(): pass
    """)
    project.run("-n1").expect(passed="slow own")


def test_a_crash_there_costs_only_that_test(project):
    project.tests("""
        pytestmark = depends(isolated=True)
        def test_a(): os._exit(1)
        def test_b(): pass
    """)
    project.run("-n1").expect(1, failed="a", passed="b")
    project.run("-n1", "--max-worker-restart=0").expect(1, failed="a").has("1 test not run")


def test_an_isolated_cleanup_runs_after_x(project):
    project.tests("""
        def test_up(): pass
        @depends("test_up", isolated=True)
        def test_fails(): assert 0
        @depends(after="test_fails", isolated=True)
        def test_never(): pass
        @depends(cleans_up="test_up", isolated=True)
        def test_down(): pass
    """)
    project.run("-n1", "-x").expect(2, passed="up down", failed="fails")


def test_an_isolated_scenario_retries_in_its_process_and_holds_its_stage(project):
    project.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_later(): pass").tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; assert probe.first_time("teardown")
        @depends(steps=True, retries=1, isolated=True)
        class TestFlow:
            def test_a(self, wide): pass
            def test_b(self): assert not probe.first_time("b")
    """)
    run = project.run("-n2")
    assert (run.code, run.outcomes["later"]) == (1, "skipped"), run
    assert run.company() == ["TestFlow::a TestFlow::b TestFlow::a TestFlow::b"]


def test_each_worker_has_its_own(project):
    project.tests(f"def test_a(): pass\n{ISOLATED}\ndef test_own(): pass")
    assert project.run("-n2", "--dist=each").has("4 passed").company() == ["a", "a", "own", "own"]


def test_a_declared_tie_across_the_border_is_an_error(project):
    project.tests(
        "def test_a(): pass\n@depends('test_a', same_worker=True, isolated=True)\ndef test_b(): pass"
    )
    project.run().expect(2).has(
        "test_x.py::test_b is isolated, so it cannot be tied to test_x.py::test_a by same"
    )


def test_a_seen_tie_across_the_border_is_a_warning(both):
    both.tests(
        "rows = []\ndef test_a(): rows.append(1)\n@depends('test_a', isolated=True)\ndef test_b(): rows"
    )
    both.run().expect(passed="a b").once("does not share module variable rows")


def test_under_n0_there_is_one_notice(project):
    project.tests(CLASS.format(ISOLATED, ISOLATED)).run("-n0").has("4 passed").once("need -n 1")
    project.run("--depends-plan", "--depends-why=test_b").has("test_b  [isolated]", "runs isolated  (")


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("[probe.worker()]", "only gw1 has"),
        ("[('x',), ('y',)][:: 1 if probe.worker() == 'gw0' else -1]", "equal ids stand for different values"),
    ],
)
def test_a_process_that_collects_other_cases_stops_the_run_in_good_order(project, cases, message):
    project.tests(f"""
        def test_up(): pass
        {ISOLATED}
        @depends("test_up")
        @pytest.mark.parametrize("case", {cases})
        def test_own(case): pass
        @depends(cleans_up="test_up")
        def test_down(): pass
    """)
    project.run("-n1").expect(2, passed="up down").has(message, "gw1 has not collected what the others have")


def test_a_spare_that_ctrl_c_ends_as_it_starts_is_replaced_for_a_cleanup(project):
    project.tests("""
        if probe.worker() == "gw1":
            probe.wait_for("up")
            raise KeyboardInterrupt
        def test_up(): probe.signal("up")
        @depends(cleans_up="test_up", isolated=True)
        def test_down(): pass
    """)
    assert project.run("-n1").outcomes == {"up": "passed", "down": "passed"}


def test_spares_that_never_come_up_end_the_run(project):
    project.tests(f"if probe.worker() != 'gw0': raise KeyboardInterrupt\n{ISOLATED}\ndef test_a(): pass")
    project.run("-n1").expect(2)


def test_without_workers_only_the_isolated_tests_leave_the_process(project):
    project.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture(lock="port")
        def db(): probe.note("life", "up"); yield os.getpid(); probe.note("life", "down")
        def test_other(handoff):
            import xml.dom.minidom; print("shown" + "at once"); handoff["pid"] = os.getpid()
        @depends("test_other", isolated=True, same_worker=False)
        def test_fresh(): import xml; xml.dom.minidom
        @depends("test_other", isolated=True, steps=True, same_worker=False)
        class TestS:
            def test_1(self, db, handoff):
                assert db == handoff["pid"] != os.getpid(); handoff["own"] = os.getpid()
            def test_2(self, handoff): assert handoff["own"] == os.getpid()
        @depends(isolated=True)
        def test_crash(): os._exit(1)
        @depends("test_crash")
        def test_blocked(): pass
        @depends(lock="port")
        def test_port(): probe.note("life", "port")
        @depends(cleans_up="test_other", isolated=True)
        def test_undo(handoff): assert handoff["pid"] != os.getpid()
    """)
    run = project.run("-s", "--junitxml=j.xml").has("shownat once", "crashed while running")
    run.expect(1, passed="other TestS::1 TestS::2 port undo", failed="fresh crash", skipped="blocked")
    assert [event for event, _ in run.notes("life")] == ["up", "down", "port"]
    assert project.read("j.xml").count("<testcase ") == 8
    project.run("-x").expect(1, passed="other undo", failed="fresh")
    for option in ("-n0", "--pdb"):
        project.run(option, "-kfresh", "--deselect=test_x.py::test_undo").expect(passed="other fresh")


def test_an_isolated_test_has_the_settings_of_the_worker_whose_place_it_takes(project):
    project.tests("""
        @depends(isolated=True)
        @pytest.mark.parametrize("n", range(4))
        def test_a(n): use()
        @pytest.mark.parametrize("n", range(4))
        def test_b(n): use()
        def use():
            os.mkdir(device := "device" + os.environ["DEVICE"])
            probe.meet(device, "device0", "device1"); os.rmdir(device)
    """)
    project.run("--dist=load", "--tx=popen//env:DEVICE=0", "--tx=popen//env:DEVICE=1").has("8 passed")


def test_a_process_that_starts_late_empties_nothing(project):
    project.ini("addopts = --cache-clear --log-file=run.log\nlog_level = INFO").tests("""
        import logging
        def test_first(cache): logging.info("first"); cache.set("mine", 1)
        @depends(after="test_first", isolated=True, same_worker=False)
        @pytest.mark.parametrize("n", range(3))
        def test_late(cache, n): assert cache.get("mine", 0)
    """)
    for mode in ([], ["-n1"]):
        project.run(*mode).has("4 passed")
        assert "first" in project.read("run.log") and "\0" not in project.read("run.log")
