"""What limited a run and what each test waited for, on records with made-up times."""

from pytest_xdepends.core.plan import CAUTIOUS, SEEN, Join, Tie
from pytest_xdepends.core.results import Cause
from pytest_xdepends.record.model import Entry, Record
from pytest_xdepends.report import findings, timing, totals


def ran(name, worker, start, end, verdict="passed", **traits):
    return Entry(name, verdict, worker=f"gw{worker}", start=start, end=end, duration=end - start, **traits)


def run(*tests, on=(), stages=(), **rest):
    """`on` has pairs of one-letter names, the prerequisite first."""
    number = {entry.id: test for test, entry in enumerate(tests)}
    edges = [[(number[other], "on") for other, own in on if own == entry.id] for entry in tests]
    before = []
    for stage in stages:
        members = [test for test, entry in enumerate(tests) if entry.stage == stage]
        for test in members:
            edges[test] += before
        edges.append(before + [(test, "stage") for test in members])
        before = [(len(edges) - 1, "stage")]
    joins = [Join(f"stage {stage}", is_checkpoint=True) for stage in stages]
    workers = sorted({entry.worker for entry in tests if entry.worker})
    return findings.explained(Record("", "", workers, tests, joins, edges, **{"capacity": 2, **rest}))


def waits(record):
    return {
        entry.id: f"{entry.waited_for}: {record.tests[entry.waited_on].id}"
        for entry in record.tests
        if entry.waited_for
    }


def path(record):
    return "".join(record.tests[test].id for test in timing.measure(record).critical_path)


def test_a_chain():
    record = run(ran("a", 0, 0, 1), ran("b", 0, 1, 5), ran("c", 1, 5, 6), ran("d", 1, 0, 1), on=["ab", "bc"])
    assert waits(record) == {"b": "prerequisite: a", "c": "prerequisite: b"}
    assert findings.lines(record, whole=False) == [
        "span 6.00s, lower bound 6.00s (1.00x); 2 workers 58% busy",
        "critical path: 6.00s in 3 tests",
        "slowest on it: b (4.00s), a (1.00s), c (1.00s)",
        "limited by a chain of prerequisites: 3 tests need 6.00s, up to c",
        "best remedy: making b twice as fast would save about 2.00s (33%)",
    ]
    assert "    4.00s b  (waited for: prerequisite)" in findings.lines(record, whole=True)


def test_one_test():
    assert run(ran("a", 0, 0, 8), ran("b", 1, 0, 1)).findings == [
        "limited by one test: a takes 8.00s",
        "best remedy: making a twice as fast would save about 4.00s (50%)",
    ]


def test_a_lock():
    record = run(*(ran(name, at % 2, at, at + 1, locks=["db"]) for at, name in enumerate("abcd")))
    assert waits(record) == {"b": "lock db: a", "c": "lock db: b", "d": "lock db: c"}
    assert (path(record), timing.measure(record).bound) == ("abcd", 4)
    assert record.findings == [
        "limited by the lock db: 4.00s for 4 tests on its 1 slot",
        "best remedy: another slot for the lock db (depends_locks = db=2) would save about 2.00s (50%)",
    ]


def test_a_lock_with_a_free_slot_keeps_no_test_waiting():
    tests = ran("a", 0, 0, 2, locks=["db"]), ran("b", 1, 0, 1), ran("c", 1, 2.5, 3, locks=["db"])
    assert waits(run(*tests, slots={"db": 2})) == {"c": "worker: b"}
    assert waits(run(*tests)) == {"c": "lock db: a"}


