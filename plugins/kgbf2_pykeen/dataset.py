"""The graph of a workspace or a Neo4j server as a PyKEEN dataset."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import torch
from pykeen.constants import PYKEEN_DATASETS
from pykeen.datasets.base import EagerDataset
from pykeen.triples import TriplesFactory

import kgbf2
from kgbf2.errors import ModelError
from kgbf2.evaluation.datasets import extract_facts, load_validation_triples
from kgbf2.evaluation.splits import split_randomly
from kgbf2.graph.vocabulary import IndexArray, Vocabulary, drop_incomplete, isin_rows
from kgbf2.models.metadata import ModelMetadata
from kgbf2.project import FilePath, Project


class WorkspaceTriples(TriplesFactory):
    """A triples factory whose `from_path_binary` preserves labels. PyKEEN's parses `NA` and `007`."""

    @classmethod
    def from_indices(
        cls, vocabulary: Vocabulary, triples: IndexArray, *, create_inverse_triples: bool = False
    ) -> "WorkspaceTriples":
        """Build a factory from `triples` [n, 3]. A triple with an inverse relation index is inverted."""
        is_inverse = triples[:, 1:2] >= len(vocabulary.relations)
        entity_to_id, relation_to_id = (
            {name: index for index, name in enumerate(names)}
            for names in (vocabulary.entity_ids, vocabulary.relations["id"])
        )
        triples = np.where(is_inverse, vocabulary.invert_triples(triples), triples)
        return cls(
            torch.from_numpy(triples),
            entity_to_id,
            relation_to_id,
            create_inverse_triples=create_inverse_triples,
        )

    @classmethod
    def _from_path_binary(cls, path: Path) -> MutableMapping[str, Any]:
        data = super()._from_path_binary(path)
        for name in (cls.file_name_entity_to_id, cls.file_name_relation_to_id):
            rows = pd.read_csv(path / f"{name}.tsv.gz", sep="\t", dtype={"label": str}, na_filter=False)
            data[name] = dict(zip(rows["label"], rows["id"], strict=True))
        return data


class WorkspaceDataset(EagerDataset):
    """The graph's facts, labeled by their ids.

    `valid` and `test` are files of triples, whose true rows are excluded from the train set. Without `test`,
    kgbf2's splitter holds out facts by `seed`. With `text`, the train set also includes text edges.
    """

    triples_factory_cls = WorkspaceTriples

    def __init__(
        self,
        workspace: Project | FilePath = ".kgbf2",
        *,
        neo4j: str | None = None,
        database: str | None = None,
        valid: FilePath | None = None,
        test: FilePath | None = None,
        text: bool = False,
        seed: int = 0,
        create_inverse_triples: bool = False,
    ) -> None:
        with open_project(workspace, neo4j, database) as project:
            graph = project.graph()
        metadata = ModelMetadata.from_graph(graph)
        if not text:
            entities, relations = metadata.entities, metadata.relations
            metadata = replace(
                metadata,
                entities=entities.filter(~pl.col("text_only")),
                relations=relations.filter(~pl.col("text")),
            )
        facts, held_out = extract_facts(graph, metadata), {}
        for subset, path in (("validation", valid), ("testing", test)):
            if path is not None:
                metadata, rows = load_validation_triples(metadata, Path(path))
                held_out[subset] = rows.positives
                excluded = metadata.vocabulary.canonicalize_triples(rows.positives)
                facts = facts[~isin_rows(facts.triples, excluded)]
        vocabulary = metadata.vocabulary
        if test is None:
            split = split_randomly(metadata, graph, facts, np.random.default_rng(seed))
            facts, held_out["testing"] = split.train, vocabulary.add_symmetric_triples(split.valid.positives)
            held_out.setdefault("validation", vocabulary.add_symmetric_triples(split.test.positives))
        train_triples = vocabulary.add_symmetric_triples(drop_incomplete(facts.triples))
        factories = {
            subset: WorkspaceTriples.from_indices(vocabulary, rows)
            for subset, rows in held_out.items()
            if len(rows)
        }
        if "testing" not in factories:
            raise ModelError("There are too few facts to test on. Pass a file of true triples as `test`.")
        super().__init__(
            WorkspaceTriples.from_indices(
                vocabulary, train_triples, create_inverse_triples=create_inverse_triples
            ),
            factories["testing"],
            factories.get("validation"),
        )

    def to_directory_binary(self, path: str | Path) -> None:
        # PyKEEN would cache a dataset that it resolved by name, and reuse it after the graph has changed.
        if not Path(path).is_relative_to(PYKEEN_DATASETS):
            super().to_directory_binary(path)


@contextmanager
def open_project(
    workspace: Project | FilePath, neo4j: str | None = None, database: str | None = None
) -> Iterator[Project]:
    """Yield the project of `workspace`. It is closed on exit only if it was opened here."""
    if isinstance(workspace, Project):
        yield workspace
    else:
        with kgbf2.open(workspace, neo4j=neo4j, database=database) as project:
            yield project
