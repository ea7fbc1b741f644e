"""The entities and relations of a model. Each model stores its own copy, so it survives graph changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from kgbf2.errors import ModelError, UsageError
from kgbf2.graph.lookup import NameResolver, select_name_columns
from kgbf2.graph.mappings import lend_matched_texts
from kgbf2.graph.merge import Graph
from kgbf2.graph.relations import map_inverses
from kgbf2.graph.schema import ENTITIES, HIERARCHY_RELATIONS, RELATIONS, UNKNOWN_ENTITY, UNKNOWN_RELATION
from kgbf2.graph.vocabulary import BoolArray, IndexArray, Vocabulary
from kgbf2.models.storage import read_table, write_table
from kgbf2.models.text_features import SentenceEncoder, TextFeatures
from kgbf2.utils.caching import cached_property

_SELECTION_TABLE, _SELECTION_COLUMNS = "relation_selection", ("target_relations", "excluded_relations")


@dataclass(frozen=True)
class ModelMetadata:
    """The tables that a model's entity and relation indices refer to, and the entities' text features."""

    entities: pl.DataFrame
    """The columns `id`, `label`, `synonyms` (as strings), `description` and `text_only`."""
    relations: pl.DataFrame
    text_features: TextFeatures | None = None
    target_relations: Sequence[str] = ()
    """The relations that the model is meant to predict. If it is empty, all are."""
    excluded_relations: Sequence[str] = ()
    """The graph's relations that were left out of `relations`."""

    @classmethod
    def from_graph(cls, graph: Graph) -> "ModelMetadata":
        """Select the non-obsolete entities and the used relations of `graph`.

        An entity from a corpus stays `text_only` until it has a fact with a non-text relation. A term
        also gets the text of its accepted exact matches.
        """
        relations = select_used_relations(graph, graph.encoded.get_used_relations())
        linked_ids = graph.encoded.get_entities_with_relations(graph.relations.filter(~pl.col("text"))["id"])
        entities = graph.entities.filter(~pl.col("obsolete"), pl.col("id") != UNKNOWN_ENTITY).with_columns(
            pl.col("text_only") & ~pl.col("id").is_in(linked_ids.implode())
        )
        return cls(to_metadata_rows(lend_matched_texts(graph, entities)), relations)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.entities["id"], self.relations)

    @cached_property
    def lookup(self) -> NameResolver:
        return NameResolver(self.entities, self.relations)

    @cached_property
    def target_indices(self) -> list[int]:
        """The forward index of each of `target_relations`."""
        indices = (self.vocabulary.relation_to_index[id] for id in self.target_relations)
        return sorted({index % len(self.vocabulary.relations) for index in indices})

    @cached_property
    def is_predicted(self) -> BoolArray:
        """[2R]: the directed relations that a reranker is trained for: the targets, or all but text."""
        if not self.target_relations:
            return ~self.vocabulary.get_relation_flags("text")
        return np.tile(np.isin(np.arange(len(self.vocabulary.relations)), self.target_indices), 2)

    def is_text(self, triples: IndexArray) -> BoolArray:
        """Return a mask of the `triples` that have a text relation."""
        return self.vocabulary.get_triple_flags("text", triples)

    def is_target(self, triples: IndexArray) -> BoolArray:
        """Return a mask of the `triples` that have one of `target_relations`, in either direction."""
        if not self.target_relations:
            return np.ones(len(triples), bool)
        return np.append(self.is_predicted, False)[triples[:, 1]]  # MISSING_INDEX gives False.

    def select_relations(self, targets: Sequence[str], excluded: Sequence[str]) -> "ModelMetadata":
        """Return a copy without the relation ids `excluded` and their inverses, and with the `targets`."""
        if not (targets or excluded):
            return self
        inverses = map_inverses(self.relations)
        removed = {*excluded, *(inverses[id] for id in excluded if id in inverses)}
        relations = self.relations.remove(pl.col("id").is_in(list(removed)))
        if conflicts := sorted(removed.intersection(targets)):
            raise UsageError(f"--relations names {conflicts[0]}, which --exclude-relations leaves out.")
        if excluded and relations.is_empty():
            raise UsageError(f"--exclude-relations {','.join(excluded)} leaves no relation to train on.")
        if len(text_ids := relations.filter("text", pl.col("id").is_in(list(targets)))["id"]):
            raise UsageError(f"--relations names {text_ids[0]}, but text relations cannot be held out.")
        return replace(self, relations=relations, target_relations=targets, excluded_relations=excluded)

    def select_new_entities(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Return the first row of `entities` for each id that is not in `self.entities`."""
        return entities.filter(
            ~pl.col("id").is_in(self.entities["id"].implode()), pl.col("id").is_first_distinct()
        )

    def with_entities(self, entities: pl.DataFrame) -> "ModelMetadata":
        """Return a copy with `entities` appended, so that existing indices stay valid."""
        if (features := self.text_features) and features.encoder and features.encodings is not None:
            features.encoder.verify_unchanged(self.entities, features.encodings)
        text_features = self.text_features.with_entities(entities) if self.text_features else None
        return replace(self, entities=pl.concat([self.entities, entities]), text_features=text_features)

    def with_latent_relations(self, count: int) -> "ModelMetadata":
        """Append `count` latent relations. As text relations, they are predicted only on request."""
        latent = RELATIONS.from_columns(id=get_latent_relation_names(count), text=[True] * count).collect()
        if len(conflicts := latent.join(self.relations, "id", "semi")["id"]):
            raise ModelError(
                f"The graph has a relation {conflicts[0]}, a name reserved for latent relations. Rename it."
            )
        return replace(self, relations=pl.concat([self.relations, latent]))

    def save(self, directory: Path) -> None:
        write_table(directory, "entities", self.entities)
        write_table(directory, "relations", self.relations)
        if self.target_relations or self.excluded_relations:
            lists = {name: [list(getattr(self, name))] for name in _SELECTION_COLUMNS}
            write_table(
                directory, _SELECTION_TABLE, pl.DataFrame(lists, dict.fromkeys(lists, pl.List(pl.String)))
            )
        if self.text_features:
            self.text_features.save(directory)

    @classmethod
    def load(cls, directory: Path, *, words: bool, encoder: SentenceEncoder | None) -> "ModelMetadata":
        """Load the tables from `directory` and, if `words` is true, the text features."""
        text_features = TextFeatures.load(directory, encoder) if words else None
        has_selection = (directory / f"{_SELECTION_TABLE}.parquet").exists()
        selection = read_table(directory, _SELECTION_TABLE).row(0, named=True) if has_selection else {}
        return cls(
            read_table(directory, "entities"), read_table(directory, "relations"), text_features, **selection
        )


def select_used_relations(graph: Graph, used_ids: pl.Series) -> pl.DataFrame:
    """Return the `effective_relations` of `graph` in `used_ids`, with both directions of a hierarchy."""
    id, inverse, used = pl.col("id"), pl.col("inverse"), used_ids.implode()
    is_hierarchy = id.is_in(HIERARCHY_RELATIONS) | inverse.is_in(HIERARCHY_RELATIONS)
    is_used = id.is_in(used) | (is_hierarchy & inverse.is_in(used))
    return graph.effective_relations.filter(is_used, id != UNKNOWN_RELATION)


def get_latent_relation_names(count: int) -> list[str]:
    return [f"latent_{index}" for index in range(1, count + 1)]


def to_metadata_rows(entities: pl.DataFrame) -> pl.DataFrame:
    """Convert a table with any subset of the `ENTITIES` columns to rows for `ModelMetadata.entities`."""
    return select_name_columns(ENTITIES.conform_frame(entities.lazy()).collect())
