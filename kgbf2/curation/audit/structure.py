"""Structural audits: hierarchy cycles, violated disjointness axioms and redundant links."""

import networkx as nx
import numpy as np
import polars as pl

from kgbf2.curation.explanation.index import deduplicate_facts, encode_asserted_facts
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import EQUIVALENT_TO, INSTANCE_OF, IS_A, RELATED, TRIPLE
from kgbf2.graph.traversal import get_entries
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, drop_incomplete, isin_rows
from kgbf2.utils.caching import cached_property

_MAX_TRACED_LINKS = 1000
"""Only this many findings get a reason that lists their cycle, which takes a shortest-path search."""
_MAX_LISTED_TERMS = 12
_VIOLATION_SCHEMA = ("head", "first", "second")


class StructureAnalyzer:
    """Finds cycles, disjointness violations and redundant links among the asserted facts of `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._vocabulary = graph.vocabulary
        self._labels = graph.entities.select(pl.coalesce("label", "id")).to_series()
        self.facts = encode_asserted_facts(graph, self._vocabulary)

    def find_cycle_links(self) -> pl.DataFrame:
        """Return each canonical triple on a cycle with a `reason`, smallest strong component first."""
        components = sorted(self.reasoner.find_cycles(), key=len)
        links, reasons = [self.facts[:0]], list[str]()
        for component in components:
            # A cycle may pass through an equivalence, but its findings are the hierarchy links.
            equivalences = self._select_facts(component, EQUIVALENT_TO)
            links.append(component[~isin_rows(component, equivalences)])
            traced_edges = links[-1][: max(_MAX_TRACED_LINKS - len(reasons), 0), ::2].tolist()
            edges = np.concatenate([component[:, ::2], equivalences[:, ::-2]])
            digraph = nx.DiGraph(edges.tolist() if traced_edges else [])
            for head, tail in traced_edges:
                reasons.append(self._describe_cycle([head, *nx.shortest_path(digraph, tail, head)]))
            untraced_count = len(links[-1]) - len(traced_edges)
            reasons += [f"It is one of {len(links[-1]):,} links that form cycles."] * untraced_count
        findings = self._vocabulary.decode_triples(np.concatenate(links))
        return findings.with_columns(reason=pl.Series(reasons, dtype=pl.String))

    def find_disjointness_links(self) -> pl.DataFrame:
        """Return each canonical triple that contradicts a disjointness axiom, with a `reason`.

        These are the links that put a term in two disjoint classes, and each `related` to an ancestor.
        """
        findings = pl.concat([self._find_disjoint_parent_links(), self.find_related_ancestor_links()])
        return findings.unique(TRIPLE, keep="first", maintain_order=True)

    def find_redundant_links(self, candidates: pl.DataFrame | None = None) -> pl.DataFrame:
        """Return each canonical triple that the other facts entail, with a `reason`.

        Only the triples `candidates` are tested, or by default all facts. A fact that is part of a logical
        definition is never redundant.
        """
        vocabulary = self._vocabulary
        is_tested = None
        if candidates is not None:
            triples = vocabulary.canonicalize_triples(drop_incomplete(vocabulary.encode_triples(candidates)))
            is_tested = isin_rows(vocabulary.canonicalize_triples(self.facts), triples)
        witnesses = self.reasoner.find_redundancy_witnesses(self.facts, is_tested)  # [fact], an entity
        definitions = self._graph.facts.filter(axiom="equivalence")
        definition_facts = drop_incomplete(vocabulary.encode_triples(definitions))
        required_facts = np.concatenate([self.facts[witnesses == MISSING_INDEX], definition_facts])
        is_redundant = ~isin_rows(
            vocabulary.canonicalize_triples(self.facts), vocabulary.canonicalize_triples(required_facts)
        )
        witness_labels = self._labels.gather(witnesses[is_redundant])
        reason = "It follows from the other links, through " + witness_labels + "."
        findings = vocabulary.decode_triples(self.facts[is_redundant]).with_columns(reason=reason)
        return findings.unique(TRIPLE, keep="first", maintain_order=True)

    def to_asserted_direction(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Rewrite the canonical triples of `findings` as the graph asserts them, and drop non-facts."""
        vocabulary = self._vocabulary
        triples = drop_incomplete(vocabulary.encode_triples(findings))
        is_reported = isin_rows(vocabulary.canonicalize_triples(self.facts), triples)
        facts = deduplicate_facts(vocabulary, self.facts[is_reported])
        relation_ids = {index: id for id, index in vocabulary.relation_to_index.items()}
        asserted = pl.DataFrame(
            {
                "head": vocabulary.entity_ids.gather(facts[:, 0]),
                "relation": pl.Series([relation_ids[i] for i in facts[:, 1].tolist()], dtype=pl.String),
                "tail": vocabulary.entity_ids.gather(facts[:, 2]),
            }
        )
        mapping = vocabulary.decode_triples(facts).with_columns(asserted=asserted.to_struct())
        return findings.join(mapping, TRIPLE, maintain_order="left").drop(TRIPLE).unnest("asserted")

    @cached_property
    def reasoner(self) -> Reasoner:
        return Reasoner(self._vocabulary, self._graph, self.facts)

    def _find_disjoint_parent_links(self) -> pl.DataFrame:
        """Return the links that lead toward two disjoint classes from the highest terms that are in both."""
        reasoner = self.reasoner
        violations = pl.DataFrame(reasoner.find_disjointness_violations(), _VIOLATION_SCHEMA, orient="row")
        facts = self._vocabulary.canonicalize_triples(self.facts)
        links = np.concatenate(
            [
                self._select_facts(facts, IS_A, INSTANCE_OF, EQUIVALENT_TO),
                self._select_facts(facts, EQUIVALENT_TO)[:, ::-1],
            ]
        )
        rows = violations.join(pl.DataFrame(links, TRIPLE, orient="row"), "head").sort(pl.all())
        tail_ancestors, row_indices = reasoner.get_ancestors(rows["tail"].to_numpy()), np.arange(len(rows))
        reaches_first, reaches_second, reaches_head = (
            pl.Series(get_entries(tail_ancestors, row_indices, rows[column].to_numpy()))
            for column in ("first", "second", "head")
        )
        rows = rows.with_columns(is_inherited=reaches_first & reaches_second & ~reaches_head)
        # Equivalent terms all reach both classes, so of their links only those at one of the classes count.
        is_disjoint_class = (rows["head"] == rows["first"]) | (rows["head"] == rows["second"])
        rows = rows.filter(
            (reaches_first != reaches_second) | (reaches_head & is_disjoint_class),
            ~pl.col("is_inherited").any().over("head", "first", "second"),
        )
        term, first, second = (self._labels.gather(rows[column]) for column in ("head", "first", "second"))
        reason = "It puts " + term + " under both " + first + " and " + second + ", which are disjoint."
        return self._vocabulary.decode_triples(rows.select(TRIPLE).to_numpy()).with_columns(reason=reason)

    def find_related_ancestor_links(self) -> pl.DataFrame:
        """Return each `related` link from a concept to its ancestor, with a `reason`."""
        concepts, ancestors = self.reasoner.find_related_ancestors().T
        relations = np.full(len(concepts), self._vocabulary.relation_to_index.get(RELATED, MISSING_INDEX))
        ancestry = self._labels.gather(ancestors) + " is an ancestor of " + self._labels.gather(concepts)
        findings = self._vocabulary.decode_triples(np.stack([concepts, relations, ancestors], 1))
        return findings.with_columns(reason=ancestry + ", so SKOS does not allow them to be related.")

    def _select_facts(self, facts: IndexArray, *relation_ids: str) -> IndexArray:
        """Return the rows of the canonical `facts` [n, 3] that have one of `relation_ids`."""
        relations = [self._vocabulary.relation_to_index.get(id, MISSING_INDEX) for id in relation_ids]
        return facts.compress(np.isin(facts[:, 1], relations), 0)

    def _describe_cycle(self, cycle: list[int]) -> str:
        """Describe `cycle`, a list of entity indices that starts and ends with the same entity."""
        if len(cycle) == 2:
            return "It links a term to itself."
        if len(cycle) > _MAX_LISTED_TERMS:
            return f"It closes a cycle of {len(cycle) - 1:,} links."
        return f"It closes a cycle: {' → '.join(self._labels.gather(cycle))}."
