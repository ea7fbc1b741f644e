"""What `apply` does to the file as a whole, and to the workspace."""

import gzip
import json
import subprocess

import pytest
from typer.testing import CliRunner

from helpers import get_fact_triples
from kgbf2.cli import app
from kgbf2.curation.editing import workflow
from kgbf2.curation.editing.syntaxes.obo import OboEditor
from kgbf2.curation.editing.text_edits import TextEdit
from kgbf2.curation.editing.text_file import TextFile
from kgbf2.errors import InputError, UsageError
from kgbf2.reading.input import InputFile

OBO = """ontology: x
! A comment.

[Term]
id: X:0000001
name: café

[Term]
id: X:0000002
name: b
is_a: X:0000001

[Term]
id: X:0000003
name: c
is_a: X:0000001"""
MOVED = OBO.removesuffix("1") + "2"


@pytest.fixture
def path(project, write_file, decide):
    """An ingested file with a pending move."""
    project.ingest(path := write_file("x.obo", OBO))
    decide(["c is_a b"], ["c is_a café"])
    return path


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("cp1252", "\n")])
def test_encoding_and_line_endings_are_kept(write_file, encoding, newline):
    def encode_text(text):
        return text.replace("\n", newline).replace(newline, "\r\n", 1).encode(encoding)

    content = TextFile(InputFile(write_file("x.obo", encode_text(OBO))))
    edits = content.convert_edits([TextEdit.from_insertion(OBO.index("\nis_a"), "\ncomment: é")])
    assert content.encode_result(edits) == encode_text(OBO.replace("name: b", "name: b\ncomment: é"))


def test_compression_permissions_and_links_are_kept(project, write_file, decide):
    original = gzip.compress(OBO.replace("\n", "\r\n").encode("utf-16"))
    (target := write_file("x.obo.gz", original)).chmod(0o640)
    (link := target.with_name("link.obo.gz")).symlink_to(target)
    project.ingest(link)
    assert project.apply(link).output is None and target.read_bytes() == original
    decide(["c is_a b"], ["c is_a café"])
    project.apply(link, provenance=False)
    assert gzip.decompress(target.read_bytes()) == MOVED.replace("\n", "\r\n").encode("utf-16")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert len(list(target.parent.iterdir())) == 2


def test_dry_run_prints_a_diff_for_patch_and_changes_nothing(project, path, decide):
    decide(["d is_a b"], terms=["d"])
    log_length = len(project.graph().decisions)
    arguments = ["--workspace", str(project.workspace.path), "apply", str(path)]
    diff = CliRunner().invoke(app, [*arguments, "--dry-run"]).stdout
    assert path.read_text(encoding="utf-8") == OBO and len(project.graph().decisions) == log_length
    path.with_name("copy.obo").write_bytes(path.read_bytes())
    command = ["git", "apply", "-p0", "-"]
    subprocess.run(command, input=diff.replace(str(path), "copy.obo").encode(), check=True, cwd=path.parent)
    result = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert list(result["new_terms"].values()) == ["X:0000004"] and result["ingested"]
    assert path.read_bytes() == path.with_name("copy.obo").read_bytes()


def test_applied_changes_are_no_longer_pending(any_store, write_file):
    any_store.ingest(path := write_file("x.obo", OBO))
    any_store.add_term("d", parents=["café"], children=["c"])
    assert list(any_store.apply(path, ids="X:0000500-X:0000599").new_terms.values()) == ["X:0000500"]
    edited, second = path.read_bytes(), any_store.apply(path)
    assert not (second.diff or second.left_out or second.ingested) and path.read_bytes() == edited
    assert any_store.patch().text == "" and len(any_store.status().sources) == 1
    assert {(head[-3:], tail[-3:]) for head, _, tail in get_fact_triples(any_store)} == {
        ("002", "001"),
        ("500", "001"),
        ("003", "500"),
    }


def test_output_leaves_the_file_and_the_workspace_alone(project, path, write_file):
    project.apply(path, output=(output := path.with_name("new.obo.gz")), provenance=False)
    assert gzip.decompress(output.read_bytes()).decode() == MOVED and path.read_text(encoding="utf-8") == OBO
    assert project.patch().facts == 2
    with pytest.raises(UsageError, match="did not write it"):
        project.apply(path, output=write_file("other.obo", "mine"))
    with pytest.raises(UsageError, match="keeps the syntax"):
        project.apply(path, output=path.with_suffix(".ttl"))


