"""Ctrl-C, Ctrl-Break and SIGTERM, taken over for the time of a run that has something to clean up or save.

What stays true: a handler that the suite has set is left alone, and a forked child has none of ours.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

Handlers = dict[int, Any]  # by signal


class Signals:
    def __init__(self, on_signal: Callable[[str], None], *, hang_up_too: bool = False) -> None:
        """`on_signal` gets the signal's name, in the main thread, and may raise KeyboardInterrupt there."""
        self._on_signal = on_signal
        self._defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
        names = ["SIGTERM", "SIGBREAK"]
        if hang_up_too:
            names.append("SIGHUP")
        for name in names:
            if hasattr(signal, name):
                self._defaults[getattr(signal, name)] = signal.SIG_DFL
        if hasattr(os, "register_at_fork"):
            fork = _Fork(self)
            os.register_at_fork(before=fork.before, after_in_parent=fork.after, after_in_child=fork.in_child)

    def install(self) -> None:
        """It may be called again, since a test may put the default back, as closing an event loop does."""
        if threading.current_thread() is threading.main_thread():
            for number, default in self._defaults.items():
                if signal.getsignal(number) == default:
                    signal.signal(number, self._handle)

    def handlers(self) -> Handlers:
        return {number: signal.getsignal(number) for number in self._defaults}

    def reclaim(self, but: Sequence[Handlers]) -> None:
        """Replace all handlers other than these."""
        if threading.current_thread() is threading.main_thread():
            for number, handler in self.handlers().items():
                if handler != self._handle and not any(own.get(number) == handler for own in but):
                    signal.signal(number, self._handle)

    def lend_ctrl_c(self) -> None:
        """Until the next `install`."""
        if signal.SIGINT in self.in_place() and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def remove(self) -> None:
        for number in self.in_place():
            signal.signal(number, self._defaults[number])

    def raise_in_main_thread(self) -> None:
        """From another thread. Where the system can, it also ends a sleep or a wait there."""
        # Not SIGINT, whose handler a test may be about to get back.
        numbers = [number for number in self.in_place() if number != signal.SIGINT]
        if sys.platform == "win32" or not numbers:
            if signal.getsignal(signal.SIGINT) in (self._handle, signal.default_int_handler):
                _thread.interrupt_main()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, numbers[0])

    def in_place(self) -> list[int]:
        return [number for number in self._defaults if signal.getsignal(number) == self._handle]

    def _handle(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        self._on_signal(signal.Signals(number).name)


class _Fork:
    """Python drops a signal that reaches a new child before it runs, so they are held back across a fork."""

    def __init__(self, signals: Signals) -> None:
        self._signals = weakref.ref(signals)  # such hooks cannot be unregistered
        self._held = threading.local()

    def before(self) -> None:
        self._held.numbers = set()
        if sys.platform != "win32" and (signals := self._signals()):
            ours = signals.in_place()
            self._held.numbers = set(ours) - signal.pthread_sigmask(signal.SIG_BLOCK, ours)

    def after(self) -> None:
        if sys.platform != "win32" and self._held.numbers:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._held.numbers)

    def in_child(self) -> None:
        if signals := self._signals():
            signals.remove()
        self.after()
