"""Tiny graphs, stepped by hand."""

from itertools import pairwise

import pytest
from model import FIXTURE, World, make_plan, make_test, plan_of, t, ts
from simulation import Simulation

from pytest_xdepends.graph.estimates import SHORT, estimate, smooth
from pytest_xdepends.graph.results import Cause, Result
from pytest_xdepends.scheduling.progress import Progress
from pytest_xdepends.scheduling.workers import ENDED, SENT, SchedulingError, States


def seconds_of(plan, seconds, otherwise=0.001):
    by_id = {test: own for names, own in (seconds or {}).items() for test in ts(names)}
    return [by_id.get(test.id, otherwise) for test in plan.tests]


def world_of(spec, workers, extras=None, seconds=None, slots=None, cost=0, any_order=False, **options):
    plan = plan_of(spec, extras, **options)
    costs = [0] + [cost] * (len(plan.fixture_groups) - 1)
    return World(plan, workers, seconds_of(plan, seconds), slots, costs, any_order)


def loose(number, prefix="n"):
    return " ".join(f"{prefix}{index}" for index in range(number))


def churn(world, worker, times):
    for _ in range(times):
        world.end(world.id(world.running[worker]))


def order_of(world):
    return " ".join(test.partition("::")[2] for test in world.run_out().started())


def on(world, name):
    """What the worker of a test is running now."""
    job = world.running.get(world.worker_of[t(name)])
    return job and world.id(job)


# States


def test_an_illegal_move_and_a_second_end_are_errors():
    with pytest.raises(SchedulingError, match="from waiting to sent"):
        States(1).move(0, SENT)
    progress = Progress(plan_of("a"))
    progress.end(0, Result("passed"))
    with pytest.raises(SchedulingError, match="ended twice"):
        progress.end(0, Result("passed"))


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda scheduler: scheduler._states.of.__setitem__(3, ENDED), "an ended test has a result"),
        (lambda scheduler: scheduler.workers["w0"].queue.clear(), "in the queue of one worker"),
        (lambda scheduler: scheduler._table.busy.clear(), "busy while it has a test"),
        (lambda scheduler: scheduler._locks.ended(2), "a sent test has its slots"),
        (lambda scheduler: scheduler._locks._taken["x"].add(1), "each taken slot has one holder"),
        (lambda scheduler: scheduler._units.worker_of.pop(0), "a unit has one worker"),
        (lambda scheduler: scheduler._ready.remove(3), "listed or parked"),
        (lambda scheduler: scheduler._checkpoints.open.append(9), "open while an answer is owed"),
        (lambda scheduler: setattr(scheduler.workers["w0"], "reached", 3), "never goes backwards"),
        (
            lambda scheduler: [scheduler._table.move(one, 3) for one in scheduler.workers.values()],
            "behind it",
        ),
    ],
)
def test_check_notices_damage(damage, rule):
    scheduler = world_of("a b:=a c d", 2, {"c": {"locks": ["x"]}}, {"c": 1}).scheduler
    damage(scheduler)
    with pytest.raises(SchedulingError, match=rule):
        scheduler.check()


# Moving forward


def test_a_lone_worker_keeps_the_serial_order_whatever_the_durations():
    assert order_of(world_of("x y a b:a c:b slow", 1, seconds={"slow": 5})) == "x y a b c slow"


def test_a_long_chain_at_the_end_starts_at_once_while_a_worker_stays_behind():
    world = world_of(f"{loose(6)} a b:a c:b", 2, seconds={loose(6): 1, "a b c": 2})
    assert world.now_running() == ts("n0 a")


def test_a_long_test_at_the_end_starts_only_when_it_is_due():
    tests = f"{loose(12)} slow"
    world = world_of(tests, 2, seconds={tests: 1, "slow": 4})
    assert order_of(world).split().index("slow") in (8, 9)


