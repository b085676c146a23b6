"""Run pytest tests in dependency order, in parallel."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from subprocess import Popen
from typing import Any

from . import clock  # noqa: F401  # before any test can freeze the time
from .handoff import DependsWarning, Handoff, HandoffError
from .shared import attach_log, shared_fixture

__version__ = "0.4.0"

__all__ = [
    "DependsWarning",
    "Handoff",
    "HandoffError",
    "__version__",
    "attach_log",
    "serve",
    "shared_fixture",
]


def serve(
    command: Any, *, ready: str | int | Callable[[], object], timeout: float = 60, **options: Any
) -> AbstractContextManager[Popen[Any]]:
    """Start a server, wait until it is ready, and stop it with all its children after the `with` block.

    Its output shows in the reports of tests that fail. Ctrl-C does not reach it, so cleanups can use it.

    :param command: As for `subprocess.Popen`, which also gets all other keywords.
    :param ready: A URL that must answer, a port on this machine that must accept a connection, or a function
        that must return something true.
    :param timeout: Seconds to wait for that.
    """
    from .services.serving import serving

    return serving(command, ready, timeout, options)
