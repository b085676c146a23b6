"""pytest-cov, which decides before collection whether a run has workers."""

from __future__ import annotations

import sys
from typing import Any

import pytest


def expect_workers(config: pytest.Config) -> None:
    """Make it gather the data of workers too.

    Its two controllers differ only in that, once they have started.
    """
    controller: Any = getattr(config.pluginmanager.getplugin("_cov"), "cov_controller", None)
    if controller and not hasattr(controller, "configure_node"):
        controller.__class__ = sys.modules["pytest_cov.engine"].DistMaster
