"""Parser for the OBO flat file format, 1.0 to 1.4, which produces the triples of its mapping to OWL.

Polars splits all lines at once. The parser is lenient, because a strict one would reject a whole file for
one invalid date or xref.
"""

from collections.abc import Iterator

import polars as pl

from kgbf2.graph.curies import NAMESPACES, OBO, normalize_entity_ids
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import validate_prefix_iri
from kgbf2.reading.loader import Report
from kgbf2_loaders.ontologies.triples import (
    IS_LINK,
    LOGIC_ONLY,
    SYNTAX_ERROR_REMEDY,
    TRIPLE_SCHEMA,
    O,
    P,
    S,
    build_chain_triples,
    is_in,
    record_namespaces,
    to_triple,
)

_TAG, _VALUE, _LINE, _STANZA, _STANZA_TYPE = map(pl.col, ("tag", "value", "line", "stanza", "stanza_type"))
_FIRST_TOKEN, _SECOND_TOKEN = _VALUE.str.extract(r"^[^\s!{]+", 0), _VALUE.str.extract(r"^\S+\s+([^\s!{]+)")
_NO_LANGUAGE = pl.lit("")
_QUOTED_STRING = r'"((?:[^"\\]|\\.)*)"'
_XREF_ID = r'^(?:\\.|[^\s"!{])+(?: +[^\s"!{(\[](?:\\.|[^\s"!{])*)*'
"""Everything before the description. Real ids have unescaped spaces, as in `KEGG COMPOUND:C00001`."""
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\W": " ", **{f"\\{char}": char for char in '\\":,!()[]{}'}}

_STANZA_TYPES = {
    "[Term]": "owl:Class",
    "[Typedef]": "owl:ObjectProperty",
    "[Instance]": "owl:NamedIndividual",
}
_LINK_TAGS = {
    "instance_of": "rdf:type",
    "equivalent_to": "owl:equivalentClass",
    "disjoint_from": "owl:disjointWith",
    "inverse_of": "owl:inverseOf",
    "domain": "rdfs:domain",
    "range": "rdfs:range",
    "replaced_by": "IAO:0100001",
}
_TEXT_TAGS = {"name": "rdfs:label", "comment": "rdfs:comment", "namespace": "oboInOwl:hasOBONamespace"}
_BOOLEAN_TAGS = {
    "is_transitive": "owl:TransitiveProperty",
    "is_symmetric": "owl:SymmetricProperty",
    "is_metadata_tag": "owl:AnnotationProperty",
    "is_obsolete": "owl:DeprecatedClass",
}
_SYNONYM_TAGS = ("synonym", "exact_synonym", "broad_synonym", "narrow_synonym", "related_synonym")


class _ClauseStore:
    """The `tag: value` clauses of all stanzas by tag, each with its stanza's id `s` and `stanza_type`."""

    def __init__(self, file: InputFile, report: Report) -> None:
        self.file, self.report = file, report
        lines = _split_lines(file)
        self.header = lines.filter(_STANZA == 0)
        lines = lines.filter(_STANZA > 0)
        ids = lines.filter(tag="id").select(_STANZA, _LINE, s=_FIRST_TOKEN).drop_nulls()
        self.reject_rows(ids.filter(~_STANZA.is_first_distinct()), "this stanza has a second id")
        starts = lines.filter(_VALUE.is_null()).select(_STANZA, _LINE, stanza_type=_TAG)
        self.stanzas = starts.join(ids.drop("line"), "stanza", "left", maintain_order="left")
        self.reject_rows(self.stanzas.filter(S.is_null()), "this stanza has no id")
        clauses = lines.filter(_VALUE.is_not_null(), _TAG != "id")
        clauses = clauses.hstack(self.stanzas.select(S, _STANZA_TYPE)[clauses["stanza"] - 1])
        self._empty = clauses.clear()
        self._by_tag = {tag: rows for (tag,), rows in clauses.partition_by("tag", as_dict=True).items()}

    def take_clauses(self, *tags: str) -> pl.DataFrame:
        """Remove and return the clauses with `tags`."""
        return pl.concat([self._empty, *(self._by_tag.pop(tag) for tag in tags if tag in self._by_tag)])

    def peek_clauses(self, tag: str) -> pl.DataFrame:
        return self._by_tag.get(tag, self._empty)

    def get_header_values(self, tag: str) -> list[str]:
        return [value.partition(" !")[0].strip() for value in self.header.filter(tag=tag)["value"]]

    def reject_rows(self, rows: pl.DataFrame, problem: str) -> None:
        """Raise `problem` at the first line of `rows`, if there is one."""
        if len(rows):
            raise self.file.error(problem, SYNTAX_ERROR_REMEDY, rows["line"][0])

    def drop_malformed(self, rows: pl.DataFrame, problem: str) -> pl.DataFrame:
        """Drop the `rows` whose `o` is null, with a warning for each."""
        malformed = rows.filter(O.is_null())
        for line, tag in malformed.select("line", "tag").iter_rows():
            self.report.warn(self.file.path, f"this {tag} {problem}, and was skipped", line)
        self.report.skip("malformed clauses", len(malformed))
        return rows.drop_nulls("o")

    def report_unused(self) -> None:
        """Count all remaining clauses as skipped, and list their three most frequent tags."""
        tags = sorted(self._by_tag, key=lambda tag: -len(self._by_tag[tag]))
        names = ", ".join(tags[:3]) + (", ..." if len(tags) > 3 else "")
        self.report.skip(
            f"clauses that make no edge, name or definition ({names})", len(self.take_clauses(*tags))
        )


