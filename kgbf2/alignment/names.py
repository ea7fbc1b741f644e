"""The normalized names of terms, including those that a background source lends to them."""

import numpy as np
import polars as pl

from kgbf2.alignment.vocabularies import BACKGROUND
from kgbf2.graph.normalization import normalize_duplicate_text, normalize_search_text
from kgbf2.graph.vocabulary import BoolArray, IndexArray
from kgbf2.models.metadata import to_metadata_rows
from kgbf2.reranking.edits.texts import TermTexts

SCOPE_WEIGHTS = {"label": 1.0, "exact": 0.9, "related": 0.75, "broad": 0.5, "narrow": 0.5}
"""How well a name of each scope identifies its term."""
MIN_SYNONYM_WEIGHT = 0.7
"""A name with a lower weight is no evidence that two words mean the same."""
_BACKGROUND_FACTOR, _AMBIGUITY_FACTOR, _ACRONYM_FACTOR = 0.85, 0.75, 0.7
_MAX_NAMES = 24
_MAX_SENSES = 3
_STOP_WORDS = ("the", "nos")
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split()  # noqa: SIM905
# X is left out: it also names a chromosome.
_ROMAN_NUMERALS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6, "vii": 7, "viii": 8, "ix": 9}
_ROMAN_NUMERALS |= {"xi": 11, "xii": 12, "xiii": 13}
_NUMBERS = {
    word: str(number)
    for word, number in (*zip(_ORDINALS, range(1, 13), strict=True), *_ROMAN_NUMERALS.items())
}
_SYMBOLS = {"+": " plus ", "&": " and ", "α": "alpha ", "β": "beta ", "γ": "gamma ", "δ": "delta "}
_OPPOSITES = """
    left/right upper/lower anterior/posterior superior/inferior internal/external inner/outer medial/lateral
    proximal/distal dorsal/ventral major/minor large/small high/low long/short early/late male/female
    acute/chronic benign/malignant primary/secondary dominant/recessive positive/negative maximum/minimum
    increased/decreased elevated/reduced abductor/adductor afferent/efferent input/output
    hyper*/hypo* pre*/post* micro*/macro* intra*/extra* intra*/inter* endo*/exo*
"""
"""A star marks a prefix."""
_TEXT, _TOKEN, _WEIGHT = map(pl.col, ("text", "token", "weight"))


def build_name_rows(terms: pl.DataFrame) -> pl.DataFrame:
    """Return a row per distinct name of `terms`, which are `ENTITIES` rows with a `side`.

    The columns are `term` (the row index), `side`, `scope`, `weight`, the normalized `text`, a `key` that
    ignores word order, and a `signature` of the numbers and directions, whose order matters.

    >>> from kgbf2.graph.schema import ENTITIES
    >>> labels = ["Tumours, Gall Bladder", "gallbladder_tumor", "The 2nd rib", "RibII"]
    >>> terms = ENTITIES.from_columns(id=list("abcd"), label=labels).collect().with_columns(side=0)
    >>> build_name_rows(terms)["key"].to_list()
    ['gallbladder tumor|', 'gallbladder tumor|', '2 rib|2', '2 rib|2']
    """
    local_id, scope = pl.col("id").str.replace(r"^.*[:/#](.)", "$1"), pl.col("scope")
    rows = terms.lazy().with_columns(term=pl.int_range(pl.len()))
    label = pl.coalesce("label", pl.when(~local_id.str.contains(r"\d{3}|^\d+$")).then(local_id))
    labels = rows.select("term", "side", text=label, scope=pl.lit("label"))
    qualifier = r"(\S) +\([^()]*\)$"
    unqualified = labels.filter(_TEXT.str.contains(qualifier)).with_columns(
        _TEXT.str.replace(qualifier, "$1"), scope=pl.lit("unqualified")
    )
    synonyms = rows.select("term", "side", "synonyms").explode("synonyms").unnest("synonyms")
    # `related` is the default scope, so it says nothing in a vocabulary that does not use `exact`.
    uses_scopes = ((scope == "exact").sum() * 10 > (scope == "related").sum()).over("side")
    synonyms = synonyms.with_columns(
        scope=pl.when(uses_scopes).then(scope).otherwise(scope.replace("related", "exact"))
    )
    names = pl.concat([labels, unqualified, synonyms]).drop_nulls("text")
    is_acronym = _TEXT.str.contains(r"^[\p{Lu}\d-]{1,6}s?$") & (scope != "label")
    weight = scope.replace_strict(SCOPE_WEIGHTS, default=SCOPE_WEIGHTS["related"], return_dtype=pl.Float64)
    table = names.with_columns(
        weight=weight * pl.when(is_acronym).then(_ACRONYM_FACTOR).otherwise(1)
    ).collect()
    return _select_distinct_names(
        table.drop("text").with_row_index("name").join(_normalize_names(table["text"]), "name").drop("name")
    )


