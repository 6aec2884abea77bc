"""Distances whose sublevel sets are constraints: a maximum of costs per feature, and a fixed cost per change.

A cap on a maximum is a box, and a cap on fixed costs is a change limit. The search lowers the cap until no point is
left. Each step minimizes the Manhattan distance under the cap, which also breaks ties as these distances require.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cfbench import Floats, Ints, Problem
from cfbench_exact.linear.batch import BatchResult
from cfbench_exact.linear.domain import Domain
from cfbench_exact.linear.row_problem import Budget, RowProblem, RowResult
from cfbench_exact.networks.boundary import needs_margin

type ManhattanSearch = Callable[[RowProblem, Budget], RowResult]
type BatchSearch = Callable[[Ints, Domain], BatchResult]
"""A Manhattan search of some rows, by index, within their domain."""

RELATIVE_GAP = 5e-8
# A cap too near the optimum leaves no room for a margin, and decides nothing. The gap then grows by this factor.
GAP_GROWTH = 1.5
MAX_STEP_COUNT = 48
# The share of the row's limits that one step of a bisection may use.
STEP_FRACTION = 0.25
# Each round of the search for a box's ends tests this many values, so all rounds resolve 68 bits.
PROBE_COUNT = 16
ROUND_COUNT = 17
# A linear cost gives the ends within about this relative error, which the first round tests.
REACH_ERROR = 1e-13


def find_fixed_costs(row_problem: RowProblem) -> Floats | None:
    """Return each feature's cost if it is the same for every allowed change, else None."""
    problem, domain, row = row_problem.problem, row_problem.domain, row_problem.row
    # A cost does not decrease away from the row, so the nearest and the furthest values decide.
    nearest = np.clip([np.nextafter(row, -np.inf), np.nextafter(row, np.inf)], domain.low, domain.high)
    points = [np.where(domain.space.is_categorical, row, np.vstack([nearest, domain.low, domain.high]))]
    points += [_list_categories(row_problem, feature)[1] for feature in domain.allowed_categories]
    costs = problem.distance.compute_feature_costs(problem.rows, np.vstack(points))
    fixed_costs = costs.max(axis=0)
    is_fixed = (costs == fixed_costs) | ~problem.space.changed(problem.rows, np.vstack(points))
    return fixed_costs if is_fixed.all() else None


def minimize_fixed_costs(row_problem: RowProblem, costs: Floats, search: ManhattanSearch, budget: Budget) -> RowResult:
    """Minimize the summed `costs` of the changed features: require less than the last point's, until none is left."""
    point, distance, restricted = None, np.inf, row_problem
    for _ in range(MAX_STEP_COUNT):
        result = search(restricted, budget)
        if result.point is None:
            if result.lower_bound == np.inf:
                return RowResult(point, distance * (1 - RELATIVE_GAP))
            break
        point, distance = result.point, row_problem.measure_distance(result.point)
        constraints = row_problem.constraints.add_change_limit(costs, distance * (1 - RELATIVE_GAP))
        restricted = replace(row_problem, constraints=constraints)
        if distance == 0 or budget.is_timed_out():
            break
    return RowResult(point, min(distance, float(costs[costs > 0].min(initial=np.inf))) if point is not None else 0.0)


def minimize_maximum(row_problem: RowProblem, search: ManhattanSearch, budget: Budget) -> RowResult:
    """As `minimize_maxima`, for one row."""
    has_interior = True

    def search_domain(_: Ints, domain: Domain) -> BatchResult:
        nonlocal has_interior
        restricted, is_first_step = replace(row_problem, domain=domain), domain is row_problem.domain
        step_budget = Budget(budget.limits.scale_by(1.0 if is_first_step else STEP_FRACTION))
        point, lower_bound = search(restricted, step_budget)
        budget.node_count += step_budget.node_count
        # Rounding decides a point without a margin, so it serves only if the target itself leaves no room for one.
        if point is not None and has_interior and needs_margin(restricted, point):
            if is_first_step:
                has_interior = False
            else:
                point = None
        points = np.array([row_problem.row if point is None else point])
        return BatchResult(points, np.array([lower_bound]), np.array([point is not None]))

    result = minimize_maxima(row_problem.problem, row_problem.domain, search_domain, budget.is_exhausted)
    return RowResult(result.points[0] if result.is_solved[0] else None, float(result.lower_bound[0]))


