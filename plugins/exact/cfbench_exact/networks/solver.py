"""Turns a problem into candidates: a linear model's rows all at once, and then each open row."""

from functools import partial

import numpy as np

import cfbench
from cfbench import Bools, Floats, Geometry, Problem
from cfbench_exact.limits import SearchLimits
from cfbench_exact.linear.batch import BatchResult, solve_batch
from cfbench_exact.linear.costs import Costs, build_tie_costs
from cfbench_exact.linear.domain import build_domain
from cfbench_exact.linear.knapsack import load_knapsack_kernel
from cfbench_exact.linear.row_problem import Budget, build_row_problem
from cfbench_exact.networks.levels import minimize_maxima
from cfbench_exact.networks.method import Method
from cfbench_exact.networks.piecewise_linear import merge_linear_layers
from cfbench_exact.networks.search import load_search_kernel

# This many knapsack nodes take about as long as one node of the other searches.
KNAPSACK_NODES_PER_NODE = 10
# A bisection on a cap that ends within this relative gap has proved its row.
CLOSED_CAP_GAP = 9e-8
# Relative and absolute slack on a reported bound, since validation sums a distance in another order.
BOUND_RELATIVE_SLACK = 1e-9
BOUND_ABSOLUTE_SLACK = 1e-13


def load_kernels(problem: Problem, geometry: Geometry) -> None:
    """Compile the kernels that the problem's model needs, or load them from disk."""
    method = Method(merge_linear_layers(problem.network), problem.distance, geometry)
    uses_knapsack = (costs := _get_batch_costs(method)) is not None and costs.exponent == 1
    if uses_knapsack:
        load_knapsack_kernel()
    # With one inequality and no constraint across features, only the node limit or rounding leaves a row to the search.
    has_one_inequality = len(method.network.biases[-1]) <= 2
    has_coupling = bool(problem.space.rules) or problem.space.max_changes is not None or problem.count > 1
    if not (uses_knapsack and has_one_inequality) or has_coupling:
        load_search_kernel()


def solve_problem(
    problem: Problem, excluded_sets: Bools, known_bound: Floats, *, geometry: Geometry, limits: SearchLimits
) -> cfbench.Candidates:
    """Find the nearest counterfactual of each row, and a lower bound on its distance.

    Parameters
    ----------
    problem : Problem
        The rows and their model, which must have a network.
    excluded_sets : ndarray of bool, shape (row_count, set_count, feature_count)
        Sets of features that may not all change.
    known_bound : ndarray of shape (row_count,)
        A lower bound that is already proved.
    geometry : Geometry
        The form of `problem.distance`.
    limits : SearchLimits
        The search effort per row.

    Returns
    -------
    Candidates
    """
    if problem.space.derived:
        raise cfbench.Unsupported("it does not accept derived for a linear model or a network")
    if limits.max_seconds is not None:
        # Compilation must not count as the first row's time.
        load_kernels(problem, geometry)
    method = Method(merge_linear_layers(problem.network), problem.distance, geometry)
    points, lower_bound, is_found = _solve_linear_rows(problem, method, limits, excluded_sets)
    is_timed_out = np.zeros(len(problem.rows), np.bool_)

    def solve_row(position: slice) -> None:
        row, budget = open_rows[position.start], Budget(limits)
        row_problem = build_row_problem(problem.select(slice(row, row + 1)), method.network, excluded_sets[row])
        result = method.solve_row(row_problem, budget)
        lower_bound[row] = max(lower_bound[row], result.lower_bound)
        if result.point is None:
            is_timed_out[row] = budget.is_timed_out() and result.lower_bound < np.inf
        else:
            points[row], is_found[row] = result.point, True

    open_rows = np.flatnonzero(~is_found & (lower_bound < np.inf))
    if limits.max_seconds is not None and len(open_rows):
        load_search_kernel()
    problem.select(open_rows).in_threads(solve_row, 1)
    lower_bound = np.maximum(lower_bound * (1 - BOUND_RELATIVE_SLACK) - BOUND_ABSOLUTE_SLACK, known_bound)
    return cfbench.Candidates(points, is_found, lower_bound == np.inf, is_timed_out, lower_bound)


def _get_batch_costs(method: Method) -> Costs | None:
    """Get the costs that `solve_batch` minimizes, or None if it does not apply."""
    costs = build_tie_costs(method.distance) if method.geometry.kind == "max" else method.costs
    is_affine = method.is_linear and "monotone" not in method.network.encoding.kind
    return costs if is_affine and costs is not None and costs.exponent is not None else None


def _solve_linear_rows(problem: Problem, method: Method, limits: SearchLimits, excluded_sets: Bools) -> BatchResult:
    """Solve the rows to which `solve_batch` applies."""
    network, costs, row_count = method.network, _get_batch_costs(method), len(problem.rows)
    if costs is None or row_count == 0:
        return BatchResult(problem.rows.copy(), np.zeros(row_count), np.zeros(row_count, np.bool_))
    max_nodes = int(limits.max_nodes * KNAPSACK_NODES_PER_NODE)
    solve = partial(solve_batch, network=network, costs=costs, max_nodes=max_nodes)
    if method.geometry.kind != "max":
        return solve(problem, build_domain(problem), excluded_sets)
    points, lower_bound, is_found = minimize_maxima(
        problem, build_domain(problem), lambda rows, domain: solve(problem.select(rows), domain, excluded_sets[rows])
    )
    is_proved = lower_bound >= problem.distance(problem.rows, points) * (1 - CLOSED_CAP_GAP)
    return BatchResult(points, lower_bound, is_found & is_proved)
