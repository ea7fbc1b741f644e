"""The schemas of the tables that hold a graph, and the ids that have a fixed meaning in every graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import polars as pl

from kgbf2.utils.caching import cached_property

IS_A = "is_a"
INSTANCE_OF = "instance_of"
EQUIVALENT_TO = "equivalent_to"
BROADER, NARROWER, RELATED = "broader", "narrower", "related"
"""The semantic relations of SKOS."""
CO_OCCURRENCE = "appears_in_sentence_with"
APPEARS_IN = "appears_in_document"
"""The relation from an entity to each document that mentions it."""
HAS_SENSE = "has_sense"
"""The relation from an ambiguous word to each entity that it can denote."""
WORD_PREFIX = "word:"
"""The prefix of the id of a node that stands for a word of a corpus."""
PROVISIONAL_PREFIX = "NEW:"
"""The prefix of the id of a new term, until a release gives it a permanent one."""
SAME_AS = "skos:exactMatch"
"""The symmetric relation between duplicate entities."""
BROAD_MATCH, NARROW_MATCH = "skos:broadMatch", "skos:narrowMatch"
MAPPING_RELATIONS = (SAME_AS, BROAD_MATCH, NARROW_MATCH)
"""The relations that `align` proposes. Curators can use them in any graph."""
PREDICTED = "PREDICTED"
UNKNOWN_RELATION = "unknown_relation"
"""The placeholder for the missing relation of an incomplete triple."""
UNKNOWN_ENTITY = "?"
"""The placeholder for the missing head or tail of an incomplete triple."""
CURATION = "curation"
"""The name of the source that holds the facts accepted by curators."""
CLASS_HIERARCHY_RELATIONS = (IS_A, "hypernym", BROADER, "child_of", "narrower_than")
"""The ids that loaders use for relations from a class or a concept to its parent."""
HIERARCHY_RELATIONS = (*CLASS_HIERARCHY_RELATIONS, "instance_hypernym", INSTANCE_OF)
"""The ids that loaders use for relations from an entity to its parent class."""


@dataclass(frozen=True)
class TableSchema:
    """The column types of a table, and the default values of its optional columns."""

    schema: pl.Schema
    defaults: Mapping[str, object] = field(default_factory=dict)

    def conform_frame(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Cast `frame` to this schema. Missing values become the column's default, an empty list or null."""
        frame_schema = frame.collect_schema()
        if unexpected := set(frame_schema) - set(self.schema):
            raise ValueError(f"frame has unexpected columns: {sorted(unexpected)}")
        missing = {
            name: pl.lit(None, dtype) for name, dtype in self.schema.items() if name not in frame_schema
        }
        return frame.with_columns(**missing).select(self._conformed_columns)

    def from_columns(self, **columns: Any) -> pl.LazyFrame:
        """Build a table from one list or series per column.

        >>> FACTS.from_columns(head=["dog"], relation=["is_a"], tail=["animal"]).collect().row(0)
        ('dog', 'is_a', 'animal', None, None, 'asserted')
        """
        return self.conform_frame(pl.LazyFrame(columns, schema={name: self.schema[name] for name in columns}))

    def create_empty(self) -> pl.LazyFrame:
        """Return a table with this schema and no rows."""
        return self._empty_frame.lazy()

    @cached_property
    def _empty_frame(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    @cached_property
    def _conformed_columns(self) -> list[pl.Expr]:
        """Cached, like `_empty_frame`, because one ingest uses each schema many times."""
        return [self._cast_and_fill(name) for name in self.schema]

    def _cast_and_fill(self, name: str) -> pl.Expr:
        dtype = self.schema[name]
        default = [] if dtype == pl.List else self.defaults.get(name)
        column = pl.col(name).cast(dtype)
        return column if default is None else column.fill_null(pl.lit(default, dtype))


def _define_table(defaults: Mapping[str, object] | None = None, /, **columns: Any) -> TableSchema:
    return TableSchema(pl.Schema(columns), defaults or {})


TRIPLE = ("head", "relation", "tail")
TRIPLE_KEY = pl.struct(TRIPLE).hash()
"""A 64-bit hash of a triple. It is valid only within one process, so it is never stored."""
_TRIPLE_COLUMNS = dict.fromkeys(TRIPLE, pl.String)
_STRING_LIST = pl.List(pl.String)
SYNONYM = pl.Struct({"text": pl.String, "scope": pl.String})  # scope: exact, broad, narrow or related

USER_LABEL_RANK = 0
"""The `rank` of a label from the user's label table."""
PRIMARY_LABEL_RANK = 100
"""The `rank` of a label from the vocabulary that defines the entity."""
CITED_LABEL_RANK = 1000
"""The `rank` of a label from a file that only references the entity."""

ENTITIES = _define_table(
    {"rank": PRIMARY_LABEL_RANK, "obsolete": False, "text_only": False},
    id=pl.String,
    label=pl.String,
    description=pl.String,
    rank=pl.Int32,  # among rows with the same id, the lowest rank provides the label and the description
    synonyms=pl.List(SYNONYM),
    types=_STRING_LIST,
    xrefs=_STRING_LIST,
    obsolete=pl.Boolean,
    replaced_by=_STRING_LIST,
    text_only=pl.Boolean,  # the entity occurs only in a corpus
)
RELATIONS = _define_table(
    dict.fromkeys(("symmetric", "transitive", "acyclic", "text"), False),
    id=pl.String,
    label=pl.String,
    iri=pl.String,
    inverse=pl.String,
    symmetric=pl.Boolean,
    transitive=pl.Boolean,
    acyclic=pl.Boolean,  # no entity may be its own ancestor
    domain=_STRING_LIST,
    range=_STRING_LIST,
    text=pl.Boolean,  # the relation is derived from a corpus
)
FACTS = _define_table(
    {"axiom": "asserted"},
    **_TRIPLE_COLUMNS,
    # The supporting and opposing counts. A row in which both are null is an unweighted statement, which
    # counts once however often its source repeats it.
    weight=pl.Float64,
    against=pl.Float64,
    axiom=pl.String,  # asserted, restriction or equivalence
)
DISJOINT = _define_table(first=pl.String, second=pl.String)
AXIOMS = _define_table(kind=pl.String, subject=pl.String, object=pl.String, relations=_STRING_LIST)
"""The OWL EL axioms that facts cannot express. The id of an anonymous class starts with `_:`.

With r as the first of `relations`, each `kind` states:
- `subclass`: subject ⊑ object. `disjoint`: subject ⊓ object ⊑ ⊥.
- `conjunct`: subject ≡ the intersection of the objects of all its rows. `existential`: subject ≡ ∃r.object.
- `domain`, `range`: the domain or the range of r is object.
- `subproperty`: the chain of all `relations` but the last is a subproperty of the last.
"""
MERGES = _define_table(id=pl.String, into=pl.String)
# `start` and `end` are character offsets in the document. The text stays in the workspace's corpus.
EVIDENCE = _define_table(**_TRIPLE_COLUMNS, document=pl.String, start=pl.Int64, end=pl.Int64)
PREDICTIONS = _define_table(
    **_TRIPLE_COLUMNS, score=pl.Float64, probability=pl.Float64, rank=pl.Int64, model=pl.String
)
_DECISION_COLUMNS = {
    **_TRIPLE_COLUMNS,  # for a new term, `head` is its id, and `relation` and `tail` are null
    # accepted, rejected, removed or unsure; also disputed (verdict), or retracted, undone or redone (log)
    "status": pl.String,
    "curator": pl.String,
    "time": pl.String,  # ISO 8601 in UTC, so that lexicographic order is chronological
    "model": pl.String,
    "comment": pl.String,
    "batch": pl.String,  # the id shared by the decisions that were recorded together
    "label": pl.String,
    "description": pl.String,
    "text": pl.String,  # the text of an accepted or removed synonym: see `kgbf2.graph.synonyms`
}
DECISIONS = _define_table(
    {"pinned": False},
    **_DECISION_COLUMNS,
    # the batches whose decisions on this link are superseded, the undone batch, or the canceled undos
    replaces=_STRING_LIST,
    namesakes=_STRING_LIST,  # the entities that already had the new term's name when it was created
    sheet=pl.String,  # a digest of the path of the spreadsheet that the decision was read from
    pinned=pl.Boolean,  # the triple refers to a source's exact ids, so obsolete ids are not replaced
    to_relation=pl.String,  # with `to_tail`, the link that a correction accepts in place of this one
    to_tail=pl.String,
)
VERDICTS = _define_table(
    **_DECISION_COLUMNS,
    curators=_STRING_LIST,
    flag=pl.String,  # the reason why the decision must be reviewed again
    stated=pl.Boolean,  # the sources contain the link or term
    applies=pl.Boolean,  # the head and tail map to current entities
    link=pl.UInt64,  # a hash that is equal for equivalent triples, valid within one process
)

SOURCE_TABLES = {
    "entities": ENTITIES,
    "relations": RELATIONS,
    "facts": FACTS,
    "disjoint": DISJOINT,
    "merges": MERGES,
    "evidence": EVIDENCE,
    "axioms": AXIOMS,
}


@dataclass(frozen=True)
class Tables:
    """The tables of one source, or of one batch from a loader."""

    entities: pl.LazyFrame = field(default_factory=ENTITIES.create_empty)
    relations: pl.LazyFrame = field(default_factory=RELATIONS.create_empty)
    facts: pl.LazyFrame = field(default_factory=FACTS.create_empty)
    disjoint: pl.LazyFrame = field(default_factory=DISJOINT.create_empty)
    merges: pl.LazyFrame = field(default_factory=MERGES.create_empty)
    evidence: pl.LazyFrame = field(default_factory=EVIDENCE.create_empty)
    axioms: pl.LazyFrame = field(default_factory=AXIOMS.create_empty)

    def items(self) -> Iterator[tuple[str, pl.LazyFrame]]:
        """Iterate over pairs of table name and table."""
        return ((table.name, getattr(self, table.name)) for table in fields(self))

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        """Read each table from `NAME.parquet` in `directory`. Earlier formats have no table `axioms`."""
        paths = {name: directory / f"{name}.parquet" for name in SOURCE_TABLES}
        return cls(
            **{
                name: pl.scan_parquet(path.read_bytes())
                for name, path in paths.items()
                if name != "axioms" or path.exists()
            }
        )

    @classmethod
    def concat(cls, *parts: "Tables") -> Self:
        """Concatenate each table of `parts`, in order."""
        return cls(
            **{
                name: pl.concat(
                    [table.create_empty(), *(table.conform_frame(getattr(part, name)) for part in parts)]
                )
                for name, table in SOURCE_TABLES.items()
            }
        )
