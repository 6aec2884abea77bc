"""What to tell the person: values rounded only as far as they stay counterfactuals, and the range of each."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from cfbench.core.problem import Problem
from cfbench.errors import InputError
from cfbench.explanation.counterfactuals import Counterfactuals
from cfbench.explanation.valid_ranges import compute_valid_ranges
from cfbench.models.converted import get_converted_classifier
from cfbench.models.predictor import PREDICTION_ERRORS
from cfbench.utils.arrays import Bools, Floats, Ints

# A new value is shown to this many digits of its move: the fewest at which it is still a counterfactual.
DIGITS_TRIED = (4, 6, 9)


class Advice(NamedTuple):
    """For some counterfactuals, with one entry for each."""

    rounded_points: Floats
    valid_ranges: Floats
    """See `compute_valid_ranges`."""


class Advisor:
    """Compute `Advice` on demand, although the user may have refitted the model since it was explained.

    A node table or network is an immutable copy of the model, so it is used where it decides the target. Otherwise
    the first counterfactuals' advice is computed at once, and later requests first check that the model is unchanged.

    Parameters
    ----------
    problem
        Has one row for each counterfactual.
    counterfactuals
        Those to advise on.
    eager_count
        How many of them must never need the model again.
    """

    def __init__(self, problem: Problem, counterfactuals: Counterfactuals, eager_count: int) -> None:
        self._problem, self._points, self._predicted = problem, counterfactuals.points, counterfactuals.predicted
        is_class_target = problem.target.min_probability is None
        self._classify = get_converted_classifier(problem.model, problem.space) if is_class_target else None
        self._advice = self._compute_advice(eager_count if self._classify is None else 0)
        self._fingerprint = problem.model.adapted.fingerprint() if self._needs_model(len(self._points)) else None

    def get_advice(self, count: int) -> Advice:
        """Get the advice for the first `count` counterfactuals."""
        if self._needs_model(count) and not self._is_model_unchanged():
            raise InputError("the model has changed since it was explained; call cfbench.explain again")
        if count > len(self._advice.rounded_points):
            self._advice = self._compute_advice(count)
        return Advice._make(array[:count] for array in self._advice)

    def _needs_model(self, count: int) -> bool:
        return self._classify is None and count > len(self._advice.rounded_points)

    def _is_model_unchanged(self) -> bool:
        model = self._problem.model
        if self._fingerprint is not None:
            return model.adapted.fingerprint() == self._fingerprint
        try:
            return bool(np.allclose(model.predict_native(self._points), self._predicted))
        except PREDICTION_ERRORS:
            return False

    def _compute_advice(self, count: int) -> Advice:
        if count == 0:
            return Advice(self._points[:0], np.empty((0, len(self._problem.space), 2)))
        problem, points = self._problem.select(slice(count)), self._points[:count]
        return Advice(
            self._round_points(problem, points), compute_valid_ranges(problem, points, self._has_same_outcome)
        )

    def _has_same_outcome(self, points: Floats, indices: Ints) -> Bools:
        """Whether each point meets the target, and with the same class as the counterfactual at its index."""
        if self._classify is not None:
            return np.asarray(self._classify(points) == self._predicted[indices])
        outputs = self._problem.compute_outputs(points, is_native=True)
        is_same_class = self._problem.is_regression or outputs.predicted == self._predicted[indices]
        return np.asarray(is_same_class & self._problem.target.contains_outputs(outputs, indices))

    def _round_points(self, problem: Problem, points: Floats) -> Floats:
        """Round away from the row. The model and the constraints must accept the rounded values too."""
        space = problem.space
        is_changed = space.changed(problem.rows, points)
        # A value on a decimal grid prints in full; one on a grid of scaled counts has too many digits.
        is_decimal = np.array([step > 0 and float(f"{step:.{DIGITS_TRIED[-1]}g}") == step for step in space.steps])
        is_inexact = is_changed & ~space.is_whole & ~is_decimal & ~space.is_derived
        rounded = points.copy()
        pending = np.flatnonzero(is_inexact.any(axis=1))
        low, high = problem.compute_limits()
        for digits in DIGITS_TRIED:
            if len(pending) == 0:
                break
            rows, trial = problem.rows[pending], points[pending]
            for row, feature in np.argwhere(is_inexact[pending]):
                move = trial[row, feature] - rows[row, feature]
                direction = ROUND_CEILING if move > 0 else ROUND_FLOOR
                trial[row, feature] = round_to_move(trial[row, feature], digits, move, direction)
            # Rounding must not carry a value past a limit that it has reached.
            trial = np.where(is_inexact[pending], np.clip(trial, low[pending], high[pending]), trial)
            trial = space.recompute_derived(rows, trial)
            stored = space.as_stored(rows, trial)
            is_valid = self._has_same_outcome(stored, pending)
            is_valid &= ~space.rules.compute_excess(stored, problem.rule_bounds[pending]).any(axis=1)
            rounded[pending[is_valid]] = trial[is_valid]
            pending = pending[~is_valid]
        for row, feature in np.argwhere(is_changed & is_decimal & space.is_single):
            rounded[row, feature] = float(str(np.float32(rounded[row, feature])))
        # A derived value is shown only for information: the person recomputes it from the others.
        for row, feature in np.argwhere(is_changed & space.is_derived):
            move = points[row, feature] - problem.rows[row, feature]
            rounded[row, feature] = round_to_move(rounded[row, feature], DIGITS_TRIED[0], move)
        return rounded


def round_to_move(value: float, digits: int, move: float, direction: str | None = None) -> float:
    """Round `value` at the decimal place of the last of `digits` significant digits of `move`."""
    exponent = Decimal(float(move)).adjusted() - digits + 1
    return float(Decimal(repr(float(value))).scaleb(-exponent).to_integral_value(direction).scaleb(exponent))
