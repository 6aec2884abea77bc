"""ROAR: a counterfactual that survives the worst bounded shift of a linear model's coefficients.

With every coefficient and the intercept shifted by at most `delta`, the least margin at the standardized point z is
`margin(z) - delta * (|z|_1 + 1)`. The one-hot columns of a category add 1 to that norm, whichever is set.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.descent import Adam, DescentExplainer, Iterate, run_descent
from cfbench_gradient.margin import ModelMargin, find_network
from cfbench_gradient.relaxation import (
    ACCEPTED_OPTIONS,
    Relaxation,
    build_candidates,
    compute_moments,
    count_changed_columns,
)


class Roar(DescentExplainer):
    """ROAR: Adam on the L1 distance plus the cross-entropy under the worst shift of a linear model or a LIME fit."""

    name = "roar"
    citation: ClassVar[str] = """@inproceedings{upadhyay2021robust,
  title = {Towards Robust and Reliable Algorithmic Recourse},
  author = {Upadhyay, Sohini and Joshi, Shalmali and Lakkaraju, Himabindu},
  booktitle = {Advances in Neural Information Processing Systems},
  volume = {34},
  pages = {16926--16937},
  year = {2021}
}"""
    needs = frozenset()
    accepts = ACCEPTED_OPTIONS

    class Params(cfbench.Params):
        delta: float = Field(0.1, ge=0, description="The largest shift of each standardized coefficient.")
        distance_weight: float = Field(0.1, ge=0, description="The L1 distance's weight.")
        learning_rate: float = Field(0.001, gt=0, description="Adam's step size, on standardized features.")
        tolerance: float = Field(1e-4, ge=0, description="The change of the loss in one step at which a row stops.")
        iterations: int = Field(10_000, ge=1, description="The most steps.")
        samples: int = Field(cfbench.LimeFitter.DEFAULT_SAMPLE_COUNT, ge=2, description="Model queries for a LIME fit.")

    def fit(self, problem: cfbench.Problem) -> None:
        """Compute the standardization, and find whether the model is linear in the features."""
        self._means, self._deviations = compute_moments(problem)
        self._surrogate_fitter = cfbench.LimeFitter(problem, self.params.samples)
        network = find_network(problem)
        self._is_linear = (
            network is not None
            and len(network.weights) == 1
            and (network.has_softmax_probabilities or problem.target.min_probability is None)
            and bool((problem.space.is_categorical | (network.encoding.kind == "affine")).all())
        )

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        from scipy.special import expit

        params, space = self.params, problem.space
        relaxation = Relaxation(problem, self._deviations)
        l1_weights = params.distance_weight * count_changed_columns(space)
        compute_margin = ModelMargin(problem).compute_gradient if self._is_linear else self._fit_surrogates(problem)

        def evaluate_moves(moves: Floats) -> Iterate:
            points = relaxation.build_points(moves)
            margins, scaled_gradient = compute_margin(points)
            standardized = (
                np.where(space.is_categorical | np.isnan(points), 0.0, points - self._means) / self._deviations
            )
            norms = np.abs(standardized).sum(axis=1) + np.count_nonzero(space.is_categorical)
            worst_margins = margins - params.delta * (norms + 1)
            worst_gradient = relaxation.convert_gradient(moves, scaled_gradient) - params.delta * np.sign(standardized)
            losses = np.logaddexp(0.0, -worst_margins) + (l1_weights * relaxation.compute_move_sizes(points)).sum(
                axis=1
            )
            gradient = l1_weights * np.sign(moves) - expit(-worst_margins)[:, None] * worst_gradient
            return Iterate(points, losses, gradient)

        start = np.zeros_like(problem.rows)
        optimizer = Adam(start, params.learning_rate, relaxation.bounds, tolerance=params.tolerance)
        return build_candidates(problem, *run_descent(evaluate_moves, optimizer, params.iterations))

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"distance_weight": cfbench.Range(0.1, 1.0, step=0.1)}

    def _fit_surrogates(self, problem: cfbench.Problem) -> Callable[[Floats], tuple[Floats, Floats]]:
        """Return a function like `ModelMargin.compute_gradient`. A row without a surrogate has a margin of 0."""
        coefficients, intercepts = np.zeros_like(problem.space.scaled(problem.rows)), np.zeros(len(problem.rows))
        for row_index in range(len(problem.rows)):
            if (surrogate := self._surrogate_fitter.fit_surrogate(problem, row_index)) is not None:
                coefficients[row_index], intercepts[row_index] = surrogate
        return lambda points: ((problem.space.scaled(points) * coefficients).sum(axis=1) + intercepts, coefficients)
