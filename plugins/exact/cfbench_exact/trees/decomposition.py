"""The bound for hard rows: dual decomposition (Komodakis, Paragios and Tziritas, 2007), by subgradient steps.

Give each link (see `links`) a multiplier >= 0. A tree pays the multipliers of the links that its leaf implies, and
the point collects those of the links that it meets. A point in a leaf collects all that the leaf pays, so

    total excess <= the sum over trees of max(0, the best leaf's excess minus its prices) + what the point collects.

The last term is a sum of one function per feature, which `knapsack` bounds within the budget. Unlike `margin_bound`,
this divides a leaf's excess among its conditions, and counts what a tree loses when the point leaves its current leaf.

A link's subgradient is 1 if its tree's best leaf implies it, minus 1 if the knapsack's solution meets it. The step is
Polyak's (1969), aimed just below the value that prunes the node. The mean of the knapsack's solutions approximates the
fractional solution of the linear relaxation, on which `branching` splits.
"""

from typing import Any, NamedTuple

import numpy as np

from cfbench import Floats, Ints, inner_kernel
from cfbench_exact.trees import knapsack
from cfbench_exact.trees.domain import MET_COST, Domain, get_set_condition, get_undecided_range, negate_condition
from cfbench_exact.trees.jit import TRUE, ZERO, Record, Records
from cfbench_exact.trees.knapsack import DualSolution, Knapsack
from cfbench_exact.trees.leaves import Leaves, sum_block
from cfbench_exact.trees.links import (
    LinkedConditions,
    Links,
    PriceStore,
    Sizes,
    Subproblem,
    allocate_linked_conditions,
    allocate_price_store,
    allocate_subproblem,
    get_leaf_links,
)
from cfbench_exact.trees.margin_bound import round_up_to_multiple
from cfbench_exact.trees.tolerances import FLOAT64_ERROR, RELATIVE_SLACK

# The factor on Polyak's step, and its decay after each step that does not improve the bound.
STEP_FACTOR = 0.53
STEP_DECAY = 0.97
# The step aims this many times the largest excess below the value that prunes.
OVERSHOOT = 0.15
# The direction is a moving average of the subgradients, with extra weight on the last (Nesterov's momentum).
MOMENTUM = 0.8
LOOKAHEAD = 0.2
# The least weight of the last knapsack solution in their moving average.
MEAN_RATE = 0.2
# Limits the step where the trees and the knapsack nearly agree.
MIN_SQUARED_NORM = 0.01


class ConditionBuffers(NamedTuple):
    """Arrays indexed by condition. Only the elements of the node's undecided conditions are meaningful."""

    charges: Floats
    """The sum of the multipliers over all trees."""
    values: Floats
    """As `MarginBound.values`, but possibly negative."""
    fractions: Floats
    """The degree to which the knapsack's fractional solution meets the condition."""
    mean_fractions: Floats
    """Its moving average, for categories and the conditions of up directions."""


class StepBuffers(NamedTuple):
    """Arrays indexed like a `Subproblem`."""

    running_prices: Floats
    """For each block of links, the sum of the prices in all earlier ones."""
    leaf_profits: Floats
    """The excess minus the prices."""
    tree_profits: Floats
    best_leaves: Ints
    """-1 if no leaf of the tree has a positive profit."""
    subgradient: Floats
    momentum: Floats


class Decomposition(NamedTuple):
    """One worker's memory for this bound. It shares `links`."""

    links: Links
    subproblem: Subproblem
    store: PriceStore
    linked_conditions: LinkedConditions
    conditions: ConditionBuffers
    steps: StepBuffers


class Requirement(NamedTuple):
    """What a counterfactual of the node must reach, and may spend."""

    excess: float
    """The total over the active leaves."""
    budget: float
    spare_changes: int


def allocate_decomposition(links: Links, leaves: Leaves, domain: Domain) -> Decomposition:
    subproblem = allocate_subproblem(links, leaves)
    tree_count, link_count = len(subproblem.tree_start), len(subproblem.link)
    return Decomposition(
        links=links,
        subproblem=subproblem,
        store=allocate_price_store(links, leaves),
        linked_conditions=allocate_linked_conditions(domain),
        conditions=ConditionBuffers(*np.zeros((len(ConditionBuffers._fields), len(domain.costs)))),
        steps=StepBuffers(
            running_prices=np.zeros(len(subproblem.leaf_links) + 1),
            leaf_profits=np.empty(len(subproblem.leaf)),
            tree_profits=np.empty(tree_count),
            best_leaves=np.empty(tree_count, np.int64),
            subgradient=np.empty(link_count),
            momentum=np.empty(link_count),
        ),
    )


