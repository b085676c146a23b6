"""Retries, shared fixtures, locks and merged jobs on the page, and the page in a reader's hands."""

import json
import shlex

from playwright.sync_api import expect

RETRIED = """
    @depends(steps=True, retries=2, lock="till")
    class TestOrder:
        def test_place(self): pass
        def test_pay(self): assert not probe.first_time("pay"), "card declined"
"""


def find(tab, text):
    tab.locator("#search").fill(text)
    return tab.locator("#found .test")


def listed(tab, title):
    return tab.locator(f"#details [data-key='{title}'] .test").evaluate_all(
        "all => all.map(one => one.title)"
    )


def test_a_retry_and_the_holder_of_a_lock(tab, both, visit):
    visit(both.tests(RETRIED))
    expect(tab.locator("#counts button")).to_have_text(["↻1 flaky", "✓1 passed"])
    expect(tab.locator("#traits button")).to_have_text(["2 retried", "2 lock holders"])
    expect(tab.locator("#causes")).to_contain_text("card declined")
    expect(tab.locator("#causes")).not_to_contain_text("Nothing failed")
    titles = tab.locator(".lane:not(.path, .lock) .slice").evaluate_all("all => all.map(one => one.title)")
    assert [title.split("::")[-1].split(",")[0].split() for title in titles] == [
        ["test_place", "passed"],
        ["test_pay", "failed"],
        ["test_place", "passed"],
        ["test_pay", "flaky"],
    ]
    expect(tab.locator(".lane.lock > b")).to_have_text("lock till")
    expect(find(tab, "retried")).to_have_count(2)
    expect(find(tab, "lock till")).to_have_count(2)
    find(tab, "flaky").click()
    expect(tab.locator(".facts")).to_contain_text("till (held across 2 tests)")


def test_a_merged_page_keeps_the_replaced_failure_and_drops_the_gap(tab, project):
    project.tests("def test_a(): assert os.path.exists('mended'), 'first try'\ndef test_b(): pass")
    project.run("-ktest_a", "--depends-save=jobs/first.json")
    project.write("mended", "").run(
        "-ktest_a", "--depends-retry=jobs/first.json", "--depends-save=jobs/retry.json"
    )
    first = project.json("jobs/first.json")
    project.write("jobs/first.json", json.dumps({**first, "started": "2020-01-01T00:00:00+00:00"}))
    project.report("jobs", "--html=page.html")
    tab.goto((project.root / "page.html").as_uri())
    expect(tab.locator("#counts button")).to_have_text(["↻1 flaky", "?1 in no job"])
    expect(tab.locator("#causes")).to_contain_text("first try")
    failed, passed = tab.evaluate("tests[0].executions.map((one) => [one.verdict, one.start, one.end])")
    assert (failed[0], passed[0]) == ("failed", "flaky")
    assert abs(passed[1] - failed[2]) < 1e-3
    expect(tab.locator(".slice.failed")).to_have_count(1)
    expect(find(tab, "in no job")).to_contain_text("test_b")


