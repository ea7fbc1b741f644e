"""The table of published layouts: how each is recognized, and which column has which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from kgbf2.graph.schema import IS_A


@dataclass(frozen=True)
class KnownLayout:
    """A published table layout. Roles other than those of `--columns` are inputs of `derived`."""

    format: str
    columns: Mapping[str, str] | Mapping[str, int]
    """For each role, a pattern of its column name, or its column index if the layout has no header.

    The group `space` of a pattern captures an id space, which becomes the prefix of that column's ids.
    """
    optional: Mapping[str, str] = field(default_factory=dict)
    """Like `columns`, for columns that may be absent."""
    cells: Mapping[str, str] = field(default_factory=dict)
    """For some roles, a pattern that the sampled cells must match."""
    excluded: str = ""
    """A pattern of a column name that rules this layout out."""
    is_extensible: bool = False
    """Whether further columns, such as a weight, get their roles from the header as in any other table."""
    file_name: str = ""
    """A pattern that the file name must contain, where the content is not distinctive."""
    width: int = 0
    """The number of columns of a layout without a header."""
    comment_prefix: str = ""
    has_quoting: bool = True
    constants: Mapping[str, str] = field(default_factory=dict)
    derived: Mapping[str, pl.Expr] = field(default_factory=dict)
    """The roles that are computed from the cells. A head or tail may be a list of ids."""
    skipped: Mapping[str, pl.Expr] = field(default_factory=dict)
    """The rows to skip, by reason."""
    symmetric: Sequence[str] = ()
    is_streamed: bool = False
    """Whether each block of rows can be converted on its own, which bounds the memory for a large file."""

    @property
    def has_header(self) -> bool:
        return not self.width


_head, _relation, _tail, _aspect = map(pl.col, ("head", "relation", "tail", "aspect"))
_ENDPOINTS = {"head": _head, "tail": _tail}
_PROPERTY = r"(?:{})(?::\w+(?:\[\]|\(\w+\))?)?"
"""A property column of neo4j-admin, Neptune or APOC, with an optional data type."""
_NODE_PROPERTIES = {
    "label": _PROPERTY.format("name|title|label|pref_?label"),
    "description": _PROPERTY.format("description|definition"),
}
_EDGE_PROPERTIES = {"weight": _PROPERTY.format("weight")}
_ID_SPACE = r"(?:\((?P<space>[^()]+)\))?(?:\{.*\})?"
_LANGUAGE_STRING = r"^'(.*)'@([\w-]+)$"
_kgtk_text = _tail.str.extract(_LANGUAGE_STRING, 1).str.replace_all(r"\\(.)", "$1")
_is_kgtk_text = _relation.is_in(["label", "alias", "description"]) & _kgtk_text.is_not_null()
_RF2_STATUS = {"row_id": "id", "time": "effective_?time", "active": "active"}
_RF2_SKIPPED = {
    "rows that a later row supersedes": pl.col("time") != pl.col("time").max().over("row_id"),
    "inactive rows": pl.col("active") != "1",
}
_is_rf2_full_name = pl.col("name_type") == "900000000000003001"
_GO_RELATIONS = {"F": "enables", "P": "involved_in", "C": "located_in"}
_HPO_RELATIONS = {
    "P": "has_phenotype",
    "I": "has_mode_of_inheritance",
    "C": "has_clinical_course",
    "M": "has_modifier",
    "H": "has_past_medical_history",
}
_CONCEPTNET_SYMMETRIC = "RelatedTo Synonym Antonym DistinctFrom SimilarTo LocatedNear EtymologicallyRelatedTo"


def _to_pubtator_ids(concept: pl.Expr) -> pl.Expr:
    """Convert `Type|id` to a list of CURIEs. A gene or species may have several ids."""
    id = concept.str.replace(r"^\w+\|", "")
    numbers = id.str.extract_all(r"\d+")
    return (
        pl.when(concept.str.contains(r"^Gene\|[\d;]+$"))
        .then(numbers.list.eval("NCBIGene:" + pl.element()))
        .when(concept.str.contains(r"^Species\|[\d;]+$"))
        .then(numbers.list.eval("NCBITaxon:" + pl.element()))
        .otherwise(pl.concat_list(id))
    )


KNOWN_LAYOUTS = (
    KnownLayout(
        "hetionet",
        {"head": "source", "relation": "metaedge", "tail": "target"},
        is_extensible=True,
        symmetric=("GiG", "GcG", "CrC", "DrD"),
    ),
    KnownLayout("hetionet", {"id": "id", "label": "name", "types": "kind"}, cells={"id": r"[\w ]+::.+"}),
    KnownLayout(
        "drkg",
        {"head": 0, "relation": 1, "tail": 2},
        cells={"relation": r"\w+::.+:.+:.+", "head": r"[\w ]+::.*"},
        width=3,
        derived={f"{role}_type": cell.str.extract("^([^:]+)::") for role, cell in _ENDPOINTS.items()},
        is_streamed=True,
    ),
    KnownLayout(
        "primekg",
        {"head": "x_index", "relation": "display_relation", "tail": "y_index"},
        {"head_label": "x_name", "head_type": "x_type", "tail_label": "y_name", "tail_type": "y_type"},
        is_streamed=True,
    ),
    KnownLayout("primekg", {"id": "node_index", "label": "node_name", "types": "node_type"}),
    KnownLayout(
        "conceptnet",
        {"assertion": 0, "relation": 1, "head": 2, "tail": 3, "weight": 4},
        cells={"assertion": r"/a/\[.*", "relation": "/r/.+"},
        width=5,
        has_quoting=False,
        derived={
            "weight": pl.col("weight").str.extract(r'"weight"+:\s*([\d.eE+-]+)'),
            **{
                f"{role}_label": cell.str.extract("^/c/[^/]+/([^/]+)").str.replace_all("_", " ")
                for role, cell in _ENDPOINTS.items()
            },
        },
        symmetric=[f"/r/{name}" for name in _CONCEPTNET_SYMMETRIC.split()],
        is_streamed=True,
    ),
    KnownLayout(
        "gaf",
        {"head_prefix": 0, "head": 1, "head_label": 2, "relation": 3, "tail": 4, "document": 5}
        | {"aspect": 8, "head_type": 11},
        cells={"tail": r"[A-Za-z]+:\d+", "aspect": "[A-Z]", "relation": r"[A-Za-z_|]*"},
        width=17,
        comment_prefix="!",
        has_quoting=False,
        derived={
            # Before version 2.2 the qualifier was optional, and the aspect implied the relation.
            "relation": pl.coalesce(
                _relation.str.extract("([a-z_]+)"), _aspect.replace_strict(_GO_RELATIONS, default=None)
            ),
            "negated": _relation.str.contains(r"\bNOT\b"),
        },
        is_streamed=True,
    ),
    KnownLayout(
        "hpoa",
        {"head": "#?database_?id", "head_label": "disease_?name", "negated": "qualifier", "tail": "hpo_id"},
        {"document": "reference", "frequency": "frequency", "aspect": "aspect"},
        derived={
            "relation": _aspect.fill_null("P").replace(_HPO_RELATIONS),
            # HP:0040285 is the frequency "Excluded".
            "negated": pl.col("negated").eq_missing("NOT")
            | pl.col("frequency").str.contains(r"^(?:HP:0040285|0/\d+|0%)$").fill_null(False),
        },
    ),
    KnownLayout(
        "pubtator-relations",
        {"document": 0, "relation": 1, "head": 2, "tail": 3},
        cells={"document": r"\d+", "head": r"[A-Z]\w+\|.*", "tail": r"[A-Z]\w+\|.*"},
        width=4,
        has_quoting=False,
        constants={"weight": "1"},
        derived={
            "document": "PMID:" + pl.col("document"),
            **{role: _to_pubtator_ids(cell) for role, cell in _ENDPOINTS.items()},
            **{f"{role}_type": cell.str.extract(r"^(\w+)") for role, cell in _ENDPOINTS.items()},
        },
        skipped={
            "rows with no concept id": pl.any_horizontal(
                pl.col("head", "tail").str.contains(r"^\w+\|(?:-|None)?$")
            )
        },
        symmetric=("associate", "compare", "cotreat", "drug_interact", "interact"),
        is_streamed=True,
    ),
    KnownLayout(
        "neo4j-admin",
        {"head": f".*:START_ID{_ID_SPACE}", "tail": f".*:END_ID{_ID_SPACE}"},
        {"relation": ".*:TYPE", **_EDGE_PROPERTIES},
        is_streamed=True,
    ),
    KnownLayout(
        "neo4j-admin",
        {"id": f".*:ID{_ID_SPACE}"},
        {"types": ".*:LABEL", **_NODE_PROPERTIES},
        is_streamed=True,
    ),
    KnownLayout(
        "neptune",
        {"head": "~from", "tail": "~to"},
        {"relation": "~label", **_EDGE_PROPERTIES},
        is_streamed=True,
    ),
    KnownLayout("neptune", {"id": "~id"}, {"types": "~label", **_NODE_PROPERTIES}, is_streamed=True),
    KnownLayout(
        "apoc",
        {"head": "_start(?::id)?", "relation": "_type(?::label)?", "tail": "_end(?::id)?"},
        {"id": "_id(?::id)?", "types": "_labels(?::label)?", **_NODE_PROPERTIES, **_EDGE_PROPERTIES},
        derived={"types": pl.col("types").str.replace_all(":", "|", literal=True)},
        is_streamed=True,
    ),
    KnownLayout(
        "kgtk",
        {"head": "node1", "relation": "label", "tail": "node2"},
        cells={"relation": r"(?i)(?!(?:true|false|yes|no|[yntf])$).*[^\W\d].*"},
        excluded="relation|predicate|relationship",
        is_extensible=True,
        has_quoting=False,
        derived={
            "head": pl.when(~_is_kgtk_text).then(_head),
            "id": pl.when(_is_kgtk_text).then(_head),
            "language": _tail.str.extract(_LANGUAGE_STRING, 2),
            **{
                role: pl.when(_relation == name).then(_kgtk_text)
                for role, name in (("label", "label"), ("synonyms", "alias"), ("description", "description"))
            },
        },
    ),
    KnownLayout(
        "gephi",
        {"head": "source", "tail": "target", "direction": "type"},
        is_extensible=True,
        cells={"direction": "(?i)(?:(?:un)?directed|mixed|mutual)?"},
    ),
    KnownLayout(
        "string",
        {"head": "#?protein1", "tail": "protein2", "weight": "combined_score"},
        constants={"relation": "associated_with"},
        symmetric=("associated_with",),
        is_streamed=True,
    ),
    KnownLayout(
        "rf2",
        {"head": "source_?id", "relation": "type_?id", "tail": "destination_?id", **_RF2_STATUS},
        derived={"relation": _relation.replace("116680003", IS_A)},
        skipped=_RF2_SKIPPED,
    ),
    KnownLayout(
        "rf2",
        {"id": "concept_?id", "label": "term", "name_type": "type_?id", **_RF2_STATUS},
        derived={
            "label": pl.when(_is_rf2_full_name).then("label"),
            "synonyms": pl.when(~_is_rf2_full_name).then("label"),
        },
        skipped=_RF2_SKIPPED,
        has_quoting=False,
    ),
    KnownLayout(
        "omop",
        {"head": "concept_id_1", "relation": "relationship_id", "tail": "concept_id_2"},
        {"invalid": "invalid_reason"},
        derived={"relation": _relation.replace("Is a", IS_A)},
        skipped={"invalid rows": pl.col("invalid").str.contains("^[DU]$")},
        is_streamed=True,
    ),
    KnownLayout(
        "semeval-taxonomy",
        {"row_id": 0, "head": 1, "tail": 2},
        cells={"row_id": r"\d+", "tail": r".*\D.*"},
        file_name=r"\.taxo$",
        width=3,
        constants={"relation": IS_A},
    ),
)
"""The layouts, in the order in which they are tried."""
