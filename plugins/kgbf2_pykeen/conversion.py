"""Converting a kgbf2 model to a PyKEEN model with the same raw scores."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pykeen.utils import NoRandomSeedNecessary

from kgbf2.errors import ModelError
from kgbf2.evaluation.datasets import TripleFile
from kgbf2.evaluation.evaluator import collect_true_triples, extend_with_file_entities
from kgbf2.graph.vocabulary import get_unique_rows
from kgbf2.models.bf2.model import Bf2Model
from kgbf2.project import FilePath, Project
from kgbf2_pykeen.baselines.model import BaselineModel
from kgbf2_pykeen.baselines.score_functions import Network
from kgbf2_pykeen.dataset import WorkspaceTriples, open_project
from kgbf2_pykeen.model import BF2


@dataclass(frozen=True)
class Converted:
    """The result of `to_pykeen`."""

    model: Network
    known: WorkspaceTriples
    """The model's labels, and all true triples that `kgbf2 evaluate` filters by."""
    test: WorkspaceTriples | None


def to_pykeen(
    workspace: Project | FilePath = ".kgbf2", name: str | None = None, *, test: FilePath | None = None
) -> Converted:
    """Convert the model `name`, by default the newest, without its reranker. `test` is a file of triples.

    bf2's word embeddings are added into each entity's vector, including entities that only `test` mentions.
    """
    with open_project(workspace) as project:
        bundle, graph = project.cache.load_model(name, "cpu").without_reranker(), project.graph()
    test_triples = np.empty((0, 3), np.int64)
    if test is not None:
        file = TripleFile.read(Path(test), bundle.model.catalogue.lookup)
        if file.resolved_ids["relation"].has_nulls():
            raise file.build_unknown_name_error(("relation",))
        if isinstance(bundle.model, BaselineModel) and file.is_unseen.any():
            raise file.build_unknown_name_error()
        bundle = extend_with_file_entities(bundle, graph, file)
        is_positive = file.rows["truth"].fill_null(True).to_numpy()
        test_triples = bundle.vocabulary.encode_triples(file.rows)[is_positive]
    model, vocabulary = bundle.model, bundle.vocabulary
    true_triples = collect_true_triples(bundle, graph, test_triples)
    true_triples = get_unique_rows(vocabulary.canonicalize_triples(true_triples))
    known = WorkspaceTriples.from_indices(vocabulary, vocabulary.add_symmetric_triples(true_triples))
    if isinstance(model, BaselineModel):
        network = copy.deepcopy(model.network)
    elif isinstance(model, Bf2Model):
        network = _convert_bf2_model(model, known)
    else:
        raise ModelError(f"Cannot convert a {bundle.card.model} model. Choose a bf2 or PyKEEN model.")
    test_factory = None if test is None else WorkspaceTriples.from_indices(vocabulary, test_triples)
    return Converted(network.eval(), known, test_factory)


def _convert_bf2_model(model: Bf2Model, triples: WorkspaceTriples) -> BF2:
    config = model.config
    with torch.random.fork_rng([]):
        network = BF2(
            triples_factory=triples,
            embedding_dim=config.dim,
            energy=config.energy,
            beta=config.beta,
            tied=config.tied,
            reciprocal=config.reciprocal,
            half_precision=config.half_precision,
            random_seed=NoRandomSeedNecessary,
        )
    network.set_parameter_tables(model.entity_embeddings.flatten(0, 1), model.weights["operators"])
    network.loop_bias.copy_(model.weights["loop_bias"])
    return network
