"""Reading analogy and word similarity benchmarks, and evaluating word vectors on them as gensim does."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from kgbf2.errors import ModelError
from kgbf2.reading.delimited import iter_numbered_lines, read_all_rows, reject_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import TableLayout, detect_layout
from kgbf2.reading.loader import Report
from kgbf2.text.kernel import Array
from kgbf2.utils.threads import map_in_threads
from kgbf2.word_vectors.metrics import AnalogyMetrics, AnalogySectionMetrics, SimilarityMetrics, WordMetrics
from kgbf2.word_vectors.vectors import WordVectors, normalize_vectors

ANALOGY_VOCABULARY_SIZE = 300_000
"""Analogies are restricted to this many of the most frequent words."""
_CANDIDATE_BATCH_SIZE, _QUESTION_BATCH_SIZE = 2048, 64
_ANALOGY_COLUMNS = ("a", "b", "c", "answer")
_PAIR_COLUMNS = ("first", "second")
_SCWS_COLUMNS = {"first": 1, "second": 3, "rating": 7}
_SECTION_PATTERN = r'^"?:\s+([^\t,;"]+)'
_WORD_PATTERN, _CELL_PATTERN = r'[^\s,;"]+', r'[^\s,;"](?:[^\t,;"]*[^\s,;"])?'
_NUMBER_PATTERN = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")


def evaluate_word_vectors(vectors: WordVectors, file: InputFile) -> WordMetrics:
    """Evaluate `vectors` on `file`, which holds either analogies or rated word pairs."""
    benchmark = read_word_benchmark(file)
    if "rating" in benchmark:
        return _evaluate_similarity(vectors, benchmark)
    return _evaluate_analogies(vectors, benchmark)


def is_word_benchmark(file: InputFile) -> bool:
    """Return whether `file` is certainly a word benchmark and not a file of triples."""
    if re.search(_SECTION_PATTERN, file.head, re.MULTILINE):
        return True
    layout, columns = _detect_pair_columns(file)
    if columns is None:
        return False
    if columns == _SCWS_COLUMNS or {"word1", "word_1"} & set(layout.header):
        return True
    # In triples, the second column is a relation, so most of its values repeat.
    second_values = layout.get_sample_values(columns["second"])
    return columns["rating"] == 2 and 2 * len(set(second_values)) > len(second_values)


def read_word_benchmark(file: InputFile) -> pl.DataFrame:
    """Return rows of `section`, `a`, `b`, `c` and `answer`, or of `first`, `second` and `rating`."""
    if not re.search(_SECTION_PATTERN, file.head, re.MULTILINE):
        layout, columns = _detect_pair_columns(file)
        if columns is not None:
            return _read_rated_pairs(file, layout, columns)
    return _read_analogies(file)


def _detect_pair_columns(file: InputFile) -> tuple[TableLayout, dict[str, int] | None]:
    """Return the layout of `file`, and the indices of `first`, `second` and `rating` if it has them.

    The rating is the first numeric column after the two words, or else the first numeric column.
    """

    def is_header(keys: Sequence[str]) -> bool:
        return len(keys) >= 3 and not any(key[:1].isdigit() for key in keys[:3])

    layout = detect_layout(file, is_header)
    samples = [layout.get_sample_values(column) for column in range(layout.width)]
    is_numeric = [
        2 * sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells) > len(layout.sample)
        for cells in samples
    ]
    if is_numeric[:8] == [True, *[False] * 6, True]:
        return layout, _SCWS_COLUMNS
    word_columns = [column for column, cells in enumerate(samples) if cells and not is_numeric[column]]
    if len(word_columns) < 2 or not any(is_numeric):
        return layout, None
    first, second = word_columns[:2]
    rating = is_numeric.index(True, second if any(is_numeric[second:]) else 0)
    return layout, {"first": first, "second": second, "rating": rating}


def _read_rated_pairs(file: InputFile, layout: TableLayout, columns: dict[str, int]) -> pl.DataFrame:
    rows = read_all_rows(file, layout, columns, Report())
    require_values(file, rows, "rating", "first", "second", remedy="Each row needs two words and a rating.")
    rating = pl.col("rating").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_invalid = ~rating.is_finite().fill_null(False)
    reject_rows(
        file, rows, is_invalid, "the rating {rating!r} is not a number", "Correct it, or delete the row."
    )
    return rows.select("first", "second", rating)


def _read_analogies(file: InputFile) -> pl.DataFrame:
    remedy = "Each line needs four words for an analogy, or two words and a rating."
    text, words, section = pl.col("text"), pl.col("words"), pl.col("section")
    if file.is_empty:
        raise file.error("it is empty", remedy)
    is_delimited = text.str.contains(r"[\t,;]\s*[^\s,;]")
    field_pattern = pl.when(is_delimited).then(pl.lit(_CELL_PATTERN)).otherwise(pl.lit(_WORD_PATTERN))
    rows = (
        pl.concat(iter_numbered_lines(file.blocks()))
        .filter(~text.str.starts_with("#"))
        .with_columns(
            section=text.str.extract(_SECTION_PATTERN).str.strip_chars(),
            words=text.str.extract_all(field_pattern).fill_null([]),
        )
        .with_columns(is_heading=section.is_not_null(), section=section.forward_fill())
    )
    if rows["is_heading"].any():  # Skip any title above the first section.
        rows = rows.filter(section.is_not_null() | (words.list.len() == 4))
    rows = rows.filter(~pl.col("is_heading"), words.list.len() > 0).with_columns(count=words.list.len())
    reject_rows(file, rows, pl.col("count") != 4, "the line has {count} words", remedy)
    columns = {column: words.list.get(index) for index, column in enumerate(_ANALOGY_COLUMNS)}
    return rows.select(section.fill_null(""), **columns)


def _evaluate_similarity(vectors: WordVectors, pairs: pl.DataFrame) -> SimilarityMetrics:
    word_rows = {column: vectors.find_normalized_rows(pairs[column]) for column in _PAIR_COLUMNS}
    covered = pairs.with_columns(**word_rows).drop_nulls()
    first, second = (
        normalize_vectors(vectors.matrix[covered[column].to_numpy()]) for column in _PAIR_COLUMNS
    )
    # SCWS pairs many words with themselves. Those pairs must tie, and not be ranked by rounding error.
    cosines = np.where(covered["first"] == covered["second"], 1, (first * second).sum(1, np.float64))
    covered = covered.with_columns(cosine=cosines)
    if min(covered["rating"].n_unique(), covered["cosine"].n_unique()) < 2:
        raise ModelError(
            f"The model has both words of {len(covered):,} of the {len(pairs):,} pairs, so the correlation "
            "is undefined. Train on more text, or test with other words."
        )
    spearman, pearson = covered.select(
        spearman=pl.corr("rating", "cosine", method="spearman"), pearson=pl.corr("rating", "cosine")
    ).row(0)
    return SimilarityMetrics(
        spearman=spearman,
        pearson=pearson,
        pairs=len(pairs),
        covered=len(covered),
        coverage=len(covered) / len(pairs),
    )


def _evaluate_analogies(vectors: WordVectors, questions: pl.DataFrame) -> AnalogyMetrics:
    word_rows = pl.DataFrame(
        {column: vectors.find_normalized_rows(questions[column]) for column in _ANALOGY_COLUMNS}
    )
    in_vocabulary = pl.all_horizontal(pl.all() < ANALOGY_VOCABULARY_SIZE).fill_null(False)
    is_covered = word_rows.select(in_vocabulary).to_series()
    if not is_covered.any():
        raise ModelError(
            f"Each of the {len(questions):,} questions has a word that is not in the model's vocabulary. "
            "Train on more text, or test with other words."
        )
    covered, is_correct = word_rows.filter(is_covered).to_numpy(), np.full(len(questions), np.nan)
    is_correct[is_covered.to_numpy()] = _predict_answers(vectors, covered[:, :3]) == covered[:, 3]

    results = questions.select("section", correct=pl.Series(is_correct, nan_to_null=True))
    correct, is_syntactic = pl.col("correct"), pl.col("section").str.to_lowercase().str.starts_with("gram")
    sections = results.group_by("section", maintain_order=True).agg(
        accuracy=correct.mean(), questions=pl.len(), covered=correct.count()
    )
    accuracy, semantic, syntactic = results.select(
        correct.mean(),
        semantic=correct.filter(~is_syntactic & is_syntactic.any()).mean(),
        syntactic=correct.filter(is_syntactic).mean(),
    ).row(0)
    return AnalogyMetrics(
        accuracy=accuracy,
        questions=len(questions),
        covered=len(covered),
        coverage=len(covered) / len(questions),
        semantic=semantic,
        syntactic=syntactic,
        sections={row.pop("section"): AnalogySectionMetrics(**row) for row in sections.to_dicts()},
    )


def _predict_answers(vectors: WordVectors, questions: Array) -> Array:
    """For each row (a, b, c) of `questions`, return the word row nearest to b − a + c.

    Case variants of a, b and c are excluded. Questions share few distinct words, so the cosines of each word
    are computed once, and a question only sums three rows of them.
    """
    words, inverse = np.unique(questions, return_inverse=True)
    word_vectors, (a, b, c) = normalize_vectors(vectors.matrix[words]), inverse.T
    tokens = vectors.tokens["spelling"].head(ANALOGY_VOCABULARY_SIZE)
    canonical_rows = vectors.find_normalized_rows(tokens).to_numpy()

    def search_candidates(offset: int) -> tuple[Array, Array]:
        candidates = canonical_rows[offset : offset + _CANDIDATE_BATCH_SIZE]
        cosines = word_vectors @ normalize_vectors(vectors.matrix[offset : offset + len(candidates)]).T
        is_excluded = words[:, None] == candidates
        addends, subtrahends = np.where(is_excluded, -np.inf, cosines), np.where(is_excluded, np.inf, cosines)
        indices, scores = np.empty(len(a), np.int64), np.empty(len(a), np.float32)
        for start in range(0, len(a), _QUESTION_BATCH_SIZE):
            batch = slice(start, start + _QUESTION_BATCH_SIZE)
            sums = addends[b[batch]]
            sums += addends[c[batch]]
            sums -= subtrahends[a[batch]]
            indices[batch] = sums.argmax(1)
            scores[batch] = sums[np.arange(len(sums)), indices[batch]]
        return candidates[indices], scores

    best_rows, best_scores = np.full(len(a), -1), np.full(len(a), -np.inf)
    offsets = range(0, len(canonical_rows), _CANDIDATE_BATCH_SIZE)
    for rows, scores in map_in_threads(search_candidates, offsets):
        best_rows = np.where(scores > best_scores, rows, best_rows)
        best_scores = np.maximum(scores, best_scores)
    return best_rows
