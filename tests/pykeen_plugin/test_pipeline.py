import pytest
import torch
from pykeen.datasets import Nations
from pykeen.hpo import hpo_pipeline
from pykeen.pipeline import pipeline
from pykeen.predict import predict_target
from pykeen.trackers import PythonResultTracker
from pykeen.training import TrainingCallback

from kgbf2.errors import UsageError
from kgbf2_pykeen import BF2, PCDTrainingLoop

RANDOM_MRR = 0.38
"""The MRR of random scores on Nations."""


def run_pipeline(dataset, epochs=3, optimizer="adam", lr=0.02, training_kwargs=(), **options):
    return pipeline(
        dataset=dataset,
        random_seed=0,
        use_tqdm=False,
        optimizer=optimizer,
        training_kwargs={"num_epochs": epochs, "pin_memory": False, **dict(training_kwargs)},
        evaluation_kwargs={"batch_size": 256},
        **{
            "model": BF2,
            "model_kwargs": {"embedding_dim": 12},
            "training_loop": PCDTrainingLoop,
            "optimizer_kwargs": {"lr": lr},
            **options,
        },
    )


def get_weights(result):
    return result.model.state_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 8},
        {"epochs": 8, "optimizer": "adagrad", "lr": 0.2, "training_loop_kwargs": {"blend": 1.0}},
        {"training_loop": "slcwa", "regularizer": "lp", "regularizer_kwargs": {"weight": 0.001}},
        {"training_loop": "lcwa", "loss": "crossentropy", "epochs": 5},
    ],
)
def test_each_training_loop_beats_random_ranking(options, nations):
    result = run_pipeline(nations, **options)
    assert result.losses[-1] < result.losses[0]
    assert result.get_metric("mrr") > RANDOM_MRR + 0.1


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_pcd_applies_the_regularizer(optimizer, nations):
    def train_model(**options):
        return run_pipeline(nations, 2, optimizer, **options).model

    def compute_norms(model):
        representations = [*model.entity_representations, *model.relation_representations]
        return torch.stack([next(table.parameters()).norm() for table in representations])

    unregularized, zero_weight, regularized = (
        train_model(),
        *(train_model(regularizer="lp", regularizer_kwargs={"weight": weight}) for weight in (0.0, 100.0)),
    )
    torch.testing.assert_close(compute_norms(zero_weight), compute_norms(unregularized))
    assert (compute_norms(regularized) < 0.98 * compute_norms(unregularized)).all()


def test_paper_model_trains_with_inverse_triples():
    paper = {"embedding_dim": 12, "tied": False, "beta": 4.0}
    result = run_pipeline(Nations(create_inverse_triples=True), epochs=6, model_kwargs=paper)
    assert result.get_metric("head.realistic.mrr") > RANDOM_MRR + 0.1


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_checkpoint_resumes_exactly(optimizer, nations, tmp_path):
    checkpoint_kwargs = {
        "checkpoint_directory": tmp_path,
        "checkpoint_name": "pcd.pt",
        "checkpoint_frequency": 0,
    }
    partial = run_pipeline(nations, 2, optimizer, training_kwargs=checkpoint_kwargs)
    resumed, uninterrupted = (
        run_pipeline(nations, 4, optimizer, training_kwargs=checkpoint_kwargs),
        run_pipeline(nations, 4, optimizer),
    )
    torch.testing.assert_close(get_weights(resumed), get_weights(uninterrupted), atol=0, rtol=0)
    assert resumed.losses == uninterrupted.losses and resumed.losses[:2] == partial.losses


def test_continued_training_uses_current_weights_with_new_batch_size(nations):
    result = run_pipeline(nations, 1, clear_optimizer=False)
    vectors = next(result.model.parameters()).detach()
    vectors[0] = 50
    result.training_loop.train(nations.training, 2, batch_size=100, continue_training=True, use_tqdm=False)
    assert vectors[0].mean() == pytest.approx(50, abs=1) and (vectors[0] != 50).any()


def test_early_stopper_restores_best_epoch(nations):
    stopper_kwargs = {"frequency": 1, "patience": 2, "relative_delta": 1e6, "metric": "mrr"}
    stopped = run_pipeline(nations, 50, stopper="early", stopper_kwargs=stopper_kwargs)
    assert len(stopped.stopper.results) == 3
    torch.testing.assert_close(get_weights(stopped), get_weights(run_pipeline(nations, 1)))


def test_callbacks_receive_each_batch_and_current_weights(nations):
    batches, weight_sums = [], []

    class BatchRecorder(TrainingCallback):
        def on_batch(self, epoch, batch, batch_loss, **_):
            batches.extend(batch.tolist())
            weight_sums.append(float(next(self.model.parameters()).detach().sum()))

    tracker = PythonResultTracker()
    callbacks = {
        "callbacks": [BatchRecorder(), "evaluation-loss"],
        "callbacks_kwargs": [None, {"triples_factory": nations.validation}],
    }
    result = run_pipeline(nations, 1, training_kwargs=callbacks, result_tracker=tracker)
    assert sorted(batches) == sorted(nations.training.mapped_triples.tolist())
    assert len(set(weight_sums)) == len(weight_sums) == 7
    assert tracker.metrics[1]["loss"] == result.losses[0] and tracker.metrics[1]["validation.loss"] > 0
    torch.testing.assert_close(get_weights(result), get_weights(run_pipeline(nations, 1)))


def test_scheduler_controls_learning_rate(nations):
    frozen = run_pipeline(nations, 3, lr_scheduler="exponential", lr_scheduler_kwargs={"gamma": 0.0})
    torch.testing.assert_close(get_weights(frozen), get_weights(run_pipeline(nations, 1)))


def test_hyperparameter_search_completes(nations):
    search = hpo_pipeline(
        dataset=nations,
        model="bf2",
        model_kwargs={"embedding_dim": 8},
        training_loop="pcd",
        training_kwargs={"num_epochs": 1, "batch_size": 512, "use_tqdm": False},
        n_trials=2,
    )
    trials = search.study.trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
    assert trials[0].params["model.beta"] != trials[1].params["model.beta"]


def test_saved_model_gives_same_predictions(nations, tmp_path):
    result = run_pipeline(nations, 1)
    result.save_to_directory(tmp_path)
    loaded = torch.load(tmp_path / "trained_model.pkl", weights_only=False)
    rows = predict_target(loaded, head="usa", relation="embassy", triples_factory=result.training).df
    triples = result.training.map_triples(
        rows.assign(h="usa", r="embassy")[["h", "r", "tail_label"]].to_numpy()
    )
    expected = result.model.predict_hrt(triples)[:, 0].sort(descending=True).values
    assert rows["score"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "transe"}, "PCD trains only BF2"),
        ({"optimizer": "sgd"}, "Choose Adam or Adagrad"),
        ({"optimizer_kwargs": {"weight_decay": 0.1}}, "Leave out weight_decay"),
        ({"training_kwargs": {"label_smoothing": 0.1}}, "does not support label_smoothing"),
        ({"training_loop_kwargs": {"chains": 0}}, "chains=0"),
        ({"model_kwargs": {"energy": "cos"}}, "energy"),
    ],
)
def test_unsupported_pcd_option_raises(options, message, nations):
    with pytest.raises(UsageError, match=message):
        run_pipeline(nations, **options)
