"""The features' kinds and ranges as arrays, and the scaled columns that distances work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfbench.features.feature import Feature
from cfbench.utils.arrays import Bools, Floats, Ints, read_only


@dataclass(frozen=True)
class ScaledFeatures:
    """The part of `FeatureSpace` that describes and scales points, whatever their constraints."""

    features: tuple[Feature, ...]

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def is_categorical(self) -> Bools:
        """Which features are categorical."""
        return read_only(np.array([feature.kind == "categorical" for feature in self.features]))

    @cached_property
    def is_derived(self) -> Bools:
        """Which features a formula computes."""
        return read_only(np.array([feature.is_derived for feature in self.features]))

    @cached_property
    def weights(self) -> Floats:
        """The factor of each feature's cost; 0 for a derived feature."""
        return read_only(np.where(self.is_derived, 0.0, [feature.weight for feature in self.features]))

    @cached_property
    def minimum(self) -> Floats:
        """The lower end of each feature's default range."""
        return read_only(np.array([feature.minimum for feature in self.features], dtype=np.float64))

    @cached_property
    def maximum(self) -> Floats:
        """The upper end of each feature's default range."""
        return read_only(np.array([feature.maximum for feature in self.features], dtype=np.float64))

    @cached_property
    def scale(self) -> Floats:
        """The width of each feature's default range; 1 for a categorical or constant feature."""
        return read_only(
            np.where(self.is_categorical | (self.maximum == self.minimum), 1.0, self.maximum - self.minimum)
        )

    @cached_property
    def offsets(self) -> Ints:
        """Feature f owns the scaled columns from offsets[f] up to offsets[f + 1]."""
        widths = [feature.indicators if feature.kind == "categorical" else 1 for feature in self.features]
        return read_only(np.cumsum([0, *widths]))

    @cached_property
    def _scaled_columns(self) -> tuple[Ints, Ints]:
        """For each scaled column, its feature and its index among that feature's columns."""
        column_feature = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        return column_feature, np.arange(len(column_feature)) - self.offsets[column_feature]

    def scaled(self, points: Floats, missing: float | Floats = 0.0) -> Floats:
        """Convert points to the columns that distances work on.

        Parameters
        ----------
        points : ndarray of shape (point_count, feature_count)
        missing : float or ndarray of shape (scaled_column_count,)
            What replaces a missing value.

        Returns
        -------
        ndarray of shape (point_count, scaled_column_count)
            `(x - minimum) / scale`, with each categorical feature as its one-hot columns.
        """
        values = (points - self.minimum) / self.scale
        has_missing = np.isnan(values).any()
        if self.is_categorical.any():
            column_feature, code = self._scaled_columns
            # `take` keeps C order, in which a row's sums do not depend on its batch.
            values = np.take(values, column_feature, axis=1)
            is_indicator = self.is_categorical[column_feature]
            np.copyto(values, values == code, where=is_indicator & ~np.isnan(values) if has_missing else is_indicator)
        if has_missing:
            np.copyto(values, missing, where=np.isnan(values))
        return values

    def compute_scaled_means(self, points: Floats) -> Floats:
        """Compute the mean of each scaled column, ignoring missing values.

        `scaled(points, missing=means)` then performs mean imputation. No one-hot array is allocated.

        Parameters
        ----------
        points : ndarray of shape (point_count, feature_count)

        Returns
        -------
        ndarray of shape (scaled_column_count,)
            0 for a feature whose values are all missing.
        """
        values = (points - self.minimum) / self.scale
        if self.is_categorical.any():
            # The summation order depends on the memory layout, which must equal that of `scaled`.
            values = np.ascontiguousarray(values)
        is_present = ~np.isnan(values)
        column_feature, _ = self._scaled_columns
        sums = np.nansum(values, axis=0)[column_feature]
        for feature in np.flatnonzero(self.is_categorical):
            start, stop = self.offsets[feature : feature + 2]
            codes = values[is_present[:, feature], feature].astype(np.int64)
            sums[start:stop] = np.bincount(codes, minlength=stop - start)[: stop - start]
        return np.asarray(sums / np.maximum(is_present.sum(axis=0), 1)[column_feature])

    def get_level_positions(self, feature: int) -> Floats:
        """Get the position of each category of an ordered feature. A move costs the difference of two positions.

        Parameters
        ----------
        feature : int
            The index of a feature that has `levels`.

        Returns
        -------
        ndarray of shape (category_count,)
            By code: 0 for the lowest level and 1 for the highest; NaN for a category that is not a level.
        """
        levels, category_count = self.features[feature].levels, len(self.features[feature].categories)
        positions = np.full(max(category_count, max(levels) + 1), np.nan)
        positions[list(levels)] = np.arange(len(levels)) / max(len(levels) - 1, 1)
        return positions[:category_count]

    @staticmethod
    def changed(rows: Floats, points: Floats) -> Bools:
        """Return which values of `points` differ from `rows`, derived ones included. Two missing values are equal."""
        return np.asarray((rows != points) & ~(np.isnan(rows) & np.isnan(points)))
