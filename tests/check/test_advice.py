import itertools

import kgbf2
from kgbf2.curation.check import advice
from kgbf2.training.options import TrainOptions
from kgbf2.training.pipeline import train_model

ORGANS = ["heart", "lung", "liver", "kidney", "brain", "spleen", "skin", "bone", "eye", "ear"]
LESIONS = ["cyst", "tumor", "abscess", "ulcer", "injury", "atrophy", "edema", "fibrosis"]


def write_ontology(additions=()):
    terms = [("disease", None), *((f"{organ} disease", "disease") for organ in ORGANS)]
    terms += [
        (f"{organ} {lesion}", f"{organ} disease") for organ, lesion in itertools.product(ORGANS, LESIONS)
    ]
    return "".join(
        f"[Term]\nid: D:{label.replace(' ', '_')}\nname: {label}\n"
        + (f"is_a: D:{parent.replace(' ', '_')}\n" if parent else "")
        for label, parent in [*terms, *additions]
    )


def test_advice_flags_a_misplaced_term_and_reuses_the_cached_model(write_file, tmp_path, monkeypatch):
    graphs = []

    def train_quickly(graph, options, *arguments):
        graphs.append(graph)
        return train_model(
            graph, TrainOptions(settings={"dim": 31, "epochs": 60, "rerank": False}), *arguments
        )

    monkeypatch.setattr(advice, "train_model", train_quickly)
    base = write_file("base.obo", write_ontology())
    new = write_file(
        "new.obo", write_ontology([("heart necrosis", "ear ulcer"), ("lung necrosis", "lung disease")])
    )
    report = kgbf2.check(base, new, advice=True, cache=tmp_path / "cache")
    assert [(row.kind, row.head, row.suggestion) for row in report.findings] == [
        ("implausible", "D:heart_necrosis", "D:heart_disease")
    ]
    assert report.passed

    # The base version has gained one term, which is too few to train again.
    merged = [("eye necrosis", "eye disease")]
    base = write_file("base.obo", write_ontology(merged))
    new = write_file("new.obo", write_ontology([*merged, ("heart necrosis", "ear ulcer")]))
    assert not kgbf2.check(base, new, advice=True, cache=tmp_path / "cache", fail_on="advice").passed
    assert len(graphs) == 1


def test_predict_marks_entailed_links(project, write_file):
    text = """[Term]\nid: X:thing\n[Term]\nid: X:cell\nis_a: X:thing\n[Term]\nid: X:heart\nis_a: X:thing
[Term]\nid: X:cardiac\nintersection_of: X:cell\nintersection_of: part_of X:heart
[Term]\nid: X:myocyte\nis_a: X:cell\nrelationship: part_of X:heart\n"""
    project.ingest(write_file("x.obo", text))
    project.train(epochs=1, dim=7, rerank=False)

    def list_entailed(unfiltered):
        return set(project.predict("X:myocyte", "is_a", unfiltered=unfiltered).filter("entailed")["tail"])

    assert list_entailed(unfiltered=False) == {"X:cardiac"}
    project.decide("X:myocyte", "part_of", "X:heart", "remove")
    assert list_entailed(unfiltered=True) == {"X:thing", "X:myocyte"}
