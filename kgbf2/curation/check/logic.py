"""Findings from EL reasoning: classes that became unsatisfiable, or equivalent to each other."""

import numpy as np
import polars as pl

from kgbf2.curation.check.change import FINDINGS, Change, build_findings
from kgbf2.curation.check.records import ERROR
from kgbf2.curation.explanation.records import EntityRef
from kgbf2.graph.el_ontology import NOTHING, SUBSUMPTION_RELATIONS, ElOntology, collect_axioms
from kgbf2.graph.el_reasoner import Classification
from kgbf2.graph.traversal import get_entries
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray

_MAX_EXPLAINED_CLASSES = 200
"""Only this many unsatisfiable classes get a reason that names the disjoint classes and the added link."""


def find_logical_errors(change: Change) -> pl.DataFrame:
    """Return the classes that are unsatisfiable, or entailed to be equivalent, only in the new version."""
    no_findings = FINDINGS.create_empty().collect()
    if not _has_added_axioms(change):
        return no_findings
    ontology = ElOntology.from_graph(change.new.graph)
    if not (ontology.has_definitions or ontology.has_negation):
        return no_findings
    classification = Classification(ontology, np.flatnonzero(ontology.is_named))
    unsatisfiable = np.flatnonzero(classification.is_unsatisfiable & ontology.is_named)
    pairs = _drop_asserted_equivalences(change, ontology, classification.find_equivalent_pairs())
    if len(classes := np.union1d(unsatisfiable, pairs)):
        base_ontology = ElOntology.from_graph(change.base.graph)
        to_base = base_ontology.encode_classes(ontology.class_ids)
        base = Classification(base_ontology, np.setdiff1d(to_base[classes], [MISSING_INDEX]))
        unsatisfiable = unsatisfiable[~np.append(base.is_unsatisfiable, False)[to_base[unsatisfiable]]]
        heads, tails = to_base[pairs].T
        pairs = pairs[~(base.is_subclass(heads, tails) & base.is_subclass(tails, heads))]
    equivalences = pl.DataFrame(
        {"head": ontology.class_ids.gather(pairs[:, 0]), "tail": ontology.class_ids.gather(pairs[:, 1])}
    )
    equivalences = equivalences.filter(pl.col("head") > pl.col("tail")).group_by("head").min().sort("head")
    reason = "The axioms now entail that they are the same class. Compare their logical definitions."
    return pl.concat(
        [
            _Explainer(change, classification).describe_classes(unsatisfiable),
            build_findings(equivalences, "equivalent", ERROR, reason),
        ]
    )


def _has_added_axioms(change: Change) -> bool:
    """Return whether the new version may have an axiom that the base lacks. A removal entails nothing."""
    base, new = change.base.graph, change.new.graph
    transitive_ids = [graph.relations.filter("transitive")["id"] for graph in (base, new)]
    return (
        len(change.added_links) > 0
        or not base.disjoint.equals(new.disjoint)
        or not transitive_ids[0].equals(transitive_ids[1])
        or not collect_axioms(base).equals(collect_axioms(new))
    )


def _drop_asserted_equivalences(change: Change, ontology: ElOntology, pairs: IndexArray) -> IndexArray:
    """Drop the `pairs` [n, 2] that asserted links make equivalent: on purpose, or by a cycle."""
    if not len(pairs):
        return pairs
    encode, reasoner = change.new.graph.vocabulary.encode_entities, change.new.structure.reasoner
    first, second = (encode(ontology.class_ids.gather(column)) for column in pairs.T)
    is_asserted = (first != MISSING_INDEX) & (second != MISSING_INDEX)
    for lower, upper in ((first, second), (second, first)):
        is_asserted &= get_entries(
            reasoner.get_ancestors(lower.clip(0)), np.arange(len(pairs)), upper.clip(0)
        )
    return pairs.compress(~is_asserted, 0)