def test_short_tests_go_in_serial_order_however_they_differ():
    tests = loose(12)
    world = world_of(tests, 2, seconds={"n2 n5 n11": 0.015})
    assert world.now_running() == ts("n0 n1") and order_of(world).endswith("n11")


def test_the_last_worker_behind_a_waiting_test_stays_there():
    world = world_of("a b:a c d", 2, seconds={"a": 1, "c d": 9})
    assert world.now_running() == ts("a c")
    world.end(t("a"))
    assert on(world, "a") == t("b")


def test_idle_workers_do_not_skip_work_that_will_need_them():
    stage = " ".join(f"n{number}:up" for number in range(40))
    world = world_of(f"up {stage} x y z", 4, seconds={f"up {loose(40)} x y z": 1})
    assert world.now_running() == ts("up")


def test_idle_workers_skip_work_that_one_can_do():
    world = world_of(f"up a:up b:up c:up d:up {loose(60)}", 4, seconds={f"a b c d {loose(60)}": 1, "up": 20})
    assert len(world.running) == 4


def test_tests_that_a_crash_leaves_behind_wait_for_the_replacement():
    world = world_of("a b slow", 2, seconds={"slow": 9})
    world.crash(t("a"))
    world.end(t("slow"))
    assert not world.running and not world.scheduler.is_finished
    world.join("new")
    assert world.now_running() == ts("b")


def test_after_a_stop_a_worker_goes_back_for_a_cleanup():
    world = world_of("up down:!up slow", 2, seconds={"slow": 9})
    world.crash(t("up"))
    world.scheduler.stop()
    world.end(t("slow"))
    assert on(world, "slow") == t("down")


def test_a_divider_keeps_a_long_test_from_starting_early():
    options = {"seconds": {loose(4): 1, "last": 9}}
    assert t("last") in world_of(f"{loose(4)} last", 2, **options).now_running()
    for any_order in (False, True):
        world = world_of(f"{loose(4)} last", 2, dividers=[4], any_order=any_order, **options)
        assert order_of(world).endswith("last")


def test_in_any_order_the_longest_time_goes_first():
    assert order_of(world_of("x y a b:a c:b", 1, any_order=True)) == "a b x y c"
    assert world_of("a b:a c:b slow", 1, seconds={"slow": 5}, any_order=True).now_running() == ts("slow")


def test_light_tests_do_not_starve_one_that_takes_all_slots():
    extras = {f"a b {loose(12)}": {"locks": ["cpu"]}, "heavy": {"locks": ["cpu", "cpu"]}}
    world = World(plan_of(f"a b heavy {loose(12)}", extras, slots={"cpu": 2}), 4, slots={"cpu": 2})
    world.end(t("a"))
    assert set(world.started()) == ts("a b")  # the free slot is saved up
    world.end(t("b"))
    assert set(world.started()) == ts("a b heavy")


def test_the_work_behind_a_lock_is_a_chain_too():
    options = {
        "extras": {"a b c d": {"locks": ["x"]}},
        "seconds": {"a b c d": 1, "free": 3},
        "any_order": True,
    }
    assert world_of("free a b c d", 1, **options).now_running() == ts("a")
    assert world_of("free a b c d", 1, slots={"x": 2}, **options).now_running() == ts("free")


def test_a_test_starts_when_ready_but_waits_for_a_strict_batch():
    for strict, expected in [(False, "b c"), (True, "b")]:
        world = world_of("a b c:a", 2, strict_batches=strict)
        world.end(t("a"))
        assert world.now_running() == ts(expected)


def test_estimates_come_from_siblings_then_the_median():
    history = {"f.py::a[1]": 4, "f.py::a[2]": 6, "f.py::b": 1, "f.py::c": 2}
    ids = ["f.py::a[1]", "f.py::a[3]", "f.py::b", "f.py::c", "f.py::new"]
    assert estimate(ids, history) == [4, 5, 1, 2, 2]


