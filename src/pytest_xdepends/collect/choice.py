"""What the user selected, what was only passed over, and what was ruled out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import pytest

from ..core.planning.expressions import negations_only
from ..pytest_internals import expression_test, set_stepwise_status
from .watch import Watch

STEPWISE = "stepwiseplugin"
# The plugins that only choose. What any other plugin removes is ruled out.
SELECTORS = frozenset({"mark", "lfplugin", "nfplugin", STEPWISE, "pytestsplitplugin"})
UNSEEN = ""  # in place of a selector, for an item that no hook has seen


class Choice:
    def __init__(self, watch: Watch, passed_before: Collection[str]) -> None:
        """`passed_before` holds the node ids that `--sw` may leave out."""
        self._watch = watch
        self._session = watch.session
        self._config = config = watch.session.config
        self.selected = list(watch.session.items)
        self._removed: dict[int, str] = {}  # by whom
        self._cut_off: dict[int, str] = {}  # the selector after which no hook saw the item
        self.stepwise_resumed = any(plugin == STEPWISE for plugin, _ in watch.deselections)
        self._note_removals(watch.collected or [], self.selected)
        self._expressions = {
            flag: text
            for flag, text in (("-k", config.option.keyword), ("-m", config.option.markexpr))
            if text.strip()
        }
        self._negations: list[tuple[str, Callable[[pytest.Item], bool]]] = [
            (f'{flag} "{text}"', expression_test(flag, negations))
            for flag, text in self._expressions.items()
            if (negations := negations_only(text))
        ]
        self._passed = passed_before
        if self.stepwise_resumed:
            self._resume_stepwise()

    def resume_stepwise_at(self, failed: str | None, running: Iterable[pytest.Item]) -> bool:
        """Resume at a failure that pytest could not find, because it was pulled in. False otherwise."""
        if not failed or any(item.nodeid == failed for item in self._watch.collected or ()):
            return False
        self.stepwise_resumed = any(item.nodeid == failed for item in running)
        if self.stepwise_resumed:
            self._resume_stepwise()
        return self.stepwise_resumed

    def ruled_out_by(self, item: pytest.Item) -> str | None:
        """For an item that is not selected."""
        return self._removed.get(id(item)) or next(
            (by for by, allows in self._negations if not allows(item)), None
        )

    def add_unseen(self, items: Iterable[pytest.Item]) -> None:
        self._cut_off.update((id(item), UNSEEN) for item in items)

    def vet(self, items: Iterable[pytest.Item]) -> bool:
        """Show the items to the `pytest_collection_modifyitems` hooks that they missed; false if none did."""
        by_selector: dict[str, list[pytest.Item]] = defaultdict(list)
        for item in items:
            if id(item) in self._cut_off:
                by_selector[self._cut_off.pop(id(item))].append(item)
        by_selector.pop("lfplugin", None)  # it chooses last of all
        manager = self._config.pluginmanager
        for selector, offered in by_selector.items():
            hooks = (
                self._config.hook.pytest_collection_modifyitems.get_hookimpls()
            )  # the last is called first
            names = [hook.plugin_name for hook in hooks]
            earlier = hooks[names.index(selector) :] if selector in names else []
            skip = [hook.plugin for hook in earlier if not (hook.wrapper or hook.hookwrapper)]
            skip += [self._watch, *(hook.plugin for hook in hooks if hook.plugin_name in SELECTORS)]
            kept = list(offered)
            manager.subset_hook_caller("pytest_collection_modifyitems", skip)(
                session=self._session, config=self._config, items=kept
            )
            self._note_removals(offered, kept)
        return bool(by_selector)

    def _note_removals(self, before: Sequence[pytest.Item], after: Sequence[pytest.Item]) -> None:
        by = {id(item): plugin for plugin, items in self._watch.deselections for item in items}
        self._watch.deselections.clear()
        for key in set(map(id, before)).difference(map(id, after)):
            plugin = by.get(key, "")
            if plugin in SELECTORS:
                self._cut_off[key] = plugin
            elif plugin == "main":
                self._removed[key] = "--deselect"
            else:
                # A conftest is named by its full path, and a plugin object by its id.
                named = plugin and not plugin.isdigit()
                self._removed[key] = Path(plugin).name if named else "a conftest or plugin"

    def _resume_stepwise(self) -> None:
        """pytest drops all that is listed before the failure. Drop what really passed instead."""
        passed = self._passed
        early = [item for item in self._watch.collected or () if self._cut_off.get(id(item)) == STEPWISE]
        unproven = [item for item in early if item.nodeid not in passed]
        self.vet(unproven)
        for flag, text in self._expressions.items():
            unproven = list(filter(expression_test(flag, text), unproven))
        later = [item for item in self.selected if item.nodeid in passed]
        self._config.hook.pytest_deselected(items=later)
        self.selected = [item for item in unproven if id(item) not in self._removed] + [
            item for item in self.selected if item.nodeid not in passed
        ]
        left_out = len(later) + sum(item.nodeid in passed for item in early)
        set_stepwise_status(self._config, f"skipping {left_out} already passed items.")
