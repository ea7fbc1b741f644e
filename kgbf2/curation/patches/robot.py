"""Writes a ROBOT template: a header row, a directive row, and one row per declaration and change."""

import re

from kgbf2.curation.patches.contents import (
    CLASS,
    COMMENT,
    CONTRIBUTOR,
    CONTRIBUTOR_NAME,
    DATE,
    INDIVIDUAL,
    SOURCE,
    AxiomType,
    LinkEdit,
    PatchContents,
    PatchTerm,
    PatchWriter,
    Provenance,
    SynonymEdit,
    TermKind,
    reject_mappings_and_removals,
    reject_removals,
)
from kgbf2.graph.curies import OBO_PREFIXES, compress_obo_iri

_TemplateColumn = tuple[str, str]
"""A header and a ROBOT directive."""
_TemplateRow = dict[_TemplateColumn, str]

_ID_COLUMN = ("ID", "ID")
_TYPE_COLUMN = ("Type", "TYPE")
_SUMMARY_COLUMN = ("Change", "")
_PROVENANCE_COLUMNS = {
    CONTRIBUTOR: ("ORCID", f"AI {CONTRIBUTOR} SPLIT=|"),
    CONTRIBUTOR_NAME: ("curator", f"A {CONTRIBUTOR_NAME} SPLIT=|"),
    DATE: ("date", f"AT {DATE}^^xsd:dateTime"),
    SOURCE: ("model", f"A {SOURCE}"),
    COMMENT: ("comment", f"A {COMMENT}"),
}


def _serialize_template(contents: PatchContents) -> str:
    rows = [
        *_build_declaration_rows(contents),
        *(_build_term_row(contents, term) for term in contents.terms),
        *(_build_link_row(contents, edit) for edit in contents.edits),
        *(_build_synonym_row(contents, synonym) for synonym in contents.synonyms),
    ]
    # A link's provenance columns must directly follow its column, so keep the order of first appearance.
    all_columns = dict.fromkeys(
        [_ID_COLUMN, _TYPE_COLUMN, _SUMMARY_COLUMN, *(column for row in rows for column in row)]
    )
    nonempty_columns = {column for row in rows for column, value in row.items() if value}
    columns = [column for column in all_columns if column in nonempty_columns or column == _ID_COLUMN]
    headers, directives = zip(*columns, strict=True)
    table = [headers, directives, *([row.get(column, "") for column in columns] for row in rows)]
    return "".join("\t".join(map(_escape_cell, cells)) + "\n" for cells in table)


def _build_declaration_rows(contents: PatchContents) -> list[_TemplateRow]:
    """Declare the entities that ROBOT cannot type itself.

    It resolves a quoted name only if it is declared, and treats an undeclared property as a data property.
    """
    restrictions = [edit for edit in contents.edits if edit.axiom_type is AxiomType.RESTRICTION]
    assertions = [edit for edit in contents.edits if edit.axiom_type is AxiomType.ASSERTION]
    types = {_format_iri(edit.relation_iri): "owl:ObjectProperty" for edit in restrictions + assertions}
    types |= {_format_entity(contents, edit.tail): "owl:NamedIndividual" for edit in assertions}
    for edit in restrictions:
        tail = _format_entity(contents, edit.tail)
        if not _is_class(contents, edit.tail):
            types[tail] = "owl:NamedIndividual"
        elif not _has_obo_prefix(tail):
            types[tail] = "owl:Class"
    return [{_ID_COLUMN: name, _TYPE_COLUMN: owl_type} for name, owl_type in types.items()]


def _build_term_row(contents: PatchContents, term: PatchTerm) -> _TemplateRow:
    kind = term.kind
    header_prefix = "" if kind.label_property == CLASS.label_property else "SKOS "
    return {
        **_build_subject_cells(contents, term.id, kind),
        _SUMMARY_COLUMN: "new term",
        (f"{header_prefix}Label", _format_text_directive(contents, kind.label_property)): term.label,
        (
            f"{header_prefix}Definition",
            _format_text_directive(contents, kind.definition_property),
        ): term.definition or "",
        **_build_provenance_cells(term.provenance, "Term", directive_prefix=""),
    }


