"""The reader for delimited tables."""

import csv
import gzip
import io
import random

import polars as pl
import pytest

from kgbf2.errors import InputError
from kgbf2.reading.delimited import read_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableDialect, TableLayout
from kgbf2.reading.loader import Report
from kgbf2.reading.triples import read_columns, read_triples

TRIPLES = [("NA", "is a", "00260881"), ("café", "null", "b, c")]
CANONICAL_CSV = 'head,relation,tail\nNA,is a,00260881\ncafé,null,"b, c"\n'


def read_triple_tuples(path, **options):
    return read_triples(path, **options).select("head", "relation", "tail").rows()


@pytest.mark.parametrize("seed", range(25))
def test_rows_and_line_numbers_match_csv_module_at_any_block_size(write_file, seed):
    rng = random.Random(seed)
    separator = rng.choice(",;|")
    alphabet = rng.choice(["abé", 'ab" ,;|', 'a" ,\n#'])
    rows = [
        [
            "x" * (column_index == 1) + "".join(rng.choices(alphabet, k=rng.randrange(5)))
            for column_index in range(3)
        ]
        for _ in range(12)
    ]
    rows = [[row[0].replace("# ", "#"), *row[1:]] for row in rows]  # "# " would start a comment.
    text, expected = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    for row in rows:
        text.write("\n" * (rng.random() < 0.1))
        expected.append((*(cell.strip() or None for cell in row), text.getvalue().count("\n") + 1))
        writer.writerow(row)
    file = InputFile(write_file("table.csv", text.getvalue()))
    blocks = file.blocks(size=rng.choice([7, 40, 10_000]))
    frames = read_rows(
        file, TableLayout(TableDialect(separator), 3), {"a": 0, "b": 1, "c": 2}, Report(), blocks
    )
    assert pl.concat(frames).rows() == expected


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.rstrip(),
        CANONICAL_CSV.encode("utf-8-sig"),
        CANONICAL_CSV.encode("utf-16"),
        gzip.compress(CANONICAL_CSV.encode(), mtime=0),
        "My links\n\n" + CANONICAL_CSV + ",,\n  \n",
        "sep=,\n" + CANONICAL_CSV,
        CANONICAL_CSV.replace("café", "# a,r,b\nhead,relation,tail\ncafé"),
        "```csv\n" + CANONICAL_CSV + "```\n",
        "# made by hand, today\n" + CANONICAL_CSV + "# the end\n",
        CANONICAL_CSV.partition("\n")[2],
        "My links\n" + CANONICAL_CSV.partition("\n")[2],
        "Subject ;PREDICATE;Object;\nNA; is a ;00260881;\ncafé;null;b, c;\n",
        'tail, note, relation, head\n00260881, x, is a, NA\n"b, c", y, "null", café\n',
        '"NA"\t"is a"\t"00260881"\ncafé\tnull\tb, c\t\n',
        "drug|relation|disease\nNA|is a|00260881\ncafé|null|b, c\n",
    ],
)
def test_triples_are_independent_of_dialect_and_encoding(write_file, content):
    assert read_triple_tuples(write_file("links.csv", content)) == TRIPLES


def test_unmatched_quote_in_tsv_does_not_join_rows(write_file):
    path = write_file("a.tsv", '"Weird Al\tplays\taccordion\n"A" side\tsize\t12"\n#tag\tis_a\tword\n')
    assert read_triple_tuples(path) == [
        ('"Weird Al', "plays", "accordion"),
        ('"A" side', "size", '12"'),
        ("#tag", "is_a", "word"),
    ]


def test_column_names_below_first_row_are_data(write_file):
    rows = [("a", "r", "b"), ("subject", "predicate", "object"), ("c", "r", "d")]
    assert read_triple_tuples(write_file("a.tsv", "a\tr\tb\nsubject\tpredicate\tobject\nc\tr\td\n")) == rows
    assert read_triple_tuples(write_file("b.tsv", "source\tantonym\ttarget\n")) == [
        ("source", "antonym", "target")
    ]


def test_first_row_is_data_if_it_has_a_number_or_its_relation_recurs(write_file):
    assert len(read_triple_tuples(write_file("a.tsv", "dog\trelation\tcat\ncat\trelation\tmouse\n"))) == 2
    assert len(read_triple_tuples(write_file("b.tsv", "child\tantonym\tparent\t1\n"))) == 1


def test_rows_keep_order_duplicates_and_line_numbers(write_file):
    rows = read_triples(write_file("a.tsv", "b\tr\ta\t1\n\nb\tr\ta\t-1\na\t\tb\t1\n")).rows()
    assert rows == [
        ("b", "r", "a", None, True, 1),
        ("b", "r", "a", None, False, 3),
        ("a", None, "b", None, True, 4),
    ]


