"""Tables in the layouts of other tools give the right graph without options."""

import gzip
from pathlib import Path

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.reading.triples import read_triples
from tables.support import parse_triples, read_facts

CASES = Path(__file__).parent / "cases"
TREES = "oak kind_of tree; elm kind_of tree; leaf part_of tree; root part_of tree"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "01-conceptnet.csv",
            "/c/en/oak /r/IsA /c/en/tree; /c/en/elm /r/IsA /c/en/tree; /c/en/leaf /r/PartOf /c/en/tree; "
            "/c/en/root /r/PartOf /c/en/tree",
        ),
        ("03-train2id.txt", "0 r0 1; 2 r0 1; 3 r1 1; 4 r1 1; 1 r0 5; 6 r0 5"),
        (
            "04-neo4j-id-spaces.csv",
            "Person:1 ACTED_IN Film:1; Person:2 ACTED_IN Film:1; Person:3 DIRECTED Film:2",
        ),
        ("07-pandas-default-header.csv", TREES),
        (
            "10-kgtk-with-id.tsv",
            "Q1 P1 oak-tree; Q1 P2 /m/01; Q1 description 'A tall tree, of the north'; Q1 label oak; "
            "Q1 sitelink http://example.org/oak",
        ),
        (
            "11-typed-local-ids.csv",
            "drug:0 treats disease:0; drug:1 treats disease:0; disease:1 involves protein:0",
        ),
        (
            "15-row-number-taxonomy.taxo",
            "oak is_a tree; elm is_a tree; tree is_a plant; rose is_a plant; ash is_a tree",
        ),
        (
            "16-cytoscape-many-targets.sif",
            "n1 pp n2; n1 pp n3; n1 pp n4; n2 pp n5; n2 pp n6; n2 pp n7; n3 pd n5; n3 pd n6; n3 pd n1",
        ),
        ("19-robot-template.csv", "ZZ:2 is_a ZZ:1"),
        ("34-primekg.csv", "0 ppi 1; 2 'expression present' 1; 3 indication 4"),
        ("35-primekg-edges.csv", "0 ppi 1; 0 ppi 5; 2 'expression present' 1; 3 indication 4"),
        ("36-rf2-relationships.txt", "101 is_a 100; 103 is_a 101"),
        ("38-apoc-export.csv", "0 ROAD_TO 1; 1 ROAD_TO 2"),
        ("46-trailing-empty-column.tsv", "11 is_a 12; 13 is_a 12; 12 Subsumes 11"),
        ("48-nucleus-export.csv", "tree is_a plant; leaf is_a organ; oak is_a tree; leaf part_of tree"),
        ("51-german-header.csv", "aspirin treats fever; ibuprofen treats pain"),
    ],
)
def test_case_has_the_expected_facts(name, expected):
    assert read_facts(CASES / name) == parse_triples(expected)


def test_bar_separated_names_may_contain_spaces():
    path = CASES / "43-bars-with-spaces.txt"
    assert read_facts(path) == {tuple(line.split("|")) for line in path.read_text().splitlines()}


@pytest.mark.parametrize(
    ("name", "problem", "arguments"),
    [
        ("02-head-tail-relation.txt", "column order is unclear", "--columns head=1,relation=3,tail=2"),
        ("06-unknown-header.csv", "the header names no head", "--columns head=drug,tail=disease --relation"),
        ("52-scored-pairs.tsv", "may be scores", "--columns head=1,tail=2,weight=3 --relation"),
    ],
)
def test_ambiguous_case_is_rejected_with_a_command(name, problem, arguments):
    with pytest.raises(InputError, match=problem) as error:
        read_facts(CASES / name)
    assert f"{name} {arguments}" in str(error.value)


def test_openke_order_is_used_with_the_triples_format():
    assert read_facts(CASES / "03-train2id.txt", format="triples") == read_facts(CASES / "03-train2id.txt")


