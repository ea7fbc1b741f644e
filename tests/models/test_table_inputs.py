"""Commands other than `ingest` read other encodings, binary tables and data frames."""

from pathlib import Path

import polars as pl
import typer

from kgbf2.cli import app

CASES = Path(__file__).parents[1] / "formats" / "cases"


def test_place_gives_the_same_rows_for_each_encoding_and_format(zoo, write_file):
    path = CASES / "54-terms-cp1252.csv"
    text = path.read_text(encoding="cp1252")
    expected = zoo.place(write_file("terms.csv", text))
    assert expected["head_label"][0] == "flügelhorn x"
    frame = pl.read_csv(text.encode())
    frame.write_parquet(parquet_path := write_file("terms.parquet", ""))
    for terms in (path, frame, frame.to_pandas(), parquet_path):
        assert zoo.place(terms).equals(expected)
    assert zoo.place(write_file("mac.csv", text.encode("mac_roman")), encoding="macintosh").equals(expected)


def test_score_evaluate_and_predict_accept_frames(zoo):
    triple = ("Z:red_owl", "is_a", "Z:owl")
    frame = pl.DataFrame([triple], ["head", "relation", "tail"], orient="row")
    assert zoo.score(frame).equals(zoo.score([triple]))
    assert zoo.evaluate(frame).triples == 1
    assert zoo.predict(queries=frame.drop("tail")).equals(zoo.predict(*triple[:2]))


def test_each_command_that_reads_a_file_has_the_encoding_option():
    commands = typer.main.get_command(app).commands
    names = "ingest train evaluate compare backtest score predict place likelihood import-vectors decide"
    assert [name for name in names.split() if "encoding" not in {p.name for p in commands[name].params}] == []
