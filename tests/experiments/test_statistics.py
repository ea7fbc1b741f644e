"""The confidence intervals match published formulas and have about 95% coverage."""

import numpy as np
import pytest
from scipy.stats import norm

from kgbf2.evaluation.intervals import (
    compute_auroc_interval,
    compute_difference_interval,
    compute_mean_interval,
)


def estimate_coverage(true_value, sample_interval):
    rng = np.random.default_rng(0)
    return np.mean([low <= true_value <= high for low, high in (sample_interval(rng) for _ in range(1000))])


def test_proportion_interval_matches_agresti_coull():
    proportion = (81 + 1.96**2 / 2) / (100 + 1.96**2)
    half_width = 1.96 * np.sqrt(proportion * (1 - proportion) / (100 + 1.96**2))
    actual = compute_mean_interval((np.arange(100) < 81).astype(float), np.arange(100))
    assert actual == pytest.approx((proportion - half_width, proportion + half_width))


@pytest.mark.parametrize(("count", "max_coverage"), [(5, 1), (40, 0.995), (500, 0.975)])
def test_mrr_interval_has_nominal_coverage(count, max_coverage):
    true_value = -0.4 * np.log(0.4) / 0.6  # The mean of 1 / X for a geometric X.
    coverage = estimate_coverage(
        true_value, lambda rng: compute_mean_interval(1 / rng.geometric(0.4, count), np.arange(count))
    )
    assert 0.935 < coverage <= max_coverage


def test_correlated_triples_do_not_narrow_the_interval():
    def sample_interval(rng):
        return compute_mean_interval(np.repeat(rng.random(100) < 0.7, 4).astype(float), np.arange(400) // 4)

    assert 0.92 < estimate_coverage(0.7, sample_interval) < 0.975


def test_auroc_interval_has_nominal_coverage():
    labels = np.arange(300) < 100

    def sample_interval(rng):
        return compute_auroc_interval(rng.normal(size=300) + labels, labels, np.arange(300))

    assert 0.935 < estimate_coverage(norm.cdf(1 / np.sqrt(2)), sample_interval) < 0.98


def test_paired_difference_interval_has_nominal_coverage():
    def sample_interval(rng):
        return compute_difference_interval(rng.choice([-1.0, 0, 1], 200, p=[0.05, 0.85, 0.1]), np.arange(200))

    assert 0.935 < estimate_coverage(0.05, sample_interval) < 0.975


def test_interval_contains_the_estimate_and_has_positive_width():
    rng = np.random.default_rng(0)
    for count in (1, 2, 3, 10, 1000):
        for values in (np.zeros(count), np.ones(count), 1 / rng.integers(1, 1000, count)):
            low, high = compute_mean_interval(values, np.arange(count))
            assert 0 <= low <= values.mean() <= high <= 1 and low < high
