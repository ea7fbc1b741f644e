"""The local store's files and crash safety."""

import subprocess
import sys
from pathlib import Path

import pytest

import kgbf2
from kgbf2.errors import StoreError
from stores.support import commit_source, query_edges


def test_reading_does_not_create_a_workspace(project):
    assert query_edges(project) == []
    assert not project.workspace.path.exists()


def test_kill_before_manifest_replacement_preserves_the_old_graph(project):
    commit_source(project, "one", ["a r b"])
    script = (
        "import os, pathlib, sys, kgbf2; from stores.support import commit_source;"
        "pathlib.Path.replace = lambda *paths: os._exit(9);"
        "commit_source(kgbf2.open(sys.argv[1]), 'one', ['c r d'])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, project.workspace.path], cwd=Path(__file__).parents[1]
    )
    assert process.returncode == 9
    assert query_edges(project) == ["a r b"]
    manifest = commit_source(project, "two", ["e r f"])
    assert {path.name for path in project.workspace.tables_directory.iterdir()} == manifest.table_keys
    assert not list(project.workspace.path.glob(".*.draft"))


def test_corrupt_or_newer_workspace_raises_store_error(project):
    key = commit_source(project, "one", ["a r b"]).sources["one"].key
    (project.workspace.tables_directory / key / "facts.parquet").write_bytes(b"PAR1")
    with pytest.raises(StoreError, match=r"facts\.parquet is missing or damaged"):
        project.graph()
    project.workspace.manifest_path.write_text('{"format_version": 99}')
    with pytest.raises(StoreError, match="Upgrade kgbf2"):
        project.status()


def test_unrelated_directory_is_rejected(write_file):
    with pytest.raises(StoreError, match="not a kgbf2 workspace"):
        kgbf2.open(write_file("tables/mine.txt", "mine").parents[1])
