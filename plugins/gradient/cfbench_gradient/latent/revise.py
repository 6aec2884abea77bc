"""REVISE: descend a cross-entropy plus the L1 distance in the latent space of an autoencoder."""

from typing import ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.descent import Adam, Iterate, run_descent
from cfbench_gradient.latent.autoencoder import AutoencoderExplainer, AutoencoderParams
from cfbench_gradient.margin import MIN_MARGIN, ModelMargin
from cfbench_gradient.relaxation import ACCEPTED_OPTIONS, build_candidates


class Revise(AutoencoderExplainer):
    """REVISE: Adam in an autoencoder's latent space, on the decoded point's cross-entropy and L1 distance."""

    name = "revise"
    citation: ClassVar[str] = """@misc{joshi2019realistic,
  title = {Towards Realistic Individual Recourse and Actionable Explanations in Black-Box Decision Making Systems},
  author = {Joshi, Shalmali and Koyejo, Oluwasanmi and Vijitbenjaronk, Warut and Kim, Been and Ghosh, Joydeep},
  year = {2019},
  eprint = {1907.09615},
  archiveprefix = {arXiv}
}"""
    needs = frozenset({"gradients"})
    accepts = ACCEPTED_OPTIONS

    class Params(AutoencoderParams):
        distance_weight: float = Field(0.5, ge=0, description="The L1 distance's weight.")
        learning_rate: float = Field(0.1, gt=0, description="Adam's step size, in the latent space.")
        iterations: int = Field(1000, ge=1, description="Steps of Adam.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        from scipy.special import expit

        space, rows, autoencoder = problem.space, problem.rows, self.autoencoder
        if autoencoder is None:
            return cfbench.Candidates(rows, np.zeros(len(rows), dtype=bool))
        margin, weight = ModelMargin(problem), self.params.distance_weight
        conditions, scaled_rows = autoencoder.build_conditions(rows), space.scaled(rows)
        low, high = problem.compute_limits()
        column_features = np.repeat(np.arange(len(space)), np.diff(space.offsets))

        def evaluate_latents(latents: Floats) -> Iterate:
            activations = autoencoder.run_decoder(latents[:, None], conditions)
            decoded = autoencoder.build_points(rows, activations)[:, 0]
            points = space.project_onto_box(rows, decoded, low, high)
            margins, margin_gradient = margin.compute_gradient(points)
            changes = space.scaled(points) - scaled_rows
            losses = np.logaddexp(0.0, -margins) + weight * np.abs(changes).sum(axis=1)
            gradient = weight * np.sign(changes) - expit(-margins)[:, None] * margin_gradient
            # A number that is clipped to a limit passes on only a gradient that leads back inside.
            overshoot = np.where(space.is_categorical, 0.0, decoded - decoded.clip(low, high))
            gradient[gradient * overshoot[:, column_features] < 0] = 0.0
            costs = np.where(margins > MIN_MARGIN, losses, np.inf)
            return Iterate(points, costs, autoencoder.compute_latent_gradient(activations, gradient))

        optimizer = Adam(autoencoder.encode_rows(rows)[:, 0], self.params.learning_rate)
        return build_candidates(problem, *run_descent(evaluate_latents, optimizer, self.params.iterations))

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {
            "distance_weight": cfbench.Range(0.01, 10.0, log=True),
            "learning_rate": cfbench.Range(0.005, 0.5, log=True),
            "kl_weight": cfbench.Range(0.01, 1.0, log=True),
        }
