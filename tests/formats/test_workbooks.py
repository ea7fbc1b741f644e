"""Excel workbooks as people save them."""

import io
import zipfile
from datetime import date

import openpyxl
import pytest
import xlsxwriter
import xlwt

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.reading.containers import open_input
from kgbf2.reading.triples import read_columns

HEADER = ["Head", "Relation", "Tail"]
ROWS = [["oak", "kind_of", "tree"], ["elm", "kind_of", "tree"], ["leaf", "part_of", "tree"]]
FACTS = set(map(tuple, ROWS))


@pytest.fixture
def write_workbook(write_file):
    """Return a function that saves {sheet name: rows} as .xlsx, after passing the workbook to `edit`."""

    def write_workbook(sheets, edit=lambda workbook: None):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(workbook)
        workbook.save(buffer := io.BytesIO())
        return write_file("book.xlsx", buffer.getvalue())

    return write_workbook


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Table 1. Trees, shrubs, and parts"], ["Draft"], [], HEADER, ROWS[0], [], [], *ROWS[1:]],
        [["My trees"], [], *([None, *row] for row in [HEADER, *ROWS])],
        [["Author:", "Ada"], [], HEADER, *ROWS],
        [HEADER, [*ROWS[0], None, "check this"], *ROWS[1:], [], ["Source: a field guide"]],
        [[*HEADER, "Comment"], [*ROWS[0], 'two\nlines, "quoted"'], [" elm ", "kind_of", "tree\xa0"], ROWS[2]],
    ],
)
def test_titles_notes_and_empty_rows_do_not_change_the_facts(project, write_workbook, rows):
    project.ingest(write_workbook({"Sheet1": rows}))
    assert get_fact_triples(project) == FACTS


def test_data_sheets_form_one_source_and_other_sheets_are_reported(project, write_workbook):
    sheets = {
        "README": [["Author", "Ada"], ["Version", 2]],
        "Edges": [HEADER, *ROWS],
        "Nodes": [["id", "label"], ["oak", "Eiche"]],
        "Thoughts": [["Ask about the ash."]],
        "Old": [HEADER, ["fir", "kind_of", "tree"]],
        "Sheet3": [],
    }
    path = write_workbook(sheets, lambda workbook: setattr(workbook["Old"], "sheet_state", "hidden"))
    result = project.ingest(path)
    assert (get_fact_triples(project), get_entity(project, "oak")["label"]) == (FACTS, "Eiche")
    assert all(name in "".join(result.skipped) for name in ("README", "Thoughts", "Old"))
    project.ingest(path, sheets=["old"])
    assert get_fact_triples(project) == {("fir", "kind_of", "tree")}
    with pytest.raises(InputError, match="Did you mean 'Edges'"):
        project.ingest(path, sheets=["Edge"])
    with pytest.raises(InputError, match="has Edges, Nodes"):
        open_input(path)


def test_numbers_dates_and_merged_cells_are_read_as_displayed(project, write_workbook):
    def edit(workbook):
        sheet = workbook["Edges"]
        sheet["A2"].number_format, sheet["A3"].number_format = "00000000", '"HP:"0000000'
        sheet.merge_cells("B2:B4")

    rows = [HEADER, [260881, "r", 7.0], [118, None, date(2020, 1, 2)], [123456789012, None, 0.1 + 0.2]]
    project.ingest(write_workbook({"Edges": rows}, edit))
    assert get_fact_triples(project) == {
        ("00260881", "r", "7"),
        ("HP:0000118", "r", "2020-01-02"),
        ("123456789012", "r", "0.3"),
    }


def test_xls_workbook_is_read(project, write_file):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Edges")
    sheet.write_merge(0, 0, 0, 2, "My title")
    for column, name in enumerate(HEADER):
        sheet.write(2, column, name)
    sheet.write_merge(3, 4, 1, 1, "r")
    for row, column, value, number_format in [
        (3, 0, 7, "000"),
        (3, 2, date(2020, 1, 2), "dd/mm/yyyy"),
        (4, 0, 8, "General"),
        (4, 2, "Ménière", "General"),
    ]:
        sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
    workbook.save(buffer := io.BytesIO())
    project.ingest(write_file("book.xls", buffer.getvalue()))
    assert get_fact_triples(project) == {("007", "r", "2020-01-02"), ("8", "r", "Ménière")}


@pytest.mark.parametrize(
    ("tail", "message"),
    [("#N/A", "the tail is empty"), (9.00000000000207e17, "the number .* has rounded it")],
)
def test_error_names_the_sheet_and_its_row(project, write_workbook, tail, message):
    with pytest.raises(InputError, match=f"book.xlsx/Edges, line 7: {message}"):
        project.ingest(write_workbook({"Edges": [["Title"], [], HEADER, *ROWS, ["ash", "kind_of", tail]]}))


def test_single_column_sheet_keeps_commas(write_workbook):
    names = ["Failure, Heart", "Failure, Kidney"]
    path = write_workbook({"Terms": [["label"], *([name] for name in names)]})
    assert read_columns(open_input(path), ["id"], required=1)["id"].to_list() == names


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (" " * 9_000_000, "over 500 times"),
        ('<row r="999999999"><c><v>1</v></c></row>', "over 1,048,576 rows"),
        ('<row><c t="s"><v>0</v></c></row>' * 1000, "over 500 times"),
        ("<row><c", "truncated or damaged"),
    ],
    ids=["padding", "distant row", "repeated string", "invalid XML"],
)
def test_oversized_or_damaged_workbook_is_refused(project, write_file, rows, message):
    with xlsxwriter.Workbook(original := io.BytesIO()) as workbook:  # Like Excel, it shares strings.
        workbook.add_worksheet().write(0, 0, "a" * 30_000)
    source, buffer = zipfile.ZipFile(original), io.BytesIO()
    with source, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))
    with pytest.raises(InputError, match=message):
        project.ingest(write_file("large.xlsx", buffer.getvalue()))
