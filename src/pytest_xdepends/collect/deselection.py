"""What the user selected, what was only passed over, and what was ruled out.

A *selector* is a plugin that chooses among tests by chance or by history, which says nothing about the suite.
What a selector drops can be pulled in. What any other plugin drops is ruled out, and so is what `-k` or `-m`
negates.

Hooks choose among the items, and a test that is pulled in later has missed some of them. So it is
shown to the `pytest_collection_modifyitems` hooks that have not seen it, but to no selector.
A conftest that only our search has loaded sees just the tests of its own folder that are in the run.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from ..internals.pytest import expression_test, hook_of, set_stepwise_status
from .extra_files import FileCollector
from .hooks import CollectionHooks
from .items import origin, without

LAST_FAILED, STEPWISE = "lfplugin", "stepwiseplugin"
PROBE = "xdepends-probe"  # our own, in trials
REORDERING_PROBE = "xdepends-reordering"  # registered as well, where it sets the order
NAMING_SELECTORS = ("mark", LAST_FAILED, "nfplugin", STEPWISE, PROBE)  # these name all that they drop
# By top-level module. The first choose by change, and the others split a suite.
SELECTORS = frozenset(
    "testmon pytest_picked pytest_incremental pytest_skippy pytest_smartcollect pytest_rts pytest_fastest"
    " pytest_git_diff pytest_git_selector pytest_diff_selector pytest_changed pytest_impacted"
    " pytest_tia pytest_tach pytest_split pytest_shard pytest_test_groups"
    " pytest_circleci_parallelized".split()
)
UNSEEN = ""  # in place of a selector, for an item that no hook is known to have seen
UNKNOWN_PLUGIN = ""  # has dropped an item without a word; the hooks are then run as for an unseen one
SOMEONE = "a conftest or plugin"
_NAME = r"[^\s()]+"
_ARGUMENTS = r"""\s*\((?:"[^"]*"|'[^']*'|[^()"'])*\)"""
_TOKEN = re.compile(rf"[()]|(?:not|and|or)(?![^\s()])|{_NAME}(?:{_ARGUMENTS})?")


def find_selectors(config: pytest.Config, configured: Collection[str]) -> dict[str, object]:
    """Return the plugins that only choose among tests, by name.

    `configured` has the user's own, as plugin, module or file names.
    """
    wanted = SELECTORS.union(name.replace("-", "_") for name in configured)
    return {
        name: plugin
        for name, plugin in config.pluginmanager.list_name_plugin()
        if name in NAMING_SELECTORS
        or not wanted.isdisjoint({_module(plugin), Path(name).name.replace("-", "_")})
    }


def _module(plugin: Any) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__module__)).partition(".")[0]


def is_shuffled(config: pytest.Config) -> bool:
    """Return whether the order of the items is one that the suite's author never chose."""
    options = ("randomly_reorganize", "random_order_enabled", "lf", "failedfirst", "newfirst")
    if any(config.getoption(name, False) for name in options):
        return True
    return any(config.pluginmanager.has_plugin(name) for name in ("TestmonSelect", REORDERING_PROBE))


