"""Infers the kind of each term of a patch, and the axiom that asserts each of its links."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from kgbf2.curation.patches.contents import CLASS, CONCEPT, INDIVIDUAL, AxiomType, LinkEdit, TermKind, Triple
from kgbf2.graph.schema import BROADER, EQUIVALENT_TO, INSTANCE_OF, IS_A, NARROWER, RELATED
from kgbf2.graph.source_graph import SourceGraph

_MAPPING_RELATIONS = [f"skos:{kind}Match" for kind in ("exact", "close", "broad", "narrow", "related")]
_FIXED_AXIOM_TYPES = {
    IS_A: AxiomType.SUBCLASS,
    INSTANCE_OF: AxiomType.MEMBERSHIP,
    EQUIVALENT_TO: AxiomType.EQUIVALENCE,
    **dict.fromkeys(("same_as", BROADER, NARROWER, RELATED), AxiomType.PLAIN),
    **dict.fromkeys((*_MAPPING_RELATIONS, "oboInOwl:hasDbXref"), AxiomType.MAPPING),
}
_ENDPOINT_KINDS = {
    **dict.fromkeys((IS_A, EQUIVALENT_TO), (CLASS, CLASS)),
    **dict.fromkeys((BROADER, NARROWER), (CONCEPT, CONCEPT)),
    INSTANCE_OF: (INDIVIDUAL, CLASS),
}
"""The kinds that a relation implies for its head and its tail."""
_REQUIRED_KINDS = _ENDPOINT_KINDS | {"same_as": (INDIVIDUAL, INDIVIDUAL)}
_DECLARED_KINDS = {"owl:NamedIndividual": INDIVIDUAL, "skos:Concept": CONCEPT}
_KIND_PRIORITY = (CLASS, CONCEPT, INDIVIDUAL)
_KIND_NAMES = {CLASS: "a class", INDIVIDUAL: "an individual"}
_IS_RESTRICTION = pl.col("axiom") != "asserted"


class AxiomTypeResolver:
    """Infers the axiom type of a new link from how `ontology` uses its relation and its two terms.

    `added` are the accepted links, and `term_ids` must include every term of a link that is passed in later.
    `existential_relations` link classes by restrictions. With `declares_classes`, a term of `ontology` is a
    class unless it is known to be something else.
    """

    def __init__(
        self,
        ontology: SourceGraph,
        added: Sequence[Triple],
        term_ids: Collection[str],
        existential_relations: Collection[str],
        *,
        is_owl: bool,
        declares_classes: bool,
    ) -> None:
        self._is_owl = is_owl
        self._existential_relations = existential_relations
        self._facts = facts = ontology.facts
        self._direct_relations = set(facts.remove(_IS_RESTRICTION)["relation"].unique())
        self._links_individuals: dict[str, bool] = {}
        has_skos_hierarchy = not self._direct_relations.isdisjoint((BROADER, NARROWER))
        self.default_kind = CONCEPT if has_skos_hierarchy and IS_A not in self._direct_relations else CLASS

        self._source_kinds = _find_source_kinds(ontology, term_ids, existential_relations, declares_classes)
        """The kinds of each term in `ontology`. A punned term has several."""
        added_kinds = defaultdict(set)
        for head, relation, tail in added:
            for id, kind in zip((head, tail), _ENDPOINT_KINDS.get(relation, ()), strict=False):
                added_kinds[id].add(kind)
        self.term_kinds = {
            id: min(kinds, key=_KIND_PRIORITY.index)
            for id, kinds in (added_kinds | self._source_kinds).items()
        }

    def infer_axiom_type(self, head: str, relation: str, tail: str) -> AxiomType:
        if relation in _FIXED_AXIOM_TYPES:
            return _FIXED_AXIOM_TYPES[relation]
        is_existential = relation in self._existential_relations
        default_kind = self.default_kind if is_existential else None
        head_kind, tail_kind = (self.term_kinds.get(id, default_kind) for id in (head, tail))
        if head_kind not in (CLASS, INDIVIDUAL):
            return AxiomType.PLAIN
        # A relation that an OWL ontology does not use yet is treated as an object property.
        is_object_property = is_existential or (
            self._is_owl
            and (relation not in self._direct_relations or self._is_between_individuals(relation))
        )
        if not is_object_property:
            return AxiomType.PLAIN
        if head_kind is CLASS:
            return AxiomType.RESTRICTION
        return AxiomType.INDIVIDUAL_RESTRICTION if tail_kind is CLASS else AxiomType.ASSERTION

    def check_kinds(self, edit: LinkEdit) -> str | None:
        """Return the reason why `edit` would make a class an individual or the reverse, or else None."""
        if edit.axiom_type is AxiomType.INDIVIDUAL_RESTRICTION and not edit.is_removal:
            return (
                f"It links the individual {edit.head} to the class {edit.tail}. Link it to an individual, or "
                f"give it the type `{edit.relation} some {edit.tail}` manually."
            )
        if edit.is_removal or not self._is_owl:
            return None
        for id, required in zip((edit.head, edit.tail), _REQUIRED_KINDS.get(edit.relation, ()), strict=False):
            kind = self.term_kinds.get(id, required)
            is_punned = required in self._source_kinds.get(id, ())
            if {kind, required} == {CLASS, INDIVIDUAL} and not is_punned:
                return (
                    f"{id} is {_KIND_NAMES[kind]}, and {edit.relation} would make it "
                    f"{_KIND_NAMES[required]}. Use is_a between classes, and instance_of for an individual."
                )
        return None

    def _is_between_individuals(self, relation: str) -> bool:
        """Return whether the facts of `relation` link individuals, and none of them a class."""
        if relation not in self._links_individuals:
            facts = self._facts
            ids = pl.concat([*facts.filter(relation=relation)["head", "tail"]]).implode()
            memberships, hierarchy = facts.filter(relation=INSTANCE_OF), facts.filter(relation=IS_A)
            class_ids = pl.concat([hierarchy["head"], hierarchy["tail"], memberships["tail"]])
            self._links_individuals[relation] = (
                memberships["head"].is_in(ids).any() and not class_ids.is_in(ids).any()
            )
        return self._links_individuals[relation]


def _find_source_kinds(
    ontology: SourceGraph,
    term_ids: Collection[str],
    existential_relations: Collection[str],
    declares_classes: bool,
) -> dict[str, set[TermKind]]:
    """Return the kinds that the declarations and the facts of `ontology` give each of `term_ids`."""
    ids = pl.Series(list(term_ids), dtype=pl.String).implode()
    kinds = defaultdict(set)
    assertion_ids = set()
    for side, column in enumerate(("head", "tail")):
        usage = ontology.facts.filter(pl.col(column).is_in(ids)).select(column, "relation", _IS_RESTRICTION)
        for id, relation, is_restriction in usage.unique().iter_rows():
            if relation in _ENDPOINT_KINDS:
                kinds[id].add(_ENDPOINT_KINDS[relation][side])
            elif is_restriction and column == "head":
                kinds[id].add(CLASS)
            elif not is_restriction and relation in existential_relations:
                assertion_ids.add(id)
    entities = ontology.scan_entity_rows().filter(pl.col("id").is_in(ids)).select("id", "label", "types")
    for id, label, types in entities.collect().iter_rows():
        if declared_kinds := {_DECLARED_KINDS[name] for name in types if name in _DECLARED_KINDS}:
            kinds[id] |= declared_kinds
        elif id not in kinds and declares_classes and label:
            kinds[id].add(CLASS)
    # An object property has direct triples only between individuals, but a table may state any link so.
    has_individuals = not declares_classes and (ontology.facts["relation"] == INSTANCE_OF).any()
    return {**({id: {INDIVIDUAL} for id in assertion_ids} if has_individuals else {}), **kinds}
