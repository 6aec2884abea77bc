"""The values that each feature can hold: whole numbers, float32 numbers and step grids."""

from functools import cached_property

import numpy as np

from cfbench.features.scaling import ScaledFeatures
from cfbench.utils.arrays import Bools, Floats, Ints, read_only

# Two values that differ by less than this share of a step stand for the same point of the step grid.
STEP_TOLERANCE = 1e-6


class RoundedFeatures(ScaledFeatures):
    """The part of `FeatureSpace` that rounds values to those that each feature can hold."""

    @cached_property
    def is_whole(self) -> Bools:
        """Which features are integer or categorical."""
        return read_only(np.array([feature.kind != "continuous" for feature in self.features]))

    @cached_property
    def is_discrete(self) -> Bools:
        """Which features are integer or categorical, or have a step."""
        return read_only(self.is_whole | (self.steps > 0))

    @cached_property
    def is_single(self) -> Bools:
        """Which features the user holds as float32."""
        return read_only(np.array([feature.single_precision for feature in self.features]))

    @cached_property
    def is_step_declared(self) -> Bools:
        """Which features have a step that counts from the row's value."""
        return read_only(np.array([feature.is_step_declared for feature in self.features]))

    @cached_property
    def steps(self) -> Floats:
        """Each feature's declared or inferred step; 0 where it has none."""
        return read_only(np.array([feature.step or 0.0 for feature in self.features]))

    @cached_property
    def min_moves(self) -> Floats:
        """Each feature's `min_move`."""
        return read_only(np.array([feature.min_move for feature in self.features]))

    @cached_property
    def _step_origins(self) -> Floats:
        return np.array([feature.step_origin for feature in self.features])

    def get_step_grid(self, rows: Floats) -> tuple[Floats, Floats]:
        """Get the grid on which each changed value must lie. `cfbench.compute_step_value` gives its float values.

        Parameters
        ----------
        rows : ndarray of shape (..., feature_count)

        Returns
        -------
        origin : ndarray of shape (..., feature_count)
        step : ndarray of shape (feature_count,)
            0 where a feature has no step. Such an integer feature still takes only whole numbers.
        """
        origin = np.where(self.is_step_declared, np.where(self.is_whole, np.rint(rows), rows), self._step_origins)
        if (is_float32_origin := self.is_step_declared & self.is_single).any():
            from cfbench.features.steps import convert_float32_to_decimal

            origin[..., is_float32_origin] = convert_float32_to_decimal(origin[..., is_float32_origin])
        return origin, self.steps

    def round_limits(self, rows: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Round `low` and `high` inwards to allowed values; both become the row's value if none lies between them."""
        low, high = self.round_up(low, rows=rows), self.round_down(high, rows=rows)
        is_fixed = np.isnan(rows) | (low > high)
        return np.where(is_fixed, rows, low), np.where(is_fixed, rows, high)

    def round_up(self, values: Floats, features: Ints | slice = slice(None), *, rows: Floats | None = None) -> Floats:
        """Round up to the nearest value that each feature can hold.

        Parameters
        ----------
        values : ndarray of shape (..., value_count)
        features : ndarray of shape (value_count,), optional
            The feature of each value. By default the last axis has all features.
        rows : ndarray of shape (..., feature_count), optional
            The rows from which declared steps count. Without them, only inferred steps apply.

        Returns
        -------
        ndarray of shape (..., value_count)
        """
        return self._round_signed(values, features, rows, 1.0)

    def round_down(self, values: Floats, features: Ints | slice = slice(None), *, rows: Floats | None = None) -> Floats:
        """Round down to the nearest value that each feature can hold. The parameters are those of `round_up`."""
        return 0.0 - self._round_signed(-values, features, rows, -1.0)

    def _round_signed(self, values: Floats, features: Ints | slice, rows: Floats | None, sign: float) -> Floats:
        """Round up, on the step grids mirrored by `sign`."""
        values = np.where(self.is_whole[features], np.ceil(values), values)
        if self.is_single.any():
            with np.errstate(over="ignore"):
                single = values.astype(np.float32)
                single = np.where(single < values, np.nextafter(single, np.float32(np.inf)), single)
            values = np.where(self.is_single[features], single, values)
        if not self.steps.any():
            return values
        from cfbench.features.steps import round_array_up_to_steps

        if rows is None:
            origin, steps = self._step_origins, np.where(self.is_step_declared, 0.0, self.steps)
        else:
            origin, steps = self.get_step_grid(rows)
        return round_array_up_to_steps(values, sign * origin[..., features], steps[features], self.is_single[features])

    def round_to_nearest(self, rows: Floats, points: Floats) -> Floats:
        """Round `points` to whole numbers and step grids. A value that rounds to the row's grid point is the row's."""
        rounded = np.where(self.is_whole, np.rint(points), points)
        if not self.steps.any():
            return rounded
        nearest = self.round_up(points - self.steps / 2, rows=rows)
        nearest = np.where(np.abs(nearest - rows) < STEP_TOLERANCE * self.steps, rows, nearest)
        return np.where(self.steps > 0, nearest, rounded)

    def as_stored(self, rows: Floats, points: Floats) -> Floats:
        """Return `points` with the changed values of float32 columns rounded to float32."""
        if not self.is_single.any():
            return points
        with np.errstate(over="ignore"):
            return np.where(self.is_single & self.changed(rows, points), points.astype(np.float32), points)
