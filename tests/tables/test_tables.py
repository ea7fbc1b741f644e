"""The loaders for generic tables, KGX, SSSOM, bf2 files and networkx."""

import networkx as nx
import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError, UsageError


def get_statement_counts(project):
    return {row[:3]: row[3:5] for row in project.graph().statements.rows()}


def get_relation(project, id):
    return project.graph().relations.filter(id=id).row(0, named=True)


def test_false_rows_count_against_and_empty_relation_is_unknown(project, write_file):
    project.ingest(write_file("a.tsv", "a\tr\tb\t1\na\tr\tb\t1\na\tr\tc\t-1\na\t\td\t1\n?\tr\te\t1\n"))
    assert get_statement_counts(project) == {
        ("a", "r", "b"): (1, 0),
        ("a", "r", "c"): (0, 1),
        ("a", "unknown_relation", "d"): (1, 0),
        ("?", "r", "e"): (1, 0),
    }


def test_weights_are_summed_and_zero_weight_is_reported(project, write_file):
    result = project.ingest(write_file("a.csv", "source,target,count,note\na,b,2,x\na,b,0.5,y\na,c,0,z\n"))
    assert get_statement_counts(project) == {("a", "unknown_relation", "b"): (2.5, 0)}
    assert result.skipped == {"rows with a weight of 0": 1, "columns with no use here (note)": 1}


def test_label_table_overrides_other_labels(project, write_file):
    project.ingest(write_file("nodes.tsv", "id\tcategory\tname\nX:1\tbiolink:Gene\tAlpha\n"))
    project.ingest(
        write_file("labels.tsv", "X:1\tZeta, the last\n"),
        write_file("descriptions.csv", 'X:1,"Long, text"\n'),
    )
    entity = get_entity(project, "X:1")
    assert (entity["label"], entity["description"]) == ("Zeta, the last", "Long, text")
    assert entity["synonyms"] == [{"text": "Alpha", "scope": "exact"}]


def test_entity_tables_are_not_detected_as_triples(project, write_file):
    project.ingest(
        write_file("trees.tsv", "term_id\tterm_name\tterm_place\nT1\tOne\tA.1\nT1\tOne\tB.1\n"),
        write_file("nodes.tsv", "name\tsemtypes\nMice\tanim,mamm\n"),
    )
    assert get_fact_triples(project) == set()
    assert get_entity(project, "T1")["label"] == "One"
    assert get_entity(project, "Mice")["types"] == ["anim", "mamm"]


@pytest.mark.parametrize(
    "row",
    ["T{n}\tName {n}\tThe thing {n}", "n{n}\tn{m}\t0.{n}", "{n}\t{m}\t{r}"],
    ids=["terms", "weights", "openke"],
)
def test_ambiguous_three_column_table_requires_header_or_format(project, write_file, row):
    path = write_file("data.tsv", "".join(row.format(n=n, m=n + 1, r=n % 3) + "\n" for n in range(40)))
    with pytest.raises(InputError, match="does not look like relations"):
        project.ingest(path)
    assert project.ingest(path, format="triples").facts == 40


def test_unknown_header_is_rejected(project, write_file):
    with pytest.raises(InputError, match="the header names no head"):
        project.ingest(write_file("a.csv", "drug,disease,effect\n" + "X:1,Y:1,treats\n" * 3))


def test_two_column_table_requires_header_file_name_or_format(project, write_file):
    path = write_file("pairs.tsv", "a\tb\nc\td\n")
    with pytest.raises(InputError, match="--format labels"):
        project.ingest(path)
    project.ingest(path, format="descriptions")
    assert get_entity(project, "c")["description"] == "d"


def test_kgx_nodes_and_edges_ingest_as_separate_sources(project, write_file):
    nodes = (
        "id\tcategory\tname\tsynonym\txref\tdeprecated\n"
        "G:1\tbiolink:Gene|biolink:Thing\tOne\tI|Uno\tH:1\t\n"
        "G:2\tbiolink:Gene\tTwo\t\t\tTrue\n"
    )
    edges = (
        "id\tsubject\tpredicate\tobject\tnegated\tpublications\n"
        "e1\tG:1\tbiolink:interacts_with\tG:2\t\tPMID:1|PMID:2\n"
        "e2\tG:1\tbiolink:subclass_of\tG:3\tFalse\t\n"
        "e3\tG:1\tbiolink:treats\tG:3\tTrue\tPMID:3\n"
    )
    result = project.ingest(write_file("n.tsv", nodes), write_file("e.tsv", edges))
    assert [source.format for source in result.sources] == ["kgx", "kgx"]
    assert get_fact_triples(project) == {("G:1", "biolink:interacts_with", "G:2"), ("G:1", "is_a", "G:3")}
    assert get_statement_counts(project)["G:1", "biolink:treats", "G:3"] == (0, 1)
    assert sorted(project.graph().scan_evidence().collect()["document"]) == ["PMID:1", "PMID:2"]
    gene = get_entity(project, "G:1")
    assert (gene["types"], gene["xrefs"], len(gene["synonyms"])) == (
        ["biolink:Gene", "biolink:Thing"],
        ["H:1"],
        2,
    )
    assert get_entity(project, "G:2")["obsolete"] and not gene["obsolete"]
    assert (
        get_relation(project, "biolink:interacts_with")["symmetric"]
        and get_relation(project, "is_a")["acyclic"]
    )


