"""Result types of the Python API. With `--json`, the CLI prints the same fields."""

from msgspec import Struct

from kgbf2.stores.manifest import SourceInfo


class SampleFact(Struct, frozen=True):
    """A fact that an ingest report shows. An entity without a label is labeled with its id."""

    head: str
    relation: str
    tail: str
    head_label: str
    tail_label: str


class IngestedSource(Struct, frozen=True, kw_only=True):
    """The summary of one ingested source."""

    source: str
    format: str
    entities: int
    facts: int
    negatives: int
    """The number of triples that the source states to be false."""
    definitions: int
    synonyms: int
    obsolete: int
    """With the two above: the numbers of entities that have a definition, have synonyms and are obsolete."""
    entities_joined: int
    """The number of entities that other sources already contained."""
    replaced: bool
    replaced_sources: list[str]
    """The names of the sources that this one replaced. They differ from `source` after a move or rename."""
    facts_added: int
    facts_removed: int
    read: dict[str, int]
    skipped: dict[str, int]
    columns: dict[str, dict[str, str]]
    """For the path of each table, the column that was read for each role."""
    sample_facts: list[SampleFact]
    """The source's first three facts."""
    warnings: list[str]
    warning_count: int


class IngestResult(Struct, frozen=True, kw_only=True):
    """The result of `Project.ingest`."""

    entities: int
    facts: int
    """`entities` and `facts` count the entire graph after the ingest."""
    skipped: dict[str, int]
    """The number of skipped items by reason, summed over the sources."""
    sources: list[IngestedSource]
    dry_run: bool
    """Whether nothing was written, so that the counts are those that the graph would have."""


class RemoveSourceResult(Struct, frozen=True, kw_only=True):
    """The result of removing a source."""

    source: str
    facts: int
    models: list[str]
    """The models that were trained on the source, and still retain information from it."""


class RemoveModelResult(Struct, frozen=True, kw_only=True):
    """The result of removing a model and its predictions."""

    model: str
    predictions: int


class ProjectStatus(Struct, frozen=True, kw_only=True):
    """The result of `Project.status`."""

    entities: int
    facts: int
    relations: dict[str, int]
    types: dict[str, int]
    """The entity counts of the 200 most frequent types."""
    sources: dict[str, SourceInfo]
    models: list[str]
    predictions: dict[str, int]
    """The number of stored predictions by label, including those of other workspaces' models."""
    prediction_labels: dict[str, str]
    """The label of each of `models` that has predictions. It is the name, unless another model took that."""


class ExportResult(Struct, frozen=True, kw_only=True):
    """The result of an export."""

    format: str
    facts: int
