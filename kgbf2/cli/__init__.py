"""The `kgbf2` command line, a thin layer over `Project`."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from kgbf2.cli import (
    alignment,
    check,
    curation,
    demo,
    discovery,
    editing,
    experiments,
    exports,
    graph,
    ingest,
    inspection,
    models,
    predictions,
    servers,
)
from kgbf2.cli.common import GlobalOptions
from kgbf2.cli.errors import JsonErrorGroup, format_error
from kgbf2.errors import Kgbf2Error
from kgbf2.project import limit_openmp_spinning
from kgbf2.web.client import DEFAULT_WORKSPACE

app = typer.Typer(
    cls=JsonErrorGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _register_commands(panel: str, functions_by_name: dict[str, Callable[..., None]]) -> None:
    """Add commands to `app`, under the heading `panel` of the help."""
    for name, function in functions_by_name.items():
        app.command(name, rich_help_panel=panel)(function)


_register_commands("Start here", {"demo": demo.run_demo})
_register_commands(
    "The graph",
    {
        "ingest": ingest.ingest_files,
        "status": graph.show_status,
        "query": graph.run_query,
        "sentences": graph.show_sentences,
        "remove": graph.remove_source_or_model,
        "export": exports.export_file,
    },
)
_register_commands(
    "Models and predictions",
    {
        "train": models.train_model,
        "evaluate": models.evaluate_model,
        "predict": predictions.predict_links,
        "place": predictions.place_terms,
        "align": alignment.align_vocabularies,
        "discover": discovery.discover_phrases,
        "score": predictions.score_triples,
        "compare": experiments.compare_models,
        "backtest": experiments.run_backtest,
    },
)
_register_commands(
    "Curation",
    {
        "review": servers.serve_review_page,
        "decide": curation.record_decision,
        "add-term": curation.add_term,
        "edit-term": curation.edit_term,
        "withdraw-term": curation.withdraw_term,
        "undo": curation.undo_batch,
        "redo": curation.redo_batch,
        "decisions": curation.list_decisions,
        "apply": editing.apply_changes,
        "explain": curation.explain_link,
        "audit": curation.audit_graph,
        "check": check.check_change,
    },
)
_register_commands("Servers", {"serve": servers.serve_api, "mcp": servers.serve_mcp})
_register_commands(
    "Inside a model",
    {
        "similar": inspection.find_similar,
        "typical-pairs": inspection.find_typical_pairs,
        "likelihood": inspection.compute_likelihood,
        "sample": inspection.sample_triples,
        "plot": inspection.plot_embeddings,
        "analogy": inspection.solve_analogy,
        "import-vectors": models.import_vectors,
    },
)
_register_commands(
    "Neo4j", {"copy": graph.copy_graph, "attach": graph.attach_graph, "write-vectors": graph.write_vectors}
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"kgbf2 {version('kgbf2')}")
        raise typer.Exit


@app.callback()
def store_global_options(
    context: typer.Context,
    workspace: Annotated[
        Path,
        typer.Option(
            "--workspace", envvar="KGBF2_WORKSPACE", help="The directory for the graph, corpora and models."
        ),
    ] = Path(DEFAULT_WORKSPACE),
    neo4j: Annotated[
        str | None,
        typer.Option(
            "--neo4j", metavar="URI", help="Store the graph in this server from now on. `local` reverts."
        ),
    ] = None,
    database: Annotated[
        str | None, typer.Option("--database", help="The Neo4j database, if not the default one.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")] = False,
    no_server: Annotated[
        bool,
        typer.Option("--no-server", envvar="KGBF2_NO_SERVER", help="Do not use a running `kgbf2 serve`."),
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Predict missing links in ontologies and knowledge graphs, from their facts and from text."""
    context.obj = GlobalOptions(workspace, neo4j, database, json)


def _skip_final_garbage_collection() -> None:
    if "triton" not in sys.modules:  # Triton would report its uncollected objects as leaks.
        gc.freeze()


def run_command(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`, and raise `SystemExit`. Expected errors have no traceback.

    The default is `sys.argv`, whose wildcards are expanded on Windows.
    """
    try:
        app(arguments, prog_name="kgbf2")
    except (Kgbf2Error, OSError) as error:
        sys.exit(format_error(error))


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    limit_openmp_spinning()
    # Importing torch or Numba creates many long-lived objects, and scanning them costs half a second.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_garbage_collection)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("kgbf2")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    run_command()
