"""The bf2 learner: initializes the parameters, runs the epochs of `kgbf2.nn`, and exports models."""

import math
from collections.abc import Generator, Mapping

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from kgbf2.errors import ModelError
from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, find_indices, get_unique_entities
from kgbf2.models.bf2.model import Bf2Model
from kgbf2.models.metadata import ModelMetadata, get_latent_relation_names
from kgbf2.models.protocol import Facts
from kgbf2.nn.batches import MISSING, WeightedTriples
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.distributed import ProcessGroup
from kgbf2.nn.epoch import EpochRunner
from kgbf2.nn.optimizers import RowAdagrad
from kgbf2.nn.parameters import GraphSpec, Parameters

_ASSIGNED_FRACTION = 0.5
"""The fraction of each cluster, nearest to its centroid, that starts with the cluster's latent relation."""
_CLUSTERING_BATCH_SIZE = 50_000


class Bf2Learner:
    """Trains only the entities that have facts. The others would only learn that they are never an answer."""

    def __init__(
        self,
        metadata: ModelMetadata,
        facts: Facts,
        config: Bf2Config,
        generator: torch.Generator,
        start: Bf2Model | None,
        process_group: ProcessGroup,
    ) -> None:
        self._metadata, self._config = metadata, config
        if start:
            start.clear_caches()
        vocabulary, text = metadata.vocabulary, metadata.text_features
        examples, entities = _build_examples(metadata, facts)
        latent_names = get_latent_relation_names(config.latent_relations)
        latent_relations = [vocabulary.relation_to_index[name] for name in latent_names]
        if latent_relations and (is_unlabeled := examples.triples[:, 1] == MISSING).any():
            # From a random assignment, each pair would only memorize the relation that it started with.
            pairs = examples.triples[is_unlabeled, ::2].numpy()
            clusters = _cluster_pairs(pairs, len(entities), len(latent_relations))
            examples.triples[is_unlabeled, 1] = torch.tensor([*latent_relations, MISSING]).int()[clusters]
        self._loop_bias = compute_loop_biases(facts.triples, len(vocabulary.relations), config)
        graph_spec = GraphSpec(
            entity_count=len(entities),
            relation_count=len(vocabulary.relations),
            text_relations=vocabulary.relations["text"].arg_true().to_list(),
            co_occurrence_relation=vocabulary.relation_to_index.get(CO_OCCURRENCE),
            latent_relations=latent_relations,
            bags=text.bags[entities] if text else None,
            word_count=len(text.words) if text else 0,
            encodings=text.encodings[entities] if text and text.encodings is not None else None,
        )
        self._trained_entities = entities.to(generator.device)
        self._role_count = 1 if config.tied else 2
        self._parameters = Parameters(graph_spec, config, generator, process_group)
        if start:
            self._initialize_from_model(start)
        self._epoch_runner = EpochRunner(self._parameters, examples)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self._epoch_runner.epoch_size / self._config.batch_size)

    def epoch(self) -> Generator[None, None, None]:
        return self._epoch_runner.iter_steps()

    def model(self) -> Bf2Model:
        weights = {"loop_bias": self._loop_bias.to(self._parameters.device)}
        for name, table in self._parameters.get_tables().items():
            copy_rows = self._scatter_to_all_entities if name == "own" else Tensor.clone
            weights[name] = copy_rows(table.read_rows())
            if isinstance(table, RowAdagrad):
                weights[f"{name}_squares"] = copy_rows(table.squares)
        weights["own"][..., -1] = 1
        if not all(tensor.norm().isfinite() for tensor in weights.values()):
            raise ModelError("Training diverged: the parameters are not finite. Lower the learning rate.")
        return Bf2Model(self._metadata, self._config, weights)

    def state(self) -> Mapping[str, Tensor]:
        return self._epoch_runner.get_state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._epoch_runner.load_state(state)

    def _scatter_to_all_entities(self, rows: Tensor) -> Tensor:
        """Return [role, entity, k] from `rows` [role · trained entity, k], with zeros for the others."""
        rows = rows.reshape(self._role_count, len(self._trained_entities), -1)
        all_rows = rows.new_zeros(self._role_count, len(self._metadata.entities), rows.shape[2])
        return all_rows.index_copy_(1, self._trained_entities, rows)

    def _initialize_from_model(self, start: Bf2Model) -> None:
        """Copy the weights and Adagrad state of the entities, relations and words that `start` also has."""
        new, old, config = self._metadata, start.catalogue, self._config
        trained_ids = new.entities["id"].gather(self._trained_entities.cpu().numpy())
        old_relation_ids = old.vocabulary.relations["id"]
        old_rows_by_table = {
            "own": _find_old_rows(trained_ids, old.entities["id"], has_two_blocks=not config.tied),
            "operators": _find_old_rows(
                new.vocabulary.relations["id"], old_relation_ids, has_two_blocks=config.reciprocal
            ),
            "projection": torch.arange(len(start.weights["projection"])),
        }
        if new.text_features and old.text_features:
            new_words, old_words = new.text_features.words["word"], old.text_features.words["word"]
            old_rows_by_table["words"] = _find_old_rows(new_words, old_words, has_two_blocks=False)
        for name, old_rows in old_rows_by_table.items():
            table, old_rows = self._parameters.get_tables()[name], old_rows.to(start.device)
            is_shared = old_rows != MISSING_INDEX
            old_values = start.weights[name].reshape(-1, *table.values.shape[1:])
            table.values[is_shared] = old_values[old_rows[is_shared]]
            if isinstance(table, RowAdagrad):
                old_squares = start.weights[f"{name}_squares"].reshape(-1, *table.squares.shape[1:])
                table.squares[is_shared] += old_squares[old_rows[is_shared]]


