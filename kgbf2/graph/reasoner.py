"""Batched entailment and consistency checks, computed with sparse Boolean matrix products.

Transitivity, acyclicity, domains and ranges apply only to the relations that declare them. Equivalent classes
are subclasses of each other. E is the number of entities, and `triples` has the shape [n, 3].
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array, triu

from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import BROADER, EQUIVALENT_TO, INSTANCE_OF, IS_A, RELATED
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.graph.traversal import compute_closure, get_entries, label_strong_components
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    BoolArray,
    IndexArray,
    Vocabulary,
    drop_incomplete,
    get_unique_rows,
)
from kgbf2.utils.caching import cached_property

_TripleCheck = Callable[[IndexArray, int, IndexArray], BoolArray]
"""Maps heads [n], one relation and tails [n] to a mask [n]."""
_BATCH_SIZE = 1 << 16
_MIN_TYPE_CONFORMANCE = 0.95
"""A domain or range is enforced only if this fraction of facts satisfies it. Its class may not be loaded."""


class Reasoner:
    """Checks triples against the `facts` [n, 3], which are assumed to be true.

    `graph` provides the entity types, the existential relations and the disjointness axioms. `vocabulary`
    must be built from its `effective_relations`.
    """

    def __init__(self, vocabulary: Vocabulary, graph: Graph | SourceGraph, facts: IndexArray) -> None:
        self.vocabulary = vocabulary
        self._graph = graph
        facts = graph.add_inverse_assertions(vocabulary, drop_incomplete(facts))
        self._facts = vocabulary.add_symmetric_triples(vocabulary.canonicalize_triples(facts))
        self._entity_count = len(vocabulary.entity_ids)
        self._is_a, self._instance_of, self._equivalent_to, self._related = map(
            vocabulary.relation_to_index.get, (IS_A, INSTANCE_OF, EQUIVALENT_TO, RELATED)
        )
        # The rules of SKOS do not apply to a table's relation that is merely named `broader`.
        is_skos = vocabulary.relations.filter(id=BROADER)["acyclic"].any()
        self._broader = vocabulary.relation_to_index[BROADER] if is_skos else None
        self._adjacency_cache: dict[int, csr_array] = {}
        self._allowed_entity_cache: dict[tuple[int, str], BoolArray] = {}

    def is_entailed(self, triples: IndexArray) -> BoolArray:
        """Return whether each triple follows by transitivity, equivalence or a superclass's restriction.

        A `broader` link along a chain of them counts too, since SKOS asserts only direct links.
        """
        return self._apply_checks(triples, (self._check_entailment,))

    def creates_cycle(self, triples: IndexArray) -> BoolArray:
        """Return whether adding each triple would create a cycle in an acyclic relation."""
        return self._apply_checks(triples, (self._check_cycle,))

    def is_entailed_or_inconsistent(self, triples: IndexArray) -> BoolArray:
        """Return whether each triple is entailed, creates a cycle, or violates types or disjointness."""
        checks = self._check_entailment, self._check_cycle, self._check_types
        return self._apply_checks(triples, (*checks, self._check_disjointness, self._check_related_ancestors))

    def has_path(self, triples: IndexArray) -> BoolArray:
        """Return whether a chain of facts of each triple's relation leads from its head to its tail."""

        def check_path(heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
            is_distinct: BoolArray = heads != tails
            return is_distinct & self._is_reachable(heads, self._get_edges(relation), tails)

        return self._apply_checks(triples, (check_path,))

    def is_unattested_loop(self, triples: IndexArray) -> BoolArray:
        """Return whether each triple is a self-loop of a relation that has no self-loop among the facts."""
        is_loop: BoolArray = triples[:, 0] == triples[:, 2]
        return is_loop & ~self._has_loops[triples[:, 1]]

    def get_descendant_mask(self, roots: IndexArray) -> BoolArray:
        """Return a mask [E] of `roots` and of their descendants in any hierarchy relation."""
        child_to_parent = self._build_adjacency(self._get_hierarchy_pairs()) + self._equivalence
        return _find_reachable_mask(roots, child_to_parent.T.tocsr())

    def get_ancestors(self, entities: IndexArray) -> csr_array:
        """Return a matrix [n, E] that marks each of `entities`, its classes and all their superclasses."""
        start, rows = self._encode_one_hot(entities)
        with_classes = start + start @ self._get_adjacency(self._instance_of)
        return compute_closure(with_classes, self._subsumption)[rows]

    def get_broader_concepts(self, concepts: IndexArray) -> csr_array:
        """Return a matrix [n, E] that marks each of `concepts` and all concepts above it."""
        return self._find_reachable(concepts, self._get_adjacency(self._broader))

    def find_cycles(self) -> list[IndexArray]:
        """Return the canonical facts of each cyclic strong component of a hierarchy. Self-loops count.

        A component of `is_a` includes its equivalences. An `is_a` between equivalent classes is no cycle.
        """
        cycles = []
        # A table of triples declares no properties, but a cycle in its `is_a` must still be reported.
        is_hierarchy = self.vocabulary.relations["acyclic"].to_numpy() | self.vocabulary.is_hierarchical
        for relation in np.flatnonzero(is_hierarchy).tolist():
            facts = get_unique_rows(self._facts[self._facts[:, 1] == relation])
            components = label_strong_components(self._get_edges(relation))
            facts = facts[components[facts[:, 0]] == components[facts[:, 2]]]
            if relation == self._is_a and self._equivalence.nnz:
                classes = label_strong_components(self._equivalence)
                facts = facts[(classes[facts[:, 0]] != classes[facts[:, 2]]) | (facts[:, 0] == facts[:, 2])]
                equivalences = get_unique_rows(self._facts[self._facts[:, 1] == self._equivalent_to])
                is_in_cycle = np.isin(components[equivalences[:, 0]], components[facts[:, 0]])
                facts = np.concatenate([facts, equivalences[is_in_cycle]])
            facts = facts[np.argsort(components[facts[:, 0]], kind="stable")]
            _, component_starts = np.unique(components[facts[:, 0]], return_index=True)
            cycles += np.split(facts, component_starts)[1:]
        return cycles

    def find_related_ancestors(self) -> IndexArray:
        """Return rows (concept, ancestor) that `related` joins, which the SKOS condition S27 forbids."""
        pairs = np.stack(self._relatedness.nonzero(), 1, dtype=np.int64)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        is_ancestor = self._is_reachable(pairs[:, 0], self._get_adjacency(self._broader), pairs[:, 1])
        ancestor_pairs: IndexArray = pairs[is_ancestor]
        return ancestor_pairs

    def find_disjointness_violations(self) -> IndexArray:
        """Return rows (entity, first, second) where the entity is in the disjoint classes first < second."""
        first, second = triu(self._disjointness, 1).coords
        start, rows = self._encode_one_hot(np.concatenate([first, second]))
        members = compute_closure(start, self._subsumption.T.tocsr())
        members = members + members @ self._get_adjacency(self._instance_of).T
        pairs, entities = members[rows[: len(first)]].multiply(members[rows[len(first) :]]).nonzero()
        return get_unique_rows(np.stack([entities, first[pairs], second[pairs]], 1, dtype=np.int64))

    def may_follow_from(self, triples: IndexArray, links: IndexArray) -> BoolArray:
        """Return whether each of `triples` may be one of the facts `links`, or be entailed through one.

        It is a quick necessary condition: a path leads from the triple's head through a link to its tail.
        """
        triples, links = map(self.vocabulary.canonicalize_triples, (triples, links))
        is_step = self.vocabulary.get_triple_flags("transitive", self._facts)
        steps = self._build_adjacency(self._facts[is_step, ::2]) + self._subsumption
        heads = _find_reachable_mask(links[:, 0], steps.T.tocsr())
        # A path may also have one restriction of a relation that is not transitive.
        subjects = np.union1d(np.flatnonzero(heads), self._facts[heads[self._facts[:, 2]], 0])
        heads = _find_reachable_mask(subjects, self._subsumption.T.tocsr())
        tails = _find_reachable_mask(links[:, 2], steps)
        objects = np.union1d(np.flatnonzero(tails), self._facts[tails[self._facts[:, 0]], 2])
        mask: BoolArray = (
            heads[triples[:, 0]] & _find_reachable_mask(objects, self._subsumption)[triples[:, 2]]
        )
        return mask

    def find_redundancy_witnesses(
        self, asserted: IndexArray, is_tested: BoolArray | None = None
    ) -> IndexArray:
        """Return, for each of the graph's `asserted` facts, an entity through which the others entail it.

        The result is `MISSING_INDEX` for a fact that is not redundant, or not in the mask `is_tested`. All
        redundant facts can be removed together and remain entailed.
        """
        vocabulary, witnesses = self.vocabulary, np.full(len(asserted), MISSING_INDEX)
        facts = vocabulary.canonicalize_triples(asserted)
        is_inherited = np.isin(facts[:, 1], list(self._inherited_relations))
        is_transitive = vocabulary.get_relation_flags("transitive") & ~vocabulary.get_relation_flags(
            "symmetric"
        )
        is_tested = (is_inherited | is_transitive[facts[:, 1]]) & (True if is_tested is None else is_tested)
        for relation in np.unique(facts[is_tested, 1]).tolist():
            has_relation = facts[:, 1] == relation
            rows, edges = (
                np.flatnonzero(has_relation & is_tested),
                self._build_adjacency(facts[has_relation, ::2]),
            )
            superclasses = self._get_adjacency(self._is_a if relation in self._inherited_relations else None)
            # Without the edges of cycles, no path can pass through the fact that it is meant to entail.
            steps = self._drop_cycle_edges(superclasses + edges if is_transitive[relation] else superclasses)
            superclasses = superclasses.multiply(steps)
            if is_transitive[relation]:
                edges = edges.multiply(steps)
            for batch in _split_into_batches(rows):
                for first_step in (superclasses, edges):
                    batch_indices, intermediates = first_step[facts[batch, 0]].nonzero()
                    start, start_rows = self._encode_one_hot(intermediates)
                    if first_step is superclasses:
                        frontier = compute_closure(start, superclasses) @ edges
                    else:
                        frontier = start @ steps
                    tails = facts[batch[batch_indices], 2]
                    reaches_tail = get_entries(compute_closure(frontier, steps), start_rows, tails)
                    witnesses[batch[batch_indices[reaches_tail]]] = intermediates[reaches_tail]
        return witnesses

    def _apply_checks(self, triples: IndexArray, checks: Sequence[_TripleCheck]) -> BoolArray:
        """Return whether any of `checks` is true for each triple. Triples are batched by relation."""
        triples = self.vocabulary.canonicalize_triples(triples)
        mask = np.zeros(len(triples), bool)
        for relation in np.unique(triples[:, 1]).tolist():
            for batch in _split_into_batches(np.flatnonzero(triples[:, 1] == relation)):
                for check in checks:
                    mask[batch] |= check(triples[batch, 0], relation, triples[batch, 2])
        return mask

    def _check_entailment(self, heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
        if relation == self._equivalent_to:
            components = label_strong_components(self._subsumption)
            is_equivalent: BoolArray = components[heads] == components[tails]
            return is_equivalent
        if relation == self._instance_of and self._is_declared(self._is_a, "transitive"):
            start, rows = self._encode_one_hot(heads)
            classes = compute_closure(start @ self._get_adjacency(relation), self._subsumption)
            return get_entries(classes, rows, tails)
        is_transitive = self._is_declared(relation, "transitive") or relation == self._broader
        is_inherited = relation in self._inherited_relations
        if not (is_transitive or is_inherited):
            return np.zeros(len(heads), bool)
        steps = edges = self._get_edges(relation)
        start, rows = self._encode_one_hot(heads)
        if is_inherited:
            start = compute_closure(start, self._subsumption)
            steps = edges + self._subsumption if is_transitive else self._subsumption
        return get_entries(compute_closure(start @ edges, steps), rows, tails)

    def _check_cycle(self, heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
        if relation == self._equivalent_to and self._is_declared(self._is_a, "acyclic"):
            edges = self._subsumption
            is_below = self._is_reachable(heads, edges, tails)
            is_one_way: BoolArray = is_below != self._is_reachable(tails, edges, heads)
            return is_one_way
        if not self._is_declared(relation, "acyclic"):
            return np.zeros(len(heads), bool)
        return self._is_reachable(tails, self._get_edges(relation), heads)

    def _check_types(self, heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
        """Return whether each triple violates the domain or the range of `relation`."""
        in_domain = self._get_allowed_entities(relation, "domain")[heads]
        return ~(in_domain & self._get_allowed_entities(relation, "range")[tails])

    def _check_disjointness(self, heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
        """Return whether each triple would put its head in two disjoint classes."""
        if relation not in (self._is_a, self._instance_of, self._equivalent_to) or not self._disjointness.nnz:
            return np.zeros(len(heads), bool)
        unique_heads, head_rows = np.unique(heads, return_inverse=True)
        if relation == self._instance_of:
            head_classes = self.get_ancestors(unique_heads)
        else:
            head_classes = self._find_reachable(unique_heads, self._subsumption)
        excluded_classes = (head_classes @ self._disjointness)[head_rows]
        return _rows_intersect(excluded_classes, self._find_reachable(tails, self._subsumption))

    def _check_related_ancestors(self, heads: IndexArray, relation: int, tails: IndexArray) -> BoolArray:
        """Return whether, with each triple, `related` would join a concept to its ancestor (SKOS S27)."""
        if self._broader is None or relation not in (self._broader, self._related):
            return np.zeros(len(heads), bool)
        if relation == self._related:
            edges = self._get_adjacency(self._broader)
            return self._is_reachable(heads, edges, tails) | self._is_reachable(tails, edges, heads)
        return _rows_intersect(self._related_to_descendants[heads], self.get_broader_concepts(tails))

    def _is_declared(self, relation: int | None, flag: str) -> bool:
        return relation is not None and bool(self.vocabulary.get_relation_flags(flag)[relation])

    def _find_reachable(self, sources: IndexArray, adjacency: csr_array) -> csr_array:
        """Return a matrix [n, E] that marks each of `sources` and all entities reachable from it."""
        start, rows = self._encode_one_hot(sources)
        return compute_closure(start, adjacency)[rows]

    def _is_reachable(self, sources: IndexArray, adjacency: csr_array, targets: IndexArray) -> BoolArray:
        """Return whether a path of zero or more edges leads from each of `sources` to its target."""
        start, rows = self._encode_one_hot(sources)
        return get_entries(compute_closure(start, adjacency), rows, targets)

    def _get_allowed_entities(self, relation: int, constraint: str) -> BoolArray:
        """Return a mask [E] of the entities that satisfy the `domain` or `range` constraint of `relation`."""
        if (relation, constraint) not in self._allowed_entity_cache:
            allowed = np.ones(self._entity_count, bool)
            if classes := self.vocabulary.relations[constraint][relation].to_list():
                is_member = self._get_member_mask(classes)
                entities = self._facts[self._facts[:, 1] == relation, 0 if constraint == "domain" else 2]
                if len(entities) and is_member[entities].mean() >= _MIN_TYPE_CONFORMANCE:
                    # An entity without any class, such as a new term, cannot violate the constraint.
                    allowed = is_member | ~self._has_class
            self._allowed_entity_cache[relation, constraint] = allowed
        return self._allowed_entity_cache[relation, constraint]

    def _get_member_mask(self, classes: list[str]) -> BoolArray:
        """Return a mask [E] of the entities that belong to one of `classes`, by hierarchy or by type."""
        roots = self.vocabulary.encode_entities(pl.Series(classes))
        is_descendant = self.get_descendant_mask(roots[roots != MISSING_INDEX])
        subclasses = pl.concat([self.vocabulary.entity_ids.filter(is_descendant), pl.Series(classes)])
        typed_ids = self._entity_types.filter(pl.col("types").is_in(subclasses.implode()))["id"]
        return is_descendant | self._to_entity_mask(typed_ids)

    @cached_property
    def _has_class(self) -> BoolArray:
        """[E]: whether each entity has a type or occurs in a hierarchy."""
        mask = self._to_entity_mask(self._entity_types["id"])
        mask[self._get_hierarchy_pairs()] = True
        return mask

    @cached_property
    def _entity_types(self) -> pl.DataFrame:
        return self._graph.entities.select("id", "types").explode("types").drop_nulls()

    @cached_property
    def _inherited_relations(self) -> set[int]:
        """The relations whose facts are existential restrictions, which subclasses inherit."""
        indices = self.vocabulary.relation_to_index
        return {indices[id] for id in self._graph.existential_relations if id in indices}

    @cached_property
    def _has_loops(self) -> BoolArray:
        """[2R]: whether each directed relation has a fact whose head is its tail."""
        loop_relations = self._facts[self._facts[:, 0] == self._facts[:, 2], 1]
        return np.tile(np.isin(np.arange(len(self.vocabulary.relations)), loop_relations), 2)

    @cached_property
    def _equivalence(self) -> csr_array:
        """[E, E]: the symmetric matrix of the classes that are asserted to be equivalent."""
        adjacency = self._get_adjacency(self._equivalent_to)
        return adjacency + adjacency.T.tocsr()

    @cached_property
    def _subsumption(self) -> csr_array:
        """[E, E]: each class's direct superclasses and equivalent classes."""
        return self._get_adjacency(self._is_a) + self._equivalence

    @cached_property
    def _relatedness(self) -> csr_array:
        """[E, E]: the symmetric matrix of `related` concepts."""
        adjacency = self._get_adjacency(self._related)
        return adjacency + adjacency.T.tocsr()

    @cached_property
    def _related_to_descendants(self) -> csr_array:
        """[E, E]: for each concept, the concepts that are `related` to it or to one of its descendants."""
        return compute_closure(self._relatedness, self._get_adjacency(self._broader)).T.tocsr()

    @cached_property
    def _disjointness(self) -> csr_array:
        """[E, E]: the symmetric matrix of disjoint classes."""
        pairs = np.stack([self.vocabulary.encode_entities(ids) for ids in self._graph.disjoint], 1)
        pairs = drop_incomplete(pairs)
        return self._build_adjacency(np.concatenate([pairs, pairs[:, ::-1]]))

    def _get_hierarchy_pairs(self) -> IndexArray:
        """Return (child, parent) for each fact of a hierarchy relation."""
        return self._facts[self.vocabulary.is_hierarchical[self._facts[:, 1]]][:, ::2]

    def _to_entity_mask(self, ids: pl.Series) -> BoolArray:
        return self.vocabulary.entity_ids.is_in(ids.implode()).to_numpy(writable=True)

    def _get_edges(self, relation: int) -> csr_array:
        """Return the adjacency matrix of `relation`, with the equivalences if it is `is_a`."""
        return self._subsumption if relation == self._is_a else self._get_adjacency(relation)

    def _get_adjacency(self, relation: int | None) -> csr_array:
        """Return the cached adjacency matrix [E, E] of the directed `relation`. It is empty for None."""
        if relation is None:
            return self._build_adjacency(self._facts[:0, ::2])
        if relation not in self._adjacency_cache:
            relation_count = len(self.vocabulary.relations)
            pairs = self._facts[self._facts[:, 1] == relation % relation_count][:, ::2]
            is_forward = relation < relation_count
            self._adjacency_cache[relation] = self._build_adjacency(pairs if is_forward else pairs[:, ::-1])
        return self._adjacency_cache[relation]

    def _build_adjacency(self, pairs: IndexArray) -> csr_array:
        return csr_array((np.ones(len(pairs), bool), pairs.T), shape=(self._entity_count, self._entity_count))

    def _drop_cycle_edges(self, adjacency: csr_array) -> csr_array:
        """Return `adjacency` without the edges inside strongly connected components."""
        pairs, components = np.stack(adjacency.nonzero(), 1), label_strong_components(adjacency)
        return self._build_adjacency(pairs[components[pairs[:, 0]] != components[pairs[:, 1]]])

    def _encode_one_hot(self, entities: IndexArray) -> tuple[csr_array, IndexArray]:
        """Return a one-hot matrix [u, E] of the u unique `entities`, and each entity's row in it."""
        unique_entities, rows = np.unique(entities, return_inverse=True)
        row_count = len(unique_entities)
        csr_arrays = np.ones(row_count, bool), unique_entities, np.arange(row_count + 1)
        return csr_array(csr_arrays, shape=(row_count, self._entity_count)), rows


def _find_reachable_mask(sources: IndexArray, adjacency: csr_array) -> BoolArray:
    """Return a mask [E] of `sources` and of the entities reachable from them in `adjacency` [E, E]."""
    entries = np.ones(len(sources), bool), (np.zeros_like(sources), sources)
    mask: BoolArray = compute_closure(csr_array(entries, shape=(1, adjacency.shape[0])), adjacency).toarray()[
        0
    ]
    return mask


def _rows_intersect(first: csr_array, second: csr_array) -> BoolArray:
    """Return whether each row of `first` [n, E] has an entry in common with that row of `second`."""
    has_common_entry: BoolArray = first.multiply(second).count_nonzero(axis=1) > 0
    return has_common_entry


def _split_into_batches(rows: IndexArray) -> list[IndexArray]:
    return np.array_split(rows, len(rows) // _BATCH_SIZE + 1)
