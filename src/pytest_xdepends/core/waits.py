"""What a test can wait for. Records hold these words."""

from __future__ import annotations

from typing import NamedTuple

PREREQUISITE = "prerequisite"
STAGES = "stage"
BATCH = "batch"
TIE = "tie"
ALONE = "alone"
WORKER = "worker"
ORDER_OF_WORKERS = "worker order"  # the idle workers had gone past it
PROCESS = "process"  # of an isolated test, to start
LOCK = "lock "  # and then its name; a wait for a service is named by the service's id


class Wait(NamedTuple):
    kind: str
    on: int | None  # the test whose end let it start; services count on from the tests