def test_one_odd_measurement_moves_an_estimate_little_and_two_are_believed():
    assert (smooth(1, 1, 100), smooth(1.25, 100, 100), smooth(1, 1, 1.5), smooth(3, 3, 0)) == (
        1.25,
        100,
        1.25,
        2.5,
    )


# Units


def test_a_worker_runs_the_tests_between_its_tied_ones_and_none_beyond():
    world = world_of("a x:a b:=a,x y", 1)
    assert order_of(world) == "a x b y"
    world = world_of("a slow b:=a,slow y z", 2, seconds={"a y z": 1, "slow": 9})
    world.end(t("a"))
    assert world.now_running() == ts("slow")


@pytest.mark.parametrize("any_order", [False, True])
def test_a_worker_skips_the_tests_that_would_end_its_units_fixture(any_order):
    world = world_of("a g.x:a b:g.x,=a", 2, {"a b": FIXTURE}, any_order=any_order).run_out()
    assert world.worker_of[t("g.x")] != world.worker_of[t("a")]
    assert world.plan.label(world.jobs[t("a")].guess) == t("b")
    assert order_of(world_of("a g.x:a b:g.x,=a", 1, {"a b": FIXTURE}, any_order=any_order)) == "a x b"


def test_a_plain_chain_is_a_unit_and_no_tie():
    plan = plan_of("a b:a c:b x y:x z:x", chains=True)
    assert [(unit.tests, unit.reasons) for unit in plan.units] == [([0, 1, 2], [])] and not plan.ties


def test_state_dies_with_its_worker_and_blocks_only_what_is_tied_to_it():
    world = world_of("a b:=a c:=a free:a stop:!a", 2, seconds={"free": 0})
    world.end(t("a"))
    world.crash(t("b"))
    world.join("new")
    world.run_out()
    assert [world.verdicts[t(name)] for name in ("c", "free", "stop")] == ["blocked", "passed", "passed"]
    assert world.causes[t("c")] == Cause(
        t("a"), "state lost", True, f"worker {world.worker_of[t('a')]} crashed"
    )


# Sending ahead


def test_short_tests_go_ahead_and_come_back_after_a_stop():
    world = world_of(loose(400), 2)
    assert not world.queued()
    churn(world, "w0", 20)
    stuck = world.queued()
    assert 4 < len(stuck) < 20 and not world.recalls
    world.scheduler.stop()
    world.dispatch()
    world.answer_recall()
    assert not world.queued()


@pytest.mark.parametrize("any_order", [False, True])
def test_queued_tests_come_back_only_for_a_worker_that_could_run_them(any_order):
    world = world_of(loose(400), 2, any_order=any_order)
    churn(world, "w0", 20)
    stuck = world.queued()
    while "w1" in world.running:
        churn(world, "w1", 1)
    assert len(world.recalls) == any_order
    if any_order:
        world.answer_recall()
        assert world.id(world.running["w1"]) in stuck


def test_a_queue_of_tests_with_no_history_is_short():
    world = world_of(loose(2000), 2, seconds={loose(2000): SHORT})
    churn(world, "w0", 200)
    assert 10 < len(world.queued()) <= 25


def test_a_critical_test_does_not_wait_behind_a_chunk():
    world = world_of("a b:a c:a d:b,c " + loose(200), 2, seconds={"a b c": 1}, any_order=True)
    other = next(worker for worker in world.queues if worker != world.worker_of[t("a")])
    churn(world, other, 20)
    assert world.queued()
    world.end(t("a"), seconds=1)
    world.answer_recall()
    churn(world, other, 1)
    assert world.now_running() == ts("b c")


