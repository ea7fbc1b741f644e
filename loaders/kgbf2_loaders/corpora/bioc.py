"""Loader for BioC collections in XML or JSON, such as the exports of PubTator 3 and PubMed Central."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Batch, IngestOptions, Match, Report
from kgbf2.reading.xml import Element, get_local_name, get_root_name, iter_elements
from kgbf2_loaders.corpora.annotated import AnnotatedArticle, convert_articles
from kgbf2_loaders.corpora.json_documents import decode_json

_CONCEPT_ID_KEYS = ("identifier", "concept_id", "mesh", "ncbi gene", "ncbi taxonomy", "cui")
_RELATION_NAME_KEYS = ("type", "relation", "relation type")
_ROLE_KEYS = (("entity1", "entity2"), ("role1", "role2"), ("chemical", "disease"), ("gene1", "gene2"))
_NON_PROSE_PASSAGE_TYPES = ("ref", "table")
_MAX_WRAPPER_DEPTH = 3


class _Location(msgspec.Struct):
    offset: int
    length: int


class _Node(msgspec.Struct):
    refid: str


class _Item(msgspec.Struct):
    """A document, passage, sentence, annotation or relation. Each has some of these fields."""

    id: str | int | None = None
    infons: dict[str, Any] = {}
    offset: int = 0
    text: str | None = None
    passages: "list[_Item]" = []
    sentences: "list[_Item]" = []
    annotations: "list[_Item]" = []
    relations: "list[_Item]" = []
    locations: list[_Location] = []
    nodes: list[_Node] = []

    def get_infon(self, *keys: str) -> str:
        """Return the value of the first of the lowercase `keys` that has one, or the empty string."""
        infons = {key.lower(): value for key, value in self.infons.items()}
        value = next((infons[key] for key in keys if infons.get(key)), "")
        if isinstance(value, dict):  # A role in PubTator 3's JSON.
            return f"{value.get('type')}|{value.get('identifier')}"
        return str(value).strip()


def detect_bioc(file: InputFile) -> Match:
    head = file.head
    if get_root_name(file) == "collection":
        return Match.CERTAIN if "<passage" in head and "<offset" in head else Match.NO
    is_json = head.lstrip().startswith(("{", "[")) and re.search(r'"passages"\s*:\s*\[', head)
    return Match.SPECIAL if is_json and '"offset"' in head else Match.NO


def read_bioc(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Batch]:
    """Yield the documents, facts and concepts of `files`."""
    articles = (
        _convert_document(file, document, f"{file.path.name}:{number}", line, report)
        for file in files
        for number, (line, document) in enumerate(_iter_documents(file, report), 1)
    )
    return convert_articles(articles, options, report)


def _iter_documents(file: InputFile, report: Report) -> Iterator[tuple[int | None, _Item]]:
    """Yield the line number, if it is known, and the content of each document in `file`."""
    records: Iterator[tuple[int | None, object]]
    if get_root_name(file):
        elements = iter_elements(file, "document", report=report)
        records = ((element.sourceline, _convert_element(element)) for element in elements)
    elif file.suffix in (".jsonl", ".ndjson") or re.match(r"\s*\{.*\}[^\S\n]*+\n\s*+\{", file.head):
        values = ((number, decode_json(line, file, number)) for number, line in file.lines() if line.strip())
        records = ((number, record) for number, value in values for record in _find_records(value))
    else:
        records = ((None, record) for record in _find_records(decode_json(file.text(), file)))
    for line, record in records:
        try:
            yield line, msgspec.convert(record, _Item, strict=False)
        except (msgspec.ValidationError, RecursionError) as error:
            raise file.error(f"a document is not valid BioC ({error})", "Export it again.", line) from None


def _find_records(value: object, depth: int = 0) -> Iterator[object]:
    """Yield the documents in `value`, which is a document, or a collection of them in any wrapper."""
    if isinstance(value, dict) and "passages" in value:
        yield value
    elif isinstance(value, dict | list) and depth <= _MAX_WRAPPER_DEPTH:
        for member in value.values() if isinstance(value, dict) else value:
            yield from _find_records(member, depth + 1)


def _convert_element(element: Element) -> dict[str, Any]:
    """Convert an XML `element` to the structure of BioC's JSON form."""
    record: dict[str, Any] = {**element.attrib, "infons": {}}
    for child in element:
        if (name := get_local_name(child)) == "infon":
            record["infons"][child.get("key", "")] = child.text
        elif name == "text":
            record[name] = "".join(child.itertext())
        elif name in ("id", "offset"):
            record[name] = (child.text or "").strip()
        elif name in ("passage", "sentence", "annotation", "relation", "location", "node"):
            if not isinstance(record.get(f"{name}s"), list):
                record[f"{name}s"] = []
            record[f"{name}s"].append(_convert_element(child))
    return record


