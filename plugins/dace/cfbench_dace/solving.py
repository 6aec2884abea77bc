"""Solve DACE's problem for each row, within the row's time limit.

`heuristic` finds an incumbent, `pruning` removes what cannot beat it, and HiGHS solves the `formulation` of the rest.
"""

import time

import highspy
import numpy as np

import cfbench
from cfbench import Floats
from cfbench_dace import formulation
from cfbench_dace.actions import Actions, build_actions, snap_to_actions
from cfbench_dace.conditions import ScoreConditions, build_action_conditions, build_score_conditions
from cfbench_dace.heuristic import search_incumbent
from cfbench_dace.incumbent import Incumbent
from cfbench_dace.objective import build_objective
from cfbench_dace.program import Program
from cfbench_dace.pruning import find_reachable_nodes, prune_actions

# Pairs of (margin relative to the largest leaf score, allow_ties). The first margin is just above the solver's
# tolerance; the second is used if the model's floating-point rounding rejects the first solution.
DECISION_MARGINS = ((1e-5, True), (1e-3, False))
# HiGHS's heuristics help where a program is larger than this and has no incumbent.
HEURISTICS_NODE_THRESHOLD = 1000
# Relative to the incumbent's cost; it keeps rounding errors in the bounds from pruning the incumbent itself.
PRUNING_TOLERANCE = 1e-6


def solve_rows(problem: cfbench.Problem, alpha: float, prototype_count: int, time_limit: float) -> cfbench.Candidates:
    """Solve one problem per row and target class, and return each row's solution of lowest cost."""
    points = problem.rows.copy()
    costs = np.full(len(points), np.inf)
    timed_out = np.zeros(len(points), dtype=bool)

    def solve_row(block: slice) -> None:
        # HiGHS refuses to run if other code on this thread has used it with a different thread count.
        highspy.Highs.resetGlobalScheduler(True)
        index, row_problem = block.start, problem.select(block)
        # The statistics of a class are computed for the first row that needs them, outside its time limit.
        incumbents = _create_incumbents(row_problem, alpha, prototype_count)
        row_deadline = time.monotonic() + time_limit
        actions = build_actions(row_problem)
        for solved_count, incumbent in enumerate(incumbents):
            deadline = time.monotonic() + (row_deadline - time.monotonic()) / (len(incumbents) - solved_count)
            timed_out[index] |= not _solve_target(incumbent, actions, deadline)
            if incumbent.cost < costs[index]:
                points[index], costs[index] = incumbent.point, incumbent.cost

    problem.in_threads(solve_row, 1)
    found = np.isfinite(costs)
    return cfbench.Candidates(points, found, timed_out=timed_out & ~found)


def load_kernels(problem: cfbench.Problem) -> None:
    """Load or compile the kernels, by one chain of the heuristic on a problem with one row."""
    actions = build_actions(problem)
    if actions.has_selection:
        incumbent = _create_incumbents(problem, alpha=0.0, prototype_count=0)[0]
        search_incumbent(incumbent, actions, build_score_conditions(problem, incumbent.target), np.inf, chain_count=1)


def _create_incumbents(problem: cfbench.Problem, alpha: float, prototype_count: int) -> list[Incumbent]:
    """Create an empty incumbent for each target class of a problem with one row."""
    targets = np.flatnonzero(problem.targets[0]).tolist()
    return [Incumbent(problem, target, build_objective(problem, target, alpha, prototype_count)) for target in targets]


def _solve_target(incumbent: Incumbent, actions: Actions, deadline: float) -> bool:
    """Improve `incumbent` until `deadline`. Return whether the search is complete, so that no better point exists."""
    conditions = build_score_conditions(incumbent.problem, incumbent.target)
    if not actions.has_selection:
        return True
    search_incumbent(incumbent, actions, conditions, deadline)
    for margin, allow_ties in DECISION_MARGINS:
        if time.monotonic() >= deadline:
            return False
        margins = np.where(conditions.allows_tie & allow_ties, 0.0, margin)
        point, timed_out = _solve_program(
            incumbent, actions, conditions._replace(limits=conditions.limits + margins), deadline
        )
        if point is None or np.isfinite(incumbent.update(point[None])[0]):
            break
    return not timed_out


def _solve_program(
    incumbent: Incumbent, actions: Actions, conditions: ScoreConditions, deadline: float
) -> tuple[Floats | None, bool]:
    """Return the solver's point, if it finds one that may beat the incumbent, and whether it timed out."""
    problem, objective, table = incumbent.problem, incumbent.objective, incumbent.problem.table
    inverse_whitening = np.linalg.inv(objective.whitening)
    # The outlier factor is at least 1.
    budget = incumbent.cost * (1 + PRUNING_TOLERANCE) - objective.alpha
    actions = prune_actions(actions, inverse_whitening, budget)
    if not actions.has_selection:
        return None, False
    reachable = find_reachable_nodes(problem, actions, inverse_whitening, budget)

    has_incumbent = incumbent.cost < np.inf
    program = Program(use_heuristics=not has_incumbent and len(reachable.node) > HEURISTICS_NODE_THRESHOLD)
    selection = formulation.add_selection(program, actions, build_action_conditions(problem, actions))
    flow = formulation.add_trees(program, problem, actions, selection, reachable)
    formulation.add_score_conditions(program, table, conditions, reachable, flow)
    formulation.add_distance(program, objective.whitening, selection)
    if len(objective.offsets):
        formulation.add_outlier_factor(program, objective, actions, selection)
    if has_incumbent:
        is_selected = np.isin(
            np.arange(len(actions.value)), snap_to_actions(problem.grid, actions, incumbent.point[None])
        )
        program.set_incumbent(selection.selected, is_selected.astype(np.float64), incumbent.cost)
    solution = program.minimize_cost(deadline - time.monotonic())
    point = None if solution.values is None else actions.value[solution.values[selection.selected] > 0.5]
    return point, solution.timed_out
