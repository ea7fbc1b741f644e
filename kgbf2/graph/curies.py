"""Normalize entity and relation identifiers to canonical CURIEs, and expand CURIEs to IRIs.

A canonical id depends only on the identifier's text, never on the file that contains it. Workspaces store
these ids, so the prefix table is fixed here: the `prefixmaps` registry assigns other prefixes to several of
these namespaces. Compression also needs patterns (any OBO PURL, identifiers.org, BioPortal, annual MeSH
namespaces) that a `curies.Converter` cannot express.
"""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote

import polars as pl

from kgbf2.graph.schema import UNKNOWN_ENTITY

OBO = "http://purl.obolibrary.org/obo/"
MINTED_IRI_PREFIX = "urn:kgbf2:"
"""An id that has no IRI is exported as this prefix followed by the percent-encoded id."""
_BIOPORTAL = "http://purl.bioontology.org/ontology/"

NAMESPACES: dict[str, tuple[str, ...]] = {
    "rdf": ("http://www.w3.org/1999/02/22-rdf-syntax-ns#",),
    "rdfs": ("http://www.w3.org/2000/01/rdf-schema#",),
    "owl": ("http://www.w3.org/2002/07/owl#",),
    "xsd": ("http://www.w3.org/2001/XMLSchema#",),
    "skos": ("http://www.w3.org/2004/02/skos/core#",),
    "skosxl": ("http://www.w3.org/2008/05/skos-xl#",),
    "prov": ("http://www.w3.org/ns/prov#",),
    "oa": ("http://www.w3.org/ns/oa#",),
    "dc": ("http://purl.org/dc/elements/1.1/",),
    "dcterms": ("http://purl.org/dc/terms/",),
    "foaf": ("http://xmlns.com/foaf/0.1/",),
    "schema": ("https://schema.org/",),
    "oboInOwl": ("http://www.geneontology.org/formats/oboInOwl#",),
    "biolink": ("https://w3id.org/biolink/vocab/",),
    "wd": ("http://www.wikidata.org/entity/",),
    "wdt": ("http://www.wikidata.org/prop/direct/",),
    "dbr": ("http://dbpedia.org/resource/",),
    "dbo": ("http://dbpedia.org/ontology/",),
    "dbp": ("http://dbpedia.org/property/",),
    "lime": ("http://www.w3.org/ns/lemon/lime#",),
    "ontolex": ("http://www.w3.org/ns/lemon/ontolex#",),
    "vartrans": ("http://www.w3.org/ns/lemon/vartrans#",),
    "gwa": ("https://globalwordnet.github.io/schemas/wn#", "http://wordnet-rdf.princeton.edu/ontology#"),
    "ili": ("http://globalwordnet.org/ili/", "http://ili.globalwordnet.org/ili/"),
    "meshv": ("http://id.nlm.nih.gov/mesh/vocab#",),
    "MESH": ("http://id.nlm.nih.gov/mesh/", f"{_BIOPORTAL}MESH/", f"{_BIOPORTAL}MSH/"),
    "UMLS": ("https://uts.nlm.nih.gov/uts/umls/concept/", "http://linkedlifedata.com/resource/umls/id/"),
    "umls2rdf": ("http://bioportal.bioontology.org/ontologies/umls/",),
    "STY": (f"{_BIOPORTAL}STY/", "https://uts.nlm.nih.gov/uts/umls/semantic-network/"),
    "SNOMEDCT": ("http://snomed.info/id/", f"{_BIOPORTAL}SNOMEDCT/"),
    "RXNORM": (f"{_BIOPORTAL}RXNORM/",),
    "MEDDRA": (f"{_BIOPORTAL}MEDDRA/",),
    "LOINC": ("https://loinc.org/", f"{_BIOPORTAL}LNC/"),
    "ICD10CM": (f"{_BIOPORTAL}ICD10CM/",),
    "ICD9CM": (f"{_BIOPORTAL}ICD9CM/",),
    "OMIM": ("https://omim.org/entry/", f"{_BIOPORTAL}OMIM/"),
    "NCBIGene": ("https://www.ncbi.nlm.nih.gov/gene/",),
    "NCBITaxon": (f"{OBO}NCBITaxon_", f"{_BIOPORTAL}NCBITAXON/"),
    "NCIT": (f"{OBO}NCIT_", "http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl#"),
    "HGNC": ("http://identifiers.org/hgnc/",),
    "UniProtKB": ("http://purl.uniprot.org/uniprot/",),
    "PMID": ("https://pubmed.ncbi.nlm.nih.gov/", "https://www.ncbi.nlm.nih.gov/pubmed/"),
    "EFO": ("http://www.ebi.ac.uk/efo/EFO_",),
    "Orphanet": ("http://www.orpha.net/ORDO/Orphanet_",),
    "SIO": ("http://semanticscience.org/resource/SIO_",),
}
"""The namespaces of each prefix, the preferred one first. OBO PURLs are compressed without being listed."""

