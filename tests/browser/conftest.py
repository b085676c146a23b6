"""These tests need chromium, firefox, dot and npm on PATH. Run them with `tox -e browser`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "no Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def tab(browser):
    """Fails the test on any script error, dialog or request beyond the disk."""
    page = browser.new_page(viewport={"width": 1400, "height": 800})
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )
    yield page
    page.close()
    assert trouble == []


@pytest.fixture
def visit(tab):
    """Runs a project and opens its page."""

    def visit(project, *args):
        run = project.run("--depends-html=page.html", *args)
        tab.goto((project.root / "page.html").as_uri())
        return run

    return visit


@pytest.fixture
def odd_ids():
    return [
        "</script><img src=x onerror=alert(1)>",
        'say "hi" \\N \\',
        "two\nlines",
        "&amp; #35; `a` **b** _c_ $$d$$ /*{script}*/",
        "style x:#f;a::b direction TB %%{init}%% fa:fa-car",
        "größe 测试",
    ]


@pytest.fixture
def odd(project, odd_ids):
    """A suite with every kind of edge, whose names and reasons are awkward."""
    project.ini(
        "depends_stages = test_x.py test_y.py\n"
        "disable_test_id_escaping_and_forfeit_all_rights_to_community_support = true"
    )
    return project.write("test_y.py", "@depends(after='test_x.py::test_a')\ndef test_c(): pass").tests(f"""
        @pytest.mark.parametrize("text", {odd_ids!r})
        def test_a(text):
            if "<" in text: raise OSError(text)
        @depends("test_a")
        def test_b(): pass
        @depends(cleans_up="test_a")
        def test_stop(): pass
    """)
