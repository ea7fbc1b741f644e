import numpy as np
import pytest
from pykeen.evaluation import RankBasedEvaluator
from pykeen.pipeline import pipeline

from kgbf2.errors import InputError, ModelError
from kgbf2_pykeen import WorkspaceDataset, WorkspaceTriples, to_pykeen

AMBIGUOUS_LABELS = ["NA", "null", "00260881", "260881", 'say "hi"', "1e3"]


def get_labeled_triples(factory):
    return set(map(tuple, factory.label_triples(factory.mapped_triples).tolist()))


def read_triples(path):
    return {tuple(line.split("\t")) for line in path.read_text().splitlines()}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("bf2", {"half_precision": False}),
        ("bf2", {"preset": "paper", "energy": "frobenius"}),
        ("ntn", {}),
        ("conve", {}),
    ],
)
def test_converted_model_has_same_scores_and_metrics(model, settings, nations_project, nations_directory):
    nations_project.train(
        model,
        name="source",
        valid=nations_directory / "valid.txt",
        epochs=1,
        dim=16,
        rerank=False,
        **settings,
    )
    converted = to_pykeen(nations_project, "source", test=nations_directory / "test.txt")
    triples = converted.test.mapped_triples
    kgbf2_scores = nations_project.score(
        map(tuple, converted.test.label_triples(triples).tolist()), name="source"
    )["score"]
    assert np.allclose(converted.model.predict_hrt(triples).detach()[:, 0], kgbf2_scores, atol=1e-4)

    pykeen_metrics = RankBasedEvaluator().evaluate(
        converted.model,
        triples,
        256,
        additional_filter_triples=converted.known.mapped_triples,
        use_tqdm=False,
    )
    metrics = nations_project.evaluate(nations_directory / "test.txt", name="source")
    for name in ("mrr", "hits_at_1", "hits_at_3", "hits_at_10", "mean_rank"):
        assert pykeen_metrics.get_metric(name) == pytest.approx(getattr(metrics, name), abs=1e-5)


def test_only_bf2_converts_with_unseen_entities(nations_project, write_file):
    test = write_file("new.tsv", "new usa\tembassy\tuk\nusa\tembassy\tuk\n")
    nations_project.train(name="with-words", epochs=1, dim=16, rerank=False)
    converted = to_pykeen(nations_project.workspace.path, test=test)
    scores = converted.model.predict_hrt(converted.test.mapped_triples).detach()[:, 0]
    assert converted.model.num_entities == 15
    assert scores[1] == pytest.approx(nations_project.score([("usa", "embassy", "uk")])["score"][0], abs=1e-4)
    nations_project.train("transe", epochs=1, dim=4)
    with pytest.raises(InputError, match="line 1"):
        to_pykeen(nations_project, test=test)


def test_automatic_split_partitions_facts_by_entity_pair(nations_project, nations_directory):
    subsets = list(map(get_labeled_triples, WorkspaceDataset(nations_project).factory_dict.values()))
    assert set().union(*subsets) == read_triples(nations_directory / "train.txt") and len(subsets) == 3
    pairs = [{frozenset(triple[::2]) for triple in subset} for subset in subsets]
    assert sum(map(len, pairs)) == len(set().union(*pairs))


def test_valid_and_test_files_are_excluded_from_training(nations_project, nations_directory, write_file):
    training_triple = min(read_triples(nations_directory / "train.txt"))
    test = write_file("test.tsv", "\t".join(training_triple) + "\t1\nusa\tembassy\tusa\t-1\n")
    dataset = WorkspaceDataset(nations_project, valid=nations_directory / "valid.txt", test=test)
    assert get_labeled_triples(dataset.testing) == {training_triple}
    assert get_labeled_triples(dataset.validation) == read_triples(nations_directory / "valid.txt")
    assert get_labeled_triples(dataset.training) == read_triples(nations_directory / "train.txt") - {
        training_triple
    }


def test_numeric_and_null_like_labels_survive_saving(project, write_file, tmp_path):
    facts = {
        (name, "looks_inverse", other)
        for name in AMBIGUOUS_LABELS
        for other in AMBIGUOUS_LABELS
        if name < other
    }
    project.ingest(
        write_file("odd.tsv", "head\trelation\ttail\n" + "".join("\t".join(row) + "\n" for row in facts))
    )
    with pytest.raises(ModelError, match="too few facts"):
        WorkspaceDataset(project)
    dataset = WorkspaceDataset(project, test=write_file("test.tsv", "null\tlooks_inverse\tNA\n"))
    dataset.to_directory_binary(tmp_path / "saved")
    assert get_labeled_triples(WorkspaceDataset.from_directory_binary(tmp_path / "saved").training) == facts
    assert get_labeled_triples(WorkspaceTriples.from_path_binary(tmp_path / "saved" / "training")) == facts


def test_dataset_resolved_by_name_is_not_cached(project, nations_directory, write_file):
    def count_model_entities():
        arguments = {
            "dataset_kwargs": {"workspace": project.workspace.path},
            "model_kwargs": {"embedding_dim": 4},
        }
        result = pipeline(dataset="workspace", model="bf2", training_loop="pcd", epochs=1, **arguments)
        return result.model.num_entities

    project.ingest(nations_directory / "train.txt")
    assert count_model_entities() == 14
    project.ingest(write_file("more.tsv", "atlantis\tembassy\tuk\n"))
    assert count_model_entities() == 15


def test_dataset_loads_from_neo4j(neo4j_project, server, nations_directory, tmp_path):
    neo4j_project.ingest(nations_directory / "train.txt")
    dataset = WorkspaceDataset(tmp_path / "colleague", neo4j=server.uri, test=nations_directory / "test.txt")
    assert get_labeled_triples(dataset.training) == read_triples(nations_directory / "train.txt")
