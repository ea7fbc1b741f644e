"""Parser for the RDF syntaxes.

Oxigraph converts each syntax to N-Quads and Polars splits the lines, which is faster than converting terms
one at a time in Python.
"""

import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl
from pyoxigraph import Quad, RdfFormat, parse, serialize

from kgbf2.errors import InputError
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import MAX_LIST_USES, LimitExceededError
from kgbf2.reading.loader import Report
from kgbf2.reading.xml import check_well_formed
from kgbf2_loaders.ontologies.detection import detect_rdf_syntax
from kgbf2_loaders.ontologies.guards import (
    BoundedWriter,
    Utf8Reader,
    inline_json_ld_contexts,
    iter_depth_checked_blocks,
    iter_entity_checked_blocks,
)
from kgbf2_loaders.ontologies.triples import (
    IS_LINK,
    SYNTAX_ERROR_REMEDY,
    TRIPLE_SCHEMA,
    O,
    P,
    S,
    build_triple_table,
    compact_iris,
)

# Relative IRIs are resolved against this base, which is then stripped, so ids do not depend on file paths.
_PLACEHOLDER_BASE = "http://relative.invalid/"
_SKIP_REMEDY = f"{SYNTAX_ERROR_REMEDY} To skip invalid statements, pass --skip-invalid."
_BATCH_SIZE = 50_000
# A common subset of valid N-Triples, in the canonical form that `split_nquads` expects.
_IRI = r"<https?://[A-Za-z0-9.-]+/[A-Za-z0-9_./~:=&+,()-]*(?:#[A-Za-z0-9_.-]*)?>"
_DATATYPE = r"\^\^<http://www\.w3\.org/2001/XMLSchema#[A-Za-z]+>"
_LITERAL = rf'"(?:[^"\\\x00-\x1f]|\\["\\nrt])*"(?:@[a-z]{{2,3}}|{_DATATYPE})?'
_CANONICAL_TRIPLE = rf"^{_IRI} {_IRI} (?:{_IRI}|{_LITERAL}) \.$"
_LIST_PREDICATES = ("owl:intersectionOf", "owl:unionOf", "owl:members", "owl:disjointUnionOf")


def parse_triples(file: InputFile, report: Report, *, skip_invalid: bool = False) -> pl.DataFrame:
    """Parse an RDF `file` into a triple table. With `skip_invalid`, `report` counts invalid statements."""
    with ThreadPoolExecutor(1) as executor:  # Splits one batch while this thread parses the next.
        batches = iter_nquad_batches(file, report, skip_invalid=skip_invalid)
        return _combine_batches(
            executor.map(lambda lines: compact_iris(split_nquads(lines, report), report), batches)
        )


def extract_rdflib_triples(graph: Any, report: Report) -> pl.DataFrame:
    """Convert an rdflib `Graph` or `Dataset` to a triple table."""
    from rdflib import BNode, Literal

    def format_node(node: Any) -> str:
        return f"_:{node}" if isinstance(node, BNode) else str(node)

    rows = [
        (
            format_node(s),
            str(p),
            format_node(o),
            (o.language or "").lower() if isinstance(o, Literal) else None,
        )
        for s, p, o, *_ in (graph.quads() if hasattr(graph, "quads") else graph)
    ]
    report.read["triples"] += len(rows)
    return _combine_batches([build_triple_table(rows, report)])


def iter_nquad_batches(
    file: InputFile, report: Report, base_iri: str = _PLACEHOLDER_BASE, *, skip_invalid: bool = False
) -> Iterator[pl.LazyFrame]:
    """Yield `file`'s statements in batches of N-Quads: one `line` each, with single spaces between terms."""
    syntax = RdfFormat.from_extension(detect_rdf_syntax(file) or "ttl")
    assert syntax
    if syntax in (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS):
        for first_line, block in iter_depth_checked_blocks(file):
            yield from _parse_lines(
                file, block.encode(), first_line, syntax, report if skip_invalid else None
            )
        return
    blocks: Iterable[str]
    if syntax == RdfFormat.JSON_LD:
        blocks = [inline_json_ld_contexts(file, report)]
    elif syntax == RdfFormat.RDF_XML:
        check_well_formed(file, report)
        blocks = iter_entity_checked_blocks(file, _decode_xml(file))
    else:
        blocks = (block for _, block in iter_depth_checked_blocks(file))
    if skip_invalid:
        # Lenient parsing passes invalid IRIs on, so that each costs one triple and not its whole statement.
        for batch in _parse_with_oxigraph(file, blocks, syntax, base_iri, skip_report=report):
            data = "\n".join(batch.collect().to_series()).encode()
            yield from _parse_lines(file, data, None, RdfFormat.N_QUADS, report)
    elif syntax == RdfFormat.RDF_XML:
        yield from _parse_rdf_xml(file, blocks, base_iri)
    else:
        yield from _parse_with_oxigraph(file, blocks, syntax, base_iri)


