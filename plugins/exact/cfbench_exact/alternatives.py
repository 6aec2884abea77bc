"""Several counterfactuals for each row, from any solver that finds one.

Each further counterfactual is the nearest whose changed features include no earlier one's. Derived features are not
counted as changed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cfbench import Bools, Candidates, Floats

if TYPE_CHECKING:
    from cfbench import Problem

# An option that `_sort_by_distance` drops is replaced, within this many searches for each requested one.
MAX_SEARCHES_PER_OPTION = 2

type Solver = Callable[[Problem, Bools, Floats], Candidates]
"""Takes a problem, the sets of features that may not all change, of shape (row_count, set_count, feature_count), and a
known lower bound for each row. Returns one candidate for each row, with every field set."""


def find_alternatives(problem: Problem, solve: Solver) -> Candidates:
    """Find up to `problem.count` counterfactuals for each row.

    Parameters
    ----------
    problem : Problem
    solve : Solver

    Returns
    -------
    Candidates
        Nearest first. Each lower bound holds given the counterfactuals before it. The bound after a row's last
        counterfactual is infinite if no further one exists.
    """
    rows, space, count = problem.rows, problem.space, problem.count
    search_count = MAX_SEARCHES_PER_OPTION * count
    changed_sets = np.zeros((len(rows), search_count, len(space)), dtype=bool)
    first = solve(problem, changed_sets[:, :0], np.zeros(len(rows)))
    if count == 1:
        return first

    points = np.repeat(rows[:, None], search_count, axis=1)
    distance = np.full((len(rows), search_count), np.inf)
    lower_bound = np.full((len(rows), search_count), np.nan)
    pending = np.arange(len(rows))
    for rank in range(search_count):
        candidates = first
        if rank > 0:
            # Excluding one more set cannot bring the optimum nearer, so the last bound still holds.
            candidates = solve(problem.select(pending), changed_sets[pending, :rank], lower_bound[pending, rank - 1])
        lower_bound[pending, rank] = candidates.lower_bound
        pending, found_points = pending[candidates.found], candidates.points[candidates.found]
        if len(pending) == 0:
            break
        points[pending, rank] = found_points
        distance[pending, rank] = problem.distance(rows[pending], found_points)
        changed_sets[pending, rank] = space.changed(rows[pending], found_points) & ~space.is_derived
        if rank >= count - 1:
            _, found, _ = _sort_by_distance(
                points[pending], distance[pending], lower_bound[pending], changed_sets[pending]
            )
            if len(pending := pending[found.sum(axis=1) < count]) == 0:
                break

    points, found, lower_bound = _sort_by_distance(points, distance, lower_bound, changed_sets)
    listed = np.arange(len(rows))[:, None], np.argsort(~found, axis=1, kind="stable")[:, :count]
    return Candidates(points[listed], found[listed], first.infeasible, first.timed_out, lower_bound[listed])


def contains_excluded_set(is_changed: Bools, excluded_sets: Bools) -> Bools:
    """Return whether the features in `is_changed` include all of one set. `excluded_sets` has one more axis."""
    return np.asarray((is_changed[..., None, :] | ~excluded_sets).all(axis=-1).any(axis=-1))


def _sort_by_distance(
    points: Floats, distance: Floats, lower_bound: Floats, changed_sets: Bools
) -> tuple[Floats, Bools, Floats]:
    """Return the points, which are found, and their bounds, nearest first.

    A search can find a nearer point than an earlier one that it did not prove, or with which it ties up to rounding.
    That point's own bound then does not hold at its new rank, and its changed features can be a subset of the earlier
    point's, which is dropped.
    """
    row_indices, count = np.arange(len(points))[:, None], points.shape[1]
    order = np.argsort(distance, axis=1, kind="stable")
    points, changed_sets = points[row_indices, order], changed_sets[row_indices, order]
    found = distance[row_indices, order] < np.inf
    # The bound of search k holds once the points of all earlier searches are listed.
    first_unlisted = np.minimum.accumulate(order[:, ::-1], axis=1)[:, ::-1]
    lower_bound = lower_bound[row_indices, first_unlisted]
    for rank in range(1, count):
        found[:, rank] &= ~contains_excluded_set(changed_sets[:, rank], changed_sets[:, :rank])
    return points, found, lower_bound
