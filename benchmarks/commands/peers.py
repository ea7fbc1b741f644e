"""Other libraries at the same jobs. Each function prepares, untimed, and returns the work to time."""

import json
from collections.abc import Callable
from pathlib import Path

import networkx
import pronto
import rdflib
from cases import SETTINGS
from gensim.models import KeyedVectors, Word2Vec
from gensim.utils import simple_preprocess
from inputs import Inputs

TimedCall = Callable[[], object]
_CHILDREN = "SELECT ?b (COUNT(*) AS ?n) { ?a rdfs:subClassOf ?b } GROUP BY ?b ORDER BY DESC(?n) ?b LIMIT 10"


def load_ontology(data: Inputs, output_directory: Path) -> TimedCall:
    return lambda: pronto.Ontology(str(data.ontology), encoding="utf-8")


def count_children(data: Inputs, output_directory: Path) -> TimedCall:
    graph = rdflib.Graph()
    for term in load_ontology(data, output_directory)().terms():
        for parent in term.superclasses(1, with_self=False):
            graph.add((rdflib.URIRef(term.id), rdflib.RDFS.subClassOf, rdflib.URIRef(parent.id)))
    list(graph.query("ASK {}"))  # Builds its grammar.
    return lambda: list(graph.query(_CHILDREN))


def write_graphml(data: Inputs, output_directory: Path) -> TimedCall:
    graph = networkx.read_graphml(output_directory / "graph.graphml", force_multigraph=True)
    return lambda: networkx.write_graphml(graph, output_directory / "peer.graphml", prettyprint=False)


def read_vectors(data: Inputs, output_directory: Path) -> TimedCall:
    return lambda: KeyedVectors.load_word2vec_format(data.vectors)


def train_words(data: Inputs, output_directory: Path) -> TimedCall:
    """With the window, the negatives and the threads that kgbf2 takes here."""
    texts = [simple_preprocess(json.loads(line)["text"]) for line in data.corpus.read_text().splitlines()]
    size = {"vector_size": SETTINGS["dim"], "epochs": SETTINGS["epochs"]}
    return lambda: Word2Vec(texts, window=10, negative=10, min_count=3, workers=2, **size)


def solve_analogy(data: Inputs, output_directory: Path) -> TimedCall:
    train_words(data, output_directory)().wv.save(path := str(output_directory / "peer.vectors"))
    a, b, c = data.analogy
    return lambda: KeyedVectors.load(path).most_similar([b, c], [a])


PEERS: dict[str, tuple[str, Callable[[Inputs, Path], TimedCall]]] = {
    "ingest": ("pronto", load_ontology),
    "query": ("rdflib", count_children),
    "export": ("networkx", write_graphml),
    "import-vectors": ("gensim", read_vectors),
    "train-words": ("gensim", train_words),
    "analogy": ("gensim", solve_analogy),
}
