"""Preparing a user's query for ArcadeDB: what it may call, which edges it reads, and its column names."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from kgbf2.errors import QueryError
from kgbf2.stores.cypher import cache
from kgbf2.stores.cypher.clauses import parse_projection, split_clauses
from kgbf2.stores.cypher.defects import build_unsupported_error
from kgbf2.stores.cypher.scopes import Edit, analyze_query, quote_engine_name
from kgbf2.stores.cypher.syntax import Token, get_keyword, iter_sequences, tokenize_statement
from kgbf2.stores.cypher.worker import ESCAPED_ENTITY_TYPE

_EDGE_PARTS = {cache.FACTS, cache.TEXT, cache.PREDICTIONS}
# `kgbf2.graph.schema` defines these two types too, but importing it would import Polars.
_PART_BY_TYPE = {"appears_in_sentence_with": cache.TEXT, "PREDICTED": cache.PREDICTIONS}
_FUNCTION_NAMESPACES = {"date", "datetime", "duration", "localdatetime", "localtime", "time", "point"}
"""Neo4j's own. ArcadeDB has more, such as `sql`, which are not confined to the graph."""


@dataclass(frozen=True)
class Statement:
    """A query as the engine receives it."""

    cypher: str
    parameters: dict[str, Any]
    parts: set[str]
    """The parts of the cache that the query can reach."""
    has_paths: bool
    """Whether the query can return a path."""
    column_names: list[str] | None
    """The names that Neo4j gives the columns. None stands for `RETURN *`, whose columns it sorts."""

    def rename_columns(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the engine's `rows` with the column names and order of Neo4j."""
        if self.column_names is None:
            return [dict(sorted(row.items())) for row in rows]
        if not rows or list(rows[0]) == self.column_names:
            return rows
        return [dict(zip(self.column_names, row.values(), strict=True)) for row in rows]


def prepare_statement(cypher: str, parameters: Mapping[str, Any], relations: Collection[str]) -> Statement:
    """Return the `Statement` for `cypher` on a graph with `relations`, or raise `QueryError`."""
    statement = tokenize_statement(cypher)
    edits = analyze_query(statement)
    parts, has_paths = {cache.ENTITIES}, False
    for sequence in iter_sequences(statement):
        _check_function_names(sequence)
        edits += _iter_name_edits(sequence, "Entity" in relations)
        for index, token in enumerate(sequence):
            following = get_keyword(sequence, index + 1)
            has_paths |= "SHORTEST" in token.keyword or (token.text == "=" and following == "(")
            if token.text == "-" and following in ("-", "["):
                types = _list_types(sequence[index + 1].inside)
                parts |= {_PART_BY_TYPE.get(name.value, cache.FACTS) for name in types} or _EDGE_PARTS
    edited = _apply_edits(cypher[: statement[-1].end], edits)
    return Statement(
        edited, _check_parameters(parameters), parts, has_paths, _list_columns(cypher, statement)
    )


def _apply_edits(cypher: str, edits: Sequence[Edit]) -> str:
    """Return `cypher` with `edits` applied. Insertions at one offset keep their order."""
    pieces, offset = [], 0
    for start, end, text in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [cypher[offset:start], text]
        offset = end
    return "".join([*pieces, cypher[offset:]])


def _list_types(detail: Sequence[Token]) -> list[Token]:
    """Return the types that the relationship pattern `[detail]` is limited to. Empty means any type."""
    tokens = list(takewhile(lambda token: token.keyword not in ("*", "{", "WHERE"), detail))
    if get_keyword(tokens, 0) != ":":
        tokens = tokens[1:]
    if get_keyword(tokens, 0) == ":" and all(token.is_identifier or token.text in ":|" for token in tokens):
        return [token for token in tokens if token.is_identifier]
    return []


def _iter_name_edits(sequence: Sequence[Token], has_entity_type: bool) -> Iterator[Edit]:
    r"""Yield the edits that decode \u in quoted names, and escape the relationship type `Entity`."""
    for index, token in enumerate(sequence):
        previous = get_keyword(sequence, index - 1)
        if token.kind == "name" and r"\u" in token.text and token.value != "Entity":
            yield Edit(token.start, token.end, quote_engine_name(token.value))
        elif has_entity_type and previous == "-" and token.text == "[":
            for name in token.inside[1:]:
                if name.is_identifier and name.value == "Entity":
                    yield Edit(name.start, name.end, quote_engine_name(ESCAPED_ENTITY_TYPE))
        elif has_entity_type and previous == "TYPE" and token.text == "(":
            yield Edit(sequence[index - 1].start, sequence[index - 1].end, "replace(type")
            yield Edit(token.end - 1, token.end, f"), '{ESCAPED_ENTITY_TYPE}', 'Entity')")


def _check_function_names(sequence: Sequence[Token]) -> None:
    """Refuse each function in `sequence` that is in a namespace other than `_FUNCTION_NAMESPACES`."""
    name = ""
    for index, token in enumerate(sequence):
        if token.text == "(" and "." in name and name.rpartition(".")[0].lower() not in _FUNCTION_NAMESPACES:
            raise build_unsupported_error(f"the function {name}", "Use the built-in functions of Neo4j")
        if token.is_identifier:
            name = name + token.value if get_keyword(sequence, index - 1) == "." else token.value
        else:
            name = name + "." if token.text == "." else ""


def _check_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in parameters.items():
        try:
            json.dumps(value)
        except (TypeError, ValueError) as error:
            raise QueryError(f"The parameter {name!r} must be a JSON value: {error}.") from None
    return dict(parameters)


def _list_columns(cypher: str, statement: Sequence[Token]) -> list[str] | None:
    clause = next((clause for clause in split_clauses(statement) if clause.keyword == "RETURN"), None)
    if not clause or not (items := parse_projection(clause)) or items[0].is_wildcard:
        return None
    names = [item.name or cypher[item.expression[0].start : item.expression[-1].end] for item in items]
    if len(set(names)) < len(names):
        raise QueryError(f"The query returns two columns with the same name: {names}. Rename one with AS.")
    return names
