"""The lexicon: the names by which text can mention the graph's entities."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_token
from kgbf2.graph.schema import WORD_PREFIX
from kgbf2.text.english import FUNCTION_WORDS, generate_plurals, generate_singulars
from kgbf2.text.segmentation import UNSPACED_CHARACTER, split_unspaced
from kgbf2.text.tokenizer import SENTENCE_END, TokenVocabulary, tokenize_texts
from kgbf2.utils.caching import cached_property

MAX_ACRONYM_LENGTH = 5
EXACT, INEXACT, SINGULAR = range(3)
"""Match tiers, best first. A surface form links only to the entities of its best tier."""


@dataclass(frozen=True)
class Lexicon:
    """The labels and synonyms of a graph, and the ids that it merges into others."""

    names: pl.DataFrame
    """Sorted rows of `entity`, `name` and `tier`."""
    merged_ids: Mapping[str, str]

    @classmethod
    def from_graph(cls, graph: Graph) -> "Lexicon":
        """Collect the names of the entities of `graph` that are neither obsolete nor text-only.

        Text-only entities are excluded so that one corpus cannot change how another is linked.
        """
        is_linkable = ~pl.col("text_only") & ~pl.col("id").str.starts_with(WORD_PREFIX)
        sources = {
            name: replace(tables, entities=tables.entities.filter(is_linkable))
            for name, tables in graph.sources.items()
        }
        entities = Graph.from_sources(sources).entities.filter(~pl.col("obsolete")).rename({"id": "entity"})
        label = pl.coalesce("label", _derive_name_from_id(pl.col("entity")))
        labels = entities.select("entity", name=label, tier=EXACT)
        synonyms = (
            entities.select("entity", "synonyms")
            .explode("synonyms")
            .unnest("synonyms")
            .select("entity", name="text", tier=pl.when(scope="exact").then(EXACT).otherwise(INEXACT))
        )
        names = pl.concat([labels, synonyms]).drop_nulls().unique().sort("entity", "name", "tier")
        return cls(names, graph.merged_ids)

    @cached_property
    def digest(self) -> str:
        """A hash of the content. A corpus is linked again when it changes."""
        content = self.names.write_csv() + repr(sorted(self.merged_ids.items()))
        return hashlib.blake2b(content.encode(), digest_size=16).hexdigest()

    @cached_property
    def _name_variants(self) -> pl.DataFrame:
        """`names` and their variants, each with its normalized `key` and the `first_token` as written."""
        names = pl.concat([self.names, _reorder_inverted_names(self.names), _strip_qualifiers(self.names)])
        tokens, vocabulary = tokenize_texts(names["name"]), TokenVocabulary()
        token_ids = vocabulary.encode_tokens(tokens)
        indices = np.flatnonzero(token_ids != SENTENCE_END)
        words = (
            vocabulary.get_surface_forms()
            .to_frame("surface_form")
            .with_columns(key=normalize_token(pl.col("surface_form")))
            .with_columns(is_stop_word=is_stop_word(pl.col("key")))
        )
        keys = (
            words[token_ids[indices]]
            .with_columns(row=tokens.get_text_indices(indices))
            .group_by("row")
            .agg(
                "key",
                first_token=pl.col("surface_form").first(),
                only_stop_words=pl.col("is_stop_word").all(),
                token_count=pl.len(),
            )
            .with_columns(pl.col("key").list.join(" "))
        )
        keys = keys.with_columns(split_unspaced(keys["key"]))
        return keys.hstack(names.drop("name")[keys["row"]])

    def build_senses(self, *, cased: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the case-insensitive names and the case-sensitive acronyms, both with their inflections.

        Each table has the columns `entity`, `tier`, `key` and `lemma`. No name counts as an acronym if the
        corpus is not `cased`, or if most names are in uppercase.
        """
        names, token = self._name_variants, pl.col("first_token")
        cased = cased and not _is_mostly_uppercase(self.names["name"])
        has_acronym_shape = token.str.contains(r".\p{Lu}") & (token.str.len_chars() <= MAX_ACRONYM_LENGTH)
        is_symbol = token.str.contains(r"^\p{Lu}\p{Ll}$")
        is_acronym = (pl.col("token_count") == 1) & (has_acronym_shape | is_symbol) & cased

        is_short_function_word = pl.col("key").is_in(FUNCTION_WORDS) & (token.str.len_chars() < 3)
        acronyms = names.filter(is_acronym, ~is_short_function_word)
        acronyms = acronyms.select("entity", "tier", key=token, lemma=token)
        plural_acronyms = acronyms.filter(pl.col("key").str.contains(r"\p{Lu}{3}$"))
        plural_acronyms = plural_acronyms.with_columns(pl.col("key") + "s")

        lemmas = names.filter(~is_acronym, ~pl.col("only_stop_words"))
        lemmas = lemmas.select("entity", "tier", "key", lemma="key")
        singulars = generate_singulars(lemmas).with_columns(tier=SINGULAR)
        inflections = pl.concat([generate_plurals(lemmas), singulars]).filter(~is_stop_word(pl.col("key")))
        return pl.concat([lemmas, inflections]), pl.concat([acronyms, plural_acronyms])


