"""One epoch of bf2 training: imputation, text edge sampling, shuffling and gradient steps."""

import math
from collections.abc import Generator, Mapping

import torch
from torch import Tensor

from kgbf2.nn.batches import MISSING, RELATION, SOURCE, TARGET, WeightedTriples, count_text_samples
from kgbf2.nn.devices import limit_threads
from kgbf2.nn.estimators import ConditionalEstimator, PcdEstimator
from kgbf2.nn.parameters import Parameters
from kgbf2.nn.sampling import resample_element

_SHUFFLE_CHUNK_SIZE = 1 << 21
_RESAMPLE_BATCH_SIZE = 1024


class EpochRunner:
    """Trains `parameters` on this rank's shard of `examples`, with the estimator that their config names."""

    def __init__(self, parameters: Parameters, examples: WeightedTriples) -> None:
        self.parameters = parameters
        estimator_class = PcdEstimator if parameters.config.estimator == "pcd" else ConditionalEstimator
        self.estimator = estimator_class(parameters)
        spec, device, process_group = parameters.graph_spec, parameters.device, parameters.process_group

        text_relations = torch.tensor(spec.text_relations, dtype=torch.long)
        is_text = torch.isin(examples.triples[:, RELATION].cpu(), text_relations)
        subsets = (examples[~is_text], examples[is_text]) if is_text.any() else (examples, examples[:0])
        self.facts, self.text_edges = (
            subset[process_group.get_shard(len(subset))].to(device) for subset in subsets
        )
        for tensor in parameters.get_state().values():
            process_group.broadcast_tensor(tensor)
        self._reseed_by_rank()

        self._latent_relations = torch.tensor(spec.latent_relations, dtype=torch.long, device=device)
        named_relations = [index for index in range(spec.relation_count) if index not in spec.text_relations]
        self._fact_relations = torch.tensor(
            [*named_relations, *spec.latent_relations], dtype=torch.long, device=device
        )
        self._is_missing = self.facts.triples == MISSING
        if self._is_missing.any():
            self._initialize_missing_elements()

    @property
    def epoch_size(self) -> int:
        """The number of triples per epoch on this rank."""
        return len(self.facts) + self._count_text_samples()

    def get_state(self) -> dict[str, Tensor]:
        """Return the parameters, optimizer state, chains and generator state, without copying them."""
        return {**self._get_state_tensors(), "random": self.parameters.generator.get_state()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore a `state` that `get_state` returned on rank 0."""
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(state[name])
        self.parameters.generator.set_state(state["random"].cpu())
        self._reseed_by_rank()

    @torch.inference_mode()
    def iter_steps(self) -> Generator[None, None, None]:
        """Train for one epoch, yielding after each step. Close the generator if it is not exhausted."""
        config, generator = self.parameters.config, self.parameters.generator
        self.impute_missing_elements()
        examples = self.facts + self._sample_text_edges() if self._count_text_samples() else self.facts
        chunk_size = config.batch_size * math.ceil(_SHUFFLE_CHUNK_SIZE / config.batch_size)
        negative_count = config.pool if config.estimator == "conditional" else config.chains
        with limit_threads((config.batch_size + negative_count) * config.dim):
            for chunk in examples.iter_shuffled_chunks(config.run_length, generator, chunk_size):
                yield from self.estimator.iter_steps(chunk)

    def impute_missing_elements(self) -> None:
        """Resample each missing element of the facts from its posterior.

        An incomplete triple is a Gibbs chain whose known elements are clamped. Its gradient at a sample is an
        unbiased estimate of the probability-weighted sum over all completions.
        """
        for element in (SOURCE, RELATION, TARGET):
            rows = self._is_missing[:, element].nonzero().squeeze(1)
            candidates = self._fact_relations if element == RELATION else None
            self._resample_rows(self.facts.triples, rows, element, candidates)

    def _initialize_missing_elements(self) -> None:
        """Replace each missing element with a uniform sample, in a copy of the caller's triples."""
        triples = self.facts.triples.clone()
        self.facts = WeightedTriples(triples, self.facts.weights)
        for element in (SOURCE, RELATION, TARGET):
            mask = self._is_missing[:, element]
            if not (count := int(mask.sum())):
                continue
            if element == RELATION:
                samples = self._fact_relations[
                    self.parameters.sample_indices(len(self._fact_relations), count)
                ]
            else:
                samples = self.parameters.sample_indices(self.parameters.graph_spec.entity_count, count)
            triples[mask, element] = samples.to(triples.dtype)

    def _resample_rows(self, triples: Tensor, rows: Tensor, element: int, candidates: Tensor | None) -> None:
        """Apply one Gibbs step to `element` of `triples[rows]`, in place."""
        for batch_rows in rows.split(_RESAMPLE_BATCH_SIZE) if len(rows) else ():
            samples = resample_element(self.parameters, triples[batch_rows].long(), element, candidates)
            triples[batch_rows] = samples.to(triples.dtype)

    def _get_state_tensors(self) -> dict[str, Tensor]:
        return self.parameters.get_state() | self.estimator.get_state()

    def _reseed_by_rank(self) -> None:
        """Give each rank a distinct random stream, so that ranks sample different negatives."""
        parameters, process_group = self.parameters, self.parameters.process_group
        if not process_group.is_main_process:
            parameters.generator.manual_seed(int(parameters.sample_indices(1 << 62, 1)) + process_group.rank)

    def _count_text_samples(self) -> int:
        config = self.parameters.config
        return count_text_samples(
            len(self.facts), len(self.text_edges), config.text_weight, config.text_share
        )

    def _sample_text_edges(self) -> WeightedTriples:
        """Sample text edges in proportion to their weights, and give each the weight `text_weight`."""
        parameters, count = self.parameters, self._count_text_samples()
        cumulative_weights = self.text_edges.weights.double().cumsum(0)
        uniform = torch.rand(
            count, generator=parameters.generator, device=parameters.device, dtype=torch.float64
        )
        rows = torch.searchsorted(cumulative_weights, uniform * cumulative_weights[-1])
        triples = self.text_edges.triples[rows]
        if (co_occurrence := parameters.graph_spec.co_occurrence_relation) is not None:
            # Co-occurrence is symmetric but stored in one direction, so every second sample is flipped.
            pair_rows = (triples[:, RELATION] == co_occurrence).nonzero().squeeze(1)
            triples[pair_rows[::2]] = triples[pair_rows[::2]].flip(1)
            if latent_count := len(self._latent_relations):
                # One pair in `latent_count + 1` keeps its relation, so that its operator is still trained.
                latent_rows = pair_rows[len(pair_rows) // (latent_count + 1) :]
                self._resample_rows(triples, latent_rows, RELATION, self._latent_relations)
        return WeightedTriples(
            triples, self.text_edges.weights.new_full((count,), parameters.config.text_weight)
        )
