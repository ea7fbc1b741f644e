"""A command killed at any point leaves the old or the new state. Set KGBF2_KILLS=100 for a long run."""

# The imported fixture `input_directory` is also a parameter name.
# ruff: noqa: F811

import os
import random
from collections import Counter

import pytest

import kgbf2
from faults.injection import run_command
from faults.scenario import COMMANDS, copy_workspace, get_arguments, input_directory, read_state  # noqa: F401

KILLS_PER_COMMAND = int(os.environ.get("KGBF2_KILLS", "4")) // len(COMMANDS)
NEO4J_COMMANDS = list(COMMANDS) if "KGBF2_KILLS" in os.environ else ["ingest"]
CASES = [*(("workspace", name) for name in COMMANDS), *(("neo4j", name) for name in NEO4J_COMMANDS)]


@pytest.mark.parametrize(("store", "command_name"), CASES)
def test_killed_command_leaves_the_old_or_the_new_state(
    store, command_name, input_directory, tmp_path, request
):
    workspace, arguments = tmp_path / "workspace", get_arguments(command_name, input_directory)

    def reset_store():
        copy_workspace(input_directory, workspace)
        if store == "neo4j":
            request.getfixturevalue("cypher")("MATCH (n) DETACH DELETE n")
            uri = request.getfixturevalue("server").uri
            with kgbf2.open(workspace) as project:
                project.copy(uri)
            kgbf2.open(workspace, neo4j=uri).close()

    reset_store()
    old_state = read_state(workspace)
    reset_store()
    full_run = run_command(workspace, arguments)
    new_state = read_state(workspace)
    assert full_run.error is None
    assert new_state != old_state

    rng, counts = random.Random(f"{store} {command_name}"), Counter()
    while counts["old"] + counts["new"] < KILLS_PER_COMMAND:
        reset_store()
        kill_point = {
            "kill_at": rng.randrange(full_run.write_count),
            "delay": rng.choice([0, rng.random() / 500]),
        }
        result = run_command(workspace, arguments, **kill_point)
        actual_state = read_state(workspace)
        assert result.error is None, kill_point
        assert actual_state == new_state or (result.killed and actual_state == old_state), kill_point
        counts["finished first" if not result.killed else "old" if actual_state == old_state else "new"] += 1
        if actual_state == old_state and counts["old"] % 5 == 1:  # Leftover files must not block a rerun.
            assert run_command(workspace, arguments).error is None, kill_point
            assert read_state(workspace) == new_state, kill_point
    print(f"{store}, {command_name}: {full_run.write_count} writes, {dict(counts)}")
