"""The word model objectives, and their settings with defaults that depend on the corpus size."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from kgbf2.errors import UnknownNameError
from kgbf2.utils.settings import parse_settings


class ObjectiveTerms(NamedTuple):
    """The terms of an objective, for a word w, the context words c in its window and its document d."""

    from_mean: bool = False
    """log p(w | mean of the c)"""
    to_contexts: bool = False
    """log p(c | w) for each c"""
    from_document: bool = False
    """log p(w | d)"""


WORD_MODELS = {
    "pdc": ObjectiveTerms(from_mean=True, from_document=True),
    "hdc": ObjectiveTerms(to_contexts=True, from_document=True),
    "cbow": ObjectiveTerms(from_mean=True),
    "skipgram": ObjectiveTerms(to_contexts=True),
    "pv-dbow": ObjectiveTerms(from_document=True),
}


class WordModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a word model. The field names are `--set` names and are stored in the model's card."""

    dim: Annotated[int, Meta(ge=1, le=10_000)] = 100
    window: Annotated[int, Meta(ge=1, le=250)] = 10
    negatives: Annotated[int, Meta(ge=1, le=250)] = 10
    epochs: Annotated[int, Meta(ge=1, le=1_000_000)]
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)]
    subsample: Annotated[float, Meta(ge=0, le=1)]
    """Words whose relative frequency exceeds this threshold are subsampled. 0 disables subsampling."""
    min_count: Annotated[int, Meta(ge=1, le=1 << 62)]
    threads: Annotated[int, Meta(ge=1, le=1024)]


def build_word_model_config(
    terms: ObjectiveTerms, token_count: int, cpu_count: int, preset: str | None, overrides: Mapping[str, Any]
) -> WordModelConfig:
    """Return the defaults for a corpus of `token_count` tokens, with `preset` and `overrides` applied.

    >>> build_word_model_config(WORD_MODELS["pdc"], 10**9, 2, "paper", {"dim": "300"})  # doctest: +ELLIPSIS
    WordModelConfig(dim=300, window=10, negatives=10, epochs=20, learning_rate=0.05, subsample=0.0001, ...)
    """
    if preset not in (None, "paper"):
        raise UnknownNameError.among("preset", str(preset), ["paper"])
    defaults = {
        "epochs": 20 if preset else min(max(round(1e8 / token_count), 5), 100),
        "learning_rate": 0.05 if terms.from_mean else 0.025,
        # In a small corpus, every word would exceed the usual threshold of 1e-4.
        "subsample": min(max(1e-4, round(100 / token_count, 4)), 1.0),
        "min_count": min(max(round(math.log10(token_count)) - 2, 1), 5),
        # One thread is deterministic, and a small corpus gains little from more.
        "threads": cpu_count if token_count > 200_000 else 1,
    }
    return parse_settings(defaults | dict(overrides), WordModelConfig, description="word model setting")