def _parse_with_oxigraph(
    file: InputFile,
    blocks: Iterable[str],
    syntax: RdfFormat,
    base_iri: str | None = None,
    line_numbers: pl.Series | None = None,
    skip_report: Report | None = None,
) -> Iterator[pl.LazyFrame]:
    """Convert the text in `blocks` to batches of N-Quads.

    If `blocks` has only some lines of `file`, `line_numbers` has their numbers, for error messages. With a
    `skip_report`, IRIs are not validated, and it counts the Turtle statements that have a syntax error.
    """
    reader: Any = Utf8Reader(blocks)
    writer: Any = BoundedWriter(file, reader)
    quads: Iterator[Quad] = parse(reader, syntax, base_iri=base_iri, lenient=bool(skip_report))
    if skip_report and syntax in (RdfFormat.TURTLE, RdfFormat.TRIG):
        quads = _skip_syntax_errors(file, quads, skip_report)
    try:
        while (
            batch := serialize(islice(quads, _BATCH_SIZE), writer, RdfFormat.N_QUADS) or writer.take_bytes()
        ):
            yield pl.scan_lines(batch, name="line")
    except SyntaxError as error:
        line_number = error.lineno if line_numbers is None else line_numbers.head(error.lineno or 1)[-1]
        problem = f"it is not valid {syntax.name} ({_get_error_message(error)})"
        raise file.error(problem, SYNTAX_ERROR_REMEDY if skip_report else _SKIP_REMEDY, line_number) from None


def _skip_syntax_errors(file: InputFile, quads: Iterator[Quad], report: Report) -> Iterator[Quad]:
    """Yield `quads`. After an error, Oxigraph's Turtle parser resumes at the next statement."""
    last_line = None
    while True:
        try:
            yield next(quads)
        except StopIteration:
            return
        except SyntaxError as error:
            if error.lineno != last_line:
                _report_invalid(file, error, last_line := error.lineno, report)


def _report_invalid(file: InputFile, error: SyntaxError, line_number: int | None, report: Report) -> None:
    report.skip("invalid statements")
    report.warn(
        file.path, f"an invalid statement was skipped ({_get_error_message(error)[:200]})", line_number
    )


def _get_error_message(error: SyntaxError) -> str:
    return re.sub(r"^Parser error [^:]*: ", "", error.msg)


def _parse_rdf_xml(file: InputFile, blocks: Iterable[str], base_iri: str) -> Iterator[pl.LazyFrame]:
    """Parse RDF/XML. Oxigraph's errors have no position, so an invalid file is reparsed line by line."""
    line_number = 0

    def iter_lines() -> Iterator[str]:
        nonlocal line_number
        for block in iter_entity_checked_blocks(file, _decode_xml(file)):
            for line in io.StringIO(block):
                line_number += 1
                yield line

    try:
        yield from _parse_with_oxigraph(file, blocks, RdfFormat.RDF_XML, base_iri)
    except InputError as error:
        if error.line is not None or error.remedy != _SKIP_REMEDY:
            raise
        with suppress(InputError):
            deque(_parse_with_oxigraph(file, iter_lines(), RdfFormat.RDF_XML, base_iri), maxlen=0)
        raise file.error(error.problem, error.remedy, line_number) from None


def _parse_lines(
    file: InputFile, data: bytes, first_line: int | None, syntax: RdfFormat, skip_report: Report | None
) -> Iterator[pl.LazyFrame]:
    """Parse N-Triples or N-Quads. Most lines are already canonical, and Oxigraph parses only the rest.

    `data` starts at `first_line` of `file`, or was converted from it if that is None. With a `skip_report`,
    invalid lines are counted there.
    """
    lines = pl.read_lines(data, name="line").to_series()
    is_canonical = lines.str.contains(_CANONICAL_TRIPLE)
    yield lines.filter(is_canonical).to_frame().lazy()
    indices = (~is_canonical).arg_true()
    if skip_report:
        # Each line is parsed alone, because an unclosed quote or bracket would swallow the next ones.
        is_valid = [
            _validate_line(file, line, first_line and first_line + index, syntax, skip_report)
            for index, line in zip(indices, lines.gather(indices), strict=True)
        ]
        indices = indices.filter(pl.Series(is_valid, dtype=pl.Boolean))
    if len(indices):
        text = "\n".join(lines.gather(indices))
        yield from _parse_with_oxigraph(file, [text], syntax, line_numbers=indices + (first_line or 1))


