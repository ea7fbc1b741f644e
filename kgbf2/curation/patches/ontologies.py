"""The ontologies of a graph, and the ontology that each change belongs to."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from kgbf2.curation.decisions.changes import PendingChanges, compute_changes
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.curies import OBO, normalize_entity_ids
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CITED_LABEL_RANK, HIERARCHY_RELATIONS, PROVISIONAL_PREFIX, TRIPLE, Tables
from kgbf2.stores.manifest import SourceInfo

_ONTOLOGY_FORMATS = {"obo", "obographs", "owl", "rdf"}
_NAMESPACE_PATTERN = r"^(?:[a-z]+://[^#]*[/#]|[^:]+:)"
NAMESPACE = pl.col("id").str.extract(_NAMESPACE_PATTERN, 0).str.strip_suffix(":").fill_null("")
"""`get_namespace` for the column `id`."""


@dataclass(frozen=True)
class Ontology:
    """A namespace and the source that defines its terms. `Ontology()` represents the whole graph."""

    name: str | None = None
    """A CURIE prefix or an IRI prefix."""
    source: str | None = None

    def contains_id(self, id: str) -> bool:
        return self.name in (None, get_namespace(id))


class OntologyIndex:
    """Finds the namespaces that the sources of `graph` define."""

    names: list[str]
    """The main namespace of each source in an ontology format."""

    def __init__(self, graph: Graph, sources: Mapping[str, SourceInfo]) -> None:
        self._sources = sources
        self._term_counts = {
            source: _count_terms_by_namespace(graph.sources[source])
            for source, info in sources.items()
            if not info.corpus
        }
        main_namespaces = {
            self._find_main_namespace(source)
            for source, counts in self._term_counts.items()
            if counts and is_ontology_source(sources[source])
        }
        self.names = sorted(main_namespaces - {""})

    def get_ontology(self, name: str) -> Ontology:
        """Return the ontology of the namespace `name`, which may also come from a table or an import."""
        namespaces = {namespace for counts in self._term_counts.values() for namespace in counts if namespace}
        normalized_name = get_namespace(
            normalize_entity_ids(pl.Series([name.removesuffix(":") + ":0"])).item()
        )
        by_casefold = {namespace.casefold(): namespace for namespace in namespaces}
        namespace = name if name in namespaces else by_casefold.get(normalized_name.casefold())
        if namespace is None:
            raise UnknownNameError.among("ontology", name, self.names or sorted(namespaces))

        def get_priority(source: str) -> tuple[bool, int]:
            return is_ontology_source(self._sources[source]), self._term_counts[source][namespace]

        sources = sorted(source for source, counts in self._term_counts.items() if namespace in counts)
        return Ontology(namespace, max(sources, key=get_priority))

    def _find_main_namespace(self, source: str) -> str:
        """Return the namespace that matches the name of `source`, or else its largest namespace.

        The name has priority because a release may import more terms than it defines.
        """
        counts = self._term_counts[source]
        declared_name = re.split(r"[./-]", source.removeprefix(OBO))[0].casefold()
        return max(sorted(counts), key=lambda name: (name.casefold() == declared_name != "", counts[name]))


def get_namespace(id: str) -> str:
    """Return the CURIE prefix or the IRI prefix of `id`, or an empty string.

    >>> get_namespace("SO:0000001"), get_namespace("http://example.org/pizza#Ham"), get_namespace("dog")
    ('SO', 'http://example.org/pizza#', '')
    """
    match = re.match(_NAMESPACE_PATTERN, id)
    return match[0].removesuffix(":") if match else ""


def is_ontology_source(info: SourceInfo) -> bool:
    return not _ONTOLOGY_FORMATS.isdisjoint(info.format.split("+"))


def is_provisional_id(id: str) -> bool:
    return id.startswith(PROVISIONAL_PREFIX)


def find_changed_ontology(graph: Graph, ontologies: OntologyIndex) -> Ontology:
    """Return the ontology whose terms the pending changes edit. Raise `UsageError` if it is ambiguous."""
    names = ontologies.names
    if len(names) > 1:
        changes = compute_changes(graph)
        term_namespaces = assign_term_namespaces(changes, names)
        heads = [
            *changes.added["head"],
            *changes.removed["head"],
            *changes.terms["id"],
            *changes.synonyms["id"],
        ]
        changed_namespaces = {term_namespaces.get(head) or get_namespace(head) for head in heads}
        names = [name for name in names if name in changed_namespaces] or names
    if len(names) > 1:
        raise UsageError(f"A patch edits one ontology. Select it with --ontology: {', '.join(names)}.")
    return ontologies.get_ontology(names[0]) if names else Ontology()


def assign_term_namespaces(changes: PendingChanges, namespaces: Collection[str]) -> dict[str, str]:
    """Map each new term to its parent's namespace, or else to that of any linked term.

    Only `namespaces` are assigned. They propagate through chains of new terms until a fixed point.
    """
    links = sorted(changes.added.select(TRIPLE).rows(), key=lambda link: link[1] not in HIERARCHY_RELATIONS)
    parent_pairs = [(head, tail) for head, relation, tail in links if relation in HIERARCHY_RELATIONS]
    neighbor_pairs = [pair for head, _, tail in links for pair in ((head, tail), (tail, head))]
    term_namespaces: dict[str, str] = {}
    for pairs in (parent_pairs, neighbor_pairs):
        new_term_pairs = [(term, neighbor) for term, neighbor in pairs if is_provisional_id(term)]
        previous_count = -1
        while len(term_namespaces) > previous_count:
            previous_count = len(term_namespaces)
            for term, neighbor in new_term_pairs:
                namespace = term_namespaces.get(neighbor) or get_namespace(neighbor)
                if namespace in namespaces:
                    term_namespaces.setdefault(term, namespace)
    return term_namespaces


def _count_terms_by_namespace(tables: Tables) -> dict[str, int]:
    """Count the terms that a source labels itself or uses as the head of a fact."""
    labeled = tables.entities.filter(pl.col("label").is_not_null(), pl.col("rank") < CITED_LABEL_RANK)
    ids = pl.concat([labeled.select("id"), tables.facts.select(id="head")]).unique()
    return dict(ids.group_by(NAMESPACE).len().collect().rows())