@pytest.mark.parametrize(
    ("values", "expected_weights", "expected_truths"),
    [
        (["1", "-1"], [None, None], [True, False]),
        (["1", "0"], [None, None], [True, False]),
        (["1", "1"], [None, None], [True, True]),
        (["Y", "n"], [None, None], [True, False]),
        (["TRUE", "false"], [None, None], [True, False]),
        (["1", "2.5e1"], [1, 25], [None, None]),
        (["", "1"], [None, 1], [None, None]),
        (["3\t1", "2\t-1"], [3, 2], [True, False]),
        (["wiki", "book"], [None, None], [None, None]),
    ],
)
def test_fourth_column_is_detected_as_truth_or_weight(write_file, values, expected_weights, expected_truths):
    rows = read_triples(write_file("a.tsv", "".join(f"a\tr\tb\t{value}\n" for value in values)))
    assert (rows["weight"].to_list(), rows["truth"].to_list()) == (expected_weights, expected_truths)


def test_exact_column_names_override_similar_names(write_file):
    content = "edge_id,source_id,subject,relation_id,relation,object,negated\n1,2,a,3,r,b,\n4,5,a,6,r,c,yes\n"
    rows = read_triples(write_file("a.csv", content)).select("head", "relation", "tail", "truth").rows()
    assert rows == [("a", "r", "b", True), ("a", "r", "c", False)]


@pytest.mark.parametrize("name", ["label", "truth", "weight"])
def test_truth_column_is_not_a_weight_under_any_name(write_file, name):
    rows = read_triples(write_file("a.csv", f"head,relation,tail,{name}\na,r,b,1\na,r,c,-1\n"))
    assert rows.select("weight", "truth").rows() == [(None, True), (None, False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,r,b\n\nc,r,\n", r"line 3: the tail is empty.*\?"),
        ("a,r,b\n,r,c\n", r"line 2: the head is empty.*\?"),
        ("a,r,b\nc,r,d\nLung, left,r,c\n", "line 3: the weight 'c'"),
        ("head,relation,tail\na,r,b,c\n", "line 2: the row has 4 fields, and should have 3"),
        ('a,r,b\nc,r,"d\ne,r,f\n', "line 2: a quote is never closed"),
        ("a;r;b;2\na;r;c;1,5\n", "line 2: the weight '1,5'"),
        ("a,r,b,2\na,r,c,-1\n", "line 2: the weight '-1'"),
        ("a,r,b,2\na,r,c,inf\n", "line 2: the weight 'inf'"),
        ("a,r,b,y\na,r,c,maybe\n", "line 2: 'maybe' is neither true nor false"),
        ("object,predicate,note\na,r,b\n", "the header names no head"),
        ("a,b\nc,d\n", "2 columns and no known header"),
        ("head,relation,tail\n", "no triples"),
        ("", "no triples"),
        ("é,r,b\n".encode() + b"caf\xe9,r,b\n", "line 2: .*--encoding"),
        (gzip.compress(b"a,r,b\n" * 99, mtime=0)[:-9], "truncated"),
    ],
)
def test_invalid_table_error_reports_line_number(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_triples(write_file("a.csv", content))


def test_encoding_argument_is_applied(write_file):
    assert (
        read_triple_tuples(write_file("a.csv", CANONICAL_CSV.encode("cp1252")), encoding="windows-1252")
        == TRIPLES
    )


@pytest.mark.parametrize(
    ("name", "content", "names", "required", "expected"),
    [
        ("c.txt", "Neoplasms, Lung\n\n007\nt\n", ["id"], 1, [("Neoplasms, Lung", 1), ("007", 3), ("t", 4)]),
        ("c.txt", "heart attack\nlung cancer\n", ["id"], 1, [("heart attack", 1), ("lung cancer", 2)]),
        ("c.txt", "name tag\nlung cancer\n", ["id"], 1, [("name tag", 1), ("lung cancer", 2)]),
        ("c.txt", "id\nNA\n", ["id"], 1, [("NA", 2)]),
        ("c.csv", 'note,ID\nx,"a, b"\n', ["id"], 1, [("a, b", 2)]),
        ("q.tsv", "dog\tis_a\n", ["head", "relation"], 2, [("dog", "is_a", 1)]),
        ("q.csv", "Predicate;Subject\nis_a;dog\n", ["head", "relation"], 2, [("dog", "is_a", 2)]),
        (
            "n.tsv",
            "1\tOne\n2\tTwo\tA pair\n",
            ["id", "label", "description"],
            2,
            [("1", "One", None, 1), ("2", "Two", "A pair", 2)],
        ),
        ("n.csv", "id,name\n1,One\n", ["id", "label", "description"], 2, [("1", "One", None, 2)]),
    ],
)
def test_read_columns_selects_by_header_or_position(write_file, name, content, names, required, expected):
    assert read_columns(write_file(name, content), names, required=required).rows() == expected


def test_read_columns_rejects_missing_required_values(write_file):
    with pytest.raises(InputError, match="line 2: the relation is empty"):
        read_columns(write_file("q.tsv", "a\tr\nb\t\n"), ["head", "relation"], required=2)
    with pytest.raises(InputError, match="no column 'label'"):
        read_columns(
            write_file("n.tsv", "id\tdefinition\n1\tx\n"), ["id", "label", "description"], required=2
        )
