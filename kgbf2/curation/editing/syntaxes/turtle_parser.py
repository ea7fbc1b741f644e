"""Locates the statements of a Turtle text. No RDF library reports the text range of a triple.

The text has passed the loader's parser, so this one does not validate it.
"""

import re
from dataclasses import dataclass
from itertools import count

from kgbf2.curation.editing.syntaxes.rdf import Block
from kgbf2.curation.editing.syntaxes.statements import (
    DOCUMENT_BASE,
    TYPE,
    Literal,
    Statement,
    Value,
    resolve_iri,
)
from kgbf2.curation.editing.text_edits import skip_whitespace_before
from kgbf2.curation.editing.text_file import TextFile

_NAME_CHARACTER = r"""(?:[^\s,;.()\[\]{}<>"'\#\\^|~]|\\.)"""
_NAME = rf"(?:{_NAME_CHARACTER}|\.+(?={_NAME_CHARACTER}))++"
_STRING = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}"
    rf"|{quote}(?:[^{quote}\\\n]++|\\.)*+{quote}"
    for quote in "\"'"
)
_TOKEN = re.compile(
    rf"""(?:\s|\#.*)*+(?:
        (?P<iri><[^<>\s]*>)
        | (?P<literal>(?P<string>{_STRING})
            (?:\s*@(?P<language>[\w-]+)|\s*\^\^\s*(?P<datatype><[^<>\s]*>|{_NAME}))?)
        | (?P<number>[+-]?\d*\.?\d+(?:[eE][+-]?\d+)?|(?:true|false)(?!{_NAME_CHARACTER}))
        | (?P<symbol><<|>>|\{{\||\|\}}|[,;.()\[\]{{}}~])
        | (?P<name>{_NAME}) | (?P<invalid>\S) | (?P<end>\Z))""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|U([0-9A-Fa-f]{8})|(.))")
_ESCAPED_CHARACTERS = {"t": "\t", "b": "\b", "n": "\n", "r": "\r", "f": "\f"}
_CLOSING_SYMBOLS = {"<<": ">>", "{|": "|}"}


@dataclass(eq=False, slots=True)
class TurtleStatement(Statement):
    """An object, after its predicate unless `start` equals `value_start`."""

    value_start: int
    terminator_start: int
    """The range of the `,`, `;` or `.` that follows, with the spaces before it. Empty before a `]`."""
    terminator_end: int


class TurtleParser:
    """Parses `content` into `roots` and `blocks`."""

    def __init__(self, content: TextFile) -> None:
        self._file, self._text = content.file, content.text
        self.base = DOCUMENT_BASE
        self.namespaces: dict[str, str] = {}
        self.unstable_prefixes: set[str | None] = set()
        """The prefixes that are declared after the first statement. None stands for the base."""
        self.last_declaration: tuple[int, int] | None = None
        """The range of the last prefix declaration that precedes all statements."""
        self.tokens_by_iri: dict[str, str] = {}
        self.roots: list[Block] = []
        self.blocks: list[Block] = []
        self._iris_by_token: dict[str, str] = {}
        self._descendants: list[Statement] = []
        self._blank_ids = (f"_: {index}" for index in count())
        self._matches = _TOKEN.finditer(self._text)
        self._end = self._start = self._previous_end = 0
        self._kind = self._token = ""
        self._consume_token()
        while self._kind != "end":
            if self._kind == "name" and self._token.lower().removeprefix("@") in (
                "prefix",
                "base",
                "version",
            ):
                self._parse_directive()
            else:
                self._parse_root()

    def _consume_token(self) -> str:
        """Move to the next token, and return the current one."""
        token, self._previous_end = self._token, self._end
        if (
            self._kind == "end"
            or (match := next(self._matches)).lastgroup == "invalid"
            or match["symbol"] == "{"
        ):
            line = self._text.count("\n", 0, self._end) + 1
            problem = "only plain Turtle can be edited, without named graphs or invalid statements"
            raise self._file.error(problem, "Export the changes as a patch instead.", line)
        self._match, self._kind = match, match.lastgroup or ""
        self._token, (self._start, self._end) = match[self._kind], match.span(self._kind)
        return token

    def _parse_directive(self) -> None:
        start, keyword = self._start, self._consume_token()
        name = keyword.lower().removeprefix("@")
        prefix = self._consume_token().removesuffix(":") if name == "prefix" else None
        iri = resolve_iri(_unescape_text(self._consume_token()[1:-1]), self.base)
        if keyword.startswith("@"):
            self._consume_token()
        if self.roots:
            self.unstable_prefixes.add(prefix)
        elif prefix is not None:
            self.last_declaration = start, self._previous_end
        if prefix is not None:
            self.namespaces[prefix] = iri
        elif name == "base":
            self.base = iri
        self._iris_by_token.clear()

    def _parse_root(self) -> None:
        self._descendants, start = [], self._start
        block = Block(str(self._parse_term()), start, self._previous_end)
        self._parse_properties(block)
        self._consume_token()
        block.end, block.descendants = self._previous_end, self._descendants
        self.roots.append(block)

    def _parse_properties(self, block: Block) -> None:
        """Parse a predicate-object list, up to its closing `.` or `]`."""
        self.blocks.append(block)
        while self._token not in (".", "]"):
            start, predicate = self._start, str(self._parse_term())
            while True:
                value_start, value = self._start, self._parse_term()
                while self._token in ("~", "{|"):  # RDF 1.2 annotations belong to the statement.
                    if self._token == "{|" or (self._consume_token() and self._kind in ("iri", "name")):
                        self._parse_term()
                end = terminator_start = terminator_end = self._previous_end
                if self._token != "]":
                    terminator_start = skip_whitespace_before(self._text, self._start, " \t")
                    terminator_end = self._end
                statement = TurtleStatement(
                    block.subject, predicate, value, start, end, value_start, terminator_start, terminator_end
                )
                block.statements.append(statement)
                self._descendants.append(statement)
                if self._token != ",":
                    break
                self._consume_token()
                start = self._start
            while self._token == ";":
                self._consume_token()

    def _parse_term(self) -> Value:
        match, kind, start, token = self._match, self._kind, self._start, self._consume_token()
        if kind in ("iri", "name"):
            return self._expand_token(token)
        if kind == "number":
            return Literal(token)
        if kind == "literal":
            string = match["string"]
            quote_length = 3 if len(string) > 5 and string[:3] == string[0] * 3 else 1
            datatype = match["datatype"] and self._expand_token(match["datatype"])
            return Literal(_unescape_text(string[quote_length:-quote_length]), match["language"], datatype)
        node = next(self._blank_ids)
        if token == "[":
            self._parse_properties(Block(node, start, self._previous_end))
        elif token == "(":
            while self._token != ")":
                self._parse_term()
        elif token in _CLOSING_SYMBOLS:
            while self._token != _CLOSING_SYMBOLS[token]:
                self._parse_term() if self._token in _CLOSING_SYMBOLS else self._consume_token()
        self._consume_token()
        return node

    def _expand_token(self, token: str) -> str:
        if (iri := self._iris_by_token.get(token)) is None:
            if token.startswith("<"):
                iri = resolve_iri(_unescape_text(token[1:-1]), self.base)
            elif token == "a":
                iri = TYPE
            else:
                prefix, _, local_name = token.partition(":")
                iri = self.namespaces.get(prefix, f"{prefix}:") + local_name.replace("\\", "")
            self._iris_by_token[token] = iri
            self.tokens_by_iri.setdefault(iri, token)
        return iri


def _unescape_text(text: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        return _ESCAPED_CHARACTERS.get(match[3], match[3]) if match[3] else chr(int(match[1] or match[2], 16))

    return _ESCAPE.sub(decode_escape, text) if "\\" in text else text
