"""Edits RDF/XML, with the file's own indentation, prefixes, entities and relative IRIs."""

import re
from collections.abc import Collection, Iterator
from itertools import count
from xml.sax.saxutils import escape

from kgbf2.curation.editing.syntaxes.editor import find_mode
from kgbf2.curation.editing.syntaxes.rdf import Block, Node, Property, RdfDocument
from kgbf2.curation.editing.syntaxes.rdf_xml_parser import START_TAG, RdfXmlParser, split_namespace
from kgbf2.curation.editing.syntaxes.statements import (
    DOCUMENT_BASE,
    RDF,
    TYPE,
    Literal,
    PrefixTable,
    Statement,
    is_blank,
)
from kgbf2.curation.editing.text_edits import (
    TextEdit,
    build_deletion,
    get_indent,
    skip_line_suffix,
    skip_whitespace_before,
)
from kgbf2.curation.editing.text_file import TextFile
from kgbf2.graph.export.graphml import INVALID_XML_REPLACEMENTS

_LOCAL_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
_COMMENT = r"<!--(?:(?!-->).)*-->"
_DEFAULT_INDENT = "    "


class RdfXmlDocument(RdfDocument):
    """The `Document` of an RDF/XML file."""

    _comment_pattern = _COMMENT

    def __init__(self, content: TextFile) -> None:
        parser = RdfXmlParser(content)
        super().__init__(content.text, parser.roots, parser.blocks)
        self._content, self._parser = content, parser
        self._prefixes = PrefixTable(parser.namespaces, _LOCAL_NAME)
        self._root_indent = find_mode((get_indent(self._text, root.start) or "" for root in self._roots), "")
        child_indents = (self._find_child_indent(root) for root in self._roots)
        child_indent = find_mode((indent for indent in child_indents if indent), "")
        self._indent = child_indent.removeprefix(self._root_indent) or _DEFAULT_INDENT
        types = [
            statement for root in self._roots for statement in root.statements if statement.predicate == TYPE
        ]
        self._has_typed_elements = find_mode((statement.start == statement.end for statement in types), True)
        self._axiom_separator = f"\n{self._root_indent}"
        self._default_separator = f"\n\n{self._root_indent}"

    def check_text(self, text: str) -> str | None:
        is_valid = INVALID_XML_REPLACEMENTS.keys().isdisjoint(text)
        return None if is_valid else "XML cannot represent a control character in its text."

    def _edit_block(
        self, block: Block, insertions: list[tuple[int, Property]], removed: Collection[Statement]
    ) -> Iterator[TextEdit]:
        text = self._text
        yield from (
            build_deletion(text, statement.start, statement.end)
            for statement in block.statements
            if statement in removed
        )
        block_indent = get_indent(text, block.start) or ""
        indent = self._find_child_indent(block) or block_indent + self._indent
        lines = [
            (index, f"\n{indent}{self._format_property(property, indent)}") for index, property in insertions
        ]
        if lines and block.end == block.body_start:  # An empty-element tag needs an end tag.
            tag = START_TAG.match(text, block.start)
            assert tag
            body = "".join(line for _, line in lines)
            yield TextEdit(
                skip_whitespace_before(text, block.end - 2), block.end, f">{body}\n{block_indent}</{tag[1]}>"
            )
            return
        for index, line in lines:
            offset = max(block.statements[index - 1].end if index else 0, block.body_start)
            yield TextEdit.from_insertion(skip_line_suffix(text, offset, _COMMENT), line)

    def _find_child_indent(self, block: Block) -> str | None:
        children = (statement for statement in block.statements if statement.start < statement.end)
        return next((get_indent(self._text, statement.start) for statement in children), None)

    def _format_node(self, node: Node, indent: str | None = None) -> str:
        indent = self._root_indent if indent is None else indent
        element_iri, properties = f"{RDF}Description", node.properties
        predicate, type_iri = properties[0]
        if (
            self._has_typed_elements
            and predicate == TYPE
            and isinstance(type_iri, str)
            and re.search(f"{_LOCAL_NAME}$", type_iri)
        ):
            element_iri, properties = type_iri, properties[1:]
        name = self._format_name(element_iri)
        is_anonymous = is_blank(node.subject) and not node.is_referenced
        tag = name if is_anonymous else f"{name} {self._format_reference('about', node.subject)}"
        child_indent = indent + self._indent
        body = "".join(
            f"\n{child_indent}{self._format_property(property, child_indent)}" for property in properties
        )
        return f"<{tag}>{body}\n{indent}</{name}>" if body else f"<{tag}/>"

    def _format_property(self, property: Property, indent: str) -> str:
        predicate, value = property
        if predicate in self._parser.local_tags:
            name, namespace = self._parser.local_tags[predicate]
            tag = f'{name} xmlns="{self._escape_text(namespace, is_attribute=True)}"'
        else:
            name = tag = self._format_name(predicate)
        if isinstance(value, Node):
            child_indent = indent + self._indent
            return f"<{tag}>\n{child_indent}{self._format_node(value, child_indent)}\n{indent}</{name}>"
        if isinstance(value, str):
            return f"<{tag} {self._format_reference('resource', value)}/>"
        return f"<{tag}{self._format_literal_attribute(value)}>{self._escape_text(value.text)}</{name}>"

    def _format_literal_attribute(self, literal: Literal) -> str:
        if literal.language:
            return f' xml:lang="{literal.language}"'
        return f" {self._format_reference('datatype', literal.datatype)}" if literal.datatype else ""

    def _format_reference(self, attribute: str, node: str) -> str:
        """Return the RDF `attribute` that refers to `node`, or `rdf:nodeID` if that is a blank node."""
        # The default namespace does not apply to attributes.
        prefix = max(prefix for prefix, iri in self._prefixes.namespaces.items() if iri == RDF)
        if not prefix:
            self._prefixes.declare_prefix(prefix := "rdf", RDF)
        if is_blank(node):
            return f'{prefix}:nodeID="{node.removeprefix("_:")}"'
        namespace, local_name = split_namespace(node)
        written = self._parser.written_namespaces.get(namespace)
        if written is None or '"' in written:
            written = self._escape_text(namespace.removeprefix(DOCUMENT_BASE), is_attribute=True)
        return f'{prefix}:{attribute}="{written}{self._escape_text(local_name, is_attribute=True)}"'

    def _format_name(self, iri: str) -> str:
        """Return the qualified name of `iri`. A namespace without a prefix gets a generated one."""
        if not (name := self._prefixes.split_iri(iri, can_declare=True)):
            if not (local_name := re.search(f"{_LOCAL_NAME}$", iri)):
                raise self._content.file.error(
                    f"RDF/XML cannot represent the relation {iri}",
                    "Reject its links, or export them as turtle.",
                )
            prefixes = (f"ns{number}" for number in count(1))
            prefix = next(prefix for prefix in prefixes if prefix not in self._prefixes.namespaces)
            self._prefixes.declare_prefix(prefix, iri[: local_name.start()])
            name = prefix, local_name[0]
        return ":".join(filter(None, name))

    def _escape_text(self, text: str, *, is_attribute: bool = False) -> str:
        """Escape markup, and the characters that XML or the file's encoding cannot hold."""
        text = text.translate(str.maketrans(INVALID_XML_REPLACEMENTS))
        text = escape(text, {"\r": "&#13;", '"': "&quot;"} if is_attribute else {"\r": "&#13;"})
        return "".join(
            char if char.isascii() or self._content.can_encode(char) else f"&#{ord(char)};" for char in text
        )

    def _declare_prefixes(self) -> Iterator[TextEdit]:
        """Insert the declarations before the root element's last one, so that no existing line changes."""
        last = [*re.compile(r"\s+(?=xmlns)").finditer(self._text, *self._parser.root_tag)][-1]
        for prefix, iri in sorted(self._prefixes.added.items()):
            declaration = f'{last[0]}xmlns:{prefix}="{self._escape_text(iri, is_attribute=True)}"'
            yield TextEdit.from_insertion(last.start(), declaration)
