"""Actionable Recourse: the set of grid actions of least percentile shift that flips a linear classifier."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_recourse.actions import ActionGrid, Actions

if TYPE_CHECKING:
    from cfbench_recourse.action_program import Requirements


class ActionableRecourse(cfbench.Explainer):
    """Actionable Recourse: the grid actions of least percentile shift that flip a linear model or a LIME fit."""

    name = "actionable_recourse"
    citation: ClassVar[str] = """@inproceedings{ustun2019actionable,
  title = {Actionable Recourse in Linear Classification},
  author = {Ustun, Berk and Spangher, Alexander and Liu, Yang},
  booktitle = {Proceedings of the Conference on Fairness, Accountability, and Transparency},
  pages = {10--19},
  year = {2019},
  doi = {10.1145/3287560.3287566}
}"""
    needs = frozenset()
    accepts = frozenset({"count", "weights", "steps", "ordered", "transitions"})
    batch_rows = 16

    class Params(cfbench.Params):
        cost: Literal["max", "total", "local"] = Field("max", description="How percentile shifts make up the cost.")
        step: float = Field(0.01, ge=0.001, le=1, description="The grid's spacing, as a share of its range.")
        tail_percent: float = Field(1.0, ge=0, lt=50, description="Percentiles at each end that the grid leaves out.")
        max_rejections: int = Field(
            10, ge=0, description="Solutions that the model may reject before a row is dropped."
        )
        samples: int = Field(cfbench.LimeFitter.DEFAULT_SAMPLE_COUNT, ge=2, description="Model queries for a LIME fit.")
        time_limit: float = Field(30.0, gt=0, description="Seconds for each row.")

    def fit(self, problem: cfbench.Problem) -> None:
        """Build the action grid, and get the model's coefficients if it is linear."""
        self.grid = ActionGrid(problem, self.params.step, self.params.tail_percent)
        self._surrogate_fitter = cfbench.LimeFitter(problem, self.params.samples)
        self._is_linear = False
        with suppress(cfbench.Unsupported):
            self._is_linear = len(problem.network.weights) == 1

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        points = np.repeat(problem.rows[:, None, :], problem.count, axis=1)
        found = np.zeros(points.shape[:2], dtype=bool)
        timed_out = np.zeros(len(points), dtype=bool)
        for row_index in range(len(points)):
            flipset = islice(self._iterate_flipset(problem.select(np.array([row_index]))), problem.count)
            try:
                for rank, point in enumerate(flipset):
                    points[row_index, rank], found[row_index, rank] = point, True
            except TimeoutError:
                timed_out[row_index] = not found[row_index, 0]
        if problem.count == 1:
            points, found = points[:, 0], found[:, 0]
        return cfbench.Candidates(points, found, timed_out=timed_out)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"step": cfbench.Range(0.005, 0.2, log=True), "tail_percent": cfbench.Range(0.0, 5.0)}

    def _iterate_flipset(self, problem: cfbench.Problem) -> Iterator[Floats]:
        """Yield counterfactuals for a one-row problem by rising cost, each with its own set of changed features."""
        from cfbench_recourse.action_program import solve_program

        deadline, row = time.monotonic() + self.params.time_limit, problem.rows[0]
        actions = self.grid.list_actions(problem, self.params.cost)
        if not len(actions.costs):
            return
        build_requirements = _build_linear_requirements if self._is_linear else self._build_surrogate_requirements
        alternatives = build_requirements(problem, actions)
        excluded: list[cfbench.Bools] = []
        minimizes_max, rejection_count = self.params.cost == "max", 0
        min_cost_limit = 0.0
        while rejection_count <= self.params.max_rejections:
            solutions = (
                solve_program(
                    actions,
                    requirements,
                    minimizes_max=minimizes_max,
                    min_cost_limit=min_cost_limit,
                    max_changes=problem.space.max_changes,
                    excluded=excluded,
                    deadline=deadline,
                )
                for requirements in alternatives
            )
            choices = [actions.select(chosen) for chosen in solutions if chosen is not None]
            if not choices:
                return
            best = min(choices, key=lambda choice: (choice.costs.max() if minimizes_max else 0, choice.costs.sum()))
            # A further exclusion cannot lower the least largest cost.
            min_cost_limit = float(best.costs.max())
            point = row.copy()
            point[best.features] = best.values
            excluded.append(problem.space.changed(row, point))
            if problem.flips(point[None])[0]:
                yield point
            else:
                rejection_count += 1

    def _build_surrogate_requirements(self, problem: cfbench.Problem, actions: Actions) -> list[Requirements]:
        from cfbench_recourse.action_program import Requirements

        surrogate = self._surrogate_fitter.fit_surrogate(problem, 0)
        if surrogate is None:
            return []
        score = problem.space.scaled(problem.rows) @ surrogate.coefficients
        gains = problem.space.scaled(actions.apply_each(problem.rows[0])) - problem.space.scaled(problem.rows)
        return [Requirements((gains @ surrogate.coefficients)[None], -score - surrogate.intercept)]


def _build_linear_requirements(problem: cfbench.Problem, actions: Actions) -> list[Requirements]:
    """Build, for each target class, the conditions that its score exceeds every other class's.

    Each input of the model depends on one feature, so the actions' gains add up even through bins or a logarithm.
    """
    from cfbench_recourse.action_program import Requirements

    network = problem.network
    scores = network.compute_scores(problem.rows)[0]
    gains = (network.compute_scores(actions.apply_each(problem.rows[0])) - scores).T
    if len(scores) == 2 and network.rule is not None:
        scores = scores - [0, network.rule.threshold]
    return [
        Requirements(np.delete(gains[target] - gains, target, axis=0), np.delete(scores - scores[target], target))
        for target in np.flatnonzero(problem.targets[0])
    ]
