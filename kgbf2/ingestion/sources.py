"""Add, replace and remove sources. Each operation is one atomic change to the store."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from kgbf2.errors import InputError, UnknownNameError, UsageError
from kgbf2.graph.combine import combine_relations
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CURATION, TRIPLE, Tables
from kgbf2.graph.source_graph import IS_FACT, SourceGraph
from kgbf2.ingestion.collector import BatchCollector, build_declared_relations
from kgbf2.ingestion.corpora import delete_unreferenced_corpora, relink_corpora
from kgbf2.ingestion.identity import NewSource, identify_sources
from kgbf2.ingestion.origins import (
    PATH_SEPARATOR,
    delete_unreferenced_origins,
    find_source_by_path,
    load_origins,
    resolve_path,
    save_origin,
)
from kgbf2.ingestion.overlap import SourceRequest, assign_files
from kgbf2.reading.loader import Batch, Documents, IngestOptions
from kgbf2.reading.plan import SourcePlan, plan_sources
from kgbf2.results import IngestedSource, IngestResult, SampleFact
from kgbf2.stores.change import Change, Source
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Manifest, SourceInfo
from kgbf2.stores.protocol import GraphStore
from kgbf2.utils.files import generate_unique_name
from kgbf2.utils.progress import show_progress

_SAMPLE_FACT_COUNT = 3


def ingest_sources(
    store: GraphStore, workspace: Workspace, inputs: Sequence[object], options: IngestOptions
) -> IngestResult:
    """Read each of `inputs` as a source, or all as `options.source`, and commit them to `store` together."""
    if not inputs:
        raise UsageError("inputs is empty. Name at least one file or directory to ingest.")
    if options.source in ("", CURATION):
        raise UsageError(f"A source cannot be named {options.source!r}. Choose another name.")
    plans = plan_sources(inputs, options, workspace.path)
    _check_table_options(plans, options)
    requests = assign_files(plans, options, load_origins(store, workspace), workspace.path)
    if options.dry_run:
        with TemporaryDirectory(prefix="kgbf2-") as directory:
            temporary_workspace = Workspace(Path(directory))
            loaded = _load_sources(store, requests, temporary_workspace, options)
            loaded = identify_sources(loaded, store, workspace, temporary_workspace)
            change, summaries = _prepare_change(store, temporary_workspace, loaded)
            return _build_result(store.load_revision().apply_change(change).manifest, summaries, options)
    with _lock_with_rollback(workspace):
        try:
            loaded = _load_sources(store, requests, workspace, options)
            with store.lock_for_writing():
                loaded = identify_sources(loaded, store, workspace, workspace)
                change, summaries = _prepare_change(store, workspace, loaded)
                for item in loaded:
                    save_origin(item.origin, item.source.info, store, workspace)
                return _build_result(store.commit_change(change), summaries, options)
        finally:
            delete_unreferenced_corpora(store, workspace)
            delete_unreferenced_origins(store, workspace)


def find_source_names(store: GraphStore, workspace: Workspace, name: str) -> list[str]:
    """Return the current and then the former names of the source `name`, which may be its path."""
    sources, origins = store.get_stored_manifest().sources, load_origins(store, workspace)
    if name not in sources:
        name = find_source_by_path(Path(name), origins) or name
    if name not in sources:
        raise UnknownNameError.among("source", name, sources)
    return [name, *(origins[name].former_names if name in origins else ())]


def remove_source(store: GraphStore, workspace: Workspace, name: str) -> tuple[str, SourceInfo]:
    """Remove the source `name`, which may be its path. Returns its stored name and its metadata."""
    sources, name = store.get_manifest().sources, find_source_names(store, workspace, name)[0]
    with workspace.lock_for_writing(), store.lock_for_writing():
        change = relink_corpora(store, workspace, store.load_revision().graph, Change(remove=[name]))
        store.commit_change(change)
        delete_unreferenced_corpora(store, workspace)
        delete_unreferenced_origins(store, workspace)
        shutil.rmtree(workspace.audit_directory, ignore_errors=True)
    return name, sources[name]


@contextmanager
def _lock_with_rollback(workspace: Workspace) -> Iterator[None]:
    """Hold the write lock. If this creates `workspace` and the block then raises, delete it again."""
    created_directories = [path for path in (workspace.path, *workspace.path.parents) if not path.exists()]
    is_new = not workspace.exists()
    with workspace.lock_for_writing():
        try:
            yield
        except BaseException:
            # Another writer may have held the lock first. With Neo4j it leaves corpora but no manifest.
            if is_new and not (
                workspace.manifest_path.exists() or any(workspace.corpora_directory.glob("*"))
            ):
                for child in workspace.path.iterdir():
                    shutil.rmtree(child, ignore_errors=True)
                    with suppress(OSError):
                        child.unlink()
                with suppress(OSError):
                    for path in created_directories:
                        path.rmdir()
            raise


def _check_table_options(plans: Sequence[SourcePlan], options: IngestOptions) -> None:
    """Raise `UsageError` if `options` has table options, and no loader of `plans` would apply them."""
    loaders = {loader for plan in plans for loader, _ in (*plan.files.items(), *plan.objects)}
    if options.has_table_options and not any(loader.accepts_table_options for loader in loaders):
        names = " and ".join(sorted(loader.name for loader in loaders))
        raise UsageError(
            f"--columns, --relation, --where and --header do not apply to the format {names}. "
            "Omit them, or read a table with --format triples."
        )


def _load_sources(
    store: GraphStore, requests: Sequence[SourceRequest], workspace: Workspace, options: IngestOptions
) -> list[NewSource]:
    loaded: list[NewSource] = []

    def load_existing_ids() -> pl.Series:
        tables = [
            store.load_revision().graph.scan_entity_rows(),
            *(item.source.tables.entities for item in loaded),
        ]
        return pl.concat(rows.select("id") for rows in tables).collect().to_series()

    for request in requests:
        request.plan.report.load_existing_ids = load_existing_ids
        loaded.append(_load_source(request, workspace))
    _check_unique_names(loaded)
    _check_property_names(loaded, options)
    return loaded


def _prepare_change(
    store: GraphStore, workspace: Workspace, loaded: Sequence[NewSource]
) -> tuple[Change, list[IngestedSource]]:
    """Return the change that adds the `loaded` sources to `store`, and a summary of each."""
    graph = store.load_graph()
    sources = _add_declared_relations(loaded, graph)
    reports = {item.name: item.report for item in loaded}
    removed_names = {name for item in loaded for name in item.replaced_names} - sources.keys()
    change = relink_corpora(store, workspace, graph, Change(put=sources, remove=removed_names), reports)
    return change, list(_summarize_sources(loaded, change, graph))


def _build_result(
    manifest: Manifest, summaries: list[IngestedSource], options: IngestOptions
) -> IngestResult:
    return IngestResult(
        entities=manifest.entities,
        facts=sum(manifest.relations.values()),
        skipped=dict(sum((Counter(summary.skipped) for summary in summaries), Counter())),
        sources=summaries,
        dry_run=options.dry_run,
    )


def _load_source(request: SourceRequest, workspace: Workspace) -> NewSource:
    """Run the loaders of `request`. Their tables are combined, and their documents are stored as a corpus."""
    plan, options = request.plan, request.options
    if plan.objects and not options.source:
        raise UsageError(f"Give the {type(plan.objects[0][1]).__name__} a name: ingest(graph, source=NAME).")
    report = plan.report
    collector = BatchCollector(options, workspace.scratch_directory / generate_unique_name())
    corpus_writer, key = None, generate_unique_name()
    for batch in iter_batches(plan, options):
        if isinstance(batch, Documents):
            from kgbf2.text.corpus import CorpusWriter

            corpus_writer = corpus_writer or CorpusWriter(workspace.corpora_directory / key, options, report)
            corpus_writer.add_documents(batch)
        else:
            collector.add_batch(batch)
    if corpus_writer:
        corpus_writer.finish_corpus()
    tables = collector.build_tables()
    # Valid RDF may contain only blank nodes. That is not an error, and the report counts its triples.
    if not (corpus_writer or report.read["triples"] or any(_count_rows(rows) for _, rows in tables.items())):
        skipped = "; ".join(f"{reason}: {count:,}" for reason, count in report.skipped.items())
        problem = "it holds no entities, facts or text" + (f" (skipped {skipped})" if skipped else "")
        location = ", ".join(map(str, plan.paths)) or str(options.source)
        raise InputError(location, problem, "Check the file, its --format and any filters.")

    if merge_count := _count_rows(tables.merges):
        report.read["pairs to merge"] = merge_count
    info = SourceInfo(
        format="+".join(sorted({loader.name for loader, _ in (*plan.files.items(), *plan.objects)})),
        ingested=datetime.now(UTC).isoformat(timespec="seconds"),
        entities=_count_rows(tables.entities),
        facts=_count_rows(tables.facts.filter(IS_FACT)),
        key=key,
        corpus=key if corpus_writer else None,
        namespaces=report.namespaces,
        language=report.language,
        declares_classes=report.declares_classes,
        has_axioms=_count_rows(tables.axioms) > 0,
    )
    name = options.source or _get_default_name(plan)
    return NewSource(name, Source(info, tables), request, request.build_origin(), collector.first_triples)


def iter_batches(plan: SourcePlan, options: IngestOptions) -> Iterator[Batch]:
    """Run the loaders of `plan`, and yield their batches."""
    for loader, files in plan.files.items():
        description = files[0].path.name if len(files) == 1 else f"{len(files):,} files"
        with show_progress(f"Reading {description}"):
            yield from loader.read(files, options, plan.report)
    for loader, value in plan.objects:
        assert loader.read_object
        yield from loader.read_object(value, options, plan.report)


def _get_default_name(plan: SourcePlan) -> str:
    """Return the name that a file declares, or else the resolved paths."""
    # A directory or an archive may contain several ontologies, so it is never named after one of them.
    if plan.report.declared_name not in (None, "", CURATION) and not plan.is_collection:
        return str(plan.report.declared_name)
    return PATH_SEPARATOR.join(sorted(map(resolve_path, plan.paths)))


def _check_unique_names(loaded: Sequence[NewSource]) -> None:
    for name, count in Counter(item.name for item in loaded).items():
        if count > 1:
            raise UsageError(
                f"Two inputs are both the source {name}, so one would replace the other. "
                "Ingest one of them, or join them with --source NAME."
            )


def _check_property_names(loaded: Sequence[NewSource], options: IngestOptions) -> None:
    """Raise `UnknownNameError` if `options` names a text property that none of the `loaded` sources has."""
    available = sorted({name for item in loaded for name in item.report.property_names})
    for name in (*options.label_properties, *options.synonym_properties, *options.definition_properties):
        if name not in available:
            raise UnknownNameError.among("RDF property or node attribute", name, available)


def _add_declared_relations(loaded: Sequence[NewSource], graph: Graph) -> dict[str, Source]:
    """Return the `loaded` sources by name, each with the relation properties that its options declare.

    A relation that occurs in neither `loaded` nor `graph` is probably a typo, and raises `UnknownNameError`.
    """
    sources = {item.name: item.source for item in loaded}
    all_sources = SourceGraph({**graph.sources, **{name: source.tables for name, source in sources.items()}})
    for item in loaded:
        options, tables = item.request.options, item.source.tables
        if not (options.symmetric or options.transitive or options.inverses):
            continue
        declared, relation_ids = build_declared_relations(options), all_sources.relations["id"].to_list()
        for relation, inverse in declared.select("id", "inverse").iter_rows():
            if relation not in relation_ids and inverse not in relation_ids:
                raise UnknownNameError.among("relation", relation, relation_ids)
        relations = combine_relations(pl.concat([tables.relations, declared.lazy()]))
        sources[item.name] = replace(item.source, tables=replace(tables, relations=relations))
    return sources


def _summarize_sources(loaded: Sequence[NewSource], change: Change, graph: Graph) -> Iterator[IngestedSource]:
    """Yield a summary for each of the `loaded` sources. `graph` is the graph before `change`."""
    loaded_names = {*change.remove, *(item.name for item in loaded)}
    other_entities = [tables.entities for name, tables in graph.sources.items() if name not in loaded_names]
    existing_ids = [entities.select("id") for entities in other_entities]
    all_entities = [*(item.source.tables.entities for item in loaded), *other_entities]
    for item in loaded:
        name, report = item.name, item.report
        info, tables = change.put[name].info, change.put[name].tables
        added_count, removed_count = info.facts, 0
        if item.replaced_names:
            old_keys = _compute_fact_keys(*(graph.sources[old_name] for old_name in item.replaced_names))
            new_keys = _compute_fact_keys(tables)
            unchanged_count = int(new_keys.is_in(old_keys.implode()).sum())
            added_count, removed_count = len(new_keys) - unchanged_count, len(old_keys) - unchanged_count
        joined_count = 0
        if existing_ids:
            joined_count = _count_rows(tables.entities.join(pl.concat(existing_ids), "id", "semi"))
        yield IngestedSource(
            source=name,
            format=info.format,
            entities=info.entities,
            facts=info.facts,
            negatives=_count_rows(tables.facts) - info.facts,
            definitions=_count_rows(tables.entities.drop_nulls("description")),
            synonyms=_count_rows(tables.entities.filter(pl.col("synonyms").list.len() > 0)),
            obsolete=_count_rows(tables.entities.filter("obsolete")),
            entities_joined=joined_count,
            replaced=bool(item.replaced_names),
            replaced_sources=list(item.replaced_names),
            facts_added=added_count,
            facts_removed=removed_count,
            read=dict(report.read),
            skipped=dict(report.skipped),
            columns=report.columns,
            sample_facts=_select_sample_facts(item.first_triples, tables, all_entities),
            warnings=report.warnings,
            warning_count=report.warning_count,
        )
        existing_ids.append(tables.entities.select("id"))


def _select_sample_facts(
    triples: pl.DataFrame, tables: Tables, entities: Sequence[pl.LazyFrame]
) -> list[SampleFact]:
    """Return the first of `triples` that are not negatives in `tables`, with their labels from `entities`."""
    negatives = tables.facts.filter(~IS_FACT).select(TRIPLE)
    facts = triples.lazy().join(negatives, TRIPLE, "anti", maintain_order="left").head(_SAMPLE_FACT_COUNT)
    if not (rows := facts.collect().rows()):
        return []
    is_endpoint = pl.col("id").is_in([id for head, _, tail in rows for id in (head, tail)])
    labeled = pl.concat([frame.filter(is_endpoint).select("id", "label", "rank") for frame in entities])
    labels = dict(labeled.drop_nulls().sort("rank", "label", descending=True).drop("rank").collect().rows())
    return [
        SampleFact(head, relation, tail, labels.get(head, head), labels.get(tail, tail))
        for head, relation, tail in rows
    ]


def _compute_fact_keys(*sources: Tables) -> pl.Series:
    return SourceGraph({str(index): tables for index, tables in enumerate(sources)}).compute_fact_keys()[
        "key"
    ]


def _count_rows(rows: pl.LazyFrame) -> int:
    return int(rows.select(pl.len()).collect(engine="streaming").item())
