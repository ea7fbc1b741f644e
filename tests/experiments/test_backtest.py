"""Backtests on two small releases whose differences are all known."""

import json
import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app
from kgbf2.errors import InputError
from kgbf2.experiments.baselines import LexicalBaseline
from kgbf2.models.metadata import ModelMetadata
from kgbf2.project import Project

COLORS = ["red", "green", "blue", "black", "white", "golden", "grey", "brown"]
SPECIES = {"bird": ["finch", "owl", "heron", "crow"], "fish": ["carp", "trout", "eel", "perch"]}
FAST_SETTINGS = {"dim": 31, "epochs": 30, "rerank": False}


def build_obo_release(changes):
    terms = {"animal": [], "bird": ["is_a: Z:animal"], "fish": ["is_a: Z:animal", "disjoint_from: Z:bird"]}
    for group, species in SPECIES.items():
        terms |= {kind: [f"is_a: Z:{group}"] for kind in species}
        terms |= {f"{color}_{kind}": [f"is_a: Z:{kind}"] for color, kind in product(COLORS, species)}
    stanzas = (
        f"[Term]\nid: Z:{name}\nname: {name.replace('_', ' ')}\n" + "\n".join(lines)
        for name, lines in (terms | changes).items()
        if lines is not None
    )
    return "format-version: 1.4\nontology: zoo\n\n" + "\n\n".join(stanzas) + "\n"


OLD_TERMS = {
    "red_owl": ["is_a: Z:bird"],
    "pike": ["is_a: Z:fish"],
    "small_pike": ["is_a: Z:pike"],
    "large_pike": ["is_a: Z:fish"],
    "rook": ["is_a: Z:bird"],
    "grey_crow": ["is_a: Z:rook"],
    "dodo": ["is_a: Z:bird"],
    "penguin": ["is_a: Z:fish"],
}
NEW_TERMS = {
    "red_finch": ["is_a: Z:finch", "is_a: Z:animal"],
    "blue_heron": ["is_a: Z:heron", "relationship: eats Z:carp"],
    "pike": ["is_obsolete: true", "replaced_by: Z:luce"],
    "luce": ["is_obsolete: true", "replaced_by: Z:esox"],
    "esox": ["is_a: Z:fish"],
    "small_pike": ["is_a: Z:esox"],
    "large_pike": ["is_a: Z:esox"],
    "crow": ["is_a: Z:bird", "alt_id: Z:rook"],
    "dodo": ["is_obsolete: true", "is_a: Z:heron"],
    "penguin": ["is_a: Z:bird"],
    "pink_trout": ["is_a: Z:trout"],
    "young_pink_trout": ["is_a: Z:pink_trout"],
    "dark_eel": ["is_a: Z:eel"],
    "black_eel": ["is_a: Z:dark_eel"],
}


@pytest.fixture(scope="module")
def release_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("releases")
    for name, changes in (("old", OLD_TERMS), ("new", NEW_TERMS)):
        (directory / f"{name}.obo").write_text(build_obo_release(changes))
    return directory / "old.obo", directory / "new.obo"


@pytest.fixture(scope="module")
def result(release_paths):
    return Project.backtest(*release_paths, **FAST_SETTINGS)


def test_only_added_links_are_evaluated_and_each_is_classified(result):
    assert {(link.head, link.relation, link.tail): (link.kind, link.barred) for link in result.links} == {
        ("Z:red_owl", "is_a", "Z:owl"): ("old_to_old", False),
        ("Z:large_pike", "is_a", "Z:pike"): ("old_to_old", False),
        ("Z:penguin", "is_a", "Z:bird"): ("old_to_old", True),
        ("Z:blue_heron", "eats", "Z:carp"): ("old_to_old", True),
        ("Z:pink_trout", "is_a", "Z:trout"): ("new_to_old", False),
        ("Z:dark_eel", "is_a", "Z:eel"): ("new_to_old", False),
        ("Z:young_pink_trout", "is_a", "Z:pink_trout"): ("new_to_new", False),
        ("Z:black_eel", "is_a", "Z:dark_eel"): ("old_to_new", False),
    }
    assert (result.added, result.already_implied, result.barred) == (8, 1, 2)
    assert (result.new_terms, result.followed_ids) == (3, 2)
    assert all(link.rank is link.lexical_rank is None for link in result.links if link.barred)


def test_recall_is_reported_by_relation_and_by_kind_of_edit(result):
    assert {link.head.removeprefix("Z:"): link.edit for link in result.links} == {
        **dict.fromkeys(("red_owl", "large_pike", "black_eel"), "move_down"),
        **dict.fromkeys(("pink_trout", "dark_eel", "young_pink_trout"), "first_parent"),
        "penguin": "other_parent",
        "blue_heron": "other_relation",
    }
    assert {row.kind: row.links for row in result.recall_by_relation} == {"is_a": 7, "eats": 1}
    assert {row.kind: row.links for row in result.recall_by_edit} == Counter(
        link.edit for link in result.links
    )


