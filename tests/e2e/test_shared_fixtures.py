"""A fixture that runs once, `lock_slots`, and `handoff` in wide fixtures."""

import pytest

DATABASE = """
    from pytest_xdepends import shared_fixture
    @pytest.fixture(scope="session")
    def network(): probe.note("life", "network up"); yield "net"; probe.note("life", "network down")
    @shared_fixture
    def database(network):
        probe.note("life", "up")
        {setup}
        yield {{"url": "secret-" + network}}
        probe.note("life", "down")
        {teardown}
    @shared_fixture
    def schema(database): probe.note("life", "schema up"); yield 3; probe.note("life", "schema down")
    @pytest.fixture(scope="session")
    def client(database): yield database["url"]; probe.note("life", "client down")
"""
USERS = """
    def test_free(): pass
    @pytest.mark.parametrize("n", "xy")
    def test_use(client, schema, n):
        if probe.worker() != "main" and "ALONE" not in os.environ: probe.meet(n, "x", "y")
        assert (client, schema) == ("secret-net", 3)
"""


def database(project, setup="", teardown=""):
    return project.write("conftest.py", DATABASE.format(setup=setup, teardown=teardown))


def life(run):
    return [event for event, _ in run.notes("life")]


def test_it_is_set_up_once_and_torn_down_last(both):
    run = (
        database(both)
        .tests(USERS)
        .run("--depends-save=s.json")
        .expect(passed="use[x] use[y] free")
        .has("3 passed in")
    )
    events = life(run)
    assert (events[:3], events[-2:]) == (["network up", "up", "schema up"], ["down", "network down"])
    assert sorted(events[3:-2]) == ["client down"] * (2 if both.mode else 1) + ["schema down"]
    assert len({worker for event, worker in run.notes("life") if event in ("up", "down")}) == 1
    assert "secret-net" not in both.read("s.json")
    assert life(both.run("-kfree").expect(passed="free")) == []
    both.run("--depends-plan").has("test_use[x]  [shared fixture database, schema]").lacks("tie 1")


def test_no_worker_waits_for_it_while_there_is_other_work(project):
    database(project, setup="probe.wait_for('free')").tests("""
        @pytest.mark.parametrize("n", "xy")
        def test_use(database, n): pass
        def test_free(): probe.signal("free")
    """)
    project.run("-n2").expect(passed="use[x] use[y] free")


@pytest.mark.parametrize(
    ("setup", "code", "first"),
    [("raise OSError('no disk')", 1, "error"), ("pytest.skip('no disk')", 0, "skipped")],
)
def test_a_fault_in_its_setup_stops_only_its_users(both, setup, code, first):
    run = (
        database(both, setup)
        .tests(USERS)
        .run()
        .expect(code, passed="free", **{"skipped": "use[y]", first: "use[x] use[y]"[: 6 if code else None]})
    )
    assert life(run).count("up") == 1 and run.text["use[y]"].startswith(
        f"blocked by fixture database ({first})"
    )


def test_an_error_in_its_teardown_makes_the_run_red(both):
    assert (
        database(both, teardown="raise OSError('stuck')")
        .tests(USERS)
        .run()
        .has("3 passed, 1 error", "stuck")
        .code
        == 1
    )


def test_it_outlives_x_until_the_cleanups_have_run(both):
    database(both).tests("""
        def test_start(database): pass
        @depends("test_start")
        def test_fails(database): assert 0, database["url"]
        @depends(cleans_up="test_start")
        def test_stop(database): probe.note("life", "cleanup")
    """)
    run = both.run("-x", "--depends-html=p.html").expect(
        2 if both.mode else 1, passed="start stop", failed="fails"
    )
    assert life(run) == ["network up", "up", "cleanup", "down", "network down"]
    assert "secret-net" not in both.read("p.html")
    run.has("database = <shared value>")


def test_its_users_are_blocked_if_its_worker_dies(project):
    database(project).tests(
        "def test_a(database): os._exit(1)\n@depends(after='test_a')\ndef test_b(database): pass\n"
        "def test_c(): pass"
    )
    run = (
        project.run("-n2")
        .expect(1, failed="a", skipped="b", passed="c")
        .has("the teardown of the shared fixture database")
    )
    assert run.text["b"].startswith("blocked by fixture database (lost): worker gw")


def test_asking_at_run_time(both):
    database(both).tests("""
        @pytest.mark.parametrize("n", "xy")
        def test_use(request, n):
            if probe.worker() != "main": probe.meet(n, "x", "y")
            assert request.getfixturevalue("schema") == 3
    """)
    assert sorted(life(both.run().expect(passed="use[x] use[y]"))) == sorted(
        ["network up", "up", "schema up", "schema down", "down", "network down"]
    )


def test_what_it_cannot_take_or_give(both):
    both.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def narrow(tmp_path): return 1
        @shared_fixture(name="odd")
        def make_odd(): yield object(); probe.note("down")
        def test_a(narrow): pass
        def test_b(odd): pass
    """)
    run = (
        both.run()
        .expect(1, error="a b")
        .has("asks for tmp_path, which has function scope", "object is not plain data")
    )
    assert len(run.notes("down")) == 1


def test_lock_slots(both):
    both.ini("depends_locks = device=2").tests("""
        @depends(lock="device")
        @pytest.mark.parametrize("n", range(4))
        def test_n(n, lock_slots):
            if probe.worker() != "main" and n < 2: probe.meet(n, 0, 1)
            probe.note("slot", [n, lock_slots["device"]])
        def test_none(lock_slots): assert lock_slots == {}
    """)
    slots = dict(pair for pair, _ in both.run().has("5 passed").notes("slot"))
    assert {slots[0], slots[1]} == set(slots.values()) == ({0, 1} if both.mode else {0})


@pytest.mark.parametrize("scope", ["class", "module", "session"])
def test_a_wide_fixture_reads_what_is_upstream_of_all_its_users(both, scope):
    both.write(
        "test_y.py",
        """
        def test_start(handoff): handoff["port"] = 1
        @depends("test_start")
        def test_other(handoff): handoff.update(port=2, extra=1)
    """,
    ).tests(f"""
        from pytest_xdepends import HandoffError
        @pytest.fixture(scope="{scope}")
        def client(handoff):
            with pytest.raises(KeyError, match="upstream of all the users of the fixture client"):
                handoff["extra"]
            with pytest.raises(HandoffError, match="shared_fixture"): handoff["new"] = 1
            yield dict(handoff)
            assert handoff["port"] == 1
        class TestC:
            @depends("test_y.py::test_other")
            def test_a(self, client, handoff): assert (client, handoff["port"]) == ({{"port": 1}}, 2)
            @depends("test_y.py::test_start")
            def test_b(self, client): assert client == {{"port": 1}}
    """)
    both.run().expect(passed="start other TestC::a TestC::b")
