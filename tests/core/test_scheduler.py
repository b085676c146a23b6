"""Tiny graphs, stepped by hand."""

from itertools import pairwise

import pytest
from model import World, make_plan, make_test

from pytest_xdepends.core.estimates import estimate, smooth
from pytest_xdepends.core.plan import Fence
from pytest_xdepends.core.planning.ties import Reason, Use
from pytest_xdepends.core.scheduling.barriers import with_barriers
from pytest_xdepends.core.scheduling.holds import Holds
from pytest_xdepends.core.scheduling.pins import Pins
from pytest_xdepends.core.scheduling.progress import Progress
from pytest_xdepends.core.scheduling.replay import replay
from pytest_xdepends.core.scheduling.states import ENDED, SENT, SchedulingError, States
from pytest_xdepends.core.scheduling.warmth import Warmth
from pytest_xdepends.core.verdicts import Cause, Result

FIXTURE = {"fixture": True}


def t(name):
    """`a` is in f.py, and `g.a` in g.py."""
    file, _, name = name.rpartition(".")
    return f"{file or 'f'}.py::{name}"


def ts(names):
    return {t(name) for name in names.split()}


def plan_of(spec, extras=None, stages=None, state=None, **options):
    """`spec` is like "a b:a c:a,=b d:~c,!a": `=` ties an edge, `~` makes it order only, and `!` a cleanup's.

    `state` has the tests that write each piece of state.
    """
    tests = []
    for name, _, needs in (part.partition(":") for part in spec.split()):
        tests.append(test := make_test(t(name)))
        for need in filter(None, needs.split(",")):
            kind = {"~": "after", "!": "cleans_up"}.get(need[0], "on")
            other = make_test(t(name), same_worker=need[0] == "=" or None, **{kind: [t(need.lstrip("=~!"))]})
            test.declarations = [*test.declarations, *other.declarations]
            test.is_cleanup |= other.is_cleanup

    def uses(tests):
        for key, names in (state or {}).items():
            yield from (
                (at, Use(key, Reason(key, None))) for at, test in enumerate(tests) if test.id in ts(names)
            )

    extras = {test: fields for names, fields in (extras or {}).items() for test in ts(names)}
    stages = {test: stage for stage, names in (stages or {}).items() for test in ts(names)}
    return make_plan(tests, extras, stages=stages, uses=uses, **options)


def seconds_of(plan, seconds, otherwise=0.001):
    by_id = {test: own for names, own in (seconds or {}).items() for test in ts(names)}
    return [by_id.get(test.id, otherwise) for test in plan.tests]


def world_of(spec, workers, extras=None, seconds=None, slots=None, cost=0, **options):
    plan = plan_of(spec, extras, **options)
    return World(plan, workers, seconds_of(plan, seconds), slots, [0] + [cost] * (len(plan.series) - 1))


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
    "damage",
    [
        lambda board: board.states.of.__setitem__(3, ENDED),
        lambda board: board.workers["w0"].queue.clear(),
        lambda board: board.idle.update(board.workers),
        lambda board: board.locks.release(2),
        lambda board: board.locks._taken["x"].add(1),
        lambda board: board.pins.worker_of.pop(0),
        lambda board: board.pins.worker_of.update({3: "gone"}),
        lambda board: board.ready.anywhere._root.ranks.clear(),
        lambda board: board.checkpoints.open.append(9),
        lambda board: board.warmth.series_of.update(w0=7),
        lambda board: board.holds.ended("w0", 0) or board.holds.ended("w1", 0),
    ],
)
def test_check_notices_damage(damage):
    scheduler = world_of("a b:=a c d", 2, {"c": {"locks": ["x"]}}).scheduler
    damage(scheduler._board)
    with pytest.raises(SchedulingError):
        scheduler.check()


# Priorities


def test_the_longest_chain_goes_first():
    assert order_of(world_of("x y a b:a c:b", 1)) == "a b x y c"


def test_the_longest_time_beats_the_longest_chain():
    assert world_of("a b:a c:b slow", 1, seconds={"slow": 5}).now_running() == ts("slow")


def test_a_tier_beats_everything():
    extras = {"x": {"tier": -1}, "b slow": {"tier": 1}, "lone": {"tier": 2, "alone": True}, "c": {"tier": 3}}
    assert order_of(world_of("a b:a slow lone c:=a x", 1, extras, {"slow c": 5})) == "x a slow b lone c"