@pytest.mark.parametrize(
    ("name", "entity_count", "id", "label", "types"),
    [
        ("11-typed-local-ids.csv", 5, "protein:0", None, ["protein"]),
        ("12-neo4j-nodes.csv", 2, "p1", "Ada Example", ["Actor", "Person"]),
        ("13-neptune-nodes.csv", 2, "1", "Northtown", ["town"]),
        ("19-robot-template.csv", 2, "ZZ:2", "oak", []),
        ("34-primekg.csv", 5, "2", "left fin", ["anatomy"]),
        ("38-apoc-export.csv", 3, "0", "Northtown", ["City"]),
    ],
)
def test_case_has_names_and_types(project, name, entity_count, id, label, types):
    assert project.ingest(CASES / name).entities == entity_count
    entity = get_entity(project, id)
    assert (entity["label"], entity["types"]) == (label, types)


def test_cases_have_the_expected_weights_negatives_and_evidence(project):
    names = [
        "18-year-column.tsv",
        "37-annotations.gaf",
        "49-space-separated-scores.txt",
        "55-relation2pubtator3",
    ]
    result = project.ingest(*(CASES / name for name in names))
    assert "column 4 looks like dates" in result.sources[0].warnings[0]
    assert {row[:3]: row[3:5] for row in project.graph().statements.rows()} == {
        ("Aland", "consults", "Bland"): (1, 0),
        ("Bland", "visits", "Cland"): (1, 0),
        ("Aland", "consults", "Cland"): (1, 0),
        ("ExDB:P1", "located_in", "GO:0000001"): (1, 0),
        ("ExDB:P2", "located_in", "GO:0000002"): (0, 1),
        ("1.P1", "associated_with", "1.P2"): (490, 0),
        ("1.P1", "associated_with", "1.P3"): (198, 0),
        ("1.P2", "associated_with", "1.P3"): (900, 0),
        ("1.P4", "associated_with", "1.P3"): (900, 0),
        ("MESH:D001241", "treat", "MESH:D010146"): (2, 0),
        ("MESH:D010146", "associate", "NCBIGene:7157"): (1, 0),
    }
    evidence = project.graph().scan_evidence().collect()
    assert sorted(evidence.filter(relation="treat")["document"]) == ["PMID:1", "PMID:3"]
    assert get_entity(project, "NCBIGene:7157")["types"] == ["Gene"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "phenotype.hpoa",
            "#version: 1\ndatabase_id\tdisease_name\tqualifier\thpo_id\treference\tfrequency\taspect\n"
            "OMIM:1\tA\t\tHP:1\tPMID:1\t1/2\tP\nOMIM:1\tA\tNOT\tHP:2\tPMID:1\t\tP\n"
            "OMIM:1\tA\t\tHP:3\tPMID:1\t0/5\tP\nOMIM:1\tA\t\tHP:4\tPMID:1\t\tI\n",
            "OMIM:1 has_phenotype HP:1; OMIM:1 has_mode_of_inheritance HP:4",
        ),
        (
            "old.gaf",
            "!gaf-version: 2.1\n"
            + "! a comment, with commas\n" * 300
            + "DB\tP1\tS\t\tGO:1\tPMID:1\tIDA\t\tF\t"
            '5" end\t\tprotein\ttaxon:1\t20200101\tDB\n',
            "DB:P1 enables GO:1",
        ),
        (
            "rf2-full.txt",
            "id\teffectiveTime\tactive\tsourceId\tdestinationId\ttypeId\n1\t20020131\t1\t5\t6\t7\n"
            "1\t20100131\t0\t5\t6\t7\n2\t20020131\t1\t5\t8\t7\n",
            "5 7 8",
        ),
        ("network.sif", "TP53 activates CDKN1A BAX\n\nBRCA1\n", "TP53 activates CDKN1A; TP53 activates BAX"),
        ("tabs.sif", "heat shock\tpp\tHSP 70\tHSF1\t\n", "'heat shock' pp 'HSP 70'; 'heat shock' pp HSF1"),
        ("edges.csv", "~id,~from,~to,~label,dist:int\n9,1,2,route,800\n", "1 route 2"),
        ("rels.csv", ":START_ID,role,:END_ID,:TYPE\nkeanu,Neo,tt1,ACTED_IN\n", "keanu ACTED_IN tt1"),
        ("gephi.csv", "Source,Target,Type,Id,Label\na,b,Directed,0,knows\n", "a knows b"),
        (
            "relations",
            "7\tassociate\tGene|1;2\tDisease|MESH:D1\n8\ttreat\tChemical|-\tDisease|MESH:D1\n",
            "NCBIGene:1 associate MESH:D1; NCBIGene:2 associate MESH:D1",
        ),
        ("tree.csv", "id,name,parent_id\n1,animal,0\n2,dog,1.0\n3,pug,2|1\n", "2 is_a 1; 3 is_a 2; 3 is_a 1"),
        ("tree.csv", "code,title,parent\nA,animal,A\nB,dog,animal\n", "B is_a A"),
        (
            "template.tsv",
            "Id\tName\tType\tParents\tPart of\nID\tA rdfs:label\tTYPE\tSC % SPLIT=|\tSC 'part of' some %\n"
            "Z:1\toak tree\towl:Class\t\t\n"
            "Z:2\tacorn\towl:Class\tZ:9|'develops from' some Z:8|Z:6 or Z:7\t'oak tree'\n",
            "Z:2 is_a Z:9; Z:2 develops_from Z:8; Z:2 part_of Z:1",
        ),
    ],
    ids=lambda value: value[:14],
)
def test_published_layout_has_the_expected_facts(write_file, name, content, expected):
    assert read_facts(write_file(name, content)) == parse_triples(expected)


