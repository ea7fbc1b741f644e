import gzip
import os
import random

import pytest

import kgbf2
from helpers import get_entity, get_fact_triples, run_cli, run_cli_json
from kgbf2.errors import InputError, UnknownNameError, UsageError


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_facts_list_their_sources_and_sum_their_weights(project, write_file):
    project.ingest(write_file("one/edges.tsv", "a\tr\tb\t2\na\tr\tc\t3\n"))
    result = project.ingest(write_file("two/edges.tsv", "a\tr\tb\nx\tr\ty\n"))
    first_source, second_source = project.status().sources
    assert project.graph().facts.select("tail", "weight", "sources").rows() == [
        ("b", 3, [first_source, second_source]),
        ("c", 3, [first_source]),
        ("y", 1, [second_source]),
    ]
    assert (result.sources[0].entities_joined, result.sources[0].replaced) == (2, False)


def test_reingesting_replaces_the_source_and_reports_the_difference(project, write_file, monkeypatch):
    path = write_file("edges.tsv", "a\tr\tb\na\tr\tc\n")
    project.ingest(path)
    write_file("edges.tsv", "a\tr\tb\na\tr\td\na\tr\te\n")
    monkeypatch.chdir(path.parent)
    source = project.ingest("edges.tsv").sources[0]
    assert (source.replaced, source.facts_added, source.facts_removed) == (True, 2, 1)
    assert project.graph().entities["id"].to_list() == ["a", "b", "d", "e"]
    project.remove("edges.tsv")
    assert (project.status().entities, project.status().facts) == (0, 0)


def test_source_option_joins_several_paths(project, write_file):
    first, second = write_file("1.tsv", "a\tr\tb\t2\n"), write_file("2.tsv", "a\tr\tc\n")
    with pytest.raises(UsageError, match="both the source"):
        project.ingest(first, first)
    project.ingest(first, second, first, source="mine")
    assert project.graph().facts.select("weight", "sources").rows() == [(2, ["mine"]), (1, ["mine"])]


@pytest.mark.parametrize("seed", range(2))
def test_ingest_order_does_not_change_the_graph(tmp_path, write_file, seed):
    rng = random.Random(seed)

    def write_random_table(name, header, make_row):
        return write_file(name, "\n".join([header, *(make_row(*rng.sample(range(8), 2)) for _ in range(6))]))

    paths = [
        write_random_table(
            "a.csv", "head,relation,tail,weight", lambda a, b: f"X:{a},r{b % 2},X:{b},{a + 1}"
        ),
        write_random_table(
            "b.csv", "head,relation,tail,truth", lambda a, b: f"X:{a},r{b % 2},X:{b},{'yn'[a % 2]}"
        ),
        write_random_table("c.csv", "id,label,description", lambda a, b: f"X:{a},name {b},text {b}"),
        write_random_table("d.csv", "id,label,types", lambda a, b: f"X:{a},name {b},X:{b}"),
        *(
            write_random_table(
                f"{name}.sssom.csv",
                "subject_id,predicate_id,object_id",
                lambda a, b: f"X:{a},owl:sameAs,X:{a ^ 1 if b > 5 else a + 8}",
            )
            for name in "ef"
        ),
    ]
    graphs = []
    for name, order in (
        ("at once", [paths]),
        ("shuffled", [[path] for path in rng.sample(paths + paths[:2], 8)]),
    ):
        with kgbf2.open(tmp_path / name) as project:
            for inputs in order:
                project.ingest(*inputs, merge=True)
            graph, status = project.graph(), project.status()
            assert (status.entities, status.facts) == (len(graph.entities), len(graph.facts))
            graphs.append([graph.entities.rows(), graph.relations.rows(), graph.statements.rows()])
    assert graphs[0] == graphs[1]


@pytest.mark.parametrize(
    "content",
    [
        "a\tr\tb\nc\tr\t\n",
        "",
        "head\trelation\ttail\n",
        gzip.compress(os.urandom(99_999).hex().encode())[:-20],
    ],
    ids=range(4),
)
def test_invalid_input_leaves_the_workspace_unchanged(project, write_file, content):
    project.ingest(write_file("edges.tsv", "a\tr\tb\n"))
    before = read_all_files(project.workspace.path)
    with pytest.raises(InputError, match=r"edges\.tsv"):
        project.ingest(write_file("good.tsv", "x\tr\ty\n"), write_file("edges.tsv", content))
    assert read_all_files(project.workspace.path) == before