def minimize_maxima(
    problem: Problem, domain: Domain, search: BatchSearch, is_exhausted: Callable[[], bool] = lambda: False
) -> BatchResult:
    """Minimize each row's largest cost of a feature, by bisection on a cap. `is_solved` marks the rows with a point."""
    points, first_bound, is_found = search(np.arange(len(problem.rows)), domain)
    distance, lower_bound = problem.distance(problem.rows, points), np.zeros(len(points))
    # No point was found below `floor`. It exceeds `lower_bound` after a step that ended without a proof.
    floor, rows = lower_bound.copy(), np.flatnonzero(is_found)
    gap = np.full(len(points), RELATIVE_GAP)
    for _ in range(MAX_STEP_COUNT):
        proving_cap = distance * (1 - gap)
        rows = rows[lower_bound[rows] < proving_cap[rows]]
        if len(rows) == 0 or is_exhausted():
            break
        caps = np.minimum((floor + distance) / 2, proving_cap)[rows]
        restricted, least_excluded_cost = _restrict_to_caps(problem, domain.select(rows), caps)
        result = search(rows, restricted)
        improved = rows[result.is_solved]
        points[improved] = result.points[result.is_solved]
        distance[rows] = problem.distance(problem.rows[rows], points[rows])
        floor[rows] = np.where(result.is_solved, floor[rows], least_excluded_cost)
        lower_bound[rows] = np.where(result.lower_bound == np.inf, least_excluded_cost, lower_bound[rows])
        is_undecided = ~result.is_solved & (result.lower_bound < np.inf)
        gap[rows[is_undecided & (caps == proving_cap[rows])]] *= GAP_GROWTH
    return BatchResult(points, np.where(first_bound == np.inf, np.inf, np.minimum(lower_bound, distance)), is_found)


def _list_categories(row_problem: RowProblem, feature: int) -> tuple[Ints, Floats]:
    """Return the allowed codes of a feature, and the row with each of them."""
    codes = np.flatnonzero(row_problem.domain.allowed_categories[feature][0])
    points = np.tile(row_problem.row, (len(codes), 1))
    points[:, feature] = codes
    return codes, points


def _compute_probe_costs(problem: Problem, rows: Floats, probes: Floats) -> Floats:
    """Compute the costs of `probes`, of shape (probe_count, row_count, feature_count)."""
    sources = np.tile(rows, (len(probes), 1))
    return problem.distance.compute_feature_costs(sources, probes.reshape(sources.shape)).reshape(probes.shape)


def _restrict_to_caps(problem: Problem, domain: Domain, caps: Floats) -> tuple[Domain, Floats]:
    """Remove the values that cost more than their row's cap, and return the least cost of a removed one too."""
    low, low_cost = _find_reach(problem, domain, caps[:, None], direction=-1.0)
    high, high_cost = _find_reach(problem, domain, caps[:, None], direction=1.0)
    low, high = (np.where(domain.space.is_categorical, *ends) for ends in ((domain.low, low), (domain.high, high)))
    low, high = domain.space.round_limits(domain.rows, np.maximum(low, domain.low), np.minimum(high, domain.high))
    least_cost, categories = np.minimum(low_cost, high_cost), {}
    for feature, is_allowed in domain.allowed_categories.items():
        # A cost depends on its own feature only, so one row for each distinct value suffices.
        _, first_rows, groups = np.unique(domain.rows[:, feature], return_index=True, return_inverse=True)
        probes = np.tile(domain.rows[first_rows], (is_allowed.shape[1], 1, 1))
        probes[..., feature] = np.arange(len(probes))[:, None]
        costs = _compute_probe_costs(problem, domain.rows[first_rows], probes)[..., feature].T[groups]
        is_removed = is_allowed & (costs > caps[:, None])
        categories[feature] = is_allowed & ~is_removed
        least_cost = np.minimum(least_cost, costs.min(axis=1, where=is_removed, initial=np.inf))
    return replace(domain, low=low, high=high, allowed_categories=categories), least_cost


def _find_reach(problem: Problem, domain: Domain, caps: Floats, direction: float) -> tuple[Floats, Floats]:
    """Return each numeric feature's furthest value within the cap, and each row's least cost of a further one."""
    rows, geometry = domain.rows, problem.distance.geometry
    limit = np.maximum(domain.high, rows) if direction > 0 else np.minimum(domain.low, rows)
    inner, outer = rows, np.where(domain.space.is_categorical, rows, limit)
    round_toward_row = domain.round_down if direction > 0 else domain.round_up
    fractions = np.linspace(0.0, 1.0, PROBE_COUNT + 1)[1:-1, None, None]
    values = inner + fractions * (outer - inner)
    if geometry is not None and geometry.slopes is not None:
        reach = caps * domain.space.scale / geometry.slopes
        values = rows + direction * (reach + (fractions - 0.5) * REACH_ERROR * (reach + np.abs(rows)))
    for round_index in range(ROUND_COUNT + 1):
        probes = np.clip(round_toward_row(values), np.minimum(inner, outer), np.maximum(inner, outer))
        probes = np.concatenate([inner[None], probes, outer[None]])
        costs = _compute_probe_costs(problem, rows, probes)
        last_index = (costs <= caps).sum(axis=0, keepdims=True) - 1
        next_index = np.minimum(last_index + 1, PROBE_COUNT)
        previous = (inner, outer)
        inner, outer = (np.take_along_axis(probes, index, axis=0)[0] for index in (last_index, next_index))
        values = inner + fractions * (outer - inner)
        if round_index > 0 and np.array_equal(previous, (inner, outer), equal_nan=True):
            break
    outer_costs = np.take_along_axis(costs, next_index, axis=0)[0]
    return inner, outer_costs.min(axis=1, where=outer_costs > caps, initial=np.inf)
