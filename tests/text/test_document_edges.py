import random
from collections import Counter

import numpy as np

from kgbf2.reranking.features.documents import MentionMatrix
from kgbf2_loaders.corpora import batches

TERMS = {"X:1": "aspirin", "X:2": "heart failure", "X:3": "ulcer", "X:4": "gout"}


def get_document_edges(project):
    facts = project.graph().facts.filter(relation="appears_in_document")
    return {
        (head, tail.split("@")[0]): weight for head, tail, weight in facts["head", "tail", "weight"].rows()
    }


def test_document_edge_weights_are_mention_counts(project, write_ontology, write_corpus, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CHARACTERS", 200)
    rng = random.Random(0)
    texts = [rng.choices([*TERMS.values(), "secret", "here."], k=rng.randint(1, 12)) for _ in range(40)]
    path = write_corpus(*map(" ".join, texts))
    project.ingest(path, document_edges=True)
    project.ingest(write_ontology(TERMS))  # Links the corpus again.
    ids = {name: id for id, name in TERMS.items()}
    expected = Counter(
        (ids[word], f"doc:{n}") for n, text in enumerate(texts) for word in text if word in ids
    )
    assert get_document_edges(project) == expected

    graph = project.graph()
    assert graph.relations.filter(id="appears_in_document")["text"].item()
    assert graph.entities.filter(text_only=False)["id"].sort().to_list() == list(TERMS)
    assert "secret" not in str(graph.entities.rows())

    result = project.ingest(path, document_edges=True, max_text_edges=10)
    assert len(get_document_edges(project)) == 10 and get_document_edges(project).items() <= expected.items()
    assert len(expected) - 10 in result.sources[0].skipped.values()
    project.ingest(path)
    assert not get_document_edges(project)


def test_equal_document_ids_in_two_sources_give_distinct_nodes(project, write_ontology, write_corpus):
    first, second = write_corpus("aspirin", name="a.jsonl"), write_corpus("gout", name="b.jsonl")
    project.ingest(write_ontology(TERMS), first, second, document_edges=True)
    assert project.graph().facts["tail"].n_unique() == 2


def test_mention_matrix_counts_shared_documents():
    mentions = np.random.default_rng(0).poisson(0.7, (5, 9))
    pairs = np.argwhere(mentions)
    matrix = MentionMatrix(pairs + np.array([0, 5]), np.log2(1 + mentions[mentions > 0]), 14)
    features = matrix.compute_features(np.arange(5), np.tile(np.arange(5), (5, 1)))
    is_mentioned, prominence = np.sign(mentions), mentions / mentions.max(0).clip(1)
    assert np.allclose(np.expm1(features[..., 1]), is_mentioned @ is_mentioned.T)
    assert np.allclose(np.exp(features[..., 4]) - 1e-2, prominence @ prominence.T, atol=1e-5)
