"""Assign roles to columns by their names. Sampled values decide between equally fitting names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from kgbf2.graph.schema import IS_A
from kgbf2.reading.columns.checks import MAJORITY
from kgbf2.reading.columns.lexicon import METADATA_WORDS, is_relation_name, is_standard_relation, split_words
from kgbf2.reading.columns.mapping import ENDPOINTS, ColumnMapping, LinkColumn, RowFilter
from kgbf2.reading.columns.profile import NUMBER, ColumnProfile, profile_sample
from kgbf2.reading.layout import TableLayout, find_columns
from kgbf2.reading.values import COLUMN_NAMES, TRUTH_VALUES

_WORD_PAIRS = [
    tuple(pair.split("/"))
    for pair in """
    head/tail subject/object source/target source/destination source/dest src/dst src/tgt src/dest src/trg
    origin/destination from/to child/parent subclass/superclass hyponym/hypernym narrower/broader subj/obj
    sub/obj subjekt/objekt sujet/objet sujeto/objeto sujeito/objeto soggetto/oggetto quelle/ziel von/nach
    origen/destino source/cible субъект/объект 头实体/尾实体 主体/客体 主语/宾语 主語/目的語 start/end h/t s/o
    """.split()  # noqa: SIM905
]
"""The words that mark the head and the tail column, in order of preference."""
_SUFFIX_PAIRS = [("1", "2"), ("0", "1"), ("a", "b"), ("x", "y"), ("left", "right")]
"""Markers that count only beside another word, as in `gene_a` and `x_id`."""
_MAX_NAME_WORDS = 6
_HIERARCHY_WORDS = ("child", "subclass", "hyponym", "narrower")
_FILLER_WORDS = ("node", "entity", "vertex", "term", "concept")
_ATTRIBUTE_WORDS = {
    **dict.fromkeys(("type", "types", "category", "kind", "semtype", "labels"), "type"),
    **dict.fromkeys(("name", "title", "text", "symbol"), "name"),
    "label": "label",
    **dict.fromkeys(("id", "curie", "cui", "iri", "uri", "identifier", "code"), "id"),
    **dict.fromkeys(("index", "idx"), "index"),
}
_ID_ATTRIBUTES = ("id", "", "index", "name", "label")
"""The attributes that can identify an endpoint, in order of preference."""
_DEFINITE_RELATION_NAMES = [
    *("relation", "predicate", "relationship", "prädikat", "prédicat", "predicado", "predicato", "beziehung"),
    *("relación", "relação", "relazione", "отношение", "предикат", "关系", "谓语", "関係", "述語"),
]
_RELATION_COLUMN_NAMES = [
    *COLUMN_NAMES["relation"],
    *_DEFINITE_RELATION_NAMES,
    *("relationship_id", "relationship_name", "rel_type", "reltype", "rela", "pred", "verb", "edge_name"),
    *("link_type", "interaction_type", "association_type", "predicate_type", "display_relation"),
]
_POSSIBLE_RELATION_NAMES = ("type", "label", "type_id", "kind", "edge", "link", "action", "effect")
_EDGE_ATTRIBUTES = {
    **{role: COLUMN_NAMES[role] for role in ("weight", "truth")},
    "negated": [*COLUMN_NAMES["negated"], "negation", "is_negative"],
}
_PARENT_NAME = re.compile(
    r"(?:has_)?(?:parents?|broader|super_?class(?:es)?|sub_?class_?of|is_?a|hypernyms?)"
    r"(?:_(?:ids?|codes?|terms?|class(?:es)?|concept|category|node|iri|uri|curie))*(_name|_label)?"
)
_ENTITY_COLUMNS = {
    "id": [*COLUMN_NAMES["id"], "code", "node"],
    "label": COLUMN_NAMES["label"],
    "description": [*COLUMN_NAMES["description"], "definitions"],
    "synonyms": ["synonyms", "synonym", "aliases"],
    "types": [
        "types",
        "type",
        "semtypes",
        "semtype",
        "category",
        "kind",
        "labels",
        "node_type",
        "entity_type",
    ],
    "xrefs": ["xrefs", "xref"],
    "obsolete": ["obsolete", "is_obsolete", "deprecated"],
}
_EDGE_DIRECTIONS = {"directed", "undirected", "mixed", "mutual"}
_DEFAULT_NAME = re.compile(r"(?i)(?:unnamed: |_c|column[_ ]?|col[_ ]?|field[_ ]?|var|[vxf])?(\d{1,3})")

Stem = tuple[str, ...]


class ColumnName(NamedTuple):
    """A column name as the entity that it is about, and the attribute of that entity."""

    stem: Stem
    attribute: str
    word_count: int


def parse_column_name(name: str) -> ColumnName:
    """Split `name` into a stem and an attribute.

    >>> parse_column_name("sourceNodeId")[:2], parse_column_name("concept_name_2")[:2]
    ((('source',), 'id'), (('2',), 'name'))
    """
    words = split_words(re.sub(r"(?i)^(source|target|subject|object|parent|child)(id|name)$", r"\1 \2", name))
    attributes = {_ATTRIBUTE_WORDS.get(word) for word in words}
    attribute = next((value for value in _ATTRIBUTE_WORDS.values() if value in attributes), "")
    stem = tuple(word for word in words if word not in _ATTRIBUTE_WORDS and word not in _FILLER_WORDS)
    return ColumnName(stem, attribute, len(words))


def to_keys(cells: Sequence[str]) -> list[str]:
    """Return each of the column names `cells` in snake case."""
    return ["_".join(split_words(cell)) for cell in cells]


def is_metadata_name(name: str) -> bool:
    """Return whether the column `name` describes its row, as `id`, `note` and `pmid` do."""
    words = split_words(name)
    return words in ((), ("id",), ("edge", "id")) or any(word in METADATA_WORDS for word in words)


def is_default_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` are the numbered names that pandas, R, Polars or Spark give to columns."""
    names = cells[1:] if cells and not cells[0] else cells
    numbers = [int(match[1]) for name in names if (match := _DEFAULT_NAME.fullmatch(name))]
    first = 0 if (names and names[0].isdecimal()) or numbers[:1] == [0] else 1
    has_one_stem = len({name.rstrip("0123456789") for name in names}) == 1
    return len(names) > 1 and has_one_stem and numbers == list(range(first, first + len(names)))


