"""Saving, resuming and sharding."""

import json
import os
from pathlib import Path

import pytest

from pytest_xdepends.record.format import load

VERSION_1 = Path(__file__).parents[1] / "data" / "record-v1.json"
PIPELINE = """
    def fine(name): assert not os.path.exists(name)
    @pytest.mark.smoke
    def test_migrate(handoff): handoff["schema"] = {"version": 3}; fine("no-migrate")
    @pytest.mark.smoke
    def test_lint(): fine("no-lint")
    @pytest.mark.smoke
    @depends("test_migrate")
    def test_seed(): pass
    @pytest.mark.api
    @depends("test_seed")
    def test_api(handoff): assert handoff["schema"] == {"version": 3}
"""


@pytest.fixture
def pipeline(both):
    return both.tests(PIPELINE).ini("markers =\n  smoke\n  api\ndepends_stages = smoke api")


def test_a_staged_pipeline(pipeline):
    pipeline.run("-msmoke", "--depends-save=out/s.json").expect(passed="migrate lint seed")
    assert os.name != "posix" or (pipeline.root / "out/s.json").stat().st_mode & 0o777 == 0o600
    pipeline.run("-mapi", "--depends-resume=out/s.json", "--depends-save=out/s.json").expect(passed="api")
    record = pipeline.json("out/s.json")
    assert [test["id"] for test in record["tests"]] == ["test_x.py::test_api"]
    assert (record["version"], len(record["earlier"]), os.listdir(pipeline.root / "out")) == (
        4,
        3,
        ["s.json"],
    )
    pipeline.run("-k", "seed or api", "--depends-resume=out/s.json").expect(passed="seed api")


@pytest.mark.parametrize("name", ["migrate", "lint"])
def test_a_recorded_failure_blocks_until_a_resumed_run_passes(pipeline, name):
    pipeline.run("-msmoke", "--depends-save=green.json")
    pipeline.write(f"no-{name}", "").run("-msmoke", "--depends-save=red.json")
    (pipeline.root / f"no-{name}").unlink()
    run = pipeline.run("test_x.py::test_api", "--depends-resume=red.json", "--depends-resume=green.json")
    run.expect(1, skipped="api").has("exit code 1, because")
    assert run.text["api"].startswith(f"blocked by test_x.py::test_{name} (failed): in an earlier run")
    pipeline.run(f"-k{name}", "--depends-resume=red.json", "--depends-save=fixed.json").expect(passed=name)
    run = pipeline.run("-mapi", "--depends-resume=fixed.json", "--depends-resume=red.json")
    run.expect(passed="seed api" if name == "migrate" else "api")


def test_what_left_nothing_behind_runs_again(project):
    project.tests("""
        rows = []
        def test_build(): pass
        @depends("test_build")
        def test_start(handoff): handoff["port"] = 1
        @depends("test_start")
        def test_login(): pass
        @depends(cleans_up="test_start")
        def test_stop(handoff): assert handoff["port"] == 1
        def test_fill(): rows.append(1)
        @depends("test_login", "test_fill")
        def test_use(): assert rows
    """)
    project.run("-k", "not use", "--depends-save=a.json")
    project.run("-kuse", "--depends-resume=a.json").expect(passed="start login fill use stop")
    project.run("-k", "not use and not stop", "--depends-save=b.json")
    project.run("-kuse", "--depends-resume=b.json").expect(passed="fill use")
    project.run("-kstop", "--depends-resume=b.json", "--depends-save=b.json").expect(passed="stop")
    project.run("-klogin", "--depends-resume=b.json").expect(passed="start login stop")


def test_a_record_is_saved_after_x(both):
    both.tests("def test_a(): assert 0\n@depends(after='test_a')\ndef test_b(): pass").run(
        "-x", "--depends-save=s.json"
    )
    assert [test["verdict"] for test in both.json("s.json")["tests"]] == ["failed", "not run"]


def test_a_version_1_record_opens_whole(project):
    record = load(VERSION_1)
    assert [(test.id[11:], test.verdict) for test in record.tests] == [
        ("test_migrate", "passed"),
        ("test_lint", "passed"),
        ("test_seed", "passed"),
    ]
    assert (record.tests[0].handoff, record.edges[2]) == ({"schema": '{"version":3}'}, [(0, "on")])
    project.tests(PIPELINE).run("-mapi", f"--depends-resume={VERSION_1}").expect(passed="api")


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_later_version_opens_whole(project, version):
    """These were written by the releases 0.2.0, 0.3.0 and 0.4.0."""
    path = VERSION_1.with_name(f"record-v{version}.json")
    record = load(path)
    assert [(test.id[11:], test.verdict, test.is_flaky) for test in record.tests] == [
        ("TestOrder::test_place", "passed", False),
        ("TestOrder::test_pay", "passed", True),
        ("test_ship", "failed", False),
        ("test_track", "blocked", False),
    ]
    assert (record.tests[0].handoff, list(record.tests[2].locks)) == ({"order": "7"}, ["van"])
    assert [list(tie.tests) for tie in record.ties] == [[0, 1]]
    run = project.report(path, "--html=p.html", "--trace=t.json", "--junitxml=j.xml", "--save=again.json")
    run.expect(1).has("4 tests in 1 job: 1 failed, 1 blocked, 1 flaky, 1 passed")


