"""Services, in the process that asks for one.

To pytest a shared fixture is a session fixture in every process. The first process to claim a service is as a
rule its *owner*, and runs its code. The others get the value. A service outlives pytest's fixture, which ends
whenever a parameter changes. At the end of the session each process releases it, after all that it has
built on it, and the owner tears it down when all have.

That wait cannot deadlock. A process ends its services in the reverse of the order in which it got them,
so while an owner waits at one service, others can be waiting only at services that came up later.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from threading import Event, Thread
from typing import Any, NamedTuple

import pytest

from .. import clock
from ..collect.fixtures import arguments_of
from ..collect.services import fixture_keys
from ..graph.plan import Plan, Service, fixture_id, shared_name
from ..graph.results import ERROR, LONGEST_TRACEBACK, SKIPPED, Cause
from ..graph.text import shortened
from ..handoff import Handoff
from ..internals.pytest import definition_of, fixture_finisher, request_outside_test, requesting_item
from ..plain_data import decode, encode
from ..processes.waiting import GRACE, INTERRUPTED, PAUSE, Announce, Limit, limited
from ..runtime.interrupts import FORKED, SKIPS, is_attached, one_line, traceback_text
from ..runtime.messages import (
    YOURS,
    Claim,
    Connection,
    Exit,
    Provided,
    Release,
    SetUpFirst,
    SlotsOf,
    TornDown,
    Waiting,
)
from ..runtime.own_fixtures import Fetched, HandoffClient, as_lock_slots
from ..shared import SharedSpec, spec_of
from ..signals import signal_count
from .hosts import Body, Host, host_here, take_arguments
from .watch import SetupWatch


class KeptService(NamedTuple):
    """All that another process needs in order to set a service up and keep it."""

    service: Service
    plan: Plan
    request: pytest.FixtureRequest
    needs: Sequence[Provided]  # the services that it is built on
    given: Mapping[str, str]  # the arguments that do not come from pytest, as JSON
    timeout: float | None
    handoff: Fetched | None
    announce: Announce


class Held:
    """A service that this process has, or is setting up."""

    def __init__(self) -> None:
        self.provided: Provided | None = None
        self.has_settled = Event()
        self.finishers: dict[object, Callable[[], None]] = {}  # of pytest's fixtures that have its value
        self.replaced: dict[str, str | None] = {}  # the values that its variables had in this process
        self.host: Host | None = None  # in its owner
        self.timeout: float | None = None

    def settle(self, provided: Provided) -> None:
        self.provided = provided
        self.has_settled.set()


class SharedFixtures:
    """The plugin that sets services up or fetches their values."""

    def __init__(
        self, session: pytest.Session, plan: Plan, items: Sequence[pytest.Item], connection: Connection
    ) -> None:
        self.test: int | None = None  # whose parameters count
        self.seconds = 0.0  # that tests have spent on services
        self.on_received: Callable[[Provided], None] = lambda provided: None
        self.on_failure: Callable[[str, str], None] = lambda key, output: None
        self._session = session
        self._plan = plan
        self._items = items
        self._connection = connection
        self._process = os.getpid()
        self._signals = signal_count()
        self._keys = fixture_keys(session)
        self._services = {service.key: service for service in plan.services}
        self._held: dict[str, Held] = {}
        self._errors: dict[str, BaseException] = {}
        self._exported: set[str] = set()  # the environment variables that services have set here
        self._argument_watches: dict[str, SetupWatch] = {}  # of the session fixtures, by group of services
        self._default_timeout: float | None = None
        self._is_debugging = is_attached()
        session.config.pluginmanager.register(self, "xdepends-sharing")

    def pytest_enter_pdb(self) -> None:
        self._is_debugging = True

    def provide(self, spec: SharedSpec, request: pytest.FixtureRequest) -> object:
        """Return a shared fixture's value for the running test. It is pytest's fixture function."""
        __tracebackhide__ = True
        if os.getpid() != self._process:
            pytest.fail(f"the shared fixture {spec.name} cannot be used {FORKED}", pytrace=False)
        key = self._key(definition_of(request))
        if spec.arguments and key not in self._services:
            pytest.fail(
                f"the shared fixture {request.fixturename} has on= or lock=, so its users must be known"
                " before the run. Name it as an argument, or with @pytest.mark.usefixtures.",
                pytrace=False,
            )
        with self._off_the_clock():
            provided = self._obtain(key, spec, request)
        self._held[key].finishers[definition_of(request)] = fixture_finisher(request)
        self.on_received(provided)
        return decode(provided.text or "null")

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """Keep the time in this block from counting as the running test's, or against its timeout."""
        __tracebackhide__ = True
        began, before = clock.now(), self.seconds
        try:
            with self._timer_paused() as timeout:
                self._default_timeout = timeout or self._default_timeout
                yield
        finally:
            self.seconds = before + clock.now() - began

    def _timer_paused(self) -> AbstractContextManager[float | None]:
        return self._session.config.hook.pytest_xdepends_pause_timer() or nullcontext()

    def received(self, names: Sequence[str] | None = None) -> list[Provided]:
        """Return the services that this process holds.

        With `names`, return only the current test's planned ones and those with these names.
        """
        found = []
        for key, held in self._held.items():
            is_wanted = names is None or key in self._planned() or shared_name(key) in names
            if is_wanted and held.provided:
                found.append(held.provided)
        return found

    def _planned(self) -> Sequence[str]:
        if self.test is None:
            return ()
        return self._plan.tests[self.test].shared

    def _key(self, definition: pytest.FixtureDef[object]) -> str:
        """Return the key of the service that a shared fixture is for the current test."""
        fixture = self._keys.get(definition, f"{definition.argname}@")  # it may have been registered late
        for key in self._planned():
            if self._services[key].fixture == fixture:
                return key
        return fixture

    def _obtain(self, key: str, spec: SharedSpec, request: pytest.FixtureRequest) -> Provided:
        """Return a service's value, from its owner or by setting it up here.

        Its failure or skip is raised for this test.
        """
        __tracebackhide__ = True
        if key in self._errors:  # for a test that a plugin runs again
            raise self._errors[key]
        while isinstance(answer := self._connection.ask(Claim(key)), SetUpFirst):
            self.start(answer.service)
        if answer == YOURS:
            return self._export(self._set_up_for_test(key, spec, request))
        provided: Provided = answer
        if provided.report:
            self._errors[key] = pytest.fail.Exception(provided.report, pytrace=False)
            raise self._errors[key]
        if provided.text is None:
            pytest.skip(f"blocked by {provided.cause}")
        if key not in self._held:
            self._hold(key).settle(provided)
        return self._export(provided)

    def _export(self, provided: Provided) -> Provided:
        """Give this process the environment variables that a service's setup has set."""
        for name, value in provided.environment.items():
            if os.environ.get(name) != value:
                self._held[provided.service].replaced.setdefault(name, os.environ.get(name))
                _set_variable(name, value)
        self._exported.update(provided.environment)
        return provided

    def _hold(self, key: str) -> Held:
        """Note that this process has a service.

        Call it after the fixtures that the service takes, so that it ends before them.
        """
        self._held[key] = Held()
        self._session.addfinalizer(partial(self.end, key))
        return self._held[key]

    def _limit(self, phase: str, key: str, timeout: float | None, grace: float = GRACE) -> Limit:
        """Return the limit on the wait for a service's setup or teardown."""
        return Limit(
            f"the {phase} of the shared {fixture_id(key)}",
            self._announce,
            timeout=timeout,
            grace=grace,
            is_debugging=lambda: self._is_debugging,
        )

    def _announce(self, what: str, process: int) -> None:
        self._connection.tell(Waiting(what, process))

    def _timeout(self, spec: SharedSpec) -> float | None:
        return self._default_timeout if spec.timeout is None else spec.timeout

    # Setting up

    def _set_up_for_test(self, key: str, spec: SharedSpec, request: pytest.FixtureRequest) -> Provided:
        """Set a service up for the running test, which waits and shows any error."""
        __tracebackhide__ = True
        began, host = clock.now(), None
        try:
            host = self._host(key, spec, request, is_eager=False)
            provided = self._completed(host.set_up(self._limit("setup", key, self._timeout(spec))), began)
        except BaseException as error:
            self._errors[key] = error
            self.on_failure(key, host.last_output() if host else "")
            self._connection.tell(_broken(key, error)._replace(seconds=clock.now() - began))
            raise
        held = self._hold(key)
        held.host, held.timeout = host, self._timeout(spec)
        held.settle(provided)
        self._connection.tell(provided)
        return provided

    def start(self, key: str) -> None:
        """Set a service up for no test of this process: an eager one, or one that another worker has claimed.

        Of an eager one, only the fixtures that it takes are set up in this thread.
        """
        if self._connection.ask(Claim(key, may_wait=False)) != YOURS:
            return
        service, began = self._services[key], clock.now()
        with self._off_the_clock():
            try:
                with self._for_test(service.first_user):
                    spec, request = self._request_for(key, self._items[service.first_user])
                    host = self._host(key, spec, request, is_eager=service.is_eager)
            except BaseException as error:
                self._connection.tell(self._failed(key, error, "", began))
                return
            held = self._hold(key)
            held.host, held.timeout = host, self._timeout(spec)
            limit = self._limit("setup", key, held.timeout, grace=0)

            def set_up() -> None:
                try:
                    provided = self._completed(host.set_up(limit), began)
                except BaseException as error:
                    provided = self._failed(key, error, host.last_output(), began)
                held.settle(provided)
                self._connection.tell(provided)

            if service.is_eager:
                limit.signals = self._signals  # a run that has been interrupted wants it no more
                Thread(target=set_up, name=f"xdepends starting {spec.name}", daemon=True).start()
            else:
                set_up()

    def _completed(self, provided: Provided, began: float) -> Provided:
        """Return a service's value with its time, and what its session fixtures' setup has done."""
        provided = provided._replace(seconds=clock.now() - began)
        if watch := self._argument_watches.get(self._group(provided.service)):
            environment = {**watch.environment, **provided.environment}
            return provided._replace(logs=[*watch.logs, *provided.logs], environment=environment)
        return provided

    def _group(self, key: str) -> str:
        return (key in self._services and self._services[key].group) or key

    def _failed(self, key: str, error: BaseException, output: str, began: float) -> Provided:
        """Return what is told of a failed setup that no test waits for.

        The error's text goes along for the first user.
        """
        outcome = _broken(key, error)._replace(seconds=clock.now() - began)
        if isinstance(error, pytest.exit.Exception):
            self._connection.tell(Exit(error.msg, error.returncode))
        elif isinstance(error, KeyboardInterrupt):
            self._connection.tell(Exit("interrupted", None))
        elif not isinstance(error, SKIPS) and getattr(error, "xdepends_name", "") != INTERRUPTED:
            title = f"the shared {fixture_id(key)} failed in its setup"
            return outcome._replace(report=f"{title}:\n{traceback_text(error)}{output}")
        return outcome

    @contextmanager
    def _for_test(self, test: int) -> Iterator[None]:
        before, self.test = self.test, test
        try:
            yield
        finally:
            self.test = before

    def _request_for(self, key: str, item: pytest.Item) -> tuple[SharedSpec, pytest.FixtureRequest]:
        """Return a service's code, and a request for it as this item would make one."""
        fixture = self._services[key].fixture if key in self._services else key
        copies = [one for one in self._keys if self._keys[one] == fixture]
        closest = max(copies, key=lambda one: (item.nodeid.startswith(one.baseid), len(one.baseid)))
        spec = spec_of(closest)
        assert spec
        return spec, request_outside_test(item, closest)

    def _host(self, key: str, spec: SharedSpec, request: pytest.FixtureRequest, *, is_eager: bool) -> Host:
        """Set up all that a service takes, and return the place where it is to run."""
        __tracebackhide__ = True
        service, config, item = self._services.get(key), self._session.config, requesting_item(request)
        given: dict[str, Any] = {}
        if service and "lock_slots" in spec.needs:
            given["lock_slots"] = as_lock_slots(self._connection.ask(SlotsOf(key)))
        client = None
        if service and "handoff" in spec.needs:
            client = HandoffClient(self._connection, service.node, fixture=shared_name(key))
        is_keeping = config.getoption("depends_keep") and not config.getoption("depends_cleanup")
        if service and service.is_kept and is_keeping:
            kept = KeptService(
                service,
                self._plan,
                request,
                needs=[self._obtain(other, *self._request_for(other, item)) for other in service.needs],
                given={name: encode(value) for name, value in given.items()},
                timeout=self._timeout(spec),
                handoff=client.fetch_all() if client else None,
                announce=self._announce,
            )
            host: Host | None = config.hook.pytest_xdepends_host(config=config, kept=kept)
            if host:
                return host
        if client:
            given["handoff"] = Handoff(client)
        # Without pytest, which may have these fixtures up with other parameters.
        for other in filter(spec_of, arguments_of(definition_of(request), item)):
            needed = self._key(other)
            given[other.argname] = decode(
                self._obtain(needed, *self._request_for(needed, item)).text or "null"
            )
        with self._argument_watch(key).watching(), limited(self._limit("setup", key, self._timeout(spec))):
            body = Body(spec, take_arguments(spec, request, given), request)
        captures = config.getoption("capture", "no") == "fd"
        watch = SetupWatch(shared_name(key), captures=captures, exported=self._exported)
        return host_here(key, body, watch, is_eager=is_eager)

    def _argument_watch(self, key: str) -> SetupWatch:
        """Return the watch on a service's session fixtures.

        What they start and set belongs to it too, but lasts for the session.
        """
        group = self._group(key)
        if group not in self._argument_watches:
            watch = SetupWatch(shared_name(key), captures=False, exported=self._exported)
            self._session.config.add_cleanup(partial(watch.close, is_clean=True))
            self._argument_watches[group] = watch
        return self._argument_watches[group]

    # Ending

    def end(self, key: str) -> None:
        """Give a service up, after ending all that this process has built on it."""
        __tracebackhide__ = True
        held = self._held.get(key)
        if held is None:
            return
        try:
            for finish in held.finishers.values():
                finish()
        finally:
            del self._held[key]
            with self._timer_paused():
                self._release(key, held)

    def _release(self, key: str, held: Held) -> None:
        """Give a service up. Its owner waits for the other users, and then tears it down."""
        __tracebackhide__ = True
        while not held.has_settled.wait(PAUSE):  # a setup in the background has its own limit
            continue
        if held.provided is None or held.provided.text is None:
            return
        for name, value in held.replaced.items():
            if os.environ.get(name) == held.provided.environment[name]:
                _set_variable(name, value)
        with suppress(ConnectionError):  # with the controller gone, there is nobody to wait for
            self._connection.ask(Release(key))
        if held.host:
            done = TornDown(key)
            try:
                held.host.tear_down(self._limit("teardown", key, held.timeout))
            except BaseException as error:
                self.on_failure(key, held.host.last_output())
                done = TornDown(key, one_line(error), shortened(traceback_text(error), LONGEST_TRACEBACK))
                raise
            finally:
                self._connection.tell(done)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _broken(key: str, error: BaseException) -> Provided:
    """Return what is told of a service whose setup has raised this."""
    if isinstance(error, SKIPS):
        return Provided(key, None, Cause(fixture_id(key), SKIPPED, detail=str(error)))
    cause = Cause(fixture_id(key), ERROR, failure=True, detail=one_line(error))
    return Provided(key, None, cause, traceback=shortened(traceback_text(error), LONGEST_TRACEBACK))