def test_layouts_declare_labels_types_and_symmetry(project, write_file):
    project.ingest(
        write_file("nodes.tsv", "id\tname\tkind\nGene::1\tA1BG\tGene\nGene::2\tA2M\tGene\n"),
        write_file("edges.sif.gz", gzip.compress(b"source\tmetaedge\ttarget\nGene::1\tGiG\tGene::2\n")),
        write_file("lone.sif", "BRCA1\nTP53 pp BAX\n"),
        write_file("drkg.tsv", "Compound::DB1\tDRUGBANK::target::Compound:Gene\tGene::1\n"),
        write_file("gephi.csv", "Source,Target,Type,Label\na,b,Undirected,meets\na,b,Directed,calls\n"),
        write_file(
            "kgtk.tsv", "node1\tlabel\tnode2\nQ1\tlabel\t'oak'@en\nQ1\tlabel\t'Eiche'@de\nQ1\tP31\tQ2\n"
        ),
    )
    entities = {
        id: (label, types) for id, label, types in project.graph().entities["id", "label", "types"].rows()
    }
    assert entities["Gene::1"] == ("A1BG", ["Gene"])
    assert entities["Compound::DB1"] == (None, ["Compound"])
    assert entities["BRCA1"] == (None, [])
    assert entities["Q1"] == ("oak", [])
    assert get_fact_triples(project, "label") == set()
    assert project.graph().relations.filter("symmetric")["id"].to_list() == ["GiG", "meets"]


def test_openke_directory_uses_its_names_and_skips_held_out_files(project, write_file):
    write_file("entity2id.txt", "3\nhot dog\t0\nbun\t1\nsnack\t2\n")
    write_file("relation2id.txt", "2\nhas_part\t0\nkind_of\t1\n")
    train = write_file("train2id.txt", "2\n0 1 0\n0 2 1\n")
    test, _ = (write_file(name, "1\n1 2 1\n") for name in ("test2id.txt", "1-1.txt"))
    project.ingest(train.parent)
    assert get_fact_triples(project) == parse_triples("'hot dog' has_part bun; 'hot dog' kind_of snack")
    assert read_triples(test).row(0)[:3] == ("bun", "kind_of", "snack")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train2id.txt", "3\n0 1 0\n0 2 1\n", "declares 3 rows, but it has 2"),
        ("train2id.txt", "2\n0 1 0\n0 x 1\n", "line 3: expected head, tail, relation"),
        ("a.sif", "TP53 activates BAX\nMDM2 inhibits\n", "line 2: the relation 'inhibits' has no target"),
    ],
)
def test_invalid_line_is_rejected(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_facts(write_file(name, content))
