"""What a trial's process is told to do. processes.py writes it, and probe.py reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

VARIABLE = "XDEPENDS_TRIAL"  # the folder that has the `Orders`, as JSON
CALL, TEARDOWN = "call", "teardown"


class Pause(NamedTuple):
    """Where a process waits until the folder `go` is made."""

    test: str
    point: str = CALL  # before its call, before its teardown, or else before its second use of this resource
    delay: float = 0.0  # seconds that it waits longer


class Orders(NamedTuple):
    tests: Sequence[str] | None = None  # None runs the user's selection
    pause: Sequence[Any] = ()
    whole_suite: bool = False  # collect it, whatever the user has selected
    only_plan: bool = False
    is_template: bool = False
    takes_snapshots: bool = False
