"""Features of the hierarchy around the two ends of a link, and of the links that they already have."""

import numpy as np

from kgbf2.graph.traversal import get_values
from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.reranking.edits.label_features import Columns
from kgbf2.reranking.edits.links import Hierarchy, RelationLinks
from kgbf2.reranking.edits.sparse import (
    binarize,
    build_indicator,
    count_entries,
    dot_rows,
    multiply_rows,
    normalize_rows,
    scale_columns,
    scale_rows,
    transpose,
)
from kgbf2.reranking.features.protocol import Array


class HierarchyFeatures:
    """The features that do not depend on the queried relation."""

    def __init__(self, hierarchy: Hierarchy, other_facts: IndexArray) -> None:
        """`other_facts` [fact, 3] are the forward facts of the relations outside the hierarchy."""
        self._hierarchy = hierarchy
        self._ancestor_counts = count_entries(hierarchy.ancestors)
        self._descendant_counts = count_entries(hierarchy.descendants)
        self._sibling_counts = hierarchy.parent_means @ hierarchy.child_counts
        self._leaf_fractions = hierarchy.child_means @ (hierarchy.child_counts == 0)
        # An ancestor with few descendants says more about two terms that share it.
        specificities = np.log(hierarchy.shape[0] / (1 + self._descendant_counts))
        self._specific_lineages = transpose(scale_rows(transpose(hierarchy.lineages), specificities))

        # A restriction is a distinct (relation, tail). A term satisfies those of its lineage, and those
        # whose tail is an ancestor of such a tail.
        heads, relations, tails = other_facts.T
        keys, columns = np.unique((relations << 32) + tails, return_inverse=True)
        self._restrictions = build_indicator(heads, columns, (hierarchy.shape[0], len(keys)))
        self._restriction_counts = count_entries(self._restrictions)
        rows, ancestors = hierarchy.lineages[keys & 0xFFFFFFFF].nonzero()
        general_keys = (keys[rows] >> 32 << 32) + ancestors
        exists = np.isin(general_keys, keys)
        generalizations = build_indicator(
            rows[exists], np.searchsorted(keys, general_keys[exists]), (len(keys), len(keys))
        )
        self._satisfied = binarize(hierarchy.lineages @ self._restrictions @ generalizations)

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        hierarchy, ancestor_counts = self._hierarchy, self._ancestor_counts
        shared_ancestor_count = dot_rows(hierarchy.ancestors, heads, hierarchy.ancestors, tails)
        satisfied_count = dot_rows(self._restrictions, tails, self._satisfied, heads)
        columns = {
            "tail_is_ancestor": get_values(hierarchy.proximities, heads, tails),
            "tail_is_descendant": get_values(hierarchy.proximities, tails, heads),
            "shared_parent_count": dot_rows(hierarchy.parents, heads, hierarchy.parents, tails),
            "shared_descendant_fraction": dot_rows(
                hierarchy.child_means, heads, hierarchy.descendants, tails
            ),
            "ancestors_of_head_only": ancestor_counts[heads] - shared_ancestor_count,
            "ancestors_of_tail_only": ancestor_counts[tails] - shared_ancestor_count,
            "shared_ancestor_specificity": multiply_rows(
                hierarchy.lineages, heads, self._specific_lineages, tails
            )[1],
            "tail_parents_above_head": dot_rows(hierarchy.ancestors, heads, hierarchy.parent_means, tails),
            "tail_restrictions_satisfied": satisfied_count,
            "tail_restrictions_unsatisfied": self._restriction_counts[tails] - satisfied_count,
            "head_restrictions_satisfied": dot_rows(self._restrictions, heads, self._satisfied, tails),
            "tail_leaf_fraction": self._leaf_fractions[tails],
        }
        for end, entities in (("head", heads), ("tail", tails)):
            columns |= {
                f"{end}_parent_count": hierarchy.parent_counts[entities],
                f"{end}_child_count": hierarchy.child_counts[entities],
                f"{end}_sibling_count": self._sibling_counts[entities],
                f"{end}_ancestor_count": ancestor_counts[entities],
                f"{end}_descendant_count": self._descendant_counts[entities],
            }
        return columns