def parse_triples(file: InputFile, report: Report) -> pl.DataFrame:
    """Parse an OBO `file` into a triple table."""
    clauses = _ClauseStore(file, report)
    stanza_counts = clauses.stanzas["stanza_type"].value_counts().rows()
    report.read.update({f"{stanza_type[1:-1].lower()}s": count for stanza_type, count in stanza_counts})
    xrefs = clauses.peek_clauses("xref")
    logic = pl.concat(_convert_logic(clauses))
    edges = pl.concat(_convert_edges(clauses))
    _check_truncation(clauses, edges)
    parts = [*_convert_declarations(clauses), edges, logic, *_convert_annotations(clauses)]
    rows = pl.concat(parts, rechunk=True)
    clauses.report_unused()
    return _normalize_ids(rows, clauses, xrefs)


def _normalize_ids(rows: pl.DataFrame, clauses: _ClauseStore, xrefs: pl.DataFrame) -> pl.DataFrame:
    """Expand and then compact the ids of `rows`. Each occurs many times, and few change."""
    subjects = rows["s"].unique(maintain_order=True)
    others = pl.concat([rows["p"].unique(), rows.filter(IS_LINK)["o"]]).unique()
    ids = pl.concat([subjects, others.filter(~others.is_in(subjects.implode()))])
    iris = _expand_ids(ids, clauses, xrefs)
    curies = normalize_entity_ids(iris)
    record_namespaces(iris.head(len(subjects)), curies.head(len(subjects)), clauses.report)
    old, new = ids.filter(ids != curies), curies.filter(ids != curies)
    if old.is_empty():
        return rows
    return rows.with_columns(
        pl.col("s", "p").replace(old, new), o=pl.when(IS_LINK).then(O.replace(old, new)).otherwise(O)
    )


def _split_lines(file: InputFile) -> pl.DataFrame:
    """Return `line`, `stanza` (0 in the header), `tag` and `value` (null where a stanza starts)."""
    text = pl.col("text")
    blocks = pl.DataFrame({"text": [block[:-1] for _, block in file.blocks()]}).lazy()
    lines = blocks.select(text.str.split("\n")).explode("text").with_row_index("line", 1)
    rows = (
        lines.with_columns(text.str.strip_chars().str.replace(r"^(\[\w+\])\s*!.*", "$1"))
        .filter(text != "", ~text.str.starts_with("!"))
        .with_columns(starts_stanza=text.str.starts_with("["), fields=text.str.splitn(":", 2))
        .select(
            _LINE,
            "starts_stanza",
            stanza=pl.col("starts_stanza").cum_sum(),
            tag=pl.col("fields").struct[0].str.strip_chars_end(),
            value=pl.col("fields").struct[1].str.strip_chars_start(),
        )
        .collect()
    )
    is_invalid = (
        pl.when("starts_stanza")
        .then(~_TAG.is_in(list(_STANZA_TYPES)))
        .otherwise(_VALUE.is_null() | _TAG.str.contains(" ", literal=True))
    )
    if len(invalid := rows.filter(is_invalid)):
        problem = "expected `tag: value` or the start of a [Term], [Typedef] or [Instance]"
        raise file.error(problem, SYNTAX_ERROR_REMEDY, invalid["line"][0])
    return rows.drop("starts_stanza")


