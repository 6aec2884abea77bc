"""Choose the destination of every categorical feature from a gradient, without a loop over the features.

The categories of all features lie along one axis, so a step of the descent costs a fixed number of NumPy calls.
"""

import numpy as np

import cfbench
from cfbench import Bools, Floats, Ints


class CategoryChoice:
    """The changes of category that the constraints allow for `rows`.

    Attributes
    ----------
    features : ndarray of shape (categorical_count,)
        The indices of the categorical features that have a category.
    can_change : ndarray of bool, of shape (row_count, categorical_count)
    """

    def __init__(self, space: cfbench.FeatureSpace, rows: Floats) -> None:
        category_counts = np.array([len(feature.categories) for feature in space.features])
        self.features = np.flatnonzero(space.is_categorical & (category_counts > 0))
        counts = category_counts[self.features]
        self._starts = np.cumsum(counts) - counts
        # For each category: its feature's index in `features`, its code, and its scaled column.
        self._owners = np.repeat(np.arange(len(counts)), counts)
        self._codes = np.arange(counts.sum()) - self._starts[self._owners]
        category_features = self.features[self._owners]
        self._columns = space.offsets[category_features] + self._codes
        self._has_column = self._columns < space.offsets[category_features + 1]
        self._is_allowed = self._codes != rows[:, category_features]
        for feature in self.features.tolist():
            self._is_allowed[:, category_features == feature] &= space.get_allowed_categories(rows, feature)
        self.can_change: Bools = np.logical_or.reduceat(self._is_allowed, self._starts, axis=1)
        self._row_indices = np.arange(len(rows))[:, None]
        self._sources = self._starts + np.fmax(rows[:, self.features], 0).astype(np.int64)

    def choose_steepest(self, scaled_gradient: Floats, current_codes: Floats, is_kept: Bools) -> tuple[Ints, Floats]:
        """Choose the first allowed category of highest gradient, or `current_codes` where `is_kept` is true.

        Returns
        -------
        codes : ndarray of shape (row_count, categorical_count)
        gains : ndarray of shape (row_count, categorical_count)
            The gradient of the chosen category less that of the row's own; 0 where no change is allowed.
        """
        gradient = np.take(scaled_gradient, self._columns, axis=1, mode="clip") * self._has_column
        allowed_gradient = np.where(self._is_allowed, gradient, -np.inf)
        is_lower = allowed_gradient < np.maximum.reduceat(allowed_gradient, self._starts, axis=1)[:, self._owners]
        steepest = np.minimum.reduceat(np.where(is_lower, len(self._codes), self._codes), self._starts, axis=1)
        codes = np.where(is_kept, current_codes, steepest).astype(np.int64)
        gains = gradient[self._row_indices, self._starts + codes] - gradient[self._row_indices, self._sources]
        return codes, gains * self.can_change