OBO_PREFIXES = """
    BFO BTO CHEBI CL CLO DOID ECO ENVO FBbt FMA FOODON GENO GO HP IAO MA MAXO MONDO MP OBA OBI OGMS PATO PO
    PR RO SO SYMP UBERON UO VO WBbt XAO ZFA
""".split()  # noqa: SIM905
"""The OBO prefixes that are recognized in any letter case."""

PREFIX_ALIASES = {
    "MSH": "MESH",
    "MDR": "MEDDRA",
    "LNC": "LOINC",
    "UMLS_CUI": "UMLS",
    "UMLSCUI": "UMLS",
    "MIM": "OMIM",
    "pubmed": "PMID",
    "HPO": "HP",
    "ORPHA": "Orphanet",
    "SNOMEDCT_US": "SNOMEDCT",
    "SCTID": "SNOMEDCT",
    "uniprot": "UniProtKB",
    "wikidata": "wd",
    "dct": "dcterms",
}

_RELATION_ONTOLOGY = """
    BFO:0000050 part_of  BFO:0000051 has_part  BFO:0000054 realized_in  BFO:0000055 realizes
    BFO:0000062 preceded_by  BFO:0000063 precedes  BFO:0000066 occurs_in  BFO:0000067 contains_process
    RO:0000052 characteristic_of  RO:0000053 has_characteristic  RO:0002314 characteristic_of_part_of
    RO:0000056 participates_in  RO:0000057 has_participant  RO:0000079 function_of  RO:0000085 has_function
    RO:0000080 quality_of  RO:0000086 has_quality  RO:0000081 role_of  RO:0000087 has_role
    RO:0000091 has_disposition  RO:0000092 disposition_of  RO:0001000 derives_from  RO:0001001 derives_into
    RO:0001015 location_of  RO:0001025 located_in  RO:0002131 overlaps  RO:0002220 adjacent_to
    RO:0002219 surrounded_by  RO:0002221 surrounds  RO:0002150 continuous_with  RO:0002170 connected_to
    RO:0002176 connects  RO:0002371 attached_to  RO:0002380 branching_part_of  RO:0002180 has_component
    RO:0002473 composed_primarily_of  RO:0002350 member_of  RO:0002351 has_member
    RO:0002005 innervated_by  RO:0002134 innervates  RO:0002178 supplies  RO:0002179 drains
    RO:0002100 has_soma_location  RO:0002104 has_plasma_membrane_part  RO:0002433 contributes_to_morphology_of
    RO:0002202 develops_from  RO:0002203 develops_into  RO:0002207 directly_develops_from
    RO:0002494 transformation_of  RO:0002160 only_in_taxon  RO:0002162 in_taxon
    RO:0002200 has_phenotype  RO:0002201 phenotype_of  RO:0002204 gene_product_of  RO:0002205 has_gene_product
    RO:0002206 expressed_in  RO:0002292 expresses  RO:0002510 transcribed_from  RO:0002511 transcribed_to
    RO:0002211 regulates  RO:0002212 negatively_regulates  RO:0002213 positively_regulates
    RO:0002334 regulated_by  RO:0002335 negatively_regulated_by  RO:0002336 positively_regulated_by
    RO:0002215 capable_of  RO:0002216 capable_of_part_of  RO:0002327 enables  RO:0002333 enabled_by
    RO:0002331 involved_in  RO:0002326 contributes_to  RO:0002325 colocalizes_with  RO:0002432 is_active_in
    RO:0002233 has_input  RO:0002234 has_output  RO:0002352 input_of  RO:0002353 output_of
    RO:0003000 produces  RO:0003001 produced_by  RO:0002263 acts_upstream_of  RO:0002411 causally_upstream_of
    RO:0002091 starts_during  RO:0002092 happens_during  RO:0002093 ends_during
    RO:0002087 immediately_preceded_by  RO:0002090 immediately_precedes
    RO:0002434 interacts_with  RO:0002435 genetically_interacts_with  RO:0002436 molecularly_interacts_with
    RO:0002451 transmitted_by  RO:0002452 has_symptom  RO:0002453 host_of  RO:0002454 has_host
    RO:0002302 is_treated_by_substance  RO:0002606 is_substance_that_treats  RO:0002607 is_marker_for
    RO:0003303 causes_condition  RO:0004026 disease_has_location  RO:0004029 disease_has_feature
    RO:0004003 has_material_basis_in_germline_mutation_in  RO:0014001 disease_has_infectious_agent
    RO:0002502 depends_on  RO:0002503 towards  RO:0002573 has_modifier  RO:0002604 is_opposite_of
    RO:0002610 correlated_with  RO:0015006 different_in_magnitude_relative_to
    RO:0015007 increased_in_magnitude_relative_to  RO:0015008 decreased_in_magnitude_relative_to
    RO:0015009 similar_in_magnitude_relative_to  RO:0015010 has_relative_magnitude
    RO:0015011 has_cross_section  RO:0015012 reciprocal_of
""".split()  # noqa: SIM905

