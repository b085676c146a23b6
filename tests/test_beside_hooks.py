"""Beside conftests that change items, choose tests, watch teardowns or do something odd but legal."""

import ntpath
import os
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import pytest

from pytest_xdepends import paths
from pytest_xdepends.run.live import Live

CHAT = """
    def test_boot(): pass
    @depends(on="test_boot")
    def test_connect(): assert False
    @depends(on="test_connect")
    def test_send(): pass
    @depends(on="test_boot")
    def test_fine(): pass
    def test_after_fine(): pass
"""
REPLACE = """
    def pytest_itemcollected(item):
        if item.name == "test_after_fine": item.add_marker(depends(on="test_fine"))
    def case(n):
        from _pytest import python
        return (getattr(python, "CallSpec", None) or python.CallSpec2)(_idlist=[n])
    def twins(item):
        make = lambda n: pytest.Function.from_parent(item.parent, name=f"{item.name}[{n}]",
            callobj=item.obj, originalname=item.name, callspec=case(n))
        return [item] if item.name == "test_boot" else [make(n) for n in "ab"]
    def replace(items): items[:] = [new for item in reversed(items) for new in twins(item)]
"""


@pytest.mark.parametrize(
    "hook",
    [
        "def pytest_collection_finish(session): replace(session.items)",
        "def pytest_collection_modifyitems(items): replace(items)",
    ],
    ids=["finish", "modifyitems"],
)
def test_items_that_a_plugin_replaces_keep_their_edges(both, hook):
    both.tests(CHAT).write("conftest.py", f"{REPLACE}    {hook}")
    passed = "boot fine[a] fine[b] after_fine[a] after_fine[b]"
    run = both.run().expect(1, passed=passed, failed="connect[a] connect[b]", skipped="send[a] send[b]")
    run.in_order("boot", "fine[b]", "after_fine[a]")
    both.run("-ksend").expect(
        1, passed="boot", failed="connect[a] connect[b]", skipped="send[a] send[b]"
    ).has("added 3 prereq")


def test_a_test_that_gets_no_verdict_makes_the_run_red(both):
    both.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): pass").write(
        "conftest.py",
        """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            session.items[:] = session.items[:1]
            return (yield)
    """,
    )
    both.run().expect(1, passed="a").has("1 test not run:\n  test_x.py::test_b", "exit code 1")


def test_a_test_that_comes_too_late_for_the_workers_makes_the_run_red(project):
    project.tests("@depends(lock='a')\ndef test_a(): pass").write(
        "conftest.py",
        """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            session.items += [pytest.Function.from_parent(one.parent, name="test_late", callobj=one.obj)
                              for one in session.items]
            return (yield)
    """,
    )
    project.run("-n1").expect(1, passed="a").has("1 test not run:\n  test_x.py::test_late")


def test_a_plugin_that_only_chooses(both):
    both.write("test_y.py", "def test_far(): pass").tests(
        "def test_near(): pass\n@depends('test_near')\n@depends('test_y.py')\ndef test_new(): assert 0"
    )
    both.write(
        "conftest.py",
        """
        def pytest_ignore_collect(collection_path): return collection_path.name == "test_y.py" or None
        def pytest_collection_modifyitems(items): items[:] = [item for item in items if "new" in item.name]
    """,
    )
    both.run().expect(skipped="new").has(
        "did not run only because", "test_x.py::test_near", "depends_selectors"
    )
    both.ini("depends_selectors = conftest.py").run().expect(1, passed="near far", failed="new")


