"""Archives, Parquet files, data frames and encodings."""

import gzip
import io
import tarfile
import zipfile
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError, UsageError
from kgbf2.reading.containers import open_input
from kgbf2.reading.input import InputFile

TREES = {("oak", "kind_of", "tree"), ("elm", "kind_of", "tree")}
TREES_TSV = b"head\trelation\ttail\noak\tkind_of\ttree\nelm\tkind_of\ttree\n"


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.isfile() else None)
    return buffer.getvalue()


def build_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def test_parquet_file_and_zipped_ontology_load(project, cases):
    project.ingest(cases / "41-triples.parquet", cases / "42-ontology.obo.zip")
    assert get_fact_triples(project) == {*TREES, ("ZZ:2", "is_a", "ZZ:1")}


@pytest.mark.parametrize(
    ("name", "build"),
    [("a.zip", build_zip), ("a.tar", build_tar), ("a.tgz", lambda members: build_tar(members, "w:gz"))],
)
def test_archive_is_read_like_a_directory(project, write_file, name, build):
    members = {
        "./data/train.tsv.gz": gzip.compress(TREES_TSV),
        "data/test.tsv": b"ash\tkind_of\ttree\n",
        "../../names/labels.parquet": build_parquet(pl.DataFrame({"id": ["oak"], "label": ["Eiche"]})),
        "__MACOSX/data/._train.tsv": b"\0\5\26\7",
        "README.md": b"These are trees.",
        "old.zip": build_zip({"old.tsv": b"fir\tkind_of\ttree\n"}),
    }
    path = write_file(name, build(members))
    [source] = project.ingest(path).sources
    assert (get_fact_triples(project), get_entity(project, "oak")["label"]) == (TREES, "Eiche")
    assert (source.source, sum(source.skipped.values())) == (str(path), 4)
    assert list(path.parent.iterdir()) == [path]


def test_link_in_archive_is_not_followed(project, write_file):
    outside = write_file("outside.tsv", "fir\tkind_of\ttree\n")
    project.ingest(write_file("a.tar", build_tar({"a.tsv": TREES_TSV, "b.tsv": str(outside)})))
    assert get_fact_triples(project) == TREES


@pytest.mark.parametrize(
    ("name", "build", "message"),
    [
        ("a.zip", lambda: build_zip({"d/a.tsv": TREES_TSV + b"ash\tkind_of\t\n"}), r"a.zip/d/a.tsv, line 4"),
        ("a.zip", lambda: build_zip({"a.tsv": TREES_TSV})[:-30], "truncated or damaged"),
        ("a.tar", lambda: build_tar({"a.tsv": TREES_TSV, "b.tsv": TREES_TSV})[:1024], "truncated or damaged"),
        ("a.zip", lambda: build_zip({}), "no file in a known format"),
        ("a.zip", lambda: build_zip({"a.tsv": TREES_TSV}, zipfile.ZIP_BZIP2), "Extract it first"),
        ("a.ods", lambda: build_zip({"content.xml": b"<a/>"}), "Save it as .xlsx"),
        ("a.parquet", lambda: build_parquet(pl.DataFrame({"a": [1]}))[:-9], "truncated or damaged"),
        ("a.zip", lambda: build_zip({f"{n}.tsv": b"a" * 3_000_000 for n in range(2)}), "over 500 times"),
        ("a.tar.bz2", lambda: build_tar({"a.tsv": b"a" * 6_000_000}, "w:bz2"), "over 500 times"),
        ("a.zip", lambda: build_zip({"a.tsv.gz": gzip.compress(TREES_TSV * 200_000)}), "over 500 times"),
        ("a.parquet", lambda: build_parquet(pl.select(head=pl.repeat("a" * 9000, 9000))), "over 500 times"),
        ("a.parquet", lambda: build_parquet(pl.select(head=pl.repeat(1, 1_000_000))), "over 500 times"),
    ],
)
def test_invalid_or_oversized_container_is_refused(project, write_file, name, build, message):
    with pytest.raises(InputError, match=message):
        project.ingest(write_file(name, build()))
    assert not project.status().sources


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.lazy, pl.DataFrame.to_arrow])
def test_frame_cells_become_ids_unchanged(project, convert):
    heads = ["# 1", 'say "a", b', "NA", "007"]
    frame = pl.DataFrame({"tail": [7.0, 8.0, 0.5, 9.0], "relation": "r", "head": heads})
    project.ingest(convert(frame), source="frame")
    assert get_fact_triples(project) == set(zip(heads, "rrrr", ["7", "8", "0.5", "9"], strict=True))


def test_pandas_frames_with_mixed_types_index_or_no_names_load(project):
    mixed = pd.DataFrame({"head": [1, "a"], "relation": "on", "tail": [datetime(2020, 1, 2), 3.0]})
    project.ingest(mixed.set_index("head"), pd.DataFrame(sorted(TREES), index=[5, 9]), source="frames")
    assert get_fact_triples(project) == {("1", "on", "2020-01-02"), ("a", "on", "3"), *TREES}
    with pytest.raises(UsageError, match="source=NAME"):
        project.ingest(mixed)


def test_all_column_types_and_rows_of_parquet_become_text(write_file):
    values = [b"oak", b"\xff", ["a", "b"], {"k": 1}, date(2020, 1, 2), datetime(2020, 1, 2, 3), True, None]
    frame = pl.DataFrame({f"v{index}": [value] * 5000 for index, value in enumerate(values)})
    lines = open_input(write_file("a.parquet", build_parquet(frame.with_row_index()))).text().splitlines()
    assert [line.partition("\t")[0] for line in lines] == ["index", *map(str, range(5000))]
    cells = lines[1].split("\t")
    assert cells[1:4] + cells[5:] == ["oak", "ff", "a|b", "2020-01-02", "2020-01-02T03:00:00", "true", ""]


def test_windows_1252_table_gives_the_facts_of_its_utf_8_copy(project, cases):
    project.ingest(cases / "53-edges-cp1252.csv")
    assert ("Ménière disease", "is_a", "ear disease") in get_fact_triples(project)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["é", "£5", "Straße", "horn’s", "¿Qué?", "Æø å", "«É»", "«\xa0café\xa0»", "„groß“", "ça\xa0: œuf – 3 €"],
)
def test_short_western_text_is_decoded_after_any_number_of_ascii_blocks(write_file, encoding, text):
    for prefix in ("", "a,b\n" * 9):
        file = InputFile(write_file("a.csv", (prefix + text).encode(encoding)))
        assert "".join(block for _, block in file.blocks(size=5)) == file.head + "\n" == f"{prefix}{text}\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("собака,is_a,животное\n".encode("cp1251"), "--encoding windows-1251"),
        ("どうぶつ,is_a,いきもの\n".encode("cp932"), "--encoding shift_jis"),
        ("café,r,thé\n".encode() + "bébé,r,b\n".encode("cp1252"), "line 2: .*--encoding"),
    ],
)
def test_other_and_mixed_encodings_are_refused(write_file, content, message):
    with pytest.raises(InputError, match=message):
        InputFile(write_file("a.csv", content)).text()
