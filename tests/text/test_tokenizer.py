import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kgbf2.text.tokenizer import (
    MAX_SENTENCE_WORDS,
    PUNCTUATION,
    SENTENCE_END,
    TokenVocabulary,
    tokenize_texts,
)

pytestmark = pytest.mark.usefixtures("kernel_mode")


def extract_token_texts(texts, select_tokens):
    """Return the tokens that `select_tokens` accepts, sliced from `texts` by their character spans."""
    tokens = tokenize_texts(pl.Series(texts, dtype=pl.String))
    spans = zip(*tokens.get_character_spans(np.flatnonzero(select_tokens(tokens.keys))), strict=True)
    return [texts[text][start:end] for text, start, end in spans]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dogs bark.", "Cats purr!", "Do fish?"],
        ["the dog barks.", "p53 binds dna."],
        ["Dr. Li grew E. coli (Fig. 2) at 3.5 °C, as Kim et al. did.", "It died."],
        ["They lacked vitamin D.", "The rest did not."],
        ["“Go.”", "Él se fue a example.org."],
        ["It hurt.[3][4]", "It healed.[citation needed]", "It scarred.¹²", "It faded."],
        ["狗追猫。", "猫跑了！"],
        ["कुत्ता भौंकता है।", "बिल्ली सोती है।"],
    ],
)
def test_sentence_splitting(sentences):
    assert extract_token_texts([" ".join(sentences)], lambda keys: keys == SENTENCE_END) == sentences


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Crohn’s non-stop snake_case don’t", ["Crohn", "non", "stop", "snake", "case", "don’t"]),
        ("'quoted' 1,25 a,b 3.5.", ["quoted", "1,25", "a", "b", "3.5"]),
        ("cafe\u0301 собака\u00a0🐕 كلب", ["cafe\u0301", "собака", "كلب"]),
        ("DNA修复𠮷糖尿病", ["DNA", "修复", "𠮷", "糖尿病"]),
        (
            "heart[1, 2] failure¹² in m² calix[4]arene",
            ["heart", "failure", "in", "m²", "calix", "4", "arene"],
        ),
        ("... !", []),
    ],
)
def test_word_splitting(text, words):
    assert extract_token_texts(["é", text], lambda keys: keys > PUNCTUATION) == ["é", *words]


def test_unpunctuated_text_is_split_at_max_sentence_words():
    sentences = extract_token_texts(
        ["word " * (2 * MAX_SENTENCE_WORDS + 1)], lambda keys: keys == SENTENCE_END
    )
    assert [len(sentence.split()) for sentence in sentences] == [MAX_SENTENCE_WORDS, MAX_SENTENCE_WORDS, 1]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.text(st.sampled_from("aAs1 .,'’(\n。狗é\u0301\x00") | st.characters(codec="utf-8")), min_size=1
    )
)
def test_sentence_spans_contain_all_words(texts):
    sentence_words = extract_token_texts(
        extract_token_texts(texts, lambda keys: keys == SENTENCE_END), lambda keys: keys > PUNCTUATION
    )
    assert sentence_words == extract_token_texts(texts, lambda keys: keys > PUNCTUATION)


def test_token_ids_are_stable_when_vocabulary_is_resized():
    words = [f"w{number}" for number in np.random.default_rng(0).integers(20_000, size=30_000)]
    vocabulary = TokenVocabulary()
    ids = np.concatenate(
        [vocabulary.encode_tokens(tokenize_texts(pl.Series(batch))) for batch in (words[:9000], words[9000:])]
    )
    assert vocabulary.get_surface_forms()[ids[ids != SENTENCE_END]].to_list() == words
    assert vocabulary.get_surface_forms()[PUNCTUATION + 1 :].to_list() == list(dict.fromkeys(words))