def is_known_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` name the columns of an edge table or an entity table."""
    if any(NUMBER.fullmatch(cell) for cell in cells):
        return False
    return is_edge_header(cells) or len(set(find_entity_columns(cells).values())) > 1


def is_edge_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` name both endpoints of an edge, or its relation."""
    keys = to_keys(cells)
    if len(cells) > 2 and any(key in _DEFINITE_RELATION_NAMES for key in keys):
        return True
    if not (pairs := find_endpoint_pairs(cells)):
        return False
    if any(key in _RELATION_COLUMN_NAMES for key in keys):
        return True
    if len(cells) == 3 and pairs[0] in ((0, 2), (2, 0)):
        # "source antonym target" is a triple.
        return not is_relation_name(cells[1]) and parse_column_name(cells[0]).stem[-1:] not in (
            ("1",),
            ("0",),
        )
    markers = tuple(parse_column_name(cells[index]).stem[0] for index in pairs[0])
    is_weak_pair = markers == ("start", "end") or (markers[0] == "source" and markers not in _WORD_PAIRS)
    return not (is_weak_pair and {"id", "label"} <= find_entity_columns(cells).keys())


def find_endpoint_pairs(cells: Sequence[str]) -> list[tuple[int, int]]:
    """Return the indices of the head and the tail among the column names `cells`, for each best candidate."""
    names = [parse_column_name(cell) for cell in cells]
    indices: dict[Stem, dict[str, int]] = {}
    for index, name in enumerate(names):
        if name.attribute != "type":
            indices.setdefault(name.stem, {}).setdefault(name.attribute, index)

    def find_marked_stems(marker: str, min_word_count: int) -> dict[Stem, Stem]:
        """Map each stem that starts or ends with `marker` to its other words."""
        return {
            name.stem: rest
            for name in names
            if name.stem in indices and min_word_count <= name.word_count <= _MAX_NAME_WORDS
            if marker in (*name.stem[:1], *name.stem[-1:])
            if not METADATA_WORDS.intersection(rest := tuple(word for word in name.stem if word != marker))
            if len(marker) > 1 or min_word_count > 1 or not rest
        }

    ranked: list[tuple[tuple[int, int], Stem, Stem]] = []
    for order, markers in enumerate([*_WORD_PAIRS, *_SUFFIX_PAIRS]):
        is_suffix = markers in _SUFFIX_PAIRS
        heads, tails = (find_marked_stems(marker, 1 + is_suffix) for marker in markers)
        for (head, head_rest), (tail, tail_rest) in product(heads.items(), tails.items()):
            if head_rest == tail_rest and head != tail:
                ranked.append(((2 * bool(head_rest) + (markers == ("start", "end")), order), head, tail))
            elif not is_suffix and head != tail:
                ranked.append(((5, order), head, tail))
    # Words of different pairs, such as `subject` and `target`.
    heads_and_tails = ([(pair[side],) for pair in _WORD_PAIRS if (pair[side],) in indices] for side in (0, 1))
    ranked += [((4, 0), head, tail) for head, tail in product(*map(dict.fromkeys, heads_and_tails))]
    best_rank = min((rank for rank, _, _ in ranked), default=None)
    return [
        _select_id_columns(indices[head], indices[tail]) for rank, head, tail in ranked if rank == best_rank
    ]


def find_entity_columns(cells: Sequence[str]) -> dict[str, int]:
    """Return the index of each entity role among the column names `cells`.

    If the first column is like `mesh_id`, its prefix is stripped from all names. If it is the label and there
    is no id column, it is also the id.
    """
    keys = to_keys(cells)
    parents = [
        (bool(match[1]), index) for index, key in enumerate(keys) if (match := _PARENT_NAME.fullmatch(key))
    ]
    parent_indices = [index for _, index in parents]
    named = [(index, key) for index, key in enumerate(keys) if key and index not in parent_indices]
    prefix = next(
        (re.sub("(id|code)$", "", key) for _, key in named[:1] if key.endswith(("_id", "_code"))), ""
    )
    columns = find_columns([key.removeprefix(prefix) for key in keys], _ENTITY_COLUMNS)
    if "id" not in columns and named:
        is_child = bool(parents) and (len(keys) == 2 or keys[min(parents)[1]].endswith(f"_{named[0][1]}"))
        if is_child or ("label" in columns and (columns["label"] == named[0][0] or parents)):
            columns["id"] = named[0][0] if is_child else columns["label"]
            if columns.get("types") == columns["id"]:
                del columns["types"]
    if parents:
        columns["parent"] = min(parents)[1]
    return columns if "id" in columns else {}


def map_entity_table(layout: TableLayout, assigned: Mapping[str, int]) -> ColumnMapping:
    """Return the mapping of an entity table: the `assigned` roles, and the others that the header names."""
    keys, profiles = to_keys(layout.raw_header), profile_sample(layout)
    named = find_entity_columns(layout.raw_header)
    if "name" in keys and "label" in keys and "types" not in named:
        name, label = keys.index("name"), keys.index("label")
        if profiles[label].distinct_count < profiles[name].distinct_count:  # A property graph's node label.
            named |= {"label": name, "types": label}
    if "obsolete" in named and not _has_truth_values(profiles[named["obsolete"]]):
        del named["obsolete"]
    if "id" in assigned and assigned["id"] != named.get("id"):
        named = {}
    columns = {role: index for role, index in named.items() if index not in assigned.values()} | dict(
        assigned
    )
    links = [
        LinkColumn(index, keys[index])
        for index, name in enumerate(layout.raw_header)
        if is_standard_relation(name) and index not in columns.values()
    ]
    return ColumnMapping(layout, columns, links=links)


def map_edge_table(layout: TableLayout, assigned: Mapping[str, int]) -> ColumnMapping:
    """Return the mapping of an edge table: the `assigned` roles, and the others that the header names.

    The result lacks `head` or `tail` if the header does not determine them.
    """
    cells, keys, profiles = layout.raw_header, to_keys(layout.raw_header), profile_sample(layout)
    columns, constants = dict(assigned), dict[str, str]()

    def assign_role(role: str, index: int | None) -> None:
        if index is not None and index not in columns.values():
            columns.setdefault(role, index)

    if len(pairs := find_endpoint_pairs(cells)) == 1:
        for role, index in zip(ENDPOINTS, pairs[0], strict=True):
            assign_role(role, index)
    for role, index in find_columns(keys, _EDGE_ATTRIBUTES).items():
        if role == "weight" or not profiles[index].values or _has_truth_values(profiles[index], 0.0):
            assign_role(role, index)
    # A column such as "label" holds truth values in some files and relations in others.
    has_named_relation = "relation" in columns or any(key in _RELATION_COLUMN_NAMES for key in keys)
    for index, key in enumerate(keys):
        is_flag = key in ("label", "class", "y") or (key == "type" and has_named_relation)
        if is_flag and _has_truth_values(profiles[index]):
            assign_role("truth", index)
    assign_role("relation", _select_relation_column(keys, profiles, columns))
    if not pairs and not columns.keys() & {*ENDPOINTS} and "relation" in columns:
        columns |= _find_adjacent_endpoints(cells, columns)
    for endpoint in columns.keys() & {*ENDPOINTS}:
        for attribute, index in find_endpoint_attributes(cells, profiles, columns[endpoint]).items():
            assign_role(f"{endpoint}_{attribute}", index)
    if "relation" not in columns and columns.keys() >= {*ENDPOINTS}:
        unused = [index for index in range(len(cells)) if index not in columns.values()]
        candidates = [
            index
            for index in unused
            if profiles[index].relation_fraction >= MAJORITY and not is_metadata_name(cells[index])
        ]
        is_between = len(cells) == 3 and unused == [1] and not is_metadata_name(cells[1])
        if len(candidates) == 1 or (is_between and not profiles[1].is_numeric):
            columns["relation"] = (candidates or unused)[0]
        elif pairs == [(columns["head"], columns["tail"])] and keys[pairs[0][0]].startswith(_HIERARCHY_WORDS):
            constants["relation"] = IS_A
    return add_activity_filter(ColumnMapping(layout, columns, constants))


def add_activity_filter(mapping: ColumnMapping) -> ColumnMapping:
    """Return `mapping` with a filter that skips inactive rows, if it has an unused flag named `active`."""
    for index, key in enumerate(to_keys(mapping.layout.raw_header)):
        profile = ColumnProfile(mapping.layout.get_sample_values(index))
        if (
            key in ("active", "is_active")
            and index not in mapping.columns.values()
            and _has_truth_values(profile)
        ):
            false_values = "|".join(value for value, is_true in TRUTH_VALUES.items() if not is_true)
            return replace(
                mapping,
                filters=[RowFilter(mapping.get_column_name(index), "!=", false_values, "inactive rows")],
            )
    return mapping


def find_endpoint_attributes(
    cells: Sequence[str], profiles: Sequence[ColumnProfile], index: int
) -> dict[str, int]:
    """Return the `label` and `type` columns that belong to the id column `index`, as `x_name` to `x_id`."""
    if index >= len(cells) or not (own := parse_column_name(cells[index])).stem:
        return {}
    siblings = {
        name.attribute: other
        for other, name in reversed(list(enumerate(map(parse_column_name, cells))))
        if name.stem == own.stem and other != index
    }
    if (
        "label" in siblings
        and 2 * profiles[siblings["label"]].distinct_count <= profiles[index].distinct_count
    ):
        siblings.setdefault("type", siblings.pop("label"))  # A property graph's node label.
    columns = {"type": siblings["type"]} if "type" in siblings else {}
    label_attributes = ("name", "label", "") if own.attribute in ("id", "index") else ("name", "label")
    for attribute in label_attributes:
        # A bare `source` beside `source_id` may be the provenance, which has fewer values than the ids.
        if attribute in siblings and (
            attribute or profiles[siblings[attribute]].distinct_count >= 0.9 * profiles[index].distinct_count
        ):
            columns.setdefault("label", siblings[attribute])
    return columns


def is_relation_column_name(name: str) -> bool:
    """Return whether the column `name` always denotes a relation, unlike `type` and `label`."""
    return len(name) > 1 and to_keys([name])[0] in _RELATION_COLUMN_NAMES


def _has_truth_values(profile: ColumnProfile, min_fraction: float = 0.999) -> bool:
    return profile.compute_fraction(lambda value: value.lower() in TRUTH_VALUES) > min_fraction


def _select_id_columns(head: Mapping[str, int], tail: Mapping[str, int]) -> tuple[int, int]:
    """Return the preferred column of `head` and of `tail`, with the same attribute if possible."""
    for attribute in _ID_ATTRIBUTES:
        if attribute in head and attribute in tail:
            return head[attribute], tail[attribute]
    head_index, tail_index = (
        next(side[key] for key in _ID_ATTRIBUTES if key in side) for side in (head, tail)
    )
    return head_index, tail_index


def _select_relation_column(
    keys: Sequence[str], profiles: Sequence[ColumnProfile], columns: Mapping[str, int]
) -> int | None:
    """Return the column that is named like a relation. Serial numbers and empty columns come last."""
    named, possible = (
        [keys.index(name) for name in dict.fromkeys(names) if name in keys]
        for names in (_RELATION_COLUMN_NAMES, _POSSIBLE_RELATION_NAMES)
    )
    possible = [
        index
        for index in possible
        if not profiles[index].is_measurement
        and not {value.lower() for value in profiles[index].counts} <= _EDGE_DIRECTIONS
    ]
    possible.sort(key=lambda index: (-profiles[index].relation_fraction, profiles[index].distinct_count))

    def is_unsuitable(index: int) -> bool:
        profile = profiles[index]
        is_serial = profile.id_pattern is not None and profile.distinct_count == len(profile.values) > 1
        return is_serial or not profile.values or profile.is_measurement

    candidates = [index for index in (*named, *possible) if index not in columns.values()]
    return min(candidates, key=is_unsuitable, default=None)


def _find_adjacent_endpoints(cells: Sequence[str], columns: Mapping[str, int]) -> dict[str, int]:
    """Return the endpoints of a header such as `drug, relation, disease`: one entity on each side."""
    sides: tuple[dict[Stem, dict[str, int]], ...] = ({}, {})
    for index, cell in enumerate(cells):
        name = parse_column_name(cell)
        is_entity = not is_metadata_name(cell) or (
            name.stem == ("source",) and index == columns["relation"] - 1
        )
        is_entity |= name.stem == ("value",) and index == columns["relation"] + 1 == len(cells) - 1
        if is_entity and name.attribute != "type" and index not in columns.values():
            sides[index > columns["relation"]].setdefault(name.stem, {}).setdefault(name.attribute, index)
    if len(sides[0]) != 1 or not sides[1] or (len(sides[1]) > 1 and columns["relation"] != 1):
        return {}
    (head_stem, head), (tail_stem, tail) = (next(iter(side.items())) for side in sides)
    if any(head_stem == pair[1:] or tail_stem == pair[:1] for pair in _WORD_PAIRS):
        return {}
    return dict(zip(ENDPOINTS, _select_id_columns(head, tail), strict=True))
