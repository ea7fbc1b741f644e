"""Splitting a Cypher query into clauses, and reading their projections and patterns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kgbf2.stores.cypher.syntax import Token, get_keyword, split_tokens

MATCH_KEYWORDS = {"MATCH", "OPTIONAL MATCH"}
CALL_KEYWORDS = {"CALL", "OPTIONAL CALL"}
PAGING_KEYWORDS = {"SKIP", "OFFSET", "LIMIT"}
WRITE_KEYWORDS = {"CREATE", "INSERT", "MERGE", "SET", "DELETE", "DETACH", "NODETACH", "REMOVE", "FOREACH"}
READ_KEYWORDS = {
    *("WITH", "RETURN", "UNWIND", "WHERE", "ORDER BY", "UNION", "UNION ALL", "UNION DISTINCT", "FINISH"),
    *(*MATCH_KEYWORDS, *CALL_KEYWORDS, *PAGING_KEYWORDS),
}
_CLAUSE_KEYWORDS = READ_KEYWORDS | WRITE_KEYWORDS | {"LOAD", "USE"}
_PREFIX_OPERATORS = {"NOT", "DISTINCT", "CASE", "WHEN", "IS"}
_INFIX_OPERATORS = {"AND", "OR", "XOR", "IN", "AS", "IS", "CONTAINS", "WITH", "WHEN", "THEN", "ELSE"}


@dataclass(frozen=True)
class Clause:
    """A clause or subclause, such as `ORDER BY a.id`. `start` is its character offset in the query."""

    keyword: str
    start: int
    body: list[Token]


def split_clauses(sequence: Sequence[Token]) -> list[Clause]:
    """Return the clauses of a query. The first one's keyword is "" if the query starts with none.

    A keyword is also a valid name, so it starts a clause only where no operand is expected.
    """
    clauses: list[Clause] = []
    index, expects_operand = 0, False
    while index < len(sequence):
        token, next_keyword = sequence[index], get_keyword(sequence, index + 1)
        keyword = next(
            (k for k in (f"{token.keyword} {next_keyword}", token.keyword) if k in _CLAUSE_KEYWORDS), ""
        )
        if clauses and clauses[-1].keyword in MATCH_KEYWORDS:  # A pattern can end with `+` or `*`.
            expects_operand = next_keyword == "="
        if keyword and not expects_operand and get_keyword(sequence, index - 1) not in ("STARTS", "ENDS"):
            clauses.append(Clause(keyword, token.start, []))
            index += len(keyword.split())
            expects_operand = not keyword.startswith(("UNION", "FINISH"))
            continue
        if not clauses:
            clauses.append(Clause("", token.start, []))
        clauses[-1].body.append(token)
        if token.kind == "symbol":
            expects_operand = not (expects_operand and token.text == "*")
        elif get_keyword(sequence, index - 1) in (".", "AS"):
            expects_operand = False
        else:
            expects_operand = token.keyword in (_PREFIX_OPERATORS if expects_operand else _INFIX_OPERATORS)
        index += 1
    return clauses


@dataclass(frozen=True)
class ProjectionItem:
    """A column of WITH or RETURN. `name` is None if it has no alias and no implicit one."""

    expression: list[Token]
    name: str | None

    @property
    def is_wildcard(self) -> bool:
        return [token.text for token in self.expression] == ["*"]

    @property
    def variable(self) -> str | None:
        """The variable's name, if the expression is only a variable."""
        first_token, *other_tokens = self.expression
        return first_token.value if first_token.is_identifier and not other_tokens else None


def parse_projection(clause: Clause) -> list[ProjectionItem]:
    """Return the columns of the WITH or RETURN `clause`."""
    body = clause.body[1:] if get_keyword(clause.body, 0) == "DISTINCT" else clause.body
    items = []
    for tokens in filter(None, split_tokens(body, ",")):
        is_map_projection = len(tokens) == 2 and tokens[1].text == "{" and not is_subquery(tokens, 1)
        if len(tokens) > 2 and tokens[-2].keyword == "AS":
            items.append(ProjectionItem(tokens[:-2], tokens[-1].value))
        elif tokens[0].is_identifier and (len(tokens) == 1 or is_map_projection):
            items.append(ProjectionItem(tokens, tokens[0].value))
        else:
            items.append(ProjectionItem(tokens, None))
    return items


def is_subquery(sequence: Sequence[Token], index: int) -> bool:
    """Return whether `sequence[index]` is the braces of an EXISTS, COUNT or COLLECT subquery."""
    if sequence[index].text != "{" or get_keyword(sequence, index - 1) not in ("EXISTS", "COUNT", "COLLECT"):
        return False
    return get_keyword(sequence[index].inside, 0) != "."  # This is a map projection of a variable.


def iter_pattern_variables(pattern: Sequence[Token]) -> Iterator[str]:
    """Yield the names of the path, node and relationship variables of `pattern`, from left to right."""
    for index, token in enumerate(pattern):
        if token.keyword == "WHERE":
            return
        if token.is_identifier and get_keyword(pattern, index + 1) == "=":
            yield token.value
        elif token.text in ("(", "[") and token.inside:
            if get_keyword(token.inside, 0) == "(" or get_keyword(token.inside, 1) == "=":
                yield from iter_pattern_variables(token.inside)
            elif token.inside[0].is_identifier and token.inside[0].keyword != "WHERE":
                yield token.inside[0].value


def iter_variable_references(sequence: Sequence[Token]) -> Iterator[str]:
    """Yield each identifier in `sequence`, at any depth, that is not a key, label, alias or function."""
    for index, token in enumerate(sequence):
        yield from iter_variable_references(token.inside)
        previous, following = get_keyword(sequence, index - 1), get_keyword(sequence, index + 1)
        if token.is_identifier and previous not in (".", "AS") and following != "(":
            yield token.value
