"""The intermediate representation of every ontology syntax: a table of RDF triples.

IRIs are compacted to CURIEs, blank nodes start with `_:`, and an RDF list has one row per member.
A *link* is a triple whose object is a node, and a *literal* is one whose object is text.
"""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from kgbf2.graph.curies import OBO, expand_curie, normalize_entity_ids
from kgbf2.reading.limits import MAX_PAIRS, LimitExceededError
from kgbf2.reading.loader import Report

S, P, O, LANGUAGE = map(pl.col, ("s", "p", "o", "language"))  # noqa: E741
TRIPLE_SCHEMA = pl.Schema(dict.fromkeys(("s", "p", "o", "language"), pl.String))
"""Subject, predicate and object. `language` is null for a link, and "" for an untagged literal."""
IS_LINK = LANGUAGE.is_null()
SYNTAX_ERROR_REMEDY = "If the file is truncated, download it again. Otherwise fix that line."
LOGIC_ONLY = "urn:logic-only:"
"""A parser adds this prefix to the predicate of a triple that only `logic` reads, and that makes no edge."""
TripleRow = tuple[str, str, str, str | None]


def is_blank(node: pl.Expr) -> pl.Expr:
    return node.str.starts_with("_:")


def is_in(node: pl.Expr, nodes: pl.Series) -> pl.Expr:
    return node.is_in(nodes.implode())


