"""One verdict from many jobs: `xdepends report`, retries and the Markdown summary."""

import json
import shutil
from pathlib import Path

import pytest

SUITE = """
    def test_build(handoff): handoff["token"] = "hunter" + "2"
    @depends("test_build")
    @pytest.mark.parametrize("n", range(4))
    def test_deploy(n): assert n or not os.path.exists("broken"), "no route"
    @depends("test_deploy", per="n")
    @pytest.mark.parametrize("n", range(4))
    def test_check(n, handoff): assert handoff["token"]
    def test_skips(): pytest.skip()
"""


def shards(project, *args, total=2):
    return [
        project.run(f"--depends-shard={k}/{total}", f"--depends-save=records/{k}/run.json", *args)
        for k in range(1, total + 1)
    ]


def test_shards_and_a_retry_give_one_verdict(both):
    both.tests(SUITE).write("broken", "")
    retry = [
        (f"--depends-shard={k}/2", f"--depends-retry=records/{k}.json", f"--depends-save=records/{k}.json")
        for k in (1, 2)
    ]
    first = [both.run(*args).has("first attempt") for args in retry]
    both.write("records/coverage.json", "{}").report("records").expect(1).has(
        "10 tests in 2 jobs: 1 failed, 1 blocked, 7 passed, 1 skipped",
        "test_x.py::test_deploy[0] (failed): AssertionError: no route\n"
        "  blocked 1 test: test_x.py::test_check[0]",
    )
    shutil.copytree(both.root / "records", both.root / "old")
    (both.root / "broken").unlink()
    for args, run in zip(retry, first, strict=True):
        skipped = "skips" if "skips" in run.outcomes else ""
        both.run(*args).expect(passed="deploy[0] check[0]" if run.code else "", skipped=skipped)
    outputs = [
        f"--{kind}=out/{name}"
        for kind, name in [
            ("html", "p.html"),
            ("markdown", "s.md"),
            ("graph", "g.dot"),
            ("trace", "t.json"),
            ("save", "all.json"),
        ]
    ]
    both.report("*/[12].json", *outputs).expect(0).has("1 flaky, 8 passed, 1 skipped")
    assert not any("hunter2" in both.read(f"out/{name}") for name in ("p.html", "s.md", "g.dot", "t.json"))
    assert both.read("out/g.dot").count("->") == 8
    both.report("out/all.json").expect(0).has("1 flaky, 8 passed, 1 skipped")
    both.run("-kcheck", "--depends-resume=out/all.json", "--depends-durations=out/all.json").has("4 passed")


def test_a_missing_shard_and_shards_that_do_not_fit(project):
    shards(project.tests(SUITE), total=3)
    project.report("records/1", "records/3").expect(1).has("shard 2/3 is missing")
    project.run("--depends-shard=2/3", "-k", "not skips", "--depends-save=records/2/run.json")
    project.report("records").expect(1).has("cut from different suites, selections or durations").lacks(
        "missing"
    )


def test_tests_that_were_left_unrun(both):
    both.tests(
        "def test_a(): assert os.path.exists('fixed')\n@depends(after='test_a')\ndef test_b(): pass"
    ).run("-x", "--depends-save=1.json")
    both.write("fixed", "").run("-ktest_a", "--depends-resume=1.json", "--depends-save=2.json")
    both.report("1.json", "2.json").expect(1).has("1 test not run: test_x.py::test_b")
    both.run("--depends-retry=2.json", "--depends-save=3.json").expect(passed="b")
    both.report("*.json").expect(0)


@pytest.mark.parametrize("name", ["absent.json", "cut.json", "empty", "no-*.json", "other.json"])
def test_a_file_that_is_no_use(project, name):
    project.write("cut.json", '{"format": "pytest-xd').write("other.json", "[]").write("empty/notes.txt", "")
    run = project.report(name).expect(2).has(name)
    assert run.output.count("\n") == 1


def test_format_1_opens_in_report(project):
    version_1 = Path(__file__).parents[1] / "data" / "record-v1.json"
    project.report(version_1, "--html=p.html").expect(0).has("3 tests in 1 job: 3 passed")
    broken = {
        **json.loads(version_1.read_bytes()),
        "problems": ["Collection error: test_y.py: ImportError: gone"],
    }
    project.write("old.json", json.dumps(broken)).report("old.json").expect(1).has(
        "test_y.py (failed to import): ImportError"
    )


