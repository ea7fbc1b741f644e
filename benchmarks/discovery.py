"""How many terms `discover` finds again after they are taken out of MeSH, beside a ranking by frequency.

python benchmarks/discovery.py DATA [--sample 0] [--corpus bc5cdr] [--rows 40]
python benchmarks/discovery.py DATA --scale

The corpus is ingested as plain text. Its annotations only choose the terms and judge the rows: a row finds a
term if its phrase is the term's name or one of its annotated mentions, ignoring case, hyphens and plurals.
The samples are disjoint. Sample 0 is the reported one, and the settings were chosen on sample 1.
"""

import argparse
import gzip
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl

import kgbf2
from kgbf2.text.english import FUNCTION_WORDS

DISEASES_AND_CHEMICALS = r"^(C|D|F03)"
CORPUS_PATTERNS = {"bc5cdr": "bc5cdr/*.gz", "ncbi-disease": "ncbi-disease/NCBI*"}
REMOVED_TERM_COUNT = 200


def normalize_phrase(phrase):
    words = re.findall(r"[^\W_]+", re.sub(r"['’]s\b", "", phrase.lower()))
    return " ".join(re.sub(r"(?<=\w\w[^su])s$", "", re.sub("ies$", "y", word)) for word in words)


def read_corpus(paths):
    """Return the texts of PubTator files, and the normalized mentions of each concept id."""
    texts, mentions = [], defaultdict(set)
    for path in sorted(paths):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for article in re.split(r"\n\n+", content.decode().strip()):
            title, abstract, *rows = article.split("\n")
            texts.append("\n".join(line.split("|", 2)[2] for line in (title, abstract)))
            for row in (row.split("\t") for row in rows):
                if row[1].isdigit():
                    mentions[row[5].strip()].add(normalize_phrase(row[3]))
    return texts, mentions


def read_mesh(biomed):
    """Return the name and the set of parents of each descriptor, and the ids of diseases and chemicals."""
    rows = pl.read_csv(biomed / "mesh/mesh2015-tree-numbers.tsv.gz", separator="\t", quote_char=None)
    parents = defaultdict(set)
    links = pl.read_csv(biomed / "mesh/mesh2015-broader.tsv.gz", separator="\t", has_header=False)
    for child, _, parent in links.iter_rows():
        parents[child].add(parent)
    annotated = rows.filter(pl.col("mesh_tree_number").str.contains(DISEASES_AND_CHEMICALS))["mesh_id"]
    return dict(rows.select("mesh_id", "mesh_name").iter_rows()), parents, set(annotated)


def sample_terms(ids, sample):
    shuffled = random.Random(0).sample(sorted(ids), len(ids))
    return set(shuffled[sample * REMOVED_TERM_COUNT :][:REMOVED_TERM_COUNT])


def find_remaining_parents(id, parents, removed_ids):
    """Return the nearest ancestors of `id` that are not in `removed_ids`."""
    nearest = parents[id] - removed_ids
    return nearest.union(
        *(
            find_remaining_parents(parent, parents, removed_ids - {parent})
            for parent in parents[id] & removed_ids
        )
    )


def find_ancestors(id, parents):
    ancestors, frontier = set(), parents[id]
    while frontier:
        ancestors |= frontier
        frontier = set().union(*(parents[parent] for parent in frontier)) - ancestors
    return ancestors


