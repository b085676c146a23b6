"""`serve`: start a server, wait until it is ready, and stop its whole tree of processes at the end."""

from __future__ import annotations

import os
import shlex
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPSConnection
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pytest

from .. import clock
from ..processes.owner import Owner
from ..shared import current_setup, running_configs
from .reports import add_output
from .watch import added_text, sizes

LAST_READY_STATUS = 403  # a server that refuses this request is up all the same, but a 404 may be a typo
ONE_TRY = 5.0  # seconds
LONGEST_PAUSE = 0.1
SHOWN_LINES = 30


class Readiness(NamedTuple):
    """How to tell that a server is ready."""

    name: str
    is_taken: Callable[[], bool]  # whether something is there before the start
    check: Callable[[], str]  # says why it is not ready, or raises that


@contextmanager
def serving(
    command: Any, ready: object, timeout: float, options: dict[str, Any]
) -> Iterator[subprocess.Popen[Any]]:
    """Run a server in this block. The block starts once the server is ready."""
    __tracebackhide__ = True
    readiness = _readiness(ready)
    name = (
        command
        if isinstance(command, (str, os.PathLike))
        else " ".join(map(os.fsdecode, map(_text, command)))
    )
    if readiness.is_taken():
        raise RuntimeError(
            f"{readiness.name} answers before the server has started, so the tests would reach another one."
            f" Stop that first, or choose another port for: {name}"
        )
    with Owner() as owner, ExitStack() as stack:
        setup = current_setup.get()
        log = setup.new_log() if setup else str(owner.folder() / "output.log")
        if running_configs and not setup:
            stack.enter_context(ServerOutput(running_configs[-1], log).following())
        with open(log, "ab") as file:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            given = os.environ if options.get("env") is None else options["env"]
            environment = {"PYTHONUNBUFFERED": "1", **given}  # or its last lines would be lost
            process = owner.start(_arguments(command, options), **{**defaults, **options, "env": environment})
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            stack.callback(pipe.close)
        if problem := _wait(process, readiness, timeout):
            output = "\n".join(added_text([log], since={}).splitlines()[-SHOWN_LINES:])
            shown = f"The end of its output:\n{output}" if output else "It has printed nothing."
            kind = TimeoutError if process.poll() is None else RuntimeError
            raise kind(f"the server {problem}: {name}\n{shown}")
        yield process


def _text(argument: Any) -> Any:
    return argument if isinstance(argument, (bytes, os.PathLike)) else str(argument)


def _arguments(command: Any, options: dict[str, Any]) -> Any:
    """Return a command as `Popen` takes it.

    Unlike `Popen`, this takes a command line as one string, and a port as a number.
    """
    if isinstance(command, (list, tuple)):
        return list(map(_text, command))
    is_line = isinstance(command, str) and not options.get("shell") and not os.path.exists(command)
    return shlex.split(command) if is_line and sys.platform != "win32" else command


def _wait(process: subprocess.Popen[Any], readiness: Readiness, timeout: float) -> str:
    """Return what has gone wrong, or nothing once the server is ready."""
    __tracebackhide__ = True
    began = clock.now()
    while True:
        try:
            why_not = readiness.check()
        except Exception as error:
            why_not = f"{type(error).__name__}: {error}"
        if not why_not:
            return ""
        if process.poll() is not None:
            return f"has exited with status {process.returncode} before it was ready"
        if clock.now() - began > timeout:
            return f"was not ready after {timeout:g} s ({readiness.name}: {why_not})"
        Event().wait(min(LONGEST_PAUSE, 0.01 + (clock.now() - began) / 10))  # suites mock `time.sleep`


def _readiness(ready: object) -> Readiness:
    """Return how to tell that a server is ready, from the argument `ready=`."""
    __tracebackhide__ = True
    if callable(ready):
        return _of_function(ready)
    if isinstance(ready, str) and urlsplit(ready).scheme in ("http", "https") and urlsplit(ready).hostname:
        return _of_url(ready)
    if type(ready) in (int, str) and str(ready).isdecimal() and 0 < (port := int(str(ready))) < 2**16:

        def is_open() -> bool:
            return _accepts("127.0.0.1", port) or _accepts("::1", port)

        return Readiness(f"port {port}", is_open, lambda: "" if is_open() else "it accepts no connection")
    raise ValueError(f"ready= must be an http or https URL, a port or a function, not {ready!r}")


def _of_function(function: Callable[[], object]) -> Readiness:
    """Return the readiness check that calls a function."""

    def is_taken() -> bool:
        with suppress(Exception):
            return bool(function())
        return False

    name = f"the function {getattr(function, '__name__', 'ready')}"
    return Readiness(name, is_taken, lambda: "" if function() else "it has returned nothing true")


def _of_url(url: str) -> Readiness:
    """Return the readiness check that requests a URL."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")

    def check() -> str:
        connection = HTTPConnection(host, port, timeout=ONE_TRY)
        if parts.scheme == "https":
            # A server for tests signs its own certificate, and nothing secret is sent.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = HTTPSConnection(host, port, timeout=ONE_TRY, context=context)
        try:
            connection.request("GET", path)
            with connection.getresponse() as response:
                return "" if response.status <= LAST_READY_STATUS else f"status {response.status}"
        finally:
            connection.close()

    return Readiness(
        f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", lambda: _accepts(host, port), check
    )


def _accepts(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), ONE_TRY) as connection:
        return bool(connection.getsockname() != connection.getpeername())  # TCP can connect a port to itself
    return False


class ServerOutput:
    """The plugin that shows a server's output in the reports of this process, where no shared fixture
    does."""

    def __init__(self, config: pytest.Config, log: str) -> None:
        self._manager = config.pluginmanager
        self._log = log
        self._sizes: dict[str, int] = {}  # when the test began
        self._last_words: str | None = None  # once the server has ended
        self._has_failed = False

    @contextmanager
    def following(self) -> Iterator[None]:
        """Add the server's output to the reports of failures, from this block on."""
        __tracebackhide__ = True
        self._manager.register(self)
        try:
            yield
        finally:
            self._last_words = added_text([self._log], self._sizes)

    def pytest_runtest_logstart(self) -> None:
        self._sizes, self._has_failed = sizes([self._log]), False
        if self._last_words is not None:
            self._manager.unregister(self)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._has_failed = self._has_failed or report.failed
        if report.failed or (self._has_failed and report.when == "teardown"):
            add_output(report, "the server", self._last_words or added_text([self._log], self._sizes))
        return report
