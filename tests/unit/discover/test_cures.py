"""The rules that are written for each cause."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from model import make_plan, make_test

from pytest_xdepends.discover.cures import MOST_NARROWED, Cures
from pytest_xdepends.discover.suite import Suite
from pytest_xdepends.parallel.encoding import encode_plan

ROOT = Path("/project")
DB = str(ROOT / "data" / "shop.db")
A1, A2, A3, B1, B2, C1 = TESTS = ["a.py::t1", "a.py::t2", "a.py::t3", "b.py::t1", "b.py::t2", "c.py::t1"]


def suite_of(declared=None, *, fixtures=None, extras=None):
    """`declared` has the arguments of a mark, by test."""
    plan = make_plan([make_test(test, **(declared or {}).get(test, {})) for test in TESTS], extras)
    return Suite([{test: (fixtures or {}).get(test, {}) for test in TESTS}, encode_plan(plan), {}, {}])


def cures_of(suite, *, users=(), slow=()):
    """`users` are those of the database's file, and the `slow` tests take most of the time."""
    uses = {DB: {user if isinstance(user, tuple) else (user, ""): 0 for user in users}}
    experiments = SimpleNamespace(
        selection=suite,
        has_selection=False,
        seconds={test: 10.0 if test in slow else 0.01 for test in TESTS},
        uses=uses,
        common_resources=lambda one, other: [DB] if users else [],
        processes=SimpleNamespace(root=ROOT),
    )
    return Cures(experiments, workers=4)


SUITE = suite_of()


def test_a_need_in_one_file_puts_it_in_order_unless_that_would_decide_the_time():
    assert cures_of(SUITE).for_need(SUITE, A3, [A1], in_memory=True) == ["a.py runs in order"]
    cures = cures_of(SUITE, slow=[A1, A2, A3])
    for _ in range(MOST_NARROWED):
        assert cures.for_need(SUITE, A3, [A1], in_memory=False) == [f"{A3} runs after {A1}"]
    assert cures.for_need(SUITE, A3, [A1], in_memory=False) == ["a.py runs in order"]


def test_a_need_in_another_file_covers_the_victims_whole_file():
    rules = cures_of(SUITE).for_need(SUITE, B2, [A1], in_memory=True)
    assert rules == [f"b.py runs after {A1}", f"b.py shares a worker with {A1}"]


@pytest.mark.parametrize(
    ("declared", "victim", "tidiers", "rule"),
    [
        ({}, B1, [], f"{A2} runs isolated"),
        ({}, B1, [A3], "a.py runs in order"),
        ({}, C1, [B1], f"{B1} shares a worker with {A2}"),
        ({A2: {"on": [A1]}}, B1, [], "a.py runs isolated"),
        ({A2: {"on": [A1]}}, A3, [], f"{A2} runs after {A3}"),
    ],
)
def test_a_spoiler_in_memory(declared, victim, tidiers, rule):
    suite = suite_of(declared)
    assert cures_of(suite).for_spoiler_in_memory(suite, victim, [A2], tidiers) == [rule]


@pytest.mark.parametrize(
    ("victim", "spoiler", "tidiers", "users", "rules"),
    [
        (A1, C1, [], [], [f"{C1} runs after a.py"]),
        (A1, C1, [], [A1, B1, C1], [f"{C1} runs after {A1}", f"{C1} runs after {B1}"]),
        (A1, A3, [], [A1, A3], ["a.py runs in order"]),
        (C1, A1, [A2], [], ["a.py runs in order", "a.py runs alone"]),
        (
            C1,
            A1,
            [A2],
            [A1, C1],
            ["a.py runs in order", f"{A1} locks data-shop.db", f"{C1} locks data-shop.db"],
        ),
        (C1, A1, [B1], [], [f"{B1} runs after {A1}", f"{C1} runs after {B1}"]),
    ],
)
def test_a_spoiler_outside_the_process(victim, spoiler, tidiers, users, rules):
    assert cures_of(SUITE, users=users).for_spoiler_outside(SUITE, victim, [spoiler], tidiers) == rules


def test_a_writer_between_tied_tests_of_two_files_goes_to_its_own_side_of_them():
    cures = cures_of(SUITE, users=[A1, A2, B1, C1])
    assert cures.for_interloper(SUITE, [A2, B1], C1, DB) == [f"{C1} runs after {B1}"]
    assert cures.for_interloper(SUITE, [A2, B1], A1, DB) == [f"{A2} runs after {A1}"]


def test_a_clash_locks_the_file_or_else_a_common_fixture_or_else_both_files():
    suite = suite_of(fixtures={A1: {"db": "a.py"}, B1: {"db": "b.py"}})
    over_a_file = cures_of(suite, users=[(A1, "db"), B1, C1]).for_clash(suite, [A1], [C1])
    assert over_a_file == (["fixture:db locks data-shop.db", f"{C1} locks data-shop.db"], "data/shop.db")
    assert cures_of(suite).for_clash(suite, [A1], [B1]) == (["fixture:db locks db"], "the fixture db")
    assert cures_of(suite).for_clash(suite, [A2], [B2]) == (["a.py locks with-a", "b.py locks with-a"], "")
    only_the_two = [f"{A2} locks with-a", f"{B2} locks with-a"]
    assert cures_of(suite, slow=TESTS).for_clash(suite, [A2], [B2]) == (only_the_two, "")


def test_a_finding_is_implied_only_by_a_plan_that_guarantees_as_much():
    locked = suite_of(extras={A1: {"locks": ["db"]}, B1: {"locks": ["db"]}})
    ordered = suite_of({B1: {"after": [A1]}})
    tied = suite_of({B1: {"on": [A1], "same_worker": True}})
    alone = suite_of(extras={B1: {"alone": True}})
    plans = [SUITE, locked, ordered, tied, alone]
    assert [[one.guarantees(other, [B1]) for other in plans] for one in plans] == [
        [True, False, False, False, False],
        [True, True, False, False, False],
        [True, True, True, False, False],
        [True, True, True, True, False],
        [True, True, False, False, True],
    ]
