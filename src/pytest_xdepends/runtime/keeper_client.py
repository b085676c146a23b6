"""A kept service, from the side of the run: find its keeper, or start one."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from json import loads  # bound now, because suites mock it
from pathlib import Path
from typing import Any, TypedDict

import pytest

from ..core.edges import USES
from ..core.graph import tests_behind
from ..core.plan import Plan, Service, fixture_id, shared_name
from ..internals.pytest import definition_of, requesting_item, visible_fixtures
from ..record import cache, keepers
from ..record.code import matches, watched_files
from ..record.file_lock import locked, pause
from ..record.keepers import Keeper
from ..shared import recipe_of
from .handoff_clients import Fetched
from .requests import Provided


class Assignment(TypedDict):
    """What a keeper is to set up. It is saved as `order.json`."""

    service: str
    file: str  # of one user
    test: list[str]  # the names of that user's nodes in the file
    fixture: str
    overridden: int  # by how many closer fixtures of its name
    given: dict[str, object]  # arguments that do not come from pytest
    handoff: Fetched | None
    prerequisites: list[str]
    definition: str  # see `Service`
    watch: Sequence[str] | None
    watched: dict[str, str]  # the digests of those files
    rests_on: list[str]  # tokens
    locks: Sequence[str]
    spared: list[str]  # the other kept services of the run; the locks have room for these
    arguments: list[str]  # of pytest


def assignment_for(
    service: Service,
    plan: Plan,
    request: pytest.FixtureRequest,
    *,
    needs: Sequence[Provided],
    given: Mapping[str, object],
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
    values = {shared_name(one.service).partition("[")[0]: loads(one.text or "null") for one in needs}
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
        "arguments": list(map(str, request.config.invocation_params.args)),
    }


def attach(config: pytest.Config, assignment: Assignment) -> Provided:
    __tracebackhide__ = True
    folder = cache.keeping_folder(config) / "keepers"
    folder.mkdir(mode=0o700, exist_ok=True)
    keeper = Keeper.of(folder, assignment["service"])
    with locked(keeper.folder.with_suffix(".turn")):  # another run may want it at the same time
        if not keeper.token() or keeper.rests_on != assignment["rests_on"]:
            _make_room(folder, keeper, assignment)
            _start(keeper, assignment, config.invocation_params.dir)
    return provided_by(keeper)


def provided_by(keeper: Keeper) -> Provided:
    up = keeper.read("up")
    logs = [str(keeper.output), *up["logs"]]
    return Provided(
        keeper.service, up["text"], token=up["token"], logs=logs, warnings=up["warnings"], is_kept=True
    )


def _make_room(folder: Path, keeper: Keeper, assignment: Assignment) -> None:
    """End what is left of its last life, what was built on that, and whatever has its locks."""
    others = [other for other in keepers.all_in(folder) if other.folder != keeper.folder]
    rivals = [other for other in others if _has_its_locks(other.read("order"), assignment)]
    ending = {one.read("up").get("token") for one in [keeper, *rivals]} - {None}
    for other in others:
        own = [other.read("up").get("token"), *other.rests_on]
        if not ending.isdisjoint(own):
            other.stop()
    keeper.stop()


def _has_its_locks(other: Mapping[str, Any], assignment: Assignment) -> bool:
    if set(assignment["locks"]).isdisjoint(other.get("locks", ())):
        return False
    return other["service"] not in assignment["spared"]


def _start(keeper: Keeper, assignment: Assignment, folder: Path) -> None:
    __tracebackhide__ = True
    keeper.folder.mkdir(mode=0o700, exist_ok=True)
    keeper.write("order", assignment)
    # In a session of its own, so that neither Ctrl-C nor the end of the terminal reaches it.
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST_")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with keeper.output.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", f"{__package__}.keeper_process", str(keeper.folder)],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **apart,
        )
    try:
        while process.poll() is None and not keeper.read("up"):
            pause()
    finally:
        process.returncode = process.returncode or 0  # or Python would warn that it is still running
    if keeper.read("up"):
        return
    failed, output_text = keeper.read("failed"), keeper.output.read_text("utf-8", "replace")
    keeper.stop()
    if "skip" in failed:
        pytest.skip(failed["skip"])
    title = f"the shared {fixture_id(assignment['service'])} failed in its keeper process"
    report = failed.get("report", "")
    error = pytest.fail.Exception(f"{title}:\n{report}{output_text[-5000:]}", pytrace=False)
    vars(error)["xdepends_name"] = failed.get("name", "its keeper process has ended")
    raise error
