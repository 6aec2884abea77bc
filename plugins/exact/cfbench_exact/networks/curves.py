"""Knots for a feature whose cost is not linear in its effect: a monotone input, or a squared cost.

Between two knots, the curve of (inputs, cost) is replaced by its chord, which is below it where it is concave. Where
it is convex, a third knot, the *apex*, is placed below the middle of the chord, so that the two segments through it
stay below the curve. A search over these knots therefore gives a lower bound. Adding knots around its solution
shrinks the error quadratically.

Where the cost's slope lies between m and M on a piece whose cost rises by r, the mean value theorem puts the curve
above the apex of depth max(r - m, M - r) / 2. What is known of the slopes depends on the curve:

- For a `PowerCurve`, they follow from the piece's ends.
- A squared cost of an affine feature is a parabola, whose depth the samples next to the piece's ends give.
- Of any other input, and of a plugin's own cost, only monotonicity is known. The apex is then the *corner*: the far
  end's inputs at the near end's cost. Its error shrinks only linearly, so a search for a candidate may instead
  *estimate* an input's depth from samples. The bound of such a search does not hold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, PowerCurve, Unsupported
from cfbench_exact.linear.costs import Costs
from cfbench_exact.linear.moves import Moves
from cfbench_exact.linear.row_problem import RowProblem

# The first knots lie at these fractions of the way from the row's value to each limit.
FIRST_FRACTIONS = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1])
# New knots lie at a solution's value, and at these fractions of the way to the next knot on each side.
REFINEMENT_FRACTIONS = np.array([1 / 16, 1 / 2])
# A piece is sampled at these fractions. A convex curve is steepest, relative to its chord, at the ends.
SAMPLE_FRACTIONS = np.array([0, 0.001, 0.05, 0.25, 0.5, 0.75, 0.95, 0.999, 1])
# The apex is this many times as deep as the samples require.
DEPTH_FACTOR = 1.25
# An apex that lowers the cost by less than this, in scaled units, is rounding error.
MIN_DEPTH = 1e-14
# Inputs are proportional if they agree to this fraction of their change over the feature's range.
PROPORTIONALITY_TOLERANCE = 1e-9


class _Samples(NamedTuple):
    """Arrays of shape (piece_count, sample_count), with one more axis for `inputs`."""

    values: Floats
    inputs: Floats
    cost: Floats


@dataclass
class Curve:
    """The knots of one feature."""

    feature: int
    values: Floats
    """Allowed values in increasing order, with the row's own."""

    def list_sample_values(self, row_problem: RowProblem) -> Floats:
        """Return the values at which to sample each piece. All are allowed, so a gap has only its two ends."""
        starts, stops = self.values[:-1, None], self.values[1:, None]
        values = _round_to_allowed(row_problem, self.feature, starts + SAMPLE_FRACTIONS * (stops - starts))
        values = np.clip(values, starts, stops)
        values[:, :1], values[:, -1:] = starts, stops
        return values

    def add_knots(self, row_problem: RowProblem, value: float) -> bool:
        """Add knots around `value`, and return whether any is new."""
        # A value at a knot has a piece on each side.
        below = self.values[max(int(np.searchsorted(self.values, value)) - 1, 0)]
        above = self.values[min(int(np.searchsorted(self.values, value, side="right")), len(self.values) - 1)]
        offsets = np.append((below - value) * REFINEMENT_FRACTIONS, (above - value) * REFINEMENT_FRACTIONS)
        values = value + np.append(offsets, [0.0, row_problem.domain.step[self.feature]])
        count = len(self.values)
        self.values = np.union1d(self.values, _round_to_allowed(row_problem, self.feature, values))
        return len(self.values) > count


def _round_to_allowed(row_problem: RowProblem, feature: int, values: Floats) -> Floats:
    domain = row_problem.domain
    rounded = domain.round_down(values.reshape(1, -1), np.array([feature])).reshape(values.shape)
    return np.asarray(np.clip(rounded, domain.low[0, feature], domain.high[0, feature]))


