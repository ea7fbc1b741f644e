"""A walk over a query's clauses that tracks which variables are bound, and which of them can be null.

It refuses the clauses that are not reads and the engine's known defects. Four defects affect ordinary
queries, so for these it inserts standard Cypher that is equivalent on Neo4j:

- a pattern with a null variable matches nothing, where the engine would take the variable as unbound
- a pattern as a condition becomes `EXISTS { }`, since the engine would ignore a CASE or function around it
- WHERE after SKIP or LIMIT filters the remaining rows, where the engine would filter first
- a MATCH after UNWIND sees its variable, where the engine would merge it with an earlier MATCH
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from kgbf2.errors import QueryError
from kgbf2.stores.cypher import defects
from kgbf2.stores.cypher.clauses import (
    CALL_KEYWORDS,
    MATCH_KEYWORDS,
    PAGING_KEYWORDS,
    READ_KEYWORDS,
    WRITE_KEYWORDS,
    Clause,
    is_subquery,
    iter_pattern_variables,
    iter_variable_references,
    parse_projection,
    split_clauses,
)
from kgbf2.stores.cypher.syntax import Token, find_pattern_end, get_keyword, split_tokens

Scope = dict[str, bool]
"""Whether each bound variable can be null."""

_EMPTY_RESULTS = {"EXISTS": "false", "COUNT": "0"}
_SUBCLAUSE_KEYWORDS = {"WHERE", "ORDER BY", *PAGING_KEYWORDS}


class Edit(NamedTuple):
    """The replacement of the query's characters from `start` to `end` by `text`."""

    start: int
    end: int
    text: str


def analyze_query(statement: Sequence[Token]) -> list[Edit]:
    """Return the edits that `statement` needs. Raise `QueryError` if it is refused."""
    defects.check_function_calls(statement)
    visitor = _QueryVisitor()
    visitor.visit_query(statement, {})
    return visitor.edits


def quote_engine_name(name: str) -> str:
    """Quote `name` for ArcadeDB, which decodes no escapes between backticks."""
    return "`" + name.replace("`", "``") + "`"


