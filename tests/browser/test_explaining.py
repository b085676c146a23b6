"""What the page says of a run: its graph, its totals, and what limited its time."""

import re
import signal

import pytest
from playwright.sync_api import expect

from pytest_xdepends.ext.reports.findings import explained
from pytest_xdepends.ext.reports.page import page
from pytest_xdepends.graph.plan import Join, Tie
from pytest_xdepends.record.model import Entry, Record


def ran(name, worker, start, end, verdict="passed", **traits):
    times = {"start": start, "end": end, "duration": end - start}
    return Entry(f"t.py::{name}", verdict, worker=f"gw{worker}", **times, **traits)


@pytest.fixture
def show(tab, tmp_path):
    """Opens the page of a run with made-up times."""

    def show(*tests, joins=(), edges=None, **rest):
        edges = edges or [[] for _ in tests]
        record = Record("", "2026-01-01", ["gw0", "gw1"], tests, joins, edges, capacity=2, **rest)
        (tmp_path / "page.html").write_text(page(explained(record), "made up", "done"), "utf-8")
        tab.goto((tmp_path / "page.html").as_uri())

    return show


def pairs(tab, selector):
    names, values = (tab.locator(f"{selector} {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def idle(tab):
    return tab.locator(".idle").evaluate_all("all => all.map(one => `${one.textContent} | ${one.title}`)")


def test_a_plan_marks_a_cycle(tab, project, visit):
    project.tests("""
        @depends("test_b")
        def test_a(): pass
        @depends("test_a")
        @pytest.mark.parametrize("n", "xy")
        def test_b(n): pass
        def test_c(): pass
    """)
    visit(project, "--depends-plan")
    expect(tab.locator(".node.cycle b")).to_have_text(["test_a", "test_b"])
    expect(tab.locator("#edges .cycle")).to_have_attribute("d", re.compile("^M[^N]+$"))
    expect(tab.locator("#causes")).to_contain_text("dependency cycle")
    expect(tab.locator("#causes")).not_to_contain_text("interrupted")
    expect(tab.locator("#pytest-line")).to_be_hidden()


def test_a_plan_shows_stages_and_cleanups(tab, project, visit):
    project.ini("depends_stages = test_x.py test_y.py").tests("""
        def test_start(): pass
        @depends(cleans_up="test_start")
        def test_stop(): pass
    """).write("test_y.py", "@depends('test_x.py::test_start')\ndef test_use(): pass")
    visit(project, "--depends-plan")
    expect(tab.locator(".stage-start em")).to_have_text(["stage test_x.py", "stage test_y.py"])
    expect(tab.locator(".node.cleanup")).to_contain_text(re.compile("test_stop.*cleanup"))
    lines = "graph.layout.links.filter((link) => link.to.unit?.label === 'test_stop')"
    assert "test_use" in tab.evaluate(f"{lines}.map((link) => link.from.unit?.label)")
    tab.locator(".node.cleanup").click()
    expect(tab.locator("#details")).to_contain_text(re.compile("a cleanup.*Waits for the end of.*test_use"))


def test_both_root_causes_list_a_test_that_needs_both(tab, project, visit):
    project.tests("""
        def test_a(): assert 0
        def test_b(): assert 0
        @depends(on=["test_a", "test_b"])
        def test_c(): pass
    """)
    visit(project)
    tab.locator(".cause summary").last.click()
    expect(tab.locator(".cause details .test")).to_contain_text(["test_c", "test_c"])


def test_a_crashed_worker_and_its_replacement_count_once(tab, project, visit, show):
    project.tests("""
        def test_a(): os._exit(1)
        @depends(after="test_a")
        @pytest.mark.parametrize("n", "xy")
        def test_b(n): probe.meet(n, "x", "y")
    """)
    visit(project, "-n2")
    expect(tab.locator(".lane:not(.axis, .path)")).to_have_count(3)
    expect(tab.locator("#subtitle")).to_contain_text("2 workers")

    crash = ran("b", 1, 0, 2, "failed", reason="worker gw1 crashed")
    show(ran("a", 0, 0, 4), crash, ran("c", 2, 2, 6))
    assert pairs(tab, "#figures")["Lower bound"] == "5 s"
    assert idle(tab) == [
        "nothing left | Idle for 2 s: no test was left for it",
        "crashed | Idle for 4 s: the worker had crashed",
        "starting | Idle for 2 s: the worker was starting",
    ]


def test_a_run_stopped_by_ctrl_c_is_partial(tab, both):
    both.tests("""
        def test_a(): pass
        @depends("test_a")
        def test_b(): probe.meet("b", "never")
        @depends("test_b")
        def test_c(): pass
    """)
    process = both.start("--depends-html=page.html")
    try:
        both.wait_for("b")
        process.send_signal(signal.SIGINT)
    finally:
        both.finish(process)
    tab.goto((both.root / "page.html").as_uri())
    assert list(pairs(tab, "#figures")) == ["Span (partial)", "Critical path (partial)"]
    expect(tab.locator(".path > b")).to_have_text("partial path")
    expect(tab.locator("#findings")).to_contain_text("stopped early")


def test_the_totals_are_matched_to_pytests_last_line(tab, both, visit):
    both.tests("""
        @pytest.fixture
        def leaky():
            yield
            raise OSError
        def test_a(absent): pass
        def test_b(leaky): pass
        @pytest.mark.xfail
        @pytest.mark.parametrize("n", [0, 1])
        def test_c(n): assert n
        @depends("test_a")
        def test_d(): pass
    """)
    last = re.search("= (.*) in ", visit(both).output.splitlines()[-1])[1]
    expect(tab.locator("#counts button")).to_have_text(["!2 errors", "⊘1 blocked", "✓1 passed", "~1 xfailed"])
    expect(tab.locator("#pytest-line")).to_have_text(
        f"pytest's last line: {last}. It counts a blocked test as skipped or failed. It counts an error in a"
        " teardown or in collection on top of the tests. It counts an unexpected pass as xpassed."
    )


def test_a_long_message_is_whole_or_visibly_cut(tab, project, visit):
    project.tests("def test_a(): raise OSError('ab ' * 200 + 'end')\ndef test_b(): raise OSError('c' * 9000)")
    visit(project)
    tab.locator(".node", has_text="test_a").click()
    expect(tab.locator("#details .reason")).to_have_text(f"OSError: {'ab ' * 200}end")
    tab.locator(".node", has_text="test_b").click()
    expect(tab.locator("#details .reason")).to_have_text(re.compile(r"cc \[…\]$"))


def test_the_findings_and_an_idle_stretch(tab, show):
    lock = "<img src=x>"
    show(
        ran("a", 0, 0, 2, locks=[lock]),
        ran("b", 1, 2, 4, locks=[lock], waited_for=f"lock {lock}", waited_on=0),
    )
    expect(tab.locator("#findings p")).to_have_text(
        [re.compile(f"^Limited by the lock {lock}, which has 1 slot. More slots help only if")]
    )
    assert idle(tab)[1] == f"waits: lock {lock} | Idle for 2 s: b waited for the lock {lock}, held by a"
    tab.locator(".idle").last.click()
    assert pairs(tab, ".facts") == {"Locks": lock, "Waited for": f"the lock {lock}, held by a"}
    assert tab.locator("img").count() == 0


def test_a_panel_has_the_locks_the_tie_and_the_stage(tab, show):
    show(
        ran("a", 0, 0, 1, stage="one"),
        ran("b", 1, 1, 2, stage="two", batch=2, waited_for="stage", waited_on=0),
        ran("c", 1, 2, 3, stage="two", batch=2, locks=["constructor", "db"]),
        ran("d", 0, 3, 4, alone=True, waited_for="alone", waited_on=2),
        joins=[Join("stage one", is_checkpoint=True)],
        edges=[[], [(4, "stage")], [(4, "stage")], [], [(0, "stage")]],
        ties=[Tie([1, 2], ["fixture cart"])],
        slots={"db": 2},
    )
    assert idle(tab)[:2] == [
        "waits: alone | Idle for 2 s: d waited for its turn to run alone, after c",
        "waits: stage | Idle for 1 s: b waited for the stage before, which ended with a",
    ]
    tab.locator(".node", has=tab.get_by_text("c", exact=True)).click()
    facts = pairs(tab, ".facts")
    assert [facts[name] for name in ("Stage", "Locks", "Tie")] == [
        "two",
        "constructor, db (2 slots)",
        "2 tests, by fixture cart",
    ]
    expect(tab.locator(".facts")).to_be_in_viewport(ratio=1)


def test_a_merged_page_has_one_graph_and_each_jobs_workers(tab, project):
    project.tests("def test_a(): pass\n@depends('test_a')\ndef test_b(): assert 0")
    first, second = "the-job-of-the-smoke-stage", "the-job-of-the-later-stages"
    project.run("-n2", "-ktest_a", f"--depends-save=jobs/{first}.json")
    project.run("-ktest_b", "--depends-resume=jobs", f"--depends-save=jobs/{second}.json").expect(
        1, failed="b"
    )
    assert project.report("jobs", "--html=page.html").code == 1
    tab.goto((project.root / "page.html").as_uri())
    expect(tab.locator("#subtitle")).to_contain_text("2 tests · 2 jobs")
    lanes = tab.locator(".lane:not(.axis) > b")
    expect(lanes).to_have_text([f"{first}/gw0", f"{first}/gw1", f"{second}/main"])
    assert lanes.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    expect(tab.locator("#findings")).to_contain_text("The longest job")
    tab.locator(".node.failed").click()
    expect(tab.locator(".node.lit b")).to_have_text(["test_a", "test_b"])


def test_a_merged_page_names_a_missing_shard_and_a_file_that_is_still_broken(tab, project):
    project.tests("def test_a(): pass\ndef test_b(): pass").write("test_y.py", "import absent")
    project.run("--continue-on-collection-errors", "--depends-shard=1/2", "--depends-save=jobs/one.json")
    project.run("test_x.py", "--depends-resume=jobs", "--depends-save=jobs/two.json")
    assert project.report("jobs", "--html=page.html").code == 1
    tab.goto((project.root / "page.html").as_uri())
    expect(tab.locator(".cause")).to_contain_text(["shard 2/2 is missing", "test_y.py failed to import"])


def test_a_merged_page_keeps_its_jobs_apart(tab, project):
    project.tests("""
        def test_login(): pass
        @depends("test_login")
        @pytest.mark.parametrize("n", range(2))
        def test_use(n): print("last words"); assert n
    """)
    for shard in "12":
        project.run(f"--depends-shard={shard}/2", f"--depends-save=out/{shard}.json")
    project.report("out", "--html=page.html")
    tab.goto((project.root / "page.html").as_uri())
    expect(tab.locator("#traits")).not_to_contain_text("retried")
    tab.locator("#causes .test").first.click()
    expect(tab.locator("#details pre").first).to_contain_text("assert 0")
    expect(tab.locator("#details")).not_to_contain_text("Ran beside it")
    tab.locator("#details .command").focus()
    tab.keyboard.press("Enter")
    assert "--depends-explain" in tab.evaluate("getSelection().toString()")


def test_a_shared_fixture_stands_before_its_users_and_isolated_tests_share_a_lane(tab, project, visit):
    project.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def db(): pass
        def test_first(): pass
        @depends("test_first")
        def test_user(db): pass
        @depends(isolated=True)
        @pytest.mark.parametrize("n", range(3))
        def test_own(n): pass
    """)
    visit(project)
    assert tab.evaluate("graph.layout.links.some((link) => link.from.unit?.label === 'fixture db')")
    expect(tab.locator(".lane b", has_text="isolated")).to_have_count(1)
    tab.locator(".node", has_text="fixture db").click()
    expect(tab.locator("#details")).not_to_contain_text("Needs")
    tab.set_viewport_size({"width": 390, "height": 800})
    boxes = "[...document.querySelectorAll('.tick')].map((one) => one.getBoundingClientRect())"
    tab.wait_for_function(f"{boxes}.every((box, at, all) => !at || all[at - 1].right <= box.left)")
