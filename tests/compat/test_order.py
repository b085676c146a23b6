"""Beside plugins that sort or shuffle tests."""

import pytest

RANDOM_FILE = "".join(f"def test_{name}(): pass\n" for name in "abcdefgh")


@pytest.fixture
def ordered(project):
    project.plugins += ["pytest_order"]
    return project


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_random_order_holds_where_it_can(project, workers):
    project.plugins += ["randomly"]
    project.tests(RANDOM_FILE).write("test_y.py", RANDOM_FILE.replace("test_", "test_y"))
    shuffled = project.run("--randomly-seed=5").order
    first, last = shuffled[0], shuffled[-1]
    files = {name: "test_y.py" if len(name) > 1 else "test_x.py" for name in (first, last)}
    project.ini(f"depends_rules = {files[first]}::test_{first} depends on {files[last]}::test_{last}")
    assert project.run("--randomly-seed=5", workers).order == [last, *shuffled[:-1]]


def test_shards_ignore_a_shuffle(project):
    project.plugins += ["randomly"]
    project.tests(RANDOM_FILE + "@depends('test_a')\ndef test_z(): pass")
    runs = [
        project.run("--depends-shard=1/3", f"--randomly-seed={seed}").has("3 passed") for seed in range(3)
    ]
    assert set(runs[0].order) == set(runs[1].order) == set(runs[2].order)


def test_steps_keep_their_written_order_in_a_shuffle(both):
    both.plugins += ["randomly"]
    both.tests("pytestmark = depends(steps=True)\n" + RANDOM_FILE)
    assert both.run("--randomly-seed=5").order == list("abcdefgh")


def test_numbers_hold_where_dependencies_allow(ordered):
    ordered.tests("""
        def test_a(): pass
        def test_b(): pass
        @pytest.mark.order(2)
        def test_c(): pass
        @pytest.mark.order(1)
        @depends("test_b")
        def test_d(): pass
    """)
    assert ordered.run("-pno:cacheprovider").order == ordered.run("-n1").order == list("bdca")


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_numbers_outrank_durations_chains_and_ties(ordered, workers):
    ordered.remember({"last": 9, "a": 5}).tests("""
        shelf = {}
        @pytest.mark.order("last")
        def test_last(): pass
        def test_a(): pass
        @depends("test_a")
        def test_b(): pass
        @pytest.mark.order(1)
        def test_put(): shelf["jar"] = 1
        @pytest.mark.order(2)
        def test_between(): pass
        @pytest.mark.order(3)
        @depends("test_put")
        def test_take(): assert shelf
    """)
    assert ordered.run(workers).order == "put between take a b last".split()


def test_after_and_before_make_tests_wait_and_block_nothing(both):
    both.plugins += ["pytest_order"]
    both.write("test_y.py", "class TestY:\n    def test_far(self): pass").tests("""
        @pytest.mark.order(after=["test_b", "test_y.py::TestY::test_far"])
        def test_c(): pass
        @pytest.mark.parametrize("n", "xy")
        def test_b(n): assert 0
        @pytest.mark.order(before="test_b")
        def test_a(): pass
        @pytest.mark.order(after="test_gone")
        def test_d(): pass
    """)
    run = both.run().expect(1, passed="a c d TestY::far", failed="b[x] b[y]")
    run.in_order("a", "b[x]", "c").in_order("a", "b[y]", "c").in_order("TestY::far", "c")
    both.run("-ktest_c").expect(passed="c")


def test_with_all_marks_equal_numbers_run_side_by_side(ordered):
    ordered.tests("""
        @pytest.mark.order(-1)
        def test_last(): pass
        def test_plain(): pass
        @pytest.mark.order(2)
        def test_c(): pass
        @pytest.mark.order(1)
        def test_a(): probe.meet("a", "b")
        @pytest.mark.order("second")
        def test_b(): probe.meet("b", "a")
    """)
    run = ordered.run("-n3", "--depends-order-marks=all").expect(passed="a b c plain last")
    run.in_order("a", "c", "plain", "last").in_order("b", "c")