class _QueryVisitor:
    def __init__(self) -> None:
        self.edits: list[Edit] = []

    def insert_text(self, offset: int, text: str) -> None:
        self.edits.append(Edit(offset, offset, text))

    def visit_query(self, sequence: Sequence[Token], outer_scope: Scope, *, is_global: bool = False) -> Scope:
        """Visit a query that starts with the variables `outer_scope`, and return its last scope.

        `is_global` is whether Neo4j keeps those variables after a WITH that does not list them.
        """
        scope = dict(outer_scope)
        shadowed_scope: Scope = {}
        previous, clauses = Clause("", 0, []), split_clauses(sequence)
        for clause, following in zip_longest(clauses, clauses[1:]):
            _check_clause_reads(clause)
            if clause.keyword not in _SUBCLAUSE_KEYWORDS:
                shadowed_scope = {}  # WHERE and ORDER BY can also use the variables from before a WITH.
            if clause.keyword.startswith("UNION"):
                scope = dict(outer_scope)
            elif is_global:
                _check_outer_variables(clause, outer_scope.keys() - scope.keys())
            if clause.keyword in MATCH_KEYWORDS:
                if previous.keyword == "UNWIND" and previous is not clauses[0]:
                    self.insert_text(clause.start, " WITH * ")
                self.visit_match(
                    clause, following if following and following.keyword == "WHERE" else None, scope
                )
            elif clause.keyword in CALL_KEYWORDS:
                self.visit_call(clause, scope)
            elif not (clause.keyword == "WHERE" and previous.keyword in MATCH_KEYWORDS):
                if clause.keyword == "WHERE" and previous.keyword in PAGING_KEYWORDS:
                    self.insert_text(clause.start, " WITH * ")
                self.visit_expression(clause.body, shadowed_scope | scope)
            if clause.keyword == "ORDER BY":
                defects.check_sort_keys(clause)
            elif clause.keyword == "UNWIND" and clause.body:
                scope[clause.body[-1].value] = True
            elif clause.keyword in ("WITH", "RETURN"):
                shadowed_scope, scope = scope, _project_scope(clause, scope)
            previous = clause
        return scope

    def visit_match(self, clause: Clause, where: Clause | None, scope: Scope) -> None:
        """Visit an optional or mandatory MATCH `clause` and its `where`, and add its variables to `scope`."""
        is_optional = clause.keyword != "MATCH"
        names = list(iter_pattern_variables(clause.body))
        new_names = sorted(set(names) - scope.keys())
        condition, closing = _build_null_condition(clause.body, scope), ""
        null_filter = f" WITH * WHERE NOT ({condition}) "
        if condition and not is_optional:
            self.insert_text(clause.start, null_filter)
        elif condition and not _is_simple_expansion(clause.body, scope):
            if not new_names:
                raise defects.build_unsupported_error(
                    "an OPTIONAL MATCH that has a variable which can be null, and no new variable",
                    "Give one of its nodes or relationships a new name",
                )
            opening = f"OPTIONAL CALL (*) {{{null_filter}MATCH "
            self.edits.append(Edit(clause.start, clause.body[0].start, opening))
            closing = f" RETURN {', '.join(map(quote_engine_name, new_names))} }} "
        matched_scope = scope | dict.fromkeys(names, False)
        self.visit_inline_conditions(clause.body, matched_scope)
        if where:
            defects.check_shortest_path_filter(clause, where)
            self.visit_expression(where.body, matched_scope)
        if closing:
            self.insert_text((where.body if where and where.body else clause.body)[-1].end, closing)
        scope.update(dict.fromkeys(new_names, True) if is_optional else matched_scope)

    def visit_call(self, clause: Clause, scope: Scope) -> None:
        *imports, subquery = clause.body
        if imports and get_keyword(imports[0].inside, 0) != "*":
            imported_scope = {name: scope.get(name, True) for name in iter_variable_references(imports)}
        else:
            imported_scope = scope if imports or get_keyword(subquery.inside, 0) == "WITH" else {}
        returned_scope = self.visit_query(subquery.inside, imported_scope, is_global=bool(imports))
        scope.update({name: True for name in returned_scope if name not in scope})

    def visit_inline_conditions(self, pattern: Sequence[Token], scope: Scope) -> None:
        """Visit the property maps and WHERE conditions inside the brackets of `pattern`."""
        elements, *conditions = split_tokens(pattern, "WHERE")
        for token in elements:
            (self.visit_expression if token.text == "{" else self.visit_inline_conditions)(
                token.inside, scope
            )
        for condition in conditions:
            self.visit_expression(condition, scope)

    def visit_expression(self, sequence: Sequence[Token], scope: Scope) -> None:
        index = 0
        while index < len(sequence):
            token, previous = sequence[index], get_keyword(sequence, index - 1)
            end = find_pattern_end(sequence, index)
            if end > index:
                pattern = sequence[index : end + 1]
                self.visit_pattern(pattern, pattern, scope, "false", is_predicate=True)
            elif is_subquery(sequence, index):
                if get_keyword(token.inside, 0) == "(" or get_keyword(token.inside, 1) == "=":
                    span = sequence[index - 1 : index + 1]
                    self.visit_pattern(span, token.inside, scope, _EMPTY_RESULTS.get(previous, "[]"))
                else:
                    self.visit_query(token.inside, scope, is_global=True)
            elif previous == "EXISTS" and find_pattern_end(token.inside, 0):
                self.edits.append(Edit(sequence[index - 1].start, sequence[index - 1].end, ""))
                self.visit_expression(token.inside, scope)
            elif token.text == "[" and _is_pattern_comprehension(token):
                self.visit_pattern([token], token.inside, scope, "[]")
            elif previous not in ("SHORTESTPATH", "ALLSHORTESTPATHS"):
                self.visit_expression(token.inside, scope)
            index = end + 1

    def visit_pattern(
        self,
        span: Sequence[Token],
        content: Sequence[Token],
        scope: Scope,
        empty_result: str,
        *,
        is_predicate: bool = False,
    ) -> None:
        """Make the expression `span` give `empty_result` if a variable of its pattern is null.

        `content` is the pattern and any expressions after it. A predicate becomes an EXISTS subquery.
        """
        keywords = [*(token.keyword for token in content), "|"]
        pattern_length = min(keywords.index(keyword) for keyword in ("WHERE", "|") if keyword in keywords)
        pattern = content[:pattern_length]
        opening, closing = (" EXISTS {", "} ") if is_predicate else ("", "")
        if condition := _build_null_condition(pattern, scope):
            opening = f" (CASE WHEN {condition} THEN {empty_result} ELSE {opening}"
            closing += " END) "
        self.insert_text(span[0].start, opening)
        inner_scope = scope | dict.fromkeys(iter_pattern_variables(pattern), False)
        self.visit_inline_conditions(pattern, inner_scope)
        self.visit_expression(content[pattern_length:], inner_scope)
        self.insert_text(span[-1].end, closing)


