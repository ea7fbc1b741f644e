import numpy as np
import pytest
import torch
from safetensors.torch import load, save

import kgbf2
from kgbf2.errors import Kgbf2Error, ModelError
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.models.metadata import ModelMetadata
from kgbf2_pykeen.baselines import FAMILIES

FACTORIZED_MODELS = ["transe", "ntn", "distmult", "complex", "rotate", "rescal"]
UNTRAINABLE = {"cooccurrencefiltered", "fixed"} | {
    name for name in FAMILIES if "literal" in name or "inductive" in name
}


@pytest.fixture(scope="module")
def create_learner(nations_project):
    def create_learner(name, project=nations_project, start=None, stride=8, **overrides):
        metadata = ModelMetadata.from_graph(project.graph())
        facts = extract_facts(project.graph(), metadata)
        facts = facts[np.arange(0, len(facts.triples), stride)]
        settings = FAMILIES[name].settings(metadata, facts, None, {"dim": 16, **overrides}, classify=False)
        generator = torch.Generator().manual_seed(0)
        return FAMILIES[name].learner(metadata, facts, settings, generator, start), settings

    return create_learner


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - UNTRAINABLE))
def test_model_trains_reloads_and_matches_pykeen_scores(name, create_learner, tmp_path):
    learner, settings = create_learner(name)
    untrained = learner.model()
    assert sum(1 for _ in learner.epoch()) == learner.steps_per_epoch
    learner.model().save(tmp_path)
    model = FAMILIES[name].load(tmp_path, untrained.catalogue, settings, torch.device("cpu"))
    assert {path.suffix for path in tmp_path.iterdir()} == {".safetensors"}

    anchors, candidates = torch.tensor([3, 0, 7]), torch.tensor([[1, 2], [5, 13], [4, 0]])
    relations, network = torch.full_like(anchors, 4), learner.model().network
    with torch.no_grad():
        tails = network.predict_t(torch.stack([anchors, relations], 1))
        heads = network.predict_h(torch.stack([relations, anchors], 1))
    for relation, expected in ((4, tails), (4 + 55, heads)):
        torch.testing.assert_close(model.scores(anchors, relation), expected, atol=1e-4, rtol=1e-4)
        candidate_scores = model.signals(anchors, relation, candidates)[..., 0]
        torch.testing.assert_close(candidate_scores, expected.gather(1, candidates), atol=1e-4, rtol=1e-4)
    assert not torch.equal(untrained.scores(anchors, 4), model.scores(anchors, 4))
    assert len(model.vectors()) == 14


@pytest.mark.parametrize("name", FACTORIZED_MODELS)
def test_factorized_model_beats_random_ranking(name, nations_project, nations_directory):
    card = nations_project.train(
        name, valid=nations_directory / "valid.txt", epochs=6, dim=16, batch_size=256, learning_rate=0.05
    )
    assert (
        nations_project.evaluate(nations_directory / "test.txt", name=card.name).mean_rank < 4
    )  # Random scores give 4.5.
    rows = nations_project.predict("usa", "conferences", top=3, name=card.name)
    scored = nations_project.score(rows.select("head", "relation", "tail").rows(), name=card.name)
    assert len(rows) and np.allclose(rows["score"], scored["score"], atol=1e-4)


def test_baseline_with_reranker_writes_predictions(nations_project):
    nations_project.train(
        "distmult", name="reranked", epochs=1, dim=8, batch_size=512, rerank=True, time_limit=1
    )
    rows = nations_project.predict("usa", "boycottembargo", top=2, name="reranked", write=True)
    assert rows["probability"].is_between(0, 1).all()
    assert nations_project.query("MATCH ()-[p:PREDICTED]->() RETURN count(p) AS n")[0]["n"] == len(rows) == 2


@pytest.mark.parametrize("name", ["ntn", "ermlpe"])
def test_restored_learner_resumes_exactly(name, create_learner):
    first, second = create_learner(name)[0], create_learner(name)[0]
    list(first.epoch())
    second.restore(load(save(first.state())))
    for learner in (first, second):
        list(learner.epoch())
    torch.testing.assert_close(first.state(), second.state(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["rescal", "conve"])
def test_warm_start_matches_parameters_by_id(name, create_learner, nations_directory, project, write_file):
    learner, _ = create_learner(name)
    list(learner.epoch())
    project.ingest(nations_directory / "train.txt", write_file("more.tsv", "aaa\taaa_first\tusa\n"))
    start = learner.model()
    warm_started = create_learner(name, project, start)[0].model()
    assert warm_started.catalogue.entities["id"][0] == "aaa"
    for table in ("entity_representations", "relation_representations"):
        before, after = (getattr(model.network, table)[0]() for model in (start, warm_started))
        assert torch.equal(before, after[-len(before) :])


def test_unseen_entity_gets_mean_score(project, nations_directory, write_file):
    project.ingest(nations_directory / "train.txt")
    project.train("transe", epochs=1, dim=8)
    countries = project.graph().entities["id"].to_list()
    project.ingest(write_file("more.tsv", "atlantis\tembassy\tuk\n"))
    for make_triple in (lambda entity: (entity, "embassy", "usa"), lambda entity: ("usa", "embassy", entity)):
        *known, new = project.score(map(make_triple, [*countries, "atlantis"]))["score"]
        assert new == pytest.approx(np.mean(known), abs=1e-3)


def test_training_tolerates_text_edges_and_incomplete_triples(project, write_file):
    facts = "".join(f"term{index}\tnear\tterm{index + 1}\n" for index in range(9))
    project.ingest(write_file("facts.tsv", facts + "term1\t?\tterm5\n"))
    project.ingest(write_file("notes.txt", "The term1 likes term7 and apples.\n" * 30), format="text")
    assert project.graph().relations["text"].any()
    project.train("complex", epochs=2, dim=4)
    assert project.predict("term1", "near")["tail"].str.starts_with("term").all()


@pytest.mark.parametrize("name", sorted(UNTRAINABLE))
def test_untrainable_model_raises(name, nations_project):
    with pytest.raises(ModelError, match="Choose another --model"):
        nations_project.train(name)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ntn", {"num_slice": 2}, "Did you mean 'num_slices'"),
        ("transe", {"dim": 0}, "Invalid setting dim=0"),
        ("transe", {"words": True}, "cannot read names"),
        ("transe", {"preset": "paper"}, "Presets are for bf2"),
        ("transe", {"scoring_fct_norm": "one"}, "PyKEEN cannot run transe"),
        ("tucker", {"dropout_0": "7"}, "PyKEEN cannot run tucker"),
    ],
)
def test_invalid_setting_raises(name, settings, message, nations_project):
    with pytest.raises(Kgbf2Error, match=message):
        nations_project.train(name, **settings)


def test_training_is_deterministic_for_a_seed(nations_project):
    cards = [
        nations_project.train("rotate", epochs=1, dim=4, batch_size=512, seed=seed) for seed in (1, 1, 2)
    ]
    with kgbf2.open(nations_project.workspace.path) as reopened:
        first, second, other = (reopened.vectors(card.name)[2] for card in cards)
    assert np.array_equal(first, second) and not np.array_equal(first, other)
