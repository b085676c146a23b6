"""Shared fixtures, in the process that asks for one.

To pytest each is a session fixture in every process. The first process to claim it is its *owner*, and
runs its code. The others get the value. At the end of the session each releases it, after all that it
has built on it, and the owner tears it down when all have.

That wait cannot deadlock. A process ends its fixtures in the reverse of the order in which it got them,
so while an owner waits at one fixture, others can be waiting only at fixtures that came up later.
"""

from __future__ import annotations

import inspect
import os
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from json import loads  # bound now, because suites mock it
from typing import Any

import pytest

from ..core.results import ERROR, SKIPPED, Cause
from ..core.values import MOST_BYTES, encode
from ..handoff import HandoffError
from ..internals.pytest import hide_values, requesting_item, visible_fixtures
from ..shared import Recipe, key_of
from .handoff_clients import FORKED
from .requests import Claim, Connection, Provided, Release, TornDown


class SharedFixtures:
    """The plugin that sets shared fixtures up or fetches their values, and hides those from reports."""

    def __init__(self, config: pytest.Config, connection: Connection) -> None:
        self.values: dict[str, str] = {}  # which no report may show
        self._connection = connection
        self._process = os.getpid()
        self._errors: dict[str, BaseException] = {}
        self._copies: Counter[str] = Counter()  # a fixture that several modules import is several to pytest
        self._names: set[str] = set()
        config.pluginmanager.register(self, "xdepends-sharing")

    def provide(self, recipe: Recipe, request: pytest.FixtureRequest) -> Iterator[object]:
        __tracebackhide__ = True
        key = key_of(recipe, request.config)
        if os.getpid() != self._process:
            pytest.fail(f"the shared fixture {recipe.name} cannot be used {FORKED}", pytrace=False)
        if key in self._errors:  # for a test that a plugin runs again
            raise self._errors[key]
        provided: Provided | None = self._connection.ask(Claim(key))
        if provided and provided.text is None:
            pytest.skip(f"blocked by {provided.cause}")
        if provided:
            text, teardown = (provided.text or "", None)
        else:
            text, teardown = self._set_up(key, recipe, request)
        self.values[key] = text
        self._names.add(recipe.name)
        self._copies[key] += 1
        yield loads(text)
        self._copies[key] -= 1
        if not self._copies[key]:
            with suppress(ConnectionError):  # with the controller gone, there is nobody to wait for
                self._connection.ask(Release(key))
        if not provided:
            try:
                _finish(recipe, teardown)
            finally:
                self._connection.tell(TornDown(key))

    def _set_up(
        self, key: str, recipe: Recipe, request: pytest.FixtureRequest
    ) -> tuple[str, Iterator[object] | None]:
        __tracebackhide__ = True
        try:
            made = recipe.function(**{name: _argument(recipe, name, request) for name in recipe.needs})
            teardown = made if inspect.isgenerator(made) else None
            if teardown:
                made = next(teardown, _NO_VALUE)
            text = _encoded(recipe, made, teardown)
        except BaseException as error:
            is_skip = isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception))
            detail = str(error) if is_skip else type(error).__name__  # a message may hold a secret
            self._errors[key] = error
            word = SKIPPED if is_skip else ERROR
            cause = Cause(f"fixture {recipe.name}", word, failure=not is_skip, detail=detail)
            self._connection.tell(Provided(key, None, cause))
            raise
        self._connection.tell(Provided(key, text))
        return text, teardown

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """pytest prints the arguments of a test that fails, and a shared value may be a secret."""
        report = yield
        if not (self.values and report.failed):
            return report
        values = {repr(loads(text))[:20] for text in self.values.values()}
        hide_values(report, self._names, lambda shown: shown[:20] in values)
        return report


_NO_VALUE = object()


def _argument(recipe: Recipe, name: str, request: pytest.FixtureRequest) -> Any:
    __tracebackhide__ = True
    for definition in visible_fixtures(requesting_item(request), name)[-1:]:
        if definition.scope != "session" or definition.params:
            if definition.params:
                what = "has parameters"
            else:
                what = f"has {definition.scope} scope"
            pytest.fail(
                f"the shared fixture {recipe.name} asks for {name}, which {what}. It lives for the whole run,"
                " so it can use only shared fixtures, and session fixtures without parameters.",
                pytrace=False,
            )
    if name == "request":
        return request
    return request.getfixturevalue(name)


def _encoded(recipe: Recipe, value: object, teardown: Iterator[object] | None) -> str:
    __tracebackhide__ = True
    if value is _NO_VALUE:
        pytest.fail(f"the shared fixture {recipe.name} did not yield a value", pytrace=False)
    try:
        text = encode(value)
        if len(text.encode("utf-8", "surrogatepass")) > MOST_BYTES:
            raise ValueError("it is larger than 1 MiB as JSON")
    except (TypeError, ValueError) as error:
        _finish(recipe, teardown)
        raise HandoffError(
            f"the value of the shared fixture {recipe.name} cannot go to other workers: {error}"
        ) from None
    return text


def _finish(recipe: Recipe, teardown: Iterator[object] | None) -> None:
    __tracebackhide__ = True
    if teardown and next(teardown, _NO_VALUE) is not _NO_VALUE:
        pytest.fail(f"the shared fixture {recipe.name} has more than one yield", pytrace=False)
