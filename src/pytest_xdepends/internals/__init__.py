"""The private names of pytest and xdist that the plugin uses: the list of them, and the check of that list.

The check comes before any of them is used. A suite that declares nothing never gets to it, so a release of
pytest or xdist that drops a name cannot break such a suite.

The last functions here run before it is known whether a suite declares anything. Each is only a convenience,
and does nothing if its private name is missing.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from operator import attrgetter

# Not `import pytest`, since the module of that name in this package would take its place.
from pytest import Function, Parser, PytestPluginManager, Session, UsageError

# By where they are looked up: a module, or a kind of object that exists only during a run. Of names that are
# joined by `|`, each release has one.
NAMES = {
    "_pytest.compat": "legacy_path",
    "_pytest.config": "get_config",
    "_pytest.fixtures": "SubRequest TopRequest reorder_items FixtureDef.finish",
    "_pytest.junitxml": "xml_key",
    "_pytest.main": "resolve_collection_argument",
    "_pytest.mark": "KeywordMatcher.from_item MarkMatcher.from_item|MarkMatcher.from_markers",
    "_pytest.mark.expression": "Expression.compile",
    "_pytest.pathlib": "fnmatch_ex",
    "_pytest.runner": "collect_one_node",
    "_pytest.scope": "Scope.Session",
    "_pytest.skipping": "evaluate_skip_marks",
    "config": "_parser._anonymous _parser._groups _parser._inidict",
    "session": "gethookproxy _setupstate.stack _setupstate.teardown_exact _fixturemanager.getfixturedefs"
    " _fixturemanager._getautousenames _fixturemanager._arg2fixturedefs|_fixturemanager._arg2node2fixturedefs"
    " _fixturemanager._arg2fixturedefs|_fixturemanager._arg2nodeid2fixturedefs",
    "terminal": "_numcollected",
    "junit": "node_reporters_ordered cnt_double_fail_tests",
    "stepwise": "report_status",
    "item": "_report_sections stash._storage",
    "function": "_fixtureinfo.name2fixturedefs _request._pyfuncitem _obj",
    "callspec": "_arg2scope indices",
    "metafunc": "_arg2fixturedefs",
    "fixture request": "_fixturedef _pyfuncitem",
    "dsession": "queue.put sched triggershutdown nodemanager _active_nodes terminal",
    "running dsession": "shouldstop",  # which xdist sets only when its loop begins
    "node manager": "specs group.allocate_id setup_node teardown_nodes",
    "interactor": "channel.setcallback pytest_runtestloop",
}
# The plugin does without these, or needs them only in the releases that have them.
OPTIONAL = "_must_rewrite _action _attrs _arg2index _instance _isatty _spec"


def check_names(**objects: object) -> None:
    """Raise a usage error unless pytest's modules and these objects have their private names.

    The keywords are keys of `NAMES`. An object that is None is passed over.
    """
    for place in NAMES:
        if place.startswith("_pytest"):
            try:
                require(import_module(place), place)
            except ImportError as error:
                raise unsupported(str(error)) from None
    for place, owner in objects.items():
        if owner is not None:
            require(owner, place)


def check_session(session: Session) -> None:
    """Check all the private names of pytest that planning and running will use."""
    config, items = session.config, session.items
    function = next((item for item in items if isinstance(item, Function)), None)
    check_names(
        config=config,
        session=session,
        terminal=config.pluginmanager.getplugin("terminalreporter"),
        stepwise=config.pluginmanager.getplugin("stepwiseplugin"),
        item=items[0] if items else None,
        function=function,
        callspec=next((item.callspec for item in items if hasattr(item, "callspec")), None),
    )
    check_names(junit=config.stash.get(import_module("_pytest.junitxml").xml_key, None))


def require(owner: object, place: str) -> None:
    """Raise a usage error unless an object has the names that are listed for it."""
    for names in NAMES[place].split():
        if not any(_has(owner, name) for name in names.split("|")):
            raise unsupported(f"its {place} has no {names}")


def _has(owner: object, name: str) -> bool:
    try:
        attrgetter(name)(owner)
    except AttributeError:
        return False
    return True


def unsupported(reason: str) -> UsageError:
    """Return the error for a release of pytest or xdist that the plugin cannot work with."""
    from importlib.metadata import version

    return UsageError(
        f"pytest-xdepends {version('pytest-xdepends')} cannot plan this run with"
        f" pytest {version('pytest')} and pytest-xdist {version('pytest-xdist')} ({reason})."
        " Upgrade pytest-xdepends, or use earlier releases of those two."
    )


def skip_assert_rewriting(manager: PytestPluginManager) -> None:
    """Keep pytest from rewriting our modules.

    pytest rewrites the asserts of a whole plugin package. Where it cannot cache the result
    (PYTHONDONTWRITEBYTECODE, a read-only install), that would cost every worker most of a second.
    """
    marked: set[str] = getattr(getattr(manager, "rewrite_hook", None), "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_xdepends"}


def adopt_option(parser: Parser, flag: str, help_text: str, choices: Iterable[str]) -> bool:
    """Take over an option that a replaced plugin has added, since a parser cannot remove one."""
    with suppress(AttributeError):
        for group in (*parser._groups, parser._anonymous):
            for option in group.options:
                if flag in option.names():
                    _reword(option, help_text, choices)
                    return True
    return False


def _reword(option: object, help_text: str, choices: Iterable[str]) -> None:
    """Change the help and the choices of an option that another plugin has added."""
    # Before pytest 9 an option keeps its settings in a dict, later in an argparse action.
    action = getattr(option, "_action", None)
    settings = vars(action) if action else getattr(option, "_attrs", {})
    settings["help"] = help_text
    if choices:
        settings["choices"] = choices
