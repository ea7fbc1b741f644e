"""Reading entries of sparse matrices."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

from kgbf2.graph.traversal import get_entries, get_values


@pytest.mark.parametrize("chunks", [[[]], [[2, 0, 1]], [[2], [0, 1]]])
def test_indices_may_come_from_a_polars_column_with_any_number_of_chunks(chunks):
    dense = np.array([[0, 1, 2], [3, 4, 0], [6, 0, 8]])
    indices = pl.concat([pl.Series(chunk, dtype=pl.Int64) for chunk in chunks], rechunk=False).to_numpy()
    expected = dense[indices, indices]
    np.testing.assert_array_equal(get_values(csr_array(dense), indices, indices), expected)
    np.testing.assert_array_equal(get_entries(csr_array(dense), indices, indices), expected > 0)