class _Explainer:
    """Groups unsatisfiable classes by their cause, and names the cause."""

    def __init__(self, change: Change, classification: Classification) -> None:
        self._change, self._classification, self._ontology = change, classification, classification.ontology

    def describe_classes(self, classes: IndexArray) -> pl.DataFrame:
        """Return one finding per root among the unsatisfiable `classes`, with the others as `affected`."""
        if not len(classes):
            return FINDINGS.create_empty().collect()
        ids, roots = self._ontology.class_ids, self._assign_roots(classes)
        members = pl.DataFrame({"root": roots, "head": ids.gather(roots), "affected": ids.gather(classes)})
        groups = members.group_by("root", "head").agg(
            pl.col("affected").filter(pl.col("affected") != pl.col("head")).sort()
        )
        groups = groups.sort(pl.col("affected").list.len(), "head", descending=[True, False])
        explanations = pl.DataFrame(
            [self._explain_root(root) for root in groups["root"].head(_MAX_EXPLAINED_CLASSES)],
            dict.fromkeys(("reason", "relation", "tail"), pl.String),
            orient="row",
        )
        rows = pl.concat(
            [groups, explanations.extend(explanations.clear(len(groups) - len(explanations)))],
            how="horizontal",
        )
        count = pl.col("affected").list.len()
        reason = pl.concat_str(
            pl.col("reason").fill_null("It can have no instance."),
            pl.when(count == 1).then(pl.lit("That makes 1 more class unsatisfiable.")),
            pl.when(count > 1).then(pl.format("That makes {} more classes unsatisfiable.", count)),
            separator=" ",
            ignore_nulls=True,
        )
        return build_findings(rows, "unsatisfiable", ERROR, reason)

    def _assign_roots(self, classes: IndexArray) -> IndexArray:
        """Return, for each of `classes`, the one among them from which its unsatisfiability derives."""
        classification = self._classification
        superclasses, is_unsatisfiable = classification.superclasses, classification.is_unsatisfiable
        is_reported, has_clash = np.zeros((2, len(is_unsatisfiable)), bool)
        is_reported[classes] = has_clash[classification.clashes[:, 0]] = True
        has_unreported_cause = classification.successors @ (is_unsatisfiable & ~is_reported)
        edges = np.stack((superclasses + classification.successors).nonzero(), 1)
        edges = edges[is_unsatisfiable[edges].all(1)]
        roots = np.full(len(is_reported), MISSING_INDEX)
        for is_cause in (has_clash, has_unreported_cause, is_reported):
            indices = np.flatnonzero(self._select_highest(is_cause & is_reported & (roots == MISSING_INDEX)))
            roots[indices] = indices
            while len(steps := edges[(roots[edges] == MISSING_INDEX) @ [1, -1] == 1]):
                roots[steps[:, 0]] = roots[steps[:, 1]]
        return np.where(roots[classes] == MISSING_INDEX, classes, roots[classes])

    def _select_highest(self, mask: BoolArray) -> BoolArray:
        """Return the classes in `mask` [N] that are below no other. Of equivalent ones, the first counts."""
        superclasses = self._classification.superclasses
        pairs = np.stack(superclasses.nonzero(), 1)
        lower, upper = pairs[mask[pairs].all(1)].T
        is_highest = mask.copy()
        is_highest[lower[(lower > upper) | ~get_entries(superclasses, upper, lower)]] = False
        return is_highest

    def _explain_root(self, root: int) -> tuple[str, str | None, str | None]:
        """Return the reason why `root` is unsatisfiable, and the relation and tail of its link to blame."""
        classification, ontology = self._classification, self._ontology
        clashes = classification.clashes
        if len(root_clashes := clashes[clashes[:, 0] == root]):
            culprits = root_clashes[0, 1:]
            reason = f"It is below {self._describe_clash(*culprits)}."
        else:
            fillers = classification.successors[[root]].indices
            filler = int(fillers[classification.is_unsatisfiable[fillers]][0])
            filler_clashes, culprits = clashes[clashes[:, 0] == filler], np.array([filler])
            if ontology.is_named[filler] or not len(filler_clashes):
                reason = f"It has a restriction on {self._describe_class(filler)}, which is unsatisfiable."
            else:
                culprits = filler_clashes[0, 1:]
                clash = self._describe_clash(*culprits)
                reason = f"With the relation's range, one of its restrictions needs an instance of {clash}."
        if (link := self._find_added_link(root, culprits)) is None:
            return reason, None, None
        head, relation, tail = link
        if head == ontology.class_ids[root]:
            return reason, relation, tail
        head, tail = (self._describe_id(id) for id in (head, tail))
        return f"{reason} It inherits the new link {head} {relation} {tail}.", None, None

    def _find_added_link(self, root: int, culprits: IndexArray) -> tuple[str, str, str] | None:
        """Return the added link at or above `root` that most likely leads to a class in `culprits`."""
        links, is_subclass = self._change.added_links, self._classification.is_subclass
        heads, tails = (self._ontology.encode_classes(links[column]) for column in ("head", "tail"))
        reaches_culprit = np.any([is_subclass(tails, np.full_like(tails, index)) for index in culprits], 0)
        candidates = links.with_columns(reaches_culprit=reaches_culprit, is_direct=heads == root).filter(
            is_subclass(np.full_like(heads, root), heads),
            # A restriction can also put its head below a domain, or complete a definition.
            pl.col("reaches_culprit") | ~pl.col("relation").is_in(SUBSUMPTION_RELATIONS),
        )
        best = candidates.sort("reaches_culprit", "is_direct", descending=True, maintain_order=True)
        return next(iter(best.select("head", "relation", "tail").head(1).rows()), None)

    def _describe_clash(self, first: int, second: int) -> str:
        if first == NOTHING:
            return "owl:Nothing"
        return f"both {self._describe_class(first)} and {self._describe_class(second)}, which are disjoint"

    def _describe_class(self, index: int) -> str:
        ontology = self._ontology
        if ontology.is_named[index]:
            return self._describe_id(ontology.class_ids[int(index)])
        for _, role, filler in ontology.existentials[ontology.existentials[:, 0] == index].tolist():
            if ontology.is_named[filler]:
                return f"{ontology.role_ids[role]} some {self._describe_class(filler)}"
        return "an anonymous class"

    def _describe_id(self, id: str) -> str:
        return str(EntityRef(id, self._change.labels_by_id.get(id) or id))