def test_a_closing_test_is_named_and_the_advice_works(project):
    project.ini("depends_stages = test_a.py test_x.py test_z.py")
    project.write(
        "test_a.py", "def test_start(): pass\n@depends(cleans_up='test_start')\ndef test_stop(): pass"
    )
    project.tests(
        "@depends('test_a.py')\ndef test_served(): pass\n@pytest.mark.parametrize('n', range(20))\n"
        "def test_n(n): pass"
    )
    project.write("test_z.py", "@depends(on='.')\ndef test_closing(): pass")
    for run in shards(project):
        run.has(
            "uneven, because test_z.py::test_closing needs",
            "--deselect=test_z.py::test_closing",
            "--depends-resume=records",
        )
    assert all(
        len(run.order) > 9
        for run in shards(project, "--deselect=test_z.py::test_closing")
        if run.lacks("uneven")
    )
    project.run(
        "test_z.py::test_closing", "--depends-resume=records", "--depends-save=records/last.json"
    ).expect(passed="start served closing stop")
    project.report("records").expect(0).has("24 passed")


def test_the_last_job_gets_all_that_deselecting_a_closing_test_leaves_out(project):
    project.tests("""
        @pytest.mark.parametrize("n", range(20))
        def test_n(n): pass
        def test_end_to_end(): pass
        @depends("test_end_to_end")
        def test_receipt(): pass
        @depends("test_n")
        def test_end(): pass
    """)
    last_job = (
        "pytest test_x.py::test_end test_x.py::test_end_to_end test_x.py::test_receipt --depends-resume"
    )
    project.run("--depends-shard=1/2", "--depends-plan").has(last_job)


def test_markdown_is_appended_and_stays_small_and_text(project):
    project.write("s.md", "before\n").tests("""
        @pytest.mark.parametrize("n", ["<img src=x> `a` | **b**", *range(300)])
        def test_a(n): raise OSError("```\\n<b>" + "x" * 5000)
        @depends("test_a", per="n")
        @pytest.mark.parametrize("n", ["<img src=x> `a` | **b**", *range(300)])
        def test_b(n): pass
    """)
    project.run("--depends-markdown=s.md", "--tb=no")
    text = project.read("s.md")
    assert text.startswith("before\n") and len(text) < 100_000
    expected = [
        "301 failed, 301 blocked",
        "**`` test_x.py::test_a[<img src=x> `a` | **b**] (failed) ``** blocked 1 test",
        "````text\nOSError: ```\n<b>",
        "281 more",
        "```mermaid\nflowchart LR",
        "limited by",
    ]
    assert [part for part in expected if part not in text] == []


def test_a_retry_repeats_cleaned_up_work_and_is_red_if_it_cannot(both):
    both.tests("""
        def test_start(): pass
        @depends("test_start")
        def test_seed(): pass
        @depends("test_seed")
        def test_use(): assert os.path.exists("mended")
        @depends(cleans_up="test_start")
        def test_stop(): pass
    """)
    retry = "--depends-retry=run.json", "--depends-save=run.json"
    both.run("-kuse or seed", *retry).expect(1, passed="start seed stop", failed="use")
    both.write("mended", "").run("-knot start", *retry).expect(1, skipped="seed use").has(
        "has not passed since"
    )
    both.run("-kuse or seed", *retry).expect(passed="start seed use stop")


STAGED = """
    import pytest_xdepends
    @pytest_xdepends.shared_fixture
    def server():
        probe.note("up")
        yield "url"
        probe.note("down")
    def test_optional(): pytest.skip()
    @depends(steps=True, retries=1)
    @pytest.mark.parametrize("tenant", "ab")
    class TestOrder:
        def test_place(self, server, handoff, tenant): handoff["order"] = tenant
        @depends(lock="till")
        def test_pay(self, lock_slots, tenant):
            assert not probe.first_time(tenant) and lock_slots == {"till": 0}
    @depends(on=["TestOrder", "test_optional"], allow_skipped=True)
    def test_report(server, handoff): assert sorted(handoff.all("order").values()) == ["a", "b"]
"""


def test_shared_fixtures_retries_and_slots_in_shards_and_after_a_resume(both):
    runs = shards(both.tests(STAGED), "--deselect=test_x.py::test_report")
    for run in runs:
        assert (run.code, len(run.notes("up")), len(run.notes("down"))) == (0, 1, 1), run
        run.has("1 flaky test")
    # The report needs the shared fixture again, so the results that were made with another instance are void.
    last = both.run("-ktest_report", "--depends-resume=records").has("5 passed, 1 skipped")
    assert (len(last.notes("up")), len(last.notes("down"))) == (1, 1)
