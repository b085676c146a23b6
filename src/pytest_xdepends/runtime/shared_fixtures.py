"""Services, in the process that asks for one.

To pytest a shared fixture is a session fixture in every process. The first process to claim a service is
its *owner*, and runs its code. The others get the value. A service outlives pytest's fixture, which ends
whenever a parameter changes. At the end of the session each process releases it, after all that it has
built on it, and the owner tears it down when all have.

That wait cannot deadlock. A process ends its services in the reverse of the order in which it got them,
so while an owner waits at one service, others can be waiting only at services that came up later.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from json import loads  # bound now, because suites mock it
from typing import Any

import pytest

from .. import clock
from ..collect.services import arguments_of, fixture_keys
from ..compat.pytest_forked import FORKED
from ..core.plan import Plan, Service, shared_name
from ..core.results import service_token
from ..handoff import Handoff
from ..internals.pytest import definition_of, finish_fixture, request_outside_test, requesting_item
from ..shared import Recipe, recipe_of
from . import keeper_client
from .background_service import BackgroundService, broken
from .errors import FAILURES
from .handoff_clients import HandoffClient
from .requests import YOURS, Claim, Connection, Provided, Release, SlotsOf, TornDown
from .service_body import Body, take_arguments
from .service_setup import SetupWatch
from .wide_arguments import as_lock_slots


class Held:
    """A service that this process has, or is setting up."""

    def __init__(self) -> None:
        self.provided: Future[Provided] = Future()
        self.requests: dict[object, pytest.FixtureRequest] = {}  # of pytest's fixtures that have its value
        self.tear_down: Callable[[], object] | None = None  # in its owner


class SharedFixtures:
    """The plugin that sets services up or fetches their values."""

    def __init__(
        self, session: pytest.Session, plan: Plan, items: Sequence[pytest.Item], connection: Connection
    ) -> None:
        self.test: int | None = None  # whose parameters count
        self.seconds = 0.0  # that tests have spent on services
        self.on_received: Callable[[Provided], None] = lambda provided: None
        self._session = session
        self._plan = plan
        self._items = items
        self._connection = connection
        self._process = os.getpid()
        self._keys = fixture_keys(session)
        self._services = {service.key: service for service in plan.services}
        self._held: dict[str, Held] = {}
        self._errors: dict[str, BaseException] = {}
        session.config.pluginmanager.register(self, "xdepends-sharing")

    def provide(self, recipe: Recipe, request: pytest.FixtureRequest) -> object:
        __tracebackhide__ = True
        if os.getpid() != self._process:
            pytest.fail(f"the shared fixture {recipe.name} cannot be used {FORKED}", pytrace=False)
        key = self._key(definition_of(request))
        if recipe.arguments and key not in self._services:
            pytest.fail(
                f"the shared fixture {request.fixturename} has on= or lock=, so its users must be known"
                " before the run. Name it as an argument, or with @pytest.mark.usefixtures.",
                pytrace=False,
            )
        began, before = clock.now(), self.seconds
        try:
            provided = self._obtain(key, partial(self._set_up, key, recipe, request))
        finally:
            self.seconds = before + clock.now() - began
        self._held[key].requests[definition_of(request)] = request
        self.on_received(provided)
        return loads(provided.text or "null")

    def received(self, names: Sequence[str] | None = None) -> list[Provided]:
        """The services of the current test, which has asked for fixtures with these names, or else all."""
        found = []
        for key, held in self._held.items():
            is_wanted = names is None or key in self._planned() or shared_name(key) in names
            if is_wanted and held.provided.done():
                found.append(held.provided.result())
        return found

    def _planned(self) -> Sequence[str]:
        if self.test is None:
            return ()
        return self._plan.tests[self.test].shared

    def _key(self, definition: pytest.FixtureDef[object]) -> str:
        fixture = self._keys.get(definition, f"{definition.argname}@")  # it may have been registered late
        for key in self._planned():
            if self._services[key].fixture == fixture:
                return key
        return fixture

    def _obtain(self, key: str, set_up: Callable[[], Provided] | None = None) -> Provided:
        __tracebackhide__ = True
        if key in self._errors:  # for a test that a plugin runs again
            raise self._errors[key]
        answer = self._connection.ask(Claim(key))
        if answer == YOURS:
            assert set_up
            return set_up()
        provided: Provided = answer
        if provided.report:
            self._errors[key] = pytest.fail.Exception(provided.report, pytrace=False)
            raise self._errors[key]
        if provided.text is None:
            pytest.skip(f"blocked by {provided.cause}")
        if key not in self._held:
            self._hold(key).provided.set_result(provided)
        return provided

    def _hold(self, key: str) -> Held:
        """After the fixtures that it takes, so that it ends before them."""
        self._held[key] = Held()
        self._session.addfinalizer(partial(self.end, key))
        return self._held[key]

    # Setting up

    def _set_up(self, key: str, recipe: Recipe, request: pytest.FixtureRequest) -> Provided:
        """For a test, which waits, and shows any error."""
        __tracebackhide__ = True
        began, watch = clock.now(), self._watch(key)
        try:
            start, stop = self._prepare(key, recipe, request, watch, is_eager=False)
            provided = start()._replace(seconds=clock.now() - began)
        except BaseException as error:
            self._errors[key] = error
            self.on_received(Provided(key, None, logs=watch.logs))
            self._session.addfinalizer(watch.close)
            self._connection.tell(broken(key, error)._replace(seconds=clock.now() - began))
            raise
        held = self._hold(key)
        held.tear_down = stop
        held.provided.set_result(provided)
        self._connection.tell(provided)
        return provided

    def start_in_background(self, key: str) -> None:
        """Between two tests. Only the fixtures that it takes are set up in this thread."""
        if self._connection.ask(Claim(key, may_wait=False)) != YOURS:
            return
        first_user = self._services[key].first_user
        background = BackgroundService(key, self._watch(key), self._connection)
        try:
            with self._for_test(first_user):
                recipe, request = self._request_for(key, self._items[first_user])
                start, stop = self._prepare(key, recipe, request, background.watch, is_eager=True)
        except FAILURES as error:
            background.fail(error)
            return
        held = self._hold(key)
        held.tear_down = background.tear_down
        background.start(start, stop, held.provided)

    @contextmanager
    def _for_test(self, test: int) -> Iterator[None]:
        before, self.test = self.test, test
        try:
            yield
        finally:
            self.test = before

    def _request_for(self, key: str, item: pytest.Item) -> tuple[Recipe, pytest.FixtureRequest]:
        """A service's code, and a request for it as this item would make one."""
        copies = [one for one, fixture in self._keys.items() if fixture == self._services[key].fixture]
        closest = max(copies, key=lambda one: (item.nodeid.startswith(one.baseid), len(one.baseid)))
        recipe = recipe_of(closest)
        assert recipe
        return recipe, request_outside_test(item, closest)

    def _watch(self, key: str) -> SetupWatch:
        return SetupWatch(shared_name(key), captures=self._session.config.getoption("capture", "no") == "fd")

    def _prepare(
        self, key: str, recipe: Recipe, request: pytest.FixtureRequest, watch: SetupWatch, *, is_eager: bool
    ) -> tuple[Callable[[], Provided], Callable[[], None]]:
        """Returns the setup and the teardown, which need pytest no more."""
        __tracebackhide__ = True
        service, config = self._services.get(key), self._session.config
        given: dict[str, Any] = {}
        if service and "lock_slots" in recipe.needs:
            given["lock_slots"] = as_lock_slots(self._connection.ask(SlotsOf(key)))
        client = None
        if service and "handoff" in recipe.needs:
            client = HandoffClient(self._connection, service.node, fixture=shared_name(key))
        is_keeping = config.getoption("depends_keep") and not config.getoption("depends_cleanup")
        if service and service.is_kept and is_keeping:
            assignment = self._assignment_for_keeper(service, request, given, client)
            return partial(keeper_client.attach, config, assignment), lambda: None
        if client:
            given["handoff"] = Handoff(client)
        if is_eager:  # without pytest, which may have these fixtures up with other parameters
            for other in filter(recipe_of, arguments_of(definition_of(request), requesting_item(request))):
                given[other.argname] = loads(self._obtain(self._key(other)).text or "null")
        body = Body(recipe, take_arguments(recipe, request, given), request)

        def start() -> Provided:
            __tracebackhide__ = True
            with watch.watching():
                text = body.set_up()
            token = service_token(os.urandom(8).hex(), key)
            return Provided(key, text, token=token, logs=watch.logs, warnings=watch.warnings)

        def stop() -> None:
            __tracebackhide__ = True
            try:
                body.tear_down()
            finally:
                watch.close()

        return start, stop

    def _assignment_for_keeper(
        self,
        service: Service,
        request: pytest.FixtureRequest,
        given: Mapping[str, Any],
        client: HandoffClient | None,
    ) -> keeper_client.Assignment:
        __tracebackhide__ = True

        def set_up(key: str) -> Provided:
            return self._set_up(key, *self._request_for(key, requesting_item(request)))

        needs = [self._obtain(key, partial(set_up, key)) for key in service.needs]
        handoff = client.fetch_all() if client else None
        return keeper_client.assignment_for(
            service, self._plan, request, needs=needs, given=given, handoff=handoff
        )

    # Ending

    def end(self, key: str) -> None:
        """Be done with a service, after all that this process has built on it."""
        __tracebackhide__ = True
        held = self._held.get(key)
        if held is None:
            return
        try:
            for request in held.requests.values():
                finish_fixture(request)
        finally:
            del self._held[key]
            if held.provided.result().text is not None:
                self._release(key, held)

    def _release(self, key: str, held: Held) -> None:
        __tracebackhide__ = True
        with suppress(ConnectionError):  # with the controller gone, there is nobody to wait for
            self._connection.ask(Release(key))
        if held.tear_down:
            try:
                held.tear_down()
            finally:
                self._connection.tell(TornDown(key))