def _convert_declarations(clauses: _ClauseStore) -> Iterator[pl.DataFrame]:
    """Yield the type of each stanza, and the ontology's IRI and imports."""
    yield clauses.stanzas.select(to_triple(S, "rdf:type", _STANZA_TYPE.replace(_STANZA_TYPES)))
    name = next(iter(clauses.get_header_values("ontology")), None)
    iri = pl.lit("_:ontology" if not name else name if "://" in name else OBO + name)
    yield pl.select(to_triple(iri, "rdf:type", pl.lit("owl:Ontology")))
    yield (
        clauses.header.filter(tag="import")
        .select(to_triple(iri, "owl:imports", _FIRST_TOKEN))
        .drop_nulls("o")
    )


def _convert_edges(clauses: _ClauseStore) -> Iterator[pl.DataFrame]:
    """Yield the triples of the logical clauses. A term's `relationship` is an existential restriction."""
    rows = clauses.take_clauses("is_a", "relationship", "intersection_of", *_LINK_TAGS)
    rows = rows.with_columns(p=_FIRST_TOKEN, o=_SECOND_TOKEN)
    lacks_target = P.is_null() | ((_TAG == "relationship") & O.is_null())
    clauses.reject_rows(rows.filter(lacks_target), "this link has no target")
    links = rows.filter(_entails_link()) if rows["value"].str.contains("{", literal=True).any() else rows
    clauses.report.skip(
        "links that hold only under a condition, or promise no target", len(rows) - len(links)
    )

    is_term = _STANZA_TYPE == "[Term]"
    has_relation = O.is_not_null() & _TAG.is_in(["relationship", "intersection_of"])
    axiom_predicate = (
        pl.when(_TAG == "intersection_of")
        .then(pl.lit("owl:intersectionOf"))
        .when(_TAG.is_in(list(_LINK_TAGS)))
        .then(_TAG.replace(_LINK_TAGS))
        .when(is_term)
        .then(pl.lit("rdfs:subClassOf"))
        .otherwise(pl.lit("rdfs:subPropertyOf"))
    )
    yield links.filter(~has_relation).select(to_triple(S, axiom_predicate, P))
    annotation_properties = clauses.peek_clauses("is_metadata_tag").filter(_FIRST_TOKEN == "true")["s"]
    is_assertion = ~is_term | is_in(P, annotation_properties)
    yield links.filter(has_relation, is_assertion).select(to_triple(S, P, O))
    restrictions, blank_node = links.filter(has_relation, ~is_assertion), "_:" + _LINE.cast(pl.String)
    yield restrictions.select(to_triple(S, axiom_predicate, blank_node))
    yield restrictions.select(to_triple(blank_node, "owl:onProperty", P))
    yield restrictions.select(to_triple(blank_node, "owl:someValuesFrom", O))


