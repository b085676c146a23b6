"""Stages, rules, order-only edges, cleanups, paired parameters and locks."""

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
    assert run.text["e"] == "blocked by test_x.py::test_smoke (failed)"
    both.run("e2e").expect(passed="e")


def test_stages_and_cleanups_count_in_cycles(both):
    both.ini("depends_stages = test_x.py, test_y.py").tests("@depends('test_y.py')\ndef test_a(): pass")
    both.write("test_y.py", "def test_b(): pass").run().expect(2).has("test_b is in a later stage than")
    both.ini("").tests("""
        def test_a(): pass
        @depends(cleans_up="test_a")
        def test_stop(): pass
        @depends("test_a", after="test_stop")
        def test_c(): pass
    """)
    both.run().expect(2).has("test_stop -> test_c -> test_stop")


def test_rules(both):
    both.ini("depends_rules = api depends on api/test_db.py::test_migrate")
    both.write("api/test_a.py", "def test_a(): pass").write("api/test_db.py", "def test_migrate(): assert 0")
    both.run("api/test_a.py").expect(1, failed="migrate", skipped="a")
    both.ini("depends_rules = apl depends on api").run().expect(2).has(
        "'apl depends on api': 'apl' matches no test"
    )


def test_after_orders_but_neither_blocks_nor_pulls_in(both):
    both.tests("@depends(after='test_a')\ndef test_b(): pass\ndef test_a(): assert 0")
    both.run().expect(1, failed="a", passed="b").in_order("a", "b")
    both.run("test_x.py::test_b").expect(passed="b")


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


def test_a_cleanup_follows_its_setup_into_a_selection_but_not_the_reverse(both):
    both.tests("""
        def test_start(handoff):
            handoff["pid"] = 7
            assert 0
        class TestLater:
            @depends(cleans_up="test_start")
            def test_stop(self, handoff): probe.note("pid", handoff.get("pid"))
    """)
    run = (
        both.run("test_x.py::test_start")
        .expect(1, failed="start", passed="TestLater::stop")
        .has("added 1 cleanup")
    )
    assert run.notes("pid")[0][0] == 7
    both.run("-kstop").expect(passed="TestLater::stop")
    both.run("-k", "not stop").expect(1, failed="start")


def test_a_cleanup_is_in_no_group_and_no_stage(both):
    both.ini("depends_stages = test_x.py test_y.py")
    both.tests("def test_start(): pass\n@depends(cleans_up='test_start')\ndef test_stop(): assert 0")
    both.write("test_y.py", "@depends('test_x.py', 'test_x.py::test_st*')\ndef test_use(): pass")
    both.run().expect(1, passed="start use", failed="stop").in_order("use", "stop")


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


def test_paired_parameters(both):
    both.tests("""
        @pytest.fixture(params=[{"name": "a"}, {"name": "b"}], ids="ab")
        def tenant(request): return request.param
        @pytest.mark.parametrize("n", [1, 2])
        def test_create(tenant, n): assert (tenant["name"], n) != ("a", 2)
        @depends("test_create", per="tenant")
        @pytest.mark.parametrize("tenant", [{"name": "b"}, {"name": "a"}], ids="ba")
        def test_use(tenant): pass
        @depends("test_create", per=["n", "tenant"])
        @pytest.mark.parametrize("n", [1])
        def test_both(tenant, n): pass
    """)
    both.run().expect(
        1,
        passed="create[a-1] create[b-1] create[b-2] use[b] both[a-1] both[b-1]",
        failed="create[a-2]",
        skipped="use[a]",
    )


def test_pairing_errors(both):
    both.tests("""
        @pytest.mark.parametrize("n", [1])
        def test_a(n): pass
        def test_plain(): pass
        @depends("test_a", per="n")
        @pytest.mark.parametrize("n", [1, 2])
        def test_no_partner(n): pass
        @depends("test_a", per="n")
        def test_lacks(): pass
        @depends("test_plain", per="n")
        @pytest.mark.parametrize("n", [1])
        def test_other_lacks(n): pass
    """)
    both.run().expect(2).has(
        "same n as test_x.py::test_no_partner[2]", "test_lacks has no such", "test_plain has no such"
    )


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


def test_a_stage_marker_that_a_conftest_outside_the_selection_registers(both):
    both.ini("depends_stages = slow").tests("def test_a(): pass").write("sub/test_b.py", "def test_b(): pass")
    both.write("sub/conftest.py", "def pytest_configure(config): config.addinivalue_line('markers', 'slow')")
    both.run("test_x.py").expect(passed="a")


def test_an_inherited_cleanup_follows_its_setup(both):
    both.write(
        "base.py",
        """
        class Base:
            def test_start(self): pass
            @depends(cleans_up="test_start")
            def test_stop(self): pass
    """,
    )
    both.tests("from base import Base\nclass TestC(Base): pass")
    both.run("test_x.py::TestC::test_start").expect(passed="TestC::start TestC::stop")