def test_a_lock_inside_a_chain():
    paying = [ran(name, at % 2, 1 + at // 2, 2 + at // 2, locks=["db"]) for at, name in enumerate("bcde")]
    tests = ran("a", 0, 0, 1), *paying, ran("f", 0, 3, 3.5)
    on = [pair for name in "bcde" for pair in (f"a{name}", f"{name}f")]
    assert run(*tests, on=on, slots={"db": 2}, capacity=4).findings == [
        "limited by a chain of prerequisites: 3 tests need 2.50s, up to f;"
        " the critical path also waited 1.00s for the lock db",
        "best remedy: 2 more slots for the lock db (depends_locks = db=4) would save about 1.00s (29%)",
    ]


def test_a_tie():
    tests = [ran(name, 0, at, at + 1) for at, name in enumerate("abcde")]
    on = ["ab", "ac", "ad", "ae"]
    record = run(*tests, on=on, ties=[Tie(range(5), ["fixture cart"], CAUTIOUS, [[0, 1, 2, 3]])])
    assert waits(record) == {"b": "prerequisite: a", "c": "tie: b", "d": "tie: c", "e": "tie: d"}
    assert record.findings == [
        "limited by a tie: 5 tests share a worker, which makes a chain of 5.00s;"
        " they are tied by fixture cart (out of caution; --depends-same-worker=seen cuts it)",
        "best remedy: cutting the ties that were made out of caution (--depends-same-worker=seen)"
        " would save about 1.00s (20%)",
    ]
    limit, remedy = run(*tests, on=on, ties=[Tie(range(5), ["fixture cart"], SEEN)]).findings
    assert limit.endswith("fixture cart (seen or declared)") and "tie" not in remedy


def test_a_tie_that_adds_little_counts_in_the_bound_but_is_not_blamed():
    tests = ran("a", 0, 0, 1), ran("b", 0, 1, 2), ran("c", 0, 2, 3), ran("d", 0, 3, 13)
    record = run(*tests, on=["ab", "ac", "cd"], ties=[Tie([0, 1, 2], ["fixture cart"])])
    assert timing.measure(record).bound == 13
    assert record.findings[0] == "limited by a chain of prerequisites: 3 tests need 12.00s, up to d"


def test_stages():
    record = run(
        ran("b", 1, 0, 1, stage="one"),
        ran("a", 0, 0, 4, stage="one"),
        ran("c", 1, 4, 7, stage="two"),
        ran("d", 0, 7, 8, stage="three"),
        stages=["one", "two", "three"],
    )
    assert waits(record) == {"c": "stage: a", "d": "stage: c"}
    assert record.findings == [
        "limited by the stages: they need 8.00s one after another, and stage one is the longest",
        "best remedy: making one stage of one and two would save about 3.00s (38%)",
    ]


def test_the_bound_adds_up_the_locks_of_the_stages():
    stages = ["one", "one", "two", "two"]
    tests = [ran("abcd"[at], 0, at, at + 1, stage=stage, locks=[stage]) for at, stage in enumerate(stages)]
    assert timing.measure(run(*tests, stages=["one", "two"])).bound == 4


def test_tests_that_run_alone():
    lonely = [ran(name, 0, at, at + 1, alone=True) for at, name in enumerate("cdef", 1)]
    record = run(ran("a", 0, 0, 0.5), ran("b", 1, 0, 1), *lonely, ran("g", 1, 5, 5.5))
    assert waits(record) == {name: f"alone: {other}" for name, other in zip("cdefg", "bcdef", strict=True)}
    assert record.findings == [
        "limited by running alone: nothing else may run in the 4.00s of 4 tests",
        "best remedy: letting the alone tests run beside others would save about 2.50s (45%)",
    ]


def test_too_few_workers():
    record = run(*(ran(name, at % 2, at // 2, at // 2 + 1) for at, name in enumerate("abcdefgh")))
    assert (waits(record)["c"], path(record)) == ("worker: a", "aceg")
    assert record.findings == [
        "limited by the number of workers: 8.00s of work on 2 workers",
        "best remedy: running on 4 workers would save about 2.00s (50%)",
    ]


def test_strict_batches():
    tests = ran("a", 0, 0, 4), ran("b", 1, 0, 1), ran("c", 1, 4, 7, batch=2)
    record = run(*tests, on=["bc"], strict_batches=True)
    assert waits(record) == {"c": "batch: a"}
    assert record.findings == [
        "limited by strict batches: each waited for the slowest test of the one before",
        "best remedy: --depends-schedule=ready would save about 3.00s (43%)",
    ]


def test_a_shared_fixture_is_on_the_critical_path_and_has_its_own_remedy():
    tests = [ran("a", 0, 2, 2.5, shared=["db"]), ran("b", 1, 2, 2.4, shared=["db"])]
    service = ran("fixture db", 0, 0, 2, node=2)
    edges = [[(2, "uses")], [(2, "uses")], []]
    record = Record(
        "", "", ["gw0", "gw1"], tests, [Join("fixture db")], edges, capacity=2, fixtures=[service]
    )
    record = findings.explained(record)
    assert [entry.waited_for for entry in record.tests] == ["fixture db", "fixture db"]
    assert findings.lines(record, whole=False)[1:] == [
        "critical path: 2.50s in 1 test and 1 shared fixture",
        "slowest on it: fixture db (2.00s), a (0.50s)",
        "limited by a chain of prerequisites: 1 test and 1 shared fixture need 2.50s, up to a",
        "best remedy: making fixture db twice as fast would save about 1.00s (40%)",
    ]


def test_time_between_the_tests():
    record = run(ran("a", 0, 0, 1), ran("b", 0, 9, 10), on=["ab"])
    assert record.findings[0].startswith("limited by the time between tests")


def test_no_remedy():
    tests = [ran(chr(100 + at), 0, at, at + 1) for at in range(20)]
    record = run(*tests, on=[(chr(100 + at), chr(101 + at)) for at in range(19)])
    assert record.findings[1] == "best remedy: none, since no one change would save much"


def test_a_replaced_worker_counts_once():
    record = run(ran("a", 0, 0, 4), ran("b", 1, 0, 2, "failed"), ran("c", 2, 2, 4), ran("d", 0, 4, 6))
    assert findings.lines(record, whole=False)[0].startswith("span 6.00s, lower bound 5.00s (1.20x); 2 w")


def test_a_stopped_run_has_no_bound_and_no_remedy():
    record = run(ran("a", 0, 0, 1), Entry("b"), on=["ab"], is_partial=True)
    assert findings.lines(record, whole=False) == [
        "span (partial) 1.00s; 2 workers 50% busy",
        "critical path (partial): 1.00s in 1 test",
        "slowest on it: a (1.00s)",
        "the run was stopped early, so its times are partial",
    ]


def test_each_failure_lists_what_it_would_have_blocked():
    blocked = [Entry(name, "blocked", Cause("a", "failed", True)) for name in "cd"]
    record = run(ran("a", 0, 0, 1, "failed"), ran("b", 1, 0, 1, "error"), *blocked, on=["ac", "bc", "cd"])
    assert [(cause.title, cause.blocked) for cause in totals.root_causes(record)] == [
        ("a (failed)", [2, 3]),
        ("b (error)", [2, 3]),
    ]


def test_any_order_is_named_with_its_risk_only_where_it_would_save_much():
    def names_it(order, on):
        record = run(ran("a", 0, 0, 1), ran("b", 0, 1, 2), ran("c", 0, 2, 4), ran("d", 0, 4, 6), on=on)
        last = findings.explained(record, worker_order=order).findings[-1]
        return last.startswith("--depends-worker-order=any would save about 1.00s") and "later one" in last

    assert names_it("serial", ["ab"])
    assert not names_it("any", ["ab"])
    assert not names_it("serial", ["ab", "bc", "cd"])


def test_two_slots_that_come_free_together():
    db = {"locks": ["db"]}
    tests = [ran("a", 0, 0, 1, **db), ran("b", 1, 0, 1.001, **db), ran("c", 2, 1.002, 2, **db)]
    assert waits(run(*tests, capacity=3, slots={"db": 2})) == {"c": "lock db: a"}
