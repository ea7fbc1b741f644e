"""No command replaces a user's file, or writes a format under the suffix of another."""

import stat

import pytest
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app
from kgbf2.errors import UsageError
from kgbf2.stores.outputs import OutputGuard
from stores.support import commit_predictions, commit_source

ONTOLOGY = """<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
 xmlns:owl="http://www.w3.org/2002/07/owl#"><owl:Class rdf:about="http://example.org/Pizza"/></rdf:RDF>"""


@pytest.fixture
def project(project):
    commit_source(project, "one", ["a r b"])
    return project


def test_ingested_ontology_is_replaced_only_with_overwrite(project, write_file):
    project.ingest(path := write_file("pizza.owl", ONTOLOGY))
    arguments = ["--workspace", str(project.workspace.path), "export", "--output", str(path)]
    assert "--overwrite" in str(CliRunner().invoke(app, arguments).exception)
    assert (path.read_text(), list(path.parent.iterdir())) == (ONTOLOGY, [path])
    assert CliRunner().invoke(app, [*arguments, "--overwrite"]).exit_code == 0
    assert path.read_text() != ONTOLOGY


def test_sheet_is_replaced_until_it_is_edited(project, tmp_path):
    project.export(path := tmp_path / "review.csv", format="sheet")
    commit_predictions(project, "m", "b r a")
    assert project.export(path, format="sheet").rows == 1
    path.write_bytes(edited := path.read_bytes().replace(b'"pending"', b'"accept" '))
    with pytest.raises(UsageError, match="was changed after"):
        project.export(path, format="sheet")
    assert path.read_bytes() == edited


def test_own_file_is_replaced_after_the_project_moves_but_a_copy_is_not(tmp_path):
    with kgbf2.open(tmp_path / "old" / ".kgbf2") as project:
        commit_source(project, "one", ["a r b"])
        project.export(tmp_path / "old" / "graph.tsv")
    directory = (tmp_path / "old").rename(tmp_path / "new")
    (backup := directory / "backup.tsv").write_bytes((directory / "graph.tsv").read_bytes())
    with kgbf2.open(directory / ".kgbf2") as project:
        project.export(directory / "graph.tsv", weights=True)
        with pytest.raises(UsageError, match="did not write it"):
            project.export(backup)
    assert (directory / "graph.tsv").read_text() == "a\tr\tb\t1.0\n"


@pytest.mark.parametrize(
    ("name", "write_output"),
    [
        ("edges.tsv", lambda project, path: project.export(path.parent, format="kgx")),
        ("vectors.txt", lambda project, path: project.export(path, format="word2vec")),
        ("map.png", lambda project, path: project.plot(path)),
        ("index.html", lambda project, path: project.compare(report=path)),
    ],
)
def test_every_writer_preserves_a_users_file(project, write_file, name, write_output):
    path = write_file(name, "mine")
    with pytest.raises(UsageError, match="--overwrite"):
        write_output(project, path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("mine", [path])


def test_file_that_appears_during_a_write_is_preserved(project, tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(UsageError, match="--overwrite"), OutputGuard(project.workspace).open_file(path):
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_empty_file_is_replaced_with_its_permissions(project, tmp_path):
    (path := tmp_path / "graph.tsv").touch(0o600)
    project.export(path)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("a\tr\tb\n", 0o600)


@pytest.mark.parametrize("name", ["manifest.json", "servers.json", "tables/graph.tsv", "writer.lock"])
def test_internal_paths_of_any_workspace_are_never_written(project, tmp_path, name):
    (link := tmp_path / "link.tsv").symlink_to(project.workspace.path / name)
    with kgbf2.open(tmp_path / "other") as other_project:
        for writer in (project, other_project):
            with pytest.raises(UsageError, match="part of the workspace"):
                writer.export(link, overwrite=True)
    assert project.status().facts == 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("graph.obo", {}),
        ("graph.JSON", {}),
        ("graph.tsv.gz", {}),
        ("graph.csv", {}),
        ("graph.obo", {"format": "kgx"}),
        ("review.xlsx", {"format": "sheet"}),
        ("review.tsv", {"format": "sheet"}),
        ("patch.owl", {"format": "kgcl"}),
        ("patch.sssom.tsv", {"format": "robot"}),
        ("vectors.bin", {"format": "word2vec"}),
        ("vectors.txt", {"format": "word2vec", "binary": True}),
    ],
)
def test_suffix_of_another_format_is_refused(project, tmp_path, name, options):
    with pytest.raises(UsageError, match=r"ends in|several formats"):
        project.export(tmp_path / name, overwrite=True, **options)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(("name", "expected"), [("a.txt", "tsv"), ("a", "tsv"), ("a.GraphML", "graphml")])
def test_suffix_selects_the_format(project, tmp_path, name, expected):
    assert project.export(tmp_path / name).format == expected
