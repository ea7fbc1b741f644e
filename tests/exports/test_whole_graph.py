"""GraphML, KGX and vectors, read back by kgbf2 and by other libraries."""

import csv
import io

import networkx as nx
import numpy as np
import pytest
from gensim.models import KeyedVectors

from helpers import get_fact_triples
from kgbf2.errors import UsageError

SENTENCE = "The heart of patient Smith lies by the lung."
ENTITY_COLUMNS = ["id", "label", "description", "types", "xrefs", "obsolete"]


def get_triples(graph):
    return set(graph.facts["head", "relation", "tail"].rows())


@pytest.fixture
def mixed_project(body_project, record_changes, write_file):
    """A project with an ontology, a corpus, a networkx graph with special characters, and decisions."""
    body_project.ingest(
        write_file("notes/smith.txt", f"{SENTENCE}\nA valve is no cell.\nEach organ has a structure.\n" * 9)
    )
    graph = nx.MultiDiGraph()
    graph.add_node(
        "007", label='"<a> & b"', description="]]> é", synonyms=["x, y", '["z"]'], types=["t", "u"]
    )
    graph.add_edge("007", "NA", relation="r & s", weight=2.5)
    graph.add_edge("007", "NA", relation="biolink:treats")
    body_project.ingest(graph, source="odd")
    record_changes(["valve part_of heart"], ["valve part_of lung"])
    assert get_fact_triples(body_project, "appears_in_sentence_with")
    return body_project


@pytest.mark.parametrize(("format", "name"), [("graphml", "g.graphml"), ("kgx", "directory")])
def test_graph_round_trips_without_corpus_sentences(mixed_project, load_graph, tmp_path, format, name):
    graph, report = mixed_project.graph(), mixed_project.export(path := tmp_path / name, format=format)
    assert (report.entities, report.facts) == (len(graph.entities), len(graph.facts))
    for reloaded in [
        load_graph(path),
        *([load_graph(nx.read_graphml(path), source="nx")] if path.is_file() else []),
    ]:
        assert get_triples(reloaded) == get_triples(graph)
        assert reloaded.entities[ENTITY_COLUMNS].rows() == graph.entities[ENTITY_COLUMNS].rows()
        assert reloaded.entities.filter(id="007")["synonyms"].equals(
            graph.entities.filter(id="007")["synonyms"]
        )
    text = "".join(file.read_text() for file in ([path] if path.is_file() else path.iterdir()))
    assert "patient Smith" not in text and str(tmp_path) not in text


def test_graphml_represents_any_character(project):
    text = "".join(map(chr, range(160))) + "\ufffe\U0001f600"
    (graph := nx.DiGraph()).add_edge("a\t\n", "b", relation="r", weight=0.25)
    graph.nodes["a\t\n"].update(label=text, description=text, synonyms=["x\x01y"])
    project.ingest(graph, source="odd")
    project.export(file := io.BytesIO(), format="graphml")
    parsed_graph = nx.parse_graphml(file.getvalue())
    assert list(parsed_graph.edges(data="weight")) == [("a\t\n", "b", 0.25)]
    node = parsed_graph.nodes["a\t\n"]
    assert "label" not in node and node["synonyms"] == r'["x\u0001y"]'
    assert node["description"].startswith("␀␁␂␃␄␅␆␇␈\t\n␋␌\r")
    assert node["description"][32:] == text[32:].replace("\ufffe", "\ufffd")


def test_kgx_uses_biolink_terms(mixed_project, tmp_path):
    mixed_project.export(tmp_path / "g.tsv", format="kgx")
    nodes, rows = (
        list(
            csv.DictReader((tmp_path / name).read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
        )
        for name in ("g_nodes.tsv", "g_edges.tsv")
    )
    assert {node["category"] for node in nodes} == {"biolink:NamedThing"}
    predicates = {row["kgbf2_relation"]: row["predicate"].removeprefix("biolink:") for row in rows}
    assert (
        predicates.items()
        >= {"is_a": "subclass_of", "r & s": "related_to", "biolink:treats": "treats"}.items()
    )
    assert [row["subject"] for row in rows if row["agent_type"] == "manual_agent"] == ["BODY:0000006"]
    with pytest.raises(UsageError, match="--output DIRECTORY"):
        mixed_project.export(io.BytesIO(), format="kgx")


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_reads_link_model_vectors(body_project, tmp_path, binary):
    body_project.train(name="small", epochs=1, dim=8, rerank=False)
    report = body_project.export(tmp_path / "vectors", format="word2vec", name="small", binary=binary)
    keyed_vectors, (_, ids, vectors) = (
        KeyedVectors.load_word2vec_format(tmp_path / "vectors", binary=binary),
        body_project.vectors(),
    )
    assert keyed_vectors.index_to_key == ids.to_list() and report.rows == len(ids)
    np.testing.assert_allclose(keyed_vectors.vectors, vectors, atol=1e-5)
