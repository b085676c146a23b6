"""Who owns each service and who has its value. fixtures.py is the other side.

    unclaimed --Claim--> starting --Provided--> up --Release by all, TornDown--> unclaimed
                             `----Provided----> broken, for the rest of the run

The first worker to claim a service owns it. But the services that are built on one session fixture have one
owner, so that this fixture is set up once. That worker sets such a service up between two tests, or while it
waits for another service itself, so two owners never wait for each other.

A service that has no user left is ended from outside: first in the processes that only have its value, then
in its owner, and only after the services that are built on it.

What stays true: every question is answered exactly once, at the latest when the worker that it waits for is
gone, and every service that is to end is reported as down.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ..graph.plan import Plan, fixture_id, shared_name
from ..graph.results import Cause
from ..runtime import messages
from ..runtime.messages import Provided

Reply = Callable[[object], None]
KEEPER = ""  # the owner of a kept service that no live worker has started; nobody here ends it


class ServiceLedger(Protocol):
    """Where the run notes what becomes of services."""

    plan: Plan
    kept_services: dict[str, Provided]
    unshown_errors: dict[str, str]

    def service_began(self, key: str, worker: str) -> None: ...
    def service_settled(self, provided: Provided, worker: str) -> None: ...
    def service_torn_down(self, done: messages.TornDown) -> None: ...


class ServiceListener(Protocol):
    """The scheduler, or the loop of a serial run."""

    def service_settled(self, service: str, cause: Cause | None) -> None: ...
    def background_setup_failed(self, service: str) -> None: ...
    def service_down(self, service: str) -> None: ...
    def service_slots(self, service: str) -> Mapping[str, Sequence[int]]: ...


class ServiceTable:
    """Knows which worker owns each service and which have its value, and answers their questions."""

    def __init__(
        self,
        ledger: ServiceLedger,
        listener: ServiceListener,
        *,
        ask_to_start: Callable[[str, str], None],
        ask_to_end: Callable[[str, str], None],
        only_owner: str | None = None,
    ) -> None:
        """The two functions are given a worker and a service. `only_owner` owns all the planned services."""
        self._ask_to_start = ask_to_start
        self._only_owner = only_owner
        self._groups = {service.key: service.group for service in ledger.plan.services}
        self._group_owners: dict[str, str] = {}
        self._unstarted: set[str] = set()  # their owners have yet to begin
        self._ledger = ledger
        self._listener = listener
        self._ask_to_end = ask_to_end
        self._needs = {service.key: service.needs for service in ledger.plan.services}
        self._owners: dict[str, str] = {}
        self._provided: dict[str, Provided] = {}
        self._users: dict[str, set[str]] = defaultdict(set)  # the workers that have the value, but its owner
        self._claims: dict[str, list[tuple[str, Reply]]] = defaultdict(list)  # waiting for it to come up
        self._closing: dict[str, Reply] = {}  # the owner, waiting for the users
        self._ending: dict[str, set[str]] = {}  # with the workers that have been asked to end it

    def handle(self, worker: str, request: messages.AboutService, reply: Reply) -> None:
        """Handle a process's message about a service, and send the answers that are due."""
        service = request.service
        if service in self._ledger.kept_services and service not in self._owners:
            self._owners[service] = KEEPER
            self._provide(self._ledger.kept_services[service])
        if isinstance(request, messages.Claim) and service not in self._owners:
            self._assign(service, worker)
        match request:
            case messages.Claim() if service in self._unstarted and worker == self._owners[service]:
                self._unstarted.remove(service)
                self._ledger.service_began(service, worker)
                reply(messages.YOURS)
            case messages.Claim(may_wait=False):
                reply(messages.TAKEN)
            case messages.Claim():
                self._claims[service].append((worker, reply))
            case messages.SlotsOf():
                reply(self._listener.service_slots(service))
            case Provided():
                self._provide(request)
            case messages.Release() if worker == self._owners.get(service):
                self._closing[service] = reply
            case messages.Release():
                self._users[service].discard(worker)
                reply(None)
            case messages.TornDown():
                self._ledger.service_torn_down(request)
                del self._owners[service], self._provided[service]
        self._answer(service)
        self._wake_owners()
        self._go_on_ending()

    def _assign(self, service: str, claimant: str) -> None:
        """Choose a service's owner: the first to ask, or the owner of the others in its group."""
        owner = claimant
        if service in self._groups and self._only_owner:
            owner = self._only_owner
        elif group := self._groups.get(service):
            owner = self._group_owners.setdefault(group, claimant)
        self._owners[service] = owner
        self._unstarted.add(service)
        if owner != claimant:
            self._ask_to_start(owner, service)

    def _wake_owners(self) -> None:
        """Tell the owners of services that others wait for to set those up.

        A worker that waits for a service must first set up those that others wait for.
        """
        for service in sorted(self._unstarted):
            for claims in self._claims.values():
                for claim in [claim for claim in claims if claim[0] == self._owners[service]]:
                    claims.remove(claim)
                    claim[1](messages.SetUpFirst(service))

    @property
    def is_ending(self) -> bool:
        return bool(self._ending)

    def end(self, service: str) -> None:
        self._ending[service] = set()
        self._go_on_ending()

    def owns_any(self, worker: str) -> bool:
        return worker in self._owners.values() or worker in self._group_owners.values()

    def lost(self, worker: str) -> list[str]:
        """Handle the loss of a worker, and return the names of the services that went with it."""
        gone = []
        self._group_owners = {group: one for group, one in self._group_owners.items() if one != worker}
        for service, owner in list(self._owners.items()):
            self._users[service].discard(worker)
            self._claims[service] = [(one, reply) for one, reply in self._claims[service] if one != worker]
            provided = self._provided.get(service)
            if owner == worker and provided and provided.is_kept:
                self._owners[service] = KEEPER
            elif owner == worker and (provided is None or provided.text is not None):
                self._unstarted.discard(service)
                gone.append(shared_name(service))
                cause = Cause(fixture_id(service), "lost", failure=True, detail=f"worker {worker} crashed")
                self._provide(Provided(service, None, cause))
            self._answer(service)
        self._go_on_ending()
        return gone

    def _provide(self, provided: Provided) -> None:
        """Store a service's value or failure, and tell the ledger and the scheduler."""
        self._provided[provided.service] = provided
        self._ledger.service_settled(provided, self._owners[provided.service])
        if provided.report:
            self._listener.background_setup_failed(provided.service)
        else:
            self._listener.service_settled(provided.service, provided.cause)

    def _answer(self, service: str) -> None:
        """Answer those that wait for a service's value, and its owner once nobody else uses it."""
        while service in self._provided and self._claims[service]:
            provided = self._provided[service]
            worker, reply = self._claims[service].pop(0)
            if provided.text is not None and worker != self._owners[service]:
                self._users[service].add(worker)
            if provided.report:  # one test shows it, and the others are blocked
                self._provided[service] = provided._replace(report="")
                self._ledger.unshown_errors.pop(service)
                self._listener.service_settled(service, provided.cause)
            reply(provided)
        if service in self._closing and not self._users[service]:
            if not self._provided[service].is_kept:
                self._ledger.service_began(service, self._owners[service])
            self._closing.pop(service)(None)

    def _is_up(self, service: str) -> bool:
        """Return whether a service is up, or on its way up."""
        provided = self._provided.get(service)
        if provided is None:
            return service in self._owners
        return provided.text is not None and self._owners[service] != KEEPER

    def _go_on_ending(self) -> None:
        """Ask the next processes to give up each service that is to end: users first, then the owner."""
        for service, asked in list(self._ending.items()):
            if not self._is_up(service):
                del self._ending[service]
                self._listener.service_down(service)
                continue
            has_dependents = any(
                service in self._needs.get(other, ()) for other in self._owners if self._is_up(other)
            )
            if service not in self._provided or has_dependents:
                continue
            next_to_end = self._users[service] or {self._owners[service]}
            for worker in sorted(next_to_end - asked):
                asked.add(worker)
                self._ask_to_end(worker, service)
