"""Options of `train` that select an encoder, a model to continue, or a setting."""

import pytest
import torch
from typer.testing import CliRunner

from kgbf2.cli import app
from kgbf2.errors import UsageError


@pytest.fixture
def chain_project(project, write_file):
    project.ingest(write_file("chain.tsv", "".join(f"n{index}\tnext\tn{index + 1}\n" for index in range(12))))
    return project


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (["train", "--set", "seed=1"], "--seed"),
        (["train", "--set", "start_from=m"], "--from"),
        (["compare", "--set", "time_limit=1"], "--time-limit"),
        (["backtest", "old.obo", "new.obo", "--set", "device=cpu"], "--device"),
    ],
)
def test_set_names_the_option_to_use(arguments, flag, tmp_path):
    error = CliRunner().invoke(app, ["--workspace", str(tmp_path / "workspace"), *arguments]).exception
    assert isinstance(error, UsageError) and f"Use {flag} instead" in str(error)


def test_continued_model_is_named_after_its_family(chain_project):
    chain_project.train("transe", epochs=1, rerank=False)
    card = chain_project.train(start_from="transe", epochs=1)
    assert (card.name, card.model) == ("transe-2", "transe")
    with pytest.raises(UsageError, match="is a transe model, but got --model rotate"):
        chain_project.train("rotate", start_from="transe")


def test_static_sentence_encoder_encodes_each_entity(chain_project, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    token_indices = {f"n{index}": index for index in range(13)}
    embedding = StaticEmbedding(Tokenizer(WordLevel(token_indices, "n0")), torch.eye(13))
    SentenceTransformer(modules=[embedding]).save(str(tmp_path / "encoder"), create_model_card=False)
    card = chain_project.train(encoder=str(tmp_path / "encoder"), dim=7, epochs=1, rerank=False)
    metadata = chain_project.cache.load_model(card.name, "cpu").model.catalogue
    expected = torch.eye(13)[[token_indices[id] for id in metadata.entities["id"]]]
    torch.testing.assert_close(metadata.text_features.encodings, expected)
