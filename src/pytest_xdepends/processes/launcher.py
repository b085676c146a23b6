"""Starts another pytest with the user's arguments: a keeper, a round of pending cleanups, or a trial."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from json import dumps  # bound now, because suites mock it
from pathlib import Path

import pytest

from . import helper
from .owner import Owner

# They would make it look like a worker, or write coverage data.
NOT_INHERITED = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_TESTRUNUID", "PYTEST_CURRENT_TEST", "COV_CORE_")


def start_pytest(
    config: pytest.Config,
    owner: Owner,
    options: Sequence[str],
    output: Path,
    *,
    variables: Mapping[str, str] = {},
    environment: Mapping[str, str] = os.environ,
    invocation: tuple[Sequence[str], str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start it without workers, unless `options` ask for some. Those come after the user's, so they count.

    `invocation` has the arguments and the folder of another run, to use in place of this one's.
    """
    typed, folder = invocation or (
        list(map(str, config.invocation_params.args)),
        str(config.invocation_params.dir),
    )
    own = ["--color=no"]
    if hasattr(config.option, "numprocesses"):
        own.append("-n0")
    if config.option.debug:  # pytest opens that file before a plugin could stop it
        own.append(f"--debug={os.devnull}")
    end = typed.index("--") if "--" in typed else len(typed)
    arguments = [f"-p{helper.__name__}", *typed[:end], *own, *options, *typed[end:]]
    inherited = {name: value for name, value in environment.items() if not name.startswith(NOT_INHERITED)}
    with output.open("ab") as file:
        return owner.start(
            [sys.executable, "-u", "-m", "pytest", *arguments],
            cwd=folder,
            env={**inherited, **variables, helper.SYS_PATH: dumps(list(map(str, sys.path)))},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
