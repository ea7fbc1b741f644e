"""Blind reading of the first rows of a default bulk run, to compare the precision of two versions.

    python benchmarks/first_rows.py predict ONTOLOGY ROWS.tsv      # once with each version installed
    python benchmarks/first_rows.py shuffle SHEET.tsv ROWS.tsv...
    python benchmarks/first_rows.py score SHEET.tsv ROWS.tsv...

The sheet lists each link once, in random order, with definitions and without its origin or probability. Enter
1 or 0 in its column `is_right` before you score it.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import kgbf2

ROW_COUNT = 40
TRIPLE = ["head", "relation", "tail"]
SHEET_COLUMNS = [*TRIPLE, "head_label", "tail_label", "head_definition", "tail_definition"]


def predict_rows(ontology, output):
    with tempfile.TemporaryDirectory() as directory, kgbf2.open(Path(directory, "workspace")) as project:
        project.ingest(ontology)
        print(f"{ontology.name}: {project.train().train_seconds:.0f} s of training")
        entities = project.graph().entities
        descriptions = pl.col("head", "tail").replace_strict(entities["id"], entities["description"])
        rows = project.predict().head(ROW_COUNT)
        rows.with_columns(descriptions.name.suffix("_definition")).write_csv(output, separator="\t")


def read_rows(path):
    return pl.read_csv(path, separator="\t", infer_schema=False)


def write_sheet(sheet, row_files):
    rows = pl.concat(read_rows(path).select(SHEET_COLUMNS) for path in row_files)
    rows = rows.unique(TRIPLE).sort(TRIPLE).sample(fraction=1, shuffle=True, seed=0)
    rows.with_columns(is_right=None).write_csv(sheet, separator="\t")


def print_precision(sheet, row_files):
    for path in row_files:
        rows = read_rows(path).join(read_rows(sheet), TRIPLE)
        precision, probability = rows.select(pl.col("is_right", "probability").cast(float).mean()).row(0)
        print(f"{path}: {precision:.0%} of {len(rows)} rows right, mean probability {probability:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["predict", "shuffle", "score"])
    parser.add_argument("path", type=Path)
    parser.add_argument("row_files", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.action == "predict":
        predict_rows(arguments.path, arguments.row_files[0])
    else:
        (write_sheet if arguments.action == "shuffle" else print_precision)(
            arguments.path, arguments.row_files
        )
