"""The descent loop and its optimizers. Every array has one row for each row to explain, and rows do not interact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Floats

type Bounds = tuple[Floats | float, Floats | float]

# The defaults of Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015.
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.999
ADAM_EPSILON = 1e-8


class DescentExplainer(cfbench.Explainer):
    """An explainer whose parameter `iterations` counts the steps of `run_descent`."""

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Take one step a round. A whole descent would take as long for one row as for a batch."""
        cfbench.Explainer.warm_up(type(self)(self.params.model_copy(update={"iterations": 1})), problem)


class Iterate(NamedTuple):
    """An objective's evaluation at the optimizer's variables."""

    points: Floats
    costs: Floats
    """What ranks the points; infinite for a point that may not be returned."""
    gradient: Floats
    """Of the loss, with respect to the variables."""


class Adam:
    """Adam, with the variables clipped to `bounds` after each step.

    Parameters
    ----------
    variables : ndarray of shape (row_count, variable_count)
    learning_rate : float
    bounds : tuple of the lower and the upper bounds
    amsgrad : bool
        Divide by the largest second moment so far.
    tolerance : float, optional
        A row stops after a step that changes its loss by at most this much, to first order.
    """

    def __init__(
        self,
        variables: Floats,
        learning_rate: float,
        bounds: Bounds = (-np.inf, np.inf),
        *,
        amsgrad: bool = False,
        tolerance: float | None = None,
    ) -> None:
        self.variables = variables
        self.is_converged = np.zeros(len(variables), dtype=bool)
        self._learning_rate, self._bounds = learning_rate, bounds
        self._amsgrad, self._tolerance = amsgrad, tolerance
        self._first_moment = self._second_moment = self._max_second_moment = np.zeros_like(variables)
        self._step_count = 0

    def apply_gradient(self, gradient: Floats) -> None:
        self._step_count += 1
        self._first_moment = FIRST_MOMENT_DECAY * self._first_moment + (1 - FIRST_MOMENT_DECAY) * gradient
        self._second_moment = SECOND_MOMENT_DECAY * self._second_moment + (1 - SECOND_MOMENT_DECAY) * gradient**2
        second_moment = self._second_moment
        if self._amsgrad:
            second_moment = self._max_second_moment = np.maximum(self._max_second_moment, second_moment)
        mean = self._first_moment / (1 - FIRST_MOMENT_DECAY**self._step_count)
        magnitude = np.sqrt(second_moment / (1 - SECOND_MOMENT_DECAY**self._step_count))
        updated = np.clip(self.variables - self._learning_rate * mean / (magnitude + ADAM_EPSILON), *self._bounds)
        if self._tolerance is not None:
            updated = np.where(self.is_converged[:, None], self.variables, updated)
            self.is_converged = np.abs((gradient * (updated - self.variables)).sum(axis=1)) <= self._tolerance
        self.variables = updated


class Fista:
    """Projected FISTA (Beck and Teboulle, 2009) from zero. `variables` is the extrapolated point.

    A row has converged once a step from zero ends at zero. Every later step does too, because it has the same gradient,
    and the thresholds fall no faster than the learning rate.

    Parameters
    ----------
    compute_thresholds : callable
        Maps a step's learning rate to the soft threshold of each variable.
    learning_rate : float
        It decays with the square root of the share of `iterations` that is left.
    bounds : tuple of ndarray of shape (row_count, variable_count)
    iterations : int
    """

    def __init__(
        self,
        compute_thresholds: Callable[[float], Floats],
        learning_rate: float,
        bounds: tuple[Floats, Floats],
        iterations: int,
    ) -> None:
        self.variables = self._previous = np.zeros_like(bounds[0])
        self.is_converged = np.zeros(len(self.variables), dtype=bool)
        self._compute_thresholds, self._learning_rate = compute_thresholds, learning_rate
        self._bounds, self._iterations = bounds, iterations
        self._step_count = 0

    def apply_gradient(self, gradient: Floats) -> None:
        learning_rate = self._learning_rate * np.sqrt(1 - self._step_count / self._iterations)
        self._step_count += 1
        descended = self.variables - learning_rate * gradient
        threshold = self._compute_thresholds(learning_rate)
        current = np.clip(descended - np.clip(descended, -threshold, threshold), *self._bounds)
        momentum = self._step_count / (self._step_count + 3)
        extrapolated = np.clip(current + momentum * (current - self._previous), *self._bounds)
        self.is_converged = ~(self.variables.any(axis=1) | extrapolated.any(axis=1) | current.any(axis=1))
        self.variables, self._previous = extrapolated, current


def run_descent(
    evaluate: Callable[[Floats], Iterate], optimizer: Adam | Fista, iterations: int
) -> tuple[Floats, Floats]:
    """Take at most `iterations` steps, and keep each row's iterate of least cost; among equals, the last.

    Returns
    -------
    points : ndarray of shape (row_count, feature_count)
    costs : ndarray of shape (row_count,)
        Infinite where no iterate may be returned.
    """
    iterate = evaluate(optimizer.variables)
    points, costs = iterate.points.copy(), iterate.costs.copy()
    for _ in range(iterations):
        if optimizer.is_converged.all():
            break
        optimizer.apply_gradient(iterate.gradient)
        iterate = evaluate(optimizer.variables)
        is_better = iterate.costs <= costs
        points[is_better], costs[is_better] = iterate.points[is_better], iterate.costs[is_better]
    return points, costs
