import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.graph.schema import HAS_SENSE


@pytest.fixture
def find_linked_nodes(project, write_corpus, write_ontology, get_pair_weights):
    """Return a function that ingests `terms` and `texts`, and returns the nodes paired with "anchor"."""

    def find_linked_nodes(terms, *texts):
        project.ingest(write_ontology({"A:0": "anchor", **terms}), write_corpus(*texts))
        return {tail for head, tail in get_pair_weights(project) if head == "A:0"}

    return find_linked_nodes


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("kidney", "Kidneys"),
        ("artery", "arteries"),
        ("white mouse", "white mice"),
        ("metastasis", "metastases"),
        ("virus", "viruses"),
        ("Seizures", "seizure"),
        ("Kidney Failure, Chronic", "chronic kidney failure"),
        ("Diabetes, Type 2", "diabetes (type 2)"),
        ("Asthma (disorder)", "asthma"),
        ("Crohn disease", "Crohn’s disease"),
        ("non Hodgkin lymphoma", "non-Hodgkin lymphoma"),
        ("E. coli", "E. coli"),
        ("vitamin A", "vitamin A"),
        ("café", "CAFE\u0301"),
        ("ALL", "ALL"),
        ("SSRI", "SSRIs"),
        ("Na", "Na"),
        ("ACROMEGALY", "acromegaly"),
        ("собака", "Собака"),
        ("糖尿病", "他有糖尿病吗"),
    ],
)
def test_surface_variant_links_to_name(find_linked_nodes, name, mention):
    assert find_linked_nodes({"X:1": name, "X:2": "another name"}, f"The anchor and {mention} here.") == {
        "X:1"
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            (word, f"An anchor {word} here.")
            for word in ("is", "can", "in", "a", "as", "he", "was", "12", "de")
        ),
        ("ALL", "All the anchor is all."),
        ("ALL", "ANCHOR ALL SYSTEMS. Then rest."),
        ("He", "He has an anchor."),
        ("OR", "An anchor OR not."),
        ("AIDS", "An anchor aids us."),
        ("has been", "An anchor has been here."),
        ("News", "A new anchor."),
        ("heart failure", "An anchor in the heart, failure."),
        ("heart failure", "An anchor in the heart. Failure came."),
        ("heart", "An anchor. A heart."),
        ("heart", "An anchor one two three four five heart."),
    ],
)
def test_non_mention_is_not_linked(find_linked_nodes, name, text):
    assert find_linked_nodes({"X:1": ["some term", name]}, text) == set()


def test_longest_match_is_linked(find_linked_nodes):
    terms = {"X:1": "heart", "X:2": "heart failure", "X:3": "heart failure cell type", "X:4": "failure"}
    assert find_linked_nodes(terms, "An anchor in heart failure cell.") == {"X:2"}


def test_acronyms_ignore_case_in_lowercase_corpus(find_linked_nodes):
    assert find_linked_nodes({"X:1": "DNA", "X:2": "ALL"}, "all anchor dna") == {"X:1"}


def test_short_form_is_scoped_to_its_document(project, find_linked_nodes):
    terms = {"X:1": "nitric oxide", "X:2": "lead", "X:3": "tin"}
    assert find_linked_nodes(
        terms, "We gave nitric oxide (NO) and tin (UK). An anchor took NO in the UK."
    ) == {"X:1"}
    assert find_linked_nodes(terms, "We gave nitric oxide (NO).", "An anchor took NO lead.") == {"X:2"}


def test_ambiguous_name_gets_word_node_with_sense_edges(project, find_linked_nodes):
    terms = {"X:1": "bank", "X:2": ["riverside", "bank"], "X:3": ["shop", 'synonym: "bank" RELATED []']}
    assert find_linked_nodes(terms, "An anchor on the banks.") == {"word:bank"}
    assert get_fact_triples(project, HAS_SENSE) == {
        ("word:bank", HAS_SENSE, "X:1"),
        ("word:bank", HAS_SENSE, "X:2"),
    }
    assert get_entity(project, "word:bank")["text_only"]
    assert not get_entity(project, "X:1")["text_only"]
    assert project.graph().relations.remove("text")["id"].to_list() == ["is_a"]


def test_obsolete_terms_are_not_linked(find_linked_nodes):
    terms = {"X:1": ["rope", "is_obsolete: true"], "X:2": "rope", "X:3": ["chain", "is_obsolete: true"]}
    assert find_linked_nodes(terms, "An anchor, a rope and a chain.") == {"X:2"}


def test_readable_id_is_used_as_name(project, write_file, write_corpus, get_pair_weights):
    facts = write_file(
        "facts.tsv", "disease_or_syndrome\tis_a\tex:GoldenRetriever\nHP:0000118\tis_a\t00260881\n"
    )
    project.ingest(facts, write_corpus("A disease or syndrome of golden retrievers, 00260881 HP 0000118."))
    assert get_pair_weights(project) == {("disease_or_syndrome", "ex:GoldenRetriever"): 1}


def test_corpus_without_lexicon_gives_word_graph(project, write_corpus, get_pair_weights):
    project.ingest(write_corpus("The Dog saw a dog.", "Собака видит 12."))
    assert get_pair_weights(project) == {("word:dog", "word:saw"): 2, ("word:видит", "word:собака"): 1}
    assert get_entity(project, "word:dog")["label"] == "dog"
