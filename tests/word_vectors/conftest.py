import json
import random

import pytest

TOPICS = {
    "pets": ["dog", "cat", "hamster", "leash", "kennel", "puppy", "kitten", "fur"],
    "hearts": ["heart failure", "artery", "valve", "pulse", "stent", "aorta", "angina", "murmur"],
    "music": ["violin", "cello", "piano", "sonata", "chord", "melody", "tempo", "flute"],
}


@pytest.fixture
def topics():
    return TOPICS


@pytest.fixture
def topic_project(project, write_file):
    """A project with 90 single-topic documents, and an ontology that names a word and a phrase of them."""
    rng = random.Random(0)
    documents = [
        {"id": f"{topic}-{number}", "text": " ".join(rng.choices(words, k=40))}
        for number in range(30)
        for topic, words in TOPICS.items()
    ]
    terms = 'format-version: 1.2\n\n[Term]\nid: X:1\nname: Heart failure\nsynonym: "weak pump" EXACT []\n'
    terms += "\n[Term]\nid: X:2\nname: Artery\n\n[Term]\nid: X:3\nname: Gout\n"
    project.ingest(
        write_file("terms.obo", terms), write_file("topics.jsonl", "\n".join(map(json.dumps, documents)))
    )
    return project