def test_the_work_behind_a_lock_is_a_chain_too():
    extras, seconds = {"a b c d": {"locks": ["x"]}}, {"up a b c d": 1, "free": 3}
    assert world_of("free a b c d up", 1, extras, seconds).now_running() == ts("a")
    assert world_of("free a b c d up", 1, extras, seconds, slots={"x": 2}).now_running() == ts("free")
    assert world_of("free up a:up b:up c:up d:up", 1, extras, seconds).now_running() == ts("up")
    assert order_of(world_of("free a b c d", 1, extras, {**seconds, "free": 2.5})) == "a b free c d"


def test_a_test_starts_when_ready_but_waits_for_a_strict_batch():
    for strict, expected in [(False, "b c"), (True, "b")]:
        world = world_of("a b c:a", 2, strict_batches=strict)
        world.end(t("a"))
        assert world.now_running() == ts(expected)


def test_a_fence_holds_only_what_comes_later():
    plan = plan_of("a x b c y")._replace(fences=[Fence([0, 2, 3], [1, 4])])
    world = World(plan, 5)
    assert world.now_running() == ts("a b c")
    for name, running in [("a", "x b c"), ("c", "x b"), ("b", "x y")]:
        world.end(t(name))
        assert world.now_running() == ts(running)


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


# Units and holds


def test_a_tied_set_waits_for_its_outside_prerequisites_but_a_group_does_not():
    assert world_of("a x b:x,=a", 2).now_running() == ts("x")
    assert world_of("a x b:x", 2, {"a b": {"group": "g"}}).now_running() == ts("a x")


def test_tied_tests_run_back_to_back():
    assert order_of(world_of("a x b:=a y:x", 1, seconds={"a": 9, "x y": 3})) == "a b x y"


def test_a_worker_that_holds_only_a_variable_keeps_working_on_what_leaves_it_intact():
    world = world_of(
        "start g.a:start g.b:start g.c:start stop:!start spoils",
        2,
        state={"v": "start stop spoils"},
        seconds={"g.a g.b": 2},
    )
    assert world.now_running() == ts("start spoils")
    world.end(t("start"))
    assert on(world, "start") == t("g.a")


def test_a_holder_refuses_a_test_that_writes_its_state():
    world = world_of(
        "a x:a b:x spoils y", 2, state={"v": "a b spoils"}, seconds={"x": 5, "y": 4, "spoils": 3}
    )
    world.end(t("a"))
    assert world.now_running() == ts("x y")
    world.end(t("y"))
    assert on(world, "y") == t("spoils")
    world = world_of(
        "a x:a b:x spoils", 3, {"spoils": {"locks": ["l"]}, "x": {"locks": ["l"]}}, state={"v": "a b spoils"}
    )
    holder = world.worker_of[t("a")]
    assert world.run_out().worker_of[t("spoils")] != holder


def test_a_held_fixture_keeps_its_worker_to_the_scope():
    world = world_of(
        "a g.x:a b:g.x,=a near later g.long g.far",
        2,
        {"a b later": FIXTURE},
        {"g.long": 9, "later g.far": 0.5, "a": 20},
    )
    assert world.now_running() == ts("a g.long")
    world.end(t("a"))
    assert (on(world, "a"), world.jobs[t("near")].guess) == (
        t("near"),
        [test.id for test in world.plan.tests].index(t("b")),
    )
    world.end(t("near"))
    assert on(world, "a") is None
    while t("g.x") not in world.verdicts:
        world.end(on(world, "g.long"))
    assert on(world, "a") == t("b")


def test_a_holder_gives_up_its_fixture_only_when_nothing_else_can_move():
    world = world_of("g.early a g.x:a b:g.x,=a", 1, {"a b": FIXTURE})
    world.more_workers = True
    world.end(t("a"))
    assert not world.running
    world.more_workers = False
    world.dispatch()
    assert order_of(world) == "a x b early"


def test_a_holder_keeps_the_parameters_of_its_session_fixtures():
    world = world_of(
        "a x:a b:x,=a other same",
        2,
        {"a b same": {"variant": 1}, "other": {"variant": 2}, "x": {"locks": ["l"]}},
        {"a": 9, "other": 2},
    )
    holder = world.worker_of[t("a")]
    assert world.run_out().worker_of[t("other")] != holder


