"""Loaders for documents as JSON objects: one per line, in an array, or keyed by id."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import WRONG_FILE_REMEDY
from kgbf2.reading.loader import Match, Report
from kgbf2_loaders.corpora.batches import Document, join_paragraphs

_ID_KEYS = ("id", "_id", "pmid", "doc_id", "docid", "document_id", "note_id", "url")
_TITLE_KEYS = ("title", "question")
_BODY_KEYS = (
    *("abstract", "text", "body", "content", "contents", "sentence", "sentences", "note_text"),
    *("contexts", "long_answer"),  # PubMedQA
)

_BODY_FIELD = re.compile(rf'"(?:{"|".join(_BODY_KEYS)})"\s*+:\s*+\[?\s*+"', re.IGNORECASE)
_GRAPH_FIELD = re.compile(r'"(?:predicate|relation|@context|@id|graphs|nodes)"\s*:')
_COLLECTION_START = re.compile(r'\s*(?:\[\s*\{|\{\s*"[^"]*"\s*:\s*[\[{]|\{[ \t]*\n)')


def detect_jsonl(file: InputFile) -> Match:
    head = file.head.lstrip()
    if not head.startswith("{") or not _has_documents(head):
        return Match.NO
    is_line_delimited = file.suffix in (".jsonl", ".ndjson") or re.match(r"\{.*\}[^\S\n]*+\n\s*+\{", head)
    return Match.CERTAIN if is_line_delimited or not _COLLECTION_START.match(head) else Match.POSSIBLE


def detect_json(file: InputFile) -> Match:
    return Match.LIKELY if _COLLECTION_START.match(file.head) and _has_documents(file.head) else Match.NO


def _has_documents(head: str) -> bool:
    return bool(_BODY_FIELD.search(head)) and not _GRAPH_FIELD.search(head)


def read_jsonl(file: InputFile, report: Report) -> Iterator[Document]:
    """Yield one document per non-empty line of `file`."""
    lines = ((number, line) for number, line in file.lines() if line.strip())
    records = ((f"{file.path.name}:{number}", decode_json(line, file, number)) for number, line in lines)
    return _convert_records(records, report)


def read_json(file: InputFile, report: Report) -> Iterator[Document]:
    """Yield the documents of a `file` that is one record, an array of records, or a map from id to record."""
    value = decode_json(file.text(), file)
    if isinstance(value, dict) and not _to_document("", value):
        arrays = [member for member in value.values() if isinstance(member, list)]
        if len(arrays) != 1:
            return _convert_records(value.items(), report)
        value = arrays[0]  # A wrapper such as {"documents": [...]}.
    records = enumerate(value if isinstance(value, list) else [value], 1)
    return _convert_records(((f"{file.path.name}:{number}", record) for number, record in records), report)


def decode_json(text: str, file: InputFile, line_number: int | None = None) -> object:
    """Parse `text`, which is `file` or its line `line_number`, and raise `InputError` if it is invalid."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise file.error("the JSON is nested too deeply", WRONG_FILE_REMEDY, line_number) from None
    except msgspec.DecodeError as error:
        remedy = "If the file is truncated, download it again. Otherwise fix the JSON."
        raise file.error(str(error), remedy, line_number) from None


def _convert_records(records: Iterable[tuple[str, object]], report: Report) -> Iterator[Document]:
    for default_id, record in records:
        if document := _to_document(default_id, record):
            yield document
        else:
            report.skip("records with no text field (such as text, abstract or body)")


def _to_document(default_id: str, record: object) -> Document | None:
    """Return `record`'s id and text, or None if it has no text. `default_id` is used if it has no id."""
    if not isinstance(record, dict):
        return None
    fields = {key.lower(): value for key, value in record.items()}
    title = join_paragraphs(*(_to_text(fields.get(key)) for key in _TITLE_KEYS))
    body = join_paragraphs(*(_to_text(fields.get(key)) for key in _BODY_KEYS))
    if not title and not body:
        return None
    id_key = next((key for key in _ID_KEYS if isinstance(fields.get(key), str | int)), None)
    id = (
        default_id
        if id_key is None
        else f"PMID:{fields[id_key]}"
        if id_key == "pmid"
        else str(fields[id_key])
    )
    return id, body if body.startswith(f"{title}\n") else join_paragraphs(title, body)


def _to_text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return join_paragraphs(*(item for item in items if isinstance(item, str)))
