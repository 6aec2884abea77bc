"""Builds the arrays that differ by row: each feature's limits, the costs, and the margins that the target needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cfbench import Bools, Floats, Geometry, Problem
from cfbench_exact.trees import cost_table, targets
from cfbench_exact.trees.domain import UNBOUNDED, copy_domain, get_box_size
from cfbench_exact.trees.jit import Records
from cfbench_exact.trees.preparation import PreparedModel, compute_float32_boundary
from cfbench_exact.trees.state import ROW_FEATURE, ROW_RESULT, ROW_SETTINGS, RowBatch

# A batch has no more rows than keep its tables of costs within this many values.
MAX_TABLE_SIZE = 2**21


@dataclass(frozen=True, eq=False)
class Objective:
    """The distance that one search minimizes."""

    kind: str
    """One of `state.DISTANCE_KINDS`."""
    weights: Floats | float
    compute_costs: Callable[[Floats, Floats], Floats] | None
    """The costs of the categories at each node; None if the kernel derives them."""
    has_knots: bool = False

    @classmethod
    def from_geometry(cls, problem: Problem, geometry: Geometry) -> Self:
        """Build the objective that equals `problem.distance`, or its square root if `geometry.squared`."""
        distance, kind = problem.distance, geometry.kind
        if kind in ("cosine", "mahalanobis"):
            return cls(kind, 1.0, None)
        if kind == "max":
            return cls(kind, problem.space.weights, distance.compute_tie_costs, has_knots=True)
        if kind == "sum" and geometry.slopes is None:
            return cls(kind, problem.space.weights, distance.compute_feature_costs, has_knots=True)
        # A sum of linear costs is a weighted Manhattan distance.
        weights = geometry.slopes if kind == "sum" else geometry.weights
        kind_name = "manhattan" if kind == "sum" else kind
        return cls(kind_name, 1.0 if weights is None else weights, distance.compute_feature_costs)

    @classmethod
    def for_ties(cls, problem: Problem) -> Self:
        """Build the Manhattan distance that breaks ties. The knots hold the costs of `problem.distance`, to cap it."""
        return cls("manhattan", problem.space.weights, problem.distance.compute_tie_costs, has_knots=True)


def count_batch_rows(problem: Problem, model: PreparedModel, objective: Objective) -> int:
    """Return the most rows in one batch."""
    features = model.domain.features
    width = features["interval_count"][features["is_categorical"]].max(initial=1)
    if objective.has_knots:
        width = cost_table.count_knots(model.domain, model.couplings.members)
    return max(problem.threads, int(MAX_TABLE_SIZE // (width * len(features))))


def build_batch(
    problem: Problem, model: PreparedModel, objective: Objective, excluded_sets: Bools, cost_cap: Floats | None
) -> RowBatch:
    """Build the inputs of all rows of `problem`, and allocate their results."""
    row_count = len(problem.rows)
    features = _build_row_features(problem)
    category_costs = _build_category_costs(problem, features, objective)
    knots = np.empty((row_count, 0, 0), cost_table.KNOT)
    if objective.has_knots:
        knots = _build_knots(problem, model, features, category_costs)
    margins = targets.build_margins(problem)

    settings = np.zeros(row_count, ROW_SETTINGS)
    settings["margin_slack"] = model.margin_slack + margins.link_slack
    settings["link_slack"] = margins.link_slack
    settings["min_soft_margin"] = margins.min_soft_margin
    settings["cost_cap"] = np.inf if cost_cap is None else cost_cap
    if objective.has_knots and (geometry := problem.distance.geometry) and geometry.kind == "sum":
        is_change = (knots["value"] != problem.rows[..., None]) & ~problem.space.is_derived[:, None]
        is_change &= ~np.isnan(problem.rows)[..., None]
        settings["min_change_cost"] = knots["cost"].min(axis=(1, 2), where=is_change, initial=UNBOUNDED)
    results = np.zeros(row_count, ROW_RESULT)
    results["incumbent_distance"], results["target"] = np.inf, -1
    return RowBatch(
        features=features,
        settings=settings,
        category_costs=category_costs,
        knots=knots,
        rule_bounds=np.array(problem.rule_bounds[:, ~problem.space.rules.is_single_feature], order="C"),
        excluded_sets=np.array(excluded_sets, order="C"),
        targets=np.array(margins.is_target, order="C"),
        min_margins=np.array(margins.min_margins, order="C"),
        incumbents=problem.rows.copy(),
        results=results,
    )


def _build_row_features(problem: Problem) -> Records:
    rows, space = problem.rows, problem.space
    features = np.zeros(rows.shape, ROW_FEATURE)
    features["value"] = rows
    features["step_origin"] = space.get_step_grid(rows)[0]
    features["low"], features["high"] = problem.compute_limits()
    features["can_stay"] = ~problem.must_change if space.rules else True
    has_no_value = ~features["can_stay"] & (features["low"] == rows)
    features["low"][has_no_value], features["high"][has_no_value] = np.inf, -np.inf
    for formula in space.derived:
        derived = features[:, formula.feature]
        is_missing = np.isnan(rows[:, [formula.feature, *formula.inputs]]).any(axis=1)
        derived["has_formula"] = ~is_missing & (formula.numerator is not None)
        if space.is_single[formula.feature]:
            derived["low"] = -compute_float32_boundary(-derived["low"])
            derived["high"] = compute_float32_boundary(derived["high"])
        derived["low"], derived["high"] = np.maximum(derived["low"], -UNBOUNDED), np.minimum(derived["high"], UNBOUNDED)
    return features


def _build_category_costs(problem: Problem, features: Records, objective: Objective) -> Floats:
    """Return the cost of each category of each categorical feature, side by side; infinite where it is not allowed."""
    rows, space = problem.rows, problem.space
    categorical = np.flatnonzero(space.is_categorical)
    code_counts = np.array([len(space.features[index].categories) for index in categorical])
    if len(categorical) == 0 or len(rows) == 0:
        return np.empty((len(rows), int(code_counts.sum())))

    # A cost depends on its own feature only, so one call covers each feature's distinct values in these rows.
    distinct = [np.unique(rows[:, index], return_inverse=True) for index in categorical]
    sources = np.repeat(rows[:1], max(len(values) for values, _ in distinct), axis=0)
    for index, (values, _) in zip(categorical, distinct, strict=True):
        sources[: len(values), index] = values
    destinations = np.repeat(sources[:, None], code_counts.max(), axis=1)
    destinations[..., categorical] = np.minimum(np.arange(code_counts.max())[:, None], code_counts - 1)
    costs: Floats = np.zeros(destinations.shape)
    if objective.compute_costs is not None:
        costs = _compute_pair_costs(objective.compute_costs, sources, destinations)

    blocks = []
    for index, code_count, (_, source_of_row) in zip(categorical, code_counts, distinct, strict=True):
        feature, codes = features[:, index, None], np.arange(code_count)
        is_allowed = (feature["low"] <= codes) & (codes <= feature["high"])
        if space.features[index].transitions or space.features[index].levels:
            is_allowed &= space.get_allowed_categories(rows, int(index))
        is_allowed |= feature["can_stay"] & (codes == feature["value"])
        blocks.append(np.where(is_allowed, costs[source_of_row, :code_count, index], np.inf))
    return np.hstack(blocks)


def _build_knots(problem: Problem, model: PreparedModel, features: Records, category_costs: Floats) -> Records:
    rows, domain, members = problem.rows, copy_domain(model.domain), model.couplings.members
    knot_count = cost_table.count_knots(domain, members)
    values = np.full((*rows.shape, knot_count), np.inf)
    box = np.empty(get_box_size(domain))
    cost_table.list_knot_values(domain, model.ensemble.grid, members, features, category_costs, box, values)
    values = np.where(np.isfinite(values), values, rows[..., None])
    values.sort(axis=-1)
    for index in np.flatnonzero(problem.space.is_categorical):
        values[:, index] = np.minimum(np.arange(knot_count), len(problem.space.features[index].categories) - 1)

    knots = np.zeros(values.shape, cost_table.KNOT)
    knots["value"] = values
    if len(rows):
        costs = _compute_pair_costs(problem.distance.compute_feature_costs, rows, values.transpose(0, 2, 1))
        knots["cost"] = costs.transpose(0, 2, 1)
    return knots


def _compute_pair_costs(compute_costs: Callable[[Floats, Floats], Floats], rows: Floats, points: Floats) -> Floats:
    """Return the costs of `points`, of shape (row_count, point_count, feature_count), each from its own row."""
    sources = np.repeat(rows, points.shape[1], axis=0)
    destinations = np.where(np.isnan(sources), np.nan, points.reshape(sources.shape))
    return compute_costs(sources, destinations).reshape(points.shape)
