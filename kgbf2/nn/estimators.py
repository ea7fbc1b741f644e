"""Gradient estimators for the conditional likelihood and for the joint likelihood."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kgbf2.nn import energy
from kgbf2.nn.batches import RELATION, WeightedTriples, to_reciprocal_triples
from kgbf2.nn.cuda_graphs import StepFunction
from kgbf2.nn.parameters import Parameters
from kgbf2.nn.sampling import run_gibbs_sweep

_FALSE_ODDS_SCALE = 30.0
"""The loss of a false triple is log(1 + this · odds), which flattens once its odds are below 1 / this."""


class ConditionalEstimator:
    """Maximizes log P(t | s, r), and with reciprocal operators log P(s | t, r), by sampled softmax.

    Each softmax is over the true target, the source itself and negatives that the whole batch shares. Its
    value is exact if `config.pool` is at least the number of entities.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        entity_count = parameters.graph_spec.entity_count
        self._negative_count = min(parameters.config.pool, entity_count)
        self._permutation = torch.arange(entity_count, device=parameters.device)
        self._inverse_permutation = self._permutation.clone()
        self._offset = self._permutation.new_zeros(1)
        self._max_operators: int | None = None
        self._run_step: StepFunction = self.train_step

    def get_state(self) -> dict[str, Tensor]:
        """Return no tensors, because this estimator keeps no state between epochs."""
        return {}

    def iter_steps(self, examples: WeightedTriples) -> Iterator[None]:
        """Return an iterator that trains on one batch of the shuffled `examples` per item."""
        parameters, config = self.parameters, self.parameters.config
        self._permutation.copy_(
            torch.randperm(len(self._permutation), generator=parameters.generator, device=parameters.device)
        )
        self._inverse_permutation.copy_(self._permutation.argsort())
        self._offset.zero_()
        if parameters.fixed_shapes:
            operator_count = examples.count_max_batch_relations(config.batch_size) * (1 + config.reciprocal)
            if operator_count > (self._max_operators or 0):
                # The 25% headroom makes it rare that the CUDA graph must be captured again.
                self._max_operators = operator_count + operator_count // 4
                self._run_step = parameters.wrap_step(self.train_step, self._offset)
        return map(self._run_step, examples.split(config.batch_size))

    def train_step(self, batch: WeightedTriples) -> None:
        """Take one gradient step on the weighted loss of `batch`."""
        parameters, config, spec = self.parameters, self.parameters.config, self.parameters.graph_spec
        beta, batch_size = config.beta, len(batch)
        batch = batch.sort_by_relation()
        if config.reciprocal:
            batch += WeightedTriples(to_reciprocal_triples(batch.triples, spec.relation_count), batch.weights)
        query_count = len(batch)
        sources, relations, targets = batch.triples.unbind(1)
        negatives, target_positions = self._sample_negatives(targets)

        # `vectors` holds the sources, the targets and the negatives. With tied vectors and reciprocal
        # triples, the targets are the sources rotated by `batch_size`, and are not gathered again.
        reuse_sources = config.tied and config.reciprocal
        key_rows = negatives if reuse_sources else torch.cat([targets, negatives])
        vectors, update_vectors = parameters.gather_vectors(
            torch.cat([sources, key_rows + parameters.target_offset])
        )
        operators, layout, update_operators = parameters.gather_operators(relations, self._max_operators)
        target_rows = torch.arange(query_count, device=sources.device)
        target_rows = target_rows.roll(batch_size) if reuse_sources else target_rows + query_count

        # Forward pass: three logits [query], for the target, the source and all negatives together.
        queries, backward_queries = energy.compute_queries(
            config.energy, vectors[:query_count], operators, layout
        )
        keys, backward_keys = energy.compute_keys(config.energy, vectors)
        source_keys, target_keys = keys[:query_count], keys.index_select(0, target_rows)
        max_abs_score = math.inf if config.energy == "dot" else beta
        negative_logits, backward_negatives = energy.compute_log_partition(
            queries, beta * keys[-len(negatives) :], target_positions, parameters.matmul_dtype, max_abs_score
        )
        negative_logits += math.log(spec.entity_count / len(negatives))
        target_logits = beta * torch.linalg.vecdot(queries, target_keys)
        source_logits = beta * torch.linalg.vecdot(queries, source_keys)
        # With tied vectors the source is the hardest negative, and a small sample rarely contains it.
        if config.tied and config.self_weight and len(negatives) < spec.entity_count:
            source_logits.masked_fill_(sources == targets, -torch.inf).add_(math.log(config.self_weight))
        else:
            source_logits.fill_(-torch.inf)

        # Backward pass, from the softmax probabilities [3, query] scaled by each triple's weight.
        probabilities = torch.stack([target_logits, source_logits, negative_logits]).softmax(0)
        probabilities *= (
            torch.where(batch.weights < 0, _compute_false_triple_scale(probabilities), 1) * batch.weights
        )
        target_score_gradient = -beta * (probabilities[1] + probabilities[2])[:, None]
        source_score_gradient = beta * probabilities[1, :, None]
        query_gradient, negative_gradient = backward_negatives(probabilities[2])
        query_gradient.addcmul_(target_keys, target_score_gradient)
        query_gradient.addcmul_(source_keys, source_score_gradient)
        key_gradient = torch.zeros_like(keys)
        key_gradient.index_copy_(0, target_rows, queries * target_score_gradient)
        key_gradient[:query_count].addcmul_(queries, source_score_gradient)
        key_gradient[-len(negatives) :].add_(negative_gradient, alpha=beta)

        source_gradient, operator_gradient = backward_queries(query_gradient)
        vector_gradient = backward_keys(key_gradient)
        vector_gradient[:query_count] += source_gradient
        update_vectors(vector_gradient)
        update_operators(operator_gradient)

    def _sample_negatives(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next window of the entity permutation, and each target's index in it (−1 if absent)."""
        entity_count, negative_count = len(self._permutation), self._negative_count
        window = (self._offset + torch.arange(negative_count, device=targets.device)) % entity_count
        positions = (self._inverse_permutation[targets] - self._offset) % entity_count
        self._offset.add_(negative_count).remainder_(entity_count)
        return self._permutation[window], positions.masked_fill_(positions >= negative_count, -1)


def _compute_false_triple_scale(probabilities: Tensor) -> Tensor:
    """Return the gradient of log(1 + `_FALSE_ODDS_SCALE` · odds) divided by that of the log-likelihood.

    `probabilities` [3, query] are those of the target, the source and the negatives.
    """
    target_mass = _FALSE_ODDS_SCALE * probabilities[0]
    other_mass = (probabilities[1] + probabilities[2]).clamp(min=1e-20)
    return target_mass / (target_mass + other_mass) / other_mass


class PcdEstimator:
    """Maximizes log P(s, r, t) by persistent contrastive divergence (equation 7 of Hyland et al., 2016)."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        config, entity_count = parameters.config, parameters.graph_spec.entity_count
        chain_count = config.sweep_every * config.chains
        sizes = entity_count, parameters.operator_count, entity_count
        self.chains = torch.stack([parameters.sample_indices(size, chain_count) for size in sizes], 1)
        self._conditional_estimator = ConditionalEstimator(parameters) if config.blend else None
        self._run_step = parameters.wrap_step(self.train_step)

    def get_state(self) -> dict[str, Tensor]:
        """Return the persistent chains [chain, 3]."""
        return {"chains": self.chains}

    def iter_steps(self, examples: WeightedTriples) -> Iterator[None]:
        """Train on one batch of the shuffled `examples` per item, with a conditional step if `blend` > 0."""
        config = self.parameters.config
        conditional_steps: Iterator[None] = iter(())
        if self._conditional_estimator:
            scaled_examples = WeightedTriples(examples.triples, config.blend * examples.weights)
            conditional_steps = self._conditional_estimator.iter_steps(scaled_examples)
        # The joint likelihood has no term for false triples.
        examples = WeightedTriples(examples.triples, examples.weights.clamp(min=0))
        for block in examples.split(config.sweep_every * config.batch_size):
            self._advance_chains(examples)
            for batch in self._iter_contrastive_batches(block):
                self._run_step(batch)
                yield next(conditional_steps, None)

    def train_step(self, batch: WeightedTriples) -> None:
        """Take one gradient step on the weighted energy of `batch`, which must be sorted by relation."""
        parameters, config = self.parameters, self.parameters.config
        sources, relations, targets = batch.triples.unbind(1)
        rows = torch.cat([sources, targets + parameters.target_offset])
        vectors, update_vectors = parameters.gather_vectors(rows)
        operators, layout, update_operators = parameters.gather_operators(relations)
        source_vectors, target_vectors = vectors.chunk(2)
        queries, backward_queries = energy.compute_queries(config.energy, source_vectors, operators, layout)
        keys, backward_keys = energy.compute_keys(config.energy, target_vectors)

        score_gradient = (-config.beta * batch.weights).unsqueeze(1)
        source_gradient, operator_gradient = backward_queries(keys * score_gradient)
        update_vectors(torch.cat([source_gradient, backward_keys(queries * score_gradient)]))
        update_operators(operator_gradient)

    def _advance_chains(self, examples: WeightedTriples) -> None:
        """Reinitialize the oldest `config.restart` of the chains from `examples`, then run Gibbs sweeps."""
        parameters, config, chains = self.parameters, self.parameters.config, self.chains
        if restart_count := round(config.restart * len(chains)):
            new_chains = examples.triples[parameters.sample_indices(len(examples), restart_count)]
            if config.reciprocal:
                new_chains[::2] = to_reciprocal_triples(new_chains[::2], parameters.graph_spec.relation_count)
            chains = torch.cat([chains[restart_count:], new_chains])
        for _ in range(config.gibbs_rounds):
            chains = run_gibbs_sweep(parameters, chains)
        self.chains.copy_(chains)

    def _iter_contrastive_batches(self, block: WeightedTriples) -> Iterator[WeightedTriples]:
        """Yield each batch of `block` together with its chains, sorted by relation.

        The weights of the chains are negative, and their sum cancels that of the batch.
        """
        config, relation_count = self.parameters.config, self.parameters.graph_spec.relation_count
        batch_size = min(config.batch_size, len(block))
        padding = -len(block) % batch_size
        block += WeightedTriples(block.triples[:padding], block.weights.new_zeros(padding))
        triples, weights = block.triples.view(-1, batch_size, 3), block.weights.view(-1, batch_size)
        if config.reciprocal:
            triples = torch.cat([triples, to_reciprocal_triples(triples, relation_count)], 1)
            weights = weights.repeat(1, 2)
        chains = self.chains.view(config.chains, -1, 3).transpose(0, 1)[: len(triples)]  # [step, chain, 3]
        chain_weights = (-weights.sum(1, keepdim=True) / config.chains).expand(-1, config.chains)
        triples, weights = torch.cat([triples, chains], 1), torch.cat([weights, chain_weights], 1)
        order = triples[..., RELATION].argsort(dim=1, stable=True)
        return map(WeightedTriples, triples.take_along_dim(order[..., None], 1), weights.gather(1, order))
