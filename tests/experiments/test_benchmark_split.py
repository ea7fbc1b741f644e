"""No test triple of the shared split is used for training or for early stopping."""

import pytest

from kgbf2.errors import InputError, UsageError
from kgbf2.experiments.benchmark_split import BenchmarkSplit, build_benchmark_split


def get_triples(table):
    return set(table.select("head", "relation", "tail").rows())


def get_entity_pairs(table):
    return {frozenset(row[::2]) for row in get_triples(table)}


@pytest.mark.parametrize("seed", range(3))
def test_automatic_split_separates_entity_pairs_and_leaves_each_term_a_fact(
    project, triples, write_triples, seed
):
    leaves = [(f"leaf {word}", "knows", "00001") for word in "abcdefghijklmnopqrstuvwxyz"]
    project.ingest(write_triples(triples["train"] + leaves))
    split, sizes = build_benchmark_split(project.graph(), None, None, seed)
    train = split.graph.facts.join(split.valid, ["head", "relation", "tail"], "anti")
    assert (sizes.train, sizes.valid, sizes.test) == (len(train), len(split.valid), len(split.test))
    assert get_triples(train) | get_triples(split.valid) | get_triples(split.test) == set(
        triples["train"] + leaves
    )
    assert len(split.test) > 40 and len(split.valid) > 40
    assert not get_entity_pairs(split.test) & get_entity_pairs(split.graph.statements)
    assert not get_entity_pairs(split.valid) & get_entity_pairs(train)
    assert set().union(*get_entity_pairs(split.test)) <= set().union(*get_entity_pairs(train))


def test_provided_triples_and_their_inverses_are_removed_from_graph_and_validation_set(
    project, triples, write_triples
):
    test = triples["test"]
    leaks = [(tail, "known_by", head) for head, relation, tail in test[:20] if relation == "knows"]
    test_path = write_triples(leaks + [row for row in test if (row[2], "known_by", row[0]) not in leaks])
    project.ingest(write_triples(triples["train"] + leaks + test[20:25]), inverses={"knows": "known_by"})
    split, sizes = build_benchmark_split(
        project.graph(), write_triples(triples["valid"] + test[25:30]), test_path, 0
    )
    assert get_triples(split.graph.facts) == set(triples["train"])
    assert (get_triples(split.valid), get_triples(split.test)) == (set(triples["valid"]), set(test))
    assert sizes.overlap == len(leaks) + 10


def test_negative_test_triple_is_removed_from_the_graph(project, triples, write_triples):
    negative = ("00001", "knows", "00002")
    project.ingest(write_triples([(*row, "1") for row in triples["train"]] + [(*negative, "-1")]))
    test = write_triples([(*row, "1") for row in triples["test"]] + [(*negative, "-1")])
    assert negative in get_triples(project.graph().negatives)
    assert negative not in get_triples(
        build_benchmark_split(project.graph(), None, test, 0)[0].graph.statements
    )


def test_validation_file_alone_is_split_into_validation_and_test(project, triples, write_triples):
    project.ingest(write_triples(triples["train"] + triples["valid"]))
    split, _ = build_benchmark_split(project.graph(), write_triples(triples["valid"]), None, 0)
    assert get_triples(split.valid) | get_triples(split.test) == set(triples["valid"])
    assert len(split.test) > 10 and not get_entity_pairs(split.test) & get_entity_pairs(split.valid)
    assert not get_triples(split.test) & get_triples(split.graph.facts)


def test_split_round_trips_through_save_and_load(project, write_file, tmp_path):
    special_ids = ["NA", "007", 'a "b"', "tab\there", "ü"]
    rows = [f'"{a.replace(chr(34), 2 * chr(34))}",r,n{b},2\n' for a in special_ids for b in range(30)]
    project.ingest(write_file("special.csv", "head,relation,tail,weight\n" + "".join(rows)))
    split, _ = build_benchmark_split(project.graph(), None, None, 0)
    split.save(tmp_path)
    loaded = BenchmarkSplit.load(tmp_path)
    assert loaded.test.equals(split.test) and loaded.graph.entities.equals(project.graph().entities)
    assert set(loaded.graph.facts["head"]) == set(special_ids) and set(loaded.graph.facts["weight"]) == {2}


def test_invalid_splits_are_rejected(project, triples, write_triples):
    project.ingest(write_triples(triples["train"][:20]))
    with pytest.raises(UsageError, match="too few"):
        build_benchmark_split(project.graph(), None, None, 0)
    shared_path = write_triples(triples["test"])
    with pytest.raises(UsageError, match="too few"):
        build_benchmark_split(project.graph(), shared_path, shared_path, 0)
    with pytest.raises(UsageError, match="too few"):
        build_benchmark_split(project.graph(), None, write_triples(triples["train"][:20]), 0)
    with pytest.raises(InputError, match=r"line 81: there is no relation 'knowz'"):
        build_benchmark_split(
            project.graph(), write_triples([*triples["valid"], ("00001", "knowz", "00007")]), shared_path, 0
        )
