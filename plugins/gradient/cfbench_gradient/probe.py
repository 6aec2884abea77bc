"""PROBE: a counterfactual that Gaussian noise invalidates with at most a chosen probability."""

from typing import ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.descent import Adam, DescentExplainer, Iterate, run_descent
from cfbench_gradient.margin import MIN_MARGIN, ModelMargin, find_network
from cfbench_gradient.relaxation import (
    ACCEPTED_OPTIONS,
    Relaxation,
    build_candidates,
    count_changed_columns,
    get_numeric_gradient,
)

# The weight of the hinge on the invalidation rate, and the probability that the cross-entropy is measured from.
INVALIDATION_WEIGHT = 3.0
TARGET_PROBABILITY = 0.55
# The least standard deviation of the margin under noise, for a point whose numbers have no gradient.
MIN_DEVIATION = 1e-12


class Probe(DescentExplainer):
    """PROBE: Adam on the L1 distance, a cross-entropy, and a hinge on the invalidation rate under Gaussian noise."""

    name = "probe"
    citation: ClassVar[str] = """@inproceedings{pawelczyk2023probabilistically,
  title = {Probabilistically Robust Recourse: Navigating the Trade-offs between Costs and Robustness in Algorithmic
    Recourse},
  author = {Pawelczyk, Martin and Datta, Teresa and van den Heuvel, Johannes and Kasneci, Gjergji and
    Lakkaraju, Himabindu},
  booktitle = {International Conference on Learning Representations},
  year = {2023}
}"""
    needs = frozenset({"gradients"})
    accepts = ACCEPTED_OPTIONS

    class Params(cfbench.Params):
        invalidation_rate: float = Field(0.45, gt=0, lt=1, description="The highest invalidation rate to aim for.")
        tolerance: float = Field(0.005, ge=0, description="How far the measured rate may exceed it.")
        variance: float = Field(0.01, gt=0, description="Variance of the noise, on scaled numbers.")
        samples: int = Field(10_000, ge=1, le=1_000_000, description="Noisy copies that measure the rate.")
        distance_weight: float = Field(5.0, ge=0, description="The L1 distance's weight in the first round.")
        weight_decrement: float = Field(0.1, ge=0.001, description="What each round subtracts from it, down to 0.")
        learning_rate: float = Field(0.07, gt=0, description="Adam's step size, on scaled features.")
        iterations: int = Field(500, ge=1, description="Steps in each round.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        params = self.params
        points, costs = problem.rows.copy(), np.full(len(problem.rows), np.inf)
        generators = [problem.rng(row_index) for row_index in range(len(points))]
        margins, gradient = ModelMargin(problem).compute_gradient(problem.rows)
        gains = Relaxation(problem).compute_steepest_gain(gradient, count_changed_columns(problem.space))
        # Skip the rounds whose weight makes the row itself a local minimum.
        critical_weights = -gains * self._differentiate_loss(problem.space, margins, gradient)[1]
        round_indices = np.floor((params.distance_weight - critical_weights) / params.weight_decrement + 1).clip(min=0)
        moves, pending = np.zeros_like(points), np.flatnonzero(gains > 0)
        while len(pending):
            weights = (params.distance_weight - round_indices[pending] * params.weight_decrement).clip(min=0)
            points[pending], costs[pending], moves[pending] = self._run_round(
                problem.select(pending), moves[pending], weights
            )
            for index in pending[np.isfinite(costs[pending])]:
                rate = self._measure_rate(problem.select(np.array([index])), points[index], generators[index])
                if rate > params.invalidation_rate + params.tolerance:
                    costs[index] = np.inf
            round_indices += 1
            pending = pending[np.isinf(costs[pending]) & (weights > 0)]
        return build_candidates(problem, points, costs)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"learning_rate": cfbench.Range(0.001, 0.1, log=True), "distance_weight": cfbench.Range(0.5, 10.0)}

    def _differentiate_loss(
        self, space: cfbench.FeatureSpace, margins: Floats, scaled_gradient: Floats
    ) -> tuple[Floats, Floats]:
        """Return the first-order invalidation rates, and the loss's derivatives with respect to the margins."""
        from scipy.special import expit, ndtr

        variances = self.params.variance * (get_numeric_gradient(space, scaled_gradient) ** 2).sum(axis=1)
        deviations = np.maximum(np.sqrt(variances), MIN_DEVIATION)
        rates = ndtr(-margins / deviations)
        densities = np.exp(-((margins / deviations) ** 2) / 2) / (np.sqrt(2 * np.pi) * deviations)
        hinge_slopes = np.where(rates > self.params.invalidation_rate, -densities, 0.0)
        return rates, INVALIDATION_WEIGHT * hinge_slopes + expit(margins) - TARGET_PROBABILITY

    def _run_round(self, problem: cfbench.Problem, start: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the last iterates that flip at a low enough first-order rate, their costs, and the last moves."""
        relaxation, margin = Relaxation(problem), ModelMargin(problem)
        relaxation.choose_destinations(margin.compute_gradient(problem.rows)[1])
        l1_weights = weights[:, None] * count_changed_columns(problem.space)

        def evaluate_moves(moves: Floats) -> Iterate:
            points = relaxation.build_points(moves)
            margins, scaled_gradient = margin.compute_gradient(points)
            rates, slopes = self._differentiate_loss(problem.space, margins, scaled_gradient)
            gradient = slopes[:, None] * relaxation.convert_gradient(moves, scaled_gradient)
            is_eligible = (margins > MIN_MARGIN) & (rates <= self.params.invalidation_rate + self.params.tolerance)
            return Iterate(points, np.where(is_eligible, 0.0, np.inf), gradient + l1_weights * np.sign(moves))

        optimizer = Adam(start, self.params.learning_rate, relaxation.bounds, amsgrad=True)
        return *run_descent(evaluate_moves, optimizer, self.params.iterations), optimizer.variables

    def _measure_rate(self, problem: cfbench.Problem, point: Floats, rng: np.random.Generator) -> float:
        """Measure the share of noisy copies of `point` that miss the target of the only row of `problem`."""
        space, network = problem.space, find_network(problem)
        copies = np.tile(point, (self.params.samples, 1))
        numeric = np.flatnonzero(~space.is_categorical)
        deviations = np.sqrt(self.params.variance) * space.scale[numeric]
        copies[:, numeric] += rng.normal(0.0, deviations, (len(copies), len(numeric)))
        # A transformer that is not affine, such as a logarithm, may fail outside the training range.
        is_clipped = True if network is None else network.encoding.kind != "affine"
        np.copyto(copies, copies.clip(np.fmin(space.minimum, point), np.fmax(space.maximum, point)), where=is_clipped)
        return float(np.mean(ModelMargin(problem).compute_gradient(copies)[0] <= 0))
