"""Which solver serves which network and distance, and the fallback for a row that it leaves open."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfbench import Distance, Floats, Geometry, Network, Unsupported
from cfbench_exact.linear.costs import Costs, build_costs, build_tie_costs, get_feature_weights
from cfbench_exact.linear.quadratic import QuadraticSolver
from cfbench_exact.linear.row_problem import Budget, RowProblem, RowResult, RowSolver
from cfbench_exact.networks.boundary import find_counterfactual
from cfbench_exact.networks.levels import find_fixed_costs, minimize_fixed_costs, minimize_maximum
from cfbench_exact.networks.local_search import search_locally
from cfbench_exact.networks.piecewise_linear import PiecewiseLinearSolver
from cfbench_exact.networks.propagation import compute_lower_bound

# One tableau of a larger network would take tens of megabytes, and each pivot milliseconds.
MAX_HIDDEN_UNIT_COUNT = 1024
# A result within this relative gap needs no fallback.
CLOSED_GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Method:
    """The solvers for one network and one distance."""

    network: Network
    distance: Distance
    geometry: Geometry

    @cached_property
    def is_linear(self) -> bool:
        """Whether the network has no hidden layer."""
        return len(self.network.weights) == 1

    @cached_property
    def costs(self) -> Costs | None:
        """The costs per feature, if the distance sums any."""
        return build_costs(self.distance, self.geometry)

    def solve_row(self, row_problem: RowProblem, budget: Budget) -> RowResult:
        """Return the nearest counterfactual found, and a lower bound on the distance."""
        if self.geometry.kind == "max":
            return minimize_maximum(row_problem, self._minimize_tie_costs, budget)
        is_opaque_sum = self.geometry.kind == "sum" and self.geometry.slopes is None
        if is_opaque_sum and (fixed_costs := find_fixed_costs(row_problem)) is not None:
            return minimize_fixed_costs(row_problem, fixed_costs, self._minimize_tie_costs, budget)

        point, lower_bound = self._search_exactly(row_problem, self.costs, budget)
        if lower_bound >= row_problem.measure_distance(point) * (1 - CLOSED_GAP):
            return RowResult(point, lower_bound)
        # A linear model is its own tangent, so a local search would repeat the exact one.
        if point is None or not self.is_linear:
            point = search_locally(row_problem, self._create_tangent_solver, point)
        if point is None and self.costs is None:
            # Whether any counterfactual exists does not depend on the distance.
            point, tie_bound = self._search_exactly(row_problem, build_tie_costs(self.distance), budget)
            lower_bound = np.inf if tie_bound == np.inf else lower_bound
        if point is not None and self.geometry.kind != "cosine" and not is_opaque_sum:
            power = 2 if self.geometry.squared else 1
            radius = row_problem.measure_distance(point) ** (1 / power)
            lower_bound = max(lower_bound, compute_lower_bound(row_problem, self._compute_dual_norm, radius) ** power)
        return RowResult(point, lower_bound)

    def _minimize_tie_costs(self, row_problem: RowProblem, budget: Budget) -> RowResult:
        point, lower_bound = self._search_exactly(row_problem, build_tie_costs(self.distance), budget)
        if point is None and lower_bound < np.inf:
            point = search_locally(row_problem, self._create_tangent_solver, None)
        return RowResult(point, lower_bound)

    def _search_exactly(self, row_problem: RowProblem, costs: Costs | None, budget: Budget) -> RowResult:
        """Minimize `costs`, or a distance that has none. The bound is 0 if no solver applies."""
        hidden_unit_count = sum(map(len, self.network.biases[:-1]))
        is_searchable = self.network.activation == "relu" and hidden_unit_count <= MAX_HIDDEN_UNIT_COUNT
        if costs is self.costs and self._is_quadratic_program(row_problem):
            solver = QuadraticSolver(row_problem, self._precision, self.geometry.squared)
            return find_counterfactual(row_problem, solver, budget)
        if costs is not None and (self.is_linear or is_searchable):
            # This solver declines an encoding that it cannot approximate.
            with suppress(Unsupported):
                piecewise_solver = PiecewiseLinearSolver(row_problem, costs)
                point, lower_bound = find_counterfactual(row_problem, piecewise_solver, budget)
                if piecewise_solver.is_estimate and lower_bound < np.inf:
                    lower_bound = piecewise_solver.prove_lower_bound(budget)
                return RowResult(point, lower_bound)
        return RowResult(None, 0.0)

    @cached_property
    def _has_only_affine_numbers(self) -> bool:
        return bool((self.distance.space.is_categorical | (self.network.encoding.kind == "affine")).all())

    def _is_quadratic_program(self, row_problem: RowProblem) -> bool:
        if not (self.is_linear and self._has_only_affine_numbers):
            return False
        # On a grid, the chords between squared costs are a much tighter relaxation than the squares themselves.
        has_grid = (row_problem.domain.step[~self.distance.space.is_categorical] > 0).any()
        has_levels = self.geometry.uses_levels and self.distance.feature_changes.level_positions
        is_smooth_euclidean = self.geometry.kind == "euclidean" and not has_grid and not has_levels
        return is_smooth_euclidean or self.geometry.kind == "mahalanobis"

    def _create_tangent_solver(self, row_problem: RowProblem) -> RowSolver:
        """Create a solver for the local search. Where the distance has no quick one, a similar distance's serves."""
        is_round = self.geometry.kind in ("euclidean", "mahalanobis", "cosine")
        if not (is_round and self._has_only_affine_numbers):
            costs = build_tie_costs(self.distance) if self.costs is None or self.costs.exponent is None else self.costs
            with suppress(Unsupported):
                return PiecewiseLinearSolver(row_problem, costs)
        return QuadraticSolver(row_problem, self._precision, is_squared=False)

    @cached_property
    def _column_weights(self) -> Floats:
        return np.repeat(get_feature_weights(self.distance, self.geometry), np.diff(self.distance.space.offsets))

    @cached_property
    def _precision(self) -> Floats:
        """The matrix of the squared norm in scaled columns, with the weights. Without one, the Euclidean norm's."""
        weights, precision = self._column_weights, self.geometry.precision
        return np.diag(weights**2) if precision is None else precision * np.outer(weights, weights)

    @cached_property
    def _covariance(self) -> Floats:
        return np.linalg.inv(self._precision)

    def _compute_dual_norm(self, gradients: Floats) -> Floats:
        if self.geometry.kind in ("manhattan", "sum"):
            return np.asarray(np.abs(gradients / self._column_weights).max(axis=1))
        return np.asarray(np.sqrt(np.maximum(np.vecdot(gradients @ self._covariance, gradients), 0.0)))
