"""The options and configuration, read once and checked."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import pytest

from .options import OPTIONS, OUTPUTS, Option

QUOTES = "\"'"
QUOTED = r""""[^"\n]*"|'[^'\n]*'"""
QUOTED_OR_COMMENT = rf"({QUOTED})|(?:^|[ \t])#.*"
LIST_ITEM = rf"\s*({QUOTED}|(?:\[[^]\n]*]|[^,\n])+)"  # a comma in a case's id separates nothing
QUOTED_LINE = r"""^(["'])((?:(?!\1).)*)\1,?$"""
ONLY_CLEANUPS = "PYTEST_XDEPENDS_CLEANUPS"  # in the environment: the tokens that --depends-cleanup is to run
LATE = "xdepends-late"  # in the `workerinput` of a worker that starts during the run
SECONDS = {"h": 3600, "m": 60, "s": 1}
RULES_FILE = "xdepends.rules"
ONLY_LOOKING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


class Settings:
    """The options and configuration, checked.

    Making it raises a UsageError for a bad entry, and opens no file.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = {option.name: option for option in OPTIONS}
        self.given: list[str] = []
        self.plan = bool(self._read("depends_plan"))
        self.why: list[str] = self._read("depends_why") or []
        self.reset = str(self._read("depends_reset") or "")
        self.explain = str(self._read("depends_explain") or "")
        self.budget = _seconds(str(self._read("depends_budget") or ""))
        self.always = bool(self._read("depends_always"))
        self.strict_batches = self._choice("depends_schedule") == "batches"
        self.worker_order = self._choice("depends_worker_order")
        self.same_worker = self._choice("depends_same_worker")
        self.stateful_fixtures = self._words("depends_stateful_fixtures")
        self.order_marks = self._choice("depends_order_marks", default="")
        self.failed_action = self._choice("failed_dependency_action")
        self.missing_action = self._choice("missing_dependency_action")
        self.only_selected = bool(self._read("depends_only_selected"))
        self.with_dependents = bool(self._read("depends_with_dependents"))
        self.selectors = self._words("depends_selectors")
        self.ignore_unknown = bool(self._read("ignore_unknown_dependency"))
        self.list_names = bool(self._read("list_dependency_names"))
        self.list_processed = bool(self._read("list_processed_dependencies"))
        self.stages = self._entries("depends_stages")
        self.stage: list[str] = self._read("depends_stage") or []
        self.rules = self._lines("depends_rules")
        self.rules_file = self._path("depends_rules_file")
        self.slots = _slots(self._entries("depends_locks"))
        self.shard = _shard(self._read("depends_shard"))
        self.keep = bool(self._read("depends_keep")) and not config.getoption("collectonly", False)
        self.cleanup = bool(self._read("depends_cleanup"))
        self.resume = self._paths("depends_resume")
        self.retry = self._path("depends_retry")
        self.durations = self._paths("depends_durations")
        paths = {kind: self._path(f"depends_{kind}") for kind in OUTPUTS}
        self.outputs = {kind: path for kind, path in paths.items() if path}
        self.live = bool(self._read("depends_live"))
        if self.live and "html" not in self.outputs:
            raise pytest.UsageError("--depends-live needs --depends-html=FILE")
        self.only_cleanups: list[str] = []
        if self.cleanup:
            self.only_cleanups = json.loads(os.environ.get(ONLY_CLEANUPS, "[]"))
        if self.only_cleanups:  # for another run, whose other settings are not meant for this one
            self.keep = self.live = self.with_dependents = False
            self.shard = self.retry = None
            self.stage, self.resume, self.outputs = [], [], {}
        if self.keep and self.cleanup:
            raise pytest.UsageError("--depends-keep and --depends-cleanup exclude each other")

    @property
    def rules_path(self) -> Path | None:
        """The path of the rules file, or None under `--depends-rules-file=none`."""
        if self.rules_file is None:
            return self._config.rootpath / RULES_FILE
        if self.rules_file.name == "none":
            return None
        return self.rules_file

    @property
    def has_rules_file(self) -> bool:
        """Whether a rules file is named, or lies in its usual place."""
        path = self.rules_path
        return path is not None and bool(self.rules_file or os.path.exists(path))

    @property
    def runs_nothing(self) -> bool:
        return self.plan or bool(self.why)

    @property
    def only_looks(self) -> bool:
        """Whether the command only looks at the suite, by an option of ours or of pytest's."""
        return self.runs_nothing or any(self._config.getoption(name, False) for name in ONLY_LOOKING)

    @property
    def saves_something(self) -> bool:
        return bool(self.outputs) or self.keep or self.cleanup

    @property
    def changes_run(self) -> bool:
        """Whether an option asks for more than a look at the run, even if the suite declares nothing."""
        return any((self.always, self.stages, self.stage, self.shard, self.retry, self.keep, self.cleanup))

    @property
    def wants_plan(self) -> bool:
        """Whether there is work for us even if no test carries a marker and there is no rule."""
        lists_something = self.runs_nothing or self.list_names or self.list_processed
        return self.changes_run or self.with_dependents or lists_something or self.saves_something

    def _typed(self, option: Option) -> Any:
        if option.where == "ini":
            return None
        return self._config.getoption(option.name)

    def _read(self, name: str) -> Any:
        """Return an option's value from the command line, or else from the configuration."""
        option = self._options[name]
        value = self._typed(option)
        if value in (None, False) and option.where != "cli":
            try:
                value = self._config.getini(name)
            except (TypeError, ValueError) as error:
                raise pytest.UsageError(f"{name}: {error}") from None
        elif value in ("", [""]):
            raise pytest.UsageError(f"{option.flag} needs a value")
        if value:
            self.given.append(name if option.where == "ini" else option.flag)
        return value

    def _choice(self, name: str, default: str | None = None) -> str:
        """Return an option's value, which must be one of its choices."""
        choices = self._options[name].choices
        typed = str(self._read(name) or "")
        value = typed.strip().strip(QUOTES).lower()
        if not value:
            return choices[0] if default is None else default
        if value not in choices:
            raise pytest.UsageError(f"{name}: {typed!r} is not one of {', '.join(choices)}")
        return value

    def _lines(self, name: str) -> list[str]:
        """Read a list, also where TOML's brackets and quotes were typed into an ini file."""
        value = self._read(name)
        if not value:
            return []
        if isinstance(value, list):
            typed = "\n".join(map(str, value))
        else:
            typed = str(value)
        text = re.sub(QUOTED_OR_COMMENT, r"\1", typed, flags=re.MULTILINE).strip()
        if text.startswith("[") and text.endswith("]"):
            lines = re.findall(LIST_ITEM, text[1:-1])
        else:
            lines = text.splitlines()
        return [re.sub(QUOTED_LINE, r"\2", line.strip()) for line in lines if line.strip()]

    def _words(self, name: str) -> list[str]:
        return [word.strip(QUOTES) for entry in self._entries(name) for word in entry.split()]

    def _entries(self, name: str) -> list[str]:
        entries = (entry.strip().strip(QUOTES) for line in self._lines(name) for entry in line.split(","))
        return [entry for entry in entries if entry]

    def _paths(self, name: str) -> list[Path]:
        """Read the paths of an option.

        Typed paths start at the current folder, configured ones at the configuration file.
        """
        config, option = self._config, self._options[name]
        if self._typed(option) is not None:
            value, base = self._read(name), config.invocation_params.dir
            texts = value if option.kind == "list" else [value]
        else:
            texts = self._lines(name)
            base = config.inipath.parent if config.inipath else config.rootpath
        return [base / Path(text).expanduser() for text in texts]

    def _path(self, name: str) -> Path | None:
        return next(iter(self._paths(name)), None)


