"""The one patch of the standard library: seeing the child processes that a shared fixture starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from subprocess import Popen
from threading import Lock
from typing import Any

Watcher = Callable[["Popen[Any]", dict[str, Any]], AbstractContextManager[None]]

# Setups overlap in threads, and `Popen` is one class for all, so this cannot belong to a plugin object.
_lock = Lock()
_watchers: list[Watcher] = []


@contextmanager
def children_watched(watcher: Watcher) -> Iterator[None]:
    """`watcher` surrounds the start of each child, and may change its keyword arguments."""
    kind: Any = Popen
    with _lock:
        if not _watchers:
            kind.__init__ = _watched(kind.__init__)
        _watchers.append(watcher)
    try:
        yield
    finally:
        with _lock:
            _watchers.remove(watcher)
            if not _watchers and hasattr(kind.__init__, "xdepends_original"):
                kind.__init__ = kind.__init__.xdepends_original


def _watched(original: Any) -> Any:
    @wraps(original)
    def start(child: Popen[Any], *args: Any, **options: Any) -> None:
        with ExitStack() as stack:
            if len(args) < 2:  # else the streams may be among them
                for watcher in list(_watchers):
                    stack.enter_context(watcher(child, options))
            original(child, *args, **options)

    vars(start)["xdepends_original"] = original
    return start
