"""Running a shared fixture's function, in the main thread or in one of its own. ext/keep has a third place.

What stays true: setup and teardown run in one thread, and those of an async fixture in one task, since many
resources may only be closed where they were opened. Both return when their limit says so, and the children
of a service end with it, also if its setup or teardown fails.
"""

from __future__ import annotations

import ctypes
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from threading import Event, Thread
from typing import Any, Protocol

import pytest

from ..collect.fixtures import OWN, arguments_of
from ..graph.results import service_token
from ..handoff import HandoffError
from ..internals.pytest import definition_of, requesting_item
from ..plain_data import MOST_BYTES, encode
from ..processes.waiting import Limit, limited, wait_until
from ..runtime.messages import Provided
from ..shared import SharedSpec, spec_of
from .watch import SetupWatch

NO_VALUE = object()
UNWINDING = 3.0  # seconds for the `finally` blocks of a thread that is cut short


class ServiceRequest:
    """`request` as a shared fixture gets it. Its finalizers run when the service ends."""

    def __init__(self, request: pytest.FixtureRequest, finalizers: list[Callable[[], object]]) -> None:
        self._request = request
        self.addfinalizer = finalizers.append

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


class Body:
    """A shared fixture's function, from its setup to its teardown.

    A setup that fails runs the finalizers itself.
    """

    def __init__(
        self, spec: SharedSpec, arguments: Mapping[str, object], request: pytest.FixtureRequest
    ) -> None:
        self.name = spec.name
        function = inspect.unwrap(spec.function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._recipe = spec
        self._finalizers: list[Callable[[], object]] = []
        self._async_generator: Any = None
        self._arguments = dict(arguments)
        if "request" in spec.needs:
            self._arguments["request"] = ServiceRequest(request, self._finalizers)

    def set_up(self) -> str:
        """Return the value as JSON."""
        __tracebackhide__ = True
        try:
            return self._encoded(self._first_value(self._recipe.function(**self._arguments)))
        except BaseException:
            self.tear_down()
            raise

    def tear_down(self) -> None:
        """Run the finalizers, the last first. A failure does not keep the others from running."""
        __tracebackhide__ = True
        if self._finalizers:
            try:
                self._finalizers.pop()()
            finally:
                self.tear_down()

    async def set_up_async(self) -> str:
        __tracebackhide__ = True
        try:
            made = self._recipe.function(**self._arguments)
            if inspect.isasyncgen(made):
                value = await anext(made, NO_VALUE)
                self._async_generator = made
                return self._encoded(value)
            return self._encoded(await made if inspect.iscoroutine(made) else self._first_value(made))
        except BaseException:
            await self.tear_down_async()
            raise

    async def tear_down_async(self) -> None:
        __tracebackhide__ = True
        try:
            if self._async_generator:
                self._check_end(await anext(self._async_generator, NO_VALUE))
        finally:
            self.tear_down()

    def _first_value(self, made: Any) -> object:
        """Return what a fixture's function has returned or yields, and arrange for its teardown."""
        __tracebackhide__ = True
        if not inspect.isgenerator(made):
            return made

        def finish() -> None:
            __tracebackhide__ = True
            self._check_end(next(made, NO_VALUE))

        value = next(made, NO_VALUE)
        self._finalizers.append(finish)
        return value

    def _check_end(self, yielded: object) -> None:
        __tracebackhide__ = True
        if yielded is not NO_VALUE:
            pytest.fail(f"the shared fixture {self.name} has more than one yield", pytrace=False)

    def _encoded(self, value: object) -> str:
        """Return a fixture's value as JSON text. Raises HandoffError if it cannot be sent."""
        __tracebackhide__ = True
        if value is NO_VALUE:
            pytest.fail(f"the shared fixture {self.name} did not yield a value", pytrace=False)
        try:
            text = encode(value)
            if len(text.encode("utf-8", "surrogatepass")) > MOST_BYTES:
                raise ValueError("it is larger than 1 MiB as JSON")
        except (TypeError, ValueError) as error:
            raise HandoffError(
                f"the value of the shared fixture {self.name} cannot go to other workers: {error}"
            ) from None
        return text


def take_arguments(
    spec: SharedSpec, request: pytest.FixtureRequest, given: Mapping[str, object]
) -> dict[str, Any]:
    """Return a shared fixture's arguments, but for `request`. What is not given comes from pytest."""
    __tracebackhide__ = True
    arguments = {}
    definitions = {one.argname: one for one in arguments_of(definition_of(request), requesting_item(request))}
    for name in spec.needs:
        definition = definitions.get(name)
        is_suites_own = definition and name in OWN and definition.scope == "session"
        if name in given and not is_suites_own:
            arguments[name] = given[name]
        elif name != "request":
            if definition and not spec_of(definition):
                _check_lifetime(str(request.fixturename), definition)
            arguments[name] = request.getfixturevalue(name)
    return arguments


def _check_lifetime(fixture: str, argument: pytest.FixtureDef[object]) -> None:
    """Fail if a shared fixture takes a fixture that may end before it does."""
    __tracebackhide__ = True
    if argument.params:
        what = "has parameters"
    elif argument.scope != "session":
        what = f"has {argument.scope} scope"
    else:
        return
    pytest.fail(
        f"the shared fixture {fixture} asks for {argument.argname}, which {what}. It lives for the whole run,"
        " so it can use only shared fixtures, and session fixtures without parameters.",
        pytrace=False,
    )


class Host(Protocol):
    """A place where a service runs."""

    def set_up(self, limit: Limit) -> Provided: ...

    def tear_down(self, limit: Limit) -> None: ...

    def last_output(self) -> str:
        """Return what the service's children had printed when it failed."""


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
        """Run the fixture's setup while watching it, and return what it has provided."""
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
        """Run the fixture's teardown, and then end the processes that it has left."""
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
        """Start the fixture's thread, wait for its setup, and return the value as JSON text."""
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
        """Wait for the thread to reach an event, and raise its error here.

        If the wait ends early, cancel it.
        """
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
        """Set the fixture up, wait until it may end, and tear it down. This is the thread's body."""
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