def start_curves(row_problem: RowProblem, features: Ints) -> list[Curve]:
    """Choose the first knots of those `features` that can move."""
    curves = []
    for feature in features.tolist():
        own_value, domain = row_problem.row[feature], row_problem.domain
        limits = np.array([domain.low[0, feature], domain.high[0, feature]])
        if (np.abs(limits - own_value) > 0).any():
            values = np.append(own_value + np.outer(limits - own_value, FIRST_FRACTIONS), limits)
            values = np.append(_round_to_allowed(row_problem, feature, values), [own_value, *limits])
            curves.append(Curve(feature, np.unique(values)))
    return curves


class CurveKnots(NamedTuple):
    """A curve's moves, and what maps their amounts back to a value."""

    moves: Moves
    is_apex: Bools
    knot_values: Floats
    positions: Floats
    """For each move, its piece's index plus the fraction of that piece's change of inputs."""
    sample_positions: Floats
    sample_values: Floats

    def find_value(self, amounts: Floats) -> float:
        """Return the feature's value at which the inputs are those that `amounts` give."""
        if np.count_nonzero(amounts) == 1 and not self.is_apex[amounts.argmax()]:
            return float(self.knot_values[amounts.argmax()])
        position = amounts @ self.positions / amounts.sum()
        return float(np.interp(position, self.sample_positions, self.sample_values))


def has_unknown_curvature(row_problem: RowProblem, feature: int) -> bool:
    """Return whether the feature's inputs are known only to be monotone."""
    encoding = row_problem.network.encoding
    return bool(encoding.kind[feature] == "monotone" and feature not in encoding.power_curves)


def build_curve_knots(
    row_problem: RowProblem, curves: list[Curve], costs: Costs, *, may_estimate: bool
) -> list[CurveKnots]:
    """Sample all curves at once, and build their moves. With `may_estimate`, these may exceed the true cost."""
    if not curves:
        return []
    encoding = row_problem.network.encoding
    sample_values = [curve.list_sample_values(row_problem) for curve in curves]
    points = np.tile(row_problem.row, (max(values.size for values in sample_values), 1))
    for curve, values in zip(curves, sample_values, strict=True):
        points[: values.size, curve.feature] = values.ravel()
    inputs = encoding.compute_inputs(points) - row_problem.inputs
    cost = costs.compute(row_problem.problem.rows, points)
    knots = []
    for curve, values in zip(curves, sample_values, strict=True):
        feature_inputs = inputs[: values.size, encoding.source == curve.feature].reshape(*values.shape, -1)
        samples = _Samples(values, feature_inputs, cost[: values.size, curve.feature].reshape(values.shape))
        knots.append(_build_knots(row_problem, curve.feature, samples, costs, may_estimate))
    return knots


def _compute_fractions(name: str, samples: _Samples) -> Floats:
    """Compute how much of its piece's change of inputs each sample has made."""
    if not np.isfinite(samples.inputs).all():
        raise Unsupported(f"the model's encoding of {name!r} is not finite at some values within its limits")
    change = samples.inputs - samples.inputs[:, :1]
    total = change[:, -1:]
    squared_norm = (total**2).sum(axis=2)
    fractions = (samples.values - samples.values[:, :1]) / np.ptp(samples.values, axis=1, keepdims=True)
    np.divide((change * total).sum(axis=2), squared_norm, out=fractions, where=squared_norm > 0)
    error = np.abs(change - fractions[..., None] * total).max(initial=0.0)
    if error > PROPORTIONALITY_TOLERANCE * np.abs(samples.inputs).max(initial=0.0):
        raise Unsupported(f"the model has several inputs from {name!r} that are not proportional")
    return np.asarray(np.maximum.accumulate(np.clip(fractions, 0.0, 1.0), axis=1))


def _estimate_depth(cost: Floats, fractions: Floats) -> Floats:
    """Return the depth of each piece's apex that its samples require, times `DEPTH_FACTOR`."""
    below_chord = cost[:, :1] + fractions * (cost[:, -1:] - cost[:, :1]) - cost
    tent_height = np.maximum(2 * np.minimum(fractions, 1 - fractions), np.finfo(np.float64).eps)
    return np.asarray(DEPTH_FACTOR * np.where(below_chord > MIN_DEPTH, below_chord / tent_height, 0.0).max(axis=1))


