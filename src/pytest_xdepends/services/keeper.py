"""The keepers on this machine: processes that outlive pytest, each with one kept service up.

A keeper is reached only through its folder in pytest's cache, which only its owner can open:

    order.json     what to set up              up.json       the value, once it is up
    process.json   its process id              failed.json   an error of its setup or teardown
    lock           held while it lives         stale.json    why no run may use it again
    owned          its children and folders    stop          asks it to tear down and end
    output.log     all that it prints          ailing        a child process has ended

What stays true: a keeper whose folder disappears tears down too, so deleting the cache leaks nothing.
"""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path
from typing import Any

from ..core.plan import fixture_id
from ..processes.locks import has_old_lock, is_locked
from ..processes.owner import end_recorded
from ..processes.waiting import Announce, Limit, wait_until
from ..record.files import write_atomically
from ..runtime.requests import Provided


class Keeper:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock_file = folder / "lock"
        self.owned = folder / "owned"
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

    @property
    def process(self) -> int:
        """0 if that is not known."""
        return int(self.read("process").get("id", 0))

    def mark_stale(self, reason: str) -> None:
        """The first reason counts."""
        if not self.read("stale"):
            self.write("stale", {"reason": reason})

    def is_alive(self) -> bool:
        return is_locked(self.lock_file) or has_old_lock(self.folder / "alive")

    def token(self) -> str:
        """Of its service, or empty if that is not up."""
        if self.stop_file.exists() or not self.is_alive():
            return ""
        return str(self.read("up").get("token", ""))

    def provided(self) -> Provided:
        up = self.read("up")
        return Provided(
            self.service,
            up["text"],
            token=up["token"],
            logs=[str(self.output), *up["logs"]],
            warnings=up["warnings"],
            environment=up.get("environment", {}),
            is_kept=True,
        )

    def stop(self, announce: Announce) -> str:
        """Tear its service down, and remove all traces. Returns the error of the teardown, if any."""
        limit = Limit(f"the teardown of the kept {self.name}", announce)
        limit.process = self.process
        try:
            if not self.is_alive():
                return ""
            self.stop_file.touch()
            wait_until(lambda: not self.is_alive(), limit)
            return str(self.read("failed").get("report", ""))
        finally:
            if limit.process and self.is_alive():  # the wait has been cut short
                with suppress(OSError):
                    os.kill(limit.process, getattr(signal, "SIGKILL", signal.SIGTERM))
            end_recorded(self.owned)
            shutil.rmtree(self.folder, ignore_errors=True)

    def end_orphans(self) -> None:
        """End what it has left behind, if it has died."""
        if self.owned.exists() and not self.is_alive():
            end_recorded(self.owned)


def all_in(keepers: Path) -> list[Keeper]:
    """Each comes before those that it is built on."""
    found = [Keeper(order.parent) for order in sorted(keepers.glob("*/order.json"))]
    return sorted(found, key=lambda keeper: -len(keeper.rests_on))
