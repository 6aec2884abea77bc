"""DACE's mixed-integer program for one row and one target class (Kanamori et al., IJCAI 2020).

Binary variables select one action per feature, and everything else is linear in them:

- a unit of flow enters each tree and may take a branch only if the selected action does, so it ends in the leaf of
  the new point; the leaves' scores must predict the target class;
- s_j >= |(U a)_j|, and the sum of s is the first term of the objective;
- the squared distance r_m to each prototype is a sum over features. A binary variable marks the nearest prototype, and
  big-M constraints enforce that and q >= r_m / kdist_m. Each M is the maximum of its constraint's left-hand side.
"""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Bools, Floats, Ints
from cfbench_dace.actions import Actions
from cfbench_dace.conditions import ActionConditions, ScoreConditions
from cfbench_dace.objective import Objective
from cfbench_dace.program import Program
from cfbench_dace.pruning import ReachableNodes


class Selection(NamedTuple):
    """The variables that describe the selected actions."""

    selected: Ints
    """By action: 1 if it is selected."""
    prefix_sums: Ints
    """By action: 1 if it or an earlier action of its feature is selected. They keep a split's constraints sparse."""
    delta: Ints
    """By scaled column: the change a. It keeps the constraints of the objective sparse."""


def add_selection(program: Program, actions: Actions, conditions: ActionConditions) -> Selection:
    """Add the variables that select one action per feature, subject to `conditions`."""
    selected = program.add_variables(len(actions.value), is_integer=True)
    is_first, is_last = np.diff(actions.feature, prepend=-1) != 0, np.diff(actions.feature, append=-1) != 0
    prefix_sums = program.add_variables(len(selected), low=is_last, is_integer=True)
    previous_term = (np.roll(prefix_sums, 1)[:, None], ~is_first[:, None])
    program.add_constraints(0, 0, (prefix_sums[:, None], -1), (selected[:, None], 1), previous_term)
    program.add_constraints(-np.inf, conditions.limits, (selected, conditions.usage.T))
    delta = program.add_variables(actions.deltas.shape[1], -np.inf, np.inf)
    program.add_constraints(0, 0, (delta[:, None], -1), (selected, actions.deltas.T))
    return Selection(selected, prefix_sums, delta)


def add_trees(
    program: Program, problem: cfbench.Problem, actions: Actions, selection: Selection, reachable: ReachableNodes
) -> Ints:
    """Add and return the flow variable of each reachable node, for a problem with one row."""
    table = problem.table
    flow = program.add_variables(len(reachable.node), low=reachable.parent < 0)
    children = np.flatnonzero(reachable.parent >= 0)
    splits = reachable.node[reachable.parent[children]]
    is_left = table.left[splits] == reachable.node[children]

    # A child that is not reachable has the coefficient 0.
    child_indices = np.full((len(flow), 2), -1)
    child_indices[reachable.parent[children], is_left.astype(np.int64)] = children
    is_split = table.left[reachable.node] >= 0
    child_term = (flow[child_indices[is_split]], child_indices[is_split] >= 0)
    program.add_constraints(0, 0, (flow[is_split, None], -1), child_term)

    def add_branches(mask: Bools, variables: Ints, goes_left: Bools) -> None:
        """Limit the flow of `children[mask]` by whether the selected action goes left, `goes_left . variables`."""
        signs = np.where(is_left[mask], -1.0, 1.0)[:, None]
        program.add_constraints(
            -np.inf, ~is_left[mask], (flow[children[mask], None], 1), (variables, signs * goes_left)
        )

    features = table.feature[splits]
    is_present = ~np.isnan(problem.rows[0])[features]
    is_numeric = is_present & (table.category_set[splits] < 0)
    last_left = actions.find_last_left(problem.grid, splits[is_numeric])[:, None]
    add_branches(is_numeric, selection.prefix_sums[last_left], last_left >= actions.offsets[features[is_numeric], None])
    for feature in np.unique(features[is_present & ~is_numeric]):
        action_mask, mask = actions.feature == feature, features == feature
        codes = np.minimum(actions.value[action_mask].astype(int), table.left_categories.shape[1] - 1)
        categories = table.left_categories[table.category_set[splits[mask]]]
        add_branches(mask, selection.selected[action_mask], categories[:, codes])
    return flow


def add_score_conditions(
    program: Program, table: cfbench.NodeTable, conditions: ScoreConditions, reachable: ReachableNodes, flow: Ints
) -> None:
    """Require the scores of the leaves that the flow reaches to satisfy `conditions`."""
    weighted_scores = conditions.weights @ table.scores[reachable.node].T
    program.add_constraints(conditions.limits - conditions.weights @ table.base, np.inf, (flow, weighted_scores))


def add_distance(program: Program, whitening: Floats, selection: Selection) -> None:
    """Add the objective term |U a|_1."""
    magnitudes = program.add_variables(len(whitening), high=np.inf, cost=1.0)[:, None]
    for sign in (1, -1):
        program.add_constraints(0, np.inf, (magnitudes, 1), (selection.delta, sign * whitening))


def add_outlier_factor(program: Program, objective: Objective, actions: Actions, selection: Selection) -> None:
    """Add the objective term alpha * q."""
    intercepts, slopes = objective.compute_distance_terms(actions.deltas)

    def sum_extrema(ufunc: np.ufunc, values: Floats) -> Floats:
        return np.asarray(ufunc.reduceat(values, actions.offsets[:-1]).sum(axis=0))

    # The maximum of r_m - r_n. A prototype that another always dominates needs no variable.
    max_excess = np.array([sum_extrema(np.maximum, column[:, None] - slopes) for column in slopes.T])
    max_excess += intercepts[:, None] - intercepts
    can_be_nearest = (max_excess >= 0).all(axis=0)
    intercepts, slopes = intercepts[can_be_nearest], slopes[:, can_be_nearest]
    max_excess = max_excess[can_be_nearest][:, can_be_nearest]
    k_distances = objective.k_distances[can_be_nearest]
    min_distances = intercepts + sum_extrema(np.minimum, slopes)
    max_distances = intercepts + sum_extrema(np.maximum, slopes)

    # r_m = intercept_m + 2 offset_m . a + |a|^2
    square = program.add_variables(1, high=np.inf)
    program.add_constraints(0, 0, (square, -1), (selection.selected, (actions.deltas**2).sum(axis=1)))
    distances = program.add_variables(len(intercepts), -np.inf, np.inf)[:, None]
    delta_term = (selection.delta, -2 * objective.offsets[can_be_nearest])
    program.add_constraints(intercepts, intercepts, (distances, 1), delta_term, (square, -np.ones(distances.shape)))

    nearest = program.add_variables(len(intercepts), is_integer=True)
    program.add_constraints(1, 1, (nearest, 1))
    first, second = np.nonzero(max_excess > 0)
    big_m = max_excess[first, second]
    indicator_term = (nearest[first, None], big_m[:, None])
    program.add_constraints(-np.inf, big_m, (distances[first], 1), (distances[second], -1), indicator_term)

    factor = program.add_variables(1, 1.0, np.inf, cost=objective.alpha)
    program.add_constraints(0, np.inf, (factor, 1), (nearest, -np.maximum(min_distances / k_distances, 1)))
    big_m = np.maximum(max_distances - k_distances, 0)
    indicator_term = (nearest[:, None], big_m[:, None])
    program.add_constraints(-np.inf, big_m, (distances, 1), (factor, -k_distances[:, None]), indicator_term)