def test_tests_are_not_given_back_more_often_than_one_is_run():
    """Each wave is too small to keep all workers stacked, so one is idle again and again."""
    waves = [[f"w{wave}_{number}" for number in range(30)] for wave in range(12)]
    graph = [*waves[0], *(f"{test}:{','.join(before)}" for before, own in pairwise(waves) for test in own)]
    world = World(plan_of(" ".join(graph))._replace(watched_tests=()), 8)
    given_back = 0
    while world.running:
        while world.recalls:
            given_back += len(world.queues[world.recalls[0][0]])
            world.answer_recall()
        world.end_oldest()
    assert world.scheduler.is_finished and 0 < given_back <= len(world.verdicts)


def test_no_queue_is_taken_back_for_a_test_that_waits_for_a_lock():
    world = world_of("a b c:a " + loose(200), 3, {"b c": {"locks": ["db"]}}, {"a b c": 1}, any_order=True)
    (other,) = set(world.queues) - {world.worker_of[t("a")], world.worker_of[t("b")]}
    churn(world, other, 20)
    world.end(t("a"), seconds=1)
    assert world.queued() and not world.recalls


def test_a_test_that_proves_slow_has_the_queue_taken_back():
    world = world_of(loose(100), 2)
    churn(world, "w0", 20)
    world.end(world.id(world.running["w0"]), seconds=1)
    assert [worker for worker, _ in world.recalls] == ["w0"]
    world.answer_recall()
    assert not world.queued()
    churn(world, "w0", 5)
    assert world.queued()


@pytest.mark.parametrize(
    "how",
    [
        {"extras": {loose(50): {"locks": ["x"]}}, "slots": {"x": 9}},
        {"extras": {loose(50): {"group": "g"}}},
    ],
)
def test_bound_tests_are_never_sent_ahead(how):
    world = world_of(loose(50), 1, **how)
    churn(world, "w0", 20)
    assert not world.queued()


# Locks, alone tests and shared fixtures


def test_a_waiting_test_occupies_no_worker_and_takes_all_locks_or_none():
    extras = {"a": {"locks": ["x"]}, "b": {"locks": ["x", "y"]}, "c": {"locks": ["y"]}}
    assert world_of("a b c", 2, extras).now_running() == ts("a c")


def test_a_test_gets_the_lowest_free_slot():
    world = world_of("a b c", 3, {"a b c": {"locks": ["x"]}}, slots={"x": 2})
    world.end(t("a"))
    assert [world.jobs[t(name)].slots for name in "abc"] == [{"x": [0]}, {"x": [1]}, {"x": [0]}]


def test_a_pinned_test_starts_when_another_worker_frees_its_lock():
    world = world_of("a b:=a x other", 3, {"b x": {"locks": ["l"]}}, {"x": 9})
    world.end(t("a"))
    world.end(t("x"))
    assert on(world, "a") == t("b")


def test_a_crash_frees_locks():
    world = world_of("a b", 2, {"a b": {"locks": ["x"]}})
    world.crash(t("a"))
    assert world.now_running() == ts("b")


def test_an_alone_test_with_urgent_dependents_has_the_workers_drained():
    world = world_of(f"a lone:a tail:lone {loose(30)}", 3, {"lone": {"alone": True}}, {"tail": 9})
    for test in [t("a"), *sorted(world.now_running() - ts("a"))]:
        world.end(test)
    assert world.now_running() == ts("lone")


@pytest.mark.parametrize("cause", [None, Cause("fixture db", "error", True)])
def test_the_users_of_a_shared_fixture_wait_for_the_first_to_set_it_up(cause):
    world = world_of("a b c free", 4, {"a b c": {"shared": ["db"]}})
    assert world.now_running() == ts("a free")
    world.scheduler.service_settled("db@", cause)
    world.dispatch()
    assert world.now_running() == ts("a b c free")
    assert world.run_out().causes[t("b")] == cause


def test_a_pinned_user_of_a_shared_fixture_starts_once_that_is_up():
    world = world_of("first a b:=a", 2, {"first b": {"shared": ["db"]}})
    world.end(t("a"))
    assert world.now_running() == ts("first")
    world.scheduler.service_settled("db@", None)
    world.dispatch()
    assert world.now_running() == ts("first b")


