"""Tiny graphs, stepped by hand."""

from model import World, make_plan, make_test

from pytest_xdepends.core.estimates import estimate


def t(name):
    return f"f.py::{name}"


def ts(names):
    return {t(name) for name in names.split()}


def world_of(spec, workers, extras=None, seconds=None, tied="", **options):
    """`spec` is like "a b:a c:a,b"."""
    pairs = [part.partition(":") for part in spec.split()]
    tests = [
        make_test(
            t(name), on=[need for need in on.split(",") if need], same_worker=name in tied.split() or None
        )
        for name, _, on in pairs
    ]
    plan = make_plan(tests, {t(name): fields for name, fields in (extras or {}).items()}, **options)
    return World(plan, workers, seconds and [seconds.get(test.id[6:], 0.001) for test in plan.tests])


def loose(number):
    return " ".join(f"n{index}" for index in range(number))


def churn(world, worker, times):
    for _ in range(times):
        world.end(world.id(world.running[worker]))


def test_the_longest_chain_goes_first():
    assert world_of("x y a b:a c:b", 1).now_running() == ts("a")


def test_the_longest_time_beats_the_longest_chain():
    assert world_of("a b:a c:b slow", 1, seconds={"slow": 5}).now_running() == ts("slow")


def test_what_ff_puts_first_goes_first_with_its_prerequisites():
    world = world_of("a b:a c:b x y:x", 1, {"y": {"first": True}})
    world.end(t("x"))
    assert world.now_running() == ts("y")


def test_a_test_starts_when_ready_but_waits_for_a_strict_batch():
    for strict, expected in [(False, "b c"), (True, "b")]:
        world = world_of("a b c:a", 2, strict_batches=strict)
        world.end(t("a"))
        assert world.now_running() == ts(expected)


def test_a_tied_set_waits_for_its_outside_prerequisites():
    tests = [make_test(t("a")), make_test(t("x")), make_test(t("b"), on=["x"])]
    tests[2].declarations += make_test(t("b"), on=["a"], same_worker=True).declarations
    assert World(make_plan(tests), 2).now_running() == ts("x")


def test_a_holder_waits_while_another_test_runs():
    tests = [make_test(t("a")), make_test(t("x"), on=["a"]), make_test(t("b"), on=["x"])]
    tests[2].declarations += make_test(t("b"), on=["a"], same_worker=True).declarations
    world = World(make_plan([*tests, *(make_test(t(name)) for name in "mno")]), 2)
    holder = world.worker_of[t("a")]
    world.end(t("a"))
    assert world.now_running() == ts("m")
    world.end(t("m"))
    world.end(t("x"))
    assert world.id(world.running[holder]) == t("b")


def test_short_tests_go_ahead_and_come_back_for_an_idle_worker():
    world = world_of(loose(100), 2)
    churn(world, "w0", 20)
    stuck = world.queued()
    assert len(stuck) > 4
    while not world.recalls:
        churn(world, "w1", 1)
    world.answer_recall()
    assert world.id(world.running["w1"]) in stuck


def test_a_critical_test_does_not_wait_behind_a_chunk():
    world = world_of("a b:a c:a d:b,c " + loose(200), 2, seconds={"a": 1, "b": 1, "c": 1})
    other = next(worker for worker in world.queues if worker != world.worker_of[t("a")])
    churn(world, other, 20)
    assert world.queued()
    world.end(t("a"), seconds=1)
    world.answer_recall()
    churn(world, other, 1)
    assert world.now_running() == ts("b c")


def test_slow_tests_are_never_sent_ahead():
    world = world_of(loose(50), 2, seconds={f"n{index}": 1 for index in range(50)})
    churn(world, "w0", 20)
    assert not world.queued()


def test_a_waiting_test_occupies_no_worker_and_takes_all_locks_or_none():
    extras = {"a": {"locks": ["x"]}, "b": {"locks": ["x", "y"]}, "c": {"locks": ["y"]}}
    assert world_of("a b c", 2, extras).now_running() == ts("a c")


def test_an_alone_test_is_not_starved():
    world = world_of("a long:a lone:a " + loose(30), 3, {"lone": {"alone": True}})
    world.end(t("a"))
    for test in world.now_running():
        world.end(test)
    for test in world.now_running() - ts("lone"):
        world.end(test)
    assert world.now_running() == ts("lone")


def test_a_crash_frees_locks():
    world = world_of("a b", 2, {"a": {"locks": ["x"]}, "b": {"locks": ["x"]}})
    world.crash(t("a"))
    assert world.now_running() == ts("b")


def test_workers_keep_to_the_fixtures_that_they_hold():
    tests = [make_test(f"f{number % 4}.py::t{number}") for number in range(80)]
    plan = make_plan(tests, {test.id: {"warm": [int(test.id[1]) + 1]} for test in tests})
    world = World(plan, 4, [0.1] * 80)
    while world.running:
        for test in sorted(world.now_running()):
            world.end(test, seconds=0.1)
    assert len({(test[:2], worker) for test, worker in world.worker_of.items()}) == 4


def test_estimates_come_from_siblings_then_the_median():
    history = {"f.py::a[1]": 4, "f.py::a[2]": 6, "f.py::b": 1, "f.py::c": 2}
    ids = ["f.py::a[1]", "f.py::a[3]", "f.py::b", "f.py::c", "f.py::new"]
    assert estimate(ids, history) == [4, 5, 1, 2, 2]


def test_a_holder_waits_for_a_worker_that_is_still_starting():
    tests = [make_test(t("a")), make_test(t("x"), on=["a"]), make_test(t("b"), on=["x"])]
    tests[2].declarations += make_test(t("b"), on=["a"], same_worker=True).declarations
    scheduler = World(make_plan(tests), 1).scheduler
    scheduler.ended("w0", 0, "passed", True, 1)
    assert scheduler.dispatch(more_workers=True) == []
    assert [job.test for job in scheduler.dispatch()[0].jobs] == [1]
