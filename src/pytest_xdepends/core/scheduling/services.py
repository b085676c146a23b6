"""When eager services start, and which answers about services are owed. Serial and parallel runs share this.

An eager service is set up in the background once its prerequisites have passed and those that it is built
on have settled, which means that they are up or broken. Any other is set up by its first user.

What stays true: an eager service starts once at most, and its users wait at its gate while it does.
"""

from __future__ import annotations

from ..plan import Plan
from .locks import Locks
from .progress import Progress


class Services:
    def __init__(self, plan: Plan, progress: Progress, locks: Locks) -> None:
        self.starting: dict[str, str] = {}  # in the background, each with its worker
        self.ending: set[str] = set()
        self._progress = progress
        self._locks = locks
        self._unstarted = {service.key: service for service in plan.services if service.is_eager}
        self._settled: set[str] = set()
        self._groups = {service.key: service.group for service in plan.services if service.group}
        self._group_hosts: dict[str, str] = {}

    def next_startable(self) -> str | None:
        """An eager service that can start now."""
        for key, service in self._unstarted.items():
            is_ready = self._progress.has_passed(service.node) and self._settled.issuperset(service.needs)
            if is_ready and self._locks.admit_service(key):
                return key
        return None

    def host_of(self, key: str) -> str:
        """The worker that has started another service of this one's group, if any has."""
        return self._group_hosts.get(self._groups.get(key, ""), "")

    def start(self, key: str, worker: str) -> list[int]:
        """Returns the tests that need no longer ask for its locks."""
        del self._unstarted[key]
        self.starting[key] = worker
        if key in self._groups:
            self._group_hosts[self._groups[key]] = worker
        return self._locks.take_for_service(key)

    def settled(self, key: str) -> None:
        self._settled.add(key)
        self._unstarted.pop(key, None)
        self.starting.pop(key, None)
