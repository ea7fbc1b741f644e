"""Select the encoding of text that declares none."""

import re

import chardetng_py

UTF_8, WINDOWS_1252 = "utf-8", "windows-1252"
_SAMPLE_BYTES = 1 << 16
_MIN_VALID_UTF_8_FRACTION = 0.3
"""In other encodings, a smaller fraction of the non-ASCII characters is valid UTF-8 by chance."""
_LETTER_AND_PUNCTUATION = re.compile(rb"[\xc4-\xef][\x85\x91-\x97\x99\xa0\xae\xbb]+")
"""Windows-1252 text such as `É»` or `ß“`, which is also valid UTF-8 and so is no evidence for it."""


def detect_encoding(data: bytes) -> str:
    """Return the encoding of `data`, judged by a sample that starts at its first non-ASCII byte.

    Valid UTF-8 is always `UTF_8`, and so is UTF-8 with some invalid bytes, which the caller then reports.
    chardetng identifies the encoding of other data.

    >>> detect_encoding("Ménière".encode()), detect_encoding("Ménière".encode("cp1252"))
    ('utf-8', 'windows-1252')
    >>> detect_encoding("собака и кошка".encode("cp1251"))
    'windows-1251'
    """
    if not (first := re.search(rb"[\x80-\xff]", data)):
        return UTF_8
    sample = data[max(first.start() - 100, 0) : first.start() + _SAMPLE_BYTES]
    invalid_count = len(sample.decode(errors="replace")) - len(sample.decode(errors="ignore"))
    if not invalid_count:
        return UTF_8
    text = _LETTER_AND_PUNCTUATION.sub(b"", sample).decode(errors="ignore")
    valid_count = len(text) - len(text.encode("ascii", "ignore"))
    if valid_count >= _MIN_VALID_UTF_8_FRACTION * (valid_count + invalid_count):
        return UTF_8
    # The domain sets a prior for Western languages, without which short files are misread.
    return str(chardetng_py.detect(sample, tld=b"fr")).lower()
