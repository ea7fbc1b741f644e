"""A graph's facts and logical axioms as an OWL EL ontology in integer form, the input of `el_reasoner`.

N is the number of classes, which includes anonymous ones. R is the number of roles, and K the number of
distinct existential restrictions that classes are asserted to have.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array, eye_array

from kgbf2.graph.schema import AXIOMS, CURATION, EQUIVALENT_TO, INSTANCE_OF, IS_A
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.graph.traversal import compute_closure
from kgbf2.graph.vocabulary import BoolArray, IndexArray, find_indices, get_unique_rows

THING, NOTHING = 0, 1
"""The indices of `owl:Thing` and `owl:Nothing`."""
SUBSUMPTION_RELATIONS = (IS_A, INSTANCE_OF, EQUIVALENT_TO)
"""An individual counts as the class of itself alone."""
_CLASS_COLUMNS = ("subject", "object")
_KINDS = pl.col("kind").unique()


def build_matrix(rows: IndexArray, columns: IndexArray, *, shape: tuple[int, int]) -> csr_array:
    """Return the Boolean matrix of `shape` that is true at each pair of `rows` and `columns`."""
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((np.ones(len(rows), bool), coordinates), shape=shape)


def collect_axioms(graph: SourceGraph) -> pl.DataFrame:
    """Return the `AXIOMS` rows of all sources, with merges applied and with distinct anonymous classes."""
    classes = pl.col(_CLASS_COLUMNS)
    frames = [
        tables.axioms.with_columns(classes.str.replace("^_:", f"_:{index}."))
        for index, (_, tables) in enumerate(sorted(graph.sources.items()))
    ]
    axioms = pl.concat([AXIOMS.create_empty(), *frames])
    return (axioms.with_columns(classes.replace(graph.merged_ids)) if graph.merged_ids else axioms).collect()


def has_logical_axioms(graph: SourceGraph) -> bool:
    """Return whether `graph` has an `AXIOMS` row that can entail a link. It does no reasoning."""
    kinds = {
        kind for tables in graph.sources.values() for kind in tables.axioms.select(_KINDS).collect()["kind"]
    }
    if kinds - {"subproperty", "domain", "range"}:
        return True
    return bool(kinds) and not graph.existential_relations.isdisjoint(graph.encoded.get_used_relations())


@dataclass(frozen=True)
class ElOntology:
    """Normalized axioms. Each comment gives the axiom of one row or entry."""

    class_ids: pl.Series
    """The ids of the first classes. The others are fillers intersected with the range of a role."""
    role_ids: pl.Series
    is_named: BoolArray
    """[N]: false for anonymous classes, `THING` and `NOTHING`."""
    parents: csr_array
    """[N, N]: row ⊑ column."""
    restrictions: csr_array
    """[N, K]: row ⊑ ∃role.filler, with the role and filler of the column."""
    restriction_roles: IndexArray
    restriction_fillers: IndexArray
    conjuncts: csr_array
    """[N, N]: the intersection of a row's columns ⊑ row."""
    existentials: IndexArray
    """Rows (class, role, filler): ∃role.filler ⊑ class."""
    disjoint: csr_array
    """[N, N]: row ⊓ column ⊑ ⊥."""
    superroles: csr_array
    """[R, R]: row ⊑ column, closed under reflexivity and transitivity."""
    chains: IndexArray
    """Rows (first, second, role): first ∘ second ⊑ role."""
    domains: csr_array
    """[R, N]: ∃row.⊤ ⊑ column, which includes the domains of superroles."""

    @classmethod
    def from_graph(cls, graph: SourceGraph) -> Self:
        """Combine the `AXIOMS` rows of `graph` with its facts, disjoint pairs and transitive relations."""
        relation, existential_relations = pl.col("relation"), list(graph.existential_relations)
        facts = graph.facts.select("relation", "axiom", "sources", subject="head", object="tail")
        # Any other fact of an existential relation is an annotation, or is between individuals.
        is_restriction = relation.is_in(existential_relations) & (
            (pl.col("axiom") != "asserted") | pl.col("sources").list.contains(CURATION)
        )
        # A class may also be an instance (OWL punning), which its subclasses do not inherit.
        superclasses = facts.filter(relation=IS_A)["object"]
        facts = facts.remove(relation == INSTANCE_OF, pl.col("subject").is_in(superclasses.implode()))
        transitive = graph.relations.filter("transitive", pl.col("id").is_in(existential_relations))
        subclass = pl.lit("subclass")
        parts = [
            collect_axioms(graph),
            facts.filter(relation.is_in(SUBSUMPTION_RELATIONS)).select(*_CLASS_COLUMNS, kind=subclass),
            facts.filter(relation=EQUIVALENT_TO).select(subject="object", object="subject", kind=subclass),
            facts.filter(is_restriction).select(
                *_CLASS_COLUMNS, kind=pl.lit("restriction"), relations=pl.concat_list(relation)
            ),
            graph.disjoint.select(kind=pl.lit("disjoint"), subject="first", object="second"),
            transitive.select(kind=pl.lit("subproperty"), relations=pl.concat_list("id", "id", "id")),
        ]
        return cls.from_axioms(pl.concat(AXIOMS.conform_frame(part.lazy()) for part in parts).collect())

    @classmethod
    def from_axioms(cls, axioms: pl.DataFrame) -> Self:
        """Normalize `AXIOMS` rows. The additional kind `restriction` states subject ⊑ ∃r.object."""
        ids = pl.concat([pl.Series(["owl:Thing", "owl:Nothing"]), axioms["subject"], axioms["object"]])
        class_ids = ids.drop_nulls().unique(maintain_order=True)
        is_anonymous = class_ids.str.starts_with("_:").to_numpy()
        role_ids = axioms["relations"].explode().drop_nulls().unique(maintain_order=True)
        superroles, chains = _normalize_roles(axioms.filter(kind="subproperty")["relations"], role_ids)
        role_count = superroles.shape[0]
        # Each row is (subject, role, object), like a triple.
        rows = np.stack(
            [
                find_indices(axioms["subject"], class_ids),
                find_indices(axioms["relations"].list.first(), role_ids),
                find_indices(axioms["object"], class_ids),
            ],
            1,
        )

        def select_rows(*kinds: str) -> IndexArray:
            return rows.compress(axioms["kind"].is_in(kinds).to_numpy(), 0)

        representatives = _merge_equal_existentials(select_rows("existential"), is_anonymous)
        rows[:, ::2] = np.append(representatives, -1)[rows[:, ::2]]
        existentials = get_unique_rows(select_rows("existential"))
        parents, restrictions = _inline_existentials(
            select_rows("subclass", "conjunct")[:, ::2], existentials, is_anonymous
        )
        restrictions = np.concatenate([restrictions, select_rows("restriction")])
        keys, columns = np.unique(
            restrictions[:, 1] * len(class_ids) + restrictions[:, 2], return_inverse=True
        )
        roles, fillers = np.divmod(keys, len(class_ids))

        # The filler of a role with a range becomes a new class below both the filler and the range.
        ranges = superroles @ build_matrix(*select_rows("range")[:, 1:].T, shape=(role_count, len(class_ids)))
        has_range = np.diff(ranges.indptr)[roles] > 0
        class_count = len(class_ids) + int(has_range.sum())
        new_fillers = np.arange(len(class_ids), class_count)
        range_rows, range_classes = ranges[roles[has_range]].nonzero()
        filler_parents = [[new_fillers, fillers[has_range]], [new_fillers[range_rows], range_classes]]
        parents = np.concatenate([parents, *(np.stack(pair, 1) for pair in filler_parents)])
        fillers[has_range] = new_fillers

        square = class_count, class_count
        domains = superroles @ build_matrix(*select_rows("domain")[:, 1:].T, shape=(role_count, class_count))
        restriction_matrix = build_matrix(restrictions[:, 0], columns, shape=(class_count, len(keys)))
        is_named = np.pad(~is_anonymous, (0, len(new_fillers)))
        is_named[[THING, NOTHING]] = False
        return cls(
            class_ids=class_ids,
            role_ids=role_ids,
            is_named=is_named,
            parents=build_matrix(*parents.T, shape=square) + restriction_matrix @ domains[roles],
            restrictions=restriction_matrix,
            restriction_roles=roles,
            restriction_fillers=fillers,
            conjuncts=build_matrix(*select_rows("conjunct")[:, ::2].T, shape=square),
            existentials=existentials,
            disjoint=build_matrix(*select_rows("disjoint")[:, ::2].T, shape=square),
            superroles=superroles,
            chains=chains,
            domains=domains,
        )

    @property
    def has_definitions(self) -> bool:
        """Whether a class can be below another one that no chain of `parents` leads to."""
        return self.conjuncts.nnz > 0 or len(self.existentials) > 0 or self.domains.nnz > 0

    @property
    def has_negation(self) -> bool:
        """Whether a class can be unsatisfiable."""
        return self.disjoint.nnz > 0 or NOTHING in self.parents.indices or NOTHING in self.restriction_fillers

    def encode_classes(self, ids: pl.Series) -> IndexArray:
        """Return the index of each of `ids`, or `MISSING_INDEX` if no axiom has it."""
        return find_indices(ids, self.class_ids)


