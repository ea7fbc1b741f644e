"""A workspace with sources, a model, predictions and a decision, and the commands that modify it."""

import shutil

import pytest

import kgbf2
from kgbf2.graph.schema import TRIPLE

SPECIES = ["owl", "crow", "wren", "carp", "eel"]
COMMANDS = {
    "ingest": ["ingest", "{directory}/later.obo", "{directory}/later.txt"],
    "train": ["train", "--name", "m", "--seed", "1", "--dim", "7", "--epochs", "2"],
    "write-back": ["predict", "--relation", "is_a", "--top", "1", "--write"],
    "decide": ["decide", "red owl", "is_a", "owl", "remove", "--to-tail", "crow", "--curator", "A"],
}


def _build_ontology(colors):
    terms = {"animal": None} | dict.fromkeys(SPECIES, "animal")
    terms |= {f"{color} {species}": species for color in colors for species in SPECIES}
    stanzas = (
        f"[Term]\nid: Z:{name.replace(' ', '_')}\nname: {name}\n" + (f"is_a: Z:{parent}\n" if parent else "")
        for name, parent in terms.items()
    )
    return "format-version: 1.4\nontology: zoo\n\n" + "\n".join(stanzas)


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    """A directory with the input files of `COMMANDS` and their initial workspace."""
    directory = tmp_path_factory.mktemp("scenario")
    (directory / "first.obo").write_text(_build_ontology(["red", "grey", "blue"]))
    (directory / "later.obo").write_text(_build_ontology(["red", "pink", "teal", "amber"]))
    (directory / "first.txt").write_text("The owl saw a pink carp. A wren met the grey eel.\n" * 9)
    (directory / "later.txt").write_text("The owl fled from a crow.\n" * 9)
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory / "first.obo", directory / "first.txt")
        project.train(name="m", dim=7, epochs=1)
        project.predict("red eel", "is_a", top=5, write=True)
        project.decide("red wren", "is_a", "crow", "accept", curator="A")
    return directory


def get_arguments(name, input_directory):
    return [argument.format(directory=input_directory) for argument in COMMANDS[name]]


def copy_workspace(input_directory, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(input_directory / "workspace", target)


def read_state(workspace):
    """Return the observable state, without keys and timestamps. This loads each model and each corpus."""
    with kgbf2.open(workspace) as project:
        graph, status = project.graph(), project.status()
        edge_query = "MATCH (a:Entity)-[r]->(b) RETURN a.id, type(r), b.id, r.status, r.curator"
        return {
            "counts": (status.entities, status.relations, list(status.sources), status.predictions),
            "facts": graph.statements.rows(),
            "predictions": project.store.load_predictions().select(*TRIPLE, "model").rows(),
            "decisions": graph.decisions.select(*TRIPLE, "status").rows(),
            "nodes": project.query("MATCH (n:Entity) RETURN n.id ORDER BY n.id"),
            "edges": sorted(map(repr, project.query(edge_query))),
            "models": [
                (card.name, card.seed, project.vectors(card.name)[2].shape) for card in project.models()
            ],
            "sentences": [project.sentences("owl", other).rows() for other in ("crow", "carp")],
        }
