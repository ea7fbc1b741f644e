"""Edits an OBO flat file. New clauses and stanzas go where the OWL API's serializer would put them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kgbf2.curation.editing.syntaxes.editor import (
    NOT_FOUND_REASON,
    EditorInput,
    FileChanges,
    find_predecessors,
    format_timestamp,
    list_curators,
)
from kgbf2.curation.editing.text_edits import TextEdit, build_deletion
from kgbf2.curation.patches.contents import (
    INDIVIDUAL,
    AxiomType,
    LinkEdit,
    PatchContents,
    PatchTerm,
    Provenance,
    SynonymEdit,
)
from kgbf2.graph.curies import OBO, compress_obo_iri, expand_curie, expand_obo_id, mint_iri
from kgbf2.graph.schema import EQUIVALENT_TO, INSTANCE_OF, IS_A

_LINE = re.compile(r"^[ \t]*(?:\[(\w+)\].*|([^\s:!]+)[ \t]*:[ \t]*(.*))$", re.MULTILINE)
_TAG_ORDER = """
    id is_anonymous name namespace alt_id def comment subset synonym xref builtin instance_of is_a
    intersection_of union_of equivalent_to disjoint_from relationship property_value is_obsolete replaced_by
    consider created_by creation_date
""".split()  # noqa: SIM905
_TAG_RANKS = {tag: rank for rank, tag in enumerate(_TAG_ORDER)}
_DIRECT_TAGS = (IS_A, INSTANCE_OF, EQUIVALENT_TO)
_XREF, _EDITOR_NOTE = "oboInOwl:hasDbXref", "IAO:0000116"
_RELATION_TAGS = ("relationship", "property_value")
_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_CONDITIONAL = re.compile(r"\b(?:gci_relation|gci_filler)\s*=")
_EXISTENTIAL = re.compile(r'\b(?:all_some\s*=\s*"?true|(?:minC|c)ardinality\s*=\s*"?0*[1-9])')
_NOT_EXISTENTIAL = re.compile(r'\b(?:all_only\s*=\s*"?true|(?:minC|maxC|c)ardinality\s*=)')
_UNESCAPED = {"n": "\n", "t": "\t", "W": " "}
_CONTROL_CHARACTER = r"[\x00-\x08\x0b-\x1f]"
_CONTRIBUTOR_PROPERTIES = ("dcterms:contributor", "dc:contributor", "dcterms:creator", "dc:creator")
_DATE_PROPERTIES = ("dcterms:date", "dc:date", "dcterms:created")

_NewClause = tuple[str, str]
"""A tag and its value."""


class _Clause(NamedTuple):
    tag: str
    value: str
    start: int
    end: int

    @property
    def words(self) -> list[str]:
        """The words of the value that precede its qualifiers and its comment."""
        return re.split(r"[!{]", self.value, maxsplit=1)[0].split()


@dataclass
class _Stanza:
    type: str
    start: int
    clauses: list[_Clause] = field(default_factory=list)
    id: str = ""

    def get_clauses(self, tag: str) -> list[_Clause]:
        return [clause for clause in self.clauses if clause.tag == tag]


class OboEditor:
    """The `FileEditor` of OBO files."""

    def __init__(self, source: EditorInput) -> None:
        self._content, self._text = source.content, source.content.text
        self._header, *self._stanzas = _parse_stanzas(self._text)
        declarations = (clause.value.split() for clause in self._header.get_clauses("idspace"))
        self._idspaces = {words[0]: words[1] for words in declarations if len(words) > 1}
        names, relation_usage, self._term_tags = set[str](), Counter[tuple[str, str]](), Counter[str]()
        self._has_label_comments = False
        for stanza in self._stanzas:
            names.add(stanza.id)
            for clause in stanza.clauses:
                self._term_tags[clause.tag] += stanza.type == "Term"
                if clause.tag in _RELATION_TAGS and len(words := clause.words) > 1:
                    relation_usage[words[0], clause.tag] += 1
                    names.add(words[1])
                elif clause.tag in (*_DIRECT_TAGS, "alt_id", "xref"):
                    names.update(clause.words[:1])
                    self._has_label_comments |= clause.tag == IS_A and " ! " in clause.value
        self._has_label_comments |= not self._term_tags[IS_A]
        ids = source.map_entity_ids({self._expand_name(name) for name in names})
        self._id_by_name = {name: ids[self._expand_name(name)] for name in sorted(names)}
        self._name_by_id = {id: name for name, id in self._id_by_name.items()}
        self._name_by_id |= {self._id_by_name[stanza.id]: stanza.id for stanza in self._stanzas}
        self.ids = set(self._name_by_id)
        self._stanzas_by_id = defaultdict(list)
        for stanza in self._stanzas:
            self._stanzas_by_id[self._id_by_name[stanza.id]].append(stanza)

        typedefs = {stanza.id: stanza for stanza in self._stanzas if stanza.type == "Typedef"}
        iris = {name: self._expand_name(name) for name, _ in relation_usage}
        iris |= {name: _find_alias(stanza) or self._expand_name(name) for name, stanza in typedefs.items()}
        relations = source.map_relation_ids(set(iris.values()))
        self._relation_by_name = {name: relations[iri] for name, iri in iris.items()}
        usages = [
            *((name, "relationship") for name in typedefs),
            *sorted(relation_usage, key=relation_usage.__getitem__),
        ]
        self._usage_by_relation = {self._relation_by_name[name]: (name, tag) for name, tag in usages}
        """The most frequent name and tag of each relation."""
        self._relation_usage = relation_usage

    def check_term(self, term: PatchTerm) -> str | None:
        return self._check_text(term.label + (term.definition or "")) or self._check_id(term.id)

    def check_link(self, edit: LinkEdit) -> str | None:
        if edit.is_removal:
            return None if self.has_link(edit) else NOT_FOUND_REASON
        return self._check_id(edit.head) or self._check_id(edit.tail)

    def check_synonym(self, edit: SynonymEdit) -> str | None:
        if edit.is_removal:
            return None if any(self._iter_synonym_clauses(edit)) else NOT_FOUND_REASON
        return self._check_text(edit.text)

    def has_link(self, edit: LinkEdit) -> bool:
        return any(self._iter_link_clauses(edit))

    def build_edits(self, changes: FileChanges) -> list[TextEdit]:
        contents = changes.contents
        added: dict[str, list[_NewClause]] = defaultdict(list)
        removed: set[_Clause] = set()
        typedefs: dict[str, list[_NewClause]] = {}

        def format_qualifiers(provenance: Provenance) -> str:
            return _format_qualifiers(provenance) if changes.has_provenance else ""

        for term in contents.terms:
            added[term.id] += self._build_term_clauses(term, changes)
        for edit in contents.edits:
            if edit.is_removal:
                removed.update(self._iter_link_clauses(edit))
            else:
                qualifiers = format_qualifiers(edit.provenance)
                added[edit.head].append(self._build_link_clause(edit, qualifiers, contents, typedefs))
        for edit in changes.reciprocals:
            added[edit.head].append(self._build_link_clause(edit, "", contents, typedefs))
        for synonym in contents.synonyms:
            if synonym.is_removal:
                removed.update(self._iter_synonym_clauses(synonym))
            else:
                value = f"{_quote_text(synonym.text)} {synonym.scope.upper()} []"
                added[synonym.id].append(("synonym", value + format_qualifiers(synonym.provenance)))

        edits = [build_deletion(self._text, clause.start, clause.end) for clause in removed]
        new_stanzas: dict[str, dict[str, list[_NewClause]]] = {
            "Term": {},
            "Instance": {},
            "Typedef": typedefs,
        }
        for id, clauses in added.items():
            if id in self._stanzas_by_id:
                stanza = max(self._stanzas_by_id[id], key=lambda stanza: len(stanza.clauses))
                edits += (_insert_clause(stanza, clause) for clause in sorted(clauses, key=_get_sort_key))
            else:
                stanza_type = "Instance" if contents.term_kinds.get(id) is INDIVIDUAL else "Term"
                new_stanzas[stanza_type][self._format_id(id, contents)] = clauses
        for stanza_type, clauses_by_name in new_stanzas.items():
            edits += self._insert_stanzas(stanza_type, clauses_by_name)
        return edits

    def _check_text(self, text: str) -> str | None:
        if re.search(_CONTROL_CHARACTER, text):
            return "OBO cannot represent a control character in its text."
        return None if self._content.can_encode(text) else "The file's encoding lacks one of its characters."

    @staticmethod
    def _check_id(id: str) -> str | None:
        return f"OBO cannot represent the id {id!r}." if re.search(r'[\s!{}"\\]', id) else None

    def _iter_link_clauses(self, edit: LinkEdit) -> Iterator[_Clause]:
        """Yield the clauses that state the link of `edit`, other than those of a logical definition."""
        pairs = [
            (edit.head, edit.tail),
            *([(edit.tail, edit.head)] if edit.relation == EQUIVALENT_TO else []),
        ]
        for head, tail in pairs:
            for stanza in self._stanzas_by_id.get(head, ()):
                for clause in stanza.clauses:
                    if clause.tag in _RELATION_TAGS and len(words := clause.words) > 1:
                        relation, target = self._relation_by_name[words[0]], words[1]
                    elif clause.tag in (*_DIRECT_TAGS, "xref") and clause.words:
                        relation, target = _XREF if clause.tag == "xref" else clause.tag, clause.words[0]
                    else:
                        continue
                    if (relation, self._id_by_name[target]) == (edit.relation, tail) and _entails_link(
                        clause
                    ):
                        yield clause

    def _iter_synonym_clauses(self, edit: SynonymEdit) -> Iterator[_Clause]:
        for stanza in self._stanzas_by_id.get(edit.id, ()):
            for clause in stanza.clauses:
                pattern = rf"{_QUOTED}\s*(EXACT|BROAD|NARROW)?"
                if clause.tag.endswith("synonym") and (
                    match := re.match(pattern, clause.value, re.IGNORECASE)
                ):
                    scope = clause.tag.rpartition("_")[0] or (match[2] or "related").lower()
                    text = re.sub(r"\\(.)", lambda escape: _UNESCAPED.get(escape[1], escape[1]), match[1])
                    if (unicodedata.normalize("NFC", text.strip()), scope) == (edit.text, edit.scope):
                        yield clause

    def _build_term_clauses(self, term: PatchTerm, changes: FileChanges) -> Iterator[_NewClause]:
        yield "name", _escape_unquoted(term.label)
        for stanza in self._stanzas_by_id.get(changes.templates.get(term.id, ""), ())[:1]:
            yield from (clause[:2] for clause in stanza.get_clauses("namespace"))
        if term.definition:
            yield "def", f"{_quote_text(term.definition)} []"
        if not changes.has_provenance:
            return
        provenance, curators = term.provenance, list_curators(term.provenance)
        if not provenance.names and (
            name := self._find_preferred_property("created_by", _CONTRIBUTOR_PROPERTIES)
        ):
            yield from (("property_value", f"{name} {curator}") for curator in curators)
        else:
            yield "created_by", _escape_unquoted(", ".join(curators))
        if name := self._find_preferred_property("creation_date", _DATE_PROPERTIES):
            yield "property_value", f'{name} "{format_timestamp(provenance)}" xsd:dateTime'
        else:
            yield "creation_date", format_timestamp(provenance)
        if provenance.comment and term.definition:
            yield "comment", _escape_unquoted(provenance.comment)
        elif provenance.comment:  # The comment of a term without a definition would be read as one.
            yield "property_value", f"{_EDITOR_NOTE} {_quote_text(provenance.comment)} xsd:string"

    def _find_preferred_property(self, tag: str, properties: tuple[str, ...]) -> str | None:
        """Return the file's name of the one of `properties` that it uses more often than `tag`, if any."""
        usages = [self._usage_by_relation[id] for id in properties if id in self._usage_by_relation]
        usage = max(usages, key=self._relation_usage.__getitem__, default=None)
        return usage[0] if usage and self._relation_usage[usage] > self._term_tags[tag] else None

    def _build_link_clause(
        self, edit: LinkEdit, qualifiers: str, contents: PatchContents, typedefs: dict[str, list[_NewClause]]
    ) -> _NewClause:
        """Return the clause of `edit`. If the file lacks its relation, add a stanza to `typedefs`."""
        value = self._format_id(edit.tail, contents) + qualifiers
        if (
            self._has_label_comments
            and edit.tail in contents.labels
            and edit.axiom_type is not AxiomType.MAPPING
        ):
            comment = " ".join(contents.labels[edit.tail].split())
            value += f" ! {comment}" if self._content.can_encode(comment) else ""
        if edit.relation in _DIRECT_TAGS:
            return edit.relation, value
        if edit.relation == _XREF:
            return "xref", value
        if edit.relation in self._usage_by_relation:
            name, tag = self._usage_by_relation[edit.relation]
        elif edit.axiom_type in (AxiomType.MAPPING, AxiomType.PLAIN) and ":" in edit.relation:
            name, tag = self._compress_iri(edit.relation_iri), "property_value"
        else:
            name, tag = re.sub(r'[\s!{}"\\]', "_", edit.relation), "relationship"
            typedefs[name] = [("name", _escape_text(name.replace("_", " ")))] if ":" not in name else []
            if (curie := compress_obo_iri(edit.relation_iri)) and curie != name:
                typedefs[name].append(("xref", curie))
        return tag, f"{name} {value}"

    def _format_id(self, id: str, contents: PatchContents) -> str:
        """Return the name under which the file has `id`, or else one that expands to its IRI."""
        if id in self._name_by_id:
            return self._name_by_id[id]
        iri = contents.iri_resolver.get_entity_iri(id)
        name = self._compress_iri(iri)
        is_default_curie = iri in (expand_obo_id(id), mint_iri(id)) or (
            name == iri and expand_curie(id) == iri
        )
        return id if is_default_curie else name

    def _expand_name(self, name: str) -> str:
        prefix, _, local_id = name.partition(":")
        return self._idspaces[prefix] + local_id if local_id and prefix in self._idspaces else name

    def _compress_iri(self, iri: str) -> str:
        for prefix, namespace in sorted(self._idspaces.items(), key=lambda item: -len(item[1])):
            if iri.startswith(namespace) and namespace != OBO:
                return f"{prefix}:{iri.removeprefix(namespace)}"
        return iri

    def _insert_stanzas(
        self, stanza_type: str, clauses_by_name: dict[str, list[_NewClause]]
    ) -> Iterator[TextEdit]:
        stanzas = [stanza for stanza in self._stanzas if stanza.type == stanza_type]
        predecessors = find_predecessors([stanza.id for stanza in stanzas], clauses_by_name)
        for name, clauses in sorted(clauses_by_name.items()):
            lines = (f"{tag}: {value}" for tag, value in sorted([("id", name), *clauses], key=_get_sort_key))
            text = "\n".join([f"[{stanza_type}]", *lines])
            if stanzas and predecessors[name] < 0:
                yield TextEdit.from_insertion(stanzas[0].start, f"{text}\n\n")
            else:
                previous = stanzas[predecessors[name]] if stanzas else [self._header, *self._stanzas][-1]
                yield TextEdit.from_insertion(previous.clauses[-1].end, f"\n\n{text}")