def test_a_follower_stays_with_its_prerequisite():
    world = world_of("a b:a x y", 2, {"a": {"follower": t("b")}}, {"a": 9, "x y": 5})
    world.end(t("a"))
    assert on(world, "a") == t("b")


def test_state_dies_with_its_worker_and_blocks_only_what_is_tied_to_it():
    world = world_of("a b:=a c:=a free:a stop:!a", 2, seconds={"free": 0})
    world.end(t("a"))
    world.crash(t("b"))
    world.run_out()
    assert [world.verdicts[t(name)] for name in ("c", "free", "stop")] == ["blocked", "passed", "passed"]
    assert world.causes[t("c")] == Cause(
        t("a"), "state lost", True, f"worker {world.worker_of[t('a')]} crashed"
    )


# Sending ahead


def test_short_tests_go_ahead_and_come_back_for_an_idle_worker():
    world = world_of(loose(100), 2)
    assert not world.queued()
    churn(world, "w0", 20)
    stuck = world.queued()
    assert 4 < len(stuck) < 20 and not world.recalls
    while not world.recalls:
        churn(world, "w1", 1)
    assert len(world.recalls) == 1 and "w1" not in world.running
    world.answer_recall()
    assert world.id(world.running["w1"]) in stuck


def test_a_critical_test_does_not_wait_behind_a_chunk():
    world = world_of("a b:a c:a d:b,c " + loose(200), 2, seconds={"a b c": 1})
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
    world = world_of(" ".join(graph), 8)
    given_back = 0
    while world.running:
        while world.recalls:
            given_back += len(world.queues[world.recalls[0][0]])
            world.answer_recall()
        world.end_oldest()
    assert world.scheduler.is_finished and 0 < given_back <= len(world.verdicts)


def test_no_queue_is_taken_back_for_a_test_that_waits_for_a_lock():
    world = world_of("a b c:a " + loose(200), 3, extras={"b c": {"locks": ["db"]}}, seconds={"a b c": 1})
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


def test_two_slow_tests_are_queued_until_the_end_is_near():
    world = world_of(loose(50), 2, seconds={loose(50): 1})
    queued = []
    while world.running:
        queued.append(len(world.queued()))
        world.end_oldest(seconds=1)
        assert not world.recalls
    assert queued[:3] == [0, 2, 4] and set(queued[3:25]) == {4} and not any(queued[-10:])


@pytest.mark.parametrize(
    ("spec", "extras"),
    [
        ("a b:a", {}),
        ("a", {"a": {"locks": ["x"]}}),
        ("a b", {"a b": {"group": "g"}}),
        ("a", {loose(50): {"tier": 1}}),
    ],
)
def test_slow_tests_are_queued_only_when_all_that_are_left_are_loose(spec, extras):
    world = world_of(f"{spec} {loose(50)}", 2, extras, seconds={loose(50): 1, "a": 2})
    (other,) = set(world.queues) - {world.worker_of[t("a")]}
    for _ in range(3):
        world.end(world.id(world.running[other]), seconds=1)
        assert not world.queued()
    world.end(t("a"), seconds=2)
    if t("b") in world.now_running():
        world.end(t("b"))
    assert len(world.queued()) == 2


@pytest.mark.parametrize("sizes", [(3, 30, 30), (8, 8, 8, 8, 8, 8)])
def test_a_slow_test_is_not_queued_behind_one_of_another_series(sizes):
    tests = " ".join(loose(size, f"{file}.n") for file, size in zip("fghijk", sizes, strict=False))
    world = world_of(tests, 2, {tests: FIXTURE}, seconds={tests: 1})
    has_queued = False
    while world.running:
        has_queued |= bool(world.queued())
        for worker, queue in world.queues.items():
            assert len({world.id(job)[0] for job in (*queue, *filter(None, [world.running.get(worker)]))}) < 2
        world.end_oldest(seconds=1)
    assert has_queued


def test_nothing_is_sent_ahead_of_a_lower_tier():
    world = world_of(
        f"{loose(9)} last:{loose(9).replace(' ', ',')} {loose(90, 'z')}", 1, {loose(90, "z"): {"tier": 1}}
    )
    assert world.run_out(seconds=0.001).started().index(t("last")) == 9


