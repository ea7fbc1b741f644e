"""Reading stores in earlier formats.

Stored tables are immutable, so they are upgraded in memory when read. The manifest is upgraded by the next
write. A store in the current format can therefore still reference tables in format 1.

Format 1 differs from format 2 as follows:

- It has no journal, which reads as an empty one.
- Its decision log lacks columns, such as `batch`. `upgrade_decisions` adds them, and the graph identifies a
  decision with a null `batch` by its time.
- Its tables have no checksums.

Formats 1 and 2 differ from format 3 as follows:

- They applied a decision about an existential restriction to its inverse too, and did not always apply one
  about `broader` to `narrower`. The log has each triple as its curator gave it, so it needs no change. The
  fact counts and a server's relationships were derived from it, and `has_outdated_links` detects them.
- A table may lack checksums, since format 2 can reference tables of format 1. The write that upgrades a
  workspace adds them, and from then on they are required.
- Predictions have no `model_key`. They belong to the model of their name, if its card is in format 1.
- Sources have no record in `origins`, so only the paths in their names are known. A PubMed corpus has no
  citation records, which are derived from its document ids at the next change of sources.
"""

import msgspec
import polars as pl

from kgbf2.graph.combine import combine_relations
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_TERM, ResolvedDecisions
from kgbf2.graph.schema import DECISIONS, TRIPLE
from kgbf2.graph.source_graph import SourceGraph
from kgbf2.stores.manifest import FORMAT_VERSION, Manifest
from kgbf2.utils.caching import cached_property


class _FoldedSourceGraph(SourceGraph):
    """The sources as formats 1 and 2 read them: with exactly the inverses that they declare."""

    @cached_property
    def relations(self) -> pl.DataFrame:
        return combine_relations(self._scan_sources("relations")).collect()

    @cached_property
    def existential_relations(self) -> frozenset[str]:
        return frozenset()


def has_outdated_links(manifest: Manifest, graph: Graph) -> bool:
    """Return whether the format of `manifest` applied a decision of `graph` to other triples than now."""
    if not manifest.has_folded_decisions:
        return False
    links = graph.resolution.normalized_log.remove(IS_TERM).select(TRIPLE)
    folded_links = _FoldedSourceGraph(graph.sources).expand_equivalent_triples(links)
    return not folded_links.equals(graph.resolution.source_graph.expand_equivalent_triples(links))


def build_folded_graph(graph: Graph) -> Graph:
    """Return `graph` with its decisions applied as formats 1 and 2 applied them."""
    resolution = ResolvedDecisions.from_log(_FoldedSourceGraph(graph.sources), graph.decisions)
    return Graph(graph.sources, graph.decisions, resolution)


def upgrade_decisions(log_part: pl.LazyFrame) -> pl.LazyFrame:
    """Return `log_part` with the current `DECISIONS` schema. Missing columns get their default values."""
    return DECISIONS.conform_frame(log_part)


def upgrade_manifest(manifest: Manifest) -> Manifest:
    """Return `manifest` in the current format, which has the same fields as format 1."""
    return msgspec.structs.replace(manifest, format_version=FORMAT_VERSION)
