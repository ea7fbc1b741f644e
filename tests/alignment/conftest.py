"""Two small anatomies, which name some of their concepts differently."""

import shutil

import pytest

import kgbf2
from alignment.support import FIRST_ANATOMY, SECOND_ANATOMY, write_ontology


@pytest.fixture(scope="session")
def anatomy_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("anatomies")
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(
            write_ontology(directory, "A", FIRST_ANATOMY), write_ontology(directory, "B", SECOND_ANATOMY)
        )
    return directory / "workspace"


@pytest.fixture
def anatomies(anatomy_workspace, tmp_path):
    with kgbf2.open(shutil.copytree(anatomy_workspace, tmp_path / "anatomies")) as project:
        yield project


@pytest.fixture
def ingest_ontologies(project, tmp_path):
    """Return a function that ingests an ontology for each keyword argument, which is its prefix."""

    def ingest_ontologies(**outlines):
        project.ingest(*(write_ontology(tmp_path, prefix, outline) for prefix, outline in outlines.items()))
        return project

    return ingest_ontologies
