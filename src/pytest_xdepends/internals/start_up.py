"""The two private names that are tried before it is known whether a suite declares anything.

Each is only a convenience, and is passed over if it is missing.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import pytest


def spare_from_rewriting(manager: pytest.PytestPluginManager) -> None:
    """pytest rewrites the asserts of a whole plugin package. Where it cannot cache the result
    (PYTHONDONTWRITEBYTECODE, a read-only install), that would cost every worker most of a second."""
    marked: set[str] = getattr(getattr(manager, "rewrite_hook", None), "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_xdepends"}


def adopt_option(parser: pytest.Parser, flag: str, help_text: str, choices: Iterable[str]) -> bool:
    """Take over an option that a replaced plugin has added, since a parser cannot remove one."""
    with suppress(AttributeError):
        for group in (*parser._groups, parser._anonymous):
            for option in group.options:
                if flag in option.names():
                    _reword(option, help_text, choices)
                    return True
    return False


def _reword(option: object, help_text: str, choices: Iterable[str]) -> None:
    # Before pytest 9 an option keeps its settings in a dict, later in an argparse action.
    action = getattr(option, "_action", None)
    settings = vars(action) if action else getattr(option, "_attrs", {})
    settings["help"] = help_text
    if choices:
        settings["choices"] = choices
