"""Limits on input size and nesting, set far above real files. docs/limits.md documents them."""

from kgbf2.errors import Kgbf2Error

MAX_LINE_LENGTH = 1 << 28
"""The maximum number of characters in a line, or in a document that spans several lines."""
MAX_QUOTED_LENGTH = 1 << 24
"""The maximum number of characters in a table row whose quoted field spans several lines."""
MAX_NESTING_DEPTH = 100
"""The limit in kgbf2's parsers. libxml2 stops at 256 levels, and the JSON parsers at about 1,000."""
MAX_PREFIX_LENGTH = 2000
"""The maximum number of characters in the IRI of a prefix."""
MAX_XML_ENTITY_LENGTH = 1 << 20
"""The maximum total number of characters in a document's expanded XML entities."""
MAX_LIST_USES = 100
"""The maximum mean number of axioms that share an RDF list."""
MAX_PAIRS = 10_000_000
"""The maximum number of pairs that one rule derives from RDF triples, or ten per triple if that is more."""
MAX_UNCLOSED_MARKUP = 300
"""The maximum number of unclosed brackets and tags on a wiki page."""
MAX_REPARSED_LENGTH = 1 << 28
"""The maximum product of a wiki page's length and its number of unclosed brackets and tags."""
MAX_EXPANSION_RATIO = 500
"""The maximum ratio of the expanded size to the size of compressed or abbreviated input."""
EXPANSION_ALLOWANCE_BYTES = 1 << 22
"""The expanded size up to which `MAX_EXPANSION_RATIO` is not enforced."""
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS = 1 << 20, 1 << 14
"""The size of a worksheet in Excel."""
BYTES_PER_CELL = 8
"""The expanded size that counts for each cell of a workbook or a Parquet file, in addition to its text."""
WRONG_FILE_REMEDY = "Check that this is the right file."


class LimitExceededError(Kgbf2Error):
    """A limit was exceeded in code that does not know the file. The loader adds the path and the remedy."""


def validate_prefix_iri(iri: str) -> str:
    """Return `iri`, or raise `LimitExceededError` if it is longer than `MAX_PREFIX_LENGTH`."""
    if len(iri) > MAX_PREFIX_LENGTH:
        raise LimitExceededError(f"a prefix stands for over {MAX_PREFIX_LENGTH:,} characters")
    return iri


def exceeds_expansion_limit(input_size: int, expanded_size: int) -> bool:
    """Return whether expanding `input_size` bytes to `expanded_size` indicates a decompression bomb."""
    return expanded_size > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * input_size)
