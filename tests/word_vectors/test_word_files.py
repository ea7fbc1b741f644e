"""Vector files and benchmark files, compared with gensim."""

import gzip
import io

import numpy as np
import polars as pl
import pytest
from gensim.models import KeyedVectors

from kgbf2.errors import InputError, ModelError
from kgbf2.reading.input import InputFile
from kgbf2.word_vectors import evaluation
from kgbf2.word_vectors.evaluation import is_word_benchmark, read_word_benchmark
from kgbf2.word_vectors.word2vec_format import read_word2vec, write_word2vec

NAMES = ["the", "heart failure", "heart_failure", '"quoted', "1.5", "NA", "山", "#", "a\u00a0b"]
ESCAPED_NAMES = ["the", "heart%20failure", "heart_failure", '"quoted', "1.5", "NA", "山", "#", "a_b"]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("dim", [1, 50])
def test_word2vec_files_round_trip_with_gensim(tmp_path, binary, dim):
    matrix = np.random.default_rng(dim).normal(size=(len(NAMES), dim)).astype(np.float32)
    matrix[0, 0] = 1e-20
    with (kgbf2_path := tmp_path / "kgbf2").open("wb") as file:
        write_word2vec(file, pl.Series(NAMES), matrix, binary=binary)
    gensim_vectors = KeyedVectors.load_word2vec_format(kgbf2_path, binary=binary)
    assert gensim_vectors.index_to_key == ESCAPED_NAMES and np.array_equal(gensim_vectors.vectors, matrix)

    gensim_vectors.save_word2vec_format(str(gensim_path := tmp_path / "gensim.gz"), binary=binary)
    for path in (kgbf2_path, gensim_path):
        names, vectors = read_word2vec(InputFile(path))
        assert names.to_list() == ESCAPED_NAMES and np.array_equal(vectors, matrix)
    assert read_word2vec(InputFile(gensim_path), limit=2)[0].to_list() == ESCAPED_NAMES[:2]


def test_binary_format_is_detected_despite_text_like_bytes(write_file):
    rng = np.random.default_rng(0)
    for number in range(50):
        matrix, file = rng.normal(size=(2, 2 + number % 4)).astype(np.float32), io.BytesIO()
        matrix.view(np.uint8)[0, :3] = rng.choice(list(b"\n 1.a"), 3)
        write_word2vec(file, pl.Series(["a", "b"]), matrix, binary=True)
        assert np.array_equal(read_word2vec(InputFile(write_file("v.bin", file.getvalue())))[1], matrix)


def test_glove_file_without_header_allows_spaces_in_names(write_file):
    names, matrix = read_word2vec(
        InputFile(write_file("glove.txt", "a 1 2 \r\n\n. . . 3 4\nb\t5  -6e0\na 7 8\n\u00a0 9 0"))
    )
    assert (names.to_list(), matrix.tolist()) == (
        ["a", ". . .", "b", "\u00a0"],
        [[1, 2], [3, 4], [5, -6], [9, 0]],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no word vectors"),
        ("Just some prose.\n", "no word vectors"),
        ("3 2\na 1 2\nb 3 4\n", "declares 3 vectors, but it has 2"),
        ("2 2\na 1 2\nb 3\n", "line 3: the row has 1 numbers, not 2"),
        ("a 1 2\nb 3.0 4.0 5.0\n", "line 2: the row has 3 numbers"),
        ("a 1 2\nb nan 4\n", "line 2: .* not a finite number"),
        ("a 1 2\nb x 4\n", "line 2: .* not a finite number"),
        (b"2 2\na \0\0\0\0\0\0\0\0b \0\0\0", "middle of a vector"),
    ],
)
def test_invalid_vector_file_raises(project, write_file, content, message):
    with pytest.raises(InputError, match=message):
        project.import_vectors(write_file("bad.vec", content))
    assert not project.models()


@pytest.fixture
def gensim_vectors(project, tmp_path):
    """Vectors that `project` has imported: noisy sums of 12 stems and 4 endings, some also in uppercase."""
    rng = np.random.default_rng(0)
    stems, endings = rng.normal(size=(12, 1, 8)), rng.normal(size=(4, 8))
    words = [f"{stem}{ending}" for stem in "abcdefghijkl" for ending in "wxyz"]
    matrix = np.tile((stems + endings).reshape(-1, 8), (2, 1))[:60] + rng.normal(0, 0.4, (60, 8))
    gensim_vectors = KeyedVectors(8)
    gensim_vectors.add_vectors(words + [word.upper() for word in words[:12]], matrix)
    gensim_vectors.save_word2vec_format(str(tmp_path / "vectors.txt"))
    project.import_vectors(tmp_path / "vectors.txt")
    return gensim_vectors


