"""Lower bounds on |U a|_1, which remove the actions and nodes that cannot beat the incumbent.

With V the inverse of U, Hoelder's inequality gives for any vector y

    y . a = (V' y) . (U a) <= |V' y|_inf * |U a|_1.

So if an action, or the path to a node, implies y . a >= c, then |U a|_1 >= c / |V' y|_inf, whatever the other features
do. For an action, y is its own change. A path requires a least change d_j of some columns; y is d_j in one of them, or
d_j / |V_j|_inf^2 in all of them.
"""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Floats, Ints
from cfbench_dace.actions import Actions


class ReachableNodes(NamedTuple):
    """The nodes that remain, with each parent before its children."""

    node: Ints
    """The index in the node table."""
    parent: Ints
    """The parent's index in these arrays; -1 at a root."""


def prune_actions(actions: Actions, inverse_whitening: Floats, budget: float) -> Actions:
    """Return the actions whose bound is at most `budget`."""
    return actions.select(_compute_dual_bounds(actions.deltas, actions.deltas, inverse_whitening) <= budget)


def find_reachable_nodes(
    problem: cfbench.Problem, actions: Actions, inverse_whitening: Floats, budget: float
) -> ReachableNodes:
    """Find the nodes that `actions` can reach with a bound of at most `budget`, for a problem with one row."""
    table, space = problem.table, problem.space
    feature_inverse = inverse_whitening[np.minimum(space.offsets[:-1], len(inverse_whitening) - 1)]
    feature_reach = np.abs(feature_inverse).max(axis=1)
    changes = np.where(space.is_categorical[actions.feature], 0.0, actions.deltas.sum(axis=1))
    is_missing = np.isnan(problem.rows[0])

    # The nodes of one depth, with the range [first, last] of each feature's actions that reach them.
    nodes, parents = table.roots, np.full(len(table.roots), -1)
    first, last = np.tile(actions.offsets[:-1], (len(nodes), 1)), np.tile(actions.offsets[1:] - 1, (len(nodes), 1))
    levels: list[ReachableNodes] = []
    while len(nodes):
        indices = sum(len(level.node) for level in levels) + np.arange(len(nodes))
        levels.append(ReachableNodes(nodes, parents))
        split_positions = np.tile(np.flatnonzero(table.left[nodes] >= 0), 2)
        splits, parents = nodes[split_positions], indices[split_positions]
        first, last = first[split_positions], last[split_positions]
        is_left = np.arange(len(splits)) < len(splits) // 2
        nodes, features = np.where(is_left, table.left[splits], table.right[splits]), table.feature[splits]

        entries = np.arange(len(splits)), features
        is_numeric = (table.category_set[splits] < 0) & ~is_missing[features]
        last_left = actions.find_last_left(problem.grid, splits)
        last[entries] = np.where(is_numeric & is_left, np.minimum(last[entries], last_left), last[entries])
        first[entries] = np.where(is_numeric & ~is_left, np.maximum(first[entries], last_left + 1), first[entries])
        is_kept = np.where(is_missing[features], table.missing_left[splits] == is_left, first[entries] <= last[entries])

        least_changes = np.clip(0.0, changes[first[is_kept]], changes[last[is_kept]])
        single_bounds = np.abs(least_changes / feature_reach).max(axis=1)
        joint_bounds = _compute_dual_bounds(least_changes / feature_reach**2, least_changes, feature_inverse)
        is_kept[is_kept] = np.maximum(single_bounds, joint_bounds) <= budget
        nodes, parents, first, last = nodes[is_kept], parents[is_kept], first[is_kept], last[is_kept]
    return ReachableNodes(*map(np.concatenate, zip(*levels, strict=True)))


def _compute_dual_bounds(duals: Floats, changes: Floats, inverse_whitening: Floats) -> Floats:
    """Compute (y . d) / |V' y|_inf for each row y of `duals` and d of `changes`; 0 where y is 0."""
    norms = np.abs(duals @ inverse_whitening).max(axis=1)
    return np.asarray((duals * changes).sum(axis=1) / np.where(norms > 0, norms, 1.0))
