"""Compares the graph of an edited file with the graph that the changes should give."""

from collections.abc import Iterable, Iterator

import polars as pl

from kgbf2.curation.editing.selection import ChangeKey, get_change_key
from kgbf2.curation.editing.syntaxes.editor import FileChanges
from kgbf2.curation.patches.contents import AxiomType, LinkEdit, Triple
from kgbf2.graph.normalization import normalize_provisional_label
from kgbf2.graph.schema import CITED_LABEL_RANK, TRIPLE
from kgbf2.graph.source_graph import SourceGraph

_NOT_READ_BACK_REASON = "The edited file would not be read back with this change. Make it manually."
_XREF_RELATIONS = ("skos:exactMatch", "skos:closeMatch", "oboInOwl:hasDbXref")
_UNCHANGED_COLUMNS = ("label", "description", "replaced_by")


def find_failed_changes(result: SourceGraph, changes: FileChanges) -> dict[ChangeKey, str]:
    """Return a reason for each of `changes` that `result`, the graph of the edited file, does not reflect."""
    contents, failed = changes.contents, list[ChangeKey]()
    additions = [edit for edit in contents.edits if not edit.is_removal]
    ids = [
        *(edit.head for edit in additions),
        *(term.id for term in contents.terms),
        *(synonym.id for synonym in contents.synonyms),
    ]
    entities = {
        row["id"]: row for row in result.entities.filter(pl.col("id").is_in(ids)).iter_rows(named=True)
    }
    for edit, is_fact in zip(additions, result.contains_triples(_select_triples(additions)), strict=True):
        # An ontology's mappings are read as cross-references or, if they are not exact or close, not at all.
        is_mapping = (
            edit.axiom_type is AxiomType.MAPPING
            and edit.head in entities
            and (edit.relation not in _XREF_RELATIONS or edit.tail in entities[edit.head]["xrefs"])
        )
        if not (is_fact or is_mapping):
            failed.append(get_change_key(edit))

    removals = [edit for edit in contents.edits if edit.is_removal]
    remaining = result.facts.join(_select_triples(removals), TRIPLE, "semi").select(*TRIPLE, "axiom")
    axioms = {row[:3]: row[3] for row in remaining.iter_rows()}
    for edit in removals:
        # A logical definition may repeat a link that was also asserted. The selection warns of that.
        axiom = axioms.get((edit.head, edit.relation, edit.tail))
        if axiom and (axiom != "equivalence" or edit.axiom_type is AxiomType.EQUIVALENCE):
            failed.append(get_change_key(edit))

    for term in contents.terms:
        row = entities.get(term.id)
        has_label = row and normalize_provisional_label(
            row["label"] or term.id
        ) == normalize_provisional_label(term.label)
        if not (row and has_label) or row["description"] not in (None, (term.definition or "").strip()):
            failed.append(get_change_key(term))
    for synonym in contents.synonyms:
        synonyms = entities[synonym.id]["synonyms"] if synonym.id in entities else []
        if ({"text": synonym.text, "scope": synonym.scope} in synonyms) == synonym.is_removal:
            failed.append(get_change_key(synonym))
    return dict.fromkeys(failed, _NOT_READ_BACK_REASON)


def iter_side_effects(original: SourceGraph, result: SourceGraph, changes: FileChanges) -> Iterator[str]:
    """Describe each difference between the graphs `original` and `result` that is not among `changes`."""
    contents = changes.contents
    removed = _select_triples(edit for edit in contents.edits if edit.is_removal)
    added = _select_triples([*(edit for edit in contents.edits if not edit.is_removal), *changes.reciprocals])
    old_facts, new_facts = original.facts.select(TRIPLE), result.facts.select(TRIPLE)
    # With `keep_provenance`, the contributor of a new term is a fact.
    is_new_term = pl.col("head").is_in([term.id for term in contents.terms])
    new_facts = new_facts.remove(is_new_term, pl.col("tail").str.starts_with("https://orcid.org/"))
    for verb, facts, known in (
        ("lose", old_facts, pl.concat([new_facts, removed])),
        ("gain", new_facts, pl.concat([old_facts, result.expand_equivalent_triples(added)])),
    ):
        yield from (
            f"{verb} the link {' '.join(row)}" for row in facts.join(known, TRIPLE, "anti").iter_rows()
        )
    if result.entities.is_empty():
        yield "be empty"
    if not original.disjoint.equals(result.disjoint):
        yield "have other disjointness axioms"

    old, new = original.entities, result.entities
    is_defined = pl.col("rank") < CITED_LABEL_RANK
    lost = old.filter(is_defined, pl.col("label").is_not_null()).join(new, "id", "anti")
    yield from (f"lose the term {id}" for id in lost["id"])
    pairs = old.filter(is_defined).join(new, "id", suffix="_new")
    for column in _UNCHANGED_COLUMNS:
        ids = pairs.filter(pl.col(column).ne_missing(pl.col(f"{column}_new")))["id"]
        yield from (f"have another {column} for {id}" for id in ids)
    edited_synonyms = {(synonym.id, synonym.text, synonym.scope) for synonym in contents.synonyms}
    changed = pairs.filter(pl.col("synonyms").ne_missing(pl.col("synonyms_new"))).select(
        "id", "synonyms", "synonyms_new"
    )
    for id, *versions in changed.iter_rows():
        before, after = ({(id, item["text"], item["scope"]) for item in synonyms} for synonyms in versions)
        if (before ^ after) - edited_synonyms:
            yield f"have other synonyms for {id}"


def build_triples(triples: Iterable[Triple]) -> pl.DataFrame:
    return pl.DataFrame(list(triples), dict.fromkeys(TRIPLE, pl.String), orient="row")


def _select_triples(edits: Iterable[LinkEdit]) -> pl.DataFrame:
    return build_triples((edit.head, edit.relation, edit.tail) for edit in edits)
