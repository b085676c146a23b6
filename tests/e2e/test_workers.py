"""Scheduling on real workers, and xdist's modes."""

import json

import pytest


def test_a_test_starts_the_moment_that_it_is_ready(project):
    project.tests("""
        def test_slow(): probe.meet("slow", "c")
        def test_a(): probe.meet("a", "slow")
        @depends("test_a")
        def test_b(): pass
        @depends("test_b")
        def test_c(): probe.signal("c")
    """)
    project.run("-n2", "-v").expect(passed="slow a b c").has("lower bound", "2 workers", "critical path")


def test_a_dependent_waits_for_the_teardown(project):
    project.tests("""
        @pytest.fixture
        def late(): yield; probe.wait_for("loose"); probe.signal("torn-down")
        def test_a(late): probe.signal("a")
        def test_loose(): probe.wait_for("a"); probe.signal("loose")
        @depends("test_a")
        def test_b(): assert probe.signalled("torn-down")
    """)
    project.run("-n3", "-q").expect(passed="a b loose").lacks("critical path")


@pytest.mark.parametrize("workers", [1, 3])
def test_session_fixtures_are_set_up_once_a_worker(project, workers):
    project.write(
        "conftest.py", '@pytest.fixture(scope="session", autouse=True)\ndef once(): probe.note("session")'
    )
    for file in range(4):
        needs = f"@depends('test_{file - 1}.py')\n" if file else ""
        project.write(
            f"test_{file}.py", f"{needs}@pytest.mark.parametrize('n', range(40))\ndef test_{file}(n): pass"
        )
    run = project.run(f"-n{workers}").has("160 passed")
    assert sorted(worker for _, worker in run.notes("session")) == sorted(set(run.worker.values()))


def test_a_queued_test_is_taken_back_for_an_idle_worker(project):
    project.tests("""
        def test_first(): pass
        @depends("test_first")
        @pytest.mark.parametrize("n", range(300))
        def test_n(n):
            if n == 150:
                probe.wait_for(*(other for other in range(300) if other != n))
            probe.signal(n)
    """)
    project.run("-n2", "--depends-worker-order=any").has("301 passed")


LISTENER = """
    def hear(*event):
        if probe.worker() == "main": probe.note("heard", event)
    def pytest_runtest_logstart(nodeid, location): hear("start", nodeid, location)
    def pytest_runtest_logfinish(nodeid, location): hear("finish", nodeid, location)
    def pytest_warning_recorded(warning_message): hear("warning", str(warning_message.message))
    def pytest_runtest_logreport(report):
        hear(report.nodeid, report.when, report.outcome, repr(report.user_properties), report.capstdout)
"""


def test_the_controller_hears_what_it_would_under_xdist(project):
    project.write("conftest.py", LISTENER).tests("""
        import warnings
        @pytest.fixture
        def breaks(): yield; raise OSError
        def test_a(record_property): record_property("sizes", {(1, 2.5): [b"x", None, {3}]}); print("é")
        def test_b(): warnings.warn("old")
        def test_c(breaks): assert 0
        def test_d(): pytest.skip()
    """)
    stock, ours = (project.run("-n1", *args).notes("heard") for args in ([], ["--depends-always"]))
    assert ours == stock and len(ours) == 21


def test_a_failed_teardown_is_reported_though_its_worker_dies_next(project):
    project.write("conftest.py", "def pytest_runtest_logfinish(): probe.worker() == 'main' or os._exit(1)")
    project.tests("""
        @pytest.fixture
        def breaks(): yield; raise OSError("left open")
        def test_a(breaks): pass
    """)
    project.run("-n1", "--depends-always").expect(1, **{"passed+error+failed": "a"}).has("left open")


def test_an_object_in_a_report_arrives_as_text(project):
    project.write("conftest.py", "import sys\ndef pytest_unconfigure(): print('test_x' in sys.modules)")
    project.tests("class Own: pass\ndef test_a(record_property): record_property('own', Own())")
    run = project.run("-n1", "--depends-always", "--junitxml=out.xml").expect(passed="a")
    assert run.output.endswith("False\n")  # the controller has imported nothing for it
    assert "test_x.Own object" in project.read("out.xml")