def test_the_guess_is_an_unsent_test_of_the_closest_scope_and_none_at_the_end():
    world = world_of("a g.x b", 1, seconds={"a": 3, "g.x": 2}).run_out()
    assert [world.jobs[t(name)].guess for name in ("a", "g.x", "b")] == [2, 2, None]


# Locks, alone tests and shared fixtures


def test_a_waiting_test_occupies_no_worker_and_takes_all_locks_or_none():
    extras = {"a": {"locks": ["x"]}, "b": {"locks": ["x", "y"]}, "c": {"locks": ["y"]}}
    assert world_of("a b c", 2, extras).now_running() == ts("a c")


def test_a_test_gets_the_lowest_free_slot():
    world = world_of("a b c", 3, {"a b c": {"locks": ["x"]}}, slots={"x": 2})
    world.end(t("a"))
    assert [world.jobs[t(name)].slots for name in "abc"] == [{"x": 0}, {"x": 1}, {"x": 0}]


def test_a_pinned_test_starts_when_another_worker_frees_its_lock():
    world = world_of("a b:=a x other", 3, {"b x": {"locks": ["l"]}}, {"x": 9})
    world.end(t("a"))
    world.end(t("x"))
    assert on(world, "a") == t("b")


def test_a_crash_frees_locks():
    world = world_of("a b", 2, {"a b": {"locks": ["x"]}})
    world.crash(t("a"))
    assert world.now_running() == ts("b")


def test_alone_tests_wait_for_a_moment_when_nothing_runs_anyway():
    world = world_of(
        f"first a late:a {loose(4)}", 2, {"first late": {"alone": True}}, {"a late": 2, loose(4): 1}
    )
    first, *between, late = order_of(world).split()
    assert (first, sorted(between), late) == ("first", ["a", "n0", "n1", "n2", "n3"], "late")


def test_an_alone_test_with_urgent_dependents_has_the_workers_drained():
    world = world_of(f"a lone:a tail:lone {loose(30)}", 3, {"lone": {"alone": True}}, {"tail": 9})
    for test in [t("a"), *sorted(world.now_running() - ts("a"))]:
        world.end(test)
    assert world.now_running() == ts("lone")


def test_an_alone_test_keeps_its_place_among_the_users_of_a_fixture():
    assert (
        order_of(world_of("a lone b", 2, {"a b": FIXTURE, "lone": {**FIXTURE, "alone": True}})) == "a lone b"
    )


@pytest.mark.parametrize("cause", [None, Cause("fixture db", "error", True)])
def test_the_users_of_a_shared_fixture_wait_for_the_first_to_set_it_up(cause):
    world = world_of("a b c free", 4, {"a b c": {"shared": ["db"]}})
    assert world.now_running() == ts("a free")
    world.scheduler.fixture_done("db", cause)
    world.dispatch()
    assert world.now_running() == ts("a b c free")
    assert world.run_out().causes[t("b")] == cause


def test_a_pinned_user_of_a_shared_fixture_starts_once_that_is_up():
    world = world_of("first a b:=a", 2, {"first b": {"shared": ["db"]}})
    world.end(t("a"))
    assert world.now_running() == ts("first")
    world.scheduler.fixture_done("db", None)
    world.dispatch()
    assert world.now_running() == ts("first b")


def test_queued_tests_come_back_when_a_shared_fixture_breaks():
    world = world_of(loose(40), 1)
    churn(world, "w0", 8)
    assert world.queued() and not world.recalls
    world.scheduler.fixture_done("db", Cause("db", "error", True))
    world.dispatch()
    assert [worker for worker, _ in world.recalls] == ["w0"]


@pytest.mark.parametrize(
    ("action", "is_failure", "reported"),
    [("fail", True, "fail"), ("fail", False, "skip"), ("skip", True, "skip"), ("run", True, "skip")],
)
def test_a_broken_fixtures_user_fails_only_for_a_failure_and_on_request(action, is_failure, reported):
    progress = Progress(plan_of("a", {"a": {"shared": ["db"]}})._replace(failed_action=action))
    progress.break_fixture("db", Cause("db", "error" if is_failure else "skipped", is_failure))
    assert progress.block(0).action == reported


# Series


def test_workers_keep_to_the_fixtures_that_they_hold():
    names = " ".join(loose(20, f"{file}.t") for file in "ghij")
    world = world_of(names, 4, {names: FIXTURE}, {names: 0.1}).run_out()
    assert len({(test[0], worker) for test, worker in world.worker_of.items()}) == 4