def _normalize_roles(property_axioms: pl.Series, role_ids: pl.Series) -> tuple[csr_array, IndexArray]:
    """Return `superroles` and `chains` for the `relations` of the `subproperty` axioms.

    A chain of more than two roles is split, with new roles that follow `role_ids`.
    """
    indices = {id: index for index, id in enumerate(role_ids)}
    role_count, pairs, chains = len(indices), [], []
    for ids in property_axioms.to_list():
        first, *others, superrole = (indices[id] for id in ids)
        for second in others[:-1]:
            chains.append((first, second, role_count))
            first, role_count = role_count, role_count + 1
        if others:
            chains.append((first, others[-1], superrole))
        else:
            pairs.append((first, superrole))
    hierarchy = build_matrix(*np.array(pairs, np.int64).reshape(-1, 2).T, shape=(role_count, role_count))
    superroles = compute_closure(eye_array(role_count, dtype=bool, format="csr"), hierarchy)
    return superroles, get_unique_rows(np.array(chains, np.int64).reshape(-1, 3))


def _merge_equal_existentials(existentials: IndexArray, is_anonymous: BoolArray) -> IndexArray:
    """Map each class to itself or, if it is an anonymous restriction, to the first equal one."""
    classes, roles, fillers = existentials[is_anonymous[existentials[:, 0]]].T
    _, firsts, groups = np.unique(roles * len(is_anonymous) + fillers, return_index=True, return_inverse=True)
    representatives = np.arange(len(is_anonymous))
    representatives[classes] = classes[firsts][groups]
    return representatives


def _inline_existentials(
    parents: IndexArray, existentials: IndexArray, is_anonymous: BoolArray
) -> tuple[IndexArray, IndexArray]:
    """Return the remaining `parents` [n, 2], and the restrictions as rows (class, role, filler).

    A class below an anonymous restriction gets that restriction itself. So a class that is only inferred to
    be below one gets no link to its filler, which would repeat a more specific link.
    """
    is_inlined = np.zeros(len(is_anonymous), bool)
    is_inlined[existentials[:, 0]] = is_anonymous[existentials[:, 0]]
    is_inlined[existentials[:, 2]] = False
    definitions = np.zeros((len(is_anonymous), 2), np.int64)
    definitions[existentials[:, 0]] = existentials[:, 1:]
    has_inlined_parent = is_inlined[parents[:, 1]]
    children, inlined = parents[has_inlined_parent].T
    restrictions = [
        np.column_stack([children, definitions[inlined]]),
        existentials[~is_inlined[existentials[:, 0]]],
    ]
    return parents[~has_inlined_parent], np.concatenate(restrictions)
