"""The kernel of the primal heuristic: simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983) on a selection.

The energy is DACE's objective plus `penalty` times the violation of the conditions. The penalty rises while the chain
is infeasible and falls while it is feasible, which keeps the chain near the decision boundary. Everything but the
trees' scores is a sum over the selected actions, so a move updates these *totals* incrementally, and a move that is
rejected on its objective alone needs no evaluation of the trees.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, Ints, Nodes, classify, inner_kernel, kernel
from cfbench_dace.conditions import ScoreConditions

PENALTY_FACTOR = 1.003
MIN_PENALTY, MAX_PENALTY = 1e-6, 1e9
# A smaller violation is rounding error. The caller tests each result without this tolerance.
FEASIBILITY_TOLERANCE = 1e-9
# The violation of a point that ties with the target class and loses the tie.
TIE_VIOLATION = 1e-2


class Energy(NamedTuple):
    """The objective and the conditions, by action."""

    value: Floats
    terms: Floats
    """Shape (action_count, total_count): what an action adds to the totals. They are U a, the squared distance to each
    prototype, and the excess of each of the `ActionConditions`."""
    column_count: int
    k_distances: Floats
    alpha: float
    conditions: ScoreConditions
    target: int


class Moves(NamedTuple):
    """Random moves. Move i changes the features `feature[i]`, and is accepted below `max_increase[i]`."""

    feature: Ints
    step: Ints
    """Shape (move_count, 2), as `feature`: the change of the action index. 0 stands for `Chain.default`."""
    max_increase: Floats


class Chain(NamedTuple):
    """The state of one Markov chain."""

    offsets: Ints
    """As `Actions.offsets`."""
    default: Ints
    """The selection nearest to the row."""
    selection: Ints
    point: Floats
    totals: Floats
    sums: Floats
    """Shape (class_count,): scratch space."""
    best_point: Floats
    """The feasible point of lowest cost that the chain has visited."""


@kernel(_nrt=False)
def run_moves(
    nodes: Nodes, energy: Energy, chain: Chain, moves: Moves, penalty: float, best_cost: float
) -> tuple[float, float]:
    """Advance `chain`. Return the new `penalty`, and the cost of `chain.best_point`."""
    cost, violation = _compute_cost(energy, chain.totals), _compute_violation(nodes, energy, chain)
    for move in range(len(moves.max_increase)):
        penalty = (
            min(penalty * PENALTY_FACTOR, MAX_PENALTY) if violation else max(penalty / PENALTY_FACTOR, MIN_PENALTY)
        )
        first_feature, second_feature = moves.feature[move, 0], moves.feature[move, 1]
        first_action, second_action = chain.selection[first_feature], chain.selection[second_feature]
        for index in range(2):
            feature, step = moves.feature[move, index], moves.step[move, index]
            action = chain.selection[feature] + step if step else chain.default[feature]
            if chain.offsets[feature] <= action < chain.offsets[feature + 1]:
                _select_action(energy, chain, feature, action)
        if chain.selection[first_feature] == first_action and chain.selection[second_feature] == second_action:
            continue
        max_energy = cost + penalty * violation + moves.max_increase[move]
        new_cost = _compute_cost(energy, chain.totals)
        new_violation = _compute_violation(nodes, energy, chain) if new_cost < max_energy else np.inf
        if new_violation == 0 and new_cost < best_cost:
            best_cost = new_cost
            for feature in range(len(chain.point)):
                chain.best_point[feature] = chain.point[feature]
        if new_cost + penalty * new_violation < max_energy:
            cost, violation = new_cost, new_violation
        else:
            _select_action(energy, chain, first_feature, first_action)
            _select_action(energy, chain, second_feature, second_action)
    return penalty, best_cost


@inner_kernel
def _select_action(energy: Energy, chain: Chain, feature: int, action: int) -> None:
    previous = chain.selection[feature]
    for index in range(len(chain.totals)):
        chain.totals[index] += energy.terms[action, index] - energy.terms[previous, index]
    chain.selection[feature], chain.point[feature] = action, energy.value[action]


@inner_kernel
def _compute_cost(energy: Energy, totals: Floats) -> float:
    """Compute `Objective.compute_costs` from the totals."""
    cost, min_distance, k_distance = 0.0, np.inf, 0.0
    for column in range(energy.column_count):
        cost += abs(totals[column])
    for prototype in range(len(energy.k_distances)):
        if totals[energy.column_count + prototype] < min_distance:
            min_distance, k_distance = totals[energy.column_count + prototype], energy.k_distances[prototype]
    return cost + energy.alpha * max(min_distance / k_distance, 1.0) if k_distance else cost


@inner_kernel
def _compute_violation(nodes: Nodes, energy: Energy, chain: Chain) -> float:
    """Sum the amounts by which `chain.point` misses the conditions; exactly 0 if it is feasible."""
    conditions = energy.conditions
    violation = 0.0 if classify(nodes, chain.point, chain.sums) == energy.target else TIE_VIOLATION
    for condition in range(len(conditions.limits)):
        shortfall = conditions.limits[condition]
        for index in range(len(chain.sums)):
            shortfall -= conditions.weights[condition, index] * chain.sums[index]
        violation += max(shortfall, 0.0)
    for index in range(energy.column_count + len(energy.k_distances), len(chain.totals)):
        violation += max(chain.totals[index], 0.0)
    return violation if violation > FEASIBILITY_TOLERANCE else 0.0
