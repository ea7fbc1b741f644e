"""Findings about terms: duplicates, orphans and deleted terms."""

import polars as pl

from kgbf2.curation.audit.duplicates import find_duplicate_terms
from kgbf2.curation.check.change import Change, Version, build_findings
from kgbf2.curation.check.records import ERROR, WARNING
from kgbf2.graph.schema import EQUIVALENT_TO, HIERARCHY_RELATIONS

_ID, _HEAD, _TAIL, _RELATION = map(pl.col, ("id", "head", "tail", "relation"))
_PAIR = ("head", "tail")
_MAX_HOMONYM_FRACTION = 0.01
"""An ontology whose base version repeats more of its labels than this allows homonyms, as WordNet does."""
_MIN_HOMONYM_COUNT = 10
_MIN_PARENT_FRACTION = 0.5
"""A new term needs a parent only if this fraction of the ontology's terms has one."""
_MAX_LISTED_TERMS = 3


def find_duplicates(change: Change) -> pl.DataFrame:
    """Return the new pairs of terms with one label, the ids with two labels, and the likely duplicates."""
    base_homonyms, homonyms = _list_homonyms(change, change.base), _list_homonyms(change, change.new)
    term_count = len(change.base.terms.filter(change.is_local("id"), "is_defined"))
    if len(base_homonyms) > max(_MAX_HOMONYM_FRACTION * term_count, _MIN_HOMONYM_COUNT):
        homonyms = homonyms.clear()
    # The term that had the label in the base version is the tail, so that the head is the one to rename.
    had_label = pl.struct("id", "label").is_in(
        change.base.terms.select(pl.struct("id", "label")).to_series().implode()
    )
    homonyms = homonyms.with_columns(had_label=had_label).sort(~pl.col("had_label"), "id")
    identical = homonyms.select("had_label", head=_ID, tail=_ID.first().over("label"))
    identical = identical.filter(~pl.col("had_label"), _HEAD != _TAIL)

    findings = [
        _find_shared_ids(change),
        build_findings(identical, "duplicate", ERROR, "They have the same label."),
    ]
    if len(edited_ids := _list_edited_ids(change)):
        same_label = homonyms.select("label", head=_ID).join(homonyms.select("label", tail=_ID), "label")
        likely = find_duplicate_terms(change.new.graph).join(same_label, _PAIR, "anti")
        is_edited = pl.any_horizontal(pl.col(_PAIR).is_in(edited_ids.implode()))
        likely = likely.filter(change.is_local("head"), change.is_local("tail"), is_edited)
        if likely.select(
            pl.all_horizontal(pl.col(_PAIR).is_in(change.base.active_ids.implode())).any()
        ).item():
            likely = likely.join(find_duplicate_terms(change.base.graph), _PAIR, "anti")
        likely = likely.sort("score", *_PAIR, descending=[True, False, False]).drop("relation")
        findings.append(build_findings(likely, "duplicate", WARNING, pl.col("reason")))
    return pl.concat(findings)


def find_orphans(change: Change) -> pl.DataFrame:
    """Return the terms that lost their last parent, and the ontology's new terms that have none."""
    base, new = change.base, change.new
    base_child_ids, links = _list_child_ids(base), new.links.filter(_HEAD != _TAIL)
    had_parent = _ID.is_in(base_child_ids.implode())
    base_terms = base.terms.filter(change.is_local("id"), ~pl.col("obsolete"))
    needs_parent = len(base_terms.filter(had_parent)) >= max(_MIN_PARENT_FRACTION * len(base_terms), 1)
    is_new = ~_ID.is_in(base.active_ids.implode()) & change.is_local("id") & needs_parent
    terms = new.terms.filter(
        ~pl.col("obsolete"),
        ~_ID.is_in(_list_child_ids(new).implode()),
        ~_ID.is_in(list(new.release.report.root_ids)),
        had_parent | is_new,
    )
    if change.main_namespace is not None and base.terms["is_defined"].any():
        terms = terms.filter(pl.col("is_defined") | _ID.is_in(links["head"].implode()))
    old_parents = (
        base.links.filter(_RELATION.is_in(HIERARCHY_RELATIONS), _HEAD.is_in(terms["id"].implode()))
        .with_columns(parents=change.describe_term("tail"))
        .group_by("head")
        .agg(pl.col("parents").head(_MAX_LISTED_TERMS).str.join(", "))
    )
    terms = terms.with_columns(head=_ID).join(old_parents, "head", "left", maintain_order="left")
    is_new_root = ~had_parent & _ID.is_in(
        links.filter(_RELATION.is_in(HIERARCHY_RELATIONS))["tail"].implode()
    )
    is_part = _ID.is_in(links.filter(relation="part_of")["head"].implode())
    is_error = change.is_local("id") & ~is_new_root & ~(is_part & _has_terms_placed_by_parthood(change))
    if change.has_unread_imports:  # A component, such as one generated from patterns, may place a new term.
        is_error &= had_parent
    reason = (
        pl.when(had_parent)
        .then("It has no parent any more." + pl.format(" It was below {}.", "parents").fill_null(""))
        .when(is_new_root)
        .then(pl.lit("This new term has children but no parent, so it is a new root."))
        .otherwise(pl.lit("This new term has no parent."))
    )
    return build_findings(
        terms, "orphan", pl.when(is_error).then(pl.lit(ERROR)).otherwise(pl.lit(WARNING)), reason
    )


