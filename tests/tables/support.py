import shlex

import polars as pl

from kgbf2.graph.schema import FACTS, TRIPLE
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.registry import select_loader


def read_facts(path, **keywords):
    """Return the supported triples that the detected loader reads from `path`, without a workspace."""
    file, options = InputFile(path), IngestOptions(**keywords)
    match, loader = select_loader(file, options)
    assert match, "the format is not recognized"
    batches = [FACTS.conform_frame(batch.facts) for batch in loader.read([file], options, Report())]
    facts = pl.concat([FACTS.create_empty(), *batches]).filter(pl.col("against").fill_null(0) == 0)
    return set(facts.select(TRIPLE).collect().rows())


def parse_triples(text):
    """Parse triples that are separated by semicolons. Names with spaces are quoted."""
    return {tuple(shlex.split(triple)) for triple in text.split("; ")}
