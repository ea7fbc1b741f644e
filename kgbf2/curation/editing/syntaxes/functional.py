"""Edits OWL functional syntax. New axioms go where the OWL API's serializer would put them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from kgbf2.curation.editing.syntaxes.editor import find_predecessors
from kgbf2.curation.editing.syntaxes.statements import (
    OWL,
    SUBCLASS_OF,
    TYPE,
    Assertion,
    Literal,
    PrefixTable,
    Restriction,
    Statement,
    Value,
    get_sort_key,
)
from kgbf2.curation.editing.text_edits import TextEdit, build_deletion, get_indent, skip_line_suffix
from kgbf2.curation.editing.text_file import TextFile
from kgbf2.reading.functional_syntax import STANDARD_PREFIXES, TOKEN_PATTERN, unescape_string

_COMMENT = r"#.*"
_LOCAL_NAME = r"[A-Za-z_](?:[A-Za-z0-9_.-]*[A-Za-z0-9_-])?|[0-9]+"
_BINARY_AXIOMS = {
    "EquivalentClasses": f"{OWL}equivalentClass",
    "SubClassOf": SUBCLASS_OF,
    "SameIndividual": f"{OWL}sameAs",
}
_AXIOM_ORDER = ("AnnotationAssertion", *_BINARY_AXIOMS, "ClassAssertion", "ObjectPropertyAssertion")
_ENTITY_TYPES = ("Class", "ObjectProperty", "DataProperty", "AnnotationProperty", "NamedIndividual")
_DECLARED_TYPES = {OWL + name: name for name in _ENTITY_TYPES}
_HEADINGS = {"Class": "Class", "NamedIndividual": "Individual"}
_OPAQUE_VALUE = "_:expression"


class _Expression(NamedTuple):
    name: str
    arguments: list["str | Literal | _Expression"]
    start: int


class FunctionalDocument:
    """The `Document` of a file in functional syntax. Each axiom about a named entity is one statement."""

    has_axioms = True

    def __init__(self, content: TextFile) -> None:
        self._content, self._text = content, content.text
        self.statements: list[Statement] = []
        self._axiom_names: dict[Statement, str] = {}
        self._tokens_by_iri: dict[str, str] = {}
        self._prefixes = PrefixTable({}, _LOCAL_NAME)
        self._last_end = 0
        """The end of the last axiom."""
        self._parse_axioms()
        self._declarations = [axiom for axiom in self.statements if self._axiom_names[axiom] == "Declaration"]
        self._sections: dict[str, list[Statement]] = {}
        """The longest run of consecutive axioms about each entity."""
        axioms = (axiom for axiom in self.statements if self._axiom_names[axiom] != "Declaration")
        for subject, group in groupby(axioms, lambda axiom: axiom.subject):
            if len(run := list(group)) > len(self._sections.get(subject, ())):
                self._sections[subject] = run
        self._indent = (get_indent(self._text, self.statements[-1].start) if self.statements else None) or ""

    def check_text(self, text: str) -> str | None:
        if "\r" in text:
            return "Functional syntax cannot represent a carriage return in its text."
        return None if self._content.can_encode(text) else "The file's encoding lacks one of its characters."

    def check_removal(self, statement: Statement) -> str | None:
        return None

    def build_edits(
        self, additions: Sequence[Assertion], removals: Sequence[Statement], labels: Mapping[str, str]
    ) -> list[TextEdit]:
        edits = [build_deletion(self._text, axiom.start, axiom.end) for axiom in removals]
        new_sections: dict[str, list[Assertion]] = defaultdict(list)
        types = {axiom.subject: axiom.value for axiom in self._declarations}
        for assertion in sorted(additions, key=lambda item: (item.subject, _get_assertion_key(item))):
            if _get_axiom_name(assertion) == "Declaration":
                types[assertion.subject] = assertion.value
                edits.append(self._insert_declaration(assertion))
            elif section := self._sections.get(assertion.subject):
                key = _get_assertion_key(assertion)
                index = max(
                    (index for index, axiom in enumerate(section) if self._get_key(axiom) <= key), default=-1
                )
                edits.append(self._insert_axiom(assertion, section, index))
            else:
                new_sections[assertion.subject].append(assertion)
        edits += self._insert_sections(new_sections, types, labels)
        return edits

    def _parse_axioms(self) -> None:
        stack: list[_Expression] = []
        for token in TOKEN_PATTERN.finditer(self._text):
            if token["open"]:
                stack.append(_Expression(token["open"][:-1].strip(), [], token.start("open")))
            elif token["close"]:
                expression = stack.pop()
                if expression.name == "Prefix":
                    prefix, namespace = (
                        str(expression.arguments[0]).partition(":")[0],
                        expression.arguments[-1],
                    )
                    self._prefixes.namespaces[prefix] = str(namespace)
                elif len(stack) == 1:
                    self._last_end = token.end()
                    self._add_axiom(expression, token.end())
                elif stack and expression.name != "Annotation":
                    stack[-1].arguments.append(expression)
            elif token.lastgroup:
                stack[-1].arguments.append(self._parse_atom(token, stack[-1].name == "Prefix"))

    def _parse_atom(self, token: re.Match[str], is_prefix_declaration: bool) -> str | Literal:
        if token["text"] is not None:
            datatype = token["datatype"] and self._expand_name(token["datatype"])
            return Literal(unescape_string(token["text"]), token["language"], datatype)
        if is_prefix_declaration:
            return token["name"] or token["iri"]
        return self._expand_name(token["name"] or f"<{token['iri']}>")

    def _expand_name(self, name: str) -> str:
        prefix, _, local_name = name.partition(":")
        namespace = self._prefixes.namespaces.get(prefix, STANDARD_PREFIXES.get(prefix))
        iri = name[1:-1] if name.startswith("<") else name if namespace is None else namespace + local_name
        self._tokens_by_iri.setdefault(iri, name)
        return iri

    def _add_axiom(self, axiom: _Expression, end: int) -> None:
        predicate: str
        value: Value
        match axiom.name, axiom.arguments:
            case "Import" | "Annotation", _:
                return
            case "Declaration", [_Expression(entity_type, [str(subject)])]:
                predicate, value = TYPE, OWL + entity_type
            case "ClassAssertion", [argument, str(subject)]:
                predicate, value = TYPE, _convert_argument(argument)
            case "AnnotationAssertion" | "ObjectPropertyAssertion" | "DataPropertyAssertion", [
                str(predicate),
                str(subject),
                argument,
            ]:
                value = _convert_argument(argument)
            case name, [str(subject), argument] if name in _BINARY_AXIOMS:
                predicate, value = _BINARY_AXIOMS[name], _convert_argument(argument)
            case name, [str(subject), *_]:
                predicate, value = OWL + name, _OPAQUE_VALUE
            case _:
                return
        self.statements.append(statement := Statement(subject, predicate, value, axiom.start, end))
        self._axiom_names[statement] = axiom.name

    def _get_key(self, axiom: Statement) -> tuple[int, str, tuple[bool, str]]:
        return _build_key(self._axiom_names[axiom], axiom.predicate, axiom.value)

    def _insert_declaration(self, assertion: Assertion) -> TextEdit:
        ranks = list(_DECLARED_TYPES)
        keys = [
            f"{ranks.index(axiom.value) if axiom.value in ranks else len(ranks)} {axiom.subject}"
            for axiom in self._declarations
        ]
        key = f"{ranks.index(str(assertion.value))} {assertion.subject}"
        return self._insert_axiom(assertion, self._declarations, find_predecessors(keys, [key])[key])

    def _insert_axiom(self, assertion: Assertion, axioms: list[Statement], index: int) -> TextEdit:
        """Insert `assertion` after `axioms[index]`, or before them all if `index` is -1."""
        line = f"\n{self._indent}{self._format_axiom(assertion)}"
        if axioms and index < 0 and (indent := get_indent(self._text, axioms[0].start)) is not None:
            return TextEdit.from_insertion(axioms[0].start - len(indent) - 1, line)
        end = axioms[max(index, 0)].end if axioms else self._last_end
        return TextEdit.from_insertion(skip_line_suffix(self._text, end, _COMMENT), line)

    def _insert_sections(
        self, sections: Mapping[str, list[Assertion]], types: Mapping[str, Value], labels: Mapping[str, str]
    ) -> Iterator[TextEdit]:
        """Insert the axioms of each subject among the sections of its type, under the OWL API's comment."""
        has_headings = re.search(r"^[ \t]*# (?:Class|Individual|Object Property): ", self._text, re.MULTILINE)
        for subject, assertions in sections.items():
            type_iri = types.get(subject, f"{OWL}Class")
            peers = [section for iri, section in self._sections.items() if types.get(iri) == type_iri]
            if has_headings:  # Axioms without a heading are those about undeclared or imported entities.
                peers = [section for section in peers if self._has_heading(section[0])] or peers
            peers.sort(key=lambda section: section[0].start)
            index = find_predecessors([section[0].subject for section in peers], [subject])[subject]
            lines = [self._format_axiom(assertion) for assertion in assertions]
            if has_headings:
                name = self._format_value(subject)
                label = " ".join(labels.get(subject, name).split())
                heading = _HEADINGS.get(_DECLARED_TYPES.get(str(type_iri), ""), "Class")
                lines[:0] = [
                    f"# {heading}: {name} ({label if self._content.can_encode(label) else name})",
                    "",
                ]
            end = peers[max(index, 0)][-1].end if peers else self._last_end
            text = "".join(f"\n{self._indent if line else ''}{line}" for line in ["", *lines])
            yield TextEdit.from_insertion(skip_line_suffix(self._text, end, _COMMENT), text)

    def _has_heading(self, axiom: Statement) -> bool:
        return (
            self._text[max(axiom.start - 1000, 0) : axiom.start]
            .rstrip()
            .rpartition("\n")[2]
            .lstrip()
            .startswith("#")
        )

    def _format_axiom(self, assertion: Assertion) -> str:
        name = _get_axiom_name(assertion)
        subject, value = self._format_value(assertion.subject), self._format_value(assertion.value)
        if name == "Declaration":
            return f"Declaration({_DECLARED_TYPES[str(assertion.value)]}({subject}))"
        arguments = [
            f"Annotation({self._format_value(predicate)} {self._format_value(annotation)})"
            for predicate, annotation in assertion.annotations
        ]
        if name.endswith(("PropertyAssertion", "AnnotationAssertion")):
            arguments.append(self._format_value(assertion.predicate))
        arguments += (value, subject) if name == "ClassAssertion" else (subject, value)
        return f"{name}({' '.join(arguments)})"

    def _format_value(self, value: Value) -> str:
        if isinstance(value, Restriction):
            name = "ObjectHasValue" if value.has_value else "ObjectSomeValuesFrom"
            return f"{name}({self._format_value(value.property)} {self._format_value(value.filler)})"
        if isinstance(value, Literal):
            text = value.text.replace("\\", "\\\\").replace('"', '\\"')
            suffix = f"^^{self._format_value(value.datatype)}" if value.datatype else ""
            return f'"{text}"' + (f"@{value.language}" if value.language else suffix)
        name_parts = self._prefixes.split_iri(value)
        return self._tokens_by_iri.get(value) or (":".join(name_parts) if name_parts else f"<{value}>")


