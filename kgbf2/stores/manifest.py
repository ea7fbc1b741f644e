"""The manifest, which lists a store's tables and counts. It is all that `status` needs to read.

The field names of these structs are the keys of the stored JSON.
"""

import hashlib

import msgspec

from kgbf2.errors import StoreError

FORMAT_VERSION = 3
"""The store format that kgbf2 writes. `kgbf2.stores.migrations` upgrades earlier ones."""
FIRST_FORMAT_WITH_CHECKSUMS = 3
"""From this format on, every table in a workspace must have a checksum."""


class Attachment(msgspec.Struct, frozen=True, kw_only=True):
    """The selection of an external graph in a Neo4j database. Empty `labels` or `types` select all."""

    labels: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    id_property: str | None = None
    label_property: str | None = None
    query: str | None = None


class SourceInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata of one source."""

    format: str
    ingested: str
    """The time of ingestion, in ISO 8601 and UTC."""
    entities: int
    facts: int
    key: str
    """The storage key of this version of the source's tables."""
    corpus: str | None = None
    """The subdirectory of `corpora` that holds the source's text, in the workspace that ingested it."""
    lexicon: str | None = None
    """A digest of the entity names that the text was linked with. When it changes, the text is relinked."""
    attachment: Attachment | None = None
    """Set if the source is an external graph: one in the server that kgbf2 did not load."""
    namespaces: dict[str, str] = {}
    """The source's non-standard IRI namespaces by prefix, which a patch must use too."""
    language: str | None = None
    """The language tag of the source's labels, which a patch gives to new terms."""
    declares_classes: bool = False
    """Whether each labeled entity is an OWL class, unless its types or facts make it an individual."""
    has_axioms: bool = False
    """Whether the table `axioms` has rows. Earlier formats do not store that table."""


class PredictionsInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The row count and the storage key of one model's predictions."""

    count: int
    key: str
    model_key: str | None = None
    """The `key` in the card of the model that made them, or None if an earlier format did not record it."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of one revision of a store."""

    format_version: int = FORMAT_VERSION
    revision: str = ""
    """A unique id, which changes with every write."""
    entities: int = 0
    relations: dict[str, int] = {}
    """The fact count of each relation."""
    types: dict[str, int] | None = None
    """The entity count of the most frequent types, or None if an earlier format did not count them."""
    sources: dict[str, SourceInfo] = {}
    predictions: dict[str, PredictionsInfo] = {}
    """By label, which is usually the model's name: see `kgbf2.stores.ownership`."""
    decisions: list[str] = []
    """The storage keys of the decision log's parts, oldest first."""

    @property
    def sources_key(self) -> str:
        """A digest that changes when a source is added, replaced or removed."""
        return compute_digest({name: source.key for name, source in self.sources.items()})

    @property
    def predictions_key(self) -> str:
        """A digest that changes when any model's predictions do."""
        return compute_digest(self.predictions)

    @property
    def table_keys(self) -> set[str]:
        """The storage keys of all sources, predictions and parts of the decision log."""
        source_keys = {info.key for info in self.sources.values()}
        return source_keys.union((info.key for info in self.predictions.values()), self.decisions)

    @property
    def corpora(self) -> set[str]:
        """The directory names of the corpora that the sources reference."""
        return {source.corpus for source in self.sources.values() if source.corpus}

    @property
    def has_folded_decisions(self) -> bool:
        """Whether a format before 3 applied decisions, each also to the inverse of a restriction."""
        return self.format_version < 3 and bool(self.decisions)

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self))

    @classmethod
    def from_json(cls, content: bytes | str, location: str) -> "Manifest":
        """Decode `content`. If it is invalid or in a newer format, the `StoreError` names `location`."""
        try:
            version = msgspec.json.decode(content, type=_VersionHeader).format_version
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{location} was written by a newer kgbf2 (format {version}; this one reads up to "
                    f"{FORMAT_VERSION}). Upgrade kgbf2."
                )
            return msgspec.json.decode(content, type=cls)
        except msgspec.DecodeError as error:
            raise StoreError(f"{location} is damaged ({error}). Restore it from a backup.") from None


def compute_digest(content: object) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`, encoded as JSON."""
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:16]


class _VersionHeader(msgspec.Struct):
    """The one field that the manifests of all format versions have."""

    format_version: int
