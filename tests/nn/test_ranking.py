"""Top-k selection, filtered ranks, classification metrics and scoring kernels."""

import numpy as np
import pytest
import torch
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from kgbf2.evaluation.metrics import compute_auroc, fit_thresholds
from kgbf2.nn import devices
from kgbf2.nn.devices import KeyMatrix, get_fast_dtype
from kgbf2.nn.ranking import AnswerIndex, compute_filtered_ranks, select_top_k
from kgbf2.reranking.network import fit_platt_scaling


@pytest.mark.parametrize(("column_count", "k"), [(3, 10), (100, 7), (1000, 1), (5003, 20)])
@pytest.mark.parametrize("level_count", [5, 10**6])
def test_select_top_k_matches_a_full_sort(column_count, k, level_count):
    scores = torch.randint(
        level_count, (9, column_count), generator=torch.Generator().manual_seed(column_count)
    ).float()
    scores[0, -1] = level_count
    top_scores, columns = select_top_k(scores, k)
    assert top_scores.equal(scores.sort(descending=True).values[:, :k])
    assert scores.gather(1, columns).equal(top_scores)
    assert all(len(set(row)) == len(row) for row in columns.tolist())


@pytest.mark.parametrize("seed", range(5))
def test_filtered_ranks_match_a_full_sort_with_ties_averaged(seed):
    rng = np.random.default_rng(seed)
    true_triples = np.unique(rng.integers([6, 2, 30], size=(80, 3)), axis=0)
    scores = rng.choice([-np.inf, 0, 1, 2, 3], (len(true_triples), 30)).astype(np.float32)
    scores[np.arange(len(true_triples)), true_triples[:, 2]] = rng.integers(4, size=len(true_triples))
    expected = []
    for row, (head, relation, tail) in zip(scores, true_triples, strict=True):
        negatives = [entity for entity in range(30) if [head, relation, entity] not in true_triples.tolist()]
        expected.append(rankdata(-row[[tail, *negatives]], "average")[0])
    heads, relations, tails = torch.from_numpy(true_triples).unbind(1)
    ranks = compute_filtered_ranks(
        torch.from_numpy(scores),
        tails,
        AnswerIndex(torch.from_numpy(true_triples)).find_answers(heads, relations),
    )
    assert ranks.tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_auroc_and_thresholds_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    labels, relations = rng.random(200) < 0.4, rng.integers(3, size=200)
    scores = (labels + relations + rng.normal(size=200)).round(1)
    assert compute_auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    for relation, threshold in enumerate(fit_thresholds(scores, relations, labels, 3)):
        relation_scores, relation_labels = scores[relations == relation], labels[relations == relation]
        assert ((relation_scores > threshold) == relation_labels).sum() == max(
            ((relation_scores > cutoff) == relation_labels).sum() for cutoff in (-99, *relation_scores)
        )


def test_platt_scaling_recovers_the_true_slope_and_intercept():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(50_000, generator=generator)
    labels = torch.rand(50_000, generator=generator) < torch.sigmoid(0.5 * logits - 2)
    assert fit_platt_scaling(logits, labels) == pytest.approx((0.5, -2), abs=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, get_fast_dtype(torch.device("cpu"))])
def test_key_matrix_scores_are_equal_before_and_after_packing(dtype):
    generator = torch.Generator().manual_seed(0)
    table, queries = (torch.randint(-3, 4, (rows, 16), generator=generator).float() for rows in (1500, 700))
    keys = KeyMatrix(table.to(dtype))
    assert (
        torch.cat([keys.compute_scores(batch) for batch in queries.split(90)])
        .float()
        .equal(queries @ table.T)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_long_rows_are_ranked_exactly(dtype):
    scores = torch.randint(200, (30, 50_001), generator=torch.Generator().manual_seed(0))
    answer_scores, no_indices = scores[:, :1], torch.zeros(0, dtype=torch.long)
    expected = (scores > answer_scores).sum(1) + ((scores == answer_scores).sum(1) + 1).double() / 2
    assert compute_filtered_ranks(scores.to(dtype), torch.zeros(30).long(), (no_indices, no_indices)).equal(
        expected
    )


def test_key_matrix_falls_back_to_matmul_without_the_private_onednn_operators(monkeypatch):
    def raise_attribute_error(*_):
        raise AttributeError("_linear_pointwise")

    monkeypatch.setattr(devices, "_multiply_with_onednn", raise_attribute_error)
    monkeypatch.setattr(devices, "_has_onednn_operators", devices._has_onednn_operators.__wrapped__)
    keys, queries = torch.ones(1500, 16), torch.ones(700, 16)
    assert KeyMatrix(keys).compute_scores(queries).equal(queries @ keys.T)