def is_stop_word(word: pl.Expr) -> pl.Expr:
    """Return whether a normalized `word` is a function word, has one or two letters, or has no letter."""
    return word.is_in(FUNCTION_WORDS) | word.str.contains(r"^(?:[\p{Ll}\p{Lu}]{1,2}|\PL*)$")


def resolve_senses(senses: pl.DataFrame) -> pl.DataFrame:
    """Return, for each `key` of `senses`, the `entities` of its best tier and the `node` that it links to.

    The node is the entity if there is only one, and otherwise a `word:` node for the ambiguous name.
    """
    entities, lemmas = pl.col("entities"), pl.col("lemmas")
    word = pl.when(lemmas.list.len() == 1).then(lemmas.list.first()).otherwise("key")
    word_node = WORD_PREFIX + word.str.replace_all(f" (,|{UNSPACED_CHARACTER})", "$1")
    node = pl.when(entities.list.len() == 1).then(entities.list.first()).otherwise(word_node)
    return (
        senses.filter(pl.col("tier") == pl.col("tier").min().over("key"))
        .group_by("key")
        .agg(entities=pl.col("entity").unique(), lemmas=pl.col("lemma").unique())
        .select("key", entities, node=node)
    )


def _derive_name_from_id(entity_id: pl.Expr) -> pl.Expr:
    """Map `ex:GoldenRetriever` to `Golden Retriever`, and opaque ids (`HP:0000118`, `/m/0dgw9r`) to null."""
    local_id = entity_id.str.replace(r"^(?:\w+://.*[/#]|[\w.-]+:)", "")
    is_readable = local_id.str.contains(r"^_*(?:\pL{2}|\p{Lo})") & ~local_id.str.contains(r"\d{5}")
    return pl.when(is_readable).then(local_id.str.replace_all(r"(\p{Ll}{2})(\p{Lu}\p{Ll})", "$1 $2"))


def _reorder_inverted_names(names: pl.DataFrame) -> pl.DataFrame:
    """Return variants such as `Chronic Kidney Failure` for the thesaurus form `Kidney Failure, Chronic`."""
    name = pl.col("name")
    inverted = names.filter(name.str.contains(", ", literal=True))
    return inverted.with_columns(name.str.split(", ").list.reverse().list.join(" "))


def _strip_qualifiers(names: pl.DataFrame) -> pl.DataFrame:
    """Return inexact variants such as `Asthma` for `Asthma (disorder)`."""
    name, qualifier_pattern = pl.col("name"), r" \([\pL /]{4,}\)$"
    qualified = names.filter(name.str.contains(qualifier_pattern))
    return qualified.with_columns(name.str.replace(qualifier_pattern, ""), tier=INEXACT)


def _is_mostly_uppercase(names: pl.Series) -> bool:
    """Return whether most of the `names` that are too long to be acronyms have no lowercase letter."""
    long_names = names.filter(names.str.contains(rf"\pL{{{MAX_ACRONYM_LENGTH + 1}}}"))
    return 2 * long_names.str.contains(r"\p{Ll}").sum() < len(long_names)