def drop_blank_nodes(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows in which neither the subject nor the object is a blank node."""
    return rows.filter(~is_blank(S), ~is_blank(O))


def extract_local_name(iri: pl.Expr) -> pl.Expr:
    return iri.str.extract(r"([^/#:]+)$")


def to_triple(s: pl.Expr, p: str | pl.Expr, o: pl.Expr, language: pl.Expr | None = None) -> list[pl.Expr]:
    """Return the `TRIPLE_SCHEMA` columns for a `select`. The objects are literals if `language` is passed."""
    columns = (s, pl.lit(p) if isinstance(p, str) else p, o, pl.lit(None) if language is None else language)
    return [column.cast(pl.String).alias(name) for name, column in zip(TRIPLE_SCHEMA, columns, strict=True)]


def build_chain_triples(node: str, chain: Sequence[str], superproperty: str) -> list[TripleRow]:
    """Return the `LOGIC_ONLY` triples of a property `chain`. The blank id `node` prefixes its nodes."""
    nodes = [*(f"{node} {index}" for index in range(len(chain))), "rdf:nil"]
    links = [
        (superproperty, "owl:propertyChainAxiom", nodes[0]),
        *((nodes[index], "rdf:first", member) for index, member in enumerate(chain)),
        *((nodes[index], "rdf:rest", nodes[index + 1]) for index in range(len(chain))),
    ]
    return [(s, LOGIC_ONLY + p, o, None) for s, p, o in links]


def join_bounded(left: pl.DataFrame, right: pl.DataFrame, on: str = "s") -> pl.DataFrame:
    """Inner-join `left` and `right`, or raise `LimitExceededError` if the result would be far larger."""
    max_rows = max(MAX_PAIRS, 10 * (len(left) + len(right)))
    if len(left) * len(right) > max_rows:
        counts = left.group_by(on).len().join(right.group_by(on).len(), on)
        if counts.select((pl.col("len").cast(pl.Int64) * pl.col("len_right")).sum()).item() > max_rows:
            raise LimitExceededError(f"its axioms multiply out to over {max_rows:,} links")
    return left.join(right, on, maintain_order="left")


def join_path(rows: pl.DataFrame, *steps: pl.DataFrame) -> pl.DataFrame:
    """Join each object to the next step's subject. Return the first subject with the last triple's values."""
    for step in steps:
        rows = join_bounded(rows.select("s", via=O), step.rename({"s": "via"}), "via").drop("via")
    return rows


def invert_links(rows: pl.DataFrame) -> pl.DataFrame:
    """Swap the subject and the object of each row."""
    return rows.with_columns(s=O, o=S)


def map_iris(rows: pl.DataFrame, transform: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Apply `transform` to every node and predicate of `rows`. Literals are left unchanged."""
    objects = rows.select(pl.when(IS_LINK).then(O)).to_series()
    nodes, row_count = transform(pl.concat([rows["s"], rows["p"], objects])), len(rows)
    return rows.with_columns(
        s=nodes.head(row_count), p=nodes.slice(row_count, row_count), o=pl.coalesce(nodes.tail(row_count), O)
    )


def compact_iris(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Compact the IRIs of `rows` to CURIEs, and record their namespaces in `report`."""
    compacted = map_iris(rows, normalize_entity_ids)
    record_namespaces(rows["s"], compacted["s"], report)
    return compacted


def record_namespaces(iris: pl.Series, ids: pl.Series, report: Report) -> None:
    """Record each prefix's most frequent namespace, if it is not the default one.

    Several namespaces can share a prefix, and an exported patch must use the same one as the file.
    """
    iri, (prefix, local_id) = pl.col("iri"), (pl.col("id").str.splitn(":", 2).struct[i] for i in range(2))
    subjects = pl.LazyFrame({"iri": iris, "id": ids}).filter(iri != iri.shift(fill_value=""))
    most_frequent = (
        subjects.filter(iri != pl.col("id"), iri.str.starts_with("http"), iri.str.ends_with(local_id))
        .group_by(prefix=prefix, namespace=iri.str.strip_suffix(local_id))
        .len()
        .sort("len", "namespace")
        .unique("prefix", keep="last")
    )
    for name, namespace, _ in most_frequent.collect().rows():
        if namespace not in (expand_curie(f"{name}:"), f"{OBO}{name}_"):
            report.namespaces.setdefault(name, namespace)


def build_triple_table(rows: Iterable[TripleRow], report: Report) -> pl.DataFrame:
    """Build a `TRIPLE_SCHEMA` table with compacted IRIs from `rows`."""
    return compact_iris(pl.DataFrame(list(rows), TRIPLE_SCHEMA, orient="row"), report)


class TripleStore:
    """The triples that no conversion rule has consumed yet, partitioned by predicate.

    `take_*` methods remove the triples that they return, and `peek_*` methods do not. Triples that remain
    after all rules become plain facts, or are counted as skipped.
    """

    def __init__(self, rows: pl.DataFrame, report: Report) -> None:
        self.report = report
        self._empty = TRIPLE_SCHEMA.to_frame()
        self._partitions: dict[tuple[str, bool], pl.DataFrame] = {}  # Keyed by (predicate, is_link).
        self._indexed_type_rows, self._used_types = self._empty, set[str]()
        self.add_triples(rows)

    def __contains__(self, predicate: str) -> bool:
        return (predicate, True) in self._partitions or (predicate, False) in self._partitions

    def get_predicates(self) -> list[str]:
        return sorted({predicate for predicate, _ in self._partitions})

    def get_subjects(self) -> pl.Series:
        return pl.concat([self._empty["s"], *(rows["s"] for rows in self._partitions.values())]).unique()

    def get_instances(self, *types: str) -> pl.Series:
        """Return the nodes whose `rdf:type` is one of `types`."""
        rows = self._partitions.get(("rdf:type", True), self._empty)
        if rows is not self._indexed_type_rows:
            self._indexed_type_rows, self._used_types = rows, set(rows["o"].unique())
        if self._used_types.isdisjoint(types):  # Most rules ask for types that the source does not use.
            return self._empty["s"]
        return rows.filter(O.is_in(types))["s"]

    def add_triples(self, *frames: pl.DataFrame) -> None:
        rows = pl.concat(frames).with_columns(is_link=IS_LINK)
        for key, partition in rows.partition_by("p", "is_link", as_dict=True).items():
            added = partition[list(TRIPLE_SCHEMA)]
            self._partitions[key] = (
                pl.concat([self._partitions[key], added]) if key in self._partitions else added
            )

    def take_links(self, *predicates: str) -> pl.DataFrame:
        return self._get_rows([(predicate, True) for predicate in predicates], remove=True)

    def peek_links(self, *predicates: str) -> pl.DataFrame:
        return self._get_rows([(predicate, True) for predicate in predicates], remove=False)

    def take_literals(self, *predicates: str) -> pl.DataFrame:
        return self._get_rows([(predicate, False) for predicate in predicates], remove=True)

    def peek_literals(self, *predicates: str) -> pl.DataFrame:
        return self._get_rows([(predicate, False) for predicate in predicates], remove=False)

    def take_values(self, *predicates: str) -> pl.DataFrame:
        """Remove and return both the links and the literals of `predicates`."""
        return pl.concat([self.take_links(*predicates), self.take_literals(*predicates)])

    def drop_nodes(self, nodes: pl.Series, reason: str, *, include_incoming: bool = False) -> None:
        """Remove the triples whose subject is in `nodes`, and report them as skipped for `reason`.

        With `include_incoming`, also remove the links whose object is in `nodes`.
        """
        if nodes.is_empty():
            return
        is_dropped = is_in(S, nodes) | (IS_LINK & is_in(O, nodes)) if include_incoming else is_in(S, nodes)
        predicates = self._get_rows(list(self._partitions), remove=False).select(P.filter(is_dropped))["p"]
        self.report.skip(reason, len(predicates))
        self.add_triples(self.take_values(*predicates.unique()).filter(~is_dropped))

    def _get_rows(self, keys: list[tuple[str, bool]], *, remove: bool) -> pl.DataFrame:
        get_partition = self._partitions.pop if remove else self._partitions.__getitem__
        partitions = [get_partition(key) for key in keys if key in self._partitions]
        return pl.concat(partitions) if partitions else self._empty
