"""Durations, from records or from a file that holds nothing else.

That file is a JSON object of seconds by id, as pytest-split's is. It is meant to be committed, so it is
sorted, and a time changes only when it is well off.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..graph.estimates import Durations
from ..paths import expand
from .decoding import are_seconds
from .files import write_atomically
from .format import MOST_MIB, load_all
from .model import Record, measured

FIXTURES = "fixtures of "  # and then a class or file: the key for the time of its fixtures
WELL_OFF, LEAST_CHANGE = 1.25, 0.02  # a ratio, and seconds


def load_durations(paths: Iterable[Path]) -> Durations:
    """Read durations from files of durations and from records, and from folders of either."""
    seconds: dict[str, float] = {}
    others = []
    for path in paths:
        files = [read_seconds(file) for file, _ in expand([path])]
        for own in files:
            seconds.update((name, max(time, seconds.get(name, 0.0))) for name, time in (own or {}).items())
        if None in files:
            others.append(path)
    records = load_all(others).values()
    found = measured(entry for record in records for entry in (*record.entries(), *record.fixtures))
    tests = {name: time for name, time in seconds.items() if not name.startswith(FIXTURES)}
    fixtures = {name.removeprefix(FIXTURES): time for name, time in seconds.items() if name not in tests}
    return Durations({**tests, **found.tests}, {**fixtures, **found.fixtures})


def save_durations(record: Record, path: Path) -> None:
    """Write the times of a record to a file of durations.

    A test that has not run this time keeps its time, unless the record does not know it any more.
    """
    tests, fixtures = measured([*record.tests, *record.fixtures])
    old = read_seconds(path) or {}
    seconds = {
        name: old[name] for name in (*record.unselected, *(one.id for one in record.tests)) if name in old
    }
    for name, time in {**tests, **{FIXTURES + name: time for name, time in fixtures.items()}}.items():
        before = old.get(name)
        is_near = before is not None and max(time, before) <= WELL_OFF * min(time, before) + LEAST_CHANGE
        seconds[name] = old[name] if is_near else max(0.01, round(float(f"{time:.2g}"), 2))
    write_atomically(path, json.dumps(seconds, indent=1, sort_keys=True, ensure_ascii=False) + "\n")


def read_seconds(path: Path) -> dict[str, float] | None:
    """Return the seconds in a file of durations, or None if it is no such file."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if path.is_file() and path.stat().st_size <= MOST_MIB * 2**20:
            seconds = dict(json.loads(path.read_bytes()))  # pytest-split once wrote a list of pairs
            if "format" not in seconds and all(map(_is_id, seconds)) and are_seconds(*seconds.values()):
                return seconds
    return None


def _is_id(name: object) -> bool:
    return isinstance(name, str) and ("::" in name or name.startswith("fixture"))
