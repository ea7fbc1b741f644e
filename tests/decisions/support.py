"""A small ontology that the tests ingest in modified releases."""

TERMS = {
    "animal": [],
    "mammal": ["is_a: Z:animal"],
    "fish": ["is_a: Z:animal"],
    "dog": ["is_a: Z:mammal"],
    "whale": ["is_a: Z:fish"],
    "fin": ["relationship: part_of Z:fish"],
    "seal": [],
}
TYPEDEFS = """
[Typedef]
id: part_of
inverse_of: has_part

[Typedef]
id: has_part

[Typedef]
id: near
is_symmetric: true
"""


def ingest_release(project, directory, **overrides):
    """Ingest `TERMS`, with the OBO lines of some terms replaced by `overrides`. None omits a term."""
    terms = {name: lines for name, lines in (TERMS | overrides).items() if lines is not None}
    stanzas = (
        "\n".join(["[Term]", f"id: Z:{name}", *([] if "name:" in str(lines) else [f"name: {name}"]), *lines])
        for name, lines in terms.items()
    )
    path = directory / "zoo.obo"
    path.write_text("format-version: 1.4\nontology: zoo\n\n" + "\n\n".join(stanzas) + "\n" + TYPEDEFS)
    project.ingest(path, source="zoo")


def format_triples(rows):
    """Return the triples of `rows` as a set of "head relation tail" strings, without the `Z:` prefix."""
    return {" ".join(row).replace("Z:", "") for row in rows.select("head", "relation", "tail").rows()}


def query_prediction_statuses(project):
    return {row["status"] for row in project.query("MATCH ()-[p:PREDICTED]->() RETURN p.status AS status")}
