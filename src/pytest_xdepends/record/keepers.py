"""The keepers on this machine: processes that outlive pytest, each with one kept service up.

A keeper is reached only through its folder in pytest's cache, which only its owner can open:

    order.json   what to set up               up.json      the value, once it is up
    alive        locked while it lives        stop         asks it to tear down and end
    output.log   all that it prints           failed.json  an error of its setup or teardown
    ailing       a child process has ended    tmp/         its `tmp_path_factory`

What stays true: a keeper whose folder disappears tears down too, so clearing the cache leaks nothing.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from hashlib import sha256
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path
from typing import Any

from .file_lock import is_locked, pause
from .files import write_atomically


class Keeper:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.alive = folder / "alive"
        self.stop_file = folder / "stop"
        self.ailing = folder / "ailing"
        self.output = folder / "output.log"

    @classmethod
    def of(cls, keepers: Path, key: str) -> Keeper:
        return cls(keepers / sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:16])

    def read(self, name: str) -> dict[str, Any]:
        """Empty if the file is not there."""
        try:
            document: dict[str, Any] = loads((self.folder / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return document

    def write(self, name: str, document: Mapping[str, Any]) -> None:
        write_atomically(self.folder / f"{name}.json", dumps(document), private=True)

    def is_alive(self) -> bool:
        return is_locked(self.alive)

    def token(self) -> str:
        """Of its service, or empty if that is not up and well."""
        if self.ailing.exists() or self.stop_file.exists() or not self.is_alive():
            return ""
        return str(self.read("up").get("token", ""))

    def stop(self) -> str:
        """Tear its service down, and remove all traces. Returns the error of the teardown, if any."""
        error = ""
        if self.is_alive():
            self.stop_file.touch()
            while self.is_alive():
                pause()
            error = self.read("failed").get("report", "")
        shutil.rmtree(self.folder, ignore_errors=True)
        return error


def all_in(keepers: Path) -> Iterator[Keeper]:
    """Each comes before those that it is built on."""
    found = [Keeper(order.parent) for order in keepers.glob("*/order.json")]
    yield from sorted(found, key=lambda keeper: -len(keeper.read("order").get("rests_on", ())))


def standing(keepers: Path) -> set[str]:
    """The tokens of the services that are up, together with all that they are built on."""
    tokens: set[str] = set()
    for keeper in reversed(list(all_in(keepers))):
        if (token := keeper.token()) and tokens.issuperset(keeper.read("order").get("rests_on", ())):
            tokens.add(token)
    return tokens
