"""Solve most rows of a linear model at once, through a relaxation with a single inequality.

For each target class, the relaxation keeps only the inequality that the row violates most, and drops the constraints
across features. Its optimum is a lower bound, so a solution that turns out to be a counterfactual is the nearest one.

A solution that exceeds `max_changes`, or changes all of an excluded set, has a *conflict*: features of which one must
stay unchanged. Each gives a child node in which it is fixed. The nodes of all rows are searched breadth first.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, Network, Problem
from cfbench_exact.linear.conditions import (
    build_conjunctions,
    check_targets,
    compute_least_margin,
    compute_probability_margin,
)
from cfbench_exact.linear.costs import Costs
from cfbench_exact.linear.domain import Domain
from cfbench_exact.linear.knapsack import GAIN_TOLERANCE, Knapsack, solve_knapsacks
from cfbench_exact.linear.moves import MoveTable, build_move_table, count_moves

# A relaxed value counts as allowed if `Domain.snap` moves it by less than this fraction of the feature's scale.
SNAP_TOLERANCE = 1e-6
# Relaxations are solved in chunks of about this many effects.
MAX_EFFECT_COUNT = 2**21
# A row that needs a deeper or wider search is left to the row solvers, whose bounds are tighter.
MAX_DEPTH = 8
MAX_NODES_PER_DEPTH = 32


class BatchResult(NamedTuple):
    """Each row's point, a lower bound on its distance, and whether the point is a counterfactual at that distance."""

    points: Floats
    lower_bound: Floats
    is_solved: Bools