def test_queued_tests_come_back_when_a_shared_fixture_breaks():
    world = world_of(loose(40), 1)
    churn(world, "w0", 8)
    assert world.queued() and not world.recalls
    world.scheduler.service_settled("db@", Cause("db", "error", True))
    world.dispatch()
    assert [worker for worker, _ in world.recalls] == ["w0"]


@pytest.mark.parametrize(
    ("action", "is_failure", "reported"),
    [("fail", True, "fail"), ("fail", False, "skip"), ("skip", True, "skip"), ("run", True, "skip")],
)
def test_a_broken_fixtures_user_fails_only_for_a_failure_and_on_request(action, is_failure, reported):
    progress = Progress(plan_of("a", {"a": {"shared": ["db"]}})._replace(failed_action=action))
    progress.break_fixture("db@", Cause("db", "error" if is_failure else "skipped", is_failure))
    assert progress.block(0).action == reported


def test_an_alone_test_starts_when_it_is_the_first_that_is_left():
    tests = f"{loose(20)} lone {loose(20, 'm')}"
    world = world_of(tests, 2, {"lone": {"alone": True}}, {tests: 1})
    assert 20 <= order_of(world).split().index("lone") <= 22


def test_no_drain_waits_for_a_long_test():
    world = world_of(
        f"slow a lone {loose(9)}", 3, {"lone": {"alone": True}}, {"slow": 90, loose(9): 1, "lone": 0}
    )
    assert world.now_running() == ts("lone")
    world = world_of(f"slow a lone:a {loose(9)}", 3, {"lone": {"alone": True}}, {"slow": 90, loose(9): 1})
    world.end(t("a"))
    assert len(world.running) == 3


# Isolated tests


def test_an_isolated_test_takes_a_spare_and_a_workers_turn():
    world = world_of("a b own c", 2, {"own": {"isolated": "p"}})
    assert world.scheduler.spares_lacking == 1
    world.start_spare()
    assert (world.scheduler.spares_lacking, len(world.running)) == (0, 2)
    world.end_oldest()
    assert world.worker_of[t("own")] == "s0"
    assert world.run_out().retired == ["s0"]


def test_no_more_spares_start_than_there_are_workers():
    tests = loose(5)
    world = world_of(tests, 2, {name: {"isolated": name} for name in tests.split()})
    assert world.scheduler.spares_lacking == 2
    world.scheduler.stop()
    assert world.scheduler.spares_lacking == 0


def test_the_rest_of_an_isolated_class_gets_a_new_process_after_a_crash():
    world = world_of("a b", 1, {"a b": {"isolated": "p"}})
    world.start_spare()
    world.crash(t("a"))
    world.start_spare()
    assert world.worker_of[t("b")] == "s1"


def test_queued_tests_come_back_to_make_room_for_an_isolated_one():
    world = world_of(f"{loose(200)} own", 1, {"own": {"isolated": "p"}})
    churn(world, "w0", 20)
    world.start_spare()
    world.answer_recall()
    churn(world, "w0", 1)
    assert world.now_running() == ts("own")


# Fixtures


def test_a_worker_leaves_its_block_for_a_pressing_test():
    options = {"seconds": {loose(9): 0.1, "g.up": 0.15, "g.x g.y": 5}, "any_order": True}
    world = world_of(f"{loose(9)} g.up g.x:g.up g.y:g.up", 2, {loose(9): FIXTURE}, cost=0.1, **options)
    world.end(t("g.up"), seconds=1)
    world.end(*(world.now_running() - ts("g.x g.y")), seconds=1)
    assert world.now_running() == ts("g.x g.y")


def test_the_guess_is_the_nearest_test_ahead_then_any_and_none_at_the_end():
    world = world_of("a b slow", 2, seconds={"slow": 9}).run_out()
    assert [world.jobs[t(name)].guess for name in ("slow", "a", "b")] == [0, 1, None]