MAPPINGS = """\
# curie_map:
#   pheno: http://purl.obolibrary.org/obo/HP_
#   X: https://example.org/x/
# mapping_set_id: https://example.org/set
subject_id\tsubject_label\tpredicate_id\tpredicate_modifier\tobject_id\tconfidence\tmapping_justification
pheno:1\tFever\tskos:exactMatch\t\tX:1\t0.9\tsemapv:ManualMappingCuration
pheno:2\t\tskos:exactMatch\tNot\tX:2\t\tsemapv:ManualMappingCuration
pheno:3\t\tskos:broadMatch\t\tX:3\t\tsemapv:ManualMappingCuration
pheno:4\t\tskos:exactMatch\t\tX:4\t0.1\tsemapv:LexicalMatching
pheno:5\t\tskos:exactMatch\t\tsssom:NoTermFound\t\tsemapv:ManualMappingCuration
"""


def test_sssom_produces_links_without_merging_by_default(project, write_file):
    result = project.ingest(write_file("m.tsv", MAPPINGS))
    assert result.sources[0].source == "https://example.org/set"
    assert get_statement_counts(project) == {
        ("HP:1", "skos:exactMatch", "https://example.org/x/1"): (1, 0),
        ("HP:2", "skos:exactMatch", "https://example.org/x/2"): (0, 1),
        ("HP:3", "skos:broadMatch", "https://example.org/x/3"): (1, 0),
        ("HP:4", "skos:exactMatch", "https://example.org/x/4"): (1, 0),
    }
    assert get_relation(project, "skos:broadMatch")["inverse"] == "skos:narrowMatch"


def test_sssom_merges_confident_exact_matches_until_source_is_removed(project, write_file):
    project.ingest(write_file("x.tsv", "X:1\tr\tX:2\nX:1\tr\tX:4\n"))
    project.ingest(write_file("m.tsv", MAPPINGS), merge=True)
    assert get_fact_triples(project, "r") == {("HP:1", "r", "X:2"), ("HP:1", "r", "X:4")}
    assert get_fact_triples(project, "skos:exactMatch") == {("HP:4", "skos:exactMatch", "X:4")}
    assert get_entity(project, "HP:1")["xrefs"] == ["X:1"]
    assert project.status().entities == len(project.graph().entities)
    project.remove("https://example.org/set")
    assert get_fact_triples(project) == {("X:1", "r", "X:2"), ("X:1", "r", "X:4")}


def test_sssom_curie_map_may_exceed_file_head(project, write_file):
    prefixes = "".join(f"#   p{n}: https://example.org/a/long/namespace/{n}/\n" for n in range(3000))
    assert project.ingest(write_file("m.tsv", MAPPINGS.replace("#   X:", prefixes + "#   X:"))).facts == 3


def test_bf2_triples_with_and_without_name_lists(project, write_file):
    path = write_file("w3r2.txt", "3 2\n0 1 2\n0 1 2\n2 0 1\n")
    project.ingest(path)
    assert get_statement_counts(project) == {("0", "1", "2"): (2, 0), ("2", "0", "1"): (1, 0)}
    project.ingest(
        path,
        write_file("wordlist.txt", "1 dog\n0 NA\n2 hot dog\n"),
        write_file("relalist.txt", "0 eats\n1 is\n"),
    )
    assert get_fact_triples(project) == {("NA", "is", "hot dog"), ("hot dog", "eats", "dog")}


@pytest.mark.parametrize(
    ("row", "message"), [("0 2 1", "out of range for the 3 words"), ("0 1", "three non-negative integers")]
)
def test_invalid_bf2_triple_is_rejected(project, write_file, row, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        project.ingest(write_file("w.txt", f"3 2\n0 1 2\n{row}\n"))


def test_networkx_attributes_become_entities_and_facts(project):
    graph = nx.MultiDiGraph()
    graph.add_node(7, name="Seven", type="number", description=float("nan"))
    graph.add_node("alone")
    graph.add_edge(7, 8, key="precedes", weight=2)
    graph.add_edge(7, 8, relation="below")
    graph.add_edge(8, 9)
    project.ingest(graph, source="numbers")
    project.ingest(nx.Graph([("a", "b", {"type": "touches"})]), source="shapes")
    assert get_statement_counts(project) == {
        ("7", "precedes", "8"): (2, 0),
        ("7", "below", "8"): (1, 0),
        ("8", "unknown_relation", "9"): (1, 0),
        ("a", "touches", "b"): (1, 0),
    }
    seven = get_entity(project, "7")
    assert (seven["label"], seven["types"], seven["description"]) == ("Seven", ["number"], None)
    assert get_entity(project, "alone")["label"] is None
    assert project.graph().relations.filter("symmetric")["id"].to_list() == ["touches"]


@pytest.mark.parametrize(
    ("edges", "source", "message"),
    [
        ([(1, "1")], "g", "same string"),
        ([(1, 2, {"weight": -1})], "g", "got -1"),
        ([(1, 2)], None, "a name"),
    ],
)
def test_invalid_networkx_graph_is_rejected(project, edges, source, message):
    with pytest.raises(UsageError, match=message):
        project.ingest(nx.Graph(edges), source=source)
