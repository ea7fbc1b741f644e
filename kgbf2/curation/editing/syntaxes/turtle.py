"""Edits Turtle and N-Triples, with the file's own punctuation, indentation and prefixes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

from kgbf2.curation.editing.syntaxes.editor import find_mode
from kgbf2.curation.editing.syntaxes.rdf import Block, Node, Property, RdfDocument
from kgbf2.curation.editing.syntaxes.statements import (
    DOCUMENT_BASE,
    TYPE,
    Literal,
    PrefixTable,
    Statement,
    is_blank,
)
from kgbf2.curation.editing.syntaxes.turtle_parser import TurtleParser, TurtleStatement
from kgbf2.curation.editing.text_edits import TextEdit, skip_line_suffix, skip_whitespace_before
from kgbf2.curation.editing.text_file import TextFile

_COMMENT = r"#.*"
_LOCAL_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]*[A-Za-z0-9_-])?"
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_DEFAULT_INDENT = "\n    "


@dataclass(frozen=True)
class _Item:
    """One object of a predicate-object list, as the texts that it is written with, in order."""

    predicate: str
    leading_comments: str
    whitespace: str | None
    """None for a new item."""
    verb: str
    """The predicate with the whitespace after it. Empty if the item continues the previous one's list."""
    value: str
    terminator: str = ""
    trailing_comment: str = ""
    is_removed: bool = False


