"""`relations` and `exclude_relations` in training and prediction."""

import numpy as np
import pytest

import kgbf2
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.evaluation.splits import split_randomly
from kgbf2.models.metadata import ModelMetadata

SETTINGS = {"epochs": 1, "dim": 8, "rerank": False, "words": False}


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A graph in which `treats` has 4 of 612 facts, with a model that predicts `treats` without `cites`."""
    directory = tmp_path_factory.mktemp("relations")
    rows = [f"e{n}\tin_group\tg{n % 15}" for n in range(300)]
    rows += [f"e{n}\tlikes\te{(7 * n + 3) % 300}" for n in range(300)]
    rows += [f"e{n}\t{name}\te{n + 100}" for n in range(4) for name in ("treats", "studied_for", "cites")]
    (directory / "facts.tsv").write_text("head\trelation\ttail\n" + "\n".join(rows))
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory / "facts.tsv")
        project.train(name="treats", relations="treats", exclude_relations=["cites"], **SETTINGS)
        yield project


def test_split_holds_out_each_target_and_keeps_other_pairs_as_context(trained_project):
    graph = trained_project.graph()
    metadata = ModelMetadata.from_graph(graph).select_relations(["treats", "likes"], [])
    split = split_randomly(metadata, graph, extract_facts(graph, metadata), np.random.default_rng(0))
    train, test, held_out = (
        metadata.vocabulary.decode_triples(part.triples) for part in (split.train, split.test, split.held_out)
    )
    assert set(test["relation"]) == set(held_out["relation"]) == {"treats", "likes"}
    assert (len(train.filter(relation="treats")), len(train.filter(relation="in_group"))) == (2, 300)
    assert train.join(held_out, ["head", "tail"]).is_empty()


def test_rare_target_is_measured_and_predicted_by_default(trained_project):
    metrics = trained_project.evaluate(name="treats")
    assert {id: values.triples for id, values in metrics.relations.items()} == {"treats": 2}
    treats = metrics.relations["treats"]
    assert metrics.mrr == pytest.approx((treats.head_mrr + treats.tail_mrr) / 2)
    assert set(trained_project.predict(name="treats")["relation"]) == {"treats"}
    with pytest.raises(UnknownNameError, match="no relation 'cites'"):
        trained_project.predict(relation="cites", name="treats")


def test_warm_start_keeps_the_selection(trained_project):
    trained_project.train(name="further", start_from="treats", epochs=1)
    metadata = trained_project.cache.load_model("further", "cpu").model.catalogue
    assert list(metadata.target_relations) == ["treats"] and "cites" not in metadata.relations["id"]


def test_predict_selects_and_excludes_relations(trained_project):
    def predict_relations(**options):
        return set(trained_project.predict(name="treats", top=1000, **options)["relation"])

    assert predict_relations(head="e9", relations=["likes, treats"]) == {"likes", "treats"}
    assert predict_relations(
        head="e9", tail="e8", relations=["likes,treats"], exclude_relations=["treats"]
    ) == {"likes"}
    with pytest.raises(UsageError, match="leaves no relation"):
        predict_relations(exclude_relations=["treats"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relations": ["treat"]}, "Did you mean 'treats'"),
        ({"relations": ["treats"], "exclude_relations": ["treats"]}, "leaves out"),
        ({"exclude_relations": ["in_group,likes,treats,cites,studied_for"]}, "leaves no relation"),
    ],
)
def test_invalid_selection_is_rejected(trained_project, options, message):
    with pytest.raises((UsageError, UnknownNameError), match=message):
        trained_project.train(**options, **SETTINGS)