def test_durations_do_not_reorder_a_series_and_long_ones_go_first():
    world = world_of(
        "a b g.x g.y g.z", 2, {"a b g.x g.y g.z": FIXTURE}, {"a": 1, "b": 2, "g.x g.y": 0.1, "g.z": 4}
    )
    sent = sorted(world.now_running())
    assert t("g.x") in sent and t("g.z") not in sent
    started = world.run_out().started()
    for worker in world.queues:
        own = [test for test in started if world.worker_of[test] == worker and test.startswith("g")]
        assert own == sorted(own)


@pytest.mark.parametrize(("cost", "workers"), [(0.5, 2), (5, 1)])
def test_a_series_is_split_only_where_that_wins(cost, workers):
    world = world_of("a b c", 2, {"a b c": FIXTURE}, {"a b c": 1}, cost=cost).run_out()
    assert len(set(world.worker_of.values())) == workers


def test_an_urgent_test_draws_a_worker_out_of_its_series():
    world = world_of(
        f"{loose(9)} g.up g.x:g.up g.y:g.up", 2, {loose(9): FIXTURE}, {loose(9): 0.1, "g.up g.x g.y": 5}
    )
    world.end(t("g.up"), seconds=1)
    world.end(t("n0"), seconds=1)
    assert world.now_running() == ts("g.x g.y")


def test_a_test_goes_to_a_worker_that_need_not_go_back_for_it():
    world = world_of("g.up early:g.up late", 2, {"early late": FIXTURE})
    world.end(t("late"), seconds=1)
    world.end(t("g.up"), seconds=1)
    assert on(world, "g.up") == t("early")


def test_a_session_fixture_is_not_rebuilt_for_priority():
    extras = {"a c": {"variant": 1}, "b d": {"variant": 2}}
    assert order_of(world_of("a b c d", 1, extras, {"a": 8, "b": 4, "c": 2, "d": 1})) == "a c b d"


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
    plan = plan_of("a b c:a d", {"b d": {"locks": ["x"]}, "a": FIXTURE}, stages={"1": "a", "2": "c"})
    seconds = seconds_of(plan, {"b d": 2}, otherwise=1)
    assert [
        replay(plan, seconds, slots, workers) for slots, workers in [({}, 1), ({}, 3), ({"x": 2}, 3)]
    ] == [6, 4, 2]
    assert replay(plan, seconds, {}, 1, [0, 0.5]) == 6.5


# Sending ahead, places and causes


def test_a_worker_is_recalled_once_and_only_with_tests_queued():
    world = world_of(loose(40), 2)
    churn(world, "w0", 8)
    assert world.queues["w0"] and not world.queues["w1"]
    world.scheduler.fixture_done("db", Cause("db", "error", True))
    world.scheduler.stop()
    world.dispatch()
    assert [worker for worker, _ in world.recalls] == ["w0"]


def test_a_tied_test_is_never_sent_ahead():
    world = world_of(f"{loose(8)} a b:=a {loose(30, 'm')}", 1, seconds={loose(8): 0.01})
    while world.running:
        assert not ts("a b") & set(world.queued())
        churn(world, "w0", 1)
    assert world.scheduler.is_finished


def test_a_free_test_goes_to_a_worker_that_holds_nothing():
    world = world_of("a slow other free:a,other b:=a,free", 3, seconds={"a slow other free b": 1})
    world.end(t("other"), seconds=1)
    world.end(t("a"), seconds=1)
    assert world.worker_of[t("free")] != world.worker_of[t("a")]


def test_a_test_goes_to_the_idle_worker_that_has_its_fixtures_up():
    world = world_of("a g.x b:g.x", 2, {"a b": FIXTURE}, {"a g.x b": 1})
    world.end(t("a"), seconds=1)
    world.end(t("g.x"), seconds=1)
    assert world.worker_of[t("b")] == world.worker_of[t("a")]


def test_which_units_may_have_to_wait_once_begun():
    plan = plan_of("a b:=a c mid:c d:=c,mid e f:=e", stages={"1": "e", "2": "f"})
    assert {plan.tests[test].id for test in with_barriers(plan, 2).may_pause} == ts("c e")