def _slots(entries: list[str]) -> dict[str, int]:
    """Return the slots of each lock in `depends_locks`."""
    slots: dict[str, int] = {}
    for entry in entries:
        for part in re.split(r"(?<=\d)\s+(?=[^\s=]+\s*=)", entry):
            match = re.fullmatch(r"([^=]*[^=\s])\s*=\s*0*([1-9]\d{0,8})", part)
            if not match:
                raise pytest.UsageError(f"depends_locks: {part!r} is not NAME=SLOTS with 1 or more slots")
            name, number = match[1], int(match[2])
            if name in slots and slots[name] != number:
                raise pytest.UsageError(f"depends_locks: {part!r} contradicts {name}={slots[name]}")
            slots[name] = number
    return slots


def _seconds(text: str) -> float | None:
    """Return the seconds in a time such as `90s` or `1h 30m`."""
    if not text:
        return None
    part = r"(\d{1,9}(?:\.\d+)?) *(h|min|m|s) *"
    typed = text.strip().strip(QUOTES).lower()
    if not re.fullmatch(f"(?:{part})+", typed):
        raise pytest.UsageError(
            f"--depends-budget: {text!r} is not a time with a unit, such as 90s, 20m or 1h"
        )
    return sum(float(number) * SECONDS[unit[0]] for number, unit in re.findall(part, typed))


def _shard(text: str) -> tuple[int, int] | None:
    """Return K and N in `K/N`."""
    if not text:
        return None
    match = re.fullmatch(r"(\d{1,9})\s*/\s*(\d{1,9})", str(text).strip().strip(QUOTES))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise pytest.UsageError(f"--depends-shard: {text!r} is not K/N with K from 1 to N")
    return int(match[1]), int(match[2])
