"""Every private name of pytest and pluggy that the plugin uses. Checked against pytest 8.0 to 9.2."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pluggy
import pytest
from _pytest.compat import legacy_path
from _pytest.config import get_config
from _pytest.fixtures import SubRequest, TopRequest, reorder_items
from _pytest.junitxml import xml_key
from _pytest.main import resolve_collection_argument
from _pytest.mark import KeywordMatcher, MarkMatcher
from _pytest.mark.expression import Expression
from _pytest.pathlib import fnmatch_ex
from _pytest.runner import collect_one_node
from _pytest.scope import Scope
from _pytest.skipping import evaluate_skip_marks

from . import require

__all__ = ["collect_one_node", "fnmatch_ex", "reorder_items"]
# collect_one_node: collects one more node without a second `perform_collect`, which duplicates modules.
# fnmatch_ex: the matching behind `python_files` and `norecursedirs`.
# reorder_items: pytest's own reordering for parametrized fixtures, to tell it from a plugin's.


def has_skip_mark(item: pytest.Item) -> bool:
    """Return whether a mark skips a test. Nothing public evaluates `skipif` conditions."""
    return evaluate_skip_marks(item) is not None


def is_skipped_by_mark(item: pytest.Item) -> bool:
    """Return whether a mark skips this item. A condition that cannot be evaluated counts as false."""
    try:
        return has_skip_mark(item)
    except (Exception, pytest.fail.Exception):
        return False


def expression_test(option: str, expression: str) -> Callable[[pytest.Item], bool]:
    """Return a function that says whether one item matches a `-k` or `-m` expression.

    pytest applies `-k` and `-m` to a whole list only, and only as they were typed.
    """
    evaluate = Expression.compile(expression).evaluate
    if option == "-k":
        return lambda item: evaluate(KeywordMatcher.from_item(item))
    matcher: Any = MarkMatcher
    if hasattr(matcher, "from_item"):  # before pytest 9
        return lambda item: evaluate(matcher.from_item(item))
    return lambda item: evaluate(matcher.from_markers(item.iter_markers()))


def pyarg_path(config: pytest.Config, name: str) -> Path:
    """Return where a `testpaths` entry leads under `--pyargs`."""
    resolve: Any = resolve_collection_argument
    index = [0] if "arg_index" in resolve.__code__.co_varnames else []
    found = resolve(config.rootpath, name, *index, as_pypath=True)
    path: Path = found[0] if isinstance(found, tuple) else found.path
    return path


def added_arguments(config: pytest.Config) -> list[Any]:
    """Return the definitions of the command-line options that are neither pytest's own nor xdist's."""

    def arguments(parser: Any) -> list[Any]:
        groups = dict.fromkeys([parser._anonymous, *parser._groups])
        return [argument for group in groups if group.name != "xdist" for argument in group.options]

    built_in = {argument.dest for argument in arguments(get_config()._parser)}
    return [argument for argument in arguments(config._parser) if argument.dest not in built_in]


def added_settings(config: pytest.Config) -> set[str]:
    """Return the names of the configuration options that are not pytest's own."""
    return config._parser._inidict.keys() - get_config()._parser._inidict.keys() - {"addopts", "pythonpath"}


def fixture_definitions(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[object]]]:
    """Return the definitions of an item's fixtures, by name.

    An item names its fixtures in public, but not their scopes.
    """
    info = getattr(item, "_fixtureinfo", None)
    return info.name2fixturedefs if info else {}


def definitions_of(item: pytest.Item) -> list[pytest.FixtureDef[object]]:
    """Return the definitions of all the fixtures that an item takes, also those that are overridden."""
    return [definition for definitions in fixture_definitions(item).values() for definition in definitions]


def taken_fixtures(item: pytest.Item) -> list[pytest.FixtureDef[object]]:
    """Return the closest definition of each fixture that an item takes."""
    return [definitions[-1] for definitions in fixture_definitions(item).values() if definitions]