def test_a_broken_shared_fixture_is_one_cause_with_its_users(tab, both, visit):
    both.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def server(): raise OSError("port taken")
        @pytest.mark.parametrize("n", range(3))
        def test_use(server, n): pass
    """)
    visit(both)
    expect(tab.locator(".cause")).to_have_count(1)
    expect(tab.locator(".cause summary")).to_have_text("Blocked 3 tests")
    visit(both, "--depends-plan")
    expect(tab.locator("#traits button")).to_have_text(["1 shared fixture"])
    find(tab, "server").first.click()
    assert listed(tab, "Used by") == [f"test_x.py::test_use[{n}]" for n in range(3)]


def test_a_failure_shows_its_surroundings_and_how_to_explain_it(tab, project, visit):
    project.tests("""
        @depends(same_worker=True, after="test_before")
        @pytest.mark.parametrize("text", ["it's"])
        def test_victim(text): probe.meet("victim", "beside"); raise OSError("\\x1b[31mred\\x1b[0m")
        def test_before(): pass
        @depends(isolated=True)
        def test_beside(): probe.meet("beside", "victim"); probe.wait_for("over")
        @depends(after="test_victim")
        def test_last(): probe.signal("over")
    """)
    visit(project, "-n2")
    expect(tab.locator("#traits button")).to_have_text(["1 isolated"])
    tab.locator(".cause > .test").click()
    assert listed(tab, "Ran before it in its process:") == ["test_x.py::test_before"]
    assert listed(tab, "Ran beside it:") == ["test_x.py::test_beside"]
    expect(tab.locator("#details .reason")).to_have_text("OSError: red")
    command = tab.locator("#details code").inner_text()
    assert shlex.split(command) == ["pytest", "--depends-explain=test_x.py::test_victim[it's]"]


def test_seven_root_causes_are_all_in_sight(tab, project, visit):
    tab.set_viewport_size({"width": 1280, "height": 800})
    project.tests("""
        @pytest.mark.parametrize("n", range(7))
        def test_a(n): raise OSError("a long message " * 30)
        @depends("test_a")
        def test_b(): pass
    """)
    visit(project)
    expect(tab.locator("#causes h2")).to_have_text("Root causes: 7")
    expect(tab.locator(".cause").nth(6)).to_be_in_viewport(ratio=1)


def test_a_plan_blocks_a_cycles_dependent_and_tells_stages_apart(tab, project, visit):
    stages = [f"tests/integration/of/the/whole/shop/{name}" for name in ("smoke", "api")]
    for stage in stages:
        project.write(f"{stage}/test_{stage[-3:]}.py", "def test_staged(): pass")
    project.ini(f"depends_stages = {' '.join(stages)}").tests("""
        @depends("test_b")
        def test_a(): pass
        @depends("test_a")
        def test_b(): pass
        @depends("test_b")
        def test_c(): pass
    """)
    visit(project, "--depends-plan")
    expect(tab.locator("#counts button")).to_have_text(["!1 collection error", "⊘3 blocked", "○2 planned"])
    expect(tab.locator(".cause .tests .test")).to_contain_text(["test_b", "test_c"])
    expect(tab.locator(".cause .tests .test")).to_have_count(2)
    expect(tab.locator(".stage-start em")).to_contain_text(["smoke", "api"])
    expect(tab.locator(".column span").first).to_contain_text("3 tests · 1 in ")


def test_the_browsers_keys_the_focus_and_a_long_filter(tab, project, visit):
    tab.set_viewport_size({"width": 1280, "height": 500})
    project.tests("""
        def test_first(): pass
        @depends("test_first")
        def test_with_a_very_long_name_that_would_wrap_in_the_chip(): raise OSError("line\\n" * 30)
        @depends("test_with_*")
        def test_last(): pass
    """)
    visit(project)
    is_cancelled = (
        """(pane, key) => !pane.dispatchEvent(new KeyboardEvent("keydown", {cancelable: true, ...key}))"""
    )
    for pane in ("#graph", "#timeline"):
        assert tab.locator(pane).evaluate(is_cancelled, {"key": "ArrowLeft"})
        assert not tab.locator(pane).evaluate(is_cancelled, {"key": "ArrowLeft", "altKey": True})
        assert not tab.locator(pane).evaluate(is_cancelled, {"key": "+", "ctrlKey": True})
    find(tab, "test_last").click()
    tab.locator("#details [data-key='Needs'] .test").focus()
    tab.keyboard.press("Enter")
    expect(tab.locator("#details :focus")).to_be_in_viewport()
    find(tab, "test_x.py::test_with_a_very_long_name_that_would_wrap_in_the_chip")
    assert tab.locator("#filter").bounding_box()["height"] < 30


def test_a_live_page_keeps_selected_text_and_slow_clicks(tab, project):
    project.tests("def test_a(): raise OSError('copy me')\ndef test_b(): probe.meet('b', 'go')")
    process = project.start("--depends-html=page.html", "--depends-live")

    def two_ticks():
        tab.evaluate("""() => new Promise((done) => {
            const [real, ticks] = [xdependsLive, []];
            xdependsLive = (...all) => { real(...all); if (ticks.push(1) === 2) done(); };
        })""")

    try:
        project.wait_for("b")
        tab.goto((project.root / "page.html").as_uri())
        tab.locator(".node.failed").hover()
        tab.mouse.down()
        two_ticks()
        tab.mouse.up()
        tab.locator("#details .reason").evaluate("one => getSelection().selectAllChildren(one)")
        two_ticks()
        assert tab.evaluate("String(getSelection())") == "OSError: copy me"
    finally:
        project.signal("go")
        project.finish(process)