def _is_pattern_comprehension(bracket: Token) -> bool:
    start = 2 if get_keyword(bracket.inside, 1) == "=" else 0
    return find_pattern_end(bracket.inside, start) > start and len(split_tokens(bracket.inside, "|")) > 1


def _is_simple_expansion(pattern: Sequence[Token], scope: Scope) -> bool:
    """Return whether `pattern` is one path with only its start node bound. The engine lets that be null."""
    other_names = set(iter_pattern_variables(pattern[1:]))
    return find_pattern_end(pattern, 0) == len(pattern) - 1 > 0 and not other_names & scope.keys()


def _build_null_condition(pattern: Sequence[Token], scope: Scope) -> str:
    """Return the condition that a bound variable of `pattern` is null, or "" if none can be."""
    names = sorted({name for name in iter_pattern_variables(pattern) if scope.get(name)})
    return " OR ".join(f"{quote_engine_name(name)} IS NULL" for name in names)


def _project_scope(clause: Clause, scope: Scope) -> Scope:
    """Return the scope after the WITH or RETURN `clause`."""
    items = parse_projection(clause)
    defects.check_projection(clause.keyword, items)
    new_scope = dict(scope) if items and items[0].is_wildcard else {}
    return new_scope | {item.name: scope.get(item.variable or "", True) for item in items if item.name}


def _check_outer_variables(clause: Clause, dropped_names: set[str]) -> None:
    """Refuse a subquery's `clause` that uses one of the outer query's `dropped_names`."""
    for name in sorted(dropped_names.intersection(iter_variable_references(clause.body))):
        raise defects.build_unsupported_error(
            f"the outer variable {name} after a WITH in a subquery", f"Add {name} to that WITH"
        )


def _check_clause_reads(clause: Clause) -> None:
    """Refuse a `clause` that writes, calls a procedure, reads a file, or is not a clause of a query."""
    if clause.keyword in WRITE_KEYWORDS:
        raise QueryError("The query would modify the database, but `query` only reads the graph.")
    if clause.keyword in CALL_KEYWORDS:
        if [token.text for token in clause.body] not in (["{"], ["(", "{"]):
            raise defects.build_unsupported_error(
                "CALL of a procedure", "Use MATCH, or a subquery of the form CALL (variables) { ... }"
            )
    elif clause.keyword not in READ_KEYWORDS:
        raise defects.build_unsupported_error(
            f"the clause {clause.keyword or clause.body[0].text}",
            "A query reads only the graph, and starts with MATCH, UNWIND, WITH, CALL or RETURN",
        )
