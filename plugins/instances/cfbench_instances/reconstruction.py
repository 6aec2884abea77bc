"""The reconstruction error of a small autoencoder, which NICE's plausibility reward compares."""

import math
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

import cfbench
from cfbench import Floats

# The hidden layers' widths, as shares of the scaled column count, and their upper limit.
LAYER_SHARES, MAX_LAYER_WIDTH = (1 / 2, 1 / 4, 1 / 2), 128
MAX_TRAINING_ROWS = 5000


class Autoencoder:
    """A tanh network that is trained to reproduce the scaled columns of a sample of `problem.train`."""

    def __init__(self, problem: cfbench.Problem) -> None:
        self._space = problem.space
        rng = np.random.default_rng(problem.seed)
        train = problem.train[rng.permutation(len(problem.train))[:MAX_TRAINING_ROWS]]
        self._means = self._space.compute_scaled_means(train)
        columns = self._space.scaled(train, self._means)
        widths = [min(math.ceil(share * columns.shape[1]), MAX_LAYER_WIDTH) for share in LAYER_SHARES]
        network = MLPRegressor(hidden_layer_sizes=widths, activation="tanh", random_state=int(rng.integers(2**31)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(columns, columns.squeeze(axis=1) if columns.shape[1] == 1 else columns)
        self._network = cfbench.Network(tuple(network.coefs_), tuple(network.intercepts_), "tanh")

    def compute_errors(self, points: Floats) -> Floats:
        """Compute each point's mean squared reconstruction error."""
        columns = self._space.scaled(points, self._means)
        return np.asarray(((self._network.compute_layer_outputs(columns)[-1] - columns) ** 2).mean(axis=1))
