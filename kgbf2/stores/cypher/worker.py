"""The child process that hosts ArcadeDB. `kgbf2.stores.cypher.process` starts it and is its only client.

Each line on stdin is a JSON request `[method name, arguments]` for `DatabaseServer`. The reply on stdout is
any number of `["rows", rows]` lines, and then `["done", null]` or `["error", [Java class, message]]`.
"""

from __future__ import annotations

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

Row = dict[str, Any]

ESCAPED_ENTITY_TYPE = "Entity\ue000"
"""The stored name of the relationship type `Entity`. ArcadeDB's labels and types share one namespace."""
_CYPHER = "opencypher"
_ROWS_PER_REPLY = 1000
_ROWS_PER_INSERT = 10_000
_RECORD_ID = r"#\d+:\d+"
_PATH = re.compile(rf"\({_RECORD_ID}\)(?:-\[{_RECORD_ID}\]->\({_RECORD_ID}\))*")
"""The text that ArcadeDB's Python binding returns for a path."""


class DatabaseServer:
    """Writes databases, and runs queries on the one that is open."""

    def __init__(self) -> None:
        import arcadedb

        self._arcadedb = arcadedb
        self._database: Any = None
        # Loading the native library creates a log directory, by default in the user's home.
        with TemporaryDirectory() as log_directory:
            os.environ["ARCADEDB_LOG_DIR"] = log_directory
            arcadedb.database_exists(log_directory)

    def open_database(self, path: str) -> None:
        """Open the database at `path` read-only, in place of the open one."""
        self.close_database()
        self._database = self._arcadedb.open_database(path, read_only=True)

    def close_database(self) -> None:
        """Close the open database, if there is one."""
        database, self._database = self._database, None
        if database is not None:
            database.close()

    def update_database(
        self, path: str, indexes: list[str], types: list[str], nodes: str, deletions: str, edges: str
    ) -> None:
        """Create the database at `path` if it is missing, and apply three JSON Lines files to it.

        `nodes` has the properties of each node to add. `deletions` has the `head` and `type` of the edges to
        delete. `edges` has the `head`, `tail`, `type` and properties of each edge to add, and `types` lists
        their types. A new database indexes the node properties `indexes`.
        """
        self.close_database()
        is_new = not Path(path).exists()
        with (self._arcadedb.create_database if is_new else self._arcadedb.open_database)(path) as database:
            if is_new:
                database.command("sql", "CREATE VERTEX TYPE Entity")
                # With SQL, or after the nodes exist, an index declares its property, and '1' then equals 1.
                for name in indexes:
                    database.command(_CYPHER, f"CREATE INDEX FOR (n:Entity) ON (n.{name})")
            _create_edge_types(database, types)
            for rows in _read_batches(deletions):
                with database.transaction():
                    delete = "MATCH (:Entity {id: $head})-[r]->() WHERE type(r) = $type DELETE r"
                    for row in rows:
                        database.command(_CYPHER, delete, row)
            _insert_records(database, _read_batches(nodes), _read_batches(edges))

    def run_query(self, cypher: str, parameters: Row, has_paths: bool) -> Iterator[list[Row]]:
        """Yield the rows of `cypher` in batches. `has_paths` is whether they can contain a path."""
        with self._database.query(_CYPHER, cypher, parameters) as result:
            for rows in result.iter_chunks(_ROWS_PER_REPLY):
                yield [{name: self._to_json_value(row[name], has_paths) for name in row} for row in rows]

    def _to_json_value(self, value: Any, has_paths: bool) -> Any:
        match value:
            case str() if has_paths and _PATH.fullmatch(value):
                records = map(self._database.lookup_by_rid, re.findall(_RECORD_ID, value))
                return [_format_record(record.get_type_name(), record.to_dict()) for record in records]
            case None | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else None
            case {"@rid": _, "@type": type_name, **properties}:
                return _format_record(type_name, {str(key): item for key, item in properties.items()})
            case dict():
                return {name: self._to_json_value(item, has_paths) for name, item in value.items()}
            case list():
                return [self._to_json_value(item, has_paths) for item in value]
        return str(value)


