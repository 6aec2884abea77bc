"""The map from a point's features to a network's inputs, and the chain rule through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfbench.features.space import FeatureSpace
from cfbench.models.power_curve import PowerCurve
from cfbench.utils.arrays import Bools, Floats, Ints

# The relative step that balances a central difference's truncation and rounding errors.
DIFFERENCE_STEP = np.finfo(np.float64).eps ** (1 / 3)


@dataclass(frozen=True, eq=False)
class InputEncoding:
    """How a network's inputs depend on the features. Each input depends on one feature.

    Attributes
    ----------
    source : ndarray of shape (input_count,)
        The index of each input's feature.
    kind : ndarray of shape (feature_count,)
        "affine"; "piecewise_constant" for bins and categories; or "monotone" if each of the feature's inputs is
        some other monotone function of it.
    slope, intercept : ndarray of shape (input_count,)
        For an affine feature, `input = slope * value + intercept`. Else 0, except as for `power_curves`.
    power_curves : mapping of int to PowerCurve
        The monotone features whose inputs are `curve_slope * curve(value) + intercept`, each with its curve.
    curve_slope : ndarray of shape (input_count,)
        0 for the inputs of other features.
    thresholds : tuple of ndarray
        For each piecewise constant feature, in increasing order and in the user's units; empty for the other kinds.
        A value equal to a threshold is in the interval below it. A category's interval is its code.
    interval_inputs : tuple of ndarray of shape (interval_count, feature_input_count)
        For each piecewise constant feature, its inputs in each interval.
    missing_inputs : ndarray of shape (input_count,)
        Each input where its feature is missing; NaN if the data or the model has no missing value there.
    encode : callable
        Maps points to inputs through the model's own transformers, in the user's dtypes.
    encode_float64 : callable
        As `encode`, with every numeric column in float64.
    """

    space: FeatureSpace
    source: Ints
    kind: NDArray[np.str_]
    slope: Floats
    intercept: Floats
    power_curves: Mapping[int, PowerCurve]
    curve_slope: Floats
    thresholds: tuple[Floats, ...]
    interval_inputs: tuple[Floats, ...]
    missing_inputs: Floats
    encode: Callable[[Floats], Floats]
    encode_float64: Callable[[Floats], Floats]

    @cached_property
    def _is_monotone_input(self) -> Bools:
        return np.asarray(self.kind[self.source] == "monotone")

    @cached_property
    def _input_curves(self) -> PowerCurve | None:
        """The curves of all monotone inputs as one; None unless each has a curve, and there is any."""
        curves = [self.power_curves.get(feature) for feature in self.source[self._is_monotone_input].tolist()]
        return PowerCurve._make(map(np.array, zip(*curves, strict=True))) if curves and all(curves) else None

    @cached_property
    def _piecewise_input_indices(self) -> dict[int, Ints]:
        features = np.flatnonzero(self.kind == "piecewise_constant").tolist()
        return {feature: np.flatnonzero(self.source == feature) for feature in features}

    @cached_property
    def _categorical_features(self) -> list[int]:
        return list(np.flatnonzero(self.space.is_categorical).tolist())

    def compute_inputs(self, points: Floats) -> Floats:
        """Compute `encode(points)` up to rounding. Only a monotone feature without a curve needs the transformers."""
        values = np.take(points, self.source, axis=1)
        inputs: Floats = values * self.slope + self.intercept
        for feature, indices in self._piecewise_input_indices.items():
            intervals = np.searchsorted(self.thresholds[feature], points[:, feature])
            inputs[:, indices] = self.interval_inputs[feature][intervals]
        is_monotone = self._is_monotone_input
        if self._input_curves is not None:
            curved = self._input_curves.compute_values(values[:, is_monotone])
            inputs[:, is_monotone] = curved * self.curve_slope[is_monotone] + self.intercept[is_monotone]
        elif is_monotone.any() and len(points):
            np.copyto(inputs, self._encode_monotone(points), where=is_monotone)
        np.copyto(inputs, self.missing_inputs, where=np.isnan(values))
        return inputs

    def _encode_monotone(self, points: Floats) -> Floats:
        """Encode `points`, with a value that the model accepts in place of missing values and other features."""
        is_used = (self.kind == "monotone") & ~np.isnan(points)
        return self.encode_float64(np.where(is_used, points, self.space.minimum))

    def convert_scaled_columns(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return the points and the inputs for columns in the layout of `FeatureSpace.scaled`.

        The inputs are affine in a feature's one-hot columns, which may be fractional. The point has the category of
        the largest. NaN marks a missing value.
        """
        space = self.space
        is_numeric = ~space.is_categorical
        points = np.empty((len(columns), len(space)))
        numeric_columns = columns[:, space.offsets[:-1][is_numeric]]
        points[:, is_numeric] = space.minimum[is_numeric] + numeric_columns * space.scale[is_numeric]
        mixtures = []
        for feature in self._categorical_features:
            indicators = np.ascontiguousarray(columns[:, space.offsets[feature] : space.offsets[feature + 1]])
            is_missing = np.isnan(indicators).any(axis=1)
            has_further_category = len(self.interval_inputs[feature]) > indicators.shape[1]
            is_further_category = has_further_category & ~indicators.any(axis=1)
            codes = np.where(is_further_category, indicators.shape[1], indicators.argmax(axis=1))
            points[:, feature] = np.where(is_missing, np.nan, codes)
            rows = np.flatnonzero(~is_missing & ~is_further_category)
            mixture = np.vecmat(indicators[rows], self._indicator_inputs[feature])
            mixtures.append((np.ix_(rows, self._piecewise_input_indices[feature]), mixture))
        inputs = self.compute_inputs(points)
        for index, mixture in mixtures:
            inputs[index] = mixture
        return points, inputs

    @cached_property
    def _indicator_inputs(self) -> dict[int, Floats]:
        """For each categorical feature, the inputs of the categories that have a one-hot column."""
        features = self.space.features
        return {
            feature: self.interval_inputs[feature][: features[feature].indicators]
            for feature in self._categorical_features
        }

    def compute_scaled_gradient(self, points: Floats, input_gradient: Floats) -> Floats:
        """Apply the chain rule to a gradient with respect to the inputs at `points`.

        Returns
        -------
        ndarray of shape (point_count, scaled_column_count)
            0 for a missing value, and for a binned number.
        """
        if self._is_monotone_input.any() and len(points):
            input_gradient = input_gradient * np.where(self._is_monotone_input, self._compute_derivatives(points), 1.0)
        input_gradient = np.where(np.isnan(points)[:, self.source], 0.0, input_gradient)
        return np.ascontiguousarray((self._jacobian @ input_gradient.T).T)

    def _compute_derivatives(self, points: Floats) -> Floats:
        """Differentiate the monotone inputs: by central differences, or one-sided at the end of their domain."""
        step = DIFFERENCE_STEP * np.maximum(np.abs(points), np.minimum(self.space.scale, 1.0))
        samples = np.vstack([points - step, points, points + step])
        below, center, above = np.split(self.compute_inputs(np.where(self.kind == "monotone", samples, 0.0)), 3)
        has_below, has_above = np.isfinite(below), np.isfinite(above)
        rise = np.where(has_above, above, center) - np.where(has_below, below, center)
        return np.asarray(rise / (step[:, self.source] * np.where(has_below & has_above, 2, 1)))

    @cached_property
    def _jacobian(self) -> Any:
        """Sparse derivatives of shape (scaled_column_count, input_count), with 1 as a monotone input's slope."""
        from scipy.sparse import csr_array

        space = self.space
        numeric_inputs = np.flatnonzero(~space.is_categorical[self.source])
        features = self.source[numeric_inputs]
        slopes = np.where(self._is_monotone_input, 1.0, self.slope)[numeric_inputs]
        entries: list[tuple[Floats, Ints, Ints]] = [
            (slopes * space.scale[features], space.offsets[features], numeric_inputs)
        ]
        for feature, table in self._indicator_inputs.items():
            codes, columns = np.nonzero(table)
            input_indices = self._piecewise_input_indices[feature][columns]
            entries.append((table[codes, columns], space.offsets[feature] + codes, input_indices))
        values, rows, columns = (np.concatenate(part) for part in zip(*entries, strict=True))
        return csr_array((values, (rows, columns)), shape=(space.offsets[-1], len(self.source)))
