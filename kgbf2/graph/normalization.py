"""The normalizers that map variants of a name to one comparison key.

Each use tolerates different variants, so the functions are not interchangeable. Those whose results are
stored say so: changing one of them changes a stored format.
"""

import polars as pl

# KGCL has no escape sequences, so patches write quotes and backslashes as these homoglyphs.
_HOMOGLYPHS = {"_": " ", "′": "'", "‘": "'", "’": "'", "“": '"', "”": '"', "⧵": "\\"}
# `(` becomes `,` so that both forms of an apposition give the same tokens. Invisible characters are dropped.
_TOKEN_REPLACEMENTS = {"’": "'", "(": ",", "\u00ad": "", "\ufeff": ""}
# Only stems that are specific to British spelling: replacing every `our` would turn `four` into `for`.
_OUR_STEMS = """
    arb ard arm behavi cand clam col demean endeav fav ferv flav harb hon hum lab neighb od parl ranc rig rum
    sav savi splend succ tum val vap vig
""".split()  # noqa: SIM905
_DIGRAPH_STEMS = """
    aemi aesth aetiol amoeb caec caesar coeli faec foet gynaec haem homoeo oedem oesoph oestr paed palaeo
    pnoea rrhoea
""".split()  # noqa: SIM905
_AMERICAN_VARIANTS = {
    **{f"{stem}our": f"{stem}or" for stem in _OUR_STEMS},
    **{stem: stem.replace("ae", "e").replace("oe", "e") for stem in _DIGRAPH_STEMS},
    "isation": "ization",
}


def normalize_case(text: pl.Expr) -> pl.Expr:
    """Apply Unicode NFKC and convert to lowercase."""
    return text.str.normalize("NFKC").str.to_lowercase()


def normalize_feature_text(text: pl.Expr) -> pl.Expr:
    """Apply `normalize_case` and strip the plural `s` from each word.

    Saved models store the resulting words, so the result must not change.

    >>> pl.select(normalize_feature_text(pl.lit("Renal Cysts of the Pelvis"))).item()
    'renal cyst of the pelvis'
    """
    return normalize_case(text).str.replace_all(r"(\pL{2}[^\Wisu])s\b", "$1")


def normalize_duplicate_text(text: pl.Expr) -> pl.Expr:
    """Apply `normalize_feature_text` and convert British to American forms, to detect duplicate terms.

    >>> pl.select(normalize_duplicate_text(pl.lit("Paediatric Tumours"))).item()
    'pediatric tumor'
    >>> pl.select(normalize_duplicate_text(pl.lit("four-toed flour"))).item()
    'four-toed flour'
    """
    return normalize_feature_text(text).str.replace_many(_AMERICAN_VARIANTS)


def normalize_token(token: pl.Expr) -> pl.Expr:
    """Return the lowercase NFKC form of a corpus token. Stored corpora depend on the result."""
    lowercase = token.str.normalize("NFKC").str.replace_many(_TOKEN_REPLACEMENTS).str.to_lowercase()
    return lowercase.str.replace_all("i\u0307", "i", literal=True)  # The lowercase of Turkish İ has two dots.


def normalize_search_text(text: pl.Expr) -> pl.Expr:
    """Remove case and diacritics, and collapse whitespace and underscores, for interactive search.

    >>> pl.select(normalize_search_text(pl.lit("Café_au  lait"))).item()
    'cafe au lait'
    """
    without_diacritics = text.str.normalize("NFKD").str.replace_all(r"[\u{300}-\u{36f}]", "")
    return without_diacritics.str.to_lowercase().str.replace_all(r"[\s_]+", " ")


def normalize_term_text(text: pl.Expr) -> pl.Expr:
    """Remove the differences that editors introduce when they add a proposed term to an ontology.

    These are case, typographic quotes, whitespace, control characters and a final period.
    """
    lowercase = text.str.to_lowercase().str.replace_many(_HOMOGLYPHS)
    return lowercase.str.replace_all(r"[\s\p{Cc}]{2,}|[^\S ]|\p{Cc}", " ").str.strip_chars(" .")


def normalize_lookup_names(names: pl.Series) -> pl.Series:
    """Apply Unicode NFC, strip outer whitespace and convert to lowercase, for exact lookup by name."""
    return names.str.normalize("NFC").str.strip_chars().str.to_lowercase()


def normalize_provisional_label(label: str) -> str:
    """Return the form of `label` that is hashed into a provisional id. Stored ids depend on the result.

    >>> normalize_provisional_label("Bass_ Flute")
    'bass flute'
    """
    return " ".join(label.casefold().replace("_", " ").split())
