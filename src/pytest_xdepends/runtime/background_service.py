"""An eager service, which lives in a thread of its own from its setup to its teardown."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

from .. import clock
from ..core.plan import fixture_id, shared_name
from ..core.results import ERROR, SKIPPED, Cause
from .errors import SKIPS, traceback_text
from .requests import Connection, Provided
from .service_body import in_thread
from .service_setup import SetupWatch, added_text


class BackgroundService:
    def __init__(self, key: str, watch: SetupWatch, connection: Connection) -> None:
        self.watch = watch
        self._key = key
        self._connection = connection
        self._began = clock.now()
        self._may_end: Future[None] = Future()
        self._ended: Future[object] = Future()

    def start(
        self, set_up: Callable[[], Provided], stop: Callable[[], None], provided: Future[Provided]
    ) -> None:
        """`provided` gets the outcome of the setup."""

        def live() -> None:
            try:
                outcome = set_up()._replace(seconds=clock.now() - self._began)
            except BaseException as error:
                provided.set_result(self.fail(error))
                return
            provided.set_result(outcome)
            self._connection.tell(outcome)
            self._may_end.result()
            stop()

        self._ended = in_thread(live, shared_name(self._key))

    def fail(self, error: BaseException) -> Provided:
        """No test is there to show the error, so its text goes along for the first user."""
        outcome = broken(self._key, error)._replace(seconds=clock.now() - self._began)
        if not isinstance(error, SKIPS):
            title = f"the shared {fixture_id(self._key)} failed in its setup"
            output = added_text(self.watch.logs, since={})
            outcome = outcome._replace(report=f"{title}:\n{traceback_text(error)}{output}")
        self.watch.close()
        self._connection.tell(outcome)
        return outcome

    def tear_down(self) -> None:
        self._may_end.set_result(None)
        self._ended.result()


def broken(key: str, error: BaseException) -> Provided:
    """What is told of a service whose setup has raised this."""
    if isinstance(error, SKIPS):
        return Provided(key, None, Cause(fixture_id(key), SKIPPED, detail=str(error)))
    name = getattr(error, "xdepends_name", type(error).__name__)  # a message may hold a secret
    return Provided(key, None, Cause(fixture_id(key), ERROR, failure=True, detail=name))
