"""What planning needs from the disk of the process that reports the run, which a worker may not share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..graph.declarations import Rule
from ..graph.plan import Shard
from ..graph.results import Earlier


class Narrowing(NamedTuple):
    """How a retry, or `--depends-cleanup`, changes the selection."""

    left_out: Collection[str] = ()
    added: Collection[str] = ()  # they run though they are not selected, unless they are ruled out
    awaited: Collection[str] = ()  # tests and files that have yet to pass
    shard: Shard | None = None  # what is left is from this shard, so the run is not split again
    # Pending cleanups with their setups. Only they run, selected or not, and under any new name.
    pending: Sequence[tuple[str, Sequence[str]]] | None = None


class Edit(NamedTuple):
    """A change to a file of tests since the last run with `--depends-keep`."""

    file: str
    functions: Collection[str]  # the qualified names of those that differ, with "" for the rest of the file


class KeptInputs(NamedTuple):
    """What earlier runs with `--depends-keep` have left."""

    ages: Mapping[str, str] = {}  # of the results, in words, the oldest first
    services_up: Collection[str] = ()  # the tokens of the services that can be used
    change: str = ""  # that makes the results stale
    edits: Sequence[Edit] = ()  # which do so too, unless they are of selected tests


class PlanInputs(NamedTuple):
    """The rules, earlier results and durations that a worker needs to plan, but no handoff value."""

    rules: Sequence[Rule] = ()
    earlier: Mapping[str, Earlier] = {}
    narrowing: Narrowing | None = None
    kept: KeptInputs = KeptInputs()
    failed_before: Collection[str] = ()  # by the earlier results, or by pytest's cache for `--lf` and `--sw`
    unproven: Collection[str] = ()  # tests and files that had not passed in a resumed record which is stale
    changed: Mapping[str, str] = {}  # from the cache: what each prerequisite has changed in its process
    durations: Mapping[str, float] = {}  # for shards
    stepwise_passed: Collection[str] = ()
    stepwise_failed: object = None
    mode: str = ""  # xdist's, as `--dist` names it
    reads_code: bool = True  # false for all workers but one, whose ties then count for the others
