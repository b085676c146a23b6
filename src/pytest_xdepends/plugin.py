"""The entry point: adds the options, and gives this process its role.

A suite that declares nothing pays for what is imported here, so the rest is imported on demand.
"""

from __future__ import annotations

import pytest

from .dialects.rivals import RIVALS, is_replaced, replace_rivals
from .options import add_options
from .public import Exchange, Handoff
from .pytest_internals import spare_from_rewriting

MARKERS = (
    "depends(on=None, name=None, after=None, cleans_up=None, per=None, same_worker=None, lock=None,"
    " alone=False): run this test only when the tests in 'on' have passed.",
    "dependency(name=None, depends=[], scope='module'): the same, in pytest-dependency's terms.",
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    spare_from_rewriting(pluginmanager)
    add_options(parser, after_rivals=replace_rivals(pluginmanager))


def pytest_report_header(config: pytest.Config) -> str | None:
    replaced = [name for module, (name, _) in RIVALS.items() if is_replaced(config, module)]
    return f"xdepends: handling the markers of {', '.join(replaced)}" if replaced else None


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if config.getoption("depends_plan") and hasattr(config.option, "dist"):
        config.option.dist = "no"  # a plan needs no workers
    if hasattr(config, "workerinput"):
        from .parallel.worker import Worker

        config.pluginmanager.register(Worker(config), "xdepends-role")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.pluginmanager.has_plugin("xdepends-role"):
        return
    if config.pluginmanager.has_plugin("dsession"):
        from .parallel.controller import Controller

        config.pluginmanager.register(Controller(session), "xdepends-role")
    else:
        from .session.serial import Serial

        config.pluginmanager.register(Serial(session), "xdepends-role")


@pytest.fixture
def handoff(request: pytest.FixtureRequest) -> Handoff:
    """Values that this test passes to the tests downstream of it, and gets from those upstream."""
    gate = request.config.pluginmanager.getplugin("xdepends-gate")
    exchange: Exchange | None = gate.open_exchange() if gate else None
    return Handoff(exchange)
