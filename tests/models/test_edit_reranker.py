"""The reranker of an ontology: its simulated edits, features, trees and calibration, and a whole run."""

import shutil
from itertools import product

import lightgbm
import networkx as nx
import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app
from kgbf2.curation.decisions.records import Verdict
from kgbf2.curation.explanation.reasons import _TOPICS, _find_topic
from kgbf2.errors import InputError, ModelError, UsageError
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.graph.schema import RELATIONS
from kgbf2.graph.vocabulary import Vocabulary
from kgbf2.inference.predictor import Predictor
from kgbf2.inference.search import search_answers
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.models.text_features import TextFeatures
from kgbf2.reranking.edits.candidates import ANSWERED, LINEAR_FEATURES, NEW
from kgbf2.reranking.edits.pair_features import PairFeatures, TextIndex
from kgbf2.reranking.edits.trees import TreeEnsemble
from kgbf2.reranking.features.protocol import FeatureContext
from kgbf2.training import edit_calibration, edit_classifier, edit_reranking
from kgbf2.training.edits import EditSimulator

ORGANS = [f"{first}{second}ix" for first, second in product("bdfgk", ["ar", "el", "om", "un"])]
DEFECTS = ["cyst", "tumor", "lesion", "swelling"]
SIDES = ["left", "right", "upper"]
NEW_TERM = "belix lesion"
COARSENED_LINK, DROPPED_LINK = ("left darix cyst", "darix cyst"), ("fomix tumor", "fomix disorder")


def build_taxonomy():
    """Return a complete taxonomy, with edges from child to parent."""
    taxonomy = nx.DiGraph((defect, "disorder") for defect in DEFECTS)
    for organ, defect, side in product(ORGANS, DEFECTS, SIDES):
        nx.add_path(
            taxonomy, [f"{side} {organ} {defect}", f"{organ} {defect}", f"{organ} disorder", "disorder"]
        )
        taxonomy.add_edge(f"{organ} {defect}", defect)
        nx.add_path(taxonomy, [f"chronic {side} {organ} {defect}", f"{side} {organ} {defect}"])
    return taxonomy


def to_id(label):
    return "X:" + label.replace(" ", "_")


def write_ontology(path, taxonomy):
    stanzas = (
        f"[Term]\nid: {to_id(term)}\nname: {term}\n"
        + "".join(f"is_a: {to_id(parent)}\n" for parent in taxonomy.successors(term))
        for term in taxonomy
    )
    path.write_text("format-version: 1.2\n\n" + "\n".join(stanzas))
    return path