def compute_loop_biases(triples: IndexArray, relation_count: int, config: Bf2Config) -> Tensor:
    """Return the log fraction of each relation's facts that are self-loops.

    The minimum, −2β − 10, is low enough to rank a self-loop below every other triple.
    """
    if not config.loop_bias:
        return torch.zeros(relation_count)
    bins = torch.from_numpy(triples[:, 1] - MISSING_INDEX)  # Bin 0 counts the missing relations.
    fact_counts = bins.bincount(minlength=relation_count + 1)[1:]
    loop_counts = bins[triples[:, 0] == triples[:, 2]].bincount(minlength=relation_count + 1)[1:]
    return (loop_counts / fact_counts.clamp(min=1)).log().clamp(min=-2 * config.beta - 10)


def _build_examples(metadata: ModelMetadata, facts: Facts) -> tuple[WeightedTriples, Tensor]:
    """Return the training examples and the entities that have facts, into which the examples index.

    Symmetric facts appear in both directions. False triples have the weight −1.
    """
    vocabulary, entities = metadata.vocabulary, get_unique_entities(facts.triples)
    symmetric = facts[vocabulary.has_symmetric_counterpart(facts.triples) & ~metadata.is_text(facts.triples)]
    negatives = vocabulary.add_symmetric_triples(facts.false[np.isin(facts.false[:, ::2], entities).all(1)])
    triples = np.concatenate([facts.triples, symmetric.triples[:, ::-1], negatives], dtype=np.int32)
    weights = np.concatenate([facts.weights, symmetric.weights, np.full(len(negatives), -1, np.float32)])
    local_indices = np.full(len(metadata.entities) + 1, MISSING, np.int32)  # The last is for `MISSING_INDEX`.
    local_indices[entities] = np.arange(len(entities))
    for column in (0, 2):
        triples[:, column] = local_indices[triples[:, column]]
    return WeightedTriples(torch.from_numpy(triples), torch.from_numpy(weights)), torch.from_numpy(entities)


def _find_old_rows(names: pl.Series, old_names: pl.Series, *, has_two_blocks: bool) -> Tensor:
    """Return the old table's row for each row of the new table, or `MISSING_INDEX`.

    With `has_two_blocks`, both tables list their names twice: as source and target, or in both directions.
    """
    rows = torch.from_numpy(find_indices(names, old_names))
    if not has_two_blocks:
        return rows
    return torch.cat([rows, torch.where(rows == MISSING_INDEX, MISSING_INDEX, rows + len(old_names))])


def _cluster_pairs(pairs: IndexArray, entity_count: int, cluster_count: int) -> IndexArray:
    """Cluster `pairs` [n, 2] by their entities' structural roles. Outliers get `MISSING_INDEX`."""
    from sklearn.cluster import KMeans

    roles = _compute_role_features(pairs, entity_count)
    sample = roles[pairs[:: len(pairs) // _CLUSTERING_BATCH_SIZE + 1]].reshape(-1, 2 * roles.shape[1])
    kmeans = KMeans(min(cluster_count, len(np.unique(sample, axis=0))), n_init=3, random_state=0).fit(sample)
    clusters, distances = np.empty(len(pairs), np.int64), np.empty(len(pairs))
    for start in range(0, len(pairs), _CLUSTERING_BATCH_SIZE):
        rows = slice(start, start + _CLUSTERING_BATCH_SIZE)
        centroid_distances = kmeans.transform(roles[pairs[rows]].reshape(-1, sample.shape[1]))
        clusters[rows], distances[rows] = centroid_distances.argmin(1), centroid_distances.min(1)
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        is_outlier = distances[members] > np.quantile(distances[members], _ASSIGNED_FRACTION)
        clusters[members[is_outlier]] = MISSING_INDEX
    return clusters


def _compute_role_features(pairs: IndexArray, entity_count: int) -> NDArray[np.float32]:
    """Return [entity, 14]: log out- and in-degree, and two rounds of means over out- and in-neighbors."""
    adjacency = csr_array((np.ones(len(pairs), np.float32), pairs.T), shape=(entity_count, entity_count))
    degrees = np.stack([adjacency.sum(1), adjacency.sum(0)], 1)
    layers = [np.log1p(degrees)]
    for _ in range(2):
        out_means = adjacency @ layers[-1] / degrees[:, [0]].clip(1)
        in_means = adjacency.T @ layers[-1] / degrees[:, [1]].clip(1)
        layers.append(np.hstack([out_means, in_means]))
    return np.hstack(layers)
