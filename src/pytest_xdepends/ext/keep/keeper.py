"""Keepers, as a run starts, finds and stops them. A keeper is a process that outlives pytest, with one
service up.

A keeper is reached only through its folder in pytest's cache, which only its owner can open:

    order.json     what to set up              up.json       the value, once it is up
    process.json   its process id              failed.json   an error of its setup or teardown
    lock           held while it lives         stale.json    why no run may use it again
    owned          its children and folders    stop          asks it to tear down and end
    output.log     all that it prints          ailing        a child process has ended

What stays true: until its service is up, a keeper belongs to the run that starts it, and ends with that run.
A keeper whose folder disappears tears down too, so deleting the cache leaks nothing.
"""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path
from typing import Any, TypedDict

import pytest

from ...graph.edges import USES, tests_behind
from ...graph.plan import fixture_id, shared_name
from ...internals.pytest import definition_of, requesting_item, visible_fixtures
from ...notices import WaitNotices
from ...processes.launcher import start_pytest
from ...processes.owner import Owner, end_recorded, without_markers
from ...processes.waiting import Announce, Limit, has_old_lock, is_locked, locked, wait_until
from ...record import KEEPING
from ...record.code import matches, watched_files
from ...record.files import check_writable, write_atomically
from ...runtime.messages import Provided
from ...runtime.own_fixtures import Fetched
from ...services.fixtures import KeptService
from ...shared import spec_of

FOLDER = "PYTEST_XDEPENDS_KEEPER"  # in a keeper's environment


class Keeper:
    """One keeper, as other processes see it through its folder."""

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
        """Return the content of one of its JSON files, or nothing if that is missing or damaged."""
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
        """Note why no run may use it again. The first reason counts."""
        if not self.read("stale"):
            self.write("stale", {"reason": reason})

    def is_alive(self) -> bool:
        return is_locked(self.lock_file) or has_old_lock(self.folder / "alive")

    def token(self) -> str:
        """Return the token of its service, or an empty one if that is not up."""
        if self.stop_file.exists() or not self.is_alive():
            return ""
        return str(self.read("up").get("token", ""))

    def provided(self) -> Provided:
        """Return the value, logs and environment that the kept service has given."""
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
    """Return the keepers in a folder, each before those that it is built on."""
    found = [Keeper(order.parent) for order in sorted(keepers.glob("*/order.json"))]
    return sorted(found, key=lambda keeper: -len(keeper.rests_on))


def stop_all(keepers: Path, config: pytest.Config) -> None:
    """Stop every keeper in a folder."""
    for keeper in all_in(keepers):
        keeper.stop(WaitNotices(config))


def keeping_folder(config: pytest.Config) -> Path:
    """Return the cache folder of what is kept. One that cannot be written is a usage error."""
    if not hasattr(config, "cache"):
        raise pytest.UsageError(
            "--depends-keep and --depends-cleanup need pytest's cache, which is switched off"
        )
    try:
        folder = config.cache.mkdir("xdepends")
        (folder / "owed").mkdir(mode=0o700, exist_ok=True)
        check_writable(folder / "kept.json")
    except OSError as error:
        raise pytest.UsageError(
            f"--depends-keep and --depends-cleanup must write to pytest's cache, and cannot: {error}."
            " Choose another folder with -o cache_dir=FOLDER."
        ) from None
    if not config.cache.get(KEEPING, False):
        config.cache.set(KEEPING, True)
    return folder


class Assignment(TypedDict):
    """What a keeper is to set up. It is saved as `order.json`."""

    service: str
    file: str  # of one user
    test: list[str]  # the names of that user's nodes in the file
    fixture: str
    overridden: int  # by how many closer fixtures of its name
    given: dict[str, str]  # the arguments that do not come from pytest, as JSON
    handoff: Fetched | None
    prerequisites: list[str]
    definition: str  # see `Service`
    watch: Sequence[str] | None
    watched: dict[str, str]  # the digests of those files
    rests_on: list[str]  # tokens
    locks: Sequence[str]
    spared: list[str]  # the other kept services of the run; the locks have room for these
    timeout: float | None


