TINY_MODEL = {"dim": 7, "epochs": 1, "rerank": False}


def format_links(project, rows):
    """Return the triples of `rows` as a set of "head relation tail" strings, with labels for ids."""
    labels = dict(project.graph().entities.select("id", "label").rows())
    triples = rows.select("head", "relation", "tail").rows()
    return {f"{labels[head]} {relation} {labels[tail]}" for head, relation, tail in triples}


def predict_tails(project, head, relation, **options):
    return set(project.predict(head, relation, top=100, **options)["tail_label"])


def predict_heads(project, relation, tail):
    return set(project.predict(relation=relation, tail=tail, top=100)["head_label"])
