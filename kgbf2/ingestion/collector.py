"""Combine a loader's batches into the tables of one source, spilling to disk if they are large."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from kgbf2.graph.combine import combine_entities, combine_facts, combine_relations
from kgbf2.graph.curies import normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.schema import ENTITIES, RELATIONS, SOURCE_TABLES, TRIPLE, UNKNOWN_RELATION, Tables
from kgbf2.reading.loader import IngestOptions

MAX_ROWS_IN_MEMORY = 3_000_000
"""Buffered facts and evidence are spilled to disk whenever they exceed this number of rows."""
_PARTITION_COUNT = 32
_SAMPLE_CANDIDATE_COUNT = 100

_ENTITY_ID_COLUMNS = {
    "entities": ("id", "replaced_by"),
    "relations": ("domain", "range"),
    "facts": ("head", "tail"),
    "disjoint": ("first", "second"),
    "merges": ("id", "into"),
    "evidence": ("head", "tail"),
    "axioms": ("subject", "object"),
}
_RELATION_ID_COLUMNS = {
    "relations": ("id", "inverse"),
    "facts": ("relation",),
    "evidence": ("relation",),
    "axioms": ("relations",),
}

_FramesByName = dict[str, pl.DataFrame]


class _ExternalAggregator:
    """Applies `aggregate` to more rows than fit in memory.

    Rows are hash-partitioned into files in `directory`, so that all rows of a triple are in one partition.
    """

    def __init__(self, directory: Path, aggregate: Callable[[pl.LazyFrame], pl.LazyFrame]) -> None:
        self._directory = directory
        self._aggregate = aggregate
        self._partition_paths: dict[int, list[Path]] = {}

    def spill_rows(self, rows: pl.DataFrame) -> None:
        """Append `rows` to the partitions on disk."""
        self._directory.mkdir(parents=True, exist_ok=True)
        rows = rows.with_columns(partition=pl.struct("head", "tail").hash() % _PARTITION_COUNT)
        for (partition,), shard in rows.partition_by("partition", as_dict=True, include_key=False).items():
            paths = self._partition_paths.setdefault(partition, [])
            paths.append(self._directory / f"{partition}-{len(paths)}.parquet")
            shard.write_parquet(paths[-1], compression="lz4", statistics=False)

    def aggregate_rows(self, remaining_rows: pl.DataFrame) -> pl.LazyFrame:
        """Aggregate the spilled rows and `remaining_rows`, with one partition in memory at a time."""
        if not self._partition_paths:
            return self._aggregate(remaining_rows.lazy()).collect().lazy()
        self.spill_rows(remaining_rows)
        output_paths = [self._directory / f"{partition}.parquet" for partition in self._partition_paths]
        for output_path, paths in zip(output_paths, self._partition_paths.values(), strict=True):
            aggregated = self._aggregate(pl.scan_parquet(paths, glob=False))
            aggregated.collect().write_parquet(output_path, compression="lz4")
            for path in paths:
                path.unlink()
        return pl.scan_parquet(output_paths, glob=False)


class BatchCollector:
    """Accumulates batches of any number and size. Memory grows with the entities, but not with the facts."""

    def __init__(self, options: IngestOptions, scratch_directory: Path) -> None:
        self._prefix = options.prefix
        self._buffers = _create_buffers(*SOURCE_TABLES)
        self.first_triples = pl.DataFrame(schema=dict.fromkeys(TRIPLE, pl.String))
        """The first supported triples in input order, with normalized ids. Complete after `build_tables`."""
        self._aggregators = {
            "facts": _ExternalAggregator(scratch_directory / "facts", combine_facts),
            "evidence": _ExternalAggregator(scratch_directory / "evidence", pl.LazyFrame.unique),
        }

    def add_batch(self, batch: Tables) -> None:
        """Buffer the rows of `batch`, and spill facts and evidence if they exceed `MAX_ROWS_IN_MEMORY`."""
        for name, rows in batch.items():
            if len(frame := rows.collect()):
                self._buffers[name].append(SOURCE_TABLES[name].conform_frame(frame.lazy()).collect())
        if (
            sum(len(frame) for name in self._aggregators for frame in self._buffers[name])
            > MAX_ROWS_IN_MEMORY
        ):
            for name, frame in self._drain_buffers(*self._aggregators).items():
                self._aggregators[name].spill_rows(frame)

    def build_tables(self) -> Tables:
        """Return tables with one row per entity, relation and triple. Every id in a fact gets a row."""
        frames = self._drain_buffers(*SOURCE_TABLES)
        tables = Tables(
            facts=self._aggregators["facts"].aggregate_rows(frames["facts"]),
            disjoint=frames["disjoint"].unique().lazy(),
            merges=frames["merges"].unique().lazy(),
            evidence=self._aggregators["evidence"].aggregate_rows(frames["evidence"]),
            axioms=frames["axioms"].lazy(),
        )
        return _add_entities_and_relations(tables, frames["entities"], frames["relations"], self._prefix)

    def _drain_buffers(self, *table_names: str) -> _FramesByName:
        """Empty the buffers of `table_names`, and return their rows with normalized ids."""
        frames = {name: pl.concat(self._buffers[name]) for name in table_names}
        self._buffers |= _create_buffers(*table_names)
        frames["facts"] = frames["facts"].with_columns(pl.col("relation").fill_null(UNKNOWN_RELATION))
        frames = _normalize_columns(
            frames, _ENTITY_ID_COLUMNS, partial(normalize_entity_ids, prefix=self._prefix)
        )
        frames = _normalize_columns(frames, _RELATION_ID_COLUMNS, normalize_relation_ids)
        if self.first_triples.is_empty():
            supported = frames["facts"].lazy().filter(pl.col("against").fill_null(0) == 0).select(TRIPLE)
            self.first_triples = supported.head(_SAMPLE_CANDIDATE_COUNT).unique(maintain_order=True).collect()
        return frames


def build_declared_relations(options: IngestOptions) -> pl.DataFrame:
    """Return `RELATIONS` rows for `options.symmetric`, `options.transitive` and `options.inverses`."""
    relations, inverses = list(options.inverses), list(options.inverses.values())
    rows = [
        RELATIONS.from_columns(id=list(options.symmetric)).with_columns(symmetric=True),
        RELATIONS.from_columns(id=list(options.transitive)).with_columns(transitive=True),
        RELATIONS.from_columns(id=relations + inverses, inverse=inverses + relations),
    ]
    frames = {"relations": pl.concat(rows).collect()}
    return _normalize_columns(frames, _RELATION_ID_COLUMNS, normalize_relation_ids)["relations"]


def _create_buffers(*table_names: str) -> dict[str, list[pl.DataFrame]]:
    return {name: [pl.DataFrame(schema=SOURCE_TABLES[name].schema)] for name in table_names}


def _add_entities_and_relations(
    tables: Tables, entities: pl.DataFrame, relations: pl.DataFrame, prefix: str | None
) -> Tables:
    """Return `tables` with the combined `entities` and `relations`, plus the ids that only facts mention."""
    heads, tails, used_relations = (
        tables.facts.select(pl.col(name).alias("id")).unique().collect(engine="streaming")["id"]
        for name in ("head", "tail", "relation")
    )
    used_entities = pl.concat([heads, tails]).unique()
    undeclared_ids = used_entities.filter(~used_entities.is_in(entities["id"].implode()))

    def normalize_types(types: pl.Series) -> pl.Series:
        """Add `prefix` only where the result is an entity, because a type such as `dsyn` is not an id."""
        prefixed = normalize_entity_ids(types, prefix)
        is_entity = prefixed.is_in(pl.concat([entities["id"], undeclared_ids]).implode())
        return prefixed.zip_with(is_entity, normalize_entity_ids(types))

    entities = _normalize_columns({"entities": entities}, {"entities": ("types",)}, normalize_types)[
        "entities"
    ]
    declared = [combine_entities(entities.lazy())] if len(entities) else []
    all_relations = pl.concat([relations.lazy(), RELATIONS.from_columns(id=used_relations)])
    return replace(
        tables,
        entities=pl.concat([*declared, ENTITIES.from_columns(id=undeclared_ids)]).collect().lazy(),
        relations=combine_relations(all_relations).collect().lazy(),
    )


def _normalize_columns(
    frames: _FramesByName, columns: Mapping[str, Sequence[str]], normalize: Callable[[pl.Series], pl.Series]
) -> _FramesByName:
    """Call `normalize` once on the unique values of all `columns`, and rewrite the columns that change."""
    unique_values = {
        (name, column): (
            frame[column].explode() if frame[column].dtype == pl.List else frame[column]
        ).unique()
        for name, frame in frames.items()
        for column in columns.get(name, ())
        if len(frame)
    }
    old = pl.concat([pl.Series(dtype=pl.String), *unique_values.values()]).unique().drop_nulls()
    new = normalize(old) if len(old) else old
    old, new = old.filter(old != new), new.filter(old != new)
    frames = dict(frames)
    for (name, column), values in unique_values.items():
        if len(old) and values.is_in(old.implode()).any():
            if frames[name][column].dtype == pl.List:
                normalized = pl.col(column).list.eval(pl.element().replace(old, new))
            else:
                normalized = pl.col(column).replace(old, new)
            frames[name] = frames[name].with_columns(normalized)
    return frames
