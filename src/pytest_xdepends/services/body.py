"""Calling a shared fixture's own function, from its setup to its teardown. hosts.py says in which thread."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from ..collect.own_fixtures import OWN
from ..collect.services import arguments_of
from ..core.values import MOST_BYTES, encode
from ..handoff import HandoffError
from ..internals.pytest import definition_of, requesting_item
from ..shared import Recipe, recipe_of

NO_VALUE = object()


class ServiceRequest:
    """`request` as a shared fixture gets it. Its finalizers run when the service ends."""

    def __init__(self, request: pytest.FixtureRequest, finalizers: list[Callable[[], object]]) -> None:
        self._request = request
        self.addfinalizer = finalizers.append

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


class Body:
    """If a setup fails, it has run the finalizers, and there is nothing left to tear down."""

    def __init__(
        self, recipe: Recipe, arguments: Mapping[str, object], request: pytest.FixtureRequest
    ) -> None:
        self.name = recipe.name
        function = inspect.unwrap(recipe.function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._recipe = recipe
        self._finalizers: list[Callable[[], object]] = []
        self._async_generator: Any = None
        self._arguments = dict(arguments)
        if "request" in recipe.needs:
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
