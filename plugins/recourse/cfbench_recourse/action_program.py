"""Actionable Recourse's integer program: choose at most one action for each feature, at least cost."""

import time
import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from cfbench import Bools, Floats
from cfbench_recourse.actions import Actions

SOLVER_TIMEOUT_STATUS = 1
# The solver accepts a constraint that is violated by 1e-6. Requirements are raised by this share of the largest gain.
GAIN_MARGIN = 1e-5
# On programs this small, presolve and the primal heuristics take longer than the search that they save.
SOLVER_OPTIONS = {"mip_rel_gap": 0, "presolve": False, "mip_detect_symmetry": False} | {
    f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")
}


class Requirements(NamedTuple):
    """Linear conditions for one target class: the chosen actions' `gains` must sum to more than `deficits`."""

    gains: Floats
    """Shape (condition_count, action_count)."""
    deficits: Floats


def solve_program(
    actions: Actions,
    requirements: Requirements,
    *,
    minimizes_max: bool,
    min_cost_limit: float,
    max_changes: int | None,
    excluded: list[Bools],
    deadline: float,
) -> Bools | None:
    """Choose the cheapest set of actions that meets `requirements`.

    Parameters
    ----------
    minimizes_max
        Minimise the largest cost, and among equals the total. Otherwise only the total.
    min_cost_limit
        A known lower bound on the largest cost, used if `minimizes_max` is true.
    excluded
        Masks over the features. The set of changed features must differ from each.
    deadline
        A value of `time.monotonic`.

    Returns
    -------
    ndarray of shape (action_count,), or None
        The chosen actions; None if the program is infeasible.

    Raises
    ------
    TimeoutError
        If the deadline passes first.
    """
    # With several conditions, an action that lowers one score difference may still be needed for another.
    is_useful = (requirements.gains > 0).any(axis=0) & ~_find_dominated_actions(actions, requirements)

    def minimize_total(is_available: Bools) -> Bools | None:
        subset = Requirements(requirements.gains[:, is_available], requirements.deficits)
        chosen = _minimize_total_cost(actions.select(is_available), subset, max_changes, excluded, deadline)
        if chosen is None:
            return None
        return np.isin(np.arange(len(is_available)), np.flatnonzero(is_available)[chosen])

    if not minimizes_max:
        return minimize_total(is_useful)
    # Search for the lowest cost limit with a solution. It is at or near the lower bound, so the search is exponential.
    limits = np.unique(actions.costs[is_useful])
    low = max(_bound_cost_limit(actions, requirements, limits, max_changes), int(limits.searchsorted(min_cost_limit)))
    high = len(limits)
    incumbent, stride = None, 0
    while low < high:
        middle = min(low + stride, (low + high) // 2)
        chosen = minimize_total(is_useful & (actions.costs <= limits[middle]))
        if chosen is None:
            low, stride = middle + 1, 2 * stride + 1
        else:
            incumbent, high = chosen, int(np.searchsorted(limits, actions.costs[chosen].max()))
    return incumbent


def _find_dominated_actions(actions: Actions, requirements: Requirements) -> Bools:
    """Find the actions for which a cheaper one of the same feature has at least the same gain in every condition."""
    is_dominated = np.zeros(len(actions.costs), dtype=bool)
    for feature in np.unique(actions.features):
        indices = np.flatnonzero(actions.features == feature)
        costs, gains = actions.costs[indices], requirements.gains[:, indices]
        dominates = (costs[:, None] < costs) & (gains[:, :, None] >= gains[:, None, :]).all(axis=0)
        is_dominated[indices] = dominates.any(axis=0)
    return is_dominated


def _bound_cost_limit(actions: Actions, requirements: Requirements, limits: Floats, max_changes: int | None) -> int:
    """Return the index of the first cost limit at which the features' best gains meet each condition separately."""
    features, columns = np.unique(actions.features, return_inverse=True)
    is_met = np.ones(len(limits), dtype=bool)
    for gains, deficit in zip(*requirements, strict=True):
        best_gains = np.zeros((len(limits) + 1, len(features)))
        np.maximum.at(best_gains, (np.searchsorted(limits, actions.costs), columns), gains)
        best_gains = np.maximum.accumulate(best_gains[:-1], axis=0)
        is_met &= np.sort(best_gains, axis=1)[:, ::-1][:, :max_changes].sum(axis=1) > deficit
    return int(np.count_nonzero(~is_met))


def _has_sufficient_feature_set(actions: Actions, requirements: Requirements, excluded: list[Bools]) -> bool:
    """Whether the best gains of some set of features that is not excluded meet each condition separately.

    This is necessary for a solution, and the solver is slow to prove that it fails. A superset of a sufficient set is
    sufficient, so only all features, and the excluded sets less one feature, need a test.
    """
    if not excluded:
        return True
    best_gains = np.zeros((len(excluded[0]), len(requirements.deficits)))
    np.maximum.at(best_gains, actions.features, requirements.gains.T)
    is_available = np.isin(np.arange(len(best_gains)), actions.features)
    masks = np.array(excluded)
    feature_sets = np.vstack([is_available, *(mask & ~_build_single_masks(mask) for mask in masks)]) & is_available
    is_excluded = (feature_sets[:, None] == masks).all(axis=2).any(axis=1)
    return bool((~is_excluded & (feature_sets @ best_gains > requirements.deficits).all(axis=1)).any())


def _build_single_masks(mask: Bools) -> Bools:
    """Build one mask for each true entry of `mask`, in which only that entry is true."""
    return np.asarray(np.flatnonzero(mask)[:, None] == np.arange(len(mask)))


def _minimize_total_cost(
    actions: Actions, requirements: Requirements, max_changes: int | None, excluded: list[Bools], deadline: float
) -> Bools | None:
    if not len(actions.costs) or not _has_sufficient_feature_set(actions, requirements, excluded):
        return None
    units = np.abs(requirements.gains).max(axis=1).clip(min=np.finfo(np.float64).eps)
    blocks = [
        (requirements.gains / units[:, None], requirements.deficits / units + GAIN_MARGIN, np.inf),
        (np.unique(actions.features)[:, None] == actions.features, -np.inf, 1),
        (np.ones((1, len(actions.costs))), 1, np.inf if max_changes is None else max_changes),
        # The Hamming distance from an excluded set of features is at least 1.
        *((np.where(mask[None, actions.features], -1, 1), 1 - mask.sum(), np.inf) for mask in excluded),
    ]
    # SciPy converts each constraint to a sparse matrix, which takes longer than a small program's solution.
    constraints = LinearConstraint(
        np.vstack([matrix for matrix, _, _ in blocks]),
        np.concatenate([np.broadcast_to(lower, len(matrix)) for matrix, lower, _ in blocks]),
        np.concatenate([np.broadcast_to(upper, len(matrix)) for matrix, _, upper in blocks]),
    )
    options = SOLVER_OPTIONS | {"time_limit": max(deadline - time.monotonic(), 0.0)}
    with warnings.catch_warnings():
        # SciPy passes options that it does not know on to HiGHS, with a warning.
        warnings.filterwarnings("ignore", "Unrecognized options")
        result = milp(actions.costs, integrality=1, bounds=Bounds(0, 1), constraints=constraints, options=options)
    if result.status == SOLVER_TIMEOUT_STATUS:
        raise TimeoutError
    return np.asarray(result.x > 1 / 2) if result.success else None
