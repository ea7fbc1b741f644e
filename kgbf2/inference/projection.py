"""Projection of embeddings to two dimensions with landmark t-SNE."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

Matrix = NDArray[np.float32]

MAX_LANDMARKS = 2000
_PCA_DIMENSIONS, _NEIGHBOR_COUNT, _KMEANS_ITERATIONS = 64, 6, 2


def project_to_2d(vectors: Matrix, seed: int) -> Matrix:
    """Return positions [n, 2] for `vectors` [n, dim].

    t-SNE embeds at most `MAX_LANDMARKS` landmarks. All points are interpolated between them in linear time.
    """
    rng, points = np.random.default_rng(seed), _apply_pca(normalize(vectors))
    if len(points) <= MAX_LANDMARKS:
        return _run_tsne(points, seed)
    landmarks = rng.choice(points, MAX_LANDMARKS, replace=False)
    for _ in range(_KMEANS_ITERATIONS):  # Centroids represent their clusters better than random points.
        assignments = _find_neighbors(landmarks, points, 1)[1][:, 0]
        entries = np.ones(len(points), np.float32), (assignments, np.arange(len(points)))
        landmarks = normalize(csr_array(entries, shape=(len(landmarks), len(points))) @ points + landmarks)
    landmark_positions = _run_tsne(landmarks, seed)
    spacing = np.median(_find_neighbors(landmark_positions, landmark_positions, _NEIGHBOR_COUNT)[0][:, -1])

    distances, neighbors = _find_neighbors(landmarks, points, _NEIGHBOR_COUNT)
    neighbor_positions = landmark_positions[neighbors]  # [point, neighbor, 2]
    # Penalize a landmark that t-SNE put far from the nearest one: it would pull the point between clusters.
    penalties = np.square((neighbor_positions - neighbor_positions[:, :1]) / (2 * spacing)).sum(2)
    weights = normalize(np.exp(8 * (distances[:, :1] - distances) - penalties), "l1")
    jitter = rng.normal(0, spacing / 4, (len(points), 2))
    positions: Matrix = (np.einsum("nk,nkd->nd", weights, neighbor_positions) + jitter).astype(np.float32)
    return positions


def _apply_pca(vectors: Matrix) -> Matrix:
    """Return the leading `_PCA_DIMENSIONS` principal components of `vectors`, with rows of norm 1."""
    centered = vectors - vectors.mean(0)
    components = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -_PCA_DIMENSIONS:]
    reduced: Matrix = normalize(centered @ components)
    return reduced


def _find_neighbors(references: Matrix, points: Matrix, count: int) -> tuple[Matrix, NDArray[np.intp]]:
    """Return the distances and indices [point, count] of the nearest `references`."""
    distances, indices = NearestNeighbors(n_neighbors=count).fit(references).kneighbors(points)
    return distances, indices


def _run_tsne(points: Matrix, seed: int) -> Matrix:
    perplexity = min(30, max((len(points) - 1) / 3, 1))
    tsne = TSNE(perplexity=perplexity, max_iter=500, angle=0.7, random_state=seed)
    positions: Matrix = tsne.fit_transform(points)
    return positions