RELATION_NAMES = {
    **dict.fromkeys(("rdfs:subClassOf", "biolink:subclass_of", "isa", "ISA", "OBO_REL:is_a"), "is_a"),
    "rdf:type": "instance_of",
    "owl:equivalentClass": "equivalent_to",
    "owl:sameAs": "same_as",
    "skos:broader": "broader",
    "skos:narrower": "narrower",
    "skos:related": "related",
    "meshv:broaderDescriptor": "broader",
    "meshv:broaderQualifier": "broader",
    "meshv:mappedTo": "mapped_to",
    "meshv:preferredMappedTo": "mapped_to",
    "meshv:pharmacologicalAction": "pharmacological_action",
    "meshv:seeAlso": "see_also",
    "OBO_REL:part_of": "part_of",
    **dict(zip(_RELATION_ONTOLOGY[::2], _RELATION_ONTOLOGY[1::2], strict=True)),
}
"""Readable names for common relations. The table is fixed, so that all sources use the same names."""

_URL_SCHEME = r"^https?://(?:www\.)?"
_OBO_ID_SPACE = r"[A-Za-z][A-Za-z0-9]*"
_OBO_ID_SPACE_WITH_SUFFIX = rf"{_OBO_ID_SPACE}(?:_[A-Z]+)?"  # Also matches APOLLO_SV.
_NAMESPACE_TO_PREFIX = {
    re.sub(_URL_SCHEME, "", iri): prefix for prefix, iris in NAMESPACES.items() for iri in iris
}
_CANONICAL_PREFIXES = {
    **{prefix.lower(): prefix for prefix in (*NAMESPACES, *OBO_PREFIXES)},
    **{alias.lower(): prefix for alias, prefix in PREFIX_ALIASES.items()},
}
_KNOWN_PREFIX_PATTERN = f"^(?i-u:{'|'.join(_CANONICAL_PREFIXES)}):"
_CANONICAL_PREFIX_PATTERN = f"^(?:{'|'.join(dict.fromkeys(_CANONICAL_PREFIXES.values()))}):"
_KNOWN_NAMESPACES = (
    rf"purl\.obolibrary\.org/obo/{_OBO_ID_SPACE}_[^/#]+$",
    r"identifiers\.org/",
    r"purl\.bioontology\.org/ontology/",
    *(re.escape(namespace) for namespace in _NAMESPACE_TO_PREFIX),
)
_KNOWN_IRI_PATTERN = f"{_URL_SCHEME}(?:{'|'.join(_KNOWN_NAMESPACES)})"

