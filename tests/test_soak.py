"""Random suites on real workers, against an oracle. `--seeds=50` makes it 300 suites."""

import random

import networkx as nx

SEEDS = 6
MODES = ["load", "worksteal", "loadscope", "loadfile", "loadgroup", "each"]
BODIES = {"passed": "pass", "failed": "assert 0", "skipped": "pytest.skip()", "crashed": "os._exit(1)"}


def test_soak(project, seed):
    rng = random.Random(seed)
    mode, workers = MODES[seed % len(MODES)], rng.randint(2, 3)
    graph = nx.DiGraph()
    for test in range(rng.randint(15, 40)):
        kind = rng.choices(list(BODIES), [24, 2, 2, 1])[0]
        graph.add_node(test, file=rng.randrange(4), kind=kind, tied=rng.random() < 0.2)
        graph.add_edges_from(
            (other, test) for other in rng.sample(range(test), min(test, rng.choice([0, 0, 1, 1, 2])))
        )
    nodes, files = graph.nodes, dict.fromkeys(range(4), "")
    for test in rng.sample(list(graph), len(graph)):
        needs = [f"test_f{nodes[other]['file']}.py::test_{other}" for other in graph.pred[test]]
        files[nodes[test]["file"]] += (
            f"@pytest.mark.xdist_group('g{test % 5}')\n"
            f"@depends(on={needs}, same_worker={nodes[test]['tied']})\n"
            f"def test_{test}(): {BODIES[nodes[test]['kind']]}\n"
        )
    for file, text in files.items():
        project.write(f"test_f{file}.py", text)
    schedule = rng.choice(["ready", "ready", "batches"])
    run = project.run(
        f"-n{workers}", f"--dist={mode}", f"--depends-schedule={schedule}", "--max-worker-restart=200"
    )
    run.lacks("INTERNALERROR")

    def number(nodeid):
        return int(nodeid.rpartition("_")[2].partition("@")[0])

    reports = {test: [report[1:] for report in run.reports if number(report[0]) == test] for test in graph}
    crashes = any("crashed" in text for _, _, text in run.reports)
    for test in graph:
        blocked = any(nodes[other]["kind"] != "passed" for other in nx.ancestors(graph, test))
        expected = "skipped" if blocked else nodes[test]["kind"].replace("crashed", "failed")
        assert len(reports[test]) == (workers if mode == "each" else 1), run
        for outcome, text in reports[test]:
            # Which tied state a crash takes with it depends on the schedule.
            assert outcome == expected or (crashes and "(state lost)" in text), (test, run)
    assert run.code == int(any(outcome == "failed" for _, outcome, _ in run.reports)), run
    serial = {name: place for place, name in enumerate(project.collected(f"--depends-schedule={schedule}"))}
    for path in run.processes().values():
        places = [serial[name.partition("@")[0]] for name in path]
        assert places == sorted(places), run
    if mode != "each":
        steps = {
            (event, number(name)): (at, worker)
            for at, (event, name, worker) in enumerate(run.events)
            if event in ("start", "end")
        }
        for one, other in graph.edges:
            if ("start", other) in steps:
                (ended, there), (started, here) = steps["end", one], steps["start", other]
                assert ended < started
                assert here == there or not nodes[other]["tied"]
