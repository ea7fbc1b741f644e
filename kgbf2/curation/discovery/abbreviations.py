"""Finds definitions such as "atrial fibrillation (AF)", with Schwartz and Hearst's (2003) algorithm."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS
from kgbf2.text.kernel import Array
from kgbf2.text.tokenizer import OPEN_PARENTHESIS, PUNCTUATION

_MAX_SHORT_FORM_TOKENS = 3
_MAX_SHORT_FORM_LENGTH = 10
_DEFINITION_SCHEMA = dict.fromkeys(("long_start", "long_length", "short_start", "short_length"), pl.Int64)


def find_definitions(token_ids: Array, surface_forms: Sequence[str], has_capital: Array) -> pl.DataFrame:
    """Return the start and the length, in tokens, of the long and the short form of each definition.

    `token_ids` are the tokens of whole sentences. `surface_forms` and `has_capital` are indexed by token id.
    """
    specials = np.append(-1, np.flatnonzero(token_ids <= PUNCTUATION))
    indices = 1 + np.flatnonzero(token_ids[specials[1:]] == OPEN_PARENTHESIS)
    starts, parentheses, ends = specials[indices - 1] + 1, specials[indices], specials[indices + 1]
    capital_counts = np.cumsum(has_capital[token_ids])
    is_short = ends - parentheses <= _MAX_SHORT_FORM_TOKENS + 1
    is_selected = is_short & (capital_counts[ends] > capital_counts[parentheses])
    definitions = []
    for start, parenthesis, end in np.stack([starts, parentheses, ends], 1)[is_selected].tolist():
        short_form = "".join(surface_forms[id] for id in token_ids[parenthesis + 1 : end].tolist())
        window = token_ids[max(start, parenthesis - MAX_PHRASE_WORDS) : parenthesis].tolist()
        if length := match_long_form(short_form, [surface_forms[id] for id in window]):
            definitions.append((parenthesis - length, length, parenthesis + 1, end - parenthesis - 1))
    return pl.DataFrame(definitions, _DEFINITION_SCHEMA, orient="row")


def match_long_form(short_form: str, words: Sequence[str]) -> int:
    """Return how many of the last `words` the `short_form` abbreviates, or 0 if it does not.

    Its characters must occur in order, and the first one must start a word.

    >>> match_long_form("HSF", "the heat shock transcription factor".split())
    4
    >>> match_long_form("SD", ["was", "higher"]), match_long_form("Paris", ["in", "Paris"])
    (0, 0)
    """
    characters, text = short_form.lower(), " " + " ".join(words).lower()
    if not 2 <= len(characters) <= _MAX_SHORT_FORM_LENGTH:
        return 0
    if short_form[-1] == "s" and short_form[-2].isupper():
        characters = characters[:-1]
    cursor = len(text)
    for target in (*reversed(characters[1:]), " " + characters[0]):
        if (cursor := text.rfind(target, 0, cursor)) < 0:
            return 0
    long_form = text[cursor:].split()
    is_abbreviation = len("".join(long_form)) > len(characters) + 2 and characters not in long_form
    return len(long_form) if is_abbreviation and len(long_form) <= 2 * len(characters) else 0
