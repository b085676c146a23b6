"""Whether the edits since the last run with `--depends-keep` are only of the selected tests.

Those run in any case, so nothing that was kept has to be made again for their sake.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ...collect.plan_inputs import Edit, KeptInputs
from ...graph.declarations import Test
from ...graph.plan import Deferred
from ...graph.selection import Selection
from ...graph.text import have_changed
from ...internals.pytest import is_skipped_by_mark

LASTING_FIXTURE = re.compile(r"shared_fixture|[\"']session[\"']")  # a kept service may be built on it


def what_has_changed(kept: KeptInputs, selected: Sequence[Test], root: Path) -> str:
    """Say what makes the kept results stale. Empty if nothing does."""
    sources = dict(_loaded_sources(root))
    others = kept.ages.keys() - {test.id for test in selected}
    files = [edit.file for edit in kept.edits if not _is_of_selected(edit, selected, others, sources)]
    return have_changed(files) if files else ""


def _is_of_selected(
    edit: Edit, selected: Sequence[Test], kept: Collection[str], sources: dict[str, str]
) -> bool:
    """Return whether an edit touches only the selected tests.

    `kept` has the ids of the other tests with a kept result.
    """
    own = {getattr(test.function, "__qualname__", "") for test in selected if test.place.file == edit.file}
    if not own or edit.file not in sources:
        return False
    if (own - {""}).issuperset(edit.functions):
        names = "|".join(re.escape(name.rpartition(".")[2]) for name in edit.functions)
        is_called = re.compile(rf"(?<!def )\b(?:{names})\(").search
        return not any(map(is_called, sources.values()))
    # The rest of the file serves all its tests, and whoever imports it.
    is_imported = re.compile(rf"(?m)^\s*(?:from|import) .*\b{re.escape(Path(edit.file).stem)}\b").search
    return not (
        any(test.startswith(f"{edit.file}::") for test in kept)
        or LASTING_FIXTURE.search(sources[edit.file])
        or any(map(is_imported, sources.values()))
    )


def _loaded_sources(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of each of the project's modules that has been imported."""
    for module in list(sys.modules.values()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_own = path.is_relative_to(root) and "site-packages" not in path.parts
        if is_own and path.suffix == ".py" and path.is_file():
            yield path.relative_to(root).as_posix(), path.read_text("utf-8", "replace")


def deferred_cleanups(tests: Sequence[Test], selection: Selection) -> list[Deferred]:
    """Return the cleanups of these tests that are not among them."""
    setups: dict[Test, list[int]] = defaultdict(list)
    cleanups, running = selection.linker.cleanups(), set(tests)
    for index, test in enumerate(tests):
        for cleanup in cleanups.get(test, ()):
            if cleanup not in running and not is_skipped_by_mark(cleanup.item):
                setups[cleanup].append(index)
    deferred = []
    for cleanup, own in setups.items():
        of_setups = {instance.key for setup in own for instance in tests[setup].shared}
        services = [instance.key for instance in cleanup.shared if instance.key in of_setups]
        deferred.append(Deferred(cleanup.id, own, services))
    return deferred
