"""Outputs destroy nothing, leak nothing, and hold enough to debug from."""

import os
import signal
import sys
from xml.etree import ElementTree

import pytest

OUTPUTS = {"save": "r.json", "html": "p.html", "graph": "g.mmd", "trace": "t.json", "markdown": "s.md"}
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links and SIGTERM")


def all_outputs(folder="out"):
    return [f"--depends-{kind}={folder}/{name}" for kind, name in OUTPUTS.items()]


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_output_leaves_a_file_of_another_kind_alone(project, kind):
    name = "own.mmd" if kind == "graph" else "test_a.py"
    before = project.write(name, "def test_a(): pass").tests("def test_x(): pass").read(name)
    project.run(f"--depends-{kind}", name, "test_x.py").usage_error(name, "no earlier output")
    assert project.read(name) == before


def test_each_output_replaces_its_own_kind_and_no_record(project):
    project.tests("def test_a(): assert 0").write("out/r.json", "")
    more = ["--junitxml=out/j.xml", "--durations=out/d.json", "--save=out/m.json", "--graph=out/g.dot"]
    for _ in range(2):
        project.run(*all_outputs()).expect(1, failed="a")
        assert project.report("out/r.json", *more).code == 1
    before = project.run("--depends-save=out/other.json") and project.read("out/r.json")
    for option in ("--html", "--markdown", "--junitxml", "--durations", "--save"):
        assert project.report(option, "out/r.json", "out/other.json").has("will not").code == 2
    assert project.read("out/r.json") == before


@POSIX
def test_links_and_modes_are_kept(project):
    project.tests("def test_a(): pass").write("real.html", "").write("real.json", "")
    (project.root / "real.html").chmod(0o600)
    (project.root / "p.html").symlink_to("real.html")
    os.link(project.root / "real.json", project.root / "t.json")
    project.run("--depends-html=p.html", "--depends-trace=t.json")
    assert (project.root / "p.html").is_symlink() and "<html" in project.read("real.html")
    assert (project.root / "real.html").stat().st_mode & 0o777 == 0o600 and project.read("real.json")


LEAKY = """
    import logging
    from pytest_xdepends import shared_fixture
    def secret(): return "hunt" + "er2"
    def token(): return "t0ken-" + "abcdefghij"
    def test_login(handoff): handoff["auth"] = {"password": secret(), "id": 4200 + 42}
    @shared_fixture
    def keys(): os.environ["KEY"] = token()[::-1]; return token()
    @shared_fixture(on="test_login")
    def raises(handoff): raise RuntimeError(f"bad {handoff['auth']}")
    @shared_fixture(on="test_login")
    def skips(handoff): pytest.skip(f"no {handoff['auth']}")
    @shared_fixture
    def stops(keys):
        yield
        raise RuntimeError(f"cannot stop {keys}")
    @shared_fixture(eager=True)
    def eager(keys): raise RuntimeError(keys)
    @pytest.fixture
    def wrapped(keys): return {"headers": keys}
    @pytest.fixture(scope="module")
    def module():
        yield
        raise OSError(secret())
    @pytest.mark.parametrize("n", "xy")
    def test_raises(raises, n): pass
    def test_skips(skips): pass
    def test_stops(stops, module): pass
    @pytest.mark.skip
    def test_eager(eager): pass
    def test_wrapped(wrapped): assert not wrapped
    def test_environment(keys): assert os.environ["KEY"] == ""
    def test_stranger(record_property):
        print(secret()); logging.error(token()); record_property("p", secret())
        raise RuntimeError(f"503 for /items/{4200 + 42}")
    @depends("test_login", retries=1)
    def test_flaky(handoff): assert not probe.first_time("flaky"), handoff["auth"]
    @depends("test_login")
    def test_xfails(handoff): pytest.xfail(str(handoff["auth"]))
    @depends("test_xfails")
    def test_blocked(): pass
"""


def test_no_value_reaches_any_file_whatever_fails(both):
    both.tests(LEAKY).run(*all_outputs(), "--showlocals")
    both.report("out/r.json", "--junitxml=out/j.xml", "--html=out/m.html", "--durations=out/d.json")
    record = both.json("out/r.json")
    assert record["tests"][0].pop("handoff") == {"auth": {"password": "hunter2", "id": 4242}}
    texts = {path.name: path.read_text("utf-8") for path in (both.root / "out").iterdir()} | {
        "r.json": str(record)
    }
    for secret in ("hunter2", "abcdefghij", "jihgfedcba", "items/4242"):
        assert [name for name, text in texts.items() if secret in text] == []
    for name in ("r.json", "p.html", "s.md", "j.xml"):
        assert "RuntimeError: 503 for /items/***" in texts[name], name


HANDING_ON = """
    def test_login(handoff): handoff["token"] = "s3cret-token"
    @depends("test_login")
    def test_use(handoff): assert handoff["token"] and "BROKEN" not in os.environ
"""


@pytest.mark.parametrize(
    ("args", "env", "is_kept"),
    [([], {}, False), ([], {"BROKEN": "1"}, True), (["-klogin"], {}, True), (["test_x.py"], {}, True)],
)
def test_a_record_keeps_a_value_only_if_a_later_job_could_need_it(project, args, env, is_kept):
    project.tests(HANDING_ON).run("--depends-save=r.json", *args, env=env)
    assert ("s3cret-token" in project.read("r.json")) == is_kept
    later = project.run("--depends-resume=r.json", "-kuse", "--depends-save=later.json")
    later.expect(passed="use" if is_kept else "login use")
    assert ("s3cret-token" in project.read("later.json")) == is_kept