def all_fixture_definitions(session: pytest.Session) -> Iterator[pytest.FixtureDef[object]]:
    """Yield every fixture definition, also those that no test names."""
    manager: Any = session._fixturemanager
    if hasattr(manager, "_arg2fixturedefs"):  # before pytest 9.2
        lists = manager._arg2fixturedefs.values()
    else:
        indexes = (*manager._arg2node2fixturedefs.values(), *manager._arg2nodeid2fixturedefs.values())
        lists = (definitions for index in indexes for definitions in index.values())
    for definitions in lists:
        yield from definitions


def visible_fixtures(node: Any, name: str) -> Sequence[pytest.FixtureDef[object]]:
    """Return the definitions of a name as a test under `node` sees them, the closest last."""
    find: Any = node.session._fixturemanager.getfixturedefs
    return find(name, _as_fixture_manager_takes(node)) or ()


def closest_fixture(node: Any, name: str) -> pytest.FixtureDef[object] | None:
    """Return the definition that a name means to a test under `node`."""
    definitions = visible_fixtures(node, name)
    if not definitions:
        return None
    return definitions[-1]


def _as_fixture_manager_takes(node: Any) -> object:
    if pytest.version_tuple < (8, 1):
        return node.nodeid
    return node


def set_argument_names(definition: pytest.FixtureDef[object], names: tuple[str, ...]) -> None:
    """Set the fixtures that pytest sets up for another, and whose scopes it checks."""
    vars(definition)["argnames"] = names


def requesting_item(request: pytest.FixtureRequest) -> pytest.Item:
    """Return the test for which a fixture is being set up.

    The `node` of a session fixture's request is the session, from where no conftest's fixture is seen.
    """
    return request._pyfuncitem


def definition_of(request: pytest.FixtureRequest) -> pytest.FixtureDef[object]:
    """Return the definition of the fixture that was given this request. Its name may stand for several."""
    require(request, "fixture request")
    definition: pytest.FixtureDef[object] = vars(request)["_fixturedef"]
    return definition


def requested_names(item: pytest.Item) -> list[str]:
    """Return the fixtures of a running test, with those that it has asked for since it began."""
    return getattr(getattr(item, "_request", None), "fixturenames", [])


def fixture_finisher(request: pytest.FixtureRequest) -> Callable[[], None]:
    """Return a function that tears down the fixture being set up, after those that are built on it.

    It does nothing if pytest has torn that instance down already.
    """
    definition: Any = definition_of(request)
    is_up = [True]
    request.addfinalizer(is_up.clear)

    def finish() -> None:
        if is_up:
            definition.finish(request)

    return finish


def autouse_names(item: Any) -> list[str]:
    find = item.session._fixturemanager._getautousenames
    return list(find(_as_fixture_manager_takes(item)))


def switch_off(definition: pytest.FixtureDef[object]) -> None:
    vars(definition)["func"] = lambda **arguments: None


def request_outside_test(
    item: Any, definition: pytest.FixtureDef[object], *, as_argument: bool = False
) -> pytest.FixtureRequest:
    """Return a request for a session fixture as this item would make it, though the item is not running.

    With `as_argument`, it is that of a nameless fixture, which can ask for this one.
    """
    if as_argument:
        definition = copy.copy(definition)
        vars(definition)["argname"] = ""
    item.session._setupstate.stack.setdefault(item.session, ([item.session.teardown], None))
    name, callspec = definition.argname, getattr(item, "callspec", None)
    request: Any = SubRequest(
        TopRequest(item, _ispytest=True), Scope.Session, None, 0, definition, _ispytest=True
    )
    if callspec and name in callspec.params:
        request.param, request.param_index = callspec.params[name], callspec.indices[name]
    else:
        del request.param
    if hasattr(request, "_arg2index"):  # before pytest 8.2, this says which definitions are in use
        request._arg2index[name] = -1
    return request  # type: ignore[no-any-return]


