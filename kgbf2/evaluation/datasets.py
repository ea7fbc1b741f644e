"""Training, validation and test triples, resolved against a model's vocabulary."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from kgbf2.errors import InputError, ModelError
from kgbf2.evaluation.splits import LabeledTriples
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE, UNKNOWN_ENTITY, UNKNOWN_RELATION
from kgbf2.graph.vocabulary import (
    MISSING_INDEX,
    drop_incomplete,
    get_unique_rows,
    isin_rows,
    reduce_duplicate_rows,
)
from kgbf2.models.metadata import ModelMetadata, get_latent_relation_names, to_metadata_rows
from kgbf2.models.protocol import Facts
from kgbf2.reading.input import InputFile
from kgbf2.reading.triples import read_triples


@dataclass(frozen=True)
class TripleFile:
    """User-supplied triples, both as written and resolved to ids."""

    path: Path
    raw_rows: pl.DataFrame
    resolved_ids: pl.DataFrame
    """The ids of `head`, `relation` and `tail`, or null where `resolver` does not know the name."""
    resolver: NameResolver

    @classmethod
    def read(
        cls, source: Path | InputFile | pl.DataFrame | list[tuple[str, str, str]], resolver: NameResolver
    ) -> "TripleFile":
        """Read and resolve `source`. For triples in memory, errors report the row number as the line.

        Raises `InputError` if a relation is empty, or if every row has an unknown name.
        """
        if isinstance(source, Path | InputFile):
            path, rows = Path(source), read_triples(source)
        elif isinstance(source, pl.DataFrame):
            path, rows = Path("the table of triples"), source.with_row_index("line", 1)
        else:
            path = Path("the list of triples")
            rows = pl.DataFrame(source, dict.fromkeys(TRIPLE, pl.String), orient="row")
            rows = rows.with_row_index("line", 1).with_columns(truth=pl.lit(None, pl.Boolean))
        if len(incomplete_rows := rows.filter(pl.col("relation").is_null())):
            raise InputError(path, "the relation is empty", "Fill it in.", incomplete_rows["line"][0])
        resolved_ids = pl.DataFrame(
            {
                "head": resolver.resolve_entities(rows["head"]),
                "relation": resolver.resolve_relations(rows["relation"]),
                "tail": resolver.resolve_entities(rows["tail"]),
            }
        )
        file = cls(path, rows, resolved_ids, resolver)
        if len(rows) and file.is_unseen.all():
            raise file.build_unknown_name_error()
        return file

    @property
    def is_unseen(self) -> pl.Series:
        """A mask of the rows that have an unknown entity or relation."""
        return self.resolved_ids.select(pl.any_horizontal(pl.all().is_null())).to_series()

    @property
    def rows(self) -> pl.DataFrame:
        """`head`, `relation`, `tail` and the nullable `truth`. An unknown name serves as its id."""
        return self.resolved_ids.select(
            pl.col("head").fill_null(normalize_entity_ids(self.raw_rows["head"])),
            pl.col("relation").fill_null(self.raw_rows["relation"]),
            pl.col("tail").fill_null(normalize_entity_ids(self.raw_rows["tail"])),
            self.raw_rows["truth"],
        )

    @property
    def entities(self) -> pl.DataFrame:
        """One row of `ModelMetadata.entities` for each entity in the file."""
        rows = self.rows
        return to_metadata_rows(pl.concat([rows["head"], rows["tail"]]).unique().sort().to_frame("id"))

    def build_unknown_name_error(self, columns: tuple[str, ...] = TRIPLE) -> InputError:
        """Return the error for the first unknown name in `columns`, with its line and suggestions."""
        is_unknown = self.resolved_ids.select(pl.any_horizontal(pl.col(columns).is_null())).to_series()
        row = is_unknown.arg_true()[0]
        column = next(column for column in columns if self.resolved_ids[column][row] is None)
        name = self.raw_rows[column][row]
        if column == "relation":
            error = self.resolver.build_unknown_relation_error(name)
        else:
            error = self.resolver.build_unknown_entity_error(name)
        return error.at(self.path, self.raw_rows["line"][row])


def extract_facts(graph: Graph, metadata: ModelMetadata) -> Facts:
    """Return the unique canonical facts and false triples of `graph`, indexed by `metadata.vocabulary`.

    A weight w becomes log₂(1 + w), so that a frequently repeated fact cannot dominate training.
    """
    vocabulary, statements = metadata.vocabulary, graph.encoded
    triples, margins = statements.to_triples(vocabulary), statements.margins[statements.is_fact]
    placeholders = enumerate((UNKNOWN_ENTITY, UNKNOWN_RELATION, UNKNOWN_ENTITY))
    is_placeholder = np.stack(
        [
            statements.match_id(column, placeholder)[statements.is_fact]
            for column, placeholder in placeholders
        ],
        1,
    )
    # Drop the facts that have an obsolete term or more than one placeholder.
    is_usable = ((triples == MISSING_INDEX) == is_placeholder).all(1) & (is_placeholder.sum(1, np.int8) <= 1)
    has_latent_relations = get_latent_relation_names(1)[0] in vocabulary.relation_to_index
    if vocabulary.relations["text"].all() and not has_latent_relations:
        is_usable &= ~is_placeholder[:, 1]  # There is no relation to impute.
    if not is_usable.any():
        if is_placeholder[:, 1].any():
            raise ModelError(
                "No fact has a relation. Ingest an example of each relation, or use --latent-relations K."
            )
        raise ModelError("The graph has no facts to train on. Add some with: kgbf2 ingest FILE")
    if not is_usable.all():
        triples, margins = triples[is_usable], margins[is_usable]
    triples, margins = reduce_duplicate_rows(vocabulary.canonicalize_triples(triples), margins, np.maximum)
    false_triples = drop_incomplete(statements.to_triples(vocabulary, statements.margins < 0))
    false_triples = get_unique_rows(vocabulary.canonicalize_triples(false_triples))
    return Facts(triples, np.log2(1 + margins), false_triples[~isin_rows(false_triples, triples)])


def load_validation_triples(
    metadata: ModelMetadata, source: Path | InputFile | pl.DataFrame
) -> tuple[ModelMetadata, LabeledTriples]:
    """Return `metadata` extended with the new entities in `source`, and the triples of `source`."""
    file = TripleFile.read(source, metadata.lookup)
    if file.resolved_ids["relation"].has_nulls():
        raise file.build_unknown_name_error(("relation",))
    metadata = metadata.with_entities(metadata.select_new_entities(file.entities))
    labels = file.rows["truth"].fill_null(True).to_numpy()
    return metadata, LabeledTriples(metadata.vocabulary.encode_triples(file.rows), labels)
