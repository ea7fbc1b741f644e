"""The new terms and synonyms that `discover` proposes for review. With any store, they are in the workspace.

A proposal is saved in the directory of each corpus that its example sentences come from, so removing a corpus
deletes its phrases too.
"""

from contextlib import suppress

import polars as pl

from kgbf2.errors import StoreError
from kgbf2.graph.merge import Graph
from kgbf2.stores.local import Workspace
from kgbf2.stores.manifest import Manifest
from kgbf2.utils.files import write_atomically

DISCOVERY_MODEL = "discover"
"""The `model` of a proposal in the review queue and in the decision log."""
EXAMPLE = pl.Struct({"source": pl.String, "document": pl.String, "start": pl.Int64, "end": pl.Int64})
PROPOSALS = pl.Schema(
    {
        "head": pl.String(),  # the phrase's provisional id or text id
        "relation": pl.String(),
        "tail": pl.String(),
        "phrase": pl.String(),
        "abbreviation": pl.String(),
        "mentions": pl.Int64(),
        "score": pl.Float64(),
        "parents": pl.List(pl.String),  # the candidate parents, best first
        "examples": pl.List(EXAMPLE),
    }
)
_FILE_NAME = "proposals.parquet"


class ProposalStore:
    """Reads and writes the proposals of those corpora of `manifest` that are in `workspace`."""

    def __init__(self, workspace: Workspace, manifest: Manifest) -> None:
        self.corpus_directories = {
            name: workspace.corpora_directory / info.corpus
            for name, info in manifest.sources.items()
            if info.corpus
        }
        self._paths = {name: directory / _FILE_NAME for name, directory in self.corpus_directories.items()}

    def get_version(self) -> list[tuple[int, int]]:
        """Return a value that changes with each write."""
        version = []
        for path in self._paths.values():
            with suppress(FileNotFoundError):
                status = path.stat()
                version.append((status.st_ino, status.st_mtime_ns))
        return version

    def load_proposals(self) -> pl.DataFrame:
        """Return the `PROPOSALS` rows, best first."""
        parts = [pl.DataFrame(schema=PROPOSALS)]
        for name, path in self._paths.items():
            try:
                rows = pl.read_parquet(path.read_bytes())
            except FileNotFoundError:
                continue
            except pl.exceptions.PolarsError:
                raise StoreError(f"{path} is damaged. Delete it, and run: kgbf2 discover --write") from None
            # The source may have been renamed since.
            example = pl.element().struct.with_fields(source=pl.lit(name))
            parts.append(rows.with_columns(pl.col("examples").list.eval(example)))
        merged = pl.concat(parts).group_by("head", maintain_order=True)
        rows = merged.agg(pl.exclude("examples").first(), pl.col("examples").explode())
        return rows.sort("score", descending=True, maintain_order=True)

    def load_current_proposals(self, graph: Graph) -> pl.DataFrame:
        """Return the proposals as predictions with `model` and a null `probability`, without stale ones.

        A proposal is stale if `graph` lacks its tail, or if it is pending and a source has its phrase.
        """
        rows = self.load_proposals().with_columns(
            model=pl.lit(DISCOVERY_MODEL), probability=pl.lit(None, pl.Float64)
        )
        if rows.is_empty():
            return rows
        tail = pl.col("tail")
        new_term = pl.when(
            tail.is_in(pl.Series(list(graph.resolution.terms.provisional), dtype=pl.String).implode())
        ).then(tail)
        rows = rows.with_columns(tail=pl.coalesce(graph.resolve_current_ids(rows["tail"]), new_term))
        rows = rows.drop_nulls("tail")
        names = rows.select(id="head", label="phrase", description=pl.lit(None, pl.String))
        known_ids = graph.resolution.source_graph.id_mapping.find_name_matches(names)["term"]
        is_pending = graph.resolution.add_status(rows)["status"] == "pending"
        return rows.remove(rows["head"].is_in(known_ids.implode()) & is_pending)

    def save_proposals(self, rows: pl.DataFrame) -> None:
        """Replace all proposals with the `PROPOSALS` rows. The caller holds the workspace's writer lock."""
        examples = pl.col("examples")
        for name, path in self._paths.items():
            if path.parent.is_dir():
                is_from_source = pl.element().struct.field("source") == name
                source_rows = rows.select(PROPOSALS.names()).with_columns(
                    examples.list.filter(is_from_source)
                )
                with write_atomically(path) as temporary_path:
                    source_rows.filter(examples.list.len() > 0).cast(PROPOSALS).write_parquet(temporary_path)