def assignment_for(kept: KeptService) -> Assignment:
    """Return what the keeper of a service is to be told."""
    __tracebackhide__ = True
    service, plan, request, needs, given, timeout, handoff, _ = kept
    item, definition = requesting_item(request), definition_of(request)
    spec, root = spec_of(definition), request.config.rootpath
    assert spec
    for pattern in spec.watch or ():
        if not matches(root, pattern):
            pytest.fail(
                f"the shared fixture {spec.name} watches {pattern!r}, which is not in {root}", pytrace=False
            )
    own = [other for other, kind in plan.edges[service.node] if kind != USES]
    values = {shared_name(one.service).partition("[")[0]: one.text or "null" for one in needs}
    return {
        "service": service.key,
        "file": str(item.path),
        "test": [node.name for node in item.listchain() if node.path == item.path],
        "fixture": definition.argname,
        "overridden": list(visible_fixtures(item, definition.argname))[::-1].index(definition),
        "given": {**given, **values},
        "handoff": handoff,
        "prerequisites": [plan.label(test) for test in tests_behind(plan.edges, plan.is_test, own)],
        "definition": service.definition,
        "watch": spec.watch,
        "watched": watched_files(root, spec.watch),
        "rests_on": [one.token for one in needs],
        "locks": service.locks,
        "spared": [other.key for other in plan.services if other.is_kept],
        "timeout": timeout,
    }


class KeeperHost:
    """Runs a service in a keeper, which it starts unless a fitting one is up."""

    def __init__(self, config: pytest.Config, assignment: Assignment, announce: Announce) -> None:
        self._config = config
        self._assignment = assignment
        self._announce = announce

    def set_up(self, limit: Limit) -> Provided:
        """Return the value of a keeper that is up and can be used, or else of a new one."""
        __tracebackhide__ = True
        folder = keeping_folder(self._config) / "keepers"
        folder.mkdir(mode=0o700, exist_ok=True)
        keeper = Keeper.of(folder, self._assignment["service"])
        with locked(keeper.folder.with_suffix(".turn"), limit):  # another run may want it at the same time
            if not keeper.token() or keeper.rests_on != self._assignment["rests_on"]:
                self._make_room(folder, keeper)
                self._start(keeper, limit)
        return keeper.provided()

    def tear_down(self, limit: Limit) -> None:
        """Do nothing, since a kept service stays up."""

    def last_output(self) -> str:
        return ""  # it is in the error

    def _make_room(self, folder: Path, keeper: Keeper) -> None:
        """End what is left of its last life, what was built on that, and whatever has its locks."""
        others = [other for other in all_in(folder) if other.folder != keeper.folder]
        rivals = [other for other in others if self._has_its_locks(other.read("order"))]
        ending = {one.read("up").get("token") for one in [keeper, *rivals]} - {None}
        for other in others:
            if not ending.isdisjoint([other.read("up").get("token"), *other.rests_on]):
                other.stop(self._announce)
        keeper.stop(self._announce)

    def _has_its_locks(self, other: Mapping[str, Any]) -> bool:
        if set(self._assignment["locks"]).isdisjoint(other.get("locks", ())):
            return False
        return other["service"] not in self._assignment["spared"]

    def _start(self, keeper: Keeper, limit: Limit) -> None:
        """Start a keeper, and wait until its service is up. Only then may it outlive the run."""
        __tracebackhide__ = True
        keeper.folder.mkdir(mode=0o700, exist_ok=True)
        keeper.write("order", self._assignment)
        try:
            with Owner() as owner:
                process = start_pytest(
                    self._config,
                    owner,
                    [f"-p{__package__}.keeper_process", "-qq", "--capture=no"],
                    keeper.output,
                    variables={FOLDER: str(keeper.folder)},
                    environment=without_markers(os.environ),
                )
                limit.process = process.pid
                wait_until(lambda: process.poll() is not None or keeper.read("up"), limit)
                if keeper.read("up"):
                    owner.release()
                    return
            self._raise_failure(keeper)
        except BaseException:
            keeper.stop(self._announce)
            raise

    def _raise_failure(self, keeper: Keeper) -> None:
        """Raise here the failure, skip or exit that the setup has had in the keeper."""
        __tracebackhide__ = True
        failed = keeper.read("failed")
        if "skip" in failed:
            pytest.skip(failed["skip"])
        if "exit" in failed:
            pytest.exit(*failed["exit"])
        title = f"the shared {fixture_id(self._assignment['service'])} failed in its keeper process"
        output = keeper.output.read_text("utf-8", "replace")[-5000:]
        error = pytest.fail.Exception(f"{title}:\n{failed.get('report', '')}{output}", pytrace=False)
        vars(error)["xdepends_name"] = failed.get("name", "its keeper process has ended")
        raise error
