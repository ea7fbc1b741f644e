"""Writes the Knowledge Graph Change Language: one command per line. The KGCL parser allows no comments."""

import re

from kgbf2.curation.patches.contents import (
    INDIVIDUAL,
    AxiomType,
    LinkEdit,
    PatchContents,
    PatchTerm,
    PatchWriter,
    SynonymEdit,
    reject_mappings,
)
from kgbf2.graph.curies import OBO, RELATION_NAMES, expand_curie, expand_obo_id, mint_iri

_RELATION_CURIES = {
    expand_curie(curie) or expand_obo_id(curie): curie for curie in RELATION_NAMES if ":" in curie
}
# The grammar has no escape sequences. OAK copies text into OBO files unescaped, where `!` starts a comment
# and `{` starts qualifiers.
_UNSAFE_DEFINITION_PATTERN = r"""['"\\\x00-\x1f\x7f-\x9f\u2028\u2029]"""
_UNSAFE_LABEL_PATTERN = rf"{_UNSAFE_DEFINITION_PATTERN}|(?<!\S)[!{{]"
_ID_PATTERN = r"""[^\s'"<\x00-\x1f][^\s\x00-\x1f]*"""


def _serialize_kgcl(contents: PatchContents) -> str:
    commands, language_tag = [], f"@{contents.language}" if contents.language else ""
    for term in contents.terms:
        node = _format_node(contents, term.id)
        commands.append(f"create node {node} '{term.label}'{language_tag}")
        if term.definition:
            commands.append(f"add definition '{term.definition}' to {node}")
            if contents.language:
                contents.warnings.append(
                    f"KGCL has no language tag for the definition of {term.id}. The turtle format has one."
                )
    # Removals come first, so that no intermediate state has a cycle.
    for edit in sorted(contents.edits, key=lambda edit: not edit.is_removal):
        head, tail = _format_node(contents, edit.head), _format_node(contents, edit.tail)
        predicate = _format_predicate(contents, edit)
        commands.append(f"{'delete' if edit.is_removal else 'create'} edge {head} {predicate} {tail}")
    for synonym in contents.synonyms:
        action = "remove" if synonym.is_removal else f"create {synonym.scope}"
        node = _format_node(contents, synonym.id)
        commands.append(f"{action} synonym '{synonym.text}'{language_tag} for {node}")
    return "".join(f"{command}\n" for command in commands)


def _check_kgcl_term(term: PatchTerm) -> str | None:
    if term.kind is INDIVIDUAL:
        return "KGCL tools would create it as a class. Export it as turtle."
    for field_name, text, pattern in (
        ("label", term.label, _UNSAFE_LABEL_PATTERN),
        ("definition", term.definition or "", _UNSAFE_DEFINITION_PATTERN),
    ):
        if match := re.search(pattern, text):
            return (
                f"KGCL cannot represent the character {match[0]!r} in a new term's {field_name}. "
                "Export it as turtle or robot."
            )
    return _check_ids(term.id)


def _check_kgcl_synonym(synonym: SynonymEdit) -> str | None:
    if match := re.search(_UNSAFE_DEFINITION_PATTERN, synonym.text):
        remedy = "Remove it manually." if synonym.is_removal else "Export it as turtle or robot."
        return f"KGCL cannot represent the character {match[0]!r} in a synonym. {remedy}"
    return _check_ids(synonym.id)


def _check_kgcl_edit(edit: LinkEdit) -> str | None:
    if edit.axiom_type is AxiomType.MAPPING:
        return reject_mappings(edit)
    if edit.has_individual or edit.axiom_type in (AxiomType.EQUIVALENCE, AxiomType.MEMBERSHIP):
        remedy = "Remove it manually." if edit.is_removal else "Export it as turtle."
        return f"KGCL tools would interpret it as a restriction between two classes. {remedy}"
    return _check_ids(edit.head, edit.relation, edit.tail)


def _check_ids(*ids: str) -> str | None:
    invalid_id = next((id for id in ids if not re.fullmatch(_ID_PATTERN, id)), None)
    return invalid_id and f"KGCL cannot represent the id {invalid_id!r}. Export it as turtle or csv."


def _format_node(contents: PatchContents, id: str) -> str:
    """Return `id` itself, unless it is an IRI or its prefix has a non-standard namespace in the source."""
    iri = contents.iri_resolver.get_entity_iri(id)
    return id if iri != id and iri in (expand_curie(id), expand_obo_id(id), mint_iri(id)) else f"<{iri}>"


def _format_predicate(contents: PatchContents, edit: LinkEdit) -> str:
    iri = edit.relation_iri
    if contents.is_obo_source and iri.startswith(OBO) and "#" in iri:
        return iri.partition("#")[2]  # An OBO file identifies its local relations only by their short names.
    if iri in _RELATION_CURIES:
        return _RELATION_CURIES[iri]
    is_entity_iri = iri == contents.iri_resolver.get_entity_iri(edit.relation)
    return _format_node(contents, edit.relation) if is_entity_iri else f"<{iri}>"


KGCL = PatchWriter(
    _serialize_kgcl, _check_kgcl_edit, check_term=_check_kgcl_term, check_synonym=_check_kgcl_synonym
)