def _convert_document(
    file: InputFile, document: _Item, default_id: str, line: int | None, report: Report
) -> AnnotatedArticle:
    passages = [item for item in document.passages if item.get_infon("type") not in _NON_PROSE_PASSAGE_TYPES]
    report.skip("references and tables in articles", len(document.passages) - len(passages))
    segments = [segment for item in passages for segment in ([item] if item.text else item.sentences)]
    # A line break within a passage does not end a sentence.
    texts = [(segment.text or "").replace("\n", " ") for segment in segments]
    article = AnnotatedArticle(_find_document_id(document) or default_id, texts[:] or [""])

    offsets, starts = (
        [segment.offset for segment in segments],
        [0, *accumulate(len(text) + 1 for text in texts)],
    )
    items = [document, *passages, *(sentence for item in passages for sentence in item.sentences)]
    concept_ids, segment_indices = {}, {id(segment): index for index, segment in enumerate(segments)}
    for item in items:
        for annotation in item.annotations if segments else ():
            concept_ids[str(annotation.id)] = annotation.get_infon(*_CONCEPT_ID_KEYS)
            # BC5CDR lists each part of a composite mention again.
            if not annotation.locations or annotation.get_infon("compositerole") == "IndividualMention":
                continue
            location = annotation.locations[0]
            index = segment_indices.get(id(item), max(bisect_right(offsets, location.offset) - 1, 0))
            start = max(starts[index] + location.offset - offsets[index], 0)
            end = min(start + max(location.length, 0), starts[-1])
            start = min(start, end)
            is_contiguous = annotation.text and len(annotation.locations) == 1
            surface_form = str(annotation.text) if is_contiguous else article.text[start:end]
            mention_type, concept_id = annotation.get_infon("type"), concept_ids[str(annotation.id)]
            if warning := article.add_mention(start, end, surface_form, mention_type, concept_id, report):
                report.warn(file.path, f"in {article.id}, {warning}", line)
    for relation in (relation for item in items for relation in item.relations):
        _add_relation(article, relation, concept_ids, report)
    return article


def _add_relation(
    article: AnnotatedArticle, relation: _Item, concept_ids: dict[str, str], report: Report
) -> None:
    """Add `relation`, whose ends are named by infons, or are annotations that `concept_ids` maps to ids."""
    candidates = [
        *([relation.get_infon(key) for key in keys] for keys in _ROLE_KEYS),
        [concept_ids.get(node.refid, "") for node in relation.nodes],
    ]
    ends = next((ends for ends in candidates if len(ends) == 2 and all(ends)), None)
    if not ends or not (name := relation.get_infon(*_RELATION_NAME_KEYS)):
        report.skip("relations that lack a type or two concept ids")
        return
    for index, end in enumerate(ends):
        if typed_id := re.fullmatch(r"([A-Z][A-Za-z]+)\|(.+)", end):  # Such as Gene|7157.
            ends[index] = typed_id[2]
            article.concept_types.setdefault(typed_id[2], typed_id[1])
    article.relations.append((ends[0], name, ends[1]))


def _find_document_id(document: _Item) -> str:
    """Return the PMID of `document`, or else its id. PubMed Central's numeric ids are not PMIDs."""
    front = document.passages[0] if document.passages else document
    pmc_id = front.get_infon("article-id_pmc").removeprefix("PMC")
    return front.get_infon("article-id_pmid") or (f"PMC{pmc_id}" if pmc_id else str(document.id or ""))
