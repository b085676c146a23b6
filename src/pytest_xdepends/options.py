"""The command-line options and configuration keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import pytest

from .internals import adopt_option


class Option(NamedTuple):
    """One option.

    `name` is the configuration key, and with dashes the flag. The first choice is the default.
    """

    name: str
    kind: Literal["flag", "choice", "text", "list"]
    help: str
    choices: Sequence[str] = ()
    metavar: str = "FILE"
    where: Literal["both", "cli", "ini"] = "both"
    in_report: str = ""  # for a file that a run writes: the help of the same option of `xdepends report`

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


TASKS = {
    "seeing the plan": (
        Option("depends_plan", "flag", "Print the batches and exit without running anything.", where="cli"),
        Option(
            "depends_why",
            "list",
            "Explain a test's place in the run, and exit. Repeatable.",
            metavar="REFERENCE",
            where="cli",
        ),
    ),
    "finding causes and rules": (
        Option(
            "depends_explain",
            "text",
            "Find out why one test, or the failed tests of a run record, have failed.",
            metavar="RECORD|TEST",
            where="cli",
        ),
        Option(
            "depends_check",
            "flag",
            "Check that the selected tests depend on nothing undeclared, and can run in parallel.",
            where="cli",
        ),
        Option(
            "depends_discover",
            "flag",
            "Find the rules that the suite needs under -n, by running it many times, and save them.",
            where="cli",
        ),
        Option(
            "depends_reset",
            "text",
            "Run COMMAND before each trial of those three.",
            metavar="COMMAND",
        ),
        Option(
            "depends_budget",
            "text",
            "Start no trial after this time, such as 90s, 20m or 1h.",
            metavar="TIME",
        ),
    ),
    "selecting and debugging": (
        Option(
            "depends_stage",
            "list",
            "Select one stage. Tests in no stage go with the first. Repeatable.",
            metavar="NAME",
            where="cli",
        ),
        Option(
            "depends_only_selected",
            "flag",
            "Run only the selected tests, and count absent prerequisites as passed.",
        ),
        Option("depends_with_dependents", "flag", "Also select the tests that depend on the selected ones."),
        Option(
            "depends_selectors",
            "list",
            "Plugins or conftests that only choose tests, so that what they drop can be pulled in.",
            where="ini",
        ),
        Option(
            "depends_keep",
            "flag",
            "For debugging: reuse the passes and kept fixtures of earlier runs, and put cleanups off.",
            where="cli",
        ),
        Option(
            "depends_cleanup",
            "flag",
            "Run the cleanups that --depends-keep has left, and forget its results.",
            where="cli",
        ),
    ),
    "declaring": (
        Option("depends_stages", "list", "Stages in order, each a marker name or a path.", where="ini"),
        Option(
            "depends_rules",
            "list",
            "Rules, a line each, such as 'A depends on B' or 'A runs in order'.",
            where="ini",
        ),
        Option(
            "depends_rules_file",
            "text",
            "Read rules from FILE (default: xdepends.rules in rootdir), or from none.",
        ),
        Option("depends_locks", "list", "Locks with more than one slot, as NAME=SLOTS.", where="ini"),
        Option(
            "depends_order_marks",
            "choice",
            "Which order marks make tests wait: only before= and after= (relative), all, or none. By default"
            " numbers do so within each file.",
            ("relative", "all", "none"),
        ),
        Option(
            "failed_dependency_action",
            "choice",
            "What a test does when a prerequisite did not pass (default: skip).",
            ("skip", "fail", "run"),
        ),
        Option(
            "missing_dependency_action",
            "choice",
            "What a reference that matches no test does (default: error).",
            ("error", "skip", "fail", "run"),
        ),
    ),
    "scheduling": (
        Option("depends_always", "flag", "Schedule a suite by its durations even if it declares nothing."),
        Option(
            "depends_schedule",
            "choice",
            "Start a test when it is ready (default), or only when the whole batch before it has ended.",
            ("ready", "batches"),
        ),
        Option(
            "depends_worker_order",
            "choice",
            "Each worker runs its tests in serial order (default), or in any order.",
            ("serial", "any"),
        ),
        Option(
            "depends_same_worker",
            "choice",
            "Which dependent tests share a worker: those that may share state (auto, default), only those"
            " that are seen to (seen), also those in one file (file), all (always), or none (never).",
            ("auto", "seen", "file", "always", "never"),
        ),
        Option(
            "depends_stateful_fixtures",
            "list",
            "Fixtures whose dependent users always share a worker.",
            where="ini",
        ),
        Option(
            "depends_durations",
            "list",
            "Take test durations from FILE, which may be a run record, or from a folder. Repeatable.",
        ),
    ),
    "jobs in CI": (
        Option("depends_save", "text", "Write the run record to FILE.", in_report="write the merged record"),
        Option(
            "depends_resume", "list", "Go on from the run record in FILE, or those in a folder. Repeatable."
        ),
        Option(
            "depends_retry",
            "text",
            "Leave out what has passed in FILE. With no such file yet, run everything.",
        ),
        Option("depends_shard", "text", "Run the K-th of N self-contained shards.", metavar="K/N"),
    ),
    "reports": (
        Option(
            "depends_html",
            "text",
            "Write a page with the graph and the timeline to FILE.",
            in_report="write a page with the graph and each job's workers",
        ),
        Option("depends_live", "flag", "Make the --depends-html page follow the run."),
        Option(
            "depends_markdown",
            "text",
            "Append a summary in Markdown to FILE, such as $GITHUB_STEP_SUMMARY.",
            in_report="append a summary in Markdown",
        ),
        Option(
            "depends_graph",
            "text",
            "Write the graph to FILE, for Graphviz (.dot) or Mermaid (.mmd).",
            in_report="write the graph, for Graphviz (.dot) or Mermaid (.mmd)",
        ),
        Option(
            "depends_trace",
            "text",
            "Write a Chrome trace of the run to FILE.",
            in_report="write a Chrome trace",
        ),
    ),
    "other plugins": (
        Option("list_dependency_names", "flag", "List the names that references can use.", where="cli"),
        Option("list_processed_dependencies", "flag", "List each test's prerequisites.", where="cli"),
        Option(
            "ignore_unknown_dependency",
            "flag",
            "Run a test whose 'dependency' mark names a test that is not there.",
            where="cli",
        ),
        Option(
            "automark_dependency",
            "flag",
            "As in pytest-dependency: its depends() may name tests with no mark.",
            where="ini",
        ),
    ),
}
INI_TYPES: dict[str, Any] = {"flag": "bool", "choice": "string", "text": "string", "list": "linelist"}
OPTIONS = tuple(option for options in TASKS.values() for option in options)
OUTPUTS = {option.name.removeprefix("depends_"): option for option in OPTIONS if option.in_report}


def add_options(parser: pytest.Parser) -> None:
    """Add the options and configuration keys. A plugin that this one replaces may have added some already."""
    for task, options in TASKS.items():
        group = parser.getgroup(f"xdepends: {task}")
        for option in options:
            if option.where != "cli":
                parser.addini(option.name, option.help, type=INI_TYPES[option.kind])
            if option.where == "ini":
                continue
            is_inherited = not option.name.startswith("depends_")
            if is_inherited and adopt_option(parser, option.flag, option.help, option.choices):
                continue
            group.addoption(option.flag, dest=option.name, help=option.help, **_argparse_keywords(option))


def _argparse_keywords(option: Option) -> dict[str, Any]:
    """Return the keywords that `addoption` needs for this kind of option."""
    if option.kind == "flag":
        return {"action": "store_true"}
    if option.kind == "choice":
        return {"choices": option.choices}
    if option.kind == "list":
        return {"metavar": option.metavar, "action": "append"}
    return {"metavar": option.metavar}
