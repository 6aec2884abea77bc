"""Adjust candidates to what an explainer need not know: inferred steps, derived features and `Feature.min_move`."""

from collections.abc import Sequence

import numpy as np

from cfbench.core.problem import Problem
from cfbench.features.rounding import STEP_TOLERANCE
from cfbench.utils.arrays import Bools, Floats


def snap_to_steps(problem: Problem, points: Floats, is_claimed: Bools) -> Floats:
    """Round each row's candidate to the step grids, and recompute its derived features.

    A value off an inferred grid goes away from the row if that gives a counterfactual, and else to the nearest grid
    value or towards the row. A value off a declared grid changes only if float rounding explains the difference.

    Parameters
    ----------
    problem : Problem
    points : ndarray of shape (row_count, feature_count)
    is_claimed : ndarray of bool, of shape (row_count,)
        Which points are candidates.

    Returns
    -------
    ndarray of shape (row_count, feature_count)
    """
    space, rows = problem.space, problem.rows
    points = space.as_stored(rows, points)
    if not space.steps.any():
        return space.recompute_derived(rows, points)
    is_stepped = (space.steps > 0) & space.changed(rows, points) & np.isfinite(points) & is_claimed[:, None]
    nearest = space.round_to_nearest(rows, np.where(is_stepped, points, np.nan))
    tolerance = STEP_TOLERANCE * space.steps
    with np.errstate(invalid="ignore"):
        is_on_grid = (np.abs(nearest - points) <= tolerance) & ((nearest != rows) | space.is_step_declared)
    snapped = np.where(is_stepped & is_on_grid, nearest, points)
    low, high = space.limits(rows)
    # A value just off an inferred grid may lie past a threshold that is the grid value, as XGBoost's thresholds are.
    is_off_grid = is_stepped & ~space.is_step_declared & ((nearest != points) | ~is_on_grid)
    is_off_grid &= (low <= snapped) & (snapped <= high)
    if not is_off_grid.any():
        return space.recompute_derived(rows, snapped)

    is_increase = points > rows
    above = space.round_up(np.where(is_increase, np.maximum(points, rows + tolerance), points))
    below = space.round_down(np.where(is_increase, points, np.minimum(points, rows - tolerance)))
    away = np.where(is_increase, above, below)
    towards = np.where(is_increase, np.maximum(below, rows), np.minimum(above, rows))
    choices = (np.where(is_on_grid, nearest, away), away, nearest, space.round_to_nearest(rows, towards))
    trials = [np.where(is_off_grid, choice, snapped) for choice in choices]
    return _select_first_valid(problem, trials, trials[0], is_off_grid.any(axis=1))


def remove_negligible_moves(problem: Problem, points: Floats, is_found: Bools) -> Floats:
    """Undo each counterfactual's moves below `Feature.min_move`, or else extend them, if it stays a counterfactual.

    Such a move is an artefact of a threshold next to the row's value, such as LightGBM's 1e-35 next to zero.

    Parameters
    ----------
    problem : Problem
    points : ndarray of shape (row_count, feature_count)
    is_found : ndarray of bool, of shape (row_count,)
        Which points are counterfactuals.

    Returns
    -------
    ndarray of shape (row_count, feature_count)
        `points` itself if there is no such move.
    """
    space, rows = problem.space, problem.rows
    is_negligible = is_found[:, None] & (points != rows) & (np.abs(points - rows) < space.min_moves)
    if not is_negligible.any():
        return points
    from cfbench.features.steps import round_array_up_to_steps

    # The extended value ends at the decimal place of `min_move`, so that it prints exactly.
    sign = np.where(points > rows, 1.0, -1.0)
    units = np.where(is_negligible, 10 ** np.floor(np.log10(np.where(is_negligible, space.min_moves, 1.0))), 0.0)
    extended = sign * round_array_up_to_steps(sign * rows + space.min_moves, np.zeros(1), units, space.is_single) + 0.0
    extended = np.clip(extended, *problem.compute_limits())
    trials = [np.where(is_negligible, trial, points) for trial in (rows, extended)]
    return _select_first_valid(problem, trials, points, is_negligible.any(axis=1))


def _select_first_valid(problem: Problem, trials: Sequence[Floats], default: Floats, is_pending: Bools) -> Floats:
    """Select each pending row's first trial that is a counterfactual. The other rows get `default`."""
    space, rows = problem.space, problem.rows
    selected, pending = space.recompute_derived(rows, default).copy(), np.flatnonzero(is_pending)
    for trial in trials:
        points = space.recompute_derived(rows[pending], trial[pending])
        is_valid = problem.count_violations(points, pending) == 0
        outputs = problem.compute_outputs(points[is_valid], is_native=True)
        is_valid[is_valid.copy()] = problem.target.contains_outputs(outputs, pending[is_valid])
        selected[pending[is_valid]] = points[is_valid]
        pending = pending[~is_valid]
    return selected
