"""Input validation for third-party parsers.

Oxigraph enforces no limits, so these checks keep it from exhausting the stack or memory, and resolve JSON-LD
contexts without network access.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from kgbf2.graph.curies import NAMESPACES
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import (
    MAX_EXPANSION_RATIO,
    MAX_NESTING_DEPTH,
    MAX_XML_ENTITY_LENGTH,
    WRONG_FILE_REMEDY,
    LimitExceededError,
    exceeds_expansion_limit,
    validate_prefix_iri,
)
from kgbf2.reading.loader import Report
from kgbf2_loaders.ontologies.triples import SYNTAX_ERROR_REMEDY

_TRIPLE_TERM_START, _TRIPLE_TERM_END = "<<(", ")>>"
_TURTLE_TOKEN = "|".join(
    [
        r"<<\(|\)>>|<[^<>\s]*>|#.*|\\.",
        *(rf"{quote * 3}(?s:\\.|.)*?{quote * 3}|{quote}(?:[^{quote}\\\n]|\\.)*{quote}" for quote in "\"'"),
    ]
)
_ENTITY_DECLARATION = re.compile(r"<!ENTITY[\s%]*+([^\s<]++)([^<]*+)")
_ENTITY_REFERENCE = re.compile(r"&([^&;]++);")

_SCHEMA_ORG_CONTEXT = {
    "@vocab": NAMESPACES["schema"][0],
    "schema": NAMESPACES["schema"][0],
    "id": "@id",
    "type": "@type",
}
_WORDNET_CONTEXT = {
    "@vocab": NAMESPACES["gwa"][0],
    **{prefix: NAMESPACES[prefix][0] for prefix in ("ontolex", "vartrans", "lime", "rdf", "ili")},
    "lemma": "ontolex:canonicalForm",
    "writtenForm": "ontolex:writtenRep",
    "gloss": "rdf:value",
    "synsetRef": {"@id": "ontolex:reference", "@type": "@id"},
    "relations": {"@reverse": "vartrans:source"},
    "relType": {"@id": "vartrans:category", "@type": "@vocab"},
    "target": {"@id": "vartrans:target", "@type": "@id"},
}
_CONTEXT_BY_URL_PATTERN = {
    r"https?://schema\.org(/|/docs/jsonldcontext\.json(ld)?)?": _SCHEMA_ORG_CONTEXT,
    r"https?://globalwordnet\.github\.io/schemas/wn-json-context[\d.-]*\.json": _WORDNET_CONTEXT,
}


def iter_depth_checked_blocks(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield `file.blocks()`, and raise if RDF 1.2 triple terms are nested beyond `MAX_NESTING_DEPTH`."""
    for line_number, block in file.blocks():
        if "(" in block and block.count(_TRIPLE_TERM_START) > MAX_NESTING_DEPTH:
            tokens = pl.Series([block]).str.extract_all(_TURTLE_TOKEN).item()
            steps = (tokens == _TRIPLE_TERM_START).cast(pl.Int64) - (tokens == _TRIPLE_TERM_END).cast(
                pl.Int64
            )
            depth = steps.cum_sum()
            if (depth - depth.cum_min()).max() > MAX_NESTING_DEPTH:
                problem = f"its triple terms are nested too deeply (over {MAX_NESTING_DEPTH} levels)"
                raise file.error(problem, WRONG_FILE_REMEDY)
        yield line_number, block


def iter_entity_checked_blocks(file: InputFile, blocks: Iterable[str]) -> Iterator[str]:
    """Yield `blocks`, and raise if their XML entities expand beyond `MAX_XML_ENTITY_LENGTH` in total.

    Oxigraph expands each entity at its declaration, even if it is unused or inside a comment.
    """
    lengths, total_length, last_tag = dict[str, int](), 0, ""
    for block in blocks:
        text = last_tag + block
        for name, value in _ENTITY_DECLARATION.findall(text):
            value = value.rpartition(">")[0] or value
            lengths[name] = len(value) + sum(
                lengths.get(other, 0) for other in _ENTITY_REFERENCE.findall(value)
            )
            if (total_length := total_length + lengths[name]) > MAX_XML_ENTITY_LENGTH:
                problem = f"its entities expand to over {MAX_XML_ENTITY_LENGTH:,} characters"
                raise file.error(problem, WRONG_FILE_REMEDY)
        last_tag = text[text.rfind("<") :]  # A declaration may continue in the next block.
        last_tag = last_tag if last_tag.startswith("<!ENTITY") else ""
        yield block


