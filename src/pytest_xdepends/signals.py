"""Ctrl-C, Ctrl-Break, SIGTERM and SIGHUP, taken over for a run that has something to clean up or save.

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

from . import clock

Handlers = dict[int, Any]  # by signal
ECHO = 0.5  # seconds after a signal in which another is taken for the same

_arrivals: list[float] = []  # signals come to the process, so no plugin object can own this


def note_signal() -> None:
    if not _arrivals or clock.now() - _arrivals[-1] >= ECHO:
        _arrivals.append(clock.now())


def signal_count() -> int:
    """Return how many signals have asked this process to stop. Any thread can ask."""
    return len(_arrivals)


class Handler:
    """Our handler of one signal. It equals the default that it stands in for.

    So a test or a library that asks whether anyone handles the signal hears that nobody does. One that saves
    the handler and puts it back still puts back ours.
    """

    def __init__(self, on_signal: Callable[[str], None], default: Any) -> None:
        self.default = default
        self._on_signal = on_signal

    def __call__(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        note_signal()
        self._on_signal(signal.Signals(number).name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self.default)

    # Not the default's, by which older Pythons would hand out `SIG_DFL` itself in our place.
    __hash__ = object.__hash__


class Signals:
    """Installs and removes our handlers of the signals that stop a run."""

    def __init__(self, on_signal: Callable[[str], None]) -> None:
        """`on_signal` gets the signal's name, in the main thread, and may raise KeyboardInterrupt there."""
        self._ours: dict[int, Handler] = {signal.SIGINT: Handler(on_signal, signal.default_int_handler)}
        for name in ("SIGTERM", "SIGBREAK", "SIGHUP"):
            if hasattr(signal, name):
                self._ours[getattr(signal, name)] = Handler(on_signal, signal.SIG_DFL)
        if hasattr(os, "register_at_fork"):
            fork = _Fork(self)
            os.register_at_fork(before=fork.before, after_in_parent=fork.after, after_in_child=fork.in_child)

    def install(self) -> None:
        """Install our handlers where the defaults are in place.

        It may be called again, since a test may put the default back, as closing an event loop does.
        """
        if threading.current_thread() is threading.main_thread():
            for number, ours in self._ours.items():
                if signal.getsignal(number) is ours.default:
                    signal.signal(number, ours)

    def handlers(self) -> Handlers:
        return {number: signal.getsignal(number) for number in self._ours}

    def reclaim(self, but: Sequence[Handlers]) -> None:
        """Replace all handlers other than these."""
        if threading.current_thread() is threading.main_thread():
            for number, handler in self.handlers().items():
                if not any(spared.get(number) is handler for spared in but):
                    signal.signal(number, self._ours[number])

    def lend_ctrl_c(self) -> None:
        """Give Ctrl-C back to Python's own handler, until the next `install`."""
        is_ours = signal.getsignal(signal.SIGINT) is self._ours[signal.SIGINT]
        if is_ours and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def remove(self) -> None:
        for number in self.in_place():
            signal.signal(number, self._ours[number].default)

    def raise_in_main_thread(self) -> None:
        """Interrupt the main thread from another one.

        Where the system can, this also ends a sleep or a wait there.
        """
        # Not SIGINT, whose handler a test may be about to get back.
        numbers = [number for number in self.in_place() if number != signal.SIGINT]
        if sys.platform == "win32" or not numbers:
            if self._ours[signal.SIGINT] == signal.getsignal(signal.SIGINT):  # or the default
                _thread.interrupt_main()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, numbers[0])

    def in_place(self) -> list[int]:
        return [number for number, ours in self._ours.items() if signal.getsignal(number) is ours]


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