_SeriesTransform = Callable[[pl.Series], pl.Series]


def normalize_entity_ids(identifiers: pl.Series, prefix: str | None = None) -> pl.Series:
    """Return the canonical id of each of `identifiers`. `prefix` is added to those without a prefix.

    >>> identifiers = pl.Series(["http://purl.obolibrary.org/obo/HP_0000118", "mesh:D015738", "007"])
    >>> normalize_entity_ids(identifiers).to_list()
    ['HP:0000118', 'MESH:D015738', '007']
    """

    def normalize_ids(ids: pl.Series) -> pl.Series:
        if prefix:
            lacks_prefix = ~ids.str.contains(":", literal=True) & (ids != UNKNOWN_ENTITY)
            ids = (f"{prefix.removesuffix(':')}:" + ids).zip_with(lacks_prefix, ids)
        return _to_canonical_curies(ids)

    identifiers = identifiers.cast(pl.String)
    candidates = identifiers if prefix else identifiers.filter(_can_be_noncanonical(identifiers))
    return _transform_unique(identifiers, normalize_ids, candidates)


def normalize_relation_ids(identifiers: pl.Series) -> pl.Series:
    """Return the canonical relation id of each of `identifiers`.

    >>> normalize_relation_ids(pl.Series(["rdfs:subClassOf", "BFO:0000050", "/film/actor"])).to_list()
    ['is_a', 'part_of', '/film/actor']
    """
    # The OBO-to-OWL mapping writes an ontology's unprefixed relation `x` as `obo/ontology#x`.
    local_relation = rf"(?:{_URL_SCHEME}purl\.obolibrary\.org/obo/[^#]+#|^gwa:)(.+)$"

    def normalize_ids(ids: pl.Series) -> pl.Series:
        return _to_canonical_curies(ids).str.replace(local_relation, "$1").replace(RELATION_NAMES)

    identifiers = identifiers.cast(pl.String)
    return _transform_unique(identifiers, normalize_ids, identifiers)


def expand_curie(id: str) -> str | None:
    """Return the preferred IRI of `id`, or None if its prefix is not listed. An IRI is returned unchanged.

    >>> expand_curie("HP:0000118"), expand_curie("dog")
    ('http://purl.obolibrary.org/obo/HP_0000118', None)
    """
    prefix, colon, local_id = id.partition(":")
    if prefix in ("http", "https", "urn"):
        return id
    if colon and prefix in NAMESPACES:
        return NAMESPACES[prefix][0] + local_id
    return expand_obo_id(id) if colon and prefix in OBO_PREFIXES else None


def mint_iri(id: str) -> str:
    """Return a URN for an `id` that has no IRI. `normalize_entity_ids` maps it back to `id`.

    >>> mint_iri("hot dog"), normalize_entity_ids(pl.Series([mint_iri("hot dog")])).item()
    ('urn:kgbf2:hot%20dog', 'hot dog')
    """
    return MINTED_IRI_PREFIX + quote(id, safe=":/")


def is_obo_id(id: str) -> bool:
    """Return whether `id` has the syntax of an OBO Foundry id, whether or not its prefix is listed."""
    return re.fullmatch(rf"{_OBO_ID_SPACE_WITH_SUFFIX}:[^/#]+", id) is not None


def expand_obo_id(id: str) -> str:
    """Return the OBO PURL of the CURIE `id`.

    >>> expand_obo_id("SO:0000001")
    'http://purl.obolibrary.org/obo/SO_0000001'
    """
    prefix, _, local_id = id.partition(":")
    return f"{OBO}{prefix}_{local_id}"


def compress_obo_iri(iri: str) -> str | None:
    """Return the CURIE of `iri`, or None unless it is an OBO PURL whose local id has only word characters.

    >>> compress_obo_iri(f"{OBO}SO_0000001"), compress_obo_iri("http://example.org/SO_1")
    ('SO:0000001', None)
    """
    match = re.fullmatch(rf"{re.escape(OBO)}({_OBO_ID_SPACE})_(\w+)", iri, re.ASCII)
    return f"{match[1]}:{match[2]}" if match else None