def find_background_senses(names: pl.DataFrame) -> pl.DataFrame:
    """Return `term`, `sense` and `weight` for each background term that shares a name with a term."""
    senses = names.filter(SCOPE_WEIGHTS["exact"] <= _WEIGHT, side=BACKGROUND).select("key", sense="term")
    senses = senses.with_columns(count=pl.len().over("key")).filter(pl.col("count") <= _MAX_SENSES)
    rows = names.filter(pl.col("side") != BACKGROUND, _WEIGHT >= MIN_SYNONYM_WEIGHT).join(senses, "key")
    weight = _WEIGHT * pl.when(pl.col("count") > 1).then(_AMBIGUITY_FACTOR).otherwise(1)
    return rows.group_by("term", "sense").agg(weight=weight.max())


def add_background_names(names: pl.DataFrame, senses: pl.DataFrame, sides: IndexArray) -> pl.DataFrame:
    """Give each `term` of `senses` the names of its `sense`, with the scope `background`.

    A name that the term's own vocabulary uses is not added. `sides` [term] holds the side of each term.
    """
    lent = senses.join(names.filter(_WEIGHT >= MIN_SYNONYM_WEIGHT), left_on="sense", right_on="term")
    lent = lent.with_columns(
        side=pl.Series(sides[lent["term"].to_numpy()]).cast(names["side"].dtype),
        scope=pl.lit("background"),
        weight=_WEIGHT * _BACKGROUND_FACTOR * (pl.col("weight_right") / SCOPE_WEIGHTS["exact"]).clip(0, 1),
    )
    lent = lent.join(names, ["side", "key"], "anti").select(names.columns)
    # A background term with one name teaches no substitution.
    own = names.filter((pl.col("side") != BACKGROUND) | (pl.len().over("term") > 1))
    return _select_distinct_names(pl.concat([own, lent]))


class NameIndex:
    """The `rows` of `build_name_rows` as arrays [name]. In `texts`, each name is the label of one entity."""

    def __init__(self, rows: pl.DataFrame, term_count: int) -> None:
        """`term_count` counts the source and target terms."""
        self.rows = rows
        self.terms: IndexArray = rows["term"].to_numpy()
        self.sides: IndexArray = rows["side"].to_numpy()
        self.weights = rows["weight"].to_numpy().astype(np.float32)
        self.is_lent: BoolArray = (rows["scope"] == "background").to_numpy()
        self.signatures = rows["signature"].hash().to_numpy()
        self.starts = np.searchsorted(self.terms, np.arange(term_count + 1))
        """[term + 1]: the names of a term are `starts[term] : starts[term + 1]`, the best one first."""
        self.texts = TermTexts(to_metadata_rows(rows.select(id="text", label="text")))
        letters = _TEXT.str.extract_all(r"\b[a-z]\b").list.sort().list.join("")
        codes = rows.select(
            pl.when(code != "").then(code.hash()).otherwise(0).alias(name)
            for name, code in (("numbers", pl.col("signature")), ("letters", letters))
        )
        self._codes = codes.to_numpy().T
        """[2, name]: hashes of the numbers and of the single letters, or 0."""
        patterns = [
            [rf"\b{word}\b".replace(r"*\b", "") for word in pair.split("/")] for pair in _OPPOSITES.split()
        ]
        self._polarities = [
            rows.select(
                pl.sum_horizontal(
                    _TEXT.str.contains(pattern).cast(pl.Int64) * (1 << bit)
                    for bit, pattern in enumerate(side)
                )
            )
            .to_series()
            .to_numpy()
            for side in zip(*patterns, strict=True)
        ]
        """Two arrays [name], with a bit for each pair of opposites of which the name has that member."""

    def differ_by_qualifier(self, first: IndexArray, second: IndexArray) -> BoolArray:
        """Return whether only one name of each pair has some word that has an opposite, such as "left"."""
        return np.asarray(np.any([bits[first] != bits[second] for bits in self._polarities], 0))

    def are_contradictory(self, first: IndexArray, second: IndexArray) -> BoolArray:
        """Return whether each pair of names has opposite words, or different numbers or single letters."""
        first_codes, second_codes = self._codes[:, first], self._codes[:, second]
        has_other_code = ((first_codes != second_codes) & (first_codes != 0) & (second_codes != 0)).any(0)
        left, right = (bits[first] ^ bits[second] for bits in self._polarities)
        is_opposite = left & right & (self._polarities[0][first] ^ self._polarities[1][first])
        return np.asarray(has_other_code | (is_opposite != 0))


