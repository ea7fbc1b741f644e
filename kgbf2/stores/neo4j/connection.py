"""The connection to a Neo4j server: transactions, read-only user queries and error translation.

The database may be shared with other software. kgbf2 modifies only the "managed" nodes and relationships,
which have the labels or the marker property defined here.
"""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import neo4j
from neo4j import ManagedTransaction
from neo4j.exceptions import (
    AuthError,
    ClientError,
    DriverError,
    Neo4jError,
    ServiceUnavailable,
    SessionExpired,
)
from neo4j.graph import Node, Path, Relationship
from neo4j.spatial import Point
from neo4j.time import Duration

from kgbf2.errors import QueryError, StoreError, UsageError
from kgbf2.stores.cypher.syntax import tokenize_statement
from kgbf2.stores.query_limits import QueryLimits

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")

ENTITY_LABEL = "Kgbf2Entity"
"""The label that distinguishes managed `Entity` nodes from external ones."""
STATE_LABEL = "Kgbf2Store"
"""The label of the single node that holds the manifest and the writer's lease."""
CHUNK_LABEL = "Kgbf2Chunk"
"""The label of the nodes that hold the bytes of stored tables and of journal entries."""
MARKER_PROPERTY = "kgbf2"
"""The property of every managed relationship, and the prefix of kgbf2's other internal properties."""

RETRY_TIMEOUT_SECONDS = 10
_FETCH_SIZE = 20_000
_MIN_SERVER_VERSION = (5, 26)
_URI_PATTERN = re.compile(r"(bolt|neo4j)(\+s|\+ssc)?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?/?", re.IGNORECASE)


class UnreachableError(StoreError):
    """The server did not respond, or the connection was lost."""