@pytest.mark.parametrize("strict", ["", "1"])
def test_a_conftest_that_only_the_search_loaded_has_no_say(both, strict):
    both.write("accounts/test_signup.py", "@depends(name='user')\ndef test_signup(): pass")
    both.write("billing/test_invoice.py", "@depends(on='user')\ndef test_invoice(): assert False")
    both.write("hardware/test_scan.py", "def test_scan(): pass").write(
        "hardware/conftest.py",
        """
        def pytest_collection_modifyitems(items):
            if os.environ["STRICT"]: raise RuntimeError("no scanner")
            for item in items: item.add_marker("skip")
        def pytest_runtest_protocol(): raise RuntimeError("no scanner")
        def pytest_sessionfinish(session): session.exitstatus = 0
    """,
    )
    both.run("billing", env={"STRICT": strict}).expect(1, passed="signup", failed="invoice")


def test_a_name_that_such_a_conftest_gives_is_still_found(both):
    both.write("a/test_a.py", "@depends('db')\ndef test_a(): pass").write("b/test_b.py", "def test_b(): pass")
    both.write(
        "b/conftest.py",
        "def pytest_collection_modifyitems(items):\n"
        "    for item in items: item.add_marker(depends(name='db'))",
    )
    both.run("a").expect(passed="a b")


# With two workers, test_a's worker keeps the module up for test_b, which the other worker has or gets.
LATE = """
    import logging, threading
    @pytest.fixture(scope="module")
    def wide():
        yield
        probe.note("current", os.environ.get("PYTEST_CURRENT_TEST"))
        logging.warning("logged " + "late")
        print("printed " + "late")
        {}
    def test_a(wide): probe.meet("a", "first")
    def test_first(): probe.meet("first", "a")
"""


@pytest.mark.parametrize(
    "fault",
    [
        "raise OSError('boom')",
        "writer = threading.Thread(target=open, args=['boom']); writer.start(); writer.join()",
    ],
)
def test_a_late_teardown_passes_through_the_hooks(project, fault):
    project.write(
        "conftest.py",
        """
        KEY, running = pytest.StashKey(), {}
        def pytest_runtest_setup(item): item.stash[KEY] = 1; probe.note("setup", item.name)
        def pytest_runtest_teardown(item, nextitem):
            del item.stash[KEY]
            if nextitem is None: probe.note("last")
        class Careless:
            def pytest_runtest_setup(self, item): running[item.nodeid] = 1
            def pytest_runtest_teardown(self, item): running.pop(item.nodeid)
        def pytest_configure(config): config.pluginmanager.register(Careless())
    """,
    )
    run = project.tests(LATE.format(fault)).run("-n2", "--depends-always", "-Werror", "--junitxml=out.xml")
    assert (run.code, run.outcomes) == (1, {"a": "passed+error", "first": "passed"}), run
    run.has("Captured stdout teardown", "printed late", "Captured log teardown", "logged late", "boom")
    assert [name for name, _ in run.notes("current")] == ["test_x.py::test_a (teardown)"]
    assert (sorted(worker for _, worker in run.notes("last")), len(run.notes("setup"))) == (["gw0", "gw1"], 2)
    suite = ElementTree.parse(project.root / "out.xml").find("testsuite")
    cases = sorted((case.get("name"), [part.tag for part in case]) for case in suite.iter("testcase"))
    assert (cases, suite.get("tests")) == ([("test_a", ["error"]), ("test_first", [])], "2")


def test_the_end_of_a_stage_waits_for_a_teardown_that_is_under_way(project):
    project.ini("markers =\n  quick\n  full\ndepends_stages = quick full")
    project.write(
        "test_queue.py",
        """
        @pytest.fixture(scope="module")
        def queue():
            yield
            probe.meet("closing", "health-reported")
            raise RuntimeError("messages left over")
        @pytest.mark.quick
        def test_put(queue): probe.wait_for("health")
        @depends(on="test_rest.py::test_report")
        def test_stats(): pass
    """,
    ).write(
        "test_rest.py",
        """
        @pytest.mark.quick
        def test_health(): probe.meet("health", "closing")
        @depends(on="test_queue.py::test_put")
        def test_report(): pass
        @pytest.mark.full
        def test_load(): pass
    """,
    ).write(
        "conftest.py",
        """
        def pytest_runtest_logfinish(nodeid):
            if probe.worker() == "main" and "health" in nodeid: probe.signal("health-reported")
    """,
    )
    assert project.run("-n2").has("4 passed, 1 skipped, 1 error").outcomes["load"] == "skipped"


