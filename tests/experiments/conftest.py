import random
from itertools import product

import pytest

HTML_RELATION = '<img src=x onerror="alert(1)">$x$'


@pytest.fixture(scope="session")
def triples():
    """Each person knows their group and is linked to a few hubs by a relation whose id is HTML."""
    rng, people = random.Random(0), [f"{index:05}" for index in range(60)]
    facts = [(a, "knows", b) for a, b in product(people, people) if a != b and int(a) % 6 == int(b) % 6]
    facts += [(a, HTML_RELATION, b) for a in people[8:] for b in rng.sample(people[:8], 3)]
    rng.shuffle(facts)
    return {"valid": facts[:80], "test": facts[80:160], "train": facts[160:]}


@pytest.fixture(scope="session")
def write_triples(tmp_path_factory):
    """Return a function that writes rows to a new TSV file and returns its path."""

    def write_triples(rows):
        path = tmp_path_factory.mktemp("triples") / "triples.tsv"
        path.write_text("".join("\t".join(row) + "\n" for row in rows))
        return path

    return write_triples
