"""Small graphs with a known structure, for the training and prediction tests."""

import random
import shutil
from itertools import product

import pytest

import kgbf2

COLORS = [
    "red",
    "green",
    "blue",
    "black",
    "white",
    "golden",
    "grey",
    "brown",
    "pink",
    "violet",
    "amber",
    "teal",
]
GROUPS = {
    "bird": (["finch", "owl", "heron", "crow", "duck", "wren"], "wing"),
    "fish": (["carp", "trout", "eel", "perch", "pike", "cod"], "fin"),
    "insect": (["moth", "beetle", "wasp", "ant", "fly", "bee"], "antenna"),
}


def build_zoo_ontology():
    """Return an OBO file of animals in every color, so that a term's label predicts its links."""
    terms = {"animal": [], "colour": [], "body part": [], "dodo": ["is_obsolete: true"]}
    terms |= {color: ["is_a: Z:colour"] for color in COLORS}
    for group, (species, part) in GROUPS.items():
        disjointness_lines = [f"disjoint_from: Z:{other}" for other in GROUPS if other < group]
        terms |= {
            group: ["is_a: Z:animal", f"relationship: has_part Z:{part}", *disjointness_lines],
            part: ["is_a: Z:body_part"],
        }
        terms |= {animal: [f"is_a: Z:{group}"] for animal in species}
        for color, animal in product(COLORS, species):
            terms[f"{color} {animal}"] = [f"is_a: Z:{animal}", f"relationship: coloured Z:{color}"]
        for color, animal in product(COLORS[2:8], species):
            terms[f"young {color} {animal}"] = [f"is_a: Z:{color}_{animal}"]
    # The two missing links that the tests expect to be predicted.
    terms["red owl"].pop(0)
    terms["blue carp"].pop(1)
    stanzas = [
        f"[Term]\nid: Z:{name.replace(' ', '_')}\nname: {name}\n" + "\n".join(lines)
        for name, lines in terms.items()
    ]
    stanzas += ["[Typedef]\nid: coloured\nrange: Z:colour", "[Typedef]\nid: has_part\nis_transitive: true"]
    return "format-version: 1.4\nontology: zoo\n\n" + "\n\n".join(stanzas) + "\n"


@pytest.fixture(scope="session")
def trained_zoo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zoo")
    (directory / "zoo.obo").write_text(build_zoo_ontology())
    (directory / "notes.txt").write_text(
        "The heron took a red carp. An owl ate a moth. The quiet heron slept.\n" * 9
    )
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory / "zoo.obo")
        project.ingest(directory / "notes.txt", source="notes", all_words=True)
        project.train(dim=63, epochs=20)
    return directory / "workspace"


@pytest.fixture
def zoo(trained_zoo, tmp_path):
    """A copy of a workspace with the zoo ontology, a corpus and one model."""
    with kgbf2.open(shutil.copytree(trained_zoo, tmp_path / "zoo")) as project:
        yield project


@pytest.fixture
def clubs(project, write_file):
    """Ingest eight cliques of numeric ids, and return held-out files with and without negatives."""
    rng = random.Random(0)
    people = [f"{index:05}" for index in range(120)]
    facts = [(a, "knows", b) for a, b in product(people, people) if a != b and int(a) % 8 == int(b) % 8]
    rng.shuffle(facts)

    def write_triples(name, triples, with_negatives=False):
        rows = ["\t".join(triple) + "\t1" * with_negatives for triple in triples]
        rows += [
            f"{a}\t{r}\t{people[(int(b) + rng.randint(1, 7)) % 120]}\t-1"
            for a, r, b in triples
            if with_negatives
        ]
        return write_file(name, "\n".join(rows) + "\n")

    project.ingest(write_triples("train.tsv", facts[240:]))
    splits = {"valid": facts[:120], "test": facts[120:240]}
    return {
        name + suffix: write_triples(f"{name}{suffix}.tsv", triples, with_negatives=bool(suffix))
        for name, triples in splits.items()
        for suffix in ("", "-labelled")
    }
