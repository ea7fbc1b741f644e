"""`similar`: paradigmatic and syntagmatic neighbors."""

import json

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from kgbf2.errors import ModelError, UsageError

FISH = {"carp", "trout", "eel", "perch", "pike", "cod"}


@pytest.mark.parametrize("name", ["paper", "default"])
def test_paradigmatic_neighbors_have_the_nearest_target_vectors(zoo, name):
    _, ids, vectors = zoo.vectors(name)
    cosines = dict(zip(ids, cosine_similarity(vectors)[ids.index_of("Z:eel")], strict=True))
    terms = sorted((id for id in ids if id.startswith("Z:") and id != "Z:eel"), key=cosines.get, reverse=True)
    rows = zoo.similar("eel", top=1000, name=name)
    assert rows["entity"].to_list() == terms
    np.testing.assert_allclose(rows["similarity"], [cosines[id] for id in terms], atol=1e-5)
    assert len(zoo.similar("eel", top=1000, name=name, include_text=True)) == len(ids) - 1


@pytest.mark.parametrize("name", ["paper", "default"])
def test_syntagmatic_neighbors_use_the_co_occurrence_operator(zoo, compute_reference_scores, name):
    scores, entities, relations = compute_reference_scores(name)
    co_occurrence_scores, eel = (
        scores[:, relations.index("appears_in_sentence_with")],
        entities.index("Z:eel"),
    )
    cosines = (
        (co_occurrence_scores[eel] + co_occurrence_scores[:, eel]) / 2 / {"paper": 1, "default": 5}[name]
    )
    rows = zoo.similar("eel", syntagmatic=True, name=name)
    np.testing.assert_allclose(
        rows["similarity"], cosines[list(map(entities.index, rows["entity"]))], atol=1e-5
    )
    assert rows["similarity"].is_sorted(descending=True)


def test_cli_distinguishes_paradigmatic_from_syntagmatic_neighbors(invoke_cli):
    neighbors = json.loads(invoke_cli("similar", "eel", "--top", "3", "--json"))
    assert {row["label"] for row in neighbors} < FISH
    assert invoke_cli("similar", "eel", "--syntagmatic").splitlines()[1].endswith("swims")


def test_word_model_returns_words_and_documents(zoo, tmp_path):
    zoo.train("pdc", dim=8, epochs=2, threads=1, min_count=1)
    assert zoo.similar("sings").equals(zoo.similar_words("sings"))
    assert zoo.similar("sings", documents=True).equals(zoo.similar_documents("sings"))
    assert zoo.similar("eel", syntagmatic=True).equals(zoo.similar("eel", syntagmatic=True, name="default"))
    assert "sings" in zoo.plot(tmp_path / "words.pdf", mark=["sings"]).labels


def test_unsupported_queries_raise_errors(project, write_file):
    project.ingest(write_file("facts.tsv", "a\tr\tb\nb\tr\tc\n"))
    project.train(dim=4, epochs=1, words=False)
    project.ingest(write_file("more.tsv", "x\tr\ty\n"))
    with pytest.raises(ModelError, match="trained on no text"):
        project.similar("a", syntagmatic=True)
    with pytest.raises(ModelError, match="no embedding for 'x'"):
        project.similar("x")
    with pytest.raises(UsageError):
        project.similar("a", top=0)
    assert set(project.similar("a")["entity"]) == {"b", "c"}
