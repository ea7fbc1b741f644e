"""The `ingest` command."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from kgbf2.cli.common import (
    JsonOption,
    format_link,
    get_arguments,
    open_project,
    print_result,
)
from kgbf2.cli.tables import sanitize_text
from kgbf2.errors import UsageError
from kgbf2.reading.loader import IngestOptions
from kgbf2.results import IngestedSource, IngestResult

_TABLES_PANEL, _IDS_PANEL, _RELATIONS_PANEL, _BIOMEDICAL_PANEL, _TEXT_PANEL = (
    "Tables",
    "Ids and names",
    "Relations",
    "UMLS and SemMedDB",
    "Text",
)


def _build_option(panel: str | None, name: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel)


def ingest_files(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Files or directories, compressed or not.")],
    format: Annotated[
        str | None, _build_option(None, "--format", "NAME", "The format, if it is not detected.")
    ] = None,
    source: Annotated[
        str | None,
        _build_option(None, "--source", "NAME", "One name for all the paths. Reuse it to replace them."),
    ] = None,
    encoding: Annotated[
        str | None, _build_option(None, "--encoding", "NAME", "Such as windows-1252, where it is not UTF-8.")
    ] = None,
    skip_invalid: Annotated[
        bool, _build_option(None, "--skip-invalid", None, "RDF and PubTator: skip and count invalid lines.")
    ] = False,
    dry_run: Annotated[
        bool, _build_option(None, "--dry-run", None, "Print the report, and write nothing.")
    ] = False,
    columns: Annotated[
        list[str] | None,
        _build_option(
            _TABLES_PANEL,
            "--columns",
            "ROLE=COLUMN,...",
            "Names or positions from 1, as in head=drug,relation=2,tail=disease. Other roles: weight, truth, "
            "negated, head_label, head_type, tail_label, tail_type; for entities id, label, types, parent.",
        ),
    ] = None,
    relation: Annotated[
        str | None,
        _build_option(_TABLES_PANEL, "--relation", "RELATION", "The relation of a table of pairs."),
    ] = None,
    where: Annotated[
        list[str] | None,
        _build_option(_TABLES_PANEL, "--where", "CONDITION", "Read only these rows, as in active=1."),
    ] = None,
    header: Annotated[
        bool | None,
        _build_option(
            _TABLES_PANEL, "--header/--no-header", None, "Whether the first row names the columns."
        ),
    ] = None,
    sheets: Annotated[
        list[str] | None,
        _build_option(_TABLES_PANEL, "--sheet", "NAME", "Read only this sheet of a workbook."),
    ] = None,
    prefix: Annotated[
        str | None,
        _build_option(_IDS_PANEL, "--prefix", "PREFIX", "For ids with none: MESH makes MESH:D015738."),
    ] = None,
    languages: Annotated[
        list[str] | None,
        _build_option(_IDS_PANEL, "--language", "CODE", "For labels, best first. English by default."),
    ] = None,
    label_properties: Annotated[
        list[str] | None,
        _build_option(_IDS_PANEL, "--label-property", "PROPERTY", "Read labels from this property."),
    ] = None,
    synonym_properties: Annotated[
        list[str] | None,
        _build_option(_IDS_PANEL, "--synonym-property", "PROPERTY", "Read synonyms from this property."),
    ] = None,
    definition_properties: Annotated[
        list[str] | None,
        _build_option(
            _IDS_PANEL, "--definition-property", "PROPERTY", "Read definitions from this property."
        ),
    ] = None,
    merge: Annotated[
        bool, _build_option(_IDS_PANEL, "--merge", None, "Merge the entities that SSSOM or MRCONSO equates.")
    ] = False,
    symmetric: Annotated[
        list[str] | None,
        _build_option(_RELATIONS_PANEL, "--symmetric", "RELATION", "Declare this relation symmetric."),
    ] = None,
    transitive: Annotated[
        list[str] | None,
        _build_option(_RELATIONS_PANEL, "--transitive", "RELATION", "Declare this relation transitive."),
    ] = None,
    inverses: Annotated[
        list[str] | None,
        _build_option(_RELATIONS_PANEL, "--inverse", "ONE=OTHER", "Declare these two relations inverses."),
    ] = None,
    keep_provenance: Annotated[
        bool,
        _build_option(
            _RELATIONS_PANEL, "--keep-provenance", None, "Also read authorship, sources and schemes as facts."
        ),
    ] = False,
    vocabularies: Annotated[
        list[str] | None,
        _build_option(_BIOMEDICAL_PANEL, "--vocabulary", "SAB", "Read only these, such as MSH."),
    ] = None,
    keep_suppressed: Annotated[
        bool,
        _build_option(
            _BIOMEDICAL_PANEL, "--keep-suppressed", None, "Also read suppressible and obsolete rows."
        ),
    ] = False,
    drop_generic: Annotated[
        bool,
        _build_option(
            _BIOMEDICAL_PANEL, "--drop-generic", None, "Leave out concepts as generic as Patients."
        ),
    ] = False,
    mentions_only: Annotated[
        bool, _build_option(_TEXT_PANEL, "--mentions-only", None, "Leave out PubTator's relation rows.")
    ] = False,
    window: Annotated[
        int, _build_option(_TEXT_PANEL, "--window", "WORDS", "The maximum distance between two mentions.")
    ] = IngestOptions.window,
    max_text_edges: Annotated[
        int | None,
        _build_option(
            _TEXT_PANEL, "--max-text-edges", "COUNT", "The maximum number of text edges of each kind."
        ),
    ] = None,
    all_words: Annotated[
        bool,
        _build_option(_TEXT_PANEL, "--all-words", None, "Also make nodes of the words that name no entity."),
    ] = False,
    document_edges: Annotated[
        bool,
        _build_option(
            _TEXT_PANEL, "--document-edges", None, "Also link entities to the documents that mention them."
        ),
    ] = False,
    json: JsonOption = False,
) -> None:
    """Add ontologies, triples or text to the graph. An existing source of the same name is replaced."""
    options: dict[str, Any] = get_arguments(context, exclude=["paths"]) | {
        "languages": _split_codes(languages) or IngestOptions.languages,
        "columns": ",".join(columns or ()),
        "where": where or (),
        "sheets": sheets or (),
        "vocabularies": _split_codes(vocabularies),
        "label_properties": label_properties or (),
        "synonym_properties": synonym_properties or (),
        "definition_properties": definition_properties or (),
        "symmetric": symmetric or (),
        "transitive": transitive or (),
        "inverses": dict(map(_parse_inverse_pair, inverses or ())),
    }
    result = open_project(context).ingest(*paths, **options)
    for source_result in result.sources:
        for warning in source_result.warnings:
            print(sanitize_text(f"warning: {warning}"), file=sys.stderr)
        if omitted_count := source_result.warning_count - len(source_result.warnings):
            print(f"warning: and {omitted_count:,} more.", file=sys.stderr)
    print_result(context, result, _format_result(result))


def _split_codes(values: list[str] | None) -> list[str]:
    """Return the codes in `values`, each of which may hold several, separated by commas or spaces."""
    return [code for value in values or () for code in value.replace(",", " ").split()]


def _parse_inverse_pair(text: str) -> tuple[str, str]:
    relation, _, inverse = text.partition("=")
    if not (relation and inverse):
        raise UsageError(f"--inverse {text} names one relation. Give two, as in part_of=has_part.")
    return relation, inverse


def _format_result(result: IngestResult) -> Iterator[str]:
    for source in result.sources:
        yield f"{source.source} ({source.format})"
        yield from (f"  {heading:<8} {text}" for heading, text in _iter_source_details(source))
    entities, facts = _format_count(result.entities, "entities"), _format_count(result.facts, "facts")
    if result.dry_run:
        yield f"Dry run: nothing was written. The graph would have {entities} and {facts}."
    else:
        yield f"The graph has {entities} and {facts}."


def _format_column_mappings(columns: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield each distinct mapping in `columns` as a value of `--columns`, with the names of its files."""
    file_names = defaultdict(list)
    for path, roles in columns.items():
        file_names[",".join(f"{role}={column}" for role, column in roles.items())].append(Path(path).name)
    for text, (name, *other_names) in file_names.items():
        others = f" and {len(other_names):,} more" if other_names else ""
        yield f"{text} ({name}{others})" if len(columns) > 1 else text


