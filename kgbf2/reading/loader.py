"""The loader interface: a loader reads files with `IngestOptions`, fills a `Report`, and yields batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

if TYPE_CHECKING:  # The CLI imports `IngestOptions` at startup, and Polars is slow to import.
    import polars as pl

    from kgbf2.graph.schema import Tables
    from kgbf2.reading.input import InputFile

ColumnsOption: TypeAlias = str | Mapping[str, str | int | None]
WhereOption: TypeAlias = str | Sequence[str] | Mapping[str, str | int | None]


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    """The user's options for one ingest."""

    format: str | None = None
    """The loader's name. By default it is detected from each file's name and content."""
    source: str | None = None
    """The source's name. By default the ontology's IRI, or else the resolved path."""
    encoding: str | None = None
    """The encoding of files without a byte-order mark. By default that of the format, usually UTF-8."""
    skip_invalid: bool = False
    """RDF and PubTator: skip and count invalid lines."""
    dry_run: bool = False
    """Read the inputs and return the report, without changing the workspace or the store."""

    columns: ColumnsOption = ""
    """Tables: the column of each role, as a name or a position from 1: `"head=x_id,tail=3"`, or a mapping."""
    relation: str | None = None
    """Tables: the relation of every row."""
    where: WhereOption = ()
    """Tables: conditions that a row must satisfy, such as `"active=1"` or `"score>=700"`."""
    header: bool | None = None
    """Tables: whether the first row names the columns. By default it is detected."""
    sheets: Sequence[str] = ()
    """Workbooks: read only these sheets."""

    prefix: str | None = None
    """The prefix for ids that have none: with `MESH`, `D015738` becomes `MESH:D015738`."""
    languages: Sequence[str] = ("en",)
    """The languages of the labels, in order of preference."""
    label_properties: Sequence[str] = ()
    synonym_properties: Sequence[str] = ()
    definition_properties: Sequence[str] = ()
    """With the two above: RDF properties or node attributes to read, in preference to the built-in ones."""
    keep_provenance: bool = False
    """RDF and ontologies: also read authorship, sources and scheme membership as facts."""

    symmetric: Sequence[str] = ()
    transitive: Sequence[str] = ()
    inverses: Mapping[str, str] = field(default_factory=dict)
    """With `symmetric` and `transitive`: relation properties for formats that cannot declare them."""
    merge: bool = False
    """Merge the entities that SSSOM or MRCONSO declares equivalent."""

    vocabularies: Sequence[str] = ()
    """UMLS: read only these source vocabularies."""
    keep_suppressed: bool = False
    """UMLS: also read the rows marked as suppressible or obsolete."""
    drop_generic: bool = False
    """SemMedDB: skip predications about generic concepts."""

    mentions_only: bool = False
    """PubTator: skip the relation rows."""
    window: int = 5
    """Text: the maximum distance in words between two co-occurring mentions."""
    max_text_edges: int | None = None
    """Text: the maximum number of co-occurrence edges, and separately of document edges."""
    all_words: bool = False
    """Text: also create nodes for the words that match no entity."""
    document_edges: bool = False
    """Text: also create a node for each document, and link the mentioned entities to it."""

    @property
    def has_table_options(self) -> bool:
        """Whether `columns`, `relation`, `where` or `header` is set."""
        return bool(self.columns or self.where) or self.relation is not None or self.header is not None


class IngestKeywords(TypedDict, total=False):
    """`IngestOptions` as the keyword arguments of `Project.ingest`."""

    format: str | None
    source: str | None
    encoding: str | None
    skip_invalid: bool
    dry_run: bool
    columns: ColumnsOption
    relation: str | None
    where: WhereOption
    header: bool | None
    sheets: Sequence[str]
    prefix: str | None
    languages: Sequence[str]
    label_properties: Sequence[str]
    synonym_properties: Sequence[str]
    definition_properties: Sequence[str]
    keep_provenance: bool
    symmetric: Sequence[str]
    transitive: Sequence[str]
    inverses: Mapping[str, str]
    merge: bool
    vocabularies: Sequence[str]
    keep_suppressed: bool
    drop_generic: bool
    mentions_only: bool
    window: int
    max_text_edges: int | None
    all_words: bool
    document_edges: bool