def _parse_stanzas(text: str) -> list[_Stanza]:
    """Return the header of `text` as a stanza, followed by its stanzas."""
    stanzas = [_Stanza("", 0)]
    for match in _LINE.finditer(text):
        if match[1]:
            stanzas.append(_Stanza(match[1], match.start()))
        else:
            stanzas[-1].clauses.append(clause := _Clause(match[2], match[3], *match.span()))
            if clause.tag == "id":
                stanzas[-1].id = "".join(clause.words[:1])
    return stanzas


def _find_alias(typedef: _Stanza) -> str | None:
    """Return the xref that identifies a `typedef` without a prefix, as in the OBO-to-OWL mapping."""
    xrefs = [word for clause in typedef.get_clauses("xref") for word in clause.words[:1]]
    aliases = [xref for xref in xrefs if ":" not in typedef.id and re.fullmatch(r"\w+:\d+", xref)]
    return max(aliases, key=lambda xref: (xref.startswith(("BFO:", "RO:")), xref), default=None)


def _entails_link(clause: _Clause) -> bool:
    """Return whether the qualifiers of `clause` leave it an unconditional, existential link."""
    value = re.sub(_QUOTED, lambda match: match[0] if match[1].isalnum() else '""', clause.value).partition(
        "!"
    )[0]
    return not _CONDITIONAL.search(value) and bool(
        _EXISTENTIAL.search(value) or not _NOT_EXISTENTIAL.search(value)
    )


