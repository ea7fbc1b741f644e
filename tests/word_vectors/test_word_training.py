import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from helpers import run_cli, run_cli_json
from kgbf2.errors import InputError, ModelError, UnknownNameError, UsageError
from kgbf2.text import kernel
from kgbf2.word_vectors.config import WORD_MODELS


def train_vocabulary(project, **settings):
    """Train CBOW for one epoch, and return its vocabulary as {token: (entity, count)}."""
    project.train("cbow", epochs=1, **settings)
    return {token: (entity, count) for token, entity, count in project.word_vectors().tokens.rows()}


@pytest.mark.parametrize("model", WORD_MODELS)
def test_words_and_documents_cluster_by_topic(topic_project, topics, model):
    card = topic_project.train(model, dim=20, epochs=20)
    for words in topics.values():
        # CBOW trains vectors only through their mean, so they are noisy on a tiny vocabulary, as in gensim.
        assert set(topic_project.similar_words(words[0], top=2 if model == "cbow" else 7)["word"]) < set(
            words
        )
    if "documents" not in card.capabilities:
        with pytest.raises(ModelError, match="documents"):
            topic_project.similar_documents("pets-0")
        return
    nearest = topic_project.similar_documents("pets-0", top=29)["document"]
    assert set(nearest) == {f"pets-{number}" for number in range(1, 30)}
    assert (
        topic_project.similar_documents("Heart failure", top=30)["document"].str.starts_with("hearts").all()
    )


def test_entity_is_resolved_by_id_label_or_synonym(topic_project):
    topic_project.train("hdc", epochs=2)
    expected = topic_project.similar_words("heart failure")
    for term in ("X:1", "HEART_FAILURE", "weak pump"):
        assert topic_project.similar_words(term)["word"].equals(expected["word"])
    assert topic_project.vectors()[1].to_list() == ["X:1", "X:2"]
    with pytest.raises(UnknownNameError, match="X:3 has no vector"):
        topic_project.similar_words("gout")
    with pytest.raises(UnknownNameError, match="Did you mean 'violin'"):
        topic_project.similar_words("violn")


def test_linked_phrases_are_single_tokens_across_corpora(project, write_file):
    terms = {
        "X:1": ["Heart failure", "weak pump"],
        "X:2": ["Bank", "river side"],
        "X:3": ["Bank"],
        "X:4": ["AIDS"],
    }
    obo = "format-version: 1.2\n" + "".join(
        f"\n[Term]\nid: {id}\nname: {label}\n"
        + "".join(f'synonym: "{synonym}" EXACT []\n' for synonym in synonyms)
        for id, (label, *synonyms) in terms.items()
    )
    project.ingest(write_file("terms.obo", obo))
    project.ingest(
        write_file("a.txt", "Heart-failure, a weak pump. The heart, failure. AIDS aids aids."), format="text"
    )
    project.ingest(write_file("b.txt", "A bank, a river side, heart failures"), format="text")
    assert train_vocabulary(project) == {
        "heart failure": ("X:1", 3),
        "X:2": ("X:2", 1),  # Its label is ambiguous.
        "aids": (None, 3),
        "a": (None, 3),
        **dict.fromkeys(["the", "heart", "failure", "bank"], (None, 1)),
    }


def test_annotated_mentions_of_a_concept_are_one_token(project, write_file):
    text = "1|t|Adriamycin or doxorubicin\n1|a|Doxorubicin hurts.\n"
    spans = [(0, "Adriamycin"), (14, "doxorubicin"), (26, "Doxorubicin")]
    text += "".join(f"1\t{start}\t{start + len(word)}\t{word}\tChemical\tD004317\n" for start, word in spans)
    project.ingest(write_file("a.pubtator", text))
    assert sorted(train_vocabulary(project).values(), key=str) == [("MESH:D004317", 3), (None, 1), (None, 1)]


def test_single_thread_is_deterministic_with_memory_mapped_tables(topic_project, monkeypatch):
    def train_matrix(seed):
        vectors = topic_project.word_vectors(topic_project.train("pdc", seed=seed, epochs=3, threads=1).name)
        return np.concatenate([vectors.matrix, vectors.document_matrix])

    first, other = train_matrix(1), train_matrix(2)
    monkeypatch.setattr(kernel, "MAX_IN_MEMORY_ITEMS", 0)
    assert np.array_equal(first, train_matrix(1))
    assert not np.array_equal(first, other)


