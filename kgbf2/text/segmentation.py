"""Word boundaries in scripts that do not mark them with spaces, and Korean particles."""

import numpy as np
import polars as pl

from kgbf2.text.kernel import Array

UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MIN_KATAKANA_WORD_LENGTH = 3
"""ICU splits an unknown loanword into shorter fragments, which are joined again."""
_MAX_RUN_LENGTH = 1 << 12
"""A longer run without punctuation is segmented in pieces, which bounds ICU's time and memory."""

_CASE_PARTICLES = """
    의 에 에서 에게 에게서 한테 께 께서 부터 에서부터 까지 처럼 보다 만큼 조차 마저 마다 만 뿐 같이 밖에 대로
"""
_FINAL_PARTICLES = "는 은 이 을 도 만 의"
_COPULAS = "이다 입니다 이며 이고 이지만 이었다 이므로 이기 인지 인데 임을 이라고 이라는"
# These have one form after a final consonant and another after a vowel.
_PARTICLES_AFTER_CONSONANT = "이 은 을 과 이나 이랑 이란 이든 으로 으로서 으로써 으로부터"
_PARTICLES_AFTER_VOWEL = "가 는 를 와 나 랑 란 든 로 로서 로써 로부터 다 며 였다 라고 라는"
_PARTICLE_TIER = 10
_HANGUL_START, _FINAL_CONSONANT_COUNT, _FINAL_RIEUL = 0xAC00, 28, 8


def find_word_starts(code_points: Array, is_run_start: Array) -> Array:
    """Return [character]: whether each of `code_points` starts a word, by ICU's dictionaries.

    `is_run_start` [character] marks the characters that are not adjacent to the previous one in the text.
    """
    from icu4py.breakers import WordBreaker

    is_run_start = is_run_start.copy()
    is_run_start[::_MAX_RUN_LENGTH] |= ~np.logical_or.reduceat(
        is_run_start, np.arange(0, len(code_points), _MAX_RUN_LENGTH)
    )
    positions = np.arange(len(code_points)) + np.cumsum(is_run_start)
    spaced = np.full(positions[-1] + 1, ord("\n"), "<u4")
    spaced[positions] = code_points
    words = WordBreaker(spaced.tobytes().decode("utf-32-le"), "en")
    lengths = np.fromiter(map(len, words), np.int64)
    starts = np.cumsum(lengths) - lengths

    is_katakana = ((spaced >= 0x30A1) & (spaced <= 0x30FE)) | ((spaced >= 0xFF66) & (spaced <= 0xFF9F))
    is_short = np.minimum(lengths[1:], lengths[:-1]) < _MIN_KATAKANA_WORD_LENGTH
    is_fragment = is_short & is_katakana[starts[1:]] & is_katakana[starts[1:] - 1]
    is_start = np.zeros(len(spaced), bool)
    is_start[starts[1:][~is_fragment]] = True
    word_starts: Array = is_start[positions] | is_run_start
    return word_starts


def split_unspaced(keys: pl.Series) -> pl.Series:
    """Put spaces around each `UNSPACED_CHARACTER`, so that a key does not depend on how it was segmented."""
    indices = _is_non_ascii(keys).arg_true()
    spaced = keys.gather(indices).str.replace_all(f" ?({UNSPACED_CHARACTER}) ?", " $1 ")
    return keys.clone().scatter(indices, spaced.str.replace_all("  ", " ", literal=True).str.strip_chars(" "))


def _is_non_ascii(texts: pl.Series) -> pl.Series:
    """Return a mask that is much faster than a regular expression, and excludes most words from it."""
    return texts.str.len_bytes() != texts.str.len_chars()


def add_korean_particles(senses: pl.DataFrame, words: pl.Series) -> pl.DataFrame:
    """Add to `senses` a row for each of `words` that is the last word of a `key` followed by particles.

    The new rows have a `tier` after all others, so that a word that is itself a name keeps that meaning.
    """
    if senses.is_empty() or (stems := _find_korean_stems(words)).is_empty():
        return senses
    key = pl.col("key")
    inflected = (
        senses.with_columns(stem=key.str.extract(r"[^ ]*$", 0))
        .join(stems, "stem")
        .with_columns(key.str.strip_suffix(pl.col("stem")) + pl.col("word"), pl.col("tier") + _PARTICLE_TIER)
    )
    return pl.concat([senses, inflected.select(senses.columns)])


def _find_korean_stems(words: pl.Series) -> pl.DataFrame:
    """Return a `word` and its `stem` for each way in which one of `words` is a noun with particles.

    >>> _find_korean_stems(pl.Series(["당뇨병은", "국가", "약에"])).sort("stem").rows()
    [('당뇨병은', '당뇨병'), ('약에', '약')]
    """
    words = words.filter(_is_non_ascii(words))
    korean = words.filter(words.str.contains(r"\p{Hangul}$")).to_frame("word")
    if korean.is_empty():
        return korean.with_columns(stem="word")
    particles = _build_particles()
    word, suffix_length = pl.col("word"), pl.col("suffix_length")
    rows = (
        korean.join(particles.select(suffix_length=pl.col("suffix").str.len_chars()).unique(), how="cross")
        .filter(word.str.len_chars() > suffix_length)
        .with_columns(suffix=word.str.tail(suffix_length))
        .join(particles, "suffix")
        .with_columns(stem=word.str.strip_suffix(pl.col("suffix")))
    )
    last_characters = np.frombuffer(rows["stem"].str.tail(1).str.join("").item().encode("utf-32-le"), "<i4")
    final = pl.lit(pl.Series((last_characters - _HANGUL_START) % _FINAL_CONSONANT_COUNT))
    # After the consonant ㄹ, 로 is used in place of 으로.
    is_like_vowel = (final == 0) | ((final == _FINAL_RIEUL) & pl.col("suffix").str.contains("^으?로"))
    agrees = (pl.col("follows_vowel") == is_like_vowel).fill_null(True)
    # After one syllable, the copula 인 is far more often part of another noun, such as 원인.
    is_noun = (pl.col("suffix") == "인") & (pl.col("stem").str.len_chars() == 1)
    return (
        rows.filter(agrees | ~pl.col("stem").str.contains("[가-힣]$"), ~is_noun)
        .select("word", "stem")
        .unique()
    )


def _build_particles() -> pl.DataFrame:
    """Return each `suffix` of a noun, and whether it `follows_vowel`, or null if it follows any sound."""
    groups = {
        None: _CASE_PARTICLES.split(),
        False: _PARTICLES_AFTER_CONSONANT.split(),
        True: _PARTICLES_AFTER_VOWEL.split(),
    }
    rows: list[tuple[str, bool | None]] = [(suffix, None) for suffix in ("도", "인", *_COPULAS.split())]
    for follows_vowel, particles in groups.items():
        for particle in particles:
            # The subject, topic and object particles take no further one.
            is_last = particle in ("이", "가", "은", "는", "을", "를", "의", "다")
            endings = [""] if is_last else ["", *_FINAL_PARTICLES.split()]
            rows += [(particle + ending, follows_vowel) for ending in endings]
    # The plural marker ends in a consonant.
    rows += [("들", None), *(("들" + suffix, None) for suffix, follows_vowel in rows if not follows_vowel)]
    return pl.DataFrame(rows, {"suffix": pl.String, "follows_vowel": pl.Boolean}, orient="row").unique()
