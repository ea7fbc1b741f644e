"""Tables with permuted, renamed and padded columns give the right graph or an error, never another graph."""

import csv
import io
import os
import random
import shlex

import pytest

from kgbf2.errors import InputError
from kgbf2.graph.schema import TRIPLE
from tables.support import read_facts

TABLES_PER_SEED = int(os.environ.get("KGBF2_TABLES", "30"))
KNOWN_HEADERS = [
    ("head", "relation", "tail"),
    ("Subject", "Predicate", "Object"),
    ("source", "type", "target"),
    ("fromId", "edgeType", "toId"),
    ("node1", "label", "node2"),
    ("x_id", "relation", "y_id"),
    ("gene_a", "interaction", "gene_b"),
    ("Subjekt", "Prädikat", "Objekt"),
]
UNKNOWN_HEADERS = [
    ("drug", "effect", "disease"),
    ("Thing", "How", "Other"),
    ("wer", "tut", "wem"),
    ("A", "B", "C"),
]
WORDS = """
    oak elm ash fir yew rose fern moss reed vine lily iris kelp palm sage mint dill leek kale plum
""".split()  # noqa: SIM905
ENTITY_STYLES = [
    lambda index: WORDS[index],
    lambda index: f"{WORDS[index].title()} {WORDS[-index].title()}",
    lambda index: f"EX:{1000 + 7 * index}",
    lambda index: f"e{index}",
    lambda index: str(100 + 13 * index),
]
RELATION_STYLES = [
    ["part_of", "has_part", "is_a"],
    ["treats", "causes"],
    ["INTERACTS_WITH"],
    ["frobs", "quux"],
    ["CtD", "CpD", "DaG"],
]
PADDING = {
    "id": lambda rng, index: str(index),
    "year": lambda rng, index: str(rng.randint(1990, 2020)),
    "score": lambda rng, index: f"0.{rng.randint(11, 99)}",
    "evidence": lambda rng, index: rng.choice(["trial", "case report"]),
    "pmid": lambda rng, index: f"PMID:{rng.randint(10**6, 10**7)}",
    "note": lambda rng, index: "",
}


def generate_table(rng):
    """Return the text of a random table, its triples, and the positions of its head, relation and tail."""
    to_entity, relations = rng.choice(ENTITY_STYLES), rng.choice(RELATION_STYLES)
    is_bipartite = rng.random() < 0.4
    triples = []
    for _ in range(rng.choice([8, 12, 30])):
        head, tail = (rng.randrange(10), rng.randrange(10, 20)) if is_bipartite else rng.sample(range(12), 2)
        triples.append((to_entity(head), rng.choice(relations), to_entity(tail)))
    names = rng.choice([None, rng.choice(KNOWN_HEADERS), rng.choice(UNKNOWN_HEADERS)])
    order = rng.sample(range(3), 3)
    if names not in KNOWN_HEADERS and order.index(0) > order.index(2):
        # Nothing but a name can show that the tail precedes the head.
        order = [2 - role for role in order]
    columns = [[names and names[role], *(triple[role] for triple in triples)] for role in order]
    core = [columns[order.index(role)] for role in range(3)]
    for name in rng.sample(sorted(PADDING), rng.choice([0, 0, 1, 2])):
        cells = [PADDING[name](rng, index) for index in range(len(triples))]
        columns.insert(rng.randint(0, len(columns)), [name, *cells])
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",\t;")).writerows(list(zip(*columns, strict=True))[not names :])
    return text.getvalue(), set(triples), [columns.index(column) + 1 for column in core], names


@pytest.mark.parametrize("seed", range(3))
def test_result_is_the_right_graph_or_an_error(write_file, seed):
    rng = random.Random(seed)
    misread, rejected_count, right_suggestion_count = [], 0, 0
    for _ in range(TABLES_PER_SEED):
        text, triples, positions, names = generate_table(rng)
        path = write_file("table.csv", text)
        try:
            if read_facts(path) != triples:
                misread.append(text)
        except InputError as error:
            assert names not in KNOWN_HEADERS, error
            rejected_count += 1
            if command := next((line for line in str(error).splitlines() if "kgbf2 ingest" in line), None):
                columns = shlex.split(command)[4]
                right_suggestion_count += read_facts(path, columns=columns, header=bool(names)) == triples
            columns = dict(zip(TRIPLE, positions, strict=True))
            assert read_facts(path, columns=columns, header=bool(names)) == triples
    assert not misread, "\n".join(text[:130] for text in misread)
    assert right_suggestion_count >= 0.8 * rejected_count
