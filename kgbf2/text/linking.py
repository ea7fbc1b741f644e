"""Entity linking by greedy left-to-right longest match against the lexicon.

A linked sequence has one item per mention (a node index), per other word (`UNLINKED`) and per sentence end
(`BOUNDARY`).

Names are matched as sequences of words. In a script without spaces, each character of a token counts as a
word here, so a name matches however the text was segmented, provided that it spans whole tokens.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from kgbf2.graph.normalization import normalize_token
from kgbf2.graph.schema import WORD_PREFIX
from kgbf2.text.corpus import Corpus, CorpusPart
from kgbf2.text.english import FUNCTION_WORDS
from kgbf2.text.kernel import Array, Kernel
from kgbf2.text.lexicon import Lexicon, is_stop_word, resolve_senses
from kgbf2.text.segmentation import add_korean_particles, split_unspaced
from kgbf2.text.tokenizer import OPEN_PARENTHESIS, PUNCTUATION, SENTENCE_END

UNLINKED = -1
BOUNDARY = -2
_UPPERCASE, _UPPERCASE_FUNCTION_WORD, _SHORT_FORM = 1, 2, 4
"""Bit flags of a surface form."""


class Trie(NamedTuple):
    """Multi-word names in flat arrays. States are numbered breadth-first, so siblings are sorted by word."""

    roots: Array
    """[word]: the state reached by the word at the start of a name, or 0."""
    child_offsets: Array
    """[state + 1]: the children of state s are `range(child_offsets[s], child_offsets[s + 1])`."""
    words: Array
    """[state]: the word on the edge into the state."""
    nodes: Array
    """[state]: the node of the name that ends at the state, or `UNLINKED`."""


def build_trie(keys: pl.Series, nodes: Array, words: pl.Series) -> Trie:
    """Build the trie that maps the space-separated `keys` to `nodes`. A word is its index in `words`."""
    phrases = keys.str.split(" ")
    lengths = np.array(phrases.list.len(), np.int64)
    word_ids = np.array(phrases.explode().drop_nulls().replace_strict(words, np.arange(len(words))), np.int64)
    cursors, ends = np.cumsum(lengths) - lengths, np.cumsum(lengths)
    states, state_count = np.zeros(len(keys), np.int64), 1
    edges, state_nodes = [np.array([-1])], np.full(len(word_ids) + 1, UNLINKED, np.int32)
    while len(cursors):  # One level per iteration. An edge is encoded as parent * len(words) + word.
        level_edges, inverse = np.unique(states * len(words) + word_ids[cursors], return_inverse=True)
        edges.append(level_edges)
        states, state_count, cursors = inverse + state_count, state_count + len(level_edges), cursors + 1
        active = cursors < ends
        state_nodes[states[~active]] = nodes[~active]
        states, cursors, ends, nodes = states[active], cursors[active], ends[active], nodes[active]
    parents, state_words = np.divmod(np.concatenate(edges), len(words))
    roots = np.zeros(len(words), np.int32)
    roots[state_words[parents == 0]] = np.flatnonzero(parents == 0)
    child_offsets = np.searchsorted(parents, np.arange(state_count + 1))
    return Trie(roots, child_offsets.astype(np.int32), state_words.astype(np.int32), state_nodes)


class Linker:
    """Finds the mentions in `corpus` of the names in `lexicon`."""

    nodes: pl.Series
    """The ids of all nodes that can be mentioned. A linked sequence holds indices into this series."""
    senses: pl.DataFrame
    """The candidate `entities` of the `node` of each ambiguous name."""

    def __init__(self, corpus: Corpus, lexicon: Lexicon) -> None:
        self._corpus = corpus
        surface_form, key = pl.col("surface_form"), pl.col("key")
        tokens = corpus.read_surface_forms().to_frame("surface_form")
        tokens = tokens.with_columns(key=normalize_token(surface_form))
        names, acronyms = lexicon.build_senses(cased=tokens["surface_form"].str.contains(r"\p{Lu}").any())
        match_keys = _build_match_keys(tokens, names)
        token_words = match_keys.str.split(" ")
        words = token_words.explode().unique(maintain_order=True) if len(lexicon.names) else match_keys[:1]
        names = resolve_senses(_filter_by_words(add_korean_particles(names, words), words))
        acronyms = add_korean_particles(acronyms, tokens["surface_form"])
        acronyms = resolve_senses(acronyms.join(tokens, left_on="key", right_on="surface_form", how="semi"))
        annotations = corpus.read_mentions().with_columns(pl.col("entity").replace(lexicon.merged_ids))

        all_words = corpus.metadata.all_words
        word_node = pl.when(~is_stop_word(key)).then(WORD_PREFIX + key)
        # The node of each token when it is not part of a longer name.
        unigrams = tokens.select(
            acronym=_map_to_nodes(surface_form, acronyms),
            name=_map_to_nodes(pl.lit(match_keys), names),
            word=word_node if all_words or lexicon.names.is_empty() else pl.lit(None, pl.String),
        ).with_columns(node=pl.coalesce("acronym", "name", "word"))

        self.senses = pl.concat([names, acronyms]).filter(pl.col("entities").list.len() > 1).drop("key")
        # Nodes follow the vocabulary order, so that frequent nodes are mostly adjacent in memory.
        other_nodes = pl.concat([names["node"], annotations["entity"]]).sort()
        node_ids = [unigrams["node"], *([unigrams["word"]] if all_words else []), other_nodes]
        self.nodes = pl.concat(node_ids).drop_nulls().unique(maintain_order=True).alias("node")
        self._word_ids = _find_indices(token_words.explode(), words, SENTENCE_END)
        self._word_offsets = np.append(0, token_words.list.len().cum_sum()).astype(np.int32)
        self._unigram_nodes = self._encode_nodes(unigrams["node"])
        self._annotated_unigram_nodes = (
            self._encode_nodes(unigrams["word"]) if all_words else np.full_like(self._unigram_nodes, UNLINKED)
        )
        self._token_flags = _compute_token_flags(tokens)
        self._initials = np.array(tokens["key"].str.head(1).hash())
        self._annotations = annotations.with_columns(node=self._encode_nodes(annotations["entity"]))
        phrases = names.filter(key.str.contains(" ", literal=True))
        self._trie = build_trie(phrases["key"], self._encode_nodes(phrases["node"]), words)

    def link_part(self, part: CorpusPart) -> tuple[Array, Array]:
        """Return the linked sequence of `part`, and the index of the first token of each of its items."""
        tokens, trie, unigram_nodes = self._corpus.read_tokens(part), self._trie, self._unigram_nodes
        if part.annotated:
            trie = trie._replace(roots=np.zeros_like(trie.roots))
            unigram_nodes = self._annotated_unigram_nodes
        annotations = self._annotations.filter(part=part.number)
        # Each array ends in a sentinel.
        spans = [np.append(annotations[column], len(tokens)) for column in ("first", "after", "node")]
        sentence_spans = self._corpus.read_sentence_spans()[slice(*part.sentences)]
        sentence_documents = np.append(sentence_spans[:, 0], 0).astype(np.int64)
        short_forms = np.full((len(unigram_nodes), 2), UNLINKED, np.int32)
        token_tables = (self._word_offsets, unigram_nodes, self._token_flags, self._initials, short_forms)
        items, item_starts = (np.empty(len(tokens) + len(annotations), np.int32) for _ in range(2))
        count = _link_tokens(
            tokens, sentence_documents, self._word_ids, *token_tables, *trie, *spans, items, item_starts
        )
        return items[:count], item_starts[:count]

    def _encode_nodes(self, node_ids: pl.Series) -> Array:
        return _find_indices(node_ids, self.nodes, UNLINKED)


def _build_match_keys(tokens: pl.DataFrame, names: pl.DataFrame) -> pl.Series:
    """Return the `key` of each of `tokens` in the form that it has in the `key` of `names`.

    In Turkish, the lowercase of I is ı, so `IŞIK`, `Işık` and `ışık` have three keys and are one word.
    """
    key = pl.col("key")
    turkish_words = names.filter(key.str.contains("ı", literal=True)).select(key.str.split(" ").explode())
    if len(turkish_words):
        dotted_key = key.str.replace_all("ı", "i", literal=True)
        aliases = turkish_words.sort("key").select(key=dotted_key, node=key).unique("key", keep="first")
        is_ambiguous = pl.col("surface_form").str.contains("I|^ı") & ~key.is_in(
            turkish_words["key"].implode()
        )
        tokens = tokens.with_columns(
            key=pl.coalesce(pl.when(is_ambiguous).then(_map_to_nodes(dotted_key, aliases)), key)
        )
    return split_unspaced(tokens["key"])


def _find_indices(values: pl.Series, vocabulary: pl.Series, default: int) -> Array:
    return np.array(values.replace_strict(vocabulary, np.arange(len(vocabulary)), default=default), np.int32)


def _map_to_nodes(key: pl.Expr, names: pl.DataFrame) -> pl.Expr:
    return key.replace_strict(names["key"], names["node"], default=None, return_dtype=pl.String)


def _filter_by_words(names: pl.DataFrame, words: pl.Series) -> pl.DataFrame:
    """Return the rows of `names` whose `key` consists only of `words`."""
    is_known = pl.element().is_in(words.implode())
    return names.filter(pl.col("key").str.split(" ").list.eval(is_known).list.all())


def _compute_token_flags(tokens: pl.DataFrame) -> Array:
    surface_form = pl.col("surface_form")
    is_uppercase = surface_form.str.contains(r"^\p{Lu}{2,}$")
    is_function_word = is_uppercase & pl.col("key").is_in(FUNCTION_WORDS)
    is_short_form = surface_form.str.contains(r"^(?:\p{Lu}\w{1,2}|\w{1,4}\p{Lu}\w{0,3})$")
    flags = (
        is_uppercase * _UPPERCASE + is_function_word * _UPPERCASE_FUNCTION_WORD + is_short_form * _SHORT_FORM
    )
    return np.array(tokens.select(flags).to_series(), np.uint8)


@Kernel
def _link_tokens(
    tokens: Array,
    sentence_documents: Array,
    word_ids: Array,
    word_offsets: Array,
    unigram_nodes: Array,
    flags: Array,
    initials: Array,
    short_forms: Array,
    roots: Array,
    child_offsets: Array,
    state_words: Array,
    state_nodes: Array,
    annotation_starts: Array,
    annotation_ends: Array,
    annotation_nodes: Array,
    items: Array,
    item_starts: Array,
) -> int:
    """Write the linked sequence of `tokens` to `items` and `item_starts`, and return its length.

    The arrays from `word_offsets` to `short_forms` are indexed by token id. The words of token t are
    `word_ids[word_offsets[t]:word_offsets[t + 1]]`. A row of `short_forms` holds the document that last
    defined the token as a short form, and the node that it abbreviates there.
    """
    count = annotation = mention_end = sentence = 0
    for index in range(len(tokens)):
        while annotation_starts[annotation] == index:
            items[count], item_starts[count] = annotation_nodes[annotation], index
            mention_end = max(mention_end, annotation_ends[annotation])
            count, annotation = count + 1, annotation + 1
        token = tokens[index]
        if token == SENTENCE_END:
            node, sentence = BOUNDARY, sentence + 1
        elif token <= PUNCTUATION or index < mention_end:
            continue
        else:
            node = unigram_nodes[token]
            # "ALL" is an acronym for leukemia, except next to another uppercase word.
            if (
                flags[token] & _UPPERCASE_FUNCTION_WORD
                and (flags[tokens[index - 1]] | flags[tokens[index + 1]]) & _UPPERCASE
            ):
                node = UNLINKED
            if flags[token] & _SHORT_FORM and short_forms[token, 0] == sentence_documents[sentence]:
                node = short_forms[token, 1]
            word_index, cursor = word_offsets[token], index
            state = roots[word_ids[word_index]]
            while state:  # No name contains SENTENCE_END, so the walk stops within the sentence.
                word_index += 1
                if word_index == word_offsets[tokens[cursor] + 1]:  # A name can end only with a token.
                    if cursor > index and state_nodes[state] != UNLINKED:
                        node, mention_end = state_nodes[state], cursor + 1
                    cursor += 1
                    word_index = word_offsets[tokens[cursor]]
                word = word_ids[word_index]
                low, children_end = child_offsets[state], child_offsets[state + 1]
                high = children_end
                while low < high:  # Binary search for `word` among the children of `state`.
                    middle = (low + high) >> 1
                    if state_words[middle] < word:
                        low = middle + 1
                    else:
                        high = middle
                state = low if low < children_end and state_words[low] == word else 0
            # After "nitric oxide (NO)", "NO" links to nitric oxide until the end of the document.
            cursor = max(mention_end, index + 1)
            if tokens[cursor] == OPEN_PARENTHESIS and node != UNLINKED and tokens[cursor + 2] <= PUNCTUATION:
                short_form = tokens[cursor + 1]
                if initials[short_form] == initials[token]:
                    short_forms[short_form, 0] = sentence_documents[sentence]
                    short_forms[short_form, 1] = node
        items[count], item_starts[count] = node, index
        count += 1
    return count
