"""The SemMedDB and SemRep loaders."""

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError

DRUG, SYNDROME, PEOPLE = "UMLS:C0000001", "UMLS:C0000002", "UMLS:C0000003"
ASPIRIN, SJOGREN = ("C0000001", 'The "A", (drug) \\', "phsu", 1), ("C0000002", "Sjögren's", "dsyn", 1)
ROWS = [
    ("11", "TREATS", *ASPIRIN, *SJOGREN),
    ("12_1", "TREATS", *ASPIRIN, *SJOGREN),
    ("13", "NEG_TREATS", *ASPIRIN, *SJOGREN),
    ("14", "NEG_CAUSES", *ASPIRIN, *SJOGREN),
    ("15", "PROCESS_OF", *SJOGREN, "C0000003", "Patients", "humn", 0),
    ("16", "INHIBITS", "C0000004|77", "Kinase|KIN1", "aapp", 1, "5|6", "G5|G6", "gngm", 1),
]
EXPECTED_COUNTS = {
    (DRUG, "TREATS", SYNDROME): (2, 1),
    (DRUG, "CAUSES", SYNDROME): (0, 1),
    (SYNDROME, "PROCESS_OF", PEOPLE): (1, 0),
    ("UMLS:C0000004", "INHIBITS", "NCBIGene:5"): (1, 0),
    ("UMLS:C0000004", "INHIBITS", "NCBIGene:6"): (1, 0),
}
HEADER = "PREDICATION_ID SENTENCE_ID PMID PREDICATE " + " ".join(
    f"{role}_{part}" for role in ("SUBJECT", "OBJECT") for part in ("CUI", "NAME", "SEMTYPE", "NOVELTY")
)


def format_row(row, quote):
    cells = (str(cell).replace("\\", "\\\\").replace(quote, "\\" + quote) for cell in (1, 2, *row))
    return ",".join(quote + cell + quote for cell in cells)


def build_csv(row_suffix=",\\N,\\N,\\N"):
    return "".join(format_row(row, '"') + row_suffix + "\n" for row in ROWS).encode("latin-1")


def build_sql_dump(separator=",", preamble=""):
    tuples = separator.join("(" + format_row(row, "'") + ",NULL,NULL,NULL)" for row in ROWS)
    return (
        f"{preamble}CREATE TABLE `PREDICATION` (\n  `PMID` varchar(20)\n);\n"
        "LOCK TABLES `PREDICATION` WRITE;\n"
        f"INSERT INTO `PREDICATION` VALUES{separator.lstrip(',') or ' '}{tuples};\nUNLOCK TABLES;\n"
        "INSERT INTO `CITATIONS` VALUES ('11','x');\n"
    )


def get_statement_counts(project):
    return {row[:3]: row[3:5] for row in project.graph().statements.rows()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("15-columns.csv", build_csv()),
        ("12-columns.csv", build_csv("")),
        (
            "utf-8.csv",
            build_csv().decode("latin-1").replace("NEG_TREATS", "Neg_Treats").replace('"11"', "11.0"),
        ),
        ("dump.sql", build_sql_dump().encode("latin-1")),
        ("row-a-line.sql", build_sql_dump(",\n", "/*!40101 SET NAMES utf8mb4 */;\n")),
        (
            "header.tsv",
            "".join("\t".join(map(str, r)) + "\n" for r in [HEADER.split(), *((1, 2, *r) for r in ROWS)]),
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_semmeddb_format_produces_the_same_graph(project, write_file, name, content):
    result = project.ingest(write_file(name, content))
    assert (result.sources[0].format, result.sources[0].read) == ("semmeddb", {"predications": 6})
    assert get_statement_counts(project) == EXPECTED_COUNTS
    assert (DRUG, "CAUSES", SYNDROME) not in get_fact_triples(project)
    evidence = project.graph().scan_evidence().filter(head=DRUG).collect()
    assert sorted(evidence["document"]) == ["PMID:11", "PMID:12_1"]
    assert [get_entity(project, id)["label"] for id in (DRUG, SYNDROME, "NCBIGene:6")] == [
        ASPIRIN[1],
        SJOGREN[1],
        "G6",
    ]
    kinase = get_entity(project, "UMLS:C0000004")
    assert (kinase["label"], kinase["types"], kinase["xrefs"]) == ("Kinase", ["aapp"], ["NCBIGene:77"])
    assert result.entities == 6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", build_csv()[:-30]),
        ("a.csv", build_csv()[: build_csv().rindex(b',"gngm"')]),
        ("a.sql", build_sql_dump()[: build_sql_dump().index("G5|G6")]),
        ("a.sql", build_sql_dump()[: build_sql_dump().index("UNLOCK")]),
        ("a.sql", build_sql_dump(",\n")[: build_sql_dump(",\n").index("('1','2','16'")]),
    ],
    ids=range(5),
)
def test_truncated_semmeddb_file_is_rejected(project, write_file, name, content):
    with pytest.raises(InputError, match=r"line \d+.*again"):
        project.ingest(write_file(name, content))


