"""Decisions across several releases, repeated spreadsheets and repeated labels."""

import csv
import io
import shutil

import pytest

from decisions.support import format_triples, ingest_release
from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id
from kgbf2.errors import UsageError
from stores.support import commit_predictions

ID_RANGE = "Z:100-Z:199"
OTTER, WALRUS = make_provisional_id("otter"), make_provisional_id("walrus")
MAMMAL = "is_a: Z:mammal"


def add_term(project, label, description=None, parent="mammal", curator="A", **options):
    link = Verdict(options.get("id") or make_provisional_id(label), "is_a", parent, "accept")
    return project.record([link], [NewTerm(label, description, **options)], curator=curator).decisions[0].head


def get_flags(project):
    return " ".join(project.decisions(attention=True)["flag"])


def export_term_ids(project):
    return project.patch("csv", ids=ID_RANGE).new_terms


@pytest.fixture
def exported_zoo(zoo):
    add_term(zoo, "otter")
    add_term(zoo, "walrus")
    assert export_term_ids(zoo) == {OTTER: "Z:100", WALRUS: "Z:101"}
    return zoo


def test_released_term_is_not_created_again_after_a_renaming(any_store, tmp_path):
    ingest_release(any_store, tmp_path)
    add_term(any_store, "otter")
    add_term(any_store, "walrus")
    ingest_release(any_store, tmp_path, **{"100": ["name: otter", MAMMAL]})
    ingest_release(any_store, tmp_path, **{"100": ["name: Lutrinae", MAMMAL]})
    assert export_term_ids(any_store) == {WALRUS: "Z:101"} and not get_flags(any_store)
    assert len(any_store.decisions(log=True)) == 4
    assert add_term(any_store, "otter", parent="fish") == f"{OTTER}-2"
    assert format_triples(any_store.changes().added) == {f"{WALRUS} is_a mammal", f"{OTTER}-2 is_a fish"}


@pytest.mark.parametrize(
    ("verdict", "expected"), [("accept", {WALRUS: "Z:101"}), ("reject", {OTTER: "Z:102", WALRUS: "Z:101"})]
)
def test_term_that_is_released_under_another_name_is_flagged(exported_zoo, tmp_path, verdict, expected):
    ingest_release(exported_zoo, tmp_path, **{"100": ["name: Lutrinae", MAMMAL]})
    assert "may now be Z:100" in get_flags(exported_zoo)
    assert export_term_ids(exported_zoo) == {WALRUS: "Z:101"}
    exported_zoo.decide(OTTER, "skos:exactMatch", "Z:100", verdict)
    assert export_term_ids(exported_zoo) == expected and not get_flags(exported_zoo)
    assert set(exported_zoo.changes().added["head"]) == expected.keys()


def test_released_term_that_is_deleted_is_flagged_until_it_is_added_again(exported_zoo, tmp_path):
    ingest_release(exported_zoo, tmp_path, **{"100": ["name: otter", MAMMAL]})
    ingest_release(exported_zoo, tmp_path)
    assert export_term_ids(exported_zoo) == {WALRUS: "Z:101"}
    assert "zoo had the new term Z:100" in get_flags(exported_zoo)
    assert add_term(exported_zoo, "otter") == OTTER
    assert export_term_ids(exported_zoo) == {OTTER: "Z:102", WALRUS: "Z:101"} and not get_flags(exported_zoo)


def test_removing_an_ingested_patch_leaves_its_changes_pending(exported_zoo, write_file):
    patch = exported_zoo.patch("turtle", ids=ID_RANGE)
    exported_zoo.ingest(write_file("patch.ttl", patch.text), source="trial")
    exported_zoo.remove("trial")
    assert exported_zoo.patch("turtle", ids=ID_RANGE).text == patch.text


def test_accepted_link_that_editors_delete_is_flagged(zoo, tmp_path, write_file):
    zoo.decide("seal", "is_a", "mammal", "accept")
    zoo.ingest(write_file("extra.tsv", "Z:seal\tis_a\tZ:mammal\n"))
    ingest_release(zoo, tmp_path, seal=[MAMMAL])
    zoo.remove("zoo")
    ingest_release(zoo, tmp_path)
    assert "zoo had this accepted link" in get_flags(zoo) and not zoo.patch().facts
    zoo.decide("seal", "is_a", "mammal", "accept")
    ingest_release(zoo, tmp_path)
    assert zoo.patch().additions == 1 and not get_flags(zoo)
    zoo.undo()
    assert not zoo.patch().facts
    ingest_release(zoo, tmp_path, seal=[MAMMAL])
    assert not get_flags(zoo)


