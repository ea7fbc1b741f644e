"""Ingesting, relinking and removing a corpus alongside other sources."""

import shutil
import subprocess
import sys
from itertools import permutations

import pytest
from polars.testing import assert_frame_equal

import kgbf2
from helpers import get_fact_triples
from kgbf2.errors import InputError, StoreError, UsageError
from kgbf2.ingestion.corpora import find_sentences

TERMS = {"X:1": "dog", "X:2": "cat", "X:3": "bank", "X:4": "bank"}
TEXT = "A secret dog met a cat at the bank. Aspirin eases pain."
PUBTATOR = "1|t|Aspirin eases pain\n1\t0\t7\tAspirin\tChemical\tD001241\n1\t14\t18\tpain\tDisease\tD010146\n"


def test_graph_is_independent_of_ingest_order(tmp_path, write_corpus, write_ontology, write_file):
    files = [
        write_ontology(TERMS),
        write_corpus(TEXT),
        write_file("a.pubtator", PUBTATOR + "1\tCID\tD001241\tD010146\n"),
    ]
    graphs = []
    for index, order in enumerate(permutations(files)):
        with kgbf2.open(tmp_path / str(index)) as project:
            for file in order:
                project.ingest(file)
            graphs.append(project.graph())
    assert set(graphs[0].facts["relation"]) == {"CID", "appears_in_sentence_with", "has_sense"}
    for graph in graphs[1:]:
        for table in ("entities", "relations", "facts"):
            assert_frame_equal(getattr(graph, table), getattr(graphs[0], table))


def test_removing_ontology_restores_word_edges(project, write_corpus, write_ontology):
    project.ingest(write_corpus(TEXT))
    word_edges = get_fact_triples(project)
    project.ingest(write_ontology(TERMS), source="terms")
    assert not word_edges & get_fact_triples(project)
    project.remove("terms")
    assert get_fact_triples(project) == word_edges
    assert project.status().facts == len(word_edges) > 0


def test_corpus_is_not_relinked_when_names_are_unchanged(project, write_corpus, write_ontology, write_file):
    project.ingest(write_ontology(TERMS))
    project.ingest(write_corpus(TEXT), source="text")
    key = project.status().sources["text"].key
    project.ingest(write_file("facts.tsv", "X:1\tchases\tX:2\n"))
    assert project.status().sources["text"].key == key


def test_corpus_without_local_text_keeps_its_edges(project, write_corpus, write_ontology):
    project.ingest(write_corpus(TEXT))
    word_edges = get_fact_triples(project)
    shutil.rmtree(project.workspace.corpora_directory)
    project.ingest(write_ontology(TERMS))
    assert get_fact_triples(project) == word_edges
    assert find_sentences(project.store, project.workspace, "word:dog", "word:cat").is_empty()


def test_sentences_are_stored_only_in_corpus_and_deleted_with_it(project, write_corpus, write_ontology):
    project.ingest(write_ontology(TERMS))
    project.ingest(write_corpus(TEXT), source="text")
    tables = [rows.collect() for _, rows in project.graph().sources["text"].items()]
    assert "secret" not in str([rows.rows() for rows in tables])
    sentences = find_sentences(project.store, project.workspace, "X:1", "X:2")
    assert sentences.rows() == [("text", "0", 0, 35, "A secret dog met a cat at the bank.")]
    project.remove("text")
    assert not list(project.workspace.corpora_directory.iterdir())


def test_duplicate_document_id_gets_suffix(project, write_corpus):
    project.ingest(
        write_corpus("Dogs bark.", name="a.jsonl"),
        write_corpus("Big cats purr.", name="b.jsonl"),
        source="both",
    )
    sentences = find_sentences(project.store, project.workspace, "word:cats", "word:purr")
    assert sentences.select("document", "sentence").rows() == [("0#2", "Big cats purr.")]


@pytest.mark.parametrize(("text", "problem"), [(" ", "no entities, facts or text"), ("... ?", "no words")])
def test_empty_corpus_raises_and_leaves_no_files(project, write_corpus, text, problem):
    with pytest.raises(InputError, match=problem):
        project.ingest(write_corpus(text))
    assert not project.status().sources
    assert not list(project.workspace.corpora_directory.glob("*"))


def test_corpus_without_mentions_warns(project, write_corpus, write_ontology):
    project.ingest(write_ontology(TERMS))
    assert "--all-words" in project.ingest(write_corpus("Nothing known here.")).sources[0].warnings[0]


def test_very_long_line_is_ingested(project, write_file, get_pair_weights):
    project.ingest(write_file("line.txt", "alpha beta " * 500_000))
    assert list(get_pair_weights(project)) == [("word:alpha", "word:beta")]


@pytest.mark.parametrize("options", [{"window": 0}, {"window": 10**9}, {"max_text_edges": -1}])
def test_out_of_range_options_raise(project, write_corpus, options):
    with pytest.raises(UsageError):
        project.ingest(write_corpus(TEXT), **options)


def test_damaged_corpus_raises_and_can_be_removed(project, write_corpus, write_ontology):
    project.ingest(write_corpus(TEXT), source="text")
    next(project.workspace.corpora_directory.glob("*/tokens.u32")).write_bytes(b"1234")
    with pytest.raises(StoreError, match="damaged"):
        project.ingest(write_ontology(TERMS))
    project.remove("text")
    assert not project.status().sources


def test_small_corpus_does_not_import_numba(tmp_path, write_corpus):
    code = "import kgbf2, sys; kgbf2.open(sys.argv[1]).ingest(sys.argv[2]); sys.exit('numba' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "workspace", write_corpus(*[TEXT] * 500)], check=True
    )
