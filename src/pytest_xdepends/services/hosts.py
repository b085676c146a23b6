"""The places where a service runs: the main thread, a thread of its own, or a keeper (keeper_host.py).

What stays true: setup and teardown run in one thread, and those of an async fixture in one task, since many
resources may only be closed where they were opened. Both return when their limit says so, and the children
of a service end with it, also if its setup or teardown fails.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from threading import Event, Thread
from typing import Protocol

from ..core.results import service_token
from ..processes.waiting import Limit, limited, wait_until
from ..runtime.requests import Provided
from .body import Body
from .watch import SetupWatch

UNWINDING = 3.0  # seconds for the `finally` blocks of a thread that is cut short


class Host(Protocol):
    def set_up(self, limit: Limit) -> Provided: ...

    def tear_down(self, limit: Limit) -> None: ...

    def last_output(self) -> str:
        """What the service's children had printed when it failed."""


def host_here(key: str, body: Body, watch: SetupWatch, *, is_eager: bool) -> Host:
    if is_eager or body.is_async:
        return ThreadHost(key, body, watch)
    return MainThreadHost(key, body, watch)


class MainThreadHost:
    """Runs a service as pytest would run a fixture."""

    def __init__(self, key: str, body: Body, watch: SetupWatch) -> None:
        self._key = key
        self._body = body
        self._watch = watch

    def set_up(self, limit: Limit) -> Provided:
        __tracebackhide__ = True
        watch = self._watch
        try:
            with watch.watching():
                text = self._run_setup(limit)
        except BaseException:
            watch.close(is_clean=False)
            raise
        token = service_token(os.urandom(8).hex(), self._key)
        return Provided(
            self._key,
            text,
            token=token,
            logs=watch.logs,
            warnings=watch.warnings,
            environment=watch.environment,
        )

    def tear_down(self, limit: Limit) -> None:
        __tracebackhide__ = True
        is_clean = False
        try:
            self._run_teardown(limit)
            is_clean = True
        finally:
            self._watch.close(is_clean=is_clean)

    def last_output(self) -> str:
        return self._watch.last_output

    def _run_setup(self, limit: Limit) -> str:
        __tracebackhide__ = True
        with limited(limit):
            return self._body.set_up()

    def _run_teardown(self, limit: Limit) -> None:
        __tracebackhide__ = True
        with limited(limit):
            self._body.tear_down()


class ThreadHost(MainThreadHost):
    """Runs a service in a thread of its own, and an async one on an event loop there."""

    def __init__(self, key: str, body: Body, watch: SetupWatch) -> None:
        super().__init__(key, body, watch)
        self._text = ""
        self._error: BaseException | None = None
        self._has_settled, self._may_end, self._has_ended = Event(), Event(), Event()
        self._wake: Callable[[], object] = lambda: None
        self._cancel: Callable[[], object] = self._interrupt_thread

    def _run_setup(self, limit: Limit) -> str:
        __tracebackhide__ = True
        # A daemon, so that the process need not wait for one that has been given up.
        self._thread = Thread(
            target=copy_context().run, args=[self._live], name=f"xdepends {self._body.name}", daemon=True
        )
        self._thread.start()
        self._wait(self._has_settled, limit)
        return self._text

    def _run_teardown(self, limit: Limit) -> None:
        __tracebackhide__ = True
        self._may_end.set()
        self._wake()
        self._wait(self._has_ended, limit)

    def _wait(self, event: Event, limit: Limit) -> None:
        __tracebackhide__ = True
        try:
            wait_until(event, limit)
        except BaseException:
            self._may_end.set()
            with suppress(RuntimeError):  # its loop has just closed
                self._cancel()
            self._has_ended.wait(UNWINDING)
            raise
        if self._error:
            raise self._error

    def _interrupt_thread(self) -> None:
        """Raise KeyboardInterrupt in the thread, as soon as it runs Python code."""
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))

    def _live(self) -> None:
        __tracebackhide__ = True
        try:
            if self._body.is_async:
                import asyncio

                asyncio.run(self._live_async())
                return
            self._text = self._body.set_up()
            try:
                self._has_settled.set()
                self._may_end.wait()
            finally:
                self._body.tear_down()
        except BaseException as error:
            self._error = error
        finally:
            self._has_settled.set()
            self._has_ended.set()

    async def _live_async(self) -> None:
        __tracebackhide__ = True
        import asyncio

        loop, task, may_end = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
        assert task
        self._wake = lambda: loop.call_soon_threadsafe(may_end.set)
        self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            self._text = await self._body.set_up_async()
            try:
                self._has_settled.set()
                if not self._may_end.is_set():
                    await may_end.wait()
            finally:
                await self._body.tear_down_async()
        except BaseException as error:  # here, where its traceback has none of asyncio's frames yet
            self._error = error