def find_deleted_terms(change: Change) -> pl.DataFrame:
    """Return the ontology's own terms that are gone, and were neither made obsolete nor merged."""
    terms = change.base.terms.filter(change.is_local("id"), "is_defined", ~pl.col("obsolete"))
    terms = terms.join(change.new.terms, "id", "anti", maintain_order="left")
    if change.main_namespace is None:
        terms = terms.clear()
    elif len(terms):
        terms = terms.remove(_ID.is_in(list(change.new.graph.id_mapping.replacements)))
    reason = "It was deleted. Make it obsolete instead, so that its id keeps its meaning."
    return build_findings(terms.select(head=_ID), "deleted", WARNING, reason)


def _list_homonyms(change: Change, version: Version) -> pl.DataFrame:
    """Return `id` and `label` for the ontology's own active terms whose label is not unique."""
    terms = version.terms.filter(change.is_local("id"), "is_defined", ~pl.col("obsolete"))
    return terms.filter(pl.col("label").is_duplicated()).select("id", "label")


def _list_edited_ids(change: Change) -> pl.Series:
    """Return the terms that are new or active again, or whose label, definition or synonyms changed."""
    columns = ("id", "label", "description", "synonyms", "obsolete")
    base_hashes, hashes = (
        version.graph.entities.select(columns).hash_rows() for version in (change.base, change.new)
    )
    return change.new.graph.entities["id"].filter(~hashes.is_in(base_hashes.implode()))


def _find_shared_ids(change: Change) -> pl.DataFrame:
    """Return the ids that now have several labels, which happens when two branches mint the same id."""
    base_labels, labels = (version.release.report.conflicting_labels for version in (change.base, change.new))
    rows = pl.DataFrame(
        [(id, ", ".join(map(repr, texts))) for id, texts in sorted(labels.items()) if id not in base_labels],
        {"head": pl.String, "labels": pl.String},
        orient="row",
    )
    is_usual = len(base_labels) > max(_MAX_HOMONYM_FRACTION * len(change.base.terms), _MIN_HOMONYM_COUNT)
    reason = pl.format("This id has several labels: {}. Two terms may have been given one id.", "labels")
    return build_findings(
        rows.filter(change.is_local("head")), "duplicate", WARNING if is_usual else ERROR, reason
    )


def _list_child_ids(version: Version) -> pl.Series:
    """Return the entities that have a parent, or an equivalent class that can stand in for one."""
    links = version.links.filter(_HEAD != _TAIL)
    equivalences = links.filter(relation=EQUIVALENT_TO)
    children = links.filter(_RELATION.is_in(HIERARCHY_RELATIONS))["head"]
    return pl.concat([children, equivalences["head"], equivalences["tail"]]).unique()


def _has_terms_placed_by_parthood(change: Change) -> bool:
    """Return whether the base version has terms with a `part_of` but no parent, as anatomies often do."""
    parts = change.base.links.filter(change.is_local("head"), relation="part_of")
    return len(parts.remove(_HEAD.is_in(_list_child_ids(change.base).implode()))) > 0
