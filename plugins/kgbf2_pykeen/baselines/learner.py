"""Training a PyKEEN model as bf2 is trained: cross-entropy over heads and tails, with shared negatives."""

import copy
import math
from collections import defaultdict
from collections.abc import Generator, Mapping

import numpy as np
import torch
from torch import Tensor

from kgbf2.errors import ModelError
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, find_indices
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts
from kgbf2.nn.batches import WeightedTriples, count_text_samples
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.optimizers import RowAdagrad
from kgbf2_pykeen.baselines.model import BaselineModel, NetworkFactory, score_with_pykeen
from kgbf2_pykeen.baselines.score_functions import (
    SCORE_FUNCTIONS,
    FactorizedScoreFunction,
    get_entity_embeddings,
)

_RUNS_PER_BATCH = 16


class BaselineLearner:
    """Implements `Learner` for a PyKEEN model.

    A model in `SCORE_FUNCTIONS` updates only the batch's entity rows, by Adagrad. All other parameters, and
    all other models, use Adam.
    """

    def __init__(
        self,
        factory: NetworkFactory,
        metadata: ModelMetadata,
        facts: Facts,
        generator: torch.Generator,
        warm_start: BaselineModel | None,
    ) -> None:
        self._factory, self._metadata, self._generator = factory, metadata, generator
        self._config, device = factory.config, generator.device
        facts = facts[(facts.triples != MISSING_INDEX).all(1) & (facts.weights > 0)]
        if not len(facts.triples):
            raise ModelError(f"{factory.name} needs complete triples, and the graph has none. Train bf2.")
        is_text = metadata.is_text(facts.triples)
        is_text &= not is_text.all()
        self._facts = _to_weighted_triples(metadata, facts[~is_text]).to(device)
        self._text_edges = _to_weighted_triples(metadata, facts[is_text]).to(device)
        self._text_sample_count = count_text_samples(
            len(self._facts), len(self._text_edges), self._config.text_weight, Bf2Config().text_share
        )
        is_candidate = ~metadata.entities["text_only"].to_numpy()
        is_candidate[facts.triples[~is_text | bool(self._text_sample_count)][:, [0, 2]]] = True
        self._negative_candidates = torch.from_numpy(is_candidate.nonzero()[0]).to(device)

        seed = int(self._sample_indices(1 << 31, 1))
        self._network = factory.build_network(metadata, self._facts.triples, seed).to(device)
        self._score_function = SCORE_FUNCTIONS.get(type(self._network))
        self._adagrad = (
            RowAdagrad(get_entity_embeddings(self._network), self._config.vector_learning_rate)
            if self._score_function
            else None
        )
        self._adam = torch.optim.Adam(self._network.get_grad_params(), self._config.learning_rate, fused=True)
        if warm_start:
            self._copy_parameters(warm_start)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil((len(self._facts) + self._text_sample_count) / self._config.batch_size)

    def epoch(self) -> Generator[None, None, None]:
        torch.manual_seed(int(self._sample_indices(1 << 62, 1)))  # Dropout uses only the global generator.
        examples = self._facts + self._sample_text_edges() if self._text_sample_count else self._facts
        run_length = max(1, self._config.batch_size // _RUNS_PER_BATCH) if self._score_function else 1
        (shuffled,) = examples.iter_shuffled_chunks(run_length, self._generator, len(examples))
        # The batches are of equal size, because batch normalization fails on a last batch of one triple.
        all_rows = torch.arange(len(shuffled), device=self._generator.device)
        for rows in all_rows.tensor_split(self.steps_per_epoch):
            batch, negatives = shuffled[rows].sort_by_relation(), self._sample_negatives()
            with self._factory.translate_errors(), torch.enable_grad():
                if self._score_function and self._adagrad:
                    self._backpropagate_factorized(self._score_function, self._adagrad, batch, negatives)
                else:
                    self._backpropagate_generic(batch, negatives)
                self._adam.step()
                self._adam.zero_grad()
                self._network.post_parameter_update()
            yield

    def model(self) -> BaselineModel:
        network = copy.deepcopy(self._network).eval()
        if not all(parameter.detach().sum().isfinite() for parameter in network.parameters()):
            raise ModelError("Training diverged. Lower the learning rate: --set learning_rate=0.001")
        if self._adagrad:
            training_tensors = {"triples": self._facts.triples[:0], "squares": self._adagrad.squares.clone()}
        else:
            training_tensors = {"triples": self._facts.triples}
        return BaselineModel(self._metadata, network, training_tensors)

    def state(self) -> dict[str, Tensor]:
        state = {f"weights.{name}": tensor.clone() for name, tensor in self._network.state_dict().items()}
        for index, moments in self._adam.state_dict()["state"].items():
            state |= {f"adam.{index}.{name}": tensor for name, tensor in moments.items()}
        if self._adagrad:
            state["squares"] = self._adagrad.squares
        return state | {"random": self._generator.get_state()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._network.load_state_dict({name: state[f"weights.{name}"] for name in self._network.state_dict()})
        moments = defaultdict[int, dict[str, Tensor]](dict)
        for key in state:
            if key.startswith("adam."):
                _, index, name = key.split(".")
                moments[int(index)][name] = state[key].clone()
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
        if self._adagrad:
            self._adagrad.squares.copy_(state["squares"])
        self._generator.set_state(state["random"].cpu())

    def _backpropagate_generic(self, batch: WeightedTriples, negatives: Tensor) -> None:
        """Accumulate the gradients of `batch` through PyKEEN's scoring methods."""
        heads, relations, tails = batch.triples.unbind(1)
        loss = batch.weights.new_zeros(())
        for anchors, answers, backwards in ((heads, tails, False), (tails, heads, True)):
            candidates = torch.cat([answers[:, None], negatives.expand(len(batch), -1)], 1)
            scores = score_with_pykeen(self._network, anchors, relations, candidates, backwards=backwards)
            loss = (
                loss + _compute_cross_entropy(scores[:, 0], scores[:, 1:], answers, negatives) @ batch.weights
            )
        penalty = self._network.collect_regularization_term()  # type: ignore[no-untyped-call]
        (loss / len(batch) + penalty).backward()

    def _backpropagate_factorized(
        self,
        function: FactorizedScoreFunction,
        adagrad: RowAdagrad,
        batch: WeightedTriples,
        negatives: Tensor,
    ) -> None:
        """Accumulate the relation gradients of `batch`, and update its entity rows with `adagrad`."""
        network, (heads, relations, tails) = self._network, batch.triples.unbind(1)
        vectors, apply_gradient = adagrad.gather_rows(torch.cat([heads, tails, negatives]))
        sizes = [len(batch), len(batch), len(negatives)]
        head_vectors, tail_vectors, negative_vectors = vectors.requires_grad_().split(sizes)
        queries = torch.cat(
            [
                function.compute_queries(network, head_vectors, relations, backwards=False),
                function.compute_queries(network, tail_vectors, relations, backwards=True),
            ]
        )
        positive_scores = function.score_candidates(
            network.interaction, queries[: len(batch), None], tail_vectors[:, None]
        ).flatten()
        negative_scores = function.score_candidates(network.interaction, queries, negative_vectors)
        answers = torch.cat([tails, heads])
        losses = _compute_cross_entropy(positive_scores.repeat(2), negative_scores, answers, negatives)
        (losses @ batch.weights.repeat(2)).backward()
        assert vectors.grad is not None
        apply_gradient(vectors.grad.add_(vectors.detach(), alpha=self._config.l2_vectors))

    def _sample_indices(self, high: int, count: int) -> Tensor:
        return torch.randint(high, (count,), generator=self._generator, device=self._generator.device)

    def _sample_negatives(self) -> Tensor:
        candidates, count = self._negative_candidates, self._config.pool
        if len(candidates) <= count:
            return candidates
        return candidates[self._sample_indices(len(candidates), count)]

    def _sample_text_edges(self) -> WeightedTriples:
        """Sample text edges uniformly, and scale their weights to the mean `text_weight`."""
        edges = self._text_edges[self._sample_indices(len(self._text_edges), self._text_sample_count)]
        return WeightedTriples(edges.triples, self._config.text_weight * edges.weights / edges.weights.mean())

    def _copy_parameters(self, source: BaselineModel) -> None:
        """Copy the weights and Adagrad accumulators of `source`, matching entities and relations by id."""
        new, old, old_network = self._metadata, source.catalogue, source.network
        entities = find_indices(new.entities["id"], old.entities["id"][: old_network.num_entities])
        relations = find_indices(new.vocabulary.relations["id"], old.vocabulary.relations["id"])
        if self._network.use_inverse_triples:  # PyKEEN interleaves each relation with its inverse.
            column = relations[:, None]
            relations = np.where(column == MISSING_INDEX, MISSING_INDEX, 2 * column + [0, 1]).ravel()
        old_parameters = dict(old_network.named_parameters())
        tables = [
            (name, table.detach(), old_parameters[name].detach())
            for name, table in self._network.named_parameters()
        ]
        if self._adagrad:
            tables.append(("entity squares", self._adagrad.squares, source.training_tensors["squares"]))
        for name, table, old_table in tables:
            row_counts = table.shape[:1] + old_table.shape[:1]
            if "relation" in name and row_counts == (len(relations), old_network.num_relations):
                _copy_rows(table, old_table, relations)
            elif "entity" in name and row_counts == (len(entities), old_network.num_entities):
                _copy_rows(table, old_table, entities)
            elif old_table.shape == table.shape:
                table.copy_(old_table)


def _copy_rows(table: Tensor, source: Tensor, source_rows: IndexArray) -> None:
    """Set `table[i]` to `source[source_rows[i]]`, except where that index is `MISSING_INDEX`."""
    is_present = source_rows != MISSING_INDEX
    table[is_present] = source[source_rows[is_present]].to(table.device)


def _to_weighted_triples(metadata: ModelMetadata, facts: Facts) -> WeightedTriples:
    """Convert `facts` to tensors, with symmetric relations in both directions."""
    vocabulary = metadata.vocabulary
    triples = vocabulary.add_symmetric_triples(facts.triples)
    weights = np.concatenate(
        [facts.weights, facts.weights[vocabulary.has_symmetric_counterpart(facts.triples)]]
    )
    return WeightedTriples(torch.from_numpy(triples), torch.from_numpy(weights))


def _compute_cross_entropy(
    positive_scores: Tensor, negative_scores: Tensor, answers: Tensor, negatives: Tensor
) -> Tensor:
    """Return losses [n] from scores [n] and [n, m]. A negative that equals the row's answer is masked."""
    negative_scores = negative_scores.masked_fill(answers[:, None] == negatives, -1e4)
    return -torch.cat([positive_scores[:, None], negative_scores], 1).log_softmax(1)[:, 0]
