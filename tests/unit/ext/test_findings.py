"""What limited a run, on suites that are built to be limited by one thing, run on simulated workers."""

import pytest
from model import plan_of, service, ts
from simulation import Simulation

from pytest_xdepends import clock
from pytest_xdepends.ext.reports import findings, timing
from pytest_xdepends.graph.plan import fixture_id
from pytest_xdepends.graph.results import Cause
from pytest_xdepends.record import verdict
from pytest_xdepends.record.model import Entry, Record
from pytest_xdepends.run.ledger import Ledger
from pytest_xdepends.run.recording import ties_of
from pytest_xdepends.runtime.messages import Provided, TornDown


def loose(number, prefix="n"):
    return " ".join(f"{prefix}{index}" for index in range(number))


@pytest.fixture
def run(monkeypatch):
    def run(spec, extras=None, seconds=None, workers=3, setups=None, teardowns=None, **options):
        plan, slots = plan_of(spec, extras, **options), options.get("slots", {})
        by_id = {test: own for names, own in (seconds or {}).items() for test in ts(names)}
        times = [by_id.get(test.id, 1) for test in plan.tests]
        simulation = Simulation(plan, times, slots, workers, setups=setups or {}, teardowns=teardowns or {})
        now = [0.0]
        monkeypatch.setattr(clock, "now", lambda: now[0])
        ledger, scheduler, hosts = Ledger(plan, {}, print), simulation.scheduler(), {}
        ledger.waits = scheduler.waits.of

        def listen(event, at, name, subject):
            now[0] = at
            if event == "began":
                ledger.began(name, subject, at)
            elif event == "ended":
                ledger.ended(name, *subject, at)
            elif event == "starting":
                hosts[subject] = name
                ledger.service_began(subject, name)
            elif event == "up":
                ledger.service_settled(
                    Provided(subject, "1", seconds=simulation.setups.get(subject, 0)), hosts[subject]
                )
            elif event == "stopping":
                ledger.service_began(subject, hosts[subject])
            else:
                ledger.service_torn_down(TornDown(subject))

        simulation.span_with(scheduler, listen)
        tests = ledger.snapshot()
        record = Record(
            "", "", list(ledger.workers), tests, plan.joins, plan.edges, capacity=workers, slots=slots
        )
        fixtures = ledger.service_entries()
        return findings.explained(
            record._replace(ties=ties_of(plan, tests), holders=plan.holders, fixtures=fixtures)
        )

    return run


SIX = "a b c d e f"
TAKING_TURNS = {"a": {"shared": [service("pg", locks="x")]}, "b": {"shared": [service("my", locks="x")]}}
SUITES = {
    "the number of workers": {"spec": loose(30), "extras": {"n0 n1": {"locks": "x"}}},
    "a chain of 4 tests that depend on each other; the slowest is f.py::b": {
        "spec": "a b:a c:b d:c x",
        "seconds": {"b": 3},
    },
    "one test: f.py::slow takes 10.00s": {
        "spec": f"slow {SIX}",
        "extras": {SIX: {"locks": "x"}},
        "seconds": {"slow": 10},
    },
    "the lock x, which has 1 slot": {"spec": SIX, "extras": {SIX: {"locks": "x"}}},
    "the lock x, which has 4 slots": {"spec": SIX, "extras": {SIX: {"locks": "xxxx"}}, "slots": {"x": 4}},
    "the lock x, which has 1 slot.": {"spec": "a b", "extras": TAKING_TURNS, "seconds": {"a b": 2}},
    "the lock y": {
        "spec": f"up {' '.join(f'{name}:up' for name in SIX.split())} down:{SIX.replace(' ', ',')}",
        "extras": {SIX: {"locks": "y"}},
    },
    "the teardown of the shared fixture pg": {"spec": "a b", "extras": TAKING_TURNS, "teardowns": {"pg@": 5}},
    "the setup of the shared fixture db": {
        "spec": SIX,
        "extras": {SIX: {"shared": ["db"]}},
        "setups": {"db@": 5},
    },
    "a tie of 5 tests on one worker, by same_worker=True": {"spec": "a b:=a c:=a d:=a e:=a"},
    "tests that run alone": {"spec": f"{SIX} {loose(3)}", "extras": {SIX: {"alone": True}}},
    "the stages": {"spec": "a b c d", "stages": {"1": "a", "2": "b", "3": "c d"}},
    "strict batches": {
        "spec": "a b c:b d:b e:d f:d",
        "seconds": {"a c e": 5},
        "strict_batches": True,
    },
}


@pytest.mark.parametrize("limit", SUITES)
def test_the_limit_is_named(run, limit):
    (finding,) = run(**SUITES[limit]).findings
    assert finding.startswith(f"limited by {limit}")


@pytest.mark.parametrize("limit", SUITES)
def test_the_bound_is_one_and_is_near(run, limit):
    record = findings.services_as_tests(run(**SUITES[limit]))
    times = timing.measure(record)
    assert times.span / 4 <= times.bound <= times.span + 1e-6


def test_the_lines_and_the_advice_with_its_condition(run):
    record = run("a b c", {"a b c": {"locks": "x"}}, workers=2)
    assert findings.lines(record, whole=False) == [
        "first to last test 3.00s, lower bound 3.00s (1.00x); 2 workers 50% busy",
        "limited by the lock x, which has 1 slot."
        " More slots help only if the thing that it guards can bear more users.",
    ]
    assert "    1.00s f.py::b  (waited for: lock x)" in findings.lines(record, whole=True)


def test_a_lock_with_a_free_slot_keeps_no_test_waiting(run):
    record = run("a b c", {"a c": {"locks": "x"}}, {"a": 2}, workers=2, slots={"x": 2})
    assert [entry.waited_for for entry in record.tests] == ["", "", "worker"]


def test_a_user_waits_for_its_shared_fixture(run):
    record = run("up a:up b:up", {"a b": {"shared": ["db"]}}, setups={"db@": 2})
    waits = [entry.waited_for for entry in (*record.tests, *record.fixtures)]
    assert waits == ["", fixture_id("db@"), fixture_id("db@"), "prerequisite"]


def ran(name, worker, start, end, verdict="passed"):
    return Entry(name, verdict, worker=f"gw{worker}", start=start, end=end, duration=end - start)


def test_a_stopped_run_has_no_bound():
    record = Record(
        "", "", ["gw0"], [ran("a", 0, 0, 1), Entry("b")], [], [[], []], capacity=2, is_partial=True
    )
    assert findings.lines(findings.explained(record), whole=False) == [
        "first to last test (partial) 1.00s; 2 workers 50% busy",
        "the run was stopped early, so its times are partial.",
    ]


def test_each_failure_lists_what_it_would_have_blocked():
    blocked = [Entry(name, "blocked", Cause("a", "failed", True)) for name in "cd"]
    tests = [ran("a", 0, 0, 1, "failed"), ran("b", 1, 0, 1, "error"), *blocked]
    record = Record("", "", [], tests, [], [[], [], [(0, "on"), (1, "on")], [(2, "on")]])
    causes = [(cause.title, cause.blocked) for cause in verdict.root_causes(record)]
    assert causes == [("a (failed)", [2, 3]), ("b (error)", [2, 3])]
