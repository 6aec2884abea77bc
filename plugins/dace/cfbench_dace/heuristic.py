"""The primal heuristic, which supplies the incumbent that the program must beat.

It searches DACE's own actions on DACE's own objective: first along the segments from the row to the nearest training
rows of the target class, then by simulated annealing from the best of those points.
"""

import time
from functools import partial

import numpy as np

from cfbench import Floats, Ints
from cfbench_dace.actions import Actions, snap_to_actions
from cfbench_dace.annealing import Chain, Energy, Moves, run_moves
from cfbench_dace.conditions import ScoreConditions, build_action_conditions
from cfbench_dace.incumbent import Incumbent
from cfbench_dace.objective import sample_class

NEIGHBOUR_COUNT, POINTS_PER_SEGMENT = 16, 16
CHAIN_COUNT = 8
# A chain makes this many moves for each action, in calls of the kernel between which the deadline is checked.
MOVES_PER_ACTION, MAX_MOVE_COUNT, MOVES_PER_CALL = 40, 40_000, 2000
# Relative to the incumbent's cost.
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.1, 0.005
# The probabilities that a move changes only one feature, and that a change reverts its feature.
SINGLE_PROBABILITY, REVERT_PROBABILITY = 0.5, 0.2


def search_incumbent(
    incumbent: Incumbent, actions: Actions, conditions: ScoreConditions, deadline: float, chain_count: int = CHAIN_COUNT
) -> None:
    """Improve `incumbent` until the chains end or `time.monotonic()` reaches `deadline`."""
    problem = incumbent.problem
    if time.monotonic() >= deadline:
        return
    default = snap_to_actions(problem.grid, actions, problem.rows)[0]
    incumbent.update(actions.value[default][None])
    # At least one chain starts at the row, since constraints can make every segment invalid.
    starts = list(_search_segments(incumbent, actions)[: chain_count - 1])
    starts += [default] * (chain_count - len(starts))
    energy, intercepts = _build_energy(incumbent, actions, conditions)
    rng = problem.rng(0)
    for start in starts:
        point = actions.value[start]
        totals = intercepts + energy.terms[start].sum(axis=0)
        sums = np.array(problem.table.base)
        chain = Chain(actions.offsets, default, start.copy(), point, totals, sums, best_point=point.copy())
        _anneal_chain(incumbent, energy, chain, rng, deadline)


def _search_segments(incumbent: Incumbent, actions: Actions) -> Ints:
    """Update `incumbent`, and return the best selection of each segment that has a valid one, in order of cost."""
    selections = snap_to_actions(incumbent.problem.grid, actions, _sample_segments(incumbent))
    if len(selections) == 0:
        return selections
    costs = incumbent.update(actions.value[selections])
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    _, first_positions = np.unique(order // POINTS_PER_SEGMENT, return_index=True)
    return selections[order[np.sort(first_positions)]]


def _sample_segments(incumbent: Incumbent) -> Floats:
    """Return `POINTS_PER_SEGMENT` consecutive points on the segment to each of the nearest rows of the target class."""
    problem, target = incumbent.problem, incumbent.target
    row = problem.rows[0]
    members = problem.per_training(("dace sample", target), partial(sample_class, problem, target))
    members = np.where(np.isnan(members) | np.isnan(row), row, members)
    neighbours = members[np.argsort(incumbent.compute_costs(members), kind="stable")[:NEIGHBOUR_COUNT]]
    fractions = np.linspace(0, 1, POINTS_PER_SEGMENT + 1)[1:, None]
    fractions = np.where(problem.space.is_categorical, np.rint(fractions), fractions)
    return np.asarray(row + fractions * (neighbours[:, None] - row)).reshape(-1, len(row))


def _build_energy(incumbent: Incumbent, actions: Actions, conditions: ScoreConditions) -> tuple[Energy, Floats]:
    """Return the energy, and the constant part of each total."""
    objective = incumbent.objective
    intercepts, slopes = objective.compute_distance_terms(actions.deltas)
    usage, limits = build_action_conditions(incumbent.problem, actions)
    energy = Energy(
        value=actions.value,
        terms=np.ascontiguousarray(np.hstack([actions.deltas @ objective.whitening.T, slopes, usage])),
        column_count=len(objective.whitening),
        k_distances=np.array(objective.k_distances),
        alpha=objective.alpha,
        conditions=conditions,
        target=incumbent.target,
    )
    return energy, np.concatenate([np.zeros(energy.column_count), intercepts, -limits])


def _anneal_chain(
    incumbent: Incumbent, energy: Energy, chain: Chain, rng: np.random.Generator, deadline: float
) -> None:
    move_count = min(MOVES_PER_ACTION * (len(energy.value) - len(chain.point)), MAX_MOVE_COUNT)
    temperatures = np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, move_count)
    # Without an incumbent, the unit of cost is one standard deviation.
    cost_unit = incumbent.cost if np.isfinite(incumbent.cost) else 1.0
    penalty, best_cost = cost_unit, np.inf
    for start in range(0, move_count, MOVES_PER_CALL):
        if time.monotonic() >= deadline:
            break
        cost_unit = min(cost_unit, best_cost)
        moves = _draw_moves(chain.offsets, cost_unit * temperatures[start : start + MOVES_PER_CALL], rng)
        penalty, best_cost = run_moves(incumbent.problem.table.nodes, energy, chain, moves, penalty, best_cost)
    if best_cost < incumbent.cost:
        incumbent.update(chain.best_point[None])


def _draw_moves(offsets: Ints, temperatures: Floats, rng: np.random.Generator) -> Moves:
    """Draw a move per temperature. A step's size is log-uniform, up to its feature's number of actions."""
    action_counts, shape = np.diff(offsets), (len(temperatures), 2)
    features = rng.choice(np.flatnonzero(action_counts > 1), shape)
    steps = (action_counts[features] ** rng.random(shape)).astype(np.int64) * rng.choice([-1, 1], shape)
    steps[rng.random(shape) < REVERT_PROBABILITY] = 0
    # The kernel ignores a step that leaves the feature's actions.
    steps[rng.random(len(steps)) < SINGLE_PROBABILITY, 1] = offsets[-1]
    # The Metropolis criterion accepts an increase d with probability exp(-d / temperature).
    return Moves(features, steps, rng.exponential(temperatures))