class Neo4jConnection:
    """A connection to `database` at `uri`, with credentials from the environment.

    Driver errors are raised as `StoreError`. If `database` is None, the server's default is used.
    """

    def __init__(self, uri: str, database: str | None) -> None:
        # The message omits the invalid URI, since it may contain a password.
        if not _URI_PATTERN.fullmatch(uri):
            raise UsageError(
                "A server's URI has the form bolt://HOST:PORT or neo4j://HOST:PORT, with +s for TLS. "
                "Give credentials in NEO4J_USERNAME and NEO4J_PASSWORD, and a database with --database."
            )
        driver_logger = logging.getLogger("neo4j")
        if not driver_logger.handlers:  # Without a handler, each retry is printed to standard error.
            driver_logger.addHandler(logging.NullHandler())
        self.uri, self._database, self._has_connected = uri, database, False
        password = os.environ.get("NEO4J_PASSWORD")
        with self._translate_errors():
            self._driver = neo4j.GraphDatabase.driver(
                uri,
                auth=(os.environ.get("NEO4J_USERNAME") or "neo4j", password) if password else None,
                connection_timeout=10,
                max_transaction_retry_time=RETRY_TIMEOUT_SECONDS,
                initial_retry_delay=0.02,  # Parallel batches occasionally deadlock, and can retry promptly.
                notifications_min_severity="OFF",
                telemetry_disabled=True,
            )
        try:
            self._verify_connection()
        except BaseException:
            self.close()
            raise
        address = urlsplit(uri)
        host = "127.0.0.1" if address.hostname == "localhost" else address.hostname
        self.store_id = f"{host}:{address.port or 7687}/{self._database}"

    def close(self) -> None:
        self._driver.close()

    @contextmanager
    def open_session(self) -> Iterator[neo4j.Session]:
        """Yield a driver session. Shared bookmarks let it read this client's earlier writes in a cluster."""
        bookmark_manager = self._driver.execute_query_bookmark_manager
        with (
            self._translate_errors(),
            self._driver.session(
                database=self._database, bookmark_manager=bookmark_manager, fetch_size=_FETCH_SIZE
            ) as session,
        ):
            yield session

    def execute_read(self, callback: Callable[[ManagedTransaction], T]) -> T:
        """Run `callback` in a read-only transaction, and retry it after transient errors."""
        with self.open_session() as session:
            return session.execute_read(callback)

    def execute_write(self, callback: Callable[[ManagedTransaction], T]) -> T:
        """Run `callback` in a write transaction, and retry it after transient errors."""
        with self.open_session() as session:
            return session.execute_write(callback)

    def run_user_query(
        self, cypher: str, parameters: Mapping[str, Any], limits: QueryLimits
    ) -> list[dict[str, Any]]:
        """Run a user's query in a read-only transaction, and return its rows as JSON-compatible values."""

        @neo4j.unit_of_work(timeout=limits.timeout)
        def read_rows(transaction: ManagedTransaction) -> list[dict[str, Any]]:
            try:
                _check_read_only(transaction, cypher, parameters)
                records = transaction.run(cypher, dict(parameters))
                column_names = records.keys()
                return [{name: _to_json_value(record[name]) for name in column_names} for record in records]
            except ClientError as error:
                if error.code == "Neo.ClientError.Transaction.TransactionTimedOutClientConfiguration":
                    raise limits.build_timeout_error() from None
                raise QueryError(f"The query failed: {error.message}") from None

        return self.execute_read(read_rows)

    def fetch_records(self, cypher: str, **parameters: Any) -> list[neo4j.Record]:
        """Return the records of the read query `cypher`."""
        return self.execute_read(lambda transaction: list(transaction.run(cypher, parameters)))

    def fetch_frame(self, cypher: str, schema: pl.Schema, **parameters: Any) -> pl.DataFrame:
        """Return the records of `cypher` as a frame with `schema`, converting them as they arrive."""
        import polars as pl

        def read_frame(transaction: ManagedTransaction) -> pl.DataFrame:
            records, frames = iter(transaction.run(cypher, parameters)), [pl.DataFrame(schema=schema)]
            while rows := [record.values() for record in islice(records, _FETCH_SIZE)]:
                frames.append(pl.DataFrame(rows, schema, orient="row"))
            return pl.concat(frames)

        return self.execute_read(read_frame)

    def _verify_connection(self) -> None:
        """Check the server, its version, the credentials and the database, without retries."""
        with self.open_session() as session:
            summary = session.run("RETURN 1").consume()
        self._database, self._has_connected = summary.database, True
        # The first number in an agent such as "Neo4j/5.26.0" is part of the product name.
        if tuple(map(int, re.findall(r"\d+", summary.server.agent)[1:3])) < _MIN_SERVER_VERSION:
            raise StoreError(f"{self.uri} runs {summary.server.agent}. kgbf2 needs Neo4j 5.26 or newer.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AuthError:
            raise StoreError(
                f"Neo4j at {self.uri} rejected the user name or password. "
                "Set NEO4J_USERNAME and NEO4J_PASSWORD."
            ) from None
        except (ServiceUnavailable, SessionExpired) as error:
            raise UnreachableError(self._describe_connection_error(error)) from None
        except Neo4jError as error:
            if error.code == "Neo.ClientError.Database.DatabaseNotFound":
                raise StoreError(
                    f"Neo4j at {self.uri} has no database {self._database!r}. Choose one with --database."
                ) from None
            raise StoreError(f"Neo4j at {self.uri} reported: {error.message}") from None
        except DriverError as error:
            raise StoreError(f"Neo4j at {self.uri} cannot be used: {error}") from None

    def _describe_connection_error(self, error: BaseException) -> str:
        if self._has_connected:
            return (
                f"The connection to Neo4j at {self.uri} was lost. Run the command again when the server "
                "is available. An incomplete write is rolled back first."
            )
        while cause := error.__cause__ or next(iter(getattr(error, "exceptions", ())), None):
            error = cause
        root_cause = str(error).partition("\n")[0]
        return (
            f"Neo4j does not respond at {self.uri} ({root_cause}). "
            "Start the server or check the URI. `--neo4j local` uses the workspace's local graph instead."
        )


def run_statement(transaction: ManagedTransaction, cypher: str, **parameters: Any) -> None:
    """Run `cypher` in `transaction`, and discard its result."""
    transaction.run(cypher, parameters).consume()


def _check_read_only(transaction: ManagedTransaction, cypher: str, parameters: Mapping[str, Any]) -> None:
    """Reject writes, and the administration commands that a read-only transaction would allow."""
    has_terminate = any(token.keyword == "TERMINATE" for token in tokenize_statement(cypher))
    if has_terminate or transaction.run(f"EXPLAIN {cypher}", dict(parameters)).consume().query_type != "r":
        raise QueryError("The query would modify the database, but `query` only reads the graph.")


def _to_json_value(value: Any) -> Any:
    match value:
        case Path():
            steps = zip(value.relationships, value.nodes[1:], strict=True)
            return _to_json_value([value.start_node, *(element for step in steps for element in step)])
        case Relationship():
            return {"type": value.type} | _get_public_properties(value)
        case Node():
            return _get_public_properties(value)
        case dict():
            return {name: _to_json_value(item) for name, item in value.items()}
        case Duration():
            return str(value)
        case list() | Point():
            return [_to_json_value(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case bytes() | bytearray():
            return value.hex()
        case None | int() | str():
            return value
    return _to_json_value(value.to_native()) if hasattr(value, "dtype") else str(value)


def _get_public_properties(element: Node | Relationship) -> dict[str, Any]:
    """Return the properties of `element`, except for kgbf2's markers and vectors."""
    names = sorted(name for name in element if not name.startswith(MARKER_PROPERTY))
    return {name: _to_json_value(element[name]) for name in names}
