"""The margins of one target class, and the leaves that can still change them.

A point meets its target when some target class has at least the minimum *margin* (its sum minus the other's) over every
*competing class*; `targets` derives both. To each margin a tree adds at least its minimum score for the target minus
its maximum score for the competing class. What a leaf adds beyond that is its *excess*, which is never negative.
Leaves without any excess are never listed.

Each node filters an ancestor's list of *active* leaves by its own budget. The lists are stored consecutively in
`ActiveLeaves.lists`, and a *level* is the index of one list.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, Nodes, inner_kernel
from cfbench_exact.trees.domain import MIN_UNMET_COST
from cfbench_exact.trees.jit import Record, Records
from cfbench_exact.trees.leaves import Leaves, Scores, sum_over_conditions

# Children inherit a node's list only if it is shorter than this fraction of the list before it. The lengths then
# form a geometric series, which bounds their sum and the number of levels.
MAX_INHERITED_FRACTION = 0.9
MAX_LEVELS = 200
LEVEL = np.dtype(
    [
        ("start", "i8"),
        ("stop", "i8"),  # the level's range in `ActiveLeaves.lists`
        ("has_integer_margins", "?"),  # all terms of its `fixed_margins` are integers
    ],
    align=True,
)


class ActiveLeaves(NamedTuple):
    """The lists of active leaves along the current path of the search. A *competitor* indexes `competing_classes`."""

    competing_classes: Ints
    excess: Floats
    """Shape (competitor_count + 1, leaf_count). The row after the last competitor's is the softmax's tangent."""
    margins: Floats
    """The projection's margin over each competitor."""
    margin_ranges: Floats
    """How much each margin can vary, which makes their deficits comparable."""
    fixed_margins: Floats
    """Shape (MAX_LEVELS, competitor_count): the margins without the excess of the level's active leaves."""
    levels: Records
    lists: Ints
    at_projection: Ints
    fixed: Ints
    """Buffers for the `NodeLeaves` fields of these names."""
    is_reachable: Bools
    """For each node of the table, whether the row's missing values allow it."""


class NodeLeaves(NamedTuple):
    """One node's selection from the list that it inherits. Each array is in tree order."""

    level: int
    """The inherited list's level. `active` is the list at the next level."""
    active: Ints
    """The leaves within the budget, except `fixed`."""
    at_projection: Ints
    """The leaves that contain the projection, including `fixed`."""
    fixed: Ints
    """The leaves that contain the whole box."""


def allocate_active_leaves(leaves: Leaves, node_count: int, max_competitors: int) -> ActiveLeaves:
    """Allocate the lists. Each buffer has one spare element for the unconditional writes of `filter_leaves`."""
    leaf_count = len(leaves.node)
    return ActiveLeaves(
        competing_classes=np.empty(max_competitors, np.int64),
        excess=np.empty((max_competitors + 1, leaf_count)),
        margins=np.empty(max_competitors),
        margin_ranges=np.empty(max_competitors),
        fixed_margins=np.empty((MAX_LEVELS, max_competitors)),
        levels=np.empty(MAX_LEVELS, LEVEL),
        lists=np.empty(int(leaf_count * (2 + 1 / (1 - MAX_INHERITED_FRACTION))) + 1, np.uint32),
        at_projection=np.empty(leaf_count + 1, np.uint32),
        fixed=np.empty(leaf_count + 1, np.uint32),
        is_reachable=np.empty(node_count, np.bool_),
    )


@inner_kernel
def mark_reachable_nodes(nodes: Nodes, features: Records, is_reachable: Bools) -> bool:
    """Return whether the row has missing values, and if so mark the table's nodes that their routing allows."""
    has_missing = False
    for feature in features:
        has_missing |= feature.is_missing
    if not has_missing:
        return False
    for root in nodes.roots:
        is_reachable[root] = True
    for node in range(len(is_reachable)):
        if nodes.left[node] >= 0:
            is_present = not features[nodes.feature[node]].is_missing
            is_reachable[nodes.left[node]] = is_reachable[node] and (is_present or nodes.missing_left[node])
            is_reachable[nodes.right[node]] = is_reachable[node] and (is_present or not nodes.missing_left[node])
    return True


