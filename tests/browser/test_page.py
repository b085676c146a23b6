import re

from playwright.sync_api import expect

from pytest_xdepends.ext.reports.page import page
from pytest_xdepends.record.model import Entry, Record

SUITE = """
    def test_build(): pass
    def test_loose(): pass
    @depends("test_build")
    @pytest.mark.parametrize("n", "xy")
    def test_deploy(n): assert n == "x", "no route"
    @depends("test_deploy", per="n")
    @pytest.mark.parametrize("n", "xy")
    def test_check(n): pass
"""


def labels(tab, selector):
    return sorted(tab.locator(f"{selector} b").all_inner_texts())


def test_a_failing_run(tab, both, visit):
    visit(both.tests(SUITE))
    expect(tab.locator(".cause")).to_contain_text(
        re.compile(r"deploy\[y\].*no route.*Blocked 1 test.*check\[y\]", re.DOTALL)
    )
    assert tab.locator(".lane:not(.axis) > b").all_inner_texts() == [
        "critical path",
        *(["gw0", "gw1"] if both.mode else ["main"]),
    ]
    assert tab.locator(".path .slice.critical").count() > 0
    assert tab.locator(".node.failed .sign").all_inner_texts() == ["✕", "✕"]  # the fold, and the case in it

    tab.locator(".node", has_text="test_check").click()
    tab.locator(".node.blocked", has_text="[y]").click()
    assert labels(tab, ".node:not(.lit)") == ["[x]", "[x]", "test_loose"]
    expect(tab.locator("#details .reason")).to_have_text("blocked by test_x.py::test_deploy[y] (failed)")


