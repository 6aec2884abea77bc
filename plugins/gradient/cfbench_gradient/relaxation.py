"""A continuous relaxation of the allowed points, with one variable, its *move*, for each feature.

A number's move is its change, in units that the method chooses. A category's move runs from 0 to 1, towards the
allowed category along which the margin rises fastest, and the category changes halfway. The model sees only the
projection onto the constraints, and its gradient there is applied to the moves: the straight-through estimator.
"""

import numpy as np

import cfbench
from cfbench import Floats
from cfbench_gradient.categories import CategoryChoice

# What the methods accept, since `Relaxation` and `ModelMargin` handle it.
ACCEPTED_OPTIONS = frozenset({"min_probability", "weights", "steps", "ordered", "transitions"})
CATEGORY_CHANGE_MOVE = 0.5


class Relaxation:
    """The moves of `problem.rows`.

    Parameters
    ----------
    problem
    units : ndarray of shape (feature_count,), optional
        The change of each number that is a move of 1. By default its range. It must be 1 for a category.
    """

    def __init__(self, problem: cfbench.Problem, units: Floats | None = None) -> None:
        space, rows = problem.space, problem.rows
        self._space, self._rows = space, rows
        self._units = space.scale if units is None else units
        self._limits = problem.compute_limits()
        low, high = ((limit - rows) / self._units for limit in self._limits)
        self.bounds = np.fmin(low, 0.0), np.fmax(high, 0.0)
        """The lowest and the highest moves. 0 lies between them."""
        self._destinations = rows.copy()
        self._categories = CategoryChoice(space, rows)
        self.bounds[0][:, space.is_categorical] = self.bounds[1][:, space.is_categorical] = 0.0
        self.bounds[1][:, self._categories.features] = self._categories.can_change

    def build_points(self, moves: Floats) -> Floats:
        """Build the allowed points for which `moves` stand."""
        categories = np.where(moves > CATEGORY_CHANGE_MOVE, self._destinations, self._rows)
        points = np.where(self._space.is_categorical, categories, self._rows + moves * self._units)
        return self._space.project_onto_box(self._rows, points, *self._limits)

    def compute_move_sizes(self, points: Floats) -> Floats:
        """Compute the absolute moves that lead to `points`: 1 for another category, and 0 for a missing value."""
        sizes = np.fmax(np.abs(points - self._rows) / self._units, 0.0)
        return np.where(self._space.is_categorical, sizes > 0, sizes)

    def convert_gradient(self, moves: Floats, scaled_gradient: Floats) -> Floats:
        """Convert the margin's gradient from scaled columns to moves. Unchanged categories get new destinations."""
        gradient = get_numeric_gradient(self._space, scaled_gradient) * (self._units / self._space.scale)
        if len(features := self._categories.features):
            is_changed = moves[:, features] > CATEGORY_CHANGE_MOVE
            self._destinations[:, features], gradient[:, features] = self._categories.choose_steepest(
                scaled_gradient, self._destinations[:, features], is_changed
            )
        return gradient

    def choose_destinations(self, row_gradient: Floats) -> None:
        """Choose every category's destination from the gradient at the rows, to resume from nonzero moves."""
        self.convert_gradient(np.zeros_like(self._rows), row_gradient)

    def compute_steepest_gain(self, scaled_gradient: Floats, feature_costs: Floats) -> Floats:
        """Compute the margin's largest rise for each unit of L1 cost, over the moves allowed from the rows."""
        gradient = self.convert_gradient(np.zeros_like(self._rows), scaled_gradient)
        can_move = np.where(gradient > 0, self.bounds[1] > 0, self.bounds[0] < 0)
        return np.asarray((can_move * np.abs(gradient) / feature_costs).max(axis=1))


def get_numeric_gradient(space: cfbench.FeatureSpace, scaled_gradient: Floats) -> Floats:
    """Get the gradient of each number's scaled column, by feature; 0 for a category."""
    columns = np.take(scaled_gradient, space.offsets[:-1], axis=1, mode="clip")
    return np.where(space.is_categorical, 0.0, columns)


def count_changed_columns(space: cfbench.FeatureSpace) -> Floats:
    """Count the scaled columns that a change of each feature alters: two one-hot columns for a category."""
    return np.where(space.is_categorical, 2.0, 1.0)


def compute_moments(problem: cfbench.Problem) -> tuple[Floats, Floats]:
    """Compute each feature's training mean and standard deviation. The latter is 1 for a category or a constant."""
    train = np.ma.masked_invalid(problem.train)
    is_varying = (train.max(axis=0) > train.min(axis=0)).filled(False) & ~problem.space.is_categorical
    return train.mean(axis=0).filled(0.0), np.where(is_varying, train.std(axis=0).filled(1.0), 1.0)


def build_candidates(problem: cfbench.Problem, points: Floats, costs: Floats) -> cfbench.Candidates:
    """Mark as found the points of finite cost that flip the model itself."""
    found = np.isfinite(costs)
    found[found] = problem.flips(points[found], np.flatnonzero(found))
    return cfbench.Candidates(np.where(found[:, None], points, problem.rows), found)
