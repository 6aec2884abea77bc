"""The most that the margin bound can reach within the budget: a multiple-choice knapsack problem.

Each feature is a *group*, from which a point takes at most one *item*: an open condition, with its cost and its value
under the margin bound. In the Lagrangian relaxation (Fisher, 1981) with a multiplier m >= 0, an item's *profit* is
value - m cost, and by weak duality no point within the budget has a total value above

    m budget + the sum over groups of max(0, the best item's profit).

Under `max_changes`, only the most profitable of the unchanged features count. The *surplus* is this bound minus the
required gain, and a negative surplus prunes the node. Every m is sound. The best is the slope of the linear
relaxation's value against its cost where it reaches the required gain, which a few secant iterations find.

A counterfactual cannot lose more profit than the surplus in any one feature, so the items that do are removed from the
box (reduced-cost fixing). Nor can it in all features together, which rules out the leaves whose conditions do.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, inner_kernel
from cfbench_exact.trees.boxes import apply_condition
from cfbench_exact.trees.domain import Domain, negate_condition
from cfbench_exact.trees.jit import Records

MAX_SECANT_ITERATIONS = 12
ITEM = np.dtype([("condition", "i8"), ("cost", "f8"), ("value", "f8")])
GROUP = np.dtype(
    [
        ("feature", "i8"),
        ("stop", "i8"),  # its items run from the previous group's `stop` up to this
        ("is_new_change", "?"),  # taking an item uses one of the spare changes
        ("item", "i8"),  # the best item at the last multiplier, or -1 to stay at the projection
        ("profit", "f8"),
        ("low_condition", "i8"),
        ("high_condition", "i8"),  # the items' conditions in the two selections of `solve_dual`, or -1
        ("replacement_profit", "f8"),  # the profit of the best group left out for lack of spare changes
    ],
    align=True,
)


class Knapsack(NamedTuple):
    """Buffers for one node's knapsack problem."""

    items: Records
    """The conditions at which the margin bound increases."""
    groups: Records
    """The features that have any item."""
    losses: Floats
    """For each condition, the least profit that a point gives up by meeting it. All zeros between nodes."""


class DualSolution(NamedTuple):
    """The Lagrangian bound at the last multiplier tried."""

    multiplier: float
    surplus: float
    branching_condition: int
    """The most valuable item of the high selection, or -1."""
    high_weight: float
    """With this weight on the high selection and the rest on the low one, their mean cost is the budget."""


def allocate_knapsack(domain: Domain) -> Knapsack:
    return Knapsack(
        np.empty(len(domain.costs), ITEM), np.empty(len(domain.features), GROUP), np.zeros(len(domain.costs))
    )


@inner_kernel
def list_items(knapsack: Knapsack, domain: Domain, values: Floats, max_value: float) -> int:
    """Accumulate `values` in place, truncated at `max_value`, and list the items. Return the number of groups."""
    item_count = group_count = 0
    for index in range(len(domain.features)):
        feature = domain.features[index]
        first_item = item_count
        for direction_index in range(2 * index, 2 * index + 2):
            direction = domain.directions[direction_index]
            previous_value = running_sum = 0.0
            for condition in range(direction.open_start, direction.open_stop):
                running_sum = values[condition] + (0.0 if feature.is_categorical else running_sum)
                value = values[condition] = min(running_sum, max_value)
                # Branchless append. A numeric condition worth no more than a cheaper one is dominated.
                item = knapsack.items[item_count]
                item.condition, item.cost, item.value = condition, domain.costs[condition], value
                item_count += value > previous_value
                previous_value = 0.0 if feature.is_categorical else max(previous_value, value)
        if item_count > first_item:
            group = knapsack.groups[group_count]
            group.feature = index
            group.stop = item_count
            group.low_condition = group.high_condition = -1
            group.is_new_change = feature.projection == feature.value and not feature.is_derived
            group_count += 1
    return group_count


@inner_kernel
def _select_items(items: Records, groups: Records, multiplier: float, spare_changes: int) -> tuple[float, float]:
    """Select each group's most profitable item, within `spare_changes`. Return the total cost and value."""
    start = change_count = 0
    for group in groups:
        best_item, best_profit = -1, 0.0
        for index in range(start, group.stop):
            profit = items[index].value - multiplier * items[index].cost
            if profit > best_profit:
                best_item, best_profit = index, profit
        group.item, group.profit = best_item, best_profit
        group.replacement_profit = 0.0
        change_count += group.is_new_change and best_item >= 0
        start = group.stop

    # Drop the least profitable new changes. The last one dropped is the best of them.
    dropped_profit = 0.0
    for _ in range(change_count - spare_changes):
        dropped_group, dropped_profit = 0, np.inf
        for index in range(len(groups)):
            if groups[index].is_new_change and 0 < groups[index].profit < dropped_profit:
                dropped_group, dropped_profit = index, groups[index].profit
        groups[dropped_group].item, groups[dropped_group].profit = -1, 0.0

    total_cost = total_value = 0.0
    for group in groups:
        if group.item >= 0:
            total_cost += items[group.item].cost
            total_value += items[group.item].value
            group.replacement_profit = dropped_profit
    return total_cost, total_value


