"""The valid queries for which ArcadeDB returns other rows than Neo4j. Each is refused by name.

`kgbf2.stores.cypher.scopes` calls these checks. The tests show that the engine still has each defect.
"""

from collections.abc import Iterator, Sequence

from kgbf2.errors import QueryError
from kgbf2.stores.cypher.clauses import (
    Clause,
    ProjectionItem,
    is_subquery,
    iter_pattern_variables,
    iter_variable_references,
)
from kgbf2.stores.cypher.syntax import Token, get_keyword, iter_sequences, split_tokens

_AGGREGATES = {
    *("COUNT", "COLLECT", "SUM", "AVG", "MIN", "MAX"),
    *("STDEV", "STDEVP", "PERCENTILECONT", "PERCENTILEDISC"),
}
_BOOLEAN_OPERATORS = {"AND", "OR", "XOR", "NOT", "IS", "IN", "STARTS", "ENDS", "CONTAINS", "=~"}
_EXPRESSION_SEPARATORS = {",", "|", "WHERE", "CASE", "WHEN", "THEN", "ELSE", "END"}
_ITERATING_FUNCTIONS = {"ALL", "ANY", "NONE", "SINGLE", "REDUCE"}
_AGGREGATE_REMEDY = "Give the aggregate a name in a WITH, and use that name in the next clause"


def build_unsupported_error(construct: str, remedy: str) -> QueryError:
    return QueryError(f"The workspace's Cypher engine does not support {construct}. {remedy}.")


def check_projection(keyword: str, items: Sequence[ProjectionItem]) -> None:
    """Refuse the `items` of a WITH or RETURN if the engine would drop a column or fail to group rows."""
    has_aggregate = [_check_aggregates(item.expression) for item in items]
    if len(items) > 1 and items[0].is_wildcard and (keyword == "RETURN" or any(has_aggregate)):
        construct = "RETURN * with more columns" if keyword == "RETURN" else "WITH * with an aggregate"
        raise build_unsupported_error(construct, "List the variables in place of *")


def check_sort_keys(clause: Clause) -> None:
    """Refuse an ORDER BY `clause` in which an aggregate is only a part of a key."""
    for key in split_tokens(clause.body, ","):
        if get_keyword(key, len(key) - 1) in ("ASC", "ASCENDING", "DESC", "DESCENDING"):
            key = key[:-1]
        if _check_aggregates(key) and not (len(key) == 2 and _is_aggregate(key, 1)):
            raise build_unsupported_error(
                "an expression of an aggregate in ORDER BY",
                "Give the aggregate a name with AS, and sort by it",
            )


def _is_aggregate(sequence: Sequence[Token], index: int) -> bool:
    return sequence[index].text == "(" and get_keyword(sequence, index - 1) in _AGGREGATES


def _check_aggregates(sequence: Sequence[Token], *, is_iteration: bool = False) -> bool:
    """Return whether `sequence` contains an aggregate. Refuse one that the engine would not evaluate.

    `is_iteration` is whether `variable IN list` in `sequence` declares a variable.
    """
    has_aggregate = False
    for operand in _split_operands(sequence, is_iteration):
        for index, token in enumerate(operand):
            if not token.inside or is_subquery(operand, index):
                continue
            previous = get_keyword(operand, index - 1)
            iterates = token.text == "[" or previous in _ITERATING_FUNCTIONS
            if not (_is_aggregate(operand, index) or _check_aggregates(token.inside, is_iteration=iterates)):
                continue
            has_aggregate = True
            if next((other.text for other in operand[index + 1 :] if other.text != "["), "") == ".":
                raise build_unsupported_error("a property of an aggregate's result", _AGGREGATE_REMEDY)
            if token.text == "{" and index and operand[index - 1].is_identifier:
                raise build_unsupported_error("an aggregate in a map projection", _AGGREGATE_REMEDY)
            for other_index, other in enumerate(operand):
                if other.keyword in _BOOLEAN_OPERATORS and get_keyword(operand, other_index - 1) != ".":
                    construct = f"an aggregate in an operand of {other.keyword}"
                    raise build_unsupported_error(construct, _AGGREGATE_REMEDY)
    return has_aggregate


def _split_operands(sequence: Sequence[Token], is_iteration: bool) -> Iterator[list[Token]]:
    """Yield the separate expressions of `sequence`. A CASE expression becomes one bracket token."""
    stack: list[list[Token]] = [[]]
    for index, token in enumerate(sequence):
        keyword = "" if get_keyword(sequence, index - 1) == "." else token.keyword
        if keyword == "CASE":
            stack.append([])
        elif keyword == "END" and len(stack) > 1:
            inside = stack.pop()
            stack[-1].append(Token("open", "CASE END", token.start, token.end, inside))
        else:
            stack[-1].append(token)
    operand: list[Token] = []
    for token in stack[0]:
        is_declaration = is_iteration and token.keyword == "IN" and len(operand) == 1
        if token.keyword in _EXPRESSION_SEPARATORS or is_declaration:
            yield operand
            operand, is_iteration = [], is_iteration and not is_declaration
        else:
            operand.append(token)
    yield operand


def check_shortest_path_filter(match: Clause, where: Clause) -> None:
    """Refuse a `where` that restricts a shortest path of `match`. The engine applies it after the search."""
    for pattern in split_tokens(match.body, ","):
        if get_keyword(pattern, len(pattern) - 2) in ("SHORTESTPATH", "ALLSHORTESTPATHS"):
            relationships = [token for token in pattern[-1].inside if token.text == "["]
            names = set(iter_pattern_variables([*pattern[:-2], *relationships]))
            if names.intersection(iter_variable_references(where.body)):
                raise build_unsupported_error(
                    "a condition on the path of shortestPath or allShortestPaths",
                    "Name the relationship types in the pattern, or match a variable-length pattern and "
                    "ORDER BY its length. To filter the paths that were found, write WITH * WHERE",
                )


def check_function_calls(statement: Sequence[Token]) -> None:
    """Refuse `round(value, 0)`, which the engine rounds away from zero at a negative half."""
    for sequence in iter_sequences(statement):
        for index, token in enumerate(sequence):
            if get_keyword(sequence, index - 1) == "ROUND" and token.text == "(":
                arguments = split_tokens(token.inside, ",")
                if len(arguments) == 2 and [item.text for item in arguments[1]] == ["0"]:
                    raise build_unsupported_error("round(value, 0)", "Write round(value)")
