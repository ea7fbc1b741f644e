"""Interruption, checkpoints and distributed training."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from kgbf2.errors import ModelError, UsageError
from kgbf2.models.bf2.learner import Bf2Learner
from kgbf2.training import pipeline
from kgbf2.utils import interruption

FAST_SETTINGS = {"dim": 15, "epochs": 8, "patience": 8, "rerank": False}


def interrupt_at_epoch(monkeypatch, at_epoch):
    """Send SIGINT in the third step of epoch `at_epoch`, counted from 1 over all stages."""
    original_epoch, started_epochs = Bf2Learner.epoch, []

    def run_epoch(learner):
        started_epochs.append(None)
        for step, _ in enumerate(original_epoch(learner)):
            if len(started_epochs) == at_epoch and step == 2:
                signal.raise_signal(signal.SIGINT)
            yield

    monkeypatch.setattr(Bf2Learner, "epoch", run_epoch)


@pytest.mark.parametrize(
    ("settings", "at_epoch"), [({}, 3), ({"estimator": "pcd"}, 3), ({"preset": "paper"}, 3), ({}, 9)]
)
def test_resumed_run_equals_an_uninterrupted_run(project, clubs, monkeypatch, settings, at_epoch):
    uninterrupted = project.train(name="uninterrupted", seed=5, **FAST_SETTINGS, **settings)
    interrupt_at_epoch(monkeypatch, at_epoch)
    with pytest.raises(KeyboardInterrupt):
        project.train(seed=5, **FAST_SETTINGS, **settings)
    stopped = project.models()[-1]
    assert (stopped.name, stopped.finished) == ("bf2", False)
    assert len(project.predict("00001", "knows")) == 10

    resumed = project.train(resume=True)
    assert (resumed.name, resumed.finished, resumed.ranking) == ("bf2", True, uninterrupted.ranking)
    assert np.array_equal(project.vectors("bf2")[2], project.vectors("uninterrupted")[2])
    with pytest.raises(ModelError, match="no stopped run"):
        project.train(resume=True)


def test_ctrl_c_never_replaces_a_finished_model(project, clubs, monkeypatch, write_file):
    monkeypatch.setattr(interruption, "_GRACE_PERIOD_SECONDS", 0)
    finished = project.train(name="mine", **FAST_SETTINGS)
    interrupt_at_epoch(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        project.train(name="mine", seed=1, **FAST_SETTINGS)
    assert [(card.name, card.key == finished.key) for card in project.models()] == [
        ("mine", True),
        ("mine-stopped", False),
    ]
    with pytest.raises(UsageError, match="keeps the stopped run's seed"):
        project.train(resume=True, seed=2)
    project.ingest(write_file("more.tsv", "00001\tknows\tnewcomer\n"), source="more")
    with pytest.raises(ModelError, match="has changed since mine was stopped"):
        project.train(resume=True)
    project.remove("more")
    project.train(resume=True, name="mine", seed=1, **FAST_SETTINGS)
    assert [(card.name, card.seed) for card in project.models()] == [("mine", 1)]


def test_ctrl_c_during_reranker_training_saves_the_model(project, clubs, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "add_reranker", lambda *_: signal.raise_signal(signal.SIGINT))
        project.train(dim=15, epochs=4, valid=clubs["valid"])
    before = project.vectors()[2]
    assert project.train(resume=True).calibration
    assert np.array_equal(project.vectors()[2], before)


def test_checkpoint_record_keeps_its_stored_keys(project, clubs, monkeypatch):
    interrupt_at_epoch(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        project.train(**FAST_SETTINGS)
    (path,) = (project.workspace.checkpoints_directory / "bf2").glob("*/run.json")
    expected = {"options", "named", "fingerprint", "epoch", "best_epoch", "highest", "idle_looks", "finished"}
    assert json.loads(path.read_bytes()).keys() == expected


def test_diverging_run_raises_and_saves_no_model(project, clubs):
    with pytest.raises(ModelError, match=r"diverged.*learning rate"):
        project.train(energy="dot", learning_rate=1e30, **FAST_SETTINGS)
    assert not project.models()


def start_torchrun(project, *arguments, restarts=0):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [
        *launcher,
        f"--max-restarts={restarts}",
        "-m",
        "--",
        "kgbf2",
        "--workspace",
        project.workspace.path,
    ]
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, [*command, *arguments, "--json"])],
        stdout=subprocess.PIPE,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
    )


def wait_for_json_output(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return json.loads(output)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_two_processes_match_one_and_recover_from_a_killed_worker(project, clubs):
    settings = {"dim": 15, "epochs": 60, "valid": clubs["valid"]}
    project.train(name="single", rerank=False, patience=20, **settings)
    flags = [f"--{name}={value}" for name, value in settings.items()]
    job = start_torchrun(
        project, "train", *flags, "--no-rerank", "--set=patience=20", "--checkpoint-every=0", restarts=1
    )
    checkpoint_directory = project.workspace.path / "checkpoints" / "bf2"

    def iter_checkpoint_epochs():
        while job.poll() is None:
            time.sleep(0.005)
            try:
                yield max(
                    json.loads(path.read_bytes())["epoch"] for path in checkpoint_directory.glob("*/run.json")
                )
            except (OSError, ValueError):
                continue

    kill_epoch = next(epoch for epoch in iter_checkpoint_epochs() if epoch >= 10)
    with open(f"/proc/{job.pid}/task/{job.pid}/children") as children:  # noqa: PTH123
        os.kill(int(children.read().split()[-1]), signal.SIGKILL)
    later_epochs = set(iter_checkpoint_epochs())
    assert wait_for_json_output(job)["name"] == "bf2"
    assert kill_epoch <= min(later_epochs) < 40 < max(later_epochs)

    single_process, distributed = (project.evaluate(clubs["test"], name=name) for name in ("single", "bf2"))
    assert distributed.mrr > 0.8
    assert distributed.mrr == pytest.approx(single_process.mrr, abs=0.05)
    rows = wait_for_json_output(start_torchrun(project, "predict", "--relation=knows", "--top=2", "--write"))
    expected = project.predict(relation="knows", top=2)
    assert {(row["head"], row["tail"]) for row in rows} == set(expected.select("head", "tail").rows())
    assert project.status().predictions == {"bf2": len(expected)}
