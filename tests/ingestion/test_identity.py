"""A source is recognized after a move or a rename, and each file counts once."""

import shutil

import pytest

import kgbf2
from kgbf2.errors import UsageError

ROWS = "".join(f"a\tr\t{tail}\t2\n" for tail in "bcde")
EDITED_ROWS = ROWS.replace("a\tr\te\t2\n", "")
EDITED_WEIGHTS = {"b": 2, "c": 2, "d": 2}
NOTES = "The heron took a carp.\nAn owl ate a moth.\nThe fox saw a hare.\n"


def get_weights(project):
    return dict(project.graph().facts.select("tail", "weight").rows())


def delete_origins(project):
    """Make `project` look as store format 2 left it, without records of its sources' files."""
    shutil.rmtree(project.workspace.origins_directory)


@pytest.mark.parametrize(
    ("relocate", "has_origins", "rows"),
    [
        (shutil.move, True, "x\tr\ty\t2\n"),
        (shutil.copytree, True, EDITED_ROWS),
        (shutil.move, False, EDITED_ROWS),
    ],
)
def test_source_is_replaced_after_the_project_is_relocated(tmp_path, write_file, relocate, has_origins, rows):
    old_directory = write_file("data/edges.tsv", ROWS).parents[1]
    with kgbf2.open(old_directory / ".kgbf2") as project:
        project.ingest(old_directory / "data" / "edges.tsv")
        if not has_origins:
            delete_origins(project)
    relocate(old_directory, tmp_path / "new")
    (path := tmp_path / "new" / "data" / "edges.tsv").write_text(rows)
    with kgbf2.open(tmp_path / "new" / ".kgbf2") as project:
        assert project.ingest(path).sources[0].replaced_sources == [str(old_directory / "data" / "edges.tsv")]
        assert get_weights(project) == {row.split("\t")[2]: 2 for row in rows.splitlines()}
        assert list(project.status().sources) == [str(path)]


def test_source_is_removed_by_its_path_after_a_move(tmp_path, write_file):
    path = write_file("edges.tsv", ROWS)
    with kgbf2.open(path.parent / ".kgbf2") as project:
        project.ingest(path)
    directory = path.parent.rename(tmp_path / "new")
    with kgbf2.open(directory / ".kgbf2") as project:
        assert project.remove(directory / "edges.tsv").facts == 4
        assert not list(project.workspace.origins_directory.iterdir())


def test_renamed_and_edited_table_replaces_its_source(any_store, write_file):
    any_store.ingest(path := write_file("edges.tsv", ROWS))
    path.unlink()
    source = any_store.ingest(write_file("edges-v2.tsv", EDITED_ROWS)).sources[0]
    assert (source.facts_added, source.facts_removed, get_weights(any_store)) == (0, 1, EDITED_WEIGHTS)


def test_renamed_corpus_replaces_its_source(project, write_file):
    project.ingest(path := write_file("notes.txt", NOTES))
    expected = project.graph().facts.select("head", "tail", "weight").rows()
    path = path.rename(path.with_name("renamed.txt"))
    assert project.ingest(path, dry_run=True).sources[0].replaced
    project.ingest(path)
    assert project.graph().facts.select("head", "tail", "weight").rows() == expected
    assert len(list(project.workspace.corpora_directory.iterdir())) == 1


def test_unrelated_and_coexisting_files_stay_separate(project, write_file):
    project.ingest(deleted_path := write_file("one/edges.tsv", "x\tr\ty\n"))
    deleted_path.unlink()
    project.ingest(write_file("two/edges.tsv", ROWS))
    project.ingest(write_file("three/edges.tsv", ROWS))
    project.ingest(write_file("reused.tsv", "x\tr\tv\n"), source="first")
    project.ingest(write_file("reused.tsv", "x\tr\tw\n"), source="second")
    project.ingest(write_file("reused.tsv", "x\tr\tz\n"))
    assert get_weights(project) == dict.fromkeys("bcde", 4) | dict.fromkeys("yvwz", 1)


def test_file_keeps_its_explicit_name(project, write_file):
    project.ingest(path := write_file("edges.tsv", ROWS))
    project.ingest(path, source="mine")
    project.ingest(write_file("edges.tsv", EDITED_ROWS))
    assert (list(project.status().sources), get_weights(project)) == (["mine"], EDITED_WEIGHTS)


