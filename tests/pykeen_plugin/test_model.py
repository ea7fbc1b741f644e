import itertools
import subprocess
import sys

import pytest
import torch
from pykeen.models import ERModel, make_model

from kgbf2_pykeen import BF2

VARIANTS = list(itertools.product(["cosine", "dot", "frobenius"], [True, False], [True, False]))


def compute_reference_score(model, head, relation, tail):
    """Score one triple directly from the paper's equations."""
    vectors = [torch.nn.functional.pad(table(), (0, 1), value=1) for table in model.entity_representations]
    relation_parameters, scores = [table()[relation] for table in model.relation_representations], []
    for matrix, translation, (source, target) in zip(
        relation_parameters[::2], relation_parameters[1::2], [(head, tail), (tail, head)], strict=False
    ):
        c, v = vectors[0][source], vectors[-1][target]
        query = torch.cat([c[:-1] @ matrix + translation, c[-1:]])
        frobenius_norm = (matrix.square().sum() + translation.square().sum() + 1).sqrt()
        norms = {
            "cosine": query.norm() * v.norm(),
            "dot": 1,
            "frobenius": frobenius_norm * c.norm() * v.norm(),
        }
        scores.append(query @ v / norms[model.interaction.form])
    return model.interaction.beta * sum(scores) / len(scores) + (head == tail) * model.loop_bias[relation]


@pytest.mark.parametrize(("energy", "tied", "reciprocal"), VARIANTS)
def test_all_scoring_methods_match_reference(energy, tied, reciprocal, nations):
    settings = {"energy": energy, "tied": tied, "reciprocal": reciprocal}
    model = BF2(triples_factory=nations.training, embedding_dim=5, random_seed=0, **settings)
    for parameter in model.parameters():
        parameter.detach().normal_()
    triples = torch.cat([nations.testing.mapped_triples[::40], torch.tensor([[2, 9, 2]])])
    expected = torch.stack([compute_reference_score(model, *triple) for triple in triples.tolist()])
    scores = model.score_hrt(triples)[:, 0]
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(values.sum(), list(model.parameters())) for values in (scores, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

    for column, target in enumerate(["head", "relation", "tail"]):
        all_scores, indices = model.predict(triples, target, slice_size=4), triples[:, column]
        torch.testing.assert_close(all_scores.gather(1, indices[:, None])[:, 0], scores, atol=1e-4, rtol=1e-4)
        for candidates in (indices, indices.expand(len(indices), -1)):
            candidate_scores = model.predict(triples, target, ids=candidates)
            torch.testing.assert_close(candidate_scores, all_scores[:, indices], atol=1e-4, rtol=1e-4)

    # The interaction alone, as PyKEEN broadcasts it.
    model.loop_bias.zero_()
    for method, pairs in (
        ("score_t", triples[:, :2]),
        ("score_h", triples[:, 1:]),
        ("score_r", triples[:, ::2]),
    ):
        generic = getattr(ERModel, method)(model, pairs)
        torch.testing.assert_close(generic, getattr(model, method)(pairs), atol=1e-4, rtol=1e-4)


def test_make_model_resolves_interaction_by_name(nations):
    model = make_model(6, "bf2", {"beta": 3.0}, triples_factory=nations.training, random_seed=0)
    scores = model.score_t(nations.testing.mapped_triples[:, :2])
    assert scores.shape == (201, 14) and 2 < scores.abs().max() <= 3


@pytest.mark.parametrize("imports", ["kgbf2_pykeen, pykeen.pipeline", "pykeen.pipeline, kgbf2_pykeen"])
def test_registration_works_in_either_import_order(imports):
    script = f"""import {imports}
assert pykeen.models.model_resolver.lookup("bf2") is kgbf2_pykeen.BF2
assert pykeen.training.training_loop_resolver.lookup("pcd") is kgbf2_pykeen.PCDTrainingLoop
assert pykeen.datasets.dataset_resolver.lookup("workspace") is kgbf2_pykeen.WorkspaceDataset"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
