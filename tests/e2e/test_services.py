"""Shared fixtures as nodes of the graph: parameters, prerequisites, eager starts, locks and output."""

import sys

import pytest

IMPORT = "import subprocess, sys\nfrom pytest_xdepends import attach_log, shared_fixture\n"


def suite(project, text):
    """Writes test_x.py, with the names that these suites need."""
    project.tests(text)
    return project.write("test_x.py", IMPORT + project.read("test_x.py"))


def life(run):
    return [event for event, _ in run.notes("life")]


@pytest.mark.parametrize(
    "how", ['"model", "sml", indirect=True', '"model,_", ["s1", "m1", "l1"], indirect=["model"]']
)
def test_one_instance_for_each_indirect_parameter(both, how):
    run = (
        suite(
            both,
            f"""
        @shared_fixture
        def model(request):
            request.addfinalizer(lambda: probe.note("life", "down " + request.param))
            probe.note("life", "up " + request.param)
            return request.param
        @pytest.fixture
        def _(): pass
        @pytest.mark.parametrize({how})
        @pytest.mark.parametrize("q", range(2))
        def test_ask(model, _, q, request): assert model == request.node.callspec.params["model"]
        @pytest.mark.parametrize("model", "ls", indirect=True)
        def test_again(model, request): assert model == request.node.callspec.params["model"]
    """,
        )
        .run()
        .has("8 passed")
    )
    assert sorted(life(run)) == [f"{event} {size}" for event in ("down", "up") for size in "lms"]


def test_a_fixture_on_one_with_parameters_has_them_too(both):
    run = (
        suite(
            both,
            """
        class Engine:
            def __init__(self, name): self.name = name
        @shared_fixture(params=[Engine("old"), Engine("new")], ids=["old", "new"], eager=True)
        def db(request): return request.param.name
        @shared_fixture
        def web(db): probe.note("life", db); return "web on " + db
        @pytest.mark.parametrize("n", range(2))
        def test_page(web, n, request): assert web.split()[-1] in request.node.name
    """,
        )
        .run()
        .has("4 passed")
    )
    assert sorted(life(run)) == ["new", "old"]


def test_factories_and_overriding(both):
    factory = """
        from pytest_xdepends import shared_fixture
        def service(kind):
            @shared_fixture
            def fixture(): return kind
            return fixture
    """
    both.write("factory.py", factory).ini("pythonpath = .")
    both.write("conftest.py", "from factory import *\nredis, db = service('redis'), service('outer')")
    both.write("a/conftest.py", "from factory import *\ndb = service('inner')")
    both.write("a/test_a.py", "def test_a(db, redis): assert (db, redis) == ('inner', 'redis')")
    suite(
        both,
        """
        @shared_fixture(eager=True)
        def db(db): return db + "+"
        def test_b(db): assert db == "outer+"
    """,
    ).run().expect(passed="a b")


def test_annotations_are_not_evaluated(project):
    annotation = "Missing" if sys.version_info >= (3, 14) else "'Missing'"
    suite(
        project,
        f"""
        @shared_fixture
        def url(pytestconfig: {annotation}, *, unused=1) -> {annotation}: yield 1
        def test_a(url): pass
    """,
    ).run().expect(passed="a")


def test_an_async_fixture_has_a_loop_that_keeps_turning(both):
    run = (
        suite(
            both,
            """
        import asyncio, socket
        @shared_fixture
        async def port():
            async def answer(reader, writer): writer.write(b"hi"); writer.close()
            task = asyncio.current_task()
            async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
                yield server.sockets[0].getsockname()[1]
            probe.note("life", task is asyncio.current_task())
        @shared_fixture
        async def broken(): raise OSError("no loop for you")
        @pytest.mark.parametrize("n", "xy")
        def test_n(port, n):
            with socket.create_connection(("127.0.0.1", port), 30) as line: assert line.recv(2) == b"hi"
        def test_broken(broken): pass
    """,
        )
        .run()
        .expect(1, passed="n[x] n[y]", error="broken")
        .has("no loop for you")
    )
    assert life(run) == [True]