class AnswerFeatures:
    """How the tail relates to the answers that the head and its relatives have for the queried relation."""

    def __init__(self, links: RelationLinks, other: RelationLinks) -> None:
        """`other` are the links of all other relations."""
        hierarchy = links.hierarchy
        self._links, self._other_links = links, other
        child_means, parent_means = hierarchy.child_means, hierarchy.parent_means
        # [tail, parent]: the fraction of the parent's children that have the tail, or a term below it.
        self._child_fractions = transpose(child_means @ links.answers)
        self._generalized_child_fractions = transpose(child_means @ links.generalized_answers)
        self._descendant_counts = transpose(hierarchy.descendants @ links.answers)
        self._inherited_answers = binarize(hierarchy.parents @ links.implied_answers)
        self._parent_answers = hierarchy.parents @ links.answers
        self._answer_parents = links.answers @ hierarchy.parents
        self._head_means = normalize_rows(links.heads, 1)
        self._head_lineages = self._head_means @ hierarchy.lineages
        has_answer, is_answer = links.answer_counts > 0, links.head_counts > 0
        self._head_statistics = {
            "head_branch_answer_rate": _compute_branch_rates(hierarchy, has_answer),
            "head_answer_count": links.answer_counts,
            "head_inherited_answer_count": count_entries(self._inherited_answers),
            "head_children_with_answer": child_means @ has_answer,
            "head_descendants_with_answer": hierarchy.descendants @ has_answer,
            "head_siblings_with_answer": parent_means @ (child_means @ has_answer),
            "head_siblings_mean_answer_count": parent_means @ (child_means @ links.answer_counts),
        }
        self._tail_statistics = {
            "tail_branch_answer_rate": _compute_branch_rates(hierarchy, is_answer),
            "tail_head_count": links.head_counts,
            "tail_heads_mean_answer_count": self._head_means @ links.answer_counts,
            "tail_siblings_that_are_answers": parent_means @ (child_means @ is_answer),
        }

    def compute_features(self, heads: IndexArray, tails: IndexArray) -> Columns:
        links, other, hierarchy = self._links, self._other_links, self._links.hierarchy
        parents, proximities = hierarchy.parents, hierarchy.proximities
        columns = {
            "link_is_implied": get_values(links.implied_answers, heads, tails),
            "reversed_link_is_implied": get_values(links.implied_answers, tails, heads),
            "linked_by_other_relation": get_values(other.answers, heads, tails),
            "reversed_by_other_relation": get_values(other.answers, tails, heads),
            "implied_by_other_relation": get_values(other.implied_answers, heads, tails)
            + get_values(other.generalized_answers, heads, tails),
            "reverse_implied_by_other_relation": get_values(other.implied_answers, tails, heads),
            "tail_below_present_answer": multiply_rows(links.answers, heads, proximities, tails)[1],
            "tail_above_present_answer": get_values(links.generalized_answers, heads, tails),
            "tail_below_inherited_answer": multiply_rows(self._inherited_answers, heads, proximities, tails)[
                1
            ],
            "tail_is_sibling_of_present_answer": dot_rows(self._answer_parents, heads, parents, tails),
            "parents_are_linked": dot_rows(self._parent_answers, heads, parents, tails),
            "siblings_with_tail": multiply_rows(parents, heads, self._child_fractions, tails)[1],
            "siblings_below_tail": multiply_rows(parents, heads, self._generalized_child_fractions, tails)[1],
            "children_with_tail": dot_rows(hierarchy.identity, heads, self._child_fractions, tails),
            "children_below_tail": dot_rows(
                hierarchy.identity, heads, self._generalized_child_fractions, tails
            ),
            "descendants_with_tail": dot_rows(hierarchy.identity, heads, self._descendant_counts, tails),
            "tail_heads_below_head_parent": multiply_rows(parents, heads, self._head_lineages, tails)[1],
        }
        columns |= {name: values[heads] for name, values in self._head_statistics.items()}
        return columns | {name: values[tails] for name, values in self._tail_statistics.items()}


def _compute_branch_rates(hierarchy: Hierarchy, mask: BoolArray) -> Array:
    """Return [entity]: the smallest log ratio of actual to expected members of `mask` below an ancestor.

    It is far below 0 in a large branch without members, which is outside the relation's domain or range.
    """
    expected_counts = count_entries(hierarchy.descendants) * mask.mean()
    deficits = np.log((expected_counts + 1) / (hierarchy.descendants @ mask + 1)).clip(0)
    return np.asarray(-scale_columns(hierarchy.lineages, deficits).max(1).toarray())