def test_the_keyboard_and_the_theme(tab, project, visit):
    visit(project.tests(SUITE.replace('n == "x"', "n")))
    expect(tab.locator("#causes")).to_contain_text("Nothing failed")
    tab.keyboard.press("/")
    tab.keyboard.type("CHECK[x")
    expect(tab.locator("#found .test")).to_have_count(1)
    tab.keyboard.press("Enter")
    expect(tab.locator("#details .name")).to_have_text("test_x.py::test_check[x]")
    tab.locator("#graph").focus()
    for key in ("Escape", "Escape", "ArrowLeft", "Enter", "ArrowDown", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#details .name")).to_have_text("test_x.py::test_deploy[x]")
    tab.locator("#timeline").press("ArrowRight")
    expect(tab.locator("#details .name")).to_have_text("test_x.py::test_deploy[y]")

    def background():
        return tab.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    tab.emulate_media(color_scheme="dark")
    assert background() != light
    tab.locator("#theme").press("Enter")
    assert background() == light


def test_names_and_reasons_stay_text(tab, odd, odd_ids, visit):
    visit(odd)
    tab.locator("#search").fill("test_a")
    titles = tab.locator("#found .test").evaluate_all("all => all.map(one => one.title)")
    assert titles == [f"test_x.py::test_a[{text}]" for text in odd_ids]
    expect(tab.locator(".cause .reason")).to_have_text(f"OSError: {odd_ids[0]}")
    assert tab.locator("img").count() == 0


def test_a_plan_with_few_crossings(tab, project, visit):
    heads = "".join(f"def test_a{n}(): pass\n" for n in range(4))
    visit(
        project.tests(
            heads + "".join(f"@depends('test_a{3 - n}')\ndef test_b{n}(): pass\n" for n in range(4))
        ),
        "--depends-plan",
    )
    expect(tab.locator("#timeline")).to_be_hidden()
    top = {box.inner_text()[5:]: box.bounding_box()["y"] for box in tab.locator(".node b").all()}
    assert all(top[f"a{3 - n}"] == top[f"b{n}"] for n in range(4))


def test_what_went_wrong_outside_the_tests(tab, both, visit):
    visit(both.tests("@depends('test_a')\ndef test_a(): pass").write("test_y.py", "import absent"))
    expect(tab.locator("#causes")).to_contain_text(re.compile("No module named.*dependency cycle", re.DOTALL))
    expect(tab.locator("#causes")).not_to_contain_text("Nothing failed")


def test_an_empty_run(tab, project, visit):
    visit(project)
    expect(tab.locator("#subtitle")).to_contain_text("0 tests")


def test_a_big_run_puts_little_into_the_document(tab, tmp_path):
    wide = [
        Entry(f"d{n % 30}/f{n % 300}.py::t{n}", "passed", worker=f"gw{n % 8}", start=n, end=n + 8)
        for n in range(5000)
    ]
    deep = [Entry(f"deep.py::t{n}", "blocked", batch=n + 2) for n in range(5000)]
    edges = [[] for _ in wide] + [[(4999 + n, "on")] for n in range(5000)]
    (tmp_path / "page.html").write_text(
        page(Record("", "2026-01-01", [], wide + deep, [], edges), "big", "done"), "utf-8"
    )
    tab.goto((tmp_path / "page.html").as_uri())
    assert tab.locator(".node").count() < 100 and tab.locator("*").count() < 5000
    tab.locator("#search").fill("deep.py::t4999")
    tab.keyboard.press("Enter")
    expect(tab.locator(".node.selected")).to_be_in_viewport()


def test_long_names_with_a_common_start_can_be_told_apart(tab, project, visit):
    ends = ["card", "voucher", "voucher_and_a_card", "voucher_and_a_cheque", "1", "2"]
    names = [f"test_{who}_can_check_out_with_a_{end}" for who in ("the_customer", "a_guest") for end in ends]
    visit(project.tests("".join(f"def {name}(): pass\n" for name in names)))
    boxes = tab.locator(".node b").all_inner_texts()
    assert len({text[:17] for text in boxes}) == len(names), boxes  # what fits of each


def test_enter_goes_to_the_exact_id(tab, project, visit):
    visit(project.tests("def test_ab(): pass\ndef test_A(): pass\ndef test_a(): pass"))
    for typed in ("test_x.py::test_a", "test_a"):
        tab.locator("#search").fill(typed)
        tab.keyboard.press("Enter")
        expect(tab.locator("#details .name")).to_have_text("test_x.py::test_a")


def test_a_filter_stays_in_sight(tab, project, visit):
    visit(project.tests(SUITE))
    tab.locator("#search").fill("check")
    tab.locator("#counts > .blocked").click()
    tab.locator(".node", has_text="test_loose").click()
    expect(tab.locator("#filter")).to_have_text("Filter: “check”, blocked ✕")
    expect(tab.locator("#filter")).to_be_in_viewport()
    tab.locator("#filter").click()
    expect(tab.locator("#filter, #found").locator("visible=true")).to_have_count(0)
    expect(tab.locator("#search")).to_have_value("")


def test_tab_has_few_stops_and_arrows_reach_the_rest(tab, project, visit):
    project.tests("""
        def test_a(): assert 0
        @depends("test_a")
        @pytest.mark.parametrize("n", range(60))
        def test_b(n): pass
    """)
    visit(project)
    stops = []
    for _ in range(7):
        tab.keyboard.press("Tab")
        stops.append(tab.evaluate("document.activeElement.closest('[id]').id"))
    assert stops == ["counts", "theme", "search", "causes", "details", "graph", "timeline"]
    tab.locator(".cause > .test").focus()
    for key in ("End", "ArrowUp", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#details .name")).to_have_text("test_x.py::test_b[58]")
    expect(tab.locator("#causes :focus")).to_contain_text("test_b[58]")


def test_an_open_page_follows_the_run_and_keeps_its_place(tab, both):
    both.tests("""
        def test_a(): probe.meet("a", "a-go")
        @depends("test_a")
        def test_b(): probe.wait_for("b-go")
        @depends("test_b")
        @pytest.mark.parametrize("n", range(30))
        def test_c(n): pass
    """)

    def place():
        scrolled = ["#graph", "#side", "#found .tests", "#details .tests"]
        return {
            "chosen": tab.locator("#details .name").inner_text(),
            "query": tab.locator("#search").input_value(),
            "focus": tab.evaluate("document.activeElement.title"),
            **{one: tab.locator(one).first.evaluate("one => one.scrollTop") for one in scrolled},
        }

    tab.set_viewport_size({"width": 1400, "height": 600})
    process = both.start("--depends-html=a page#1.html", "--depends-live")
    try:
        both.wait_for("a")
        tab.goto((both.root / "a page#1.html").as_uri())
        expect(tab.locator("#counts button")).to_have_text(["▸1 running", "○31 waiting"])
        tab.locator("#search").fill("test_")
        tab.evaluate("""() => {
            document.querySelector("#found [title$='[25]']").click();
            document.querySelector("#found [title$='[20]']").focus();
            document.querySelector("#side").scrollTop = 40;
        }""")
        before = place()
        assert before["focus"] == "test_x.py::test_c[20]"
        assert all(before[one] for one in ("#graph", "#side", "#found .tests"))
        both.signal("a-go")
        expect(tab.locator("#counts button")).to_have_text(["▸1 running", "○30 waiting", "✓1 passed"])
        assert place() == before
    finally:
        both.signal("a-go")
        both.signal("b-go")
        both.finish(process).has("32 passed")
    expect(tab.locator("#figures")).to_contain_text("Lower bound")
    assert place() == before
    assert not list(both.root.glob("*.js"))