def test_a_test_that_is_put_back_counts_as_unsent_and_not_passed():
    plan = plan_of("a b c", {"a b c": FIXTURE})
    warmth = Warmth(plan, [1, 2, 4], [0, 10])
    assert warmth.time_left(1) == 17
    for test in (0, 1, 2):
        warmth.sent("w0", test)
    warmth.put_back("w0", 2)
    assert (warmth.time_left(1), warmth.unsent_seconds) == (4, 4)
    assert [warmth.has_passed("w0", test) for test in (0, 1, 2)] == [True, False, False]


@pytest.mark.parametrize(("cost", "following"), [(0.01, "g.y"), (5, "b")])
def test_a_worker_leaves_a_costly_fixture_only_for_a_greater_gain(cost, following):
    seconds = {"a b c": 1, "g.x": 2, "g.y g.z": 4}
    world = world_of("a b c g.x g.y:g.x g.z:g.x", 2, {"a b c": FIXTURE}, seconds, cost=cost)
    world.end(t("g.x"), seconds=1)
    world.end(t("a"), seconds=1)
    assert on(world, "a") in ts("g.y g.z" if following == "g.y" else following)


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


def test_a_ready_test_that_was_pinned_to_a_dead_worker_runs_elsewhere():
    world = world_of("a mid:a other:a b:=a,mid", 2, seconds={"a b mid": 1, "other": 0.5})
    world.end(t("a"), seconds=1)
    holder = world.worker_of[t("a")]
    assert world.worker_of[t("other")] == holder
    world.end(t("mid"), seconds=1)
    world.crash(t("other"))
    assert world.now_running() == ts("b")


def test_a_holder_is_told_that_its_units_next_test_follows():
    world = world_of("a x:a mid:a y:a b:=a,mid", 2, {"a b": FIXTURE}, {"a b x y": 1, "mid": 5})
    world.end(t("a"), seconds=1)
    filler = world.id(world.running[world.worker_of[t("a")]])
    guesses = [world.plan.tests[world.jobs[test].guess].id for test in (t("a"), filler)]
    assert guesses == [t("b"), t("b")]


def test_a_holder_begins_no_second_unit_that_may_have_to_wait():
    plan = plan_of("a c d:=c b:=a", {"a b c d": FIXTURE})
    pins = Pins(plan.units)
    for may_pause, is_admitted in (((), True), ((1,), False)):
        holds = Holds(plan, pins.unit_of, may_pause)
        holds.ended("w0", 0)
        assert holds.admit("w0", 1) == is_admitted


def test_a_holder_keeps_to_the_variant_that_is_up():
    plan = plan_of("a same other none b:=a", {"a same b": {"variant": 1}, "other": {"variant": 2}})
    holds = Holds(plan, Pins(plan.units).unit_of, ())
    holds.ended("w0", 0)
    assert [holds.admit("w0", test) for test in (1, 2, 3)] == [True, False, True]


def test_a_worker_finishes_its_variant_before_a_more_urgent_one():
    extras = {"a b": {"variant": 1}, "c": {"variant": 2}}
    assert order_of(world_of("a b c:a", 1, extras, {"a b": 1, "c": 9})) == "a b c"


def test_a_returned_test_can_be_guessed_again_and_counts_as_unsent():
    world = world_of(loose(12), 1)
    churn(world, "w0", 8)
    returned = [job.test for job in world.queues["w0"]]
    assert returned
    board = world.scheduler._board
    before = board.warmth.unsent_seconds
    world.scheduler.returned("w0", returned)
    assert board.warmth.unsent_seconds == pytest.approx(before + 0.001 * len(returned))
    assert board._guesses.after(0) in returned


def test_nothing_is_sent_ahead_while_another_worker_is_idle():
    world = world_of(" ".join(["n0", *(f"n{n + 1}:n{n}" for n in range(6)), "a:n6 b:n6"]), 2)
    for _ in range(7):
        world.end(*world.now_running())
    assert (world.now_running(), world.queued()) == (ts("a b"), [])


def test_after_a_stop_a_holder_runs_a_cleanup_elsewhere():
    world = world_of("g.up a mid:a b:=a,mid g.down:!g.up,~a", 1, seconds={"g.up": 9})
    world.end(t("g.up"))
    world.scheduler.stop()
    world.end(t("a"))
    assert world.now_running() == ts("g.down") and not world.scheduler._board.holds.of["w0"]
