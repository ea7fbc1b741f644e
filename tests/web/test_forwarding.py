"""Commands that go through `kgbf2 serve`, compared with the same commands without it."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
import typer.main

from kgbf2 import cli
from kgbf2.cli.forwarded import MAX_FILE_BYTES, ForwardedCommandRunner
from kgbf2.errors import StoreError
from kgbf2.utils.terminal import override_terminal_width
from kgbf2.web.api import serve_project
from kgbf2.web.client import FORWARDED_COMMANDS, forward_command
from kgbf2.web.service import ProjectService

LINK = ["cello", "is_a", "bowed string instrument"]


@pytest.fixture(scope="module")
def group():
    return typer.main.get_command(cli.app)


@contextmanager
def run_server(group, workspace_path):
    with (
        ProjectService(workspace_path, "the server's curator") as service,
        serve_project(service, ForwardedCommandRunner(group, service).run_command) as record,
    ):
        yield record


@pytest.fixture
def workspace_arguments(instruments, group, tmp_path, monkeypatch):
    """The arguments that name a served workspace by a relative path."""
    (tmp_path / "client").mkdir()
    with run_server(group, instruments.workspace.path):
        monkeypatch.chdir(tmp_path / "client")
        yield ["--workspace", "../instruments"]


def run_locally(arguments):
    """Run `arguments` as `cli.main` does, and return the exit code."""
    logger, handler = logging.getLogger("kgbf2"), logging.StreamHandler()
    logger.addHandler(handler)
    try:
        with pytest.raises(SystemExit) as exit_info:
            cli.run_command(arguments)
    finally:
        logger.removeHandler(handler)
    if isinstance(code := exit_info.value.code, str):
        print(code, file=sys.stderr)
        return 1
    return code


def test_output_and_exit_code_are_the_same_as_without_the_server(workspace_arguments, tmp_path, capsys):
    (tmp_path / "client/triples.tsv").write_text("cello\tis_a\tINST:0003\nviol é\tis_a\tINST:0003\n")
    (tmp_path / "client/terms.tsv").write_text("X:1\tbass viol\tA bowed string instrument.\n")

    def assert_same_result(arguments, expected_code):
        arguments = [*workspace_arguments, *arguments]
        expected = run_locally(arguments), capsys.readouterr()
        assert (forward_command(arguments), capsys.readouterr()) == expected, arguments
        assert expected[0] == expected_code and any(expected[1]), expected
        return expected[1]

    assert "unknown entity" in assert_same_result(["score", "triples.tsv"], 0).err
    assert "missing.tsv" in assert_same_result(["score", "missing.tsv", "--json"], 1).out
    assert_same_result(["--json", "predict", "--head", "cello"], 0)
    assert_same_result(["predict", "--head", "celo"], 1)
    assert_same_result(["place", "./terms.tsv", "--name", "../instruments/models/bf2"], 0)
    assert_same_result(["explain", *LINK], 0)
    with override_terminal_width(50):
        lines = assert_same_result(["predict", "--head", "cello", "--top=2"], 0).out.splitlines()
    assert max(map(len, lines)) <= 50
    next((tmp_path / "instruments/models/bf2").glob("*/entities.parquet")).write_text("damaged")
    assert "error: ../instruments/" in assert_same_result(["predict", "--head", "cello", "--json"], 1).err


def test_decisions_have_the_curator_of_the_client(workspace_arguments, instruments, capsys, monkeypatch):
    monkeypatch.setenv("KGBF2_CURATOR", "from the environment")
    monkeypatch.setenv("KGBF2_WORKSPACE", workspace_arguments[1])
    assert forward_command(["decide", *LINK, "accept"]) == 0
    assert forward_command(["add-term", "viol", "--curator", "from the option"]) == 0
    assert not instruments.store.read_journal()
    assert set(instruments.decisions()["curator"]) == {"from the environment", "from the option"}
    assert forward_command(["undo"]) == 0
    assert instruments.decisions()["curator"].to_list() == ["from the option"]


def test_unsuitable_commands_are_left_to_the_client(
    workspace_arguments, group, tmp_path, capsys, monkeypatch
):
    assert set(group.commands) >= FORWARDED_COMMANDS
    (tmp_path / "client/large.tsv").write_text("x" * (MAX_FILE_BYTES + 1))
    os.mkfifo(tmp_path / "client/pipe.tsv")
    for arguments in [
        [],
        ["train"],
        ["--neo4j", "local", "status"],
        ["--no-server", "status"],
        ["predict", "--help"],
        ["predict", "--top", "many"],
        ["predict", "--relation", "is_a"],
        ["predict", "--head", "\udcff"],
        ["decide", *LINK, "accept", "--curator="],
        ["score", "large.tsv"],
        ["score", "pipe.tsv"],
        ["likelihood", "/dev/stdin"],
    ]:
        assert forward_command([*workspace_arguments, *arguments]) is None, arguments
    monkeypatch.setenv("KGBF2_NO_SERVER", "1")
    assert forward_command([*workspace_arguments, "status"]) is None
    assert capsys.readouterr() == ("", "")


def test_a_record_of_another_server_is_ignored(project, group, write_file, tmp_path, capsys):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    record_path, arguments = (
        project.workspace.path / "serve.json",
        [f"--workspace={project.workspace.path}", "status"],
    )
    with run_server(group, project.workspace.path) as record:
        assert forward_command(arguments) == 0
        copy_path = shutil.copytree(project.workspace.path, tmp_path / "copy")
        assert forward_command([f"--workspace={copy_path}", "status"]) is None
        for content in (
            "",
            "[1]",
            "{}",
            *(json.dumps(record | {key: "other"}) for key in ("build", "instance", "key", "url")),
        ):
            record_path.write_text(content)
            assert forward_command(arguments) is None, content
    record_path.write_text(json.dumps(record))
    assert forward_command(arguments) is None


def test_a_command_is_repeated_after_a_lost_connection_only_if_it_is_safe(project, write_file):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))

    def drop_connection(request, write_output):
        raise ConnectionAbortedError

    with ProjectService(project.workspace.path) as service, serve_project(service, drop_connection):
        assert forward_command([f"--workspace={project.workspace.path}", "status"]) is None
        with pytest.raises(StoreError, match="whether it was recorded"):
            forward_command([f"--workspace={project.workspace.path}", "undo"])


def test_serve_command(project, write_file, capsys, monkeypatch):
    project.ingest(write_file("t.tsv", "".join(f"t{index}\tis_a\troot\n" for index in range(9))))
    arguments = ["--workspace", str(project.workspace.path)]
    command = [sys.executable, "-m", "kgbf2", *arguments]
    monkeypatch.setenv("KGBF2_CURATOR", "first")
    with subprocess.Popen([*command, "serve", "--json"], stdout=subprocess.PIPE) as process:
        try:
            result = json.loads(process.stdout.readline())
            assert httpx.get(result["page"], trust_env=False).headers["content-type"].startswith("text/html")
            assert run_locally([*arguments, "review", "--no-browser", "--json"]) == 0
            assert json.loads(capsys.readouterr().out)["url"] == result["page"]

            client = subprocess.run(
                [sys.executable, "-X", "importtime", *command[1:], "status"], capture_output=True, text=True
            )
            imported = {line.rpartition("|")[2].strip() for line in client.stderr.splitlines()}
            assert client.stdout.startswith("10 entities") and not imported & {
                "typer",
                "polars",
                "kgbf2.project",
            }

            process.send_signal(signal.SIGSTOP)
            monkeypatch.setattr("kgbf2.web.client._IDENTIFY_TIMEOUT_SECONDS", 0.2)
            assert forward_command([*arguments, "decide", "t0", "is_a", "t1", "accept"]) is None
        finally:
            process.kill()
    assert forward_command([*arguments, "status"]) is None
    assert project.decisions().is_empty()