def _select_distinct_names(names: pl.DataFrame) -> pl.DataFrame:
    """Keep the best row for each key of a term, and its `_MAX_NAMES` best keys, sorted by term."""
    rows = names.sort("term", "weight", "text", "scope", descending=[False, True, False, False])
    rows = rows.filter(pl.struct("term", "key").is_first_distinct())
    return rows.filter(pl.int_range(pl.len()).over("term") < _MAX_NAMES)


def _normalize_names(texts: pl.Series) -> pl.DataFrame:
    """Return `name` (the index), `text`, `key` and `signature` for those of `texts` that have a word."""
    words = _TEXT.str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2")
    text = pl.when(_TEXT.str.contains("[ _]")).then(_TEXT).otherwise(words)
    text = normalize_search_text(text.str.split(", ").list.reverse().list.join(" "))
    text = text.str.replace(
        r"^(.+?) of (.+)$", "$2 $1"
    )  # Like the reversal above, it puts the head noun last.
    text = text.str.replace_all(r" of\b|['’]s\b", "").str.replace_all(r"(\d)(?:st|nd|rd|th)\b", "$1")
    text = normalize_duplicate_text(text.str.replace_all(r"(\pL{3})ies\b", "${1}y")).str.replace_many(
        _SYMBOLS
    )
    tokens = (
        texts.to_frame("text")
        .with_row_index("name")
        .select("name", token=text.str.extract_all(r"\p{Han}|[\pL\pM--\p{Han}]+|\pN+"))
        .explode("token")
        .filter(~_TOKEN.is_in(_STOP_WORDS))
        .with_columns(_TOKEN.replace(_NUMBERS))
    )
    # Two words are joined if some name has them as one, as in "gall bladder".
    has_next = pl.col("name") == pl.col("name").shift(-1)
    is_word = _TOKEN.str.contains(r"^\pL{2}")
    compound = _TOKEN + _TOKEN.shift(-1)
    can_join = (has_next & is_word & is_word.shift(-1) & compound.is_in(_TOKEN.unique().implode())).fill_null(
        False
    )
    tokens = tokens.with_columns(is_joined=can_join).with_columns(
        pl.col("is_joined") & ~pl.col("is_joined").shift(1, fill_value=False)
    )
    tokens = tokens.with_columns(token=pl.when("is_joined").then(compound).otherwise(_TOKEN)).filter(
        ~pl.col("is_joined").shift(1, fill_value=False)
    )
    is_ordered = _TOKEN.str.contains(r"^\pN") | (has_next & (_TOKEN.shift(-1) == "to"))
    names = (
        tokens.with_columns(is_ordered=is_ordered.fill_null(False))
        .group_by("name")
        .agg(text=_TOKEN, key=_TOKEN.sort(), signature=_TOKEN.filter("is_ordered"))
        .with_columns(pl.col("text", "key", "signature").list.join(" "))
    )
    return names.with_columns(key=pl.format("{}|{}", "key", "signature"))
