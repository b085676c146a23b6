"""One serial order, which every process keeps with gaps."""

import json
import random

import pytest

SEEDS = 2
MARKED = "def test_a(): pass\n@depends(on='test_a')\ndef test_b(): pass"
QUIET_THEN_LOUD = """
    import logging
    @pytest.mark.parametrize("n", range(8))
    def test_quiet(n): assert not logging.getLogger("shop").handlers
    @pytest.mark.parametrize("n", range(4))
    def test_loud(n): logging.getLogger("shop").addHandler(logging.NullHandler())
"""
HISTORY = {f"loud[{n}]": 5 for n in range(4)} | {f"quiet[{n}]": 0.1 for n in range(8)}


@pytest.mark.parametrize("mode", ["load", "worksteal", "loadgroup"])
def test_history_turns_no_worker_round(project, mode):
    project.write("test_marked.py", MARKED).tests(QUIET_THEN_LOUD).remember(HISTORY)
    project.run("-n3", f"--dist={mode}").has("14 passed")


def test_any_order_lifts_the_rule(project):
    project.write("test_marked.py", MARKED).tests(QUIET_THEN_LOUD).remember(HISTORY)
    project.run("-n1", "--depends-worker-order=any").has("8 failed, 6 passed")


def test_a_fixture_moves_no_test_ahead(project):
    project.write("test_marked.py", MARKED).tests("""
        registry = []
        @pytest.fixture(scope="module")
        def engine(): pass
        @pytest.mark.parametrize("n", range(8))
        def test_starts_empty(n): assert not registry
        @pytest.mark.parametrize("n", range(8))
        def test_register(engine, n): registry.append(n)
    """)
    project.run("-n3").has("18 passed")


def test_a_chain_at_the_end_starts_at_once(project):
    project.remember({"first": 1, "second": 1, "up": 1, "down": 1}).tests("""
        def test_first(): probe.meet("first", "up")
        def test_second(): pass
        def test_up(): probe.meet("up", "first")
        @depends("test_up")
        def test_down(): pass
    """)
    assert "first" in project.run("-n2").expect(passed="first second up down").order[:2]


# One serial order


@pytest.mark.parametrize("scope", ["module", "session"])
def test_what_is_pulled_in_is_regrouped_by_parameter(project, scope):
    project.tests(f"""
        @pytest.fixture(scope="{scope}", params=["pg", "my"])
        def rows(): return []
        def test_write(rows): rows.append(1)
        @depends(on="test_write")
        def test_read(rows): assert rows
    """)
    run = project.run("test_x.py::test_read").expect(passed="write[pg] read[pg] write[my] read[my]")
    assert project.mode or run.order == ["write[pg]", "read[pg]", "write[my]", "read[my]"]


def test_what_is_pulled_in_is_regrouped_in_an_order_that_was_typed_too(project):
    project.write("conftest.py", "@pytest.fixture(scope='session', params='xy')\ndef rows(): return []")
    project.write("test_a.py", "def test_a(rows): rows.append(1)")
    for name in "bc":
        project.write(f"test_{name}.py", f"@depends('test_a.py')\ndef test_{name}(rows): assert rows")
    assert project.run("test_c.py", "test_b.py").order == "a[x] c[x] b[x] a[y] c[y] b[y]".split()


def test_a_selection_has_the_order_of_the_full_run(project, seed):
    rng = random.Random(seed)
    names = [f"test_{rng.choice('abc')}.py::test_t{number:02}" for number in range(14)]
    files = dict.fromkeys({name.partition("::")[0] for name in names}, "")
    for name in rng.sample(names, len(names)):
        earlier = names[: names.index(name)]
        needs = rng.sample(earlier, min(len(earlier), rng.choice([0, 1, 1])))
        mark = f"@depends({rng.choice(['on', 'after'])}={needs})\n" if needs else ""
        file, _, function = name.partition("::")
        files[file] += f"{mark}def {function}({rng.choice(['', 'wide'])}): pass\n"
    for file, text in files.items():
        project.write(file, text)
    project.write("conftest.py", "@pytest.fixture(scope='module', params='xy')\ndef wide(): pass")
    full = project.collected()
    for _ in range(3):
        selected = project.collected("-k", " or ".join(name[-3:] for name in rng.sample(names, 5)))
        assert selected == [name for name in full if name in selected]