def _convert_logic(clauses: _ClauseStore) -> Iterator[pl.DataFrame]:
    """Yield the `LOGIC_ONLY` triples of unions, conditional links and property chains. None is consumed."""
    node = "_:logic " + _LINE.cast(pl.String)
    unions = clauses.peek_clauses("union_of").filter(stanza_type="[Term]")
    yield unions.select(to_triple(S, LOGIC_ONLY + "owl:unionOf", _FIRST_TOKEN)).drop_nulls("o")

    # Such a conjunct is not the existential restriction that `_convert_edges` makes of it, if it makes any.
    conjuncts = clauses.peek_clauses("intersection_of")
    is_inexact = _VALUE.str.contains(r"(?i)\{.*(cardinality|all_only|gci_\w+)\s*=") | is_in(
        _FIRST_TOKEN, clauses.peek_clauses("is_metadata_tag")["s"]
    )
    yield conjuncts.filter(is_inexact).select(to_triple(S, LOGIC_ONLY + "owl:intersectionOf", node))

    links = pl.concat([clauses.peek_clauses("is_a"), clauses.peek_clauses("relationship")])
    links = links.filter(_VALUE.str.contains("gci_relation", literal=True), stanza_type="[Term]")
    conditional = links.filter(~_VALUE.str.contains("(?i)cardinality|all_only")).with_columns(
        _VALUE.str.extract(rf'\b{name}\s*=\s*"([^"\s]+)"').alias(name)
        for name in ("gci_relation", "gci_filler")
    )
    is_parent = _TAG == "is_a"
    for s, p, o in (
        (node, "owl:intersectionOf", S),
        (node, "owl:intersectionOf", node + " condition"),
        (node + " condition", "owl:onProperty", pl.col("gci_relation")),
        (node + " condition", "owl:someValuesFrom", pl.col("gci_filler")),
        (node, "rdfs:subClassOf", pl.when(is_parent).then(_FIRST_TOKEN).otherwise(node + " link")),
        (node + " link", "owl:onProperty", pl.when(~is_parent).then(_FIRST_TOKEN)),
        (node + " link", "owl:someValuesFrom", pl.when(~is_parent).then(_SECOND_TOKEN)),
    ):
        if len(conditional):
            yield conditional.select(to_triple(s, LOGIC_ONLY + p, o)).drop_nulls("o")

    chain_rows = []
    for tag in ("holds_over_chain", "equivalent_to_chain", "transitive_over"):
        for line, id, value in clauses.peek_clauses(tag).select(_LINE, S, _VALUE).iter_rows():
            chain = [id] * (tag == "transitive_over") + value.split("!")[0].split("{")[0].split()
            chain_rows += build_chain_triples(f"_:chain {line}", chain, id) if len(chain) > 1 else []
    yield pl.DataFrame(chain_rows, TRIPLE_SCHEMA, orient="row")


def _entails_link() -> pl.Expr:
    """Return whether a clause states an unconditional, existential link, given its `{...}` qualifiers."""

    def has_qualifier(name: str, value: str = "") -> pl.Expr:
        # Skip quoted values, which may contain any text, and stop at a trailing comment.
        return _VALUE.str.contains(rf'^[^!{{]*\{{(?:{_QUOTED_STRING}|[^"}}])*\b(?:{name})\s*=\s*"?{value}')

    minimum = "minCardinality|cardinality"
    is_existential = has_qualifier("all_some", "true") | has_qualifier(minimum, "0*[1-9]")
    replaces_existential = has_qualifier("all_only", "true") | has_qualifier(f"{minimum}|maxCardinality")
    return ~has_qualifier("gci_relation|gci_filler") & (is_existential | ~replaces_existential)


def _convert_annotations(clauses: _ClauseStore) -> Iterator[pl.DataFrame]:
    """Yield the triples of names, definitions, synonyms, xrefs, Boolean tags and property values."""

    def to_literals(rows: pl.DataFrame, predicate: str | pl.Expr) -> pl.DataFrame:
        return rows.select(to_triple(S, predicate, O.str.replace_many(_ESCAPES), _NO_LANGUAGE))

    def take_quoted(*tags: str) -> pl.DataFrame:
        rows = clauses.take_clauses(*tags).with_columns(o=_VALUE.str.extract(f"^{_QUOTED_STRING}"))
        return clauses.drop_malformed(rows, "has no quoted text")

    without_qualifiers = _VALUE.str.replace(r'\s+(!\s.*|\{\S+=".*\}(\s*!.*)?)$', "")
    texts = clauses.take_clauses(*_TEXT_TAGS).with_columns(o=without_qualifiers)
    yield to_literals(texts, _TAG.replace(_TEXT_TAGS))
    for namespace in clauses.get_header_values("default-namespace")[:1]:
        terms = texts.filter(~is_in(S, texts.filter(tag="namespace")["s"]), tag="name", stanza_type="[Term]")
        yield terms.select(to_triple(S, _TEXT_TAGS["namespace"], pl.lit(namespace), _NO_LANGUAGE))
    yield to_literals(take_quoted("def"), "IAO:0000115")

    after_text = _VALUE.str.strip_prefix(pl.lit('"') + O + '"').str.strip_chars_start()
    scope = pl.when(_TAG == "synonym").then(after_text).otherwise(_TAG).str.head(5).str.to_lowercase()
    predicates = {name[:5].lower(): f"oboInOwl:has{name}Synonym" for name in ("Exact", "Broad", "Narrow")}
    synonyms = take_quoted(*_SYNONYM_TAGS)
    yield to_literals(synonyms, scope.replace_strict(predicates, default="oboInOwl:hasRelatedSynonym"))

    xrefs = clauses.take_clauses("xref", "xref_analog", "alt_id")
    xrefs = xrefs.with_columns(o=_VALUE.str.extract(_XREF_ID, 0))
    yield to_literals(clauses.drop_malformed(xrefs, "has no id"), "oboInOwl:hasDbXref")
    true_flags = clauses.take_clauses(*_BOOLEAN_TAGS).filter(_FIRST_TOKEN.str.to_lowercase() == "true")
    yield true_flags.select(to_triple(S, "rdf:type", _TAG.replace(_BOOLEAN_TAGS)))

    is_literal = _VALUE.str.contains('"', literal=True) & _SECOND_TOKEN.str.starts_with('"')
    values = clauses.take_clauses("property_value").with_columns(
        p=_FIRST_TOKEN,
        o=pl.when(is_literal).then(_VALUE.str.extract(rf"^\S+\s+{_QUOTED_STRING}")).otherwise(_SECOND_TOKEN),
        language=pl.when(is_literal).then(_NO_LANGUAGE),
    )
    values = clauses.drop_malformed(values, "has no value")
    yield values.select(to_triple(S, P, O.str.replace_many(_ESCAPES), pl.col("language")))
    properties = values.filter(_STANZA_TYPE != "[Instance]").select(P.unique())
    undeclared = properties.filter(~is_in(P, clauses.stanzas["s"]))
    yield undeclared.select(to_triple(P, "rdf:type", pl.lit("owl:AnnotationProperty")))