@pytest.mark.parametrize("eager", [False, True])
def test_warnings_of_what_only_one_process_sees(both, eager):
    suite(
        both,
        f"""
        @shared_fixture(autouse=True, eager={eager})
        def db(tmp_path_factory):
            os.chdir(tmp_path_factory.mktemp("db"))
        @pytest.fixture(scope="session")
        async def server(): pass
        @shared_fixture
        def port(server): pass
        @pytest.mark.skip
        def test_b(port): pass
        def test_a(): pass
    """,
    ).run().once("has changed the current folder, which only").has("built on the async fixture server")


@pytest.mark.parametrize("eager", [False, True])
def test_a_failure_shows_what_the_service_printed_meanwhile(both, eager):
    both.write(
        "echo.py",
        """
        for word in ("one", "two"):
            probe.wait_for(word); print("heard", word, flush=True); probe.signal(word + " heard")
    """,
    )
    run = suite(
        both,
        f"""
        @shared_fixture(eager={eager})
        def server(pytestconfig):
            attach_log("server.log")
            with subprocess.Popen([sys.executable, "echo.py"]): yield
        def say(word):
            probe.meet(word, word + " heard")
            with open("server.log", "a") as log: log.write(f"logged {{word}}\\n")
        def test_one(server):
            if probe.worker() != "main": probe.meet("1", "2")
            say("one"); probe.signal("done"); assert 0
        def test_other():
            if probe.worker() != "main": probe.meet("2", "1")
            probe.wait_for("done")
        @depends(after="test_one")
        @depends(on="test_other", same_worker=True)
        def test_two(server): say("two"); assert 0
    """,
    ).run()
    run.expect(1, failed="one two", passed="other").has("Captured output of fixture server")
    first, second = run.output.split("_ test_two _")
    assert "heard one" in first and "logged one" in first
    assert "heard two" in second and "logged two" in second and "heard one" not in second


def test_only_the_telling_parts_of_a_value_are_masked(both):
    suite(
        both,
        """
        @shared_fixture
        def db(): return {"host": "localhost", "db": 0, "password": "correct-horse"}
        def test_user(db): raise ConnectionError("no mail server on localhost, 0 left")
        def test_leak(db): raise ConnectionError("denied: " + db["password"])
        @depends(after="test_leak", same_worker=True)
        def test_other(): raise ConnectionError("correct-horse")
    """,
    ).run("--depends-save=r.json")
    user, leak, other = (test["reason"] for test in both.json("r.json")["tests"])
    assert user.endswith("localhost, 0 left") and leak.endswith("denied: ***") and other.endswith(": ***")


@pytest.mark.parametrize("eager", [False, True])
def test_on_makes_it_wait_for_tests(both, eager):
    both.write(
        "test_y.py", "def test_build(handoff): assert 'BREAK' not in os.environ; handoff['file'] = 'a.zip'"
    )
    both.write(
        "conftest.py",
        f"""
        from pytest_xdepends import shared_fixture
        @shared_fixture(on="test_y.py::test_build", eager={eager})
        def web(handoff): probe.note("life", "up"); return handoff["file"]
    """,
    ).tests("def test_page(web): assert web == 'a.zip'")
    both.run("test_x.py").expect(passed="build page").has("added 1 prerequisite")
    run = both.run("test_x.py", env={"BREAK": "1"}).expect(1, failed="build", skipped="page")
    assert not life(run) and "test_build (failed)" in run.text["page"]
    if not both.mode:
        both.run("--depends-plan").has(
            f"shared fixture web{'  [eager]' * eager}  waits for test_y.py::test_build"
        )


def test_a_fixture_that_waits_for_its_own_user_is_a_cycle(project):
    suite(project, "@shared_fixture(on='test_a')\ndef db(): pass\ndef test_a(db): pass").run().expect(2).has(
        "cycle"
    )


