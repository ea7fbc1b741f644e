"""Word models beside gensim's, on Wikipedia: speed, quality and nearest neighbours.

    python benchmarks/word_vectors.py DATA [--epochs 1] [--dim 100] [--files 16] [--only MODEL...]

Both sides get the same tokens, vocabulary (five uses or more), window (10), noise words (10), subsampling
(1e-4), epochs, threads and rates (0.05 where contexts are averaged, else 0.025). gensim reads an article a
line through `corpus_file`, its fastest interface. Each is timed from a counted corpus to its last step.

Every fifth analogy question was used to make choices, so metrics are on the other four fifths. gensim's own
evaluation is run on the first model as a check on kgbf2's.
"""

import argparse
import gzip
import tempfile
import time
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import polars as pl
from gensim.models import Doc2Vec, KeyedVectors, Word2Vec

import kgbf2
from kgbf2.ingestion.corpora import get_local_corpora
from kgbf2.reading.input import InputFile
from kgbf2.text.corpus import Corpus
from kgbf2.word_vectors.config import WORD_MODELS, build_word_model_config
from kgbf2.word_vectors.evaluation import evaluate_word_vectors
from kgbf2.word_vectors.stream import TokenStream
from kgbf2.word_vectors.training import train_vectors
from kgbf2.word_vectors.vectors import WordSearch, WordVectors

PEERS = {"gensim-cbow": "cbow", "gensim-skipgram": "skipgram", "gensim-pv-dm": "pdc"}
"""Each with the model whose settings it takes."""
COMPARISONS = {
    "cbow": "gensim-cbow",
    "pdc": "gensim-cbow",
    "skipgram": "gensim-skipgram",
    "hdc": "gensim-skipgram",
}
PAIRS = {"WS-353": "wordsim353.tsv", "SimLex": "simlex999.txt", "RW": "rw.txt", "SCWS": "scws-ratings.txt.gz"}


def train_with_kgbf2(model, stream, settings, temporary_directory):
    start_time = time.perf_counter()
    vectors = train_vectors(stream, WORD_MODELS[model], settings, 0, temporary_directory).vectors
    return vectors, time.perf_counter() - start_time


def train_with_gensim(model, stream, settings, temporary_directory):
    surface_forms = np.array(stream.vocabulary["spelling"].to_list(), object)
    if not (text := temporary_directory / "text.txt").exists():
        articles = (stream.tokens[first:after] for first, after in pairwise(stream.document_starts))
        text.write_text(
            "".join(" ".join(surface_forms[item[item >= 0]]) + "\n" for item in articles), "utf-8"
        )
    shared = {
        "vector_size": settings.dim,
        "window": settings.window,
        "negative": settings.negatives,
        "sample": settings.subsample,
        "alpha": settings.learning_rate,
        "workers": settings.threads,
        "min_count": 1,
    }
    if model == "gensim-pv-dm":
        peer = Doc2Vec(dm=1, dm_mean=1, **shared)
        peer.build_vocab(corpus_file=str(text))
    else:
        peer = Word2Vec(sg=model == "gensim-skipgram", **shared)
        peer.build_vocab_from_freq(dict(zip(surface_forms, stream.vocabulary["count"], strict=True)))
    # Each of gensim's threads measures its own progress against `total_examples`. Told of all the articles,
    # it would end an epoch with its rate still high.
    articles_each = len(stream.documents) // settings.threads
    sizes = {"total_words": stream.vocabulary["count"].sum(), "total_examples": articles_each}
    start_time = time.perf_counter()
    peer.train(corpus_file=str(text), epochs=settings.epochs, **sizes)
    seconds = time.perf_counter() - start_time
    return WordVectors.from_matrix(pl.Series(peer.wv.index_to_key), peer.wv.vectors), seconds


def write_test_analogies(source, path):
    numbers = count()
    lines = source.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if line.startswith(":") or next(numbers) % 5))
    return path


