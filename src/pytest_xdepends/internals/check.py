"""Whether the installed pytest and xdist still have the private names that a planned run needs.

A suite that declares nothing never gets here, so a release that drops one of them cannot break it.
"""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from operator import attrgetter
from types import ModuleType

import pytest

OF_SESSION = (
    "_setupstate.stack",
    "_setupstate.teardown_exact",
    "_fixturemanager.getfixturedefs",
    "config.pluginmanager._inner_hookexec",
)
OF_ITEM = ("_report_sections", "stash._storage")
OF_FUNCTION = ("_fixtureinfo.name2fixturedefs",)


def check_pytest(session: pytest.Session) -> None:
    """Raises a usage error that names the versions."""
    internals = import_internals()
    try:
        next(internals.all_fixture_definitions(session), None)
    except AttributeError as error:
        raise unsupported(str(error)) from None
    require(session, OF_SESSION)
    for item in session.items[:1]:
        require(item, OF_ITEM)
        if isinstance(item, pytest.Function):
            require(item, OF_FUNCTION)


def import_internals() -> ModuleType:
    try:
        return import_module(".pytest", __package__)
    except ImportError as error:
        raise unsupported(str(error)) from None


def require(owner: object, names: Iterable[str]) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise unsupported(f"{type(owner).__name__} has no {name}") from None


def unsupported(lack: str) -> pytest.UsageError:
    from importlib.metadata import version

    return pytest.UsageError(
        f"pytest-xdepends {version('pytest-xdepends')} cannot plan this run with"
        f" pytest {pytest.__version__} and pytest-xdist {version('pytest-xdist')} ({lack})."
        " Upgrade pytest-xdepends, or use earlier releases of those two."
    )
