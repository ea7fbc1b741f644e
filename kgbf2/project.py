"""The Python API. Heavy libraries are imported inside the methods that need them, to keep start-up fast."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias, Unpack, cast

import msgspec

from kgbf2.curation.decisions.records import (
    NewTerm,
    RecordedBatch,
    RecordedDecision,
    SheetImportResult,
    Verdict,
)
from kgbf2.curation.editing.records import AppliedChanges, ApplyOptions
from kgbf2.curation.explanation.records import Explanation
from kgbf2.curation.export import build_current_patch, list_ontologies, write_export
from kgbf2.curation.patches.records import Patch
from kgbf2.errors import ModelError, UsageError
from kgbf2.experiments.model_spec import parse_model_specs
from kgbf2.experiments.results import DEFAULT_MODELS, DEFAULT_TIME_LIMIT, Backtest, Comparison
from kgbf2.inference import dispatch
from kgbf2.inference.cache import ModelCache
from kgbf2.inference.plot_types import PlotOptions, PlotResult
from kgbf2.models.metrics import ClassificationMetrics, RankingMetrics
from kgbf2.models.registry import Card, ModelRegistry
from kgbf2.reading.loader import IngestKeywords, IngestOptions
from kgbf2.results import ExportResult, IngestResult, ProjectStatus, RemoveModelResult, RemoveSourceResult
from kgbf2.stores.connect import open_store, require_neo4j_store
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Attachment
from kgbf2.stores.outputs import OutputGuard
from kgbf2.stores.protocol import AttachResult, CopyResult, VectorIndexResult
from kgbf2.stores.query_limits import DEFAULT_MEMORY_LIMIT_GIB, DEFAULT_TIMEOUT_SECONDS, QueryLimits
from kgbf2.training.options import CHECKPOINT_SECONDS, TrainOptions
from kgbf2.training.runs import ModelWriter, run_link_training
from kgbf2.word_vectors.config import WORD_MODELS
from kgbf2.word_vectors.metrics import WordMetrics
from kgbf2.word_vectors.runs import import_word_model, run_word_training

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from numpy.typing import NDArray

    from kgbf2.curation.audit.auditor import Auditor
    from kgbf2.curation.decisions.changes import PendingChanges
    from kgbf2.curation.decisions.session import DecisionSession
    from kgbf2.curation.explanation.explainer import Explainer
    from kgbf2.curation.review.session import ReviewSession
    from kgbf2.graph.merge import Graph
    from kgbf2.reading.input import InputFile
    from kgbf2.word_vectors.vectors import WordVectors

FilePath = str | PathLike[str]
TableSource: TypeAlias = "FilePath | pl.DataFrame | pl.LazyFrame | pd.DataFrame | pa.Table"
TripleSource: TypeAlias = "TableSource | Iterable[tuple[str, str, str]]"


class Project:
    """One graph, with its corpora, models, predictions and decisions. Create it with `kgbf2.open`.

    Entities are identified by id or by label. `name` selects a model, and defaults to the newest one with the
    required capability. `curator` is a name or an ORCID, and defaults to `KGBF2_CURATOR` or the login name.
    A table is a path or a data frame. `encoding` applies to all text files of the call.
    """

    def __init__(self, workspace: FilePath, *, neo4j: str | None = None, database: str | None = None) -> None:
        limit_openmp_spinning()
        self.workspace = Workspace(Path(workspace))
        self.store = open_store(self.workspace, neo4j, database)
        self.registry = ModelRegistry(self.workspace.models_directory)
        self.cache = ModelCache(self.store, self.registry, self.workspace.encodings_directory)
        self._writer = ModelWriter(self.store, self.workspace, self.registry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the cached graph and model, and close the store."""
        self.cache.clear()
        self.store.close()

    # The graph

    def ingest(self, *inputs: object, **options: Unpack[IngestKeywords]) -> IngestResult:
        """Add or replace sources. `inputs` are paths, data frames, or rdflib and networkx graphs."""
        from kgbf2.ingestion.sources import ingest_sources

        return ingest_sources(self.store, self.workspace, inputs, IngestOptions(**options))

    def remove(self, source: FilePath) -> RemoveSourceResult:
        """Remove `source`, given as its name or as the path that was ingested."""
        from kgbf2.ingestion.sources import find_source_names, remove_source

        cards, names = self.models(), find_source_names(self.store, self.workspace, str(source))
        name, info = remove_source(self.store, self.workspace, names[0])
        affected_models = [card.name for card in cards if set(names) & set(card.sources)]
        return RemoveSourceResult(source=name, facts=info.facts, models=affected_models)

    def status(self) -> ProjectStatus:
        """Return the counts of entities, types, facts and predictions, from the store's manifest."""
        manifest = self.store.get_manifest()
        types = manifest.types
        if types is None and manifest.sources:
            from kgbf2.stores.revision import count_entity_types

            types = count_entity_types(self.store.load_revision().graph)
        return ProjectStatus(
            entities=manifest.entities,
            facts=sum(manifest.relations.values()),
            relations=manifest.relations,
            types=types or {},
            sources=manifest.sources,
            models=self.registry.list_names(),
            predictions={model: info.count for model, info in manifest.predictions.items()},
            prediction_labels=self._writer.find_prediction_labels(manifest.predictions),
        )

    def graph(self) -> Graph:
        """Return the current graph, with `entities`, `relations`, `facts` and more as Polars tables."""
        return self.cache.load_graph()

    def query(
        self,
        cypher: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        memory_limit: float = DEFAULT_MEMORY_LIMIT_GIB,
    ) -> list[dict[str, Any]]:
        """Run the read-only query `cypher` with `parameters`, and return its rows.

        It fails after `timeout` seconds, or on the workspace if it needs more than `memory_limit` GiB.
        """
        return self.store.run_query(cypher, parameters or {}, QueryLimits(timeout, memory_limit))

    def sentences(self, first: str, second: str) -> pl.DataFrame:
        """Return sentences of this workspace's corpora in which entities `first` and `second` co-occur."""
        from kgbf2.graph.lookup import NameResolver
        from kgbf2.ingestion.corpora import find_sentences

        resolver = NameResolver.from_graph(self.graph())
        return find_sentences(
            self.store, self.workspace, resolver.resolve_entity(first), resolver.resolve_entity(second)
        )

    # Neo4j

    def copy(self, target: str, *, database: str | None = None, replace: bool = False) -> CopyResult:
        """Copy the graph, predictions and decisions to `target`: a server URI, or `local`."""
        from kgbf2.stores.copy import copy_store

        return copy_store(self.store, self.workspace, target, database, replace=replace)

    def attach(
        self,
        *,
        labels: Sequence[str] = (),
        types: Sequence[str] = (),
        id_property: str | None = None,
        label_property: str | None = None,
        query: str | None = None,
    ) -> AttachResult:
        """Use an external graph in the Neo4j server as a source. `remove("attached")` detaches it."""
        from kgbf2.ingestion.corpora import relink_corpora

        attachment = Attachment(
            labels=tuple(labels),
            types=tuple(types),
            id_property=id_property,
            label_property=label_property,
            query=query,
        )
        store = require_neo4j_store(self.store, "attach")
        with self.workspace.lock_for_writing(), store.lock_for_writing():
            change, result = store.prepare_attachment(attachment)
            store.commit_change(relink_corpora(store, self.workspace, store.load_revision().graph, change))
        return result

    def write_vectors(self, name: str | None = None, *, force: bool = False) -> VectorIndexResult:
        """Store a model's embeddings on the nodes in Neo4j, with an index for similarity search.

        `force` replaces those of another workspace's model with the same name, instead of adding a suffix.
        """
        return require_neo4j_store(self.store, "write-vectors").write_vectors(
            *self.vectors(name), force=force
        )

    def remove_vectors(self, name: str, *, force: bool = False) -> VectorIndexResult:
        """Delete the embeddings of the model `name` from Neo4j, with `force` even another workspace's."""
        return require_neo4j_store(self.store, "write-vectors").remove_vectors(name, force=force)

    # Models

    def train(
        self,
        model: str = "bf2",
        *,
        name: str | None = None,
        preset: str | None = None,
        valid: TableSource | None = None,
        relations: Sequence[str] = (),
        exclude_relations: Sequence[str] = (),
        start_from: str | None = None,
        encoder: str | None = None,
        features: Sequence[str] = (),
        history: FilePath | Sequence[FilePath] = (),
        time_limit: float | None = None,
        resume: bool = False,
        checkpoint_every: float = CHECKPOINT_SECONDS,
        seed: int = 0,
        device: str = "auto",
        encoding: str | None = None,
        **settings: object,
    ) -> Card:
        """Train and save a model. `settings`, such as `epochs` or `dim`, override the graph's defaults.

        `relations` are the ones to predict and to validate on. `exclude_relations` are not trained on.
        `features` names additional reranker feature providers, registered under `kgbf2.features`.
        `history` names earlier releases of the ontology, from whose edits the reranker also learns.
        On Ctrl-C, the best model so far is saved and `KeyboardInterrupt` is raised. `resume` continues.
        """
        self.registry.choose_name(name, model)  # Rejects an invalid name before any slow work.
        options = TrainOptions(
            model=model.lower(),
            preset=preset,
            valid=_open_optional_table(valid, encoding),
            relations=_to_name_tuple(relations),
            exclude_relations=_to_name_tuple(exclude_relations),
            start_from=start_from,
            encoder=encoder,
            features=tuple(features),
            history=tuple(map(Path, [history] if isinstance(history, str | PathLike) else history)),
            time_limit=time_limit,
            resume=resume,
            seed=seed,
            device=device,
            settings=_drop_none_values(settings),
        )
        if options.model in WORD_MODELS:
            from kgbf2.ingestion.corpora import get_local_corpora

            corpus_paths = get_local_corpora(self.store.get_manifest().sources, self.workspace)
            return run_word_training(self._writer, name, options, corpus_paths, self.graph)
        from kgbf2.ingestion.corpora import load_mentions
        from kgbf2.ingestion.releases import read_release_facts

        return run_link_training(
            self._writer,
            name,
            options,
            checkpoint_every=checkpoint_every,
            encodings_directory=self.cache.encodings_directory,
            load_graph=self.graph,
            load_mentions=partial(load_mentions, self.store, self.workspace),
            load_model=self.cache.load_model,
            read_release=read_release_facts,
        )

    def models(self) -> list[Card]:
        """Return the cards of all models, oldest first."""
        return self.registry.list_cards()

    def remove_model(self, name: str, *, force: bool = False) -> RemoveModelResult:
        """Delete the model `name`, its predictions and its checkpoint. Decisions on them remain.

        `force` allows deleting the predictions that another workspace's model stored in the server.
        """
        return self._writer.remove_model(name, force=force)

    def evaluate(
        self,
        test: TableSource | None = None,
        *,
        name: str | None = None,
        rerank: bool = True,
        device: str = "auto",
        encoding: str | None = None,
    ) -> RankingMetrics | ClassificationMetrics | WordMetrics:
        """Return a model's metrics on the file `test`, or on the facts that training held out."""
        return dispatch.evaluate_saved_model(
            self.cache, name, device, _open_optional_table(test, encoding), rerank=rerank
        )

    def compare(
        self,
        models: str | Iterable[str] = DEFAULT_MODELS,
        *,
        valid: TableSource | None = None,
        test: TableSource | None = None,
        time_limit: float = DEFAULT_TIME_LIMIT,
        report: FilePath | None = None,
        overwrite: bool = False,
        seed: int = 0,
        device: str = "auto",
        encoding: str | None = None,
        **settings: object,
    ) -> Comparison:
        """Train `models` on one split for up to `time_limit` seconds each, and evaluate them. None is saved.

        `settings` apply to all models, and a specification such as `bf2:dim=100` overrides them for one.
        The HTML `report` defaults to `comparison.html` in the workspace. `overwrite` is as in `export`.
        """
        model_specs = parse_model_specs(models, _drop_none_values(settings))
        if not self.store.get_manifest().relations:
            raise ModelError("The graph has no facts to compare models on. Add some with: kgbf2 ingest FILE")
        from kgbf2.experiments.compare import compare_models
        from kgbf2.experiments.report import render_report
        from kgbf2.ingestion.corpora import load_mentions

        if report is None:
            self.workspace.create()
        graph, report_path = self.graph(), Path(report or self.workspace.path / "comparison.html")
        if report_path.is_dir() or report_path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"--report must be one HTML file, got {report_path}. End its name in .html.")
        # The default report is the workspace's own file, also if it predates the records of outputs.
        overwrite |= report is None and not OutputGuard(self.workspace).has_record(report_path)
        # Opened first, so that an invalid path fails before training.
        with OutputGuard(self.workspace, overwrite).open_file(report_path) as file:
            comparison = compare_models(
                graph,
                model_specs,
                mentions=load_mentions(self.store, self.workspace, graph),
                valid=_open_optional_table(valid, encoding),
                test=_open_optional_table(test, encoding),
                time_limit=time_limit,
                seed=seed,
                device=device,
                encodings=self.cache.encodings_directory,
            )
            file.write(render_report(comparison, graph.relations).encode())
        return msgspec.structs.replace(comparison, report=str(report_path))

    @staticmethod
    def backtest(
        old: FilePath,
        new: FilePath,
        *,
        model: str = "bf2",
        encoder: str | None = None,
        time_limit: float | None = None,
        seed: int = 0,
        device: str = "auto",
        reading: IngestKeywords | None = None,
        **settings: object,
    ) -> Backtest:
        """Train on the `old` release, and rank the links that the `new` release added.

        It runs in a temporary workspace. `reading` holds keyword arguments of `ingest`.
        """
        limit_openmp_spinning()
        from kgbf2.experiments.backtest import run_backtest

        options = TrainOptions(
            model=model.lower(),
            encoder=encoder,
            time_limit=time_limit,
            seed=seed,
            device=device,
            settings=_drop_none_values(settings),
        )
        return run_backtest(Path(old), Path(new), IngestOptions(**reading or {}), options)

    # Predictions

    def score(
        self,
        triples: TripleSource,
        *,
        name: str | None = None,
        device: str = "auto",
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """Return `head`, `relation`, `tail`, `score` and `probability` for each of `triples`, in order."""
        return self.cache.load_predictor(name, device).score_triples(_open_triples(triples, encoding))

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        relations: Sequence[str] = (),
        exclude_relations: Sequence[str] = (),
        queries: TableSource | None = None,
        top: int = 10,
        limit: int | None = None,
        head_type: str | None = None,
        tail_type: str | None = None,
        branch: str | None = None,
        candidates: TableSource | None = None,
        include_text: bool = False,
        unfiltered: bool = False,
        search: str = "auto",
        write: bool = False,
        name: str | None = None,
        device: str = "auto",
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """Return the `top` new links per query. Without `head`, `tail` or `queries`, query every entity.

        `write` stores them as PREDICTED edges, replacing this model's earlier answers to the same queries.
        The verdicts on the stored predictions refit the probabilities. A mapping relation, such as
        `skos:exactMatch`, is predicted by `align`.
        """
        from kgbf2.inference.prediction import PredictionRequest, predict_links
        from kgbf2.inference.recalibration import fit_model_recalibration
        from kgbf2.nn.distributed import ProcessGroup

        request = PredictionRequest(
            head=head,
            relation=relation,
            tail=tail,
            relations=_to_name_tuple(relations),
            exclude_relations=_to_name_tuple(exclude_relations),
            queries=_open_optional_table(queries, encoding),
            top=top,
            limit=limit,
            head_type=head_type,
            tail_type=tail_type,
            branch=branch,
            candidates=_open_optional_table(candidates, encoding),
            include_text=include_text,
            unfiltered=unfiltered,
            search=search,
        )
        if request.asks_for_mappings:
            from kgbf2.alignment.commands import predict_mappings

            if (rows := predict_mappings(self.store, self.graph(), request, write=write)) is not None:
                return rows
        # The reranker has no features for words or text relations.
        predictor = self.cache.load_predictor(name, device, rerank=not include_text)
        name = predictor.bundle.card.name
        recalibration = fit_model_recalibration(
            predictor.graph.resolution, name, partial(self._load_model_predictions, name)
        )
        result = predict_links(predictor, request, recalibration=recalibration)
        if write and ProcessGroup.from_environment().is_main_process:
            self._writer.save_predictions(predictor.bundle.card, result.merge_into)
        return result.rows

    def align(
        self,
        source: str,
        target: str,
        *,
        top: int | None = None,
        relations: Sequence[str] = (),
        many: bool = False,
        encoder: str | None = None,
        write: bool = False,
        device: str = "auto",
    ) -> pl.DataFrame:
        """Return new mappings from the terms of `source` to those of `target`: source names or id prefixes.

        It needs no model and no known mappings. By default the rows are a consistent alignment, and with
        `top` they are that many ranked candidates per term. `relations` selects among `skos:exactMatch`,
        `skos:broadMatch` and `skos:narrowMatch`. `many` lets a term have several exact matches.
        `write` puts the rows in the review queue.
        """
        from kgbf2.alignment.commands import run_alignment

        return run_alignment(
            self.store,
            self.workspace,
            self.cache,
            str(source),
            str(target),
            top=top,
            relations=_to_name_tuple(relations),
            many=many,
            encoder=encoder,
            write=write,
            device=device,
        )

    def place(
        self,
        terms: TableSource,
        *,
        relation: str | None = None,
        top: int = 10,
        links: TableSource | None = None,
        children: bool = False,
        positions: bool = False,
        name: str | None = None,
        device: str = "auto",
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """Predict links for new `terms` (id, label, description), from their text and any known `links`.

        With `children`, the new terms are the tails. With `positions`, each row has a parent and a child.
        """
        from kgbf2.inference.placement import place_terms

        bundle = self.cache.load_model(name, device)
        return place_terms(
            bundle,
            self.graph(),
            _open_table(terms, encoding),
            _open_optional_table(links, encoding),
            relation,
            top,
            children=children,
            positions=positions,
        )

    def place_term(
        self,
        label: str,
        description: str | None = None,
        *,
        relation: str | None = None,
        top: int = 10,
        children: bool = False,
        positions: bool = False,
        name: str | None = None,
    ) -> pl.DataFrame:
        """Predict links for one term that has no id yet. The rows are those of `place`, plus `model`."""
        import polars as pl

        from kgbf2.inference.placement import place_term

        bundle = self.cache.load_model(name, "cpu")
        rows = place_term(
            bundle, self.graph(), label, description, relation, top, children=children, positions=positions
        )
        return rows.with_columns(model=pl.lit(bundle.card.name))

    def discover(
        self,
        *,
        top: int = 1000,
        kind: str | None = None,
        min_words: int = 1,
        branch: str | None = None,
        write: bool = False,
        name: str | None = None,
    ) -> pl.DataFrame:
        """Return the `top` phrases that the corpora use and the graph lacks, of `kind` `term` or `synonym`.

        `branch` looks for phrases like the terms below it. `write` puts them in the review queue.
        """
        from kgbf2.curation.discovery.discover import discover_phrases

        return discover_phrases(
            self.store,
            self.workspace,
            self.cache,
            top=top,
            kind=kind,
            min_words=min_words,
            branch=branch,
            name=name,
            write=write,
        )

    # Model inspection

    def similar(
        self,
        term: str,
        *,
        top: int = 10,
        syntagmatic: bool = False,
        documents: bool = False,
        include_text: bool = False,
        name: str | None = None,
        device: str = "auto",
    ) -> pl.DataFrame:
        """Return the `top` substitutes for `term` or, if `syntagmatic`, the terms that co-occur with it.

        A link model returns `entity`, `label`, `similarity` and `rank`. A word model returns words or,
        with `documents`, documents.
        """
        return dispatch.find_similar(
            self.cache,
            name,
            device,
            term,
            top,
            syntagmatic=syntagmatic,
            documents=documents,
            include_text=include_text,
        )

    def typical_pairs(
        self, relation: str | None = None, *, top: int = 10, name: str | None = None, device: str = "auto"
    ) -> pl.DataFrame:
        """Return the `top` most typical pairs of `relation`: by default of each latent one, or else all."""
        from kgbf2.inference.inspection import find_typical_pairs

        return find_typical_pairs(self.cache.load_predictor(name, device, rerank=False), relation, top)

    def likelihood(
        self,
        triples: TripleSource,
        *,
        exact: bool = False,
        seed: int = 0,
        name: str | None = None,
        device: str = "auto",
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """Return each triple's `joint` Boltzmann probability, and that of each element given the other two.

        On a large graph the partition function is estimated, and its error reported, unless `exact` is set.
        """
        distribution = dispatch.load_distribution(self.cache, name, device, seed, exact=exact)
        return distribution.compute_likelihood(_open_triples(triples, encoding))

    def sample(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        count: int = 10,
        include_text: bool = False,
        exact: bool = False,
        seed: int = 0,
        name: str | None = None,
        device: str = "auto",
    ) -> pl.DataFrame:
        """Sample `count` triples from the model, conditioned on any given `head`, `relation` or `tail`."""
        distribution = dispatch.load_distribution(self.cache, name, device, seed, exact=exact)
        return distribution.sample_triples(head, relation, tail, count, include_text=include_text)

    def plot(
        self,
        output: FilePath,
        *,
        colour_by: str | None = None,
        branch: str | None = None,
        labels: int = 50,
        mark: Sequence[str] = (),
        include_text: bool = False,
        seed: int = 0,
        name: str | None = None,
        overwrite: bool = False,
    ) -> PlotResult:
        """Plot a 2D projection of the embeddings as PNG, SVG or PDF, colored by `type` or by `branch`.

        `overwrite` is as in `export`.
        """
        marked_terms = [mark] if isinstance(mark, str) else mark
        options = PlotOptions(colour_by=colour_by, branch=branch, labels=labels, mark=marked_terms, seed=seed)
        guard = OutputGuard(self.workspace, overwrite)
        return dispatch.plot_model(self.cache, name, guard, Path(output), options, include_text=include_text)

    def vectors(self, name: str | None = None) -> tuple[str, pl.Series, NDArray[np.float32]]:
        """Return the model's name, its entity ids, and their embeddings of shape (entity_count, dim)."""
        return dispatch.load_entity_vectors(self.cache, name)

    # Word models

    def word_vectors(self, name: str | None = None) -> WordVectors:
        """Return a word model's tokens and documents, with their vectors."""
        return dispatch.load_word_search(self.cache, name).vectors

    def similar_words(self, term: str, *, top: int = 10, name: str | None = None) -> pl.DataFrame:
        """Return `word`, `entity`, `similarity` and `rank` of the `top` tokens nearest to `term`."""
        return dispatch.load_word_search(self.cache, name).find_similar_words(term, top)

    def similar_documents(self, term: str, *, top: int = 10, name: str | None = None) -> pl.DataFrame:
        """Return `document`, `source`, `similarity` and `rank` for a document id, word or entity `term`."""
        return dispatch.load_word_search(self.cache, name, "documents").find_similar_documents(term, top)

    def analogy(self, a: str, b: str, c: str, *, top: int = 10, name: str | None = None) -> pl.DataFrame:
        """Solve "`a` is to `b` as `c` is to what?". The rows are those of `similar_words`."""
        return dispatch.load_word_search(self.cache, name).solve_analogy(a, b, c, top)

    def import_vectors(
        self,
        path: FilePath,
        *,
        name: str | None = None,
        limit: int | None = None,
        encoding: str | None = None,
    ) -> Card:
        """Save a word2vec, GloVe or fastText `.vec` file, or its first `limit` vectors, as a word model."""
        return import_word_model(self._writer, name, Path(path), limit, encoding)

    # Evidence and audit

    def explain(
        self, head: str, relation: str, tail: str, *, scores: bool = True, via: Sequence[str] = ()
    ) -> Explanation:
        """Return the evidence for and against a link. If `scores` is false, no model is loaded."""
        return self._build_explainer().explain(head, relation, tail, scores=scores, via=via)

    def explainer(self) -> Explainer:
        """Return an explainer for many links. It takes seconds to prepare, then milliseconds per link."""
        explainer = self._build_explainer()
        explainer.prepare()
        return explainer

    def audit(
        self, kinds: Iterable[str] | None = None, *, top: int = 100, device: str = "auto"
    ) -> pl.DataFrame:
        """Return up to `top` audit findings of each of `kinds`, the most suspect first.

        The kinds are `duplicate`, `cycle`, `disjoint`, `redundant` and `implausible`, which trains models.
        """
        return self._build_auditor().get_findings(kinds, top, device)

    def audit_is_ready(self) -> bool:
        """Return whether the implausible facts are cached, so that `audit` has nothing to train."""
        return self._build_auditor().is_ready()

    # Decisions

    def desk(self) -> DecisionSession:
        """Open a session that reads the graph once for many decisions. Use it as a context manager."""
        from kgbf2.curation.decisions.session import DecisionSession

        return DecisionSession(self.store, self.workspace)

    def review(self, *, curator: str | None = None) -> ReviewSession:
        """Open the session behind the review page, a context manager. `web.server.serving` serves it."""
        from kgbf2.curation.review.session import ReviewSession

        return ReviewSession(self, curator)

    def decide(
        self,
        head: str,
        relation: str,
        tail: str,
        verdict: str,
        *,
        to_relation: str | None = None,
        to_tail: str | None = None,
        curator: str | None = None,
        comment: str | None = None,
        overrule: bool = False,
    ) -> RecordedDecision:
        """Record `accept`, `reject`, `unsure` or `remove`. Rejecting an asserted link removes it.

        `move` accepts the link, and removes the links to the parents that it makes redundant.
        With `to_relation` or `to_tail`, the modified link is accepted instead of this one, and is returned.
        """
        from kgbf2.curation.decisions.session import record_verdict

        with self.desk() as session:
            decision = Verdict(head, relation, tail, verdict, comment=comment)
            return record_verdict(session, decision, to_relation, to_tail, curator, overrule=overrule)

    def record(
        self,
        verdicts: Iterable[Verdict],
        terms: Iterable[NewTerm] = (),
        *,
        curator: str | None = None,
        overrule: bool = False,
    ) -> RecordedBatch:
        """Record `verdicts` and new `terms` as one atomic batch."""
        with self.desk() as session:
            return session.record(verdicts, terms, curator=curator, overrule=overrule)

    def add_term(
        self,
        label: str,
        definition: str | None = None,
        *,
        parents: Sequence[str] = (),
        children: Sequence[str] = (),
        synonyms: Sequence[str] = (),
        relation: str | None = None,
        id: str | None = None,
        homonym: bool = False,
        curator: str | None = None,
        comment: str | None = None,
    ) -> RecordedBatch:
        """Add a term below `parents` and move `children` below it. `relation` defaults to the hierarchy."""
        from kgbf2.curation.decisions.parents import build_child_links, build_parent_links
        from kgbf2.curation.decisions.records import NewTerm, make_provisional_id
        from kgbf2.curation.decisions.term_edits import build_synonym_verdicts

        term = NewTerm(label, definition, id, comment=comment, homonym=homonym)
        with self.desk() as session:
            links = build_parent_links(session.graph, term, parents, relation)
            links += build_child_links(session.graph, term, children, relation)
            links += build_synonym_verdicts(make_provisional_id(label), _to_name_tuple(synonyms))
            return session.record(links, [term], curator=curator)

    def edit_term(
        self,
        term: str,
        *,
        label: str | None = None,
        definition: str | None = None,
        synonyms: Sequence[str] | None = None,
        homonym: bool = False,
        curator: str | None = None,
        comment: str | None = None,
    ) -> RecordedBatch:
        """Replace the `label`, `definition` or exact `synonyms` of a new term. None leaves one unchanged."""
        from kgbf2.curation.decisions.records import TermEdit

        texts = None if synonyms is None else list(_to_name_tuple(synonyms))
        with self.desk() as session:
            return session.edit_term(
                TermEdit(term, label, definition, texts, comment, homonym), curator=curator
            )

    def withdraw_term(
        self, term: str, *, curator: str | None = None, overrule: bool = False
    ) -> RecordedBatch:
        """Retract a new term and its links. `overrule` is required if other curators decided on them."""
        with self.desk() as session:
            return session.withdraw_term(term, curator=curator, overrule=overrule)

    def undo(self, batch: str | None = None, *, curator: str | None = None) -> RecordedBatch:
        """Undo `batch`, or the latest batch of `curator`."""
        with self.desk() as session:
            return session.undo(batch, curator=curator)

    def redo(self, batch: str | None = None, *, curator: str | None = None) -> RecordedBatch:
        """Restore the undone `batch`, or the batch that `curator` undid last."""
        with self.desk() as session:
            return session.redo(batch, curator=curator)

    def read_sheet(
        self,
        path: FilePath,
        *,
        curator: str | None = None,
        encoding: str | None = None,
        overrule: bool = False,
    ) -> SheetImportResult:
        """Record the verdicts of the spreadsheet `path` as one batch."""
        from kgbf2.curation.decisions.sheet import read_sheet

        with self.desk() as session:
            return read_sheet(session, Path(path), curator, encoding, overrule=overrule)

    def decisions(
        self,
        *,
        status: str | None = None,
        curator: str | None = None,
        attention: bool = False,
        log: bool = False,
    ) -> pl.DataFrame:
        """Return the active decisions, or the whole `log`. `attention` selects disputed and flagged ones."""
        from kgbf2.curation.decisions.listing import list_decisions
        from kgbf2.stores.proposals import ProposalStore

        proposals = ProposalStore(self.workspace, self.store.get_stored_manifest()).load_proposals()
        return list_decisions(self.graph(), proposals, status, curator, attention=attention, log=log)

    def changes(self, source: str | None = None) -> PendingChanges:
        """Return the additions, removals and new terms that all sources, or `source`, still lack."""
        from kgbf2.curation.decisions.changes import compute_changes

        return compute_changes(self.graph(), source)

    # Exports

    def export(
        self,
        output: FilePath | BinaryIO,
        *,
        format: str | None = None,
        weights: bool = False,
        ontology: str | None = None,
        ids: str | None = None,
        force: bool = False,
        unreviewed: bool = False,
        name: str | None = None,
        binary: bool = False,
        overwrite: bool = False,
    ) -> ExportResult:
        """Write the graph, a `patch` or a model's vectors to `output`. A file is replaced atomically.

        `format` defaults to the one that the file's suffix implies, or tsv. A patch that fails its
        consistency check is written only with `force`. A file that this workspace did not write, or that was
        changed since, is replaced only with `overwrite`. `unreviewed` adds the pending mappings to sssom
        and oaei.
        """
        return write_export(
            self.store,
            self.cache,
            OutputGuard(self.workspace, overwrite),
            output,
            format,
            weights=weights,
            ontology=ontology,
            ids=ids,
            force=force,
            unreviewed=unreviewed,
            name=name,
            binary=binary,
        )

    def patch(self, format: str = "kgcl", *, ontology: str | None = None, ids: str | None = None) -> Patch:
        """Return the accepted changes that an ontology lacks, with omitted changes and consistency problems.

        `ontology` is one of `ontologies()`. `ids` is a range for new terms, such as "SO:0009000-SO:0009999".
        """
        return build_current_patch(self.store, self.cache, format, ontology=ontology, ids=ids)

    def apply(
        self,
        file: FilePath,
        *,
        output: FilePath | None = None,
        dry_run: bool = False,
        ids: str | None = None,
        provenance: bool = True,
        reapply: bool = False,
        force: bool = False,
        overwrite: bool = False,
    ) -> AppliedChanges:
        """Write the accepted changes into the ontology or table `file`, and ingest it again.

        With `output`, the result goes there and the workspace keeps its source. `dry_run` only returns the
        diff. `ids` is a range for new terms, which otherwise continue the file's ids. `reapply` includes the
        changes that the file had and has lost again. `force` and `overwrite` are as for `export`.
        """
        from kgbf2.curation.editing.workflow import apply_changes

        options = ApplyOptions(
            output=None if output is None else Path(output),
            dry_run=dry_run,
            ids=ids,
            provenance=provenance,
            reapply=reapply,
            force=force,
        )
        return apply_changes(self.store, OutputGuard(self.workspace, overwrite), Path(file), options)

    def ontologies(self) -> list[str]:
        """Return the prefix or namespace of each ontology in the graph."""
        return list_ontologies(self.store, self.cache)

    def _load_model_predictions(self, name: str) -> pl.DataFrame:
        revision = self.store.load_revision()
        labels = self._writer.find_prediction_labels(revision.manifest.predictions)
        return revision.collect_predictions().filter(model=labels.get(name, ""))

    def _build_auditor(self) -> Auditor:
        from kgbf2.curation.audit.auditor import Auditor

        return Auditor(dataclasses.replace(self.store.load_revision(), graph=self.graph()), self.workspace)

    def _build_explainer(self) -> Explainer:
        from kgbf2.curation.explanation.explainer import Explainer
        from kgbf2.curation.explanation.literature import LiteratureIndex
        from kgbf2.curation.explanation.scoring import LinkScorer
        from kgbf2.ingestion.corpora import get_local_corpora

        revision = self.store.load_revision()
        graph, predictions = self.graph(), revision.collect_predictions()
        labels = self._writer.find_prediction_labels(revision.manifest.predictions)
        scorers = [
            LinkScorer(
                card,
                partial(self.cache.load_model, card.name, "cpu"),
                graph,
                predictions.filter(model=labels.get(card.name, "")),
            )
            for card in self.models()
            if "links" in card.capabilities
        ]
        corpora = get_local_corpora(revision.manifest.sources, self.workspace)
        return Explainer(graph, LiteratureIndex(graph, self.workspace, corpora), scorers)


def limit_openmp_spinning() -> None:
    """Set `GOMP_SPINCOUNT` unless the user has. It takes effect only if torch is not yet imported.

    With the default, torch's threads busy-wait so long that a second busy program slows training thirtyfold.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def _to_name_tuple(names: Sequence[str] | None) -> tuple[str, ...]:
    """Convert `names` to a tuple. A string is one name, and None is what the CLI passes for none."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def _open_table(source: TableSource, encoding: str | None) -> InputFile:
    from kgbf2.reading.containers import open_input

    return open_input(source, encoding)


def _open_optional_table(source: TableSource | None, encoding: str | None) -> InputFile | None:
    return None if source is None else _open_table(source, encoding)


def _open_triples(triples: TripleSource, encoding: str | None) -> InputFile | list[tuple[str, str, str]]:
    from kgbf2.reading.frames import is_data_frame

    if isinstance(triples, str | PathLike) or is_data_frame(triples):
        return _open_table(cast(TableSource, triples), encoding)
    return list(cast(Iterable[tuple[str, str, str]], triples))


def _drop_none_values(settings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value is not None}
