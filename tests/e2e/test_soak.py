"""Random suites on real workers, against an oracle. `--seeds=50` makes it 600 suites."""

import random
from collections import Counter
from textwrap import indent

import networkx as nx

from support import short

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


CONFTEST = """
    import pytest_xdepends
    @pytest_xdepends.shared_fixture
    def server():
        probe.note("server", "up")
        yield 1
        probe.note("server", "down")
"""


class FeatureSuite:
    """Each part is a test or a scenario. It names only earlier parts, whose stages are no later."""

    def __init__(self, rng, ends=("pass", "assert 0", "pytest.skip()"), weights=(40, 1, 1)):
        self.rng, self.ends, self.weights = rng, ends, weights
        self.files = {f"test_f{number}.py": "state = {}\n" for number in range(3)}
        self.ids, self.locks = [], {}
        size = rng.randint(15, 30)
        for part in range(size):
            self.add_part(part, rng.choice([f"s{3 * part // size}"] * 3 + ["free"]))

    def add_part(self, part, stage):
        rng = self.rng
        file = rng.choice(list(self.files))
        on, after = (rng.sample(self.ids, min(len(self.ids), rng.choice([0, 0, 1, 2]))) for _ in range(2))
        text = f"@pytest.mark.{stage}\n@depends(on={on}, after={after[:1]})\n"
        if rng.random() < 0.2:
            text += f"@depends(steps=True, retries={rng.randrange(2)})\nclass Test{part}:\n"
            names = [f"Test{part}::test_{step}" for step in range(rng.randint(2, 3))]
            text += "".join(indent(self.function(name, "self", "pass"), "    ") for name in names)
        else:
            # What a prerequisite of the same file has left in memory, which takes a tie that is only seen.
            near = [other for other in on if other.startswith(f"{file}::test_")]
            reads = "".join(f"assert state[{other!r}]; " for other in near)
            names = [f"test_{part}"]
            text += self.function(names[0], "", f"{reads}state['{file}::test_{part}'] = 1")
        if rng.random() < 0.2:
            text += f"@depends(cleans_up={names[0]!r})\ndef test_undo{part}(): pass\n"
        self.files[file] += text
        self.ids += [f"{file}::{name}" for name in names]

    def function(self, name, receiver, body):
        rng = self.rng
        self.locks[short(f"::{name}")] = locks = [lock for lock in "ab" if rng.random() < 0.2]
        arguments = ", ".join(filter(None, [receiver, rng.choice(["", "", "server"])]))
        end = rng.choices(self.ends, self.weights)[0]
        if receiver and rng.random() < 0.25:
            end = f"assert not probe.first_time({name.replace(':', '')!r})"
        return f"@depends(lock={locks})\ndef {name.rpartition(':')[2]}({arguments}): {body}; {end}\n"


def test_soak_with_features(project, seed):
    """Stages, cleanups, locks, scenarios, retries, seen ties and a shared fixture, against the serial run."""
    suite = FeatureSuite(rng := random.Random(seed))
    project.write("conftest.py", CONFTEST)
    project.ini("markers =\n  s0\n  s1\n  s2\n  free\ndepends_stages = s0 s1 s2\ndepends_locks = b=2")
    for file, text in suite.files.items():
        project.write(file, text)
    serial = project.run()
    assert serial.code in (0, 1), serial
    run = project.run(f"-n{rng.randint(2, 3)}", f"--dist={MODES[seed % 4]}")
    assert (run.outcomes, run.code) == (serial.outcomes, serial.code), run
    blocked = [name for name, outcome in run.outcomes.items() if outcome == "skipped"]
    assert [run.text[name] for name in blocked] == [serial.text[name] for name in blocked]
    assert sorted(run.order) == sorted(serial.order), run  # so each ran as often
    assert [name for name, _ in run.notes("server")] == [name for name, _ in serial.notes("server")], run
    for path in run.processes().values():
        places = [serial.order.index(name) for name in dict.fromkeys(map(short, path))]
        assert places == sorted(places), run
    held = Counter()
    for event, name in run.steps():
        held.update(dict.fromkeys(suite.locks.get(name, ()), 1 if event == "start" else -1))
        assert held["a"] <= 1 and held["b"] <= 2, run


FAULTS = """
    def is_broken(kind): return kind in os.environ.get("BROKEN", "").split()
    @pytest.fixture(scope="module", autouse=True)
    def module(request):
        yield
        assert not (is_broken("teardown") and request.module.__name__.endswith("1"))
    def pytest_sessionfinish(session):
        if is_broken("gate") and not hasattr(session.config, "workerinput"): session.exitstatus = 1
    def pytest_pycollect_makemodule(module_path):
        if is_broken("import") and module_path.name == "test_f2.py": raise ImportError("gone")
"""


def test_a_record_has_its_runs_verdict_and_a_retry_that_of_a_fresh_run(project, seed):
    rng = random.Random(seed)
    ends = ["pass", "assert 'test' not in os.environ['BROKEN']", "pytest.skip()"]
    suite = FeatureSuite(rng, ends, [20, 2, 1])
    project.write("conftest.py", CONFTEST + FAULTS)
    project.ini("markers =\n  s0\n  s1\n  s2\n  free\ndepends_stages = s0 s1 s2\ndepends_locks = b=2")
    for file, text in suite.files.items():
        project.write(file, text.replace("assert not probe.first_time(", "probe.first_time("))
    job = rng.choice([[], [], ["--depends-shard=1/1"], ["--depends-stage=s1"], ["test_f1.py"]])
    retry = [*job, "--depends-retry=r.json", "--depends-save=r.json"]
    for _ in range(2):
        broken = rng.sample(["test", "test", "teardown", "gate", "import"], rng.randint(0, 2))
        how = rng.choice([[], ["-x"], ["-n2"], ["-n2", "-x"]])
        run = project.run(*retry, *how, env={"BROKEN": " ".join(broken)})
        report = project.report("r.json")
        assert (report.code == 0) == (run.code == 0), (run, report)
    mended = project.run(*retry, env={"BROKEN": ""})
    fresh = project.run(*job, "--depends-save=fresh.json", env={"BROKEN": ""})
    assert mended.code == fresh.code, mended
    project.report("r.json", "--save=merged.json")
    verdicts = [
        {one["id"]: one["verdict"] for one in project.json(name)["tests"]}
        for name in ("merged.json", "fresh.json")
    ]
    assert verdicts[1].items() <= verdicts[0].items(), mended
