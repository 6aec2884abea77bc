"""The projection of the row onto a box, and the cost of each condition from there.

Each node bounds the distance from below by a *separable* cost, a sum of one function per feature, each convex or from
`cost_table`. This is exact for the Manhattan and the squared Euclidean distance and the "sum" geometry; `cosine` and
`mahalanobis` derive their relaxations. The *projection* minimizes each function within the box, and the *budget* is
the radius's cost minus the projection's.
"""

import numpy as np

from cfbench import Bools, Floats, inner_kernel
from cfbench_exact.trees.cost_table import look_up_cost
from cfbench_exact.trees.domain import (
    MET_COST,
    MIN_UNMET_COST,
    Domain,
    get_set_condition,
    get_sign,
    negate_condition,
    round_up_to_allowed,
    scale_value,
)
from cfbench_exact.trees.jit import Record, Records


@inner_kernel
def set_norm_costs(domain: Domain, row_factor: float, is_squared: bool) -> None:
    """Set numeric costs to the Manhattan or squared Euclidean distance from `row_factor` times the scaled row."""
    for index in range(len(domain.features)):
        feature = domain.features[index]
        feature.center = row_factor * feature.scaled_value
        feature.minimizer = feature.value if row_factor == 1 else feature.minimum + feature.center * feature.scale
        feature.linear = 0.0
        feature.quadratic = feature.weight**2 * is_squared
        feature.absolute = feature.weight * (1.0 - is_squared)
        domain.directions[2 * index].max_value = domain.directions[2 * index + 1].max_value = np.inf


@inner_kernel
def set_one_hot_costs(domain: Domain, row_factor: float) -> None:
    """Set the categories' costs to the squared distance from `row_factor` times the row's one-hot columns."""
    for feature in domain.features:
        if feature.is_categorical and not feature.is_missing:
            row_indicator = row_factor if feature.value < feature.indicator_count else 0.0
            for code in range(feature.interval_count):
                indicator = 1.0 if code < feature.indicator_count else 0.0
                cost = (row_indicator - indicator) ** 2 if code == feature.value else row_indicator**2 + indicator
                domain.category_costs[feature.first_interval + code] = cost


@inner_kernel
def compute_convex_cost(feature: Record, value: float) -> float:
    offset = scale_value(feature, value) - feature.center
    return float(offset * (feature.linear + feature.quadratic * offset) + feature.absolute * abs(offset))


@inner_kernel
def _compute_cost(feature: Record, knots: Records, index: int, value: float) -> float:
    return look_up_cost(feature, knots[index], value) if feature.is_tabulated else compute_convex_cost(feature, value)


@inner_kernel
def project_onto_box(domain: Domain, knots: Records, box: Floats) -> float:
    """Set each feature's `projection`, and return the total cost, which is infinite if the box is empty."""
    total_cost = 0.0
    for index in range(len(domain.features)):
        feature = domain.features[index]
        if feature.is_missing:
            continue
        low, high = box[2 * index], -box[2 * index + 1]
        if feature.is_categorical:
            feature.projection_cost = np.inf
            for code in range(feature.interval_count):
                cost = domain.category_costs[feature.first_interval + code]
                # The row's own category wins a tie.
                is_best = cost < feature.projection_cost or (cost == feature.projection_cost and code == feature.value)
                if box[feature.flag_offset + code] == 0 and is_best:
                    feature.projection, feature.projection_cost = code, cost
        elif low > high:
            return np.inf
        else:
            value = low if feature.minimizer <= low else high if feature.minimizer >= high else feature.minimizer
            if low < value < high and value != feature.value:
                above = round_up_to_allowed(domain, 2 * index, value)
                below = -round_up_to_allowed(domain, 2 * index + 1, -value)
                value = above if above - value < value - below else below
            feature.projection, feature.projection_cost = value, _compute_cost(feature, knots, index, value)
        total_cost += feature.projection_cost
    return total_cost


