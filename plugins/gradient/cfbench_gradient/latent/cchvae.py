"""C-CHVAE: sample ever larger shells around the row's latent mean until a decoded point flips."""

from typing import ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_gradient.latent.autoencoder import AutoencoderExplainer, AutoencoderParams
from cfbench_gradient.relaxation import count_changed_columns


class Cchvae(AutoencoderExplainer):
    """C-CHVAE: the nearest flipping point decoded from ever larger shells in an autoencoder's latent space."""

    name = "cchvae"
    citation: ClassVar[str] = """@inproceedings{pawelczyk2020learning,
  title = {Learning Model-Agnostic Counterfactual Explanations for Tabular Data},
  author = {Pawelczyk, Martin and Broelemann, Klaus and Kasneci, Gjergji},
  booktitle = {Proceedings of The Web Conference 2020},
  pages = {3126--3132},
  year = {2020},
  doi = {10.1145/3366423.3380087}
}"""
    needs = frozenset()
    accepts = frozenset({"regression", "min_probability", "weights", "steps", "ordered", "transitions", "rules"})
    batch_rows = 32

    class Params(AutoencoderParams):
        samples: int = Field(300, ge=1, le=10_000, description="Points in each shell.")
        step: float = Field(0.1, gt=0, description="The width of a shell, in the latent L1 norm.")
        max_shells: int = Field(1000, ge=1, description="Shells after which a row ends as not found.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        space, rows, autoencoder = problem.space, problem.rows, self.autoencoder
        points, found = rows.copy(), np.zeros(len(rows), dtype=bool)
        if autoencoder is None:
            return cfbench.Candidates(points, found)
        means, conditions = autoencoder.encode_rows(rows), autoencoder.build_conditions(rows)
        generators = [problem.rng(row_index) for row_index in range(len(rows))]
        for shell_index in range(self.params.max_shells):
            if not len(pending := np.flatnonzero(~found)):
                break
            offsets = [self._draw_offsets(generators[owner], shell_index, means.shape[2]) for owner in pending]
            activations = autoencoder.run_decoder(means[pending] + offsets, conditions[pending])
            samples = problem.project(autoencoder.build_points(rows[pending], activations), pending)
            flips = problem.flips(samples.reshape(-1, len(space)), np.repeat(pending, self.params.samples))
            flips = flips.reshape(len(pending), -1)
            if flips.any():
                flips &= problem.count_violations(samples, pending) == 0
            for index in np.flatnonzero(flips.any(axis=1)):
                owner, flipping = pending[index], samples[index, flips[index]]
                distances = cfbench.compute_differences(space, rows[owner], flipping) @ count_changed_columns(space)
                points[owner], found[owner] = flipping[distances.argmin()], True
        return cfbench.Candidates(points, found)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"step": cfbench.Range(0.02, 1.0, log=True), "kl_weight": cfbench.Range(0.01, 1.0, log=True)}

    def _draw_offsets(self, rng: np.random.Generator, shell_index: int, latent_size: int) -> Floats:
        """Draw normal directions, with L1 norms that are uniform in the shell."""
        directions = rng.standard_normal((self.params.samples, latent_size))
        radii = self.params.step * rng.uniform(shell_index, shell_index + 1, (self.params.samples, 1))
        return np.asarray(directions * radii / np.abs(directions).sum(axis=1, keepdims=True))
