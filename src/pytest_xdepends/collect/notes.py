"""The lines that tell the user what planning has done to the selection."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..core.declarations import Test
from ..core.planning.planner import Layout
from ..core.planning.pull_in import Selection
from ..core.planning.shard_choice import ChosenShard
from ..core.results import PASSING, RULED_OUT
from ..core.text import count, some
from .deselection import SOMEONE
from .ignoring import BY_HOOK
from .plan_inputs import KeptInputs

MOST_REASONS = 5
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


def reuse(layout: Layout, selection: Selection, kept: KeptInputs) -> Iterator[str]:
    """Which earlier results are used, and why others are not."""
    stale = {test.id: reason for test, reason in selection.stale.items()}
    absent = {join.label for join in layout.joins if join.absent} - stale.keys()
    reused = [test for test in kept.ages if test in absent and test in selection.earlier]
    reused = [test for test in reused if selection.earlier[test].verdict in PASSING]
    if reused:
        oldest = kept.ages[reused[0]]
        yield f"xdepends: reusing {count(len(reused), 'kept result')}, up to {oldest} old: {some(reused)}"
    again = {test: selection.stale[test] for test in layout.tests if test in selection.stale}
    yield from _by_reason(again, "running again")


def due_cleanups(tests: Sequence[Test], due: Mapping[Test, str]) -> Iterator[str]:
    yield from _by_reason({test: due[test] for test in tests if test in due}, "cleaning up in this run")


def _by_reason(reasons: Mapping[Test, str], what: str) -> Iterator[str]:
    tests: dict[str, list[str]] = defaultdict(list)
    for test, reason in reasons.items():
        tests[reason].append(test.id)
    for reason in list(tests)[:MOST_REASONS]:
        yield f"xdepends: {what}, because {reason}: {some(tests[reason], 3)}"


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