def add_shared_arguments(metafunc: Any, definition: pytest.FixtureDef[object], names: Sequence[str]) -> None:
    """Make a fixture take more fixtures, also for the test whose cases are being made."""
    set_argument_names(definition, tuple(dict.fromkeys([*definition.argnames, *names])))
    for name in names:
        if name not in metafunc.fixturenames:
            metafunc.fixturenames.append(name)
            metafunc._arg2fixturedefs[name] = visible_fixtures(metafunc.definition, name)


def wide_parameters(callspec: Any) -> tuple[str, ...]:
    """Return the names of the parameters of class scope or wider.

    Only the call specification knows scopes.
    """
    return tuple(name for name, scope in callspec._arg2scope.items() if scope.value != "function")


def has_leftovers(session: pytest.Session, item: pytest.Item | None) -> bool:
    """Return whether a scope is up that `item` is not in. pytest's setup would fail an assertion on it."""
    deepest = next(reversed(session._setupstate.stack), None)
    if deepest is None or (item and deepest is item.parent):
        return False
    return item is None or deepest not in item.listchain()


def end_scopes(session: pytest.Session, kept: Any) -> None:
    """End the scopes that a node is not in, with no hook around it."""
    session._setupstate.teardown_exact(kept)


def abandon_scopes(session: pytest.Session) -> None:
    """Forget every pending teardown, which pytest would otherwise run on its way out."""
    session._setupstate.stack.clear()


@contextmanager
def scopes_kept(kept: Any, following: pytest.Item | None) -> Iterator[None]:
    """Spare the fixtures of a node, and of those above it, from a teardown that would end them."""
    stack = kept.session._setupstate.stack
    staying = following.listchain() if following else []
    spared = {}
    for node in kept.listchain():
        if node in stack and node not in staying:
            finalizers, error = stack[node]
            spared[node] = (list(finalizers), error)
            finalizers.clear()
    try:
        yield
    finally:
        stack.update(spared)


def item_state(item: pytest.Item) -> Callable[[], None]:
    """Return a function that puts back what plugins keep on an item now and remove in its teardown."""
    stash, attributes = dict(item.stash._storage), dict(vars(item))

    def restore() -> None:
        item.stash._storage.update(stash)
        vars(item).update({**attributes, **vars(item), "funcargs": {}})

    return restore


def forget_output(item: pytest.Item) -> None:
    """Drop what was captured for an item so far, which would otherwise be reported again."""
    item._report_sections.clear()


def reset_item(item: pytest.Item, properties: Sequence[tuple[str, object]]) -> None:
    """Make an item that has run as good as new: pytest keeps its output and the instance of its class."""
    forget_output(item)
    item.user_properties[:] = properties
    # Since pytest 9, a test that passes is failed for any subtest of it that ever has.
    if key := getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None):
        counts: dict[object, int] = item.config.stash.get(key, {})
        counts.pop(getattr(item, "id", item.nodeid), None)
    if getattr(item, "cls", None):
        vars(item).pop("_instance", None)
        vars(item)["_obj"] = None


def merge_junit_case(config: pytest.Config) -> None:
    """Move the latest element of the JUnit report into the earlier one for the same test."""
    xml: Any = config.stash.get(xml_key, None)
    if xml is None:
        return
    cases = [reporter for reporter in xml.node_reporters_ordered if "to_xml" in vars(reporter)]
    if not cases:
        return
    latest = cases[-1].to_xml()
    for case in (reporter.to_xml() for reporter in reversed(cases[:-1])):
        if all(case.get(name) == latest.get(name) for name in ("classname", "name")):
            case.extend(latest)
            xml.node_reporters_ordered.remove(cases[-1])
            xml.cnt_double_fail_tests += 1  # which is taken off the number of tests
            return