class Deselection:
    """Knows which items are selected, and who has removed the others.

    It runs the hooks that added items have missed.
    """

    def __init__(
        self,
        collection: CollectionHooks,
        file_collector: FileCollector,
        selectors: Mapping[str, object],
        passed_before: Collection[str],
    ) -> None:
        """`passed_before` holds the node ids that `--sw` may leave out."""
        self._collection = collection
        self._file_collector = file_collector
        self._selectors = selectors
        self._session = collection.session
        self._config = config = collection.session.config
        self.selected = list(collection.session.items)
        self.removers: set[str] = set()  # the plugins and conftests that have ruled something out
        self.foreign_selectors: dict[int, str] = {}  # by item: the other plugin that has passed it over
        self._removed: dict[int, str] = {}  # by whom
        self._cut_off: dict[int, str] = {}  # the selector after which no hook saw the item
        self._introduced: set[tuple[Path, int]] = set()  # items that an extra conftest has seen
        self.stepwise_resumed = any(plugin == STEPWISE for plugin, _ in collection.deselections)
        # Where a selector may drop items without naming them, only the missed hooks can tell who did.
        may_be_silent = any(name not in NAMING_SELECTORS for name in selectors)
        self.note_changes(collection.collected or [], self.selected, is_silence_choice=may_be_silent)
        typed = (("-k", config.option.keyword), ("-m", config.option.markexpr))
        self._expressions = {flag: text for flag, text in typed if text.strip()}
        self._negations: list[tuple[str, Callable[[pytest.Item], bool]]] = []
        for flag, text in self._expressions.items():
            negations = negations_only(text)
            if negations:
                self._negations.append((f'{flag} "{text}"', expression_test(flag, negations)))
        self._passed = passed_before
        if self.stepwise_resumed:
            self._resume_stepwise()

    def ruled_out_by(self, item: pytest.Item) -> str | None:
        """Return what has ruled out an item that is not selected, if anything has."""
        if id(item) in self._removed:
            return self._removed[id(item)]
        for option, allows in self._negations:
            if not allows(item):
                return option
        return None

    def narrow(self, is_wanted: Callable[[pytest.Item], bool]) -> None:
        """Deselect what is not wanted."""
        dropped = [item for item in self.selected if not is_wanted(item)]
        self.selected = without(self.selected, dropped)
        if dropped:
            self._config.hook.pytest_deselected(items=dropped)

    def add_unseen(self, items: Iterable[pytest.Item]) -> None:
        self._cut_off.update((id(item), UNSEEN) for item in items)

    def run_missed_hooks(self, items: Iterable[pytest.Item]) -> bool:
        """Show the items to the hooks that pytest had loaded and that they missed. False if none did."""
        by_selector: dict[str, list[pytest.Item]] = defaultdict(list)
        for item in items:
            if id(item) in self._cut_off:
                by_selector[self._cut_off.pop(id(item))].append(item)
        by_selector.pop(LAST_FAILED, None)  # it chooses last of all
        for selector, offered in by_selector.items():
            self._show(offered, self._plugins_after(selector))
        return bool(by_selector)

    def _plugins_after(self, selector: str) -> list[object]:
        """Return the plugins whose hooks come after a selector's, or around it.

        The conftests that only our search has loaded are left out.
        """
        extra: set[int] = set()
        for plugins in self._file_collector.extra_conftests.values():
            extra.update(map(id, plugins))
        found = []
        is_after = True
        for hook in self._config.hook.pytest_collection_modifyitems.get_hookimpls():  # the last called first
            if hook.plugin_name == selector:
                is_after = False
            if (is_after or hook.wrapper or hook.hookwrapper) and id(hook.plugin) not in extra:
                found.append(hook.plugin)
        return found

    def run_extra_conftest_hooks(self, items: Sequence[pytest.Item], *, are_needed: bool) -> bool:
        """Show the items to the extra conftests above them. False if there are none.

        Items that are not needed are shown only for the names that a hook may give them.
        """
        any_shown = False
        for path, plugins in list(self._file_collector.extra_conftests.items()):
            if not any(hasattr(plugin, "pytest_collection_modifyitems") for plugin in plugins):
                continue
            below = [item for item in items if item.path.is_relative_to(path)]
            new = [item for item in below if (path, id(item)) not in self._introduced]
            if not new:
                continue
            try:
                self._show(new, plugins)
            except (Exception, pytest.fail.Exception, pytest.skip.Exception):
                if are_needed:
                    raise
            else:
                self._introduced.update((path, id(item)) for item in new)
                any_shown = True
        return any_shown

    def dismiss_extra_conftests(self, running: Iterable[pytest.Item]) -> None:
        """Unregister the extra conftests that no test of the run lies under."""
        if not self._file_collector.extra_conftests:
            return
        files = {item.path for item in running}
        for path, plugins in self._file_collector.extra_conftests.items():
            if not any(file.is_relative_to(path) for file in files):
                for plugin in filter(self._config.pluginmanager.is_registered, plugins):
                    self._config.pluginmanager.unregister(plugin)

    def _show(self, items: list[pytest.Item], plugins: Sequence[object]) -> None:
        """Pass items through these plugins' `pytest_collection_modifyitems`, and note what that changes."""
        unasked = [self._collection, *self._selectors.values()]
        hook = hook_of(self._config, "pytest_collection_modifyitems", plugins, but=unasked)
        kept = list(items)
        hook(session=self._session, config=self._config, items=kept)
        self.note_changes(items, kept)

    def note_changes(
        self, before: Sequence[pytest.Item], after: Sequence[pytest.Item], *, is_silence_choice: bool = False
    ) -> None:
        """Note what hooks have made of a list: which items they replaced, and who dropped the others."""
        by, deselected = {}, {}
        for plugin, items in self._collection.deselections:
            for item in items:
                by[id(item)] = plugin
                deselected[id(item)] = item
        self._collection.deselections.clear()
        # One hook may deselect what another has made.
        made = [item for item in deselected.values() if not self._file_collector.knows(item)]
        new = without([*after, *made], before)
        gone = without([*before, *new], after)
        origins = set(map(origin, new))
        replaced = [item for item in gone if origin(item) in origins and id(item) not in by]
        if new:
            _pass_on_marks(replaced, new, self._file_collector.reader.mark_readers)
            self._file_collector.replace(replaced, new)
        for item in without(gone, replaced):
            plugin = by.get(id(item), UNKNOWN_PLUGIN)
            if plugin in self._selectors or (plugin == UNKNOWN_PLUGIN and is_silence_choice):
                self._cut_off[id(item)] = plugin
                if plugin not in NAMING_SELECTORS:
                    self.foreign_selectors[id(item)] = Path(plugin).name or SOMEONE
            elif plugin == "main":
                self._removed[id(item)] = "--deselect"
            else:
                self._removed[id(item)] = _short_name(plugin)
                self.removers.add(_short_name(plugin))

    def resume_stepwise_at(self, failed: object, running: Iterable[pytest.Item]) -> bool:
        """Resume at a failure that pytest could not find, because it was pulled in. False otherwise."""
        if not failed or self.stepwise_resumed:
            return False
        if any(item.nodeid == failed for item in self._collection.collected or ()):
            return False
        self.stepwise_resumed = any(item.nodeid == failed for item in running)
        if self.stepwise_resumed:
            self._resume_stepwise()
        return self.stepwise_resumed

    def _resume_stepwise(self) -> None:
        """Make `--sw` leave out what has really passed.

        pytest drops all that is listed before the failure.
        """
        passed = self._passed
        early = [item for item in self._collection.collected or () if self._cut_off.get(id(item)) == STEPWISE]
        unproven = [item for item in early if item.nodeid not in passed]
        self.run_missed_hooks(unproven)
        for flag, text in self._expressions.items():
            unproven = list(filter(expression_test(flag, text), unproven))
        left_out = sum(item.nodeid in passed for item in (*early, *self.selected))
        self.narrow(lambda item: item.nodeid not in passed)
        self.selected = [item for item in unproven if id(item) not in self._removed] + self.selected
        set_stepwise_status(self._config, f"skipping {left_out} already passed items.")


