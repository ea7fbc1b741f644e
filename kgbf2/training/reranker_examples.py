"""The general reranker's examples: the labeled candidates of queries whose answers are hidden."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, get_unique_rows, isin_rows
from kgbf2.models.ranker import Ranker
from kgbf2.reranking.candidates import CandidateGenerator
from kgbf2.reranking.network import CandidateBatch
from kgbf2.utils.deadlines import iter_slices_until
from kgbf2.utils.progress import ProgressCallback

_MAX_ROOT_COUNT = 20


@dataclass(frozen=True)
class ExampleSource:
    """Builds examples from a `generator` that does not know the `hidden` triples [n, 3].

    The `masked` triples are true as well, but serve another purpose, so they are neither label.
    """

    generator: CandidateGenerator
    hidden: IndexArray
    masked: IndexArray

    def sample_queries(
        self, max_queries: int, random_anchor_ratio: float, rng: np.random.Generator
    ) -> IndexArray:
        """Return (anchor, relation) queries [n, 2]: up to `max_queries` of `hidden`, and random ones.

        There are `random_anchor_ratio` random queries per sampled query. They have the same relations, and
        half of their anchors have relations that make this one plausible. The roots are always queried.
        """
        feature_set = self.generator.feature_set
        vocabulary = feature_set.context.metadata.vocabulary
        queries = get_unique_rows(vocabulary.expand_equivalent_triples(self.hidden)[:, :2])
        queries = rng.permutation(queries)[: max(max_queries, 1)]
        random_queries = queries[: round(random_anchor_ratio * len(queries))].copy()
        for relation in np.unique(random_queries[:, 1]).tolist():
            rows = np.flatnonzero(random_queries[:, 1] == relation)
            is_allowed = feature_set.context.get_answer_mask(vocabulary.invert_relation(relation))
            is_plausible = is_allowed & feature_set.profiles.find_plausible_anchors(relation)
            for selected_rows, mask in ((rows, is_allowed), (rows[::2], is_plausible)):
                if mask.any():
                    random_queries[selected_rows, 0] = rng.choice(np.flatnonzero(mask), len(selected_rows))
        queries = np.concatenate([queries, random_queries, self._list_root_queries()])
        return rng.permutation(get_unique_rows(queries))

    def label_candidates(
        self, queries: IndexArray, advance: ProgressCallback, deadline: float = math.inf
    ) -> tuple[CandidateBatch, IndexArray]:
        """Return the candidates of `queries` [n, 2], and the triples [n, candidate, 3] that they form.

        The queries that are left at `deadline`, a `time.monotonic` value, are dropped.
        """
        to_tensor = Ranker(self.generator.model).to_tensor
        expand_triples = self.generator.model.catalogue.vocabulary.expand_equivalent_triples
        slices = iter_slices_until(deadline, len(queries))
        parts = [self.generator.compute_query_features(queries[rows], advance=advance) for rows in slices]
        features = torch.cat([part[0] for part in parts]) if len(parts) > 1 else parts[0][0]
        candidates, queries = np.concatenate([part[1] for part in parts]), queries[: len(features)]
        triples = np.stack(np.broadcast_arrays(queries[:, :1], queries[:, 1:], candidates), 2)
        is_positive, is_masked = (
            isin_rows(triples.reshape(-1, 3), expand_triples(true_triples)).reshape(candidates.shape)
            for true_triples in (self.hidden, self.masked)
        )
        mask = (candidates != MISSING_INDEX) & ~is_masked
        labels = to_tensor(mask & is_positive)
        return CandidateBatch(features, to_tensor(queries[:, 1]), to_tensor(mask), labels), triples.clip(0)

    def _list_root_queries(self) -> IndexArray:
        """Return the parent queries [n, 2] of each hierarchy's roots, or of those with the most children.

        A hidden link leaves a term that resembles a root. Real roots are too rare for random queries, so
        without these the network would learn that every such term lacks a parent.
        """
        feature_set = self.generator.feature_set
        metadata, count_answers = feature_set.context.metadata, feature_set.profiles.count_answers
        hierarchies = np.flatnonzero(metadata.vocabulary.is_hierarchical)
        queries = [np.empty((0, 2), np.int64)]
        for relation in hierarchies[metadata.is_predicted[hierarchies]].tolist():
            is_root = count_answers(relation) == 0
            child_counts = count_answers(metadata.vocabulary.invert_relation(relation)) * is_root
            roots = np.argsort(-child_counts, kind="stable")[:_MAX_ROOT_COUNT]
            queries.append(np.stack([roots, np.full_like(roots, relation)], 1)[child_counts[roots] > 0])
        return np.concatenate(queries)