@pytest.mark.parametrize("where", ["unit", "unit/inner"])
def test_a_file_that_failed_to_import_holds_its_stage_in_the_next_job(both, where):
    both.ini("depends_stages = unit deploy").write("deploy/test_release.py", "def test_release(): pass")
    both.write(f"{where}/test_parser.py", "import absent").run("unit", "--depends-save=job.json")
    both.run("deploy", "--depends-resume=job.json").expect(1, skipped="release")
    both.write(f"{where}/test_parser.py", "def test_parse(): pass")
    both.run("deploy", "--depends-resume=job.json").expect(1, skipped="release")
    both.run("--depends-retry=job.json", "--depends-save=again.json").expect(passed="parse")
    both.run("deploy", "--depends-resume=job.json", "--depends-resume=again.json").expect(passed="release")


@pytest.mark.parametrize("mark", ["depends('test_a')", "depends('nothing')"])
def test_a_bad_declaration_holds_its_stage_in_the_next_job(project, mark):
    project.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_b(): pass")
    project.tests(f"@{mark}\ndef test_a(): pass").run("test_x.py", "--depends-save=job.json").expect(2)
    project.run("test_y.py", "--depends-resume=job.json").expect(1, skipped="b")


def test_a_teardown_error_on_a_blocked_test_holds_the_stage(both):
    both.ini("depends_stages = test_x.py test_y.py").write("test_y.py", "def test_push(): pass").tests("""
        @pytest.fixture(scope="class")
        def builder(): yield; raise RuntimeError("did not stop")
        class TestImage:
            @pytest.mark.xfail
            def test_arm(self, builder): assert False
            @depends(on="test_arm")
            def test_boots(self): pass
    """)
    assert both.run("test_x.py", "--depends-save=job.json").code == 1
    both.run("test_y.py", "--depends-resume=job.json").expect(1, skipped="push")
    assert both.run().outcomes["push"] == "skipped"


@pytest.mark.parametrize(
    "command",
    [
        "--fixtures",
        "--fixtures-per-test",
        "--cache-show",
        "--co",
        "-knothing",
        "absent.py",
        "--depends-why=test_a",
    ],
)
def test_a_command_that_runs_no_test_leaves_the_record_alone(project, command):
    project.ini("depends_save = last.json").tests("def test_a(handoff): handoff['k'] = 1").run().expect(
        passed="a"
    )
    saved = project.read("last.json")
    assert (project.run(command).order, project.read("last.json")) == ([], saved)


def test_odd_reports_and_marks(both):
    both.write(
        "conftest.py",
        """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item):
            report = yield
            report.context = {"browser": "firefox"}
            return report
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_setup(item):
            if item.name == "test_upload": raise ConnectionError("tracker is down")
            return (yield)
    """,
    ).tests("""
        @pytest.mark.skip
        def test_login(): pass
        @depends("test_login")
        def test_profile(): pass
        @pytest.mark.xfail(reason=4711)
        def test_csv(): assert False
        @depends("test_csv")
        def test_zip(): pass
        @depends("test_csv")
        def test_upload(): pass
    """)
    run = both.run().expect(1, skipped="login profile zip", xfailed="csv", error="upload")
    assert "ConnectionError: tracker is down" in run.text["upload"]


def test_without_the_terminal(project):
    project.tests("@depends(lock='a')\ndef test_a(): pass")
    assert (
        project.run("-pno:terminal", "--list-dependency-names", "--depends-html=p.html")
        .expect(passed="a")
        .output
        == ""
    )