STAGED = """
    def service(name):
        @shared_fixture
        def fixture():
            probe.meet(name, "a", "b", "unit"); probe.note("life", name)
            yield name; probe.note("life", "down")
        return fixture
    a, b = service("a"), service("b")
    @shared_fixture(eager=True)
    def web(a, b): probe.note("life", "web"); {}; yield a + b; probe.note("life", "web down")
    @shared_fixture(eager=True)
    def unwanted(): probe.note("life", "unwanted")
    @pytest.mark.unit
    def test_unit(): probe.meet("unit", "a", "b"); assert "BREAK" not in os.environ
    @pytest.mark.api
    @pytest.mark.parametrize("n", "xy")
    def test_api(web, n): assert web == "ab"
    @pytest.mark.skip
    def test_skipped(unwanted): pass
"""
STAGES = "markers =\n  unit\n  api\ndepends_stages = unit api"


def test_eager_services_start_side_by_side_whatever_the_stage(both):
    suite(both.ini(STAGES), STAGED.format("pass"))
    run = both.run("--depends-save=r.json", "--depends-trace=t.json")
    run.expect(passed="unit api[x] api[y]", skipped="skipped")
    assert life(run)[2:] == ["web", "web down", "down", "down"]
    entries = {entry["id"]: entry for entry in both.json("r.json")["fixtures"]}
    assert entries["fixture web"]["start"] >= entries["fixture a"]["end"] > 0
    assert entries["fixture unwanted"]["verdict"] == "not run"
    assert "fixture web" in {event["name"] for event in both.json("t.json")["traceEvents"]}
    run = both.run("-x", env={"BREAK": "1"})
    assert run.code and life(run).count("down") == 2


def test_an_eager_error_is_shown_once_even_with_no_user(both):
    suite(both.ini(STAGES), STAGED.format("probe.signal('web'); raise OSError('port' + ' taken')"))
    run = both.run().expect(1, passed="unit", error="api[x]", skipped="api[y] skipped")
    assert "port taken" in run.text["api[x]"] and "blocked by fixture web (error)" in run.text["api[y]"]
    suite(
        both,
        """
        @shared_fixture(eager=True)
        def web(): raise OSError("port taken")
        def test_first(): pytest.skip()
        @depends("test_first")
        def test_user(web): pass
    """,
    ).run().expect(1, skipped="first user").has("errors outside any test", "port taken")


@pytest.mark.parametrize("eager", [False, True])
def test_two_services_take_turns_on_one_lock(both, eager):
    run = (
        suite(
            both,
            f"""
        def service(name):
            @shared_fixture(lock="port", eager={eager})
            def fixture(lock_slots):
                assert lock_slots == {{"port": 0}}
                probe.note("life", name); yield name; probe.note("life", "down")
            return fixture
        plain, tls = service("plain"), service("tls")
        @pytest.fixture(scope="session")
        def client(plain): yield; probe.note("life", "client down")
        @pytest.mark.parametrize("n", "xy")
        def test_plain(client, n):
            if probe.worker() != "main": probe.meet(n, "x", "y")
        def test_tls(tls): pass
        def test_plain_again(plain): pass
    """,
        )
        .run()
        .has("4 passed")
    )
    assert life(run) == ["plain", *["client down"] * (2 if both.mode else 1), "down", "tls", "down"]


def test_a_locked_service_lasts_through_a_retry_and_its_teardown_error_counts(both):
    run = (
        suite(
            both,
            """
        @shared_fixture(lock="port")
        def web(): probe.note("life", "up"); yield; raise OSError("stuck")
        @depends(steps=True, retries=1)
        class TestS:
            def test_1(self, web): pass
            def test_2(self): assert not probe.first_time("2")
        @depends(lock="port")
        def test_port(): pass
    """,
        )
        .run()
        .expect(1, passed="TestS::1 TestS::2 port")
        .has("OSError: stuck")
    )
    assert life(run) == ["up"]


