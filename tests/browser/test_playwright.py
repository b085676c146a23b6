"""docs/guides/playwright.md, and suites that use pytest-playwright."""

import re
import zipfile

import pytest

from support import DOCS

ASYNC = """
    import asyncio
    @pytest.mark.asyncio
    @pytest.mark.parametrize("n", range(6))
    async def test_api(n): await asyncio.sleep(0)
"""
WATCHING = """
@pytest.fixture(scope="session")
def browser(launch_browser):
    import probe
    probe.note("browsers", 1)
    with launch_browser() as browser: yield browser
    probe.note("browsers", -1)
"""


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


@pytest.fixture
def portal(project):
    project.plugins += ["playwright", "asyncio"]
    return project.copy_example("portal")


def test_the_guide_quotes_the_example():
    example = DOCS / "examples" / "portal"
    source = (example / "tests" / "conftest.py").read_text("utf-8") + (example / "pytest.ini").read_text(
        "utf-8"
    )
    blocks = re.findall(
        r"```\w+\n(.*?)```", (DOCS / "guides" / "playwright.md").read_text("utf-8"), re.DOTALL
    )
    assert len(blocks) == 3
    assert [block for block in blocks if block not in source] == []


def test_one_login_two_browsers_and_a_failed_steps_evidence_beside_async_tests(portal):
    conftest = portal.root / "tests" / "conftest.py"
    edit(
        conftest,
        "    return cookies\n",
        f"    __import__('probe').note('login')\n    return cookies\n{WATCHING}",
    )
    edit(
        portal.root / "tests" / "test_shop.py",
        '.to_have_text("1")',
        '.to_have_text("1"); assert 0, "wrong total"',
    )
    run = portal.write("tests/test_api.py", ASYNC).run("-n3").has("1 failed, 11 passed", "wrong total")
    assert len(run.notes("login")) == 1
    assert sorted(change for change, _ in run.notes("browsers")) == [-1, -1, 1, 1]
    (folder,) = (portal.root / "test-results").iterdir()
    assert "test-total" in folder.name
    assert (folder / "failed.png").read_bytes().startswith(b"\x89PNG")
    assert b"click" in zipfile.ZipFile(folder / "trace.zip").read("trace.trace")


@pytest.mark.parametrize("options", [["-n2"], ["-x"]], ids=["late workers", "a cleanup after a stop"])
def test_a_failures_screenshot_survives(portal, options):
    portal.ini("pythonpath = .").write(
        "tests/test_shop.py",
        """
        def test_ui(page): page.set_content("<p>hi"); assert 0
        @depends(after="test_ui")
        @pytest.mark.parametrize("n", "ab")
        def test_later(n): probe.meet(n, "a", "b")
        @depends(after="test_later", isolated=True)
        def test_in_a_new_process(): pass
        @depends(cleans_up="test_ui")
        def test_stop(): pass
        """,
    )
    portal.run("--screenshot=only-on-failure", *options).has("1 failed")
    assert len(list(portal.root.glob("test-results/*/*.png"))) == 1
