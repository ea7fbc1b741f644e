"""The `demo` command, which runs the commands of the whole workflow on bundled data."""

import io
import shlex
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import msgspec
import typer

import kgbf2
from kgbf2.cli.common import (
    JsonOption,
    OverwriteOption,
    print_result,
)
from kgbf2.errors import UsageError
from kgbf2.stores.outputs import OutputGuard

_SOURCE, _CURATOR, _PATCH_FILENAME = "demo-umls", "demo", "patch.kgcl"
_ONTOLOGY_FILENAME = "instruments.obo"
_LINK = ("cello", "is_a", "bowed string instrument")
_TOP_PREDICTIONS_QUERY = (
    "MATCH (a)-[p:PREDICTED]->(b) RETURN a.label AS head, p.relation AS relation, b.label AS tail, "
    "p.probability AS probability ORDER BY p.score DESC LIMIT 5"
)


def run_demo(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(help="A separate workspace for the demo.")] = Path(
        "kgbf2-demo"
    ),
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Run the whole workflow on small examples, in a separate workspace."""
    with kgbf2.open(directory) as project:
        if (sources := project.status().sources) and _SOURCE not in sources:
            raise UsageError(
                f"{directory} already contains another graph. Choose another: kgbf2 demo DIRECTORY"
            )
        workspace, ontology_path = project.workspace, directory / _ONTOLOGY_FILENAME
        guard = OutputGuard(workspace, overwrite)
        if sources:
            guard.check_path(directory / _PATCH_FILENAME)
        workspace.create()
        with guard.open_file(ontology_path) as file:  # The last step edits this copy.
            file.write((_find_examples_directory() / _ONTOLOGY_FILENAME).read_bytes())
        # Undo the previous run's decision, or its link would be a fact and not be predicted again.
        if sources and len(project.decisions(curator=_CURATOR)):
            project.undo(curator=_CURATOR)
    results, command = [], context.find_root().command
    for purpose, arguments in _iter_steps(directory, overwrite=overwrite):
        if context.obj.json:
            with redirect_stdout(io.TextIOWrapper(captured := io.BytesIO())):
                command.main(["--workspace", str(directory), "--json", *arguments], standalone_mode=False)
                results.append({"arguments": arguments, "result": msgspec.Raw(captured.getvalue().strip())})
        else:
            short_arguments = [
                Path(argument).name if Path(argument).is_absolute() else argument for argument in arguments
            ]
            typer.secho(f"\n# {purpose}\n$ kgbf2 {shlex.join(short_arguments)}", bold=True)
            command.main(["--workspace", str(directory), *arguments], standalone_mode=False)
    # Record the edited copy as the workspace's own output, which the next run may replace.
    with OutputGuard(workspace, overwrite=True).open_file(ontology_path) as file:
        file.write(ontology_path.read_bytes())
    review_command = shlex.join(["kgbf2", "--workspace", str(directory), "review"])
    print_result(
        context,
        results,
        ["", f"Decide on the other predictions in your browser: {review_command}"],
    )


def _find_examples_directory() -> Path:
    """Return the directory of examples, which is inside the package in a wheel and beside it in a clone."""
    package_directory = Path(__file__).parents[1]
    paths = (package_directory / "examples", package_directory.parent / "examples")
    return next(path for path in paths if path.is_dir())


def _iter_steps(directory: Path, *, overwrite: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield the description and the command-line arguments of each step."""
    examples_directory, ontology_path = _find_examples_directory(), str(directory / _ONTOLOGY_FILENAME)
    if (pykeen_spec := find_spec("pykeen")) is None or pykeen_spec.origin is None:
        raise UsageError("The demo uses data that comes with PyKEEN. Install it: pip install pykeen")
    umls_directory = Path(pykeen_spec.origin).parent / "datasets" / "umls"

    yield (
        "Load the UMLS semantic network.",
        ["ingest", str(umls_directory / "train.txt"), "--source", _SOURCE],
    )
    yield (
        "Add a small ontology and a corpus.",
        ["ingest", ontology_path, str(examples_directory / "instruments.txt")],
    )
    yield (
        "Train one model on all of it.",
        ["train", "--name", "demo", "--valid", str(umls_directory / "valid.txt")],
    )
    yield "Rank facts that it has not seen.", ["evaluate", "--test", str(umls_directory / "test.txt")]
    yield (
        "The ontology gives three instruments no parent.",
        ["predict", "--queries", str(examples_directory / "queries.tsv"), "--top", "2", "--write"],
    )
    yield "Store new medical links too.", ["predict", "--relation", "causes", "--limit", "10", "--write"]
    yield "Ask for the best predictions in Cypher.", ["query", _TOP_PREDICTIONS_QUERY]
    yield "See the evidence for one.", ["explain", *_LINK]
    yield "Accept it, as a curator would.", ["decide", *_LINK, "accept", "--curator", _CURATOR]
    yield (
        "Get it back as a patch for the ontology.",
        ["export", "--output", str(directory / _PATCH_FILENAME), *(["--overwrite"] if overwrite else [])],
    )
    yield "Or see what it changes in the ontology's own file.", ["apply", ontology_path, "--dry-run"]
    yield "Write it into that file.", ["apply", ontology_path]
