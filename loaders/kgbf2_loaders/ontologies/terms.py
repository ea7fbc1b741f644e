"""Conversion of the annotations of terms and properties to the entity and relation tables."""

from collections.abc import Sequence

import polars as pl

from kgbf2.graph.curies import expand_curie, expand_obo_id, normalize_entity_ids, normalize_relation_ids
from kgbf2.graph.schema import CITED_LABEL_RANK, ENTITIES, IS_A, PRIMARY_LABEL_RANK, RELATIONS
from kgbf2.reading.loader import Report
from kgbf2_loaders.languages import IS_ACCEPTED_LANGUAGE, LANGUAGE_RANK, rank_languages
from kgbf2_loaders.ontologies.axioms import SUBCLASS, TOP_CLASSES
from kgbf2_loaders.ontologies.obsolescence import REPLACEMENT_PREDICATES
from kgbf2_loaders.ontologies.text_properties import TextProperties
from kgbf2_loaders.ontologies.triples import (
    LANGUAGE,
    O,
    P,
    S,
    TripleStore,
    drop_blank_nodes,
    extract_local_name,
    is_blank,
    is_in,
    join_path,
)

_XREF_PREDICATES = ("oboInOwl:hasDbXref", "oboInOwl:hasAlternativeId", "skos:exactMatch", "skos:closeMatch")
_CATEGORY_PREDICATES = ("oboInOwl:hasOBONamespace", "skos:inScheme", "umls2rdf:hasSTY", "biolink:category")
_CLASS_TYPES = ("owl:Class", "rdfs:Class")
_BUILT_IN_ID = r"^(owl|rdfs?|xsd):"
_OBJECT_PROPERTY_TYPES = (
    *("owl:ObjectProperty", "owl:TransitiveProperty", "owl:SymmetricProperty", "owl:AsymmetricProperty"),
    *("owl:ReflexiveProperty", "owl:IrreflexiveProperty", "owl:InverseFunctionalProperty"),
)
_OTHER_PROPERTY_TYPES = (
    "rdf:Property",
    "owl:AnnotationProperty",
    "owl:DatatypeProperty",
    "owl:FunctionalProperty",
)
_ID, _LABEL = pl.col("id"), pl.col("label")


def extract_instance_facts(triples: TripleStore, class_facts: pl.DataFrame) -> pl.DataFrame:
    """Return an `rdf:type` fact from each individual to each of its classes that this ontology defines."""
    hierarchy = class_facts.filter(relation=SUBCLASS)
    classes = pl.concat([triples.get_instances(*_CLASS_TYPES), hierarchy["head"], hierarchy["tail"]])
    instances = drop_blank_nodes(triples.peek_links("rdf:type")).filter(
        is_in(O, classes), ~O.str.contains(_BUILT_IN_ID), ~O.str.starts_with("skos:")
    )
    return instances.select(axiom=pl.lit("asserted"), head=S, relation=P, tail=O)


def extract_entities(
    triples: TripleStore, properties: TextProperties, languages: Sequence[str], obsolete_ids: pl.Series
) -> pl.DataFrame:
    """Consume the annotations of terms, and return one entity row per term that has any."""
    types = _filter_annotations(triples, triples.take_links("rdf:type").filter(~is_blank(O)))
    categories = _filter_annotations(triples, triples.take_values(*_CATEGORY_PREDICATES))
    categories = pl.concat([types.filter(~O.str.contains(_BUILT_IN_ID)), categories])
    xrefs = _filter_annotations(triples, triples.take_values(*_XREF_PREDICATES))
    replacements = _filter_annotations(triples, triples.take_values(*REPLACEMENT_PREDICATES))
    labels, synonyms, definitions = _extract_texts(triples, properties, languages)
    attributes = [
        labels.lazy(),
        definitions.lazy(),
        synonyms.lazy().group_by("s").agg(synonyms=pl.struct(text=O, scope="scope")),
        categories.lazy().group_by("s").agg(types=O),
        xrefs.with_columns(normalize_entity_ids(xrefs["o"])).lazy().group_by("s").agg(xrefs=O),
        replacements.with_columns(normalize_entity_ids(replacements["o"]))
        .lazy()
        .group_by("s")
        .agg(replaced_by=O),
    ]
    annotations = (types, categories, xrefs, replacements, labels, synonyms, definitions)
    subjects = pl.concat([obsolete_ids, *(frame["s"] for frame in annotations)]).unique()
    # The classes of oboInOwl, such as `Synonym` and `ObsoleteClass`, are syntax and not terms.
    is_entity = ~is_blank(S) & ~S.is_in(TOP_CLASSES) & ~S.str.starts_with("oboInOwl:")
    rows = subjects.to_frame("s").lazy().filter(is_entity)
    for attribute in attributes:
        rows = rows.join(attribute, "s", "left")
    return rows.with_columns(obsolete=is_in(S, obsolete_ids)).rename({"s": "id"}).collect()