def test_malformed_row_is_skipped_with_warning(project, write_file):
    source = project.ingest(write_file("a.csv", build_csv().replace(b'"C0000003"', b'"Patients"'))).sources[0]
    assert source.skipped == {"predications with a missing or garbled part": 1}
    assert "line 5" in source.warnings[0]


def test_drop_generic_uses_novelty_and_generic_concept_file(project, write_file):
    path = write_file("PREDICATION.csv", build_csv())
    assert project.ingest(path, drop_generic=True).skipped == {"generic predications": 1}
    result = project.ingest(path, write_file("GENERIC_CONCEPT.csv", "1,C0000004,Kinase\n"), drop_generic=True)
    assert [source.source for source in result.sources] == [str(path)]
    assert get_fact_triples(project) == {(DRUG, "TREATS", SYNDROME)}


def test_uncoded_table_uses_weight_and_truth_columns(project, write_file):
    path = write_file(
        "a.csv",
        "subject_name,predicate,object_name,num_instances,label\n"
        "NA,TREATS,a|b,5,y\nNA,NEG_TREATS,a|b,2,y\nNA,CAUSES,12,1,n\nNA,NEG_USES,12,1,n\n",
    )
    project.ingest(path)
    assert get_statement_counts(project) == {("NA", "TREATS", "a|b"): (5, 2), ("NA", "CAUSES", "12"): (0, 1)}
    with pytest.raises(InputError, match="GENERIC_CONCEPT"):
        project.ingest(path, drop_generic=True)


SEMREP_PLAIN = """\
----- Citation 11 -----
11.ti.1 A drug | and a gene.

11.ti.1|relation|C0000001|Drug|orch,phsu|phsu|||TREATS(INFER)|C0000002|Pain|sosy|sosy||
11.ab.2|relation|C0000001|Drug|orch,phsu|phsu|||NEG_INHIBITS|||gngm|gngm|5|G5
"""
SEMREP_FULL = """\
SE|11||ti|1|text|0|9|A drug.
SE|11||ti|1|entity|C0000001|Drug|phsu|||drug|||0|900|2|6
SE|11||ti|1|relation|0|0|C0000001|Drug|orch,phsu|phsu|||x|||0|9|1|2|INFER|TREATS(INFER)||3|4|0|0|C0000002|Pain|sosy|sosy|||y|||0|9|5|6
SE|11||ab|2|relation|0|0|C0000001|Drug|orch,phsu|phsu|||x|||0|9|1|2|VERB|INHIBITS|negation|3|4|0|0|||gngm|gngm|5|G5|y|||0|9|5|6
"""
SEMREP_XML = """\
<SemRepAnnotation><Document id="D11"><Utterance id="D11.U1">
<Entity id="E1" cui="C0000001" name="Drug"/><Entity id="E2" cui="C0000002" name="Pain"/>
<Entity id="E3" entrezID="5" entrezName="G5"/>
<Predication negated="false"><Subject entityID="E1" relSemType="phsu"/><Predicate type="TREATS"/>
<Object entityID="E2" relSemType="sosy"/></Predication>
<Predication negated="true"><Subject entityID="E1" relSemType="phsu"/><Predicate type="INHIBITS"/>
<Object entityID="E3" relSemType="gngm"/></Predication>
</Utterance></Document></SemRepAnnotation>
"""


@pytest.mark.parametrize("content", [SEMREP_PLAIN, SEMREP_FULL, SEMREP_XML], ids=["plain", "full", "xml"])
def test_every_semrep_format_produces_the_same_graph(project, write_file, content):
    project.ingest(write_file("output", content))
    assert get_statement_counts(project) == {
        (DRUG, "TREATS", SYNDROME): (1, 0),
        (DRUG, "INHIBITS", "NCBIGene:5"): (0, 1),
    }
    assert project.graph().entities.select("label", "types").rows() == [
        ("G5", ["gngm"]),
        ("Drug", ["phsu"]),
        ("Pain", ["sosy"]),
    ]
    assert project.graph().scan_evidence().collect()["document"].to_list() == ["PMID:11"]
    with pytest.raises(InputError, match="truncated"):
        project.ingest(write_file("output", content[:-20]))