@inner_kernel
def initialize_active_leaves(state: Record, active_leaves: ActiveLeaves, leaves: Leaves, scores: Scores) -> None:
    """Compute each leaf's excess for `state.target`, and the list and fixed margins of level 0."""
    target = state.listed_target = state.target
    competing_classes, excess = active_leaves.competing_classes, active_leaves.excess
    margins, level = active_leaves.fixed_margins[0], active_leaves.levels[0]
    level.has_integer_margins = True
    for competitor in range(state.competing_count):
        margins[competitor] = scores.base[target] - scores.base[competing_classes[competitor]]
        active_leaves.margin_ranges[competitor] = 0.0
    count = 0
    for tree in range(len(scores.first_leaf) - 1):
        target_min = scores.tree_min[target, tree]
        target_range = scores.tree_max[target, tree] - target_min
        is_variable = target_range > 0
        for competitor in range(state.competing_count):
            competing_max = scores.tree_max[competing_classes[competitor], tree]
            margins[competitor] += target_min - competing_max
            competing_range = competing_max - scores.tree_min[competing_classes[competitor], tree]
            active_leaves.margin_ranges[competitor] += target_range + competing_range
            is_variable |= competing_range > 0
            level.has_integer_margins &= target_min == np.floor(target_min) and competing_max == np.floor(competing_max)
        if not is_variable:
            continue
        for leaf in range(scores.first_leaf[tree], scores.first_leaf[tree + 1]):
            has_excess = False
            above_min = scores.by_leaf[target, leaf] - target_min
            for competitor in range(state.competing_count):
                competing_class = competing_classes[competitor]
                below_max = scores.tree_max[competing_class, tree] - scores.by_leaf[competing_class, leaf]
                excess[competitor, leaf] = above_min + below_max
                has_excess |= excess[competitor, leaf] > 0
            active_leaves.lists[count] = leaf
            count += has_excess and (not state.has_missing or active_leaves.is_reachable[leaves.node[leaf]])
    level.start, level.stop = 0, count


@inner_kernel
def filter_leaves(
    active_leaves: ActiveLeaves, leaves: Leaves, costs: Floats, level: int, budget: float
) -> tuple[int, int]:
    """List the leaves within the budget at `level + 1`. Return the lengths of `at_projection` and `fixed`."""
    inherited, filtered = active_leaves.levels[level], active_leaves.levels[level + 1]
    lists = active_leaves.lists
    # Unsigned indices spare Numba's check for negative ones.
    stop = np.uint64(inherited.stop)
    projection_count = fixed_count = np.uint64(0)
    for leaf in lists[inherited.start : inherited.stop]:
        cost = sum_over_conditions(costs, leaves, leaf)
        # Branchless append: always write, and advance the index only to keep the leaf. Branches here mispredict.
        lists[stop] = active_leaves.at_projection[projection_count] = active_leaves.fixed[fixed_count] = leaf
        stop += np.uint64((cost > 0) & (cost < budget))
        projection_count += np.uint64(cost < MIN_UNMET_COST)
        fixed_count += np.uint64(cost == 0)
    filtered.start, filtered.stop = inherited.stop, stop
    return np.int64(projection_count), np.int64(fixed_count)  # type: ignore[return-value]


@inner_kernel
def remove_costly_leaves(active: Ints, leaves: Leaves, losses: Floats, max_loss: float) -> int:
    """Keep in `active` the leaves whose conditions' `losses` sum to at most `max_loss`. Return their number."""
    count = np.uint64(0)
    for leaf in active:
        active[count] = leaf
        count += np.uint64(sum_over_conditions(losses, leaves, leaf) <= max_loss)
    return np.int64(count)  # type: ignore[return-value]


@inner_kernel
def select_inherited_level(levels: Records, level: int) -> int:
    """Return the level that the children of a node inherit, given the level that the node itself did."""
    inherited, filtered = levels[level], levels[level + 1]
    return int(level + (filtered.stop - filtered.start < MAX_INHERITED_FRACTION * (inherited.stop - inherited.start)))


