"""pytest-playwright, which empties its output folder once in every process."""

from __future__ import annotations

import pytest

from ..internals.pytest import all_fixture_definitions, switch_off


def keep_output_folder(session: pytest.Session) -> None:
    """In a process that starts late, when others may have put screenshots and traces there."""
    for definition in all_fixture_definitions(session):
        if definition.argname == "delete_output_dir":
            if definition.func.__module__.startswith("pytest_playwright"):
                switch_off(definition)
