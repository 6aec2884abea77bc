"""A row solver for linear models and ReLU networks, under a distance that is a sum of costs per feature."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cfbench import Bools, Floats, Network, Unsupported
from cfbench_exact.linear.conditions import Goal
from cfbench_exact.linear.costs import Costs
from cfbench_exact.linear.moves import Moves, build_move_table
from cfbench_exact.linear.row_problem import Budget, RowProblem, RowResult
from cfbench_exact.networks.curves import CurveKnots, build_curve_knots, has_unknown_curvature, start_curves
from cfbench_exact.networks.program import RowNetwork
from cfbench_exact.networks.search import SearchResult, search_networks

# A search starts with a radius this much larger than the last solution's cost, relative to it.
RADIUS_SLACK = 1e-3
# The knots are exact enough where the true cost exceeds theirs by less than this fraction.
COST_TOLERANCE = 1e-8
# `prove_lower_bound` refines the knots this many times at most, each of which can shrink the gap by a factor of 16.
MAX_PROOF_REFINEMENT_COUNT = 12


def merge_linear_layers(network: Network) -> Network:
    """Return a network with the identity activation as a single layer, and any other network as it is."""
    if network.activation != "identity":
        return network
    weights, biases = network.weights[0], network.biases[0]
    for next_weights, next_biases in zip(network.weights[1:], network.biases[1:], strict=True):
        weights, biases = weights @ next_weights, biases @ next_weights + next_biases
    return replace(network, weights=(weights,), biases=(biases,))


class PiecewiseLinearSolver:
    """A `RowSolver` that runs `search_networks` on the row's rays, bins, categories and curves."""

    def __init__(self, row_problem: RowProblem, costs: Costs) -> None:
        self.row_problem, self.costs = row_problem, costs
        network = row_problem.network
        if row_problem.constraints.rule_coefficients[:, network.encoding.kind != "affine"].any():
            raise Unsupported("a rule across features uses a feature whose encoding is not affine")
        is_curved = network.encoding.kind == "monotone"
        if costs.exponent != 1:
            is_curved |= network.encoding.kind == "affine"
        self.table = build_move_table(network.encoding, row_problem.domain, costs)
        self.is_table_move_used = ~is_curved[self.table.feature]
        self.table_moves = self.table.get_row_moves(network.weights[0]).select(self.is_table_move_used)
        self.curves = start_curves(row_problem, np.flatnonzero(is_curved))
        self.is_estimate = costs.exponent is not None and any(
            has_unknown_curvature(row_problem, curve.feature) for curve in self.curves
        )
        """Whether the knots may exceed the true cost, so that a search over them proves only infeasibility."""
        self.knots: dict[int, CurveKnots] = {}
        self._build_moves(range(len(self.curves)))
        self.last_cost: float | None = None
        self.last_phases: list[Bools] = []
        self.inexact_values: dict[int, float] = {}

    def _build_moves(self, curve_indices: Sequence[int]) -> None:
        """Build the knots of the curves at `curve_indices` again, and collect all moves."""
        curves = [self.curves[index] for index in curve_indices]
        new_knots = build_curve_knots(self.row_problem, curves, self.costs, may_estimate=self.is_estimate)
        self.knots.update(zip(curve_indices, new_knots, strict=True))
        parts = [self.table_moves, *(knots.moves for knots in self.knots.values())]
        moves = Moves._make(map(np.concatenate, zip(*parts, strict=True)))
        self.moves = moves.select(np.argsort(moves.feature, kind="stable"))

    def find_point(self, margin: float, budget: Budget, *, is_local: bool) -> RowResult:
        """See `RowSolver.find_point`. A local search first tries the linear region of the last solution."""
        networks = [self._build_network(goal, margin) for goal in self.row_problem.goals]
        constraints = self.row_problem.constraints
        radius = None if self.last_cost is None else self.last_cost * (1 + RADIUS_SLACK)
        result = SearchResult(None, 0.0)
        if is_local and self.last_phases and radius is not None:
            result = search_networks(networks, constraints, budget, first_radius=radius, phases=self.last_phases)
        if result.solution is None or radius is None or result.solution.cost > radius:
            local_solution = result.solution
            result = search_networks(networks, constraints, budget, first_radius=radius)
            result = result._replace(solution=result.solution or local_solution)
        lower_bound = result.lower_bound ** (1 / self.costs.root)
        if self.is_estimate and lower_bound < np.inf:
            lower_bound = 0.0
        if (solution := result.solution) is None:
            return RowResult(None, lower_bound)
        layers = networks[solution.network_index].compute_preactivations(solution.amounts)
        self.last_cost, self.last_phases = solution.cost, [values >= 0 for values in layers[:-1]]
        return RowResult(self._convert_to_point(solution.amounts, margin), lower_bound)

    def refine_approximation(self) -> bool:
        """Add knots wherever the last solution interpolated."""
        refined_indices = [
            index
            for index, value in self.inexact_values.items()
            if self.curves[index].add_knots(self.row_problem, value)
        ]
        if refined_indices:
            self._build_moves(refined_indices)
        return bool(refined_indices)

    def prove_lower_bound(self, budget: Budget) -> float:
        """Replace the estimated knots by sound ones, and return the bound that a few refinements of those reach."""
        self.is_estimate, lower_bound = False, 0.0
        self._build_moves(range(len(self.curves)))
        for _ in range(MAX_PROOF_REFINEMENT_COUNT):
            result = self.find_point(0.0, budget, is_local=False)
            lower_bound = max(lower_bound, result.lower_bound)
            if result.point is None or budget.is_exhausted() or not self.refine_approximation():
                break
        return lower_bound

    def _build_network(self, goal: Goal, margin: float) -> RowNetwork:
        """Fold the goal's inequalities into the last layer."""
        network = self.row_problem.network
        preactivations = self.row_problem.inputs @ network.weights[0] + network.biases[0]
        offsets = goal.offsets - margin
        if len(network.weights) == 1:
            moves = self.moves._replace(effect=self.moves.effect @ goal.weights)
            return RowNetwork(moves, preactivations @ goal.weights + offsets, (), ())
        weights = (*network.weights[1:-1], network.weights[-1] @ goal.weights)
        biases = (*network.biases[1:-1], network.biases[-1] @ goal.weights + offsets)
        return RowNetwork(self.moves, preactivations, weights, biases)

    def _convert_to_point(self, amounts: Floats, required_margin: float) -> Floats:
        """Return the solution's point, and note in `inexact_values` where the curves need more knots."""
        curve_features = [curve.feature for curve in self.curves]
        table_amounts = np.zeros(self.table.cost.shape)
        table_amounts[0, self.is_table_move_used] = amounts[~np.isin(self.moves.feature, curve_features)]
        point = self.table.apply_amounts(table_amounts)[0]
        self.inexact_values = {}
        for index, (curve, knots) in enumerate(zip(self.curves, self.knots.values(), strict=True)):
            curve_amounts = amounts[self.moves.feature == curve.feature]
            if curve_amounts.any():
                value = knots.find_value(curve_amounts)
                point[curve.feature] = value
                if value not in curve.values or curve_amounts[knots.is_apex].any():
                    self.inexact_values[index] = value
        point = self.row_problem.domain.snap(point[None])[0]
        if self.inexact_values and self._is_accurate(point, amounts, required_margin):
            self.inexact_values = {}
        return np.asarray(point)

    def _is_accurate(self, point: Floats, amounts: Floats, required_margin: float) -> bool:
        """Whether the point's true cost and margin are those of the relaxation, within the tolerances."""
        row_problem = self.row_problem
        cost = self.costs.compute(row_problem.problem.rows, point[None]).sum()
        # A candidate that needs a large margin cannot be proved to a smaller tolerance than that margin adds.
        cost_tolerance = COST_TOLERANCE * max(1.0, required_margin / row_problem.least_margin)
        if cost > amounts @ self.moves.cost * (1 + cost_tolerance):
            return False
        scores = row_problem.network.compute_scores(point[None])
        margin = max((scores @ goal.weights + goal.offsets).min() for goal in row_problem.goals)
        return bool(margin >= required_margin - max(required_margin, row_problem.least_margin) / 2)
