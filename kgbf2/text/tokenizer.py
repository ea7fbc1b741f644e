"""Word and sentence tokenization, and token ids. Corpora and entity names share this tokenizer."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from kgbf2.text.english import ABBREVIATIONS, SENTENCE_STARTERS
from kgbf2.text.kernel import Array, Kernel
from kgbf2.text.segmentation import find_word_starts

SENTENCE_END, OPEN_PARENTHESIS, PUNCTUATION = range(3)
"""The special tokens. The key and the id of every word are greater than `PUNCTUATION`."""
MAX_SENTENCE_WORDS = 250
"""Text without punctuation is split after this many words, so that example sentences stay readable."""

# Byte classes. CONTINUATION is a non-initial UTF-8 byte or an accent. JOINER is a hyphen or an underscore.
# In a script without spaces, the first letter of a word is IDEOGRAPH and the others are CONTINUATION.
LETTER, DIGIT, CONTINUATION, IDEOGRAPH, SPACE, JOINER, APOSTROPHE, PERIOD, COMMA, SYMBOL, BREAK = range(11)
_PUNCTUATION_CLASSES = {
    "'’": APOSTROPHE,
    ".!?": PERIOD,
    ",": COMMA,
    "-_‐‑–": JOINER,
    "\n\u2029。！？।॥؟۔።։": BREAK,
}
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA"),
    *("THAI", "LAO", "KHMER", "MYANMAR"),
)
_SUPERSCRIPT_CODE_POINTS = [ord(digit) for digit in "⁰¹²³⁴⁵⁶⁷⁸⁹"]
# Superscript digits after a word or punctuation, as in "asthma¹²" but not in "m²", "10⁶" or "¹⁴C".
_SUPERSCRIPT_CITATION = re.compile(
    r"[⁰¹²³⁴-⁹](?:(?<=[^\W\d⁰¹²³⁴-⁹]{3}.)|(?<=[.,;:!?”].))(?:[-–⁻,˒]?[⁰¹²³⁴-⁹])*"
)
_MAX_CITATION_BYTES = 30
_OPEN_BRACKET_BYTE, _CLOSE_BRACKET_BYTE = b"[]"
_NEWLINE_BYTE, _APOSTROPHE_BYTE, _PARENTHESIS_BYTE, _PERIOD_BYTE, _LOWERCASE_S_BYTE = b"\n'(.s"
_LOWERCASE_BIT = 32
# A word's key is a polynomial hash modulo the prime 2⁴⁰ × base − 1. Multiply-with-carry computes it without
# overflow, which Python and compiled code would handle differently.
_HASH_BASE = 7_654_680
_EMPTY_SLOT = -1


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts, which are concatenated in `utf8` with a newline after each."""

    utf8: bytes
    keys: Array
    """[token]: a special token, or a 63-bit hash of the word's surface form."""
    starts: Array
    ends: Array
    """[token]: byte offsets in `utf8`. A `SENTENCE_END` spans its whole sentence."""
    text_starts: Array
    """[text]: byte offsets in `utf8`."""
    continuation_offsets: Array
    """The offsets of the bytes that do not start a character."""

    def get_surface_forms(self, indices: Array) -> pl.Series:
        """Return the text of the tokens at `indices`."""
        spans = zip(self.starts[indices].tolist(), self.ends[indices].tolist(), strict=True)
        return pl.Series([self.utf8[start:end] for start, end in spans], dtype=pl.Binary).cast(pl.String)

    def get_text_indices(self, indices: Array) -> Array:
        """Return the index of the text that contains each of the tokens at `indices`."""
        return np.searchsorted(self.text_starts, self.starts[indices], "right") - 1

    def get_character_spans(self, indices: Array) -> tuple[Array, Array, Array]:
        """Return the text index, and the character start and end in that text, of the tokens at `indices`."""
        text_indices = self.get_text_indices(indices)
        origins = self._to_character_offsets(self.text_starts)[text_indices]
        starts = self._to_character_offsets(self.starts[indices])
        ends = self._to_character_offsets(self.ends[indices])
        return text_indices, starts - origins, ends - origins

    def find_token_ranges(self, text_indices: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Return, for each character span, the half-open token range of the words that it overlaps."""
        origins = self._to_character_offsets(self.text_starts)[text_indices]
        words = np.flatnonzero(self.keys > PUNCTUATION)
        start_words = np.searchsorted(self._to_character_offsets(self.ends[words]), origins + starts, "right")
        end_words = np.searchsorted(self._to_character_offsets(self.starts[words]), origins + ends)
        return np.append(words, len(self.keys))[start_words], np.append(0, words + 1)[end_words]

    def _to_character_offsets(self, byte_offsets: Array) -> Array:
        offsets: Array = byte_offsets - np.searchsorted(self.continuation_offsets, byte_offsets)
        return offsets


class TokenVocabulary:
    """Assigns ids to token keys in order of first occurrence. A special token is its own id."""

    def __init__(self) -> None:
        self._surface_forms = [pl.Series([".", "(", ","])]
        self._keys = np.array([SENTENCE_END, OPEN_PARENTHESIS, PUNCTUATION], np.int64)
        self._resize_table(1 << 12)

    def encode_tokens(self, tokens: Tokens) -> Array:
        """Return the id of each token, adding unseen words to the vocabulary."""
        ids, offset = np.empty(len(tokens.keys), np.uint32), 0
        while True:
            first_indices = np.empty(self._capacity, np.int64)
            encoded_count, new_count = _assign_ids(
                tokens.keys[offset:],
                self._table,
                len(self._keys),
                self._capacity,
                ids[offset:],
                first_indices,
            )
            new_indices = first_indices[:new_count] + offset
            self._surface_forms.append(tokens.get_surface_forms(new_indices))
            self._keys = np.append(self._keys, tokens.keys[new_indices])
            offset += encoded_count
            if offset == len(ids):
                return ids
            self._resize_table(4 * self._capacity)

    def get_surface_forms(self) -> pl.Series:
        """Return the surface form of each id, as a series named `spelling`."""
        return pl.concat(self._surface_forms, rechunk=True).alias("spelling")

    def _resize_table(self, capacity: int) -> None:
        self._capacity = capacity
        # An open-addressing hash table of interleaved keys and ids, at most half full.
        self._table = np.full(4 * capacity, _EMPTY_SLOT, np.int64)
        size = len(self._keys)
        _assign_ids(self._keys, self._table, 0, capacity, np.empty(size, np.uint32), np.empty(size, np.int64))


def tokenize_texts(texts: pl.Series) -> Tokens:
    """Split each of `texts` into words, punctuation and sentence ends.

    >>> tokens = tokenize_texts(pl.Series(["Dr. Crohn's non-stop 2.5 kg, he said. Go!"]))
    >>> tokens.get_surface_forms(np.flatnonzero(tokens.keys > PUNCTUATION)).to_list()
    ['Dr', 'Crohn', 'non', 'stop', '2.5', 'kg', 'he', 'said', 'Go']
    >>> tokens.get_surface_forms(np.flatnonzero(tokens.keys == SENTENCE_END)).to_list()
    ["Dr. Crohn's non-stop 2.5 kg, he said.", 'Go!']
    """
    return _tokenize_texts(texts, _hash_words(ABBREVIATIONS), _hash_words(SENTENCE_STARTERS))


@cache
def _hash_words(words: str) -> Array:
    keys = _tokenize_texts(pl.Series([words]), np.empty(0, np.int64), np.empty(0, np.int64)).keys
    return keys[keys > PUNCTUATION]


def _tokenize_texts(texts: pl.Series, abbreviation_keys: Array, starter_keys: Array) -> Tokens:
    utf8: bytes = pl.concat([texts, pl.Series([""])]).str.join("\n").cast(pl.Binary)[0]
    text = np.frombuffer(utf8, np.uint8)
    text_sizes = texts.str.len_bytes().to_numpy().astype(np.int64) + 1

    non_ascii = np.flatnonzero(text >= 0x80)
    is_lead_byte = text[non_ascii] >= 0xC0
    lead_offsets = non_ascii[is_lead_byte]
    code_points = np.frombuffer(text[non_ascii].tobytes().decode().encode("utf-32-le"), np.uint32)
    unique_code_points, inverse = np.unique(code_points, return_inverse=True)
    unique_classes = [_classify_character(chr(code_point)) for code_point in unique_code_points.tolist()]
    classes = np.empty_like(text)
    _classify_bytes(text, _BYTE_CLASSES, classes)
    classes[lead_offsets] = np.array(unique_classes, np.uint8)[inverse]
    if IDEOGRAPH in unique_classes:
        _mark_unspaced_words(classes, lead_offsets, code_points)
    _mask_superscript_citations(utf8, classes, lead_offsets[np.isin(code_points, _SUPERSCRIPT_CODE_POINTS)])

    # Sized for the maximum token count. Pages that are never written use no memory.
    keys, starts, ends = (np.empty(2 * len(text), dtype) for dtype in (np.int64, np.uint32, np.uint32))
    count = _scan_tokens(text, classes, abbreviation_keys, starter_keys, keys, starts, ends)
    text_starts = np.cumsum(text_sizes) - text_sizes
    return Tokens(utf8, keys[:count], starts[:count], ends[:count], text_starts, non_ascii[~is_lead_byte])


def _mark_unspaced_words(classes: Array, offsets: Array, code_points: Array) -> None:
    """Change to `CONTINUATION` the class of each `IDEOGRAPH` that does not start a word.

    `offsets` and `code_points` [character] describe the non-ASCII characters of the text.
    """
    indices = np.flatnonzero((classes[offsets] == IDEOGRAPH) | (classes[offsets] == CONTINUATION))
    offsets, code_points = offsets[indices], code_points[indices]
    sizes = 2 + (code_points >= 0x800) + (code_points >= 0x10000)
    is_run_start = np.append(True, offsets[1:] != (offsets + sizes)[:-1])
    classes[offsets[~find_word_starts(code_points, is_run_start)]] = CONTINUATION


def _mask_superscript_citations(utf8: bytes, classes: Array, offsets: Array) -> None:
    """Change to `JOINER` the class of each citation mark that starts at one of the byte `offsets`."""
    for offset in offsets.tolist():
        before = utf8[max(offset - _MAX_CITATION_BYTES, 0) : offset].decode(errors="ignore")
        after = utf8[offset : offset + _MAX_CITATION_BYTES].decode(errors="ignore")
        if match := _SUPERSCRIPT_CITATION.match(before + after, len(before)):
            classes[offset : offset + len(match[0].encode())] = JOINER


@cache
def _classify_character(character: str) -> int:
    for characters, byte_class in _PUNCTUATION_CLASSES.items():
        if character in characters:
            return byte_class
    category = unicodedata.category(character)
    if character.isspace() or character == "\u200b":
        return SPACE
    if category[0] == "M" or category == "Cf":
        return CONTINUATION
    if category[0] == "L":
        return IDEOGRAPH if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) else LETTER
    return DIGIT if category[0] == "N" else SYMBOL


_BYTE_CLASSES = np.array(
    [_classify_character(chr(byte)) if byte < 0x80 else CONTINUATION for byte in range(256)], np.uint8
)


@Kernel
def _classify_bytes(text: Array, byte_classes: Array, classes: Array) -> None:
    for offset in range(len(text)):
        classes[offset] = byte_classes[text[offset]]


@Kernel
def _scan_tokens(
    text: Array,
    classes: Array,
    abbreviation_keys: Array,
    starter_keys: Array,
    keys: Array,
    starts: Array,
    ends: Array,
) -> int:
    """Write the tokens of the bytes `text` to `keys`, `starts` and `ends`, and return the token count."""
    count = word_count = sentence_start = offset = 0
    after_punctuation = after_period = after_abbreviation = False
    sentence_end = 0  # The first space after a period, where the sentence may end. 0 if there is none.
    while offset < len(text):
        byte_class, start, key, end = classes[offset], offset, 0, 0
        offset += 1
        if byte_class == SPACE:
            if after_period and not sentence_end:
                sentence_end = start
            continue
        if byte_class == BREAK:
            while offset < len(text) and classes[offset] == CONTINUATION:
                offset += 1
            sentence_end = sentence_end or (start if text[start] == _NEWLINE_BYTE else offset)
        elif byte_class == CONTINUATION or byte_class > IDEOGRAPH:
            if text[start] == _OPEN_BRACKET_BYTE:
                # Skip a citation mark: numbers such as "[3, 5]", or any short text directly after a period.
                is_attached = after_period and not sentence_end
                for cursor in range(offset, min(offset + _MAX_CITATION_BYTES, len(text) - 1)):
                    next_class = classes[cursor]
                    if text[cursor] == _CLOSE_BRACKET_BYTE:
                        # "calix[4]arene" and "[14]C" have no citation mark.
                        if is_attached or classes[cursor + 1] > DIGIT:
                            offset, byte_class = cursor + 1, JOINER
                        if is_attached and classes[cursor + 1] == LETTER:
                            sentence_end = offset
                        break
                    is_note = next_class == LETTER and (
                        is_attached or text[offset + 1] == _CLOSE_BRACKET_BYTE
                    )
                    if not (is_note or next_class in (DIGIT, CONTINUATION, SPACE, JOINER, COMMA)):
                        break
            if byte_class == PERIOD and word_count and not after_period:
                after_period = True
                is_initial = ends[count - 1] - starts[count - 1] == 1 and classes[starts[count - 1]] == LETTER
                after_abbreviation = is_initial and text[start] == _PERIOD_BYTE
                for abbreviation_key in abbreviation_keys:
                    after_abbreviation |= abbreviation_key == keys[count - 1]
            after_punctuation |= byte_class in (COMMA, SYMBOL)
            continue
        else:  # Scan and hash one word.
            key, offset = _HASH_BASE, start
            while not end:
                key = (key & 0xFFFFFFFFFF) * _HASH_BASE + (key >> 40) + text[offset]
                offset += 1
                next_class = classes[offset]
                if byte_class == IDEOGRAPH:
                    end = 0 if next_class == CONTINUATION else offset
                elif next_class <= CONTINUATION:
                    continue
                elif next_class == APOSTROPHE:
                    suffix = offset + (1 if text[offset] == _APOSTROPHE_BYTE else 3)
                    if classes[suffix] != LETTER:
                        end = offset
                    elif (
                        text[suffix] | _LOWERCASE_BIT == _LOWERCASE_S_BYTE
                        and classes[suffix + 1] > CONTINUATION
                    ):
                        end, offset = offset, suffix + 1  # Drop the possessive 's.
                elif not (
                    next_class in (PERIOD, COMMA) and classes[offset - 1] == DIGIT == classes[offset + 1]
                ):
                    end = offset
            if sentence_end and after_abbreviation:
                for starter_key in starter_keys:
                    after_abbreviation &= starter_key != key
                sentence_end = 0 if after_abbreviation else sentence_end
            if word_count == MAX_SENTENCE_WORDS and not sentence_end:
                sentence_end = start

        # Emit the special token that precedes the word or the break, and then the word.
        if sentence_end and word_count:
            while classes[sentence_start] == SPACE or classes[sentence_start] == CONTINUATION:
                sentence_start += 1
            keys[count], starts[count], ends[count] = SENTENCE_END, sentence_start, sentence_end
            count, word_count, sentence_start = count + 1, 0, sentence_end
        elif after_punctuation and word_count:
            keys[count] = OPEN_PARENTHESIS if text[start - 1] == _PARENTHESIS_BYTE else PUNCTUATION
            starts[count], ends[count] = start, start
            count += 1
        if byte_class == BREAK:
            sentence_start = offset
        else:
            keys[count], starts[count], ends[count] = key, start, end
            count, word_count = count + 1, word_count + 1
        sentence_end, after_punctuation, after_period = 0, False, False
    return count


@Kernel
def _assign_ids(
    keys: Array, table: Array, size: int, capacity: int, ids: Array, first_indices: Array
) -> tuple[int, int]:
    """Write the id of each key to `ids`, stopping when `table`, which has `size` keys, reaches `capacity`.

    `first_indices` receives the index of each new key. Returns the counts of encoded keys and of new keys.
    """
    mask, new_count = len(table) - 2, 0
    for index in range(len(keys)):
        key = keys[index]
        slot = (key ^ (key >> 29)) & mask
        while table[slot] != key:
            if table[slot] != _EMPTY_SLOT:
                slot = (slot + 2) & mask
            elif size + new_count == capacity:
                return index, new_count
            else:
                table[slot], table[slot + 1], first_indices[new_count] = key, size + new_count, index
                new_count += 1
        ids[index] = table[slot + 1]
    return len(keys), new_count
