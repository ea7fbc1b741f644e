"""A trained model combined with the current graph, which may have changed since training."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from kgbf2.evaluation.datasets import TripleFile
from kgbf2.graph.el_ontology import ElOntology, has_logical_axioms
from kgbf2.graph.el_reasoner import find_entailed_links
from kgbf2.graph.hierarchy import Hierarchy
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.mappings import is_restated_by_match
from kgbf2.graph.merge import Graph
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.schema import TRIPLE
from kgbf2.graph.type_constraints import TypeConstraints, encode_entity_types
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    BoolArray,
    IndexArray,
    Vocabulary,
    drop_incomplete,
    get_unique_rows,
    isin_rows,
)
from kgbf2.models.metadata import ModelMetadata, select_used_relations
from kgbf2.reading.input import InputFile
from kgbf2.reranking.bundle import ModelBundle
from kgbf2.reranking.features.profiles import RelationProfiles
from kgbf2.utils.caching import cached_property

log = logging.getLogger(__name__)


class Predictor:
    """Scores and filters triples. Entities newer than the model are embedded from their text and facts."""

    def __init__(
        self,
        bundle: ModelBundle,
        graph: Graph,
        terms: pl.DataFrame | None = None,
        links: pl.DataFrame | None = None,
    ) -> None:
        """`terms` and `links` are further entities and facts, treated as if they were in `graph`."""
        entities = ModelMetadata.from_graph(graph).entities
        if terms is not None:
            entities = pl.concat([entities, terms])
        self.graph = graph
        self.links = pl.DataFrame(schema=dict.fromkeys(TRIPLE, pl.String)) if links is None else links
        self.bundle = bundle.with_entities(entities, self._encode_facts, reuse=terms is None)
        self.vocabulary, metadata = self.bundle.vocabulary, self.bundle.model.catalogue
        self.is_in_graph: BoolArray = metadata.entities["id"].is_in(entities["id"].implode()).to_numpy()
        """A mask of the model's entities that are still in the graph and are not obsolete."""
        self.is_term: BoolArray = ~metadata.entities["text_only"].to_numpy()
        self.entities = entities.unique("id", keep="first", maintain_order=True)
        self.lookup = NameResolver(self.entities, metadata.relations, lambda: graph.id_mapping.replacements)

    @cached_property
    def reasoner(self) -> Reasoner:
        """The reasoner of the current graph. Its relation indices can differ from the model's."""
        return Reasoner(self._current_vocabulary, self.graph, self._known_triples)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The hierarchy of the current graph and `links`."""
        return Hierarchy.from_graph(self.graph).apply_verdicts(
            self.links.with_columns(status=pl.lit("accepted"))
        )

    @cached_property
    def profiles(self) -> RelationProfiles:
        # A source may state a fact in both directions, which must count once.
        return RelationProfiles(self.vocabulary, get_unique_rows(self._facts))

    @cached_property
    def type_constraints(self) -> TypeConstraints:
        """The head and tail types of each relation, learned from the current graph."""
        return TypeConstraints(self.vocabulary, encode_entity_types(self.graph, self.vocabulary), self._facts)

    @cached_property
    def types(self) -> pl.DataFrame:
        """One row for each pair of an `entity` index and one of its types, `type`."""
        rows = self.graph.entities.select("id", "types").explode("types").drop_nulls()
        types = pl.DataFrame({"entity": self.vocabulary.encode_entities(rows["id"]), "type": rows["types"]})
        return types.filter(pl.col("entity") != MISSING_INDEX)

    def get_entity_index(self, name: str) -> int:
        """Return the index of the entity whose id, label or synonym is `name`."""
        return int(self.vocabulary.encode_entities(pl.Series([self.lookup.resolve_entity(name)]))[0])

    def is_excluded(self, triples: IndexArray, *, unfiltered: bool) -> BoolArray:
        """Return a mask of the known `triples` and, unless `unfiltered`, those that a logical filter removes.

        Each triple must have the direction in which it would be proposed.
        """
        vocabulary = self._current_vocabulary
        triples = np.stack([triples[:, 0], self._current_relations[triples[:, 1]], triples[:, 2]], 1)
        triples = vocabulary.canonicalize_triples(triples)
        is_excluded = isin_rows(triples, self._known_triples) | isin_rows(triples, self._suppressed_triples)
        if not unfiltered:
            is_excluded |= self.reasoner.is_unattested_loop(triples)
            is_excluded |= is_restated_by_match(
                vocabulary,
                self._known_triples,
                triples,
                lambda rows: isin_rows(rows, self._known_triples) | self.reasoner.is_entailed(rows),
            )
            is_excluded[~is_excluded] = self.reasoner.is_entailed_or_inconsistent(triples[~is_excluded])
        return is_excluded

    def is_entailed(self, rows: pl.DataFrame, *, unfiltered: bool) -> BoolArray:
        """Return whether each of `rows`, which has the `TRIPLE` columns, follows from the graph's axioms.

        Unless `unfiltered`, `is_excluded` has already removed the rows that follow from the links alone.
        """
        is_entailed = np.zeros(len(rows), bool)
        if unfiltered:
            is_entailed |= self.reasoner.is_entailed(self._current_vocabulary.encode_triples(rows))
        if len(rows) and self._el_ontology:
            is_entailed |= find_entailed_links(self._el_ontology, rows)
        return is_entailed

    def add_labels(self, rows: pl.DataFrame, columns: Sequence[str] = ("head", "tail")) -> pl.DataFrame:
        """Add a `_label` column to `rows` for each of `columns`. The id stands in for a missing label."""
        used_ids = pl.concat(rows[column].cast(pl.String) for column in columns).implode()
        ids, labels = self.entities.select("id", "label").filter(pl.col("id").is_in(used_ids))
        return rows.with_columns(
            pl.coalesce(pl.col(end).replace_strict(ids, labels, default=None), end).alias(f"{end}_label")
            for end in columns
        )

    def score_indexed_triples(self, triples: IndexArray, *, classify: bool = True) -> pl.DataFrame:
        """Return `score` and `probability` for `triples`. Both are null for a row with `MISSING_INDEX`."""
        is_complete, values = (triples != MISSING_INDEX).all(1), np.full((len(triples), 2), np.nan)
        values[is_complete] = np.stack(self.bundle.score_triples(triples[is_complete], classify=classify), 1)
        return pl.DataFrame(values, ["score", "probability"], orient="row").fill_nan(None)

    def score_triples(self, triples: InputFile | list[tuple[str, str, str]]) -> pl.DataFrame:
        """Return the triples of a file or a list in order, each with its `score` and `probability`."""
        file = TripleFile.read(triples, self.lookup)
        if unknown_count := file.is_unseen.sum():
            log.warning(
                "%s rows name an unknown entity or relation, and get no score. The first: %s",
                f"{unknown_count:,}",
                file.build_unknown_name_error(),
            )
        scores = self.score_indexed_triples(self.vocabulary.encode_triples(file.resolved_ids))
        return file.rows.select(TRIPLE).hstack(scores)

    @cached_property
    def _el_ontology(self) -> ElOntology | None:
        return ElOntology.from_graph(self.graph) if has_logical_axioms(self.graph) else None

    @cached_property
    def _facts(self) -> IndexArray:
        return self._encode_facts(self.vocabulary)

    @cached_property
    def _current_vocabulary(self) -> Vocabulary:
        """The model's entities, with the relations as the graph declares them now.

        A model may have learned two relations as inverses that are no longer, or the reverse.
        """
        model_relations = self.vocabulary.declared_relations
        used_ids = pl.concat([model_relations["id"], self.graph.encoded.get_used_relations()])
        relations = select_used_relations(self.graph, used_ids)
        if relations.equals(model_relations):
            return self.vocabulary
        model_only = model_relations.join(relations, "id", "anti").with_columns(inverse=None)
        return Vocabulary(
            self.vocabulary.entity_ids, pl.concat([relations, model_only], how="vertical_relaxed")
        )

    @cached_property
    def _current_relations(self) -> IndexArray:
        """[2R]: the index in `_current_vocabulary` of each directed relation of the model."""
        return self.vocabulary.map_relations(self._current_vocabulary)

    @cached_property
    def _known_triples(self) -> IndexArray:
        """The canonical facts, indexed by `_current_vocabulary`."""
        vocabulary = self._current_vocabulary
        facts = self._facts if vocabulary is self.vocabulary else self._encode_facts(vocabulary)
        return self.graph.add_inverse_assertions(vocabulary, facts)

    @cached_property
    def _suppressed_triples(self) -> IndexArray:
        """The denied and disputed triples, and the validation facts that the model did not learn."""
        vocabulary, statements = self._current_vocabulary, self.graph.encoded
        withheld = self.bundle.split.filter(~pl.col("learned")).collect(engine="streaming")
        triples = [
            statements.to_triples(vocabulary, ~statements.is_fact),
            vocabulary.encode_triples(withheld),
        ]
        suppressed = self.graph.add_inverse_assertions(vocabulary, drop_incomplete(np.concatenate(triples)))
        return vocabulary.canonicalize_triples(suppressed)

    def _encode_facts(self, vocabulary: Vocabulary) -> IndexArray:
        facts = self.graph.encoded.to_triples(vocabulary)
        if len(self.links):
            facts = np.concatenate([facts, vocabulary.encode_triples(self.links)])
        return vocabulary.canonicalize_triples(drop_incomplete(facts))