def _bound_depth(curve: PowerCurve, ends: Floats, own_value: float, rate: float, exponent: int) -> Floats:
    """Return a sufficient depth for each piece from `ends[:, 0]` to `ends[:, 1]`, which lies on one side of the row.

    The cost's slope along the inputs is its slope along the value, times the value's slope along the inputs. Both
    factors are monotone, so their values at the ends enclose it.
    """
    changes = rate * np.abs(ends - own_value)
    rise = np.diff(changes**exponent)[:, 0]
    cost_slopes = exponent * rate * changes ** (exponent - 1)
    value_slopes = np.diff(curve.compute_values(ends)) / curve.compute_slopes(ends)
    min_slope = cost_slopes.min(axis=1) * value_slopes.min(axis=1)
    max_slope = cost_slopes.max(axis=1) * value_slopes.max(axis=1)
    depth = np.maximum(np.abs(rise) - min_slope, max_slope - np.abs(rise)) / 2
    is_concave = (exponent == 1) & (rise * np.diff(value_slopes)[:, 0] <= 0)
    return np.where(is_concave | (depth < MIN_DEPTH), 0.0, np.nan_to_num(depth, nan=np.inf))


def _build_knots(
    row_problem: RowProblem, feature: int, samples: _Samples, costs: Costs, may_estimate: bool
) -> CurveKnots:
    values, inputs, cost = samples
    fractions = _compute_fractions(row_problem.problem.space.features[feature].name, samples)
    is_interior = (values[:, :1] < values) & (values < values[:, -1:])
    is_joined = is_interior.any(axis=1) & (values[:, 0] >= row_problem.domain.low[0, feature])
    is_joined &= values[:, -1] <= row_problem.domain.high[0, feature]
    rise = cost[:, -1] - cost[:, 0]
    if costs.exponent is None or (has_unknown_curvature(row_problem, feature) and not may_estimate):
        depth = np.abs(rise)
    elif power_curve := row_problem.network.encoding.power_curves.get(feature):
        ends = values[:, [0, -1]]
        depth = _bound_depth(power_curve, ends, row_problem.row[feature], costs.rates[feature], costs.exponent)
    else:
        depth = _estimate_depth(cost, fractions)
    # A deeper apex is replaced by the corner, which is below any monotone curve.
    is_corner = depth > np.abs(rise) / 2
    apex_fraction = np.where(is_corner, rise > 0, 0.5)
    apex_cost = np.maximum(cost[:, 0] + rise / 2 - depth, np.minimum(cost[:, 0], cost[:, -1]))

    # Entry 2i is the start of piece i, and entry 2i + 1 its apex. The last entry is the end of the last piece.
    piece_count = len(values)
    piece = np.append(np.repeat(np.arange(piece_count), 2), piece_count - 1)
    fraction = np.append(np.column_stack([np.zeros(piece_count), apex_fraction]), 1.0)
    is_apex = np.arange(len(piece)) % 2 == 1
    knot_values = np.where(fraction == 1, values[piece, -1], values[piece, 0] + fraction * np.ptp(values, 1)[piece])
    knot_inputs = inputs[piece, 0] + fraction[:, None] * (inputs[:, -1] - inputs[:, 0])[piece]
    weights = row_problem.network.weights[0][row_problem.network.encoding.source == feature]
    displacement = knot_values - row_problem.row[feature]
    moves = Moves(
        feature=np.full(len(piece), feature),
        is_knot=np.ones(len(piece), np.bool_),
        is_change=is_apex | (displacement != 0),
        joins_next=np.append(is_joined[piece[:-1]], False),
        minimum=np.zeros(len(piece)),
        maximum=np.ones(len(piece)),
        step=np.zeros(len(piece)),
        cost=np.append(np.column_stack([cost[:, 0], apex_cost]), cost[-1, -1]),
        displacement=displacement,
        effect=knot_inputs @ weights,
    )
    is_kept = ~is_apex | (is_joined & (depth > 0))[piece]
    sample_positions = np.arange(piece_count)[:, None] + fractions
    return CurveKnots(
        moves=moves.select(is_kept),
        is_apex=is_apex[is_kept],
        knot_values=knot_values[is_kept],
        positions=(piece + fraction)[is_kept],
        sample_positions=sample_positions.ravel(),
        sample_values=values.ravel(),
    )
