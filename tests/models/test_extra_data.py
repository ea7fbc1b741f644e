"""Training on data other than facts: false triples, unlabeled pairs and text."""

import random
from itertools import product

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from kgbf2.curation.decisions.records import Verdict
from kgbf2.errors import ModelError, UsageError
from kgbf2.training import pipeline

FAST_SETTINGS = {"dim": 31, "epochs": 12, "rerank": False}


def test_rejected_links_score_lower_after_retraining(project, write_file):
    """The facts are random, so only the rejections distinguish the first five items from the others."""
    rng = random.Random(0)
    people, items = ([f"{kind}{number:03}" for number in range(30)] for kind in "pt")
    pairs = [pair for pair in product(people, items) if rng.random() < 0.5]
    project.ingest(write_file("likes.tsv", "".join(f"{head}\tlikes\t{tail}\n" for head, tail in pairs)))
    unlinked_pairs = sorted(set(product(people, items)) - set(pairs))
    rejected = [
        (head, "likes", tail) for head, tail in unlinked_pairs if tail in items[:5] and head in people[:20]
    ]
    undecided = [
        (head, "likes", tail) for head, tail in unlinked_pairs if tail in items[5:] and head in people[:20]
    ]

    def compute_score_gap(seed):
        project.train(seed=seed, **FAST_SETTINGS)
        return project.score(undecided)["score"].mean() - project.score(rejected)["score"].mean()

    baseline_gap = np.mean([compute_score_gap(seed) for seed in range(6)])
    project.record([Verdict(*triple, "reject") for triple in rejected])
    assert np.mean([compute_score_gap(seed) for seed in range(6)]) > max(baseline_gap, 0) + 0.2


def test_latent_relations_cluster_unlabeled_pairs_by_type(project, write_file):
    """People have towns and trades, towns have countries, and no pair has a relation label."""
    rng = random.Random(0)
    rows = [(f"town{town:03}", f"country{town % 3:03}", "country") for town in range(60)]
    for person, (kind, count) in product(range(300), {"town": 60, "trade": 8}.items()):
        rows.append((f"p{person:03}", f"{kind}{rng.randrange(count):03}", kind))
    project.ingest(
        write_file("pairs.tsv", "head\ttail\n" + "".join(f"{head}\t{tail}\n" for head, tail, _ in rows))
    )
    with pytest.raises(ModelError, match="--latent-relations"):
        project.train()
    project.train(latent_relations=3, dim=31, words=False)
    scores = [
        project.score([(head, f"latent_{k}", tail) for head, tail, _ in rows])["score"] for k in (1, 2, 3)
    ]
    assert (
        adjusted_rand_score([kind for *_, kind in rows], np.argmax(scores, 0)) > 0.4
    )  # A random assignment scores 0.


def test_latent_relations_require_unlabeled_pairs_and_a_valid_count(project, clubs):
    with pytest.raises(UsageError, match="unlabeled pairs"):
        project.train(latent_relations=2)
    with pytest.raises(UsageError, match="0 to 100"):
        project.train(latent_relations=-1)


def test_text_weight_is_selected_on_validation_unless_set(zoo, caplog):
    caplog.set_level("DEBUG", "kgbf2.training.pipeline")
    card = zoo.train(latent_relations=2, **FAST_SETTINGS)
    metric_by_weight = {record.args[0]: record.args[2] for record in caplog.records}
    assert (
        tuple(metric_by_weight) == pipeline.TEXT_WEIGHT_CANDIDATES and len(set(metric_by_weight.values())) > 1
    )
    assert card.settings["text_weight"] == max(metric_by_weight, key=metric_by_weight.get)
    assert set(zoo.predict("heron", top=30)["relation"]).isdisjoint({"latent_1", "latent_2"})
    caplog.clear()
    assert zoo.train(text_weight=0.3, **FAST_SETTINGS).settings["text_weight"] == 0.3
    assert not caplog.records
