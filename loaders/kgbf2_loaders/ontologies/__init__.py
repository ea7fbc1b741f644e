"""Loaders for RDF, OWL, OBO and OBO Graphs.

Each syntax is parsed into RDF triples, and `rules` converts the triples to the graph's tables. Parsers and
rules are imported on first use, so that format detection stays fast.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from kgbf2.errors import InputError
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import WRONG_FILE_REMEDY, LimitExceededError
from kgbf2.reading.loader import Batch, IngestOptions, Loader, Match, Report
from kgbf2_loaders.ontologies.detection import detect_obo, detect_obographs, detect_owl, detect_rdf


def _build_loader(name: str, summary: str, detect: Callable[[InputFile], Match], **fields: Any) -> Loader:
    """Build a loader that parses each file with `parse_triples` of the submodule `name`."""

    def read_files(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Batch]:
        from kgbf2_loaders.ontologies.rules import convert_triples

        parse_triples = import_module(f"{__name__}.{name}").parse_triples
        if name == "rdf":
            parse_triples = partial(parse_triples, skip_invalid=options.skip_invalid)
        try:
            yield from convert_triples([parse_triples(file, report) for file in files], options, report)
        except LimitExceededError as error:
            paths = ", ".join(str(file.path) for file in files)
            raise InputError(paths, str(error), WRONG_FILE_REMEDY) from None

    return Loader(name, summary, detect, read_files, **fields)


def _read_rdflib_graph(graph: Any, options: IngestOptions, report: Report) -> Iterator[Batch]:
    from kgbf2_loaders.ontologies.rdf import extract_rdflib_triples
    from kgbf2_loaders.ontologies.rules import convert_triples

    return convert_triples([extract_rdflib_triples(graph, report)], options, report)


LOADERS = (
    _build_loader(
        "rdf",
        "Turtle, N-Triples, N-Quads, TriG, RDF/XML or JSON-LD",
        detect_rdf,
        read_object=_read_rdflib_graph,
        object_types=("rdflib.Graph",),
    ),
    _build_loader("owl", "OWL/XML or OWL functional syntax", detect_owl),
    _build_loader("obo", "The OBO flat file format", detect_obo),
    _build_loader("obographs", "OBO Graphs JSON", detect_obographs),
)
