"""Every version of kgbf2 must open the workspaces and databases that earlier ones wrote."""

import io
import json
import re
import zipfile

import polars as pl
import pytest

import kgbf2
from fixtures.database import restore_database
from fixtures.workspace import (
    EDGE_QUERY,
    FIXTURE_DIRECTORY,
    predict_reranked_rows,
    read_store_content,
    read_workspace_content,
    resume_and_score,
)
from kgbf2.stores.manifest import FORMAT_VERSION

RELEASES = ["1", "2", "c05d262"]
"""Format 1, format 2, and format 2 with a stopped run as the release c05d262 wrote it."""


def extract_workspace(release, directory):
    """Extract the workspace of `release` into `directory`, and return its expected content."""
    with zipfile.ZipFile(FIXTURE_DIRECTORY / f"workspace-{release}.zip") as archive:
        archive.extractall(directory)
    return json.loads((FIXTURE_DIRECTORY / f"workspace-{release}.json").read_text())


def test_a_released_reranker_gives_the_same_predictions(tmp_path):
    expected = extract_workspace("c05d262", tmp_path)["reranked"]
    with kgbf2.open(tmp_path) as project:
        rows = predict_reranked_rows(project)
    assert [row[0] for row in rows] == [row[0] for row in expected]
    assert [list(row[1:]) for row in rows] == [
        pytest.approx(row[1:], rel=0.01, abs=0.001) for row in expected
    ]


def test_a_released_stopped_run_resumes_to_the_same_scores(tmp_path):
    expected = extract_workspace("c05d262", tmp_path)["resumed"]
    with kgbf2.open(tmp_path) as project:
        assert resume_and_score(project) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_workspace_opens_whole_and_accepts_changes(release, tmp_path, write_file):
    expected = extract_workspace(release, tmp_path / "workspace")
    expected = {key: value for key, value in expected.items() if key not in ("reranked", "resumed")}
    with kgbf2.open(tmp_path / "workspace") as project:
        # Some processors multiply in bfloat16, and others in float32.
        assert read_workspace_content(project) == expected | {
            "scores": pytest.approx(expected["scores"], rel=0.01)
        }
        # A new label makes kgbf2 link the corpus again.
        project.ingest(write_file("more.tsv", "X:1\ttook\n"), format="labels")
        assert project.sentences("heron", "took")["sentence"].to_list() == expected["sentences"]
        assert project.undo(curator="A").decisions[0].status == "undone"
        assert len(project.graph().decisions) == len(expected["decisions"]) + 1
        assert project.store.get_manifest().format_version == FORMAT_VERSION


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_database_opens_whole_and_accepts_changes(release, server, cypher, tmp_path):
    expected = restore_database(release, cypher)
    with kgbf2.open(tmp_path / "colleague", neo4j=server.uri) as project:
        assert read_store_content(project) == expected
        assert project.undo(curator="A").decisions[0].status == "undone"
        assert len(project.graph().decisions) == len(expected["decisions"]) + 1
        assert project.query(EDGE_QUERY) != expected["edges"]
        assert cypher("MATCH (:Entity)-[r WHERE type(r) <> 'PREDICTED']->() RETURN count(r)") == [
            [len(project.graph().facts)]
        ]
        assert project.store.get_manifest().format_version == FORMAT_VERSION


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_workspace_holds_no_path(release):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / f"workspace-{release}.zip") as archive:
        for name in archive.namelist():
            stored = archive.read(name)
            if name.endswith(".parquet"):
                stored = repr(pl.read_parquet(io.BytesIO(stored)).rows()).encode()
            assert not re.search(rb"/(tmp|home|root|work|Users|var)/", stored), name
