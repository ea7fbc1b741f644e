"""Builds a patch: selects the changes, checks their consistency and serializes them."""

import re
from collections.abc import Mapping

import polars as pl

from kgbf2.curation.patches import kgcl, oaei, robot, tabular
from kgbf2.curation.patches.consistency import ConsistencyChecker
from kgbf2.curation.patches.contents import PatchContents, PatchWriter
from kgbf2.curation.patches.identifiers import IdRange, IriResolver
from kgbf2.curation.patches.ontologies import Ontology, OntologyIndex, find_changed_ontology, get_namespace
from kgbf2.curation.patches.records import PATCH_FORMATS, Patch
from kgbf2.curation.patches.selection import ChangeSelection
from kgbf2.curation.patches.unreviewed import select_unreviewed_mappings
from kgbf2.errors import UsageError
from kgbf2.graph.merge import Graph
from kgbf2.stores.manifest import SourceInfo


def build_patch(
    graph: Graph,
    sources: Mapping[str, SourceInfo],
    format: str,
    *,
    ontology: str | None,
    ids: str | None,
    unreviewed: pl.DataFrame | None = None,
) -> Patch:
    """Return the pending changes of `graph` as a patch in `format`, a key of `PATCH_FORMATS`.

    `ontology` is the namespace to edit, and is inferred if it is None. `ids` is the id range for new terms.
    The pending mappings among the predictions `unreviewed` are added to the changes.
    """
    writer = _get_writer(format)
    ontologies = OntologyIndex(graph, sources)
    id_range = IdRange.from_text(ids, ontologies.names) if ids else None
    target = _select_ontology(graph, ontologies, ontology, id_range, writer)
    iri_resolver = IriResolver(graph, sources, target)
    source = sources[target.source] if target.source else None
    is_obo_source = source is not None and source.format == "obo"
    declares_classes = is_obo_source or (source is not None and source.declares_classes)
    selection = ChangeSelection(
        graph, target, writer, iri_resolver, id_range, ontologies.names, declares_classes=declares_classes
    )
    edits = selection.edits
    contents = PatchContents(
        iri_resolver,
        is_obo_source=is_obo_source,
        language=source.language if source else None,
        labels=selection.labels,
        term_kinds=selection.axiom_types.term_kinds,
        terms=selection.terms,
        edits=edits,
        warnings=selection.collect_warnings(),
        synonyms=selection.synonyms,
    )
    if unreviewed is not None:
        mappings, labels = select_unreviewed_mappings(graph, unreviewed, target)
        contents.edits, contents.labels = [*edits, *mappings], labels | contents.labels
    text = writer.serialize_patch(contents)

    checker = ConsistencyChecker(graph)
    problems = checker.find_problems([*edits, *selection.unsupported_removals])
    if selection.unsupported_removals and not problems:
        remedy = "Apply the removals first, which this format cannot represent."
        contents.warnings += [f"{problem.message} {remedy}" for problem in checker.find_problems(edits)]

    removal_count = sum(edit.is_removal for edit in edits)
    name_parts = re.findall(r"[A-Za-z0-9_]+", target.name or "")
    file_stem = f"{name_parts[-1].lower()}-patch" if name_parts else "patch"
    return Patch(
        format=format,
        facts=len(contents.edits),
        ontology=target.name,
        additions=len(contents.edits) - removal_count,
        removals=removal_count,
        new_terms={term.provisional_id: term.id for term in contents.terms},
        synonyms=len(contents.synonyms),
        left_out=selection.omitted,
        problems=problems,
        warnings=contents.warnings,
        text=text,
        filename=file_stem + PATCH_FORMATS[format].suffix,
        media_type=PATCH_FORMATS[format].media_type,
    )


def _get_writer(format: str) -> PatchWriter:
    if format in ("turtle", "owl"):
        from kgbf2.curation.patches import owl  # Imports rdflib, which is slow.

        return owl.TURTLE if format == "turtle" else owl.RDF_XML
    mapping_writers = {"sssom": tabular.SSSOM, "oaei": oaei.OAEI}
    return {"kgcl": kgcl.KGCL, "robot": robot.ROBOT, "csv": tabular.CSV, **mapping_writers}[format]


def _select_ontology(
    graph: Graph, ontologies: OntologyIndex, name: str | None, id_range: IdRange | None, writer: PatchWriter
) -> Ontology:
    """Return the ontology `name`, or else the one of `id_range`, or else the one that the changes edit."""
    if not name and id_range and (namespace := get_namespace(f"{id_range.stem}0")) in ontologies.names:
        name = namespace
    if name:
        ontology = ontologies.get_ontology(name)
    else:
        ontology = find_changed_ontology(graph, ontologies) if writer.edits_ontology else Ontology()
    if id_range and not ontology.contains_id(f"{id_range.stem}0"):
        raise UsageError(
            f"--ids starts with {id_range.stem!r}, which is outside {ontology.name}. "
            "Give a range in that ontology's namespace."
        )
    return ontology