@inner_kernel
def compute_required_margin(
    state: Record,
    settings: Record,
    min_margins: Floats,
    active_leaves: ActiveLeaves,
    node_leaves: NodeLeaves,
    has_integer_scores: Bools,
) -> tuple[int, float, bool]:
    """Find the competitor against which the projection does worst, and fill the next level's fixed margins.

    Return that competitor, the margin that the target must still gain to beat it (not positive if the projection may
    already flip the model), and whether rounding may decide the projection's class.
    """
    level = node_leaves.level
    inherited, filtered = active_leaves.levels[level], active_leaves.levels[level + 1]
    filtered.has_integer_margins = inherited.has_integer_margins and _are_all_true(
        has_integer_scores, node_leaves.fixed
    )
    is_exact = (
        state.compares_raw_sums
        and filtered.has_integer_margins
        and _are_all_true(has_integer_scores, node_leaves.active)
    )
    slack = settings.margin_slack
    safety_margin = state.safety_factor * slack
    strongest_competitor, required_margin, max_strength = 0, -np.inf, -np.inf
    for competitor in range(state.competing_count):
        fixed_margin, excess = active_leaves.fixed_margins[level, competitor], active_leaves.excess[competitor]
        active_leaves.fixed_margins[level + 1, competitor] = fixed_margin + _sum_excess(excess, node_leaves.fixed)
        margin = active_leaves.margins[competitor] = fixed_margin + _sum_excess(excess, node_leaves.at_projection)
        # Integer sums are exact, so a target that loses ties needs a margin of 1.
        competing_class = active_leaves.competing_classes[competitor]
        tie_margin = is_exact and (state.target > competing_class) != state.higher_class_wins_ties
        deficit = min_margins[competing_class] + tie_margin + safety_margin - slack - margin
        strength = deficit / active_leaves.margin_ranges[competitor] if deficit > 0 else deficit
        if strength > max_strength:
            strongest_competitor, required_margin, max_strength = competitor, deficit, strength
    if settings.min_soft_margin > -np.inf:
        soft_margin = _build_tangent(state, active_leaves, node_leaves)
        deficit = settings.min_soft_margin + safety_margin - slack - soft_margin
        if deficit > required_margin:
            strongest_competitor, required_margin = state.competing_count, deficit
    # With the slack already subtracted, a margin within one slack of 0 gives a deficit down to -2 slacks.
    return strongest_competitor, required_margin, not is_exact and required_margin > -2 * slack


@inner_kernel
def _build_tangent(state: Record, active_leaves: ActiveLeaves, node_leaves: NodeLeaves) -> float:
    """Return the projection's *soft margin*, and fill the excess of its tangent for the node's leaves.

    With the scale k, the target's log-odds under a softmax are k times the soft margin, -log(sum(exp(-k margins))) / k.
    That is concave in the margins, so it gains at most what its tangent does: a weighted mean of the margins' gains.
    """
    scale, count = state.softmax_scale, state.competing_count
    margins, excess = active_leaves.margins, active_leaves.excess
    min_margin, total = np.inf, 0.0
    for competitor in range(count):
        min_margin = min(min_margin, margins[competitor])
    for competitor in range(count):
        total += np.exp(scale * (min_margin - margins[competitor]))
    for competitor in range(count):
        weight = np.exp(scale * (min_margin - margins[competitor])) / total
        for leaves in (node_leaves.active, node_leaves.fixed):
            for leaf in leaves:
                previous_sum = excess[count, leaf] if competitor > 0 else 0.0
                excess[count, leaf] = previous_sum + weight * excess[competitor, leaf]
    return float(min_margin - np.log(total) / scale)


@inner_kernel
def _sum_excess(excess: Floats, leaves: Ints) -> float:
    total = 0.0
    for leaf in leaves:
        total += excess[leaf]
    return total


@inner_kernel
def _are_all_true(flags: Bools, indices: Ints) -> bool:
    position = 0
    while position < len(indices) and flags[indices[position]]:
        position += 1
    return position == len(indices)
