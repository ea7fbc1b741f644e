"""The evidence that `explain` returns for a link."""

import random
from itertools import pairwise

import networkx as nx
import pytest

import kgbf2
from helpers import run_cli, run_cli_json
from kgbf2.errors import UnknownNameError

CELLO_LINK = ("cello", "is_a", "bowed string instrument")


def get_labels(items):
    return [item.label for item in items]


def get_path_labels(explanation):
    return [get_labels(path.terms) for path in explanation.paths]


def to_triple(link):
    return link.head.id, link.relation, link.tail.id


def build_obo(**parents):
    stanzas = (
        f"[Term]\nid: T:{name}\nname: {name}\n"
        + "".join(f"is_a: T:{parent}\n" for parent in parent_names.split())
        for name, parent_names in parents.items()
    )
    return "format-version: 1.4\n\n" + "\n".join(stanzas)


@pytest.fixture(scope="module")
def instruments(tmp_path_factory, request):
    examples = request.config.rootpath / "examples"
    with kgbf2.open(tmp_path_factory.mktemp("explain") / "workspace") as project:
        project.ingest(examples / "instruments.obo", examples / "instruments.txt")
        yield project


def test_explanation_needs_no_model(instruments):
    explanation = instruments.explain(*CELLO_LINK)
    assert (explanation.is_fact, explanation.notes, explanation.scores) == (False, [], [])
    assert ["cello", "bridge", "violin", "bowed string instrument"] in get_path_labels(explanation)
    assert {fact.head.label for fact in explanation.similar} == {"violin", "viola", "double bass"}
    assert get_labels(explanation.tail.parents + explanation.tail.ancestors) == [
        "string instrument",
        "musical instrument",
    ]
    assert get_labels(explanation.tail.siblings) == ["plucked string instrument"]
    assert explanation.tail.child_count == 3 and len(explanation.tail.links) == 6


def test_prepared_explainer_matches_a_single_explain_call(instruments):
    link = "fingerboard", "has_part", "cello"
    explanation = instruments.explainer().explain(*link)
    assert explanation == instruments.explain(*link)
    assert [mention.sentence for mention in explanation.sentences] == [
        "Like the violin, the cello has a fingerboard of ebony."
    ]


def test_explain_command_prints_json_rows_and_text(instruments):
    rows = run_cli_json(instruments.workspace.path, "explain", "cello", "has_part", "fingerboard")
    assert {row["kind"] for row in rows} == {"term", "existing", "path", "similar", "sentence"}
    assert (
        "cello -has_part-> bridge <-has_part- violin"
        in run_cli(instruments.workspace.path, "explain", *CELLO_LINK).stdout
    )
    with pytest.raises(UnknownNameError, match="Did you mean 'cello'"):
        instruments.explain("celo", "is_a", "violin")


def test_paths_exclude_the_root_hubs_and_the_explained_link(project, write_file):
    project.ingest(
        write_file("t.obo", build_obo(root="", left="root", right="root", a="left", b="right", c="left"))
    )
    hub_edges = "".join(f"T:{name}\tseen_in\tT:hub\n" for name in ("a", "b", *range(300)))
    project.ingest(write_file("more.tsv", hub_edges + "T:a\tlikes\tT:c\nT:c\tfears\tT:a\n"))
    explainer = project.explainer()
    assert explainer.explain("a", "likes", "b").paths == []
    explanation = explainer.explain("a", "likes", "c")
    assert get_path_labels(explanation) == [["a", "c"], ["a", "left", "c"]]
    assert to_triple(explanation.paths[0].links[0]) == ("T:c", "fears", "T:a")


def test_notes_report_entailed_cyclic_and_disputed_links(project, write_file):
    project.ingest(write_file("t.obo", build_obo(a="", b="a", c="b")))
    project.ingest(write_file("no.tsv", "head\trelation\ttail\ttruth\nT:c\tlikes\tT:a\t-1\n"))

    def get_notes(*link):
        return project.explain(*link).notes

    assert get_notes("c", "is_a", "a") == ["It follows from other links: c → b → a."]
    assert get_notes("a", "is_a", "c") == ["It would close a cycle: c → b → a."]
    assert get_notes("c", "is_a", "b") == ["The graph has this link."]
    assert get_notes("c", "likes", "a") == ["The sources count 0 for it and 1 against."]


