"""Identifiers in a patch: the IRIs of existing terms, and the allocation of ids to new terms."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from kgbf2.curation.patches.ontologies import Ontology, get_namespace, is_ontology_source
from kgbf2.errors import UsageError
from kgbf2.graph.curies import (
    OBO,
    RELATION_NAMES,
    expand_curie,
    expand_obo_id,
    is_obo_id,
    mint_iri,
    normalize_entity_ids,
)
from kgbf2.graph.events import EXPORTED, IS_EVENT, build_log_batch
from kgbf2.graph.merge import Graph
from kgbf2.graph.resolution import IS_TERM
from kgbf2.graph.schema import CURATION
from kgbf2.stores.manifest import SourceInfo

_STANDARD_RELATION_CURIES = {
    name: curie for curie, name in reversed(RELATION_NAMES.items()) if expand_curie(curie)
}
_OBO_FILE_ID_PATTERN = r"[\w.-]+:[^/#]+"
_VALID_IRI_PATTERN = r"[^\x00-\x20\x7f-\x9f<>\"{}|^`\\]+"
_RANGE_PATTERN = (
    r"(?P<stem>.*?\D|)(?P<first>[0-9]{1,18})\s*(?:-|–|\.\.)\s*(?P<last_stem>.*\D|)(?P<last>[0-9]{1,18})"
)


class IriResolver:
    """Expands ids to the IRIs that the source files use. Where they differ, the source of `ontology` wins."""

    def __init__(self, graph: Graph, sources: Mapping[str, SourceInfo], ontology: Ontology) -> None:
        names = sorted(sources, key=lambda name: (name == ontology.source, name))
        self._namespaces = {prefix: iri for name in names for prefix, iri in sources[name].namespaces.items()}
        self._has_ontologies = any(map(is_ontology_source, sources.values()))
        relations = [graph.sources[name].relations.select("id", "iri").drop_nulls() for name in names]
        self._relation_iris: dict[str, str] = dict(pl.concat(relations).collect().rows()) if relations else {}
        self._is_obo_source = ontology.source is not None and sources[ontology.source].format == "obo"
        if self._is_obo_source:
            self._relation_iris |= _expand_undeclared_relations(graph, ontology)

    def get_entity_iri(self, id: str) -> str:
        """Return the IRI of `id`, or a minted one if it has no valid IRI."""
        prefix, _, local_id = id.partition(":")
        is_declared = bool(local_id) and prefix in self._namespaces
        iri = self._namespaces[prefix] + local_id if is_declared else expand_curie(id)
        is_obo_file_id = self._is_obo_source and re.fullmatch(_OBO_FILE_ID_PATTERN, id)
        if iri is None and (is_obo_file_id or (self._has_ontologies and is_obo_id(id))):
            iri = expand_obo_id(id)
        return iri if iri and re.fullmatch(_VALID_IRI_PATTERN, iri) else mint_iri(id)

    def get_relation_iri(self, relation: str) -> str:
        """Return the IRI that a source declares for `relation`, or else its standard IRI."""
        if get_namespace(relation) not in self._namespaces and relation in self._relation_iris:
            return self.get_entity_iri(self._relation_iris[relation])
        return self.get_entity_iri(_STANDARD_RELATION_CURIES.get(relation, relation))


def _expand_undeclared_relations(graph: Graph, ontology: Ontology) -> dict[str, str]:
    """Return the IRI of each relation that the OBO file of `ontology` names by a bare name with no Typedef.

    The OBO-to-OWL mapping makes it local to the ontology, even if its name is that of a standard relation.
    """
    assert ontology.source and ontology.name
    declared_name = re.fullmatch(rf"{re.escape(OBO)}([^/]+?)(?:/.*)?\.owl", ontology.source)
    name = declared_name[1] if declared_name else ontology.name.lower()
    relations = graph.sources[ontology.source].relations.filter(pl.col("iri").is_null()).collect()
    return {id: f"{OBO}{name}#{id}" for id in relations["id"] if ":" not in id}


@dataclass(frozen=True)
class IdRange:
    """The ids that the user reserves for new terms: `stem` followed by one of `numbers`, zero-padded."""

    stem: str
    numbers: range
    width: int

    @classmethod
    def from_text(cls, text: str, prefixes: Collection[str] = ()) -> Self:
        """Parse `FIRST-LAST`. A prefix that matches one of `prefixes` takes its letter case.

        >>> IdRange.from_text("so:0009000-so:0009999")
        IdRange(stem='SO:', numbers=range(9000, 10000), width=7)
        """
        match = re.fullmatch(_RANGE_PATTERN, text.strip())
        has_one_stem = match and match["stem"] and match["stem"].lower().endswith(match["last_stem"].lower())
        if not (match and has_one_stem and int(match["first"]) <= int(match["last"])):
            raise UsageError(f"--ids must be an ascending range such as SO:0009000-SO:0009999, got {text!r}.")
        first = match["first"]
        stem = normalize_entity_ids(pl.Series([match["stem"] + first])).item().removesuffix(first)
        prefix, colon, remainder = stem.partition(":")
        prefix = next((known for known in prefixes if known.lower() == prefix.lower()), prefix)
        return cls(prefix + colon + remainder, range(int(first), int(match["last"]) + 1), len(first))

    def allocate_ids(
        self,
        queue: Sequence[str],
        requested: Collection[str],
        graph: Graph,
        reserved_ids: Collection[str] = (),
    ) -> dict[str, str]:
        """Assign an id to each term of `queue`, and return those of the `requested` terms.

        A term keeps the id of its last patch if that is still free. The others get the free ids in order.
        An id is free unless `graph` mentions it, or it is one of `reserved_ids`.
        """
        used_ids = pl.concat([collect_used_ids(graph), pl.Series(list(reserved_ids), dtype=pl.String)])
        used_digits = self._extract_numbers(used_ids)
        # Pad to the ontology's usual width, so that SO:9000 becomes SO:0009000.
        width_counts = Counter(len(digits) for digits in used_digits if digits.startswith("0"))
        width = max([self.width, *(usual_width for usual_width, _ in width_counts.most_common(1))])
        used_numbers = set(map(int, used_digits))
        exported_ids = graph.resolution.terms.exported_ids
        numbers = {}
        for term in queue:
            for digits in self._extract_numbers(pl.Series(exported_ids.get(term, [])[-1:], dtype=pl.String)):
                if (number := int(digits)) in self.numbers and number not in used_numbers:
                    numbers[term] = number
                    used_numbers.add(number)
        free_numbers = (number for number in self.numbers if number not in used_numbers)
        numbers |= dict(zip([term for term in queue if term not in numbers], free_numbers, strict=False))
        allocated = {term: f"{self.stem}{number:0{width}}" for term, number in numbers.items()}
        if not allocated.keys() >= set(requested):
            required_count = max(position for position, term in enumerate(queue, 1) if term in requested)
            raise UsageError(
                f"The new terms need {required_count:,} free ids, but the --ids range has "
                f"{len(allocated):,}. Extend the range."
            )
        return {term: id for term, id in allocated.items() if term in requested}

    def _extract_numbers(self, ids: pl.Series) -> list[str]:
        """Return the digits of those `ids` that consist of this stem and a number."""
        suffixes = ids.filter(ids.str.starts_with(self.stem)).str.strip_prefix(self.stem)
        return suffixes.filter(suffixes.str.contains(r"^[0-9]+$")).to_list()


def collect_used_ids(graph: Graph) -> pl.Series:
    """Return each id that `graph` mentions, with repeats. Retired ids are xrefs."""
    entities, decisions = graph.entities, graph.decisions.remove(IS_EVENT)
    referenced_ids = (entities[column].explode() for column in ("xrefs", "replaced_by"))
    retired_ids = pl.Series(list(graph.resolution.terms.retired_ids), dtype=pl.String)
    ids = pl.concat([entities["id"], *referenced_ids, retired_ids, decisions["head"], decisions["tail"]])
    return ids.drop_nulls()


def build_export_events(graph: Graph, assigned_ids: Mapping[str, str]) -> pl.DataFrame:
    """Return an `exported` event for each term whose id in `assigned_ids` differs from its last patch's."""
    exported_ids = graph.resolution.terms.exported_ids
    rows = [
        (term, id, EXPORTED, CURATION)
        for term, id in assigned_ids.items()
        if id not in (term, *exported_ids.get(term, [])[-1:])
    ]
    return build_log_batch(
        pl.DataFrame(rows, dict.fromkeys(("head", "tail", "status", "curator"), pl.String), orient="row")
    )


def build_allocation_queue(graph: Graph) -> list[str]:
    """Return the ids of the new terms that no release contains yet, in order of creation.

    The order keeps allocations stable. A withdrawn term keeps its position, so later terms keep their ids.
    A term that a release adopts leaves the queue at the same time as its id stops being free.
    """
    term_ids = graph.decisions.filter(IS_TERM).sort("time", maintain_order=True)["head"]
    return [id for id in term_ids.unique(maintain_order=True) if id not in graph.resolution.terms.adopted]
