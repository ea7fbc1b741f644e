"""Training with the paper's preset, and the two ways in which the paper judges a model."""

from pathlib import Path

import numpy as np
import polars as pl
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_predict

from kgbf2.evaluation.datasets import extract_facts
from kgbf2.evaluation.evaluator import evaluate_model
from kgbf2.evaluation.metrics import fit_thresholds
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CO_OCCURRENCE, ENTITIES, FACTS, RELATIONS, TRIPLE, UNKNOWN_RELATION, Tables
from kgbf2.graph.vocabulary import find_indices
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import load_family
from kgbf2.reading.triples import read_triples
from kgbf2.training.options import TrainOptions
from kgbf2.training.pipeline import train_model
from kgbf2.training.trainer import train_for_epochs

WITH_TEXT = {"chains": 5, "l2_operators": 0.001, "l2_vectors": 0.001, "text_share": 1000.0}
"""The paper's settings from its figure 3 on. An epoch has as many text edges as the graph."""
DIM, TREES, FOLDS = 100, 10, 5
WORD2VEC_EPOCHS = 3
_INITIAL_STD = 0.1


def build_graph(facts=None, pairs=None):
    """Return a graph of `facts`, whose null relations are unknown, and of the co-occurrences `pairs`."""
    parts = []
    if facts is not None:
        parts.append(facts.with_columns(pl.col("relation").fill_null(UNKNOWN_RELATION), weight=1).unique())
    if pairs is not None:
        ends = "head", "tail"
        edges = pairs.select(head=pl.min_horizontal(ends), tail=pl.max_horizontal(ends))
        parts.append(edges.group_by(ends).len("weight").with_columns(relation=pl.lit(CO_OCCURRENCE)))
    rows = pl.concat([FACTS.conform_frame(part.lazy().with_columns(against=0)) for part in parts]).collect()
    relations = rows["relation"].unique()
    is_text = relations == CO_OCCURRENCE
    tables = Tables(
        entities=ENTITIES.from_columns(id=pl.concat([rows["head"], rows["tail"]]).unique()),
        relations=RELATIONS.from_columns(id=relations, symmetric=is_text, text=is_text),
        facts=rows.lazy(),
    )
    return Graph.from_sources({"experiment": tables})


def train_paper_preset(graph, seed, valid=None, **settings):
    """Return the model that `kgbf2 train --preset paper` trains on `graph`."""
    options = TrainOptions(preset="paper", valid=valid, seed=seed, device="cpu", settings=settings)
    return train_model(graph, options, Path(), None)


def evaluate_classification(graph, task, seed, **settings):
    """Stop early and choose thresholds on the validation set, then tell true test triples from false."""
    bundle = train_paper_preset(graph, seed, task.valid, **settings)
    valid, test = (evaluate_model(bundle, graph, file, rerank=False) for file in (task.valid, task.test))
    return {
        "accuracy": 100 * test.accuracy,
        "auroc": 100 * test.auroc,
        "validation": 100 * valid.accuracy,
        "trained_on": test.trained_on,
        "epochs": bundle.card.epochs,
    }


def evaluate_frequency_baseline(task):
    """Return the test accuracy of scoring a triple by the count of its relation and tail."""
    counts, relations = task.train.group_by("relation", "tail").len(), task.train["relation"].unique()

    def read_columns(file):
        rows = read_triples(file).join(counts, ["relation", "tail"], "left")
        return (
            rows["len"].fill_null(0).to_numpy(),
            find_indices(rows["relation"], relations),
            rows["truth"].to_numpy(),
        )

    thresholds = fit_thresholds(*read_columns(task.valid), len(relations))
    scores, indices, labels = read_columns(task.test)
    return 100 * ((scores > thresholds[indices]) == labels).mean()


def train_without_validation(graph, seed, **settings):
    """Return a model of all facts of `graph`. `train` would hold some out."""
    family, metadata = load_family("bf2"), ModelMetadata.from_graph(graph)
    facts = extract_facts(graph, metadata)
    settings = family.settings(metadata, facts, "paper", settings, classify=True)
    learner = family.learner(metadata, facts, settings, torch.Generator().manual_seed(seed), None)
    return train_for_epochs(learner, settings["epochs"], "Training")


def sample_untrained_vectors(words, seed):
    """Return initial vectors [source or target, word, DIM], as the paper draws them."""
    return np.random.default_rng(seed).normal(0, _INITIAL_STD, (2, len(words), DIM)).astype(np.float32)


def get_bf2_vectors(model, words, seed):
    """Return the vectors of `words`. One that `model` lacks keeps an initial vector, as in the paper."""
    vectors = sample_untrained_vectors(words, seed)
    vectors[:, find_indices(model.catalogue.entities["id"], words)] = model.weights["own"][..., :-1].numpy()
    return vectors


def train_word2vec_vectors(sentences, words, seed):
    """gensim's defaults but for the epochs. WordNet's words are kept however rare they are."""
    from gensim.models import Word2Vec
    from gensim.utils import RULE_DEFAULT, RULE_KEEP

    required_words = set(words)
    learned = Word2Vec(
        corpus_file=str(sentences),
        vector_size=DIM,
        epochs=WORD2VEC_EPOCHS,
        trim_rule=lambda word, count, min_count: RULE_KEEP if word in required_words else RULE_DEFAULT,
        workers=1,
        seed=seed,
    ).wv
    starts = np.random.default_rng(seed).uniform(-1 / DIM, 1 / DIM, (len(words), DIM))
    vectors = [learned[word] if word in learned else start for word, start in zip(words, starts, strict=True)]
    return np.stack([vectors, vectors])


def compute_forest_f1(vectors, words, triples, seed, repeats=1):
    """Return each relation's F1 of a random forest on a triple's source and target vectors."""
    features = np.hstack(
        [vectors[role, find_indices(triples[end], words)] for role, end in enumerate(TRIPLE[::2])]
    )
    relations, labels = np.unique(triples["relation"].to_numpy(), return_inverse=True)
    scores = []
    for state in range(seed * repeats, (seed + 1) * repeats):
        forest = RandomForestClassifier(TREES, random_state=state)
        folds = KFold(FOLDS, shuffle=True, random_state=state)
        scores.append(f1_score(labels, cross_val_predict(forest, features, labels, cv=folds), average=None))
    return dict(zip(relations, np.mean(scores, 0).tolist(), strict=True))