def test_failed_first_ingest_removes_the_new_workspace(tmp_path, write_file):
    bad, empty = write_file("bad.tsv", "a\tr\t\n"), tmp_path / "empty"
    empty.mkdir()
    for workspace in (tmp_path / "new" / "workspace", empty):
        with kgbf2.open(workspace) as project, pytest.raises(InputError):
            project.ingest(bad)
    assert sorted(tmp_path.rglob("*")) == [empty, bad.parent, bad]


def test_prefix_is_added_to_unprefixed_ids_and_to_entity_types(project, write_file):
    project.ingest(
        write_file("a.tsv", "D1\tr\tmesh:D2\n?\tr\tD1\n"),
        write_file("b.csv", "id,types\nD1,D2|word\n"),
        source="s",
        prefix="MESH",
    )
    assert get_fact_triples(project) == {("MESH:D1", "r", "MESH:D2"), ("?", "r", "MESH:D1")}
    assert get_entity(project, "MESH:D1")["types"] == ["MESH:D2", "word"]


def test_relation_properties_can_be_declared_only_for_existing_relations(project, write_file):
    path = write_file("a.tsv", "a\tnear\tb\na\tinside\tb\n")
    project.ingest(path, symmetric=["near"], transitive=["inside"], inverses={"around": "inside"})
    assert project.graph().relations.select("id", "inverse", "symmetric", "transitive").rows() == [
        ("around", "inside", False, False),
        ("inside", "around", False, True),
        ("near", None, True, False),
    ]
    with pytest.raises(UnknownNameError, match="Did you mean 'near'"):
        project.ingest(path, symmetric=["naer"])


@pytest.mark.parametrize(
    "names", [("train.txt", "valid.txt", "test.txt"), ("kg_train.tsv", "kg_dev.tsv", "KG_Test.csv")]
)
def test_directory_of_splits_ingests_only_the_training_file(project, write_file, names):
    for index, name in enumerate(names):
        write_file(name, f"a\tr\t{index}\n")
    write_file("entity2id.txt", "a\t0\n")
    write_file("labels.tsv", "a\tAy\n")
    write_file(".hidden/more.tsv", "a\tr\t9\n")
    result = project.ingest(write_file("README.md", "Some words.").parent)
    assert get_fact_triples(project) == {("a", "r", "0")}
    assert get_entity(project, "a")["label"] == "Ay"
    assert sum(result.skipped.values()) == 5


def test_workspace_inside_the_input_directory_is_skipped(write_file):
    directory = write_file("a.tsv", "a\tr\tb\n").parent
    with kgbf2.open(directory / "workspace") as project:
        project.ingest(directory)
        assert project.ingest(directory).skipped == {}


def test_cli_prints_the_report_and_warnings(tmp_path, write_file):
    path = write_file(
        "p.csv", "subject_cui,predicate,object_cui,note\nC0000001,TREATS,C0000002,x\nC0000001,TREATS,,y\n"
    )
    first = run_cli_json(
        tmp_path / "w", "ingest", path, "--inverse", "TREATS=TREATED_BY", "--language", "fr,en"
    )
    assert (first["facts"], first["sources"][0]["warning_count"]) == (1, 1)
    second = run_cli(tmp_path / "w", "ingest", path)
    assert second.stderr.startswith(f"warning: {path}, line 3: ")
    assert second.stdout.splitlines()[1:] == [
        "  read     2 predications",
        "  columns  subject=subject_cui,object=object_cui,predicate=predicate",
        "  skipped  columns with no use here (note): 1",
        "  skipped  predications with a missing or garbled part: 1",
        "  kept     2 entities, 1 fact",
        "  fact     UMLS:C0000001 --TREATS--> UMLS:C0000002",
        "  replaced its last version: 0 facts added, 0 removed",
        "The graph has 2 entities and 1 fact.",
    ]
