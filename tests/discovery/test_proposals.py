import csv

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.curation.decisions.records import make_provisional_id
from kgbf2.curation.review.results import Filter
from kgbf2.errors import UnknownNameError


@pytest.fixture
def proposed(instruments):
    instruments.discover(write=True)
    return instruments


def list_pending_links(session):
    candidates = session.queue(Filter(model="discover")).candidates
    return {row.head.label: (row.head.id, row.relation, row.tail.id) for row in candidates}


def list_synonyms(project, label):
    return [synonym["text"] for synonym in project.graph().entities.filter(label=label)["synonyms"][0]]


def test_review_queue_accepts_corrects_and_withdraws_proposals(instruments):
    with instruments.review(curator="a") as session:
        assert not list_pending_links(session)
        instruments.discover(write=True)
        links = list_pending_links(session)
        proposal = session.evidence(links["bass clarinet"]).proposal
        assert (proposal.abbreviation, proposal.parents[0].label) == ("BC", "clarinet")
        assert all("bass clarinet" in example.sentence for example in proposal.sentences)

        session.decide(links["bass clarinet"], "accept")
        session.decide(links["traverso"], "accept")
        session.decide(links["Zelinka-Smith flute"], "reject")
        violin = links["baroque violin"]
        session.correct(violin, "exact_synonym_of", violin[2])
        assert list_pending_links(session).keys() == {"SD"}
        assert list_synonyms(instruments, "violin") == ["baroque violin", "fiddle"]
        session.correct(violin, "is_a", "INST:0003")
        assert list_synonyms(instruments, "violin") == ["fiddle"]
        assert (violin[0], "is_a", "INST:0003") in get_fact_triples(instruments)
        session.decide(violin, "unsure")
        assert violin[0] not in instruments.graph().entities["id"]

    assert instruments.patch(ids="INST:9000-INST:9009").text.splitlines() == [
        "create node INST:9000 'bass clarinet'",
        f"create edge INST:9000 rdfs:subClassOf {links['bass clarinet'][2]}",
        f"create exact synonym 'traverso' for {links['traverso'][2]}",
    ]
    assert instruments.decisions(attention=True).is_empty()
    assert set(instruments.discover(write=True)["phrase"]) == {"BC", "SD"}  # BC now abbreviates a term.
    assert "Zelinka-Smith flute" in instruments.decisions(status="rejected")["head_label"]


def test_curators_dispute_a_proposed_term(proposed):
    link = ("Bass clarinet", "is_a", "clarinet")
    assert proposed.decide(*link, "accept", curator="a").model == "discover"
    assert get_entity(proposed, make_provisional_id("bass clarinet"))["label"] == "bass clarinet"
    assert proposed.decide(*link, "reject", curator="b").state == "disputed"
    assert proposed.changes().terms.is_empty()
    proposed.decide(*link, "accept", curator="b")
    assert (len(proposed.changes().terms), len(proposed.changes().added)) == (1, 1)


def test_sheet_has_proposals_without_sentences(proposed, tmp_path):
    proposed.export(path := tmp_path / "sheet.csv", format="sheet")
    assert "sounds below" not in path.read_text("utf-8-sig")
    rows = {row["head_label"]: row for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())}
    rows["bass clarinet"]["verdict"] = rows["SD"]["verdict"] = "yes"
    rows["traverso"]["to_relation"] = "is_a"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows["SD"])
        writer.writeheader()
        writer.writerows(rows.values())
    assert proposed.read_sheet(path).recorded == {"accepted": 3, "rejected": 1}
    assert set(proposed.changes().terms["label"]) == {"bass clarinet", "traverso"}
    assert proposed.changes().synonyms["text"].to_list() == ["SD"]
    assert proposed.read_sheet(path).batch is None


def test_removing_the_corpus_deletes_its_proposals(proposed, notes_file):
    proposed.decide("Zelinka-Smith flute", "is_a", "flute", "reject")
    proposed.remove(notes_file)
    assert not list(proposed.workspace.corpora_directory.glob("*/*"))
    assert "Zelinka" not in str(proposed.decisions(log=True).rows())
    with pytest.raises(UnknownNameError):
        proposed.decide("bass clarinet", "is_a", "clarinet", "accept")


def test_store_gets_a_phrase_only_when_it_is_accepted(any_store, instruments_file, notes_file):
    project = any_store
    project.ingest(instruments_file)
    project.ingest(notes_file, format="text")
    project.discover(write=True)
    project.decide("Zelinka-Smith flute", "is_a", "flute", "reject")
    project.decide("Zelinka-Smith flute", "synonym_of", "flute", "unsure")
    project.decide("traverso", "synonym_of", "flute", "accept")
    project.decide("bass clarinet", "is_a", "clarinet", "accept")

    nodes = project.query("MATCH (node:Entity) RETURN node.label AS label, node.synonyms AS synonyms")
    synonyms = {node["label"]: node["synonyms"] for node in nodes}
    assert "traverso" in synonyms["flute"]
    assert "bass clarinet" in synonyms
    revision = project.store.load_revision()
    stored = str([nodes, revision.graph.decisions.rows(), revision.collect_predictions().rows()])
    assert "Zelinka" not in stored
    assert "baroque" not in stored
    assert project.status().facts == len(project.graph().facts)

    project.decide("traverso", "synonym_of", "flute", "reject")
    assert "traverso" not in str(project.query("MATCH (node:Entity {label: 'flute'}) RETURN node.synonyms"))
