"""The lines that tell the user what planning has done to the selection."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ..core.declarations import Test
from ..core.planning.planner import Cut, Layout
from ..core.planning.selection import Selection
from ..core.verdicts import RULED_OUT
from ..core.words import count, some
from .brief import Brief
from .choice import SOMEONE
from .ignoring import BY_HOOK


def additions(selection: Selection, added: Sequence[Test]) -> Iterator[str]:
    if added:
        dependents = len(set(selection.selected).intersection(added))
        cleanups = sum(test.is_cleanup for test in set(added).difference(selection.selected))
        kinds = {
            "prerequisite": len(added) - dependents - cleanups,
            "dependent": dependents,
            "cleanup": cleanups,
        }
        parts = [count(number, kind) for kind, number in kinds.items() if number]
        yield f"xdepends: added {', '.join(parts)} to the selection"


def reuse(layout: Layout, brief: Brief) -> Iterator[str]:
    reused = [join.label for join in layout.joins if join.absent and join.label in brief.ages]
    if reused:
        wanted = set(reused)
        oldest = next(age for test, age in brief.ages.items() if test in wanted)
        yield f"xdepends: reusing {count(len(reused), 'kept result')}, up to {oldest} old: {some(reused)}"


def shard(cut: Cut, total: int) -> Iterator[str]:
    share = f"has {len(cut.tests)} of {count(total, 'test')}" if cut.tests else "is empty"
    yield f"xdepends: shard {cut.shard.which}/{cut.shard.total} {share}"
    if closing := sorted({test.bare for test in cut.closing}):
        one = len(closing) == 1
        yield f"xdepends: the shards are lopsided, because {some(closing)} {'needs' if one else 'need'} so much of the suite."
        yield f"  Leave {'it' if one else 'them'} out of every shard: {' '.join(f'--deselect={test}' for test in closing)} --depends-save=records/K.json"
        yield f"  Then resume from their records in a last job: pytest {' '.join(closing)} --depends-resume=records"


def removals(layout: Layout, removers: Collection[str]) -> Iterator[str]:
    """For prerequisites that something unknown has removed: the user may never have meant to rule them out."""
    for by in sorted({*removers, BY_HOOK}):
        if removed := [test.id for test in layout.blocking if test.out and test.out.word == RULED_OUT + by]:
            name = "its name" if by in (SOMEONE, BY_HOOK) else by
            yield (
                f"Selected tests did not run only because {by} removed {some(removed, 3)}. If that only chooses"
                f" among tests, add {name} to depends_selectors, and prerequisites will be pulled in."
                " --missing-dependency-action=run goes on without them."
            )
