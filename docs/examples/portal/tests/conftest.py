import shutil
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from portal import Portal

import pytest_xdepends

HAS_FAILED = pytest.StashKey[bool]()


@pytest_xdepends.shared_fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Portal) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def browser_type_launch_args(browser_type_launch_args):
    """The system's Chromium if there is one, and else Playwright's own."""
    return {**browser_type_launch_args, "executable_path": shutil.which("chromium")}


@pytest_xdepends.shared_fixture
def login(playwright, site):
    client = playwright.request.new_context()
    client.post(f"{site}/login")
    cookies = client.storage_state()
    client.dispose()
    return cookies


@pytest.fixture(scope="session")
def browser_context_args(browser_context_args, site, login):
    return {**browser_context_args, "base_url": site, "storage_state": login}


@pytest.fixture(scope="class")
def scenario_page(browser, browser_context_args):
    with browser.new_context(**browser_context_args) as context:
        context.tracing.start(screenshots=True, snapshots=True)
        yield context.new_page()


@pytest.fixture
def step_page(scenario_page, output_path, request):
    yield scenario_page
    if request.node.stash.get(HAS_FAILED, False):
        scenario_page.screenshot(path=Path(output_path, "failed.png"))
        scenario_page.context.tracing.stop(path=Path(output_path, "trace.zip"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.stash[HAS_FAILED] = report.failed
    return report
