"""Training and evaluation through `Project`."""

import json
import random
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import rankdata

import kgbf2
from kgbf2.errors import InputError, ModelError, UnknownNameError, UsageError
from kgbf2.reading.triples import read_triples

SMALL_SETTINGS = {"dim": 31, "epochs": 8}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rerank": False},
        {"rerank": False, "estimator": "pcd"},
        {"rerank": False, "energy": "dot", "beta": 1},
        {"rerank": False, "energy": "frobenius", "beta": 40},
        {
            "preset": "paper",
            "learning_rate": 0.02,
            "operator_learning_rate": 0.02,
            "chains": 50,
            "epochs": 30,
            "sweep_every": 4,
        },
    ],
    ids=str,
)
def test_model_classifies_true_and_false_triples(project, clubs, settings):
    project.train(valid=clubs["valid-labelled"], **(SMALL_SETTINGS | settings))
    metrics = project.evaluate(clubs["test-labelled"])
    assert (metrics.triples, metrics.trained_on, metrics.unseen) == (240, 0, 0)
    assert metrics.accuracy > 0.9
    assert metrics.auroc > 0.95


@pytest.mark.parametrize(
    "settings", [{"preset": "paper"}, {"rerank": False, "half_precision": False}], ids=str
)
def test_ranks_and_top_k_match_a_full_sort_of_scores(project, clubs, write_file, settings):
    project.train(valid=clubs["valid"], dim=7, epochs=1, **settings)
    ids = project.graph().entities["id"].to_list()
    scores = project.score(
        write_file("all.tsv", "".join(f"{head}\tknows\t{tail}\n" for head in ids for tail in ids))
    )
    score_by_pair = {
        (head, tail): value for head, tail, value in scores.select("head", "tail", "score").rows()
    }
    test, valid = (set(read_triples(clubs[name]).select("head", "tail").rows()) for name in ("test", "valid"))
    known_pairs = valid | set(project.graph().facts.select("head", "tail").rows())
    ranks = [
        rankdata(
            [
                -score_by_pair[pair]
                for pair in [
                    (head, tail),
                    *(pair for pair in candidates if pair not in known_pairs and pair not in test),
                ]
            ]
        )[0]
        for head, tail in test
        for candidates in ([(head, entity) for entity in ids], [(entity, tail) for entity in ids])
    ]
    metrics = project.evaluate(clubs["test"])
    assert metrics.mrr == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-4)
    assert metrics.hits_at_10 == np.mean(np.array(ranks) <= 10)

    ranked_pairs = [
        pair
        for pair in sorted(score_by_pair, key=score_by_pair.get, reverse=True)
        if pair not in known_pairs and pair[0] != pair[1]  # No fact is a self-loop, so none is predicted.
    ]
    tails, heads = (
        project.predict(ids[3], "knows", top=40),
        project.predict(relation="knows", tail=ids[3], top=40),
    )
    assert tails["tail"].to_list() == [tail for head, tail in ranked_pairs if head == ids[3]][:40]
    assert heads["head"].to_list() == [head for head, tail in ranked_pairs if tail == ids[3]][:40]
    assert project.predict(top=120, limit=50).select("head", "tail").rows() == ranked_pairs[:50]


def test_evaluation_keeps_all_triples_and_counts_trained_and_unseen_ones(project, clubs, write_file):
    project.train(valid=clubs["valid"], **SMALL_SETTINGS)
    assert project.evaluate(clubs["test"]).mrr > 0.8
    training_fact = "\t".join(project.graph().facts.row(0)[:3])
    metrics = project.evaluate(
        write_file("odd.tsv", f"{training_fact}\n00001\tknows\tnobody\n00001\tloves\t00009\n")
    )
    assert (metrics.triples, metrics.trained_on, metrics.unseen) == (3, 1, 2)
    # The training fact ranks first twice, the unknown relation ties, and the unseen entity has any rank.
    assert round(6 * metrics.hits_at_1) in (2, 3, 4) and 6 * metrics.mean_rank >= 4 + 2 * 61
    assert project.evaluate(clubs["test-labelled"]).accuracy > 0.8  # Uses the corrupted triples' thresholds.


def test_validation_facts_are_withheld_even_when_ingested(project, clubs):
    project.ingest(clubs["valid"])
    project.train(valid=clubs["valid"], rerank=False, **SMALL_SETTINGS)
    assert project.evaluate(clubs["valid"]).trained_on == 0


def test_automatic_split_refits_on_all_facts(project, clubs, tmp_path):
    card = project.train(**SMALL_SETTINGS)
    assert project.evaluate() == card.ranking
    assert card.ranking.hits_at_10 > 0.9
    facts = project.export(tmp_path / "all.tsv").facts
    assert project.evaluate(tmp_path / "all.tsv").trained_on == facts


def test_training_stops_early(project, clubs):
    card = project.train(valid=clubs["valid-labelled"], rerank=False, dim=15, epochs=60, patience=1)
    assert card.epochs < 20


def test_the_same_seed_gives_the_same_model(project, clubs):
    names = [project.train(valid=clubs["valid"], seed=seed, dim=15, epochs=2).name for seed in (1, 1, 2)]
    assert names == ["bf2", "bf2-2", "bf2-3"]
    first, repeated, other = (project.score(clubs["test"], name=name) for name in names)
    assert first.equals(repeated)
    assert not first.equals(other)