def remove_term(taxonomy, term):
    taxonomy.add_edges_from(product(list(taxonomy.predecessors(term)), list(taxonomy.successors(term))))
    taxonomy.remove_node(term)


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A project whose ontology lacks one term and two links, with a model that also saw an old release."""
    directory, taxonomy = tmp_path_factory.mktemp("edits"), build_taxonomy()
    remove_term(taxonomy, NEW_TERM)
    taxonomy.remove_edges_from([COARSENED_LINK, DROPPED_LINK])
    taxonomy.add_edges_from((COARSENED_LINK[0], parent) for parent in taxonomy.successors(COARSENED_LINK[1]))
    with kgbf2.open(directory / "workspace") as project, pytest.MonkeyPatch.context() as patch:
        project.ingest(write_ontology(directory / "current.obo", taxonomy))
        remove_term(taxonomy, "kunix cyst")
        patch.setattr(edit_reranking, "_MAX_COPIES", 3)
        patch.setitem(edit_classifier._TREE_OPTIONS, "num_iterations", 60)
        project.train(dim=15, epochs=2, history=write_ontology(directory / "old.obo", taxonomy))
        yield project


def test_bulk_run_starts_with_the_missing_links(trained_project):
    rows = trained_project.predict(limit=20)
    assert set(rows.head(2).select("head_label", "tail_label").rows()) == {COARSENED_LINK, DROPPED_LINK}
    assert rows["probability"][1] > 0.5 > rows["probability"][2]
    np.testing.assert_allclose(rows["probability"], expit(rows["score"].to_numpy()), rtol=1e-4)


def test_new_term_gets_its_parents_and_children(trained_project):
    bundle = trained_project.cache.load_model(None, "cpu")
    terms = to_metadata_rows(pl.DataFrame({"id": ["X:new"], "label": [NEW_TERM]}))
    predictor = Predictor(bundle, trained_project.graph(), terms)
    queries = np.array([[predictor.get_entity_index("X:new"), relation] for relation in (0, 1)])
    rows = search_answers(predictor, queries, predictor.is_term, 3, None, unfiltered=False).sort(
        "query", "rank"
    )
    ids = predictor.vocabulary.entity_ids.gather(rows["answer"]).to_list()
    assert set(ids[:2]) == {"X:lesion", "X:belix_disorder"}
    assert set(ids[3:]) == {to_id(f"{side} {NEW_TERM}") for side in SIDES}


def test_contributions_add_up_to_the_predicted_score(trained_project):
    rows, bundle = trained_project.predict(limit=5), trained_project.cache.load_model(None, "cpu")
    result = bundle.explain_triples(bundle.vocabulary.encode_triples(rows))
    assert result.names == [*bundle.card.edit_features, *LINEAR_FEATURES]
    np.testing.assert_allclose(result.bias + result.contributions.sum(1), rows["score"], atol=1e-3)
    assert result.values[:2, result.names.index("label.tail_coverage")].max() == 1


def run_command(project, *arguments):
    result = CliRunner().invoke(app, ["--workspace", str(project.workspace.path), *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.output


def test_predicted_parent_shows_the_parents_that_it_replaces(trained_project):
    rows = {row["head_label"]: row for row in trained_project.predict(limit=2).iter_rows(named=True)}
    assert rows[DROPPED_LINK[0]]["replaces"] is None
    assert rows[COARSENED_LINK[0]]["replaces"] == "X:cyst; X:darix_disorder"
    output = run_command(trained_project, "predict", "--head", COARSENED_LINK[0], "--top", 1)
    assert "cyst; darix disorder" in output


def test_place_finds_children_and_positions(trained_project, write_file):
    terms = write_file("new.tsv", f"X:new\t{NEW_TERM}\nX:leaf\tacute right bunix cyst\n")
    expected_children = {f"{side} {NEW_TERM}" for side in SIDES}
    assert (
        set(trained_project.place(terms, children=True, top=3).filter(tail="X:new")["head_label"])
        == expected_children
    )
    positions, taxonomy = trained_project.place(terms, positions=True, top=4), build_taxonomy()
    inner = positions.filter(term="X:new")
    assert (
        set(inner["parent"]) <= {"X:lesion", "X:belix_disorder"}
        and set(inner["child_label"]) <= expected_children
    )
    assert positions.filter(term="X:leaf", rank=1)["parent_label"].item() == "right bunix cyst"
    assert all(
        nx.has_path(taxonomy, *pair) for pair in positions["child_label", "parent_label"].drop_nulls().rows()
    )
    assert "(none)" in run_command(trained_project, "place", terms, "--positions")
    assert trained_project.place_term(NEW_TERM, children=True)["head_label"][0] in expected_children
    assert trained_project.place_term("?", children=True)["probability"].max() < 0.5
    with pytest.raises(UsageError, match="not both"):
        trained_project.place(terms, children=True, positions=True)


def test_explanation_gives_weighted_reasons_with_analogous_facts(trained_project):
    assert all(
        _find_topic(name) in _TOPICS
        for name in [*trained_project.models()[0].edit_features, *LINEAR_FEATURES]
    )
    head, tail = COARSENED_LINK
    explanation, taxonomy = trained_project.explain(head, "is_a", tail), build_taxonomy()
    assert explanation.reasons[0].weight > 0.5
    assert {link.tail.label for link in explanation.existing} == {"cyst", "darix disorder"}
    facts = [fact for reason in explanation.reasons for fact in reason.facts]
    assert facts and all(taxonomy.has_edge(fact.head.label, fact.tail.label) for fact in facts)
    assert explanation.reasons[0].text in run_command(trained_project, "explain", head, "is_a", tail)


def test_verdicts_refit_later_predictions_like_the_queue(trained_project, tmp_path):
    with kgbf2.open(shutil.copytree(trained_project.workspace.path, tmp_path / "copy")) as project:
        initial = project.predict(limit=30, write=True)
        links = initial.select("head", "relation", "tail").rows()
        project.record(Verdict(*link, "reject") for link in links[:8])
        rows = project.predict(limit=30, write=True)
        compared = rows.join(initial, ["head", "relation", "tail"])
        assert len(compared) > 10 and (compared["probability"] < compared["probability_right"]).all()
        assert project.predict(limit=30).equals(rows)
        with project.review() as session:
            page = session.queue()
        assert page.counts["rejected"] == 8
        np.testing.assert_allclose([row.probability for row in page.candidates], rows["probability"])
        score = project.explain(*rows.row(0)[:3]).scores[0]
        assert score.probability == pytest.approx(rows["probability"][0])


def test_evaluation_has_intervals_and_kinds_of_edit(trained_project, write_file):
    assert "95% interval of the MRR" in run_command(trained_project, "evaluate")
    links = [COARSENED_LINK, DROPPED_LINK, (NEW_TERM, "lesion")]
    test_file = write_file(
        "test.tsv", "".join(f"{to_id(head)}\tis_a\t{to_id(tail)}\n" for head, tail in links)
    )
    metrics = trained_project.evaluate(test_file)
    assert {name: group.triples for name, group in metrics.edits.items()} == dict.fromkeys(
        ("first_parent", "move_down", "other_parent"), 1
    )
    low, high = metrics.intervals["mrr"]
    assert low < metrics.mrr <= high and high - low > 0.4
    assert "move_down" in run_command(trained_project, "evaluate", "--test", test_file)


def test_train_reports_a_model_that_the_time_limit_left_undertrained(trained_project, project):
    assert not trained_project.models()[0].undertrained
    project.ingest(trained_project.workspace.path.parent / "current.obo")
    assert "undertrained" in run_command(project, "train", "--time-limit", 0.01, "--dim", 15, "--no-rerank")
    assert [reason.text for reason in project.explain("darix cyst", "is_a", "darix tumor").reasons] == [
        "Words in both labels: darix",
        "Terms that already have this tail: 3",
    ]
    with pytest.raises(ModelError, match="--positions needs probabilities"):
        project.place_term(NEW_TERM, positions=True)


def test_warm_start_keeps_the_trees(trained_project, tmp_path):
    with kgbf2.open(tmp_path / "workspace") as project:
        project.ingest(write_ontology(tmp_path / "complete.obo", build_taxonomy()))
        source = trained_project.registry.directory / trained_project.models()[0].name
        assert project.train(start_from=str(source), epochs=1).edit_features
        assert project.predict(head=NEW_TERM, relation="is_a")["probability"].max() < 0.5


def test_unusable_history_is_rejected_before_training(trained_project, tmp_path):
    unrelated = write_ontology(tmp_path / "other.obo", nx.DiGraph([("cat", "animal")]))
    with pytest.raises(InputError, match="shares no fact"):
        trained_project.train(history=[unrelated])
    with pytest.raises(InputError, match="implies every fact"):
        trained_project.train(history=[trained_project.workspace.path.parent / "current.obo"])
    with pytest.raises(UsageError, match="--history needs a hierarchy"):
        trained_project.train(history=[unrelated], rerank=False)


def test_simulated_copy_states_only_true_links_and_no_redundant_join(trained_project):
    graph, metadata = trained_project.graph(), trained_project.cache.load_model(None, "cpu").model.catalogue
    facts = extract_facts(graph, metadata)
    edited = EditSimulator(metadata, facts, 0, np.random.default_rng(0)).build_copy(0)
    original, copy, hidden = (
        nx.DiGraph(triples[:, ::2].tolist())
        for triples in (facts.triples, edited.facts.triples, edited.hidden)
    )
    joined = copy.edges - original.edges
    assert joined and all(nx.has_path(original, *link) for link in joined)
    assert joined <= set(nx.transitive_reduction(copy).edges)
    assert set(hidden.edges) == original.edges - copy.edges
    assert 0.05 < len(original.nodes - copy.nodes) / len(original) < 0.2


def compute_pair_features(labels, links, head, tail, definitions=None):
    """Return the features of the `is_a` link from `head` to `tail`, which index `labels` as `links` do."""
    ids = [f"X:{index:04}" for index in range(len(labels))]
    descriptions = [(definitions or {}).get(index) for index in range(len(labels))]
    entities = to_metadata_rows(pl.DataFrame({"id": ids, "label": labels, "description": descriptions}))
    relations = RELATIONS.from_columns(id=["is_a"]).collect()
    metadata = ModelMetadata(entities, relations, TextFeatures.from_entities(entities))
    features = PairFeatures(FeatureContext(metadata, np.insert(links, 1, 0, 1)), TextIndex(metadata))
    columns = features.compute_features(np.array([head]), 0, np.array([tail]))
    assert all(np.isfinite(values).all() for values in columns.values())
    return {name: values[0] for name, values in columns.items()}


@pytest.mark.parametrize(
    ("head", "tail", "is_negated"),
    [
        ("non-LTR retrotransposon", "LTR retrotransposon", True),
        ("anemia without renal failure", "renal failure", True),
        ("unbranched chain", "branched chain", True),
        ("anemia with renal failure", "renal failure", False),
    ],
)
def test_negated_words_do_not_match(head, tail, is_negated):
    features = compute_pair_features([head, tail, "root"], [[0, 2], [1, 2]], 0, 1)
    assert (features["label.negated_word_count"] > 0) == is_negated
    assert (features["label.tail_coverage"] < 1) == is_negated
    assert (features["mention.tail_in_head_name"] == 0) == is_negated


def test_analogies_count_links_and_siblings_with_the_same_difference():
    labels = ["root", "DNA repair", "histone repair", "DNA damage", "histone damage", "repair", "damage"]
    links = [[1, 5], [2, 5], [3, 0], [4, 6], [5, 0], [6, 0]]
    analogous, contrasting, reversed_link = (
        compute_pair_features(labels, links, *pair) for pair in ((3, 6), (3, 4), (6, 3))
    )
    assert (analogous["analogy.links_with_pattern"], analogous["structure.shared_parent_count"]) == (1, 1)
    assert (contrasting["analogy.links_with_pattern"], contrasting["analogy.siblings_with_pattern"]) == (0, 1)
    assert reversed_link["analogy.reversed_links_with_pattern"] == 1


def test_words_before_a_mention_predict_its_link():
    definitions = {
        2: "A kind of wheel.",
        3: "A kind of wheel that is part of a car.",
        4: "It is part of a car.",
    }
    arguments = (
        ["wheel", "car", "alpha", "beta", "gamma", "root"],
        [[2, 0], [0, 5], [1, 5], [3, 5], [4, 5]],
        3,
    )
    parent, whole = (compute_pair_features(*arguments, tail, definitions) for tail in (0, 1))
    assert parent["usage.link_rate_of_preceding_words"] == pytest.approx(1 / (2 + 2))
    assert whole["usage.link_rate_of_preceding_words"] == 0


def test_trees_compute_the_scores_of_lightgbm():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 4)).astype(np.float32)
    options = {"objective": "binary", "num_iterations": 10, "verbosity": -1, "num_threads": 1}
    boosters = [
        lightgbm.train(options, lightgbm.Dataset(rows, rows[:, 0] * rows[:, column] > 0)) for column in (1, 2)
    ]
    trees = TreeEnsemble.average([TreeEnsemble.from_lightgbm(booster.dump_model()) for booster in boosters])
    expected = np.mean([booster.predict(rows, raw_score=True, num_threads=1) for booster in boosters], 0)
    np.testing.assert_allclose(trees.compute_logits(rows), expected, atol=1e-5)
    bias, contributions = trees.compute_contributions(rows)
    np.testing.assert_allclose(bias + contributions.sum(1), expected, atol=1e-5)


def test_calibration_finds_each_relations_bias_and_applies_the_prior_to_linked_terms_only():
    rng, row_count = np.random.default_rng(0), 20_000
    logits, relations = rng.normal(0, 2, row_count), rng.integers(2, size=row_count)
    rows = pl.DataFrame(
        {
            "anchor": np.arange(row_count),
            "relation": relations,
            "logit": logits,
            "label": rng.random(row_count) < expit(logits - relations),
            "state": rng.choice([NEW, ANSWERED], row_count),
        }
    ).with_columns(
        copy=0,
        weight=1.0,
        query_weight=1.0,
        is_shown=True,
        is_hierarchical=False,
        is_inverse=False,
        hidden_fraction=np.e * edit_calibration.MISSING_LINK_RATIO,
    )
    vocabulary = Vocabulary(pl.Series(dtype=pl.String), RELATIONS.from_columns(id=["a", "b"]).collect())
    calibration = edit_calibration.fit_calibration(rows, vocabulary)[..., [0, -1]]
    calibration[:, ANSWERED, 1] -= edit_calibration.UNLABELED_LOGIT_OFFSET
    np.testing.assert_allclose(
        calibration[:2, [ANSWERED, NEW]], [[[1, -1], [1, 0]], [[1, -2], [1, -1]]], atol=0.15
    )