def test_inverse_triple_is_the_same_link(project, write_file):
    project.ingest(
        write_file("t.tsv", "T:car\thas_part\tT:wheel\nT:hub\tpart_of\tT:axle\n"),
        inverses={"part_of": "has_part"},
    )
    explainer = project.explainer()
    explanation = explainer.explain("wheel", "part_of", "car")
    assert explanation.is_fact and explanation.paths == []
    (path,) = explainer.explain("wheel", "skos:exactMatch", "car").paths
    assert to_triple(path.links[0]) == ("T:car", "has_part", "T:wheel")
    explainer.remove("wheel", "part_of", "car")
    assert not explainer.explain("car", "has_part", "wheel").is_fact


def test_paths_stay_correct_under_random_link_updates(project, write_file):
    """Compare with networkx on a graph without hubs or a hierarchy, so that no entity is excluded."""
    rng, names = random.Random(0), [f"n{index}" for index in range(40)]

    def sample_link():
        head, tail = rng.sample(names, 2)
        return head, rng.choice("rs"), tail

    facts = {sample_link() for _ in range(15)} | {
        (a, "r", b) for a, b in zip(names[::2], names[1::2], strict=True)
    }
    project.ingest(write_file("g.tsv", "".join("\t".join(fact) + "\n" for fact in sorted(facts))))
    explainer, connected_count = project.explainer(), 0
    for _ in range(150):
        added, removed = sample_link(), rng.choice(sorted(facts))
        explainer.add(*added)
        explainer.remove(*removed)
        facts = (facts | {added}) - {removed}
        head, _, tail = link = sample_link()
        graph = nx.MultiGraph([(fact[0], fact[2]) for fact in facts - {link}])
        graph.add_nodes_from(names)
        explanation = explainer.explain(*link)
        assert explanation.is_fact == (link in facts)
        assert bool(explanation.paths) == (tail in nx.single_source_shortest_path_length(graph, head, 4))
        connected_count += bool(explanation.paths)
        for path in explanation.paths:
            ids = [term.id for term in path.terms]
            assert (ids[0], ids[-1], len(set(ids))) == (head, tail, len(ids))
            assert [{*to_triple(fact)[::2]} for fact in path.links] == list(map(set, pairwise(ids)))
            assert set(map(to_triple, path.links)) <= facts - {link}
        assert set(map(to_triple, explanation.similar)) <= facts - {link}
    assert 20 < connected_count < 130


def test_new_term_gets_similar_facts_from_its_text(instruments):
    explainer = instruments.explainer()
    explainer.add_term("NEW:1", "viol", "An early bowed string instrument.")
    explanation = explainer.explain("NEW:1", "is_a", "bowed string instrument")
    assert "violin" in [fact.head.label for fact in explanation.similar]
    explainer.add("NEW:1", "is_a", "bowed string instrument")
    assert "viol" in get_labels(explainer.get_term("violin").siblings)


def test_pmids_and_ambiguous_mentions_are_reported(project, write_file):
    senses = "[Term]\nid: T:1\nname: bank\n[Term]\nid: T:2\nname: bank\n[Term]\nid: T:3\nname: river\n"
    project.ingest(write_file("t.obo", "format-version: 1.4\n" + senses))
    project.ingest(
        write_file("abstracts.jsonl", '{"pmid": "17", "text": "Éh bien. The river left its bank."}\n')
    )
    edges = "subject\tpredicate\tobject\tpublications\nT:1\tbiolink:adjacent_to\tT:3\tPMID:99|doi:10.1/x\n"
    project.ingest(write_file("edges.tsv", edges), format="kgx")
    relation = next(name for name in project.status().relations if "adjacent" in name)
    for explanation in (
        project.explain("T:1", relation, "T:3"),
        project.explainer().explain("T:1", relation, "T:3"),
    ):
        assert explanation.pmids == ["99", "17"]
        assert [(mention.sentence, mention.ambiguous) for mention in explanation.sentences] == [
            ("The river left its bank.", True)
        ]


