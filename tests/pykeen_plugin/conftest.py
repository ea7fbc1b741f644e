from pathlib import Path

import pykeen
import pytest
from pykeen.datasets import Nations

import kgbf2


@pytest.fixture(scope="session")
def nations_directory():
    """The directory of Nations, the smallest dataset that PyKEEN bundles."""
    return Path(pykeen.__file__).parent / "datasets" / "nations"


@pytest.fixture(scope="session")
def nations():
    return Nations()


@pytest.fixture(scope="module")
def nations_project(tmp_path_factory, nations_directory):
    """A project that holds the training triples of Nations."""
    with kgbf2.open(tmp_path_factory.mktemp("nations")) as project:
        project.ingest(nations_directory / "train.txt")
        yield project
