"""The Biolink Model's predicates, as extracted from its schema by `tools/biolink_predicates.py`."""

from functools import cache
from importlib.resources import files

import msgspec

from kgbf2.graph.schema import CO_OCCURRENCE

PREFIX = "biolink:"
_PREFERRED_PREDICATES = {
    "skos:exactMatch": "exact_match",  # Biolink also lists it under `same_as`.
    "equivalent_to": "same_as",
    # Biolink expresses the direction as a qualifier.
    **dict.fromkeys(("positively_regulates", "negatively_regulates"), "regulates"),
    CO_OCCURRENCE: "occurs_together_in_literature_with",
}


class BiolinkPredicates(msgspec.Struct, frozen=True):
    """Predicate names, without the prefix `biolink:`."""

    version: str
    predicates: frozenset[str]
    """The predicates that are not deprecated."""
    symmetric: frozenset[str]
    inverses: dict[str, str]
    """One direction of each inverse pair."""
    mappings: dict[str, str]
    """The predicate for each canonical relation id that is one of its exact or narrow mappings."""


@cache
def load_predicates() -> BiolinkPredicates:
    content = files("kgbf2.graph").joinpath("biolink_predicates.json").read_bytes()
    return msgspec.json.decode(content, type=BiolinkPredicates)


def map_to_predicate(relation: str) -> str:
    """Return the Biolink predicate for the id `relation`, by name or by mapping, or else `related_to`.

    >>> [map_to_predicate(relation) for relation in ("is_a", "RO:0002448", "Interacts with", "likes")]
    ['biolink:subclass_of', 'biolink:regulates', 'biolink:interacts_with', 'biolink:related_to']
    """
    if relation.startswith(PREFIX):
        return relation
    biolink = load_predicates()
    candidates = (
        _PREFERRED_PREDICATES.get(relation),
        relation,
        biolink.mappings.get(relation),
        relation.lower().replace(" ", "_"),
    )
    return PREFIX + next((name for name in candidates if name and name in biolink.predicates), "related_to")


def is_claim_qualifier(slot: str) -> bool:
    """Return whether the association slot `slot` narrows the claim, so that its negation denies less.

    >>> is_claim_qualifier("object_direction_qualifier"), is_claim_qualifier("frequency_qualifier")
    (True, False)
    """
    is_qualifier = slot.endswith(("qualifier", "qualifiers", "qualified_predicate"))
    return is_qualifier and not slot.endswith("frequency_qualifier")
