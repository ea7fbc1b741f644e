"""Writes mappings in the Alignment format of the Ontology Alignment Evaluation Initiative, level 0."""

from xml.etree import ElementTree

from kgbf2.curation.patches.contents import LinkEdit, PatchContents
from kgbf2.curation.patches.ontologies import get_namespace
from kgbf2.curation.patches.tabular import SSSOM, get_mapping_predicate
from kgbf2.graph.curies import NAMESPACES
from kgbf2.graph.schema import BROAD_MATCH, NARROW_MATCH, SAME_AS

_RELATIONS = {
    **dict.fromkeys((SAME_AS, "owl:equivalentClass", "owl:sameAs"), "="),
    **dict.fromkeys((BROAD_MATCH, "rdfs:subClassOf"), "<"),
    NARROW_MATCH: ">",
}
_ROOT_ATTRIBUTES = {
    "xmlns": "http://knowledgeweb.semanticweb.org/heterogeneity/alignment#",
    "xmlns:rdf": NAMESPACES["rdf"][0],
}


def _serialize_alignment(contents: PatchContents) -> str:
    root = ElementTree.Element("rdf:RDF", _ROOT_ATTRIBUTES)
    alignment = ElementTree.SubElement(root, "Alignment")
    for tag, text in (("xml", "yes"), ("level", "0"), ("type", "**")):
        ElementTree.SubElement(alignment, tag).text = text
    if contents.edits:
        first = contents.edits[0]
        direction = get_namespace(first.head), get_namespace(first.tail)
        for tag, id, namespace in zip(("onto1", "onto2"), (first.head, first.tail), direction, strict=True):
            local_id = id.removeprefix(namespace).removeprefix(":")
            iri = contents.iri_resolver.get_relation_iri(id).removesuffix(local_id).rstrip("#_")
            ElementTree.SubElement(ElementTree.SubElement(alignment, tag), "Ontology", {"rdf:about": iri})
    for edit in contents.edits:
        ids, relation = (edit.head, edit.tail), _RELATIONS[get_mapping_predicate(edit)]
        # In this format, each first entity belongs to the same ontology.
        if tuple(map(get_namespace, ids[::-1])) == direction != direction[::-1]:
            ids, relation = ids[::-1], {"<": ">", ">": "<"}.get(relation, relation)
        cell = ElementTree.SubElement(ElementTree.SubElement(alignment, "map"), "Cell")
        for tag, id in zip(("entity1", "entity2"), ids, strict=True):
            ElementTree.SubElement(cell, tag, {"rdf:resource": contents.iri_resolver.get_relation_iri(id)})
        measure = ElementTree.SubElement(cell, "measure", {"rdf:datatype": f"{NAMESPACES['xsd'][0]}float"})
        measure.text = edit.provenance.format_confidence() or "0.0"
        ElementTree.SubElement(cell, "relation").text = relation
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _check_alignment_edit(edit: LinkEdit) -> str | None:
    is_supported = get_mapping_predicate(edit) in _RELATIONS and not edit.is_removal
    reason = "This format has only equivalence and subsumption, and no removals. Export it as sssom."
    return SSSOM.check_edit(edit) or (None if is_supported else reason)


OAEI = SSSOM._replace(serialize_patch=_serialize_alignment, check_edit=_check_alignment_edit)
