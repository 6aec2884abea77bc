"""The values that each feature of each row may take, and the constraints across features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cfbench import STEP_TOLERANCE, Bools, FeatureSpace, Floats, Ints, Problem

# A computed value within this fraction of the feature's scale from a limit is that limit.
LIMIT_TOLERANCE = 1e-14


class SideConstraints(NamedTuple):
    """One row's constraints besides its `Domain`."""

    rule_coefficients: Floats
    rule_bounds: Floats
    """`rule_coefficients @ (point - row) <= rule_bounds`; the coefficients have shape (rule_count, feature_count)."""
    must_change: Bools
    change_weights: Floats
    change_limits: Floats
    """`change_weights @ is_changed <= change_limits`; the weights have shape (limit_count, feature_count)."""

    def add_change_limit(self, weights: Floats | Bools, limit: float) -> SideConstraints:
        """Return these constraints, with a further limit on the summed `weights` of the changed features."""
        return self._replace(
            change_weights=np.vstack([self.change_weights, weights]), change_limits=np.append(self.change_limits, limit)
        )


def build_side_constraints(problem: Problem) -> SideConstraints:
    """Build the constraints of a problem with one row."""
    space, rules = problem.space, problem.space.rules
    applies = ~rules.is_single_feature & np.isfinite(problem.rule_bounds[0])
    coefficients = rules.coefficients[applies]
    bounds = problem.rule_bounds[0, applies] - coefficients @ np.nan_to_num(problem.rows[0])
    constraints = SideConstraints(coefficients, bounds, problem.must_change[0], np.empty((0, len(space))), np.empty(0))
    if space.max_changes is None:
        return constraints
    return constraints.add_change_limit(np.ones(len(space)), space.max_changes)


@dataclass(frozen=True, eq=False)
class Domain:
    """A feature keeps its value, or moves to one from `low` to `high` that lies on its grid.

    `rows`, `low` and `high` have shape (row_count, feature_count). `step` is 0 for a feature without a grid.
    """

    space: FeatureSpace
    rows: Floats
    low: Floats
    high: Floats
    step: Floats
    allowed_categories: dict[int, Bools]
    """For each categorical feature, the codes that each row may hold, with shape (row_count, category_count)."""

    def select(self, rows: Ints) -> Domain:
        """Return the domain of some of the rows."""
        categories = {feature: is_allowed[rows] for feature, is_allowed in self.allowed_categories.items()}
        return Domain(self.space, self.rows[rows], self.low[rows], self.high[rows], self.step, categories)

    def round_up(self, values: Floats, features: Ints | slice = slice(None)) -> Floats:
        """Return the lowest value that each feature can hold at or above `values`, which broadcast with the rows."""
        return self.space.round_up(values, features, rows=self.rows)

    def round_down(self, values: Floats, features: Ints | slice = slice(None)) -> Floats:
        """As `round_up`, for the highest value at or below."""
        return self.space.round_down(values, features, rows=self.rows)

    def find_neighbors(self) -> tuple[Floats, Floats]:
        """Return the nearest grid values below and above each row's; without a grid, the row's own."""
        tolerance = STEP_TOLERANCE * self.step
        return self.round_down(self.rows - tolerance), self.round_up(self.rows + tolerance)

    def snap(self, points: Floats) -> Floats:
        """Remove the rounding error of computed points: onto a grid or a limit, else to a float away from the row."""
        tolerance = LIMIT_TOLERANCE * self.space.scale
        is_rounded_up = (self.step == 0) & (points > self.rows)
        moved = np.where(points != self.rows, points, np.nan)  # Rounding skips NaN.
        snapped = np.where(is_rounded_up, self.round_up(moved), self.round_down(moved + self.step / 2))
        snapped = np.where(snapped < self.low + tolerance, self.low, snapped)
        snapped = np.where(snapped > self.high - tolerance, self.high, snapped)
        is_changed = (points != self.rows) & (np.abs(snapped - self.rows) > STEP_TOLERANCE * self.step)
        return np.where(is_changed, snapped, self.rows)


def build_domain(problem: Problem) -> Domain:
    """Read the limits, grids and categories of the problem's rows."""
    space, rows = problem.space, problem.rows
    step = np.where(space.steps > 0, space.steps, space.is_whole)
    features = np.flatnonzero(space.is_categorical).tolist()
    categories = {feature: space.get_allowed_categories(rows, feature) for feature in features}
    return Domain(space, rows, *problem.compute_limits(), step, categories)