def test_a_crash_in_an_eager_setup_frees_its_lock(project):
    run = (
        suite(
            project,
            """
        @shared_fixture(lock="port", eager=True)
        def web(): os._exit(1)
        def test_a(web): pass
        @depends(lock="port")
        def test_b(): pass
    """,
        )
        .run("-n2")
        .expect(1, skipped="a", passed="b")
    )
    assert "fixture web (lost)" in run.text["a"]


@pytest.mark.parametrize("eager", [False, True])
def test_services_on_one_session_fixture_have_one_host(project, eager):
    run = suite(
        project,
        f"""
        def two_on_one(name):
            @pytest.fixture(scope="session", name=name)
            def stack(): probe.note("life", name); os.environ[name] = "up"
            return stack
        left, right = two_on_one("left"), two_on_one("right")
        @shared_fixture(eager={eager})
        def a(left): return "a"
        @shared_fixture
        def b(left): return "b"
        @shared_fixture(eager={eager})
        def c(right): return "c"
        @shared_fixture
        def d(right): return "d"
        def test_1(a, request): probe.meet("1", "2"); assert request.getfixturevalue("d") == "d"
        def test_2(c, request): probe.meet("2", "1"); assert request.getfixturevalue("b") == "b"
        @depends(after=["test_1", "test_2"])
        @pytest.mark.parametrize("n", "xy")
        def test_3(b, d, n): probe.meet(n, "x", "y"); assert os.environ["left"] == os.environ["right"] == "up"
        """,
    ).run("-n2")
    assert sorted(life(run.expect(passed="1 2 3[x] 3[y]"))) == ["left", "right"]


@pytest.mark.parametrize("how", ["", "eager=True", "keep=True"])
def test_the_environment_and_the_kinds_of_values_reach_every_user(project, how):
    suite(
        project,
        f"""
        from pathlib import Path
        VALUE = {{"address": ("host", 1), "files": [Path("a/b")], "__xdepends__": "tuple", "value": ()}}
        @shared_fixture(params="ab", {how})
        def db(request): os.environ["DB_URL"] = request.param; os.environ.pop("REAL", None); return VALUE
        @shared_fixture({how})
        def web(): os.environ["WEB_URL"] = "test"
        @pytest.mark.parametrize("n", "xy")
        def test_web(web, n): probe.meet(n, "x", "y"); assert os.environ["WEB_URL"] == "test"
        def test_first(handoff): handoff["v"] = VALUE
        @depends("test_first", same_worker=False)
        @pytest.mark.parametrize("n", "xy")
        def test_n(db, n, handoff, request):
            own = request.node.callspec.params["db"]
            assert "REAL" not in os.environ and db == handoff["v"] == VALUE
            assert os.environ["DB_URL"] == own or {how == "eager=True"}
        """,
    )
    project.run("-n2", "--depends-keep", "-ktest_web").has("2 passed")
    project.run(
        "-n2", "--depends-keep", "--depends-save=r.json", "-ktest_n", "test_x.py", env={"REAL": "1"}
    ).has("5 passed")
    project.run("-n2", "--depends-resume=r.json", "-ktest_n", env={"REAL": "1"}).has("4 passed")
    project.run("--depends-cleanup")


def test_a_patch_of_popen_by_the_fixture_stays(project):
    suite(
        project,
        """
        import functools
        calls = []
        @shared_fixture
        def traced():
            original = subprocess.Popen.__init__
            patch = functools.wraps(original)(lambda *a, **k: calls.append(1) or original(*a, **k))
            subprocess.Popen.__init__ = patch
        def test_a(traced): subprocess.run([sys.executable, "-V"]); assert calls
        """,
    ).run().expect(passed="a")


def test_what_a_failed_setup_has_printed_is_in_junit(both):
    suite(
        both,
        """
        @shared_fixture
        def db(): subprocess.run([sys.executable, "-c", "print('no' + 'disk')"]); assert 0
        def test_a(db): pass
        """,
    ).run("--junitxml=j.xml", "-ojunit_logging=all").expect(1, error="a").once("nodisk")
    assert "nodisk" in both.read("j.xml")


