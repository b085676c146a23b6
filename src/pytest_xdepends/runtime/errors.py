"""The exceptions that end a test or a run, and an error's text where pytest makes no report of it."""

from __future__ import annotations

import traceback

import pytest

from ..core.results import INTERRUPTED, LONGEST_DETAIL

STOPS = (pytest.exit.Exception, KeyboardInterrupt)
SKIPS = (pytest.skip.Exception, pytest.xfail.Exception)
FAILURES = (Exception, pytest.fail.Exception, pytest.skip.Exception)  # pytest's are no `Exception`


def traceback_text(error: BaseException) -> str:
    """A traceback without our own frames at its top."""
    if isinstance(error, pytest.fail.Exception) and not error.pytrace:
        return f"{error}\n"
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _is_ours(module: str) -> bool:
    return module.startswith("pytest_xdepends.") or module == "contextlib"


def one_line(error: BaseException) -> str:
    """An error's class and the start of its message. Our own errors have a name that says more."""
    if name := getattr(error, "xdepends_name", ""):
        return str(name)
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")[:LONGEST_DETAIL]