def _validate_line(
    file: InputFile, line: str, line_number: int | None, syntax: RdfFormat, report: Report
) -> bool:
    """Return whether `line` is valid in `syntax`, and count it in `report` otherwise."""
    try:
        deque(parse(line, syntax), maxlen=0)
    except SyntaxError as error:
        _report_invalid(file, error, line_number, report)
        return False
    return True


def _decode_xml(file: InputFile) -> Iterator[str]:
    """Decode `file` by its XML declaration, and remove the encoding from it: Oxigraph accepts only UTF-8."""
    declaration = re.match(r"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", file.head)
    for line_number, block in file.blocks(declaration[1] if declaration else "utf-8"):
        # Some versions of the OWL API write blank node labels that are not XML names.
        block = block.replace('nodeID="_:genid', 'nodeID="_genid')
        yield re.sub(r"^<\?xml[^>]*>", '<?xml version="1.0"?>', block) if line_number == 1 else block


def split_nquads(batch: pl.LazyFrame, report: Report) -> pl.DataFrame:
    """Split a `batch` from `iter_nquad_batches` into triples with full IRIs. Graph names are discarded."""
    lines = batch.collect().to_series()
    terms = lines.str.splitn(" ", 3).struct.rename_fields(["s", "p", "o"]).struct.unnest().lazy()
    is_literal, suffix = O.str.starts_with('"'), pl.col("suffix")  # From the closing quote to the line's end.
    text = O.str.strip_suffix(suffix).str.strip_prefix('"')
    language_tag = suffix.str.splitn(" ", 2).struct[0].str.strip_prefix('"@')
    rows = (
        terms.with_columns(suffix=pl.when(is_literal).then(O).str.extract(r'"[^"]*$', 0))
        .select(
            S.str.strip_chars("<>"),
            P.str.strip_chars("<>"),
            o=pl.coalesce(text, O.str.splitn(" ", 2).struct[0].str.strip_chars("<>")),
            language=pl.when(suffix.str.starts_with('"@'))
            .then(language_tag)
            .when(is_literal)
            .then(pl.lit("")),
        )
        .collect()
    )
    if len(escaped_indices := rows["o"].str.contains("\\", literal=True).arg_true()):
        # Every escape sequence that Oxigraph writes is also valid in JSON.
        texts = json.loads('["' + '","'.join(rows["o"].gather(escaped_indices)) + '"]')
        rows = rows.with_columns(rows["o"].scatter(escaped_indices, texts))
    if lines.str.contains(_PLACEHOLDER_BASE, literal=True).any():
        # <> refers to the document itself, which is not an entity.
        nodes = pl.col("s", "p", "o").replace(_PLACEHOLDER_BASE, "_:document")
        rows = rows.with_columns(nodes.str.replace(f"^{_PLACEHOLDER_BASE}#?(.)", "$1"))
    report.read["triples"] += len(rows)
    is_triple_term = IS_LINK & (O == "(")  # RDF 1.2's "<<(" after the angle brackets are stripped.
    report.skip("quoted triples, which assert nothing", rows.select(is_triple_term.sum()).item())
    return rows.filter(~is_triple_term)


def _combine_batches(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat([TRIPLE_SCHEMA.to_frame(), *frames])
    return _flatten_lists(rows) if (rows["p"] == "rdf:first").any() else rows


def _flatten_lists(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each RDF list under one of `_LIST_PREDICATES` with one triple per member."""
    first, rest = (dict(rows.filter(p=p).select("s", "o").rows()) for p in ("rdf:first", "rdf:rest"))
    members, list_nodes = [], set()
    for s, p, node, _ in rows.filter(P.is_in(_LIST_PREDICATES)).iter_rows():
        visited = set()
        while node in first and node not in visited:
            visited.add(node)
            members.append((s, p, first[node], None))
            node = rest.get(node)
        list_nodes |= visited
        if len(members) > MAX_LIST_USES * len(first):
            raise LimitExceededError(f"its RDF lists are used over {MAX_LIST_USES} times each on average")
    is_replaced = P.is_in(_LIST_PREDICATES) | S.is_in(list(list_nodes))
    return pl.concat([rows.filter(~is_replaced), pl.DataFrame(members, TRIPLE_SCHEMA, orient="row")])
