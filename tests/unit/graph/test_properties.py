"""Random suites against oracles that share no code with the core."""

import random
from collections import Counter, defaultdict
from itertools import combinations, pairwise, permutations

import networkx as nx
from hypothesis import given, settings
from hypothesis import strategies as st
from model import World, lay_out, make_plan, make_test, service

from pytest_xdepends.graph.catalog import Texts, compile_pattern
from pytest_xdepends.graph.declarations import Declaration
from pytest_xdepends.graph.edges import components
from pytest_xdepends.graph.plan import Plan, Planned
from pytest_xdepends.graph.shared_state import Reason, Use
from pytest_xdepends.graph.values import Values
from pytest_xdepends.scheduling.locks import Locks
from pytest_xdepends.scheduling.ready import ReadyTests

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
        uses=lambda tests: [
            (index, Use(1, Reason("x", None))) for index, test in enumerate(tests) if test.id in users
        ],
    )
    order = [test.id for test in layout.tests]
    found = [{order[test] for test in tie.tests} for tie in layout.ties]
    expected = list(nx.connected_components(related))
    # Any other user is tied if it lies between two tests of a tie, or after a tied test of its file.
    spans = [sorted(map(order.index, tie)) for tie in expected]
    tied = {user for user in users for span in spans if span[0] <= order.index(user) <= span[-1]}
    for one, other in combinations(sorted(users, key=order.index), 2):
        if one in tied and one.split("::")[0] == other.split("::")[0]:
            tied.add(other)
            assert any({one, other} <= tie for tie in found)
    assert set().union(*found) == tied
    assert all(any(part <= tie for tie in found) for part in expected)
    # Only a common file brings two of those together.
    for tie in found:
        parts = [{test.split("::")[0] for test in part} for part in expected if part <= tie]
        files = [test.split("::")[0] for test in tie]
        assert len(parts) == 1 or len(set(files)) < len(files)