def _convert_argument(argument: "str | Literal | _Expression") -> Value:
    match argument:
        case _Expression("ObjectSomeValuesFrom" | "ObjectHasValue" as name, [str(property), str(filler)]):
            return Restriction(property, filler, name == "ObjectHasValue")
        case _Expression(
            "ObjectMinCardinality" | "ObjectExactCardinality", [str(minimum), str(property), str(filler)]
        ) if minimum.strip("0"):
            return Restriction(property, filler)
        case _Expression():
            return _OPAQUE_VALUE
    return argument


def _get_axiom_name(assertion: Assertion) -> str:
    if assertion.predicate == TYPE:
        return "Declaration" if assertion.value in _DECLARED_TYPES else "ClassAssertion"
    default = "ObjectPropertyAssertion" if assertion.is_object_property else "AnnotationAssertion"
    return next((name for name, iri in _BINARY_AXIOMS.items() if iri == assertion.predicate), default)


def _get_assertion_key(assertion: Assertion) -> tuple[int, str, tuple[bool, str]]:
    return _build_key(_get_axiom_name(assertion), assertion.predicate, assertion.value)


def _build_key(axiom_name: str, predicate: str, value: Value) -> tuple[int, str, tuple[bool, str]]:
    """Return the position of an axiom within the section of its entity."""
    rank = _AXIOM_ORDER.index(axiom_name) if axiom_name in _AXIOM_ORDER else len(_AXIOM_ORDER)
    return rank, predicate, get_sort_key(value)
