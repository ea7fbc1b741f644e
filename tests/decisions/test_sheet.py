"""Exporting the review spreadsheet and reading it back."""

import csv
import io

import pytest

from decisions.support import format_triples, ingest_release
from kgbf2.curation.decisions.sheet import write_sheet
from kgbf2.errors import InputError
from kgbf2.stores.proposals import ProposalStore
from stores.support import commit_predictions, commit_source

SPECIAL_IDS = [
    "00260881",
    "1E5",
    "3-4",
    "SEPT2",
    "TRUE",
    "=1+1",
    "-x",
    "@home",
    "'hood",
    "#tag",
    "a;=b",
    "NA",
]


def export_sheet_rows(project):
    file, graph = io.BytesIO(), project.graph()
    proposals = ProposalStore(project.workspace, project.store.get_stored_manifest())
    write_sheet(graph, project.store.load_predictions(), proposals.load_current_proposals(graph), file)
    return list(csv.DictReader(io.StringIO(file.getvalue().decode("utf-8-sig"), newline="")))


def format_csv(rows, delimiter=","):
    file = io.StringIO()
    writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


@pytest.fixture
def zoo(zoo):
    """The zoo project with four predictions."""
    commit_predictions(
        zoo, "m", "Z:seal is_a Z:fish", "Z:dog near Z:seal", "Z:fin part_of Z:dog", "Z:dog is_a Z:fish"
    )
    return zoo


def test_formulas_are_escaped_and_ids_round_trip(project, write_file):
    commit_source(
        project, "odd", [(id, "r", "root") for id in SPECIAL_IDS], {"root": '=HYPERLINK("x")', "NA": " +1"}
    )
    commit_predictions(project, "m", *(f"root r {id}" for id in SPECIAL_IDS))
    rows = export_sheet_rows(project)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row.values())
    assert [row["tail"] for row in rows] == [*(f"'{id}" for id in SPECIAL_IDS[:-2]), *SPECIAL_IDS[-2:]]
    project.read_sheet(write_file("done.csv", format_csv([row | {"verdict": "accept"} for row in rows])))
    assert project.changes().added["tail"].to_list() == SPECIAL_IDS


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_sheet_is_recorded_as_one_batch_and_is_idempotent(zoo, write_file, delimiter, encoding):
    rows = export_sheet_rows(zoo)
    rows[0] |= {"to_tail": "mammal", "comment": "Pinnipède;\nit has fur"}
    rows[1] |= {"verdict": " Yes ", "curator": "B"}
    rows[2] |= {"status": "reject"}
    path = write_file(
        "done.csv", ("Review of the zoo\r\n\r\n" + format_csv(rows, delimiter)).encode(encoding)
    )
    result = zoo.read_sheet(path, curator="A")
    assert (result.recorded, result.blank) == ({"accepted": 2, "rejected": 2}, 1)
    assert zoo.changes().added.select("tail", "curator", "model", "comment").rows() == [
        ("Z:mammal", "A", None, "Pinnipède;\nit has fur"),
        ("Z:seal", "B", "m", None),
    ]
    assert zoo.read_sheet(path, curator="A").unchanged == 4
    reexported_rows = export_sheet_rows(zoo)
    assert [row["status"] for row in reexported_rows] == [
        "pending",
        "rejected",
        "accepted",
        "rejected",
        "accepted",
    ]
    assert zoo.read_sheet(write_file("untouched.csv", format_csv(reexported_rows)), curator="C").batch is None
    zoo.undo(result.batch)
    assert not len(zoo.decisions())


def test_sheet_exported_before_a_release_still_applies(zoo, write_file, tmp_path):
    rows = [row | {"verdict": "reject"} for row in export_sheet_rows(zoo)[:1]]
    ingest_release(zoo, tmp_path, seal=None, phocid=["alt_id: Z:seal"])
    zoo.read_sheet(write_file("done.csv", format_csv(rows)))
    assert format_triples(zoo.graph().negatives) == {"phocid is_a fish"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"verdict": "acept"}, "line 3: 'acept' is not a verdict"),
        ({"verdict": "accept", "tail": "Z:sael"}, "line 3: there is no entity 'Z:sael'"),
        ({"verdict": "accept", "to_tail": "fish"}, "line 3: .* comes with a correction"),
        ({"verdict": "remove"}, "line 3: no source has the link"),
        ({"verdict": "no", "head": ""}, "line 3: the head is empty"),
    ],
)
def test_invalid_row_is_reported_by_line_and_nothing_is_recorded(zoo, write_file, cells, message):
    rows = export_sheet_rows(zoo)
    with pytest.raises(InputError, match=message):
        zoo.read_sheet(write_file("done.csv", format_csv([rows[0] | {"verdict": "accept"}, rows[1] | cells])))
    assert not len(zoo.decisions())
