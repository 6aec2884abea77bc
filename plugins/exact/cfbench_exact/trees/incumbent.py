"""The incumbent: the nearest counterfactual found so far, measured by the true distance and not its relaxation."""

import numpy as np

from cfbench import Floats, inner_kernel
from cfbench_exact.trees import cosine, mahalanobis
from cfbench_exact.trees.cost_table import look_up_cost
from cfbench_exact.trees.domain import Domain, scale_value
from cfbench_exact.trees.jit import TRUE, Record, Records
from cfbench_exact.trees.state import COSINE, EUCLIDEAN, MAHALANOBIS, MAX, SUM
from cfbench_exact.trees.workspace import Extensions


@inner_kernel
def measure_projection(state: Record, domain: Domain, knots: Records, extensions: Extensions | None) -> float:
    """Return the projection's distance from the row."""
    kind, features = state.distance_kind, domain.features
    if extensions is not None:
        if kind == COSINE:
            return cosine.compute_cosine_distance(features, state.row_norm)
        if kind == MAHALANOBIS:
            precision, gradient = extensions.metric.precision, extensions.program.gradient
            return float(np.sqrt(abs(mahalanobis.compute_squared_distance(features, precision, gradient, TRUE))))
        if (kind == SUM) | (kind == MAX):
            return compute_tabulated_distance(features, knots, kind == SUM)
    return _compute_norm_distance(features, domain.category_costs, kind == EUCLIDEAN)


@inner_kernel
def copy_projection(features: Records, point: Floats) -> None:
    for index in range(len(features)):
        point[index] = features[index].projection


@inner_kernel
def count_changes(features: Records) -> int:
    """Count the features in which the projection differs from the row."""
    change_count = 0
    for feature in features:
        change_count += not (feature.is_missing or feature.is_derived) and feature.projection != feature.value
    return change_count


@inner_kernel
def compute_tabulated_distance(features: Records, knots: Records, is_sum: bool) -> float:
    """Return the sum, or else the maximum, of the projection's costs in the `cost_table`."""
    total = 0.0
    for index in range(len(features)):
        if not features[index].is_missing:
            cost = look_up_cost(features[index], knots[index], features[index].projection)
            total = total + cost if is_sum else max(total, cost)
    return total


@inner_kernel
def _compute_norm_distance(features: Records, category_costs: Floats, is_euclidean: bool) -> float:
    total = 0.0
    for feature in features:
        if feature.is_missing or feature.projection == feature.value:
            continue
        if feature.is_categorical:
            total += category_costs[feature.first_interval + int(feature.projection)]
        else:
            change = feature.weight * abs(scale_value(feature, feature.projection) - feature.scaled_value)
            total += change**2 if is_euclidean else change
    return float(np.sqrt(total)) if is_euclidean else total