def solve_batch(
    problem: Problem, domain: Domain, excluded_sets: Bools, *, network: Network, costs: Costs, max_nodes: int
) -> BatchResult:
    """Solve the rows of `problem` within `domain`. The bound is infinite where no counterfactual exists.

    The network must have one layer, and no monotone inputs. `max_nodes` limits each knapsack problem.
    """
    row_count = len(problem.rows)
    chunk_size = max(1, MAX_EFFECT_COUNT // (int(count_moves(network.encoding).sum()) * len(network.biases[-1])))
    points, is_allowed = problem.rows.copy(), np.zeros(row_count, np.bool_)
    leaf_cost, open_cost = np.full((2, row_count), np.inf)
    owners, is_fixed = np.arange(row_count), np.zeros(problem.rows.shape, np.bool_)

    def solve_nodes(nodes: slice) -> tuple[Floats, Floats, Bools]:
        rows = owners[nodes]
        return _solve_relaxations(problem.select(rows), domain.select(rows), is_fixed[nodes], network, costs, max_nodes)

    for depth in range(MAX_DEPTH + 1):
        chunks = problem.select(owners).in_threads(solve_nodes, chunk_size)
        node_points, cost, is_node_allowed = map(np.concatenate, zip(*chunks, strict=True))
        open_cost[owners[np.isnan(cost)]] = 0.0
        is_changed = problem.space.changed(problem.rows[owners], node_points)
        conflicts = _find_conflicts(is_changed, excluded_sets[owners], problem.space.max_changes)
        is_leaf = ~conflicts.any(axis=1)
        np.fmin.at(leaf_cost, owners[is_leaf], cost[is_leaf])
        is_best = is_leaf & (cost == leaf_cost[owners])
        points[owners[is_best]], is_allowed[owners[is_best]] = node_points[is_best], is_node_allowed[is_best]

        parents, features = np.nonzero(conflicts & (cost < leaf_cost[owners])[:, None])
        owners, is_fixed, cost = owners[parents], is_fixed[parents], cost[parents]
        is_fixed[np.arange(len(features)), features] = True
        distinct = np.unique(np.column_stack([owners, np.packbits(is_fixed, axis=1)]), axis=0, return_index=True)[1]
        is_abandoned = (np.bincount(owners[distinct], minlength=row_count) > MAX_NODES_PER_DEPTH) | (depth == MAX_DEPTH)
        np.minimum.at(open_cost, owners, np.where(is_abandoned[owners], cost, np.inf))
        kept = distinct[~is_abandoned[owners[distinct]]]
        owners, is_fixed = owners[kept], is_fixed[kept]
        if len(owners) == 0:
            break

    is_solved = is_allowed & (leaf_cost < np.inf) & (leaf_cost <= open_cost)
    if problem.space.rules:
        is_solved &= problem.count_violations(points) == 0
    is_solved[is_solved] = check_targets(problem.select(is_solved), network, points[is_solved])
    return BatchResult(points, np.minimum(leaf_cost, open_cost) ** (1 / costs.root), is_solved)


def _find_conflicts(is_changed: Bools, excluded_sets: Bools, max_changes: int | None) -> Bools:
    """Mark, for each point, changed features that may not all change; none if it meets these constraints."""
    conflicts = np.zeros(is_changed.shape, np.bool_)
    if max_changes is not None:
        ranks = np.cumsum(is_changed, axis=1)
        conflicts = is_changed & (ranks <= max_changes + 1) & (ranks[:, -1:] > max_changes)
    for members in excluded_sets.transpose(1, 0, 2):
        conflicts = np.where((is_changed | ~members).all(axis=1, keepdims=True), members, conflicts)
    return conflicts


def _solve_relaxations(
    problem: Problem, domain: Domain, is_fixed: Bools, network: Network, costs: Costs, max_nodes: int
) -> tuple[Floats, Floats, Bools]:
    """Return each row's point, its cost, and whether it is in the domain. The cost is NaN if it is not known."""
    table = build_move_table(network.encoding, domain, costs)
    is_forbidden = is_fixed[:, table.feature] & table.is_change
    table.minimum[is_forbidden] = table.maximum[is_forbidden] = 0.0
    effects = table.compute_effects(network.weights[0])
    inputs = network.encoding.compute_inputs(problem.rows)
    scores = network.compute_layer_outputs(inputs)[-1]
    amounts, cost = np.zeros(table.cost.shape), np.full(len(scores), np.inf)
    probability_margin = compute_probability_margin(problem, network)
    for weights, offsets, applies in build_conjunctions(problem, network):
        rows = np.flatnonzero(applies)
        deficits = -(np.vecmat(scores[rows], weights) + offsets[rows])
        required = deficits.max(axis=1)
        margin = compute_least_margin(network, inputs[rows], required) + probability_margin[rows]
        knapsack = _select_knapsacks(table, rows, np.matvec(effects[rows], weights.T[deficits.argmax(axis=1)]))
        if costs.exponent == 1:
            new_amounts, new_cost = solve_knapsacks(knapsack, required, margin, max_nodes)
        else:
            new_amounts = _project_onto_half_space(knapsack, required + margin)[0]
            new_cost = _project_onto_half_space(knapsack, required)[1]
        is_cheaper = new_cost < cost[rows]
        amounts[rows[is_cheaper]] = new_amounts[is_cheaper]
        cost[rows] = np.minimum(cost[rows], new_cost)  # NaN, for an unfinished search, persists.

    relaxed = table.apply_amounts(amounts)
    points = domain.snap(relaxed)
    return points, cost, ~(np.abs(points - relaxed) > SNAP_TOLERANCE * problem.space.scale).any(axis=1)


def _select_knapsacks(table: MoveTable, rows: Ints, gain: Floats) -> Knapsack:
    minimum, maximum, cost = table.minimum[rows], table.maximum[rows], table.cost[rows]
    return Knapsack(table.feature, table.direction == 0, table.step, minimum, maximum, cost, gain)


def _project_onto_half_space(batch: Knapsack, required: Floats) -> tuple[Floats, Floats]:
    """Minimize the sum of the rays' squared costs, and return the amounts and that sum.

    By the KKT conditions each ray's cost is a common multiplier times its gain per cost, up to its maximum. Grids are
    ignored. The sum is NaN where a knot could be part of a cheaper solution.
    """
    is_ray = ~batch.is_knot & (batch.gain > 0) & (batch.maximum > 0)
    rates = np.where(is_ray, batch.cost, 1.0)
    efficiency = np.where(is_ray, batch.gain / rates, 0.0)
    max_cost = np.where(is_ray, batch.maximum * rates, 0.0)
    # The gain is concave in the multiplier, so the multiplier is the largest root among the gain's linear pieces.
    order = np.argsort(max_cost / np.where(is_ray, efficiency, 1.0), axis=1)
    max_gains = np.take_along_axis(efficiency * max_cost, order, axis=1)
    slopes = np.cumsum(np.take_along_axis(efficiency**2, order, axis=1)[:, ::-1], axis=1)[:, ::-1]
    lacking = required[:, None] - (np.cumsum(max_gains, axis=1) - max_gains)
    multiplier = np.divide(lacking, slopes, out=np.zeros(slopes.shape), where=slopes > 0).max(axis=1, initial=0.0)

    ray_costs = np.minimum(multiplier[:, None] * efficiency, max_cost)
    is_reachable = max_gains.sum(axis=1) >= required * (1 - GAIN_TOLERANCE)
    total = np.where(is_reachable, (ray_costs**2).sum(axis=1), np.inf)
    is_useful_knot = batch.is_knot & (batch.gain > 0) & (batch.maximum > 0) & (batch.cost < total[:, None])
    return ray_costs / rates, np.where(is_useful_knot.any(axis=1), np.nan, total)
