"""Find the training rows that a search moves towards, adjusted to the constraints of the row to explain."""

from collections.abc import Callable

import numpy as np

import cfbench
from cfbench import Bools, Floats, Ints

GROWTH_FACTOR = 2


def is_counterfactual(problem: cfbench.Problem, points: Floats, owners: Ints) -> Bools:
    """Whether each point meets its row's target and constraints. Projection alone may leave a rule violated."""
    return np.asarray(problem.flips(points, owners) & (problem.count_violations(points, owners) == 0))


def find_anchors(
    problem: cfbench.Problem,
    find_neighbours: Callable[[int, int], Ints],
    is_acceptable: Callable[[Floats, Ints], Bools],
    count: int,
    max_neighbours: int,
) -> tuple[Floats, Ints]:
    """Find, for each row, its first `count` neighbours that are acceptable once projected onto its constraints.

    Parameters
    ----------
    find_neighbours
        Maps (row index, neighbour count) to indices in `problem.train`, nearest first, padded with -1.
    is_acceptable
        Tests projected points, given the index of each one's row. It is called once a round, for all rows.
    max_neighbours
        The most neighbours to test for a row.

    Returns
    -------
    anchors : ndarray of shape (anchor_count, feature_count)
    owners : ndarray of shape (anchor_count,)
        Each anchor's row. A row's anchors are in order of rank.
    """
    anchors, anchor_owners = problem.rows[:0], np.empty(0, dtype=np.int64)
    pending = np.arange(len(problem.rows))
    start, stop = 0, min(count, max_neighbours)
    while len(pending) and start < stop:
        neighbours = np.array([find_neighbours(row_index, stop)[start:] for row_index in pending.tolist()])
        exists = neighbours >= 0
        owners = np.broadcast_to(pending[:, None], exists.shape)[exists]
        points = problem.project(problem.train[neighbours[exists]], owners)
        is_accepted = np.zeros_like(exists)
        is_accepted[exists] = is_acceptable(points, owners)
        previous_counts = np.bincount(anchor_owners, minlength=len(problem.rows))[pending]
        counts = previous_counts[:, None] + is_accepted.cumsum(axis=1)
        is_kept = (is_accepted & (counts <= count))[exists]
        anchors = np.concatenate([anchors, points[is_kept]])
        anchor_owners = np.concatenate([anchor_owners, owners[is_kept]])
        pending = pending[(counts[:, -1] < count) & exists[:, -1]]
        start, stop = stop, min(stop * GROWTH_FACTOR, max_neighbours)
    return anchors, anchor_owners
