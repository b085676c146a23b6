"""A fingerprint of the code that a run has tested, and the files in which two fingerprints differ.

In a git checkout the code is the files that git tracks, with untracked Python files and pytest's own
configuration. Elsewhere it is the Python and configuration files under rootdir.

A fingerprint lists only the files that differ from its commit, so it is small and quick to take. Without git
it lists them all. What stays true: if a file's content differs between two runs, `changed_files` names it.
"""

from __future__ import annotations

import glob
import hashlib
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..paths import relative

COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT", "BUILD_SOURCEVERSION", "CIRCLE_SHA1")
SOURCES = (".py", ".ini", ".cfg", ".conf", ".toml", ".yaml", ".yml", ".rules", ".env")
UNTRACKED_SOURCES = (".py", "pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", ".rules")
FOREIGN_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
RECORD_START = b'{"format":"pytest-xdepends-run"'
MISSING = ""  # the digest of a file that is not there
DIGEST_LENGTH = 16
CHUNK = 2**16  # bytes
MOST_ASKED = 100  # files, each of which costs a call of git
GIT_TIMEOUT = 60  # seconds


class Code(NamedTuple):
    """A fingerprint of the code."""

    commit: str = ""  # empty if it is not known
    suite: str = ""  # "./" and rootdir's path in the checkout; without git, its name or nothing
    files: Mapping[str, str] | None = None  # digests by path; None in a record of format version 3 or older

    @property
    def is_in_git(self) -> bool:
        return self.suite.startswith("./")

    @property
    def prefix(self) -> str:
        """What the paths of the files under rootdir begin with."""
        return self.suite.removeprefix("./") if self.is_in_git else ""


def code_at(root: Path) -> Code:
    """Take the fingerprint of the code as it is now."""
    if code := code_in_checkout(root):
        return code
    commit = next(filter(None, map(os.environ.get, COMMIT_VARIABLES)), "")
    files = {path: digest(f"{root}/{path}") for path in files_under(root) if path.endswith(SOURCES)}
    return Code(commit, "" if commit else root.name, files)


def code_in_checkout(folder: Path) -> Code | None:
    """Take the fingerprint with git. None if git does not look after this folder."""
    found = git(folder, "rev-parse", "HEAD", "--show-toplevel", "--show-prefix")
    if found is None:
        return None
    commit, top, prefix = os.fsdecode(found).split("\n")[:3]
    shown = ["--untracked-files=all", "--ignored=matching", "--ignore-submodules=none", "--no-renames"]
    status = git(folder, "status", "--porcelain", "-z", *shown)
    if status is None:
        return None
    paths = list(_hidden_from_status(Path(top)))
    for line in os.fsdecode(status).split("\0")[:-1]:
        state, path = line[:2], line[3:]
        if state == "!!" and path.endswith("/") and prefix.startswith(path):
            return None
        is_tracked = state not in ("??", "!!")
        is_nested_checkout = state == "??" and path.endswith("/")
        is_own_source = path.endswith(UNTRACKED_SOURCES) and FOREIGN_FOLDERS.isdisjoint(path.split("/"))
        if is_tracked or is_nested_checkout or is_own_source:
            paths.append(path)
    files = {path: digest(f"{top}/{path}") for path in paths if not _is_record(Path(top, path))}
    return Code(commit, f"./{prefix}", files)


def _hidden_from_status(top: Path) -> Iterator[str]:
    """Yield the files whose edits git does not report: `assume-unchanged` or `skip-worktree`."""
    listing = b"\0" + (git(top, "ls-files", "-v", "-z") or b"")
    for path in map(os.fsdecode, re.findall(rb"\0[a-zS] ([^\0]+)", listing)):
        if os.path.exists(top / path):
            yield path


def _is_record(path: Path) -> bool:
    """Return whether a file is a run record.

    A run record may be tracked for its durations, and every run rewrites it.
    """
    if path.suffix != ".json" or not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(len(RECORD_START)) == RECORD_START