class Utf8Reader(io.RawIOBase):
    """A binary stream that encodes text `blocks` as UTF-8, which is the only encoding that Oxigraph reads."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks, self._buffer, self.bytes_read = iter(blocks), io.BytesIO(), 0

    def read(self, size: int = -1) -> bytes:
        if not (data := self._buffer.read(size)):
            self._buffer = io.BytesIO(next(self._blocks, "").encode())
            data = self._buffer.read(size)
        self.bytes_read += len(data)
        return data


class BoundedWriter:
    """A buffer for Oxigraph's output that raises if it exceeds `MAX_EXPANSION_RATIO` times the input read."""

    def __init__(self, file: InputFile, reader: Utf8Reader) -> None:
        self._file, self._reader, self._chunks, self._bytes_written = file, reader, list[bytes](), 0

    def write(self, data: bytes) -> int:
        self._bytes_written += len(data)
        if exceeds_expansion_limit(self._reader.bytes_read, self._bytes_written):
            problem = f"with its prefixes expanded, it is over {MAX_EXPANSION_RATIO} times as long"
            raise self._file.error(problem, WRONG_FILE_REMEDY)
        self._chunks.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def take_bytes(self) -> bytes:
        """Return the buffered output and clear the buffer."""
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def load_json(file: InputFile, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse `file` as one JSON value, and convert every parser error to an `InputError`."""
    try:
        value = json.loads(text := file.text(), object_hook=object_hook)
        # Python accepts an unpaired surrogate but Polars does not. Encoding raises a ValueError for one.
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except json.JSONDecodeError as error:
        raise file.error(f"it is not valid JSON ({error.msg})", SYNTAX_ERROR_REMEDY, error.lineno) from None
    except ValueError as error:
        raise file.error(f"it has an invalid number or escape sequence ({error})", "Fix the value.") from None
    except RecursionError:
        raise file.error("the JSON is nested too deeply", WRONG_FILE_REMEDY) from None


def inline_json_ld_contexts(file: InputFile, report: Report) -> str:
    """Return `file`'s JSON-LD with each context URL replaced by its built-in context.

    Raise if a URL has no built-in context, or if the expanded triples could exceed the expansion limit.
    """
    max_value_lengths, id_keys, prefix_lengths = Counter[str](), {"@id", "id"}, [0]

    def resolve_context(context: object) -> object:
        if isinstance(context, list):
            return list(map(resolve_context, context))
        if isinstance(context, dict):
            for name, term in context.items():
                iri = validate_prefix_iri(str(term.get("@id") if isinstance(term, dict) else term))
                prefix_lengths.append(len(iri))
                if iri == "@id":
                    id_keys.add(name)
        if not isinstance(context, str):
            return context
        for pattern, built_in in _CONTEXT_BY_URL_PATTERN.items():
            if re.fullmatch(pattern, context):
                report.skip(f"remote JSON-LD contexts, for which a built-in one was used ({context})")
                return built_in
        raise file.error(
            f"its JSON-LD context is at {context}, which is never fetched",
            'Replace that URL with the context itself, as the value of "@context".',
        )

    def visit_object(node: dict[str, Any]) -> dict[str, Any]:
        for key, value in node.items():
            max_value_lengths[key] = max(max_value_lengths[key], len(value) if isinstance(value, str) else 0)
        return {**node, "@context": resolve_context(node["@context"])} if "@context" in node else node

    text = json.dumps(load_json(file, object_hook=visit_object))
    # Oxigraph materializes all triples of a node before it yields the first, so bound their size in advance.
    max_key_length = max(map(len, max_value_lengths), default=0)
    max_triple_length = (
        max_key_length + max(max_value_lengths[key] for key in id_keys) + 3 * max(prefix_lengths)
    )
    if exceeds_expansion_limit(len(text), max_triple_length * text.count(",")):
        raise LimitExceededError(f"expanded to triples, it could be over {MAX_EXPANSION_RATIO} times as long")
    return text