@inner_kernel
def minimize_bound(
    subproblem: Subproblem,
    sizes: Sizes,
    conditions: ConditionBuffers,
    steps: StepBuffers,
    domain: Domain,
    buffers: Knapsack,
    requirement: Requirement,
    step_count: int,
) -> tuple[DualSolution, int, int]:
    """Improve the multipliers until they prune the node, or for `step_count` steps.

    Return the last bound, the number of its knapsack's groups, and the number of steps taken.
    """
    min_excess, max_excess = np.inf, 0.0
    for excess in subproblem.excess[: sizes.leaf_count]:
        min_excess, max_excess = min(min_excess, excess), max(max_excess, excess)
    required_excess = requirement.excess
    if min_excess == max_excess:
        required_excess = round_up_to_multiple(required_excess, max_excess)
    price = 0.0
    for link in range(sizes.link_count):
        previous_price = price * subproblem.continues_chain[link]
        price = max(previous_price, subproblem.prices[link])
        subproblem.multipliers[link], steps.momentum[link] = price - previous_price, 0.0
    step_factor, min_surplus = STEP_FACTOR, np.inf
    step = 0
    while True:
        _clear_charges(domain, conditions.charges)
        multiplier_sum = _collect_charges(subproblem, sizes.link_count, conditions.charges)
        profit_sum = _select_leaves(subproblem, sizes.tree_count, steps)
        projection_value = _compute_values(domain, conditions)
        slack = RELATIVE_SLACK * (multiplier_sum + profit_sum + required_excess)
        required_gain = required_excess - profit_sum - projection_value - slack
        groups = buffers.groups[: knapsack.list_items(buffers, domain, conditions.values, np.inf)]
        dual = knapsack.solve_dual(
            buffers.items, groups, required_gain, requirement.budget, requirement.spare_changes, TRUE
        )
        if dual.surplus < 0 or step == step_count:
            return dual, len(groups), step
        step_factor *= STEP_DECAY if dual.surplus >= min_surplus else 1.0
        min_surplus = min(min_surplus, dual.surplus)
        step += 1
        _compute_fractions(domain, groups, dual.high_weight, conditions, max(1 / step, MEAN_RATE))
        _compute_subgradient(subproblem, sizes, conditions.fractions, steps)
        target_decrease = step_factor * (dual.surplus + OVERSHOOT * max_excess)
        _take_step(subproblem.multipliers, sizes.link_count, steps, target_decrease)


@inner_kernel
def _clear_charges(domain: Domain, charges: Floats) -> None:
    for index in range(len(domain.features)):
        start, stop = get_undecided_range(domain, index)
        for condition in range(start, stop):
            charges[condition] = charges[negate_condition(domain.entry_values, condition)] = 0.0
    for condition in range(get_set_condition(domain.entry_values, ZERO), len(charges)):
        charges[condition] = 0.0


@inner_kernel
def _collect_charges(subproblem: Subproblem, link_count: int, charges: Floats) -> float:
    """Fill the `prices` and the `charges`. Return the sum of the multipliers."""
    price = total = 0.0
    for link in range(link_count):
        multiplier = subproblem.multipliers[link]
        price = subproblem.prices[link] = price * subproblem.continues_chain[link] + multiplier
        charges[subproblem.condition[link]] += multiplier
        total += multiplier
    return total


@inner_kernel
def _select_leaves(subproblem: Subproblem, tree_count: int, steps: StepBuffers) -> float:
    """Find each tree's most profitable leaf, and return the sum of their profits, rounded up."""
    # A running sum over all blocks gives each leaf's total price as a difference, without a loop of varying length.
    prices, blocks, running_sums = subproblem.prices, subproblem.leaf_links, steps.running_prices
    running_sum = total = 0.0
    for block in range(subproblem.first_block[subproblem.tree_start[tree_count]]):
        running_sum += sum_block(prices, blocks, block)
        running_sums[block + 1] = running_sum
    for tree in range(tree_count):
        best_leaf, best_profit = -1, 0.0
        for leaf in range(subproblem.tree_start[tree], subproblem.tree_start[tree + 1]):
            start, stop = subproblem.first_block[leaf], subproblem.first_block[leaf + np.uint32(1)]
            profit = subproblem.excess[leaf] - (running_sums[stop] - running_sums[start])
            steps.leaf_profits[leaf] = profit
            best_leaf = np.int64(leaf) if profit > best_profit else best_leaf  # type: ignore[assignment]
            best_profit = max(best_profit, profit)
        steps.best_leaves[tree], steps.tree_profits[tree] = best_leaf, best_profit
        total += best_profit
    return total + tree_count * FLOAT64_ERROR * running_sum


