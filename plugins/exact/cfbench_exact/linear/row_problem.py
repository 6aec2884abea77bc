"""One row as its solvers see it, and what they return."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from cfbench import Bools, Floats, Network, Problem
from cfbench_exact.limits import SearchLimits
from cfbench_exact.linear.conditions import (
    Goal,
    build_goals,
    check_targets,
    compute_least_margin,
    compute_probability_margin,
)
from cfbench_exact.linear.domain import Domain, SideConstraints, build_domain, build_side_constraints


@dataclass
class Budget:
    """The nodes and the time that one row has left."""

    limits: SearchLimits
    node_count: float = 0.0
    start_time: float = field(default_factory=time.perf_counter)

    def is_timed_out(self) -> bool:
        """Whether `limits.max_seconds` have passed."""
        max_seconds = self.limits.max_seconds
        return max_seconds is not None and time.perf_counter() - self.start_time >= max_seconds

    def is_exhausted(self) -> bool:
        """Whether either limit is reached."""
        return self.node_count >= self.limits.max_nodes or self.is_timed_out()


@dataclass(frozen=True, eq=False)
class RowProblem:
    """A problem with one row. Solvers read `domain` and `constraints`, which may be narrower than the problem's."""

    problem: Problem
    network: Network
    goals: list[Goal]
    domain: Domain
    constraints: SideConstraints

    @property
    def row(self) -> Floats:
        """The row's values."""
        return np.asarray(self.problem.rows[0])

    @cached_property
    def inputs(self) -> Floats:
        """The network's inputs at the row."""
        return np.asarray(self.network.encoding.compute_inputs(self.problem.rows)[0])

    @cached_property
    def least_margin(self) -> float:
        """The margin that a candidate needs for the native model to agree; see `compute_least_margin`."""
        deficit = -self.compute_margin(self.network.compute_layer_outputs(self.inputs[None])[-1])
        margin = compute_least_margin(self.network, self.inputs[None], deficit)
        return float((margin + compute_probability_margin(self.problem, self.network))[0])

    def compute_margin(self, scores: Floats) -> Floats:
        """Compute by how much each row of `scores` meets the target."""
        return np.asarray(np.max([goal.compute_margin(scores) for goal in self.goals], axis=0))

    def is_allowed(self, points: Floats) -> Bools:
        """Return whether each point meets all constraints."""
        problem, domain, constraints = self.problem, self.domain, self.constraints
        is_changed = problem.space.changed(problem.rows, points)
        is_inside = ~(is_changed & ((points < domain.low) | (points > domain.high))).any(axis=1)
        is_inside &= (is_changed @ constraints.change_weights.T <= constraints.change_limits).all(axis=1)
        for feature, is_allowed in domain.allowed_categories.items():
            is_inside &= ~is_changed[:, feature] | np.isin(points[:, feature], np.flatnonzero(is_allowed[0]))
        return np.asarray(is_inside & (problem.count_violations(points[None])[0] == 0))

    def measure_distance(self, point: Floats | None) -> float:
        """Return the distance to the point; infinite without one."""
        return np.inf if point is None else float(self.problem.distance(self.problem.rows, point[None])[0])

    def is_counterfactual(self, point: Floats) -> bool:
        """Whether the point meets all constraints, and the native model puts it in the target."""
        return bool(self.is_allowed(point[None])[0] and check_targets(self.problem, self.network, point[None])[0])


def build_row_problem(problem: Problem, network: Network, excluded_sets: Bools) -> RowProblem:
    """Describe a problem with one row. In each row of `excluded_sets`, one of the marked features may not change."""
    goals, constraints = build_goals(problem, network), build_side_constraints(problem)
    for features in excluded_sets:
        constraints = constraints.add_change_limit(features, features.sum() - 1)
    return RowProblem(problem, network, goals, build_domain(problem), constraints)


class RowResult(NamedTuple):
    """The nearest point found, and a lower bound on the distance of any; infinite if there is none."""

    point: Floats | None
    lower_bound: float


class RowSolver(Protocol):
    """Finds the nearest point that meets the linear inequalities of one of the row's goals."""

    def find_point(self, margin: float, budget: Budget, *, is_local: bool) -> RowResult:
        """Search with each inequality tightened by `margin`.

        With `is_local`, a point as near as the last one suffices, and the bound means nothing.
        """

    def refine_approximation(self) -> bool:
        """Improve the solver's own approximation around the last point, and return whether it was inexact there."""
