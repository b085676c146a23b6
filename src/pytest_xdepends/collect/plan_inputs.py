"""What planning needs from the disk of the process that reports the run, which a worker may not share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..core.declarations import Rule
from ..core.plan import Shard
from ..core.results import Earlier


class Narrowing(NamedTuple):
    """How a retry, or `--depends-cleanup`, changes the selection."""

    left_out: Collection[str] = ()
    added: Collection[str] = ()  # they run though they are not selected, unless they are ruled out
    awaited: Collection[str] = ()  # tests and files that have yet to pass, unless they are gone
    shard: Shard | None = None  # what is left is from this shard, so the run is not split again
    # Owed cleanups with their setups. Only they run, selected or not, and under any new name.
    owed: Sequence[tuple[str, Sequence[str]]] | None = None


class PlanInputs(NamedTuple):
    """The rules, earlier results and durations that a worker needs to plan, but no handoff value."""

    rules: Sequence[Rule] = ()
    earlier: Mapping[str, Earlier] = {}
    narrowing: Narrowing | None = None
    ages: Mapping[str, str] = {}  # of the kept passes, in words, the oldest first
    standing: Collection[str] = ()  # the tokens of the kept services that are up
    durations: Mapping[str, float] = {}  # for shards
    stepwise_passed: Collection[str] = ()
    stepwise_failed: object = None
    mode: str = ""  # xdist's, as `--dist` names it
