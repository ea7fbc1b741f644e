"""OWL EL reasoning: the completion rules of EL++, evaluated semi-naively with sparse Boolean products.

`Reasoner` follows only the asserted links. This module also applies logical definitions, general class
axioms, domains, ranges, subproperties and property chains. The shapes are those of `el_ontology`.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kgbf2.graph.el_ontology import NOTHING, SUBSUMPTION_RELATIONS, THING, ElOntology, build_matrix
from kgbf2.graph.schema import EQUIVALENT_TO
from kgbf2.graph.traversal import compute_closure, get_entries
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray, find_indices
from kgbf2.utils.caching import cached_property


class Classification:
    """The entailed superclasses and links of `classes`, and of the fillers that they depend on.

    Links are computed for the roles that definitions need, and for `roles`. Disjointness is applied last, so
    an unsatisfiable class keeps its actual superclasses, which explain it.
    """

    def __init__(self, ontology: ElOntology, classes: IndexArray, roles: Iterable[int] = ()) -> None:
        self.ontology = ontology
        class_count, restriction_count = ontology.restrictions.shape
        self._empty = csr_array((class_count, class_count), dtype=bool)
        self.superclasses = self._empty
        """[N, N]: row ⊑ column. The row of a class that was not needed is empty."""
        self._restrictions = csr_array((class_count, restriction_count), dtype=bool)
        self._is_active = np.zeros(class_count, bool)
        self._links = _RoleLinks(ontology, {*ontology.existentials[:, 1].tolist(), *roles})
        self._propagations: dict[int, csr_array] = defaultdict(lambda: self._empty)
        """By role, [N, N]: ∃role.row ⊑ column."""
        self._conjunction_candidates = np.empty((0, 2), np.int64)
        self._saturate_classes(classes)

    @cached_property
    def clashes(self) -> IndexArray:
        """Rows (class, first, second) where the class is below two disjoint classes, or twice `NOTHING`."""
        first, second = (np.append(indices, NOTHING) for indices in self.ontology.disjoint.nonzero())
        members = self.superclasses.T.tocsr()
        pairs, classes = members[first].multiply(members[second]).nonzero()
        return np.stack([classes, first[pairs], second[pairs]], 1, dtype=np.int64)

    @cached_property
    def successors(self) -> csr_array:
        """[N, N]: the filler of each restriction that a class has or inherits."""
        return self._restrictions @ self._fillers

    @cached_property
    def is_unsatisfiable(self) -> BoolArray:
        """[N]: whether each class has a clash, or depends on an instance of a class that does."""
        mask = np.zeros(len(self._is_active), bool)
        mask[self.clashes[:, 0]] = True
        while (is_new := (self.successors @ mask) & ~mask).any():
            mask |= is_new
        return mask

    def is_subclass(self, subclasses: IndexArray, superclasses: IndexArray) -> BoolArray:
        """Return whether each of `subclasses` is below, or equal to, its superclass. Both may be missing."""
        return _get_optional_entries(self.superclasses, subclasses, superclasses)

    def has_link(self, classes: IndexArray, role: int, fillers: IndexArray) -> BoolArray:
        """Return whether each of `classes` is below ∃role.filler. `role` must be one of `roles`."""
        unique_classes, rows = np.unique(classes.clip(0), return_inverse=True)
        reached = self._links.by_role[role][unique_classes] @ self.superclasses
        return _get_optional_entries(reached, np.where(classes == MISSING_INDEX, classes, rows), fillers)

    def find_equivalent_pairs(self) -> IndexArray:
        """Return the pairs [n, 2] of named, satisfiable classes that are equivalent, in both orders."""
        pairs = np.stack(self.superclasses.multiply(self.superclasses.T).nonzero(), 1, dtype=np.int64)
        is_eligible = self.ontology.is_named & ~self.is_unsatisfiable
        return pairs.compress((pairs[:, 0] != pairs[:, 1]) & is_eligible[pairs].all(1), 0)

    def _saturate_classes(self, classes: IndexArray) -> None:
        ontology, derived = self.ontology, self._activate_classes(classes)
        while (derived := derived > self.superclasses).nnz:
            added = compute_closure(derived, ontology.parents) > self.superclasses
            added.sort_indices()
            self.superclasses = self.superclasses + added
            restrictions = (added @ ontology.restrictions) > self._restrictions
            self._restrictions = self._restrictions + restrictions
            added_links, domains = self._links.add_restrictions(restrictions)
            parts = [
                self._activate_classes(ontology.restriction_fillers[restrictions.indices]),
                domains,
                self._derive_conjunctions(added),
                *self._derive_existentials(added, added_links),
            ]
            derived = _add_matrices(parts, self._empty)

    def _activate_classes(self, classes: IndexArray) -> csr_array:
        """Return the trivial superclasses of the inactive classes among `classes` and their fillers."""
        classes = classes[~self._is_active[classes]]
        if not len(classes):
            return self._empty
        # Activating the fillers now saves one round of saturation for each level of them.
        start = build_matrix(np.zeros_like(classes), classes, shape=(1, len(self._is_active)))
        reached = compute_closure(start, self.ontology.parents + self._asserted_fillers)
        classes = np.union1d(classes, (reached @ self._asserted_fillers).indices)
        classes = classes[~self._is_active[classes]]
        self._is_active[classes] = True
        superclasses = np.concatenate([classes, np.full_like(classes, THING)])
        return build_matrix(np.tile(classes, 2), superclasses, shape=self._empty.shape)

    def _derive_conjunctions(self, added: csr_array) -> csr_array:
        """Return the intersections whose conjuncts are all superclasses of a class, after `added` ones."""
        candidates = np.stack((added @ self._conjunction_triggers).nonzero(), 1)
        candidates = np.concatenate([self._conjunction_candidates, candidates])
        candidates = candidates[~get_entries(self.superclasses, *candidates.T)]
        indices, conjuncts = self.ontology.conjuncts[candidates[:, 1]].nonzero()
        is_incomplete = np.zeros(len(candidates), bool)
        is_incomplete[indices[~get_entries(self.superclasses, candidates[indices, 0], conjuncts)]] = True
        self._conjunction_candidates = candidates[is_incomplete]
        return build_matrix(*candidates[~is_incomplete].T, shape=self._empty.shape)

    def _derive_existentials(
        self, added: csr_array, added_links: dict[int, csr_array]
    ) -> Iterable[csr_array]:
        """Yield the restrictions that follow from the `added` superclasses of fillers, or `added_links`."""
        classes, roles, _ = self.ontology.existentials.T
        fillers, rows = (added @ self._existential_triggers).nonzero()
        for role, links in added_links.items():
            if role in self._propagations:
                yield links @ self._propagations[role]
        row_roles = roles[rows]
        for role in np.flatnonzero(np.bincount(row_roles)).tolist():
            has_role = row_roles == role
            propagations = build_matrix(fillers[has_role], classes[rows[has_role]], shape=self._empty.shape)
            self._propagations[role] = self._propagations[role] + propagations
            yield self._links.by_role[role] @ propagations

    @cached_property
    def _fillers(self) -> csr_array:
        """[K, N]: the filler of each restriction."""
        fillers = self.ontology.restriction_fillers
        return build_matrix(np.arange(len(fillers)), fillers, shape=(len(fillers), len(self._is_active)))

    @cached_property
    def _asserted_fillers(self) -> csr_array:
        return self.ontology.restrictions @ self._fillers

    @cached_property
    def _existential_triggers(self) -> csr_array:
        """[N, existential]: the rows of `existentials` that have each class as their filler."""
        fillers = self.ontology.existentials[:, 2]
        return build_matrix(fillers, np.arange(len(fillers)), shape=(len(self._is_active), len(fillers)))

    @cached_property
    def _conjunction_triggers(self) -> csr_array:
        """[N, N]: the intersections of which each class is the rarest conjunct.

        An intersection is tested only for the classes below that conjunct. A genus such as "cell" is a
        conjunct of thousands, and so rarely the trigger.
        """
        intersections, conjuncts = self.ontology.conjuncts.nonzero()
        use_counts = np.bincount(conjuncts, minlength=len(self._is_active))
        order = np.lexsort((self.ontology.is_named[conjuncts], use_counts[conjuncts], intersections))
        rarest = order[np.diff(intersections[order], prepend=-1) != 0]
        return build_matrix(conjuncts[rarest], intersections[rarest], shape=self._empty.shape)


class _RoleLinks:
    """For `roles` and the members of chains, the links [N, N] where row ⊑ ∃role.column."""

    def __init__(self, ontology: ElOntology, roles: set[int]) -> None:
        self._ontology = ontology
        class_count, restriction_count = ontology.restrictions.shape
        self._empty = csr_array((class_count, class_count), dtype=bool)
        superroles = [set(row) for row in ontology.superroles.tolil().rows]
        chains = _select_useful_chains(ontology, roles, superroles)
        roles = roles.union(*(chain[:2] for chain in chains))
        self._superroles = [sorted(row & roles) for row in superroles]
        self._chains = [chain for chain in chains if len(set(chain)) > 1]
        self._steps = {chain[0]: self._empty for chain in chains if len(set(chain)) == 1}
        """For each transitive role, the links that its transitivity did not derive."""
        self.by_role = dict.fromkeys(roles, self._empty)
        subroles = ontology.superroles[ontology.restriction_roles].T.tocsr()  # [R, K]
        self._fillers_by_role = {}
        for role in roles:
            rows = subroles.indices[subroles.indptr[role] : subroles.indptr[role + 1]]
            fillers = ontology.restriction_fillers[rows]
            self._fillers_by_role[role] = build_matrix(rows, fillers, shape=(restriction_count, class_count))

    def add_restrictions(self, restrictions: csr_array) -> tuple[dict[int, csr_array], csr_array]:
        """Add the links that follow from `restrictions` [N, K]. Return them by role, and their domains."""
        pending: dict[int, list[csr_array]] = defaultdict(list)
        added: dict[int, list[csr_array]] = defaultdict(list)
        domains: list[csr_array] = []
        used_roles = np.flatnonzero(np.bincount(self._ontology.restriction_roles[restrictions.indices]))
        for role in {superrole for used_role in used_roles for superrole in self._superroles[used_role]}:
            pending[role].append(restrictions @ self._fillers_by_role[role])
        while pending:
            # A subrole goes first, so that its superroles are updated less often.
            role = max(pending, key=lambda role: (len(self._superroles[role]), role))
            if not (links := self._add_links(role, _add_matrices(pending.pop(role), self._empty))).nnz:
                continue
            added[role].append(links)
            if role in self._steps:
                for superrole in set(self._superroles[role]) - {role}:
                    pending[superrole].append(links)
            for first, second, target in self._chains:
                factors = [(links, self.by_role[second])] * (first == role)
                factors += [(self.by_role[first], links)] * (second == role)
                for left, right in factors:
                    if left.nnz and right.nnz and (composed := left @ right).nnz:
                        domains += self._get_domains(composed, target)
                        for superrole in self._superroles[target]:
                            pending[superrole].append(composed)
        added_links = {role: _add_matrices(parts, self._empty) for role, parts in added.items()}
        return added_links, _add_matrices(domains, self._empty)

    def _add_links(self, role: int, links: csr_array) -> csr_array:
        """Add `links` to `role` with their transitive consequences, and return the new ones."""
        known = self.by_role[role]
        links = links > known
        if links.nnz and role in self._steps:
            self._steps[role] = self._steps[role] + links
            links = compute_closure(links + known @ links, self._steps[role]) > known
        if links.nnz:
            self.by_role[role] = known + links
        return links

    def _get_domains(self, links: csr_array, role: int) -> list[csr_array]:
        """Return matrices [N, N] that put the classes with one of `links` below the domains of `role`."""
        domains, classes = self._ontology.domains, np.flatnonzero(np.diff(links.indptr))
        return [
            build_matrix(classes, np.full_like(classes, domain), shape=links.shape)
            for domain in domains.indices[domains.indptr[role] : domains.indptr[role + 1]]
        ]


def find_entailed_links(ontology: ElOntology, rows: pl.DataFrame) -> BoolArray:
    """Return whether `ontology` entails each of `rows`, which has the `TRIPLE` columns.

    A link other than `is_a`, `instance_of` and `equivalent_to` is read as an existential restriction.
    """
    heads, tails = ontology.encode_classes(rows["head"]), ontology.encode_classes(rows["tail"])
    is_equivalence = (rows["relation"] == EQUIVALENT_TO).to_numpy()
    is_subsumption = rows["relation"].is_in(SUBSUMPTION_RELATIONS).to_numpy()
    roles = np.where(is_subsumption, MISSING_INDEX, find_indices(rows["relation"], ontology.role_ids))
    classes, used_roles = (
        np.concatenate([heads, tails[is_equivalence]]),
        set(roles.tolist()) - {MISSING_INDEX},
    )
    classification = Classification(ontology, classes[classes != MISSING_INDEX], used_roles)
    is_entailed: BoolArray = is_subsumption & classification.is_subclass(heads, tails)
    is_entailed &= ~is_equivalence | classification.is_subclass(tails, heads)
    for role in used_roles:
        has_role = roles == role
        is_entailed[has_role] = classification.has_link(heads[has_role], role, tails[has_role])
    return is_entailed


def _select_useful_chains(
    ontology: ElOntology, roles: set[int], superroles: list[set[int]]
) -> list[tuple[int, int, int]]:
    """Return the chains whose links can reach one of `roles`, a domain, or another useful chain."""
    has_domain = np.diff(ontology.domains.indptr) > 0
    chains, needed_roles = list(map(tuple, ontology.chains.tolist())), set(roles)
    while True:
        useful = [chain for chain in chains if has_domain[chain[2]] or superroles[chain[2]] & needed_roles]
        if needed_roles >= (members := {role for chain in useful for role in chain[:2]}):
            return useful
        needed_roles |= members


def _add_matrices(matrices: list[csr_array], empty: csr_array) -> csr_array:
    """Return the union of `matrices`, or `empty`. The smallest are added first."""
    first, *others = sorted((matrix for matrix in matrices if matrix.nnz), key=lambda m: m.nnz) or [empty]
    return sum(others, first)


def _get_optional_entries(matrix: csr_array, rows: IndexArray, columns: IndexArray) -> BoolArray:
    """Like `get_entries`, and false where an index is `MISSING_INDEX`."""
    mask: BoolArray = (rows != MISSING_INDEX) & (columns != MISSING_INDEX)
    mask[mask] = get_entries(matrix, rows[mask], columns[mask])
    return mask
