"""Types, target relations, private mentions and budgets, on small graphs with a planted structure."""

import json
import math
import time

import numpy as np
import polars as pl
import pytest
import torch

import kgbf2
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.experiments.baselines import VoteBaseline
from kgbf2.graph.schema import RELATIONS
from kgbf2.graph.type_constraints import TypeConstraints, encode_entity_types
from kgbf2.models.bf2.settings import choose_settings
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.models.protocol import Facts
from kgbf2.models.text_features import tokenize_names
from kgbf2.reranking.network import CandidateBatch, RerankerMlp, fit_reranker_mlp
from kgbf2.training import cross_fitting, targets

DRUG_COUNT, DISEASE_COUNT = 120, 30
UNTREATED_DRUGS = range(100, DRUG_COUNT)


def build_metadata(entity_count, relation_ids, **fields):
    entities = to_metadata_rows(pl.DataFrame({"id": [f"e{index}" for index in range(entity_count)]}))
    return ModelMetadata(entities, RELATIONS.from_columns(id=relation_ids).collect(), **fields)


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """Drug n binds gene n % 30 and treats that disease. One note mentions both, in different sentences."""
    directory = tmp_path_factory.mktemp("drugs")
    rows = [f"drug:{n}\tbinds\tgene:{n % DISEASE_COUNT}" for n in range(DRUG_COUNT)]
    rows += [f"drug:{n}\ttreats\tdisease:{n % DISEASE_COUNT}" for n in range(UNTREATED_DRUGS.start)]
    (directory / "facts.tsv").write_text("head\trelation\ttail\n" + "\n".join(rows))
    names = [f"drug:{n}\tdrugname{n}" for n in range(DRUG_COUNT)]
    names += [f"disease:{n}\tillness{n}" for n in range(DISEASE_COUNT)]
    (directory / "names.tsv").write_text("id\tlabel\n" + "\n".join(names))
    notes = [
        {"id": f"patient{n}", "text": f"Given drugname{n} today. Has illness{n % DISEASE_COUNT} still."}
        for n in range(DRUG_COUNT)
    ]
    (directory / "notes.jsonl").write_text("\n".join(map(json.dumps, notes)))
    with kgbf2.open(directory / "workspace") as project, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_fitting, "_FOLD_COUNT", 4)
        patch.setattr(cross_fitting, "_NETWORK_COUNT", 2)
        project.ingest(directory / "facts.tsv", directory / "names.tsv")
        project.ingest(directory / "notes.jsonl")
        project.train(relations=["treats"], epochs=1, dim=7, words=False)
        yield project


def test_cross_fitted_reranker_finds_the_missing_treatments_with_an_untrained_model(trained_project):
    rows = trained_project.predict(top=1).head(len(UNTREATED_DRUGS))
    expected = {(f"drug:{n}", f"disease:{n % DISEASE_COUNT}") for n in UNTREATED_DRUGS}
    assert set(rows.select("head", "tail").rows()) == expected


def test_predictions_keep_to_the_types_of_the_relation(trained_project):
    rows = trained_project.predict(top=100)
    assert rows["head"].str.starts_with("drug:").all() and rows["tail"].str.starts_with("disease:").all()
    assert len(trained_project.predict("drug:110", "treats", top=100)) == DISEASE_COUNT
    assert len(trained_project.predict("drug:110", "treats", top=100, unfiltered=True)) == 100
    assert (
        trained_project.predict(relation="treats", tail="disease:0", top=200)["head"]
        .str.starts_with("drug:")
        .all()
    )
    assert trained_project.score([("disease:0", "treats", "drug:0")])["probability"][0] < 0.01


@pytest.mark.parametrize("is_inverse", [False, True])
def test_scoring_only_the_allowed_entities_gives_the_same_candidates(trained_project, is_inverse):
    bundle = trained_project.cache.load_model(None, "cpu")
    generator, vocabulary = bundle.get_ranker().candidate_generator, bundle.vocabulary
    relation = vocabulary.relation_to_index["treats"] + is_inverse * len(vocabulary.relations)
    anchors = torch.arange(len(vocabulary.entity_ids))
    assert generator._find_scored_subset(len(anchors), relation) is not None
    batches = [
        generator.generate_candidates(anchors, relation, scores=scores)
        for scores in (None, generator.score_new_answers(anchors, relation))
    ]
    # Candidates with equal rough scores, which are common in bfloat16, may be exchanged at the end of a list.
    actual, expected = (batch.features[..., 3].where(batch.mask, -100).topk(20).values for batch in batches)
    torch.testing.assert_close(actual, expected)
    rows, columns = batches[0].mask.nonzero().T
    triples = torch.stack([rows, torch.full_like(rows, relation), batches[0].candidates[rows, columns]], 1)
    assert not generator.is_known(triples.numpy()).any()


