"""The vectors of a changed local encoder are never mixed with those that a model stored."""

import os
import zlib
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import torch

from kgbf2.errors import ModelError
from kgbf2.models.metadata import ModelMetadata
from kgbf2.models.text_features import SentenceEncoder


@pytest.fixture
def weights_path(write_file, monkeypatch):
    """The weights of a stand-in encoder, whose vectors are a function of these bytes and of the text."""

    def run_model(encoder, texts):
        weights = Path(encoder.name, "0_Module", "weights").read_bytes()
        generators = (torch.Generator().manual_seed(zlib.crc32(weights + text.encode())) for text in texts)
        vectors = torch.stack([torch.randn(8, generator=generator) for generator in generators])
        return torch.nn.functional.normalize(vectors)

    monkeypatch.setattr(SentenceEncoder, "_run_model", run_model)
    return write_file("encoder/0_Module/weights", "old")


def replace_weights(path):
    """Change the content of `path`, but not its size or its modification time."""
    status = path.stat()
    path.write_text("new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_cache_is_not_used_after_the_weights_change(weights_path, tmp_path):
    encoder = SentenceEncoder(str(weights_path.parents[1]), tmp_path / "cache", torch.device("cpu"))
    entities = pl.DataFrame({"id": ["a"], "label": ["owl"], "description": ["A bird."]})
    old_vectors = encoder.encode(entities)
    replace_weights(weights_path)
    assert not torch.allclose(encoder.encode(entities), old_vectors)


def test_model_refuses_new_terms_after_the_weights_change(project, weights_path, write_file):
    project.ingest(
        write_file("zoo.tsv", "".join(f"bird {index}\tis_a\tkind {index % 3}\n" for index in range(12)))
    )
    project.train(encoder=str(weights_path.parents[1]), dim=7, epochs=1, rerank=False)
    write_file("encoder/README.md", "Notes do not change an encoder.")
    assert len(project.place_term("new bird"))
    metadata = project.cache.load_model(None, "cpu").model.catalogue
    # A model of card format 1 has no digest of its encoder.
    features = replace(
        metadata.text_features, encoder=replace(metadata.text_features.encoder, expected_digest=None)
    )
    old_metadata = ModelMetadata(metadata.entities, metadata.relations, features)
    new_entities = metadata.entities.head(1).with_columns(id=pl.lit("new"))
    assert len(old_metadata.with_entities(new_entities).entities) == 16

    replace_weights(weights_path)
    with pytest.raises(ModelError, match="was changed or moved"):
        project.place_term("other bird")
    with pytest.raises(ModelError, match="was changed or moved"):
        old_metadata.with_entities(new_entities)
    assert len(project.score([("bird 1", "is_a", "kind 2")])) == 1
