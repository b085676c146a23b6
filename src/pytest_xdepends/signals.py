"""SIGINT and SIGTERM, taken over for the time of a run that has something to clean up or save."""

from __future__ import annotations

import _thread
import os
import signal
import threading
from collections.abc import Callable


class Signals:
    def __init__(self, on_signal: Callable[[str], None]) -> None:
        """`on_signal` gets the signal's name, in the main thread, and may raise KeyboardInterrupt there."""
        self._on_signal = on_signal
        self._process = os.getpid()
        self._defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}

    def install(self) -> None:
        """A handler that the suite has set stays, and so does an ignored signal."""
        if threading.current_thread() is threading.main_thread():
            for number, default in self._defaults.items():
                if signal.getsignal(number) == default:
                    signal.signal(number, self._handle)

    def remove(self) -> None:
        for number in self._ours():
            signal.signal(number, self._defaults[number])  # type: ignore[arg-type]

    def raise_in_main_thread(self) -> None:
        """From another thread. Where the system can, it also ends a sleep or a wait there."""
        for number in self._ours()[:1]:
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            else:
                _thread.interrupt_main(number)

    def _ours(self) -> list[signal.Signals]:
        return [number for number in self._defaults if signal.getsignal(number) == self._handle]

    def _handle(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        if os.getpid() == self._process:
            return self._on_signal(signal.Signals(number).name)
        self.remove()  # in a child that a test has forked, which must die as it would without us
        signal.raise_signal(number)
