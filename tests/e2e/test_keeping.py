"""The debugging loop: pending cleanups that outlast anything, and services that outlive pytest."""

import json
import os
import signal

import pytest
from lib.probe import wait_until

SERVER = """
    def test_start{n}(handoff):
        handoff["server"] = f"server{n}-{{os.urandom(4).hex()}}"
        os.mkdir(handoff["server"])
    @depends("test_start{n}")
    def test_use{n}(handoff):
        assert os.path.exists(handoff["server"])
        if "HANG" in os.environ: probe.meet("hanging", "go on")
    @depends(cleans_up="test_start{n}")
    def test_stop{n}(handoff):
        assert "BREAK" not in os.environ
        os.rmdir(handoff["server"])
"""
KEEP, CLEANUP = "--depends-keep", "--depends-cleanup"


def servers(project):
    return sorted(path.name for path in project.root.glob("server*"))


@pytest.fixture
def served(project):
    return project.tests(SERVER.format(n=""))


def test_a_pending_cleanup_outlasts_a_kill(served):
    process = served.start(KEEP, env={"HANG": "1"})
    served.wait_for("hanging")
    process.kill()
    served.finish(process)
    served.run(CLEANUP).expect(passed="stop")
    assert not servers(served)
    served.run(CLEANUP).expect().has("no cleanup is pending")


def test_a_pending_cleanup_outlasts_a_failed_cleanup_and_renames(served):
    served.run(KEEP).expect(passed="start use")
    served.run(CLEANUP, env={"BREAK": "1"}).expect(1, failed="stop").has("still pending; deleting")
    served.tests(SERVER.format(n="").replace("test_stop", "test_halt")).run(CLEANUP).expect(passed="halt")
    served.run(KEEP)
    served.tests(SERVER.format(n="").replace("test_stop", "test_halt").replace("test_start", "test_boot"))
    served.run(CLEANUP).expect(passed="halt")
    assert not servers(served)


def test_a_cleanup_that_is_not_found_is_given_up_by_hand(served):
    served.run(KEEP)
    run = (
        served.tests("def test_other(): pass")
        .run(CLEANUP)
        .expect(1)
        .has("was not found, and is still pending")
    )
    os.unlink(run.output.partition("deleting ")[2].partition(" gives it up")[0])
    served.run().expect(passed="other").lacks("pending")


def test_two_runs_at_once_each_keep_their_cleanups(served):
    served.write("test_y.py", SERVER.format(n=2))
    process = served.start(KEEP, "test_x.py", env={"HANG": "1"})
    served.wait_for("hanging")
    served.run(KEEP)
    served.signal("go on")
    served.finish(process)
    assert len(servers(served)) == 3
    assert served.run(CLEANUP).code == 0 and not servers(served)


def test_a_setup_that_runs_again_has_its_cleanup_run_first(both):
    both.tests(SERVER.format(n="")).run(KEEP)
    first = servers(both)
    assert both.run(KEEP).has("first running what is pending").order == ["stop", "start", "use"]
    assert len(servers(both)) == 1 and servers(both) != first
    both.run(KEEP, "-kuse").expect(passed="use")
    kept = servers(both)
    assert both.run().has("cleanups are pending").order == ["start", "use", "stop"] and servers(both) == kept
    assert both.run(KEEP, "-kuse").order == ["stop", "start", "use"]


def test_collecting_deselects_nothing_and_a_cache_that_cannot_be_written_is_named(served):
    assert "test_x.py::test_stop" in served.collected(KEEP)
    served.write("file", "text").run(KEEP, "-o", "cache_dir=file/cache").usage_error("cache_dir=FOLDER")


def test_what_release_0_2_has_left_is_cleaned_up(served):
    (served.root / "server-old").mkdir()
    entry = {"id": "test_x.py::test_start", "verdict": "passed", "cause": None, "reason": "", "worker": ""}
    entry |= {"start": 0, "end": 1, "batch": 1, "stage": "", "cleaned_up": False, "run": "r"}
    entry |= {"replaces": [], "outlives": [], "handoff": {"server": "server-old"}}
    lists = "workers tests joins problems files ties cycles faults shards resumed findings jobs".split()
    record = {"format": "pytest-xdepends-run", "version": 2, "run": "", "started": "", "earlier": [entry]}
    record |= {"slots": {}, "outcomes": {}, "capacity": 0, "shard": None, **{name: [] for name in lists}}
    record |= {"strict_batches": False, "is_partial": False, "is_planned": True}
    served.write(".pytest_cache/d/xdepends/kept.json", json.dumps(record))
    served.write(".pytest_cache/v/xdepends/owed", '["test_x.py::test_stop"]')
    assert served.run(KEEP, "-kuse").has("not known which code").order == ["stop", "start", "use"]
    assert "server-old" not in servers(served)
    served.run(CLEANUP).expect(passed="stop")
    assert not servers(served)


DATABASE = """
    from pytest_xdepends import shared_fixture
    @shared_fixture(keep={keep})
    def db(tmp_path_factory):
        probe.note("life", "up")
        assert "BREAK" not in os.environ, "no disk"
        yield {{"folder": str(tmp_path_factory.mktemp("db")), "pid": os.getpid()}}
        probe.note("life", "down")
    @shared_fixture(keep={keep}, eager=True)
    def web(db): probe.note("life", "web up"); yield db; probe.note("life", "web down")
    def test_migrate(db): open(db["folder"] + "/schema", "w").close()
    @depends("test_migrate")
    def test_between(): pass
    @depends("test_between")
    def test_query(web): open(web["folder"] + "/schema").close(); probe.note("pid", web["pid"])
    @depends("test_between")
    def test_offline(): pass
"""


def life(run):
    return [event for event, _ in run.notes("life")]


@pytest.mark.parametrize("how", [[KEEP], ["--depends-resume=r.json"]])
def test_a_result_is_not_reused_if_its_service_has_gone(both, how):
    both.tests(DATABASE.format(keep=False)).run(KEEP, "-kquery", "--depends-save=r.json")
    both.run(*how, "-koffline").expect(passed="offline")
    both.run(*how, "-kquery").expect(passed="migrate between query")


@pytest.fixture
def kept(both):
    yield both.tests(DATABASE.format(keep=True))
    both.run(CLEANUP)


def test_a_kept_service_serves_the_next_runs(kept):
    assert life(kept.run(KEEP, "-kquery").expect(passed="migrate between query")) == ["up", "web up"]
    assert life(kept.run(KEEP, "-kquery").expect(passed="query")) == []
    folders = (kept.root / ".pytest_cache/d/xdepends/keepers").glob("*/")
    assert os.name != "posix" or {one.stat().st_mode & 0o777 for one in folders if one.is_dir()} == {0o700}
    ordinary = kept.run("-kquery").has(
        "kept shared fixtures are up; --depends-cleanup tears them down: db, web"
    )
    assert life(ordinary) == ["up", "web up", "web down", "down"]
    assert life(kept.run(CLEANUP).expect().lacks("are up")) == ["web down", "down"]


def test_a_kept_service_that_has_died_is_set_up_again(kept):
    kept.run(KEEP, "-kmigrate", env={"BREAK": "1"}).expect(1, error="migrate").has("no disk")
    ((pid, _),) = kept.run(KEEP, "-kquery").notes("pid")
    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    wait_until(lambda: "down: web" in kept.run("--co", "-n0").output, "the keeper to die")
    run = kept.run(KEEP, "-kquery").expect(passed="migrate between query")
    assert life(run) == ["web down", "up", "web up"]