def _can_be_noncanonical(ids: pl.Series) -> pl.Series:
    """Return a cheap mask that is true for every id that normalization could change."""
    is_known = ids.str.contains(f"^<|^{MINTED_IRI_PREFIX}|{_KNOWN_IRI_PATTERN}|{_KNOWN_PREFIX_PATTERN}")
    is_non_ascii = ids.str.len_bytes() != ids.str.len_chars()
    return (is_known & ~ids.str.contains(_CANONICAL_PREFIX_PATTERN)) | is_non_ascii


def _transform_unique(values: pl.Series, transform: _SeriesTransform, candidates: pl.Series) -> pl.Series:
    """Apply NFC and `transform` to the `values` that are in `candidates`, once per unique value."""
    old = candidates.unique().drop_nulls()
    if old.is_empty():
        return values
    new = transform(old.str.normalize("NFC"))
    is_changed = old != new
    return values.replace(old.filter(is_changed), new.filter(is_changed)) if is_changed.any() else values


def _transform_matching(ids: pl.Series, pattern: str, transform: _SeriesTransform) -> pl.Series:
    indices = ids.str.contains(pattern).arg_true()
    return ids.clone().scatter(indices, transform(ids.gather(indices))) if len(indices) else ids


def _to_canonical_curies(ids: pl.Series) -> pl.Series:
    """Compress the IRIs of known namespaces, and replace known prefixes with their canonical form."""
    ids = _transform_matching(ids, r"^<https?://.*>$", lambda iris: iris.str.strip_chars("<>"))
    ids = _transform_matching(ids, _KNOWN_IRI_PATTERN, _compress_iris)
    ids = _transform_matching(ids, _KNOWN_PREFIX_PATTERN, _canonicalize_prefixes)
    return _transform_matching(ids, f"^{MINTED_IRI_PREFIX}.", _decode_minted_iris)


def _compress_iris(iris: pl.Series) -> pl.Series:
    """Compress each IRI by the first rule that matches: OBO, identifiers.org, `NAMESPACES`, BioPortal."""
    address = pl.col("address")
    longest_first = sorted(_NAMESPACE_TO_PREFIX, key=len, reverse=True)
    namespace = address.str.extract_many(longest_first, leftmost=True).list.first()
    local_id = address.str.strip_prefix(namespace)
    listed = pl.when(address.str.starts_with(namespace), local_id.str.contains(r"^[^/#?]+$")).then(
        namespace.replace(_NAMESPACE_TO_PREFIX) + ":" + local_id
    )
    obo, identifiers_org, bioportal = [
        pl.when(address.str.contains(pattern)).then(address.str.replace(pattern, "$1:$2"))
        for pattern in (
            rf"^purl\.obolibrary\.org/obo/({_OBO_ID_SPACE_WITH_SUFFIX})_([^/#]+)$",
            r"^identifiers\.org/(?:[\w.]+/)?([\w.]+)[:/]([^/#:]+)$",
            r"^purl\.bioontology\.org/ontology/([\w.-]+)/([^/#]+)$",
        )
    ]
    without_scheme = pl.col("iri").str.replace(_URL_SCHEME, "")
    # Each annual MeSH release has a separate namespace for the same terms.
    without_year = without_scheme.str.replace(r"^(id\.nlm\.nih\.gov/mesh/)\d{4}/", "$1")
    frame = iris.to_frame("iri").lazy().with_columns(address=without_year)
    return frame.select(pl.coalesce(obo, identifiers_org, listed, bioportal, "iri")).collect().to_series()


def _canonicalize_prefixes(curies: pl.Series) -> pl.Series:
    prefixes, local_ids = curies.str.splitn(":", 2).struct.unnest()
    return prefixes.str.to_lowercase().replace(_CANONICAL_PREFIXES) + ":" + local_ids


def _decode_minted_iris(iris: pl.Series) -> pl.Series:
    return pl.Series([unquote(iri.removeprefix(MINTED_IRI_PREFIX)) for iri in iris])
