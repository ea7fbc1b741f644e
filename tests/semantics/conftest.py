from pathlib import Path

import pytest


@pytest.fixture
def ingest_case(project):
    """Return a function that ingests a file of this directory, and returns the project."""

    def ingest_case(name):
        project.ingest(Path(__file__).parent / name)
        return project

    return ingest_case


@pytest.fixture
def ingest_turtle(project, write_file):
    """Return a function that ingests Turtle with the default prefix `X:`, and returns the project."""
    prefixes = """
        @prefix : <http://purl.obolibrary.org/obo/X_> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
        @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
    """

    def ingest_turtle(text):
        project.ingest(write_file("x.ttl", prefixes + text))
        return project

    return ingest_turtle
