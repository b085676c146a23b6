"""Running a shared fixture's own code, from its setup to its teardown.

What stays true: setup and teardown run in one thread, and those of an async fixture in one task, since
many resources may only be closed where they were opened.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from contextvars import copy_context
from threading import Thread
from typing import Any

import pytest

from ..collect.own_fixtures import OWN
from ..collect.services import arguments_of
from ..core.values import MOST_BYTES, encode
from ..handoff import HandoffError
from ..internals.pytest import definition_of, requesting_item
from ..shared import Recipe, recipe_of

_NO_VALUE = object()


class ServiceRequest:
    """`request` as a shared fixture gets it. Its finalizers run when the service ends."""

    def __init__(self, request: pytest.FixtureRequest, finalizers: ExitStack) -> None:
        self._request = request
        self._finalizers = finalizers

    def addfinalizer(self, finalizer: Callable[[], object]) -> None:
        self._finalizers.callback(finalizer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


class Body:
    def __init__(
        self, recipe: Recipe, arguments: Mapping[str, object], request: pytest.FixtureRequest
    ) -> None:
        self._recipe = recipe
        self._teardown = ExitStack()
        self._arguments = dict(arguments)
        if "request" in recipe.needs:
            self._arguments["request"] = ServiceRequest(request, self._teardown)

    def set_up(self) -> str:
        """Returns the value as JSON. If this fails, there is nothing left to tear down."""
        __tracebackhide__ = True
        try:
            made = self._recipe.function(**self._arguments)
            if inspect.isasyncgen(made) or inspect.iscoroutine(made):
                made = self._on_own_loop(made)
            elif inspect.isgenerator(made):
                generator = made
                made = next(generator, _NO_VALUE)
                self._teardown.callback(lambda: self._check_end(next(generator, _NO_VALUE)))
            return self._encoded(made)
        except BaseException:
            self.tear_down()
            raise

    def tear_down(self) -> None:
        __tracebackhide__ = True
        self._teardown.close()

    def _on_own_loop(self, made: Any) -> object:
        __tracebackhide__ = True
        import asyncio

        value: Future[object] = Future()
        may_end: Future[None] = Future()

        async def live() -> object:
            __tracebackhide__ = True
            is_generator = inspect.isasyncgen(made)
            value.set_result(await (anext(made, _NO_VALUE) if is_generator else made))
            await asyncio.wrap_future(may_end)
            if is_generator:
                return await anext(made, _NO_VALUE)
            return _NO_VALUE

        def pass_on_error(ended: Future[object]) -> None:
            if not value.done():
                value.set_exception(ended.exception())

        def end() -> None:
            __tracebackhide__ = True
            may_end.set_result(None)
            if value.done() and value.exception() is None:
                self._check_end(ended.result())

        ended = in_thread(lambda: asyncio.run(live()), self._recipe.name)
        ended.add_done_callback(pass_on_error)
        self._teardown.callback(end)
        return value.result()

    def _check_end(self, yielded: object) -> None:
        __tracebackhide__ = True
        if yielded is not _NO_VALUE:
            pytest.fail(f"the shared fixture {self._recipe.name} has more than one yield", pytrace=False)

    def _encoded(self, value: object) -> str:
        __tracebackhide__ = True
        name = self._recipe.name
        if value is _NO_VALUE:
            pytest.fail(f"the shared fixture {name} did not yield a value", pytrace=False)
        try:
            text = encode(value)
            if len(text.encode("utf-8", "surrogatepass")) > MOST_BYTES:
                raise ValueError("it is larger than 1 MiB as JSON")
        except (TypeError, ValueError) as error:
            raise HandoffError(
                f"the value of the shared fixture {name} cannot go to other workers: {error}"
            ) from None
        return text


def in_thread(function: Callable[[], object], name: str) -> Future[object]:
    """The thread is a daemon, so that a run in a hurry need not wait for it."""
    future: Future[object] = Future()

    def run() -> None:
        __tracebackhide__ = True
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=[run], name=f"xdepends {name}", daemon=True).start()
    return future


def take_arguments(
    recipe: Recipe, request: pytest.FixtureRequest, given: Mapping[str, object]
) -> dict[str, Any]:
    """A shared fixture's arguments, but for `request`. What is not given comes from pytest."""
    __tracebackhide__ = True
    arguments = {}
    definitions = {one.argname: one for one in arguments_of(definition_of(request), requesting_item(request))}
    for name in recipe.needs:
        definition = definitions.get(name)
        is_suites_own = definition and name in OWN and definition.scope == "session"
        if name in given and not is_suites_own:
            arguments[name] = given[name]
        elif name != "request":
            if definition and not recipe_of(definition):
                _check_lifetime(str(request.fixturename), definition)
            arguments[name] = request.getfixturevalue(name)
    return arguments


def _check_lifetime(fixture: str, argument: pytest.FixtureDef[object]) -> None:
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
