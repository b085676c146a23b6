"""Beside conftests that change items, choose tests, or watch reports and teardowns."""

from xml.etree import ElementTree

import pytest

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


def test_a_plugin_that_only_chooses(project):
    project.write("test_y.py", "def test_far(): pass").tests(
        "def test_near(): pass\n@depends('test_near')\n@depends('test_y.py')\ndef test_new(): assert 0"
    )
    project.write(
        "conftest.py",
        """
        def pytest_ignore_collect(collection_path): return collection_path.name == "test_y.py" or None
        def pytest_collection_modifyitems(items): items[:] = [item for item in items if "new" in item.name]
    """,
    )
    project.run().expect(skipped="new").has(
        "did not run only because", "test_x.py::test_near", "depends_selectors"
    )
    project.ini("depends_selectors = conftest.py").run().expect(1, passed="near far", failed="new")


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


def test_a_name_that_such_a_conftest_gives_is_still_found(project):
    project.write("a/test_a.py", "@depends('db')\ndef test_a(): pass").write(
        "b/test_b.py", "def test_b(): pass"
    )
    project.write(
        "b/conftest.py",
        "def pytest_collection_modifyitems(items):\n"
        "    for item in items: item.add_marker(depends(name='db'))",
    )
    project.run("a").expect(passed="a b")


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
