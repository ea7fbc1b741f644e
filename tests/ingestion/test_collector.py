import dataclasses
import inspect
import random
from collections import Counter

from kgbf2.cli.ingest import ingest_files
from kgbf2.graph.combine import combine_entities
from kgbf2.graph.schema import ENTITIES, EVIDENCE, FACTS, RELATIONS, Tables
from kgbf2.ingestion.collector import BatchCollector
from kgbf2.reading.loader import IngestKeywords, IngestOptions


def test_spilled_facts_match_an_in_memory_count(tmp_path, monkeypatch):
    monkeypatch.setattr("kgbf2.ingestion.collector.MAX_ROWS_IN_MEMORY", 500)
    rng = random.Random(0)
    collector = BatchCollector(IngestOptions(prefix="X"), tmp_path / "scratch [1]")
    weights, unweighted, documents = Counter(), set(), set()
    for _ in range(7):
        rows = [
            (rng.choice("abcde"), rng.choice("rs"), rng.choice("defg"), rng.choice([None, 2.0]))
            for _ in range(100)
        ]
        head, relation, tail, weight = map(list, zip(*rows, strict=True))
        triples = {"head": [rng.choice(["", "X:"]) + id for id in head], "relation": relation, "tail": tail}
        document = [str(rng.randrange(3)) for _ in rows]
        collector.add_batch(
            Tables(
                facts=FACTS.from_columns(**triples, weight=weight),
                evidence=EVIDENCE.from_columns(**triples, document=document),
            )
        )
        for (a, r, b, count), document_id in zip(rows, document, strict=True):
            triple = (f"X:{a}", r, f"X:{b}")
            weights[triple] += count or 0
            unweighted |= {triple} if count is None else set()
            documents.add((*triple, document_id))
    tables = collector.build_tables()
    assert any(tmp_path.rglob("*.parquet"))
    assert sorted(row[:4] for row in tables.facts.collect().rows()) == sorted(
        (*triple, count + (triple in unweighted)) for triple, count in weights.items()
    )
    assert sorted(row[:4] for row in tables.evidence.collect().rows()) == sorted(documents)
    assert sorted(tables.entities.collect()["id"]) == [f"X:{id}" for id in "abcdefg"]


def test_ids_in_list_columns_are_normalized(tmp_path):
    iri = "http://purl.obolibrary.org/obo/HP_1"
    collector = BatchCollector(IngestOptions(), tmp_path)
    collector.add_batch(
        Tables(
            entities=ENTITIES.from_columns(id=["a"], replaced_by=[[iri]], types=[[iri, "word"]]),
            relations=RELATIONS.from_columns(id=["r"], domain=[[iri]], range=[["hp:1"]]),
        )
    )
    tables = collector.build_tables()
    assert tables.entities.select("replaced_by", "types").collect().row(0) == (["HP:1"], ["HP:1", "word"])
    assert tables.relations.select("domain", "range").collect().row(0) == (["HP:1"], ["HP:1"])


def test_label_and_description_are_selected_independently_by_rank():
    rows = ENTITIES.from_columns(
        id=["a"] * 4,
        label=[None, "Y", "X", "Y"],
        description=["best", None, "worse", None],
        rank=[0, 5, 9, 9],
    )
    combined = combine_entities(rows).select("label", "description", "rank", "synonyms").collect()
    assert combined.rows() == [("Y", "best", 5, [{"text": "X", "scope": "exact"}])]


def test_api_and_cli_accept_every_ingest_option():
    options = {field.name for field in dataclasses.fields(IngestOptions)}
    assert options == set(IngestKeywords.__annotations__) <= set(inspect.signature(ingest_files).parameters)
