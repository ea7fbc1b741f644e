"""`predict`, `score` and `place`, on a model of the zoo ontology."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kgbf2
from helpers import get_fact_triples, run_cli, run_cli_json
from kgbf2.curation.decisions.records import Verdict
from kgbf2.errors import InputError, UnknownNameError, UsageError


def get_triples(rows):
    return rows.select("head", "relation", "tail").rows()


def get_stored_statuses(project):
    rows = project.query(
        "MATCH (a)-[p:PREDICTED]->(b) RETURN a.id AS a, p.relation AS r, b.id AS b, p.status AS s"
    )
    return {(row["a"], row["r"], row["b"]): row["s"] for row in rows}


def test_bulk_prediction_ranks_the_missing_links_first(zoo):
    predictions = zoo.predict(top=2)
    first_rows = predictions.head(2)
    assert set(get_triples(first_rows)) == {
        ("Z:red_owl", "is_a", "Z:owl"),
        ("Z:blue_carp", "coloured", "Z:blue"),
    }
    assert first_rows["probability"][1] > 0.5 > predictions["probability"][20]
    assert predictions["probability"].is_sorted(descending=True)
    assert not set(get_triples(predictions)) & get_fact_triples(zoo)
    assert not any(
        id.startswith("word:") or id == "Z:dodo" for triple in get_triples(predictions) for id in triple
    )


def test_bulk_prediction_skips_head_types_that_never_have_the_relation(zoo, write_file):
    rows = "".join(f"M:{index}\tred owl {index}\tmascot\n" for index in range(40))
    zoo.ingest(write_file("mascots.tsv", "id\tlabel\ttypes\n" + rows))
    assert len(zoo.predict(relation="is_a", top=1, head_type="mascot", write=True)) == 40
    heads = zoo.predict(relation="is_a", top=1, write=True)["head"]
    assert "Z:red_owl" in heads
    assert not heads.str.starts_with("M:").any()
    assert len(get_stored_statuses(zoo)) == len(heads)


def test_bulk_prediction_excludes_types_that_are_never_a_tail(zoo, write_file):
    rows = "".join(f"M:{index}\towl\tmascot\n" for index in range(60))
    zoo.ingest(write_file("mascots.tsv", "id\tlabel\ttypes\n" + rows))

    def find_mascot_tails(**options):
        return zoo.predict(relation="is_a", **options)["tail"].str.starts_with("M:")

    assert find_mascot_tails(unfiltered=True).any() and find_mascot_tails(tail_type="mascot").mean() == 1
    assert not find_mascot_tails().any()


def test_head_relation_or_tail_can_be_predicted(zoo):
    expected = [("Z:red_owl", "is_a", "Z:owl")]
    assert get_triples(zoo.predict(head="Red Owl", relation="is_a", top=1)) == expected
    assert get_triples(zoo.predict(relation="rdfs:subClassOf", tail="owl", top=1)) == expected
    assert get_triples(zoo.predict(head="red owl", tail="Z:owl", top=1)) == expected
    assert get_triples(zoo.predict(head="red owl", top=1)) == expected


def test_score_agrees_with_predict(zoo, write_file):
    predictions = zoo.predict("blue carp", "coloured", top=5)
    lines = "".join("\t".join(triple) + "\n" for triple in get_triples(predictions)[::-1])
    scored = zoo.score(write_file("t.tsv", lines + "red carp\tcoloured\tred\nnobody\tis_a\towl\n"))
    assert scored["probability"][:5].to_list() == pytest.approx(
        predictions["probability"][::-1].to_list(), rel=0.02
    )
    assert scored["probability"][5] == pytest.approx(1, abs=0.01)  # A known fact.
    # The float32 rounding of a score depends on the size of its batch.
    assert_frame_equal(zoo.score(get_triples(predictions)[::-1]), scored.head(5), abs_tol=1e-5)
    assert scored.row(6) == ("nobody", "is_a", "Z:owl", None, None)


def test_entailed_and_inconsistent_links_are_filtered(zoo):
    def predict_tails(head, relation, **options):
        return set(zoo.predict(head, relation, top=1000, **options)["tail"])

    # An entailed link, a self-loop, a cycle, and a disjoint class.
    filtered_tails = {"Z:animal", "Z:owl", "Z:blue_owl", "Z:carp"}
    assert filtered_tails <= predict_tails("owl", "is_a", unfiltered=True)
    assert "Z:crow" in (predicted_tails := predict_tails("owl", "is_a"))
    assert not predicted_tails & {*filtered_tails, "Z:bird", "Z:dodo"}
    assert "Z:wing" not in predict_tails("blue owl", "has_part")
    # The range is the twelve colors and their class. The red owl has no class, so it is not checked.
    assert len(predict_tails("blue carp", "coloured") - {"Z:red_owl"}) == 13


def test_candidates_branch_type_and_queries_restrict_the_answers(zoo, write_file):
    assert set(zoo.predict("red owl", "is_a", candidates=write_file("c.txt", "fin\nZ:teal\n"))["tail"]) == {
        "Z:fin",
        "Z:teal",
    }
    assert set(zoo.predict("red owl", "is_a", branch="body part")["tail"]) == {
        "Z:fin",
        "Z:wing",
        "Z:antenna",
        "Z:body_part",
    }
    assert all("carp" in head for head in zoo.predict(relation="coloured", branch="carp")["head"])
    zoo.ingest(write_file("nodes.tsv", "id\tlabel\ttypes\nZ:pink\tpink\tpastel\n"))
    assert zoo.predict("blue carp", "coloured", tail_type="pastel")["tail"].to_list() == ["Z:pink"]
    predictions = zoo.predict(queries=write_file("q.tsv", "red owl\tis_a\nZ:blue_carp\tcoloured\n"), top=2)
    assert predictions.select("head", "rank").rows() == [
        ("Z:red_owl", 1),
        ("Z:red_owl", 2),
        ("Z:blue_carp", 1),
        ("Z:blue_carp", 2),
    ]


def test_text_nodes_are_predicted_only_on_request(zoo):
    predictions = zoo.predict("moth", "appears_in_sentence_with", top=1000)
    assert "word:quiet" in predictions["tail"]
    assert predictions["probability"].is_null().all()
    assert "word:quiet" in zoo.predict("moth", "is_a", top=1000, include_text=True)["tail"]


def test_write_replaces_only_predictions_for_the_same_queries(zoo):
    facts = get_fact_triples(zoo)
    first = zoo.predict("blue carp", "coloured", top=3, write=True)
    zoo.predict("red owl", "is_a", top=5, write=True)
    second = zoo.predict("red owl", "is_a", top=2, write=True)
    assert get_stored_statuses(zoo) == dict.fromkeys(get_triples(first) + get_triples(second), "pending")
    assert get_fact_triples(zoo) == facts
    assert zoo.remove_model("bf2").predictions == 5
    assert get_stored_statuses(zoo) == {}


def test_accepted_links_become_facts_and_rejected_links_are_excluded(zoo):
    best, second = get_triples(zoo.predict("red owl", "is_a", top=2, write=True))
    assert zoo.decide(*second, "reject", curator="0000-0000-0000-0000").model == "bf2"
    assert second not in get_triples(zoo.predict("red owl", "is_a", top=1000))
    zoo.decide("red owl", "is_a", "owl", "accept")
    assert get_stored_statuses(zoo) == {best: "accepted", second: "rejected"}
    assert zoo.graph().facts.filter(head=best[0], tail=best[2])["sources"].to_list() == [["curation"]]


def test_new_terms_are_placed_by_their_text_and_can_be_parents_of_each_other(zoo, write_file):
    terms = write_file(
        "new.csv",
        "id,label,description\nN:1,scarlet heron,A bright one.\nN:2,golden lark,\nN:3,young golden lark,\n",
    )
    best = dict(zoo.place(terms, top=1).select("head", "tail").rows())
    assert (best["N:1"], best["N:3"]) == ("Z:heron", "N:2")
    assert zoo.place(terms, relation="coloured", top=1).filter(head="N:2")["tail"].to_list() == ["Z:golden"]
    linked = zoo.place(terms, links=write_file("links.tsv", "N:1\tis_a\tZ:heron\n"), top=1000).filter(
        head="N:1"
    )
    assert not {"Z:heron", "Z:bird", "Z:carp"} & set(linked["tail"])
    with pytest.raises(InputError, match=r"line 2.*is a duplicate"):
        zoo.place(write_file("twice.tsv", "N:1\ta\nN:1\tb\n"))


def test_prediction_reflects_added_and_obsolete_entities(zoo, write_file):
    zoo.ingest(
        write_file("labels.tsv", "A:first\tspotted eel\n")
    )  # Its id sorts before all that the model knows.
    assert zoo.predict("spotted eel", "is_a", top=1)["tail"].to_list() == ["Z:eel"]
    assert zoo.predict("red owl", "is_a", top=1)["tail"].to_list() == ["Z:owl"]
    zoo.ingest(write_file("old.obo", "format-version: 1.4\n\n[Term]\nid: Z:owl\nis_obsolete: true\n"))
    assert "Z:owl" not in zoo.predict("red owl", "is_a", top=1000)["tail"]


def test_inverse_and_symmetric_equivalents_of_facts_are_excluded(project, write_file):
    rows = "a\tparent\tb\nc\tchild\tb\na\tspouse\td\n"
    project.ingest(write_file("t.tsv", rows), inverses={"parent": "child"}, symmetric=["spouse"])
    project.train(dim=7, epochs=1)
    assert set(project.predict("b", "child")["tail"]) == {"c", "d"}
    assert set(project.predict("b", "parent")["tail"]) == {"a", "d"}
    assert set(project.predict("d", "spouse")["tail"]) == {"b", "c"}
    pairs = project.predict(relation="spouse").select(pl.concat_list("head", "tail").list.sort())
    assert pairs.is_unique().all()


def test_unknown_and_ambiguous_names_raise_errors_with_suggestions(zoo, write_file):
    with pytest.raises(UnknownNameError, match="Did you mean 'red owl'"):
        zoo.predict("red olw")
    with pytest.raises(UnknownNameError, match="Did you mean 'coloured'"):
        zoo.predict(relation="colored")
    with pytest.raises(InputError, match=r"q\.tsv, line 2.*Did you mean 'coloured'"):
        zoo.predict(queries=write_file("q.tsv", "owl\tis_a\nowl\tcolored\n"))
    with pytest.raises(UsageError, match="score"):
        zoo.predict("owl", "is_a", "bird")
    zoo.ingest(write_file("labels.tsv", "Y:1\tred owl\n"))
    with pytest.raises(UnknownNameError, match=r"(?s)names 2 entities.*Y:1.*Z:red_owl"):
        zoo.predict("red owl")


def test_cli_prints_json_and_one_line_errors(zoo):
    [row] = run_cli_json(
        zoo.workspace.path, "predict", "--head", "red owl", "--relation", "is_a", "--top", "1"
    )
    assert {"head", "relation", "tail", "score", "probability", "rank"} <= row.keys()
    assert {"mrr", "hits_at_1", "hits_at_10"} <= run_cli_json(zoo.workspace.path, "evaluate").keys()
    process = run_cli(zoo.workspace.path, "evaluate", "--name", "bf3")
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "error: There is no model 'bf3'. Did you mean 'bf2'?\n"


@pytest.mark.parametrize("rerank", [True, False])
def test_long_search_logs_its_duration_and_the_index_reaches_its_logged_recall(
    zoo, monkeypatch, caplog, rerank
):
    if not rerank:
        zoo.train(dim=31, epochs=20, rerank=False, text_weight=0.5)
    exact = zoo.predict(relation="is_a", top=5, search="exact")
    for threshold in ("_MIN_TIMED_SCORES", "_MIN_LOGGED_SECONDS", "_MAX_EXACT_SECONDS"):
        monkeypatch.setattr(f"kgbf2.inference.search.{threshold}", 0)
    monkeypatch.setattr("kgbf2.models.nearest._SAMPLES_PER_CELL", 8)
    caplog.set_level("INFO", "kgbf2")
    predictions = zoo.predict(relation="is_a", top=5)
    cost_record, index_record = (record for record in caplog.records if record.name.endswith("search"))
    assert "candidates: about" in cost_record.message
    shared_rows = exact.join(predictions, ["head", "relation", "tail"])
    assert len(shared_rows) / len(exact) == pytest.approx(index_record.args[1] / 100, abs=0.2)
    assert len(shared_rows) / len(exact) > 0.6
    assert (shared_rows["score"] - shared_rows["score_right"]).abs().median() < (0.5 if rerank else 0.02)


def test_open_project_sees_changes_from_another_project(zoo, write_file):
    def predict_parent():
        return zoo.predict("red owl", "is_a", top=1)["tail"].item()

    first, graph = predict_parent(), zoo.graph()
    with kgbf2.open(zoo.workspace.path) as other:
        other.predict("red owl", "is_a", write=True)
        assert zoo.graph() is graph and predict_parent() == first
        with other.desk() as session:  # The decision is only in the journal until the session closes.
            session.record([Verdict("Z:red_owl", "is_a", first, "reject")])
            second = predict_parent()
        assert second != first
        other.ingest(write_file("more.tsv", f"Z:red_owl\tis_a\t{second}\n"), source="more")
        assert predict_parent() not in (first, second)
        other.remove("more")
        assert predict_parent() == second
