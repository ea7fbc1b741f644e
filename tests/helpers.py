import json
import subprocess
import sys

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2.reading.registry import detect_loader


def get_fact_triples(project, relation=None):
    """Return the facts of `project`, or only those of `relation`, as a set of triples."""
    facts = project.graph().facts
    return set(
        (facts.filter(relation=relation) if relation else facts).select("head", "relation", "tail").rows()
    )


def get_entity(project, id):
    return project.graph().entities.filter(id=id).row(0, named=True)


def read_documents(path):
    """Return the detected format of the corpus `path`, and the id and text of each document."""
    file = InputFile(path)
    match, loader = detect_loader(file)
    assert match
    batches = loader.read([file], IngestOptions(), Report())
    return loader.name, [row for batch in batches if hasattr(batch, "texts") for row in batch.texts.rows()]


def run_cli(workspace, *arguments, env=None):
    """Run the command line on `workspace` in a subprocess."""
    command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", env=env)


def run_cli_json(workspace, *arguments, env=None):
    result = run_cli(workspace, *arguments, "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