def ingest_inputs(project, directory, names, parents, removed_ids, texts):
    """Ingest MeSH without `removed_ids`, whose children move up, and then `texts`."""
    with (directory / "mesh.obo").open("w") as file:
        for id in sorted(names.keys() - removed_ids):
            file.write(f"[Term]\nid: MESH:{id}\nname: {names[id]}\n")
            for parent in sorted(find_remaining_parents(id, parents, removed_ids) - {id}):
                file.write(f"is_a: MESH:{parent}\n")
            file.write("\n")
    (directory / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    project.ingest(directory / "mesh.obo")
    project.ingest(directory / "texts.jsonl")


def list_name_forms(name):
    return {normalize_phrase(name), normalize_phrase(" ".join(reversed(name.split(", "))))}


def rank_by_frequency(texts, known_phrases, min_words):
    """Return the unknown phrases of `min_words` to four words, most frequent first.

    As in `discover`, a phrase has no punctuation, and does not start or end with a function word.
    """
    counts, function_words = Counter(), set(map(normalize_phrase, FUNCTION_WORDS))
    for clause in re.split(r"[^\w\s'-]|\n", "\n".join(texts)):
        words = normalize_phrase(clause).split()
        is_edge = [len(word) > 2 and not word.isdigit() and word not in function_words for word in words]
        for length in range(min_words, 5):
            for start in range(len(words) - length + 1):
                if is_edge[start] and is_edge[start + length - 1]:
                    counts[" ".join(words[start : start + length])] += 1
    return [phrase for phrase, _ in counts.most_common() if phrase not in known_phrases]


def count_recovered_terms(phrases, ids_by_phrase):
    return len({id for phrase in phrases for id in ids_by_phrase.get(normalize_phrase(phrase), ())})


def measure_recovery(biomed, directory, arguments):
    names, parents, annotated_ids = read_mesh(biomed)
    texts, mentions = read_corpus(biomed.glob(CORPUS_PATTERNS[arguments.corpus]))
    removed_ids = sample_terms(annotated_ids & mentions.keys(), arguments.sample)
    ids_by_phrase, ids_by_name = defaultdict(set), defaultdict(set)
    for id in removed_ids:
        for phrase in mentions[id] | list_name_forms(names[id]):
            ids_by_phrase[phrase].add(id)
        for phrase in list_name_forms(names[id]):
            ids_by_name[phrase].add(id)
    with kgbf2.open(directory / "workspace") as project:
        ingest_inputs(project, directory, names, parents, removed_ids, texts)
        start_time = time.process_time()
        rows = project.discover(top=1000)
        print(
            f"{len(texts):,} abstracts, {len(removed_ids)} terms removed; "
            f"{time.process_time() - start_time:.1f} CPU s"
        )

    known_phrases = {phrase for id in names.keys() - removed_ids for phrase in list_name_forms(names[id])}
    rankings = {
        "discover": rows["phrase"].to_list(),
        "frequency": rank_by_frequency(texts, known_phrases, min_words=1),
        "frequency, two words or more": rank_by_frequency(texts, known_phrases, min_words=2),
    }
    print(f"{'Terms found in the first rows':30} {'200':>5} {'1,000':>6} {'1,000, by MeSH name alone':>26}")
    for title, phrases in rankings.items():
        counts = [count_recovered_terms(phrases[:limit], ids_by_phrase) for limit in (200, 1000)]
        print(
            f"{title:30} {counts[0]:5} {counts[1]:6} {count_recovered_terms(phrases[:1000], ids_by_name):26}"
        )

    outcomes = Counter()
    for phrase, proposed in rows.filter(kind="term").select("phrase", "parents").iter_rows():
        for id in ids_by_name.get(normalize_phrase(phrase), ()):
            proposed = [parent.removeprefix("MESH:") for parent in proposed]
            expected = find_remaining_parents(id, parents, removed_ids)
            outcomes["terms found by name"] += 1
            outcomes["first parent is right"] += not expected.isdisjoint(proposed[:1])
            outcomes["first parent is an ancestor"] += not find_ancestors(id, parents).isdisjoint(
                proposed[:1]
            )
            outcomes["any parent is right"] += not expected.isdisjoint(proposed)
    print(", ".join(f"{title}: {count}" for title, count in outcomes.items()))
    synonyms = rows.filter(kind="synonym").select("phrase", pl.col("tail").str.strip_prefix("MESH:")).rows()
    annotated_phrases = set().union(*mentions.values())
    judged = [
        (normalize_phrase(phrase), id)
        for phrase, id in synonyms
        if normalize_phrase(phrase) in annotated_phrases
    ]
    right_count = sum(phrase in mentions.get(id, ()) for phrase, id in judged)
    print(f"synonyms: {len(synonyms)}, annotated in the corpus: {len(judged)}, with that term: {right_count}")
    for row in rows.head(arguments.rows).iter_rows(named=True):
        print(
            f"{row['score']:.2f} {row['mentions']:4} {row['phrase']} | {row['relation']} {row['tail_label']}"
        )


def measure_scaling(data, directory):
    """Print the time and the peak memory of the command, on BC5CDR and with ten times as many words."""
    names, parents, _ = read_mesh(data / "biomed")
    texts, _ = read_corpus((data / "biomed").glob(CORPUS_PATTERNS["bc5cdr"]))
    additions = [
        "biomed/craft-articles.jsonl.gz",
        "biomed/pubmed/pubmedqa-labelled.json.gz",
        "text/enwiki-2018/wiki_00.gz",
    ]
    command = [sys.executable, "-m", "kgbf2", "--workspace", directory / "workspace", "discover"]
    with kgbf2.open(directory / "workspace") as project:
        ingest_inputs(project, directory, names, parents, set(), texts)
        for title, paths in (("BC5CDR", []), ("With CRAFT, PubMedQA and Wikipedia", additions)):
            for path in paths:
                project.ingest(data / path)
            before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            token_count = sum(
                path.stat().st_size // 4 for path in project.workspace.corpora_directory.glob("*/tokens.u32")
            )
            print(
                f"{title}: {token_count:,} tokens, {time.perf_counter() - start_time:.1f} s, "
                f"{cpu_seconds:.1f} CPU s, {after.ru_maxrss / 1024:.0f} MiB"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds biomed/ and text/")
    parser.add_argument("--sample", type=int, default=0, help="the index of the sample of removed terms")
    parser.add_argument("--corpus", default="bc5cdr", choices=CORPUS_PATTERNS)
    parser.add_argument("--rows", type=int, default=0, help="print this many of the first rows")
    parser.add_argument("--scale", action="store_true", help="measure time and memory instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.scale:
            measure_scaling(arguments.data, Path(directory))
        else:
            measure_recovery(arguments.data / "biomed", Path(directory), arguments)


if __name__ == "__main__":
    main()