def test_moved_source_keeps_its_history(project, write_file):
    rows = "".join(f"n{index}\tnext\tn{index + 1}\n" for index in range(40))
    project.ingest(path := write_file("old/edges.tsv", rows))
    project.decide("n0", "next", "n2", "accept")
    project.ingest(write_file("old/edges.tsv", rows + "n0\tnext\tn2\n"))
    path.unlink()
    assert project.ingest(write_file("new/edges.tsv", rows)).sources[0].replaced
    assert "has since deleted it" in get_flags(project)
    project.ingest(write_file("new/edges.tsv", rows + "n0\tnext\tn2\n"))
    assert not get_flags(project)


def test_removed_link_that_editors_restore_is_flagged(zoo, tmp_path):
    zoo.decide("whale", "is_a", "fish", "remove")
    ingest_release(zoo, tmp_path)
    assert zoo.patch().removals == 1
    ingest_release(zoo, tmp_path, whale=[])
    ingest_release(zoo, tmp_path)
    assert "has since restored it" in get_flags(zoo) and not zoo.patch().facts
    assert "whale is_a fish" in format_triples(zoo.graph().facts)


def test_label_of_a_new_term_does_not_overwrite_it(zoo, tmp_path):
    add_term(zoo, "otter", "It swims.")
    for label, description, curator in (
        ("Otter", None, "a"),
        ("otter", "A paravane.", "B"),
        ("x", "It swims", "A"),
    ):
        with pytest.raises(UsageError, match=f"new term {OTTER} already has"):
            add_term(zoo, label, description, curator=curator)
    with pytest.raises(UsageError, match="already in use"):
        add_term(zoo, "walrus", id=OTTER)
    assert add_term(zoo, "otter", curator="B") == OTTER
    homonym = add_term(zoo, "otter", "A paravane.", "fin", homonym=True)
    changes = zoo.changes()
    assert changes.terms["id", "description"].rows() == [(OTTER, "It swims."), (homonym, "A paravane.")]
    assert format_triples(changes.added) == {f"{OTTER} is_a mammal", f"{homonym} is_a fin"}
    add_term(zoo, "otter", "It dives.", id=OTTER)
    assert zoo.changes().terms.filter(id=OTTER)["description"].item() == "It dives."

    assert export_term_ids(zoo) == {OTTER: "Z:100", homonym: "Z:101"}
    ingest_release(zoo, tmp_path, **{"100": ["name: otter", MAMMAL]})
    assert export_term_ids(zoo) == {homonym: "Z:101"}


def write_sheet(project, path, verdict, *, is_exported):
    """Write a sheet with `verdict` on the first link."""
    rows = [{"head": "Z:seal", "relation": "is_a", "tail": "Z:fish"}]
    if is_exported:
        project.export(buffer := io.BytesIO(), format="sheet")
        rows = list(csv.DictReader(io.StringIO(buffer.getvalue().decode("utf-8-sig"))))
    rows[0]["verdict"] = verdict
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize("is_exported", [True, False])
def test_reading_a_sheet_again_does_not_revive_a_changed_verdict(zoo, tmp_path, is_exported):
    commit_predictions(zoo, "m", "Z:seal is_a Z:fish")
    path = write_sheet(zoo, tmp_path / "first.csv", "accept", is_exported=is_exported)
    zoo.read_sheet(path, curator="A")
    zoo.decide("seal", "is_a", "fish", "reject", curator="A" if is_exported else "B", overrule=True)
    copy = shutil.copy2(path, tmp_path / "copy.csv")
    path.touch()
    for sheet in (path, copy):
        result = zoo.read_sheet(sheet, curator="A")
        assert (result.batch, result.superseded) == (None, 1)

    path = write_sheet(zoo, tmp_path / "second.csv", "accept", is_exported=is_exported)
    for old, new, status in (
        ("", "", "accepted"),
        (",accept", ",unsure", "unsure"),
        (",unsure", ",accept", "accepted"),
    ):
        path.write_text(path.read_text().replace(old, new))
        assert zoo.read_sheet(path, curator="A").recorded == {status: 1}


def test_new_sheet_confirms_a_flagged_link_and_an_old_one_does_not(zoo, tmp_path):
    commit_predictions(zoo, "m", "Z:seal is_a Z:fish")
    zoo.read_sheet(old_sheet := write_sheet(zoo, tmp_path / "old.csv", "accept", is_exported=True))
    ingest_release(zoo, tmp_path, seal=["is_a: Z:fish"])
    ingest_release(zoo, tmp_path)
    assert zoo.read_sheet(old_sheet).unchanged == 1 and get_flags(zoo)
    zoo.read_sheet(write_sheet(zoo, tmp_path / "new.csv", "accept", is_exported=True))
    assert not get_flags(zoo)