@pytest.mark.parametrize("model", ["bf2", "distmult"])
def test_training_restores_global_random_state_and_thread_count(project, clubs, model):
    if model != "bf2":
        pytest.importorskip("pykeen")

    def get_global_state():
        numpy_state = np.random.get_state()[1].tolist()
        return torch.get_rng_state().tolist(), numpy_state, random.getstate(), torch.get_num_threads()

    expected = get_global_state()
    project.train(model, valid=clubs["valid"], dim=7, epochs=1)
    assert get_global_state() == expected


def test_unlabeled_pairs_supplement_few_labeled_facts(project, write_file):
    pairs = [
        (head, tail)
        for head in range(100, 160)
        for tail in range(100, 160)
        if head != tail and head % 6 == tail % 6
    ]
    project.ingest(
        write_file(
            "few.tsv", "".join(f"{head}\tknows\t{tail}\n" for head, tail in pairs[::14]) + "100\tknows\t?\n"
        )
    )
    project.ingest(write_file("pairs.tsv", "".join(f"{head}\t\t{tail}\n" for head, tail in pairs[1::2])))
    project.train(dim=31, epochs=30)
    predictions = project.predict(relation="knows", top=3)
    assert "?" not in {*predictions["head"], *predictions["tail"]}
    assert (predictions["head"].cast(int) % 6 == predictions["tail"].cast(int) % 6).mean() > 0.9


def test_model_trains_on_text_without_facts(project, write_file):
    project.ingest(
        write_file("a.txt", "Cats chase mice. Dogs chase cats. Ships carry cargo. Trucks carry cargo.\n" * 20)
    )
    project.train(dim=15)
    assert project.predict("dogs", top=1)["relation"].to_list() == ["appears_in_sentence_with"]


def test_model_directory_is_relocatable(zoo, tmp_path):
    expected = zoo.predict("red owl", "is_a")
    moved_directory = shutil.move(zoo.workspace.models_directory / "bf2", tmp_path / "moved")
    assert {path.suffix for path in moved_directory.rglob("*.*")} == {".json", ".parquet", ".safetensors"}
    assert zoo.predict("red owl", "is_a", name=str(moved_directory)).equals(expected)


def test_warm_start_learns_new_facts_and_retains_old_ones(zoo, write_file):
    zoo.ingest(
        write_file("more.tsv", "Z:heron\teats\tZ:carp\nZ:owl\teats\tZ:moth\nZ:aardvark\tis_a\tZ:animal\n")
    )
    card = zoo.train(start_from="bf2")
    assert (card.name, card.ranking) == ("bf2-2", None)
    assert zoo.predict("red owl", "is_a", top=1)["tail"].to_list() == ["Z:owl"]
    assert zoo.evaluate(write_file("t.tsv", "Z:heron\teats\tZ:carp\n"), rerank=False).mrr > 0.3


def test_removing_a_corpus_lists_the_models_trained_on_it(zoo):
    assert zoo.remove("notes").models == ["bf2"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": "bf3"}, UnknownNameError, "Did you mean 'bf2'"),
        ({"preset": "papers"}, UnknownNameError, "Did you mean 'paper'"),
        ({"betta": 3}, UnknownNameError, "Did you mean 'beta'"),
        ({"dim": 0}, UsageError, "dim=0"),
        ({"dim": 10**6}, UsageError, "memory"),
        ({"energy": "cosin"}, UsageError, "energy"),
        ({"seed": 2**62}, UsageError, "seed must be between 0 and"),
        ({"name": "../up"}, UsageError, "cannot be named"),
        ({"device": "cuda:99"}, UsageError, "Choose from auto"),
        ({"valid": "absent.tsv"}, InputError, "absent.tsv"),
        ({"learning_rate": 1e30, "energy": "dot", "epochs": 2}, ModelError, "diverged"),
    ],
    ids=str,
)
def test_invalid_arguments_raise_and_leave_models_unchanged(zoo, arguments, error, message):
    with pytest.raises(error, match=message):
        zoo.train(**arguments)
    assert [path.name for path in zoo.workspace.models_directory.iterdir()] == ["bf2"]


def test_train_and_predict_raise_on_an_empty_graph(project):
    with pytest.raises(ModelError, match="kgbf2 ingest"):
        project.train()
    with pytest.raises(ModelError, match="kgbf2 train"):
        project.predict()


def test_corrupt_and_newer_format_models_are_rejected(zoo):
    model_directory = zoo.workspace.models_directory / "bf2"
    next(model_directory.glob("*/weights.safetensors")).write_bytes(b"broken")
    with pytest.raises(ModelError, match="damaged"):
        zoo.predict("red owl")
    (model_directory / "card.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match="newer kgbf2"):
        zoo.predict("red owl")
    zoo.remove_model("bf2")
    assert zoo.status().models == []


def test_sentence_encoder_places_a_term_with_only_unseen_words(zoo, write_file):
    pytest.importorskip("sentence_transformers")
    zoo.train(encoder="sentence-transformers/all-MiniLM-L6-v2", dim=63, epochs=20)
    with kgbf2.open(zoo.workspace.path) as reopened:
        predictions = reopened.place(write_file("new.tsv", "N:1\tcrimson honeybee\n"), top=3)
    assert "Z:bee" in predictions["tail"]
    assert len(pl.read_parquet(next(zoo.workspace.path.glob("encodings/*")))) > 250
