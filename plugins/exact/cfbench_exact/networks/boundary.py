"""From a solver's relaxed optimum to a point that the native model accepts.

The lower bound comes from a search up to the decision boundary. Its solution lies on that boundary, where rounding
decides the class, so further searches require a margin, which grows until the native model agrees.
"""

import numpy as np

from cfbench import Floats
from cfbench_exact.limits import SearchLimits
from cfbench_exact.linear.row_problem import Budget, RowProblem, RowResult, RowSolver

MAX_REFINEMENT_COUNT = 200
MARGIN_GROWTH = 8
# From 5e-9 of the margin that the row lacks, this many attempts reach about all of it.
MAX_ATTEMPT_COUNT = 10
# The nodes of each attempt, in addition to the row's limit: this fraction of it, and at least the minimum.
ATTEMPT_FRACTION = 0.1
MIN_ATTEMPT_NODES = 200


def find_counterfactual(row_problem: RowProblem, solver: RowSolver, budget: Budget) -> RowResult:
    """Return the nearest point that the native model accepts, if the search finds one, and a lower bound."""
    boundary_point, lower_bound = _search_and_refine(row_problem, solver, 0.0, budget)
    if boundary_point is None:
        return RowResult(None, lower_bound)
    if not needs_margin(row_problem, boundary_point) and row_problem.is_counterfactual(boundary_point):
        return RowResult(boundary_point, lower_bound)
    max_nodes = max(budget.limits.max_nodes * ATTEMPT_FRACTION, MIN_ATTEMPT_NODES)
    limits = SearchLimits(max_nodes, budget.limits.max_seconds)
    for attempt in range(MAX_ATTEMPT_COUNT):
        margin = row_problem.least_margin * MARGIN_GROWTH**attempt
        point = _search_and_refine(row_problem, solver, margin, Budget(limits)).point
        if point is None:
            break
        if row_problem.is_counterfactual(point):
            return RowResult(point, lower_bound)
    # A target without an interior, such as an interval of one value, allows no margin.
    return RowResult(boundary_point if row_problem.is_counterfactual(boundary_point) else None, lower_bound)


def _search_and_refine(row_problem: RowProblem, solver: RowSolver, margin: float, budget: Budget) -> RowResult:
    """Search until the solver's approximation, and the goals' tangents, are exact enough at the solution."""
    point, lower_bound = None, 0.0
    for _ in range(MAX_REFINEMENT_COUNT):
        result = solver.find_point(margin, budget, is_local=margin > 0)
        lower_bound = max(lower_bound, result.lower_bound)
        if result.point is None:
            return RowResult(None if lower_bound == np.inf else point, lower_bound)
        point = result.point
        has_new_tangent = _add_tangents(row_problem, point, margin)
        if not (solver.refine_approximation() or has_new_tangent) or budget.is_exhausted():
            break
    return RowResult(point, lower_bound)


def _add_tangents(row_problem: RowProblem, point: Floats, margin: float) -> bool:
    """Add a tangent to each goal whose inequalities overestimate the point's margin, and return whether any did."""
    goals = [goal for goal in row_problem.goals if goal.log_odds is not None]
    if not goals:
        return False
    scores = row_problem.network.compute_scores(point[None])
    tolerance = max(margin, row_problem.least_margin) / 2
    if row_problem.compute_margin(scores)[0] >= margin - tolerance:
        return False
    closest = max(goals, key=lambda goal: (scores @ goal.weights + goal.offsets).min())
    if (scores @ closest.weights + closest.offsets).min() <= closest.compute_margin(scores)[0] + tolerance / 2:
        return False
    closest.add_tangent(scores[0])
    return True


def needs_margin(row_problem: RowProblem, point: Floats) -> bool:
    """Whether the point lies on the boundary only because a continuous feature was moved exactly that far."""
    domain = row_problem.domain
    is_free = (domain.step == 0) & (domain.low < point) & (point < domain.high) & (point != row_problem.row)
    if not (is_free & (row_problem.network.encoding.kind != "piecewise_constant")).any():
        return False
    margin = row_problem.compute_margin(row_problem.network.compute_scores(point[None]))[0]
    return bool(margin < row_problem.least_margin / 2)
