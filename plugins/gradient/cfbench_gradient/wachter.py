"""Wachter's method: minimize a weighted squared error of the probability, plus the MAD-weighted L1 distance."""

from typing import ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.descent import Adam, DescentExplainer, Iterate, run_descent
from cfbench_gradient.margin import MAX_LOG_ODDS, MIN_MARGIN, ModelMargin
from cfbench_gradient.relaxation import ACCEPTED_OPTIONS, Relaxation, build_candidates, compute_moments


class Wachter(DescentExplainer):
    """Wachter: Adam on a squared error plus the MAD-weighted L1 distance, with a rising weight on the error."""

    name = "wachter"
    citation: ClassVar[str] = """@article{wachter2018counterfactual,
  title = {Counterfactual Explanations without Opening the Black Box: Automated Decisions and the {GDPR}},
  author = {Wachter, Sandra and Mittelstadt, Brent and Russell, Chris},
  journal = {Harvard Journal of Law \\& Technology},
  volume = {31},
  pages = {841--887},
  year = {2018}
}"""
    needs = frozenset({"gradients"})
    accepts = ACCEPTED_OPTIONS

    class Params(cfbench.Params):
        target_probability: float = Field(0.55, gt=0.5, le=1, description="The output that the error is measured from.")
        learning_rate: float = Field(0.01, gt=0, description="Adam's step size, on scaled features.")
        iterations: int = Field(1000, ge=1, description="Steps in each round.")
        weight_growth: float = Field(2.0, gt=1, le=100, description="Multiplies the error's weight in each round.")
        max_rounds: int = Field(12, ge=1, le=50, description="Rounds after which a row ends as not found.")

    def fit(self, problem: cfbench.Problem) -> None:
        """Compute the cost of a scaled move: the range over the median absolute deviation."""
        train = np.ma.masked_invalid(problem.train)
        deviations = np.ma.median(np.abs(train - np.ma.median(train, axis=0)), axis=0).filled(0.0)
        deviations = np.where(deviations > 0, deviations, compute_moments(problem)[1])
        self._feature_costs = np.where(problem.space.is_categorical, 1.0, problem.space.scale / deviations)

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        points, costs = problem.rows.copy(), np.full(len(problem.rows), np.inf)
        margins, gradient = ModelMargin(problem).compute_gradient(problem.rows)
        gains = Relaxation(problem).compute_steepest_gain(gradient, self._feature_costs)
        pending = np.flatnonzero(gains > 0)
        # Up to this weight, the row itself is a local minimum.
        weights = -1 / (gains[pending] * self._differentiate_error(margins[pending]))
        moves = np.zeros_like(points[pending])
        for _ in range(self.params.max_rounds):
            if not len(pending):
                break
            weights = weights * self.params.weight_growth
            points[pending], costs[pending], moves = self._run_round(problem.select(pending), moves, weights)
            is_pending = np.isinf(costs[pending])
            pending, moves, weights = pending[is_pending], moves[is_pending], weights[is_pending]
        return build_candidates(problem, points, costs)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {
            "target_probability": cfbench.Range(0.51, 1.0),
            "learning_rate": cfbench.Range(0.001, 0.1, log=True),
            "weight_growth": cfbench.Range(1.2, 10.0, log=True),
        }

    def _differentiate_error(self, margins: Floats) -> Floats:
        from scipy.special import expit

        probabilities = expit(margins.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
        return np.asarray(2 * (probabilities - self.params.target_probability) * probabilities * (1 - probabilities))

    def _run_round(self, problem: cfbench.Problem, start: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the nearest flipping iterates, their distances, and the last moves."""
        relaxation, margin = Relaxation(problem), ModelMargin(problem)
        relaxation.choose_destinations(margin.compute_gradient(problem.rows)[1])

        def evaluate_moves(moves: Floats) -> Iterate:
            points = relaxation.build_points(moves)
            margins, scaled_gradient = margin.compute_gradient(points)
            slopes = weights * self._differentiate_error(margins)
            gradient = slopes[:, None] * relaxation.convert_gradient(moves, scaled_gradient)
            distances = (self._feature_costs * relaxation.compute_move_sizes(points)).sum(axis=1)
            costs = np.where(margins > MIN_MARGIN, distances, np.inf)
            return Iterate(points, costs, gradient + self._feature_costs * np.sign(moves))

        optimizer = Adam(start, self.params.learning_rate, relaxation.bounds)
        return *run_descent(evaluate_moves, optimizer, self.params.iterations), optimizer.variables
