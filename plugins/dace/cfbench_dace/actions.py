"""DACE's action set: each feature keeps its value, or takes the nearest value in another interval of the grid."""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Bools, Floats, Ints


class Actions(NamedTuple):
    """The actions of all features, sorted by feature and then by value. A *selection* is one action per feature."""

    offsets: Ints
    """Feature f has the actions in range(offsets[f], offsets[f + 1])."""
    feature: Ints
    value: Floats
    interval: Ints
    """The index in the problem's grid; a missing value gets its feature's first interval."""
    deltas: Floats
    """The change in scaled columns, of shape (action_count, column_count)."""

    @property
    def has_selection(self) -> bool:
        """Whether every feature has an action."""
        return bool(np.diff(self.offsets).all())

    def select(self, mask: Bools) -> Actions:
        """Return the actions in `mask`."""
        offsets = np.searchsorted(np.flatnonzero(mask), self.offsets)
        return Actions(offsets, self.feature[mask], self.value[mask], self.interval[mask], self.deltas[mask])

    def find_last_left(self, grid: cfbench.Grid, splits: Ints) -> Ints:
        """Find the last action that goes left at each numeric split; one of an earlier feature if none does."""
        return np.searchsorted(self.interval, grid.last_left_cell[splits], side="right") - 1


def build_actions(problem: cfbench.Problem) -> Actions:
    """List the actions that the constraints on single features allow, for a problem with one row."""
    space, grid, row = problem.space, problem.grid, problem.rows[0]
    low, high = (np.array(limits[0]) for limits in problem.compute_limits())
    origin = np.where(problem.must_change[0], np.clip(row, low, high), row)
    features = np.repeat(np.arange(len(space)), np.diff(grid.offsets))
    values = np.empty(len(features))
    _compute_landings(grid, origin, low, high, values)
    stepped = np.where(
        values > row[features], space.round_up(values, features, rows=row), space.round_down(values, features, rows=row)
    )
    values = np.where(space.is_step_declared[features] & (values != row[features]), stepped, values)
    is_feasible = (grid.above < values) & (values <= grid.up_to)
    for feature in np.flatnonzero(space.is_categorical).tolist():
        indices = np.flatnonzero(is_feasible & (features == feature))
        is_feasible[indices] = space.get_allowed_categories(row, feature)[values[indices].astype(np.int64)]
    is_feasible[grid.offsets[:-1][np.isnan(row)]] = True
    intervals = np.flatnonzero(is_feasible)
    points = np.tile(row, (len(intervals), 1))
    points[np.arange(len(intervals)), features[intervals]] = values[intervals]
    deltas = space.scaled(points) - space.scaled(row[None])
    return Actions(np.searchsorted(intervals, grid.offsets), features[intervals], values[intervals], intervals, deltas)


def snap_to_actions(grid: cfbench.Grid, actions: Actions, points: Floats) -> Ints:
    """Return a selection for each point: the action in each value's interval, else the next one, else the last."""
    selections = np.empty(points.shape, dtype=np.int64)
    for feature in range(points.shape[1]):
        first, last = actions.offsets[feature], actions.offsets[feature + 1] - 1
        selections[:, feature] = first + np.searchsorted(grid.up_to[actions.interval[first:last]], points[:, feature])
    return selections


@cfbench.kernel(_nrt=False)
def _compute_landings(grid: cfbench.Grid, origin: Floats, low: Floats, high: Floats, values: Floats) -> None:
    for feature in range(len(origin)):
        for interval in range(grid.offsets[feature], grid.offsets[feature + 1]):
            values[interval] = cfbench.landing(grid, interval, origin[feature], low[feature], high[feature])
