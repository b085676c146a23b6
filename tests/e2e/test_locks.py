"""Locks that last as long as their holder: a scenario, a file in order, or a fixture."""

import pytest

PHONES = """
    @depends(lock="phone", steps=True)
    class Base:
        @pytest.fixture(scope="{scope}")
        def phone(self, lock_slots):
            os.mkdir(name := f"phone{{lock_slots['phone']}}"); yield lock_slots["phone"]; os.rmdir(name)
        def test_install(self, phone):
            if probe.worker() != "main": probe.signal(type(self).__name__); probe.wait_for("TestA", "TestB")
        def test_login(self, phone, lock_slots): assert lock_slots == {{"phone": phone}}
    class TestA(Base): pass
    class TestB(Base): pass
    class TestC(Base): pass
"""


@pytest.mark.parametrize("scope", ["class", "module"])
def test_a_scenario_keeps_its_slot_until_its_fixtures_are_down(both, scope):
    both.ini("depends_locks = phone=2\nfilterwarnings = ignore:Class-scoped").tests(
        PHONES.format(scope=scope)
    )
    assert both.run().has("6 passed").code == 0


def test_scenarios_whose_steps_alternate_take_turns(both):
    run = both.tests("""
        @depends(lock="phone", steps=True)
        @pytest.mark.parametrize("n", "xy")
        class TestS:
            def test_1(self, n): os.mkdir("busy")
            def test_2(self, n): os.rmdir("busy")
    """).run()
    assert (run.code, len(run.order)) == (0, 4)


def test_nothing_runs_in_the_middle_of_an_alone_scenario(both):
    run = both.tests("""
        @depends(steps=True, alone=True)
        class Outage:
            def test_stop(self): os.mkdir("down")
            def test_start(self): os.rmdir("down")
        class TestDb(Outage): pass
        class TestCache(Outage): pass
        @depends(steps=True)
        class TestPlain:
            def test_1(self): assert not os.path.exists("down"); os.mkdir("plain")
            def test_2(self): os.rmdir("plain")
        @depends(alone=True)
        def test_lone(): assert not os.path.exists("plain")
    """).run()
    assert (run.code, len(run.order)) == (0, 7)


@pytest.mark.parametrize("rule", ["fixture:db locks db", ". locks db", ". runs alone"])
def test_two_files_on_one_database(project, rule):
    project.write(
        "conftest.py",
        """
        @pytest.fixture(scope="module")
        def db(): os.mkdir("in use"); yield; os.rmdir("in use")
    """,
    ).ini(f"depends_rules = {rule}")
    for name in "abc":
        project.write(
            f"test_{name}.py",
            """
            @pytest.mark.dependency()
            def test_add(db): pass
            @pytest.mark.dependency(depends=["test_add"])
            def test_list(db): pass
        """
            + "    def test_unlocked(): pass" * rule.startswith("fixture"),
        )
    assert project.run("-n3").code == 0


def test_a_lock_on_a_session_fixture_caps_its_instances(project):
    project.ini("depends_locks = browser=2\ndepends_rules = fixture:browser locks browser").tests("""
        @pytest.fixture(scope="session")
        def browser(lock_slots):
            probe.note("up", lock_slots["browser"])
            if probe.worker() != "main": probe.meet(lock_slots["browser"], 0, 1)
        @pytest.fixture
        def page(browser): pass
        @pytest.mark.parametrize("n", range(8))
        def test_page(page, n): pass
    """)
    assert len(project.run("-n3").has("8 passed").notes("up")) == 2
    assert len(project.run().has("8 passed").notes("up")) == 1


def test_several_slots(both):
    both.ini("depends_locks = cpu=4").tests("""
        @depends(lock={"cpu": 3})
        def test_heavy(lock_slots): assert len(set(lock_slots["cpu"])) == 3
        @depends(lock=["cpu"] * 2)
        def test_light(lock_slots): assert lock_slots["cpu"] in range(4)
    """).run().expect(passed="heavy light").has("write lock={'cpu': 2}")
    both.run("-o", "depends_locks=cpu=2").expect(2).has("takes 3 slots of the lock cpu, which has 2")


def test_markers_fixtures_and_stages_as_references(both):
    both.ini("""
        markers =
            gpu
            smoke
        depends_stages = smoke
        depends_rules =
            marker:gpu depends on fixture:queue
            test_x.py::test_undo cleans up marker:gpu
    """).write(
        "test_y.py",
        """
        @pytest.fixture
        def queue(): pass
        @pytest.fixture
        def client(queue): pass
        def test_queue(client): pass
        @pytest.mark.smoke
        def test_smoke(): pass
        def test_unrelated(): pass
    """,
    ).tests("""
        def test_undo(): pass
        @pytest.mark.gpu
        @depends(on="stage:smoke")
        def test_gpu(): pass
    """)
    both.run("test_x.py::test_gpu").expect(passed="queue smoke gpu undo").in_order("queue", "gpu", "undo")
    if not both.mode:
        both.run("-o", "depends_rules=gpu locks gpu").expect(2).has("Closest names: marker:gpu")


def test_holders_that_cannot_take_turns_are_refused(both):
    both.tests("""
        @depends(steps=True, lock="phone")
        class TestCall:
            def test_dial(self): pass
            @depends(on="test_ring")
            def test_talk(self): pass
        @depends(on="TestCall::test_dial", lock="phone")
        def test_ring(): pass
    """)
    both.run().expect(2).has("phone", "test_ring", "TestCall")
    both.run("-o", "depends_locks=phone=2").has("3 passed")


def test_a_rule_takes_the_arguments_of_a_mark(both):
    both.write("xdepends.rules", "test_x.py runs as steps with allow_skipped=True, retries=1").tests("""
        def test_a(): pytest.skip()
        def test_b(): assert not probe.first_time("b")
    """)
    both.run().has("1 passed, 1 skipped", "1 flaky test")