def test_ranks_match_place_and_predict(result, release_paths, project, write_file):
    project.ingest(release_paths[0])
    project.train(**FAST_SETTINGS)
    terms = "".join(
        f"Z:{name}\t{name.replace('_', ' ')}\n" for name in ("dark_eel", "pink_trout", "young_pink_trout")
    )
    proposals = project.place(write_file("terms.tsv", terms), top=100).vstack(
        project.predict("red owl", "is_a", top=100)
    )
    expected_ranks = {
        (head, tail): rank for head, tail, rank in proposals.select("head", "tail", "rank").rows()
    }
    queried_links = [link for link in result.links if link.head in proposals["head"]]
    assert len(queried_links) == 4
    assert [link.rank for link in queried_links] == [
        expected_ranks[link.head, link.tail] for link in queried_links
    ]

    bulk_pairs = project.predict().select("head", "tail").rows()
    expected_pairs = {(link.head, link.tail) for link in result.links if link.kind == "old_to_old"}
    assert result.bulk[0].first_1000 == len(expected_pairs & set(bulk_pairs[:1000])) > 0


def test_recall_matches_the_link_ranks(result):
    assert len(result.recall) == 8
    for row in result.recall:
        links = [link for link in result.links if link.kind == row.kind]
        ranks = [(link.rank if row.method == "bf2" else link.lexical_rank) or math.inf for link in links]
        assert (row.links, row.top_1, row.top_10) == (
            len(ranks),
            ranks.count(1),
            sum(rank <= 10 for rank in ranks),
        )
        assert row.mrr == pytest.approx(np.mean([1 / rank for rank in ranks]))
    assert next(link.lexical_rank for link in result.links if link.head == "Z:pink_trout") == 1


def test_link_restated_by_its_inverse_is_not_an_addition(write_file):
    prefixes = "@prefix : <http://example.org/> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n"
    old = write_file("old.ttl", prefixes + ":owl skos:broader :bird .")
    new = write_file("new.ttl", prefixes + ":bird skos:narrower :owl .")
    with pytest.raises(InputError, match="adds no link"):
        Project.backtest(old, new)


def test_swapped_releases_log_a_warning(release_paths, write_file, caplog):
    later = write_file("later.obo", build_obo_release(OLD_TERMS | {"red_owl": [], "emu": [], "kiwi": []}))
    assert Project.backtest(later, release_paths[0], **FAST_SETTINGS).added == 1
    assert "lacks 2 terms" in caplog.text


def test_unrelated_files_are_rejected(release_paths, write_file):
    with pytest.raises(InputError, match="shares no term"):
        Project.backtest(release_paths[0], write_file("other.tsv", "a\tr\tb\n"))


def test_cli_matches_the_api_and_creates_no_workspace(release_paths, result, tmp_path):
    command = ["--workspace", str(tmp_path / "mine"), "backtest", *map(str, release_paths)]
    command += ["--dim", "31", "--epochs", "30", "--set", "rerank=false"]
    output = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert [link["rank"] for link in output["links"]] == [link.rank for link in result.links]
    assert not (tmp_path / "mine").exists()
    text = CliRunner().invoke(app, [*command, "--links"]).stdout
    assert "added 8 links and 3 terms" in text and "young pink trout" in text and "lexical" in text


def test_lexical_baseline_matches_a_reference_loop(tmp_path, write_file):
    rng = np.random.default_rng(0)
    tokens = [[f"w{word}" for word in rng.choice(25, rng.integers(6, 14), replace=False)] for _ in range(40)]
    parents = {child: int(rng.integers(child)) for child in range(1, 40) if child % 4}
    with kgbf2.open(tmp_path / "workspace") as project:
        project.ingest(
            write_file("links.tsv", "".join(f"t{a:02}\tis_a\tt{b:02}\n" for a, b in parents.items()))
        )
        labels = "".join(
            f"t{index:02}\t{' '.join(term_tokens)}\n" for index, term_tokens in enumerate(tokens)
        )
        project.ingest(write_file("labels.tsv", labels), format="labels")
        graph = project.graph()
        answers = LexicalBaseline(ModelMetadata.from_graph(graph), graph.facts).predict_answers(
            np.array([[term, 0] for term in range(40)])
        )

    idf = {word: 1 + math.log(41 / (1 + count)) for word, count in Counter(sum(tokens, [])).items()}  # noqa: RUF017
    norms = [math.hypot(*(idf[word] for word in term_tokens)) for term_tokens in tokens]
    for term in range(40):
        similarities = Counter()
        for other in set(range(40)) - {term}:
            dot_product = sum(idf[word] ** 2 for word in tokens[term] if word in tokens[other])
            similarities[other] = dot_product / norms[term] / norms[other]
        votes = Counter(dict(similarities.most_common(10)))
        for other in [other for other, _ in similarities.most_common() if other in parents][:10]:
            votes[parents[other]] += similarities[other]
        assert dict(answers.filter(query=term).select("answer", "score").rows()) == pytest.approx(
            votes, abs=1e-5
        )
