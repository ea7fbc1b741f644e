"""Writes the patch formats that edit no ontology: an SSSOM mapping set, and a CSV table of all changes."""

import json
import re
import uuid
from io import BytesIO

import polars as pl

from kgbf2.curation.decisions.sheet import write_csv
from kgbf2.curation.patches.contents import AxiomType, LinkEdit, PatchContents, PatchWriter, Provenance
from kgbf2.curation.patches.justifications import MANUAL_CURATION, get_justification
from kgbf2.curation.patches.ontologies import get_namespace
from kgbf2.graph.curies import MINTED_IRI_PREFIX, NAMESPACES, compress_obo_iri
from kgbf2.graph.schema import IS_A

_EQUIVALENCE_PREDICATES = {"equivalent_to": "owl:equivalentClass", "same_as": "owl:sameAs"}
_HIERARCHY_PREDICATES = {
    IS_A: "rdfs:subClassOf",
    "broader": "skos:broadMatch",
    "narrower": "skos:narrowMatch",
}
"""These relations are mappings only between terms of different namespaces."""
_REQUIRED_PREFIXES = {
    "orcid": "https://orcid.org/",
    "semapv": "https://w3id.org/semapv/vocab/",
    **{prefix: NAMESPACES[prefix][0] for prefix in ("owl", "rdfs", "skos", "oboInOwl")},
}
_SSSOM_COLUMNS = """
    subject_id subject_label predicate_id predicate_modifier object_id object_label mapping_justification
    confidence author_id author_label mapping_tool mapping_date comment
"""
_LINE_BREAK_PATTERN = r"[\x00-\x1f\x85\u2028\u2029]+"
_CSV_COLUMNS = "action head head_label relation tail tail_label definition curator time model comment"


def _serialize_sssom(contents: PatchContents) -> str:
    curie_map = dict(_REQUIRED_PREFIXES)
    lines = ["\t".join(_SSSOM_COLUMNS.split())]

    def register_curie(id: str) -> str:
        iri = contents.iri_resolver.get_relation_iri(id)  # A mapping may join two properties.
        return _register_curie(id if iri == contents.iri_resolver.get_entity_iri(id) else iri, iri, curie_map)

    for edit in contents.edits:
        provenance = edit.provenance
        cells = (
            register_curie(edit.head),
            _format_sssom_label(contents.labels.get(edit.head)),
            get_mapping_predicate(edit),
            "Not" if edit.is_removal else "",
            register_curie(edit.tail),
            _format_sssom_label(contents.labels.get(edit.tail)),
            MANUAL_CURATION if provenance.curators else get_justification(provenance.model),
            provenance.format_confidence(),
            "|".join(f"orcid:{orcid}" for orcid in provenance.orcids),
            _escape_sssom_cell("|".join(provenance.names)),
            _escape_sssom_cell(provenance.model and f"kgbf2 ({provenance.model})"),
            provenance.time[:10],
            _escape_sssom_cell(provenance.comment),
        )
        lines.append("\t".join(cells))
    metadata = [
        "curie_map:",
        *(f"  {prefix}: {json.dumps(iri, ensure_ascii=False)}" for prefix, iri in sorted(curie_map.items())),
        f"mapping_set_id: {uuid.uuid5(uuid.NAMESPACE_URL, ''.join(lines)).urn}",
        "license: https://w3id.org/sssom/license/unspecified",
    ]
    return "".join(f"# {line}\n" for line in metadata) + "".join(f"{line}\n" for line in lines)


def get_mapping_predicate(edit: LinkEdit) -> str:
    """Return the CURIE that a mapping set uses for the relation of `edit`."""
    return (_EQUIVALENCE_PREDICATES | _HIERARCHY_PREDICATES).get(edit.relation, edit.relation)


def _check_sssom_edit(edit: LinkEdit) -> str | None:
    is_mapping = (
        edit.axiom_type is AxiomType.MAPPING
        or edit.relation in _EQUIVALENCE_PREDICATES
        or (edit.relation in _HIERARCHY_PREDICATES and get_namespace(edit.head) != get_namespace(edit.tail))
    )
    return None if is_mapping else "It is not a mapping. Export it as kgcl or csv."


def _register_curie(id: str, iri: str, curie_map: dict[str, str]) -> str:
    """Return a CURIE for `iri`, and add its prefix to `curie_map`.

    SSSOM allows no full IRIs, so a namespace without a prefix gets a generated one.
    """
    obo_curie = compress_obo_iri(iri) if iri == id else None
    prefix, _, local_id = (obo_curie or id).partition(":")
    if iri.startswith(MINTED_IRI_PREFIX):
        prefix, local_id = "kgbf2", iri.removeprefix(MINTED_IRI_PREFIX)
    elif iri == id and not obo_curie:
        prefix, local_id = f"ns{len(curie_map)}", re.split(r"[/#:](?=.)", iri)[-1]
    namespace = iri.removesuffix(local_id)
    prefix = next((registered for registered in curie_map if curie_map[registered] == namespace), prefix)
    curie_map[prefix] = namespace
    return f"{prefix}:{local_id}"


def _format_sssom_label(label: str | None) -> str:
    """Return the cell of `label`, which is optional, and is empty if one line cannot hold it."""
    return "" if re.search(_LINE_BREAK_PATTERN, label or "") else _escape_sssom_cell(label)


def _escape_sssom_cell(text: str | None) -> str:
    """Escape `text` as a single-line TSV cell. A leading space disables a spreadsheet formula."""
    text = re.sub(_LINE_BREAK_PATTERN, " ", text or "").strip()
    if text.startswith(("=", "+", "-", "@")):
        text = " " + text
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _serialize_csv(contents: PatchContents) -> str:
    rows: list[tuple[str | None, ...]] = []
    for term in contents.terms:
        provenance_cells = _format_provenance(term.provenance)
        rows.append(("create", term.id, term.label, None, None, None, term.definition, *provenance_cells))
    for edit in contents.edits:
        action = "remove" if edit.is_removal else "add"
        head_label, tail_label = contents.labels.get(edit.head), contents.labels.get(edit.tail)
        link_cells = edit.head, head_label, edit.relation, edit.tail, tail_label
        rows.append((action, *link_cells, None, *_format_provenance(edit.provenance)))
    for synonym in contents.synonyms:
        action = "remove" if synonym.is_removal else "add"
        link_cells = synonym.text, synonym.text, synonym.relation, synonym.id, contents.labels.get(synonym.id)
        rows.append((action, *link_cells, None, *_format_provenance(synonym.provenance)))
    table = pl.DataFrame(rows, dict.fromkeys(_CSV_COLUMNS.split(), pl.String), orient="row")
    buffer = BytesIO()
    write_csv(table, buffer, id_columns=("head", "tail"))
    return buffer.getvalue().decode()


def _format_provenance(provenance: Provenance) -> tuple[str, str, str | None, str | None]:
    return "; ".join(provenance.curators), provenance.time, provenance.model, provenance.comment


SSSOM = PatchWriter(
    _serialize_sssom,
    _check_sssom_edit,
    edits_ontology=False,
    creates_terms=False,
    check_synonym=lambda synonym: "It is a synonym. Export it as kgcl or csv.",
)
CSV = PatchWriter(_serialize_csv, lambda edit: None, edits_ontology=False)
