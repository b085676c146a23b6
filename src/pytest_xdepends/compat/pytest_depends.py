"""pytest-depends' two listings, in its layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core.declarations import Test
from ..core.edges import REQUIRES
from ..core.linking.linker import Linker, tests_of


def dependency_names(tests: Sequence[Test], with_node_ids: bool) -> Iterator[str]:
    ids: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        parts = test.bare.removeprefix(f"{test.place.base}/").split("::")
        names = {test.id, *("::".join(parts[: depth + 1]) for depth in range(len(parts)))}
        for name in names.union(*(declaration.names for declaration in test.declarations)):
            ids[name].append(test.id)
    yield "Available dependency names:"
    for name, members in sorted(ids.items()):
        if len(members) > 1:
            yield f"  {name} ->"
            yield from (f"    {member}" for member in sorted(members))
        elif name != members[0]:
            yield f"  {name} -> {members[0]}"
        elif with_node_ids:
            yield f"  {name}"


def processed_dependencies(tests: Sequence[Test], linker: Linker) -> Iterator[str]:
    yield "Dependencies:"
    for test in sorted(tests, key=lambda test: test.id):
        found = {f"{remark.text} (MISSING)" for remark in linker.missing.get(test, ())}
        for target, kind in linker.links(test):
            if kind in REQUIRES:
                found.update(other.id for other in tests_of(target))
        if found:
            yield f"  {test.id} depends on"
            yield from (f"    {line}" for line in sorted(found))
