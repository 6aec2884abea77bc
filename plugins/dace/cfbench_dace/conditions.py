"""What a valid selection must satisfy, as linear inequalities. Each function takes a problem with one row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Bools, Floats
from cfbench_dace.actions import Actions


class ScoreConditions(NamedTuple):
    """`weights @ sums >= limits`, for the trees' summed scores. The largest weighted leaf score has magnitude 1."""

    weights: Floats
    """Shape (condition_count, class_count)."""
    limits: Floats
    allows_tie: Bools
    """Whether equality meets the target."""


class ActionConditions(NamedTuple):
    """`usage[selection].sum(axis=0) <= limits`: `max_changes` and the rules. The largest usage has magnitude 1."""

    usage: Floats
    """Shape (action_count, condition_count)."""
    limits: Floats


def build_score_conditions(problem: cfbench.Problem, target: int) -> ScoreConditions:
    """Require `target` to beat each other class, and to reach the minimum probability, if any."""
    weights, limits, allows_tie = map(np.array, zip(*_iter_score_conditions(problem, target), strict=True))
    scales = _compute_scales(problem.table.scores @ weights.T)
    return ScoreConditions(weights / scales[:, None], limits / scales, allows_tie)


def _iter_score_conditions(problem: cfbench.Problem, target: int) -> Iterator[tuple[Floats, float, bool]]:
    table, rule = problem.table, problem.table.rule
    unit_vectors = np.eye(len(table.classes))
    if len(table.classes) == 2:
        other = 1 - target
        boundary = rule.threshold * rule.divisor * (target - other)
        yield unit_vectors[target] - unit_vectors[other], boundary, rule.tie_class == target
    else:
        for other in sorted(set(range(len(table.classes))) - {target}):
            yield unit_vectors[target] - unit_vectors[other], 0.0, target < other
    if problem.target.min_probability is not None:
        condition = table.compute_probability_threshold(problem.target.min_probability, target)
        if not condition.is_sufficient:
            raise cfbench.Unsupported(
                "min_probability under a softmax of three or more classes is no linear constraint"
            )
        # The condition is on the target's sum, less the other class's if it is a margin.
        weights = np.where(unit_vectors[target] > 0, 1.0, -float(condition.is_margin))
        yield weights, np.clip(condition.threshold[0], -2 * table.max_abs_sum - 1, 2 * table.max_abs_sum + 1), True


def build_action_conditions(problem: cfbench.Problem, actions: Actions) -> ActionConditions:
    """Express the rules in terms of the changes, and add `max_changes`."""
    space, row = problem.space, np.nan_to_num(problem.rows[0])
    changes = np.nan_to_num(actions.value) - row[actions.feature]
    usage = space.rules.coefficients.T[actions.feature] * changes[:, None]
    limits = problem.rule_bounds[0] - space.rules.coefficients @ row
    if space.max_changes is not None:
        usage, limits = np.column_stack([usage, changes != 0]), np.append(limits, space.max_changes)
    scales = _compute_scales(usage)
    return ActionConditions(usage / scales, limits / scales)


def find_valid_points(problem: cfbench.Problem, points: Floats, target: int) -> Bools:
    """Test `points` against the trees and the constraints themselves, without a solver's tolerances."""
    owners = np.zeros(len(points), dtype=np.int64)
    is_valid = (problem.table.evaluate(points)[0] == target) & (problem.count_violations(points, owners) == 0)
    if problem.target.min_probability is not None and is_valid.any():
        is_valid[is_valid] = problem.flips(points[is_valid], owners[is_valid])
    return np.asarray(is_valid)


def _compute_scales(values: Floats) -> Floats:
    """Compute the largest magnitude in each column; 1 for a column of zeros."""
    scales = np.abs(values).max(axis=0)
    return np.where(scales > 0, scales, 1.0)