def test_workers_keep_to_the_fixtures_that_they_hold():
    names = " ".join(loose(20, f"{file}.t") for file in "ghij")
    world = world_of(names, 4, {names: FIXTURE}, {names: 0.1}, cost=0.1).run_out()
    assert len({(test[0], worker) for test, worker in world.worker_of.items()}) == 4


@pytest.mark.parametrize(("cost", "span"), [(0.1, 5.1), (5, 13)])
def test_a_fixture_group_is_split_only_where_that_wins(cost, span):
    plan = plan_of(f"{loose(8)} g.x", {loose(8): FIXTURE})
    seconds = seconds_of(plan, {loose(8): 1, "g.x": 2 * cost + 1.8})
    assert Simulation(plan, seconds, {}, 2, [0, cost]).span() == pytest.approx(span)


def test_without_history_no_worker_gets_a_whole_share_of_one_file():
    names = " ".join(loose(20, f"{file}.t") for file in "ghij")
    world = world_of(names, 4, {names: FIXTURE}, {names: SHORT})
    assert sum(test.startswith("g.py") for test in world.now_running()) > 1


# Stages and stops


def test_a_stage_ends_when_the_workers_that_ran_tests_have_settled():
    world = world_of("a b g.next free:b", 3, stages={"1": "a b", "2": "g.next"})
    world.end(t("a"))
    world.end(t("b"))
    assert sorted(world.settles) == sorted((world.worker_of[t(name)], 2) for name in "ab")
    world.answer_settle()
    assert (world.now_running(), world.scheduler.is_busy) == (ts("free"), True)
    world.scheduler.progress.teardown_failed(0)
    world.answer_settle()
    assert world.run_out().causes[t("g.next")] == Cause(t("a"), "shared teardown error", True)
    assert world.verdicts[t("free")] == "passed" and not world.settles


def test_a_revised_result_reaches_the_groups_that_have_ended():
    tests = [make_test(t("a")), make_test(t("b")), make_test(t("g.c"), on=["f.py"])]
    progress = Progress(make_plan(tests))
    for test in progress.start():
        progress.end(test, Result("passed", True))
    progress.revise(1, Result("failed"))
    assert progress.block(2).cause == Cause(t("b"), "failed", True)


@pytest.mark.parametrize(("first", "revised"), [(True, False), (False, True)])
def test_a_setup_that_started_in_either_result_is_cleaned_up(first, revised):
    progress = Progress(plan_of("a stop:!a"))
    progress.start()
    progress.end(0, Result("skipped", first))
    progress.revise(0, Result("failed", revised))
    assert progress.block(1) is None


def test_a_teardown_error_after_the_end_of_a_stage_holds_the_next():
    progress = Progress(plan_of("a b", stages={"1": "a", "2": "b"}))
    progress.start()
    assert progress.end(0, Result("passed", True)) == [1]
    progress.teardown_failed(0)
    assert progress.block(1).cause == Cause(t("a"), "shared teardown error", True)


def test_lost_state_blocks_only_tied_dependents_and_no_cleanup():
    plan = plan_of("a tied:=a untied:a stop:=a,!a")
    progress = Progress(plan)
    progress.start()
    progress.end(0, Result("passed", True))
    progress.lose_state([0], "crashed")
    assert {test.id for index, test in enumerate(plan.tests) if progress.block(index)} == ts("tied")


def test_after_a_stop_only_the_cleanups_of_started_setups_are_sent():
    world = world_of(f"a {loose(50)} never:a stop:!a useless:!never", 1)
    churn(world, "w0", 10)
    world.scheduler.stop()
    world.dispatch()
    running = world.now_running()
    world.answer_recall()
    assert set(world.run_out().started()[10:]) - {t("useless")} == running | ts("stop")


