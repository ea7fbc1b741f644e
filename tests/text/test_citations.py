"""A revised or deleted PubMed citation replaces or removes the earlier one."""

import pytest

from kgbf2.graph.merge import Graph
from kgbf2.ingestion.corpora import get_local_corpora
from kgbf2.text.corpus import open_corpora
from kgbf2.word_vectors.stream import TokenStream

BASELINE = {1: "Aspirin eases", 2: "Retracted claim", 3: "Stable finding"}
UPDATED_PAIRS = {("word:aspirin", "word:harms"): 1, ("word:finding", "word:stable"): 1}


@pytest.fixture
def write_pubmed(write_file):
    def write_pubmed(name, titles, deleted=(), year=None):
        date = f"<DateRevised><Year>{year}</Year><Month>1</Month><Day>02</Day></DateRevised>" if year else ""
        records = [
            f"<PubmedArticle><MedlineCitation><PMID>{pmid}</PMID>{date}<Article>"
            f"<ArticleTitle>{title}</ArticleTitle></Article></MedlineCitation></PubmedArticle>"
            for pmid, title in titles.items()
        ]
        records += [f"<DeleteCitation><PMID>{pmid}</PMID></DeleteCitation>" for pmid in deleted]
        return write_file(name, f"<PubmedArticleSet>{''.join(records)}</PubmedArticleSet>")

    return write_pubmed


def test_update_in_the_same_source_revises_and_deletes(project, write_pubmed, get_pair_weights):
    write_pubmed("n0001.xml", BASELINE)
    project.ingest(write_pubmed("n0002.xml", {1: "Aspirin harms"}, deleted=[2]).parent)
    assert get_pair_weights(project) == UPDATED_PAIRS
    sentences = project.sentences("word:aspirin", "word:harms")
    assert sentences.select("document", "sentence").rows() == [("PMID:1", "Aspirin harms")]


def test_separate_update_applies_until_it_is_removed(project, write_pubmed, get_pair_weights, tmp_path):
    project.ingest(baseline := write_pubmed("z.xml", BASELINE))
    baseline_pairs = get_pair_weights(project)
    project.ingest(update := write_pubmed("update.xml", {1: "Aspirin harms"}))
    project.ingest(notices := write_pubmed("notices.xml", {}, deleted=[2, 99]))
    project.ingest(baseline)
    assert get_pair_weights(project) == UPDATED_PAIRS

    corpora = open_corpora(get_local_corpora(project.status().sources, project.workspace))
    del corpora[str(notices)]
    stream = TokenStream.from_corpora(corpora, Graph.from_sources({}), tmp_path, 1)
    assert sorted(stream.vocabulary["spelling"]) == ["aspirin", "finding", "harms", "stable"]
    assert sorted(stream.documents["document"]) == ["PMID:1", "PMID:3"]

    project.remove(update)
    project.remove(notices)
    assert get_pair_weights(project) == baseline_pairs


def test_revision_dates_outrank_the_order_of_ingests(project, write_pubmed, get_pair_weights):
    project.ingest(write_pubmed("update.xml", {1: "Aspirin harms"}, deleted=[2], year=2025))
    project.ingest(write_pubmed("baseline.xml", BASELINE, year=2024))
    assert get_pair_weights(project) == UPDATED_PAIRS
    project.ingest(write_pubmed("later.xml", {2: "Restored claim"}, year=2026))
    assert get_pair_weights(project) == UPDATED_PAIRS | {("word:claim", "word:restored"): 1}


def test_medline_record_revises_a_corpus_of_format_2(project, write_pubmed, write_file, get_pair_weights):
    project.ingest(write_pubmed("baseline.xml", {1: "Aspirin eases"}))
    next(project.workspace.corpora_directory.glob("*/citations.parquet")).unlink()
    project.ingest(write_file("export.nbib", "PMID- 1\nLR  - 20250102\nTI  - Aspirin harms\n"))
    assert get_pair_weights(project) == {("word:aspirin", "word:harms"): 1}
