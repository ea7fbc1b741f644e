import pytest

from decisions.support import ingest_release


@pytest.fixture
def zoo(project, tmp_path):
    """A project with the unmodified zoo ontology."""
    ingest_release(project, tmp_path)
    return project