def test_a_suite_that_declares_nothing_keeps_xdist(project):
    project.write(
        "conftest.py",
        """
        import json, sys
        def pytest_sessionfinish(session):
            json.dumps(getattr(session.config, "workerinput", None))
            heavy = ("graph", "scheduling", "ext.reports.", "internals.pytest", "internals.xdist")
            loaded = [name for name in sys.modules if name.partition("pytest_xdepends.")[2].startswith(heavy)]
            probe.note("loaded", loaded)
    """,
    )
    project.cold().tests("def test_b(): pass\ndef test_a(): pass").ini("markers = depends")
    project.run("-n2", "-v", "--depends-schedule=batches").expect(passed="a b").has("via LoadScheduling")
    run = project.run("-n2", "-v").expect(passed="a b").has("via LoadScheduling")
    assert [names for names, _ in run.notes("loaded")] == [[], [], []]
    ours = project.run("-v").output.splitlines()
    project.plugins = ["xdist"]
    stock = project.run("-v").output.splitlines()
    assert [line for line in ours[:-1] if "plugins:" not in line] == [
        line for line in stock[:-1] if "plugins:" not in line
    ]
    assert not (project.root / ".pytest_cache" / "v" / "xdepends").exists()


@pytest.mark.parametrize("mode", ["loadscope", "loadfile", "loadgroup"])
def test_groups_that_depend_on_each_other(project, mode):
    for own, other, needs in [("a", "b", {2: 1, 3: 2}), ("b", "a", {2: 2, 3: 3})]:
        marks = {n: f"@depends('test_{other}.py::test_{other}{need}')\n" for n, need in needs.items()}
        project.write(
            f"test_{own}.py",
            f"pytestmark = pytest.mark.xdist_group('{own}')\n"
            f"def test_{own}1(): probe.meet('{own}', '{other}')\n"
            + "".join(f"{marks.get(n, '')}def test_{own}{n}(): pass\n" for n in (2, 3, 4)),
        )
    run = project.run("-n3", f"--dist={mode}").has("8 passed")
    assert len({(name[0], worker) for name, worker in run.worker.items()}) == 2
    order = [name[:2] for name in run.order]
    assert [name for name in order if name[1] in "23"] == ["a2", "b2", "a3", "b3"]


def test_each_worker_has_its_own_verdicts(project):
    project.tests("""
        @depends("test_a")
        def test_b(handoff): assert handoff["who"] == probe.worker()
        def test_a(handoff):
            handoff["who"] = probe.worker()
            assert probe.worker() != "gw1"
    """)
    run = project.run("-n3", "--dist=each", "--depends-save=s.json").has("1 failed, 4 passed, 1 skipped")
    assert [test["verdict"] for test in project.json("s.json")["tests"]] == ["failed", "blocked"]
    assert sorted(worker for name, worker in run.notes("start") if name.endswith("b")) == ["gw0", "gw2"]


def test_each_goes_on_after_a_crash(project):
    project.tests("""
        def test_a():
            if probe.worker() == "gw0": os._exit(1)
        @depends("test_a")
        def test_b(): pass
        def test_c(): pass
    """)
    project.run("-n2", "--dist=each").has("1 failed, 4 passed, 1 skipped")


def test_a_ramping_worker_holds_no_test(project):
    if "--ramp" not in project.run("--help").output:
        pytest.skip("this xdist has no --ramp")
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass\ndef test_c(): pass")
    assert set(project.run("-n2", "--ramp=3600").expect(passed="a b c").worker.values()) == {"gw0"}


def test_another_scheduler_is_replaced_with_a_warning(project):
    project.write(
        "conftest.py",
        """
        from xdist.scheduler import LoadScopeScheduling
        class Mine(LoadScopeScheduling): pass
        def pytest_xdist_make_scheduler(config, log): return Mine(config, log)
    """,
    )
    project.tests("@depends('test_a')\ndef test_b(): pass\ndef test_a(): pass")
    project.run("-n2", "-Werror").expect(passed="a b").in_order("a", "b").once("schedules it, not Mine")


