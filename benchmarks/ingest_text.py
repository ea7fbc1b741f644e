"""The whole `kgbf2 ingest` of a Wikipedia corpus, against plain Python loops over the same files.

python benchmarks/ingest_text.py DATA              # against the loops
python benchmarks/ingest_text.py DATA --repeat 10  # time and memory for the corpus ten times over
"""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kgbf2.text.english import FUNCTION_WORDS

WINDOW = 5
WORD = re.compile(r"\w+")
SENTENCE_END = re.compile(r"[.!?]\s")


def iter_lines(corpus):
    for path in sorted(corpus.iterdir()):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            yield from (line.lower() for line in file if not line.startswith(("<doc ", "</doc>")))


def count_words(corpus):
    words = Counter()
    for line in iter_lines(corpus):
        words.update(WORD.findall(line))
    return words


def count_pairs(corpus):
    """Leaves out the words that kgbf2 does. Unlike kgbf2 it neither ranks the pairs nor stores anything."""
    stop_words, pairs = set(FUNCTION_WORDS), Counter()
    for line in iter_lines(corpus):
        for sentence in SENTENCE_END.split(line):
            words = [
                sys.intern(word) if len(word) > 2 and word not in stop_words and not word.isdigit() else None
                for word in WORD.findall(sentence)
            ]
            pairs.update(
                [
                    (word, other) if word < other else (other, word)
                    for index, word in enumerate(words)
                    if word
                    for other in words[index + 1 : index + 1 + WINDOW]
                    if other and other is not word
                ]
            )
    return pairs


def time_ingest(corpus):
    """Run the command in a new workspace, print what it took, and return the seconds."""
    with tempfile.TemporaryDirectory() as workspace:
        start_time = time.perf_counter()
        command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "ingest", corpus]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("kgbf2 ingest failed.")
        seconds, peak = time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9
    print(f"  {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak:.2f} GB")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds text/enwiki-2018")
    parser.add_argument("--repeat", type=int)
    arguments = parser.parse_args()
    corpus = arguments.data.resolve() / "text" / "enwiki-2018"

    print("kgbf2 ingest of one file, which compiles the kernels if they are not cached:")
    time_ingest(min(corpus.iterdir()))
    print("kgbf2 ingest:")
    kgbf2_seconds = time_ingest(corpus)
    if arguments.repeat:
        with tempfile.TemporaryDirectory() as directory:
            for copy_index in range(arguments.repeat):
                for path in corpus.iterdir():
                    Path(directory, f"{copy_index}-{path.name}").symlink_to(path)
            print(f"The corpus {arguments.repeat} times:")
            print(f"  {time_ingest(directory) / kgbf2_seconds:.1f} times as long")
        return
    for name, loop in (("words only", count_words), ("windowed pairs", count_pairs)):
        start_time = time.perf_counter()
        counts = loop(corpus)
        seconds = time.perf_counter() - start_time
        print(
            f"Python, {name} ({len(counts):,} distinct): {seconds:.1f} s, "
            f"{seconds / kgbf2_seconds:.1f} times kgbf2's"
        )


if __name__ == "__main__":
    main()
