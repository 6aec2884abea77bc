"""A weighted mean of members' probabilities, each a nonlinear function of a sum of trees.

Take a target class and a competing class. A member's *margin* is its sum for the first minus that for the second.

Candidates. A weighted sum of the margins is one ensemble, and approximates the mean's logit. The tree search finds the
nearest point at which it reaches a level. The level rises while the model rejects that point, and falls otherwise.

Bound. With two classes, choose a probability for each member such that their weighted mean is the one that a
counterfactual needs. Every counterfactual reaches at least one member's probability, so the least of the members'
distances is a lower bound. Further rounds demand more of the members that were near, and less of the others. With
more classes, the target's mean exceeds the competitor's only if some member's margin is not negative.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from cfbench import DecisionRule, Floats, Ints, NodeTable, Target, TreeMixture
from cfbench_exact.mixtures.search import Surrogate, SurrogateSearch

CANDIDATE_ROUNDS = 8
BOUND_ROUNDS = 3
# The first change of the level, in logits. It doubles until the model's boundary is bracketed.
INITIAL_STEP = 0.25
# A row is finished when its bracket is narrower than this, in logits.
LEVEL_TOLERANCE = 0.02
# One round changes a member's share of the missing probability by at most this factor.
MAX_SHARE_FACTOR = 2.0
# Covers the rounding of probabilities in float32.
PROBABILITY_SLACK = 1e-6
# Each member's margin is tabulated at these probabilities. A probability is rounded down to one of them.
PROBABILITY_GRID = np.append(0.0, expit(np.linspace(-12, 12, 4801)))
# Near 1/2, the logit of a class fraction changes this much with the difference of two fractions.
LOGIT_PER_FRACTION = 2.0


def search_mean(search: SurrogateSearch, mixture: TreeMixture) -> Floats:
    """Search a mean of nonlinear probabilities, and return the lower bounds."""
    problem = search.problem
    probabilities = problem.predict_proba(problem.rows)
    lower_bound = np.full(len(problem.rows), np.inf)
    # Half of the limits go to the candidates and half to the bound, divided among a row's target classes.
    effort = 0.5 / int(problem.targets.sum(axis=1).max(initial=1))
    for target_class, is_target in enumerate(problem.targets.T):
        competitors = np.where(np.arange(probabilities.shape[1]) == target_class, -1, probabilities).argmax(axis=1)
        for competitor in np.unique(competitors[is_target]).tolist():
            rows = np.flatnonzero(is_target & (competitors == competitor))
            pair = _get_class_pair(search, mixture, target_class, competitor)
            _find_candidates(search, pair, rows, effort / CANDIDATE_ROUNDS)
            lower_bound[rows] = np.minimum(lower_bound[rows], _compute_bounds(search, pair, rows, effort))
    return lower_bound


def _get_class_pair(search: SurrogateSearch, mixture: TreeMixture, target_class: int, competitor: int) -> ClassPair:
    key = ("class pair", target_class, competitor)
    return search.problem.per_model(key, lambda: ClassPair(mixture, target_class, competitor))


class ClassPair:
    """The members' margins of `target_class` over `competitor`, as regressors' tables."""

    def __init__(self, mixture: TreeMixture, target_class: int, competitor: int) -> None:
        self.mixture = mixture
        self.target_class = target_class
        self.key = (target_class, competitor)
        self.is_binary = len(mixture.members[0].classes) == 2
        self.margins = [
            replace(
                member,
                scores=member.scores[:, [target_class]] - member.scores[:, [competitor]],
                base=member.base[[target_class]] - member.base[[competitor]],
                rule=DecisionRule("values"),
                classes=np.empty(0),
            )
            for member in mixture.members
        ]

    @cached_property
    def _margin_grids(self) -> Floats:
        """Shape (member_count, len(PROBABILITY_GRID)); clipped to just beyond the attainable margins."""
        grids = []
        for member, margin in zip(self.mixture.members, self.margins, strict=True):
            grid = _convert_to_margins(member.rule, PROBABILITY_GRID, self.target_class)
            grids.append(grid.clip(-margin.max_abs_sum - 1, margin.max_abs_sum + 1))
        return np.array(grids)

    def find_margins(self, probabilities: Floats) -> Floats:
        """Return margins below which the members' `probabilities`, of shape (member_count, row_count), are missed."""
        indices = np.searchsorted(PROBABILITY_GRID, probabilities, side="right") - 1
        return np.take_along_axis(self._margin_grids, indices.clip(0), axis=1)

    def compute_required_probability(self, min_probability: Floats | None) -> Floats:
        """With two classes, compute the mean probability of the target class that a counterfactual must reach."""
        rule = self.mixture.rule
        margin = np.array([rule.threshold if self.target_class == 1 else -rule.threshold])
        if min_probability is not None:
            margin = np.maximum(margin, _convert_to_margins(rule, min_probability, self.target_class))
        return np.asarray(((1 + margin) / 2).clip(0, 1))

    @cached_property
    def coefficients(self) -> Floats:
        """The weights of the margins in `guide`, so that one unit of it is about one logit."""
        members = self.mixture.members
        if not self.is_binary:
            scales = [
                (LOGIT_PER_FRACTION if each.rule.leaves == "fractions" else 1) / each.rule.divisor for each in members
            ]
            return np.asarray(self.mixture.weights * scales)
        probabilities = expit(logit(self.compute_required_probability(None)) + np.array([-1.0, 1.0]))
        below, above = self.find_margins(np.tile(probabilities, (len(members), 1))).T
        # A calibrator that jumps over both probabilities has no slope to measure.
        widths = np.where(above > below, above - below, [member.rule.divisor for member in members])
        return np.asarray(self.mixture.weights * 2 / widths)

    @cached_property
    def guide(self) -> NodeTable:
        """The weighted sum of the margins."""
        return replace(self.mixture, members=tuple(self.margins)).sum_members(self.coefficients, DecisionRule("values"))


