"""Where the requests of running tests are answered: see runtime/requests.py.

It keeps who owns each shared fixture, and who has its value. What stays true: every question is answered
exactly once, at the latest when the worker that it waits for is gone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from ..core.plan import shared_name
from ..core.results import Cause
from ..runtime import requests
from ..runtime.requests import Provided, Request
from .ledger import Ledger

Reply = Callable[[object], None]


class RequestHandler:
    def __init__(self, ledger: Ledger, on_fixture: Callable[[str, Cause | None], None]) -> None:
        """`on_fixture` hears when a shared fixture is up, or else why it is broken."""
        self.tearing_down: dict[str, int] = {}  # the workers in a late teardown, with their last tests
        self._ledger = ledger
        self._on_fixture = on_fixture
        self._owners: dict[str, str] = {}
        self._provided: dict[str, Provided] = {}
        self._holders: dict[str, set[str]] = defaultdict(set)  # that have the value, except its owner
        self._claims: dict[str, list[tuple[str, Reply]]] = defaultdict(list)  # waiting for it to come up
        self._closing: dict[str, Reply] = {}  # the owner, waiting for the holders

    def handle(self, worker: str, request: Request, reply: Reply) -> None:
        values = self._ledger.values
        match request:
            case requests.Write():
                values.write(*request)
            case requests.Forget():
                values.forget(request.test)
            case requests.Read():
                if request.readers:
                    reply(values.read_in_common(*request))
                else:
                    reply(values.read(*request[:3]))
            case requests.ListKeys():
                reply(values.keys(request.test))
            case requests.Revised():
                self._ledger.revised(*request)
            case requests.LateTeardown():
                self._late_teardown(worker, request)
            case _:
                self._share(worker, request, reply)

    def _late_teardown(self, worker: str, request: requests.LateTeardown) -> None:
        if request.has_failed is None:
            self.tearing_down[worker] = request.last
            return
        self.tearing_down.pop(worker, None)
        if request.has_failed:
            self._ledger.teardown_failed(request.last)

    def _share(
        self,
        worker: str,
        request: requests.Claim | Provided | requests.Release | requests.TornDown,
        reply: Reply,
    ) -> None:
        fixture = request.fixture
        match request:
            case requests.Claim() if fixture not in self._owners:
                self._owners[fixture] = worker
                reply(None)
            case requests.Claim():
                self._claims[fixture].append((worker, reply))
            case Provided():
                self._provide(request)
            case requests.Release() if worker == self._owners[fixture]:
                self._closing[fixture] = reply
            case requests.Release():
                self._holders[fixture].discard(worker)
                reply(None)
            case requests.TornDown():
                self._ledger.fixtures_up.pop(fixture, None)
                del self._owners[fixture], self._provided[fixture]
        self._answer(fixture)

    def _provide(self, provided: Provided) -> None:
        self._provided[provided.fixture] = provided
        if provided.text is not None:
            self._ledger.fixtures_up[provided.fixture] = self._owners[provided.fixture]
        self._on_fixture(provided.fixture, provided.cause)

    def _answer(self, fixture: str) -> None:
        if provided := self._provided.get(fixture):
            for worker, reply in self._claims.pop(fixture, ()):
                if provided.text is not None and worker != self._owners[fixture]:
                    self._holders[fixture].add(worker)
                reply(provided)
        if fixture in self._closing and not self._holders[fixture]:
            self._closing.pop(fixture)(None)

    def owns_fixture(self, worker: str) -> bool:
        return worker in self._owners.values()

    def lost(self, worker: str) -> list[str]:
        """A worker is gone. Returns the names of the shared fixtures that went with it."""
        gone = []
        for fixture, owner in list(self._owners.items()):
            self._holders[fixture].discard(worker)
            self._claims[fixture] = [claim for claim in self._claims[fixture] if claim[0] != worker]
            is_broken = fixture in self._provided and self._provided[fixture].text is None
            if owner == worker and not is_broken:
                gone.append(shared_name(fixture))
                self._provide(
                    Provided(
                        fixture, None, Cause(f"fixture {gone[-1]}", "lost", True, f"worker {worker} crashed")
                    )
                )
            self._answer(fixture)
        return gone
