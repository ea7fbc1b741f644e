"""Infers the properties and the literal forms that an OWL or RDF file uses for texts and provenance."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kgbf2.curation.editing.syntaxes.editor import find_mode, format_timestamp, list_curators
from kgbf2.curation.editing.syntaxes.statements import (
    DC,
    DCTERMS,
    OBO_IN_OWL,
    RDFS,
    SKOS,
    XSD,
    Annotation,
    Literal,
    Statement,
)
from kgbf2.curation.patches.contents import (
    COMMENT,
    CONTRIBUTOR,
    CONTRIBUTOR_NAME,
    DATE,
    SOURCE,
    Provenance,
    TermKind,
)
from kgbf2.graph.source_graph import SourceGraph

_CONTRIBUTOR_PROPERTIES = (
    CONTRIBUTOR,
    CONTRIBUTOR_NAME,
    f"{DCTERMS}creator",
    f"{DC}creator",
    f"{OBO_IN_OWL}created_by",
)
_DATE_PROPERTIES = (DATE, f"{DC}date", f"{DCTERMS}created", f"{OBO_IN_OWL}creation_date")
_STANDARD_LABELS = (f"{RDFS}label", f"{SKOS}prefLabel")


class Conventions:
    """The conventions of the `statements` of a file whose graph is `graph`. `ids` maps IRIs to entity ids.

    A property holds labels, definitions or synonyms if the loader read these from its values, so the options
    of the ingest count too. `language` is the tag of the file's labels.
    """

    def __init__(
        self,
        statements: Iterable[Statement],
        graph: SourceGraph,
        ids: Mapping[str, str],
        language: str | None,
    ) -> None:
        self._language = language
        entities = graph.entities.select("id", "label", "description", "synonyms")
        texts_by_id = {id: texts for id, *texts in entities.iter_rows()}
        self._forms: dict[str, Counter[tuple[str | None, str | None]]] = defaultdict(Counter)
        """How often the literals of each property have each language tag and datatype."""
        self._link_counts = Counter[str]()
        self._label_counts, self._definition_counts = Counter[str](), Counter[str]()
        self._scope_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for statement in statements:
            predicate, value = statement.predicate, statement.value
            if not isinstance(value, Literal):
                self._link_counts[predicate] += 1
                continue
            self._forms[predicate][value.language, value.datatype] += 1
            if texts := texts_by_id.get(ids.get(statement.subject, "")):
                label, description, synonyms = texts
                if (text := normalize_text(value.text)) == label:
                    self._label_counts[predicate] += 1
                elif value.text.strip() == description:
                    self._definition_counts[predicate] += 1
                self._scope_counts[predicate].update(
                    item["scope"] for item in synonyms if item["text"] == text
                )

    def list_label_properties(self, kind: TermKind) -> list[str]:
        """Return every property that holds the label of most labeled terms."""
        threshold = max(self._label_counts.values(), default=0) / 2
        properties = [predicate for predicate, count in self._label_counts.items() if count > threshold]
        return [predicate for predicate in properties if not self._is_synonym_property(predicate)] or [
            kind.label_property
        ]

    def get_definition_property(self, kind: TermKind) -> str:
        return find_mode(self._definition_counts.elements(), kind.definition_property)

    def get_scope(self, predicate: str) -> str | None:
        """Return the scope of the synonyms that `predicate` holds, or None if it holds none."""
        return find_mode(self._scope_counts[predicate].elements(), None)

    def get_synonym_property(self, scope: str, default: str) -> str:
        """Return the property that holds the most synonyms with `scope`, or else `default`."""
        counts = {
            predicate: counts[scope]
            for predicate, counts in list(self._scope_counts.items())
            if self.get_scope(predicate) == scope and self._is_synonym_property(predicate)
        }
        return max(counts, key=counts.__getitem__, default=default)

    def build_literal(self, predicate: str, text: str) -> Literal:
        """Return `text` with the language tag or the datatype that the values of `predicate` have."""
        forms = self._forms[predicate] or self._forms[find_mode(self._label_counts.elements(), "")]
        language, datatype = find_mode(forms.elements(), (self._language, None))
        if language:
            tags = (tag for tag, _ in forms if tag and tag.lower() == self._language)
            return Literal(text, next(tags, language))
        return Literal(text, None, datatype if datatype == f"{XSD}string" else None)

    def build_annotations(self, provenance: Provenance) -> list[Annotation]:
        """Return `provenance` in the properties that the file uses most, or else in those of a patch."""
        annotations: list[Annotation] = []
        orcid_count = len(provenance.orcids)
        for index, curator in enumerate(list_curators(provenance)):
            if index < orcid_count:
                predicate = self._select_property(_CONTRIBUTOR_PROPERTIES, CONTRIBUTOR, counts_links=True)
            else:
                predicate = self._select_property(
                    _CONTRIBUTOR_PROPERTIES, CONTRIBUTOR_NAME, counts_links=False
                )
            is_link = index < orcid_count and self._link_counts[predicate] >= self._forms[predicate].total()
            annotations.append((predicate, curator if is_link else Literal(curator)))
        predicate = self._select_property(_DATE_PROPERTIES, DATE, counts_links=False)
        _, datatype = find_mode(self._forms[predicate].elements(), (None, f"{XSD}dateTime"))
        timestamp = format_timestamp(provenance)
        annotations.append(
            (predicate, Literal(timestamp[:10] if datatype == f"{XSD}date" else timestamp, None, datatype))
        )
        values = provenance.to_annotations()
        return annotations + [(name, Literal(value)) for name in (SOURCE, COMMENT) for value in values[name]]

    def _is_synonym_property(self, predicate: str) -> bool:
        """Return whether `predicate` holds synonyms, as opposed to labels, some of which become synonyms."""
        return (
            predicate not in _STANDARD_LABELS
            and self._scope_counts[predicate].total() > self._label_counts[predicate]
        )

    def _select_property(self, candidates: Sequence[str], default: str, *, counts_links: bool) -> str:
        counts = {
            name: self._forms[name].total() + counts_links * self._link_counts[name] for name in candidates
        }
        return max(counts, key=counts.__getitem__) if any(counts.values()) else default


def normalize_text(text: str) -> str:
    """Return `text` as the graph holds a label or a synonym."""
    return unicodedata.normalize("NFC", text.strip())
