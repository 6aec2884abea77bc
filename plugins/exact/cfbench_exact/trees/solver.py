"""Turns a problem into candidates: one search, retries for the rows that it leaves without a valid point, and ties."""

from dataclasses import replace

import numpy as np

import cfbench
from cfbench import Bools, Floats, Geometry, Ints, Problem
from cfbench_exact.alternatives import contains_excluded_set
from cfbench_exact.limits import SearchLimits
from cfbench_exact.trees.driver import RowOptions, SearchResult, run_search
from cfbench_exact.trees.tolerances import compute_tie_cap, round_bound_down

PREDICTION_BATCH_SIZE = 256
# A search from a warm start gets this fraction of the limits, in addition to the first search's.
WARM_START_FRACTION = 0.5


def solve_problem(
    problem: Problem, excluded_sets: Bools, known_bounds: Floats, *, geometry: Geometry, limits: SearchLimits
) -> cfbench.Candidates:
    """Find the nearest counterfactual of each row, and a lower bound on its distance.

    Parameters
    ----------
    problem : Problem
        The rows and their model, which must have a node table.
    excluded_sets : ndarray of bool, shape (row_count, set_count, feature_count)
        A counterfactual may not change all features of one of its row's sets.
    known_bounds : ndarray of shape (row_count,)
        Lower bounds that are proved already; 0 where there is none.
    geometry : Geometry
        The form of `problem.distance`.
    limits : SearchLimits
        The search effort per row.

    Returns
    -------
    Candidates
        The lower bounds are those of the first search, which hold whatever the retries find.
    """
    options = RowOptions(excluded_sets)
    result = run_search(problem, geometry, limits, replace(options, known_bounds=known_bounds))
    points, found = _collect_valid_points(problem, geometry, limits, options, result)
    infeasible = result.lower_bound == np.inf

    # A row that has no valid point yet restarts from a training row.
    warm_starts = {
        row: point
        for row in np.flatnonzero(~found & ~infeasible).tolist()
        if (point := find_warm_start(problem, row, excluded_sets[row])) is not None
    }
    if warm_starts:
        rows = np.array(list(warm_starts))
        points[rows], found[rows] = list(warm_starts.values()), True
        restarted = problem.select(rows)
        restart_options = RowOptions(excluded_sets[rows], warm_starts=points[rows])
        retry = run_search(
            restarted, geometry, limits.scale_by(WARM_START_FRACTION), restart_options, exclude_near_ties=True
        )
        improved, is_valid = _check_incumbents(restarted, retry)
        points[rows[is_valid]] = improved[is_valid]

    if geometry.breaks_ties and len(rows := np.flatnonzero(found)):
        points[rows] = _break_ties(problem.select(rows), geometry, limits, options.select(rows), points[rows])
    lower_bound = round_bound_down(result.lower_bound) ** (2 if geometry.squared else 1)
    return cfbench.Candidates(points, found, infeasible, result.is_timed_out & ~found & ~infeasible, lower_bound)


def _check_incumbents(problem: Problem, result: SearchResult) -> tuple[Floats, Bools]:
    """Recompute the incumbents' derived features, and return them and which are valid.

    The native model is authoritative where rounding decides, and where the search relaxes or recomputes anything.
    """
    space = problem.space
    points = space.recompute_derived(problem.rows, result.incumbents)
    is_valid = result.incumbent_distance < np.inf
    is_coupled = bool(space.derived) or not space.rules.is_single_feature.all()
    rows = np.flatnonzero(is_valid & (result.is_near_tie | is_coupled))
    if is_coupled:
        is_valid[rows] = problem.count_violations(points[rows], rows) == 0
        rows = rows[is_valid[rows]]
    if len(rows):
        is_valid[rows] = problem.flips(points[rows], rows)
    return points, is_valid


def _collect_valid_points(
    problem: Problem, geometry: Geometry, limits: SearchLimits, options: RowOptions, result: SearchResult
) -> tuple[Floats, Bools]:
    """Return the incumbents and which are valid, after a stricter search for each that is not."""
    points, found = _check_incumbents(problem, result)
    is_rejected = ~found & (result.incumbent_distance < np.inf)
    if not is_rejected.any():
        return points, found

    def retry_rows(rows: Ints, retry_options: RowOptions) -> None:
        if len(rows):
            part = problem.select(rows)
            retry = run_search(part, geometry, limits, retry_options.select(rows), exclude_near_ties=True)
            points[rows], found[rows] = _check_incumbents(part, retry)

    retry_rows(np.flatnonzero(is_rejected & result.is_near_tie), options)
    # The search treats other formulas as free features. With their inputs held, it is exact on the rest.
    for fixes_all_formulas in (False, True):
        fixed_sets = _build_fixed_sets(problem, fixes_all_formulas)
        if fixed_sets.any():
            excluded_sets = np.concatenate([options.excluded_sets, fixed_sets], axis=1)
            retry_rows(np.flatnonzero(is_rejected & ~found), replace(options, excluded_sets=excluded_sets))
    return points, found


def _build_fixed_sets(problem: Problem, fixes_all_formulas: bool) -> Bools:
    """Build an excluded set of one feature for each general formula's feature and inputs, or for every formula's."""
    space = problem.space
    is_fixed = np.zeros(len(space), dtype=bool)
    for formula in reversed(space.derived):
        if fixes_all_formulas or formula.numerator is None or is_fixed[formula.feature]:
            is_fixed[[formula.feature, *formula.inputs]] = True
    fixed_sets = np.arange(len(space)) == np.flatnonzero(is_fixed)[:, None]
    return np.broadcast_to(fixed_sets, (len(problem.rows), *fixed_sets.shape))


def _break_ties(
    problem: Problem, geometry: Geometry, limits: SearchLimits, options: RowOptions, points: Floats
) -> Floats:
    """Replace each point by the nearest in Manhattan distance among the counterfactuals that are no farther."""
    rows, distance = problem.rows, problem.distance
    cost_cap = compute_tie_cap(distance(rows, points))
    options = replace(options, cost_cap=cost_cap)
    result = run_search(problem, geometry, limits, options)
    tied_points, is_valid = _collect_valid_points(problem, geometry, limits, options, result)
    tied_points = np.where(is_valid[:, None], tied_points, points)
    before, after = (distance.compute_tie_costs(rows, each).sum(axis=1) for each in (points, tied_points))
    return np.where(((distance(rows, tied_points) < cost_cap) & (after < before))[:, None], tied_points, points)


def find_warm_start(problem: Problem, row: int, excluded_sets: Bools) -> Floats | None:
    """Project the training rows that meet the row's target onto its constraints, and return the nearest valid one."""
    values = problem.rows[row : row + 1]
    points = problem.train[problem.get_train_flips(row)]
    # Undo the smallest change of each excluded set.
    for members in excluded_sets:
        sizes = np.where(members, problem.distance.feature_changes.compute_sizes(values, points), np.inf)
        points = np.where(np.arange(len(members)) == sizes.argmin(axis=1)[:, None], values, points)
    owner = np.array([row])
    points = problem.project(points[None], owner)[0]
    is_allowed = problem.count_violations(points[None], owner)[0] == 0
    points = points[is_allowed & ~contains_excluded_set(problem.space.changed(values, points), excluded_sets)]
    points = points[np.argsort(problem.distance(values, points), kind="stable")] if len(points) else points
    for start in range(0, len(points), PREDICTION_BATCH_SIZE):
        batch = points[start : start + PREDICTION_BATCH_SIZE]
        if (flips := problem.flips(batch, np.full(len(batch), row))).any():
            return np.asarray(batch[flips.argmax()])
    return None
