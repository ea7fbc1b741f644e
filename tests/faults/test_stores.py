"""Error reporting for a full disk, a concurrent writer, corrupt files and a newer format version."""

# The imported fixture `input_directory` is also a parameter name.
# ruff: noqa: F811

import random
import shutil
import subprocess
import sys

import pytest

import kgbf2
from faults.injection import run_command
from faults.scenario import COMMANDS, copy_workspace, get_arguments, input_directory, read_state  # noqa: F401
from kgbf2.curation.decisions.records import Verdict
from kgbf2.errors import ModelError, StoreError
from kgbf2.stores import local
from kgbf2.stores.neo4j import lease
from stores.support import commit_source


@pytest.fixture
def workspace(input_directory, tmp_path):
    return copy_workspace(input_directory, tmp_path / "workspace")


@pytest.fixture(scope="module")
def initial_state(input_directory, tmp_path_factory):
    return read_state(copy_workspace(input_directory, tmp_path_factory.mktemp("old") / "workspace"))


@pytest.mark.parametrize("command_name", COMMANDS)
def test_full_disk_is_reported_and_changes_nothing(command_name, workspace, input_directory, initial_state):
    files = sorted(workspace.rglob("*.*"))
    for max_file_bytes in (0, 500) if command_name == "decide" else (0, 1500):
        error = run_command(
            workspace, get_arguments(command_name, input_directory), max_file_bytes=max_file_bytes
        ).error
        assert error.startswith("error: There is no room to write to")
        assert "Free some disk space" in error
    assert sorted(path for path in workspace.rglob("*.*") if path.suffix != ".lock") == [
        path for path in files if path.suffix != ".lock"
    ]
    assert read_state(workspace) == initial_state


def test_decision_that_fits_in_the_journal_survives_a_full_disk(workspace, input_directory):
    assert run_command(workspace, get_arguments("decide", input_directory), max_file_bytes=1500).error is None
    with kgbf2.open(workspace) as project:
        assert project.store.read_journal()
        assert len(project.changes().removed) == 1


def test_full_disk_is_reported_when_building_the_query_cache(workspace, initial_state):
    assert (
        "no room to write"
        in run_command(workspace, ["query", "MATCH (n) RETURN n"], max_file_bytes=9000).error
    )
    assert read_state(workspace) == initial_state


def test_second_writer_waits_and_then_times_out(any_store, monkeypatch, caplog):
    commit_source(any_store, "one", ["a r b"])
    for module in (local, lease):
        monkeypatch.setattr(module, "WRITER_TIMEOUT_SECONDS", 1.2)
    script = (
        "import sys, kgbf2\n"
        "with kgbf2.open(sys.argv[1]).store.lock_for_writing():\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, any_store.workspace.path], **pipes) as first_writer:
        first_writer.stdout.readline()
        with pytest.raises(StoreError, match="Another command is still writing"):
            commit_source(any_store, "two", ["c r d"])
        assert "Waiting for it" in caplog.text
        assert any_store.decide("b", "r", "a", "accept").state == "accepted"
        assert any_store.status().facts == 2
        first_writer.communicate(b"\n")
    assert commit_source(any_store, "two", ["c r d"]).relations == {"r": 3}


def iter_corruptions(content, rng):
    """Yield None for a deleted file, then truncated versions of `content`, then single bit flips."""
    yield None
    yield b""
    yield content[: len(content) // 2]
    for _ in range(4):
        flipped = bytearray(content)
        flipped[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        yield bytes(flipped)


def corrupt_each_file(files):
    """Apply each corruption to each of `files` in turn, yield its path, and then restore the file."""
    rng = random.Random(0)
    for path in sorted(path for path in files if path.is_file()):
        original_content = path.read_bytes()
        for content in iter_corruptions(original_content, rng):
            if content is not None:
                path.write_bytes(content)
                yield path
            elif path.name != "card.json":  # Without a card there is no model.
                path.unlink()
                yield path
        path.write_bytes(original_content)


def test_model_corruption_is_detected(workspace):
    corrupted_suffixes = set()
    for path in corrupt_each_file((workspace / "models").rglob("*")):
        with pytest.raises(ModelError, match=r"damaged|newer kgbf2"), kgbf2.open(workspace) as project:
            project.score([("owl", "is_a", "animal")])
        corrupted_suffixes.add(path.suffix)
    assert corrupted_suffixes >= {".json", ".parquet", ".safetensors"}


def test_model_with_a_corrupt_card_can_be_removed(workspace):
    (workspace / "models" / "m" / "card.json").write_text("{")
    with kgbf2.open(workspace) as project:
        assert project.remove_model("m").predictions == 5
        assert not project.status().predictions


def test_table_corruption_is_detected(workspace):
    for _ in corrupt_each_file((workspace / "tables").glob("*/[cdfp]*")):
        with pytest.raises(StoreError, match="missing or damaged"), kgbf2.open(workspace) as project:
            project.graph()


def test_corrupt_journal_entry_is_reported_and_not_deleted(workspace):
    with kgbf2.open(workspace) as project, project.desk() as session:
        session.record([Verdict("owl", "is_a", "crow", "reject"), Verdict("owl", "is_a", "eel", "reject")])
        [path] = project.workspace.journal_directory.iterdir()
        original_content = path.read_bytes()
        for length in (0, 40, original_content.index(b"\n") + 1):
            path.write_bytes(original_content[:length])
            with pytest.raises(StoreError, match=f"{path.stem} .* damaged"):
                project.remove("http://purl.obolibrary.org/obo/zoo.owl")
        path.write_bytes(original_content)
        assert len(project.graph().negatives) == 2


def test_newer_workspace_format_is_rejected_and_not_modified(workspace, input_directory):
    card_path = workspace / "models" / "m" / "card.json"
    card_path.write_text('{"format_version": 99}')
    with pytest.raises(ModelError, match="Upgrade kgbf2"), kgbf2.open(workspace) as project:
        project.predict("owl")
    shutil.copy(card_path, workspace / "manifest.json")
    files = sorted(workspace.rglob("*"))
    assert "Upgrade kgbf2" in run_command(workspace, get_arguments("ingest", input_directory)).error
    assert sorted(workspace.rglob("*")) == files


def test_newer_database_format_is_rejected(neo4j_project, cypher):
    commit_source(neo4j_project, "one", ["a r b"])
    with neo4j_project.desk() as session:
        cypher("""MATCH (state:Kgbf2Store) SET state.manifest = '{"format_version": 99}'""")
        for operation in (
            neo4j_project.status,
            lambda: commit_source(neo4j_project, "two", ["c r d"]),
            lambda: session.record([]),
        ):
            with pytest.raises(StoreError, match="Upgrade kgbf2"):
                operation()
