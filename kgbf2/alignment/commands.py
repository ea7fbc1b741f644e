"""`align`, and `predict` for a mapping relation: from names of vocabularies to returned and stored rows."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import polars as pl

from kgbf2.alignment.selection import AlignmentOptions, align_terms
from kgbf2.alignment.vocabularies import BACKGROUND, AlignmentTask, TermSet, VocabularyIndex
from kgbf2.curation.patches.justifications import ALIGNMENT_MODELS
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.lookup import NameResolver, add_mapping_relations, select_name_columns
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import (
    CITED_LABEL_RANK,
    ENTITIES,
    MAPPING_RELATIONS,
    PREDICTIONS,
    SAME_AS,
    TRIPLE,
    Tables,
)
from kgbf2.inference.cache import ModelCache
from kgbf2.inference.prediction import PredictionRequest
from kgbf2.inference.recalibration import IS_EVIDENCE
from kgbf2.ingestion.origins import load_origins
from kgbf2.models.text_features import SentenceEncoder
from kgbf2.reading.triples import read_columns
from kgbf2.reranking.bundle import resolve_device
from kgbf2.stores.change import Change, Source
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import SourceInfo
from kgbf2.stores.ownership import ModelIdentity
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import generate_unique_name

log = logging.getLogger(__name__)

PROPERTY_SOURCE = "aligned properties"
"""The source that makes each property of a stored mapping an entity, so that it can be reviewed."""
_HEAD, _TAIL = pl.col("head"), pl.col("tail")


def run_alignment(
    store: GraphStore,
    workspace: Workspace,
    cache: ModelCache,
    source: str,
    target: str,
    *,
    top: int | None,
    relations: Sequence[str],
    many: bool,
    encoder: str | None,
    write: bool,
    device: str,
) -> pl.DataFrame:
    """Align the vocabularies `source` and `target`. The parameters are those of `Project.align`."""
    if top is not None and top < 1:
        raise UsageError(f"--top must be 1 or more, got {top}.")
    relations = [_resolve_mapping_relation(name) for names in relations for name in names.split(",")]
    graph = cache.load_graph()
    index = VocabularyIndex(graph, store.get_manifest().sources)
    origins = load_origins(store, workspace)
    vocabularies = [index.find_vocabulary(name, origins) for name in (source, target)]
    task = AlignmentTask.from_vocabularies(graph, *vocabularies)
    options = AlignmentOptions(
        top=top,
        relations=relations or MAPPING_RELATIONS,
        one_to_one=not many,
        encoder=SentenceEncoder(encoder, cache.encodings_directory, resolve_device(device))
        if encoder
        else None,
    )
    rows = align_terms(task, options)
    if rows.is_empty():
        log.info("Found no new mapping between %s and %s.", source, target)
    if write:
        _store_mappings(
            store, graph, rows, _is_between_sides(task) & pl.col("relation").is_in(list(options.relations))
        )
    return rows


def predict_mappings(
    store: GraphStore, graph: Graph, request: PredictionRequest, *, write: bool
) -> pl.DataFrame | None:
    """Answer a `request` for mapping relations by aligning the vocabularies of `graph`.

    A bulk request gets the alignments, and one with a head or a tail gets its candidates without conflicts.
    The result is None, and a model must answer, for any other request and for a graph with one vocabulary.
    """
    vocabularies = VocabularyIndex(graph, store.get_manifest().sources).list_vocabularies()
    if len(vocabularies) < 2:
        return None
    resolver = NameResolver(select_name_columns(graph.entities), add_mapping_relations(graph.relations))
    relations = resolver.resolve_relation_list([request.relation] if request.relation else request.relations)
    anchor_name, is_tail_query = request.head or request.tail, request.tail is not None
    pairs = list(combinations(vocabularies, 2))
    if anchor_name is not None:
        anchor = resolver.resolve_entity(anchor_name)
        own = next(
            (vocabulary for vocabulary in vocabularies if anchor in vocabulary.ids),
            TermSet(anchor, pl.Series([anchor])),
        )
        pairs = [(own, other) for other in vocabularies if other is not own]
    inverses = dict(zip(MAPPING_RELATIONS, (SAME_AS, *MAPPING_RELATIONS[:0:-1]), strict=True))
    options = AlignmentOptions(
        top=None if request.is_bulk else request.top,
        relations=[inverses[relation] for relation in relations] if is_tail_query else relations,
    )
    tasks = [AlignmentTask.from_vocabularies(graph, *pair) for pair in pairs]
    rows = pl.concat(align_terms(task, options) for task in tasks).filter(pl.col("conflict").is_null())
    is_replaced = pl.col("relation").is_in(relations)
    if anchor_name is not None:
        rows = rows.filter(head=anchor)
        is_replaced &= (_TAIL if is_tail_query else _HEAD) == anchor
    if is_tail_query:
        rows = rows.with_columns(
            pl.col("relation").replace(inverses),
            head=_TAIL,
            tail=_HEAD,
            head_label="tail_label",
            tail_label="head_label",
        )
    is_allowed = _build_request_filter(graph, resolver, request)
    rows = rows.filter(is_allowed).sort("probability", descending=True, maintain_order=True)
    rows = rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("tail" if is_tail_query else "head"))
    rows = rows.filter(pl.col("rank") <= request.top).head(request.limit or len(rows))
    if write:
        _store_mappings(store, graph, rows, is_replaced & is_allowed)
    no_parents = pl.lit(None, pl.String)
    return rows.drop("justification", "conflict").with_columns(replaces=no_parents, replaces_label=no_parents)


def _resolve_mapping_relation(name: str) -> str:
    """Return the relation that `name` is or abbreviates, such as `exact`."""
    key = name.strip().lower().removeprefix("skos:").removesuffix("match")
    for relation in MAPPING_RELATIONS:
        if relation == f"skos:{key}Match":
            return relation
    raise UnknownNameError.among("mapping relation", name, MAPPING_RELATIONS)


def _build_request_filter(graph: Graph, resolver: NameResolver, request: PredictionRequest) -> pl.Expr:
    """Return whether a row satisfies the types, the branch and the candidates of `request`."""
    conditions, answer = [pl.lit(True)], _TAIL if request.tail is None else _HEAD
    types = graph.entities.select("id", "types").explode("types").drop_nulls()
    for end, entity_type in ((_HEAD, request.head_type), (_TAIL, request.tail_type)):
        if entity_type:
            if (
                members := types.filter(pl.col("types").str.to_lowercase() == entity_type.lower())
            ).is_empty():
                raise UnknownNameError.among("type", entity_type, types["types"].unique().sort())
            conditions.append(end.is_in(members["id"].implode()))
    if request.branch is not None:
        vocabulary = graph.vocabulary
        root = vocabulary.encode_entities(pl.Series([resolver.resolve_entity(request.branch)]))
        mask = Reasoner(vocabulary, graph, graph.encoded.to_triples(vocabulary)).get_descendant_mask(root)
        ids = vocabulary.entity_ids.gather(np.flatnonzero(mask)).implode()
        # The direction of a bulk alignment is arbitrary.
        conditions.append(_HEAD.is_in(ids) | _TAIL.is_in(ids) if request.is_bulk else answer.is_in(ids))
    if request.candidates:
        names = read_columns(request.candidates, ["id"], required=1)["id"]
        conditions.append(answer.is_in(resolver.resolve_entities(names).drop_nulls().implode()))
    return pl.all_horizontal(conditions)


def _is_between_sides(task: AlignmentTask) -> pl.Expr:
    """Return whether a row joins a source and a target term of `task`, in either direction."""
    terms = task.terms.remove(side=BACKGROUND)
    head_side, tail_side = (
        end.replace_strict(terms["id"], terms["side"], default=None) for end in (_HEAD, _TAIL)
    )
    return (head_side != tail_side).fill_null(False)


def _store_mappings(store: GraphStore, graph: Graph, rows: pl.DataFrame, is_replaced: pl.Expr) -> None:
    """Store `rows` as predictions, instead of the undecided ones that satisfy `is_replaced`."""
    with store.lock_for_writing():
        revision = store.load_revision()
        entries = revision.manifest.predictions
        labels = {
            name: ModelIdentity(name, key=name, format_version=2).choose_label(entries)
            for name in ALIGNMENT_MODELS.values()
        }
        stored = revision.collect_predictions().filter(pl.col("model").is_in(list(labels.values())))
        stored = stored.join(rows, TRIPLE, "anti", maintain_order="left")
        reversed_pairs = rows.select(head="tail", tail="head").to_struct().implode()
        is_replaced |= pl.struct("head", "tail").is_in(reversed_pairs)
        is_decided = graph.resolution.add_status(stored).select(IS_EVIDENCE).to_series()
        model = pl.col("justification").replace(ALIGNMENT_MODELS).replace(labels)
        new_rows = rows.with_columns(model=model).select(PREDICTIONS.schema.names())
        merged = pl.concat([stored.filter(is_decided | ~is_replaced), new_rows])
        store.commit_change(
            Change(
                put=_build_property_source(revision.graph, rows),
                predictions={label: merged.filter(model=label) for label in labels.values()},
                model_keys={label: name for name, label in labels.items()},
            )
        )


def _build_property_source(graph: Graph, rows: pl.DataFrame) -> dict[str, Source]:
    """Return `PROPERTY_SOURCE` with the properties in `rows` added, or nothing if all are entities."""
    ends = pl.concat(rows.select(id=end, label=f"{end}_label") for end in ("head", "tail")).unique("id")
    ends = ends.join(graph.relations, "id", "semi")
    if len(ends):
        ends = ends.join(graph.entities, "id", "anti")
    if ends.is_empty():
        return {}
    # As text-only nodes, they are never predicted or placed.
    new_entities = ENTITIES.conform_frame(
        ends.lazy().with_columns(types=pl.lit(["rdf:Property"]), rank=CITED_LABEL_RANK, text_only=True)
    )
    entities = (
        pl.concat([graph.sources.get(PROPERTY_SOURCE, Tables()).entities, new_entities]).sort("id").collect()
    )
    time = datetime.now(UTC).isoformat(timespec="seconds")
    info = SourceInfo(
        format="align", ingested=time, entities=len(entities), facts=0, key=generate_unique_name()
    )
    return {PROPERTY_SOURCE: Source(info, Tables(entities=entities.lazy()))}
