"""Whether the edits since the last run with `--depends-keep` are only of the selected tests.

Those run in any case, so nothing that was kept has to be made again for their sake.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..core.declarations import Test
from ..core.text import have_changed
from .plan_inputs import Edit, KeptInputs

LASTING_FIXTURE = re.compile(r"shared_fixture|[\"']session[\"']")  # a kept service may be built on it


def what_has_changed(kept: KeptInputs, selected: Sequence[Test], root: Path) -> str:
    """Say what makes the kept results stale. Empty if nothing does."""
    if kept.change or not kept.edits:
        return kept.change
    sources = dict(_loaded_sources(root))
    others = kept.ages.keys() - {test.id for test in selected}
    files = [edit.file for edit in kept.edits if not _is_of_selected(edit, selected, others, sources)]
    return have_changed(files) if files else ""


def _is_of_selected(
    edit: Edit, selected: Sequence[Test], kept: Collection[str], sources: dict[str, str]
) -> bool:
    """`kept` has the ids of the other tests with a kept result."""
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
    """The path and the text of each of the project's modules that has been imported."""
    for module in list(sys.modules.values()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_own = path.is_relative_to(root) and "site-packages" not in path.parts
        if is_own and path.suffix == ".py" and path.is_file():
            yield path.relative_to(root).as_posix(), path.read_text("utf-8", "replace")