MAX_WARNINGS = 20


@dataclass
class Report:
    """The counts and warnings of one source. A loader must count here everything that it skips."""

    read: Counter[str] = field(default_factory=Counter)
    """The number of items read, keyed by a plural noun such as "rows" or "terms"."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of items skipped, keyed by a reason such as "labels in other languages"."""
    warnings: list[str] = field(default_factory=list)
    warning_count: int = 0
    declared_name: str | None = None
    """The source name that the input declares, such as an ontology's IRI."""
    all_declared_names: set[str] = field(default_factory=set)
    """The `declared_name` that each file would have alone."""
    namespaces: dict[str, str] = field(default_factory=dict)
    """A mapping from each prefix in the input's ids to its IRI namespace."""
    language: str | None = None
    """The language tag of the input's labels, if it tags them."""
    declares_classes: bool = False
    """Whether the input declares each labeled entity as an OWL class or individual."""
    imports: list[str] = field(default_factory=list)
    """The IRIs of the ontologies that the input imports."""
    root_ids: set[str] = field(default_factory=set)
    """The terms that the input declares to be roots of its hierarchy."""
    conflicting_labels: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each term that has several in one language, as when two terms were given one id."""
    property_names: set[str] = field(default_factory=set)
    """The names that `IngestOptions.label_properties` and the like can refer to in this input."""
    load_existing_ids: Callable[[], pl.Series] | None = None
    """Returns the entity ids of the graph and of this ingest's earlier sources. It is set before reading."""
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the path of each table, the column that was read for each role."""

    def skip(self, what_and_why: str, count: int = 1) -> None:
        """Add `count` to the number of items skipped for the reason `what_and_why`."""
        if count:
            self.skipped[what_and_why] += count

    def warn(self, path: str | PathLike[str], message: str, line: int | None = None) -> None:
        """Record a problem that does not affect the facts. Only the first `MAX_WARNINGS` are stored."""
        self.warning_count += 1
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(f"{path}: {message}" if line is None else f"{path}, line {line}: {message}")


@dataclass(frozen=True)
class Documents:
    """A batch of documents from a corpus."""

    texts: pl.DataFrame
    """The columns `id` and `text`."""
    mentions: pl.DataFrame | None = None
    """The corpus's entity annotations: `document` (a row index of `texts`), `start`, `end` and `entity`."""
    citations: pl.DataFrame | None = None
    """For documents that later records can revise or delete, one row per record, in order: `id`, `document`
    (a row index of `texts`, or null), `revised` (YYYYMMDD, or null) and `is_deletion`."""


Batch: TypeAlias = "Tables | Documents"


class Match(IntEnum):
    """A loader's confidence that a file is in its format. The most confident loader reads the file."""

    NO = 0
    POSSIBLE = 1
    """The format cannot be excluded. For example, any file may be plain text."""
    LIKELY = 2
    """A generic format matches, such as a table of three columns."""
    CERTAIN = 3
    """The name or the content is specific to this format."""
    SPECIAL = 4
    """The file is a specialization of a format for which another loader reports `CERTAIN`."""


@dataclass(frozen=True)
class Loader:
    """A file format. Register it, or a sequence of loaders, in the entry point group `kgbf2.loaders`."""

    name: str
    summary: str
    recognise: Callable[[InputFile], Match]
    read: Callable[[Sequence[InputFile], IngestOptions, Report], Iterator[Batch]]
    """Receives all of a source's files in this format. It need not normalize ids."""
    read_object: Callable[[Any, IngestOptions, Report], Iterator[Batch]] | None = None
    object_types: tuple[str, ...] = ()
    """The classes that `read_object` accepts, as `package.Class` strings to avoid importing them."""
    owns_folder: bool = False
    """Whether other files in the same directory are skipped, since the format has auxiliary files."""
    accepts_table_options: bool = False
    """Whether `read` applies the options `columns`, `relation`, `where` and `header`."""
    is_companion: Callable[[InputFile], bool] = lambda file: False
    """Whether a file only supplements others, like a list of names. Such a file joins their source."""
