"""A local logistic surrogate of any model, for methods that are defined on linear models.

This is tabular LIME (Ribeiro, Singh and Guestrin, KDD 2016) with all features and no discretisation, and with logistic
regression on the model's decisions in place of ridge regression on its probabilities.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cfbench.utils.arrays import Bools, Floats

if TYPE_CHECKING:
    from cfbench.core.problem import Problem

# LIME's kernel width is this multiple of the square root of the feature count.
KERNEL_WIDTH_FACTOR = 0.75
SOLVER_OPTIONS = {"maxiter": 1000, "gtol": 1e-4, "ftol": 0}


class LinearSurrogate(NamedTuple):
    """The log-odds of meeting a row's target: `space.scaled(points) @ coefficients + intercept`."""

    coefficients: Floats
    intercept: float


class LimeFitter:
    """Fit a logistic model of the decisions near each row, as LIME does. Create one in `Explainer.fit`.

    Parameters
    ----------
    problem
        Supplies the feature space and the training rows.
    sample_count
        Model queries for each surrogate.
    """

    DEFAULT_SAMPLE_COUNT = 5000

    def __init__(self, problem: Problem, sample_count: int = DEFAULT_SAMPLE_COUNT) -> None:
        train = np.ma.masked_invalid(problem.train)
        self._sample_count = sample_count
        self._means = train.mean(axis=0).filled(0.0)
        self._deviations = train.std(axis=0).filled(0.0)

    def fit_surrogate(self, problem: Problem, row_index: int) -> LinearSurrogate | None:
        """Fit the surrogate for `problem.rows[row_index]`. The result depends only on that row and the seed.

        Returns
        -------
        tuple of coefficients and intercept, or None
            The log-odds of meeting the row's target are `space.scaled(points) @ coefficients + intercept`.
            None if all samples get the same decision.
        """
        space, row = problem.space, problem.rows[row_index]
        samples = self._draw_samples(problem, row_index)
        labels = problem.flips(samples, np.full(len(samples), row_index))
        if labels.all() or not labels.any():
            return None
        units = np.where(space.is_categorical | (self._deviations == 0), 1.0, self._deviations)
        differences = np.where(space.is_categorical, space.changed(row, samples), (samples - row) / units)
        squared_width = KERNEL_WIDTH_FACTOR**2 * len(space)
        weights = np.exp(-np.nansum(differences**2, axis=1) / (2 * squared_width))
        # The L2 penalty applies to standardised columns, centred on the row for the solver's conditioning.
        origin = space.scaled(row[None])[0]
        factors = np.repeat(space.scale / units, np.diff(space.offsets))
        slopes, intercept = fit_logistic_regression((space.scaled(samples) - origin) * factors, labels, weights)
        coefficients = slopes * factors
        return LinearSurrogate(coefficients, float(intercept - coefficients @ origin))

    def _draw_samples(self, problem: Problem, row_index: int) -> Floats:
        """Draw each feature independently: a number from a normal distribution, a category by its frequency.

        Numbers are clipped to the training range, outside which a pipeline may fail. Sample 0 is the row itself.
        """
        space, row, rng = problem.space, problem.rows[row_index], problem.rng(row_index)
        shape = (self._sample_count, len(space))
        numbers = np.clip(rng.normal(self._means, self._deviations, shape), space.minimum, space.maximum)
        categories = np.take_along_axis(problem.train, rng.integers(len(problem.train), size=shape), axis=0)
        samples = np.where(space.is_categorical, categories, np.where(space.is_whole, np.rint(numbers), numbers))
        samples = np.where(np.isnan(row) | np.isnan(samples), row, samples)
        samples[0] = row
        return samples


def fit_logistic_regression(columns: Floats, labels: Bools, weights: Floats) -> tuple[Floats, float]:
    """Return the slopes and the intercept that minimize the weighted log loss plus half the slopes' squared norm."""
    from scipy.optimize import minimize
    from scipy.sparse import csr_array
    from scipy.special import expit

    # One-hot columns are mostly zeros.
    matrix = csr_array(columns)
    transposed, signs, total_weight = matrix.T, np.where(labels, 1.0, -1.0), weights.sum()

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        slopes = parameters[:-1]
        margins = signs * (matrix @ slopes + parameters[-1])
        loss = weights @ np.logaddexp(0.0, -margins) + slopes @ slopes / 2
        residuals = -weights * signs * expit(-margins)
        return loss / total_weight, np.append(transposed @ residuals + slopes, residuals.sum()) / total_weight

    start = np.zeros(columns.shape[1] + 1)
    solution = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=SOLVER_OPTIONS).x
    return solution[:-1], float(solution[-1])