def _iter_source_details(source: IngestedSource) -> Iterator[tuple[str, str]]:
    if source.read:
        yield "read", ", ".join(_format_count(count, item_type) for item_type, count in source.read.items())
    for text in _format_column_mappings(source.columns):
        yield "columns", text
    for item_type, count in source.skipped.items():
        yield "skipped", f"{item_type}: {count:,}"
    negatives_text = (
        f", {_format_count(source.negatives, 'denied or disputed triples')}" if source.negatives else ""
    )
    yield (
        "kept",
        f"{_format_count(source.entities, 'entities')}, "
        f"{_format_count(source.facts, 'facts')}{negatives_text}",
    )
    for fact in source.sample_facts:
        yield "fact", "{head} --{relation}--> {tail}".format_map(format_link(asdict(fact)))
    if source.definitions or source.synonyms or source.obsolete:
        yield (
            "terms",
            f"{source.definitions:,} with a definition, {source.synonyms:,} with synonyms, "
            f"{source.obsolete:,} obsolete",
        )
    if source.entities_joined:
        yield "joined", f"{_format_count(source.entities_joined, 'entities')} that other sources have too"
    if source.replaced:
        names = ("its last version" if name == source.source else name for name in source.replaced_sources)
        yield (
            "replaced",
            f"{', '.join(names)}: {_format_count(source.facts_added, 'facts')} added, "
            f"{source.facts_removed:,} removed",
        )


def _format_count(count: int, plural: str) -> str:
    """Format `count` with the noun phrase `plural`, in the singular if `count` is 1."""
    singular = re.sub(r"s\b", "", re.sub(r"ies\b", "y", plural), count=1)
    return f"{count:,} {singular if count == 1 else plural}"
