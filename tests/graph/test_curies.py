import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgbf2.graph.curies import (
    NAMESPACES,
    OBO,
    OBO_PREFIXES,
    expand_curie,
    normalize_entity_ids,
    normalize_relation_ids,
)


@pytest.mark.parametrize(
    ("identifier", "id"),
    [
        (f"{OBO}HP_0000118", "HP:0000118"),
        (f"{OBO}APOLLO_SV_00000001", "APOLLO_SV:00000001"),
        (f"{OBO}NCBITaxon_species_group", "NCBITaxon:species_group"),
        ("http://id.nlm.nih.gov/mesh/D015738", "MESH:D015738"),
        ("https://id.nlm.nih.gov/mesh/2015/D015738", "MESH:D015738"),
        ("<http://purl.bioontology.org/ontology/MSH/D015738>", "MESH:D015738"),
        ("https://identifiers.org/mesh:D015738", "MESH:D015738"),
        ("http://purl.bioontology.org/ontology/ATC/A02", "ATC:A02"),
        ("http://linkedlifedata.com/resource/umls/id/C0001206", "UMLS:C0001206"),
        ("http://schema.org/Person", "schema:Person"),
        ("hp:0000118", "HP:0000118"),
        ("UMLS_CUI:C0001206", "UMLS:C0001206"),
        ("cafe\u0301", "café"),
    ],
)
def test_identifier_variants_normalize_to_one_id(identifier, id):
    assert normalize_entity_ids(pl.Series([identifier, id, None])).to_list() == [id, id, None]


def test_unknown_identifiers_are_unchanged():
    ids = ["NA", "null", "00260881", "_hypernym", "/film/actor", "<Paris>", "http://example.org/a", "x:y"]
    assert normalize_entity_ids(pl.Series(ids)).to_list() == ids
    assert normalize_relation_ids(pl.Series(ids)).to_list() == ids


def test_prefix_is_added_only_to_unprefixed_ids():
    assert normalize_entity_ids(pl.Series(["D1", "HP:1", "?"]), "mesh:").to_list() == ["MESH:D1", "HP:1", "?"]
    assert normalize_entity_ids(pl.Series(["a"]), "$1").to_list() == ["$1:a"]


def test_common_relations_normalize_to_readable_names():
    is_a = ["is_a", "isa", "biolink:subclass_of", NAMESPACES["rdfs"][0] + "subClassOf"]
    part_of = ["part_of", "BFO:0000050", f"{OBO}BFO_0000050", f"{OBO}so#part_of"]
    assert normalize_relation_ids(pl.Series(is_a + part_of)).to_list() == ["is_a"] * 4 + ["part_of"] * 4


def test_every_prefix_round_trips():
    ids = [f"{prefix}:X1" for prefix in (*NAMESPACES, *OBO_PREFIXES)]
    assert normalize_entity_ids(pl.Series([expand_curie(id) for id in ids])).to_list() == ids


ID_PREFIXES = st.sampled_from(["", "mesh:", "HP:", OBO, *(iris[0] for iris in NAMESPACES.values())])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(ID_PREFIXES, st.text("aZ1_/#:é", max_size=6)).map("".join), min_size=1, max_size=4))
def test_normalization_is_idempotent_and_elementwise(identifiers):
    ids = normalize_entity_ids(pl.Series(identifiers))
    assert normalize_entity_ids(ids).to_list() == ids.to_list()
    assert [normalize_entity_ids(pl.Series([identifier]))[0] for identifier in identifiers] == ids.to_list()
