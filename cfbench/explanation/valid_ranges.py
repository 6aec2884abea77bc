"""Find how far each changed value can move, with the other changes held, and still give a counterfactual.

Each end of a range is one scan. A scan probes breakpoints outward from the counterfactual's value until one fails,
and then subdivides the gap between the last valid probe and that one. Both ends of every range have been tested, or
lie between tested values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cfbench.core.problem import Problem
from cfbench.explanation.breakpoints import BreakpointFinder
from cfbench.utils.arrays import Bools, Floats, Ints

type TargetTest = Callable[[Floats, Ints], Bools]
"""Takes points and the index of each one's row in a problem, and returns whether each meets that row's target."""

SUBDIVISION_COUNT = 32
MAX_SUBDIVISION_ROUNDS = 5
# Subdivision stops at a gap of this share of the feature's scale.
RELATIVE_RESOLUTION = 1e-6
# The size of one array of probes. Few scans get many breakpoints in each round, and many scans are split up.
MAX_PROBE_VALUES = 2_000_000
MIN_BREAKPOINTS_PER_ROUND = 8


class _Scans(NamedTuple):
    """The state of the scans, with one entry for each. `last_valid` and `first_invalid` are updated in place."""

    owners: Ints
    features: Ints
    signs: Floats
    """1 for the upper end of a range, and -1 for the lower."""
    limits: Floats
    last_valid: Floats
    first_invalid: Floats
    """NaN until a probe fails."""


def compute_valid_ranges(problem: Problem, points: Floats, meets_target: TargetTest) -> Floats:
    """Compute the range of each changed numeric feature of `points`, one counterfactual for each of `problem.rows`.

    The result has the shape (row_count, feature_count, 2), with NaN for derived features and all others.
    """
    space = problem.space
    ranges = np.full((*points.shape, 2), np.nan)
    changes = np.argwhere(space.changed(problem.rows, points) & ~space.is_categorical & ~space.is_derived)
    limits = np.stack(problem.compute_limits(), axis=-1)
    finder = BreakpointFinder(problem, points)
    chunk_size = max(1, MAX_PROBE_VALUES // (2 * SUBDIVISION_COUNT * len(space)))
    for start in range(0, len(changes), chunk_size):
        owners, features = changes[start : start + chunk_size].T
        scans = _Scans(
            owners=owners.repeat(2),
            features=features.repeat(2),
            signs=np.tile([-1.0, 1.0], len(owners)),
            limits=limits[owners, features].ravel(),
            last_valid=points[owners, features].repeat(2),
            first_invalid=np.full(2 * len(owners), np.nan),
        )
        breakpoints = finder.list_breakpoints(scans.owners, scans.features, scans.limits)
        _RangeSearch(problem, points, meets_target, scans).run_scans(breakpoints)
        ranges[owners, features] = scans.last_valid.reshape(-1, 2)
    # An end next to the row's value is an artefact of a threshold, as a negligible move is.
    rows, moves = problem.rows[..., None], points - problem.rows
    nearest_ends = problem.rows + np.sign(moves) * np.minimum(np.abs(moves), space.min_moves)
    return np.where(np.abs(ranges - rows) < space.min_moves[:, None], nearest_ends[..., None], ranges)


class _RangeSearch:
    def __init__(self, problem: Problem, points: Floats, meets_target: TargetTest, scans: _Scans) -> None:
        self._problem, self._points, self._meets_target, self._scans = problem, points, meets_target, scans

    def run_scans(self, breakpoints: Floats) -> None:
        """Advance every scan to its limit or its first invalid breakpoint, and then narrow the gap to that."""
        scans, space = self._scans, self._problem.space
        active, start = np.arange(len(scans.owners)), 0
        while len(active) and start < breakpoints.shape[1]:
            stop = start + max(MIN_BREAKPOINTS_PER_ROUND, MAX_PROBE_VALUES // (len(active) * len(space)))
            self._probe_values(active, breakpoints[active, start:stop])
            has_reached_limit = breakpoints[active, min(stop, breakpoints.shape[1]) - 1] == scans.limits[active]
            active, start = active[np.isnan(scans.first_invalid[active]) & ~has_reached_limit], stop

        resolution = np.where(space.is_whole, 1.0, RELATIVE_RESOLUTION * space.scale)
        resolution = np.maximum(space.steps, resolution)[scans.features]
        shares = np.arange(1, SUBDIVISION_COUNT) / SUBDIVISION_COUNT
        for _ in range(MAX_SUBDIVISION_ROUNDS):
            gaps = scans.first_invalid - scans.last_valid
            if len(active := np.flatnonzero(np.abs(gaps) > resolution)) == 0:
                break
            self._probe_values(active, scans.last_valid[active, None] + gaps[active, None] * shares)

    def _probe_values(self, active: Ints, values: Floats) -> None:
        """Test `values`, which have one row for each active scan and are ordered outward, and update those scans."""
        scans, problem = self._scans, self._problem
        is_new = np.diff(values, axis=1, prepend=np.nan) != 0
        scan_indices = np.nonzero(is_new)[0]
        owners, features = scans.owners[active][scan_indices], scans.features[active][scan_indices]
        probes, probe_indices = self._points[owners], np.arange(len(owners))
        probes[probe_indices, features] = values[is_new]
        space, rows = problem.space, problem.rows[owners]
        if space.is_step_declared.any():
            # Rounding outward reaches the first allowed value of each interval.
            is_upward = scans.signs[active][scan_indices, None] > 0
            outward = np.where(is_upward, space.round_up(probes, rows=rows), space.round_down(probes, rows=rows))
            probes = np.where(space.is_step_declared & space.changed(rows, probes), outward, probes)
        probes = space.project(rows, probes)
        is_valid = problem.count_violations(probes, owners) == 0
        is_valid[is_valid.copy()] = self._meets_target(probes[is_valid], owners[is_valid])

        # A repeated value takes the result of the probe before it.
        probe_of_value = np.cumsum(is_new).reshape(is_new.shape) - 1
        tested = probes[probe_indices, features][probe_of_value]
        valid_counts = np.logical_and.accumulate(is_valid[probe_of_value], axis=1).sum(axis=1)
        padded = np.column_stack([scans.last_valid[active], tested, scans.first_invalid[active]])
        scans.last_valid[active] = padded[np.arange(len(active)), valid_counts]
        scans.first_invalid[active] = padded[np.arange(len(active)), valid_counts + 1]
