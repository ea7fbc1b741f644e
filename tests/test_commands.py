import os
import subprocess
import sys

import kgbf2
from helpers import get_fact_triples, run_cli, run_cli_json


def test_demo_runs_every_step_and_is_repeatable(tmp_path):
    steps = run_cli_json(tmp_path / "unused", "demo", tmp_path / "demo")
    results = {step["arguments"][0]: step["result"] for step in steps}
    assert results["evaluate"]["mrr"] > 0.9
    assert len(results["query"]) == 5
    assert steps[4]["result"][0]["tail_label"] == "bowed string instrument"
    assert any(row["kind"] == "path" for row in results["explain"])
    assert (results["export"]["additions"], results["export"]["left_out"]) == (1, [])
    assert steps[-1]["arguments"][0] == "apply" and results["apply"]["ingested"]
    assert not (tmp_path / "unused").exists()

    output = run_cli(tmp_path / "unused", "demo", tmp_path / "demo").stdout
    assert "cello (INST:0012)  is_a      bowed string instrument (INST:0003)" in output
    assert "create edge INST:0012 rdfs:subClassOf INST:0003" in (tmp_path / "demo/patch.kgcl").read_text()
    assert '\n+is_a: INST:0003 {created_by="demo", ' in output and "Applied 1 addition" in output
    assert output.endswith(f"kgbf2 --workspace {tmp_path / 'demo'} review\n")


def test_demo_rejects_a_workspace_with_other_sources(project, write_file):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    assert (
        "already contains another graph"
        in run_cli(project.workspace.path, "demo", project.workspace.path).stderr
    )


def test_status_and_help_import_no_heavy_library(project, write_file):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    for argument in ("status", "--help"):
        command = [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "kgbf2",
            "--workspace",
            project.workspace.path,
            argument,
        ]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "typer" in imported
        assert not imported & {"torch", "polars", "numpy", "pyarrow", "neo4j", "rdflib"}


def test_openmp_spin_count_is_set_by_open_and_not_by_import(tmp_path):
    script = (
        "import os, sys, kgbf2.cli; assert 'GOMP_SPINCOUNT' not in os.environ; kgbf2.open(sys.argv[1]); "
        "assert os.environ['GOMP_SPINCOUNT'] == '3000' and 'torch' not in sys.modules"
    )
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "workspace"], env=environment, check=True)


def test_set_rejects_the_name_of_an_option(tmp_path):
    assert "got 'resume'" in run_cli(tmp_path / "workspace", "train", "--set", "resume=false").stderr


def test_tsv_export_round_trips(project, write_file, tmp_path):
    rows = 'head,relation,tail,weight\nNA,r,007,2.5\nnull,,a b,1\n"""q""",r,"5"" disk",1\nÉ,r,"""x",1\n'
    project.ingest(write_file("t.csv", rows))
    assert (
        run_cli_json(project.workspace.path, "export", "--output", tmp_path / "out.tsv", "--weights")["facts"]
        == 4
    )
    with kgbf2.open(tmp_path / "again") as reloaded:
        reloaded.ingest(tmp_path / "out.tsv")
        assert get_fact_triples(reloaded) == get_fact_triples(project)
        assert reloaded.graph().facts["weight"].equals(project.graph().facts["weight"])
    assert run_cli(project.workspace.path, "export").stdout.count("NA\tr\t007\n") == 1


def test_export_follows_a_symlink(project, write_file, tmp_path):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    (link := tmp_path / "link.tsv").symlink_to(target := write_file("real.tsv", "old"))
    project.export(link, overwrite=True)
    assert link.is_symlink()
    assert target.read_text() == "a\tr\tb\n"


def test_control_characters_in_labels_are_not_printed(project, write_file):
    project.ingest(write_file("t.tsv", "a\x1b[2Jb\tr\tc\n"))
    output = run_cli(project.workspace.path, "query", "MATCH (a)-->() RETURN a.id").stdout
    assert "2Jb" in output
    assert "\x1b" not in output
