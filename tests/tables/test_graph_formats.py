"""GraphML, APOC's JSON, KGX, SSSOM and SemMedDB as other tools write them."""

import csv
import json

import networkx as nx
import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError, UnknownNameError

GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
{}
<graph edgedefault="directed">
{}
</graph></graphml>"""


def get_entity_rows(project, *columns):
    return project.graph().entities.select("id", *columns).rows()


def get_negative_triples(project):
    return set(project.graph().negatives.select("head", "relation", "tail").rows())


def get_synonyms(project, id):
    return {synonym["text"]: synonym["scope"] for synonym in get_entity(project, id)["synonyms"]}


def test_tinkerpop_labels_are_types_and_relations(project, write_file):
    keys = "".join(f'<key id="{name}" attr.name="{name}"/>' for name in ("labelV", "labelE", "name", "type"))
    body = """
        <node id="1"><data key="labelV">town</data><data key="name">Northtown</data></node>
        <node id="3"><data key="labelV">land</data><data key="name">Aland</data></node>
        <edge source="3" target="1"><data key="type">old</data><data key="labelE">contains</data></edge>
    """
    project.ingest(write_file("a.graphml", GRAPHML.format(keys, body)))
    assert get_fact_triples(project) == {("3", "contains", "1")}
    assert get_entity_rows(project, "label", "types") == [
        ("1", "Northtown", ["town"]),
        ("3", "Aland", ["land"]),
    ]
    assert project.status().types == {"land": 1, "town": 1}


def test_graphml_keys_need_no_declaration(project, write_file):
    body = """
        <node id="n0" labels=":Town:Port"><data key="Ortsname">Northtown</data>
        <data key="area">9</data></node>
        <node id="n1"><data key="labels">:Town</data></node>
        <edge id="e0" source="n0" target="n1" label="ROAD_TO"><data key="type">paved</data></edge>
        <edge source="n0" target="n1" directed="false"><data key="label">NEAR</data></edge>
    """
    path = write_file("a.graphml", GRAPHML.format("", body))
    source = project.ingest(path, label_properties=["Ortsname"]).sources[0]
    assert get_fact_triples(project) == {("n0", "ROAD_TO", "n1"), ("n0", "NEAR", "n1")}
    assert get_entity_rows(project, "label", "types") == [
        ("n0", "Northtown", ["Port", "Town"]),
        ("n1", None, ["Town"]),
    ]
    assert project.graph().relations.filter("symmetric")["id"].to_list() == ["NEAR"]
    assert source.skipped == {"node attributes with no use here (area)": 1}
    with pytest.raises(UnknownNameError, match="Did you mean 'ortsname'"):
        project.ingest(path, label_properties=["ortsnam"])


def test_graphml_defaults_and_yed_labels_match_networkx(project, write_file):
    keys = """<key id="w" for="edge" attr.name="weight" attr.type="double"><default>2.5</default></key>
        <key id="g" for="node" yfiles.type="nodegraphics"/>"""
    body = """<node id="a"><data key="g"><y:ShapeNode xmlns:y="http://www.yworks.com/xml/graphml">
        <y:NodeLabel>Oak</y:NodeLabel></y:ShapeNode></data></node><node id="b"/>
        <edge source="a" target="b"/>"""
    project.ingest(path := write_file("a.graphml", GRAPHML.format(keys, body)))
    expected = nx.read_graphml(path)
    assert get_entity(project, "a")["label"] == expected.nodes["a"]["label"]
    assert project.graph().facts["weight"].to_list() == [expected.graph["edge_default"]["weight"]]


@pytest.mark.parametrize(
    ("edge", "message"),
    [
        ('<edge source="a"/>', "has no target"),
        ('<edge source="a" target="b"><data key="weight">heavy</data></edge>', "got 'heavy'"),
    ],
)
def test_invalid_graphml_edge_is_rejected_with_its_line(project, write_file, edge, message):
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        project.ingest(write_file("a.graphml", GRAPHML.format("", edge)))


APOC_NODES = [
    {"type": "node", "id": str(index), "labels": ["Town"], "properties": {"name": name}}
    for index, name in enumerate(["Northtown", "Southtown"])
]
APOC_EDGE = {
    "type": "relationship",
    "id": "0",
    "label": "ROAD_TO",
    "properties": {"weight": 3},
    "start": {"id": "0"},
    "end": {"id": "1"},
}
APOC_EXPORTS = {
    "lines": "\n".join(map(json.dumps, [*APOC_NODES, APOC_EDGE])),
    "array": json.dumps([*APOC_NODES, APOC_EDGE]),
    "object": json.dumps({"nodes": APOC_NODES, "rels": [APOC_EDGE]}, indent=1),
    "id keys": json.dumps({"nodes": dict(enumerate(APOC_NODES)), "rels": {"0": APOC_EDGE}}),
    "query": "\n".join(json.dumps({"n": node, "r": APOC_EDGE}) for node in APOC_NODES),
}


@pytest.mark.parametrize("layout", APOC_EXPORTS)
def test_apoc_json_layouts_give_the_same_graph(project, write_file, layout):
    project.ingest(write_file("export.json", APOC_EXPORTS[layout]))
    assert project.graph().facts.select("head", "relation", "tail", "weight").rows() == [
        ("0", "ROAD_TO", "1", 3)
    ]
    assert get_entity_rows(project, "label", "types") == [
        ("0", "Northtown", ["Town"]),
        ("1", "Southtown", ["Town"]),
    ]


def test_truncated_json_lines_are_rejected_with_the_line(project, write_file):
    with pytest.raises(InputError, match="line 3: it is not valid JSON"):
        project.ingest(write_file("export.json", APOC_EXPORTS["lines"][:-9]))


KGX_COLUMNS = [
    "subject",
    "predicate",
    "object",
    "negated",
    "object_direction_qualifier",
    "frequency_qualifier",
]
KGX_EDGES = [
    ["C:1", "biolink:affects", "G:1", None, "increased", None],
    ["C:1", "biolink:affects", "G:1", True, "decreased", None],
    ["C:1", "biolink:treats", "D:1", True, None, None],
    ["D:1", "biolink:has_phenotype", "HP:1", None, None, "HP:0040285"],
    ["C:2", "biolink:coexists_with", "C:3", False, None, None],
    ["X:1", "biolink:superclass_of", "X:2", None, None, None],
    ["G:1", "biolink:affected_by", "C:2", None, None, None],
]
KGX_RECORDS = [dict(zip(KGX_COLUMNS, edge, strict=True)) for edge in KGX_EDGES]
KGX_FILES = {
    "edges.tsv": "".join(
        "\t".join(str(cell or "") for cell in row) + "\n" for row in [KGX_COLUMNS, *KGX_EDGES]
    ),
    "edges.jsonl": "\n".join(map(json.dumps, KGX_RECORDS)),
    "graph.json": json.dumps({"nodes": [], "edges": KGX_RECORDS}, indent=1),
}


@pytest.mark.parametrize("name", KGX_FILES)
def test_kgx_negation_respects_qualifiers(project, write_file, name):
    project.ingest(write_file(name, KGX_FILES[name]))
    assert get_fact_triples(project) == {
        ("C:1", "biolink:affects", "G:1"),
        ("C:2", "biolink:coexists_with", "C:3"),
        ("X:2", "is_a", "X:1"),
        ("G:1", "biolink:affected_by", "C:2"),
    }
    assert get_negative_triples(project) == {
        ("C:1", "biolink:treats", "D:1"),
        ("D:1", "biolink:has_phenotype", "HP:1"),
    }
    relations = project.graph().relations
    assert relations.filter("symmetric")["id"].to_list() == ["biolink:coexists_with"]
    assert relations.filter(id="biolink:affects")["inverse"].item() == "biolink:affected_by"


def test_kgx_json_lines_nodes_have_lists(project, write_file):
    node = {
        "id": "G:1",
        "category": ["biolink:Gene"],
        "name": "One",
        "synonym": ["I", "Uno"],
        "deprecated": True,
    }
    project.ingest(write_file("nodes.jsonl", json.dumps(node)))
    assert get_entity_rows(project, "label", "types", "obsolete") == [("G:1", "One", ["biolink:Gene"], True)]
    assert get_synonyms(project, "G:1") == {"I": "exact", "Uno": "exact"}


def test_kgx_export_uses_biolink_mappings_and_names_the_source(project, write_file, tmp_path):
    expected = {
        "RO:0002448": "biolink:regulates",
        "is_substance_that_treats": "biolink:treats",
        "CAUSES": "biolink:causes",
        "coexists_with": "biolink:coexists_with",
        "realizes": "biolink:related_to",
    }
    rows = "".join(f"A:1\t{relation}\tB:1\n" for relation in expected)
    project.ingest(write_file("My Edges.tsv", f"head\trelation\ttail\n{rows}"))
    project.export(tmp_path / "kgx", format="kgx")
    edges = list(csv.DictReader((tmp_path / "kgx" / "edges.tsv").read_text().splitlines(), delimiter="\t"))
    assert {edge["kgbf2_relation"]: edge["predicate"] for edge in edges} == expected
    assert {edge["primary_knowledge_source"] for edge in edges} == {"infores:my-edges"}


def test_semmeddb_pmid_with_a_version_is_evidence(project, write_file):
    row = '"1","10","{}","TREATS","C0000001","Zorb","phsu","1","C0000002","Fin rot","dsyn","1",\\N,\\N,\\N\n'
    text = "".join(map(row.format, ["21000001 [2]", "21000003"]))
    project.ingest(write_file("PREDICATION.csv", text))
    assert sorted(project.graph().scan_evidence().collect()["document"]) == ["PMID:21000001", "PMID:21000003"]


def test_umls_codes_join_bioportal_terms(project, write_file):
    row = "C000000{}|ENG|P|L1|PF|S1|Y|A{}||||{}|PT|{}|Name|0|N||\n"
    codes = [("MDR", "10000001"), ("LNC", "1-8"), ("MDRFRE", "10000002")]
    path = write_file("MRCONSO.RRF", "".join(row.format(n, n, *code) for n, code in enumerate(codes)))
    meddra, loinc = (f"http://purl.bioontology.org/ontology/{name}/" for name in ("MEDDRA", "LNC"))
    links = f"<{meddra}10000001> <x:r> <{loinc}1-8> .\n<{meddra}10000002> <x:r> <{loinc}1-8> .\n"
    project.ingest(path, write_file("a.nt", links), merge=True)
    assert get_fact_triples(project) == {(f"UMLS:C000000{n}", "x:r", "UMLS:C0000001") for n in (0, 2)}


SSSOM_METADATA = """\
#curie_map:
# A: http://e.org/
# B: 'http://e.org/b/'
# MESH: http://e.org/mesh/
#license: http://e.org/l
"""
SSSOM_HEADER = "subject_id\tpredicate_id\tobject_id\tcomment\n"


def test_sssom_ids_are_resolved_through_the_curie_map(project, write_file):
    rows = "A:cat\tskos:exactMatch\tB:1\t\nA:cat\tA:near\tMESH:D1\t\n"
    project.ingest(write_file("a.sssom.tsv", SSSOM_METADATA + SSSOM_HEADER + rows))
    assert get_fact_triples(project) == {
        ("http://e.org/cat", "skos:exactMatch", "http://e.org/b/1"),
        ("http://e.org/cat", "http://e.org/near", "MESH:D1"),
    }


def test_sssom_keeps_the_curies_that_the_graph_uses(project, write_file):
    result = project.ingest(
        write_file("a.nt", "<http://e.org/cat> <x:r> <B:1> .\n"),
        write_file("a.sssom.tsv", SSSOM_METADATA + SSSOM_HEADER + "A:cat\tskos:exactMatch\tB:1\t\n"),
    )
    assert (result.entities, result.sources[1].entities_joined) == (2, 2)


def test_sssom_export_joins_the_graph_that_it_came_from(project, write_file, tmp_path):
    project.ingest(write_file("a.tsv", "head\trelation\ttail\nhttp://e.org/cat\tr\thouse cat\n"))
    project.decide("http://e.org/cat", "skos:exactMatch", "house cat", "accept")
    project.export(path := tmp_path / "a.sssom.tsv", format="sssom")
    assert project.ingest(path).entities == 2


def test_sssom_literals_become_synonyms(project, write_file):
    rows = (
        "subject_id\tsubject_label\tsubject_type\tpredicate_id\tobject_id\n"
        "HP:1\tx\towl class\tskos:exactMatch\tMP:1\n"
        "\tfever\trdfs literal\tskos:exactMatch\tMP:2\n"
        "\thay fever\trdfs literal\tskos:broadMatch\tMP:2\n"
    )
    project.ingest(write_file("a.sssom.tsv", rows))
    assert get_fact_triples(project) == {("HP:1", "skos:exactMatch", "MP:1")}
    assert get_synonyms(project, "MP:2") == {"fever": "exact", "hay fever": "narrow"}


def test_sssom_quoted_cells_may_hold_tabs_and_line_breaks(project, write_file):
    comments = ['"two\nlines\tand ""tab"""', '"a stray quote', 'and another"']
    rows = "".join(f"HP:{n}\tskos:exactMatch\tMP:{n}\t{comment}\n" for n, comment in enumerate(comments))
    project.ingest(write_file("a.sssom.tsv", SSSOM_HEADER + rows))
    assert get_fact_triples(project) == {(f"HP:{n}", "skos:exactMatch", f"MP:{n}") for n in range(3)}
    with pytest.raises(InputError, match="line 6: the tail is empty"):
        project.ingest(write_file("a.sssom.tsv", f"{SSSOM_HEADER}{rows}HP:9\tskos:exactMatch\t\t\n"))
