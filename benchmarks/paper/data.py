"""The paper's data sets: WN11 with and without senses, FB13, and WordNet's words meeting in Wikipedia."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import kgbf2
from kgbf2.graph.schema import TRIPLE, WORD_PREFIX
from kgbf2.reading.triples import read_triples
from kgbf2.text.corpus import Corpus
from kgbf2.text.lexicon import Lexicon
from kgbf2.text.linking import BOUNDARY, Linker
from kgbf2.utils.caching import cached_property
from kgbf2.utils.files import write_atomically

WINDOW = 5


@dataclass(frozen=True)
class Task:
    train: pl.DataFrame
    """Distinct triples."""
    valid: Path
    test: Path


class Data:
    def __init__(self, directory, runs):
        self.directory, self.runs = directory, runs

    @cache  # noqa: B019
    def load_task(self, name):
        """`wn11`, `fb13`, or `stripped`: WN11 without senses."""
        if name != "stripped":
            train, valid, test = self._get_files(name)
            return Task(read_triples(train).select(TRIPLE).unique().sort(TRIPLE), valid, test)
        train, valid, test = self._senseless_splits
        files = self.runs / "stripped-valid.tsv", self.runs / "stripped-test.tsv"
        for rows, file in zip((valid, test), files, strict=True):
            rows.write_csv(file, separator="\t", include_header=False)
        # WN11 trains on no pair that it holds out, in any relation or order. Stripping undoes that.
        held_out, ends = pl.concat([valid, test]), ("head", "tail")
        train = train.select(TRIPLE).unique().join(held_out, TRIPLE, "anti")
        for order in (ends, ends[::-1]):
            train = train.join(held_out.filter("truth"), left_on=ends, right_on=order, how="anti")
        return Task(train.sort(TRIPLE), *files)

    @cached_property
    def words(self):
        rows = pl.concat(self._senseless_splits)
        return pl.concat([rows["head"], rows["tail"]]).unique().sort()

    @cached_property
    def true_validation(self):
        return self._senseless_splits[1].filter("truth")

    def sample_pairs(self, count, seed):
        """Return `head` and `tail` of `count` random co-occurrences. A pair may repeat."""
        all_pairs = np.load(self._linked_directory / "pairs.npy", mmap_mode="r")
        drawn = all_pairs[np.sort(np.random.default_rng(seed).choice(len(all_pairs), count, replace=False))]
        return pl.DataFrame({"head": self.words.gather(drawn[:, 0]), "tail": self.words.gather(drawn[:, 1])})

    @property
    def sentences(self):
        """A sentence a line, in lower case, with each mention of a WordNet word spelled as its id."""
        return self._linked_directory / "sentences.txt"

    def compute_counts(self):
        train, valid, test = self._senseless_splits
        with self.sentences.open("rb") as lines:
            sentences = sum(1 for _ in lines)
        pairs = np.load(self._linked_directory / "pairs.npy")
        return {
            "words without senses": len(self.words),
            "true test rows that stripping puts in training": len(
                test.filter("truth").join(train, TRIPLE, "semi")
            ),
            "true validation rows likewise": len(valid.filter("truth").join(train, TRIPLE, "semi")),
            "distinct training triples removed": train.select(TRIPLE).n_unique()
            - len(self.load_task("stripped").train),
            "training triples left": len(self.load_task("stripped").train),
            "sentences": sentences,
            "co-occurrences": len(pairs),
            "words that have one": int(np.count_nonzero(np.bincount(pairs.ravel()))),
        }

    def _get_files(self, name):
        return [self.directory / "kg" / name / f"{part}.tsv.gz" for part in ("train", "valid", "test")]

    @cached_property
    def _senseless_splits(self):
        without_senses = pl.col("head", "tail").str.replace(r"^__(.*)_\d+$", "$1")
        return [
            read_triples(file).select(*TRIPLE, "truth").with_columns(without_senses)
            for file in self._get_files("wn11")
        ]

    @cached_property
    def _linked_directory(self):
        """The directory that holds the corpus as kgbf2 links it to `words`."""
        if not (self.runs / "pairs.npy").exists():
            with (
                tempfile.TemporaryDirectory() as temporary_directory,
                kgbf2.open(Path(temporary_directory, "workspace")) as project,
            ):
                labels = pl.DataFrame({"id": self.words, "label": self.words.str.replace_all("_", " ")})
                labels.write_csv(Path(temporary_directory, "labels.tsv"), separator="\t")
                project.ingest(Path(temporary_directory, "labels.tsv"), format="labels")
                project.ingest(self.directory / "text" / "enwiki-2018", max_text_edges=1)
                self._link_corpus(
                    Corpus(next(project.workspace.corpora_directory.iterdir())),
                    Lexicon.from_graph(project.graph()),
                )
        return self.runs

    def _link_corpus(self, corpus, lexicon):
        linker, surface_forms, pairs = (
            Linker(corpus, lexicon),
            corpus.read_surface_forms().str.to_lowercase(),
            [],
        )
        nodes = linker.nodes.str.strip_prefix(WORD_PREFIX)
        indices = nodes.replace_strict(self.words, range(len(self.words)), default=-1).to_numpy()
        names = pl.concat([surface_forms, nodes, pl.Series(["\n"])])
        with (self.runs / "sentences.txt").open("w", encoding="utf-8") as sentences:
            for part in corpus.metadata.parts:
                items, firsts = linker.link_part(part)
                positions = np.where(items >= 0, items + len(surface_forms), corpus.read_tokens(part)[firsts])
                sentences.write(names.gather(np.where(items == BOUNDARY, -1, positions)).str.join(" ").item())
                words, sentence = np.where(items >= 0, indices[items], -1), (items == BOUNDARY).cumsum()
                for gap in range(1, WINDOW + 1):
                    left, right = words[:-gap], words[gap:]
                    co_occurs = (
                        (left >= 0) & (right >= 0) & (left != right) & (sentence[:-gap] == sentence[gap:])
                    )
                    pairs.append(np.stack([left[co_occurs], right[co_occurs]], 1).astype(np.int32))
        with write_atomically(self.runs / "pairs.npy") as temporary_path, temporary_path.open("wb") as file:
            np.save(file, np.concatenate(pairs))