def _format_record(type_name: str, properties: Row) -> Row:
    """Return the `properties` of a node sorted by name, or those of an edge after its `type`."""
    header = {} if type_name == "Entity" else {"type": type_name.replace(ESCAPED_ENTITY_TYPE, "Entity")}
    return header | dict(sorted(properties.items()))


def _read_batches(path: str) -> Iterator[list[Row]]:
    """Yield the rows of the JSON Lines file `path` in batches, without their null values."""
    with Path(path).open("rb") as file:
        while lines := list(islice(file, _ROWS_PER_INSERT)):
            rows = json.loads(b"[%s]" % b",".join(lines))
            yield [{name: value for name, value in row.items() if value is not None} for row in rows]


def _create_edge_types(database: Any, types: list[str]) -> None:
    """Create each of the edge `types` that `database` lacks."""
    existing_types = {row.get("name") for row in database.query("sql", "SELECT name FROM schema:types")}
    statements = []
    for index, name in enumerate(sorted(set(types) - existing_types), len(existing_types)):
        quoted_name = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
        # By default a bucket's file is named after its type, and not every name is a valid file name.
        bucket = f"kgbf2_edges_{index}"
        statements.append(f"CREATE BUCKET {bucket}")
        if "," in name or name.startswith("$"):  # ALTER TYPE accepts these names, and CREATE does not.
            statements.append(f"CREATE EDGE TYPE {bucket}_type BUCKET {bucket}")
            statements.append(f"ALTER TYPE {bucket}_type NAME {quoted_name}")
        else:
            statements.append(f"CREATE EDGE TYPE {quoted_name} BUCKET {bucket}")
    if statements:
        database.command("sqlscript", ";".join(statements))  # A script saves the schema only once.


def _insert_records(
    database: Any, node_batches: Iterable[list[Row]], edge_batches: Iterable[list[Row]]
) -> None:
    """Add the nodes, and then the edges, whose endpoints may be new or existing nodes."""
    record_ids: dict[str, str] = {}
    with database.graph_batch(commit_every=_ROWS_PER_INSERT, parallel_flush=False) as batch:
        for rows in node_batches:
            new_record_ids = batch.create_vertices("Entity", rows)
            record_ids.update(zip((row["id"] for row in rows), new_record_ids, strict=True))
        for rows in edge_batches:
            for entity_id in {row[end] for row in rows for end in ("head", "tail")}.difference(record_ids):
                record_ids[entity_id] = database.lookup_by_key("Entity", ["id"], [entity_id]).get_rid()
            for type_name, group in groupby(rows, itemgetter("type")):
                edges = list(group)
                heads, tails = ([record_ids[edge.pop(end)] for edge in edges] for end in ("head", "tail"))
                for edge in edges:
                    del edge["type"]
                batch.new_edges(heads, type_name, tails, edges)


def _read_requests(requests: SimpleQueue[bytes]) -> None:
    """Queue the lines of stdin. End the process, even in a query, when the parent exits or is killed."""
    for line in sys.stdin.buffer:
        requests.put(line)
    os._exit(0)


def serve_requests() -> None:
    """Answer requests until stdin is closed."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The native library must not write into the replies.

    def send_reply(kind: str, content: object) -> None:
        print(json.dumps([kind, content]), file=replies, flush=True)

    server = DatabaseServer()
    requests: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_read_requests, args=(requests,), daemon=True).start()
    while True:
        method_name, arguments = json.loads(requests.get())
        try:
            for rows in getattr(server, method_name)(**arguments) or ():
                send_reply("rows", rows)
        except Exception as error:
            match = re.search(r"\b(?:java|com|org)\.[\w.]+\.([\w$]+): (.*)", str(error), re.DOTALL)
            send_reply("error", match.groups() if match else [type(error).__name__, str(error)])
        else:
            send_reply("done", None)


if __name__ == "__main__":
    # ArcadeDB uses NumPy, if it can import it, only for vectors. The import would double the start-up time.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    serve_requests()
