"""Mutated input is either parsed, or rejected with a `Kgbf2Error` that leaves the workspace unchanged.

Set KGBF2_FUZZ to the number of cases for each parser, for a longer run with new cases each time.
"""

import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import kgbf2
from faults.mutation import mutate_content, mutate_sample
from faults.samples import SAMPLES, write_files
from kgbf2.errors import Kgbf2Error
from kgbf2.graph.schema import TRIPLE
from kgbf2.reading.input import InputFile
from kgbf2.reading.registry import get_loaders
from kgbf2.reading.triples import read_columns, read_triples
from kgbf2.stores.cypher.statement import prepare_statement
from kgbf2.word_vectors.word2vec_format import read_word2vec

CASE_COUNT = int(os.environ.get("KGBF2_FUZZ", 0))
QUERIES = (Path(__file__).parents[1] / "stores" / "queries.cypher").read_bytes().splitlines()
RNG_STRATEGY = st.randoms(use_true_random=True)


def configure_fuzzing(default_case_count):
    return settings(
        max_examples=CASE_COUNT or default_case_count,
        derandomize=not CASE_COUNT,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )


def read_workspace_files(project):
    files = (path for path in project.workspace.path.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.suffix != ".lock"}


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(*write_files(directory, SAMPLES["tsv"][1]))
        yield project


def test_every_file_format_has_a_sample():
    assert {format for format, _ in SAMPLES.values()} == set(get_loaders()) - {"networkx"}


@pytest.mark.parametrize("sample", SAMPLES)
@configure_fuzzing(3)
@given(rng=RNG_STRATEGY)
def test_ingest_of_mutated_input_succeeds_or_changes_nothing(shared_project, tmp_path, sample, rng):
    files, options = mutate_sample(*SAMPLES[sample], rng)
    note(f"{files} {options}")
    before = read_workspace_files(shared_project)
    try:
        shared_project.ingest(*write_files(tmp_path, files), source="damaged", **options)
    except Kgbf2Error:
        assert read_workspace_files(shared_project) == before
    else:
        facts = shared_project.graph().facts
        assert len(facts) == shared_project.status().facts == len(facts.drop_nulls(TRIPLE))


OTHER_READERS = {
    "triples": (read_triples, SAMPLES["csv"][1]["a.csv"]),
    "columns": (
        lambda path: read_columns(path, ["id", "label"], required=1),
        b'id,label\nX:1,"a, b"\nX:2,c\n',
    ),
    "word2vec": (lambda path: read_word2vec(InputFile(path)), b"2 3\ndog 0.1 -2 3e-1\ncat 1 2 3\n"),
    "word2vec-binary": (lambda path: read_word2vec(InputFile(path)), b"2 1\ndog \0\0\x80?\ncat \0\0\0@\n"),
}


@pytest.mark.parametrize("reader", OTHER_READERS)
@configure_fuzzing(30)
@given(rng=RNG_STRATEGY)
def test_readers_raise_only_kgbf2_errors(tmp_path, reader, rng):
    read, content = OTHER_READERS[reader]
    note(content := mutate_content(content, rng))
    with suppress(Kgbf2Error):
        read(*write_files(tmp_path, {"a.csv": content}))


@configure_fuzzing(10)
@given(rng=RNG_STRATEGY)
def test_mutated_review_sheet_is_applied_or_changes_nothing(shared_project, tmp_path, rng):
    note(
        content := mutate_content(
            b"head,relation,tail,verdict,comment\na,r,c,accept,ok\nb,s,a,reject,\n", rng
        )
    )
    before = len(shared_project.graph().decisions)
    try:
        shared_project.read_sheet(*write_files(tmp_path, {"sheet.csv": content}), curator="tester")
    except Kgbf2Error:
        assert len(shared_project.graph().decisions) == before


@configure_fuzzing(200)
@given(rng=RNG_STRATEGY)
def test_query_preparation_raises_only_kgbf2_errors(rng):
    note(query := mutate_content(rng.choice(QUERIES), rng).decode(errors="replace"))
    with suppress(Kgbf2Error):
        prepare_statement(query, {"top": 3}, ["Entity"])