def test_a_replay_gives_the_span():
    plan = plan_of("a b d c:a", {"b d": {"locks": ["x"]}, "a": FIXTURE}, stages={"1": "a", "2": "c"})
    seconds = seconds_of(plan, {"b d": 2}, otherwise=1)
    spans = [Simulation(plan, seconds, *how).span() for how in [({}, 1), ({}, 3), ({"x": 2}, 3)]]
    assert spans == [6, 4, 2]
    assert Simulation(plan, seconds, {}, 1, [0, 0.5]).span() == 6.5


# Sending ahead, places and causes


def test_a_worker_is_recalled_once_and_only_with_tests_queued():
    world = world_of(loose(400), 2)
    churn(world, "w0", 8)
    assert world.queues["w0"] and not world.queues["w1"]
    world.scheduler.service_settled("db@", Cause("db", "error", True))
    world.scheduler.stop()
    world.dispatch()
    assert [worker for worker, _ in world.recalls] == ["w0"]


def test_a_tied_test_is_never_sent_ahead():
    world = world_of(f"{loose(8)} a b:=a {loose(30, 'm')}", 1, seconds={loose(8): 0.01})
    while world.running:
        assert not ts("a b") & set(world.queued())
        churn(world, "w0", 1)
    assert world.scheduler.is_finished


def test_a_test_goes_to_the_idle_worker_that_has_its_fixtures_up():
    world = world_of("a g.x b:g.x", 2, {"a b": FIXTURE}, {"a g.x b": 1}, cost=0.5)
    world.end(t("a"), seconds=1)
    world.end(t("g.x"), seconds=1)
    assert world.worker_of[t("b")] == world.worker_of[t("a")]


@pytest.mark.parametrize(
    ("verdicts", "root"),
    [
        ("skipped blocked failed", "c"),
        ("skipped blocked passed", "b"),
        ("blocked skipped passed", "a"),
        ("skipped skipped passed", "a"),
        ("blocked blocked passed", "a"),
    ],
)
def test_a_failure_is_the_root_cause_before_any_other_and_a_skip_last(verdicts, root):
    progress = Progress(plan_of("a b c d:a,b,c"))
    progress.start()
    for test, verdict in enumerate(verdicts.split()):
        cause = Cause(t("abc"[test]), "ruled out by -k") if verdict == "blocked" else None
        progress.end(test, Result(verdict, True, cause=cause))
    assert progress.block(3).passed_on.id == t(root)


def test_a_teardown_error_holds_a_stage_as_a_failure():
    progress = Progress(plan_of("a b", stages={"1": "a", "2": "b"}))
    progress.start()
    progress.end(0, Result("passed", True, teardown_error=True))
    assert progress.block(1).passed_on.failure


def test_a_cleanup_of_a_group_runs_only_if_some_of_it_started():
    tests = [*map(make_test, ["g.py::x", "g.py::y"]), make_test("f.py::stop", cleans_up=["g.py"])]
    for started in (False, True):
        progress = Progress(make_plan(tests))
        progress.start()
        progress.end(0, Result("skipped", False))
        progress.end(1, Result("skipped", started))
        assert progress.survives_stop(2) == started


def test_a_test_that_was_pinned_to_a_dead_worker_runs_elsewhere():
    world = world_of("a mid:a other:a b:=a,mid", 2, seconds={"a b mid": 1, "other": 0.5})
    world.end(t("a"), seconds=1)
    holder = world.worker_of[t("a")]
    filler = world.id(world.running[holder])
    world.crash(filler)
    world.join("new")
    assert world.run_out().worker_of[t("b")] != holder


def test_nothing_is_sent_ahead_while_another_worker_is_idle():
    world = world_of(" ".join(["n0", *(f"n{n + 1}:n{n}" for n in range(6)), "a:n6 b:n6"]), 2)
    for _ in range(7):
        world.end(*world.now_running())
    assert (world.now_running(), world.queued()) == (ts("a b"), [])
