"""The writer lock of a Neo4j database: a lease that its holder renews, and that expires after a crash."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from neo4j import ManagedTransaction

from kgbf2.errors import StoreError
from kgbf2.stores.local import WRITER_TIMEOUT_SECONDS, BusyError
from kgbf2.stores.neo4j.connection import STATE_LABEL, Neo4jConnection
from kgbf2.utils.files import generate_unique_name

logger = logging.getLogger(__name__)
T = TypeVar("T")

LEASE_SECONDS = 20.0
LOCK_STRIPES = (0, 1)
"""One lock per concurrent write transaction."""

# Setting a property locks the node, so the values that are read next cannot change before the commit.
# All timestamps are the server's, so clock skew between clients has no effect.
_LOCK_STATE = f"MATCH (state:{STATE_LABEL}) SET state.locked = true REMOVE state.locked WITH state"
_EXTEND = "SET state.holder = $holder, state.expires = timestamp() + $milliseconds"
# `name` has a uniqueness constraint, so creating a node locks that name until the commit. Transactions on
# different stripes commit concurrently, and a new holder waits for all stripes.
_LOCK_STRIPES = f"FOREACH (stripe IN $stripes | CREATE (lock:{STATE_LABEL} {{name: stripe}}) DELETE lock)"
_IS_AVAILABLE = "coalesce(state.holder, $holder) = $holder OR state.expires < timestamp()"
_ACQUIRE = f"{_LOCK_STATE} WHERE {_IS_AVAILABLE} {_EXTEND} {_LOCK_STRIPES} RETURN true"
_RENEW = f"{_LOCK_STATE} WHERE state.holder = $holder {_EXTEND} RETURN true"
_CHECK_HOLDER = (
    f"{_LOCK_STRIPES} WITH 1 AS locked MATCH (state:{STATE_LABEL} {{holder: $holder}}) RETURN true"
)
_RELEASE = f"{_LOCK_STATE} WHERE state.holder = $holder REMOVE state.holder, state.expires"


class WriterLease:
    """One client's handle on the writer lease of the database behind `connection`."""

    def __init__(self, connection: Neo4jConnection) -> None:
        self._connection = connection
        self._holder_id = generate_unique_name()

    @contextmanager
    def hold_lease(self, *, wait: bool) -> Iterator[None]:
        """Acquire the lease, and renew it in a background thread until the block ends.

        Raises `BusyError` if another client holds it: after `WRITER_TIMEOUT_SECONDS`, or immediately if
        `wait` is false.
        """
        self._acquire_lease(wait=wait)
        stop_event = threading.Event()
        threading.Thread(target=self._renew_until_stopped, args=(stop_event,), daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()
            # No retry is needed, since an unreleased lease expires.
            with suppress(StoreError), self._connection.open_session() as session:
                session.run(_RELEASE, holder=self._holder_id).consume()

    def execute_write(self, callback: Callable[[ManagedTransaction], T], stripe: int = 0) -> T:
        """Run `callback` in a transaction that commits only if this client still holds the lease.

        Concurrent calls should each use a different `stripe` of `LOCK_STRIPES`.
        """

        def run_fenced(transaction: ManagedTransaction) -> T:
            result = callback(transaction)
            if not self._run_lease_statement(transaction, _CHECK_HOLDER, stripes=[stripe]):
                raise StoreError(
                    f"This command's lease expired, and another writer took over {self._connection.uri}. "
                    "Its write was not committed. Run it again."
                )
            return result

        return self._connection.execute_write(run_fenced)

    def _run_lease_statement(
        self, transaction: ManagedTransaction, cypher: str, stripes: Iterable[int] = LOCK_STRIPES
    ) -> bool:
        """Run one of this module's statements, and return whether this client holds the lease afterwards."""
        parameters = {
            "holder": self._holder_id,
            "milliseconds": int(LEASE_SECONDS * 1000),
            "stripes": list(stripes),
        }
        return bool(list(transaction.run(cypher, parameters)))

    def _acquire_lease(self, *, wait: bool) -> None:
        start_time, has_warned = time.monotonic(), False
        while not self._connection.execute_write(partial(self._run_lease_statement, cypher=_ACQUIRE)):
            elapsed_seconds = time.monotonic() - start_time
            if not wait or elapsed_seconds > WRITER_TIMEOUT_SECONDS:
                raise BusyError(self._connection.uri)
            if elapsed_seconds > 1 and not has_warned:
                logger.warning(
                    "Another kgbf2 command is writing to %s. Waiting for it.", self._connection.uri
                )
                has_warned = True
            time.sleep(0.1)

    def _renew_until_stopped(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(LEASE_SECONDS / 5):
            with suppress(StoreError):  # The writer's next transaction reports the error.
                self._connection.execute_write(partial(self._run_lease_statement, cypher=_RENEW))
