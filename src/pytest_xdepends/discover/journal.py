"""The experiments of a search that has not ended, so that the same command can go on where it stopped.

The search is deterministic given its experiments' results. So it simply starts over, from the rules file as
it first was, and is told the results that are known. That holds only while no source file has changed, and
the rules file is as the search has left it. Otherwise the journal is dropped, and the rules so far count.
"""

from __future__ import annotations

import json
import shutil
from collections import Counter
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ..record.files import append, write_atomically
from .processes import Experiment, RunLog


def _digest(value: object) -> str:
    return sha256(repr(value).encode("utf-8", "backslashreplace")).hexdigest()[:24]


class Journal:
    def __init__(self, cache: Path, command: object, sources: object, rules: bytes) -> None:
        """`sources` changes with the suite's code, and `rules` is the present content of the rules file."""
        self._cache = cache
        self._is_new_cache = not cache.exists()
        self._folder = cache / "d" / "xdepends" / f"search-{_digest(command)}"
        self._sources = _digest(sources)
        self._asked: Counter[str] = Counter()
        self._known: dict[str, RunLog] = {}
        self.first_rules = rules
        try:
            head = json.loads((self._folder / "head.json").read_bytes())
            if head["sources"] == self._sources and _digest(rules) in head["rules"]:
                self.first_rules = bytes.fromhex(head["first rules"])
                self._load()
        except (OSError, ValueError, KeyError):
            self._known = {}
        if not self._known:
            self.first_rules = rules
            shutil.rmtree(self._folder, ignore_errors=True)
        self._versions = [_digest(rules)]
        self.saving_rules(rules)

    def _load(self) -> None:
        for line in (self._folder / "results").read_text("utf-8").split("\n"):
            with suppress(ValueError):  # a kill may have cut it
                key, raw = json.loads(line)
                self._known[key] = RunLog(raw)

    def __len__(self) -> int:
        return len(self._known)

    def key(self, experiment: Experiment) -> str:
        """An experiment that is repeated on purpose has a new key each time."""
        name = _digest(json.dumps(experiment))
        self._asked[name] += 1
        return f"{name}-{self._asked[name]}"

    def get(self, key: str) -> RunLog | None:
        return self._known.get(key)

    def add(self, key: str, run: RunLog) -> None:
        with suppress(OSError):  # a search can do without its journal
            append(self._folder / "results", "\n" + json.dumps([key, run.raw]))

    def saving_rules(self, rules: bytes) -> None:
        """Before the rules file is written, so that a kill at any moment leaves one that is known."""
        self._versions.append(_digest(rules))
        head = {"sources": self._sources, "first rules": self.first_rules.hex(), "rules": self._versions}
        with suppress(OSError):
            write_atomically(self._folder / "head.json", json.dumps(head))
            if self._is_new_cache:
                (self._cache / ".gitignore").write_text("*\n", "utf-8")

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._is_new_cache:
            with suppress(OSError):
                self._folder.parent.rmdir()
                self._folder.parent.parent.rmdir()
                if [path.name for path in self._cache.iterdir()] == [".gitignore"]:
                    shutil.rmtree(self._cache)