@pytest.mark.parametrize(
    ("id", "expected"),
    [("ex:RedWine", [["red", "wine"]]), ("5-HT", [["5", "ht"]]), ("HP:0000118", []), ("/m/01x_5k", [])],
)
def test_id_serves_as_a_name_unless_it_is_a_serial_number(id, expected):
    assert tokenize_names(to_metadata_rows(pl.DataFrame({"id": [id]})))["tokens"].to_list() == expected


def test_context_relation_is_ranked_without_probabilities(trained_project):
    rows = trained_project.predict("drug:0", "binds", top=3)
    assert len(rows) == 3 and rows["probability"].is_null().all()


def test_mentions_reach_the_reranker_but_not_the_graph_or_the_model_files(trained_project):
    provider = trained_project.cache.load_model(None, "cpu").feature_set.providers["mentions"]
    assert len(provider.mentions) == 2 * DRUG_COUNT and provider.mentions[:, 3].sum() == DRUG_COUNT
    graph = trained_project.graph()
    assert "patient" not in str(
        [graph.entities.rows(), graph.facts.rows(), graph.scan_evidence().collect().rows()]
    )
    files = [path for path in trained_project.registry.directory.rglob("*") if path.is_file()]
    assert files and not any(b"patient" in path.read_bytes() for path in files)


def test_path_weights_favor_the_planted_rule(trained_project):
    path = trained_project.explain("drug:110", "treats", "disease:20").paths[0]
    assert [link.relation for link in path.links] == ["binds", "binds", "treats"]
    assert path.weight > 0 and path.model == "bf2"


def test_warm_start_keeps_the_selected_paths(trained_project):
    source = trained_project.cache.load_model("bf2", "cpu")
    card = trained_project.train(name="continued", start_from="bf2", epochs=1)
    steps = trained_project.cache.load_model("continued", "cpu").feature_set.providers["typed_paths"].steps
    trained_project.remove_model("continued")
    assert card.features == source.card.features
    np.testing.assert_array_equal(steps, source.feature_set.providers["typed_paths"].steps)


def test_types_bind_despite_a_shared_type_and_a_rare_error(project, write_file):
    kinds = {"chemical": 300, "disease": 300, "rare": 3}
    nodes = [f"{kind}{n}\t{kind}|concept" for kind, count in kinds.items() for n in range(count)]
    facts = [f"chemical{n}\tinduces\tdisease{n}" for n in range(200)] + ["disease7\tinduces\tdisease8"]
    project.ingest(
        write_file("nodes.tsv", "id\ttypes\tlabel\n" + "\t\n".join(nodes) + "\t\n"), format="labels"
    )
    project.ingest(write_file("facts.tsv", "\n".join(facts)))
    metadata = ModelMetadata.from_graph(graph := project.graph())
    vocabulary = metadata.vocabulary
    constraints = TypeConstraints(
        vocabulary, encode_entity_types(graph, vocabulary), extract_facts(graph, metadata).triples
    )
    heads = set(vocabulary.entity_ids.filter(constraints.get_anchor_mask(0)))
    assert heads == {"disease7", *(f"{kind}{n}" for kind in ("chemical", "rare") for n in range(kinds[kind]))}


def test_large_context_relations_are_subsampled_around_the_targets(monkeypatch):
    monkeypatch.setattr(targets, "_MAX_DISTANT_FACTS", 50)
    metadata, indices = (
        build_metadata(1000, ["distant", "target"], target_relations=["target"]),
        np.arange(998),
    )
    distant = np.stack([indices, 0 * indices, indices + 1], 1)
    triples = np.concatenate([distant, [[500, 1, 999]]])
    facts = Facts(triples, np.ones(len(triples), np.float32))
    sample = targets.subsample_context(metadata, facts, np.random.default_rng(0)).triples.tolist()
    assert len(sample) == 51 and all(row in sample for row in ([499, 0, 500], [500, 0, 501], [500, 1, 999]))


