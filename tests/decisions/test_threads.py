"""Patches that are built while other threads save decisions."""

import os
import threading
from concurrent.futures import Future
from itertools import cycle

import kgbf2
from decisions.support import ingest_release
from kgbf2.curation.decisions import session
from kgbf2.curation.decisions.records import Verdict
from kgbf2.graph import merge

PATCH_COUNT = int(os.environ.get("KGBF2_PATCHES", "12"))
"""Set KGBF2_PATCHES=500 for the long run."""
PATCHES_PER_DECISION = 4
TIMEOUT_SECONDS = 120


def start_thread(function):
    """Run `function` in a daemon thread, which a deadlock cannot keep alive, and return its future."""
    future = Future()

    def run_function():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


def test_two_graphs_compute_a_property_at_the_same_time(zoo, monkeypatch):
    barrier, resolve_log = threading.Barrier(2, timeout=10), merge.ResolvedDecisions.from_log

    def resolve_after_barrier(*arguments):
        barrier.wait()
        return resolve_log(*arguments)

    graphs = [zoo.store.load_graph() for _ in range(2)]
    monkeypatch.setattr(merge.ResolvedDecisions, "from_log", resolve_after_barrier)
    futures = [start_thread(lambda graph=graph: graph.resolution) for graph in graphs]
    for graph, future in zip(graphs, futures, strict=True):
        assert future.result(TIMEOUT_SECONDS) is graph.resolution


def test_patches_are_built_while_decisions_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "FLUSH_DELAY_SECONDS", 0)
    project = kgbf2.open(tmp_path / "workspace")
    ingest_release(project, tmp_path)
    decision_session = project.desk()
    moves = cycle([("fish", "mammal"), ("mammal", "fish")])

    def save_move():
        old_parent, new_parent = next(moves)
        decision_session.record(
            [
                Verdict("Z:seal", "is_a", f"Z:{old_parent}", "reject"),
                Verdict("Z:seal", "is_a", f"Z:{new_parent}", "accept"),
            ]
        )

    save_move()
    texts = {project.patch().text}
    for _ in range(PATCH_COUNT // PATCHES_PER_DECISION):
        # The decision, and the flush that follows it in a third thread, overlap with these patches.
        writer = start_thread(save_move)
        texts |= {
            start_thread(project.patch).result(TIMEOUT_SECONDS).text for _ in range(PATCHES_PER_DECISION)
        }
        writer.result(TIMEOUT_SECONDS)
    decision_session.close()
    project.close()
    # Each patch has exactly one of the two links, because a batch is atomic.
    assert texts == {f"create edge Z:seal rdfs:subClassOf Z:{parent}\n" for parent in ("fish", "mammal")}