@pytest.mark.parametrize(
    ("mark", "expected"),
    [
        ("pytest.mark.parametrize('n', [probe.worker()])", "the tests:\n  only gw"),
        ("depends('test_a' if probe.worker() == 'gw0' else 'test_b')", "wait for differs: test_x.py::test_c"),
    ],
)
def test_workers_that_disagree(project, mark, expected):
    argument = "n" if "param" in mark else ""
    project.tests(
        f"def test_a(): pass\n@depends('test_a')\ndef test_b(): pass\n@{mark}\ndef test_c({argument}): pass"
    )
    project.run("-n2").expect(2).has("disagree about", expected).lacks("Traceback")


def test_workers_that_see_other_ties_follow_the_first(project):
    project.tests("""
        def test_a(): pass
        @depends("test_a", same_worker=probe.worker() == "gw0")
        def test_b(): pass
    """)
    project.run("-n2").expect(passed="a b")


def test_only_one_worker_finds_declarations(project):
    project.tests(
        "def test_a(): pass\ndef test_b(): pass\nif probe.worker() == 'gw1': depends('test_a')(test_b)"
    )
    project.run("-n2").expect(2).has("only gw1 found dependencies")


@pytest.mark.parametrize("damage", [None, "{", '{"seconds": {"test_x.py::test_slow": "x"}}', "[1]"])
def test_durations_are_learnt(project, damage):
    project.tests(
        "def test_a(): pass\n@depends('test_a')\ndef test_b(): assert 0\n"
        "@depends('test_b')\ndef test_c(): pass\ndef test_slow(): pass"
    )
    cache = ".pytest_cache/v/xdepends/durations"
    seconds = {"test_x.py::test_slow": 9, "test_x.py::test_a": 1, "test_x.py::test_b": 1, "gone": 1}
    known = json.dumps({"version": 1, "seconds": seconds})
    project.write(cache, damage or known)
    assert project.run().order == ["a", "b", "slow"]
    project.write(cache, damage or known)
    assert project.run("-n1", "--depends-worker-order=any").order[0] == ("a" if damage else "slow")
    learnt = {name.rpartition("_")[2] for name in project.json(cache)["seconds"]}
    assert learnt == {"a", "b", "slow"} | (set() if damage else {"gone"})


def test_a_parametrized_session_fixture_is_not_rebuilt_for_priority(project):
    project.tests("""
        @pytest.fixture(scope="session", params="xy")
        def server(request): probe.note("up", request.param)
        @depends(lock="any")
        @pytest.mark.parametrize("n", range(4))
        def test_n(server, n): pass
    """)
    seconds = {f"test_x.py::test_n[{server}-{n}]": 2**n for server in "xy" for n in range(4)}
    project.write(".pytest_cache/v/xdepends/durations", json.dumps({"version": 1, "seconds": seconds}))
    assert len(project.run("-n1", "--depends-worker-order=any").has("8 passed").notes("up")) == 2


def test_a_private_name_that_pytest_has_dropped_stops_only_a_suite_with_marks(both):
    both.cold().write("conftest.py", "import _pytest.compat\ndel _pytest.compat.legacy_path")
    both.tests("def test_a(): pass").run().expect(passed="a")
    both.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    both.run().usage_error(f"pytest {pytest.__version__}", "pytest-xdist 3.", "legacy_path")


@pytest.mark.parametrize("names", ["dsession", "running dsession", "interactor", "session", "function"])
def test_a_private_name_that_xdist_lacks_is_a_usage_error(project, names):
    project.write("conftest.py", f"from pytest_xdepends.internals import NAMES\nNAMES['{names}'] = 'gone'")
    project.tests("def test_a(): pass").run("-n2").expect(passed="a")
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    project.run("-n2").usage_error("pytest-xdist 3.", "has no gone")