def test_default_operators_fit_in_memory_with_many_relations():
    metadata = build_metadata(1000, [f"r{index}" for index in range(2000)])
    facts = Facts(np.zeros((6000, 3), np.int64), np.ones(6000, np.float32))
    width = choose_settings(metadata, facts, None, {}, classify=False)["dim"] + 1
    assert 32 <= width <= math.sqrt(150e6 / 4 / 4000)  # At most 150 MB of float32 operators.


@pytest.mark.parametrize(
    ("target_relations", "overrides", "expected"),
    [
        ([], {}, (255, 40)),
        (["common"], {}, (255, 40)),
        (["rare"], {}, (127, 10)),
        (["rare"], {"rerank": "false"}, (255, 40)),
    ],
)
def test_energy_gets_a_smaller_budget_only_beside_a_cross_fitted_reranker(
    target_relations, overrides, expected
):
    metadata = build_metadata(2, ["common", "rare"], target_relations=target_relations)
    facts = Facts(np.repeat([[0, 0, 1], [0, 1, 1]], [9500, 500], 0), np.ones(10_000, np.float32))
    settings = choose_settings(metadata, facts, None, overrides, classify=False)
    assert (settings["dim"], settings["epochs"]) == expected


def test_vote_baseline_matches_a_reference_loop():
    triples = np.unique(np.random.default_rng(0).integers([12, 2, 12], size=(50, 3)), axis=0)
    edges = {
        *map(tuple, triples.tolist()),
        *((tail, relation + 2, head) for head, relation, tail in triples.tolist()),
    }

    def compute_similarity(first, second):
        sets = [
            [{t for h, r, t in edges if (h, r) == (entity, kind)} for entity in (first, second)]
            for kind in range(4)
        ]
        return sum(len(a & b) / math.sqrt(len(a) * len(b)) for a, b in sets if a and b)

    expected = np.zeros(12)
    for head, relation, tail in edges:
        expected[tail] += compute_similarity(0, head) ** 3 * (relation == 1 and head != 0)
    scores = VoteBaseline(build_metadata(12, ["a", "b"]), triples).scores(torch.tensor([0]), 1)
    np.testing.assert_allclose(scores[0].exp(), expected, rtol=1e-4, atol=1e-6)


def test_combined_network_is_the_weighted_sum_and_training_meets_its_deadline():
    generator = torch.Generator().manual_seed(0)
    features, relations = (
        torch.randn(20_000, 4, 3, generator=generator),
        torch.zeros(20_000, dtype=torch.long),
    )
    batch = CandidateBatch(features, relations, torch.ones(20_000, 4, dtype=torch.bool), features[..., 1] > 1)
    statistics, start_time = (torch.zeros(3), torch.ones(3)), time.process_time()
    networks = [
        fit_reranker_mlp(batch, batch[:50], 1, 10**6, generator, 0.0, 8, statistics, deadline=0)
        for _ in range(2)
    ]
    assert time.process_time() - start_time < 2  # All 1,562 steps of each would take longer.
    logits = [network(features[:9], relations[:9]) for network in networks]
    combined = RerankerMlp.combine(networks, 0.4, 0.3)(features[:9], relations[:9])
    torch.testing.assert_close(combined, 0.4 * sum(logits) + 0.3 * features[:9, :, 0])
    assert not torch.allclose(*logits)


def test_facts_stated_in_both_directions_do_not_close_the_set_of_answers(project, write_file):
    rows = [f"part{n}\tpart_of\twhole{n}\nwhole{n}\thas_part\tpart{n}" for n in range(300)]
    path = write_file("facts.tsv", "\n".join(rows))
    project.ingest(path, format="triples", inverses={"part_of": "has_part"})
    project.train(epochs=1, dim=7, rerank=False, words=False)
    assert project.predict(relation="part_of")["tail"].str.starts_with("part").any()


def test_bulk_run_keeps_to_a_closed_set_of_answers(project, write_file):
    rows = [f"person{n}\thas_sex\t{('female', 'male')[n % 2]}" for n in range(600)]
    project.ingest(write_file("facts.tsv", "\n".join(rows)), format="triples")
    project.train(epochs=1, dim=7, rerank=False, words=False)
    predictions = project.predict()
    assert len(predictions) == 600 and set(predictions["tail"]) == {"female", "male"}
    expected = project.score(predictions.select("head", "relation", "tail").rows())["score"]
    np.testing.assert_allclose(predictions["score"], expected, atol=1e-4)
    assert project.predict(unfiltered=True)["tail"].n_unique() > 2
