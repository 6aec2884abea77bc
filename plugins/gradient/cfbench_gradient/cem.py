"""The Contrastive Explanation Method's pertinent negative: FISTA on a hinge loss plus an elastic net."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.descent import DescentExplainer, Fista, Iterate, run_descent
from cfbench_gradient.margin import MIN_MARGIN, ModelMargin
from cfbench_gradient.relaxation import ACCEPTED_OPTIONS, Relaxation, build_candidates, count_changed_columns

# Multiplies the hinge's weight after each round, until one has flipped the model.
WEIGHT_GROWTH = 10.0


class Cem(DescentExplainer):
    """CEM's pertinent negative: FISTA on a hinge loss plus an elastic net, with bisection of the hinge's weight."""

    name = "cem"
    citation: ClassVar[str] = """@inproceedings{dhurandhar2018explanations,
  title = {Explanations based on the Missing: Towards Contrastive Explanations with Pertinent Negatives},
  author = {Dhurandhar, Amit and Chen, Pin-Yu and Luss, Ronny and Tu, Chun-Chen and Ting, Paishun and
    Shanmugam, Karthikeyan and Das, Payel},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2018}
}"""
    needs = frozenset({"gradients"})
    accepts = ACCEPTED_OPTIONS

    class Params(cfbench.Params):
        kappa: float = Field(0.0, ge=0, description="The required margin of the target class, in logits.")
        beta: float = Field(0.1, ge=0, description="The L1 norm's weight, beside the squared L2 norm.")
        shrinkage: Literal["authors", "proximal"] = Field(
            "authors", description="The soft threshold: `beta`, or `beta` times the step size."
        )
        hinge_weight: float = Field(10.0, gt=0, description="The hinge's weight in the first round.")
        rounds: int = Field(9, ge=1, le=50, description="Rounds of the search for that weight.")
        learning_rate: float = Field(0.01, gt=0, description="The first step size, on scaled features.")
        iterations: int = Field(1000, ge=1, description="Steps in each round.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        row_count = len(problem.rows)
        points, costs = problem.rows.copy(), np.full(row_count, np.inf)
        weights = np.full(row_count, self.params.hinge_weight)
        lower_weights, upper_weights = np.zeros(row_count), np.full(row_count, np.inf)
        for _ in range(self.params.rounds):
            round_points, round_costs = self._run_round(problem, weights)
            is_better, has_flipped = round_costs < costs, np.isfinite(round_costs)
            points[is_better], costs[is_better] = round_points[is_better], round_costs[is_better]
            lower_weights = np.where(has_flipped, lower_weights, weights)
            upper_weights = np.where(has_flipped, weights, upper_weights)
            weights = np.where(np.isinf(upper_weights), weights * WEIGHT_GROWTH, (lower_weights + upper_weights) / 2)
        return build_candidates(problem, points, costs)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {
            "beta": cfbench.Range(0.01, 10.0, log=True),
            "hinge_weight": cfbench.Range(0.1, 100.0, log=True),
            "learning_rate": cfbench.Range(0.001, 0.1, log=True),
        }

    def _run_round(self, problem: cfbench.Problem, weights: Floats) -> tuple[Floats, Floats]:
        """Return the iterates of least elastic net that reach the margin `kappa`, and that cost."""
        params, relaxation, margin = self.params, Relaxation(problem), ModelMargin(problem)
        column_counts = count_changed_columns(problem.space)

        def evaluate_moves(moves: Floats) -> Iterate:
            points = relaxation.build_points(moves)
            margins, scaled_gradient = margin.compute_gradient(points)
            is_reached = margins > params.kappa + MIN_MARGIN
            slopes = np.where(is_reached, 0.0, -weights)
            gradient = slopes[:, None] * relaxation.convert_gradient(moves, scaled_gradient)
            sizes = relaxation.compute_move_sizes(points)
            costs = (column_counts * (params.beta * sizes + sizes**2)).sum(axis=1)
            return Iterate(points, np.where(is_reached, costs, np.inf), gradient + 2 * column_counts * moves)

        def compute_thresholds(learning_rate: float) -> Floats:
            thresholds: Floats = params.beta * column_counts
            return thresholds * learning_rate if params.shrinkage == "proximal" else thresholds

        optimizer = Fista(compute_thresholds, params.learning_rate, relaxation.bounds, params.iterations)
        return run_descent(evaluate_moves, optimizer, params.iterations)
