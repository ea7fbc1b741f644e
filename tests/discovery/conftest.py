from pathlib import Path

import pytest

INSTRUMENTS = Path(__file__).parents[2] / "examples" / "instruments.obo"
NOTES = """\
The bass clarinet sounds below the clarinet. A band may have two bass clarinets, an oboe and a bassoon.

Composers give the melody to the bass clarinet (BC) at night. Then the BC and the cello are silent.

The baroque violin has gut strings. A baroque violin is lighter than the violin, the viola or the cello.

The snare drum (SD) and the timpani keep time. The trumpet, the tuba and the trombone join in.

The flute, also known as the traverso, is old. The guitar and the banjo are plucked, as is the harp.

Zelinka played the Zelinka-Smith flute. Nobody else owns a Zelinka-Smith flute.
"""


@pytest.fixture
def notes_file(write_file):
    return write_file("notes.txt", NOTES)


@pytest.fixture
def instruments(project, notes_file):
    """A project with the example ontology and a few paragraphs that use terms which it lacks."""
    project.ingest(INSTRUMENTS)
    project.ingest(notes_file, format="text")
    return project


@pytest.fixture
def instruments_file():
    return INSTRUMENTS