def test_an_order_that_was_typed_holds(project):
    project.tests(
        "@depends('test_c')\ndef test_x(): pass\ndef test_a(): pass\ndef test_b(): pass\ndef test_c(): pass"
    )
    assert project.run("test_x.py::test_b", "test_x.py::test_a").order == ["b", "a"]


@pytest.mark.parametrize("selection", [["test_c.py", "test_a.py"], ["-k", "not test_b"]])
def test_an_order_holds_though_its_middle_is_not_selected(both, selection):
    for name in "abc":
        both.write(f"test_{name}.py", f"def test_{name}(): assert '{name}' != 'a'")
    both.write("xdepends.rules", "test_b.py runs after test_a.py\ntest_c.py runs after test_b.py")
    both.run(*selection).expect(1, failed="a", passed="c").in_order("a", "c")
    both.run(*selection, "--depends-plan").has("batch 2 (1 test)\n  test_c.py::test_c")


def test_a_cleanup_waits_through_a_test_that_is_not_selected(both):
    both.tests("""
        def test_up(): pass
        @depends(cleans_up="test_up")
        def test_down(): pass
        @depends("test_up")
        def test_middle(): pass
        @depends(after="test_middle")
        def test_last(): pass
    """)
    both.run("-k", "up or last").expect(passed="up last down").in_order("up", "last", "down")


def test_workers_that_collect_in_other_orders_follow_the_first(project):
    project.tests("""
        @pytest.mark.parametrize("c", "xyz" if probe.worker() == "gw0" else "zyx")
        def test_c(c): assert c != "y" or not probe.first_time("crash") or os._exit(1)
        def test_up(): pass
        @depends(on="test_up")
        def test_use(): pass
    """)
    run = project.run("-n2").expect(1, passed="c[x] c[z] up use", failed="c[y]")
    serial = ["c[x]", "c[y]", "c[z]", "up", "use"]
    assert all(path.split() == sorted(path.split(), key=serial.index) for path in run.company())


def test_ids_that_differ_are_shown_with_the_usual_causes(project):
    project.tests(MARKED + "\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_c(n): pass")
    project.run("-n2").expect(2).has("only gw0 has test_x.py::test_c[", "only gw1 has", "fixed ids with ids=")


# Watching


@pytest.mark.parametrize(
    ("mode", "scheduler"), [("load", "Load"), ("loadfile", "LoadFile"), ("worksteal", "WorkStealing")]
)
def test_a_watched_suite_stays_with_xdist_and_gets_a_full_record(project, mode, scheduler):
    project.remember(HISTORY).tests(
        QUIET_THEN_LOUD
        + """
    def test_value(handoff): handoff["port"] = 80
    def test_fails(): assert 1 == 2
    def test_crashes():
        if probe.first_time("crash"): os._exit(1)
    """
    )
    run = project.run("-n2", "-v", f"--dist={mode}", "--depends-save=s.json", "--depends-html=p.html")
    assert run.has(f"via {scheduler}Scheduling").code == 1
    record = project.json("s.json")
    tests = {test["id"].partition("::test_")[2]: test for test in record["tests"]}
    assert {name for name, test in tests.items() if test["verdict"] != "passed"} == {"fails", "crashes"}
    del run.worker["crashes"]  # which `loadfile` runs a second time
    assert all(tests[name]["worker"] == worker for name, worker in run.worker.items())
    assert (tests["value"]["dropped_values"], tests["fails"]["reason"]) == (True, "assert 1 == 2")
    assert (len(tests), record["capacity"], project.report("s.json").code) == (15, 2, 1)


def test_watching_ties_nothing(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def rows(): return []
        def test_write(rows): rows.append(1)
        def test_read(rows): len(rows)
    """)
    project.run("-n2", "-v", "--depends-save=s.json").has("via LoadScheduling", "2 passed")
    assert not project.json("s.json")["ties"]


def test_watching_changes_no_outcome(both):
    both.tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; raise OSError
        @pytest.mark.xfail
        def test_a(wide): pass
    """)
    plain, watched = both.run(), both.run("--depends-trace=t.json")
    assert (watched.outcomes, watched.code) == (plain.outcomes, plain.code)
    assert json.loads(both.read("t.json"))["traceEvents"]


def test_a_watched_run_on_each_worker_keeps_the_worst_verdict(project):
    project.tests("def test_a(): assert probe.worker() == 'gw0'")
    project.run("-n2", "--dist=each", "--depends-save=s.json").has("1 failed, 1 passed")
    assert project.json("s.json")["tests"][0]["verdict"] == "failed"
