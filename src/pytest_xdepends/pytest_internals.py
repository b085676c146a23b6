"""Every private name of pytest that the plugin uses. Checked against pytest 8.0 to 9.2."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest
from _pytest.fixtures import reorder_items
from _pytest.main import resolve_collection_argument
from _pytest.mark import KeywordMatcher, MarkMatcher
from _pytest.mark.expression import Expression
from _pytest.pathlib import fnmatch_ex
from _pytest.runner import collect_one_node
from _pytest.skipping import evaluate_skip_marks

__all__ = ["collect_one_node", "fnmatch_ex", "reorder_items"]
# collect_one_node: collects one more node without a second `perform_collect`, which duplicates modules.
# fnmatch_ex: the matching behind `python_files` and `norecursedirs`.
# reorder_items: pytest's own reordering for parametrized fixtures, to tell it from a plugin's.


def spare_from_rewriting(manager: pytest.PytestPluginManager) -> None:
    """pytest rewrites the asserts of a whole plugin package. Where it cannot cache the result
    (PYTHONDONTWRITEBYTECODE, a read-only install), that would cost every worker most of a second."""
    marked: set[str] = getattr(manager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == __package__}


def has_skip_mark(item: pytest.Item) -> bool:
    """Nothing public evaluates `skipif` conditions."""
    return evaluate_skip_marks(item) is not None


def expression_test(option: str, expression: str) -> Callable[[pytest.Item], bool]:
    """pytest applies `-k` and `-m` to a whole list only, and only as they were typed."""
    evaluate = Expression.compile(expression).evaluate
    if option == "-k":
        return lambda item: evaluate(KeywordMatcher.from_item(item))
    matcher: Any = MarkMatcher
    if hasattr(matcher, "from_item"):  # before pytest 9
        return lambda item: evaluate(matcher.from_item(item))
    return lambda item: evaluate(matcher.from_markers(item.iter_markers()))


def pyarg_path(config: pytest.Config, name: str) -> Path:
    """Where a `testpaths` entry leads under `--pyargs`."""
    resolve: Any = resolve_collection_argument
    index = [0] if "arg_index" in resolve.__code__.co_varnames else []
    found = resolve(config.rootpath, name, *index, as_pypath=True)
    path: Path = found[0] if isinstance(found, tuple) else found.path
    return path


def fixture_definitions(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[object]]]:
    """An item names its fixtures in public, but not their scopes."""
    info = getattr(item, "_fixtureinfo", None)
    return info.name2fixturedefs if info else {}


def fixture_instance(definition: pytest.FixtureDef[object]) -> object:
    """An object that changes whenever the fixture is set up anew, even to an equal value."""
    return definition.cached_result


def has_leftovers(session: pytest.Session, item: pytest.Item | None) -> bool:
    """Whether a scope is up that `item` is not in. pytest's setup would fail an assertion on it."""
    deepest = next(reversed(session._setupstate.stack), None)
    if deepest is None or (item and deepest is item.parent):
        return False
    return item is None or deepest not in item.listchain()


def tear_down(last: pytest.Item, item: pytest.Item | None) -> None:
    """End the scopes that `item` is not in. A second `pytest_runtest_teardown` breaks pytest's plugins."""
    capture: Any = last.config.pluginmanager.getplugin("capturemanager")
    with capture.item_capture("teardown", last) if capture else nullcontext():
        last.session._setupstate.teardown_exact(item)


def ending_finalizers(item: pytest.Item, following: pytest.Item | None) -> Iterator[tuple[object, list[Any]]]:
    """The live lists of finalizers of the nodes that end now. A report does not say whose has failed."""
    staying = following.listchain() if following else []
    stack = item.session._setupstate.stack
    return ((node, finalizers) for node, (finalizers, _) in stack.items() if node not in staying)


def recount(
    config: pytest.Config, added: int, really_left_out: Callable[[list[pytest.Item]], list[pytest.Item]]
) -> None:
    """Correct the terminal's counts: no hook takes a deselection back."""
    terminal: Any = config.pluginmanager.getplugin("terminalreporter")
    if terminal:
        terminal._numcollected += added
        if items := really_left_out(list(dict.fromkeys(terminal.stats.pop("deselected", ())))):
            terminal.stats["deselected"] = items


def set_stepwise_status(config: pytest.Config, text: str) -> None:
    """The stepwise plugin has counted by position in the list, which says nothing here."""
    plugin: Any = config.pluginmanager.getplugin("stepwiseplugin")
    plugin.report_status = [text] if isinstance(plugin.report_status, list) else text


def _options(parser: pytest.Parser) -> Iterator[Any]:
    for group in (*parser._groups, parser._anonymous):
        yield from group.options


def adopt_option(parser: pytest.Parser, flag: str, help_text: str, choices: Iterable[str]) -> bool:
    """Take over an option that a replaced plugin has added; a parser cannot remove one."""
    for option in _options(parser):
        if flag in option.names():
            # Before pytest 9 an option keeps its settings in a dict, later in an argparse action.
            settings = vars(option._action) if hasattr(option, "_action") else option._attrs
            settings["help"] = help_text
            if choices:
                settings["choices"] = choices
            return True
    return False
