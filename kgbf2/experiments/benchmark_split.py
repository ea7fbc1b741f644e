"""The training, validation and test split that all models in a comparison share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from kgbf2.errors import UsageError
from kgbf2.evaluation.datasets import TripleFile, extract_facts, load_validation_triples
from kgbf2.evaluation.splits import LabeledTriples, split_by_validation_triples, split_randomly
from kgbf2.experiments.results import SplitSizes
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import FACTS, Tables
from kgbf2.graph.source_graph import IS_FACT
from kgbf2.graph.vocabulary import IndexArray, Vocabulary, isin_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.storage import read_table, write_table
from kgbf2.reading.input import InputFile

_GRAPH_TABLES = ("entities", "relations", "facts", "disjoint")
_SOURCE_NAME = "benchmark_split"


@dataclass(frozen=True)
class BenchmarkSplit:
    """`valid` and `test` have the columns `head`, `relation`, `tail` and `truth`.

    No test triple occurs in `graph` or in `valid`.
    """

    graph: Graph
    valid: pl.DataFrame
    test: pl.DataFrame

    def save(self, directory: Path) -> None:
        """Write the split to `directory`, for a worker process to load."""
        (tables,) = self.graph.sources.values()
        for name in _GRAPH_TABLES:
            write_table(directory, name, getattr(tables, name).collect())
        write_table(directory, "valid", self.valid)
        write_table(directory, "test", self.test)

    @classmethod
    def load(cls, directory: Path) -> "BenchmarkSplit":
        """Read the split that `save` wrote to `directory`."""
        tables = Tables(**{name: read_table(directory, name).lazy() for name in _GRAPH_TABLES})
        graph = Graph.from_sources({_SOURCE_NAME: tables})
        return cls(graph, read_table(directory, "valid"), read_table(directory, "test"))


def build_benchmark_split(
    graph: Graph, valid: InputFile | None, test: InputFile | None, seed: int
) -> tuple[BenchmarkSplit, SplitSizes]:
    """Split `graph`, using the triples in the files `valid` and `test` if they are provided.

    A set without a file is held out of the graph. With `valid` alone, a fifth of it becomes the test set.
    """
    # Without text features in `metadata`, the splitter leaves each term a fact, so any model can learn it.
    metadata, rng = ModelMetadata.from_graph(graph), np.random.default_rng(seed)
    facts = extract_facts(graph, metadata)
    test_file = TripleFile.read(test, metadata.lookup) if test else None
    metadata, validation = load_validation_triples(metadata, valid) if valid else (metadata, None)

    # Select the test set.
    withheld = facts.triples[:0]
    if test_file:
        metadata = metadata.with_entities(metadata.select_new_entities(test_file.entities))
        test_rows = test_file.rows.with_columns(pl.col("truth").fill_null(True))
    elif validation:
        split = split_by_validation_triples(metadata, facts, validation, rng)
        validation, test_rows = split.valid, _decode_labeled(metadata.vocabulary, split.test)
    else:
        split = split_randomly(metadata, graph, facts, rng)
        test_rows = _decode_labeled(metadata.vocabulary, split.held_out)
        withheld = facts.triples[~isin_rows(facts.triples, split.train.triples)]

    # Remove it from the facts and from the validation set.
    vocabulary = metadata.vocabulary
    test_triples = _encode_canonical(vocabulary, test_rows)
    withheld = np.concatenate([withheld, test_triples])
    is_overlap = isin_rows(test_triples, facts.triples)
    facts = facts[~isin_rows(facts.triples, withheld)]
    if validation:
        validation_triples = vocabulary.canonicalize_triples(validation.triples)
        is_overlap |= isin_rows(test_triples, validation_triples)
        validation = validation[~isin_rows(validation_triples, test_triples)]
    else:
        validation = split_randomly(metadata, graph, facts, rng).held_out
    if test_rows["truth"].all():  # Negative validation triples would tune the models for classification.
        validation = validation[validation.labels]
    train = facts.triples[~isin_rows(facts.triples, vocabulary.canonicalize_triples(validation.positives))]
    if not (len(train) and validation.labels.any() and test_rows["truth"].any()):
        raise UsageError(
            "A comparison needs true triples for training, validation and testing, and there are too few: "
            f"got {len(train)}, {validation.labels.sum()} and {test_rows['truth'].sum()}. "
            "Provide them with --valid FILE and --test FILE."
        )

    statements = graph.statements.filter(
        ~isin_rows(_encode_canonical(vocabulary, graph.statements), withheld)
    )
    tables = Tables(
        entities=graph.entities.lazy(),
        relations=graph.effective_relations.lazy(),
        facts=statements.lazy().select(FACTS.schema.names()),
        disjoint=graph.disjoint.lazy(),
    )
    # The test set may have taken every fact of a relation, or of one direction of an inverse pair.
    used_relations = set(statements.filter(IS_FACT)["relation"].unique())
    valid_rows = _invert_unused_relations(vocabulary, _decode_labeled(vocabulary, validation), used_relations)
    valid_rows = valid_rows.filter(pl.col("relation").is_in(list(used_relations)))
    test_rows = _invert_unused_relations(vocabulary, test_rows, used_relations)
    sizes = SplitSizes(
        entities=len(metadata.entities),
        train=int((~metadata.is_text(train)).sum()),
        valid=len(valid_rows),
        test=len(test_rows),
        automatic=not (valid or test),
        overlap=int(is_overlap.sum()) if test_file else 0,
        unseen=int(test_file.is_unseen.sum()) if test_file else 0,
    )
    return BenchmarkSplit(Graph.from_sources({_SOURCE_NAME: tables}), valid_rows, test_rows), sizes


def _encode_canonical(vocabulary: Vocabulary, rows: pl.DataFrame) -> IndexArray:
    return vocabulary.canonicalize_triples(vocabulary.encode_triples(rows))


def _decode_labeled(vocabulary: Vocabulary, labeled: LabeledTriples) -> pl.DataFrame:
    return vocabulary.decode_triples(labeled.triples).with_columns(truth=labeled.labels)


def _invert_unused_relations(
    vocabulary: Vocabulary, rows: pl.DataFrame, used_relations: set[str]
) -> pl.DataFrame:
    """Invert each of `rows` whose relation is not in `used_relations` but whose inverse is."""
    inverse_pairs = vocabulary.relations.select("id", "inverse").drop_nulls().rows()
    replacements = {
        relation: inverse
        for pair in inverse_pairs
        for relation, inverse in (pair, pair[::-1])
        if relation not in used_relations and inverse in used_relations
    }
    is_inverted = pl.col("relation").is_in(list(replacements))
    return rows.with_columns(
        head=pl.when(is_inverted).then("tail").otherwise("head"),
        relation=pl.col("relation").replace(replacements),
        tail=pl.when(is_inverted).then("head").otherwise("tail"),
    )