@inner_kernel
def update_condition_costs(domain: Domain, knots: Records, box: Floats, budget: float, is_relaxed: bool) -> bool:
    """Update `domain.costs`, and remove from the box what exceeds the budget. Return False if nothing is left.

    The last node's costs are reused where the projection is the same, unless `is_relaxed`: a relaxed distance has new
    cost functions at each node.
    """
    entry_values, costs = domain.entry_values, domain.costs
    for index in range(len(domain.features)):
        feature = domain.features[index]
        up, down = domain.directions[2 * index], domain.directions[2 * index + 1]
        if feature.is_missing:
            continue
        if feature.is_categorical:
            if _update_category_costs(domain.category_costs, costs, feature, up, box, budget):
                _update_set_costs(domain.sets.members, entry_values, costs, feature, up)
            continue
        if box[2 * index] > up.max_value or box[2 * index + 1] > down.max_value:
            return False
        if is_relaxed or feature.projection != feature.cached_projection:
            _reset_numeric_costs(entry_values, costs, feature, up, down)
        for direction_index in range(2 * index, 2 * index + 2):
            direction, opposite = domain.directions[direction_index], direction_index ^ 1
            sign = get_sign(direction_index)
            max_value = min(direction.max_value, -box[opposite])
            # Close the conditions that are no longer within the box and the budget, then open those that now are.
            stop = direction.open_stop
            while stop > direction.open_start and (entry_values[stop - 1] > max_value or costs[stop - 1] >= budget):
                stop -= 1
                costs[stop], costs[negate_condition(entry_values, stop)] = np.inf, 0.0
            while stop < direction.stop and entry_values[stop] <= max_value:
                cost = _compute_cost(feature, knots, index, sign * entry_values[stop]) - feature.projection_cost
                if cost >= budget:
                    break
                costs[stop], costs[negate_condition(entry_values, stop)] = max(cost, MIN_UNMET_COST), MET_COST
                stop += 1
            direction.open_stop = stop
            if stop < direction.stop:
                box[opposite] = max(box[opposite], entry_values[negate_condition(entry_values, stop)])
    return True


@inner_kernel
def _reset_numeric_costs(entry_values: Floats, costs: Floats, feature: Record, up: Record, down: Record) -> None:
    """Set the cost of the conditions that the new projection meets to 0, and of the others to infinity."""
    interval = up.open_start - 1
    while interval + 1 < up.stop and entry_values[interval + 1] <= feature.projection:
        interval += 1
    while entry_values[interval] > feature.projection:
        interval -= 1
    # Only the conditions that were open, or lie between the old and the new projection, change.
    start = min(negate_condition(entry_values, down.open_stop) + 1, interval + 1)
    for condition in range(start, max(up.open_stop, interval + 1)):
        negation = negate_condition(entry_values, condition)
        costs[condition], costs[negation] = (0.0, np.inf) if condition <= interval else (np.inf, 0.0)
    up.open_start = up.open_stop = interval + 1
    down.open_start = down.open_stop = negate_condition(entry_values, interval)
    feature.cached_projection = feature.projection


@inner_kernel
def _update_category_costs(
    category_costs: Floats, costs: Floats, feature: Record, direction: Record, box: Floats, budget: float
) -> bool:
    """Cost each category, and exclude those beyond the budget. Return whether any cost changed since the last node."""
    direction.open_start, direction.open_stop = direction.stop, direction.start
    has_changed = np.isnan(feature.cached_projection)
    for condition in range(direction.start, direction.stop):
        code = condition - direction.start
        cost = max(category_costs[condition] - feature.projection_cost, MIN_UNMET_COST)
        if code == feature.projection:
            cost = 0.0
        elif box[feature.flag_offset + code] or cost >= budget:
            box[feature.flag_offset + code] = 1.0
            cost = np.inf
        else:
            direction.open_start, direction.open_stop = min(condition, direction.open_start), condition + 1
        has_changed |= costs[condition] != cost
        costs[condition] = cost
    feature.cached_projection = feature.projection
    return bool(has_changed)


@inner_kernel
def _update_set_costs(members: Bools, entry_values: Floats, costs: Floats, feature: Record, direction: Record) -> None:
    """Set the cost of each category set to that of its cheapest member."""
    met_cost = MET_COST if direction.open_start < direction.open_stop else 0.0
    for set_index in range(feature.first_set, feature.stop_set):
        if members[int(feature.projection), set_index]:
            cost = met_cost
        else:
            cost = np.inf
            for condition in range(direction.open_start, direction.open_stop):
                is_cheaper = members[condition - direction.start, set_index] and costs[condition] < cost
                cost = costs[condition] if is_cheaper else cost
        costs[get_set_condition(entry_values, set_index)] = cost
