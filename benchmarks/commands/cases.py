"""Each command with its equivalent API call, ordered so that prerequisites come first."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from inputs import Inputs

import kgbf2
from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id
from kgbf2.project import Project

STORES = ("workspace", "neo4j")
SETTINGS = {"epochs": 2, "dim": 63}
CHILDREN = "MATCH (:Entity)-[:is_a]->(b:Entity) RETURN b.id AS id, count(*) AS n ORDER BY n DESC, id LIMIT 10"
_FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]
_NEW = "a new term"


@dataclass(frozen=True)
class CommandCase:
    """One command: its command-line `arguments` and the equivalent API `call`."""

    name: str
    arguments: list[object]
    call: Callable[[Project], object] | None
    prerequisites: tuple[str, ...] = ("ingest",)
    """The rows that must have run before, whether they are timed or not."""
    stores: tuple[str, ...] = STORES


def build_cases(data: Inputs, output_directory: Path) -> list[CommandCase]:
    link, term, parent = data.link, data.link[0], data.link[2]
    after_training, after_word_training = ("ingest", "train"), ("ingest", "ingest-text", "train-words")
    local, remote = STORES[:1], STORES[1:]

    def add_term(project: Project) -> None:
        project.record([Verdict(make_provisional_id(_NEW), "is_a", parent, "accept")], [NewTerm(_NEW)])

    def open_review_queue(project: Project) -> None:
        with project.review() as session:
            assert session.queue().candidates

    return [
        CommandCase("ingest", ["ingest", data.ontology], lambda p: p.ingest(data.ontology), ()),
        CommandCase("ingest-text", ["ingest", data.corpus], lambda p: p.ingest(data.corpus)),
        CommandCase("status", ["status"], Project.status),
        CommandCase("query", ["query", CHILDREN], lambda p: p.query(CHILDREN)),
        CommandCase(
            "sentences",
            ["sentences", *data.co_occurring_pair],
            lambda p: p.sentences(*data.co_occurring_pair),
            ("ingest", "ingest-text"),
        ),
        CommandCase(
            "export",
            ["export", "--output", output_directory / "graph.graphml"],
            lambda p: p.export(output_directory / "graph.graphml"),
            ("ingest", "ingest-text"),
        ),
        CommandCase(
            "import-vectors",
            ["import-vectors", data.vectors],
            lambda p: p.import_vectors(data.vectors),
            (),
        ),
        CommandCase(
            "train-words",
            ["train", "--model=cbow", *_FLAGS],
            lambda p: p.train("cbow", **SETTINGS),
            after_word_training[:2],
        ),
        CommandCase(
            "analogy", ["analogy", *data.analogy], lambda p: p.analogy(*data.analogy), after_word_training
        ),
        CommandCase("train", ["train", *_FLAGS], lambda p: p.train(**SETTINGS), after_word_training[:2]),
        CommandCase(
            "evaluate",
            ["evaluate", "--test", data.triples],
            lambda p: p.evaluate(data.triples),
            after_training,
        ),
        CommandCase("score", ["score", data.triples], lambda p: p.score(data.triples), after_training),
        CommandCase("predict", ["predict", "--head", term], lambda p: p.predict(term), after_training),
        CommandCase(
            "predict-all",
            ["predict", "--relation=is_a", "--limit", data.terms, "--write"],
            lambda p: p.predict(relation="is_a", limit=data.terms, write=True),
            after_training,
        ),
        CommandCase("place", ["place", data.new_terms], lambda p: p.place(data.new_terms), after_training),
        CommandCase("discover", ["discover"], Project.discover, ("ingest", "ingest-text")),
        CommandCase("similar", ["similar", term], lambda p: p.similar(term), after_training),
        CommandCase("typical-pairs", ["typical-pairs"], Project.typical_pairs, after_training),
        CommandCase("likelihood", ["likelihood", *link], lambda p: p.likelihood([link]), after_training),
        CommandCase("sample", ["sample"], Project.sample, after_training),
        CommandCase(
            "plot",
            ["plot", output_directory / "map.png"],
            lambda p: p.plot(output_directory / "map.png"),
            after_training,
        ),
        CommandCase("explain", ["explain", *link], lambda p: p.explain(*link), after_training),
        CommandCase("audit", ["audit"], Project.audit, after_word_training[:2]),
        CommandCase(
            "review", ["review", "--no-browser"], open_review_queue, (*after_training, "predict-all")
        ),
        CommandCase("serve", ["serve"], None, after_training),
        CommandCase("mcp", ["mcp"], None, after_training),
        CommandCase("decide", ["decide", *link, "accept"], lambda p: p.decide(*link, "accept")),
        CommandCase("add-term", ["add-term", _NEW, "--parent", parent], add_term),
        CommandCase("undo", ["undo"], Project.undo, ("ingest", "add-term")),
        CommandCase("redo", ["redo"], Project.redo, ("ingest", "add-term", "undo")),
        CommandCase(
            "edit-term",
            ["edit-term", _NEW, "--definition", "Edited."],
            lambda p: p.edit_term(_NEW, definition="Edited."),
            ("ingest", "add-term"),
        ),
        CommandCase(
            "withdraw-term", ["withdraw-term", _NEW], lambda p: p.withdraw_term(_NEW), ("ingest", "add-term")
        ),
        CommandCase("decisions", ["decisions"], Project.decisions, ("ingest", "decide")),
        CommandCase(
            "export-patch",
            ["export", "--output", output_directory / "patch.kgcl"],
            lambda p: p.export(output_directory / "patch.kgcl"),
            ("ingest", "decide"),
        ),
        CommandCase(
            "apply",
            ["apply", data.ontology, "--dry-run"],
            lambda p: p.apply(data.ontology, dry_run=True),
            ("ingest", "add-term"),
        ),
        CommandCase(
            "compare",
            ["compare", "--models=transe", *_FLAGS],
            lambda p: p.compare("transe", **SETTINGS),
            after_word_training[:2],
        ),
        CommandCase(
            "backtest",
            ["backtest", data.ontology, data.release, *_FLAGS],
            lambda p: p.backtest(data.ontology, data.release, **SETTINGS),
            (),
            local,
        ),
        CommandCase(
            "check",
            ["check", data.ontology, data.release, "--fail-on=never"],
            lambda _: kgbf2.check(data.ontology, data.release),
            (),
            local,
        ),
        CommandCase("write-vectors", ["write-vectors"], Project.write_vectors, after_training, remote),
        CommandCase("copy", ["copy", "local"], lambda p: p.copy("local"), stores=remote),
        CommandCase(
            "remove", ["remove", data.corpus], lambda p: p.remove(data.corpus), after_word_training[:2]
        ),
        CommandCase(
            "ingest-other", ["ingest", data.other_vocabulary], lambda p: p.ingest(data.other_vocabulary)
        ),
        CommandCase(
            "align", ["align", "GEN", "OTHER"], lambda p: p.align("GEN", "OTHER"), ("ingest", "ingest-other")
        ),
        CommandCase("attach", ["attach", "--label=Own"], lambda p: p.attach(labels=["Own"]), (), remote),
        CommandCase("demo", ["demo", output_directory / "demo"], None, (), local),
    ]
