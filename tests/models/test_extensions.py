"""The example model family and feature provider, registered through real entry points."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import kgbf2
from kgbf2.errors import ModelError, UnknownNameError
from kgbf2.evaluation.datasets import extract_facts
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.protocol import load_family
from kgbf2.models.storage import read_tensors, write_tensors
from kgbf2.reranking.feature_set import DEFAULT_PROVIDERS, FeatureSet, load_feature_provider

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples" / "extensions"
ENTRY_POINTS = """
[kgbf2.models]
tiny-distmult = example_extensions.model:FAMILY

[kgbf2.features]
pagerank = example_extensions.feature:PageRankFeatures
"""


@pytest.fixture
def distribution_directory(tmp_path, monkeypatch):
    """Install the examples as a package on `sys.path`, and return its dist-info directory."""
    site_directory = tmp_path / "site-packages"
    shutil.copytree(EXAMPLES_DIRECTORY, site_directory / "example_extensions")
    directory = site_directory / "example_extensions-1.0.dist-info"
    directory.mkdir()
    (directory / "METADATA").write_text("Metadata-Version: 2.1\nName: example-extensions\nVersion: 1.0\n")
    (directory / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(site_directory)
    yield directory
    for name in [name for name in sys.modules if name.startswith("example_extensions")]:
        del sys.modules[name]


@pytest.fixture
def training_data(zoo):
    metadata = ModelMetadata.from_graph(zoo.graph())
    return metadata, extract_facts(zoo.graph(), metadata)


@pytest.fixture
def feature_set(training_data, distribution_directory, tmp_path):
    """A feature set with the example provider, which is also saved to `tmp_path`."""
    feature_set = FeatureSet.fit(*training_data, 100, np.random.default_rng(0), ["pagerank"])
    feature_set.save(tmp_path)
    return feature_set


def compute_sample_features(feature_set):
    return feature_set.compute_features(np.arange(4), 0, np.tile(np.arange(5), (4, 1)), 0, 5)


def remove_tensors(directory, *keys):
    tensors = {key: tensor.clone() for key, tensor in read_tensors(directory, "evidence").items()}
    write_tensors(directory, "evidence", **{key: tensors[key] for key in tensors.keys() - set(keys)})


def test_registered_model_family_trains_and_predicts(zoo, distribution_directory):
    card = zoo.train("tiny-distmult", dim=16, epochs=10)
    assert card.settings["dim"] == 16 and card.calibration is not None
    assert card.ranking.mrr > 0.3
    assert zoo.predict("red owl", "is_a", top=1, name=card.name)["tail"].to_list() == ["Z:owl"]
    assert "Z:heron" in zoo.place_term("scarlet heron", name=card.name)["tail"]


def test_example_learner_resumes_exactly_from_its_state(training_data, distribution_directory):
    family = load_family("tiny-distmult")
    settings = family.settings(*training_data, None, {}, classify=False)
    original, restored = (
        family.learner(*training_data, settings, torch.Generator().manual_seed(seed), None) for seed in (0, 1)
    )
    assert len(list(original.epoch())) == original.steps_per_epoch
    restored.restore(original.state())
    for learner in (original, restored):
        list(learner.epoch())
    torch.testing.assert_close(restored.model().vectors(), original.model().vectors())


def test_registered_feature_provider_is_trained_stored_and_extended(zoo, distribution_directory):
    card = zoo.train(dim=31, epochs=10, text_weight=0.5, features=["pagerank"])
    assert list(card.features) == [*DEFAULT_PROVIDERS, "mentions", "collaborative", "pagerank"]
    assert card.features["pagerank"] == ["anchor_log_pagerank", "candidate_log_pagerank"]
    with kgbf2.open(zoo.workspace.path) as reopened:
        assert reopened.predict("red owl", "is_a", top=1)["tail"].to_list() == ["Z:owl"]
        assert "Z:heron" in reopened.place_term("scarlet heron")["tail"]
        network = reopened.cache.load_model(card.name, "cpu").reranker_network
    # Three rank features and three from bf2 precede those of the providers.
    assert len(network.feature_std) == 6 + sum(map(len, card.features.values()))
    assert network.feature_std[-2:].isfinite().all()

    assert zoo.train(start_from=card.name, epochs=1).features == card.features
    assert len(zoo.predict("red owl", "is_a", top=1)) == 1


def test_unknown_feature_provider_is_rejected_with_a_suggestion(zoo, distribution_directory):
    with pytest.raises(UnknownNameError, match="Did you mean 'pagerank'"):
        zoo.train(features=["page_rank"])


def test_loaded_feature_set_computes_the_same_named_features(feature_set, tmp_path):
    feature_names = json.loads(json.dumps(feature_set.feature_names))
    loaded = FeatureSet.load(tmp_path, feature_set.context.metadata, feature_names)
    features = compute_sample_features(loaded)
    np.testing.assert_array_equal(features, compute_sample_features(feature_set))
    assert features.shape[2] == sum(map(len, feature_names.values()))


@pytest.mark.parametrize("key", ["facts", "rule_keys", "appearances", "pagerank/ranks"])
def test_missing_tensor_is_an_error(feature_set, tmp_path, key):
    remove_tensors(tmp_path, key)
    with pytest.raises(ModelError, match=f"has no tensor '{key.split('/')[-1]}'"):
        FeatureSet.load(tmp_path, feature_set.context.metadata, feature_set.feature_names)


def test_card_without_feature_list_loads_the_default_providers(feature_set, tmp_path):
    remove_tensors(tmp_path, "appearances", "appearance_weights")
    assert list(FeatureSet.load(tmp_path, feature_set.context.metadata, None).providers) == [
        *DEFAULT_PROVIDERS
    ]


def test_changed_or_uninstalled_provider_is_an_error(feature_set, distribution_directory, tmp_path):
    metadata, feature_names = feature_set.context.metadata, feature_set.feature_names
    with pytest.raises(ModelError, match=r"trained with \['rank'\]"):
        FeatureSet.load(tmp_path, metadata, feature_names | {"pagerank": ["rank"]})
    shutil.rmtree(distribution_directory)
    importlib.invalidate_caches()
    with pytest.raises(ModelError, match=r"not installed.*'pagerank'"):
        FeatureSet.load(tmp_path, metadata, feature_names)


@pytest.mark.parametrize(
    ("features", "message"),
    [(np.zeros((4, 5, 1)), r"shape \(4, 5, 2\)"), (np.full((4, 5, 2), np.nan), "finite values")],
)
def test_invalid_provider_output_is_an_error(feature_set, monkeypatch, features, message):
    monkeypatch.setattr(load_feature_provider("pagerank"), "compute_features", lambda *arguments: features)
    with pytest.raises(ModelError, match=message):
        compute_sample_features(feature_set)
