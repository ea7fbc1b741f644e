"""Co-occurrence edges from ingested text, compared with a brute-force count."""

import math
import random
from collections import Counter
from itertools import product

import pytest

from kgbf2.ingestion.corpora import find_sentences
from kgbf2.text import cooccurrence, kernel
from kgbf2_loaders.corpora import batches

pytestmark = pytest.mark.usefixtures("kernel_mode")

WORDS = ["".join(letters) + "k" for letters in product("bdé", "aou", "lmж")]


def generate_corpus(seed):
    """Return {name: id} for names of one to three words, and documents as lists of word tuples."""
    rng = random.Random(seed)

    def sample_words(max_length):
        return tuple(
            rng.choices(
                [*WORDS, "the"], [1 / n for n in range(1, len(WORDS) + 1)] + [1], k=rng.randint(1, max_length)
            )
        )

    names = {
        name: f"X:{n}"
        for n, name in enumerate(sorted({sample_words(3) for _ in range(60)}))
        if "the" not in name
    }
    return names, [[sample_words(14) for _ in range(rng.randint(1, 6))] for _ in range(80)]


def iter_mentions(sentence, names, all_words):
    """Yield the node of each mention, and None for each other word."""
    while sentence:
        name = max((name for name in names if sentence[: len(name)] == name), key=len, default=None)
        yield names[name] if name else f"word:{sentence[0]}" if all_words and sentence[0] != "the" else None
        sentence = sentence[len(name) if name else 1 :]


def count_by_brute_force(documents, names, window, all_words):
    """Return the weight and the score of each pair, as docs/text.md defines them."""
    linked = [
        list(iter_mentions(sentence, names, all_words)) for document in documents for sentence in document
    ]
    counts, pair_counts = Counter(node for nodes in linked for node in nodes), Counter()
    for nodes in linked:
        for (i, a), (j, b) in product(enumerate(nodes), repeat=2):
            if a and b and a < b and abs(i - j) <= window:
                pair_counts[a, b] += 1
    total = counts.total()
    keep = {node: min(1, math.sqrt(max(total / 10_000, 100) / count)) for node, count in counts.items()}
    assert min(keep.values()) < 1
    expected_counts = {(a, b): 2 * window * counts[a] * counts[b] / total for a, b in pair_counts}
    pair_weights = {(a, b): count * keep[a] * keep[b] for (a, b), count in pair_counts.items()}
    scores = {
        pair: pair_weights[pair] * (1 - 0.75 / n) * math.log(n / expected_counts[pair])
        for pair, n in pair_counts.items()
    }
    return pair_weights, scores


@pytest.fixture
def ingest_documents(project, write_corpus, write_ontology, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CHARACTERS", 1000)
    monkeypatch.setattr(cooccurrence, "_MENTIONS_PER_SHARD", 300)

    def ingest_documents(names, documents, **options):
        texts = [" ".join(" ".join(words).capitalize() + "." for words in document) for document in documents]
        if names:
            project.ingest(write_ontology({id: " ".join(name) for name, id in names.items()}))
        return project.ingest(write_corpus(*texts), **options)

    return ingest_documents


@pytest.mark.parametrize(
    ("seed", "window", "has_names", "all_words"),
    [(0, 5, True, False), (1, 2, True, True), (2, 9, False, False)],
)
def test_pair_weights_match_brute_force(
    project, ingest_documents, get_pair_weights, seed, window, has_names, all_words
):
    names, documents = generate_corpus(seed)
    names = names if has_names else {}
    ingest_documents(names, documents, window=window, all_words=all_words)
    expected, _ = count_by_brute_force(documents, names, window, all_words or not has_names)
    assert len(expected) > 50
    assert get_pair_weights(project) == pytest.approx(expected)


@pytest.mark.parametrize("max_edges", [0, 1, 25])
def test_max_text_edges_selects_top_scores_and_reports_skipped_pairs(
    project, ingest_documents, get_pair_weights, monkeypatch, max_edges
):
    monkeypatch.setattr(kernel, "MAX_IN_MEMORY_ITEMS", 0)
    names, documents = generate_corpus(3)
    result = ingest_documents(names, documents, max_text_edges=max_edges)
    _, scores = count_by_brute_force(documents, names, 5, False)
    selected_scores = sorted((scores[pair] for pair in get_pair_weights(project)), reverse=True)
    assert selected_scores == pytest.approx(sorted(scores.values(), reverse=True)[:max_edges])
    assert sum(result.skipped.values()) == len(scores) - max_edges


def test_evidence_is_first_and_last_sentence_of_each_pair(project, ingest_documents, get_pair_weights):
    names, documents = generate_corpus(4)
    ingest_documents(names, documents, window=20, max_text_edges=8)
    for pair in get_pair_weights(project):
        examples = [
            (str(index), " ".join(words).capitalize() + ".")
            for index, document in enumerate(documents)
            for words in document
            if set(pair) <= set(iter_mentions(words, names, False))
        ]
        sentences = find_sentences(project.store, project.workspace, *reversed(pair))
        assert set(sentences.select("document", "sentence").rows()) == {examples[0], examples[-1]}
