"""Findings about links: cycles, redundant links, and links that SKOS forbids or that have a retired end."""

from collections.abc import Callable

import polars as pl

from kgbf2.curation.audit.structure import StructureAnalyzer
from kgbf2.curation.check.change import Change, Version, build_findings
from kgbf2.curation.check.records import ERROR, WARNING
from kgbf2.graph.el_ontology import collect_axioms
from kgbf2.graph.schema import EQUIVALENT_TO, IS_A, TRIPLE

_HEAD, _TAIL, _REASON = map(pl.col, ("head", "tail", "reason"))
_MIN_DEFINED_FRACTION = 0.9
"""A file is expected to define every term of its namespace if it labels this fraction of them."""


def find_cycles(change: Change) -> pl.DataFrame:
    """Return each added link that is on a cycle, or else the links that became part of one."""
    links = _find_new_rows(change, StructureAnalyzer.find_cycle_links)
    equivalences = change.added_links.filter(relation=EQUIVALENT_TO)
    equated_ids = pl.concat([equivalences["head"], equivalences["tail"]]).implode()
    causes = links.filter(change.is_added(links) | links["head"].is_in(equated_ids))
    # A cycle through a chain of new terms is reported once, at the link from an old term into that chain.
    from_old_terms = causes.remove(_HEAD.is_in(change.added_ids.implode()))
    inner_ids = from_old_terms["tail"].filter(from_old_terms["tail"].is_in(change.added_ids.implode()))
    while len(inner_links := causes.filter(_HEAD.is_in(inner_ids.implode()))):
        causes = causes.join(inner_links, TRIPLE, "anti", maintain_order="left")
        inner_ids = inner_links["tail"].filter(inner_links["tail"].is_in(change.added_ids.implode()))
    base_self_links = _list_self_links(change.base)
    self_links = _list_self_links(change.new).join(base_self_links, "head", "anti")
    if 2 * len(base_self_links) > len(
        change.base.active_ids
    ):  # The file spells out that `is_a` is reflexive.
        self_links = self_links.clear()
    return pl.concat(
        [
            build_findings(causes if len(causes) else links, "cycle", ERROR, _REASON),
            build_findings(self_links, "cycle", ERROR, "It links a term to itself."),
        ]
    )


def find_redundant_links(change: Change) -> pl.DataFrame:
    """Return the ontology's own links that the other links entail only now, the added ones first."""
    reasoner, links = change.new.structure.reasoner, change.new.links.filter(change.is_local("head"))
    triples, added = map(reasoner.vocabulary.encode_triples, (links, change.added_links))
    links = change.new.structure.find_redundant_links(links.filter(reasoner.may_follow_from(triples, added)))
    if len(old_links := links.filter(~change.is_added(links))):
        links = change.subtract_links(links, change.base.structure.find_redundant_links(old_links))
    links = links.with_columns(is_added=change.is_added(links)).sort(~pl.col("is_added"), *TRIPLE)
    reason = pl.when("is_added").then(_REASON).otherwise(_REASON.str.replace("^It ", "This old link now "))
    return build_findings(links, "redundant", WARNING, reason)


def find_related_ancestors(change: Change) -> pl.DataFrame:
    """Return the `related` links that now join a concept to its ancestor."""
    links = _find_new_rows(change, StructureAnalyzer.find_related_ancestor_links)
    reason = "One is an ancestor of the other, so SKOS does not allow them to be related."
    return build_findings(links, "related", WARNING, reason)


