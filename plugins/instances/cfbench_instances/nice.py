"""NICE: copy features from the nearest unlike neighbour, best first, until the prediction flips."""

from functools import partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats, Ints
from cfbench_instances.anchors import find_anchors, is_counterfactual

# The authors add this to the denominator of the proximity reward.
DISTANCE_EPSILON = 1e-11
# Maximum size of one array of trial points, which bounds memory on wide data.
MAX_TRIAL_VALUES = 2**22


class Nice(cfbench.Explainer):
    """NICE: features of the nearest unlike neighbour, copied best first until the prediction flips."""

    name = "nice"
    citation: ClassVar[str] = """@article{brughmans2024nice,
  title = {{NICE}: an algorithm for nearest instance counterfactual explanations},
  author = {Brughmans, Dieter and Leyman, Pieter and Martens, David},
  journal = {Data Mining and Knowledge Discovery},
  volume = {38},
  number = {5},
  pages = {2665--2703},
  year = {2024},
  doi = {10.1007/s10618-023-00930-y}
}"""
    libraries = ("scikit-learn",)
    needs = frozenset({"probabilities"})
    accepts = frozenset({"min_probability", "weights", "steps", "ordered", "transitions", "rules"})

    class Params(cfbench.Params):
        reward: Literal["sparsity", "proximity", "plausibility", "none"] = Field(
            "sparsity", description="What ranks the features to copy; `none` returns the neighbour."
        )
        justified: bool = Field(True, description="Use only training rows whose label equals their prediction.")
        neighbours: int = Field(256, ge=1, description="Training rows to try, where constraints alter them.")

    def fit(self, problem: cfbench.Problem) -> None:
        """Index the training rows, and train the autoencoder of the plausibility reward."""
        self._index = cfbench.NeighbourIndex(problem.space, problem.train)
        self._is_justified = np.ones(len(problem.train), dtype=bool)
        if self.params.justified and problem.train_labels is not None:
            self._is_justified = problem.train_labels == problem.train_predicted
        if self.params.reward == "plausibility":
            from cfbench_instances.reconstruction import Autoencoder

            self.autoencoder = Autoencoder(problem)

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        def find_neighbours(row_index: int, count: int) -> Ints:
            is_eligible = problem.get_train_flips(row_index) & self._is_justified
            return np.ravel(self._index.find_nearest(problem.rows[[row_index]], count, is_eligible)[1])

        is_valid = partial(is_counterfactual, problem)
        anchors, owners = find_anchors(problem, find_neighbours, is_valid, 1, self.params.neighbours)
        points = problem.rows.copy()
        points[owners] = anchors
        if self.params.reward != "none":
            block_size = max(MAX_TRIAL_VALUES // len(problem.space) ** 2, 1)
            for start in range(0, len(owners), block_size):
                block = owners[start : start + block_size]
                points[block] = self._copy_features(problem.select(block), points[block])
        return cfbench.Candidates(points, found=np.isin(np.arange(len(points)), owners))

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"neighbours": cfbench.Range(1, 1024, log=True)}

    def _copy_features(self, problem: cfbench.Problem, anchors: Floats) -> Floats:
        """Copy one feature a round from each row's anchor, which meets the target, until the row's point does."""
        points = problem.rows.copy()
        probabilities = np.array(problem.predict_proba(points))
        distances = cfbench.compute_differences(problem.space, points, anchors)
        pending = np.arange(len(points))
        while len(pending):
            is_different = problem.space.changed(points[pending], anchors[pending])
            positions, features = np.nonzero(is_different)
            owners = pending[positions]
            trials = points[owners]
            trials[np.arange(len(trials)), features] = anchors[owners, features]
            trial_probabilities = problem.predict_proba(trials)
            gains = np.where(problem.targets[owners], trial_probabilities - probabilities[owners], -np.inf).max(axis=1)
            if self.params.reward == "proximity":
                gains = gains / (distances[owners, features] + DISTANCE_EPSILON)
            elif self.params.reward == "plausibility":
                errors = self.autoencoder.compute_errors(points[pending])[positions]
                gains = gains * (errors - self.autoencoder.compute_errors(trials))
            # Trials are grouped by row, and the sort is stable, so a tie goes to the first feature.
            best = np.lexsort((-gains, positions))[np.searchsorted(positions, np.arange(len(pending)))]
            points[pending], probabilities[pending] = trials[best], trial_probabilities[best]
            pending = pending[~is_counterfactual(problem, points[pending], pending) & (is_different.sum(axis=1) > 1)]
        return points
