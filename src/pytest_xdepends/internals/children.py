"""The patches of the standard library: seeing the child processes that a shared fixture starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from subprocess import Popen
from threading import Lock
from typing import Any, Protocol


class Watcher(Protocol):
    """Whoever is shown the child processes that a block starts."""

    def starting(self, child: Popen[Any], options: dict[str, Any]) -> AbstractContextManager[None]:
        """Surround the start of a child. It may change the keyword arguments."""

    def started(self, process: int) -> None:
        """Take note of a child that `multiprocessing` has started."""


_watcher: ContextVar[Watcher | None] = ContextVar("xdepends_watcher", default=None)
# Setups overlap in threads, and the classes are the same for all, so these cannot belong to a plugin object.
_lock = Lock()
_watching: list[Watcher] = []
_patches: list[tuple[type, str, object, object]] = []  # a class, a method's name, the original and ours


@contextmanager
def children_watched(watcher: Watcher) -> Iterator[None]:
    """Show `watcher` the children that the block starts, but not those of other threads."""
    from multiprocessing.process import BaseProcess

    with _lock:
        if not _watching:
            _patch(Popen, "__init__", _watched_popen)
            _patch(BaseProcess, "start", _watched_start)
        _watching.append(watcher)
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
        with _lock:
            _watching.remove(watcher)
            while _patches and not _watching:
                kind, name, original, ours = _patches.pop()
                if getattr(kind, name) is ours:  # else the fixture has put a patch of its own over it
                    setattr(kind, name, original)


def _patch(kind: type, name: str, wrap: Callable[[Any], object]) -> None:
    original = getattr(kind, name)
    _patches.append((kind, name, original, wrap(original)))
    setattr(kind, name, _patches[-1][-1])


@contextmanager
def _taken_watcher() -> Iterator[Watcher | None]:
    """Hide it meanwhile, since an earlier patch of ours may still lie under somebody else's."""
    watcher = _watcher.get()
    token = _watcher.set(None)
    try:
        yield watcher if watcher in _watching else None
    finally:
        _watcher.reset(token)


def _watched_popen(original: Any) -> object:
    """Return a `Popen.__init__` that lets the current watcher see each new child."""

    @wraps(original)
    def start(child: Popen[Any], *args: Any, **options: Any) -> None:
        __tracebackhide__ = True
        with _taken_watcher() as watcher:
            if watcher is None or len(args) > 3:  # in which case the streams are among them
                original(child, *args, **options)
                return
            with watcher.starting(child, options):
                original(child, *args, **options)

    return start


def _watched_start(original: Any) -> object:
    """Return a `Process.start` that tells the current watcher of each new child."""

    @wraps(original)
    def start(process: Any) -> None:
        __tracebackhide__ = True
        with _taken_watcher() as watcher:
            original(process)
            if watcher:
                watcher.started(process.pid)

    return start
