"""The keepers on this machine: processes that outlive pytest, each with one kept service up.

A keeper is reached only through its folder in pytest's cache, which only its owner can open:

    order.json   what to set up               up.json      the value, once it is up
    alive        locked while it lives        stop         asks it to tear down and end
    output.log   all that it prints           failed.json  an error of its setup or teardown
    ailing       a child process has ended    tmp/         its `tmp_path_factory`
    stale.json   why no run may use it again

What stays true: a keeper whose folder disappears tears down too, so clearing the cache leaks nothing.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from hashlib import sha256
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path
from typing import Any

from ..core.plan import fixture_id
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
        """Empty if the file is missing or damaged."""
        try:
            document = loads((self.folder / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return document if isinstance(document, dict) else {}

    def write(self, name: str, document: Mapping[str, Any]) -> None:
        write_atomically(self.folder / f"{name}.json", dumps(document), private=True)

    @property
    def service(self) -> str:
        """The key of its service."""
        return str(self.read("order").get("service", ""))

    @property
    def name(self) -> str:
        return fixture_id(self.service or f"in {self.folder}@")

    @property
    def rests_on(self) -> list[str]:
        """The tokens of the services that it is built on."""
        return list(self.read("order").get("rests_on", ()))

    def mark_stale(self, reason: str) -> None:
        """The first reason counts."""
        if not self.read("stale"):
            self.write("stale", {"reason": reason})

    def is_alive(self) -> bool:
        return is_locked(self.alive)

    def token(self) -> str:
        """Of its service, or empty if that is not up."""
        if self.stop_file.exists() or not self.is_alive():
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


def all_in(keepers: Path) -> list[Keeper]:
    """Each comes before those that it is built on."""
    found = [Keeper(order.parent) for order in sorted(keepers.glob("*/order.json"))]
    return sorted(found, key=lambda keeper: -len(keeper.rests_on))
