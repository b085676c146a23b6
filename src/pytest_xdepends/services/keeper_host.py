"""A kept service, from the side of the run that starts its keeper.

What stays true: until its service is up, a keeper belongs to that run, and ends with it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pytest

from ..core.edges import USES
from ..core.graph import tests_behind
from ..core.plan import Plan, Service, fixture_id, shared_name
from ..internals.pytest import definition_of, requesting_item, visible_fixtures
from ..processes.launcher import start_pytest
from ..processes.locks import locked
from ..processes.owner import Owner, without_markers
from ..processes.waiting import Announce, Limit, wait_until
from ..record import cache
from ..record.code import matches, watched_files
from ..runtime.handoff_clients import Fetched
from ..runtime.requests import Provided
from ..shared import recipe_of
from .keeper import Keeper, all_in

FOLDER = "PYTEST_XDEPENDS_KEEPER"  # in a keeper's environment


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


def assignment_for(
    service: Service,
    plan: Plan,
    request: pytest.FixtureRequest,
    *,
    needs: Sequence[Provided],
    given: Mapping[str, str],
    timeout: float | None,
    handoff: Fetched | None,
) -> Assignment:
    __tracebackhide__ = True
    item, definition = requesting_item(request), definition_of(request)
    recipe, root = recipe_of(definition), request.config.rootpath
    assert recipe
    for pattern in recipe.watch or ():
        if not matches(root, pattern):
            pytest.fail(
                f"the shared fixture {recipe.name} watches {pattern!r}, which is not in {root}", pytrace=False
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
        "watch": recipe.watch,
        "watched": watched_files(root, recipe.watch),
        "rests_on": [one.token for one in needs],
        "locks": service.locks,
        "spared": [other.key for other in plan.services if other.is_kept],
        "timeout": timeout,
    }


class KeeperHost:
    def __init__(self, config: pytest.Config, assignment: Assignment, announce: Announce) -> None:
        self._config = config
        self._assignment = assignment
        self._announce = announce

    def set_up(self, limit: Limit) -> Provided:
        __tracebackhide__ = True
        folder = cache.keeping_folder(self._config) / "keepers"
        folder.mkdir(mode=0o700, exist_ok=True)
        keeper = Keeper.of(folder, self._assignment["service"])
        with locked(keeper.folder.with_suffix(".turn"), limit):  # another run may want it at the same time
            if not keeper.token() or keeper.rests_on != self._assignment["rests_on"]:
                self._make_room(folder, keeper)
                self._start(keeper, limit)
        return keeper.provided()

    def tear_down(self, limit: Limit) -> None:
        """It stays up."""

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
