import json
from importlib.metadata import version

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from kgbf2.cli import app, tables
from kgbf2.errors import suggest

ROWS = [
    {"rank": 1, "head": "abnormal morphology of the left ventricular outflow tract (HP:0011103)", "p": 0.5},
    {"rank": 12, "head": "左心室流出路の形態異常と大動脈弁の形態異常 (HP:0000001)", "p": 0.25},
]


def test_version_option_prints_the_package_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"kgbf2 {version('kgbf2')}\n"


@pytest.mark.parametrize(
    ("arguments", "error_type", "message", "exit_code"),
    [
        (["--json", "remove"], "UsageError", "Name either a source", 1),
        (["remove", "absent", "--json"], "UnknownNameError", "There is no source 'absent'", 1),
        (["predict", "--top", "many", "--json"], "UsageError", "'--top'", 2),
        (["--json", "predikt"], "UsageError", "predikt", 2),
        (["--colour", "--json", "status"], "UsageError", "--colour", 2),
        (["--json", "ingest", "absent\udcff.obo"], "InputError", "no such file", 1),
    ],
)
def test_json_option_prints_errors_as_json(tmp_path, arguments, error_type, message, exit_code):
    result = CliRunner().invoke(app, ["--workspace", str(tmp_path / "workspace"), *arguments])
    error = json.loads(result.stdout)["error"]
    assert (error["type"], result.exit_code) == (error_type, exit_code)
    assert message in error["message"]


def test_json_error_has_the_path_and_line(tmp_path, write_file):
    path = write_file("t.tsv", "head\trelation\ttail\na\tr\tb\nc\tr\t\n")
    arguments = ["--workspace", str(tmp_path / "workspace"), "ingest", str(path)]
    error = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["error"]
    assert (error["path"], error["line"]) == (str(path), 3)
    assert CliRunner().invoke(app, arguments).stdout == ""


@pytest.mark.parametrize("width", [20, 30, 40, 60, 200])
def test_table_fits_the_terminal_and_keeps_all_text(monkeypatch, width):
    monkeypatch.setattr(tables, "get_terminal_width", lambda: width)
    lines = list(tables.format_table(ROWS))
    assert max(map(cell_len, lines)) <= width
    assert {"(HP:0011103)", "(HP:0000001)", "ventricular", "0.250"} <= set(" ".join(lines).split())
    assert set(ROWS[1]["head"]) <= set("".join(lines))


def test_table_has_one_line_per_row_in_a_pipe():
    assert len(list(tables.format_table(ROWS))) == 1 + len(ROWS)


def test_unknown_name_lists_the_valid_choices():
    assert suggest("drugs", ["Drug", "Gene"]) == "Did you mean 'Drug'? Choose from 'Drug', 'Gene'."
    assert suggest("x", [f"type{i}" for i in range(135)]).endswith("'type59' and 75 more.")
    assert suggest("x", [f"term{i}" for i in range(5000)]) == "Check its spelling."
