"""Ranking of language-tagged text by the user's language preference."""

from collections.abc import Sequence

import polars as pl

LANGUAGE_RANK = pl.col("language_rank")
IS_ACCEPTED_LANGUAGE = pl.col("is_accepted_language")
_LANGUAGE_NEUTRAL_TAGS = ("", "mul", "und", "zxx")
"""No tag, and ISO 639's codes for multiple languages, an undetermined one and non-linguistic content."""


def rank_languages(texts: pl.DataFrame, languages: Sequence[str]) -> pl.DataFrame:
    """Add `language_rank` (0 is best) and `is_accepted_language` to `texts`, from its `language` column.

    `languages` is in order of preference, and `en` also matches `en-GB`. Untagged text is accepted and ranks
    after all of `languages`. Any other language ranks last and is not accepted.
    """
    preferred = [language.lower() for language in languages]
    primary_subtags = [language.partition("-")[0] for language in preferred]
    untagged_rank = 2 * len(preferred)

    def get_rank(tag: str) -> int:
        if tag.lower() in preferred:
            return 2 * preferred.index(tag.lower())
        if (primary_subtag := tag.lower().partition("-")[0]) in primary_subtags:
            return 2 * primary_subtags.index(primary_subtag) + 1
        return untagged_rank + (primary_subtag not in _LANGUAGE_NEUTRAL_TAGS)

    ranks = {tag: get_rank(tag) for tag in texts["language"].unique()}
    ranked = texts.with_columns(
        language_rank=pl.col("language").replace_strict(ranks, default=None, return_dtype=pl.Int32)
    )
    return ranked.with_columns(is_accepted_language=untagged_rank >= LANGUAGE_RANK)
