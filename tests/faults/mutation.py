"""Random token-level mutations of a file, for fuzzing parsers."""

import bz2
import gzip
import lzma
import re

TOKEN_PATTERNS = (
    re.compile(rb"\w+|\s+|.", re.DOTALL),
    re.compile(rb'"[^"\n]*"|<[^<>]*>|[^\s|,"<]+|.', re.DOTALL),
    re.compile(rb".*\n|.+"),
)
SPECIAL_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"'\\|,;:#!?*<>()[]{}&%@^$/.-_=\x1f\x80\xff"),
    *map(str.encode, ["é", "İ", "\u2028", "\ufeff", "\u00a0", "²", "٣", "😀", "\u0301", "\U0010ffff"]),
    *rb'0 -1 1e999 nan null NULL true [] {} "" <> \N \ud800 \u0000 &#0; &amp; _: <<( )>> ]]> <!-- ff http://['.split(),
    b"9" * 20,
    b"9" * 5000,
    b"",
]


def mutate_content(content, rng):
    """Return `content` with random tokens deleted, repeated, replaced or inserted, and rarely compressed."""
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        tokens = rng.choice(TOKEN_PATTERNS).findall(content) or [b""]
        index, other_token = rng.randrange(len(tokens)), rng.choice(tokens)
        match rng.randrange(10):
            case 0:
                del tokens[index:]
            case 1:
                del tokens[index : index + rng.choice([1, 1, 2, 5, 20])]
            case 2:
                tokens[index] *= rng.choice([2, 3, 300])
            case 3:
                tokens[index] = other_token
            case 4:
                tokens.insert(index, other_token)
            case 5:
                replacement = rng.choice([rng.choice(SPECIAL_TOKENS), other_token])
                tokens = [replacement if token == tokens[index] else token for token in tokens]
            case 6 | 7:
                tokens.insert(index, rng.choice(SPECIAL_TOKENS))
            case _:
                tokens[index] = rng.choice(SPECIAL_TOKENS)
        content = b"".join(tokens)[:100_000]
    if rng.random() < 0.03:
        compressed = rng.choice([gzip.compress, bz2.compress, lzma.compress, b"\x28\xb5\x2f\xfd".__add__])(
            content
        )
        return mutate_content(compressed, rng)
    return content


def repeat_tokens(content, rng):
    """Return `content` with a few tokens repeated thousands of times, to expose regex backtracking."""
    tokens = TOKEN_PATTERNS[0].findall(content)
    index = rng.choice([0, rng.randrange(len(tokens)), rng.randrange(len(tokens))])
    repeated = rng.choice(
        [rng.choice(SPECIAL_TOKENS[:32]), *[b"".join(tokens[index : index + rng.randint(1, 4)])] * 2]
    )
    suffix = rng.choice([tokens[index:], [b"?"]])
    return b"".join([*tokens[:index], repeated * (60_000 // len(repeated)), *suffix])


def mutate_sample(format, files, rng, repeat_probability=0.05):
    """Return `files` with one of them mutated, and random options for `ingest`."""
    name = rng.choice(list(files))
    options = {
        "format": rng.choice([format, None]),
        "encoding": rng.choice([None] * 20 + ["latin-1", "utf-16le", "shift_jis"]),
        "merge": rng.random() < 0.2,
        "all_words": rng.random() < 0.5,
    }
    mutate = repeat_tokens if rng.random() < repeat_probability else mutate_content
    return files | {name: mutate(files[name], rng)}, options