def test_a_worker_may_plan_before_the_controllers_loop_begins(project):
    project.write(
        "conftest.py",
        """
        import probe, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            if dsession := session.config.pluginmanager.getplugin("dsession"):
                probe.wait_until(lambda: "xdepends" in dict(list(dsession.queue.queue)), "a message")
            return (yield)
        """,
    )
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass").run("-n2").expect(
        passed="a b"
    )


@pytest.mark.parametrize("how", ["--dist=loadfile", "--dist=loadscope", "--dist=loadgroup", "conftest"])
def test_a_group_keeps_its_order_while_one_test_waits(project, how):
    project.write("test_schema.py", "def test_schema(): pass").write(
        "test_users.py",
        """
        pytestmark = pytest.mark.xdist_group("users")
        @depends(on="test_schema.py")
        def test_add(): probe.signal(probe.worker())
        def test_count(): assert probe.signalled(probe.worker())
    """,
    )
    if how == "conftest":
        project.write(
            "conftest.py",
            """
            from xdist.scheduler import LoadFileScheduling
            def pytest_xdist_make_scheduler(config, log): return LoadFileScheduling(config, log)
        """,
        )
    project.run("-n3", *[how] * (how != "conftest")).has("3 passed").lacks("warning")


def test_locks_under_loadfile_lose_no_test(project):
    locks = [["mail", "db", "mail"], ["db mail", "mail", "", ""], ["db", "", "db mail"]]
    for file, own in enumerate(locks):
        project.write(
            f"test_{file}.py",
            "".join(
                f"@depends(lock={names.split()})\ndef test_{file}{n}(): pass\n" for n, names in enumerate(own)
            ),
        )
    project.run("-n2", "--dist=loadfile").has("10 passed")


def test_no_loadscope_reorder(project):
    if "--no-loadscope-reorder" not in project.run("--help").output:
        pytest.skip("this xdist has no such option")
    project.write("test_a.py", "def test_a(): pass").tests(
        "def test_b(): pass\n@depends('test_b')\ndef test_c(): pass"
    )
    assert project.run("-n1", "--dist=loadscope", "--no-loadscope-reorder").order == list("abc")


def test_workerinput_stays_fit_for_json(project):
    project.tests("def test_a(): pass").write(
        "conftest.py",
        """
        import json
        @pytest.hookimpl(wrapper=True)
        def pytest_configure_node(node):
            yield
            probe.note("json", json.dumps(node.workerinput))
        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(config): json.dumps(getattr(config, "workerinput", None))
    """,
    )
    assert len(project.run("-n2").expect(passed="a").notes("json")) == 2


def test_the_process_title_follows_the_test(project):
    project.write("setproctitle.py", "def setproctitle(title): probe.note('title', title)")
    run = project.tests("@depends(lock='a')\ndef test_a(): pass").run("-n1").expect(passed="a")
    assert [title for title, _ in run.notes("title")] == [
        "[pytest-xdist running] test_x.py::test_a",
        "[pytest-xdist idle]",
    ]


SESSION = """
    @pytest.fixture(scope="session", autouse=True)
    def output(): probe.note("session"); probe.signal(probe.worker())
"""


def test_a_worker_that_has_to_wait_sets_up_its_session_at_the_start(project):
    project.write("conftest.py", SESSION).tests("""
        def test_first(): probe.wait_for("gw0", "gw1")
        @depends(after="test_first")
        @pytest.mark.parametrize("n", "xy")
        def test_later(n): pass
    """)
    assert len(project.run("-n2").expect(passed="first later[x] later[y]").notes("session")) == 2


def test_a_stop_keeps_the_session_for_a_cleanup(project):
    project.write("conftest.py", SESSION).tests(
        "def test_a(): assert 0\n@depends(cleans_up='test_a')\ndef test_b(): pass"
    )
    assert len(project.run("-x").expect(1, failed="a", passed="b").notes("session")) == 1


def test_a_property_that_xdist_cannot_send_goes_as_text(project):
    project.tests("""
        import pathlib
        @depends(lock="any")
        def test_a(record_property): record_property("log", pathlib.PurePosixPath("a/b"))
    """).run("-n1", "--junitxml=j.xml").expect(passed="a")
    assert 'value="a/b"' in project.read("j.xml")
