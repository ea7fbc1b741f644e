"""Flushes the decision journal into the store in the background."""

import logging
import threading

from kgbf2.errors import Kgbf2Error
from kgbf2.stores import journal
from kgbf2.stores.local import BusyError
from kgbf2.stores.protocol import GraphStore

log = logging.getLogger(__name__)


class JournalFlusher:
    """Flushes the journal into `store` after `delay_seconds` without a decision.

    Until the flush, clients that query a Neo4j server directly do not see the decisions.
    """

    def __init__(self, store: GraphStore, delay_seconds: float) -> None:
        self._store = store
        self._delay_seconds = delay_seconds
        self._timer: threading.Timer | None = None
        self._timer_lock = threading.RLock()
        self._flush_lock = threading.Lock()

    def schedule_flush(self) -> None:
        """Start or restart the timer."""
        with self._timer_lock:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(self._delay_seconds, self._flush_journal)
            self._timer.daemon = True
            self._timer.start()

    def close(self) -> None:
        """Flush now. If another writer holds the lock, the next write or query flushes instead."""
        with self._timer_lock:
            timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            self._flush_journal()

    def _flush_journal(self) -> None:
        try:
            with self._flush_lock:
                journal.flush_journal(self._store, wait=False)
        except BusyError:
            with self._timer_lock:
                if self._timer:
                    self.schedule_flush()
        except (Kgbf2Error, OSError) as error:
            log.warning("The decisions are saved in the journal, but flushing it failed: %s", error)
