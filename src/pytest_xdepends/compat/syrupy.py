"""syrupy, which deletes the snapshots that a run has not used."""

from __future__ import annotations

import pytest


def keep_snapshots(item: pytest.Item) -> None:
    """syrupy takes a blocked test that is reported as failed to have run, and would delete its snapshots."""
    if session := getattr(item.config, "_syrupy", None):
        session.ran_item(item.nodeid, "skipped")
