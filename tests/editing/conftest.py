"""Fixtures that ingest a text, record decisions on it, and apply them."""

import re

import pytest

from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id


@pytest.fixture
def decide(project):
    """Return a function that records one batch. A link is a triple, or its three names in one string."""

    def decide(accept=(), remove=(), terms=(), curator="ann", comment=None):
        terms = [NewTerm(term) if isinstance(term, str) else NewTerm(*term) for term in terms]
        ids = {term.label: make_provisional_id(term.label) for term in terms}
        verdicts = []
        for verdict, links in (("accept", accept), ("remove", remove)):
            for link in links:
                names = link.split() if isinstance(link, str) else link
                verdicts.append(Verdict(*(ids.get(name, name) for name in names), verdict, comment=comment))
        return project.record(verdicts, terms, curator=curator)

    return decide


@pytest.fixture
def edit_text(project, write_file, decide):
    """Return a function that applies decisions to a text, and returns the new text with its dates masked."""

    def edit_text(name, text, *, provenance=False, options=None, left_out=(), **decisions):
        project.ingest(path := write_file(name, text), **(options or {}))
        decide(**decisions)
        result = project.apply(path, provenance=provenance)
        assert len(result.left_out) == len(left_out), result.left_out
        assert all(part in change.reason for part, change in zip(left_out, result.left_out, strict=True))
        return re.sub(r"20\d\d-\d\d-\d\d(T[\d:]+Z)?", "DATE", path.read_text(encoding="utf-8"))

    return edit_text
