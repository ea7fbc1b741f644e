"""Word vector files with unusual keys."""

import numpy as np
import polars as pl
import pytest

from kgbf2.reading.input import InputFile
from kgbf2.word_vectors import word2vec_format
from kgbf2.word_vectors.evaluation import evaluate_word_vectors
from kgbf2.word_vectors.vectors import WordVectors
from kgbf2.word_vectors.word2vec_format import read_word2vec


@pytest.mark.parametrize(
    ("name", "keys", "second_vector"),
    [
        (
            "01-phrase-keys.bin",
            ["oak", "red oak", "route 66", ".\xa0.\xa0.", "elm"],
            [-0.54, -0.32, 0.41, 1.04],
        ),
        ("02-blank-key.txt", ["oak", " ", "elm"], [-0.54, 0.36, 1.3, 0.95]),
        ("02-first-key-phrase.txt", ["red oak", "oak", "elm"], [0.5, 0.1, 0.2, 0.3]),
    ],
)
def test_keys_with_spaces_keep_their_vectors(cases, name, keys, second_vector):
    names, matrix = read_word2vec(InputFile(cases / name))
    assert (names.to_list(), matrix[1].tolist()) == (keys, pytest.approx(second_vector))


@pytest.mark.parametrize(("dim", "terminator"), [(8, b""), (8, b"\n"), (50, b"")])
def test_binary_phrases_of_any_length_are_read_across_blocks(write_file, monkeypatch, dim, terminator):
    monkeypatch.setattr(word2vec_format, "BLOCK_BYTES", 5000)
    rng = np.random.default_rng(0)
    words = ["a", "of", "oak", "tree", "étoile", "2020", "狗"]
    keys = [" ".join([f"k{index}", *rng.choice(words, rng.integers(4))]) for index in range(2000)]
    expected = rng.normal(size=(len(keys), dim)).astype("<f4")
    entries = [
        key.encode() + b" " + row.tobytes() + terminator for key, row in zip(keys, expected, strict=True)
    ]
    names, matrix = read_word2vec(InputFile(write_file("a.bin", b"2000 %d\n" % dim + b"".join(entries))))
    assert names.to_list() == keys
    np.testing.assert_array_equal(matrix, expected)


def test_case_is_ignored_in_turkish(cases):
    vectors = WordVectors.from_matrix(*read_word2vec(InputFile(cases / "03-turkish-vectors.txt")))
    assert evaluate_word_vectors(vectors, InputFile(cases / "03-turkish-questions.txt")).covered == 4
    distinct = WordVectors.from_matrix(pl.Series(["sir", "sır", "straße"]), np.eye(3))
    assert distinct.find_normalized_rows(pl.Series(["Sır", "Sir", "STRASSE"])).to_list() == [1, 0, 2]