@contextmanager
def called_last(hook: pluggy.HookCaller, plugins: Sequence[object]) -> Iterator[None]:
    """Put off these plugins' implementations of a hook until the block has ended.

    Use it inside a wrapper of that hook.
    """
    implementations: list[Any] = [
        one for one in hook.get_hookimpls() if any(one.plugin is own for own in plugins)
    ]
    functions = [one.function for one in implementations]
    calls: list[tuple[Any, tuple[object, ...]]] = []
    for one, function in zip(implementations, functions, strict=True):
        one.function = lambda *arguments, function=function: calls.append((function, arguments))
    try:
        yield
    finally:
        for one, function in zip(implementations, functions, strict=True):
            one.function = function
    for function, arguments in calls:
        function(*arguments)


def ending_finalizers(item: pytest.Item, following: pytest.Item | None) -> Iterator[tuple[object, list[Any]]]:
    """Return the live lists of finalizers of the nodes that end now.

    A report does not say whose has failed.
    """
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


def hook_of(
    config: pytest.Config, name: str, plugins: Iterable[object], but: Iterable[object]
) -> pluggy.HookCaller:
    """Return a hook that calls only some plugins. They go by identity, since a plugin may define `==`."""
    manager = config.pluginmanager
    called = set(map(id, plugins)) - set(map(id, but))
    return manager.subset_hook_caller(name, [one for one in manager.get_plugins() if id(one) not in called])


def is_ignored(path: Path, folder: pytest.Collector, unasked: Iterable[object]) -> bool:
    """Return what `pytest_ignore_collect` says without some plugins.

    Older releases wrap this hook, to give its implementations the path as a `py.path` too.
    """
    config, hook = folder.config, inspect.unwrap(folder.ihook.pytest_ignore_collect)
    caller = hook_of(config, hook.name, [one.plugin for one in hook.get_hookimpls()], but=unasked)
    return bool(caller(collection_path=path, path=legacy_path(path), config=config))


def set_stepwise_status(config: pytest.Config, text: str) -> None:
    """Replace the line that `--sw` prints.

    The stepwise plugin has counted by position in the list, which says nothing here.
    """
    plugin: Any = config.pluginmanager.getplugin("stepwiseplugin")
    plugin.report_status = [text] if isinstance(plugin.report_status, list) else text


def show_all_to_collection(config: pytest.Config) -> None:
    """Let collection see all files and tests again.

    Under `--lf`, two plugins hide the files and tests that did not fail last time.
    """
    for name in ("lfplugin-collwrapper", "lfplugin-collskip"):
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)


@contextmanager
def given_arguments(definition: pytest.FixtureDef[object], arguments: Mapping[str, object]) -> Iterator[None]:
    """Call a fixture's function with more arguments than pytest knows of."""
    function = definition.func
    with_argument = partial(function, **arguments)
    vars(with_argument)["__name__"] = definition.argname
    vars(definition)["func"] = with_argument
    try:
        yield
    finally:
        vars(definition)["func"] = function


def crash_of(report: pytest.TestReport) -> Any:
    """Return the `message`, `path` and `lineno` of the exception behind a failure, or None."""
    return getattr(report.longrepr, "reprcrash", None)


def hide_values(report: pytest.TestReport, names: Container[str], mask: Callable[[str], str]) -> None:
    """Keep the variables with these names out of a traceback, and mask the text of the other arguments."""
    for traceback, *_ in getattr(report.longrepr, "chain", ()):
        for entry in traceback.reprentries:
            if arguments := getattr(entry, "reprfuncargs", None):
                arguments.args = [
                    (name, "<shared value>" if name in names else mask(str(shown)))
                    for name, shown in arguments.args
                ]
            if variables := getattr(entry, "reprlocals", None):
                variables.lines = [line for line in variables.lines if line.partition(" ")[0] not in names]


def xunit_name(definition: pytest.FixtureDef[object]) -> str | None:
    """Return the function that a fixture of pytest's own stands for, such as `setUpClass`."""
    names = ("setUpClass", "setup_class", "setup_module")
    return next((name for name in names if f"_{name}_fixture" in definition.argname), None)


def is_built_in(definition: pytest.FixtureDef[object]) -> bool:
    return definition.func.__module__.startswith("_pytest.")
