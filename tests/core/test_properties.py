"""Random suites against oracles that share no code with the core."""

import random
from itertools import pairwise

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st
from model import World, lay_out, make_plan, make_test

from pytest_xdepends.core.graph import components
from pytest_xdepends.core.plan import Plan
from pytest_xdepends.core.planning.ties import State
from pytest_xdepends.core.values import Values

seeds = st.integers(0, 2**32).map(random.Random)


def random_graph(rng, *, cyclic=False, most=25):
    """Edges point from a prerequisite to its dependent. The collection order is not topological."""
    ids = [f"d{rng.randrange(2)}/f{rng.randrange(3)}.py::t{number}" for number in range(rng.randint(1, most))]
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(ids))
    for _ in range(rng.randint(0, len(ids) * 3 // 2)):
        one, other = rng.randrange(len(ids)), rng.randrange(len(ids))
        if cyclic or one < other:
            graph.add_edge(ids[one], ids[other])
    return graph


def suite_of(graph, tied=()):
    return [make_test(test, on=list(graph.pred[test]), same_worker=test in tied or None) for test in graph]


@given(seeds)
def test_components_match_networkx(rng):
    graph = nx.convert_node_labels_to_integers(random_graph(rng, cyclic=True))
    found = components([list(graph.pred[node]) for node in range(len(graph))])
    assert sorted(map(sorted, found)) == sorted(map(sorted, nx.strongly_connected_components(graph)))


@given(seeds, st.booleans())
def test_batches_and_serial_order(rng, strict):
    graph = random_graph(rng)
    layout, _ = lay_out(suite_of(graph, rng.sample(list(graph), len(graph) // 4)), strict_batches=strict)
    order = [test.id for test in layout.tests]
    assert sorted(order) == sorted(graph)
    assert all(order.index(one) < order.index(other) for one, other in graph.edges)
    expected = {
        test: number for number, tests in enumerate(nx.topological_generations(graph), 1) for test in tests
    }
    assert dict(zip(order, layout.batch, strict=True)) == expected
    assert not strict or layout.batch == sorted(layout.batch)


@given(seeds)
def test_files_stay_whole_where_they_can(rng):
    graph = random_graph(rng)
    files = nx.DiGraph((one.split("::")[0], other.split("::")[0]) for one, other in graph.edges)
    files.remove_edges_from(list(nx.selfloop_edges(files)))
    order = [test.place.file for test in lay_out(suite_of(graph))[0].tests]
    if nx.is_directed_acyclic_graph(files):
        assert sum(one != other for one, other in pairwise(order)) == len(set(order)) - 1


@given(seeds)
def test_exactly_the_members_of_cycles_are_reported(rng):
    graph = random_graph(rng, cyclic=True)
    knots = [nodes for nodes in nx.strongly_connected_components(graph) if graph.subgraph(nodes).edges]
    _, problems = lay_out(suite_of(graph))
    assert {test.id for test in problems.blocks} == set().union(*knots)
    assert len(problems.errors) == len(knots)


@given(seeds)
def test_shared_state_ties_exactly_the_related_users(rng):
    graph = random_graph(rng)
    users = set(rng.sample(list(graph), len(graph) // 2))
    related = nx.Graph((one, other) for other in users for one in nx.ancestors(graph, other) & users)
    layout, _ = lay_out(
        suite_of(graph),
        states=lambda tests: [(index, State(1, "x")) for index, test in enumerate(tests) if test.id in users],
    )
    found = sorted(sorted(layout.tests[test].id for test in tie.tests) for tie in layout.ties)
    assert found == sorted(map(sorted, nx.connected_components(related)))


@given(seeds, st.integers(1, 5))
def test_shards_are_complete_and_closed_in_any_order(rng, total):
    graph = random_graph(rng)
    tied = rng.sample(list(graph), len(graph) // 5)
    everything = set()
    for which in range(1, total + 1):
        tests = suite_of(graph, tied)
        shard = {test.id for test in lay_out(tests, shard=(which, total))[0].tests}
        rng.shuffle(tests)
        assert shard == {test.id for test in lay_out(tests, shard=(which, total))[0].tests}
        assert all(nx.ancestors(graph, test) <= shard for test in shard)
        everything |= shard
    assert everything == set(graph)


@given(seeds)
def test_a_test_sees_the_latest_upstream_writers(rng):
    graph = random_graph(rng)
    plan = make_plan(suite_of(graph))
    assert Plan.from_json(plan.to_json()).edges == plan.edges
    values, writers = Values(plan), set()
    for node, test in enumerate(plan.tests):
        upstream = nx.ancestors(graph, test.id) & writers
        latest = {writer for writer in upstream if not nx.descendants(graph, writer) & upstream}
        assert {writer for writer, _ in values.read(node, "key", True)} == upstream
        assert {writer for writer, _ in values.read(node, "key", False)} == latest
        if rng.random() < 0.5:
            values.write(node, "key", "1")
            writers.add(test.id)


def random_extras(rng, graph):
    rate = rng.choice([0, 0.1, 0.4])
    return {
        test: {
            "locks": [lock for lock in "ab" if rng.random() < rate],
            "alone": rng.random() < rate / 4,
            "group": rng.choice("gh") if rng.random() < rate else "",
            "warm": [rng.randint(1, 2)] if rng.random() < 0.3 else (),
        }
        for test in graph
    }


def drive(world, rng, verdict_of, crashing=(), stop_at=None):
    while not world.scheduler.finished:
        if len(world.verdicts) == stop_at:
            stop_at = None
            world.scheduler.stop()
            world.dispatch()
        elif world.recalls and (not world.running or rng.random() < 0.5):
            world.answer_recall()
        else:
            assert world.running, "nothing runs, yet the run has not finished"
            test = rng.choice(sorted(world.now_running()))
            if test in crashing and not world.running[world.worker_of[test]].block:
                world.crash(test)
                world.join(f"for {test}")
            else:
                world.end(test, verdict_of(test), rng.choice([0.001] * 9 + [1]))


@given(seeds, st.integers(1, 4), st.booleans())
def test_any_schedule_gives_the_serial_outcomes(rng, workers, strict):
    graph = random_graph(rng, most=rng.choice([8, 60]))
    tied = rng.sample(list(graph), rng.choice([0, len(graph) // 4]))
    own = {test: rng.choice(["passed"] * 12 + ["failed", "skipped"]) for test in graph}
    extras = random_extras(rng, graph)
    plan = make_plan(suite_of(graph, tied), extras, strict_batches=strict)
    world = World(plan, workers, slots={"b": 2})
    drive(world, rng, own.get)
    broken = {test for test in graph if own[test] != "passed"}
    assert world.verdicts == {
        test: "blocked" if nx.ancestors(graph, test) & broken else own[test] for test in graph
    }
    waits = list(graph.edges)
    if strict:
        waits += [(one.id, other.id) for one in plan.tests for other in plan.tests if one.batch < other.batch]
    position = {step: index for index, step in enumerate(world.log)}
    assert all(position["end", one] < position["start", other] for one, other in waits)
    assert all(world.worker_of[test] == world.worker_of[other] for test in tied for other in graph.pred[test])
    for group in "gh":
        assert len({world.worker_of[test] for test in graph if extras[test]["group"] == group}) <= 1
    alone = World(plan, 1, slots={"b": 2})
    drive(alone, rng, own.get)
    assert alone.causes == world.causes


@given(seeds, st.integers(1, 4))
def test_crashes_lose_no_test(rng, workers):
    graph = random_graph(rng, most=rng.choice([8, 60]))
    crashing = set(rng.sample(list(graph), len(graph) // 6))
    tied = rng.sample(list(graph), rng.choice([0, len(graph) // 4]))
    world = World(make_plan(suite_of(graph, tied), random_extras(rng, graph)), workers)
    drive(world, rng, lambda test: "passed", crashing)
    assert world.verdicts.keys() == set(graph)
    for test, verdict in world.verdicts.items():
        if nx.ancestors(graph, test) & crashing:
            assert verdict == "blocked"
        elif verdict == "blocked":
            assert world.causes[test].word == "state lost"
        elif test in tied:
            assert all(world.worker_of[test] == world.worker_of[other] for other in graph.pred[test])


@given(seeds, st.integers(1, 4), st.booleans())
def test_cleanups_come_last_even_after_a_stop(rng, workers, stops):
    graph = random_graph(rng, most=40)
    setups = rng.sample(list(graph), min(3, len(graph)))
    cleanups = {setup: f"c.py::clean{number}" for number, setup in enumerate(setups)}
    tests = [make_test(cleanup, cleans_up=[setup]) for setup, cleanup in cleanups.items()]
    tests += suite_of(graph, rng.sample(list(graph), len(graph) // 5))
    world = World(make_plan(tests, random_extras(rng, graph)), workers)
    stop_at = rng.randrange(len(graph)) if stops else None
    drive(world, rng, lambda test: rng.choice(["passed"] * 9 + ["failed"]), stop_at=stop_at)
    for setup, cleanup in cleanups.items():
        started = world.verdicts.get(setup, "blocked") != "blocked"
        assert (world.verdicts.get(cleanup, "blocked") != "blocked") == started
        downstream = nx.descendants(graph, setup)
        before = {setup, *downstream, *(cleanups[test] for test in downstream if test in cleanups)}
        if started:
            ended = {test for _, test in world.log[: world.log.index(("start", cleanup))]}
            assert before & world.verdicts.keys() <= ended
