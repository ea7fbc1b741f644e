"""A Cypher tokenizer, a parser of relationship patterns, and the quoting of names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kgbf2.errors import QueryError

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\r\n]*|/\*.*?\*/)
    |(?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    |(?P<name>(?:`[^`]*`)+)
    |(?P<number>(?:\d*\.\d+|\d+)(?:[eE][-+]?\d+)?)
    |(?P<word>\w+)
    |(?P<parameter>\$(?:\w+|(?:`[^`]*`)+))
    |(?P<symbol><>|<=|>=|=~|\.\.|[-+*/%^<>=.,:;|!&])
    |(?P<open>[(\[{])
    |(?P<close>[)\]}])""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_MAX_NESTING_DEPTH = 100
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


@dataclass(frozen=True)
class Token:
    """A word, value or symbol, or an opening bracket with the tokens `inside` it."""

    kind: str
    text: str
    start: int
    end: int
    inside: list["Token"] = field(default_factory=list)

    @property
    def keyword(self) -> str:
        return self.text.upper()

    @property
    def is_identifier(self) -> bool:
        return self.kind in ("word", "name")

    @property
    def value(self) -> str:
        """The text of a name or string, without its quotes and escapes."""
        if self.kind == "string":
            text = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _decode_escape, self.text[1:-1])
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if self.kind == "name":
            return re.sub(r"\\(u[0-9a-fA-F]{4})", _decode_escape, self.text[1:-1].replace("``", "`"))
        return self.text


def _decode_escape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPES.get(escape[1], escape[0])


def tokenize_statement(cypher: str) -> list[Token]:
    """Return the tokens of `cypher`, nested by brackets. It must contain exactly one statement."""
    open_brackets = [Token("open", "", 0, 0)]
    position = 0
    while position < len(cypher):
        match = _TOKEN.match(cypher, position)
        if not match or not match.lastgroup:
            raise _build_syntax_error(cypher, position)
        token, position = Token(match.lastgroup, match[0], *match.span()), match.end()
        if token.kind == "open":
            open_brackets.append(token)
            if len(open_brackets) > _MAX_NESTING_DEPTH:
                raise QueryError(
                    f"The query nests brackets more than {_MAX_NESTING_DEPTH} deep. Simplify it."
                )
        elif token.kind == "close":
            if token.text != _CLOSING_BRACKETS.get(open_brackets[-1].text):
                raise _build_syntax_error(cypher, token.start)
            group = replace(open_brackets.pop(), end=token.end)
            open_brackets[-1].inside.append(group)
        elif token.kind != "space":
            open_brackets[-1].inside.append(token)
    if len(open_brackets) > 1:
        raise _build_syntax_error(cypher, open_brackets[-1].start)
    statement, *extra_statements = split_tokens(open_brackets[0].inside, ";")
    if not statement or any(extra_statements):
        raise QueryError("Give exactly one Cypher statement.")
    return statement


def _build_syntax_error(cypher: str, position: int) -> QueryError:
    return QueryError(
        f"The query cannot be parsed at {cypher[position:][:30]!r}. Check its quotes and brackets."
    )


def split_tokens(sequence: Sequence[Token], separator: str) -> list[list[Token]]:
    """Split `sequence` at each top-level token that equals the upper-case `separator`."""
    parts: list[list[Token]] = [[]]
    for token in sequence:
        if token.keyword == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def iter_sequences(sequence: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Yield `sequence` and the contents of each bracket in it, at any depth."""
    yield sequence
    for token in sequence:
        if token.inside:
            yield from iter_sequences(token.inside)


def get_keyword(sequence: Sequence[Token], index: int) -> str:
    """Return the upper-case text of `sequence[index]`, or "" if `index` is negative or past the end."""
    return sequence[index].keyword if 0 <= index < len(sequence) else ""


@dataclass(frozen=True)
class RelationshipPattern:
    """A relationship pattern, such as `<-[r:is_a|part_of*1..3 {weight: 1}]-`."""

    left: str
    variable: Token | None
    types: list[str]
    hops: bool
    """Whether the pattern has a variable length."""


def _match_relationship(sequence: Sequence[Token], position: int) -> re.Match[str] | None:
    lookahead = "".join(token.text for token in sequence[position : position + 7])
    return re.match(r"\((<?-)(\[?)(->?)\(", lookahead)


def find_pattern_end(sequence: Sequence[Token], position: int) -> int:
    """Return the index of the last node of the path pattern that starts at `sequence[position]`.

    It is `position` if no relationship pattern follows.
    """
    while shape := _match_relationship(sequence, position):
        position += shape.end() - 1
    return position


def parse_relationship(sequence: Sequence[Token], position: int) -> RelationshipPattern | None:
    """Return the relationship pattern after the node pattern at `sequence[position]`, or None."""
    if not (shape := _match_relationship(sequence, position)):
        return None
    detail = sequence[position + shape.start(2)].inside if shape[2] else []
    kinds = "".join({"word": "w", "name": "w", "number": "9"}.get(token.kind, token.text) for token in detail)
    if not re.fullmatch(r"w?(:w(\|:?w)*)?(\*9?(\.\.9?)?)?\{?", kinds):
        raise QueryError("Write a relationship as -[variable:type|type*min..max {property: value}]-.")
    names, *length = split_tokens(detail[:-1] if kinds.endswith("{") else detail, "*")
    return RelationshipPattern(
        left=shape[1],
        variable=names[0] if kinds.startswith("w") else None,
        types=[name.value for name in names[1:] if name.kind != "symbol"],
        hops=bool(length),
    )


def quote_name(name: str) -> str:
    r"""Quote `name` as a Neo4j label, type or property key. Neo4j decodes \u even between backticks.

    >>> print(quote_name("a`b"), quote_name(r"\u0060"))
    `a``b` `\u005Cu0060`
    """
    return "`" + name.replace("\\", r"\u005C").replace("`", "``") + "`"
