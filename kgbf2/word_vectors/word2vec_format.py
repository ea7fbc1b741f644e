"""word2vec's text and binary formats. The text files of GloVe and fastText differ only in the header."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO
from urllib.parse import quote

import numpy as np
import polars as pl

from kgbf2.errors import UsageError
from kgbf2.reading.delimited import reject_rows
from kgbf2.reading.input import BLOCK_BYTES, InputFile
from kgbf2.text.kernel import Array

log = logging.getLogger(__name__)

_WRITE_BATCH_SIZE = 1 << 14
_WHITESPACE_PATTERN = r"[\s\x1c-\x1f]+|^$"
_HEADER_PATTERN = re.compile(r"\s*([0-9]{1,12})[ \t]+([1-9][0-9]{0,6})[ \t]*\n")
_TEXT_ROW_PATTERN = re.compile(r"[^\0-\x08\x0e-\x1f]*[ \t][-+.\d][-+.,\deE]*\s*")
_NUMBER_PATTERN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf)")
_MAX_KEY_BYTES = 1 << 10
_NEXT_WORD_PATTERN = re.compile(rb"[^\0- ]{0,%d}+ " % _MAX_KEY_BYTES)
_CONTROL_PATTERN = re.compile(rb"[\0-\x08\x0e-\x1f]")
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-12, 1e6
"""Real nonzero values lie in this range. Text and misaligned bytes, read as floats, rarely do."""
_FORMAT_REMEDY = "Use a word2vec, GloVe or fastText .vec file, with a word and its numbers on each line."
_DAMAGE_REMEDY = "Download or export it again."


def write_word2vec(file: BinaryIO, names: pl.Series, matrix: Array, *, binary: bool = False) -> int:
    """Write `matrix` [name, dim] to `file` and return the row count.

    Whitespace in `names` becomes `_`, unless that gives another name's key. Such a name is percent-encoded.
    """
    names = _escape_names(names)
    file.write(f"{len(names)} {matrix.shape[1]}\n".encode())
    for start in range(0, len(names), _WRITE_BATCH_SIZE):
        batch_names = names.slice(start, _WRITE_BATCH_SIZE)
        rows = matrix[start : start + _WRITE_BATCH_SIZE].astype("<f4")
        if binary:
            entries = zip(batch_names, rows, strict=True)
            file.writelines(b"%b %b\n" % (name.encode(), row.tobytes()) for name, row in entries)
        else:
            table = pl.DataFrame(rows, orient="row").insert_column(0, batch_names.alias("name"))
            buffer = io.BytesIO()
            table.write_csv(buffer, separator=" ", include_header=False, quote_style="never")
            file.write(buffer.getbuffer())
    return len(names)


def read_word2vec(file: InputFile, limit: int | None = None) -> tuple[pl.Series, Array]:
    """Return the names and vectors [name, dim] of the first `limit` rows, without later duplicates."""
    if limit is not None and limit < 1:
        raise UsageError(f"--limit must be at least 1, got {limit}.")
    header = _HEADER_PATTERN.match(file.head)
    expected_count, dim = map(int, header.groups()) if header else (None, 0)
    lines = list(filter(str.strip, file.head[header.end() if header else 0 :].split("\n")))
    if 2 * sum(bool(_TEXT_ROW_PATTERN.fullmatch(line)) for line in lines) > len(lines):
        blocks = _iter_text_blocks(file, dim or _infer_dimension(lines), has_header=bool(header))
    elif header:
        blocks = _iter_binary_blocks(file, dim)
    else:
        raise file.error("it holds no word vectors", _FORMAT_REMEDY)

    name_blocks, matrix_blocks, count = [], [], 0
    for block_names, block_matrix in blocks:
        name_blocks.append(block_names)
        matrix_blocks.append(block_matrix)
        if (count := count + len(block_names)) >= (limit or np.inf):
            break
    else:
        if expected_count not in (None, count):
            problem = f"its header declares {expected_count:,} vectors, but it has {count:,}"
            raise file.error(problem, _DAMAGE_REMEDY)
    if not count:
        raise file.error("it holds no word vectors", _FORMAT_REMEDY)
    names, matrix = pl.concat(name_blocks)[:limit], np.concatenate(matrix_blocks)[:limit]
    is_first = names.is_first_distinct()
    return names.filter(is_first), matrix if is_first.all() else matrix[is_first.to_numpy()]


def _escape_names(names: pl.Series) -> pl.Series:
    """Return `names` without whitespace or duplicates. A name that needs no escaping is preserved.

    >>> _escape_names(pl.Series(["a b", "a_b", "a\\tb"])).to_list()
    ['a%20b', 'a_b', 'a%09b']
    """
    name, occurrence = pl.col("name"), pl.int_range(1, pl.len() + 1).over("name")
    unique_name = pl.when(occurrence == 1).then(name).otherwise(pl.format("{}#{}", name, occurrence))
    escaped = names.str.replace_all(_WHITESPACE_PATTERN, "_")
    if len(indices := (escaped.is_duplicated() & (escaped != names) & (names != "")).arg_true()):
        ambiguous_names = names.gather(indices)
        encoded = [
            re.sub(f"%|{_WHITESPACE_PATTERN}", lambda match: quote(match[0]), text)
            for text in ambiguous_names
        ]
        escaped = escaped.scatter(indices, encoded)
        log.warning(
            "warning: %d keys would be ambiguous with _ for whitespace, and are percent-encoded: %r is %s.",
            len(indices),
            ambiguous_names[0],
            encoded[0],
        )
    rows = pl.DataFrame({"name": escaped, "is_changed": escaped != names}).with_row_index()
    rows = rows.sort("is_changed", maintain_order=True)
    while rows["name"].is_duplicated().any():
        rows = rows.with_columns(name=unique_name)
    return rows.sort("index")["name"]


def _infer_dimension(lines: list[str]) -> int:
    """Return the most frequent count of numbers that end one of `lines`, after a key of any word count."""
    rows = (re.split(r"[ \t]+", line.rstrip(" \t"))[:0:-1] for line in lines)
    counts = Counter(len(list(takewhile(_NUMBER_PATTERN.fullmatch, fields))) for fields in rows)
    return max(counts.most_common(1)[0][0], 1)


def _iter_text_blocks(file: InputFile, dim: int, *, has_header: bool) -> Iterator[tuple[pl.Series, Array]]:
    """Yield (names, vectors). The vector is the last `dim` fields, because some GloVe names have spaces."""
    fields, numbers, count = pl.col("fields"), pl.col("numbers"), pl.col("count")
    for first_line, block in file.blocks():
        # Only spaces and tabs are stripped, because fastText has vectors for other whitespace characters.
        raw_lines = pl.Series([block]).str.split("\n").explode()
        lines = pl.DataFrame(
            {"text": raw_lines.str.strip_chars(" \t"), "has_blank_key": raw_lines.str.contains(r"^[ \t]")}
        )
        lines = lines.with_row_index("line", first_line).filter(pl.col("text") != "")
        rows, has_header = lines.slice(int(has_header)), False
        rows = rows.with_columns(
            fields=pl.col("text").str.replace_all(r"[ \t]{2,}|\t", " ").str.split(" ")
        ).with_columns(
            numbers=fields.list.tail(dim).cast(pl.List(pl.Float32), strict=False),
            count=fields.list.len().cast(pl.Int64) - 1,
        )
        # If a name of several fields ends in a decimal number, the row has too many numbers.
        ends_in_decimal = fields.list.get(-dim - 1, null_on_oob=True).str.contains(r"^-?\d+\.\d+$")
        has_blank_key = pl.col("has_blank_key") & (count == dim - 1)
        has_wrong_length = ((count < dim) & ~has_blank_key) | (ends_in_decimal & (count > dim))
        reject_rows(file, rows, has_wrong_length, f"the row has {{count}} numbers, not {dim}", _DAMAGE_REMEDY)
        matrix = rows.select(numbers.explode(empty_as_null=False)).to_series().to_numpy().reshape(-1, dim)
        rows = rows.with_columns(is_finite=np.isfinite(matrix).all(1))
        problem = "the row has a value that is not a finite number"
        reject_rows(file, rows, ~pl.col("is_finite"), problem, _DAMAGE_REMEDY)
        yield (
            rows.select(fields.list.head(count + 1 - dim).list.join(" ").replace("", " ")).to_series(),
            matrix,
        )


def _iter_binary_blocks(file: InputFile, dim: int) -> Iterator[tuple[pl.Series, Array]]:
    """Yield (names, vectors). An entry is a name, a space and `dim` little-endian float32 values."""
    with file.open() as stream:
        stream.readline()
        remainder, is_last = b"", False
        while not is_last:
            block, offset, keys, vectors = remainder + (data := stream.read(BLOCK_BYTES)), 0, [], []
            is_last = not data
            # `_find_key_end` looks ahead, so the last entries of a block are left for the next one.
            limit = len(block) - 4 * dim - (0 if is_last else 2 * _MAX_KEY_BYTES)
            while 0 <= (space := block.find(b" ", offset)) < limit:
                if _NEXT_WORD_PATTERN.match(block, space + 1):
                    space = _find_key_end(block, space, dim)
                keys.append(block[offset:space].lstrip(b"\n"))
                offset = space + 1 + 4 * dim
                vectors.append(block[space + 1 : offset])
            if _CONTROL_PATTERN.search(b"".join(keys)) and _count_implausible_values(b"".join(vectors)):
                raise file.error(f"its entries are not each a key and {dim} numbers", _DAMAGE_REMEDY)
            # The original word2vec tool truncates long words in the middle of a character.
            names = [key.decode(errors="replace") for key in keys]
            remainder, matrix = block[offset:], np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dim)
            if not (is_finite := np.isfinite(matrix).all(1)).all():
                raise file.error(f"the vector of {names[is_finite.argmin()]!r} is not finite", _DAMAGE_REMEDY)
            yield pl.Series(names, dtype=pl.String), matrix
    if remainder.strip():
        raise file.error("it ends in the middle of a vector", _DAMAGE_REMEDY)


def _find_key_end(block: bytes, first_space: int, dim: int) -> int:
    """Return the offset of the space that ends a key, which may itself contain spaces, as gensim writes it.

    The format does not mark that space, and a vector's bytes can look like a word. The best candidate is the
    first with the fewest implausible values in its vector and invalid characters in the following key.
    """

    def count_anomalies(space: int) -> int:
        end = space + 1 + 4 * dim
        next_word = block[end : end + _MAX_KEY_BYTES].partition(b" ")[0]
        is_invalid = bool(_CONTROL_PATTERN.search(next_word)) or "\ufffd" in next_word.decode(
            errors="replace"
        )
        return _count_implausible_values(block[space + 1 : end]) + is_invalid

    spaces, limit = [first_space], min(first_space + _MAX_KEY_BYTES, len(block) - 4 * dim)
    if not count_anomalies(first_space):
        return first_space
    while match := _NEXT_WORD_PATTERN.match(block, spaces[-1] + 1, limit):
        spaces.append(match.end() - 1)
    return min(spaces, key=count_anomalies)


def _count_implausible_values(data: bytes) -> int:
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(np.frombuffer(data, "<f4"))
        is_plausible = (magnitudes == 0) | ((magnitudes > _MIN_MAGNITUDE) & (magnitudes < _MAX_MAGNITUDE))
    return int(np.count_nonzero(~is_plausible))