@pytest.mark.parametrize("how", ["eager=True", "keep=True"])
def test_exit_in_a_setup_stops_the_run(both, how):
    run = suite(
        both,
        f"""
        @shared_fixture({how})
        def db(): pytest.exit("wrong cluster")
        def test_a(db): pass
        @depends(after="test_a")
        def test_b(): pass
        """,
    ).run("--depends-keep")
    assert (run.has("wrong cluster").code, run.order) == (2, [])


def test_the_traceback_of_an_async_teardown_is_the_fixtures_own(project):
    suite(project, "@shared_fixture\nasync def db(): yield; raise OSError('stuck')\ndef test_a(db): pass")
    project.run().has("OSError: stuck").lacks("contextlib", "asyncio", "hosts.py", "concurrent")


def test_a_keeper_is_like_the_run_and_leaves_its_files_alone(both):
    both.ini("addopts = --cache-clear --log-file=run.log --junitxml=j.xml\nlog_level = INFO")
    suite(
        both,
        """
        import logging, pathlib
        def debugged(): breakpoint()
        def test_first(): logging.info("before the keeper")
        @shared_fixture(keep=True, on="test_first")
        def db():
            for file in pathlib.Path(".pytest_cache").rglob("*"):
                file.is_file() and os.name == "posix" and file.read_bytes()
            debugged(); probe.note("life", "up")
            yield os.environ["PYTHONPATH"]
            probe.note("life", "down")
        def test_a(db): assert db == os.environ["PYTHONPATH"]
        """,
    )
    assert life(both.run("--depends-keep").expect(passed="first a").has("are up")) == ["up"]
    assert "before the keeper" in both.read("run.log") and "\0" not in both.read("run.log")
    assert life(both.run("--depends-keep").expect(passed="first a")) == ["down", "up"]
    both.run("--depends-cleanup")


def test_keeping_needs_no_xdist(project):
    project.plugins = ["xdepends"]
    suite(
        project,
        """
        @shared_fixture(keep=True)
        def db(): yield
        def test_make(db): pass
        @depends(cleans_up="test_make")
        def test_drop(db): pass
        """,
    ).run("--depends-keep").expect(passed="make")
    assert project.run("--depends-keep").order == ["drop", "make"]
    project.run("--depends-cleanup").expect(passed="drop")


def test_services_that_share_a_session_fixture_with_a_teardown_are_not_kept(project):
    suite(
        project,
        """
        @pytest.fixture(scope="session")
        def stack(): os.mkdir("port"); yield; os.rmdir("port")
        @shared_fixture(keep=True)
        def api(stack): pass
        @shared_fixture(keep=True)
        def db(stack): pass
        def test_a(api, db): pass
        """,
    ).run("--depends-keep").expect(passed="a").has("api cannot be kept").lacks("are up")


@pytest.mark.parametrize(
    "guard",
    [
        "pytestmark = pytest.mark.skipif(True, reason='production')",
        "@pytest.fixture(scope='session', autouse=True)\ndef a_guard(): pytest.skip()",
        "",
    ],
    ids=["mark", "fixture", "hook"],
)
def test_a_waiting_worker_sets_nothing_up_for_a_suite_that_is_skipped(project, guard):
    project.write("conftest.py", "" if guard else "def pytest_runtest_setup(): pytest.skip()")
    wipe = "@pytest.fixture(scope='session', autouse=True)\ndef wipe(): probe.note('life', 'wiped')"
    project.tests(f"{guard}\n{wipe}\ndef test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    assert life(project.run("-n2").expect(skipped="a b")) == []


def test_a_waiting_worker_sets_up_no_fixture_that_holds_a_lock(project):
    project.ini("depends_rules = fixture:env locks port").tests("""
        @pytest.fixture(scope="session", autouse=True)
        def env(): probe.note("life", "up")
        def test_a(): pass
        @depends("test_a")
        def test_b(): pass
    """)
    assert life(project.run("-n2").expect(passed="a b")) == ["up"]
