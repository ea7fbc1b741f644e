"""A small trained workspace, and reference scores that are computed from its weights."""

import random
import shutil
from itertools import product

import pytest
import torch
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app

GROUPS = {
    "bird": (["finch", "owl", "heron", "crow", "duck", "wren"], "nest"),
    "fish": (["carp", "trout", "eel", "perch", "pike", "cod"], "river"),
    "insect": (["moth", "beetle", "wasp", "ant", "fly", "bee"], "flower"),
}


def build_ontology():
    terms = {"animal": [], "place": []}
    for group, (species, habitat) in GROUPS.items():
        terms |= {group: ["is_a: Z:animal"], habitat: ["is_a: Z:place"]}
        terms |= {animal: [f"is_a: Z:{group}"] for animal in species}
    stanzas = [f"[Term]\nid: Z:{name}\nname: {name}\n" + "\n".join(lines) for name, lines in terms.items()]
    return "format-version: 1.4\nontology: zoo\n\n" + "\n\n".join(stanzas) + "\n"


def build_habitat_table():
    """Return plain assertions, which imply their inverses. Restrictions in the ontology would not."""
    rows = [
        f"Z:{animal}\tlives_in\tZ:{habitat}" for species, habitat in GROUPS.values() for animal in species
    ]
    return "\n".join(["head\trelation\ttail", *rows, "Z:nest\thome_of\tZ:bird"]) + "\n"


def build_corpus():
    """Return sentences in which each animal co-occurs with its group's verb, and with no other animal."""
    verbs = dict(zip(GROUPS, ("sings", "swims", "buzzes"), strict=True))
    lines = [
        f"The {animal} {verbs[group]}."
        for (group, (species, _)), _ in product(GROUPS.items(), range(5))
        for animal in species
    ]
    random.Random(0).shuffle(lines)
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="session")
def trained_zoo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inspected")
    (directory / "zoo.obo").write_text(build_ontology())
    (directory / "habitats.tsv").write_text(build_habitat_table())
    (directory / "notes.txt").write_text(build_corpus())
    settings = {"dim": 15, "rerank": False, "half_precision": False, "text_weight": 1.0, "batch_size": 32}
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory / "zoo.obo", source="zoo")
        project.ingest(directory / "habitats.tsv", inverses={"lives_in": "home_of"})
        project.ingest(directory / "notes.txt", source="notes", format="text", all_words=True)
        project.train(name="paper", preset="paper", epochs=10, learning_rate=0.05, **settings)
        project.train(name="default", epochs=60, beta=5.0, words=False, **settings)
    return directory / "workspace"


@pytest.fixture
def zoo(trained_zoo, tmp_path):
    """A copy of a small workspace with text, a model of the paper's preset, and a newer default one."""
    with kgbf2.open(shutil.copytree(trained_zoo, tmp_path / "zoo")) as project:
        yield project


@pytest.fixture
def invoke_cli(zoo):
    """A function that runs a command on the zoo workspace and returns its standard output."""

    def invoke_cli(*arguments):
        arguments = list(map(str, ("--workspace", zoo.workspace.path, *arguments)))
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return invoke_cli


@pytest.fixture
def compute_reference_scores(zoo):
    """A function that returns −β · energy [head, relation, tail] by the paper's equation 3, with the ids."""

    def compute_reference_scores(name):
        model = zoo.cache.load_model(name, "cpu").model
        embeddings, operators = model.weights["own"].double(), model.weights["operators"].double()
        queries = torch.einsum("si,rij->srj", embeddings[0], operators)
        cosines = torch.cosine_similarity(queries[:, :, None], embeddings[-1], dim=-1)
        if model.config.reciprocal:
            forward, backward = cosines.chunk(2, 1)
            cosines = (forward + backward.transpose(0, 2)) / 2
        loop_biases = torch.eye(len(embeddings[0]))[:, None] * model.weights["loop_bias"][:, None]
        vocabulary = model.catalogue.vocabulary
        return (
            model.config.beta * cosines + loop_biases,
            vocabulary.entity_ids.to_list(),
            vocabulary.relations["id"].to_list(),
        )

    return compute_reference_scores