def test_a_file_of_durations_holds_nothing_else_and_balances_shards(project):
    project.tests(HANDING_ON + "    def test_b(): pass\n    def test_c(): pass")
    project.run("--depends-save=r.json", "test_x.py")
    project.write("d.json", '{"test_x.py::test_gone": 1, "test_x.py::test_b": 99}')
    project.report("r.json", "--durations=d.json")
    seconds = project.json("d.json")
    assert list(seconds) == [f"test_x.py::test_{name}" for name in ("b", "c", "login", "use")]
    assert seconds["test_x.py::test_b"] < 99 and len(project.read("d.json").splitlines()) == 6
    project.write(
        ".test_durations", '{"test_x.py::test_b": 50, "test_x.py::test_c": 1, "test_x.py::test_use": 1}'
    )
    shards = [
        project.collected(f"--depends-shard={n}/2", "--depends-durations=.test_durations") for n in "12"
    ]
    assert ["test_x.py::test_b"] in shards


def test_the_merged_junit_is_red_and_has_tracebacks_output_and_properties(both):
    both.tests("""
        def test_a(): pytest.skip()
        @depends("test_a")
        def test_b(): pass
        def test_c(record_property):
            record_property("ticket", 12); print("a" * 9000, "last words")
            assert [1] == [2]
        @depends(retries=1)
        def test_d(): assert not probe.first_time("d")
    """).run("--failed-dependency-action=fail", "--depends-save=r.json")
    both.report("r.json", "--junitxml=j.xml")
    (suite,) = ElementTree.fromstring(both.read("j.xml"))
    _, blocked, failed, flaky = suite
    assert suite.get("failures") == "2" and blocked.find("failure") is not None
    assert "assert [1] == [2]" in failed.findtext("failure") and "test_x.py:8" in failed.findtext("failure")
    assert (
        failed.findtext("system-out").endswith("last words\n") and len(failed.findtext("system-out")) <= 4000
    )
    assert failed.find("properties/property").attrib == {"name": "ticket", "value": "12"}
    assert "def test_d" in flaky.findtext("flakyFailure/stackTrace")


@POSIX
@pytest.mark.parametrize("outputs", [[], all_outputs()], ids=["no outputs", "outputs"])
def test_what_was_running_at_an_interrupt_is_named(project, outputs):
    project.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def db(): probe.meet("db", "never")
        def test_user(db): pass
        def test_stuck(): probe.meet("stuck", "never")
    """)
    process = project.start("-q", "-n2", *outputs)
    project.wait_for("db", "stuck")
    process.send_signal(signal.SIGTERM)
    project.finish(process).has(
        "test_stuck had been running on gw", "the setup of the shared fixture db had been"
    )
    if outputs:
        report = project.report("out/r.json", "--junitxml=out/j.xml")
        report.has("2 interrupted", "fixture db (interrupted)").lacks("not run")
        for name in ("p.html", "g.mmd", "t.json", "s.md", "j.xml"):
            assert "interrupted" in project.read(f"out/{name}"), name


def test_a_shared_fixtures_failure_is_shown_on_it(both):
    both.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def stops():
            yield
            raise OSError("disk is busy")
        @shared_fixture
        def starts(): raise OSError("port is taken")
        def test_a(stops): pass
        def test_b(starts): pass
        @depends(after=["test_a", "test_b"], same_worker=True)
        def test_stranger(): pass
    """).run("--depends-save=r.json")
    record = both.json("r.json")
    assert {one["id"]: (one["verdict"], one["reason"]) for one in record["fixtures"]} == {
        "fixture stops": ("error", "teardown: OSError: disk is busy"),
        "fixture starts": ("error", "OSError: port is taken"),
    }
    assert [one["verdict"] for one in record["tests"]] == ["shared teardown error", "error", "passed"]
    both.report("r.json").has("fixture stops (error): teardown: OSError: disk is busy")


def test_the_summary_is_short(project):
    project.tests("@depends(lock='a')\ndef test_a(): assert 'RED' not in os.environ")
    project.run("-n2", "-v").has("= schedule =", "critical path", "limited by")
    red = project.run("-n2", env={"RED": "1"}).lacks("limited by", "- xdepends -")
    red.once("xdepends: to explain a failure, run: pytest --depends-explain=test_x.py::test_a")
    project.write(  # so that the run is long without a wait
        "conftest.py",
        "from pytest_xdepends.ext.reports import session\nsession.SHORT_RUN = 0",
    )
    assert project.run("-n2").lacks("= schedule =").output.count("xdepends: ") == 2


def test_jobs_whose_clocks_differ_are_merged_in_their_true_order(project):
    project.ini("depends_stages = test_a.py test_x.py").write("test_a.py", "def test_a(): pass")
    project.tests("def test_x(): pass").run("--depends-stage=test_a.py", "--depends-save=1.json")
    project.run("--depends-stage=test_x.py", "--depends-resume=1.json", "--depends-save=2.json")
    project.edit("2.json", f'"started":"{project.json("2.json")["started"][:4]}', '"started":"2001')
    assert project.report("1.json", "2.json", "--save=m.json").code == 0
    first, second = project.json("m.json")["tests"]
    assert first["end"] <= second["start"] and (first["batch"], second["batch"]) == (1, 2)