def test_model_scores_match_the_score_method(project, request):
    project.ingest(request.config.rootpath / "examples" / "instruments.obo")
    project.train(name="first", dim=15, epochs=2)
    project.train(name="second", dim=15, epochs=2, rerank=False, seed=1)
    predicted_link = project.predict("cello", "is_a", top=1, name="first", write=True).row(0)[:3]
    explainer = project.explainer()
    for link, learned in ((predicted_link, False), (("violin", "is_a", "bowed string instrument"), True)):
        scores = explainer.explain(*link).scores
        assert [(model_score.model, model_score.learned) for model_score in scores] == [
            ("first", learned),
            ("second", learned),
        ]
        for model_score in scores:
            assert model_score.score == pytest.approx(
                project.score([link], name=model_score.model)["score"][0], abs=0.05
            )
    assert [
        model_score.score for model_score in explainer.explain("cello", "skos:exactMatch", "viola").scores
    ] == [
        None,
        None,
    ]


@pytest.fixture(scope="module")
def predications(tmp_path_factory):
    """SemMedDB rows that join Aspirin to Malaria through a generic concept, a gene and a symptom."""
    links = [
        ("Aspirin", "AFFECTS", "Gender", 9),
        ("Gender", "PREDISPOSES", "Malaria", 9),
        ("Aspirin", "INHIBITS", "PTGS2", 7),
        ("Aspirin", "STIMULATES", "PTGS2", 1),
        ("PTGS2", "ASSOCIATED_WITH", "Malaria", 3),
        ("Aspirin", "TREATS", "Fever", 1),
        ("Malaria", "CAUSES", "Fever", 1),
    ]
    types = {"Aspirin": "phsu", "Malaria": "dsyn", "Gender": "orga", "PTGS2": "gngm", "Fever": "sosy"}
    columns = {name: f"C{index:07},{name},{type},1" for index, (name, type) in enumerate(types.items())}
    rows = [
        f"{row}{n},{row}{n},{row}{n},{relation},{columns[head]},{columns[tail]}\n"
        for row, (head, relation, tail, count) in enumerate(links, 1)
        for n in range(count)
    ]
    directory = tmp_path_factory.mktemp("predications")
    (directory / "PREDICATION.csv").write_text("".join(rows))
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory / "PREDICATION.csv")
        yield project


def test_paths_avoid_generic_concepts_and_cite_each_link(predications):
    explanation = predications.explain("Aspirin", "TREATS", "Malaria")
    assert [labels[1] for labels in get_path_labels(explanation)] == ["PTGS2", "Fever"]
    assert [(support.count, support.pmids) for support in explanation.paths[0].support] == [
        (7, ["36", "35", "34", "33", "32"]),
        (3, ["52", "51", "50"]),
    ]
    assert explanation == predications.explainer().explain("Aspirin", "TREATS", "Malaria")


def test_via_selects_paths_by_type_and_by_relation(predications):
    explainer = predications.explainer()

    def list_first_links(*via):
        paths = explainer.explain("Aspirin", "TREATS", "Malaria", via=via).paths
        return [(path.links[0].relation, path.terms[1].label) for path in paths]

    assert list_first_links("SOSY") == list_first_links("CAUSES") == [("TREATS", "Fever")]
    assert list_first_links("orga") == [("AFFECTS", "Gender")]
    assert list_first_links("gngm", "STIMULATES") == [("STIMULATES", "PTGS2")]
    assert list_first_links("gngm", "CAUSES") == []
    with pytest.raises(UnknownNameError, match="Did you mean 'gngm'"):
        list_first_links("gngn")
    output = run_cli(
        predications.workspace.path, "explain", "Aspirin", "TREATS", "Malaria", "--via", "gngm"
    ).stdout
    assert (
        "Aspirin -INHIBITS (7)-> PTGS2 -ASSOCIATED_WITH (3)-> Malaria" in output
        and "Fever" not in output.split("Paths")[1].split("\n\n")[0]
    )
    assert "PTGS2 ASSOCIATED_WITH Malaria: PMID 52, 51, 50" in output