@pytest.mark.parametrize("has_origins", [True, False])
@pytest.mark.parametrize(
    "order", [("directory", "file"), ("file", "directory"), ("directory", "subdirectory")]
)
def test_directory_and_its_file_are_one_source(project, write_file, order, has_origins):
    path, other_path = write_file("sub/edges.tsv", ROWS), write_file("other.tsv", "x\tr\ty\t2\n")
    inputs = {"file": path, "subdirectory": path.parent, "directory": other_path.parent}
    project.ingest(inputs[order[0]])
    if not has_origins:
        delete_origins(project)
    path.write_text(EDITED_ROWS)
    project.ingest(inputs[order[1]])
    assert get_weights(project) == EDITED_WEIGHTS | {"y": 2}
    assert list(project.status().sources) == [str(other_path.parent)]


def test_directory_and_its_file_in_one_command_count_once(project, write_file):
    path = write_file("edges.tsv", EDITED_ROWS)
    project.ingest(path, path.parent)
    assert get_weights(project) == EDITED_WEIGHTS


def test_file_is_read_again_with_the_options_of_its_source(project, write_file):
    path, other_path = write_file("edges.tsv", ROWS), write_file("other.tsv", "x\tr\ty\t2\n")
    project.ingest(path.parent, prefix="X")
    project.ingest(write_file("edges.tsv", "a\tr\tb\t2\n"))
    assert get_weights(project) == {"X:b": 2, "X:y": 2}
    project.ingest(write_file("new.tsv", "a\tr\tn\t2\n"), prefix="N")
    project.ingest(path.parent, prefix="X")
    assert get_weights(project) == {"X:b": 2, "X:y": 2, "N:n": 2}
    with pytest.raises(UsageError, match="not with this value of prefix"):
        project.ingest(path, prefix="Y")
    other_path.unlink()
    with pytest.raises(UsageError, match=r"other\.tsv was deleted"):
        project.ingest(path)


def test_one_file_of_a_moved_directory_does_not_replace_the_others(project, write_file, tmp_path):
    write_file("other.tsv", "x\tr\ty\t2\n")
    project.ingest(directory := write_file("edges.tsv", EDITED_ROWS).parent)
    directory = directory.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="seems to be part of the source"):
        project.ingest(directory / "edges.tsv")
    project.ingest(directory)
    assert get_weights(project) == EDITED_WEIGHTS | {"y": 2}


def test_files_moved_into_a_directory_join_its_source(project, write_file, tmp_path):
    paths = [write_file("edges.tsv", EDITED_ROWS), write_file("other.tsv", "x\tr\ty\t2\n")]
    project.ingest(*paths)
    project.ingest(paths[0].parent.rename(tmp_path / "data"))
    assert (len(project.status().sources), get_weights(project)) == (1, EDITED_WEIGHTS | {"y": 2})


def test_colleagues_similar_source_is_not_replaced_silently(neo4j_project, server, write_file, tmp_path):
    neo4j_project.ingest(path := write_file("theirs/edges.tsv", ROWS))
    path.unlink()  # The path does not exist on the other machine.
    with (
        kgbf2.open(tmp_path / "colleague", neo4j=server.uri) as colleague,
        pytest.raises(UsageError, match="another workspace"),
    ):
        colleague.ingest(write_file("mine/edges.tsv", EDITED_ROWS))
    assert neo4j_project.status().facts == 4


def test_directory_absorbs_an_unrecorded_source_that_is_named_by_its_iri(project, write_file):
    template = "ontology: {0}\n\n[Term]\nid: X:{0}\nis_a: X:root-{0}\n"
    paths = [write_file(name + ".obo", template.format(name[-1])) for name in ("data/a", "data/b", "c")]
    project.ingest(paths[0], paths[2])
    delete_origins(project)
    [source] = project.ingest(paths[0].parent).sources
    assert source.replaced_sources == ["http://purl.obolibrary.org/obo/a.owl"]
    assert get_weights(project) == {"X:root-a": 1, "X:root-b": 1, "X:root-c": 1}
