"""Scoring with a trained bf2 model."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgbf2.graph.vocabulary import IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.storage import write_tensors
from kgbf2.nn import energy
from kgbf2.nn.batches import find_relation_runs
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.devices import KeyMatrix, get_fast_dtype
from kgbf2.nn.parameters import add_text_embeddings
from kgbf2.nn.ranking import find_subset_columns
from kgbf2.utils.caching import cached_property

_CHUNK_SIZE = 2048
"""This many vectors stay in the CPU cache between two passes over them."""
_MIN_BULK_ANCHORS = 32


class Bf2Model:
    """Scores a triple as −β · energy. With reciprocal operators, the score is the mean of both directions.

    The energy is a dot product of a *query* (the source embedding transformed by the relation's operator)
    and a *key* (from the target embedding). With width = dim + 1, `weights` holds:

    - `own` [role, entity, width]: the entity embeddings, with one role if tied, else source and target;
    - `words` and `projection`, which map an entity's words and sentence encoding to added embeddings;
    - `operators` [operator, width, width] and `loop_bias` [relation];
    - `*_squares`: Adagrad's accumulators, for continued training.
    """

    def __init__(self, metadata: ModelMetadata, config: Bf2Config, weights: Mapping[str, Tensor]) -> None:
        self.catalogue, self.config, self.weights = metadata, config, weights
        self.device = weights["own"].device
        self._matmul_dtype = get_fast_dtype(self.device) if config.half_precision else torch.float32
        self._cached_queries: tuple[int, Tensor] | None = None
        self._cached_subset: tuple[Tensor, KeyMatrix] | None = None
        self._uncached_query_counts = Counter[int]()

    def scores(self, anchors: Tensor, relation: int, *, rough: bool = False) -> Tensor:
        """Return [anchor, entity]. `rough` uses only the forward operator, in low precision."""
        forward, backward = self._get_operators(relation)
        if rough and forward is not None:
            queries = self._compute_queries(anchors, forward)
            scores = self._low_precision_key_matrix.compute_scores(self.config.beta * queries)
        else:
            directions = []  # Pairs of the anchors' vectors and the vectors of all entities.
            if forward is not None:
                directions.append((self._compute_queries(anchors, forward), self._key_matrix))
            if backward is not None:
                directions.append((self._keys[anchors], KeyMatrix(self._get_all_queries(backward))))
            scale = self.config.beta / len(directions)
            (anchor_vectors, entity_matrix), *other_directions = directions
            scores = entity_matrix.compute_scores(scale * anchor_vectors)
            for anchor_vectors, entity_matrix in other_directions:
                scores += entity_matrix.compute_scores(scale * anchor_vectors)
        scores[torch.arange(len(anchors), device=self.device), anchors] += self._get_loop_bias(relation)
        return scores

    def score_subset(self, anchors: Tensor, relation: int, entities: Tensor) -> Tensor:
        """Return the rough `scores` [anchor, k] of `entities` [k]. The last subset's keys are cached."""
        forward, _ = self._get_operators(relation)
        if forward is None:
            return self.scores(anchors, relation, rough=True)[:, entities]
        if (subset := self._cached_subset) is None or not subset[0].equal(entities):
            subset = self._cached_subset = entities, KeyMatrix(self._keys[entities].to(self._matmul_dtype))
        scores = subset[1].compute_scores(self.config.beta * self._compute_queries(anchors, forward))
        scores[find_subset_columns(entities, anchors)] += self._get_loop_bias(relation)
        return scores

    def signals(self, anchors: Tensor, relation: int, candidates: Tensor) -> Tensor:
        """Return [anchor, candidate, 3]: score, difference between its directions, and key similarity."""
        forward, backward = self._get_operators(relation)
        anchor_keys = self._keys[anchors]
        anchor_vectors = [anchor_keys]
        if forward is not None:
            anchor_vectors.append(self._compute_queries(anchors, forward))
        similarity, *direction_scores = _compute_row_dots(anchor_vectors, self._keys, candidates)
        if backward is not None:
            unique_candidates, rows = candidates.unique(return_inverse=True)
            self._uncached_query_counts[backward] += len(unique_candidates)
            # A bulk run needs the queries of most entities many times, so it computes them all once.
            if self._uncached_query_counts[backward] > len(self._keys) and len(anchors) >= _MIN_BULK_ANCHORS:
                queries, rows = self._get_all_queries(backward), candidates
            else:
                queries = self._compute_queries(unique_candidates, backward)
            direction_scores += _compute_row_dots([anchor_keys], queries, rows)
        score = self.config.beta * torch.stack(direction_scores).mean(0)
        score += (candidates == anchors[:, None]) * self._get_loop_bias(relation)
        return torch.stack([score, direction_scores[0] - direction_scores[-1], similarity], 2)

    def keys(self) -> Tensor:
        return self._keys

    def queries(self, anchors: Tensor, relation: int) -> Tensor | None:
        forward, _ = self._get_operators(relation)
        return None if forward is None else self._compute_queries(anchors, forward)

    def vectors(self) -> Tensor:
        """Return the target embeddings [entity, dim], without the constant coordinate."""
        return self.entity_embeddings[-1, :, :-1]

    def extended(self, metadata: ModelMetadata, links: IndexArray) -> "Bf2Model":
        """Embed each new entity as its text embedding plus the mean query of its known neighbors."""
        embeddings, old_count = self.weights["own"], len(self._keys)
        role_count, _, width = embeddings.shape
        new_embeddings = embeddings.new_zeros(role_count, len(metadata.entities) - old_count, width)
        new_embeddings[..., -1] = 1
        triples = torch.from_numpy(metadata.vocabulary.expand_equivalent_triples(links)).to(self.device)
        has_operator = triples[:, 1] < len(self.weights["operators"])
        triples = triples[(triples[:, 0] < old_count) & (triples[:, 2] >= old_count) & has_operator]
        if len(triples):
            anchors, relations, targets = triples[triples[:, 1].argsort()].unbind(1)
            run_relations, run_sizes = find_relation_runs(relations)
            queries, _ = energy.compute_queries(
                "cosine",
                self.entity_embeddings[0, anchors],
                self.weights["operators"][run_relations],
                run_sizes,
            )
            queries *= embeddings[-1].norm(dim=1).median() / targets.bincount()[targets, None]
            updates = queries[:, :-1].expand(role_count, -1, -1)
            new_embeddings[..., :-1].index_add_(1, targets - old_count, updates)
        weights = {**self.weights, "own": torch.cat([embeddings, new_embeddings], 1)}
        return Bf2Model(metadata, self.config, weights)

    def clear_caches(self) -> None:
        """Free the lazily derived tensors, which are several times the size of the weights."""
        self._cached_queries = self._cached_subset = None
        for name, attribute in vars(Bf2Model).items():
            if isinstance(attribute, cached_property):
                vars(self).pop(name, None)

    def save(self, directory: Path) -> None:
        write_tensors(directory, "weights", **self.weights)

    @cached_property
    def entity_embeddings(self) -> Tensor:
        """[role, entity, width]: the entities' learned embeddings plus those of their text."""
        weights, text = self.weights, self.catalogue.text_features
        if text is None or not (len(text.words) or text.encodings is not None):
            return weights["own"]
        encodings = None if text.encodings is None else text.encodings.to(self.device)
        text_inputs = text.bags.to(self.device), weights["words"], encodings, weights["projection"]
        return torch.stack([add_text_embeddings(embeddings, *text_inputs) for embeddings in weights["own"]])

    @cached_property
    def _keys(self) -> Tensor:
        return energy.compute_keys(self.config.energy, self.entity_embeddings[-1])[0]

    @cached_property
    def _key_matrix(self) -> KeyMatrix:
        return KeyMatrix(self._keys)

    @cached_property
    def _low_precision_key_matrix(self) -> KeyMatrix:
        return KeyMatrix(self._keys.to(self._matmul_dtype))

    def _get_operators(self, relation: int) -> tuple[int | None, int | None]:
        """Return the operator indices of `relation` and of its inverse, or None where the model has none."""
        operator_count = len(self.weights["operators"])
        inverse = self.catalogue.vocabulary.invert_relation(relation)
        return relation if relation < operator_count else None, inverse if inverse < operator_count else None

    def _compute_queries(self, entities: Tensor | slice, operator: int) -> Tensor:
        """Return [entity, width]: the source embeddings of `entities`, transformed by `operator`."""
        sources = self.entity_embeddings[0][entities]
        operators = self.weights["operators"][operator, None].to(self._matmul_dtype)
        return energy.compute_queries(self.config.energy, sources, operators, [len(sources)])[0]

    def _get_all_queries(self, operator: int) -> Tensor:
        """Return the queries of all entities. The result for the last `operator` is cached."""
        if self._cached_queries is None or self._cached_queries[0] != operator:
            # The other operators must again be used as much before they replace this one.
            self._uncached_query_counts = Counter({operator: self._uncached_query_counts[operator]})
            queries = torch.empty_like(self._keys)
            for start in range(0, len(queries), _CHUNK_SIZE):
                rows = slice(start, start + _CHUNK_SIZE)
                queries[rows] = self._compute_queries(rows, operator)
            self._cached_queries = operator, queries
        return self._cached_queries[1]

    def _get_loop_bias(self, relation: int) -> Tensor:
        biases = self.weights["loop_bias"]
        return biases[relation % len(biases)]


def _compute_row_dots(vectors: list[Tensor], table: Tensor, rows: Tensor) -> list[Tensor]:
    """For each of `vectors` [anchor, width], return its dot products with `table[rows]`, as [anchor, k]."""
    chunk_size = max(_CHUNK_SIZE // max(rows.shape[1], 1), 1) if table.is_cpu else max(len(rows), 1)
    chunks = zip(torch.stack(vectors, 1).split(chunk_size), rows.split(chunk_size), strict=True)
    products = [torch.bmm(chunk, embedding(chunk_rows, table).mT) for chunk, chunk_rows in chunks]
    return list(torch.cat(products).unbind(1))