def build_entity_table(entities: pl.DataFrame, linked_ids: pl.Series) -> pl.LazyFrame:
    """Return `ENTITIES` rows for `entities` and for the `linked_ids` that have no annotations.

    An unlabeled IRI gets its last segment as a fallback label, ranked below a label from any other source.
    """
    unannotated = linked_ids.to_frame("id").join(entities, "id", "anti")
    last_segment = pl.when(_LABEL.is_null()).then(_ID).str.extract(r"^https?://.+[/#](\p{L}[\p{L}_-]*)$")
    rows = pl.concat([entities, unannotated], how="diagonal").lazy()
    return ENTITIES.conform_frame(
        rows.with_columns(
            _LABEL.fill_null(last_segment.str.replace_all("_", " ")),
            rank=pl.when(_LABEL.is_null(), _ID.str.starts_with("http"))
            .then(2 * CITED_LABEL_RANK)
            .otherwise("rank"),
        )
    )


def drop_external_declarations(entities: pl.DataFrame, linked_ids: pl.Series, report: Report) -> pl.DataFrame:
    """Drop the terms of other ontologies that have no annotation and are not in `linked_ids`.

    OWL declares every term that it mentions. A prefix is external if no labeled entity has it.
    """
    prefix = _ID.str.splitn(":", 2).struct[0]
    local_prefixes = entities.filter(_LABEL.is_not_null()).select(prefix.unique()).to_series()
    if local_prefixes.is_empty():
        return entities
    is_external = (
        ~is_in(prefix, local_prefixes) & ~prefix.is_in(["http", "https", "urn"]) & _ID.str.contains(":")
    )
    is_unannotated = pl.all_horizontal(pl.exclude("id", "obsolete").is_null(), ~pl.col("obsolete"))
    dropped_ids = entities.filter(is_unannotated).filter(is_external, ~is_in(_ID, linked_ids))["id"]
    report.skip("terms of other ontologies that are only declared", len(dropped_ids))
    return entities.filter(~is_in(_ID, dropped_ids))