def find_obsolete_links(change: Change) -> pl.DataFrame:
    """Return the links that now have an obsolete end. One from an active local term is an error."""

    def select_links(version: Version) -> pl.DataFrame:
        obsolete_ids = version.terms.filter("obsolete")["id"].implode()
        links = version.links.with_columns(
            pl.col("head", "tail").is_in(obsolete_ids).name.suffix("_is_obsolete")
        )
        return links.filter(pl.col("head_is_obsolete") | pl.col("tail_is_obsolete"))

    links = change.subtract_links(select_links(change.new), select_links(change.base))
    # A symmetric link has no direction, so its active end counts as the head.
    symmetric_relations = change.new.graph.effective_relations.filter("symmetric")["id"].implode()
    needs_swap = pl.col("relation").is_in(symmetric_relations) & ~pl.col("tail_is_obsolete")
    links = links.with_columns(
        head=pl.when(needs_swap).then(_TAIL).otherwise(_HEAD),
        tail=pl.when(needs_swap).then(_HEAD).otherwise(_TAIL),
        has_active_head=needs_swap | ~pl.col("head_is_obsolete"),
    )
    links = _add_replacements(change, links).with_columns(pl.when("has_active_head").then("suggestion"))
    is_error = pl.col("has_active_head") & change.is_local("head")
    reason = (
        pl.when("has_active_head")
        .then("It links to an obsolete term." + _describe_replacement(change))
        .otherwise(pl.lit("An obsolete term should have no link."))
    )
    return build_findings(
        links, "obsolete", pl.when(is_error).then(pl.lit(ERROR)).otherwise(pl.lit(WARNING)), reason
    )


def find_undefined_links(change: Change) -> pl.DataFrame:
    """Return the links that now lead to an id in the ontology's namespace that has no term."""
    if change.main_namespace is None:
        return build_findings(change.added_links.clear(), "undefined", ERROR, "")

    def select_links(version: Version) -> pl.DataFrame:
        terms = version.terms.filter(change.is_local("id"))
        # An id with links of its own is defined by them. The fraction tolerates one typo in a tiny file.
        is_defined = terms["is_defined"] | terms["id"].is_in(version.graph.facts["head"].implode())
        if terms["is_defined"].sum() < _MIN_DEFINED_FRACTION * (len(terms) - len(change.added_ids)):
            return version.links.clear()
        undefined_ids = terms.filter(~is_defined)["id"].implode()
        return version.links.filter(_TAIL.is_in(undefined_ids))

    links = _add_replacements(
        change, change.subtract_links(select_links(change.new), select_links(change.base))
    )
    is_merged = pl.col("suggestion").is_not_null()
    was_defined = _TAIL.is_in(change.base.terms.filter("is_defined")["id"].implode())
    reason = (
        pl.when(is_merged)
        .then("It links to an alternative id." + _describe_replacement(change))
        .when(was_defined)
        .then(pl.lit("It links to a term that was deleted."))
        .otherwise(pl.lit("It links to an id that the file does not define."))
    )
    severity = (
        pl.when(is_merged | (not change.has_unread_imports)).then(pl.lit(ERROR)).otherwise(pl.lit(WARNING))
    )
    return build_findings(links, "undefined", severity, reason)


def _find_new_rows(change: Change, find_rows: Callable[[StructureAnalyzer], pl.DataFrame]) -> pl.DataFrame:
    """Return the rows that the audit `find_rows` gives for the new version only."""
    rows = find_rows(change.new.structure)
    return change.subtract_links(rows, find_rows(change.base.structure)) if len(rows) else rows


def _list_self_links(version: Version) -> pl.DataFrame:
    """Return each `is_a` from a class to itself, which the loaders keep as an axiom and not as a fact."""
    axioms = collect_axioms(version.graph).filter(kind="subclass", subject=pl.col("object"))
    links = axioms.select(head="subject", relation=pl.lit(IS_A), tail="object").unique().sort("head")
    return links.filter(_HEAD.is_in(version.active_ids.implode()))


def _add_replacements(change: Change, links: pl.DataFrame) -> pl.DataFrame:
    """Add `suggestion`: the active term that replaces each tail, or null."""
    replacements = change.new.graph.id_mapping.replacements if len(links) else {}
    return links.with_columns(
        suggestion=_TAIL.replace_strict(replacements, default=None, return_dtype=pl.String)
    )


def _describe_replacement(change: Change) -> pl.Expr:
    return pl.format(" Use {}.", change.describe_term("suggestion")).fill_null("")
