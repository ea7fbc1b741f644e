"""The graph that results from merging all sources, before any curator decision is applied."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from kgbf2.graph.combine import combine_entities, combine_relations
from kgbf2.graph.id_mapping import IdMapping, isin_sorted
from kgbf2.graph.relations import (
    build_implicit_relations,
    find_existential_relations,
    find_individuals,
    map_inverses,
    separate_existential_relations,
)
from kgbf2.graph.schema import CURATION, HIERARCHY_RELATIONS, SAME_AS, TRIPLE, TRIPLE_KEY, Tables
from kgbf2.graph.synonyms import IS_SYNONYM, list_synonym_triples
from kgbf2.graph.vocabulary import EncodedStatements, IndexArray, Vocabulary, drop_incomplete, find_indices
from kgbf2.utils.caching import cached_property

IS_FACT = pl.col("weight") > pl.col("against")
"""A statement is a fact only while its supporting count exceeds its opposing count."""

_TripleRewrite = tuple[pl.Expr, dict[str, pl.Expr]]
"""A row filter, and the expressions for `head`, `relation` and `tail` of an equivalent triple."""


@dataclass(frozen=True)
class SourceGraph:
    """The union of `sources`. Each table is merged on first access, and is independent of source order."""

    sources: Mapping[str, Tables]

    @cached_property
    def entities(self) -> pl.DataFrame:
        """`ENTITIES` rows sorted by id. The id of a merged entity becomes an xref of its representative."""
        rows = self._concat_table("entities").drop("source")
        if self.merged_ids:
            is_merged = pl.col("id").is_in(list(self.merged_ids))
            rows = rows.with_columns(
                xrefs=pl.when(is_merged).then(pl.col("xrefs").list.concat("id")).otherwise("xrefs"),
                rank=pl.col("rank") + is_merged.cast(pl.Int32),
            ).with_columns(pl.col("types", "replaced_by").list.eval(pl.element().replace(self.merged_ids)))
        return self._apply_synonym_verdicts(combine_entities(self._apply_merges(rows, "id")).collect())

    @cached_property
    def relations(self) -> pl.DataFrame:
        """`RELATIONS` rows sorted by id, with the properties that the sources and the standards declare."""
        rows = self._concat_table("relations").collect()
        implicit = build_implicit_relations(
            rows.remove(source=CURATION), self._scan_sources("entities"), self._scan_sources("facts")
        )
        return combine_relations(pl.concat([rows.lazy().drop("source"), implicit])).collect()

    @cached_property
    def existential_relations(self) -> frozenset[str]:
        """The ids of the relations whose links between classes are existential restrictions."""
        return find_existential_relations(self.relations, self._scan_sources("facts"))

    @cached_property
    def effective_relations(self) -> pl.DataFrame:
        """`relations` with the properties that hold for every link: no inverse for an existential one."""
        return separate_existential_relations(self.relations, self.existential_relations)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The indices of all entities and of the `effective_relations`."""
        return Vocabulary(self.entities["id"], self.effective_relations)

    @cached_property
    def statements(self) -> pl.DataFrame:
        """Sorted `FACTS` rows with a `sources` list, for every triple that is supported or denied."""
        return (
            self._scan_statements()
            .group_by(TRIPLE)
            .agg(pl.col("weight", "against").sum(), pl.col("axiom").min(), sources=pl.col("source"))
            .with_columns(pl.col("sources").list.unique().list.sort())
            .sort(TRIPLE)
            .collect()
        )

    @cached_property
    def facts(self) -> pl.DataFrame:
        """The statements with `weight > against`, which are the edges of the graph."""
        return self.statements.filter(IS_FACT)

    @cached_property
    def negatives(self) -> pl.DataFrame:
        """The statements with `weight <= against`."""
        return self.statements.filter(~IS_FACT)

    @cached_property
    def encoded(self) -> EncodedStatements:
        """The statements as integer arrays, for training and prediction."""
        return EncodedStatements.from_statements(
            self._scan_statements(), self.entities["id"], self.relations["id"]
        )

    @cached_property
    def disjoint(self) -> pl.DataFrame:
        """Unique `DISJOINT` pairs with `first < second`."""
        pairs = self._apply_merges(self._concat_table("disjoint"), "first", "second")
        ordered = pairs.select(
            first=pl.min_horizontal("first", "second"), second=pl.max_horizontal("first", "second")
        )
        return ordered.filter(pl.col("first") != pl.col("second")).unique().sort("first", "second").collect()

    @cached_property
    def merged_ids(self) -> dict[str, str]:
        """A mapping from each merged entity id to the id of its representative."""
        merges = [tables.merges for tables in self.sources.values()]
        return _find_representatives(pl.concat(merges).collect()) if merges else {}

    @cached_property
    def id_mapping(self) -> IdMapping:
        """The mapping from the ids of earlier releases to the current ids."""
        return IdMapping(self.scan_entity_rows(), self.merged_ids)

    def count_entities(self) -> int:
        """Return `len(self.entities)` without the cost of merging labels and synonyms."""
        return self.scan_entity_rows().select("id").collect()["id"].n_unique()

    def scan_entity_rows(self) -> pl.LazyFrame:
        """Return the `ENTITIES` rows of each source, with a `source` column and with merges applied."""
        return self._apply_merges(self._concat_table("entities"), "id")

    def scan_evidence(self) -> pl.LazyFrame:
        """Return `EVIDENCE` rows with a `source` column. Filter before collecting: there can be very many."""
        return self._apply_merges(self._concat_table("evidence"), "head", "tail")

    def compute_fact_keys(self) -> pl.DataFrame:
        """Return each fact's `relation` and 64-bit `key`, to count and compare facts in little memory."""
        rows = self._scan_statements().select(
            pl.col("relation").cast(pl.Categorical),
            key=TRIPLE_KEY,
            margin=pl.col("weight") - pl.col("against"),
        )
        totals = rows.group_by("key").agg(pl.col("relation").first(), pl.col("margin").sum())
        return totals.filter(pl.col("margin") > 0).drop("margin").collect(engine="streaming")

    def add_link_keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the column `link` to `rows`: a hash that is equal for equivalent triples."""
        keys = (
            pl.when(applies).then(pl.struct(value.alias(name) for name, value in columns.items()).hash())
            for applies, columns in self._triple_rewrites
        )
        return rows.with_columns(link=pl.min_horizontal(keys))

    def add_moved_terms(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the column `moved_term` to `rows`: the tail for a relation such as `narrower`, else the head.

        The new link and the removals of one move have the same `batch` and `moved_term`.
        """
        inverses = map_inverses(Vocabulary(pl.Series(dtype=pl.String), self.relations).relations)
        is_downward = pl.col("relation").is_in([inverses[id] for id in HIERARCHY_RELATIONS if id in inverses])
        return rows.with_columns(moved_term=pl.when(is_downward).then("tail").otherwise("head"))

    def expand_equivalent_triples(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` followed by their equivalents under inverse and symmetric relations.

        A triple of an existential relation has equivalents only if it joins two individuals.
        """
        return pl.concat(
            rows.filter(applies).with_columns(**columns) for applies, columns in self._triple_rewrites
        )

    def add_inverse_assertions(self, vocabulary: Vocabulary, triples: IndexArray) -> IndexArray:
        """Return `triples` [n, 3] and the equivalents that `vocabulary` treats as separate triples.

        These are the inverse and symmetric forms of an existential relation between two individuals.
        """
        if self._individual_ids.is_empty():
            return triples
        is_individual = vocabulary.entity_ids.is_in(self._individual_ids.implode()).to_numpy()
        indices = vocabulary.relation_to_index
        relations = [indices[id] for id in self._invertible_existential_relations if id in indices]
        rows = vocabulary.decode_triples(
            triples[np.isin(triples[:, 1], relations) & is_individual[triples[:, ::2]].all(1)]
        )
        equivalents = vocabulary.encode_triples(self.expand_equivalent_triples(rows)[len(rows) :])
        return np.concatenate([triples, drop_incomplete(equivalents)])

    def contains_triples(self, rows: pl.DataFrame, *, exact: bool = False) -> pl.Series:
        """Return whether each of `rows` is a fact, a synonym or, unless `exact`, equivalent to a fact."""
        indexed = rows.select(TRIPLE).with_row_index("row")
        keys = (indexed if exact else self.expand_equivalent_triples(indexed)).select("row", key=TRIPLE_KEY)
        matching_rows = keys["row"].filter(isin_sorted(keys["key"], self._sorted_fact_keys))
        if len(synonyms := indexed.filter(IS_SYNONYM)):
            asserted = list_synonym_triples(self.scan_entity_rows(), synonyms["tail"])
            matching_rows = pl.concat([matching_rows, synonyms.join(asserted, TRIPLE, "semi")["row"]])
        return indexed["row"].is_in(matching_rows.implode())

    @cached_property
    def _sorted_fact_keys(self) -> pl.Series:
        return self.compute_fact_keys()["key"].sort()

    @cached_property
    def _invertible_existential_relations(self) -> frozenset[str]:
        """The existential relations that are declared symmetric or have an inverse."""
        invertible = {*map_inverses(self.relations), *self.relations.filter("symmetric")["id"]}
        return self.existential_relations & invertible if invertible else frozenset()

    @cached_property
    def _individual_ids(self) -> pl.Series:
        """The known individuals, or no ids if the graph has no relation for which they matter."""
        if not self._invertible_existential_relations:
            return pl.Series(dtype=pl.String)
        facts = self._apply_merges(self._scan_sources("facts"), "head", "tail")
        return find_individuals(facts, self.existential_relations)

    @cached_property
    def _triple_rewrites(self) -> list[_TripleRewrite]:
        """The identity rewrite, then the rewrites for inverse and for symmetric relations."""
        relations = Vocabulary(pl.Series(dtype=pl.String), self.relations).relations
        inverses = map_inverses(relations)
        symmetric = {SAME_AS, *relations.filter("symmetric")["id"]}
        symmetric |= {inverses[id] for id in symmetric if id in inverses}

        head, relation, tail = map(pl.col, TRIPLE)
        inverse = relation.replace(inverses)
        rewrites = [(pl.lit(True), {"head": head, "relation": relation, "tail": tail})]
        for relation_ids, columns in (
            (set(inverses), (tail, inverse, head)),
            (symmetric, (tail, relation, head)),
            (symmetric & set(inverses), (head, inverse, tail)),
        ):
            existential_ids = relation_ids & self._invertible_existential_relations
            conditions = []
            if other_ids := relation_ids - existential_ids:
                conditions.append(relation.is_in(list(other_ids)))
            if existential_ids and len(self._individual_ids):
                are_individuals = pl.col("head", "tail").is_in(self._individual_ids.implode())
                conditions.append(relation.is_in(list(existential_ids)) & pl.all_horizontal(are_individuals))
            if conditions:
                rewrites.append((pl.any_horizontal(conditions), dict(zip(TRIPLE, columns, strict=True))))
        return rewrites

    @cached_property
    def _curation_tables(self) -> Tables:
        """The tables of the source `CURATION`. They are empty unless a subclass applies decisions."""
        return Tables()

    def _apply_synonym_verdicts(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Return the merged `entities`, which are unchanged unless a subclass applies decisions."""
        return entities

    def _scan_statements(self) -> pl.LazyFrame:
        """Return the `FACTS` rows of all sources, without the self-loops that merging entities creates."""
        rows = self._concat_table("facts")
        if self.merged_ids:
            is_loop = pl.col("head") == pl.col("tail")
            rows = self._apply_merges(rows.with_columns(was_loop=is_loop), "head", "tail")
            rows = rows.filter(pl.col("was_loop") | ~is_loop).drop("was_loop")
        return rows

    def _concat_table(self, table_name: str) -> pl.LazyFrame:
        """Concatenate the table `table_name` of all sources, and add a `source` column."""
        sources = [(CURATION, self._curation_tables), *sorted(self.sources.items())]
        return pl.concat(
            dict(tables.items())[table_name].with_columns(source=pl.lit(name)) for name, tables in sources
        )

    def _scan_sources(self, table_name: str) -> pl.LazyFrame:
        """Concatenate the table `table_name` of all sources, without the rows that decisions add."""
        return pl.concat(dict(tables.items())[table_name] for tables in (Tables(), *self.sources.values()))

    def _apply_merges(self, rows: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
        return rows.with_columns(pl.col(*columns).replace(self.merged_ids)) if self.merged_ids else rows


def remap_entity_ids(rows: pl.DataFrame, *mappings: Mapping[str, str]) -> pl.DataFrame:
    """Apply each of `mappings` in order to `head` and `tail`. The cost is independent of their sizes."""
    for mapping in filter(None, mappings):
        ids = pl.concat([rows["head"], rows["tail"]]).unique().to_list()
        if replacements := {id: mapping[id] for id in ids if id in mapping}:
            rows = rows.with_columns(pl.col("head", "tail").replace(replacements))
    return rows


def _find_representatives(merges: pl.DataFrame) -> dict[str, str]:
    """Map each id in the `MERGES` rows to the representative of its connected component.

    The representative is the smallest id that is not merged into another, or the smallest id if all are.
    Representatives are not keys of the result.

    >>> _find_representatives(pl.DataFrame({"id": ["a", "b", "x", "y"], "into": ["b", "c", "y", "x"]}))
    {'a': 'c', 'b': 'c', 'y': 'x'}
    """
    if merges.is_empty():
        return {}
    # SciPy is slow to import, and most graphs have no merges.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    ids = pl.concat([merges["id"], merges["into"]]).unique()
    edges = find_indices(merges["id"], ids), find_indices(merges["into"], ids)
    adjacency = csr_array((np.ones(len(merges), bool), edges), shape=(len(ids), len(ids)))
    _, components = connected_components(adjacency, directed=False)
    members = pl.DataFrame(
        {"id": ids, "component": components, "is_merged": ids.is_in(merges["id"].implode())}
    )
    pairs = members.sort("is_merged", "id").select("id", into=pl.col("id").first().over("component"))
    return dict(pairs.filter(pl.col("id") != pl.col("into")).iter_rows())