def _filter_annotations(triples: TripleStore, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` that are not empty and involve no blank node, and report the others as skipped."""
    valid = rows.filter(~is_blank(S), LANGUAGE.is_not_null() | ~is_blank(O), O != "")
    skipped_count = rows.filter(P != "rdf:type").height - valid.filter(P != "rdf:type").height
    triples.report.skip("annotations that are empty, or of blank nodes", skipped_count)
    return valid


def drop_merged_ids(triples: TripleStore, properties: TextProperties) -> None:
    """Drop the unlabeled "terms merged" class that OWL has for each OBO `alt_id`. Its xref remains."""
    merged = triples.peek_links("IAO:0000231").filter(o="IAO:0000227")
    if len(merged):
        unlabeled = merged.join(triples.peek_literals(*properties.labels), "s", "anti")
        triples.drop_nodes(unlabeled["s"], "statements about ids that were merged into other terms")


def _extract_texts(
    triples: TripleStore, properties: TextProperties, languages: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Return the labels, synonyms and descriptions. A language outside `languages` is only a fallback."""

    def take_ranked(predicates: Sequence[str]) -> pl.DataFrame:
        rows = triples.take_literals(*predicates).with_columns(O.str.strip_chars())
        return rank_languages(_filter_annotations(triples, rows), languages)

    label_order = (LANGUAGE_RANK, P.cast(pl.Enum(properties.labels)))
    labels, other_labels = _split_best(take_ranked(properties.labels), *label_order)
    # Among the accepted languages, a definition in any of them is preferred to a comment.
    definition_order = (~IS_ACCEPTED_LANGUAGE, P.cast(pl.Enum(properties.definitions)), LANGUAGE_RANK)
    definitions, other_definitions = _split_best(take_ranked(properties.definitions), *definition_order)
    names = pl.concat([other_labels, take_ranked(list(properties.synonym_scopes))])
    synonyms = names.filter(IS_ACCEPTED_LANGUAGE).with_columns(
        scope=P.replace_strict(properties.synonym_scopes, default="exact")
    )
    triples.report.skip("labels and synonyms in other languages", len(names) - len(synonyms))
    triples.report.skip("comments and further definitions of terms that have one", len(other_definitions))
    rank = PRIMARY_LABEL_RANK + pl.when(IS_ACCEPTED_LANGUAGE).then(0).otherwise(LANGUAGE_RANK)
    return labels.select(S, label=O, rank=rank), synonyms, definitions.select(S, description=O)


def _split_best(texts: pl.DataFrame, *sort_keys: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `texts` into each subject's first text by `sort_keys`, and its other distinct texts."""
    has_several = texts["s"].is_duplicated()
    if not has_several.any():
        return texts, texts.clear()
    candidates = (
        texts.filter(has_several).sort(*sort_keys, O).unique(["s", "o"], keep="first", maintain_order=True)
    )
    is_best = candidates["s"].is_first_distinct()
    return pl.concat([texts.filter(~has_several), candidates.filter(is_best)]), candidates.filter(~is_best)


def extract_properties(
    triples: TripleStore, properties: TextProperties, languages: Sequence[str]
) -> pl.DataFrame:
    """Consume all statements about properties, so that they become relations and not entities.

    Return one relation row per property, with an extra column `is_object_property`.
    """
    inverses = drop_blank_nodes(triples.take_links("owl:inverseOf", "schema:inverseOf"))
    domains = _take_class_links(triples, "rdfs:domain", "schema:domainIncludes")
    ranges = _take_class_links(triples, "rdfs:range", "schema:rangeIncludes")
    hierarchy = drop_blank_nodes(triples.peek_links("rdfs:subPropertyOf", "owl:equivalentProperty"))
    object_properties = pl.concat(
        [triples.get_instances(*_OBJECT_PROPERTY_TYPES), inverses["s"], inverses["o"]]
    )
    other_properties = triples.get_instances(*_OTHER_PROPERTY_TYPES)
    ids = pl.concat([object_properties, other_properties, domains["s"], ranges["s"], hierarchy["s"]])
    ids = pl.concat([ids, pl.Series(triples.get_predicates(), dtype=pl.String)]).unique()

    labels = rank_languages(triples.peek_literals(*properties.labels).filter(is_in(S, ids)), languages)
    inverse_pairs = pl.concat([inverses.select(S, inverse=O), inverses.select(s=O, inverse=S)])
    rows = (
        ids.to_frame("s")
        .lazy()
        .filter(~is_blank(S))
        .join(labels.lazy().group_by("s").agg(label=O.sort_by(LANGUAGE_RANK, O).first()), "s", "left")
        .join(inverse_pairs.lazy().group_by("s").min(), "s", "left")
        .join(domains.lazy().group_by("s").agg(domain=O), "s", "left")
        .join(ranges.lazy().group_by("s").agg(range=O), "s", "left")
        .with_columns(
            symmetric=is_in(S, triples.get_instances("owl:SymmetricProperty")),
            transitive=is_in(S, triples.get_instances("owl:TransitiveProperty")),
            is_object_property=is_in(S, object_properties),
        )
        .rename({"s": "id"})
        .collect()
    )
    # With OWL punning, a property's IRI may also name a class or an individual, which stays an entity.
    unpunned = ids.filter(~ids.is_in(triples.get_instances("owl:Class", "owl:NamedIndividual").implode()))
    non_entities = pl.concat([unpunned, triples.get_instances("rdfs:Datatype")]).to_frame("s")
    triples.drop_nodes(
        non_entities.filter(~is_blank(S))["s"], "other statements about properties and datatypes"
    )
    return rows


def build_relation_table(properties: pl.DataFrame, used_relations: pl.Series) -> pl.LazyFrame:
    """Return `RELATIONS` rows for the object properties and `used_relations`.

    The characteristics that RDFS, OWL and SKOS define for their own relations are added.
    """
    rows = properties.filter(pl.col("is_object_property") | is_in(_ID, used_relations)).drop(
        "is_object_property"
    )
    rows = pl.concat([rows, used_relations.to_frame("id").join(rows, "id", "anti")], how="diagonal")
    name = pl.lit(normalize_relation_ids(rows["id"]))
    return RELATIONS.conform_frame(
        rows.lazy().with_columns(
            _LABEL.fill_null(pl.when(name == _ID).then(extract_local_name(_ID))),
            pl.col("symmetric") | name.is_in(["related", "same_as", "equivalent_to"]),
            pl.col("transitive") | (name == IS_A),
            acyclic=name.is_in([IS_A, "broader", "narrower", "part_of", "has_part"]),
            iri=pl.Series([_expand_relation_id(id) for id in rows["id"]], dtype=pl.String),
        )
    )


def _expand_relation_id(id: str) -> str | None:
    """Return the IRI of `id`, also for the legacy prefix `OBO_REL`, which normalizing the id removes."""
    return expand_obo_id(id) if id.startswith("OBO_REL:") else expand_curie(id)


def _take_class_links(triples: TripleStore, *predicates: str) -> pl.DataFrame:
    """Consume the links of `predicates`, and return those to named classes, with unions expanded."""
    rows = triples.take_links(*predicates)
    classes = drop_blank_nodes(pl.concat([rows, join_path(rows, triples.peek_links("owl:unionOf"))]))
    return classes.filter(~O.is_in(TOP_CLASSES))
