"""Precision and recall of mention linking against BC5CDR's annotations, with MeSH's names as the lexicon.

python benchmarks/mention_linking.py DATA [--sets Training Development] [--errors 30]
"""

import argparse
import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import kgbf2
from kgbf2.text.corpus import Corpus
from kgbf2.text.lexicon import Lexicon
from kgbf2.text.linking import Linker
from kgbf2.text.tokenizer import PUNCTUATION, tokenize_texts

DISEASES_AND_CHEMICALS = r"^(C|D|F03)"
"""The branches of MeSH that BC5CDR annotates."""


def read_annotations(paths):
    """Return the texts and their (text, start, end, id) mentions, without the loader under test."""
    texts, mentions = [], set()
    for path in paths:
        for article in gzip.decompress(path.read_bytes()).decode().strip().split("\n\n"):
            title, abstract, *rows = article.split("\n")
            for row in (row.split("\t") for row in rows):
                if row[1].isdigit():
                    ids = set(row[5].split("|")) - {"-1"}
                    mentions.update((len(texts), int(row[1]), int(row[2]), id) for id in ids)
            texts.append("\n".join(line.split("|", 2)[2] for line in (title, abstract)))
    return texts, mentions


def link_mentions(texts, names):
    """Return the (text, start, end, id) mentions of `names` that kgbf2 finds in `texts`."""
    with tempfile.TemporaryDirectory() as directory, kgbf2.open(Path(directory, "workspace")) as project:
        names.write_csv(Path(directory, "names.tsv"), separator="\t", include_header=False)
        Path(directory, "texts.jsonl").write_text(
            "".join(json.dumps({"text": text}) + "\n" for text in texts)
        )
        project.ingest(Path(directory, "names.tsv"), format="labels")
        project.ingest(Path(directory, "texts.jsonl"))
        corpus = Corpus(next(project.workspace.corpora_directory.iterdir()))
        linker = Linker(corpus, Lexicon.from_graph(project.graph()))
        [part] = corpus.metadata.parts
        nodes, first_tokens = linker.link_part(part)

    tokens, items = tokenize_texts(pl.Series(texts)), np.flatnonzero(nodes >= 0)
    last_tokens = first_tokens[items + 1] - 1
    last_tokens -= tokens.keys[last_tokens] <= PUNCTUATION
    (documents, starts, _), (_, _, ends) = (
        tokens.get_character_spans(first_tokens[items]),
        tokens.get_character_spans(last_tokens),
    )
    return set(
        zip(documents.tolist(), starts.tolist(), ends.tolist(), linker.nodes[nodes[items]], strict=True)
    )


def print_metrics(title, predicted, expected):
    true_positives = len(predicted & expected)
    precision, recall, f1 = (
        true_positives / len(predicted),
        true_positives / len(expected),
        2 * true_positives / (len(predicted) + len(expected)),
    )
    print(f"{title:52} {len(expected):6,} {precision:9.3f} {recall:6.3f} {f1:5.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds biomed/bc5cdr and biomed/mesh")
    parser.add_argument("--sets", nargs="+", default=["Test"], choices=["Training", "Development", "Test"])
    parser.add_argument("--errors", type=int, default=0, help="list so many of the commonest errors")
    arguments = parser.parse_args()
    biomed = arguments.data / "biomed"

    mesh = pl.read_csv(biomed / "mesh/mesh2015-tree-numbers.tsv.gz", separator="\t", quote_char=None)
    names = mesh.filter(pl.col("mesh_tree_number").str.contains(DISEASES_AND_CHEMICALS))
    names = names.select("mesh_id", "mesh_name").unique()
    texts, expected = read_annotations(
        biomed / f"bc5cdr/CDR_{name}Set.PubTator.txt.gz" for name in arguments.sets
    )
    predicted, known = link_mentions(texts, names), set(names["mesh_id"])
    in_lexicon = {mention for mention in expected if mention[3] in known}
    concepts = {mention[3] for mention in expected}

    print(f"{len(names):,} names; {len(texts):,} abstracts")
    print(f"{'':52} {'true':>6} {'precision':>9} {'recall':>6} {'F1':>5}")
    print_metrics("Mentions (exact span and id)", predicted, expected)
    print_metrics("Mentions of concepts that are in the lexicon", predicted, in_lexicon)
    print_metrics(
        "Mentions of concepts that are annotated somewhere",
        {m for m in predicted if m[3] in concepts},
        in_lexicon,
    )
    print_metrics("Concepts of each abstract", {m[::3] for m in predicted}, {m[::3] for m in expected})
    for title, errors in (("Wrong", predicted - expected), ("Missed", in_lexicon - predicted)):
        if arguments.errors:
            words = Counter(texts[text][start:end].lower() for text, start, end, _ in errors)
            print(f"{title}:", ", ".join(f"{word} {n}" for word, n in words.most_common(arguments.errors)))


if __name__ == "__main__":
    main()
