"""Mentions in Chinese, Japanese, Korean, Thai and Turkish."""

import pytest

from kgbf2.text import tokenizer

NAMES = [
    *("糖尿病", "阿司匹林", "高血压患者", "DNA修复", "リン", "カルシウム", "アセトアミノフェン", "ไข้หวัด"),
    *("당뇨병", "인슐린", "간", "국", "심장 질환", "AIDS", "istanbul", "ışık", "İzmir", "sır"),
]
MENTIONS_BY_TEXT = {
    # Eight characters but four words lie between the two names.
    "糖尿病患者需要长期服用阿司匹林": ["糖尿病", "阿司匹林"],
    "高血压患者的DNA修复": ["高血压患者", "DNA修复"],
    "スプリングとワルファリンとカルシウム": ["カルシウム"],
    "リンとアセトアミノフェンを含む": ["リン", "アセトアミノフェン"],
    "เป็นไข้หวัดมาก": ["ไข้หวัด"],
    "당뇨병에서는 인슐린으로 간을": ["당뇨병", "인슐린", "간"],
    "국가 시간은 심장 질환과 AIDS를": ["심장 질환", "AIDS"],
    "İstanbul IŞIK izmir sir": ["istanbul", "ışık", "İzmir"],
}


@pytest.fixture
def find_mentions(project, write_corpus, write_ontology):
    """Return a function that ingests texts, and returns the set of linked names of each."""

    def find_mentions(*texts, before_linking=lambda: None):
        project.ingest(write_corpus(*texts), document_edges=True)
        before_linking()
        project.ingest(write_ontology({f"X:{index}": name for index, name in enumerate(NAMES)}))
        mentions = [set() for _ in texts]
        for head, tail in project.graph().facts.filter(relation="appears_in_document")["head", "tail"].rows():
            mentions[int(tail[len("doc:")])].add(NAMES[int(head[len("X:") :])])
        return mentions

    return find_mentions


def test_names_are_linked_at_word_boundaries(project, find_mentions, get_pair_weights):
    assert find_mentions(*MENTIONS_BY_TEXT) == list(map(set, MENTIONS_BY_TEXT.values()))
    assert ("X:0", "X:1") in get_pair_weights(project)


def test_corpus_stored_as_single_characters_is_still_linked(find_mentions, monkeypatch):
    monkeypatch.setattr(tokenizer, "_mark_unspaced_words", lambda *arguments: None)
    assert find_mentions("他有糖尿病吗", before_linking=monkeypatch.undo) == [{"糖尿病"}]