class TurtleDocument(RdfDocument):
    """The `Document` of a Turtle or N-Triples file."""

    _comment_pattern = _COMMENT

    def __init__(self, content: TextFile) -> None:
        parser = TurtleParser(content)
        super().__init__(content.text, parser.roots, parser.blocks)
        self._content, self._parser = content, parser
        namespaces = parser.namespaces.items()
        # A prefix that is declared between the statements keeps its name, but is not valid everywhere.
        self._prefixes = PrefixTable(
            {prefix: " " if prefix in parser.unstable_prefixes else iri for prefix, iri in namespaces},
            _LOCAL_NAME,
        )
        self._is_flat = all(len(root.descendants) == 1 for root in self._roots)
        """Whether each statement is written on its own, as in N-Triples."""
        self._axiom_separator = self._default_separator = "\n" if self._is_flat else "\n\n"

        whitespaces, terminators, repeat_count = defaultdict(list), defaultdict(list), 0
        for root in self._roots:
            previous = None
            for item in self._split_items(root) if not is_blank(root.subject) else ():
                if item.verb:
                    whitespaces[";" if previous else ""].append(item.whitespace or "")
                    repeat_count += item.predicate == previous
                else:
                    whitespaces[","].append(item.whitespace or "")
                    whitespaces[item.predicate].append(item.whitespace or "")
                terminators[item.terminator[-1:]].append(item.terminator)
                previous = item.predicate
        self._uses_commas = len(whitespaces[","]) >= repeat_count
        self._whitespaces = {"": " ", ";": _DEFAULT_INDENT, ",": " "}
        """The usual whitespace after a subject, a `;`, a `,`, and a `,` in the list of each predicate."""
        self._whitespaces |= {key: find_mode(texts, "") for key, texts in whitespaces.items() if texts}
        self._terminators = {
            symbol: find_mode(terminators[symbol], default)
            for symbol, default in ((",", ","), (";", " ;"), (".", " ."))
        }

    def check_text(self, text: str) -> str | None:
        return None

    def _can_nest(self, node: Node) -> bool:
        return not (node.is_referenced or self._is_flat)

    def _edit_block(
        self, block: Block, insertions: list[tuple[int, Property]], removed: Collection[Statement]
    ) -> Iterator[TextEdit]:
        if self._is_flat:
            yield from self._edit_flat_block(block, insertions, removed)
            return
        original = self._split_items(block)
        items = [
            replace(item, is_removed=statement in removed)
            for item, statement in zip(original, block.statements, strict=True)
        ]
        for index, property in reversed(insertions):
            items.insert(index, self._build_item(property))
        # The comment after the last terminator is outside the range that is replaced.
        end = cast(TurtleStatement, block.statements[-1]).terminator_end
        yield TextEdit(block.body_start, end, self._join_items(items, original[-1].terminator))

    def _edit_flat_block(
        self, block: Block, insertions: list[tuple[int, Property]], removed: Collection[Statement]
    ) -> Iterator[TextEdit]:
        text = self._format_node(Node(block.subject, [property for _, property in insertions]))
        if block.statements[0] in removed:
            yield TextEdit(block.start, block.end, text)
        else:
            yield TextEdit.from_insertion(skip_line_suffix(self._text, block.end, _COMMENT), f"\n{text}")

    def _split_items(self, block: Block) -> list[_Item]:
        """Return the items of `block`, whose texts concatenate to its body."""
        text, offset, items = self._text, block.body_start, []
        for statement in cast(list[TurtleStatement], block.statements):
            whitespace_start = max(skip_whitespace_before(text, statement.start), offset)
            is_last = statement is block.statements[-1]
            end = (
                statement.terminator_end
                if is_last
                else skip_line_suffix(text, statement.terminator_end, _COMMENT)
            )
            items.append(
                _Item(
                    statement.predicate,
                    text[offset:whitespace_start],
                    text[whitespace_start : statement.start],
                    text[statement.start : statement.value_start],
                    text[statement.value_start : statement.terminator_start],
                    text[statement.terminator_start : statement.terminator_end],
                    text[statement.terminator_end : end],
                )
            )
            offset = end
        return items

    def _build_item(self, property: Property) -> _Item:
        return _Item(
            property[0], "", None, f"{self._format_predicate(property[0])} ", self._format_value(property[1])
        )

    def _join_items(self, items: list[_Item], last_terminator: str) -> str:
        """Return the predicate-object list of `items`. An item is reformatted only if its role changes."""
        existing = [item for item in items if item.whitespace is not None]
        verbs = {item.predicate: item.verb for item in reversed(items) if item.verb}
        whitespaces = dict(self._whitespaces)
        for index, item in enumerate(existing):
            whitespaces[item.predicate if not item.verb else ";" if index else ""] = item.whitespace or ""
        remaining = [item for item in items if not item.is_removed]
        continues_list = [False]
        for previous, item in pairwise(remaining):
            is_edited = previous.whitespace is None or item.whitespace is None
            is_joined = not item.verb or (self._uses_commas and is_edited)
            continues_list.append(is_joined and previous.predicate == item.predicate)

        text, index, is_in_comment = "", 0, False
        for item in items:
            if item.leading_comments:
                text, is_in_comment = text + item.leading_comments, "#" in item.leading_comments
            if item.is_removed:
                if "#" in item.trailing_comment:
                    text, is_in_comment = (
                        text + _start_line(item.whitespace or "") + item.trailing_comment.lstrip(),
                        True,
                    )
                continue
            verb = "" if continues_list[index] else item.verb or verbs[item.predicate]
            whitespace = item.whitespace
            if whitespace is None or verb != item.verb or (not index) != (item in existing[:1]):
                whitespace = (
                    whitespaces[";" if index else ""]
                    if verb
                    else whitespaces.get(item.predicate, whitespaces[","])
                )
            index += 1
            if index == len(remaining):
                terminator = last_terminator
            else:
                symbol = "," if continues_list[index] else ";"
                terminator = (
                    item.terminator if item.terminator.endswith(symbol) else self._terminators[symbol]
                )
            if is_in_comment or not (whitespace or text):
                whitespace = _start_line(whitespace) if is_in_comment else " "
            text += whitespace + verb + item.value + terminator + item.trailing_comment
            is_in_comment = "#" in item.trailing_comment
        return text + "\n" if is_in_comment and not last_terminator.endswith(".") else text

    def _format_node(self, node: Node) -> str:
        is_anonymous = is_blank(node.subject) and not (node.is_referenced or self._is_flat)
        subject = "[]" if is_anonymous else self._format_value(node.subject)
        items = [self._build_item(property) for property in node.properties]
        if self._is_flat:
            return "\n".join(f"{subject} {item.verb}{item.value}{self._terminators['.']}" for item in items)
        return subject + self._join_items(items, self._terminators["."])

    def _format_predicate(self, iri: str) -> str:
        is_keyword = (
            self._parser.tokens_by_iri.get(iri, "a" if iri == TYPE and not self._is_flat else "") == "a"
        )
        return "a" if is_keyword else self._format_iri(iri)

    def _format_value(self, value: str | Literal | Node) -> str:
        if isinstance(value, Node):
            items = (self._build_item(property) for property in value.properties)
            return f"[ {' ; '.join(item.verb + item.value for item in items)} ]"
        if isinstance(value, Literal):
            text = self._escape_unicode(
                "".join(_ESCAPES.get(character, character) for character in value.text)
            )
            suffix = f"^^{self._format_iri(value.datatype)}" if value.datatype else ""
            return f'"{text}"' + (f"@{value.language}" if value.language else suffix)
        return value if is_blank(value) else self._format_iri(value)

    def _format_iri(self, iri: str) -> str:
        parser = self._parser
        if parser.tokens_by_iri.get(iri, "a") != "a" and not parser.unstable_prefixes:
            return parser.tokens_by_iri[iri]
        if name := self._prefixes.split_iri(iri, can_declare=parser.last_declaration is not None):
            return ":".join(name)
        return f"<{self._escape_unicode(iri.removeprefix(DOCUMENT_BASE))}>"

    def _escape_unicode(self, text: str) -> str:
        """Escape the control characters of `text`, and those that the file's encoding lacks."""

        def escape_character(match: re.Match[str]) -> str:
            if match[0].isprintable() and self._content.can_encode(match[0]):
                return match[0]
            return f"\\u{ord(match[0]):04X}" if ord(match[0]) <= 0xFFFF else f"\\U{ord(match[0]):08X}"

        return re.sub(r"[^ -~]", escape_character, text)

    def _declare_prefixes(self) -> Iterator[TextEdit]:
        if span := self._parser.last_declaration:
            keyword, suffix = ("@prefix", " .") if self._text[span[0]] == "@" else ("PREFIX", "")
            offset = skip_line_suffix(self._text, span[1], _COMMENT)
            for prefix, iri in sorted(self._prefixes.added.items()):
                yield TextEdit.from_insertion(offset, f"\n{keyword} {prefix}: <{iri}>{suffix}")


def _start_line(whitespace: str) -> str:
    """Return `whitespace` if it starts a line, and so ends a comment, or else an indent that does."""
    return whitespace if "\n" in whitespace else _DEFAULT_INDENT
