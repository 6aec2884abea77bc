"""Branching rules. Each restricts two copies of a box so that they partition its allowed points."""

from typing import Any, NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, inner_kernel
from cfbench_exact.trees.active_leaves import NodeLeaves
from cfbench_exact.trees.boxes import apply_condition, contains_row_value
from cfbench_exact.trees.domain import MET_COST, Domain, get_undecided_range, negate_condition, round_up_to_allowed
from cfbench_exact.trees.jit import Records
from cfbench_exact.trees.leaves import BLOCK_SIZE, Leaves

# `split_by_bound` splits where a feature's margin bound reaches this fraction of the selected item's value.
SPLIT_VALUE_FRACTION = 0.55


class Children(NamedTuple):
    """The boxes of a node's two children, in search order."""

    first: Floats
    second: Floats


@inner_kernel
def split_at_condition(domain: Domain, condition: int, children: Children) -> None:
    """Give the first child the points that meet a numeric or single-category condition."""
    feature = domain.features[domain.direction_of[condition] >> 1]
    if feature.is_categorical:
        for code in range(feature.interval_count):
            excluding_box = children.second if feature.first_interval + code == condition else children.first
            excluding_box[feature.flag_offset + code] = 1.0
    else:
        apply_condition(domain, children.first, condition)
        apply_condition(domain, children.second, negate_condition(domain.entry_values, condition))


@inner_kernel
def split_by_bound(domain: Domain, values: Floats, condition: int, children: Children) -> None:
    """Split the feature of `condition`. The first child has the points that collect most of the condition's value."""
    feature = domain.features[domain.direction_of[condition] >> 1]
    min_value = SPLIT_VALUE_FRACTION * values[condition]
    if feature.is_categorical:
        for code in range(feature.interval_count):
            category = feature.first_interval + code
            is_valuable = 0 < domain.costs[category] < np.inf and values[category] >= min_value
            excluding_box = children.second if is_valuable else children.first
            excluding_box[feature.flag_offset + code] = 1.0
        return
    while domain.costs[condition - 1] > MET_COST and values[condition - 1] >= min_value:
        condition -= 1
    split_at_condition(domain, condition, children)


@inner_kernel
def find_fractional_condition(domain: Domain, charges: Floats, values: Floats, fractions: Floats) -> int:
    """Return the condition whose two children both differ most from a fractional solution, or -1 if it is integral.

    Meeting a condition, or failing it, decides others of its feature. A child's *change* is the sum over those of the
    charge times the distance from the fraction to 1 or 0. The score is the product of the two changes, as in
    pseudo-cost branching. The result is the side that the solution meets more.
    """
    best_condition, best_score = -1, 0.0
    for index in range(len(domain.features)):
        start, stop = get_undecided_range(domain, index)
        if domain.features[index].is_categorical:
            for condition in range(start, stop):
                score = values[condition] ** 2 * fractions[condition] * (1 - fractions[condition])
                if score > best_score and 0 < domain.costs[condition] < np.inf:
                    best_condition, best_score = condition, score
            continue
        up_change = down_change = 0.0
        for condition in range(start, stop):
            charge = charges[condition] + charges[negate_condition(domain.entry_values, condition)]
            down_change += charge * fractions[condition]
        for condition in range(start, stop):
            negation = negate_condition(domain.entry_values, condition)
            charge = charges[condition] + charges[negation]
            up_change += charge * (1 - fractions[condition])
            if charge > 0 and up_change * down_change > best_score:
                best_condition = condition if fractions[condition] > 1 - fractions[condition] else negation
                best_score = up_change * down_change
            down_change -= charge * fractions[condition]
    return best_condition


@inner_kernel
def split_from_projection(domain: Domain, index: int, value: float, children: Children) -> None:
    """Separate `value`, which goes to the first child, from the projection of feature `index`."""
    feature = domain.features[index]
    if feature.is_categorical:
        split_at_condition(domain, feature.first_interval + int(value), children)
        return
    first, second = children
    # `toward` is the direction from the value to the projection, and `away` its opposite.
    toward, signed_value = (2 * index, value) if feature.projection > value else (2 * index + 1, -value)
    away = toward ^ 1
    second[toward] = max(second[toward], round_up_to_allowed(domain, toward, np.nextafter(signed_value, np.inf)))
    first[away] = max(first[away], round_up_to_allowed(domain, away, -signed_value))


@inner_kernel
def find_largest_optional_change(features: Records, box: Floats, excluded_sets: Bools, set_index: int) -> int:
    """Return the feature of the projection's largest change that the box does not force, or -1.

    Unless `set_index` is -1, only the features of that excluded set are considered.
    """
    largest_index, largest_change = -1, -1.0
    for index in range(len(features)):
        feature = features[index]
        if feature.is_missing or feature.is_derived or (set_index >= 0 and not excluded_sets[set_index, index]):
            continue
        if feature.projection != feature.value and contains_row_value(feature, box, index):
            change = 1.0 if feature.is_categorical else abs(feature.projection - feature.value) / feature.scale
            if change > largest_change:
                largest_index, largest_change = index, change
    return largest_index


@inner_kernel
def split_toward_leaf(domain: Domain, leaves: Leaves, leaf: int, children: Children) -> None:
    """Split at the leaf's first condition that the projection does not meet; for a set, at the projected category."""
    slot = leaves.first_block[leaf] * BLOCK_SIZE
    while domain.costs[leaves.conditions.flat[slot]] <= MET_COST:
        slot += 1
    condition: Any = np.int64(leaves.conditions.flat[slot])
    set_index = condition - len(domain.entry_values) - 1
    if set_index >= 0:
        feature = domain.features[domain.sets.feature[set_index]]
        condition = feature.first_interval + int(feature.projection)
    split_at_condition(domain, condition, children)


@inner_kernel
def find_tie_breaker(node_leaves: NodeLeaves, tree_of: Ints, scores: Floats, target: int, competing_class: int) -> int:
    """Return a leaf that could reverse a near-tie which the target lost in the model's own arithmetic, or -1.

    Rounded addition is monotone, so some tree must give the target more or the competing class less.
    """
    at_projection = node_leaves.at_projection
    position = 0
    for leaf in node_leaves.active:
        while position < len(at_projection) and tree_of[at_projection[position]] < tree_of[leaf]:
            position += 1
        if position == len(at_projection) or tree_of[at_projection[position]] > tree_of[leaf]:
            return int(leaf)  # This tree's leaf at the projection has no excess.
        current = at_projection[position]
        raises_target = scores[target, leaf] > scores[target, current]
        if raises_target or scores[competing_class, leaf] < scores[competing_class, current]:
            return int(leaf)
    return -1
