"""The summary, the trace and the files' contents. tests/browser has the programs that read them."""

import itertools
from itertools import pairwise

import pytest

from pytest_xdepends.record.format import load_all

SUITE = """
    def test_a(handoff): handoff["token"] = "hunter" + "2"
    @depends("test_a")
    @pytest.mark.parametrize("n", "xy")
    def test_b(n, handoff):
        if probe.worker() != "main": probe.meet(n, "x", "y")
        assert n == "x" or handoff["token"] == "", handoff["token"]
    @depends("test_b")
    def test_c(): pass
"""
FILES = {"graph": "g.dot", "trace": "t.json", "html": "p.html"}


def test_the_trace_and_the_secrecy_of_values(both):
    both.tests(SUITE).run(
        *(f"--depends-{option}=out/{name}" for option, name in FILES.items()), "--depends-live"
    )
    assert sorted(path.name for path in (both.root / "out").iterdir()) == sorted(FILES.values())
    assert not any(b"hunter2" in path.read_bytes() for path in (both.root / "out").iterdir())
    events = both.json("out/t.json")["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert {one["tid"] for one in slices} == tracks and len(tracks) == (2 if both.mode else 1)
    for one, other in pairwise(sorted(slices, key=lambda one: (one["tid"], one["ts"]))):
        assert one["tid"] != other["tid"] or one["ts"] + one["dur"] <= other["ts"]

    def holder(flow):
        (name,) = [
            one["name"]
            for one in slices
            if one["tid"] == flow["tid"] and 0 <= flow["ts"] - one["ts"] < one["dur"]
        ]
        return name[16:]

    flows = {phase: [event for event in events if event["ph"] == phase] for phase in "sf"}
    arrows = [(holder(start), holder(end)) for start, end in zip(flows["s"], flows["f"], strict=True)]
    assert arrows[:2] == [("a", "b[x]"), ("a", "b[y]")] and arrows[2] in [("b[x]", "c"), ("b[y]", "c")]
    assert all(start["ts"] <= end["ts"] for start, end in zip(flows["s"], flows["f"], strict=True))


def test_the_plan_draws_but_neither_saves_nor_colours(both):
    both.tests(SUITE).run(
        "--depends-plan", "--depends-graph=g.mmd", "--depends-html=p.html", "--depends-save=s.json"
    ).expect()
    text = (both.root / "g.mmd").read_text()
    assert 'n0["test_x.py::test_a"]' in text and "n0 --> n1" in text and "class n0 plain" in text
    assert (both.root / "p.html").exists() and not (both.root / "s.json").exists()


def test_v_lists_the_whole_critical_path(project):
    summary = project.tests(SUITE).run("-n2", "-v").output.partition(" schedule ")[2].splitlines()
    assert "critical path" in summary[2]
    assert [line.partition("::")[2][:6] for line in summary[3:5]] == ["test_a", "test_b"]


def test_report_code_is_imported_only_when_asked_for(project):
    project.write(
        "conftest.py",
        """
        import sys
        def pytest_unconfigure():
            probe.note("loaded", [name.split(".")[-1] for name in sys.modules if ".ext.reports." in name])
    """,
    )
    ((loaded, _),) = project.cold().tests(SUITE).run().has("1 failed, 2 passed, 1 skipped").notes("loaded")
    assert loaded == []
    ((loaded, _),) = project.run("--depends-html=p.html").notes("loaded")
    assert "page" in loaded


def test_the_graph_of_a_plan_shows_a_cycle(project):
    project.tests("@depends('test_b')\ndef test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    project.run("--depends-plan", "--depends-graph=g.mmd")
    assert all(edge in project.read("g.mmd") for edge in ("n0 -.->|cycle| n1", "n1 -.->|cycle| n0"))


def test_markdown_is_appended_and_keeps_text_as_text(project):
    project.write("s.md", "earlier step\n").tests("""
        @pytest.mark.parametrize("n", ["`<b>"])
        def test_a(n): raise OSError("```\\n# <img>" + "x" * 5000)
        def test_b(): raise OSError("half a pair: \\ud800")
        @depends("test_a")
        def test_c(): pass
    """)
    project.run("--depends-markdown=s.md", "--depends-html=p.html", "--depends-trace=t.json")
    text = project.read("s.md")
    assert text.startswith("earlier step\n\n## ❌ `project`: 2 failed, 1 blocked\n")
    assert "**`` test_x.py::test_a[`<b>] (failed) ``** blocked 1 test" in text
    assert "````text\nOSError: ```\n# <img>x" in text and "x…x" in text and "half a pair" in text


def test_without_the_terminal(project):
    project.tests("@depends(lock='a')\ndef test_a(): pass")
    assert (
        project.run("-pno:terminal", "--list-dependency-names", "--depends-html=p.html")
        .expect(passed="a")
        .output
        == ""
    )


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


@pytest.mark.parametrize(
    ("mark", "reason"), [("lock='db'", "lock db"), ("alone=True", "alone")], ids=["lock", "alone"]
)
def test_a_real_run_records_its_waits(project, mark, reason):
    project.tests(f"@depends({mark})\n@pytest.mark.parametrize('n', 'xy')\ndef test_a(n): pass")
    project.run("-n2", "-v", "--depends-save=r.json").expect(passed="a[x] a[y]").has("limited by ")
    (record,) = load_all([project.root / "r.json"]).values()
    assert sorted(entry.waited_for for entry in record.tests) == ["", reason]


def test_a_file_that_a_reader_has_open_is_still_written(project):
    project.tests("def test_a(): pass").write("r.json", "")
    with open(project.root / "r.json"):
        project.run("--depends-save=r.json").expect(passed="a")
    assert project.json("r.json")["exit_status"] == 0


def test_a_retry_is_charged_to_the_steps_that_spent_it(both):
    both.tests("""
        @depends(steps=True, retries=1)
        class TestOrder:
            def test_place(self): pass
            def test_pay(self): assert not probe.first_time("pay")
    """)
    both.run("--depends-save=r.json", "--depends-trace=trace.json").has("1 flaky test")
    slices = sorted(
        (one["ts"], one["dur"], one["name"][-3:], one["cat"])
        for one in both.json("trace.json")["traceEvents"]
        if one["ph"] == "X"
    )
    assert [one[2:] for one in slices] == [
        ("ace", "passed"),
        ("pay", "failed"),
        ("ace", "passed"),
        ("pay", "passed"),
    ]
    assert all(one[0] + one[1] <= later[0] for one, later in itertools.pairwise(slices))
    both.report("r.json", "--trace=again.json")
    assert sum(one["ph"] == "X" for one in both.json("again.json")["traceEvents"]) == 4
