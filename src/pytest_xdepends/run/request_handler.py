"""Where the requests of running tests are answered: see runtime/requests.py."""

from __future__ import annotations

from ..runtime import requests
from ..runtime.requests import Request
from ..services.table import Reply, ServiceTable
from .ledger import Ledger


class RequestHandler:
    def __init__(self, ledger: Ledger, services: ServiceTable | None = None) -> None:
        """A run that is only watched has no services."""
        self.tearing_down: dict[str, int] = {}  # the workers in a late teardown, with their last tests
        self.exit: requests.Exit | None = None
        self.session_fixtures: dict[str, None] = {}  # the autouse ones that some test has begun to set up
        self._ledger = ledger
        self._services = services
        self._setups = {setup for deferred in ledger.plan.deferred for setup in deferred.setups}

    def handle(self, worker: str, request: Request, reply: Reply) -> None:
        values = self._ledger.values
        match request:
            case requests.Write():
                values.write(*request)
                if request.test in self._setups:
                    self._ledger.save_pending(request.test)
            case requests.SavePending():
                reply(self._ledger.save_pending(request.setup))
            case requests.Fault():
                self._ledger.add_fault(request.text)
            case requests.Waiting():
                self._ledger.announce(*request)
            case requests.Exit():
                self.exit = self.exit or request
            case requests.SessionFixtureBegan():
                self.session_fixtures[request.name] = None
            case requests.Forget():
                values.forget(request.test)
            case requests.Read():
                if request.readers:
                    reply(values.read_in_common(*request))
                else:
                    reply(values.read(request.test, request.key, request.hidden_too))
            case requests.ListKeys():
                reply(values.keys(request.test))
            case requests.Revised():
                self._ledger.revised(*request)
            case requests.TeardownBegan():
                self.tearing_down[worker] = request.last
            case requests.TeardownEnded():
                self.tearing_down.pop(worker, None)
                if request.error:
                    self._ledger.teardown_failed(*request)
            case _:
                assert self._services
                self._services.handle(worker, request, reply)
