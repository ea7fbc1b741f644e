"""A missing checksum file is damage, except in a workspace whose format predates checksums."""

import pytest

import kgbf2
from kgbf2.errors import ModelError, StoreError
from stores.support import commit_source
from stores.test_migrations import extract_workspace


@pytest.mark.parametrize("release", ["1", "c05d262"])
def test_checksums_are_required_once_a_workspace_is_upgraded(release, tmp_path):
    extract_workspace(release, tmp_path)
    with kgbf2.open(tmp_path) as project:
        commit_source(project, "one", ["a r b"])
        path = project.workspace.tables_directory / project.status().sources["zoo"].key / "checksums.json"
        path.unlink()
        with pytest.raises(StoreError, match=r"checksums\.json is missing"):
            project.store.load_graph()
        path.write_text("{}")
        with pytest.raises(StoreError, match=r"checksums\.json is missing or damaged"):
            project.store.load_graph()


def test_released_model_requires_its_checksums(tmp_path):
    extract_workspace("c05d262", tmp_path)
    next(tmp_path.glob("models/bf2/*/checksums.json")).unlink()
    with kgbf2.open(tmp_path) as project, pytest.raises(ModelError, match=r"checksums\.json is missing"):
        project.registry.find_model("bf2")