def check_against_gensim(vectors, tests, metrics, temporary_directory):
    """gensim answers one question at a time, so it gets every twentieth. It needs SCWS in three columns."""
    keyed = KeyedVectors(vectors.matrix.shape[1])
    keyed.add_vectors(vectors.tokens["spelling"].to_list(), vectors.matrix)
    (sample_path := temporary_directory / "some.txt").write_text(
        "\n".join(tests["analogies"].read_text().splitlines()[::20])
    )
    rows = [line.split("\t") for line in gzip.decompress(tests["SCWS"].read_bytes()).decode().splitlines()]
    (scws := temporary_directory / "scws.tsv").write_text(
        "".join(f"{row[1]}\t{row[3]}\t{row[7]}\n" for row in rows)
    )
    differences = [
        evaluate_word_vectors(vectors, InputFile(sample_path)).accuracy
        - keyed.evaluate_word_analogies(sample_path)[0]
    ]
    for name in PAIRS:
        spearman = keyed.evaluate_word_pairs(scws if name == "SCWS" else tests[name])[1].statistic
        differences.append(metrics[name].spearman - spearman)
    print(
        "Differences from gensim's evaluation:", ", ".join(f"{difference:.1e}" for difference in differences)
    )


def main(arguments, project, temporary_directory):
    files = sorted((arguments.data / "text/enwiki-2018").glob("wiki_*"))[: arguments.files]
    project.ingest(*files, source="wikipedia", max_text_edges=0)
    paths, start_time = (
        get_local_corpora(project.store.get_manifest().sources, project.workspace),
        time.perf_counter(),
    )
    stream = TokenStream.from_corpora(
        {name: Corpus(path) for name, path in paths.items()}, project.graph(), temporary_directory, 5
    )
    words = len(stream.tokens)
    print(
        f"{words:,} tokens of {len(stream.vocabulary):,} words, "
        f"read in {time.perf_counter() - start_time:.1f} s"
    )
    directory = arguments.data / "wordeval"
    tests = {
        "analogies": write_test_analogies(
            directory / "questions-words.txt", temporary_directory / "analogies.txt"
        )
    }
    tests |= {name: directory / file for name, file in PAIRS.items()}
    overrides = {name: getattr(arguments, name) for name in ("dim", "epochs", "threads")} | {
        "subsample": 1e-4
    }
    terms = WORD_MODELS["cbow"]  # A run with no time to spend loads the compiled kernels.
    train_vectors(
        stream, terms, build_word_model_config(terms, words, 1, None, {}), 0, temporary_directory, deadline=0
    )

    seconds = {}
    for model in arguments.only:
        settings = build_word_model_config(WORD_MODELS[PEERS.get(model, model)], words, 1, "paper", overrides)
        vectors, seconds[model] = (train_with_gensim if model in PEERS else train_with_kgbf2)(
            model, stream, settings, temporary_directory
        )
        metrics = {name: evaluate_word_vectors(vectors, InputFile(path)) for name, path in tests.items()}
        if len(seconds) == 1:
            check_against_gensim(vectors, tests, metrics, temporary_directory)
            for name, item in metrics.items():
                print(f"{name}: {item.covered:,} covered ({item.coverage:.1%})")
        analogies = metrics["analogies"]
        print(
            f"{model:16} {seconds[model]:6.1f} s {words * settings.epochs / seconds[model]:10,.0f} words/s",
            f"analogies {analogies.accuracy:.3f} ({analogies.semantic:.3f}, {analogies.syntactic:.3f})",
            *(f"{name} {metrics[name].spearman:.3f}" for name in PAIRS),
            sep="  ",
        )
        nearest = WordSearch(vectors, lookup=None).find_similar_words(arguments.word, 5)["word"]
        print(f"{'':16} {arguments.word}: {', '.join(nearest)}", flush=True)
    for model, peer in COMPARISONS.items():
        if model in seconds and peer in seconds:
            print(f"{model} is {seconds[peer] / seconds[model]:.1f} times as fast as {peer}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    for option, default in (("epochs", 1), ("dim", 100), ("files", 16), ("threads", 2)):
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--only", nargs="+", choices=[*WORD_MODELS, *PEERS], default=[*WORD_MODELS, *PEERS])
    parser.add_argument("--word", default="feynman")
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        kgbf2.open(Path(temporary_directory, "workspace")) as project,
    ):
        main(parser.parse_args(), project, Path(temporary_directory))