def _get_sort_key(clause: _NewClause | _Clause) -> tuple[int, str]:
    return _TAG_RANKS.get(clause[0], len(_TAG_RANKS)), clause[1].lower()


def _insert_clause(stanza: _Stanza, clause: _NewClause) -> TextEdit:
    """Insert `clause` in order among those with its tag, or else after the last tag that ranks before it."""
    key = _get_sort_key(clause)
    if siblings := stanza.get_clauses(clause[0]):
        following = next((other for other in siblings if _get_sort_key(other) > key), None)
        offset = following.start - 1 if following else siblings[-1].end
    else:
        offset = max(other.end for other in stanza.clauses if _get_sort_key(other) < key)
    return TextEdit.from_insertion(offset, f"\n{clause[0]}: {clause[1]}")


def _escape_text(text: str) -> str:
    text = re.sub(_CONTROL_CHARACTER, " ", text)
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")


def _escape_unquoted(text: str) -> str:
    """Also escape the characters that would start a comment or qualifiers."""
    return re.sub(r"[!{}]", r"\\\g<0>", _escape_text(text))


def _quote_text(text: str) -> str:
    return '"' + _escape_text(text).replace('"', '\\"') + '"'


def _format_qualifiers(provenance: Provenance) -> str:
    """Return `provenance` as trailing qualifiers, whose names need no `idspace`."""
    qualifiers = [
        ("comment", provenance.comment),
        *(("created_by", curator) for curator in list_curators(provenance)),
        ("creation_date", format_timestamp(provenance)),
        ("source", provenance.model and f"kgbf2:{provenance.model}"),
    ]
    return " {" + ", ".join(f"{name}={_quote_text(value)}" for name, value in qualifiers if value) + "}"
