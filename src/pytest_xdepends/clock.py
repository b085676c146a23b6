"""The clock, out of reach of suites that freeze time."""

from __future__ import annotations

import time
from collections.abc import Callable


def now(_read: Callable[[], float] = time.perf_counter) -> float:
    # freezegun replaces the clock in every module's globals, but not in a default argument.
    return _read()