def test_analogies_agree_with_gensim(project, write_file, gensim_vectors, monkeypatch):
    monkeypatch.setattr(evaluation, "_CANDIDATE_BATCH_SIZE", 7)
    text = "".join(
        f": {section}\n"
        + "".join(f"{a}w {a}{end} {c.upper()}w {c}{end}\n" for a in "abcdefm" for c in "bchijkl")
        for section, end in (("places", "x"), ("gram1-plural", "y"))
    )
    metrics = project.evaluate(path := write_file("questions.txt", text))
    accuracy, sections = gensim_vectors.evaluate_word_analogies(path)
    assert 0.2 < metrics.accuracy == pytest.approx(accuracy) and accuracy < 0.9
    assert (metrics.questions, metrics.covered) == (98, 84)
    assert [metrics.semantic, metrics.syntactic] == pytest.approx(
        [len(result["correct"]) / 42 for result in sections[:2]]
    )

    words, cosines = zip(*gensim_vectors.most_similar(["ex", "fw"], ["ew"]), strict=True)
    answers = project.analogy("ew", "ex", "fw")
    assert tuple(answers["word"]) == words and np.allclose(answers["similarity"], cosines, atol=1e-5)


def test_similarity_agrees_with_gensim(project, write_file, gensim_vectors):
    rng = np.random.default_rng(0)
    pairs = (
        rng.choice([*gensim_vectors.index_to_key[:48], "AW", "unknown"], 2, replace=False) for _ in range(99)
    )
    path = write_file(
        "pairs.tsv", "".join(f"{a}\t{b}\t{rng.integers(9)}\n" for a, b in pairs if a.lower() != b.lower())
    )
    metrics, (pearson, spearman, missing) = project.evaluate(path), gensim_vectors.evaluate_word_pairs(path)
    expected = spearman[0], pearson[0], 1 - missing / 100
    assert (metrics.spearman, metrics.pearson, metrics.coverage) == pytest.approx(expected, abs=1e-5)
    assert metrics.coverage < 1
    with pytest.raises(ModelError, match="0 of the 2 pairs"):
        project.evaluate(write_file("others.tsv", "p\tq\t1\nr\ts\t2\n"))


@pytest.mark.parametrize(
    "content",
    [
        "# Source\n# Word 1\tWord 2\tHuman (mean)\nold\tnew\t1.5\nhot\tice cream\t2\n",
        "Word 1,Word 2,Human (mean),1,2\r\nold,new,1.5,1,2\r\nhot,ice cream,2,2,2\r\n",
        "Rating,,Word 1,Word 2\n1.5E+00,,old,new\n2,,hot,ice cream\n",
        "My pairs;;\n\nold;new;1,5\nhot;ice cream;2\n",
        "word1\tword2\tPOS\tSimLex999\tconc(w1)\nold\tnew\tA\t1.5\t2.7\nhot\tice cream\tN\t2\t4\n",
        '1\told\tj\tnew\tj\t" an old\ta " new\t1.5\t1\t2\n2\thot\tj\tice cream\tn\ta b\tc d\t2\t2\t2\n',
    ],
)
def test_published_pair_layouts_are_parsed(write_file, content):
    file = InputFile(write_file("pairs.txt.gz", gzip.compress(content.encode())))
    assert read_word_benchmark(file).rows() == [("old", "new", 1.5), ("hot", "ice cream", 2.0)]
    assert is_word_benchmark(file)


@pytest.mark.parametrize(
    "content",
    ["a\tr\tb\nc\ts\td\n", "a\tr\tb\t1\nc\ts\td\t-1\n", "01\tr\t02\n03\ts\t04\n", "a\tage\t3\nb\tage\t4\n"],
)
def test_triples_are_not_detected_as_word_benchmark(write_file, content):
    assert not is_word_benchmark(InputFile(write_file("test.tsv", content)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (": s\na b c d\na b c\n", "line 3: the line has 3 words"),
        ("a\tb\t1\nc\td\t2\ne\tf\thigh\n", "line 3: the rating 'high'"),
    ],
)
def test_invalid_benchmark_file_raises(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_word_benchmark(InputFile(write_file("test.txt", content)))


def test_published_benchmarks_are_read_completely(real_data):
    files = [InputFile(path) for path in sorted((real_data / "wordeval").iterdir())]
    assert [len(read_word_benchmark(file)) for file in files] == [19_544, 2_034, 2_003, 999, 353]
    assert all(map(is_word_benchmark, files))