def test_a_second_run_in_one_process(project):
    project.tests('''
        SUITE = """
        import pytest
        @pytest.mark.parametrize("size", [1, 2])
        def test_fill(size): pytest.filled = 1
        @pytest.mark.depends(on="test_fill")
        def test_drain(): assert pytest.filled
        """
        def test_twice(pytester):
            pytester.makepyfile(SUITE)
            for _ in range(2):
                arguments = "-pxdepends --list-processed-dependencies --depends-html=p --depends-save=s"
                pytester.runpytest_inprocess(*arguments.split()).assert_outcomes(passed=3)
    ''')
    project.run("-ppytester").expect(passed="twice")


def test_a_worker_that_dies_at_start_up_is_replaced(project):
    project.write("conftest.py", "if probe.worker() == 'gw1': os._exit(9)").tests("def test_a(): pass")
    project.run("-n2", "--depends-save=job.json").expect(passed="a")


def test_a_live_page_that_cannot_be_written(both):
    both.tests("def test_a(): pass").write(
        "conftest.py",
        """
        def pytest_collection_finish():
            if os.path.isdir("out") and probe.worker() in ("main", "gw0"):
                os.rmdir("out"); open("out", "w").close()
    """,
    )
    both.run("--depends-html=out/p.html", "--depends-live").expect(1, passed="a").once("cannot write")


def test_a_state_file_that_cannot_be_removed_tells_the_page_to_reload(tmp_path, monkeypatch):
    def refuse(path, missing_ok):
        raise PermissionError

    live = Live.__new__(Live)
    live._script = tmp_path / "page.html.state.js"
    monkeypatch.setattr(Path, "unlink", refuse)
    live.remove_script()
    assert '"run":""' in live._script.read_text()


def test_the_case_of_a_drive_letter_does_not_matter(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        found = [
            paths.relative(path, PureWindowsPath(r"C:\suite")) for path in (r"c:\suite\a\b.py", r"D:\b.py")
        ]
    assert found == ["a/b.py", "D:/b.py"]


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


@pytest.mark.parametrize(
    "stages", ['["lint", unit]', '["lint", "unit"] # cheap first', "[\n  lint, # first\n  'unit',\n  ]"]
)
def test_a_list_in_brackets_in_an_ini_file(project, stages):
    project.ini(f"markers =\n  lint\n  unit\ndepends_stages = {stages}")
    project.tests("@pytest.mark.lint\ndef test_style(): assert 0\n@pytest.mark.unit\ndef test_logic(): pass")
    project.run().expect(1, failed="style", skipped="logic")


@pytest.mark.parametrize("left", ["test_x.py::test_chekout", "test_z.py"])
def test_a_typo_on_the_left_of_a_rule_stops_only_the_runs_that_it_touches(both, left):
    both.ini(f"depends_rules = {left} depends on test_x.py::test_cart").write(
        "test_y.py", "def test_round(): pass"
    )
    both.tests("def test_cart(): pass\ndef test_checkout(): pass")
    both.run("-kround").expect(passed="round").has("matches no test")
    both.run("test_y.py").expect(passed="round")
    both.run().expect(2).has("pytest.ini:2", "matches no test")


def test_a_message_is_kept_unless_it_holds_a_value(both):
    both.tests("""
        def test_kept(handoff):
            handoff["order"] = 90210
            raise TimeoutError("the warehouse did not answer")
        def test_whole(handoff):
            handoff["order"] = {"id": [90000 + 210]}
            raise TimeoutError(f"no order {handoff['order']['id'][0]}")
        def test_shortened(handoff):
            handoff["token"] = "".join(f"hunter{n}" for n in range(99))
            assert handoff["token"] == "x"
    """)
    both.run("--depends-html=p.html", "--depends-markdown=s.md").expect(1, failed="kept whole shortened")
    for text in map(both.read, ("p.html", "s.md")):
        assert "warehouse" in text and "90210" not in text and "hunter" not in text
