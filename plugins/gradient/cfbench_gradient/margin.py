"""A row's target as one differentiable number: the margin, which is the log-odds of meeting it."""

from contextlib import suppress

import numpy as np

import cfbench
from cfbench import Floats

# A point counts as flipped above this margin, which leaves room for the rounding of a float32 model.
MIN_MARGIN = 1e-4
# Up to this size of a margin, the derivative of its sigmoid does not round to 0.
MAX_LOG_ODDS = 30.0


def find_network(problem: cfbench.Problem) -> cfbench.Network | None:
    """Return `problem.network`, or None if the model has none."""
    with suppress(cfbench.Unsupported):
        return problem.network
    return None


class ModelMargin:
    """The best target class's logit, less the best other class's and the model's decision threshold.

    Under `min_probability`, it is at most that class's log-odds less the required ones.
    """

    def __init__(self, problem: cfbench.Problem) -> None:
        self._problem = problem
        self._logit_offsets = np.zeros(problem.targets.shape[1])
        network = find_network(problem)
        if network is not None and network.rule is not None:
            self._logit_offsets[1] = -network.rule.slope * network.rule.threshold
            if problem.target.min_probability is not None and not network.has_softmax_probabilities:
                raise cfbench.Unsupported("min_probability needs probabilities that are the softmax of the scores")
        elif problem.model.cutoff is not None:
            self._logit_offsets[1] = -_compute_logit(np.array(problem.model.cutoff))

    def compute_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """Compute the margins, and their gradient in scaled columns, for one point per row or many of one row."""
        margins = np.empty(len(points))

        def compute_weights(logits: Floats) -> Floats:
            margins[:], derivatives = self._differentiate(logits)
            return derivatives

        _, gradient = self._problem.compute_gradient(points, compute_weights)
        return margins, gradient

    def _differentiate(self, logits: Floats) -> tuple[Floats, Floats]:
        """Return the margins and their derivatives with respect to `logits`."""
        target, shifted = self._problem.target, logits + self._logit_offsets
        class_indices = np.arange(logits.shape[1])
        is_best = np.where(target.classes, shifted, -np.inf).argmax(axis=1)[:, None] == class_indices
        is_competitor = np.where(target.classes, -np.inf, shifted).argmax(axis=1)[:, None] == class_indices
        margins, derivatives = shifted[is_best] - shifted[is_competitor], is_best - is_competitor.astype(np.float64)
        if target.min_probability is None:
            return margins, derivatives
        other_logits = np.where(is_best, -np.inf, logits)
        log_sums = np.logaddexp.reduce(other_logits, axis=1)
        excess = logits[is_best] - log_sums - _compute_logit(target.min_probability)
        excess_derivatives = is_best - np.exp(other_logits - log_sums[:, None])
        return np.minimum(margins, excess), np.where((excess < margins)[:, None], excess_derivatives, derivatives)


def _compute_logit(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logits: Floats = np.log(probabilities) - np.log1p(-probabilities)
    return logits.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
