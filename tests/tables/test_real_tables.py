"""The table loaders on published data sets."""

import csv
import gzip
from collections import Counter

import pytest

from helpers import get_entity, get_fact_triples


def read_tsv_rows(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [
            tuple(map(str.strip, row)) for row in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]


def test_benchmark_directory_ingests_only_train_and_labels(project, real_data):
    result = project.ingest(real_data / "kg/wn11")
    assert get_fact_triples(project) == set(read_tsv_rows(real_data / "kg/wn11/train.tsv.gz"))
    labels = project.graph().entities.select("id", "label").rows()
    assert set(labels) == set(read_tsv_rows(real_data / "kg/wn11/labels.tsv.gz"))
    assert "test.tsv.gz, valid.tsv.gz" in next(iter(result.skipped))


def test_semmeddb_counts_match_reference_count(project, real_data):
    path = real_data / "biomed/semmeddb/rsemmed-edges.tsv.gz"
    net_counts = Counter()
    for head, predicate, tail, count in read_tsv_rows(path)[1:]:
        relation = predicate.removeprefix("NEG_")
        net_counts[head, "is_a" if relation == "ISA" else relation, tail] += int(count) * (
            1 if relation == predicate else -1
        )
    project.ingest(path, path.with_name("rsemmed-nodes.tsv"))
    statements = project.graph().statements.select("head", "relation", "tail", "weight", "against").rows()
    assert {row[:3]: row[3] - row[4] for row in statements} == net_counts
    assert get_entity(project, "Infant")["types"] == ["aggp", "humn"]


def test_semrep_formats_produce_the_same_graph(project, real_data):
    graphs = []
    for suffix in ("SDy", "SDFy", "SDXy"):
        result = project.ingest(real_data / f"biomed/semrep/test.ml.{suffix}", source="semrep")
        assert result.sources[0].read == {"predications": 49}
        graphs.append((project.graph().statements.rows(), project.graph().entities.rows()))
    assert graphs[0] == graphs[1] == graphs[2]


@pytest.mark.parametrize("directory", ["rrf-air", "rrf-mesh-nci"])
def test_umls_hierarchy_edges_point_from_child_to_parent(project, real_data, directory):
    path = real_data / "biomed/umls" / directory
    project.ingest(path)
    rows = [line.split("|") for line in (path / "MRREL.RRF").read_text(encoding="utf-8").splitlines()]
    parents = {
        (f"UMLS:{row[0]}", f"UMLS:{row[4]}")
        for row in rows
        if row[3] == "PAR" and row[0] != row[4] and row[14] == "N"
    }
    assert {
        (head, tail) for head, relation, tail in get_fact_triples(project) if relation in ("child_of", "is_a")
    } == parents


def test_mesh_table_mesh_rdf_and_bc5cdr_share_entities(project, real_data):
    mesh = real_data / "biomed/mesh"
    hierarchy = project.ingest(mesh / "mesh2015-broader.tsv.gz", prefix="MESH").sources[0].source
    rdf = project.ingest(mesh / "mesh-samples.nt").sources[0]
    corpus = project.ingest(real_data / "biomed/bc5cdr").sources[0]
    graph = project.graph()
    ids = {name: set(tables.entities.collect()["id"]) for name, tables in graph.sources.items()}
    assert "MESH:D015242" in ids[hierarchy] & ids[rdf.source] & ids[corpus.source]  # Ofloxacin
    assert rdf.entities_joined == len(ids[hierarchy] & ids[rdf.source]) > 20
    assert len(ids[hierarchy] & ids[corpus.source]) > 1_900
    assert not graph.entities["id"].str.contains(r"^D\d{6}$|nlm.nih.gov/mesh/(\d+/)?D\d+$").any()
    assert any(len(sources) > 1 for sources in graph.facts.filter(relation="broader")["sources"])