def test_edits_since_the_ingest_are_kept(project, path, decide):
    decide(["d is_a c"], terms=["d"])
    manual_edit = "\n\n[Term]\nid: X:0000004\nname: e\nis_a: X:0000002"
    path.write_text(OBO + "\nis_a: X:0000002" + manual_edit, encoding="utf-8")
    result = project.apply(path, provenance=False)
    assert "has changed since it was ingested" in result.warnings[-1]
    new_stanza = "\n\n[Term]\nid: X:0000005\nname: d\nis_a: X:0000003"
    assert path.read_text(encoding="utf-8") == MOVED + manual_edit + new_stanza


def test_reverted_changes_return_only_with_reapply(project, path, decide):
    decide(["d is_a c"], terms=["d"])
    project.apply(path)
    edited = path.read_bytes()
    path.write_text(OBO, encoding="utf-8")
    result = project.apply(path)
    assert not result.diff and len(result.left_out) == 4
    assert not project.apply(path, reapply=True).left_out and path.read_bytes() == edited
    assert project.decisions(attention=True).is_empty()


def test_an_editors_file_gets_the_changes_and_does_not_replace_the_release(project, write_file, decide):
    project.ingest(release := write_file("x.obo", OBO + "\n\n[Term]\nid: Y:1\nname: imported\n"))
    decide(["d is_a imported", "c is_a d"], terms=["d"])
    project.apply(release)
    result = project.apply(path := write_file("x-edit.obo", OBO), provenance=False)
    assert not result.left_out and not result.ingested
    assert (
        path.read_text(encoding="utf-8")
        == OBO + "\nis_a: X:0000004\n\n[Term]\nid: X:0000004\nname: d\nis_a: Y:1"
    )
    assert "imported" in project.graph().entities["label"]


def test_one_file_of_a_source_is_edited(project, write_file, decide):
    paths = (
        write_file("a.tsv", "dog\tis_a\tpet\ncat\tis_a\tpet\n"),
        write_file("b.tsv", "cat\tis_a\tfeline\n"),
    )
    project.ingest(*paths, source="both")
    decide(["feline is_a pet"], ["cat is_a pet"])
    project.apply(paths[0])
    assert not project.apply(paths[1]).diff
    assert paths[0].read_text() == "dog\tis_a\tpet\nfeline\tis_a\tpet\n"
    assert project.status().sources["both"].facts == 3


def test_an_odk_repository_needs_an_id_range(project, path, decide):
    path.with_name("x-idranges.owl").touch()
    decide(["d is_a c"], terms=["d"])
    assert "Give your range with --ids" in project.apply(path, dry_run=True).left_out[0].reason


def test_inconsistent_changes_are_refused(project, path, decide):
    decide(["café is_a c"])
    with pytest.raises(UsageError, match="inconsistent"):
        project.apply(path)
    assert path.read_text(encoding="utf-8") == OBO


def test_nothing_is_written_if_the_result_has_other_changes(project, path, monkeypatch):
    build_edits, start = OboEditor.build_edits, OBO.index("is_a")
    stray_edit = TextEdit(start, OBO.index("\n", start))
    monkeypatch.setattr(OboEditor, "build_edits", lambda *arguments: [*build_edits(*arguments), stray_edit])
    with pytest.raises(InputError, match="would also lose the link X:0000002 is_a X:0000001"):
        project.apply(path)
    assert path.read_text(encoding="utf-8") == OBO


def test_a_concurrent_save_is_not_overwritten(project, path, monkeypatch):
    monkeypatch.setattr(workflow, "require_consistency", lambda *_, **__: path.write_text("saved meanwhile"))
    with pytest.raises(InputError, match="another program changed it"):
        project.apply(path)
    assert path.read_text() == "saved meanwhile" and list(path.parent.iterdir()) == [path]


def test_a_run_that_stopped_before_the_ingest_is_completed(project, path, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workflow, "ingest_sources", raise_interrupt)
        project.apply(path)
    result = project.apply(path)
    assert not result.diff and result.ingested and project.patch().text == ""


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.jsonld", '{"@id": "http://example.org/a", "http://example.org/b": "c"}', "its format is JSON-LD"),
        ("y.obo", "[Term]\nid: Y:1\nname: y\n", "not a version of any source"),
    ],
)
def test_other_files_are_refused(project, path, write_file, name, text, message):
    with pytest.raises((InputError, UsageError), match=message):
        project.apply(write_file(name, text))
