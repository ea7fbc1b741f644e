"""A small valid input for every parser: its format, and its files by name. The first file is the main one."""

import json
from pathlib import Path

from formats.test_articles import BIOC_XML, JATS
from ontologies.test_owl import SYNTAXES, TURTLE
from ontologies.test_wordnet import DATABASE, LMF, ONTOLEX
from tables import test_predications as predications
from tables import test_umls as umls
from tables.test_tables import MAPPINGS
from text.test_formats import FILES, PUBTATOR

OBOGRAPH = {
    "id": "x:graph",
    "nodes": [{"id": "X:1", "lbl": "one", "type": "CLASS", "meta": {"synonyms": [{"val": "I"}]}}],
    "edges": [{"sub": "X:1", "pred": "is_a", "obj": "X:2"}, {"sub": "X:1", "pred": "R:1", "obj": "X:3"}],
    "logicalDefinitionAxioms": [{"definedClassId": "X:3", "genusIds": ["X:2"], "restrictions": [None]}],
    "equivalentNodesSets": [{"nodeIds": ["X:4", "X:5"]}],
}
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="w" for="edge" attr.name="weight" attr.type="double"><default>1</default></key>
<key id="s" for="node" attr.name="synonyms" attr.type="string"/>
<key id="o" for="node" attr.name="obsolete" attr.type="boolean"/>
<graph edgedefault="directed"><node id="a"><data key="s">["A"]</data><data key="o">true</data></node>
<node id="b"/><edge source="a" target="b"><data key="w">2</data></edge></graph></graphml>
"""
REIFIED = """
[] a rdf:Statement ; rdf:subject <x:a> ; rdf:predicate <x:NEG_r> ; rdf:object <x:b> .
<x:a> <x:r> <x:b> {| <x:by> "é\\u00e9\\n"@en |} ; <x:list> ( 1 2.5 true ) . <x:g> { <x:a> <x:r> <x:c> }
"""
UMLS = {
    "MRREL.RRF": umls.format_mrrel_row(1, "PAR", 2)
    + umls.format_mrrel_row(2, "CHD", 1, "isa")
    + umls.format_mrrel_row(1, "RO", 2, "treats"),
    "MRCONSO.RRF": umls.format_mrconso_row(1, "Lung") + umls.format_mrconso_row(2, "Organ"),
    "MRSTY.RRF": "C0000001|T023|A1|Body Part|AT1||\n",
    "MRDEF.RRF": "C0000001|A1|AT1||CSP|A bag.|N||\n",
}
CASE_DIRECTORY = Path(__file__).parents[1] / "tables" / "cases"
LAYOUT_CASES = {
    "conceptnet": "01-conceptnet.csv",
    "openke": "03-train2id.txt",
    "neo4j-admin": "04-neo4j-id-spaces.csv",
    "kgtk": "10-kgtk-with-id.tsv",
    "neptune": "13-neptune-nodes.csv",
    "semeval-taxonomy": "15-row-number-taxonomy.taxo",
    "sif": "16-cytoscape-many-targets.sif",
    "robot-template": "19-robot-template.csv",
    "primekg": "34-primekg.csv",
    "rf2": "36-rf2-relationships.txt",
    "gaf": "37-annotations.gaf",
    "apoc": "38-apoc-export.csv",
    "pubtator-relations": "55-relation2pubtator3",
}
_SAMPLES = {
    **{
        format: (format, {name: (CASE_DIRECTORY / name).read_bytes()})
        for format, name in LAYOUT_CASES.items()
    },
    "hetionet": ("hetionet", {"edges.sif": "source\tmetaedge\ttarget\nGene::1\tGiG\tGene::2\n"}),
    "drkg": ("drkg", {"drkg.tsv": "Gene::1\tSTRING::BINDING::Gene:Gene\tGene::2\n"}),
    "gephi": ("gephi", {"a.csv": "Source,Target,Type,Weight\na,b,Directed,2\nb,c,Directed,1\n"}),
    "string": ("string", {"a.txt": "protein1 protein2 combined_score\n9606.P1 9606.P2 900\n"}),
    "omop": (
        "omop",
        {
            "a.csv": "concept_id_1,concept_id_2,relationship_id,valid_start_date,valid_end_date,"
            "invalid_reason\n1,2,Is a,19700101,20991231,\n"
        },
    ),
    "hpoa": (
        "hpoa",
        {
            "a.hpoa": "database_id\tdisease_name\tqualifier\thpo_id\treference\tevidence\tonset\tfrequency\t"
            "sex\tmodifier\taspect\tbiocuration\nOMIM:1\tOne\t\tHP:0000001\tPMID:1\tPCS\t\t\t\t\tP\tHPO:x\n"
        },
    ),
    "jats": ("jats", {"a.nxml": JATS}),
    "bioc": ("bioc", {"a.xml": BIOC_XML}),
    "tsv": ("triples", {"a.tsv": "a\tr\tb\t2\nb\tr\tc\t0.5\nc\ts\ta\t1\n"}),
    "csv": ("triples", {"a.csv": 'A title\nhead,relation,tail,truth\na,r,"b, ""c""",y\n"b\nb",r,c,n\n'}),
    "labels": ("labels", {"a.csv": "id;label;synonyms;types\nX:1;one;I|uno;t\nX:2;two;;\n"}),
    "descriptions": ("descriptions", {"definitions.tsv": "X:1\tThe first.\nX:2\tThe second.\n"}),
    "kgx": (
        "kgx",
        {
            "edges.tsv": "subject\tpredicate\tobject\tnegated\tpublications\n"
            "G:1\tbiolink:treats\tG:2\tFalse\tPMID:1\n",
            "nodes.tsv": "id\tcategory\tname\tsynonym\tdeprecated\nG:1\tbiolink:Gene\tOne\tI|Uno\tTrue\n",
        },
    ),
    "sssom": ("sssom", {"a.sssom.tsv": MAPPINGS}),
    "bf2": ("bf2", {"a.txt": "3 2\n0 1 2\n2 0 1\n", "wordlist": "0 a\n1 b\n2 c\n", "relalist": "0 r\n1 s\n"}),
    "graphml": ("graphml", {"a.graphml": GRAPHML}),
    "apoc-json": (
        "apoc-json",
        {
            "a.json": '{"type":"node","id":"0","labels":["Town"],"properties":{"name":"A"}}\n'
            '{"type":"relationship","label":"R","start":{"id":"0"},"end":{"id":"1"},"properties":{"weight":2}}\n'
        },
    ),
    "kgx-json-lines": (
        "kgx",
        {
            "a.jsonl": '{"id":"G:1","category":["biolink:Gene"],"name":"One"}\n'
            '{"subject":"G:1","predicate":"biolink:treats","object":"G:2","negated":false}\n'
        },
    ),
    "umls": ("umls", UMLS),
    "semantic-network": (
        "semantic-network",
        {"SRSTR": "Plant|isa|Organism|D|\nPlant|affects|Plant|B|\n", "SRDEF": umls.SRDEF},
    ),
    "semmeddb-csv": (
        "semmeddb",
        {"a.csv": predications.build_csv(), "generic.csv": '"1","C0000003","Patients"\n'},
    ),
    "semmeddb-sql": ("semmeddb", {"a.sql": predications.build_sql_dump(",\n")}),
    "semmeddb-table": (
        "semmeddb",
        {"a.tsv": "subject_cui\tpredicate\tobject_cui\tpmid\tcount\nC0000001\tTREATS\tC0000002|7\t11\t2\n"},
    ),
    "semrep-plain": ("semrep", {"a": predications.SEMREP_PLAIN}),
    "semrep-full": ("semrep", {"a": predications.SEMREP_FULL}),
    "semrep-xml": ("semrep", {"a.xml": predications.SEMREP_XML}),
    "obo": ("obo", {"a.obo": SYNTAXES["obo"]}),
    "obographs": ("obographs", {"a.json": json.dumps({"graphs": [OBOGRAPH]}, indent=1)}),
    "functional": ("owl", {"a.ofn": SYNTAXES["functional"]}),
    "owl-xml": ("owl", {"a.owx": SYNTAXES["owl-xml"]}),
    "turtle": ("rdf", {"a.ttl": TURTLE}),
    "trig": ("rdf", {"a.trig": ONTOLEX + REIFIED}),
    "n-triples": (
        "rdf",
        {"a.nt": '<http://x.org/a> <http://x.org/r> <http://x.org/b> .\n_:a <x:r> "\\u00e9"@en .\n'},
    ),
    "rdf-xml": ("rdf", {"a.rdf": SYNTAXES["xml"]}),
    "json-ld": ("rdf", {"a.jsonld": SYNTAXES["json-ld"]}),
    "wordnet": ("wordnet", {name: text for name, text in DATABASE.items() if name != "noun.exc"}),
    "wn-lmf": ("wn-lmf", {"a.xml": LMF}),
    "text": ("text", {"a.txt": "The dog barks at the cat. Dr. Who left!\n\nA café, 犬 and 3.5 cats.\n"}),
    **{name: (name, {"a": text}) for name, (text, _) in FILES.items()},
    "pubtator": ("pubtator", {"a.txt": PUBTATOR}),
}
TABLE_LAYOUTS = {*LAYOUT_CASES, "hetionet", "drkg", "gephi", "string", "omop", "hpoa"}
"""The samples that differ from `tsv` and `csv` only in their columns."""
SAMPLES = {
    sample: (
        format,
        {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()},
    )
    for sample, (format, files) in _SAMPLES.items()
}


def write_files(directory, files):
    """Write the bytes in `files`, by name, into `directory`, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return [directory / name for name in files]
