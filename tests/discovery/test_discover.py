import json
import random
from itertools import product

import pytest
from typer.testing import CliRunner

from kgbf2.cli import app
from kgbf2.curation.discovery import candidates
from kgbf2.errors import UnknownNameError, UsageError


def index_rows(rows):
    return {row["phrase"]: row for row in rows.to_dicts()}


def write_obo(write_file, terms):
    """Write `terms`, which map a label to its parent's label, or None, followed by its exact synonyms."""
    ids = {label: f"X:{index}" for index, label in enumerate(terms)}
    stanzas = [
        f"[Term]\nid: {ids[label]}\nname: {label}\n"
        + (f"is_a: {ids[parent]}\n" if parent else "")
        + "".join(f'synonym: "{synonym}" EXACT []\n' for synonym in synonyms)
        for label, (parent, *synonyms) in terms.items()
    ]
    return write_file("terms.obo", "\n".join(stanzas))


def test_small_corpus_gives_terms_with_parents_abbreviations_and_sentences(instruments):
    rows = index_rows(instruments.discover())
    assert rows.keys() == {"bass clarinet", "baroque violin", "Zelinka-Smith flute", "SD", "traverso"}
    clarinet = rows["bass clarinet"]
    assert (clarinet["kind"], clarinet["relation"], clarinet["tail_label"]) == ("term", "is_a", "clarinet")
    # Three mentions of the long form, and two of the short form in the document that defines it.
    assert (clarinet["abbreviation"], clarinet["mentions"], clarinet["documents"]) == ("BC", 5, 2)
    assert "The bass clarinet sounds below the clarinet." in clarinet["sentences"]
    assert [(rows[phrase]["relation"], rows[phrase]["tail_label"]) for phrase in ("SD", "traverso")] == [
        ("exact_synonym_of", "snare drum"),
        ("exact_synonym_of", "flute"),
    ]
    assert set(instruments.discover(kind="synonym")["phrase"]) == {"SD", "traverso"}
    assert instruments.discover(top=1, min_words=3)["phrase"].to_list() == ["Zelinka-Smith flute"]


def test_classifier_finds_held_out_terms_and_not_frequent_words(project, write_file, monkeypatch):
    rng = random.Random(0)
    stems = ["".join(parts) for parts in product("bdfglmnprstv", "aeiou", "lnr", "aeiou")]
    rng.shuffle(stems)
    drugs, diseases = (
        [stem + "mycin" for stem in stems[:60]],
        [stem + "l nephritis" for stem in stems[60:120]],
    )
    verbs, adverbs = [stem + "ted" for stem in stems[120:150]], [stem + "lly" for stem in stems[150:180]]
    held_out = {*drugs[:6], *diseases[:6]}
    terms = {"antibiotic": [None], "kidney disease": [None]}
    terms |= {name: ["antibiotic" if name in drugs else "kidney disease"] for name in drugs + diseases}
    project.ingest(write_obo(write_file, {name: terms[name] for name in terms if name not in held_out}))
    lines = [
        f"{rng.choice(diseases).capitalize()} was {rng.choice(adverbs)} {rng.choice(verbs)} with "
        f"{rng.choice(drugs)} in the study. The results {rng.choice(verbs)} {rng.choice(adverbs)}."
        for _ in range(400)
    ]
    for index in range(2):
        documents = "".join(json.dumps({"text": line}) + "\n" for line in lines[index::2])
        project.ingest(write_file(f"corpus-{index}.jsonl", documents))

    rows = project.discover(top=len(held_out))
    assert {phrase.lower() for phrase in rows["phrase"]} == held_out
    for phrase, parent, mention_count in rows["phrase", "tail_label", "mentions"].iter_rows():
        assert parent == terms[phrase.lower()][0]
        assert mention_count == sum(f" {phrase.lower()} " in f" {line.lower()}" for line in lines)

    monkeypatch.setattr(candidates, "MAX_CANDIDATES", 400)
    monkeypatch.setattr(candidates, "_MAX_COUNTED_PHRASES", 1000)
    assert set(project.discover(top=4, branch="antibiotic")["phrase"]) < set(drugs[:6])


def test_variants_of_names_are_synonyms(project, write_file):
    terms = {
        "disease": [None],
        "kidney cyst": ["disease", "renal cyst"],
        "kidney stone": ["disease", "renal stone"],
        "kidney failure": ["disease"],
        "breast cancer": ["disease"],
        "Tumors, Paediatric": ["disease"],
        "sulfur poisoning": ["disease"],
        "COPD": ["disease"],
    }
    project.ingest(write_obo(write_file, terms))
    line = "Renal failure, cancer of breast, sulphur poisoning and pediatric tumours follow a kidney cyst."
    line += " So does chronic obstructive pulmonary disease (COPD). Stone kidney is no name."
    project.ingest(write_file("corpus.jsonl", 3 * (json.dumps({"text": line}) + "\n")))
    assert set(project.discover(kind="synonym")["phrase", "kind", "tail_label"].rows()) == {
        ("chronic obstructive pulmonary disease", "synonym", "COPD"),
        ("Renal failure", "synonym", "kidney failure"),
        ("cancer of breast", "synonym", "breast cancer"),
        ("sulphur poisoning", "synonym", "sulfur poisoning"),
    }


def test_missing_or_unrelated_inputs(project, write_file, instruments_file, caplog):
    with pytest.raises(UsageError, match="no corpus"):
        project.discover()
    text = "The dorsal horn was cut. Each organ was weighed. The dorsal horn is gray.\n"
    project.ingest(write_file("anatomy.txt", 3 * text), format="text")
    with pytest.raises(UsageError, match="no named terms"):
        project.discover()
    project.ingest(instruments_file)
    assert project.discover(write=True).is_empty()
    assert "too few" in caplog.text
    for options in ({"top": 0}, {"min_words": 7}):
        with pytest.raises(UsageError, match=f"{next(iter(options))} must be"):
            project.discover(**options)
    with pytest.raises(UnknownNameError):
        project.discover(kind="word")


def test_graph_without_a_hierarchy_gets_phrases_without_parents(project, write_file, notes_file, caplog):
    project.ingest(write_file("bands.tsv", "clarinet\tplays_with\tviolin\nflute\tplays_with\tviolin\n"))
    project.ingest(notes_file, format="text")
    row = index_rows(project.discover(write=True))["bass clarinet"]
    assert (row["relation"], row["tail"]) == (None, None)
    assert "no proposed parent" in caplog.text


def test_command_prints_sentences_only_on_request(instruments):
    def run_command(*arguments):
        result = CliRunner().invoke(
            app, ["--workspace", str(instruments.workspace.path), "discover", *arguments]
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "sounds below" not in run_command("--json")
    output = run_command("--sentences", "--write")
    assert "bass clarinet (BC)" in output
    assert "The bass clarinet sounds below the clarinet." in output
    assert "5 proposals are in the queue" in output
