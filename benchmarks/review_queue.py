"""What 50 verdicts do to the calibration and the order of the review queue.

    python benchmarks/review_queue.py DATA/ontologies/pato/pato-base.obo --fractions 0.005 0.02 0.1

A fraction of the OBO file's links is hidden by two edits that training does not simulate. Half of them are
redirected to a sibling of their tail. The others are all links of one relation into one tail, for random
tails. A scripted curator accepts a row if the full ontology states or entails it.
"""

import argparse
import random
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import polars as pl
from calibration import TRIPLE, compute_calibration_error

import kgbf2
from kgbf2.graph.reasoner import Reasoner
from kgbf2.graph.vocabulary import isin_rows

VERDICT_COUNT, ROW_COUNT = 50, 200
LINK_PATTERN = re.compile(r"(is_a:|relationship: \S+) (\S+)")


def hide_links(text, fraction, rng):
    """Return the OBO `text` with `fraction` of its links redirected or deleted."""
    lines, links, head, is_term = text.splitlines(), {}, None, False
    parents, children, indices_by_target = defaultdict(list), defaultdict(list), defaultdict(list)
    for index, line in enumerate(lines):
        if line.startswith("["):
            is_term = line == "[Term]"
        elif line.startswith("id: "):
            head = line.split()[1]
        elif is_term and (match := LINK_PATTERN.match(line)):
            tag, tail = match.groups()
            links[index] = head, tag, tail
            indices_by_target[tag, tail].append(index)
            if tag == "is_a:":
                parents[head].append(tail)
                children[tail].append(head)

    count, replacements = max(2, round(fraction * len(links))), {}
    for indices in rng.sample(list(indices_by_target.values()), len(indices_by_target)):
        if len(replacements) + len(indices) <= count // 2:
            replacements |= dict.fromkeys(indices)
    for index, (head, tag, tail) in rng.sample(list(links.items()), len(links)):
        siblings = [
            child for parent in parents[tail] for child in children[parent] if child not in (head, tail)
        ]
        if len(replacements) < count and index not in replacements and siblings:
            replacements[index] = f"{tag} {rng.choice(siblings)}"
    edited_lines = (replacements.get(index, line) for index, line in enumerate(lines))
    return "".join(f"{line}\n" for line in edited_lines if line is not None)


def label_rows(rows, full_graph):
    """Add `is_hidden` for the links that `full_graph` states, and `is_positive` also for entailed ones."""
    vocabulary = full_graph.vocabulary
    facts = vocabulary.canonicalize_triples(full_graph.encoded.to_triples(vocabulary))
    triples = vocabulary.canonicalize_triples(vocabulary.encode_triples(rows))
    is_hidden = isin_rows(triples, facts)
    is_positive = is_hidden | Reasoner(vocabulary, full_graph, facts).is_entailed(triples)
    return rows.with_columns(is_hidden=is_hidden, is_positive=is_positive.astype(float))


def review_rows(project, rows):
    """Decide the top of the queue. Return the decided links, the next rows and the longest CPU time."""
    positives, decided, durations = set(rows.filter(is_positive=1).select(TRIPLE).rows()), [], []
    with project.review(curator="script") as session:
        best = session.queue(limit=1).candidates[0]
        for _ in range(VERDICT_COUNT):
            decided.append(link := (best.head.id, best.relation, best.tail.id))
            start_time = time.process_time()
            session.decide(link, "move" if link in positives else "reject")
            best = session.queue(limit=1).candidates[0]
            durations.append(time.process_time() - start_time)
        candidates = session.queue(limit=ROW_COUNT).candidates
    next_rows = [(row.head.id, row.relation, row.tail.id, row.probability) for row in candidates]
    return (
        pl.DataFrame(decided, TRIPLE, orient="row"),
        pl.DataFrame(next_rows, [*TRIPLE, "probability"], orient="row"),
        max(durations),
    )


def run_benchmark(ontology, fraction, seed, directory):
    edited_path = directory / "edited.obo"
    edited_path.write_text(hide_links(ontology.read_text("utf-8"), fraction, random.Random(seed)), "utf-8")
    with kgbf2.open(directory / "full") as full_project, kgbf2.open(directory / "edited") as project:
        full_project.ingest(ontology)
        project.ingest(edited_path)
        project.train(seed=seed)
        full_graph = full_project.graph()
        rows = label_rows(project.predict(write=True), full_graph)
        decided, refitted, seconds = review_rows(project, rows)
        orders = {
            "unrefitted": rows.join(decided, TRIPLE, "anti", maintain_order="left").head(ROW_COUNT),
            "refitted": label_rows(refitted, full_graph),
        }
    accepted_count = int(rows.join(decided, TRIPLE)["is_positive"].sum())
    print(
        f"{fraction:.1%} hidden: {accepted_count} of {VERDICT_COUNT} rows accepted, "
        f"at most {seconds:.2f} CPU seconds for a verdict and the next page"
    )
    for name, next_rows in orders.items():
        print(
            f"  {name}: calibration error {compute_calibration_error(next_rows):.3f}, "
            f"{next_rows['is_hidden'].sum()} hidden links in the next {len(next_rows)} rows"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ontology", type=Path)
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.005, 0.02, 0.1])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for hidden_fraction in arguments.fractions:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(arguments.ontology, hidden_fraction, arguments.seed, Path(temporary_directory))
