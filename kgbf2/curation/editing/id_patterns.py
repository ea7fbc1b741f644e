"""Generates ids for new terms in the pattern of a file's ids: numbers, UUIDs or names made from labels."""

import hashlib
import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import count

from kgbf2.curation.editing.syntaxes.editor import find_mode
from kgbf2.curation.patches.ontologies import get_namespace

_NUMBERED_ID = re.compile(r"(.*\D|)(\d{1,18})", re.DOTALL)
_UUID = re.compile(r"(.*?)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MIN_CODE_LENGTH = 4
"""A number with this many digits is a code even if no other id has its stem."""


def _capitalize_word(word: str) -> str:
    return word[0].upper() + word[1:]


_NAME_STYLES: dict[str, Callable[[list[str]], str]] = {
    r"[A-Z][^\W_]*[a-z0-9][A-Z][^\W_]*": lambda words: "".join(map(_capitalize_word, words)),
    r"[a-z][^\W_]*[A-Z][^\W_]*": lambda words: words[0].lower() + "".join(map(_capitalize_word, words[1:])),
    r"[a-z0-9]+(?:-[a-z0-9]+)+": lambda words: "-".join(words).lower(),
    r"[^\W_]+(?:_[^\W_]+)+": "_".join,
}
"""For the pattern of each style of names with several words, the function that joins words in that style."""


class IdGenerator:
    """Generates ids like those of `term_ids` in `namespace`, and never one of `used_ids`.

    With `allows_any_text`, as in a table, an id without a namespace may be the label itself.
    """

    def __init__(
        self,
        term_ids: Collection[str],
        used_ids: Collection[str],
        namespace: str,
        *,
        allows_any_text: bool = False,
    ) -> None:
        self._allows_label = allows_any_text and not namespace
        self._used_ids = set(used_ids)
        self._prefix = f"{namespace}:" if namespace and namespace[-1] not in "/#" else namespace
        self._ids = ids = sorted(id for id in term_ids if get_namespace(id) == namespace)
        uuid_stems = [match[1] for id in ids if (match := _UUID.fullmatch(id))]
        self._uuid_stem = find_mode(uuid_stems, "") if 2 * len(uuid_stems) > len(ids) else None
        self._numbered_ids = _split_numbered_ids(ids)
        stems = {stem for stem, _ in self._numbered_ids.values()}
        matches = (_NUMBERED_ID.fullmatch(id) for id in used_ids if stems and id.startswith(self._prefix))
        self._used_digits = [match[2] for match in matches if match and match[1] in stems]
        self._sequences: dict[str | None, Iterator[str]] = {}

    def generate_id(self, provisional_id: str, label: str, template: str | None) -> str:
        """Return a new id for the term with `label`. Among several stems, it gets that of `template`."""
        if self._uuid_stem is not None:
            candidates = _iter_uuids(self._uuid_stem, provisional_id)
        elif self._numbered_ids:
            stem = self._numbered_ids[template][0] if template in self._numbered_ids else None
            if stem not in self._sequences:
                self._sequences[stem] = self._iter_numbered_ids(stem)
            candidates = self._sequences[stem]
        else:
            candidates = _iter_names(self._ids, self._prefix, label, allows_label=self._allows_label)
        self._used_ids.add(id := next(id for id in candidates if id not in self._used_ids))
        return id

    def _iter_numbered_ids(self, stem: str | None) -> Iterator[str]:
        """Return the ids with `stem`, by default the most frequent one, after the highest number in use."""
        pairs = self._numbered_ids.values()
        stem = find_mode((other for other, _ in pairs), "") if stem is None else stem
        width = find_mode(
            (len(digits) for other, digits in pairs if other == stem and digits.startswith("0")), 0
        )
        # Stems may share one sequence, as EDAM's do. A number such as 9999999 leaves no room after it.
        limit = 10**width - 10 ** (width - 3) if width > _MIN_CODE_LENGTH else float("inf")
        numbers = (int(digits) for digits in self._used_digits if width in (0, len(digits)))
        first = max((number for number in numbers if number < limit), default=0) + 1
        return (f"{stem}{number:0{width}}" for number in count(first))


def _split_numbered_ids(ids: list[str]) -> dict[str, tuple[str, str]]:
    """Return the stem and the digits of each numbered id, or nothing unless most of `ids` are numbered."""
    pairs = {id: (match[1], match[2]) for id in ids if (match := _NUMBERED_ID.fullmatch(id))}
    stem_counts = Counter(stem for stem, _ in pairs.values())
    has_shared_stems = 2 * len(stem_counts) <= len(pairs)
    pairs = {
        id: (stem, digits)
        for id, (stem, digits) in pairs.items()
        if (has_shared_stems and stem_counts[stem] > 1) or len(digits) >= _MIN_CODE_LENGTH
    }
    return pairs if 2 * len(pairs) > len(ids) else {}


def _iter_uuids(stem: str, provisional_id: str) -> Iterator[str]:
    """Yield ids of `stem` and a UUID that is derived from `provisional_id`, so that every run agrees."""
    for index in count():
        digest = hashlib.sha256(f"{stem} {provisional_id} {index}".encode()).digest()
        yield f"{stem}{uuid.UUID(bytes=digest[:16], version=4)}"


def _iter_names(ids: list[str], prefix: str, label: str, *, allows_label: bool = False) -> Iterator[str]:
    """Yield `label` in the style of `ids`, and then with numbers appended.

    >>> next(_iter_names(["x:HotPepper", "x:Ham"], "x:", "sweet red onion"))
    'x:SweetRedOnion'
    """
    names = [id.removeprefix(prefix) for id in ids]
    counts = {pattern: sum(bool(re.fullmatch(pattern, name)) for name in names) for pattern in _NAME_STYLES}
    pattern = max(counts, key=counts.__getitem__)
    words = re.findall(r"[^\W_]+", label) or ["term"]
    if allows_label and (not counts[pattern] or sum(" " in name for name in names) > counts[pattern]):
        name = label
    elif counts[pattern]:
        name = _NAME_STYLES[pattern](words)
    elif 2 * sum(name[:1].isupper() for name in names) > len(names):
        name = "".join(map(_capitalize_word, words))
    else:
        name = "_".join(words)
    yield prefix + name
    yield from (f"{prefix}{name}_{number}" for number in count(2))
