"""DACE's objective for an action a on a row x, in scaled columns:  |U a|_1 + alpha * q(x + a).

U'U is the inverse covariance of x's predicted class, so the first term is a surrogate of the Mahalanobis distance. q is
the 1-neighbour local outlier factor among prototypes of the target class, under the squared Euclidean distance r. With
m the prototype nearest to z, q(z) = lrd_m * max(r(z, m), kdist_m). For one neighbour lrd_m = 1 / kdist_m, where kdist_m
is r from m to the nearest other prototype, so q(z) = max(r(z, m) / kdist_m, 1).

A training row's class is the model's prediction, and its missing values are imputed with the class's mean.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import cfbench
from cfbench import Floats

RIDGE = 1e-6
# Prototype selection is quadratic in the row count, so a larger class is subsampled.
MAX_SAMPLE_ROWS = 2000
# Maximum size of a temporary array of scaled columns, which are one-hot for categories.
MAX_BLOCK_VALUES = 2**22


class Prototypes(NamedTuple):
    points: Floats
    k_distances: Floats
    """kdist: each prototype's squared distance to the nearest other one."""


class Objective(NamedTuple):
    """The objective for one row and one target class."""

    whitening: Floats
    """U."""
    offsets: Floats
    """The scaled row minus each prototype; 0 for a missing value. Without prototypes, q is left out."""
    k_distances: Floats
    alpha: float

    def compute_costs(self, deltas: Floats) -> Floats:
        """Evaluate the objective for each row of `deltas`, which are changes in scaled columns."""
        costs: Floats = np.abs(deltas @ self.whitening.T).sum(axis=1)
        if len(self.offsets) == 0:
            return costs
        distances = cdist(deltas, -self.offsets, "sqeuclidean")
        factors = distances.min(axis=1) / self.k_distances[distances.argmin(axis=1)]
        return np.asarray(costs + self.alpha * np.maximum(factors, 1.0))

    def compute_distance_terms(self, deltas: Floats) -> tuple[Floats, Floats]:
        """Return (intercepts, slopes): r to each prototype is its intercept plus the slopes of the selected actions.

        `deltas` are those of the actions, and `slopes` has shape (action_count, prototype_count).
        """
        return (self.offsets**2).sum(axis=1), 2 * deltas @ self.offsets.T + (deltas**2).sum(axis=1, keepdims=True)


def build_objective(problem: cfbench.Problem, target: int, alpha: float, prototype_count: int) -> Objective:
    """Build the objective for a problem with one row."""
    predicted = int(problem.predicted[0])
    whitening = problem.per_training(("dace", predicted), partial(compute_whitening, problem, predicted))
    build_prototypes = partial(select_prototypes, problem, target, prototype_count)
    prototypes = problem.per_training(("dace", target, prototype_count), build_prototypes) if alpha > 0 else None
    if prototypes is None:
        return Objective(whitening, np.empty((0, len(whitening))), np.empty(0), 0.0)
    offsets = np.nan_to_num(problem.space.scaled(problem.rows, missing=np.nan) - prototypes.points)
    return Objective(whitening, offsets, prototypes.k_distances, float(alpha))


def sample_class(problem: cfbench.Problem, class_index: int) -> Floats:
    """Return the training rows of a class, or a random sample of `MAX_SAMPLE_ROWS` of them."""
    members: Floats = problem.train[problem.train_predicted == class_index]
    if len(members) > MAX_SAMPLE_ROWS:
        members = np.random.default_rng(problem.seed).choice(members, MAX_SAMPLE_ROWS, replace=False)
    return members


def compute_whitening(problem: cfbench.Problem, class_index: int) -> Floats:
    """Compute U by eigendecomposition. A Cholesky factor has the same U'U, but gives a different objective."""
    members = problem.train[problem.train_predicted == class_index]
    if len(members) < 2:
        return np.eye(problem.space.offsets[-1])
    covariance = _compute_covariance(problem.space, members)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    if np.linalg.matrix_rank(covariance, hermitian=True) < len(covariance):
        eigenvalues = eigenvalues + RIDGE
    return np.asarray(eigenvectors.T / np.sqrt(eigenvalues)[:, None])


def _compute_covariance(space: cfbench.FeatureSpace, points: Floats) -> Floats:
    """Compute the covariance of the scaled columns in blocks of rows, by the law of total covariance."""
    means = space.compute_scaled_means(points)
    block_size = max(MAX_BLOCK_VALUES // len(means), 1)
    blocks = np.split(points, np.arange(block_size, len(points), block_size))
    weights = np.array([len(block) for block in blocks]) / len(points)
    within_blocks = np.zeros((len(means), len(means)))
    block_means = []
    for block, weight in zip(blocks, weights, strict=True):
        scaled = space.scaled(block, missing=means)
        within_blocks += weight * np.cov(scaled, rowvar=False, bias=True)
        block_means.append(scaled.mean(axis=0))
    return np.asarray(within_blocks + np.cov(np.transpose(block_means), aweights=weights, bias=True))


def select_prototypes(problem: cfbench.Problem, class_index: int, count: int) -> Prototypes | None:
    """Greedily select `count` distinct rows that minimise the maximum mean discrepancy; None if fewer than 2 exist."""
    means = problem.space.compute_scaled_means(problem.train[problem.train_predicted == class_index])
    members = problem.space.scaled(sample_class(problem, class_index), missing=means)
    distinct, multiplicities = np.unique(members, axis=0, return_counts=True)
    if len(distinct) < 2:
        return None
    similarity = np.exp(-cdist(distinct, distinct, "sqeuclidean") / distinct.shape[1])
    data_similarity = similarity @ multiplicities / multiplicities.sum()
    prototype_similarity = np.zeros(len(distinct))
    selected: list[int] = []
    for size in range(1, min(count, len(distinct)) + 1):
        gain = data_similarity - prototype_similarity / size
        gain[selected] = -np.inf
        selected.append(int(gain.argmax()))
        prototype_similarity += similarity[selected[-1]]
    points = distinct[selected]
    return Prototypes(points, np.sort(cdist(points, points, "sqeuclidean"), axis=1)[:, 1])