def changed(**fields):
    return lambda text: json.dumps({**json.loads(text), **fields})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "cannot use"),
        (lambda text: text[:200], "cut off"),
        (lambda text: "", "cut off"),
        (lambda text: '{"tests": []}', "not a run record"),
        (changed(version=5), "upgrade pytest-xdepends"),
        (changed(tests=[{"id": "x", "verdict": []}]), "'verdict' of 'x'"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.replace('{"version":3}', "[" * 150 + "]" * 150), "nested more than 100"),
    ],
)
def test_an_unusable_record(project, damage, cause):
    if damage:
        project.write("s.json", damage(VERSION_1.read_text()))
    project.tests(PIPELINE).run("--depends-resume=s.json").usage_error("s.json", cause)


def test_a_huge_record_is_refused_unread(project):
    with open(project.root / "s.json", "wb") as file:
        file.truncate(513 * 2**20)
    project.run("--depends-durations=s.json").usage_error("s.json", "512 MiB")
    (project.root / "s.json").unlink()


@pytest.mark.parametrize("option", ["save=test_x.py/s.json", "html=.", "graph=test_x.py/g.dot", "trace=."])
def test_an_unwritable_path_is_reported_first(both, option):
    both.tests("def test_a(): pass").run(f"--depends-{option}").usage_error("cannot write")


def test_shards(both):
    both.tests("""
        def test_migrate(): pass
        @depends(cleans_up="test_migrate")
        def test_drop(): pass
        @depends("test_migrate")
        @pytest.mark.parametrize("n", range(6))
        def test_a(n): pass
        @depends("test_a", per="n")
        @pytest.mark.parametrize("n", range(6))
        def test_b(n): pass
    """)
    runs = [
        both.run(f"--depends-shard={k}/2", env={"PYTHONHASHSEED": str(k)}).has("8 passed") for k in (1, 2)
    ]
    assert set(runs[0].order) & set(runs[1].order) == {"migrate", "drop"}
    assert both.mode or "6 deselected" in runs[0].output
    both.run("--depends-shard=9/9").expect(0).has("shard 9/9 is empty")


def test_durations_from_a_record_balance_shards_and_set_priorities(project):
    project.tests("".join(f"def test_{name}(): pass\n" for name in "abcd")).run("--depends-save=s.json")
    record = project.json("s.json")
    record["tests"][2]["duration"] = 60
    project.write("s.json", json.dumps(record))
    project.run("--depends-shard=1/2", "--depends-durations=s.json").expect(passed="c")
    any_order = "--depends-always", "--depends-worker-order=any"
    assert project.run("-n1", *any_order, "--depends-durations=s.json").order[0] == "c"


SERVED = """
    def test_start(): pytest.skip() if os.path.exists("skip") else None
    @depends("test_start")
    def test_seed(): pass
    @depends("test_seed")
    def test_use(): pass
    @depends(cleans_up="test_start")
    def test_stop(): pass
"""
BOTH_WAYS = ("--depends-resume=s.json", "--depends-save=s.json")


def test_work_on_a_setup_that_was_cleaned_up_is_lost(project):
    project.tests(SERVED).run("-kseed", "--depends-save=s.json").expect(passed="start seed stop")
    run = project.run("-k", "use and not start", "--depends-resume=s.json").expect(skipped="seed use")
    assert "test_start (ruled out by -k" in run.text["use"]
    project.run("-k", "start and not stop", *BOTH_WAYS).expect(passed="start")
    project.run("-kuse", *BOTH_WAYS).expect(passed="seed use")
    project.run("-kuse", *BOTH_WAYS).expect(passed="use")


def test_a_later_skip_replaces_a_pass(project):
    project.tests(SERVED).run("-k", "start and not stop", "--depends-save=s.json")
    project.write("skip", "").run("-k", "start and not stop", *BOTH_WAYS).expect(skipped="start")
    project.run("-k", "seed and not stop", *BOTH_WAYS).expect(skipped="start seed")


def test_a_run_that_only_sets_up_saves_nothing(project):
    project.tests(SERVED).run("--setup-plan", "--depends-save=s.json").expect().has("test_x.py::test_stop")
    assert not (project.root / "s.json").exists()


def test_a_record_of_another_suite_gives_a_warning(project):
    project.write("test_y.py", "def test_a(): pass").run(f"--depends-resume={VERSION_1}").has(
        "no test in the resumed"
    )


@pytest.mark.parametrize(
    "command",
    [
        "--fixtures",
        "--fixtures-per-test",
        "--cache-show",
        "--co",
        "--depends-why=test_a",
    ],
)
def test_a_command_that_runs_no_test_leaves_the_record_alone(project, command):
    project.ini("depends_save = last.json").tests("def test_a(handoff): handoff['k'] = 1").run().expect(
        passed="a"
    )
    saved = project.read("last.json")
    assert (project.run(command).order, project.read("last.json")) == ([], saved)
