"""A target as inequalities in a network's scores, and the margin by which a candidate must meet them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, Network, Problem, Unsupported

# A candidate's least margin, as a fraction of the margin that its row lacks. It adds about this fraction to the
# distance, far below the proof tolerance of 1e-7, and lets the candidate survive a CSV file.
RELATIVE_MARGIN = 5e-9
# The least margin, in units of the estimated rounding error.
ROUNDING_ERROR_FACTOR = 2
# The relative error of a probability that is computed from the scores, in units of the model's epsilon.
PROBABILITY_ROUNDINGS = 2


class Conjunction(NamedTuple):
    """One way to meet the target: `scores @ weights + offsets[row] >= 0`. An offset of infinity is no condition."""

    weights: Floats
    offsets: Floats
    applies: Bools
    """The rows whose target includes it."""


def build_conjunctions(problem: Problem, network: Network) -> list[Conjunction]:
    """Build one conjunction for a regressor, else one for each class.

    They are exact, except that for `min_probability` with three or more classes they are necessary conditions.
    """
    target, rule = problem.target, network.rule
    if rule is None:
        assert target.interval is not None
        return [Conjunction(np.array([[1.0, -1.0]]), target.interval * [-1, 1], np.ones(len(problem.rows), np.bool_))]
    if target.min_probability is not None and not network.has_softmax_probabilities:
        raise Unsupported("min_probability needs probabilities that are a softmax of the model's scores")
    identity = np.eye(target.classes.shape[1])
    conjunctions = []
    for index in range(len(identity)):
        others = np.flatnonzero(identity[index] == 0)
        threshold = (rule.threshold if index else -rule.threshold) if len(identity) == 2 else 0.0
        if target.min_probability is None:
            # A point at which another target class wins meets the target too.
            offsets = np.where(target.classes[:, others], np.inf, -threshold)
        else:
            required = np.maximum(threshold, _compute_log_odds(network, target.min_probability) / rule.slope)
            offsets = np.repeat(-required[:, None], len(others), axis=1)
        conjunctions.append(Conjunction(identity[:, [index]] - identity[:, others], offsets, target.classes[:, index]))
    return conjunctions


def check_targets(problem: Problem, network: Network, points: Floats) -> Bools:
    """Return `problem.flips(points)`. The native model is called only where rounding could decide."""
    is_met = np.zeros(len(points), np.bool_)
    if problem.target.min_probability is None:
        scores, errors = network.compute_scores(points), problem.network.compute_rounding_bound(points)
        for weights, offsets, applies in build_conjunctions(problem, network):
            is_met |= applies & (scores @ weights + offsets > errors @ np.abs(weights)).all(axis=1)
    if len(doubtful := np.flatnonzero(~is_met)):
        # An adapter's own route may compute in float64, whose probabilities round to 1 much later.
        is_native = network.single_precision and problem.target.min_probability is not None
        outputs = problem.compute_outputs(points[doubtful], is_native=is_native)
        is_met[doubtful] = problem.target.contains_outputs(outputs, doubtful)
    return is_met


def _compute_log_odds(network: Network, probability: Floats) -> Floats:
    """Compute a logit below which the native model's rounded probability cannot reach `probability`.

    Near 1, a rounding error of the probability is a large error of its logit, and would make a lower bound false.
    """
    error = PROBABILITY_ROUNDINGS * _get_epsilon(network)
    return np.asarray(np.log(probability * (1 - error) / (1 - probability + probability * error)))


def compute_probability_margin(problem: Problem, network: Network) -> Floats:
    """Compute, for each row, the margin that restores what `_compute_log_odds` concedes to rounding."""
    probability = problem.target.min_probability
    if probability is None or network.rule is None:
        return np.zeros(len(problem.rows))
    epsilon = _get_epsilon(network)
    # Probabilities round to 1 from a quarter of an epsilon below it.
    odds_ratio = 1 + PROBABILITY_ROUNDINGS * epsilon / np.maximum(1 - probability, epsilon / 4)
    return np.asarray(np.log(odds_ratio) / network.rule.slope)


def _get_epsilon(network: Network) -> float:
    return float(np.finfo(np.float32 if network.single_precision else np.float64).eps)


def compute_least_margin(network: Network, inputs: Floats, deficit: Floats) -> Floats:
    """Compute the margin that makes the native model agree, for rows with these inputs that lack `deficit`.

    The rounding error is an estimate, not a bound: each layer adds one epsilon of the magnitude of its terms, and
    independent errors add in squares.
    """
    epsilon = _get_epsilon(network)
    layer_inputs = [inputs, *network.compute_layer_outputs(inputs)[:-1]]
    variance = (epsilon * np.abs(network.encoding.intercept)) ** 2
    for values, weights, biases in zip(layer_inputs, network.weights, network.biases, strict=True):
        # The 1 covers the rounding of a probability near 0.5.
        magnitude = np.vecmat(np.abs(values), np.abs(weights)) + np.abs(biases) + (network.rule is not None)
        variance = np.vecmat(variance, weights**2) + (epsilon * magnitude) ** 2
    return np.asarray(np.maximum(RELATIVE_MARGIN * deficit, ROUNDING_ERROR_FACTOR * np.sqrt(variance.max(axis=1))))


@dataclass
class Goal:
    """One row's conjunction: `scores @ weights + offsets >= 0`, and a minimum probability under a softmax.

    The class has probability p or more where `log(sum(exp(-slope * d))) <= -log_odds`, with d its leads over the
    other classes. That set is convex, and `add_tangent` approximates it from outside (Kelley, 1960).
    """

    weights: Floats
    offsets: Floats
    log_odds: float | None = None
    slope: float = 1.0
    lead_weights: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.lead_weights = self.weights

    def compute_margin(self, scores: Floats) -> Floats:
        """Compute by how much each row of `scores` meets the goal, in units of a score."""
        margin: Floats = (scores @ self.weights + self.offsets).min(axis=1, initial=np.inf)
        if self.log_odds is None:
            return margin
        log_sum = np.logaddexp.reduce(-self.slope * scores @ self.lead_weights, axis=1)
        return np.asarray(np.minimum(margin, -(log_sum + self.log_odds) / self.slope))

    def add_tangent(self, scores: Floats) -> None:
        """Add the inequality that is tangent to the minimum probability in the direction of one point's scores."""
        if self.log_odds is None:
            return
        exponents = -self.slope * scores @ self.lead_weights
        log_shares = exponents - np.logaddexp.reduce(exponents)
        shares = np.exp(log_shares)
        self.weights = np.column_stack([self.weights, self.lead_weights @ shares])
        self.offsets = np.append(self.offsets, (shares @ log_shares - self.log_odds) / self.slope)


def build_goals(problem: Problem, network: Network) -> list[Goal]:
    """Build the goals of a problem with one row. A counterfactual meets any one of them."""
    min_probability, rule = problem.target.min_probability, network.rule
    goals = []
    for weights, offsets, applies in build_conjunctions(problem, network):
        if applies[0]:
            is_finite = offsets[0] < np.inf
            goal = Goal(weights[:, is_finite], offsets[0, is_finite])
            if min_probability is not None and rule is not None and len(weights) > 2:
                goal.log_odds, goal.slope = float(_compute_log_odds(network, min_probability)[0]), rule.slope
            goals.append(goal)
    return goals