def _short_name(plugin: str) -> str:
    """Return what messages call a plugin.

    pluggy names a conftest by its full path, and a plugin object by its id.
    """
    if not plugin or plugin.isdigit():
        return SOMEONE
    return Path(plugin).name


def _pass_on_marks(
    replaced: Sequence[pytest.Item], new: Sequence[pytest.Item], names: Collection[str]
) -> None:
    """Copy our marks to the items that replace others.

    An item that is made anew from its function lacks those that hooks gave to the old one.
    """
    marks: dict[object, list[pytest.Mark]] = {}
    for item in replaced:
        own = [mark for mark in item.own_markers if mark.name in names]
        # With several cases nobody knows which new item stands for which, so only what all have counts.
        marks[origin(item)] = [mark for mark in marks.get(origin(item), own) if mark in own]
    for item in new:
        item.own_markers += [mark for mark in marks.get(origin(item), ()) if mark not in item.own_markers]


def negations_only(expression: str) -> str | None:
    """Return the expression with its un-negated terms made true, or None if it negates nothing."""
    in_negation = [False]  # for each open bracket
    follows_not = False
    negates = False
    result = []
    for token in _TOKEN.findall(expression):
        is_negated = in_negation[-1] != follows_not
        if token == "not":
            follows_not = not follows_not
        elif token == "(":
            in_negation.append(is_negated)
            follows_not = False
        elif token == ")":
            in_negation.pop()
        elif token not in ("and", "or"):
            if is_negated:
                negates = True
            else:
                token = f"({token} or not {token})"
            follows_not = False
        result.append(token)
    if not negates:
        return None
    return " ".join(result)
