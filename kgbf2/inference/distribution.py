"""bf2 as a generative model: the probabilities of triples, and sampling."""

import logging
import math

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kgbf2.errors import ModelError, UsageError
from kgbf2.evaluation.datasets import TripleFile
from kgbf2.graph.vocabulary import BoolArray, IndexArray, drop_incomplete, isin_rows
from kgbf2.inference.predictor import Predictor
from kgbf2.models.ranker import Ranker
from kgbf2.nn.sampling import BoltzmannDistribution
from kgbf2.reading.input import InputFile
from kgbf2.utils.progress import show_progress

log = logging.getLogger(__name__)

MAX_EXACT_SCORES = 1 << 27
"""A sum over more triples than this is estimated from a sample of about this size."""
_MAX_SAMPLES = 10_000_000
_MAX_SEED = 2**32 - 1


class TripleDistribution:
    """P(head, relation, tail) ∝ exp(−β · energy), over the model's relations and the graph's entities."""

    def __init__(self, predictor: Predictor, seed: int, *, exact: bool) -> None:
        """With `exact`, sums cover all triples, even if there are more than `MAX_EXACT_SCORES`."""
        card = predictor.bundle.card
        if card.model != "bf2":
            raise ModelError(
                f"{card.name} is a {card.model} model, whose scores define no distribution. Name a bf2 model."
            )
        self._predictor, self._vocabulary = predictor, predictor.vocabulary
        self._ranker = Ranker(predictor.bundle.model)
        self._generator = torch.Generator(self._ranker.model.device).manual_seed(validate_seed(seed))
        self._max_scores = math.inf if exact else MAX_EXACT_SCORES
        self._relations = np.arange(len(self._vocabulary.relations))

    def compute_likelihood(self, triples: InputFile | list[tuple[str, str, str]]) -> pl.DataFrame:
        """Return the joint and the three conditional probabilities of each of `triples`, in order."""
        lookup = self._predictor.lookup
        if isinstance(triples, list) and len(triples) == 1:
            # Resolve a single triple here, so that an error about its names has no line number.
            head, relation, tail = triples[0]
            triples = [
                (lookup.resolve_entity(head), lookup.resolve_relation(relation), lookup.resolve_entity(tail))
            ]
        file = TripleFile.read(triples, lookup)
        if file.is_unseen.any():
            raise file.build_unknown_name_error()
        probabilities = self._compute_probabilities(self._vocabulary.encode_triples(file.resolved_ids))
        return self._predictor.add_labels(file.resolved_ids.hstack(probabilities))

    def sample_triples(
        self, head: str | None, relation: str | None, tail: str | None, count: int, *, include_text: bool
    ) -> pl.DataFrame:
        """Sample `count` triples, conditioned on those of `head`, `relation` and `tail` that are not None."""
        if not 1 <= count <= _MAX_SAMPLES:
            raise UsageError(f"--count must be from 1 to {_MAX_SAMPLES:,}, got {count}.")
        if None not in (head, relation, tail):
            raise UsageError(
                f"At most two of head, relation and tail may be given, got {(head, relation, tail)}. "
                "For complete triples, use `likelihood`."
            )
        predictor = self._predictor
        source, target = (None if name is None else predictor.get_entity_index(name) for name in (head, tail))
        relation_index = None
        if relation is not None:
            relation_index = self._vocabulary.relation_to_index[predictor.lookup.resolve_relation(relation)]
        entity_mask, relations = self._get_support(source, relation_index, target, include_text)
        with show_progress("Sampling"):
            if source is None and target is not None:
                distribution = self._build_distribution(entity_mask).to_reversed()
                triples = self._sample_indices(distribution, [target], relations, count)[:, ::-1]
            else:
                target_mask = entity_mask if target is None else np.arange(len(entity_mask)) == target
                sources = np.flatnonzero(entity_mask).tolist() if source is None else [source]
                triples = self._sample_indices(
                    self._build_distribution(target_mask), sources, relations, count
                )
        return self._decode_samples(triples)

    def _compute_probabilities(self, triples: IndexArray) -> pl.DataFrame:
        entity_mask, to_tensor = self._predictor.is_in_graph, self._ranker.to_tensor
        distribution = self._build_distribution(entity_mask)
        heads, relations, tails = to_tensor(triples).unbind(1)
        with show_progress("Summing over triples"):
            masses = distribution.compute_row_masses(
                to_tensor(np.flatnonzero(entity_mask)), to_tensor(self._relations), self._max_scores
            )
            log_partition, standard_error = masses.estimate_log_partition()
            scores = self._ranker.score_triples(triples).double()
            log_normalizers = {
                "head": distribution.to_reversed().compute_log_masses(tails, relations),
                "relation": self._score_all_relations(triples).double().logsumexp(1),
                "tail": distribution.compute_log_masses(heads, relations),
            }
        log_joint = (scores - log_partition).cpu().numpy()
        columns = {"score": scores.cpu().numpy(), "joint": np.exp(log_joint), "log_joint": log_joint}
        for element, log_normalizer in log_normalizers.items():
            # Clamped, because in bfloat16 a single score and the same one in a full row can differ slightly.
            columns[f"{element}_given_rest"] = (scores - log_normalizer).exp().clamp(max=1).cpu().numpy()
        return pl.DataFrame(columns).with_columns(
            log_partition=log_partition, log_partition_error=standard_error, exact=masses.is_exact
        )

    def _get_support(
        self, head: int | None, relation: int | None, tail: int | None, include_text: bool
    ) -> tuple[BoolArray, IndexArray]:
        """Return the entity mask and the relations to sample from. Text is included only if requested."""
        is_term, is_text = self._predictor.is_term, self._vocabulary.get_relation_flags("text")
        relations = self._relations if relation is None else np.array([relation])
        has_text_node = any(entity is not None and not is_term[entity] for entity in (head, tail))
        if include_text or has_text_node or is_text[relations].all() or not is_term.any():
            return self._predictor.is_in_graph, relations
        return self._predictor.is_in_graph & is_term, relations[~is_text[relations]]

    def _sample_indices(
        self, distribution: BoltzmannDistribution, sources: list[int], relations: IndexArray, count: int
    ) -> IndexArray:
        """Return [count, 3]: samples of `distribution`, restricted to `sources` and `relations`."""
        to_tensor = self._ranker.to_tensor
        masses = distribution.compute_row_masses(
            to_tensor(np.array(sources)), to_tensor(relations), self._max_scores
        )
        if not masses.is_exact:
            log.info("The graph is large, so these samples are approximate. --exact takes longer.")
        return distribution.sample_triples(masses, count).cpu().numpy()

    def _decode_samples(self, triples: IndexArray) -> pl.DataFrame:
        """Return `triples` as rows with ids, labels, `score` and `is_fact`."""
        vocabulary, (heads, relations, tails) = self._vocabulary, triples.T
        relation_names = pl.concat([vocabulary.relations["id"], vocabulary.relations["inverse"]])
        facts = drop_incomplete(self._predictor.graph.encoded.to_triples(vocabulary))
        unique_triples, inverse = np.unique(triples, axis=0, return_inverse=True)
        columns = {
            "head": vocabulary.entity_ids.gather(heads),
            "relation": relation_names.gather(relations),
            "tail": vocabulary.entity_ids.gather(tails),
            "score": self._ranker.score_triples(unique_triples).double().cpu().numpy()[inverse],
            "is_fact": isin_rows(
                vocabulary.canonicalize_triples(triples), vocabulary.canonicalize_triples(facts)
            ),
        }
        return self._predictor.add_labels(pl.DataFrame(columns))

    def _build_distribution(self, entity_mask: BoolArray) -> BoltzmannDistribution:
        """Return the model's distribution, with zero probability for answers outside `entity_mask`."""
        model, excluded = self._ranker.model, self._ranker.to_tensor(np.flatnonzero(~entity_mask))

        def score_targets(anchors: Tensor, relation: int) -> Tensor:
            return model.scores(anchors, relation).index_fill_(1, excluded, -torch.inf)

        def score_sources(anchors: Tensor, relation: int) -> Tensor:
            return score_targets(anchors, self._vocabulary.invert_relation(relation))

        return BoltzmannDistribution(score_targets, score_sources, len(entity_mask), self._generator)

    def _score_all_relations(self, triples: IndexArray) -> Tensor:
        """Return [triple, relation]: the scores with each relation substituted, in the triple's direction."""
        relation_count = len(self._relations)
        variants = np.repeat(triples[:, None], relation_count, 1)
        variants[..., 1] = self._relations + triples[:, 1:2] // relation_count * relation_count
        return self._ranker.score_triples(variants.reshape(-1, 3)).view(len(triples), relation_count)


def validate_seed(seed: int) -> int:
    if not 0 <= seed <= _MAX_SEED:
        raise UsageError(f"seed must be between 0 and {_MAX_SEED}, got {seed}.")
    return seed
