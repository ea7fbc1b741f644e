"""English function words, abbreviations and noun inflection. Other languages work without these."""

import polars as pl

_FUNCTION_WORDS = """
    a about above across after again against all almost along already also although always am among an and
    another any are aren't around as at be because been before behind being below beside besides between
    beyond both but by can can't cannot could couldn't despite did didn't do does doesn't doing don't done
    down during each eight either else etc even ever every few five for four from further had hadn't has
    hasn't have haven't having he hence her here hers herself him himself his how however i i'd i'll i'm i've
    if in instead into is isn't it its itself just least less many may me might more moreover most much must
    my myself near neither never nine no none nor not now of off often on once one ones only onto or other
    others otherwise our ours ourselves out over own per quite rather same seven several shall she should
    shouldn't since six so some still such ten than that the their theirs them themselves then there thereby
    therefore these they they're this those though three through throughout thus to too toward towards two
    under unless until up upon us versus very via was wasn't we we're we've well were weren't what whatever
    when where whereas whether which while who whom whose why will with within without won't would wouldn't
    yes yet you you're your yours yourself according concerning including regarding using
"""
FUNCTION_WORDS = _FUNCTION_WORDS.split()
"""Words that are used grammatically far more often than as the name of an entity."""

ABBREVIATIONS = """
    Capt Co Col Corp Dr Drs Eq Fig Figs Gen Gov Inc Jr Lt Ltd Mr Mrs Ms Mt No Prof Ref Rev Sen Sgt Sr St Vol
    al approx ca cf dr ed eds eg etc fig figs ie mr mrs pp prof resp sp spp st subsp var viz vol vs
"""
SENTENCE_STARTERS = """
    After All An As At But By For He Her His However If In It Its On Our She Some The Their There These They
    This Thus We When While With
"""
"""A period after an abbreviation or a single letter ends the sentence only before one of these words."""

_INFLECTION_RULES = [
    # (regex for the end of the stem, singular suffix, plural suffix)
    (r"\pL\w[^\Wsxz]", "", "s"),
    (r"\w\w(?:ss|x|z|ch|sh|o|us|as)|gas|bus|lens", "", "es"),
    (r"\w[^\Waeiou]", "y", "ies"),
    (r"\w\w[sx]", "is", "es"),
    (r"\w\w\w[cglp]|\w\we", "us", "i"),
    (r"\w\w\w[il]|\bser|\bov|sept|ectr", "um", "a"),
    (r"chondri|gangli|criteri|phenomen|\btax", "on", "a"),
    (r"\w\w\w", "a", "ae"),
    (r"\bind|cort|vert|\bap", "ex", "ices"),
    (r"matr|append|cerv|hel", "ix", "ices"),
    (r"lea|loa|thie|al|el|wol|hoo", "f", "ves"),
    (r"kni|wi|li", "fe", "ves"),
    (r"\b|\w\w[^\Wo]|wo", "man", "men"),
    (r"child", "", "ren"),
    (r"\b[ml]", "ouse", "ice"),
    (r"\bf", "oot", "eet"),
    (r"\bt", "ooth", "eeth"),
    (r"\bg", "oose", "eese"),
]
_NOT_PLURAL_PATTERN = r"(?:\b(?:news|means|goods|aids|lens|odds)|ics|us|is)$"


def generate_plurals(names: pl.DataFrame) -> pl.DataFrame:
    """Return one copy of each row of `names` per possible plural of its `key`.

    The rules overgenerate. That is harmless, because a form that is not a word matches no text.

    >>> "white mice" in generate_plurals(pl.DataFrame({"key": ["white mouse"]}))["key"]
    True
    """
    return pl.concat(
        _replace_suffix(names, stem, singular, plural) for stem, singular, plural in _INFLECTION_RULES
    )


def generate_singulars(names: pl.DataFrame) -> pl.DataFrame:
    """Invert `generate_plurals`, for vocabularies such as MeSH whose labels are plural."""
    names = names.filter(~pl.col("key").str.contains(_NOT_PLURAL_PATTERN))
    return pl.concat(
        _replace_suffix(names, stem, plural, singular) for stem, singular, plural in _INFLECTION_RULES
    )


def _replace_suffix(names: pl.DataFrame, stem_pattern: str, old: str, new: str) -> pl.DataFrame:
    """Return the rows whose `key` ends in `stem_pattern` and `old`, with `old` replaced by `new`."""
    key = pl.col("key")
    matches = names.filter(key.str.ends_with(old)).filter(key.str.contains(f"(?:{stem_pattern}){old}$"))
    return matches.with_columns(key.str.strip_suffix(old) + new)
