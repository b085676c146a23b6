"""The lines that tell the user what planning has done to the selection."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ..core.declarations import Test
from ..core.planning.planner import Layout
from ..core.planning.shard_choice import ChosenShard
from ..core.results import RULED_OUT
from ..core.text import count, some
from .deselection import SOMEONE
from .ignoring import BY_HOOK
from .plan_inputs import PlanInputs

UNHEEDED_TIES = "xdepends: this suite declares nothing, so its ties hold only with --depends-always"


def additions(added: Sequence[Test], with_dependents: Collection[Test]) -> Iterator[str]:
    """`with_dependents` is the selection as `--depends-with-dependents` has widened it, if it has."""
    dependents = set(with_dependents)
    kinds = {"prerequisite": 0, "dependent": 0, "cleanup": 0}
    for test in added:
        if test in dependents:
            kinds["dependent"] += 1
        elif test.is_cleanup:
            kinds["cleanup"] += 1
        else:
            kinds["prerequisite"] += 1
    parts = [count(number, kind) for kind, number in kinds.items() if number]
    if parts:
        yield f"xdepends: added {', '.join(parts)} to the selection"


def reuse(layout: Layout, plan_inputs: PlanInputs) -> Iterator[str]:
    reused = [join.label for join in layout.joins if join.absent and join.label in plan_inputs.ages]
    if reused:
        wanted = set(reused)
        oldest = next(age for test, age in plan_inputs.ages.items() if test in wanted)
        yield f"xdepends: reusing {count(len(reused), 'kept result')}, up to {oldest} old: {some(reused)}"


def shard(chosen: ChosenShard, total: int) -> Iterator[str]:
    if chosen.tests:
        share = f"has {len(chosen.tests)} of {count(total, 'test')}"
    else:
        share = "is empty"
    yield f"xdepends: shard {chosen.shard.which}/{chosen.shard.total} {share}"
    closing = sorted({test.bare for test in chosen.closing})
    if closing:
        need, them = ("needs", "it") if len(closing) == 1 else ("need", "them")
        deselect = " ".join(f"--deselect={test}" for test in closing)
        last_job = f"pytest {' '.join(closing)} --depends-resume=records"
        yield f"xdepends: the shards are lopsided, because {some(closing)} {need} so much of the suite."
        yield f"  Leave {them} out of every shard: {deselect} --depends-save=records/K.json"
        yield f"  Then resume from their records in a last job: {last_job}"


def removals(layout: Layout, removers: Collection[str]) -> Iterator[str]:
    """For prerequisites that something unknown has removed: the user may not mean to rule them out."""
    for by in sorted({*removers, BY_HOOK}):
        removed = [test.id for test in layout.blocking if test.out and test.out.word == RULED_OUT + by]
        if removed:
            name = "its name" if by in (SOMEONE, BY_HOOK) else by
            yield (
                f"Selected tests did not run only because {by} removed {some(removed, 3)}."
                f" If that only chooses among tests, add {name} to depends_selectors,"
                " and prerequisites will be pulled in."
                " --missing-dependency-action=run goes on without them."
            )