def _convert_to_margins(rule: DecisionRule, probabilities: Floats, target_class: int) -> Floats:
    """Return the least margins of a binary classifier's `target_class` that give these probabilities."""
    condition = rule.compute_probability_threshold(probabilities, target_class, class_count=2)
    return condition.threshold if condition.is_margin else 2 * condition.threshold - rule.divisor


def _build_target(levels: Floats) -> Target:
    """Return the target of a regressor that must reach `levels`."""
    return Target(
        np.zeros((len(levels), 0), dtype=bool), interval=np.column_stack([levels, np.full(len(levels), np.inf)])
    )


def _compute_row_requirements(search: SurrogateSearch, pair: ClassPair, rows: Ints) -> Floats:
    required = pair.compute_required_probability(search.problem.target.select(rows).min_probability)
    return np.broadcast_to(required, len(rows))


def _find_candidates(search: SurrogateSearch, pair: ClassPair, rows: Ints, effort: float) -> None:
    """Bisect each row's level of the guide, between one whose nearest point is rejected and one whose is not."""
    surrogate = Surrogate(("guide", pair.key), lambda: pair.guide)
    low = pair.guide.evaluate(search.problem.rows[rows])[0]
    high = np.full(len(rows), np.inf)
    level = np.zeros(len(rows))
    if pair.is_binary:
        required = np.tile(_compute_row_requirements(search, pair, rows), (len(pair.margins), 1))
        level = pair.coefficients @ pair.find_margins(required)
    level = np.maximum(level, low + LEVEL_TOLERANCE)
    for round_index in range(CANDIDATE_ROUNDS):
        if len(pending := np.flatnonzero(high - low > LEVEL_TOLERANCE)) == 0:
            break
        result = search.solve_surrogate(surrogate, rows[pending], _build_target(level[pending]), effort)
        is_rejected = result.found & ~result.is_valid
        # Any level up to the rejected point's own value would return that point again.
        low[pending[is_rejected]] = pair.guide.evaluate(result.points[is_rejected])[0]
        high[pending[~is_rejected]] = level[pending[~is_rejected]]
        step = INITIAL_STEP * 2**round_index
        level = np.where(high == np.inf, low + step, np.maximum((low + high) / 2, high - step))


def _compute_bounds(search: SurrogateSearch, pair: ClassPair, rows: Ints, effort: float) -> Floats:
    mixture, member_count = pair.mixture, len(pair.margins)
    if not mixture.has_known_outputs:
        return np.zeros(len(rows))
    if not pair.is_binary:
        return np.asarray(_bound_members(search, pair, rows, np.zeros((member_count, len(rows))), effort).min(axis=0))

    points = search.problem.rows[rows]
    current = np.array([member.compute_probabilities(points)[:, pair.target_class] for member in mixture.members])
    missing = _compute_row_requirements(search, pair, rows) - mixture.weights @ current
    shares = 1 - current + PROBABILITY_SLACK
    lower_bound = np.zeros(len(rows))
    for _ in range(BOUND_ROUNDS):
        probabilities = current + missing * shares / (mixture.weights @ shares)
        margins = pair.find_margins(probabilities - PROBABILITY_SLACK)
        bounds = _bound_members(search, pair, rows, margins, effort / BOUND_ROUNDS)
        lower_bound = np.maximum(lower_bound, bounds.min(axis=0))
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = np.nan_to_num(np.median(bounds, axis=0) / bounds, nan=1.0)
        shares = shares * factors.clip(1 / MAX_SHARE_FACTOR, MAX_SHARE_FACTOR)
    return lower_bound


def _bound_members(search: SurrogateSearch, pair: ClassPair, rows: Ints, margins: Floats, effort: float) -> Floats:
    """Bound the distance at which each member reaches its `margins`; both have shape (member_count, row_count)."""

    def bound_member(index: int) -> Floats:
        surrogate = Surrogate(("margin", pair.key, index), lambda: pair.margins[index])
        # Each of the two sums in a margin has its own rounding error.
        levels = margins[index] - 2 * pair.mixture.members[index].compute_rounding_bound()
        return search.bound_surrogate(surrogate, rows, _build_target(levels), effort / len(margins))

    return np.array([bound_member(index) for index in range(len(margins))])
