"""Locates the statements of an RDF/XML text, with Expat. The text has passed the loader's parser."""

import re
from dataclasses import dataclass, field
from itertools import count
from xml.parsers import expat

from kgbf2.curation.editing.syntaxes.rdf import Block
from kgbf2.curation.editing.syntaxes.statements import (
    DOCUMENT_BASE,
    RDF,
    TYPE,
    Literal,
    Statement,
    Value,
    resolve_iri,
)
from kgbf2.curation.editing.text_file import TextFile

START_TAG = re.compile(r"""<([^\s/>]+)(?:[^>"']++|"[^"]*"|'[^']*')*+>""")
_IRI_ATTRIBUTE = re.compile(r"""[\s:](?:about|resource|datatype)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_SYNTAX_ATTRIBUTES = ("about", "ID", "nodeID", "resource", "datatype", "parseType")
_UNSUPPORTED_REMEDY = "Export the changes as a patch instead."


@dataclass(slots=True)
class _Element:
    """An open element. It is a node if it has a `block` and no `statement`."""

    namespaces: dict[str, str]
    base: str
    language: str | None
    tag_end: int
    block: Block | None = None
    """The resource whose properties the child elements are."""
    statement: Statement | None = None
    is_opaque: bool = False
    """Whether the content is an XML literal."""
    has_node: bool = False
    datatype: str | None = None
    texts: list[str] = field(default_factory=list)


class RdfXmlParser:
    """Parses `content` into `roots` and `blocks`."""

    def __init__(self, content: TextFile) -> None:
        self._file, self._text = content.file, content.text
        self.roots: list[Block] = []
        self.blocks: list[Block] = []
        self.namespaces: dict[str, str] = {}
        """The prefixes that the root element declares."""
        self.root_tag = (0, 0)
        self.local_tags: dict[str, tuple[str, str]] = {}
        """The name and the `xmlns` attribute of each property whose element declares its own namespace."""
        self.written_namespaces: dict[str, str] = {}
        """How attributes write each IRI namespace, such as `&obo;`, `#` or in full."""
        self._stack: list[_Element] = []
        self._descendants: list[Statement] = []
        self._blank_ids = (f"_: {index}" for index in count())
        self._data, self._byte_offset, self._offset = self._text.encode(), 0, 0
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._open_element, self._close_element
        parser.CharacterDataHandler = lambda text: self._stack[-1].texts.append(text)
        try:
            parser.Parse(self._data, True)
        except expat.ExpatError as error:
            raise self._file.error(f"the XML cannot be edited ({error})", _UNSUPPORTED_REMEDY) from None

    def _get_offset(self) -> int:
        """Return the character offset of the parser's current event."""
        byte_offset = self._parser.CurrentByteIndex
        self._offset += len(self._data[self._byte_offset : byte_offset].decode())
        self._byte_offset = byte_offset
        return self._offset

    def _open_element(self, name: str, attributes: dict[str, str]) -> None:
        start = self._get_offset()
        parent = self._stack[-1] if self._stack else _Element({}, DOCUMENT_BASE, None, 0)
        if not (tag := START_TAG.match(self._text, start)):
            problem = "an entity expands to elements, which cannot be edited"
            raise self._file.error(problem, _UNSUPPORTED_REMEDY, self._parser.CurrentLineNumber)
        element = _Element(
            parent.namespaces, parent.base, parent.language, tag.end(), is_opaque=parent.is_opaque
        )
        self._stack.append(element)
        if element.is_opaque:
            return
        syntax, properties = self._read_attributes(element, attributes)
        iri = _expand_name(name, element.namespaces)
        if len(self._stack) == 1:
            if iri != f"{RDF}RDF":
                raise self._file.error("its root element is not rdf:RDF", _UNSUPPORTED_REMEDY)
            self.namespaces, self.root_tag = element.namespaces, tag.span()
            return
        node = self._read_node(element, syntax, tag[0])
        if parent.block is None:
            element.block = self._open_block(node or next(self._blank_ids), start, tag.end())
            if iri != f"{RDF}Description":
                properties.insert(0, (TYPE, iri))
            if parent.statement and not parent.has_node:
                parent.statement.value, parent.has_node = element.block.subject, True
        else:
            parse_type = syntax.get("parseType")
            element.has_node = bool(node or parse_type or properties)
            value = node or (next(self._blank_ids) if element.has_node else "")
            element.statement = self._add_statement(parent.block, iri, value, start)
            if element.namespaces is not parent.namespaces and ":" not in name:
                self.local_tags.setdefault(iri, (name, element.namespaces[""]))
            element.is_opaque = parse_type not in (None, "Resource", "Collection")
            if parse_type == "Resource" or properties:
                element.block = self._open_block(value, start, tag.end())
        for predicate, property_value in properties:
            assert element.block
            self._add_statement(element.block, predicate, property_value, tag.end() - 1)

    def _close_element(self, name: str) -> None:
        element = self._stack.pop()
        if self._text[element.tag_end - 2] == "/":
            end = element.tag_end
        else:
            end = self._text.index(">", self._get_offset()) + 1
        if element.statement:
            element.statement.end = end
            if not element.has_node:
                language = None if element.datatype else element.language
                element.statement.value = Literal("".join(element.texts), language, element.datatype)
        if element.block:
            element.block.end = end
            if len(self._stack) == 1:
                element.block.descendants, self._descendants = self._descendants, []
                self.roots.append(element.block)

    def _read_attributes(
        self, element: _Element, attributes: dict[str, str]
    ) -> tuple[dict[str, str], list[tuple[str, Value]]]:
        """Update the scope of `element`. Return its RDF syntax attributes and its property attributes."""
        syntax, properties = {}, list[tuple[str, Value]]()
        for name, value in attributes.items():
            if name.startswith("xmlns"):
                element.namespaces = {**element.namespaces, name[len("xmlns:") :]: value}
            elif name == "xml:base":
                element.base = resolve_iri(value, element.base)
            elif name == "xml:lang":
                element.language = value or None
        for name, value in attributes.items():
            if name.startswith("xml"):
                continue
            iri = _expand_name(name, element.namespaces) if ":" in name else RDF + name
            if (local_name := iri.removeprefix(RDF)) in _SYNTAX_ATTRIBUTES:
                syntax[local_name] = value
            else:
                properties.append(
                    (
                        iri,
                        resolve_iri(value, element.base) if iri == TYPE else Literal(value, element.language),
                    )
                )
        return syntax, properties

    def _read_node(self, element: _Element, syntax: dict[str, str], tag: str) -> str | None:
        """Return the resource that the attributes `syntax` of `element` name, and set its datatype."""
        if "nodeID" in syntax:
            return f"_:{syntax['nodeID']}"
        reference = syntax.get("about", syntax.get("resource", syntax.get("datatype")))
        if reference is None:
            is_node = self._stack[-2].block is None
            return resolve_iri(f"#{syntax['ID']}", element.base) if is_node and "ID" in syntax else None
        iri = resolve_iri(reference, element.base)
        namespace, local_name = split_namespace(iri)
        if namespace not in self.written_namespaces and element.base == self._stack[0].base:
            match = _IRI_ATTRIBUTE.search(tag)
            if match and local_name and (written := match[1] or match[2] or "").endswith(local_name):
                self.written_namespaces[namespace] = written.removesuffix(local_name)
        if "datatype" in syntax:
            element.datatype = iri
            return None
        return iri

    def _open_block(self, subject: str, start: int, body_start: int) -> Block:
        self.blocks.append(Block(subject, start, body_start))
        return self.blocks[-1]

    def _add_statement(self, block: Block, predicate: str, value: Value, start: int) -> Statement:
        """Add a statement with an empty range, which is final if a tag states it."""
        statement = Statement(block.subject, predicate, value, start, start)
        block.statements.append(statement)
        self._descendants.append(statement)
        return statement


def split_namespace(iri: str) -> tuple[str, str]:
    """Split `iri` after its last `#` or `/`."""
    index = max(iri.rfind("#"), iri.rfind("/")) + 1
    return iri[:index], iri[index:]


def _expand_name(name: str, namespaces: dict[str, str]) -> str:
    prefix, _, local_name = name.rpartition(":")
    return namespaces.get(prefix, "") + local_name