def _check_truncation(clauses: _ClauseStore, edges: pl.DataFrame) -> None:
    """Warn if `edges` refer to undefined local terms, and raise if the last line is also incomplete.

    OBO has no end marker, so dangling references are the only sign of truncation.
    """
    ids = clauses.stanzas.filter(stanza_type="[Term]")["s"]
    if ids.is_empty():
        return
    prefix = ids[len(ids) // 2].partition(":")[0] + ":"
    undefined = (
        edges.filter(O.str.starts_with(prefix), ~is_in(O, ids), P != "IAO:0100001")["o"].unique().sort()
    )
    if undefined.is_empty():
        return
    problem = f"{len(undefined):,} terms are referenced but never defined, such as {undefined[0]}"
    with clauses.file.open() as stream:
        ends_with_newline = stream.read().rstrip(b"\0 ").endswith((b"\n", b"\r"))
    if not ends_with_newline:
        remedy = "It seems truncated: download it again. If it is complete, add a final newline."
        raise clauses.file.error(f"{problem}, and the last line has no newline", remedy)
    clauses.report.warn(clauses.file.path, f"{problem}: the file may be an excerpt")


def _expand_ids(ids: pl.Series, clauses: _ClauseStore, xrefs: pl.DataFrame) -> pl.Series:
    """Expand ids as the OWL mapping does: an unprefixed relation to its xref, and an `idspace` to its IRI."""
    ontology = validate_prefix_iri(next(iter(clauses.get_header_values("ontology")), "")).removesuffix(".obo")
    unprefixed = [id for id in clauses.stanzas.filter(stanza_type="[Typedef]")["s"] if ":" not in id]
    iris = {
        id: f"{OBO}{ontology.partition('/')[0]}#{id}"
        for id in unprefixed
        if ontology and "://" not in ontology
    }
    aliases = xrefs.filter(S.is_in(unprefixed), _FIRST_TOKEN.str.contains(r"^\w+:\d+$")).select(
        S, o=_FIRST_TOKEN
    )
    iris |= dict(aliases.sort(O.str.contains("^(BFO|RO):"), O).rows())  # The last row wins, so BFO and RO do.
    declarations = [
        words[:2] for value in clauses.get_header_values("idspace") if len(words := value.split()) > 1
    ]
    idspaces = [
        (prefix, validate_prefix_iri(namespace))
        for prefix, namespace in declarations
        if namespace not in NAMESPACES.get(prefix, ())
    ]
    for prefix, namespace in idspaces:
        curies = ids.filter(ids.str.starts_with(f"{prefix}:"))
        iris |= {curie: namespace + curie.partition(":")[2] for curie in curies}
    return ids.replace(iris)
