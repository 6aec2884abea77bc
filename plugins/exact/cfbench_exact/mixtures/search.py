"""The incumbents of a problem, over several searches of surrogate tables."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from cfbench import Bools, Candidates, Floats, Geometry, Ints, NodeTable, Problem, Target
from cfbench_exact import trees
from cfbench_exact.limits import SearchLimits
from cfbench_exact.trees.solver import find_warm_start


class Surrogate(NamedTuple):
    """The first two arguments of `Problem.with_surrogate`."""

    key: Hashable
    build_table: Callable[[], NodeTable]


class SurrogateResult(NamedTuple):
    """For each searched row: the surrogate's nearest point, whether there is one, and the bound on its distance."""

    points: Floats
    found: Bools
    lower_bound: Floats
    is_valid: Bools
    """Whether the point is also a counterfactual of the model."""


class SurrogateSearch:
    """Searches surrogates, and keeps each row's nearest point that the model itself accepts."""

    def __init__(self, problem: Problem, excluded_sets: Bools, geometry: Geometry, limits: SearchLimits) -> None:
        self.problem = problem
        self.excluded_sets = excluded_sets
        self.geometry = geometry
        self.limits = limits
        self.incumbents = problem.rows.copy()
        self.incumbent_distance = np.full(len(problem.rows), np.inf)
        self.is_timed_out = np.zeros(len(problem.rows), dtype=bool)
        self.untested: list[tuple[Ints, Floats]] = []
        """Rows, and a point for each."""

    def solve_surrogate(self, surrogate: Surrogate, rows: Ints, target: Target, effort: float) -> SurrogateResult:
        """Search `rows` for the surrogate's `target`, with the fraction `effort` of the limits."""
        result = self._search_surrogate(surrogate, rows, target, effort)
        found = np.asarray(result.found)
        is_valid = found.copy()
        is_valid[found] = self._test_points(rows[found], result.points[found])
        return SurrogateResult(result.points, found, np.asarray(result.lower_bound), is_valid)

    def bound_surrogate(self, surrogate: Surrogate, rows: Ints, target: Target, effort: float) -> Floats:
        """Return the bounds of `solve_surrogate`. Its points are tested at the end, in one call of the model."""
        result = self._search_surrogate(surrogate, rows, target, effort)
        self.untested.append((rows[result.found], result.points[result.found]))
        return np.asarray(result.lower_bound)

    def _search_surrogate(self, surrogate: Surrogate, rows: Ints, target: Target, effort: float) -> Candidates:
        result = trees.solve_problem(
            self.problem.select(rows).with_surrogate(*surrogate, target),
            self.excluded_sets[rows],
            np.zeros(len(rows)),
            geometry=self.geometry,
            limits=self.limits.scale_by(effort),
        )
        self.is_timed_out[rows] |= np.asarray(result.timed_out)
        return result

    def _test_points(self, rows: Ints, points: Floats) -> Bools:
        """Return which points the model accepts, and let those replace farther incumbents."""
        is_valid = self.problem.flips(points, rows)
        if is_valid.any():
            self._update_incumbents(rows[is_valid], points[is_valid])
        return is_valid

    def _update_incumbents(self, rows: Ints, points: Floats) -> None:
        distance = self.problem.distance(self.problem.rows[rows], points)
        # A row may occur several times, and `np.unique` gives its first occurrence in `order`.
        order = np.argsort(distance, kind="stable")
        nearest = order[np.unique(rows[order], return_index=True)[1]]
        nearer = nearest[distance[nearest] < self.incumbent_distance[rows[nearest]]]
        self.incumbents[rows[nearer]] = points[nearer]
        self.incumbent_distance[rows[nearer]] = distance[nearer]

    def build_candidates(self, lower_bound: Floats) -> Candidates:
        """Return the incumbents. A row that has none, and may be feasible, gets the nearest training row that flips."""
        if self.untested:
            self._test_points(*map(np.concatenate, zip(*self.untested, strict=True)))
        infeasible = lower_bound == np.inf
        for row in np.flatnonzero((self.incumbent_distance == np.inf) & ~infeasible).tolist():
            if (point := find_warm_start(self.problem, row, self.excluded_sets[row])) is not None:
                self._update_incumbents(np.array([row]), point[None])
        found = self.incumbent_distance < np.inf
        return Candidates(self.incumbents, found, infeasible, self.is_timed_out & ~found & ~infeasible, lower_bound)