def files_under(top: Path) -> Iterator[str]:
    """Yield the relative paths in a folder, without hidden folders, caches and installed packages."""
    for folder, subfolders, names in os.walk(top):
        if folder != str(top) and any(mark in names or mark in subfolders for mark in ENVIRONMENT_MARKS):
            subfolders.clear()
            continue
        subfolders[:] = [one for one in subfolders if not one.startswith(".") and one not in FOREIGN_FOLDERS]
        prefix = f"{relative(folder, top)}/".removeprefix("./")
        yield from (prefix + name for name in names)


def watched_files(root: Path, patterns: Sequence[str] | None) -> dict[str, str]:
    """Return the digests of the files that `watch=` names, whether or not git tracks them."""
    digests: dict[str, str] = {}
    for pattern in patterns or ():
        for match in matches(root, pattern):
            files = [match / path for path in files_under(match)] if match.is_dir() else [match]
            digests.update((relative(file, root), digest(str(file))) for file in files)
    return digests


def matches(root: Path, pattern: str) -> list[Path]:
    """Return the file or folder at this path from `root`, or else those that it matches as a pattern."""
    pattern = pattern.replace("\\", "/")
    if os.path.exists(root / pattern):
        return [root / pattern]
    return [
        root / path for path in glob.glob(pattern, root_dir=root, recursive=True) if "__pycache__" not in path
    ]


def digest(path: str) -> str:
    """Return the id that git gives to a file's content. For a submodule, a digest of its own fingerprint."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            blob = hashlib.sha1(b"blob %d\0" % os.fstat(file.fileno()).st_size, usedforsecurity=False)
            while chunk := file.read(CHUNK):
                blob.update(chunk)
            return blob.hexdigest()[:DIGEST_LENGTH]
    elif os.path.exists(f"{path}/.git"):
        return hashlib.sha256(repr(code_in_checkout(Path(path))).encode()).hexdigest()[:DIGEST_LENGTH]
    return MISSING


def changed_files(then: Code, now: Code, root: Path) -> list[str] | None:
    """Return the paths whose content differs, Python files first.

    None if the fingerprints cannot be compared.
    """
    if then.files is None or now.files is None or then.is_in_git != now.is_in_git:
        return None
    before, after = dict(then.files), dict(now.files)
    if now.is_in_git and then.commit != now.commit:
        between = git(
            root, "diff-tree", "-r", "-z", "--no-renames", "--end-of-options", then.commit, now.commit
        )
        if between is None:  # as in a shallow clone
            return None
        for old, new, path in re.findall(r":\d+ \d+ (\w+) (\w+) \w+\0([^\0]+)", os.fsdecode(between)):
            before.setdefault(path, old[:DIGEST_LENGTH] if old.strip("0") else MISSING)
            after.setdefault(path, new[:DIGEST_LENGTH] if new.strip("0") else MISSING)
    return [path for path in differing(before, after) if "__pycache__/" not in path]  # which some commit


def edits_since(then: Code, now: Code, folder: Path) -> list[str]:
    """Return the source files that differ between a run and the checkout that `folder` is in.

    This comparison is lenient, because it is for a CI job's verdict on other jobs of the same commit. Those
    may have generated files of their own, or have had a lock file rewritten by an installer.
    """
    if then.files is None or now.files is None or not then.is_in_git:
        return []
    top = folder.resolve() / ("../" * now.prefix.count("/"))
    paths = [path for path in differing(then.files, now.files) if path.endswith(SOURCES)]
    paths = [path for path in paths if path in now.files or os.path.exists(top / path)]
    return [path for path in paths[:MOST_ASKED] if git(top, "check-ignore", "-q", "--", path) is None]


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return the paths whose digests differ, Python files first."""
    paths = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    return sorted(paths, key=lambda path: (not path.endswith(".py"), path))


def git(folder: Path, *arguments: str) -> bytes | None:
    """Return the output of a git command that only reads. None if it fails, or git is not installed."""
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
