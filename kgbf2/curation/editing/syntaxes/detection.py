"""Selects the editor for a file."""

from kgbf2.curation.editing.syntaxes.editor import EditorInput, FileEditor
from kgbf2.curation.editing.syntaxes.functional import FunctionalDocument
from kgbf2.curation.editing.syntaxes.obo import OboEditor
from kgbf2.curation.editing.syntaxes.owl import OwlEditor
from kgbf2.curation.editing.syntaxes.rdf_xml import RdfXmlDocument
from kgbf2.curation.editing.syntaxes.table import TableEditor
from kgbf2.curation.editing.syntaxes.turtle import TurtleDocument
from kgbf2.reading.containers import detect_container
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions
from kgbf2.reading.registry import select_loader
from kgbf2.reading.xml import get_root_name

TABLE = "table"
_SUPPORTED = "OBO, OWL functional syntax, RDF/XML, Turtle, N-Triples and tables of triples"


def detect_syntax(file: InputFile, options: IngestOptions) -> str:
    """Return `obo`, `functional`, `rdf/xml`, `turtle` or `table`. Raise `InputError` for any other file."""
    if container := detect_container(file):
        description = f"it is a file of the type {container}"
    elif file.is_empty:
        raise file.error("the file is empty", "Name the file that you ingested.")
    else:
        match, loader = select_loader(file, options)
        format, is_xml = loader.name if match else None, get_root_name(file) is not None
        if format in ("obo", "triples"):
            return "obo" if format == "obo" else TABLE
        if format == "owl" and not is_xml:
            return "functional"
        if format == "rdf" and file.suffix != ".nq" and not file.head.lstrip("[ \t\n").startswith("{"):
            return "rdf/xml" if is_xml else "turtle"
        names = {"owl": "OWL/XML", "rdf": "N-Quads" if file.suffix == ".nq" else "JSON-LD", None: "unknown"}
        description = f"its format is {names.get(format, format)}"
    raise file.error(f"{description}, and `apply` edits only {_SUPPORTED}", "Use `export` to get a patch.")


def create_editor(syntax: str, source: EditorInput) -> FileEditor:
    """Parse the file of `source`, which is in `syntax`."""
    if syntax == "obo":
        return OboEditor(source)
    if syntax == TABLE:
        return TableEditor(source)
    if syntax == "functional":
        return OwlEditor(source, FunctionalDocument(source.content))
    return OwlEditor(source, (TurtleDocument if syntax == "turtle" else RdfXmlDocument)(source.content))
