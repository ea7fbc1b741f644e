"""The edit reranker's training examples: labeled candidates for queries on an edited copy of the graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, isin_rows
from kgbf2.models.ranker import iter_relation_batches
from kgbf2.reranking.edits.candidates import STATE_FEATURE, EditCandidateGenerator
from kgbf2.reranking.edits.context_features import MIN_CONTEXT_PROBABILITY
from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.reranking.features.protocol import Array
from kgbf2.training.edits import EditedGraph
from kgbf2.utils.progress import ProgressCallback

_STRATUM = ("is_hierarchical", "is_inverse", "is_new", "has_answer")
_QUERY_BUDGETS = {
    (True, False, True, True): 4800,
    (True, True, True, True): 1200,
    (True, True, True, False): 600,
    (True, False, False, True): 1800,
    (True, False, False, False): 3600,
    (False, False, False, True): 1800,
    (False, False, False, False): 3000,
}
"""The number of queries over all copies, by the values of `_STRATUM`."""
_DEFAULT_QUERY_BUDGET = 300
_MAX_RELATIONS = 8
"""Each relation has a fixed cost, so only the most frequent ones are queried. All share one classifier."""
_BATCH_SIZE = 512
_UNIFORM_NEGATIVE_RATE = 0.2
_NEGATED_POSITIVE_RATE = 0.1
_MIN_NEGATIVE_RATE = 0.02


@dataclass(frozen=True)
class Examples:
    features: Array
    """[example, feature]"""
    rows: pl.DataFrame
    """The columns of `ExampleBuilder.sample_queries`, `candidate`, `label`, `weight`, `state` and flags.

    `weight` is the number of its query's candidates that the row represents. `is_shown` is false if a run on
    the real graph could not show the row. `is_labeled` is false if it is only context for the other rows.
    """

    @classmethod
    def concatenate(cls, parts: list["Examples"]) -> "Examples":
        return cls(np.concatenate([part.features for part in parts]), pl.concat(part.rows for part in parts))


class ExampleBuilder:
    """Builds examples from the copy `edited`, whose facts `generator` uses."""

    def __init__(
        self,
        generator: EditCandidateGenerator,
        feature_names: list[str],
        edited: EditedGraph,
        reasoner: Reasoner,
        test_triples: IndexArray,
        rng: np.random.Generator,
    ) -> None:
        """`test_triples` give the reported metrics, so they become neither positives nor negatives."""
        self._generator, self._reasoner, self._rng = generator, reasoner, rng
        self._vocabulary = vocabulary = generator.model.catalogue.vocabulary
        self._feature_names = feature_names
        self._is_linked = generator.pair_features.is_linked
        hidden = edited.hidden[~isin_rows(edited.hidden, test_triples)]
        hidden = hidden[~reasoner.is_entailed(hidden)]
        self._positives = vocabulary.expand_equivalent_triples(hidden)
        self._masked = vocabulary.expand_equivalent_triples(np.concatenate([edited.ambiguous, test_triples]))
        self._linked_hidden = hidden[self._is_linked[hidden[:, ::2]].all(1)]

    def sample_queries(self, budget_fraction: float) -> pl.DataFrame:
        """Return random queries in random order, `budget_fraction` of each stratum's budget.

        The columns are `anchor`, `relation`, those of `_STRATUM`, `query_weight` (the number of queries that
        the row represents) and `hidden_fraction` (hidden links per remaining link, between linked terms).
        """
        queries = self._rng.permutation(self._list_queries())
        anchors, relations = queries.T
        relation_count, positives = len(self._vocabulary.relations), self._positives
        # A real graph has no removed terms, so such an answer does not make a query a useful example.
        answered = positives[self._is_linked[positives[:, 2]] | ~self._is_linked[positives[:, 0]]]
        is_hierarchical = self._vocabulary.is_hierarchical[relations % relation_count]
        columns = {
            "anchor": anchors,
            "relation": relations,
            "is_hierarchical": is_hierarchical,
            "is_inverse": relations >= relation_count,
            "is_new": ~self._is_linked[anchors],
            "has_answer": isin_rows(queries, answered[:, :2]),
            "hidden_fraction": self._compute_hidden_fractions()[is_hierarchical.astype(np.int64)],
        }
        samples = []
        for stratum, rows in pl.DataFrame(columns).group_by(_STRATUM, maintain_order=True):
            count = math.ceil(budget_fraction * _QUERY_BUDGETS.get(stratum, _DEFAULT_QUERY_BUDGET))
            samples.append(rows.head(count).with_columns(query_weight=max(len(rows) / count, 1.0)))
        sample = pl.concat(samples)
        # The context of a new term's children includes the scores of its parents.
        parent_queries = sample.filter("is_hierarchical", "is_inverse", "is_new").with_columns(
            pl.col("relation") - relation_count, is_inverse=False, has_answer=True, query_weight=1.0
        )
        sample = pl.concat([sample, parent_queries]).unique(
            ["anchor", "relation"], maintain_order=True, keep="first"
        )
        return sample[self._rng.permutation(len(sample))]

    def build_examples(
        self, queries: pl.DataFrame, pilot: TreeEnsemble | None, advance: ProgressCallback
    ) -> Examples:
        """Return the positives of `queries`, and sampled negatives, mainly those that `pilot` finds hard.

        A negative is kept for certain if `pilot` gives it `MIN_CONTEXT_PROBABILITY` or more.
        """
        parts = []
        for rows, triples, features in self._iter_candidates(queries):
            labels = isin_rows(triples, self._positives)
            rates = np.full(len(triples), _UNIFORM_NEGATIVE_RATE)
            if pilot:
                rates = (expit(pilot.compute_logits(features)) / MIN_CONTEXT_PROBABILITY).astype(float)
            rates = np.where(labels, 1, rates.clip(_MIN_NEGATIVE_RATE, 1))
            is_kept = self._rng.random(len(rates)) < rates
            table = queries[rows[is_kept]].with_columns(
                candidate=triples[is_kept, 2], label=labels[is_kept], weight=1 / rates[is_kept]
            )
            parts.append(Examples(features[is_kept], table))
            advance(len(np.unique(rows)))
        examples = Examples.concatenate(parts)
        triples = examples.rows.select("anchor", "relation", "candidate").to_numpy()
        is_shown = ~self._reasoner.is_entailed_or_inconsistent(triples)
        is_shown &= self._is_linked[triples[:, 2]] | ~self._is_linked[triples[:, 0]]
        states = examples.features[:, self._feature_names.index(STATE_FEATURE)].astype(np.int64)
        is_labeled = ~isin_rows(triples, self._masked)
        table = examples.rows.with_columns(
            is_labeled=is_labeled, is_shown=is_shown & is_labeled, state=states
        )
        examples = Examples(examples.features, table)
        return Examples.concatenate([examples, self._simulate_negations(examples)])

    def _simulate_negations(self, examples: Examples) -> Examples:
        """Return negatives that equal some true parent links, except that one label negates the other.

        A small ontology has too few pairs such as "X without Y" and "Y" for the classifier to learn this.
        The `candidate` of such a row is `MISSING_INDEX`.
        """
        is_copied = examples.rows.select(
            pl.all_horizontal("label", "is_labeled", "is_hierarchical")
        ).to_numpy()[:, 0]
        is_copied = is_copied & (self._rng.random(len(is_copied)) < _NEGATED_POSITIVE_RATE)
        features = examples.features[is_copied]
        features[:, self._feature_names.index("label.negated_word_count")] += 1
        return Examples(
            features,
            examples.rows.filter(is_copied).with_columns(
                label=False, is_shown=False, candidate=pl.lit(MISSING_INDEX, pl.Int64)
            ),
        )

    def _iter_candidates(self, queries: pl.DataFrame) -> Iterator[tuple[IndexArray, IndexArray, Array]]:
        """Yield the row in `queries`, the triple and the features of each candidate of a batch."""
        generator = self._generator
        anchors, relations = queries["anchor"].to_numpy(), queries["relation"].to_numpy()
        for relation, rows in iter_relation_batches(generator.model, relations, _BATCH_SIZE):
            # The model has learned the hidden facts, so it must not propose candidates.
            inputs = generator.compute_inputs(anchors[rows], relation)
            rows = rows[inputs.rows]
            yield rows, np.stack([anchors[rows], relations[rows], inputs.candidates], 1), inputs.values

    def _list_queries(self) -> IndexArray:
        """Return [query, 2]: the queries of a bulk run in both directions, and those with a hidden answer."""
        vocabulary, feature_set = self._vocabulary, self._generator.feature_set
        is_term = ~self._generator.model.catalogue.entities["text_only"].to_numpy()
        hidden_counts = np.bincount(self._positives[:, 1], minlength=2 * len(vocabulary.relations))
        is_symmetric, queries = vocabulary.get_relation_flags("symmetric"), []
        for forward in np.argsort(-hidden_counts[: len(vocabulary.relations)])[:_MAX_RELATIONS].tolist():
            directions = (
                [forward] if is_symmetric[forward] else [forward, vocabulary.invert_relation(forward)]
            )
            for relation in directions if hidden_counts[forward] else ():
                is_anchor = is_term & feature_set.profiles.find_plausible_anchors(relation)
                is_anchor[self._positives[self._positives[:, 1] == relation, 0]] = True
                anchors = np.flatnonzero(is_anchor)
                queries.append(np.stack([anchors, np.full_like(anchors, relation)], 1))
        return np.concatenate(queries)

    def _compute_hidden_fractions(self) -> Array:
        """Return the hidden links between linked terms per remaining link: of other relations, of parents."""
        facts, is_hierarchical = self._generator.feature_set.facts, self._vocabulary.is_hierarchical
        facts = facts[~self._generator.model.catalogue.is_text(facts)]
        hidden_counts, fact_counts = (
            np.bincount(is_hierarchical[triples[:, 1]], minlength=2)
            for triples in (self._linked_hidden, facts)
        )
        return np.asarray((hidden_counts + 1) / (fact_counts + 10))
