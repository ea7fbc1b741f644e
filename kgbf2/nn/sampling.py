"""Sampling from the model's Boltzmann distribution.

Training uses Gibbs steps on `Parameters`. Inspection of a trained model uses `BoltzmannDistribution`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kgbf2.nn import energy
from kgbf2.nn.batches import RELATION, SOURCE, TARGET, find_relation_runs, matmul_by_run
from kgbf2.nn.parameters import Parameters

RowScorer = Callable[[Tensor, int], Tensor]
"""Maps anchors [n] and a relation to unnormalized log probabilities [n, entity]. −∞ excludes an entity."""

RELATION_POOL_SIZE = 32
_MAX_BATCH_SCORES = 1 << 22
_MIN_SOURCES = 32
_REFINEMENT_SWEEPS = 3


def resample_element(
    parameters: Parameters, triples: Tensor, element: int, candidates: Tensor | None = None
) -> Tensor:
    """Return `triples` [n, 3] after one Gibbs step on column `element`, restricted to `candidates` if given.

    The new value is sampled from the current value and a set of uniform proposals, in proportion to their
    Boltzmann weights. This leaves the conditional distribution invariant at any temperature, and its cost
    does not depend on the vocabulary size. If the proposals can include every candidate, the sample is exact.
    """
    config, device = parameters.config, triples.device
    if element == RELATION:
        candidate_count, proposal_count = parameters.operator_count, RELATION_POOL_SIZE
    else:
        candidate_count, proposal_count = parameters.graph_spec.entity_count, config.pool
    if candidates is not None:
        candidate_count = len(candidates)
    is_exact = candidate_count <= proposal_count
    if is_exact:
        proposals = torch.arange(candidate_count, device=device)
    else:
        proposals = parameters.sample_indices(candidate_count, proposal_count)
    if candidates is not None:
        proposals = candidates[proposals]

    triples, order = triples.clone(), triples[:, RELATION].argsort(stable=True)
    current_scores, proposal_scores = _score_proposals(parameters, triples[order], element, proposals)
    # The last column is the current value. Exhaustive proposals contain it already.
    current_column = current_scores[:, None] - (torch.inf if is_exact else 0)
    cumulative = (config.beta * torch.cat([proposal_scores, current_column], 1)).softmax(1).cumsum(1)
    uniform = torch.rand(len(triples), 1, generator=parameters.generator, device=device)
    columns = torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).squeeze(1)
    is_unchanged = columns >= len(proposals)
    triples[order, element] = torch.where(
        is_unchanged, triples[order, element], proposals[columns.masked_fill(is_unchanged, 0)]
    )
    return triples


def run_gibbs_sweep(parameters: Parameters, triples: Tensor) -> Tensor:
    """Return `triples` [n, 3] after resampling their sources, relations and targets in that order."""
    for element in (SOURCE, RELATION, TARGET):
        triples = resample_element(parameters, triples, element)
    return triples


def _score_proposals(
    parameters: Parameters, triples: Tensor, element: int, proposals: Tensor
) -> tuple[Tensor, Tensor]:
    """Return −E [n] of `triples`, and −E [n, proposal] with `element` replaced by each of `proposals`.

    `triples` [n, 3] must be sorted by relation.
    """
    energy_name = parameters.config.energy

    def compute_target_keys(entities: Tensor) -> Tensor:
        vectors = parameters.read_vectors(entities + parameters.target_offset)
        return energy.compute_keys(energy_name, vectors)[0]

    def apply_each_operator(vectors: Tensor, operators: Tensor) -> Tensor:  # [operator, vector, d]
        queries, _ = energy.compute_queries(
            energy_name, vectors.repeat(len(operators), 1), operators, [len(vectors)] * len(operators)
        )
        return queries.view(len(operators), len(vectors), -1)

    slot_count = parameters.count_operator_slots(len(triples))
    relations, layout = find_relation_runs(triples[:, RELATION], slot_count)
    sources, keys = parameters.read_vectors(triples[:, SOURCE]), compute_target_keys(triples[:, TARGET])
    operators = parameters.operators.read_rows(relations).to(parameters.matmul_dtype)
    queries, _ = energy.compute_queries(energy_name, sources, operators, layout)
    if element == TARGET:
        scores = queries @ compute_target_keys(proposals).T
    elif element == RELATION:
        proposed_operators = parameters.operators.read_rows(proposals).to(parameters.matmul_dtype)
        scores = (apply_each_operator(sources, proposed_operators) * keys).sum(2).T
    else:
        proposed_queries = apply_each_operator(parameters.read_vectors(proposals), operators)
        scores = matmul_by_run(keys, proposed_queries.mT, layout)
    return (queries * keys).sum(1), scores


@dataclass(frozen=True)
class RowMasses:
    """The mass Σₜ exp(score(s, r, t)) of the rows (s, r) of k sampled sources per relation."""

    relations: Tensor
    """[relation]"""
    sources: Tensor
    """[relation, k]"""
    log_masses: Tensor
    """[relation, k]"""
    source_count: int
    """The size of the population that `sources` were sampled from."""

    @property
    def is_exact(self) -> bool:
        return self.sources.shape[1] == self.source_count

    def estimate_log_partition(self) -> tuple[float, float]:
        """Return log Z and its standard error, for a stratified sample without replacement."""
        max_log_mass, sample_size = self.log_masses.max(), self.sources.shape[1]
        masses = (self.log_masses - max_log_mass).exp()
        mean = masses.mean(1).sum()
        variance = 0.0
        if not self.is_exact:
            variance = float(masses.var(1).sum()) * (1 / sample_size - 1 / self.source_count)
        return float((mean * self.source_count).log() + max_log_mass), variance**0.5 / float(mean)


@dataclass(frozen=True)
class BoltzmannDistribution:
    """P(s, r, t) ∝ exp(score(s, r, t)), computed from one row of scores per source and relation.

    The mass of a row is summed exactly. If there are too many rows, each relation's rows are sampled.
    """

    score_targets: RowScorer
    score_sources: RowScorer
    entity_count: int
    generator: torch.Generator

    def to_reversed(self) -> "BoltzmannDistribution":
        """Return the distribution of (t, r, s)."""
        return BoltzmannDistribution(
            self.score_sources, self.score_targets, self.entity_count, self.generator
        )

    def compute_row_masses(self, sources: Tensor, relations: Tensor, max_scores: float) -> RowMasses:
        """Compute the masses of `sources` × `relations`, sampling sources to stay near `max_scores`."""
        max_sources = max(max_scores / self.entity_count / len(relations), _MIN_SOURCES)
        sample_size = int(min(len(sources), max_sources))
        samples = torch.stack(
            [sources[self._sample_permutation(len(sources))[:sample_size]] for _ in relations]
        )
        log_masses = self.compute_log_masses(samples.flatten(), relations.repeat_interleave(sample_size))
        return RowMasses(relations, samples, log_masses.view(samples.shape), len(sources))

    def compute_log_masses(self, sources: Tensor, relations: Tensor) -> Tensor:
        """Return log Σₜ exp(score(s, r, t)) [n] for the pairs of `sources` [n] and `relations` [n]."""
        log_masses = sources.new_empty(len(sources), dtype=torch.float64)
        for positions, rows, scores in self._iter_score_batches(sources, relations):
            log_masses[positions] = scores.logsumexp(1).double()[rows]
        return log_masses

    def sample_triples(self, masses: RowMasses, count: int) -> Tensor:
        """Sample triples [count, 3], which are independent and exact if `masses.is_exact`.

        Otherwise each starts from a row of `masses`, and Gibbs sweeps let it reach the other rows. The sweeps
        leave the distribution invariant, so they can only reduce the error.
        """
        cells = self._sample_columns(masses.log_masses.view(1, -1), masses.sources.new_zeros(count))
        sources = masses.sources.flatten()[cells]
        relations = masses.relations[cells // masses.log_masses.shape[1]]
        triples = torch.stack([sources, relations, self.sample_targets(sources, relations)], 1)
        for _ in range(0 if masses.is_exact else _REFINEMENT_SWEEPS):
            triples[:, SOURCE] = self.to_reversed().sample_targets(triples[:, TARGET], triples[:, RELATION])
            triples[:, TARGET] = self.sample_targets(triples[:, SOURCE], triples[:, RELATION])
        return triples

    def sample_targets(self, sources: Tensor, relations: Tensor) -> Tensor:
        """Sample a target [n] from P(t | s, r) for each pair of `sources` [n] and `relations` [n]."""
        targets = torch.empty_like(sources)
        for positions, rows, scores in self._iter_score_batches(sources, relations):
            targets[positions] = self._sample_columns(scores, rows)
        return targets

    def _iter_score_batches(
        self, sources: Tensor, relations: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Score each distinct query once. Yield query positions, their rows, and scores [row, entity]."""
        batch_size = max(_MAX_BATCH_SCORES // self.entity_count, _MIN_SOURCES)
        keys, order = (relations * self.entity_count + sources).sort()
        unique_relations, query_counts = (keys // self.entity_count).unique_consecutive(return_counts=True)
        groups = zip(unique_relations.tolist(), order.split(query_counts.tolist()), strict=True)
        for relation, positions in groups:
            anchors, rows, counts = sources[positions].unique_consecutive(
                return_inverse=True, return_counts=True
            )
            sizes = [int(batch_counts.sum()) for batch_counts in counts.split(batch_size)]
            batches = zip(anchors.split(batch_size), positions.split(sizes), rows.split(sizes), strict=True)
            for batch_anchors, batch_positions, batch_rows in batches:
                yield batch_positions, batch_rows % batch_size, self.score_targets(batch_anchors, relation)

    def _sample_columns(self, logits: Tensor, rows: Tensor) -> Tensor:
        """For each of `rows` [n], sample a column from the softmax of that row of `logits` [row, column]."""
        # Each softmax sums to 1, so one flat cumulative sum serves all rows, and no row is copied.
        column_count = logits.shape[1]
        cumulative = logits.softmax(1, dtype=torch.float64).flatten().cumsum(0)
        uniform = torch.rand(
            len(rows), generator=self.generator, dtype=cumulative.dtype, device=cumulative.device
        )
        row_bounds = torch.cat([cumulative.new_zeros(1), cumulative[column_count - 1 :: column_count]])
        thresholds = row_bounds[rows].lerp(row_bounds[rows + 1], uniform)
        return torch.searchsorted(cumulative, thresholds, right=True) % column_count

    def _sample_permutation(self, size: int) -> Tensor:
        return torch.randperm(size, generator=self.generator, device=self.generator.device)
