"""Commands that query the graph, remove parts of it, or manage it in a Neo4j server."""

from collections.abc import Iterator
from typing import Annotated

import typer

from kgbf2.cli.common import (
    JsonOption,
    format_table,
    open_project,
    parse_assignments,
    print_result,
)
from kgbf2.errors import UsageError
from kgbf2.results import ProjectStatus
from kgbf2.stores.query_limits import DEFAULT_MEMORY_LIMIT_GIB, DEFAULT_TIMEOUT_SECONDS

_MAX_PRINTED_TYPES = 20


def show_status(context: typer.Context, json: JsonOption = False) -> None:
    """Show the sources, entity types, relations and models, with their counts."""
    result = open_project(context).status()
    print_result(context, result, _format_status(result))


def _format_status(status: ProjectStatus) -> Iterator[str]:
    if not status.sources:
        yield "The graph is empty. Start with: kgbf2 ingest FILE"
        return
    yield f"{status.entities:,} entities, {status.facts:,} facts"
    sources = [
        {"source": name, "format": info.format, "entities": info.entities, "facts": info.facts}
        for name, info in status.sources.items()
    ]
    relation_counts = sorted(status.relations.items(), key=lambda item: -item[1])
    relations = [{"relation": name, "facts": count} for name, count in relation_counts]
    counts, labels = status.predictions, status.prediction_labels
    models = [
        {"model": labels.get(name, name), "predictions": counts[labels[name]] if name in labels else 0}
        for name in status.models
    ]
    models += [
        {"model": f"{label} (not in this workspace)", "predictions": count}
        for label, count in counts.items()
        if label not in labels.values()
    ]
    types = [{"type": name, "entities": count} for name, count in status.types.items()]
    for rows in filter(None, (sources, types[:_MAX_PRINTED_TYPES], relations, models)):
        yield ""
        yield from format_table(rows)
    if len(types) > _MAX_PRINTED_TYPES:
        yield ""
        yield f"Only the {_MAX_PRINTED_TYPES} most frequent types are shown. --json lists {len(types)}."


def remove_source_or_model(
    context: typer.Context,
    source: Annotated[str | None, typer.Argument(help="A name from `status`, or the path ingested.")] = None,
    model: Annotated[
        str | None, typer.Option("--model", help="Remove this model and its predictions instead.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Delete the predictions of another workspace's model.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Remove a source from the graph. A corpus is deleted with all data derived from it."""
    if model is not None and source is None:
        removed_model = open_project(context).remove_model(model, force=force)
        print_result(
            context,
            removed_model,
            [f"Removed the model {removed_model.model} and its {removed_model.predictions:,} predictions."],
        )
    elif source is not None and model is None:
        result = open_project(context).remove(source)
        lines = [f"Removed {result.source} and its {result.facts:,} facts."]
        if result.models:
            lines.append(f"These models were trained on it, and are kept: {', '.join(result.models)}.")
        print_result(context, result, lines)
    else:
        raise UsageError("Name either a source or, with --model, a model.")


def show_sentences(context: typer.Context, first: str, second: str, json: JsonOption = False) -> None:
    """Show sentences of the corpora in which two entities appear together."""
    rows = open_project(context).sentences(first, second).to_dicts()
    print_result(
        context, rows, [f"{row['document']}: {row['sentence']}" for row in rows] or ["No sentences."]
    )


def run_query(
    context: typer.Context,
    cypher: Annotated[str, typer.Argument(help="A read-only Cypher query.")],
    param: Annotated[
        list[str] | None, typer.Option("--param", metavar="NAME=TEXT", help="The value of $NAME.")
    ] = None,
    timeout: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", help="Stop the query after this time.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    memory_limit: Annotated[
        float,
        typer.Option("--memory-limit", metavar="GIB", help="The query's memory, on the workspace."),
    ] = DEFAULT_MEMORY_LIMIT_GIB,
    json: JsonOption = False,
) -> None:
    """Run a read-only Cypher query on the graph."""
    parameters = parse_assignments(param, "--param")
    rows = open_project(context).query(cypher, parameters, timeout=timeout, memory_limit=memory_limit)
    print_result(context, rows, format_table(rows))


def copy_graph(
    context: typer.Context,
    target: Annotated[str, typer.Argument(help="A server's URI, or `local` for the workspace's store.")],
    database: Annotated[
        str | None, typer.Option("--database", help="The target's database, if not the default.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the target's sources and predictions.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Copy the graph, with its predictions and decisions, to Neo4j or back."""
    result = open_project(context).copy(target, database=database, replace=replace)
    target_options = f"--neo4j {target}" + (f" --database {database}" if database else "")
    lines = [
        f"Copied sources: {len(result.sources):,}, predictions: {result.predictions:,}, "
        f"decisions: {result.decisions:,}.",
        f"The target has {result.entities:,} entities and {result.facts:,} facts.",
        f"To work there from now on: kgbf2 {target_options} status",
    ]
    print_result(context, result, lines)


def attach_graph(
    context: typer.Context,
    labels: Annotated[
        list[str] | None, typer.Option("--label", help="Read only nodes with this label.")
    ] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Read only relationships of this type.")
    ] = None,
    id_property: Annotated[
        str | None,
        typer.Option(
            "--id-property", help="The property that names a node. By default `id`, or `uri` for RDF."
        ),
    ] = None,
    label_property: Annotated[
        str | None, typer.Option("--label-property", help="The property with a readable name.")
    ] = None,
    query: Annotated[
        str | None,
        typer.Option("--query", help="Cypher that returns the nodes `head` and `tail` and a `relation`."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Use an existing Neo4j graph as a source. `kgbf2 remove attached` detaches it."""
    result = open_project(context).attach(
        labels=labels or (),
        types=types or (),
        id_property=id_property,
        label_property=label_property,
        query=query,
    )
    lines = [
        f"Attached {result.entities:,} nodes, named by `{result.id_property}`, and {result.facts:,} facts."
    ]
    print_result(
        context,
        result,
        lines + [f"  skipped {count:,} {item_type}" for item_type, count in result.skipped.items()],
    )


def write_vectors(
    context: typer.Context,
    name: Annotated[str | None, typer.Option("--name", help="The model. By default the newest.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the model's vectors instead.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace or delete another workspace's vectors of this name.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Store a model's vectors on the nodes in Neo4j, with an index for similarity search."""
    if not remove:
        result = open_project(context).write_vectors(name, force=force)
        line = f"Wrote {result.property} to {result.nodes:,} nodes. Search with: {', '.join(result.indexes)}"
    elif name:
        result = open_project(context).remove_vectors(name, force=force)
        line = f"Removed {result.property} from {result.nodes:,} nodes."
    else:
        raise UsageError("--remove requires a model. Give it with --name.")
    print_result(context, result, [line])
