"""End-to-column comparisons, with real worker processes and a real PyKEEN model."""

import json
import os
from collections import Counter

import numpy as np
import pytest
from lxml import html
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import kgbf2
from kgbf2.cli import app
from kgbf2.errors import ModelError, UnknownNameError, UsageError

CRASHING_PLUGIN = """
import os, signal
from kgbf2.models.bf2 import FAMILY

class CrashingFamily:
    settings = staticmethod(FAMILY.settings)

    def learner(self, *arguments):
        os.kill(os.getpid(), signal.SIGKILL)

CRASHING = CrashingFamily()
"""


def run_compare_command(project, *arguments):
    argv = map(str, ("--workspace", project.workspace.path, "compare", *arguments))
    return CliRunner().invoke(app, list(argv), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def crashing_plugin(tmp_path_factory):
    """Install a model family whose process is killed, as it would be when memory runs out."""
    directory = tmp_path_factory.mktemp("plugin")
    (directory / "crashing.py").write_text(CRASHING_PLUGIN)
    (info := directory / "crashing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: crashing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kgbf2.models]\ncrashing = crashing:CRASHING\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def ranking_comparison(tmp_path_factory, triples, write_triples, crashing_plugin):
    files = {name: write_triples(rows) for name, rows in triples.items()}
    with kgbf2.open(tmp_path_factory.mktemp("ranking_comparison") / "workspace") as project:
        project.ingest(files["train"], files["test"])
        large_array = np.ones(150_000_000)  # 1.2 GB, which must not count toward any worker's peak.
        comparison = project.compare(
            "bf2:dim=31,crashing,TransE", valid=files["valid"], test=files["test"], epochs=12, time_limit=600
        )
        del large_array
        yield project, comparison, files


def test_crashed_model_does_not_affect_the_others_and_no_model_is_saved(ranking_comparison):
    project, comparison, _ = ranking_comparison
    rows = {row.model: row for row in comparison.rows}
    assert list(rows) == [
        "bf2:dim=31",
        "bf2:dim=31 (energy alone)",
        "crashing",
        "transe",
        "vote",
        "frequency",
    ]
    assert "Signal 9" in rows["crashing"].error and rows.pop("crashing").mrr is None
    assert [row.uses for row in rows.values()] == [("reranker",), (), (), (), ()]
    assert all(row.triples == 80 and 50 < row.peak_memory_mb < 1200 for row in rows.values())
    assert rows["bf2:dim=31"].mrr > rows["frequency"].intervals["mrr"][1]
    assert len(rows["transe"].curve) > 1 and rows["bf2:dim=31"].settings["dim"] == 31
    assert project.models() == []


def test_rows_match_train_and_evaluate_without_the_test_triples(ranking_comparison, project):
    _, comparison, files = ranking_comparison
    project.ingest(files["train"])
    project.train(valid=files["valid"], dim=31, epochs=12, time_limit=600)
    assert comparison.split.overlap == 80
    for row, rerank in zip(comparison.rows, (True, False), strict=False):
        metrics = project.evaluate(files["test"], rerank=rerank)
        assert (row.mrr, row.hits_at_10) == pytest.approx((metrics.mrr, metrics.hits_at_10))
        assert metrics.trained_on == 0


def test_frequency_baseline_matches_brute_force_overall_and_per_relation(ranking_comparison, triples):
    facts = {row for rows in triples.values() for row in rows}
    people, reciprocal_ranks = {row[0] for row in facts}, {}
    for triple in triples["test"]:
        for column in (0, 2):
            counts = Counter(row[column] for row in triples["train"] if row[1] == triple[1])
            negative_counts = [
                counts[person]
                for person in people
                if (*triple[:column], person, *triple[column + 1 :]) not in facts
            ]
            true_count = counts[triple[column]]
            rank = (
                1
                + sum(count > true_count for count in negative_counts)
                + negative_counts.count(true_count) / 2
            )
            reciprocal_ranks.setdefault(triple[1], []).append(1 / rank)
    row = ranking_comparison[1].rows[-1]
    assert row.mrr == pytest.approx(np.concatenate(list(reciprocal_ranks.values())).mean())
    assert {metrics.relation: metrics.mrr for metrics in row.relations} == pytest.approx(
        {relation: np.mean(values) for relation, values in reciprocal_ranks.items()}
    )


def test_cli_table_shows_intervals_and_failures(ranking_comparison, monkeypatch):
    project, comparison, _ = ranking_comparison
    monkeypatch.setattr(type(project), "compare", lambda *arguments, **options: comparison)
    lines, row = run_compare_command(project).splitlines(), comparison.rows[3]
    cell = "{:.3f} ({:.3f}-{:.3f})".format(row.mrr, *row.intervals["mrr"])
    assert any(line.startswith("transe") and cell in line for line in lines)
    assert all(
        any(line.startswith(start) for line in lines) for start in ("knows", "crashing failed", "80 test")
    )


def test_report_is_self_contained_and_escapes_names(ranking_comparison, triples):
    _, comparison, _ = ranking_comparison
    page = html.parse(comparison.report)
    assert not page.xpath("//script | //img | //link | //*[@src]")
    assert {row[1] for row in triples["test"]} == set(page.xpath("//*[@id='relations']//tbody//th/text()"))
    assert [len(svg.xpath(".//text[.='transe']")) for svg in page.xpath("//svg")] == [1, 1]
    text = page.getroot().text_content()
    assert "crashing failed" in text and f"{comparison.rows[3].mrr:.3f}" in text


def test_report_fits_a_narrow_screen(ranking_comparison, browser):
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto(f"file://{ranking_comparison[1].report}")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("svg").first.bounding_box()["width"] > 300


def test_cli_classifies_if_the_test_file_has_negatives(project, triples, write_triples, tmp_path):
    def add_negatives(rows):
        negatives = [
            (head, relation, f"{int(tail) + 9:05}", "-1") for head, relation, tail in rows if tail < "00050"
        ]
        return [(*row, "1") for row in rows] + negatives

    project.ingest(write_triples(triples["train"]))
    test, report = add_negatives(triples["test"]), tmp_path / "report.html"
    files = (
        "--valid",
        write_triples(add_negatives(triples["valid"])),
        "--test",
        write_triples(test),
        "--report",
        report,
    )
    output = run_compare_command(project, "--models", "bf2:rerank=false", "--dim", 31, *files, "--json")
    bf2, vote, frequency = json.loads(output)
    assert (bf2["model"], bf2["mrr"]) == ("bf2:rerank=false", None)
    assert max(bf2, vote, key=lambda row: row["accuracy"])["behind_best"] is None
    assert bf2["accuracy"] > 0.9 and frequency["behind_best"][0] > 0
    assert "Accuracy by relation" in report.read_text()

    heads, tails = (Counter((row[column], row[1]) for row in triples["train"]) for column in (0, 2))
    scores = [(1 + heads[head, relation]) * (1 + tails[tail, relation]) for head, relation, tail, _ in test]
    assert frequency["auroc"] == pytest.approx(
        roc_auc_score([row[3] == "1" for row in test], scores), abs=0.005
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"models": "bf2,transee"}, UnknownNameError, "Did you mean 'transe'"),
        ({"models": "bf2:dimm=3"}, UnknownNameError, "bf2:dimm=3: .* Did you mean 'dim'"),
        ({"models": "bf2:words=false,rerank=false"}, UsageError, "names no model"),
        ({"models": " , "}, UsageError, "Name the models"),
        ({"time_limit": 0}, UsageError, "time_limit must be"),
        ({"report": "no/such/directory/report.html"}, UsageError, "no directory"),
        ({"report": "facts.tsv"}, UsageError, "End its name in .html"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(
    project, triples, write_triples, arguments, error, message
):
    project.ingest(write_triples(triples["train"]))
    with pytest.raises(error, match=message):
        project.compare(**arguments)
    assert not list(project.workspace.path.glob("*comparison*"))


def test_empty_project_is_rejected_without_creating_a_workspace(project):
    with pytest.raises(ModelError, match="no facts"):
        project.compare()
    assert not project.workspace.path.exists()