@inner_kernel
def _compute_values(domain: Domain, conditions: ConditionBuffers) -> float:
    """Return the charges that the projection collects, and fill `values` with each open condition's change to that."""
    charges, values = conditions.charges, conditions.values
    projection_value = 0.0
    for index, feature in enumerate(domain.features):
        for direction in domain.directions[2 * index : 2 * index + 2]:
            for condition in range(direction.open_start, direction.open_stop):
                negation = negate_condition(domain.entry_values, condition)
                lost_charge = 0.0 if feature.is_categorical else charges[negation]
                values[condition] = charges[condition] - lost_charge
                projection_value += lost_charge
        direction = domain.directions[2 * index]
        for set_index in range(feature.first_set, feature.stop_set):
            set_condition = get_set_condition(domain.entry_values, set_index)
            charge = charges[set_condition]
            if charge > 0:
                lost_charge = charge if domain.costs[set_condition] == MET_COST else 0.0
                projection_value += lost_charge
                for condition in range(direction.open_start, direction.open_stop):
                    if 0 < domain.costs[condition] < np.inf:
                        is_member = domain.sets.members[condition - direction.start, set_index]
                        values[condition] += charge * is_member - lost_charge
    return projection_value


@inner_kernel
def _get_interval(domain: Domain, feature: Record, up: Record, condition: int) -> int:
    """Return the interval of a feature that moves just far enough to meet `condition`, or stays if that is -1."""
    if condition < 0:
        return int(feature.first_interval + int(feature.projection) if feature.is_categorical else up.open_start - 1)
    return condition if condition < up.stop else negate_condition(domain.entry_values, condition) - 1


@inner_kernel
def _compute_fractions(
    domain: Domain, groups: Records, high_weight: float, conditions: ConditionBuffers, mean_rate: float
) -> None:
    """Fill `fractions` from the knapsack's two selections, and move `mean_fractions` toward them."""
    fractions, means = conditions.fractions, conditions.mean_fractions
    low_weight = 1 - high_weight
    position = 0
    for index, feature in enumerate(domain.features):
        if feature.is_missing:
            continue
        low_condition = high_condition = -1
        if position < len(groups) and groups[position].feature == index:
            low_condition, high_condition = groups[position].low_condition, groups[position].high_condition
            position += 1
        up = domain.directions[2 * index]
        low = _get_interval(domain, feature, up, low_condition)
        high = _get_interval(domain, feature, up, high_condition)
        start, stop = get_undecided_range(domain, index)
        if feature.is_categorical:
            for condition in range(start, stop):
                fractions[condition] = low_weight * (condition == low) + high_weight * (condition == high)
            low_sets, high_sets = domain.sets.members[low - up.start], domain.sets.members[high - up.start]
            for set_index in range(feature.first_set, feature.stop_set):
                fraction = low_weight * low_sets[set_index] + high_weight * high_sets[set_index]
                fractions[get_set_condition(domain.entry_values, set_index)] = fraction
        else:
            for condition in range(start, stop):
                fractions[condition] = low_weight * (condition <= low) + high_weight * (condition <= high)
                fractions[negate_condition(domain.entry_values, condition)] = 1 - fractions[condition]
        for condition in range(start, stop):
            means[condition] = (1 - mean_rate) * means[condition] + mean_rate * fractions[condition]


@inner_kernel
def _compute_subgradient(subproblem: Subproblem, sizes: Sizes, fractions: Floats, steps: StepBuffers) -> None:
    for link in range(sizes.link_count):
        steps.subgradient[link] = -fractions[subproblem.condition[link]]
    for leaf in steps.best_leaves[: sizes.tree_count]:
        if leaf >= 0:
            for leaf_link in get_leaf_links(subproblem, leaf):
                implied_link: Any = np.int64(leaf_link)
                steps.subgradient[implied_link] += 1.0
                while subproblem.continues_chain[implied_link]:
                    implied_link -= 1
                    steps.subgradient[implied_link] += 1.0


@inner_kernel
def _take_step(multipliers: Floats, link_count: int, steps: StepBuffers, target_decrease: float) -> None:
    """Move the multipliers so far that a linear model of the bound falls by `target_decrease`."""
    directions, momentum = steps.subgradient, steps.momentum
    squared_norm = 0.0
    for link in range(link_count):
        mean = momentum[link] = MOMENTUM * momentum[link] + (1 - MOMENTUM) * directions[link]
        direction = directions[link] = mean + LOOKAHEAD * (directions[link] - mean)
        squared_norm += direction * direction if (multipliers[link] > 0) | (direction > 0) else 0.0
    step_size = target_decrease / max(squared_norm, MIN_SQUARED_NORM)
    for link in range(link_count):
        multipliers[link] = max(multipliers[link] + step_size * directions[link], 0.0)


@inner_kernel
def remove_leaves(subproblem: Subproblem, tree_count: int, steps: StepBuffers, surplus: float, active: Ints) -> int:
    """Keep in `active` the leaves whose profit is within `surplus` of their tree's best. Return their number."""
    count = 0
    for tree in range(tree_count):
        min_profit = steps.tree_profits[tree] - surplus
        for leaf in range(subproblem.tree_start[tree], subproblem.tree_start[tree + 1]):
            active[count] = subproblem.leaf[leaf]
            count += steps.leaf_profits[leaf] >= min_profit
    return count
