"""Ctrl-C, Ctrl-Break and SIGTERM, taken over for the time of a run that has something to clean up or save.

What stays true: a handler that the suite has set is left alone, and a forked child has none of ours.
"""

from __future__ import annotations

import _thread
import os
import signal
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any


class Signals:
    def __init__(self, on_signal: Callable[[str], None], *, hang_up_too: bool = False) -> None:
        """`on_signal` gets the signal's name, in the main thread, and may raise KeyboardInterrupt there."""
        self._on_signal = on_signal
        self._defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
        for name in ("SIGTERM", "SIGBREAK", *(["SIGHUP"] if hang_up_too else [])):
            if hasattr(signal, name):
                self._defaults[getattr(signal, name)] = signal.SIG_DFL
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_remove_in_child, weakref.ref(self)))

    def install(self) -> None:
        """It may be called again, since a test may put the default back, as closing an event loop does."""
        if threading.current_thread() is threading.main_thread():
            for number, default in self._defaults.items():
                if signal.getsignal(number) == default:
                    signal.signal(number, self._handle)

    def remove(self) -> None:
        for number in self._ours():
            signal.signal(number, self._defaults[number])

    def raise_in_main_thread(self) -> None:
        """From another thread. Where the system can, it also ends a sleep or a wait there."""
        for number in self._ours()[:1]:
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            else:
                _thread.interrupt_main(signal.Signals(number))

    def _ours(self) -> list[int]:
        return [number for number in self._defaults if signal.getsignal(number) == self._handle]

    def _handle(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        self._on_signal(signal.Signals(number).name)


def _remove_in_child(reference: Callable[[], Signals | None]) -> None:
    if signals := reference():
        signals.remove()
