"""Plugins that choose or shuffle tests by chance or by history, which says nothing about the suite.

What a selector drops can be pulled in. What any other plugin drops is ruled out.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pytest

LAST_FAILED, STEPWISE = "lfplugin", "stepwiseplugin"
PROBE = "xdepends-probe"  # our own, in experiments
REORDERING_PROBE = "xdepends-reordering"  # registered as well, where it sets the order
OUTSPOKEN = ("mark", LAST_FAILED, "nfplugin", STEPWISE, PROBE)  # these name all that they drop
# By top-level module. The first choose by change, and the others split a suite.
SELECTORS = frozenset(
    "testmon pytest_picked pytest_incremental pytest_skippy pytest_smartcollect pytest_rts pytest_fastest"
    " pytest_git_diff pytest_git_selector pytest_diff_selector pytest_changed pytest_impacted"
    " pytest_tia pytest_tach pytest_split pytest_shard pytest_test_groups"
    " pytest_circleci_parallelized".split()
)


def find_selectors(config: pytest.Config, configured: Collection[str]) -> dict[str, object]:
    """By their names as plugins. `configured` has the user's own, as plugin, module or file names."""
    wanted = SELECTORS.union(name.replace("-", "_") for name in configured)
    return {
        name: plugin
        for name, plugin in config.pluginmanager.list_name_plugin()
        if name in OUTSPOKEN or not wanted.isdisjoint({_module(plugin), Path(name).name.replace("-", "_")})
    }


def _module(plugin: Any) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__module__)).partition(".")[0]


def is_shuffled(config: pytest.Config) -> bool:
    """Whether the order of the items is one that the suite's author never chose."""
    options = ("randomly_reorganize", "random_order_enabled", "lf", "failedfirst", "newfirst")
    if any(config.getoption(name, False) for name in options):
        return True
    return any(config.pluginmanager.has_plugin(name) for name in ("TestmonSelect", REORDERING_PROBE))
