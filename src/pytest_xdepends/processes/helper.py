"""The plugin in every pytest that we start beside the run. Only the run itself may write the user's files.

It switches off the reports, logs and cache entries of pytest and of the plugins that are known to write some.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator

import pytest

SYS_PATH = "PYTEST_XDEPENDS_SYS_PATH"  # the run's. PYTHONPATH would reach the services' own children.

# By the names of options in `config.option`.
EMPTYING = ("cacheclear", "clean_alluredir")
WRITING = (
    *("xmlpath", "pastebin", "lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip", "stepwise_reset"),
    *("usepdb", "trace", "report_log", "htmlpath", "allure_report_dir", "json_report", "csv_path", "ctrf"),
    *("nunit_xmlpath", "cucumber_json_path", "md_report", "tap_files", "tap_combined", "store_durations"),
    *("testmon", "testmon_noselect", "benchmark_save", "benchmark_autosave"),
)
CACHE_WRITERS = ("lfplugin", "nfplugin")


def pytest_addoption() -> None:
    """Take over the run's `sys.path`, in the first hook that pytest calls."""
    if SYS_PATH in os.environ:
        sys.path[:] = json.loads(os.environ.pop(SYS_PATH))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    early_config.known_args_namespace.cov_source = []  # pytest-cov starts in this hook, and erases its data
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if config.getoption("depends_keep") or config.getoption("depends_cleanup"):
        from ..record.added_options import added_options

        added_options(config)  # as they were typed
    options = vars(config.option)
    options.update((name, None) for name in (*EMPTYING, *WRITING) if options.get(name))
    options["log_file"] = os.devnull
    if "tracing" in options and "output" in options:  # pytest-playwright empties that folder
        options["output"] = f"{config.option.basetemp}-playwright"
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for name in filter(config.pluginmanager.has_plugin, CACHE_WRITERS):
        config.pluginmanager.unregister(name=name)


def keep_earlier_output(config: pytest.Config) -> None:
    """Keep a worker that starts during the run from emptying reports and logs. It still writes to them."""
    options = vars(config.option)
    options.update((name, False) for name in EMPTYING if name in options)
    if "log_file_mode" in options:
        options["log_file_mode"] = "a"
    else:  # before pytest 8.1
        options["log_file"] = os.devnull
