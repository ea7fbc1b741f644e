"""Resolve the ids and names that a user types to entity and relation ids."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from kgbf2.errors import UnknownNameError
from kgbf2.graph.curies import normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_lookup_names
from kgbf2.graph.schema import MAPPING_RELATIONS, RELATIONS, SAME_AS
from kgbf2.utils.caching import cached_property

_MAX_LISTED_MATCHES = 12
_MAX_DESCRIPTION_LENGTH = 70


class NameResolver:
    """Resolves an entity by any current or former id or an unambiguous name, and a relation by id or label.

    `entities` is a result of `select_name_columns`, and `relations` holds `RELATIONS` rows.
    `get_replacements` returns `IdMapping.replacements`, and is called only for names that match nothing else.
    """

    def __init__(
        self,
        entities: pl.DataFrame,
        relations: pl.DataFrame,
        get_replacements: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._get_replacements = get_replacements
        self._entities = entities
        self._relations = relations
        self.relation_names: list[str] = relations["id"].to_list()

    @classmethod
    def from_graph(cls, graph: Graph) -> "NameResolver":
        """Build a resolver for all entities and relations of `graph`."""
        return cls(
            select_name_columns(graph.entities), graph.relations, lambda: graph.id_mapping.replacements
        )

    def resolve_entities(self, names: pl.Series) -> pl.Series:
        """Return the entity id for each of `names`, or null if it is unknown or ambiguous."""
        names = names.cast(pl.String)
        ids = _select_first_known((names, normalize_entity_ids(names)), self._entities["id"])
        if ids.null_count() == names.null_count():
            return ids
        keys = normalize_lookup_names(names.filter(ids.is_null())).implode()
        unambiguous = (
            self._names.filter(pl.col("name").is_in(keys))
            .unique()
            .filter(pl.col("tier") == pl.col("tier").min().over("name"))
            .filter(pl.col("name").is_unique())
        )
        ids_by_name = normalize_lookup_names(names).replace_strict(
            unambiguous["name"], unambiguous["id"], default=None, return_dtype=pl.String
        )
        ids = ids.fill_null(ids_by_name)
        if ids.null_count() == names.null_count():
            return ids
        replaced = normalize_entity_ids(names).replace(self._get_replacements())
        return ids.fill_null(_select_first_known((replaced,), self._entities["id"]))

    def resolve_relations(self, names: pl.Series) -> pl.Series:
        """Return the relation id for each id or label in `names`, or null."""
        labeled = self._relations.drop_nulls("label").filter(pl.col("label").is_unique())
        names = names.cast(pl.String)
        candidates = names, normalize_relation_ids(names), names.replace(labeled["label"], labeled["id"])
        return _select_first_known(candidates, self._relations["id"])

    def resolve_entity(self, name: str) -> str:
        """Return the entity id for `name`, or raise `UnknownNameError`."""
        if (self._entities["id"] == name).any():
            return name
        id: str | None = self.resolve_entities(pl.Series([name]))[0]
        if id is None:
            raise self.build_unknown_entity_error(name)
        return id

    def resolve_relation(self, name: str) -> str:
        """Return the relation id for `name`, or raise `UnknownNameError`."""
        if name in self.relation_names:
            return name
        id: str | None = self.resolve_relations(pl.Series([name]))[0]
        if id is None:
            raise self.build_unknown_relation_error(name)
        return id

    def resolve_relation_list(self, names: Sequence[str]) -> list[str]:
        """Return the unique ids of `names`. A name that is not a relation's may list several, with commas."""
        ids = []
        for name in names:
            is_known = self.resolve_relations(pl.Series([name]))[0] is not None
            ids += [self.resolve_relation(part.strip()) for part in ([name] if is_known else name.split(","))]
        return list(dict.fromkeys(ids))

    def build_unknown_entity_error(self, name: str) -> UnknownNameError:
        """Return an error that lists the matches of an ambiguous `name`, or suggests similar names."""
        rows = self._names.filter(name=normalize_lookup_names(pl.Series([name]))[0])
        if len(ids := rows.filter(pl.col("tier") == pl.col("tier").min())["id"]):
            matches = self._entities.filter(pl.col("id").is_in(ids.implode()))
            description = pl.coalesce("description", "label", pl.lit("")).str.head(_MAX_DESCRIPTION_LENGTH)
            listed = matches.select("id", description).head(_MAX_LISTED_MATCHES).rows()
            listing = "".join(f"\n  {id}  {text}" for id, text in listed)
            return UnknownNameError(f"{name!r} names {len(matches)} entities. Give the id of one:{listing}")
        known_names = pl.concat([self._entities["label"].drop_nulls(), self._entities["id"]])
        return UnknownNameError.among("entity", name, known_names)

    def build_unknown_relation_error(self, name: str) -> UnknownNameError:
        """Return an error that suggests the relations most similar to `name`."""
        return UnknownNameError.among("relation", name, self.relation_names)

    @cached_property
    def _names(self) -> pl.DataFrame:
        """`id`, normalized `name` and `tier`, which ascends over local ids, labels, synonyms and words."""
        terms, words = (self._entities.filter(text_only=text_only) for text_only in (False, True))
        tiers = (
            terms.select("id", name=pl.col("id").str.replace(r"^[^:]*:", "")),
            terms.select("id", name="label"),
            terms.select("id", name="synonyms").explode("name"),
            words.select("id", name="label"),
        )
        table = pl.concat(rows.with_columns(tier=tier) for tier, rows in enumerate(tiers)).drop_nulls()
        return table.with_columns(name=normalize_lookup_names(table["name"]))


def select_name_columns(entities: pl.DataFrame) -> pl.DataFrame:
    """Select `id`, `label`, `synonyms` (as strings), `description` and `text_only` from `ENTITIES` rows."""
    synonyms = pl.col("synonyms").list.eval(pl.element().struct.field("text"))
    return entities.select("id", "label", synonyms, "description", "text_only")


def add_mapping_relations(relations: pl.DataFrame) -> pl.DataFrame:
    """Append the `MAPPING_RELATIONS` that `relations` lacks, since any graph can contain matching terms."""
    ids = pl.Series(MAPPING_RELATIONS)
    mappings = RELATIONS.from_columns(id=ids, symmetric=ids == SAME_AS).collect()
    return pl.concat([relations, mappings]).unique("id", keep="first", maintain_order=True)


def _select_first_known(candidates: tuple[pl.Series, ...], known_ids: pl.Series) -> pl.Series:
    """Return, for each row, the first value in `candidates` that is in `known_ids`, or null."""
    # A lookup usually has far fewer candidates than there are known ids, so the candidates are hashed.
    known = known_ids.filter(known_ids.is_in(pl.concat(candidates).implode())).implode()
    return pl.select(pl.coalesce(pl.when(ids.is_in(known)).then(ids) for ids in candidates)).to_series()