@given(seeds)
def test_a_reader_is_tied_to_just_the_writers_upstream_of_it(rng):
    graph = random_graph(rng)
    writes = {test: rng.random() < 0.5 for test in rng.sample(list(graph), len(graph) // 2)}

    def uses(tests):
        for index, test in enumerate(tests):
            if test.id in writes:
                yield index, Use(1, Reason("x", None), not writes[test.id], writes[test.id])

    layout, _ = lay_out(suite_of(graph), uses=uses)
    tie_of = {layout.tests[test].id: number for number, tie in enumerate(layout.ties) for test in tie.tests}
    pairs = [
        (one, test)
        for test in writes
        for one in nx.ancestors(graph, test)
        if writes.get(one) and not writes[test]
    ]
    assert all(tie_of[writer] == tie_of[reader] for writer, reader in pairs)
    assert bool(tie_of) == bool(pairs)


@given(seeds)
def test_an_order_that_meets_every_dependency_is_kept_whatever_is_tied(rng):
    graph = random_graph(rng)
    order = list(nx.lexicographical_topological_sort(graph, key=lambda _: rng.random()))
    tests = sorted(suite_of(graph, rng.sample(order, len(order) // 2)), key=lambda test: order.index(test.id))
    assert [test.id for test in lay_out(tests)[0].tests] == order


@given(seeds)
def test_a_search_of_the_ready_tests_finds_what_trying_all_would(rng):
    size = rng.randint(1, 40)
    by_rank = rng.sample(range(size), size)
    claimed, listed = set(rng.sample(by_rank, size // 3)), set()
    ready = ReadyTests(by_rank, Locks(Plan([Planned("")] * size), {}), claimed.__contains__)
    for _ in range(120):
        test = rng.randrange(size)
        (ready.remove if test in listed else ready.add)(test)
        listed ^= {test}
        start, stop = sorted(rng.choices(range(size + 1), k=2))
        inside = listed.intersection(range(start, stop))
        assert ready.first(start, stop) == min(inside, default=None)
        assert ready.first_unclaimed(start, stop) == min(inside - claimed, default=None)
        assert ready.best(start, stop) == min(inside - claimed, key=by_rank.index, default=None)


@given(seeds)
def test_the_index_of_patterns_finds_what_trying_all_would(rng):
    texts = {
        "f.py::" + "".join(rng.choices(["a", "b", "_", "1", "2", "ok", "[", "::"], k=rng.randint(1, 7)))
        for _ in range(150)
    }
    index = Texts(texts)
    for _ in range(10):
        pattern = "*" + "".join(rng.choices(["a", "_", "1", "ok", "*", "["], k=rng.randint(0, 4)))
        assert index.matching("f.py::", pattern) == sorted(
            filter(compile_pattern("f.py::", pattern).fullmatch, texts)
        )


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
            "fixture": rng.random() < 0.3,
        }
        for test in graph
    }


def drive(world, rng, verdict_of, crashing=(), stop_at=None, changing=()):
    late = []  # replacements that are still starting
    while not world.scheduler.is_finished:
        if len(world.verdicts) == stop_at:
            stop_at = None
            world.scheduler.stop()
            world.dispatch()
        elif late and (not world.running or rng.random() < 0.3):
            world.join(late.pop())
        elif world.recalls and (not world.running or rng.random() < 0.5):
            world.answer_recall()
        elif world.settles and (not world.running or rng.random() < 0.5):
            world.answer_settle()
        elif world.starting and (not world.running or rng.random() < 0.3):
            world.service_up(rng.choice(sorted(world.starting)))
        elif world.ending and (not world.running or rng.random() < 0.3):
            world.service_down()
        elif world.scheduler.spares_lacking > 0 and (not world.running or rng.random() < 0.5):
            world.start_spare()
        else:
            assert world.running, "nothing runs, yet the run has not finished"
            test = rng.choice(sorted(world.now_running()))
            if test in crashing and not world.running[world.worker_of[test]].block:
                world.crash(test)
                late += [f"for {test}"] * (world.worker_of[test] not in world.spares)
            else:
                for key in world.plan.tests[world.jobs[test].test].shared:
                    world.service_up(key)
                changed = "app.STATE" if test in changing else ""
                world.end(test, verdict_of(test), rng.choice([0.001] * 9 + [1]), changed)


@given(seeds, st.integers(1, 4), st.booleans(), st.booleans())
def test_any_schedule_gives_the_serial_outcomes(rng, workers, strict, any_order):
    graph = random_graph(rng, most=rng.choice([8, 60]))
    tied = rng.sample(list(graph), rng.choice([0, len(graph) // 4]))
    own = {test: rng.choice(["passed"] * 12 + ["failed", "skipped"]) for test in graph}
    extras = random_extras(rng, graph)
    plan = make_plan(suite_of(graph, tied), extras, strict_batches=strict, chains=rng.random() < 0.3)
    world = World(plan, workers, slots={"b": 2}, any_order=any_order)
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
        members = [test.id for test in plan.tests if extras[test.id]["group"] == group]
        assert len({world.worker_of[test] for test in members}) <= 1
        assert [test for test in world.started() if test in members] == members
    if workers == 1 and not any_order:
        assert world.started() == [test.id for test in plan.tests]
    alone = World(plan, 1, slots={"b": 2})
    drive(alone, rng, own.get)
    assert alone.causes == world.causes


def some_watched(plan, rng):
    rate = rng.choice([0, 0.3])
    return {plan.label(test) for test in plan.watched_tests if rng.random() < rate}


@given(seeds, st.integers(1, 4), st.booleans())
def test_what_is_downstream_of_a_change_runs_on_its_worker(rng, workers, any_order):
    graph = random_graph(rng, most=rng.choice([8, 60]))
    writer = rng.choice(list(graph))
    plan = make_plan(suite_of(graph))
    world = World(plan, workers, [rng.choice([0.001, 1]) for _ in graph], any_order=any_order)
    drive(world, rng, lambda test: "passed", changing={writer} & set(map(plan.label, plan.watched_tests)))
    assert {world.worker_of[test] for test in nx.descendants(graph, writer)} <= {world.worker_of[writer]}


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
    extras = random_extras(rng, graph) | {test: {"isolated": test} for test in list(cleanups.values())[:1]}
    world = World(make_plan(tests, extras), workers)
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


@settings(max_examples=600)
@given(seeds, st.integers(1, 5), st.booleans())
def test_every_feature_and_crashes_in_one_graph(rng, workers, strict):
    graph = random_graph(rng, most=rng.choice([10, 50]))
    depth = {test: number for number, tests in enumerate(nx.topological_generations(graph)) for test in tests}
    stages = {test: str(min(depth[test], 2)) for test in graph if rng.random() < 0.5}
    users = rng.sample(list(graph), len(graph) // 3)
    setup = rng.choice(list(graph))
    tied = rng.sample(list(graph), len(graph) // 5)
    tests = [*suite_of(graph, tied), make_test("c.py::clean", cleans_up=[setup])]
    extras = random_extras(rng, graph)
    untied = sorted(set(graph).difference(tied, *(graph.pred[test] for test in tied)))
    for test in rng.sample(untied, rng.choice([0, len(untied) // 3])):
        extras[test]["isolated"] = rng.choice([test, "p", "q"])
    plan = make_plan(
        tests,
        extras,
        dividers=sorted(rng.sample(range(1, len(tests)), rng.choice([0, 0, len(tests) // 4]))),
        chains=rng.random() < 0.3,
        stages=stages,
        strict_batches=strict,
        uses=lambda tests: [
            (at, Use(at % 2, Reason("x", None))) for at, test in enumerate(tests) if test.id in users
        ],
    )
    seconds = [rng.choice([0.001, 0.001, 1]) for _ in tests]
    costs = [rng.choice([0, 0.5, 50]) for _ in plan.fixture_groups]
    world = World(plan, workers, seconds, {"b": 2}, costs, any_order=rng.random() < 0.25)
    crashing = set(rng.sample(list(graph), rng.choice([0, len(graph) // 8])))
    drive(world, rng, lambda test: "passed", crashing, changing=some_watched(plan, rng))
    assert world.verdicts.keys() == {*graph, "c.py::clean"}
    position = {step: index for index, step in enumerate(world.log)}
    waits = [
        *graph.edges,
        *((one, other) for one in stages for other in stages if stages[one] < stages[other]),
    ]
    assert all(position["end", one] < position["start", other] for one, other in waits)
    for one, other in waits:
        assert world.verdicts[one] == "passed" or world.verdicts[other] == "blocked"
    for worker, path in world.paths.items():
        processes = {extras.get(plan.label(test), {}).get("isolated") for test in path}
        assert len(processes) == 1 and (processes != {None}) == (worker in world.spares)
    if not crashing:
        assert sorted(world.retired) == sorted(world.spares)
        assert set(world.verdicts.values()) == {"passed"}
        for unit in plan.units:
            assert len({world.worker_of[plan.label(test)] for test in unit.tests}) == 1


SLOTS = {"b": 2, "c": 3}


def random_holders(rng, graph):
    """Returns the extras, and the tests of each sequence."""

    def some_locks(rate):
        return [lock for lock in "abccc" if rng.random() < rate]

    def declared(**fields):
        declaration = Declaration(inherited=True)
        vars(declaration).update(fields)
        return declaration

    tests, rate = list(graph), rng.choice([0.05, 0.2])
    extras = {test: {"locks": some_locks(rate / 2), "alone": rng.random() < rate / 5} for test in tests}
    sequences = []
    for _ in range(rng.randint(0, 5)):
        start = rng.randrange(len(tests))
        sequences.append(tests[start : start + rng.randint(2, 5) : rng.choice([1, 1, 2])])
        tie = rng.choice(["", "in_order=True", "in_order=True"])
        mark = declared(in_order=True, ties_all=tie, locks=Counter(some_locks(0.3)))
        for test in sequences[-1]:
            extras[test].setdefault("declarations", []).append(mark)
    for scope in ("module", "session"):
        mark = declared(lock_holder=scope, locks=Counter(some_locks(rate)))
        for test in rng.sample(tests, len(tests) // 4):
            extras[test].setdefault("declarations", []).append(mark)
    for name in "xy":
        base = service(name, locks=some_locks(rate), eager=rng.random() < 0.5)
        on_top = service(name * 2, needs=[name], eager=rng.random() < 0.3)
        for test in rng.sample(tests, len(tests) // 5):
            extras[test].setdefault("shared", []).extend([base, on_top][: rng.randint(1, 2)])
    in_sequence = {test for own in sequences for test in own}
    for test in rng.sample(tests, rng.choice([0, 0, len(tests) // 5])):
        if test not in in_sequence:
            extras[test]["isolated"] = test
    return extras, sequences


@settings(max_examples=1000)
@given(seeds, st.integers(1, 4))
def test_no_holders_deadlock_or_share_a_slot(rng, workers):
    graph = random_graph(rng, most=rng.choice([8, 30]))
    depth = {test: number for number, tests in enumerate(nx.topological_generations(graph)) for test in tests}
    stages = {test: str(min(depth[test], 1)) for test in graph if rng.random() < 0.2}
    extras, sequences = random_holders(rng, graph)
    tied = rng.sample(list(graph), len(graph) // 6)
    tests = [*suite_of(graph, tied), make_test("c.py::clean", cleans_up=[rng.choice(list(graph))])]
    extras["c.py::clean"] = {"locks": rng.choice(["", "a", "ccc"])}
    dividers = sorted(rng.sample(range(1, len(tests)), rng.choice([0, 0, len(tests) // 4])))
    plan = make_plan(tests, extras, stages=stages, slots=SLOTS, dividers=dividers, may_refuse=True)
    seconds = [rng.choice([0.001, 1]) for _ in tests]
    world = World(plan, workers, seconds, SLOTS, any_order=rng.random() < 0.2)
    crashing = set(rng.sample(list(graph), rng.choice([0, 0, len(graph) // 5])))
    stop_at = rng.choice([None, None, rng.randrange(len(graph))])
    drive(world, rng, lambda test: "passed", crashing, stop_at, some_watched(plan, rng))
    assert stop_at is not None or len(world.verdicts) == len(tests)
    if crashing or stop_at is not None or any(test.block for test in plan.tests):
        return
    # From the log alone: a sequence has the locks of all its tests for all its time, and so has a service.
    moment = {step: index for index, step in enumerate(world.log)}
    spans = []
    together = nx.Graph(pair for own in sequences for pair in pairwise(own))
    together.add_nodes_from(graph)
    for members in nx.connected_components(together):
        marks = [one for test in members for one in extras[test].get("declarations", ()) if one.in_order]
        wanted = Counter()
        for locks in (*(extras[test]["locks"] for test in members), *(mark.locks for mark in marks)):
            wanted |= Counter(locks)
        spans.append((members, wanted, any(extras[test]["alone"] for test in members)))
    users = defaultdict(set)
    for test in graph:
        for one in extras[test].get("shared", ()):
            users[one.declaration].add(test)
    load, under_way = [Counter() for _ in world.log], [[] for _ in world.log]
    for members, wanted, is_alone in [*spans, *((own, mark.locks, None) for mark, own in users.items())]:
        # A service's users may have its slots, but not all at once.
        marks = [one for test in members for one in extras[test].get("declarations", ())]
        related = set(graph) if any(mark.lock_holder for mark in marks) else members
        lent = [mark.locks for mark, own in users.items() if is_alone is not None and own & related]
        for at in range(min(moment["start", t] for t in members), max(moment["end", t] for t in members)):
            for lock, slots in wanted.items():
                load[at][lock, "with the services"] += slots * all(lock not in locks for locks in lent)
                load[at][lock, "tests alone"] += slots * (is_alone is not None)
            under_way[at] += [is_alone] * (is_alone is not None)
    assert all(taken <= SLOTS.get(lock, 1) for own in load for (lock, _), taken in own.items())
    assert all(len(own) == 1 for own in under_way if any(own))


@settings(max_examples=1000)
@given(seeds)
def test_locks_are_refused_only_if_no_order_can_honour_them(rng):
    graph = random_graph(rng, most=6)
    users = {name: rng.sample(list(graph), rng.randint(1, len(graph))) for name in "wxyz"}
    locks = {name: rng.choice("ab") for name in users}
    for name, other in combinations(users, 2):  # or nearly all would be refused at a glance
        if locks[name] == locks[other] == "a":
            users[other] = [test for test in users[other] if test not in users[name]]
    services = {name: service(name, locks=locks[name]) for name in users}
    extras = {test: {"shared": [services[name] for name in users if test in users[name]]} for test in graph}

    def honours_locks(order):
        up = Counter()
        for name, own in users.items():
            places = [order.index(test) for test in own]
            up.update((locks[name], at) for at in range(min(places, default=1), max(places, default=0) + 1))
        in_order = all(order.index(one) < order.index(other) for one, other in graph.edges)
        return in_order and all(taken <= SLOTS.get(lock, 1) for (lock, _), taken in up.items())

    plan = make_plan(suite_of(graph), extras, slots=SLOTS, may_refuse=True)
    is_refused = any(test.block for test in plan.tests)
    assert is_refused == (not any(map(honours_locks, permutations(graph))))
    assert is_refused or honours_locks([test.id for test in plan.tests])


@given(seeds)
def test_a_module_fixture_holds_its_lock_only_while_pytest_keeps_it_up(rng):
    graph = random_graph(rng, most=12)
    depth = {test: number for number, tests in enumerate(nx.topological_generations(graph)) for test in tests}
    stages = {test: str(depth[test]) for test in graph}
    mark = Declaration(inherited=True)
    mark.lock_holder, mark.locks = "module", Counter("a")
    extras = {test: {"declarations": [mark]} for test in graph if rng.random() < 0.7}
    plan = make_plan(suite_of(graph), extras, stages=stages)
    order = [test.id for test in plan.tests]
    assert order == [test.id for test in make_plan(suite_of(graph), stages=stages).tests]
    for holder in plan.holders:
        assert len({test.split("::")[0] for test in order[holder.tests[0] : holder.tests[-1] + 1]}) == 1
