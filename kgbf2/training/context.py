"""The data, settings, random generators and time budget that the stages of a training run share."""

import hashlib
import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import torch

from kgbf2.errors import UsageError
from kgbf2.evaluation.datasets import extract_facts, load_validation_triples
from kgbf2.evaluation.splits import LabeledTriples
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.graph.type_constraints import encode_entity_types
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import Facts, Learner, Model, Settings, load_family
from kgbf2.models.registry import Card
from kgbf2.models.text_features import SentenceEncoder, TextFeatures
from kgbf2.nn.distributed import ProcessGroup
from kgbf2.reranking.bundle import ModelBundle, resolve_device
from kgbf2.reranking.feature_set import load_feature_provider
from kgbf2.training.options import MentionLoader, TrainOptions
from kgbf2.training.targets import oversample_targets, subsample_context
from kgbf2.utils.caching import cached_property
from kgbf2.utils.files import generate_unique_name

_FULL_BUDGET_THREAD_SECONDS = 240
"""If the time limit times the thread count is below this, the reranker's work is scaled down."""
_LAST_STAGE_DEADLINE = 0.97
"""A fraction of the time limit. The rest is for saving the model."""
_MAX_LATENT_RELATIONS = 100


class TrainingContext:
    """Validates `options` against `graph`, and prepares the inputs of a run. See `train_model`."""

    def __init__(
        self,
        graph: Graph,
        options: TrainOptions,
        encodings_directory: Path,
        start: ModelBundle | None,
        process_group: ProcessGroup,
        load_mentions: MentionLoader | None,
    ) -> None:
        self._load_mentions = load_mentions
        self._start_time = time.monotonic()
        self.graph, self.options, self.process_group = graph, options, process_group
        self._family, self._device = load_family(options.model), resolve_device(options.device)
        for name in options.features:
            load_feature_provider(name)  # An unknown name must fail before training, not after it.
        self.rng = np.random.default_rng(options.seed)
        self.generator = torch.Generator(self._device).manual_seed(options.seed)
        thread_seconds = (options.time_limit or math.inf) * torch.get_num_threads()
        self.reranker_budget = min(1.0, thread_seconds / _FULL_BUDGET_THREAD_SECONDS)
        """The fraction of its usual anchors, queries and steps that the reranker uses."""

        overrides = {**start.card.settings, **options.settings} if start else options.settings
        latent_count = _parse_latent_relation_count(overrides)
        self.metadata = _build_metadata(graph, options, start).with_latent_relations(latent_count)
        facts = subsample_context(self.metadata, extract_facts(graph, self.metadata), self.rng)
        self._facts: Facts | None = facts
        if latent_count and not (
            CO_OCCURRENCE in self.metadata.relations["id"] or MISSING_INDEX in facts.triples[:, 1]
        ):
            raise UsageError(
                f"latent_relations={latent_count} needs unlabeled pairs or text, but the graph has neither. "
                "Ingest pairs or a corpus."
            )

        self.validation_triples: LabeledTriples | None = None
        if options.valid is not None:
            self.metadata, self.validation_triples = load_validation_triples(self.metadata, options.valid)
            if not self.metadata.is_target(self.validation_triples.triples).any():
                names = ", ".join(self.metadata.target_relations)
                raise UsageError(
                    f"--valid has no triple of --relations ({names}). Add some, or omit --valid."
                )
        classify = self.validation_triples is not None and not self.validation_triples.labels.all()
        self.settings = self._family.settings(
            self.metadata, facts, options.preset, overrides, classify=classify
        )

        self._encoder_name = start.card.encoder if start else options.encoder
        if self._encoder_name and Path(self._encoder_name).is_dir():
            self._encoder_name = str(Path(self._encoder_name).resolve())
        self._add_text_features(encodings_directory)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @cached_property
    def mentions(self) -> IndexArray:
        """The mentions of the model's terms in the workspace's corpora: see `FeatureContext.mentions`."""
        if not self._load_mentions or (rows := self._load_mentions(self.graph)) is None:
            return np.empty((0, 4), np.int64)
        rows = rows.with_columns(entity=self.metadata.vocabulary.encode_entities(rows["entity"]))
        is_term = np.append(~self.metadata.entities["text_only"].to_numpy(), False)  # For `MISSING_INDEX`.
        rows = rows.filter(is_term[rows["entity"].to_numpy()]).sort("entity", "document")
        return rows.select(pl.col("entity", "document", "weight", "is_lead").cast(pl.Int64)).to_numpy(
            order="c"
        )

    @cached_property
    def entity_types(self) -> IndexArray:
        return encode_entity_types(self.graph, self.metadata.vocabulary)

    def get_deadline(self, fraction: float) -> float:
        """Return the `time.monotonic` value at which `fraction` of the time limit has elapsed."""
        return self._start_time + fraction * (self.options.time_limit or math.inf)

    def get_stage_deadline(self, fraction: float) -> float:
        """Return the `time.monotonic` value at which `fraction` of the remaining time has elapsed."""
        now = time.monotonic()
        return now + fraction * max(self.get_deadline(_LAST_STAGE_DEADLINE) - now, 0)

    def take_facts(self) -> Facts:
        """Return all facts and drop the reference to them, because they may take gigabytes. Call it once."""
        facts, self._facts = self._facts, None
        assert facts is not None
        return facts

    def build_learner(
        self, facts: Facts, start: Model | None = None, *, distributed: bool = True, **overrides: object
    ) -> Learner:
        """Create a learner for `facts`, initialized from `start`, with `overrides` of the settings.

        Pass `distributed=False` in a stage that runs only on the main process.
        """
        settings = {**self.settings, **overrides}
        # A family that does not support distributed training need not accept `team`.
        keywords = {"team": self.process_group} if distributed and self.process_group.size > 1 else {}
        facts = oversample_targets(self.metadata, facts)
        return self._family.learner(self.metadata, facts, settings, self.generator, start, **keywords)

    def load_model(self, directory: Path) -> Model:
        """Load a model of this run that was saved in `directory`."""
        return self._family.load(directory, self.metadata, self.settings, self._device)

    def build_card(self) -> Card:
        """Return a card for this run's model, with no training results yet."""
        encoder = self.metadata.text_features.encoder if self.metadata.text_features else None
        return Card(
            model=self.options.model,
            key=generate_unique_name(),
            created=datetime.now(UTC).isoformat(),
            sources=sorted(self.graph.sources),
            seed=self.options.seed,
            settings=dict(self.settings),
            encoder=self._encoder_name,
            encoder_digest=encoder.compute_digest() if encoder else None,
            epochs=0,
        )

    def select_scorable_triples(self, triples: IndexArray) -> IndexArray:
        """Return `triples` without text edges and incomplete triples, uncopied if there are none."""
        mask = (triples != MISSING_INDEX).all(1) & ~self.metadata.is_text(triples)
        return triples if mask.all() else triples[mask]

    def compute_fingerprint(self, facts: Facts) -> str:
        """Hash what a learner's saved state depends on: the device type, the vocabulary and `facts`."""
        metadata = self.metadata
        digest = hashlib.sha256(self._device.type.encode())
        for names in (metadata.entities["id"], metadata.vocabulary.relations["id"], self._get_words()):
            digest.update(names.str.join("\n").item().encode())
        for array in (facts.triples, facts.weights, facts.false):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def _add_text_features(self, encodings_directory: Path) -> None:
        name = self._encoder_name
        if self.settings["words"]:
            encoder = SentenceEncoder(name, encodings_directory, self._device) if name else None
            text_features = TextFeatures.from_entities(self.metadata.entities, encoder)
            self.metadata = replace(self.metadata, text_features=text_features)
        elif name:
            raise UsageError(f"--encoder {name} needs the setting words=true, got false. Omit --encoder.")

    def _get_words(self) -> pl.Series:
        text_features = self.metadata.text_features
        return text_features.words["word"] if text_features else pl.Series(dtype=pl.String)


def _build_metadata(graph: Graph, options: TrainOptions, start: ModelBundle | None) -> ModelMetadata:
    """Return the metadata of `graph` with the relations that `options` selects, or that `start` had."""
    metadata = ModelMetadata.from_graph(graph)
    if start:
        previous, ids = start.model.catalogue, set(metadata.relations["id"])
        return metadata.select_relations(
            [id for id in previous.target_relations if id in ids], previous.excluded_relations
        )
    resolve = metadata.lookup.resolve_relation_list
    return metadata.select_relations(resolve(options.relations), resolve(options.exclude_relations))


def _parse_latent_relation_count(settings: Settings) -> int:
    count = str(settings.get("latent_relations", 0))
    if not (count.isdecimal() and int(count) <= _MAX_LATENT_RELATIONS):
        raise UsageError(f"latent_relations must be from 0 to {_MAX_LATENT_RELATIONS}, got {count}.")
    return int(count)
