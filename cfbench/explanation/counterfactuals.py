"""Collect the validated batches of one `cfbench.explain` call into row outcomes and a flat list of counterfactuals."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfbench.core.candidate_validation import Alternatives, ValidationResult
from cfbench.core.context import ProblemContext
from cfbench.core.problem import Problem
from cfbench.errors import Unsupported
from cfbench.explanation.inputs import Inputs
from cfbench.models.converted import get_standalone_network
from cfbench.models.tree_verification import has_native_probabilities
from cfbench.utils.arrays import Bools, Floats, Ints
from cfbench.utils.optimality import compute_bound_limits


@dataclass(frozen=True, eq=False)
class Counterfactuals:
    """Every counterfactual of a call, ordered by row and rank. A row that meets its target is its own."""

    owners: Ints
    """The index of each one's row in the context."""
    ranks: Ints
    """From 1, for the nearest of its row."""
    points: Floats
    distance: Floats
    lower_bound: Floats
    proved: Bools
    predicted: NDArray[Any]
    """The class index, or a regressor's value."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The status and lower bound of each row of the context, and all their counterfactuals."""

    status: NDArray[np.str_]
    lower_bound: Floats
    counterfactuals: Counterfactuals

    def scatter_nearest(self, values: NDArray[Any], fill_value: Any) -> NDArray[Any]:
        """Return, for each row, the entry of `values` of its nearest counterfactual, or else `fill_value`."""
        is_nearest = self.counterfactuals.ranks == 1
        scattered = np.full((len(self.status), *values.shape[1:]), fill_value, dtype=values.dtype)
        scattered[self.counterfactuals.owners[is_nearest]] = values[is_nearest]
        return scattered


def collect_outcomes(
    inputs: Inputs, problem: Problem, batches: Sequence[tuple[Ints, ValidationResult]], explainer_name: str
) -> Outcomes:
    """Merge `batches`, each with its indices in `problem.rows`. An open row in no batch gets the status `error`."""
    context = inputs.context
    row_count, feature_count = context.rows.shape
    status = np.where(context.meets_target, "found", "error").astype("U10")
    status[list(inputs.rejections)] = "rejected"
    is_unchanged = status == "found"
    predicted = np.tile(context.predicted[:, None], problem.count)
    ranked = Alternatives(
        np.full((row_count, problem.count, feature_count), np.nan), *np.full((3, row_count, problem.count), np.nan)
    )
    ranked.points[is_unchanged, 0] = context.rows[is_unchanged]
    for array in (ranked.distance, ranked.lower_bound, ranked.rounding):
        array[is_unchanged, 0] = 0
    open_rows = context.open_rows
    for indices, validation in batches:
        rows = open_rows[indices]
        status[rows] = validation.status
        predicted[rows, 0] = validation.reached
        for name, array in ranked._asdict().items():
            if validation.alternatives is None:
                array[rows, 0] = getattr(validation, name)
            else:
                array[rows] = getattr(validation.alternatives, name)

    is_found = ~np.isnan(ranked.distance)
    predicted[:, 1:][is_found[:, 1:]] = context.model.predict_native(ranked.points[:, 1:][is_found[:, 1:]])
    limits = compute_bound_limits(ranked.distance, ranked.rounding, *problem.distance.proof_tolerance)
    if (ranked.lower_bound > limits.refuted).any():
        # As in a benchmark's report, one false bound discredits all the explainer's claims.
        message = "%s gave a lower bound above its own counterfactual, so none of its proofs are used."
        logging.getLogger("cfbench").warning(message, explainer_name)
        ranked.lower_bound[open_rows] = np.nan
        status[status == "infeasible"] = "not_found"
    owners, rank_indices = np.nonzero(is_found)
    counterfactuals = Counterfactuals(
        owners=owners,
        ranks=rank_indices + 1,
        points=ranked.points[is_found],
        distance=ranked.distance[is_found],
        lower_bound=ranked.lower_bound[is_found],
        proved=(ranked.lower_bound >= limits.proving)[is_found],
        predicted=predicted[is_found],
    )
    return Outcomes(status, ranked.lower_bound[:, 0], counterfactuals)


def compute_target_outputs(context: ProblemContext, counterfactuals: Counterfactuals) -> tuple[Floats, Floats, Floats]:
    """Compute the target's probability, or a regressor's value. It is NaN if the model gives no probabilities.

    Returns
    -------
    row_outputs : ndarray of shape (row_count,)
        The highest probability of a target class of each row.
    outputs_before, outputs_after : ndarray of shape (counterfactual_count,)
        The probability of each counterfactual's class, at its row and at the counterfactual.
    """
    owners, predicted = counterfactuals.owners, counterfactuals.predicted
    if context.model.adapted.is_regressor:
        return context.predicted, context.predicted[owners], predicted
    row_count = len(context.rows)
    try:
        probabilities = _compute_probabilities(context, np.concatenate([context.rows, counterfactuals.points]))
    except Unsupported:
        probabilities = np.full((row_count + len(owners), context.target_rule.class_count), np.nan)
    probabilities = probabilities.astype(np.float64)
    return (
        np.where(context.target.classes, probabilities[:row_count], 0.0).max(axis=1),
        probabilities[owners, predicted],
        probabilities[row_count + np.arange(len(owners)), predicted],
    )


def _compute_probabilities(context: ProblemContext, points: Floats) -> Floats:
    """Compute the probabilities to report: from the converted model if it gives the native ones, which saves a call."""
    model, table = context.model, context.model.derived.get("table")
    # A probability that validation compared with a limit must not differ from the reported one by rounding.
    if context.target.min_probability is not None or model.cutoff is not None:
        return model.predict_proba_native(points)
    if table and model.get_derived("has_native_probabilities", lambda: has_native_probabilities(table, model)):
        return np.asarray(table.compute_probabilities(points))
    if (network := get_standalone_network(model, context.space)) and network.rule and network.has_softmax_probabilities:
        from scipy.special import softmax

        return np.asarray(softmax(network.rule.slope * network.compute_scores(points), axis=1))
    return model.predict_proba_native(points)
