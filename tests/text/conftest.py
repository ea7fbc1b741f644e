import json

import pytest

from kgbf2.graph.schema import CO_OCCURRENCE
from kgbf2.text import kernel


@pytest.fixture(params=["interpreted", "compiled"])
def kernel_mode(request, monkeypatch):
    """Run a test once with interpreted kernels and once with kernels compiled by Numba."""
    monkeypatch.setattr(kernel, "MAX_INTERPRETED_ITEMS", -1 if request.param == "compiled" else float("inf"))


@pytest.fixture
def write_corpus(write_file):
    """Return a function that writes `texts` as JSON Lines documents, with their indices as ids."""

    def write_corpus(*texts, name="corpus.jsonl"):
        lines = (json.dumps({"id": index, "text": text}) + "\n" for index, text in enumerate(texts))
        return write_file(name, "".join(lines))

    return write_corpus


@pytest.fixture
def write_ontology(write_file):
    """Return a function that writes OBO from {id: label} or {id: [label, *synonyms or OBO lines]}."""

    def write_ontology(terms, name="terms.obo"):
        text = "format-version: 1.2\n"
        for term_id, names in terms.items():
            label, *extras = [names] if isinstance(names, str) else names
            text += f"\n[Term]\nid: {term_id}\nname: {label}\n"
            for extra in extras:
                text += f"{extra}\n" if ": " in extra else f'synonym: "{extra}" EXACT []\n'
        return write_file(name, text)

    return write_ontology


@pytest.fixture
def get_pair_weights():
    """Return a function that gets the co-occurrence edges of a project as {(head, tail): weight}."""

    def get_pair_weights(project):
        rows = project.graph().facts.filter(relation=CO_OCCURRENCE).select("head", "tail", "weight").rows()
        return {(head, tail): weight for head, tail, weight in rows}

    return get_pair_weights
