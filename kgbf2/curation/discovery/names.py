"""The names that the graph already has, which discovery learns from and never proposes."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS, WordIndex
from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_token
from kgbf2.graph.resolution import IS_TERM
from kgbf2.graph.synonyms import IS_SYNONYM, SYNONYM_SCOPE
from kgbf2.text.kernel import Array
from kgbf2.text.lexicon import EXACT, INEXACT, Lexicon

_MIN_UNAMBIGUOUS_ACRONYM_LENGTH = 4


def list_name_keys(graph: Graph) -> pl.DataFrame:
    """Return the `entity`, `tier`, normalized `key`, `is_usable` and `is_acronym` of each name in `graph`.

    Accepted terms and synonyms count. An acronym, which is often also an unrelated word, and the label of an
    obsolete term are not usable: they only prevent a proposal.
    """
    accepted = graph.resolution.effective_verdicts.filter(status="accepted")
    obsolete = graph.entities.filter("obsolete")
    scope_tier = pl.when(SYNONYM_SCOPE == "exact").then(EXACT).otherwise(INEXACT)
    names = [
        Lexicon.from_graph(graph).names,
        accepted.filter(IS_TERM).select(entity="head", name="label", tier=EXACT),
        accepted.filter(IS_SYNONYM).select(entity="tail", name="text", tier=scope_tier),
        obsolete.select(entity="id", name=pl.col("label").str.strip_prefix("obsolete "), tier=INEXACT),
    ]
    lemmas, acronyms = Lexicon(pl.concat(names).drop_nulls(), {}).build_senses(cased=True)
    is_lemma, is_active = pl.col("key") == pl.col("lemma"), ~pl.col("entity").is_in(obsolete["id"].implode())
    rows = pl.concat(
        [
            lemmas.filter(is_lemma).with_columns(is_usable=is_active, is_acronym=False),
            acronyms.filter(is_lemma).with_columns(
                normalize_token(pl.col("key")), is_usable=False, is_acronym=is_active
            ),
        ]
    )
    is_matchable = pl.col("key").str.count_matches(" ", literal=True) < MAX_PHRASE_WORDS
    rows = rows.filter(is_matchable, ~pl.col("key").str.contains("(?:^| ),"))
    return rows.drop("lemma").unique().sort("entity", "tier", "key", "is_usable")


@dataclass(frozen=True)
class KnownNames:
    """The names of a graph as phrases of a `WordIndex`."""

    rows: pl.DataFrame
    """The `entity`, `tier` and phrase `key` of each usable name."""
    words: Array
    """[name, MAX_PHRASE_WORDS]: the words of `rows`."""
    all_keys: pl.Series
    """The keys of all names, usable or not."""
    acronyms: pl.DataFrame
    """The `key` and `entity` of each exact acronym that is long enough to have one meaning."""

    @classmethod
    def from_name_keys(cls, name_keys: pl.DataFrame, word_index: WordIndex) -> Self:
        """Encode `name_keys`, which is a result of `list_name_keys`."""
        words = word_index.encode_keys(name_keys["key"])
        rows = name_keys.with_columns(key=word_index.compute_keys(words))
        is_long = name_keys["key"].str.len_chars() >= _MIN_UNAMBIGUOUS_ACRONYM_LENGTH
        acronyms = rows.filter("is_acronym", is_long, tier=EXACT).select("key", "entity").unique()
        is_selected = rows.select(
            pl.col("is_usable") & pl.struct("entity", "key", "is_usable").is_first_distinct()
        )
        mask = is_selected.to_series()
        return cls(
            rows.filter(mask).select("entity", "tier", "key"),
            words[mask.to_numpy()],
            rows["key"].unique(),
            acronyms.filter(pl.col("key").is_unique()),
        )

    def select_entities(self, entity_ids: pl.Series) -> Self:
        """Return a copy in which only the names of `entity_ids` are usable."""
        mask = self.rows["entity"].is_in(entity_ids.implode())
        return replace(self, rows=self.rows.filter(mask), words=self.words[mask.to_numpy()])

    def list_unambiguous(self) -> pl.DataFrame:
        """Return `key` and `entity` for each key that is an exact name of exactly one entity."""
        return self.rows.filter(tier=EXACT).filter(pl.col("key").is_unique()).select("key", "entity")