def test_missing_or_insufficient_text_raises(project, write_file):
    with pytest.raises(ModelError, match="kgbf2 ingest"):
        project.train("pdc")
    with pytest.raises(InputError, match="no words"):
        project.ingest(write_file("marks.txt", "... !?\n"), format="text")
    project.ingest(write_file("one.txt", "word word word\n"), format="text")
    with pytest.raises(ModelError, match="fewer than two different words"):
        project.train("pdc")


def test_single_large_document_trains_on_several_threads(project, write_file, topics):
    rng = np.random.default_rng(0)
    passages = (rng.choice(topics[topic], 100) for topic in ["pets", "music"] * 1000)
    text = " ".join(word for words in passages for word in words)
    project.ingest(write_file("giant.jsonl", json.dumps({"id": "all", "text": text})))
    project.train("hdc", dim=16, epochs=2, threads=2)
    assert set(project.similar_words("dog", top=7)["word"]) == set(topics["pets"][1:])
    assert project.similar_documents("all").is_empty()


def test_non_latin_words_cluster_by_topic(project, write_file):
    groups = [
        ["кошка", "Собака", "хомяк"],
        ["بيت", "باب", "سقف"],
        ["北京", "上海", "天津"],
        ["पानी", "नदी", "झील"],
    ]
    rng = np.random.default_rng(0)
    lines = (("" if "北京" in words else " ").join(rng.choice(words, 30)) for words in groups * 20)
    project.ingest(write_file("mixed.txt", "\n\n".join(lines)), format="text")
    project.train("pdc", dim=10, epochs=20)
    for first, *others in groups:
        assert set(project.similar_words(first, top=2)["word"]) == {word.lower() for word in others}


@pytest.mark.parametrize("model", WORD_MODELS)
def test_divergence_raises_and_saves_no_model(topic_project, model):
    with pytest.raises(ModelError, match=r"diverged in epoch \d: the learning rate 20 is too high"):
        topic_project.train(model, learning_rate=20, epochs=1000)
    assert not topic_project.models()


@pytest.mark.parametrize(
    "options",
    [{"dim": 0}, {"window": "wide"}, {"learning_rate": "nan"}, {"beta": 1}, {"encoder": "x"}, {"seed": -1}],
)
def test_invalid_option_is_named_in_error(topic_project, options):
    with pytest.raises((UsageError, UnknownNameError), match=next(iter(options))):
        topic_project.train("hdc", **options)


def test_time_limit_stops_training(topic_project):
    assert topic_project.train("cbow", epochs=1_000_000, time_limit=0.5).epochs < 1_000_000


def test_train_analogy_and_evaluate_commands(topic_project, write_file):
    workspace = topic_project.workspace.path
    card = run_cli_json(workspace, "train", "--model", "pdc", "--preset", "paper", "--dim", 12)
    paper = {"window": 10, "negatives": 10, "epochs": 20, "learning_rate": 0.05}
    assert paper.items() <= card["settings"].items()
    assert run_cli_json(workspace, "analogy", "dog", "violin", "cat")[0]["word"] not in (
        "dog",
        "violin",
        "cat",
    )
    pairs = write_file("pairs.tsv", "dog\tcat\t9\ndog\tflute\t1\ndog\tunicorn\t5\n")
    assert "2 of 3 pairs (66.7%): Spearman 1.000" in run_cli(workspace, "evaluate", "--test", pairs).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_interrupt_saves_partial_model_without_replacing_finished_model(topic_project):
    finished = topic_project.train("hdc", name="mine", epochs=1)
    script = f"""
import signal, kgbf2, kgbf2.word_vectors.training as training
signal.signal(signal.SIGINT, signal.default_int_handler)
check = training._check_stability
training._check_stability = lambda *arguments: (print(flush=True), check(*arguments))
kgbf2.open({str(topic_project.workspace.path)!r}).train("hdc", name="mine", epochs=1_000_000, threads=2)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    original, stopped = topic_project.models()
    assert original == finished and (stopped.name, stopped.finished) == ("mine-stopped", False)
    assert 1 <= stopped.epochs < 1_000_000 and np.isfinite(topic_project.vectors("mine-stopped")[2]).all()
