"""`--depends-live`: a thread that keeps a small script beside the page up to date."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread

from ...record.files import write_atomically
from ...record.masking import masked_entry
from ...record.model import Record
from ...run.ledger import Ledger
from .page import LiveState, page

PERIOD = 1.0


class Live:
    """Keeps the live page's script up to date, from a thread.

    It only reads the ledger, so the run never waits for it.
    """

    def __init__(self, path: Path, record: Record, title: str, ledger: Ledger) -> None:
        self._script = path.with_name(path.name + ".state.js")
        self._ledger = ledger
        self._state = LiveState(record.run)
        self._done = Event()
        with suppress(OSError):  # the final page will meet the same fault, and report it
            self._write_state()  # the page takes a missing script to mean that the run has ended
            write_atomically(path, page(record, title, "live", self._script.name))
        self._thread = Thread(target=self._follow, name="xdepends-live", daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        while not self._done.wait(PERIOD):
            with suppress(OSError):  # Windows refuses while a browser is reading it; the next turn will do
                self._write_state()

    def _write_state(self) -> None:
        """Write the ended and the running tests into the script that the page reloads."""
        ledger = self._ledger
        size, keys = len(ledger.entries), [service.key for service in ledger.plan.services]
        running = [(test, worker, since) for worker, (test, since) in dict(ledger.running).items()]
        starting = {
            key: own for key, own in dict(ledger.services_running).items() if key not in ledger.services
        }
        running += [(node, *starting[key]) for node, key in enumerate(keys, size) if key in starting]
        entries = [*ledger.entries, *map(ledger.services.get, keys)]
        mask = partial(masked_entry, mask=ledger.masker())
        write_atomically(self._script, self._state.script(entries, running, ledger.now(), mask))

    def stop(self) -> None:
        self._done.set()
        self._thread.join()

    def remove_script(self) -> None:
        """Remove the script that the live page reloads.

        Windows refuses while a browser is reading it. If it stays, it tells the page to reload.
        """
        for _ in range(10):
            with suppress(OSError):
                self._script.unlink(missing_ok=True)
                return
            Event().wait(0.02)
        with suppress(OSError):
            self._script.write_text(LiveState("").script([], [], 0), "utf-8")