@inner_kernel
def solve_dual(
    items: Records, groups: Records, required_gain: float, budget: float, spare_changes: int, minimizes_surplus: bool
) -> DualSolution:
    """Search for a multiplier that prunes the node. `groups` keeps the selection at the returned multiplier.

    A low and a high selection bracket the required gain, or the budget if `minimizes_surplus`. The slope of the secant
    between them is the next multiplier.
    """
    multiplier = 0.0
    branching_condition = -1
    low_cost, low_value = 0.0, 0.0
    high_cost, high_value = np.inf, 0.0
    for iteration in range(MAX_SECANT_ITERATIONS + 1):
        cost, value = _select_items(items, groups, multiplier, spare_changes)
        # The budget may be infinite, and 0 * inf is NaN.
        surplus = value - required_gain + (multiplier * (budget - cost) if multiplier > 0 else 0.0)
        if surplus < 0 or not low_cost < cost < high_cost:
            break
        if cost <= budget if minimizes_surplus else value < required_gain:
            low_cost, low_value = cost, value
            for group in groups:
                group.low_condition = items[group.item].condition if group.item >= 0 else -1
        else:
            high_cost, high_value = cost, value
            max_value = 0.0
            for group in groups:
                group.high_condition = items[group.item].condition if group.item >= 0 else -1
                if group.item >= 0 and items[group.item].value > max_value:
                    branching_condition, max_value = group.high_condition, items[group.item].value
        if iteration < MAX_SECANT_ITERATIONS:
            multiplier = max(high_value - low_value, 0.0) / (high_cost - low_cost)
    high_weight = (budget - low_cost) / (high_cost - low_cost) if high_cost < np.inf else 0.0
    return DualSolution(multiplier, surplus, branching_condition, high_weight)


@inner_kernel
def tighten_box(domain: Domain, groups: Records, values: Floats, dual: DualSolution, box: Floats) -> None:
    """Remove the categories, outer intervals and projected values that lose more profit than the surplus."""
    costs, multiplier = domain.costs, dual.multiplier
    for group in groups:
        feature = domain.features[group.feature]
        min_profit = group.profit - dual.surplus
        # Staying at the projection has no profit, but frees a change for another group.
        must_move = min_profit > group.replacement_profit
        if feature.is_categorical:
            for code in range(feature.interval_count):
                condition = feature.first_interval + code
                profit = values[condition] - multiplier * costs[condition]
                if must_move if code == feature.projection else profit < min_profit:
                    box[feature.flag_offset + code] = 1.0
            continue
        open_direction_count = nearest_condition = 0
        for direction_index in range(2 * group.feature, 2 * group.feature + 2):
            direction = domain.directions[direction_index]
            start, stop = direction.open_start, direction.open_stop
            while stop > start and values[stop - 1] - multiplier * costs[stop - 1] < min_profit:
                stop -= 1
            if stop < direction.open_stop:
                apply_condition(domain, box, negate_condition(domain.entry_values, stop))
            while must_move and start < stop and values[start] - multiplier * costs[start] < min_profit:
                start += 1
            if start < stop:
                open_direction_count += 1
                nearest_condition = start
        # With both directions open, what remains is not a box.
        if must_move and open_direction_count == 1:
            apply_condition(domain, box, nearest_condition)


@inner_kernel
def compute_losses(domain: Domain, groups: Records, values: Floats, multiplier: float, losses: Floats) -> None:
    """Fill `losses` for the open numeric conditions, by scanning each direction from its strictest."""
    position = 0
    for index in range(len(domain.features)):
        # As in `tighten_box`, a feature that gives up its item may free a change for another.
        max_profit = 0.0
        if position < len(groups) and groups[position].feature == index:
            max_profit = groups[position].profit - groups[position].replacement_profit
            position += 1
        if domain.features[index].is_categorical:
            continue
        for direction in domain.directions[2 * index : 2 * index + 2]:
            profit = -np.inf
            for condition in range(direction.open_stop - 1, direction.open_start - 1, -1):
                profit = max(profit, values[condition] - multiplier * domain.costs[condition])
                losses[condition] = max(max_profit - profit, 0.0)


@inner_kernel
def clear_losses(domain: Domain, losses: Floats) -> None:
    for direction in domain.directions:
        for condition in range(direction.open_start, direction.open_stop):
            losses[condition] = 0.0
