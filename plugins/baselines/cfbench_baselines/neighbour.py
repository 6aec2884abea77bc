"""Nearest neighbour: the nearest training row that the model predicts as a target class."""

from functools import partial

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Bools, Floats, Ints
from cfbench_baselines.ranked_search import ACCEPTED_OPTIONS, MAX_BLOCK_VALUES, find_first_counterfactual

KD_TREE_LEAF_SIZE = 64
# A k-d tree stores every row's one-hot columns. Above this many values, the rows are scanned in blocks instead.
MAX_ONE_HOT_VALUES = 2**24


class NearestNeighbour(cfbench.Explainer):
    """The nearest training row that the model predicts as a target class."""

    name = "nearest_neighbour"
    needs = frozenset()
    accepts = ACCEPTED_OPTIONS | {"regression"}
    batch_rows = 1024

    class Params(cfbench.Params):
        neighbours: int = Field(256, ge=1, description="Training rows to try, where constraints alter them.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        points = problem.rows.copy()
        found = np.zeros(len(points), dtype=bool)
        target = problem.target
        fields = [field for field in (target.classes, target.min_probability, target.interval) if field is not None]
        _, first_rows, groups = np.unique(np.column_stack(fields), axis=0, return_index=True, return_inverse=True)
        for group, first_row in enumerate(first_rows):
            row_mask = groups == group
            if (train_mask := problem.get_train_flips(first_row)).any():
                candidates = self._explain_group(problem.select(row_mask), train_mask)
                points[row_mask], found[row_mask] = candidates.points, candidates.found
        return cfbench.Candidates(points, found)

    def _explain_group(self, problem: cfbench.Problem, train_mask: Bools) -> cfbench.Candidates:
        """Explain rows that share one target, which the training rows in `train_mask` meet."""
        build_index = partial(_DistanceIndex, problem, train_mask)
        if problem.is_regression or problem.target.min_probability is not None:
            # Each row may have its own target, so a cache could grow with the row count.
            index = build_index()
        else:
            index = problem.per_training((self.name, problem.distance, problem.targets[0].tobytes()), build_index)

        def get_ranked(row_indices: Ints, start: int, stop: int) -> Floats:
            nearest = index.find_nearest(problem.rows[row_indices], stop, problem.threads)
            return problem.project(index.points[nearest[:, start:]], row_indices)

        max_count = min(self.params.neighbours, len(index.points))
        return find_first_counterfactual(problem, get_ranked, max_count, initial_count=1)


def _is_linear_norm(geometry: cfbench.Geometry) -> bool:
    """Whether `_DistanceIndex` can map points to coordinates in which the distance ranks as a norm."""
    if geometry.kind == "cosine":
        return geometry.weights is None
    return geometry.kind in ("manhattan", "euclidean", "mahalanobis") and not geometry.uses_levels


class _DistanceIndex:
    """The training rows in `train_mask`, searchable by the problem's distance."""

    def __init__(self, problem: cfbench.Problem, train_mask: Bools) -> None:
        from scipy.spatial import KDTree

        self.space = problem.space
        self.distance = problem.distance
        self.points = problem.train[train_mask]
        self.means = self.space.compute_scaled_means(self.points)
        geometry = problem.distance.geometry
        if geometry is not None and not _is_linear_norm(geometry):
            geometry = None
        self.weights = None if geometry is None else geometry.weights
        self.kind = None if geometry is None else geometry.kind
        self.norm_order = 1 if self.kind == "manhattan" else 2
        precision = None if geometry is None else geometry.precision
        self.whitening = None if precision is None else np.linalg.cholesky(precision)
        one_hot_column_count = np.diff(self.space.offsets)[self.space.is_categorical].sum()
        self.tree = None
        if geometry is not None and len(self.points) * one_hot_column_count <= MAX_ONE_HOT_VALUES:
            transformed = self._transform_points(self.points)
            self.tree = KDTree(transformed, KD_TREE_LEAF_SIZE, compact_nodes=False, balanced_tree=False)

    def find_nearest(self, rows: Floats, count: int, thread_count: int) -> Ints:
        """Return the indices in `points` of each row's `count` nearest neighbours, nearest first."""
        queries = self._transform_points(rows)
        if self.tree is None:
            return self._scan_blocks(queries, count)
        _, indices = self.tree.query(queries, count, p=self.norm_order, workers=thread_count)
        return np.reshape(indices, (len(rows), count))

    def _scan_blocks(self, queries: Floats, count: int) -> Ints:
        """Search by brute force, merging each block of `points` into the nearest `count` so far."""
        distances = np.empty((len(queries), 0))
        indices = np.empty((len(queries), 0), dtype=np.int64)
        block_size = max(MAX_BLOCK_VALUES // max(queries.shape), 1)
        for start in range(0, len(self.points), block_size):
            block = self._transform_points(self.points[start : start + block_size])
            distances = np.hstack([distances, self._compute_distances(queries, block)])
            indices = np.hstack([indices, np.tile(start + np.arange(len(block)), (len(queries), 1))])
            order = np.argsort(distances, axis=1, kind="stable")[:, :count]
            distances = np.take_along_axis(distances, order, axis=1)
            indices = np.take_along_axis(indices, order, axis=1)
        return indices

    def _compute_distances(self, queries: Floats, block: Floats) -> Floats:
        from scipy.spatial.distance import cdist

        if self.kind is None:
            return np.array([self.distance.values(*np.broadcast_arrays(query, block)) for query in queries])
        return np.asarray(cdist(queries, block, "minkowski", p=self.norm_order))

    def _transform_points(self, points: Floats) -> Floats:
        """Map `points` to coordinates in which the L1 or L2 norm ranks them as the problem's distance does."""
        scaled = self.space.scaled(points, missing=self.means)
        if self.weights is not None:
            scaled *= np.repeat(self.weights, np.diff(self.space.offsets))
        if self.whitening is not None:
            # One product per row: BLAS rounding depends on the batch size.
            return np.asarray(np.matmul(scaled[:, None, :], self.whitening)[:, 0, :])
        if self.kind == "cosine":
            # The zero vector gets an extra axis, orthogonal to every other point.
            norms = np.linalg.norm(scaled, axis=1, keepdims=True)
            return np.hstack([scaled / np.where(norms > 0, norms, 1.0), norms == 0])
        return scaled
