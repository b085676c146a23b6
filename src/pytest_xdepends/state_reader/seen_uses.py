"""From the reads and writes that the interpreter has seen in each test to the tests' uses of state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from ..core.declarations import Location, Test
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use
from .effects import WHOLE, Access, Effect, Effects, Root, Variable
from .fixtures import (
    Instance,
    instance_of,
)


def may_pass_on(effects: Iterable[Effect]) -> bool:
    return any(effect.access in (Access.WRITES, Access.DEPENDS) for effect in effects)


def seen_uses(tests: Sequence[Test], effects: Mapping[int, Effects]) -> Iterator[tuple[int, Use]]:
    written: dict[Hashable, set[Hashable]] = defaultdict(set)  # the fields, by root
    handed_over: dict[Hashable, Root] = {}
    for own in effects.values():
        for root, field, access, _ in own:
            if access is Access.WRITES:
                written[root.key].add(field)
            elif access is Access.HANDS_OVER:
                handed_over[root.key] = root
    for index, own in sorted(effects.items()):
        item = tests[index].item
        relevant = [
            (location, effect)
            for effect, location in own.items()
            if effect.root.key in written or effect.root.key in handed_over or effect.access is Access.DEPENDS
        ]
        for location, effect in sorted(relevant, key=lambda pair: (pair[0], _sorting_key(pair[1]))):
            root = effect.root
            instance = instance_of(root.fixture, item) if root.fixture else None
            if effect.access is Access.DEPENDS:
                yield index, Use((root.key, instance), Reason(root.title, root.place or location))
                continue
            if root.key in handed_over:
                yield index, _cautious_use(handed_over[root.key], effect, location)
            if root.key in written and effect.access is not Access.HANDS_OVER:
                for use in _meetings(effect, location, instance, written[root.key]):
                    yield index, use


def _sorting_key(effect: Effect) -> tuple[str, str, int]:
    return effect.root.title, str(effect.field), effect.access.value


def _cautious_use(root: Root, effect: Effect, location: Location) -> Use:
    """An object such as a client is handed over by all its users, so that alone ties none of them."""
    return Use(
        ("handed over", root.key),
        Reason(root.title, location, is_cautious=True),
        writes=effect.access is Access.HANDS_OVER,
        only_joins=root.variable is Variable.OBJECT,
    )


def _meetings(
    effect: Effect, location: Location, instance: Instance | None, written: set[Hashable]
) -> Iterator[Use]:
    """A field meets itself and the whole. Pairing each whole with each field would cost their product,
    so there is one key where all writers meet the readers of the whole, and one where all readers meet
    its writers."""
    root, field, writes = effect.root, effect.field, effect.access is Access.WRITES
    reason = Reason(root.title.replace("{}", "*" if field is WHOLE else str(field)), location)
    meetings: list[Hashable] = []
    if field is not WHOLE and field in written:
        meetings.append(("field", field))
    if writes or field is WHOLE:
        meetings.append("whole is read")
    if WHOLE in written and (not writes or field is WHOLE):
        meetings.append("whole is written")
    is_local = bool(instance and instance.node)
    for meeting in meetings:
        yield Use(
            (root.key, instance, meeting), reason, reads=not writes, writes=writes, follows_order=is_local
        )
