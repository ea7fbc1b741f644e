"""Helpers that commit small graphs to a store and read its content. A triple is `head relation tail`."""

from kgbf2.graph.schema import DECISIONS, ENTITIES, FACTS, PREDICTIONS, RELATIONS, Tables
from kgbf2.stores.change import Change, Source
from kgbf2.stores.manifest import SourceInfo
from kgbf2.utils.files import generate_unique_name


def _transpose_rows(column_names, rows):
    return {name: [row[index] for row in rows] for index, name in enumerate(column_names.split())}


def build_source(triples, labels=None, **tables):
    """Return a `Source` with `triples` and the entity `labels` by id. `tables` override its tables."""
    triples = sorted({tuple(triple.split()) if isinstance(triple, str) else triple for triple in triples})
    labels = labels or {}
    ids = sorted({entity_id for head, _, tail in triples for entity_id in (head, tail)} | set(labels))
    default_tables = {
        "entities": ENTITIES.from_columns(id=ids, label=[labels.get(id) for id in ids]),
        "relations": RELATIONS.from_columns(id=sorted({relation for _, relation, _ in triples})),
        "facts": FACTS.from_columns(
            **_transpose_rows(
                "head relation tail weight against", [(*triple, 1.0, 0.0) for triple in triples]
            )
        ),
    }
    info = SourceInfo(
        format="test", ingested="2025", entities=len(ids), facts=len(triples), key=generate_unique_name()
    )
    return Source(info, Tables(**default_tables | tables))


def commit_source(project, name, triples, labels=None, **tables):
    return project.store.commit_change(Change(put={name: build_source(triples, labels, **tables)}))


def commit_predictions(project, model, *triples):
    """Replace the predictions of `model` with `triples`, ranked in the given order."""
    rows = [(*triple.split(), 1 / rank, 0.9 / rank, rank, model) for rank, triple in enumerate(triples, 1)]
    frame = PREDICTIONS.from_columns(
        **_transpose_rows("head relation tail score probability rank model", rows)
    ).collect()
    return project.store.commit_change(Change(predictions={model: frame}))


def commit_decision(project, triple, status, time="2025-06-01T00:00:00+00:00", curator="curator"):
    """Append one decision directly to the log, bypassing the journal."""
    row = (*triple.split(), status, curator, time)
    frame = DECISIONS.from_columns(
        **_transpose_rows("head relation tail status curator time", [row])
    ).collect()
    return project.store.commit_change(Change(decisions=frame))


def query_edges(project):
    """Return the relationships that Cypher sees, each as `head TYPE tail`."""
    rows = project.query("MATCH (a)-[r]->(b) RETURN a.id AS head, type(r) AS type, b.id AS tail")
    return sorted(" ".join(map(str, row.values())) for row in rows)


def query_property_graph(project):
    """Return every node and relationship that Cypher sees, with all properties."""
    return (
        project.query("MATCH (n:Entity) RETURN n ORDER BY n.id"),
        project.query("MATCH (a)-[r]->(b) RETURN a.id, r, b.id ORDER BY a.id, b.id, r.relation, r.model"),
    )


def read_stored_tables(project):
    """Return the metadata and tables of every source, the predictions and the decisions."""
    revision = project.store.load_revision()
    sources = {
        (name, table): rows.collect().rows()
        for name, tables in revision.graph.sources.items()
        for table, rows in tables.items()
    }
    return (
        revision.manifest.sources,
        sources,
        revision.collect_predictions().rows(),
        revision.graph.decisions.rows(),
    )
