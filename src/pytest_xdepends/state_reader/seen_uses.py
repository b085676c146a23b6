"""From the reads and writes that the interpreter has seen in each test to the tests' uses of state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from ..core.declarations import Location, Test
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use
from ..internals.pytest import fixture_definitions, is_built_in
from ..shared import recipe_of
from .effects import WHOLE, Access, Argument, Effect, Effects, Root, Variable
from .fixtures import (
    Instance,
    instance_of,
)

WRITING = (Access.WRITES, Access.WRITES_FILE)


def may_pass_on(effects: Iterable[Effect]) -> bool:
    return any(effect.access in (*WRITING, Access.DEPENDS) for effect in effects)


def seen_uses(tests: Sequence[Test], effects: Mapping[int, Effects]) -> Iterator[tuple[int, Use]]:
    effects = {index: _for_case(own, tests[index]) for index, own in effects.items()}
    written: dict[Hashable, set[Hashable]] = defaultdict(set)  # the fields, by root
    handed_over: dict[Hashable, Root] = {}
    in_memory: set[Hashable] = set()  # the roots of which more than files are written
    for own in effects.values():
        for root, field, access, _ in own:
            if access is Access.WRITES:
                written[root.key].add(field)
                in_memory.add(root.key)
            elif access is Access.WRITES_FILE and not (root.fixture and recipe_of(root.fixture)):
                written[root.key].add(field)  # every process sees a shared fixture's folder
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
                yield (
                    index,
                    Use((root.key, instance), Reason(root.title, root.place or location), is_by_value=True),
                )
                continue
            if root.key in handed_over:
                yield index, _cautious_use(handed_over[root.key], effect, location)
            if root.key in written and effect.access is not Access.HANDS_OVER:
                for use in _meetings(effect, location, instance, written[root.key]):
                    yield index, use._replace(is_by_value=root.key not in in_memory)


def _for_case(effects: Effects, test: Test) -> Effects:
    """With the values of this case in place of the keys that are arguments."""
    if not any(isinstance(effect.field, Argument) for effect in effects):
        return effects
    definitions, found = fixture_definitions(test.item), {}
    for effect, location in effects.items():
        if isinstance(effect.field, Argument):
            name = effect.field.name
            value = (test.params or {}).get(name)
            # A fixture of that name may have made something else of it.
            is_direct = all(map(is_built_in, definitions.get(name, ())))
            is_plain = type(value) is str or (type(value) is int and value >= 0)
            effect = effect._replace(field=value if is_direct and is_plain else WHOLE)
        found[effect] = location
    return found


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
    root, field, writes = effect.root, effect.field, effect.access in WRITING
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