@pytest.mark.parametrize(("marks", "second"), [("relative", "2"), ("none", "after='test_a'")])
def test_marks_that_make_no_test_wait(ordered, marks, second):
    ordered.tests(f"""
        @pytest.mark.order(1)
        @depends(lock="any")
        def test_a(): probe.meet("a", "b")
        @pytest.mark.order({second})
        def test_b(): probe.meet("b", "a")
    """)
    ordered.run("-n2", f"--depends-order-marks={marks}").expect(passed="a b")


def test_the_numbers_of_pytest_ordering_outrank_durations(project):
    project.plugins += ["pytest_ordering"]
    project.remember({"last": 9, "a": 5}).tests("""
        @pytest.mark.run(order=-1)
        def test_last(): pass
        def test_a(): pass
        @depends("test_a")
        def test_b(): pass
        @pytest.mark.run(order=1)
        def test_first(): pass
    """)
    assert project.run("-n1").order == "first a b last".split()


@pytest.mark.parametrize(
    ("mark", "waits"),
    [("after='test_a'", "a b z"), ("after='test_z'", "a z b"), ("before='test_y'", "b y a z")],
)
def test_numbers_count_a_test_with_a_relative_mark_where_it_lands(ordered, mark, waits):
    ordered.tests(f"""
        @pytest.mark.order({mark})
        def test_b(): pass
        def test_a(): pass
        @pytest.mark.order("last")
        def test_z(): pass
        @pytest.mark.order("first")
        def test_y(): pass
    """)
    plan = ordered.run("--depends-order-marks=all", "--depends-plan").output
    batches = [plan.partition(f"  test_x.py::test_{name}")[0].count("\nbatch ") for name in waits.split()]
    assert batches == sorted(set(batches)), plan


@pytest.mark.parametrize("marks", ["relative", "all"])
def test_steps_with_numbers_are_a_scenario_for_each_value(both, marks):
    both.plugins += ["pytest_order"]
    both.tests("""
        @pytest.fixture(scope="class", params="ab")
        def box(): return []
        @depends(steps=True)
        class TestBox:
            @pytest.mark.order(2)
            def test_read(self, box): assert box
            @pytest.mark.order(1)
            def test_write(self, box): box.append(1)
    """)
    both.run(f"--depends-order-marks={marks}").has("4 passed").lacks("warning")
    both.run(f"--depends-order-marks={marks}", "-kread").has("4 passed").lacks("warning")


def test_a_relative_order_holds_though_its_middle_is_not_selected(ordered):
    ordered.tests("""
        @pytest.mark.order(after="test_middle")
        def test_last(): pass
        @pytest.mark.order(after="test_first")
        def test_middle(): pass
        def test_first(): pass
    """)
    ordered.run("-k", "not middle", "--depends-plan").has("batch 2 (1 test)\n  test_x.py::test_last")


def test_what_is_pulled_in_keeps_its_numbers(ordered):
    ordered.tests("""
        @pytest.mark.order(2)
        def test_a(): pass
        @pytest.mark.order(1)
        def test_b(): pass
        @pytest.mark.order(3)
        @depends("test_a", "test_b")
        def test_c(): pass
    """)
    assert ordered.run("test_x.py::test_c").order == list("bac")


def test_workers_that_collect_in_other_orders_agree_in_a_shuffle(project):
    project.plugins += ["randomly"]
    project.tests("""
        @pytest.mark.parametrize("c", "xyz" if probe.worker() == "gw0" else "zyx")
        def test_c(c): pass
        @depends(on="test_c")
        def test_d(): pass
    """)
    project.run("-n2").expect(passed="c[x] c[y] c[z] d")


@pytest.mark.parametrize(
    ("plugin", "mark"), [("pytest_order", "order({})"), ("pytest_ordering", "run(order={})")]
)
def test_numbers_within_a_file_wait_and_tie_by_default(project, plugin, mark):
    project.plugins += [plugin]
    project.tests(f"""
        @pytest.mark.{mark.format(2)}
        def test_two(): assert made == 7
        @pytest.mark.{mark.format(1)}
        def test_one():
            global made
            made = 7
    """)
    assert project.run("-n2").expect(passed="one two").company() == ["one two"]
    project.run("--depends-plan", "--depends-order-marks=relative").lacks("waits for")
