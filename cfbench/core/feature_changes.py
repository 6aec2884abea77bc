"""The size of each feature's change, and the effect of weights, derived features and ordered categories on it."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cfbench.features.space import FeatureSpace
    from cfbench.utils.arrays import Floats


class FeatureChanges:
    """Building blocks for distances, available as `Distance.feature_changes`.

    A move is `space.scaled(points) - space.scaled(rows)`, of shape (pair_count, scaled_column_count).

    Parameters
    ----------
    space : FeatureSpace
    uses_levels : bool, default=True
        Whether an ordered category's change is its share of the levels. If False, it is treated as unordered.

    Attributes
    ----------
    weights : ndarray of shape (feature_count,)
        The user's weights, with 0 for a derived feature.
    is_weighted : bool
        Whether any of `weights` differs from 1.
    column_features : ndarray of shape (scaled_column_count,)
        The feature index of each scaled column.
    level_positions : dict of int to ndarray
        For each ordered feature, the position of each category code: 0 for the lowest level and 1 for the highest.
        The last entry applies to every code that has no one-hot column.
    is_unordered : ndarray of shape (feature_count,)
        True for a categorical feature that is not in `level_positions`.
    """

    def __init__(self, space: FeatureSpace, uses_levels: bool = True) -> None:
        self.space = space
        self.weights = space.weights
        self.is_weighted = bool((self.weights != 1).any())
        self.column_features = np.repeat(np.arange(len(space)), np.diff(space.offsets))
        self.level_positions = {
            index: _compute_level_positions(space, index)
            for index, feature in enumerate(space.features)
            if uses_levels and len(feature.levels) > 1
        }
        self.is_unordered = space.is_categorical.copy()
        self.is_unordered[list(self.level_positions)] = False

    def compute_sizes(self, rows: Floats, points: Floats) -> Floats:
        """Compute each feature's unweighted change from points in the model's units.

        Parameters
        ----------
        rows, points : ndarray of shape (pair_count, feature_count)
            A single row is paired with every point.

        Returns
        -------
        ndarray of shape (pair_count, feature_count)
            The absolute scaled change of a numeric feature, the share of the levels for an ordered category, 1 for
            another changed category, and 0 for a missing value.
        """
        rows, points = np.atleast_2d(rows, points)
        sizes = np.abs(points - rows) / self.space.scale
        is_missing = np.isnan(sizes)
        sizes[:, self.is_unordered] = sizes[:, self.is_unordered] > 0
        for feature, positions in self.level_positions.items():
            source, destination = (
                positions[np.fmin(each[:, feature], len(positions) - 1).astype(np.int64)] for each in (rows, points)
            )
            sizes[:, feature] = np.abs(destination - source)
        sizes[is_missing] = 0.0
        return np.asarray(sizes)

    def compute_norm_costs(self, rows: Floats, points: Floats, weights: Floats | None, power: int) -> Floats:
        """Compute each feature's term of the L1 norm (`power=1`) or the squared L2 norm (`power=2`) of a move.

        Parameters
        ----------
        rows, points : ndarray of shape (pair_count, feature_count)
            In the model's units.
        weights : ndarray of shape (feature_count,) or None
        power : {1, 2}

        Returns
        -------
        ndarray of shape (pair_count, feature_count)
        """
        sizes = self.compute_sizes(rows, points)
        costs = (sizes if weights is None else sizes * weights) ** power
        if not self.is_unordered.any():
            return costs
        widths = np.diff(self.space.offsets)
        changed_column_counts = np.add(rows < widths, points < widths, dtype=np.float64)
        return np.where(self.is_unordered, costs * changed_column_counts, costs)

    def apply_weights(self, move: Floats) -> Floats:
        """Multiply each scaled column of `move` by its feature's weight."""
        return move * self.weights[self.column_features] if self.is_weighted else move

    def apply_levels(self, move: Floats) -> Floats:
        """Replace each ordered feature's one-hot columns by its signed share of the levels, followed by zeros."""
        result = move.copy() if self.level_positions else move
        for feature, positions in self.level_positions.items():
            start, stop = self.space.offsets[feature : feature + 2]
            result[:, start:stop] = 0.0
            result[:, start] = (move[:, start:stop] * (positions[:-1] - positions[-1])).sum(axis=1)
        return result

    def backpropagate_levels(self, gradient: Floats) -> Floats:
        """Convert a gradient with respect to `apply_levels(move)` into one with respect to `move`."""
        result = gradient.copy() if self.level_positions else gradient
        for feature, positions in self.level_positions.items():
            start, stop = self.space.offsets[feature : feature + 2]
            result[:, start:stop] = gradient[:, start, None] * (positions[:-1] - positions[-1])
        return result

    def sum_by_feature(self, columns: Floats) -> Floats:
        """Sum each feature's scaled columns, giving an array of shape (pair_count, feature_count)."""
        sums = np.zeros((len(columns), len(self.space)))
        has_columns = np.diff(self.space.offsets) > 0
        sums[:, has_columns] = np.add.reduceat(columns, self.space.offsets[:-1][has_columns], axis=1)
        return sums


def _compute_level_positions(space: FeatureSpace, index: int) -> Floats:
    """Compute the position of each category code. One that is not a level lies one level below the lowest."""
    feature = space.features[index]
    known_count = min(feature.indicators + 1, len(feature.categories))
    positions = np.full(feature.indicators + 1, np.nan)
    positions[:known_count] = space.get_level_positions(index)[:known_count]
    return np.where(np.isnan(positions), -1 / (len(feature.levels) - 1), positions)