def _build_synonym_row(contents: PatchContents, synonym: SynonymEdit) -> _TemplateRow:
    header = synonym.property_iri.rpartition("#")[2]
    return {
        **_build_subject_cells(contents, synonym.id, synonym.kind),
        _SUMMARY_COLUMN: f"new synonym of {contents.labels.get(synonym.id, synonym.id)}",
        (header, _format_text_directive(contents, synonym.property_iri)): synonym.text,
        **_build_provenance_cells(synonym.provenance, header, directive_prefix=">"),
    }


def _format_text_directive(contents: PatchContents, property_iri: str) -> str:
    return f"AL {property_iri}@{contents.language}" if contents.language else f"A {property_iri}"


def _build_link_row(contents: PatchContents, edit: LinkEdit) -> _TemplateRow:
    relation, tail = _format_iri(edit.relation_iri), _format_entity(contents, edit.tail)
    is_class_tail = _is_class(contents, edit.tail)
    directive = {
        AxiomType.SUBCLASS: "SC %",
        AxiomType.RESTRICTION: f"SC '{relation}' {'some' if is_class_tail else 'value'} %",
        AxiomType.EQUIVALENCE: "EC %",
        AxiomType.MEMBERSHIP: "TI %",
        AxiomType.ASSERTION: f"I {relation}",
        AxiomType.PLAIN: f"AI {relation}",
    }[edit.axiom_type]
    if edit.axiom_type is AxiomType.RESTRICTION and not _has_obo_prefix(tail):
        tail = f"'{tail}'"
    header = f"{edit.relation} ({edit.axiom_type.name.lower()}{'' if is_class_tail else ', individual'})"
    head_label, tail_label = (contents.labels.get(id, id) for id in (edit.head, edit.tail))
    default_kind = INDIVIDUAL if edit.axiom_type in (AxiomType.MEMBERSHIP, AxiomType.ASSERTION) else CLASS
    return {
        **_build_subject_cells(contents, edit.head, contents.term_kinds.get(edit.head, default_kind)),
        _SUMMARY_COLUMN: f"{head_label} {edit.relation} {tail_label}",
        (header, directive): tail,
        **_build_provenance_cells(edit.provenance, header, directive_prefix=">"),
    }


def _build_subject_cells(contents: PatchContents, id: str, kind: TermKind) -> _TemplateRow:
    owl_type = kind.type_iri.replace("http://www.w3.org/2002/07/owl#", "owl:")
    return {_ID_COLUMN: _format_entity(contents, id), _TYPE_COLUMN: owl_type}


def _build_provenance_cells(
    provenance: Provenance, header_prefix: str, directive_prefix: str
) -> _TemplateRow:
    """Return annotation cells. With `directive_prefix=">"`, they annotate the axiom to their left."""
    annotations = provenance.to_annotations()
    return {
        (f"{header_prefix}: {header}", directive_prefix + directive): "|".join(annotations[property_iri])
        for property_iri, (header, directive) in _PROVENANCE_COLUMNS.items()
    }


def _is_class(contents: PatchContents, id: str) -> bool:
    return contents.term_kinds.get(id, CLASS) is CLASS


def _format_entity(contents: PatchContents, id: str) -> str:
    iri = contents.iri_resolver.get_entity_iri(id)
    return id if _format_iri(iri) == id else iri


def _format_iri(iri: str) -> str:
    """Return a CURIE if its prefix is built into ROBOT, and otherwise `iri`."""
    curie = compress_obo_iri(iri)
    return curie if curie and _has_obo_prefix(curie) else iri


def _has_obo_prefix(name: str) -> bool:
    return name.partition(":")[0] in OBO_PREFIXES


def _escape_cell(text: str) -> str:
    r"""Escape `text` as a TSV cell. A leading backslash disables a spreadsheet formula, and ROBOT drops it.

    >>> print(_escape_cell("-1 frameshift"), _escape_cell("frameshift"))
    "\-1 frameshift" frameshift
    """
    text = text.replace("\\", "\\\\")
    if re.match(r"\s*[-+=@]", text):
        text = "\\" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[\t\n\r"\\]', text) else text


ROBOT = PatchWriter(_serialize_template, reject_mappings_and_removals, check_synonym=reject_removals)
