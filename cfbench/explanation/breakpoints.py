"""The values at which to test a move along one feature, so that no interval with another outcome is skipped.

Trees and binned inputs are constant between their thresholds, so both ends of each interval are tested. A move along
an input of a derived feature also crosses that feature's thresholds. A network or an unknown model can change its
outcome anywhere, so it is sampled: evenly, and at training values, where a skewed feature has its detail.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cfbench.core.problem import Problem
from cfbench.errors import Unsupported
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Floats, Ints

if TYPE_CHECKING:
    from cfbench.trees.grid import Grid

EVEN_SAMPLE_COUNT = 64
TRAINING_SAMPLE_COUNT = 128
# The crossing of a derived feature's threshold is located by this many iterations of regula falsi.
INTERPOLATION_COUNT = 4


class BreakpointFinder:
    """Lists the breakpoints of moves from `points`, which has one point for each of `problem.rows`."""

    def __init__(self, problem: Problem, points: Floats) -> None:
        self._problem, self._points = problem, points

    def list_breakpoints(self, owners: Ints, features: Ints, limits: Floats) -> Floats:
        """List the breakpoints of each move from `points[owner, feature]` to its limit.

        The result has one row for each move, which is ordered outward and padded with the limit.
        """
        starts = self._points[owners, features]
        distinct_features, feature_indices = np.unique(features, return_inverse=True)
        values = _stack_padded([self._list_feature_values(feature) for feature in distinct_features.tolist()])
        blocks = [values[feature_indices], limits[:, None]]
        if self._tree_ends is None:
            blocks.append(np.linspace(starts, limits, EVEN_SAMPLE_COUNT + 1, axis=1))
        if self._problem.space.derived:
            moves = zip(owners.tolist(), features.tolist(), limits.tolist(), strict=True)
            blocks.append(_stack_padded([self._list_derived_crossings(*move) for move in moves]))

        signs = np.where(limits < starts, -1.0, 1.0)[:, None]
        signed_values, signed_limits = signs * np.hstack(blocks), signs * limits[:, None]
        is_between = (signs * starts[:, None] < signed_values) & (signed_values < signed_limits)
        signed_values = np.sort(np.where(is_between, signed_values, signed_limits), axis=1)
        return np.asarray(signs * signed_values[:, : is_between.sum(axis=1).max() + 1])

    @cached_property
    def _tree_ends(self) -> list[Floats] | None:
        """For each feature, the allowed values on both sides of its thresholds; None if the model has no trees."""
        try:
            grid = _get_tree_grid(self._problem)
        except Unsupported:
            return None
        return np.split(np.column_stack([grid.low, grid.high]), grid.offsets[1:-1])

    def _get_interval_ends(self, feature: int) -> Floats:
        """Get the allowed values on both sides of each threshold of the model's trees or bins."""
        if self._tree_ends is not None:
            return np.unique(self._tree_ends[feature])
        thresholds = self._bin_thresholds[feature]
        space, features = self._problem.space, np.full(len(thresholds), feature)
        above = np.nextafter(thresholds, np.inf)
        return np.union1d(space.round_down(thresholds, features), space.round_up(above, features))

    @cached_property
    def _bin_thresholds(self) -> tuple[Floats, ...]:
        try:
            return self._problem.network.encoding.thresholds
        except Unsupported:
            return (np.empty(0),) * len(self._problem.space)

    def _list_feature_values(self, feature: int) -> Floats:
        ends = self._get_interval_ends(feature)
        return ends if self._tree_ends is not None else np.union1d(ends, self._sample_training_values(feature))

    def _sample_training_values(self, feature: int) -> Floats:
        train = self._problem.train
        return train[:: max(1, math.ceil(len(train) / TRAINING_SAMPLE_COUNT)), feature]

    def _list_derived_crossings(self, owner: int, feature: int, limit: float) -> Floats:
        """List the values at which a move takes a derived feature across a threshold, and a value between each two."""
        space, point = self._problem.space, self._points[owner]
        if not any(feature in formula.inputs for formula in space.derived):
            return np.empty(0)
        low, high = sorted((point[feature], limit))
        samples = np.append(np.linspace(low, high, EVEN_SAMPLE_COUNT + 1), self._sample_training_values(feature))
        samples = np.unique(samples[(low <= samples) & (samples <= high)])
        for _ in range(INTERPOLATION_COUNT):
            moved = np.tile(point, (len(samples), 1))
            moved[:, feature] = samples
            moved = space.recompute_derived(np.broadcast_to(self._problem.rows[owner], moved.shape), moved)
            crossings = np.concatenate(
                [
                    _interpolate_crossings(samples, moved[:, formula.feature], self._get_interval_ends(formula.feature))
                    for formula in space.derived
                ]
            )
            samples = np.union1d(samples, crossings)
        edges = np.union1d(crossings, np.clip(self._get_interval_ends(feature), low, high))
        return np.append(edges, (edges[:-1] + edges[1:]) / 2)


def _get_tree_grid(problem: Problem) -> Grid:
    """Get the grid of the model's node table or tree mixture. Raises `Unsupported` if it has neither."""
    if problem.get_built_table() is not None or (mixture := problem.tree_mixture) is None:
        return problem.grid
    from cfbench.trees.grid import build_grid

    return build_grid(NodeTable.concatenate_tables(list(mixture.members)), problem.space)


def _interpolate_crossings(samples: Floats, outputs: Floats, thresholds: Floats) -> Floats:
    """Return the values at which the polyline through (`samples`, `outputs`) crosses one of `thresholds`."""
    is_above = outputs[:, None] > thresholds
    is_finite = np.isfinite(outputs)
    segments, crossed = np.nonzero((is_above[:-1] != is_above[1:]) & (is_finite[:-1] & is_finite[1:])[:, None])
    fractions = (thresholds[crossed] - outputs[segments]) / (outputs[segments + 1] - outputs[segments])
    return np.asarray(samples[segments] + fractions * (samples[segments + 1] - samples[segments]))


def _stack_padded(arrays: list[Floats]) -> Floats:
    """Stack arrays of different lengths as rows, padded with NaN."""
    stacked = np.full((len(arrays), max(map(len, arrays))), np.nan)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked
