"""A separable upper bound on the margin gained by moving from the projection: a sum of one function per feature.

A leaf is *improving* if its excess (defined in `active_leaves`) is above that of its tree's leaf at the projection;
the difference is its *gain*.

Each tree's bound starts at 0 and takes its improving leaves in turn. From a leaf's gain, subtract the tree's earlier
*charges* that every point in the leaf collects anyway. Charge the remainder to the leaf's costliest condition: every
point that meets that condition collects it.

Invariant: at every point of a processed leaf, the tree's charges sum to at least the leaf's gain. No later charge
lowers the bound anywhere, so the invariant lasts, and the sum over trees bounds the total gain. Any unmet condition of
the leaf would be sound; the costliest makes the gain most expensive in `knapsack`.

Only a tree's last charge in each direction is remembered. Forgetting one subtracts too little, which loosens the bound
and never invalidates it. Gains are truncated at the required gain, which does not change whether a sum reaches it.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, Ints, inner_kernel
from cfbench_exact.trees.active_leaves import NodeLeaves
from cfbench_exact.trees.domain import Domain
from cfbench_exact.trees.jit import Records
from cfbench_exact.trees.leaves import BLOCK_SIZE, Leaves, Scores
from cfbench_exact.trees.tolerances import RELATIVE_SLACK

# A charge says that a tree's bound is at least `value` from some condition on. Its key is tree * 2^32 - condition.
# Trees are processed in increasing order, so `key >= tree * 2^32 - c` tests in one comparison that the charge is this
# tree's and that condition c implies the charged one. Charges of earlier trees expire without being cleared.
CHARGE = np.dtype([("key", "i8"), ("value", "f8")])
TREE_STRIDE = 1 << 32
EXPIRED_KEY = -TREE_STRIDE
# The halves of a 64-bit integer.
LOW_BITS = (1 << 32) - 1
HIGH_BITS = ~LOW_BITS


class MarginBound(NamedTuple):
    """The bound at the current node, and the buffers to build it."""

    values: Floats
    """For each open condition, the bound summed over all trees. A numeric condition holds only the increment over the
    previous one until `knapsack.list_items` accumulates them."""
    direction_charges: Records
    """The last charge in each direction, including the category sets' pseudo-directions."""
    category_charges: Records
    """Indexed by condition: the last charge on each category, with the key tree * 2^32."""
    projection_excess: Floats
    """For each tree, the excess of its leaf at the projection. All zeros between nodes."""
    improving_leaves: Ints
    gains: Floats
    """The improving leaves in tree order, and their gains."""


def allocate_margin_bound(domain: Domain, leaves: Leaves, scores: Scores) -> MarginBound:
    """Allocate the buffers, with one spare element for the unconditional writes of `list_improving_leaves`."""
    return MarginBound(
        values=np.zeros(len(domain.costs)),
        direction_charges=np.zeros(domain.direction_of[-1] + 1, CHARGE),
        category_charges=np.empty(len(domain.costs), CHARGE),
        projection_excess=np.zeros(len(scores.first_leaf)),
        improving_leaves=np.empty(len(leaves.node) + 1, np.uint32),
        gains=np.empty(len(leaves.node) + 1),
    )


@inner_kernel
def list_improving_leaves(bound: MarginBound, node_leaves: NodeLeaves, excess: Floats, tree_of: Ints) -> int:
    """Fill `bound.improving_leaves` and `bound.gains`, and return their length."""
    for leaf in node_leaves.at_projection:
        bound.projection_excess[tree_of[leaf]] = excess[leaf]
    count = np.uint64(0)
    for leaf in node_leaves.active:
        gain = excess[leaf] - bound.projection_excess[tree_of[leaf]]
        # Branchless append, as in `filter_leaves`.
        bound.improving_leaves[count], bound.gains[count] = leaf, gain
        count += np.uint64(gain > 0)
    for leaf in node_leaves.at_projection:
        bound.projection_excess[tree_of[leaf]] = 0.0
    return np.int64(count)  # type: ignore[return-value]


@inner_kernel
def tighten_required_margin(bound: MarginBound, improving_count: int, tree_of: Ints, required_margin: float) -> float:
    """Return the gain that a counterfactual needs, or infinity if even each tree's best leaf is not enough.

    Where all gains are equal, as votes are, the required margin rounds up to a multiple of the gain.
    """
    max_total = tree_max = max_gain = 0.0
    min_gain = np.inf
    previous_tree = -1
    for position in range(improving_count):
        gain, tree = bound.gains[position], tree_of[bound.improving_leaves[position]]
        # Multiplying by the comparison resets the maximum at a new tree without a branch.
        previous_max = tree_max * (tree == previous_tree)
        tree_max = gain if gain > previous_max else previous_max
        max_total += tree_max - previous_max
        previous_tree = tree
        min_gain = gain if gain < min_gain else min_gain
        max_gain = gain if gain > max_gain else max_gain
    if max_total < required_margin:
        return np.inf
    return round_up_to_multiple(required_margin, max_gain) if min_gain == max_gain else required_margin


@inner_kernel
def round_up_to_multiple(required_sum: float, term: float) -> float:
    """Return the least that a sum of equal terms must be to reach `required_sum`, less a slack for rounding."""
    term_count = np.ceil(required_sum / term - RELATIVE_SLACK)
    return float(max(required_sum, (term_count - RELATIVE_SLACK) * term))


@inner_kernel
def build_margin_bound(
    bound: MarginBound, domain: Domain, leaves: Leaves, improving_count: int, required_gain: float
) -> None:
    """Fill `bound.values` by charging each improving leaf's gain to its costliest condition."""
    values, charges = bound.values, bound.direction_charges
    for index in range(len(charges)):
        charges[index].key = EXPIRED_KEY
    for direction in domain.directions:
        for condition in range(direction.open_start, direction.open_stop):
            values[condition] = 0.0
            bound.category_charges[condition].key = EXPIRED_KEY

    # Non-negative floats order as their bit patterns do. With a condition in place of the low half of its cost's bits,
    # one integer maximum finds the costliest condition without a branch.
    cost_bits = domain.costs.view(np.int64)
    # A truncated gain is split into charges, whose rounded sum must still reach `required_gain`.
    max_gain = required_gain * (1 + RELATIVE_SLACK)
    for position in range(improving_count):
        leaf = bound.improving_leaves[position]
        tree_key = leaves.tree[leaf] * TREE_STRIDE
        remainder = min(bound.gains[position], max_gain)
        max_cost_bits = 0
        block = leaves.first_block[leaf]
        while block < leaves.first_block[leaf + 1]:
            for slot in range(BLOCK_SIZE):
                leaf_condition = leaves.conditions[block, slot]
                charge = charges[domain.direction_of[leaf_condition]]
                remainder -= charge.value * (charge.key >= tree_key - leaf_condition)
                max_cost_bits = max(max_cost_bits, cost_bits[leaf_condition] & HIGH_BITS | leaf_condition)
            block += 1
        if remainder <= 0:
            continue

        costliest = max_cost_bits & LOW_BITS
        charge = charges[domain.direction_of[costliest]]
        charged_condition = tree_key - charge.key  # About TREE_STRIDE or more if the charge has expired.
        # Beyond an earlier charge on a stricter condition, the tree needs the larger of the two and not their sum.
        # Without such a charge, the branchless update subtracts 0 from `values[0]`.
        has_stricter_charge = (costliest < charged_condition) & (charged_condition < TREE_STRIDE // 2)
        values[charged_condition * has_stricter_charge] -= min(remainder, charge.value) * has_stricter_charge
        values[costliest] += remainder
        charge.value = remainder + charge.value * (charged_condition <= costliest)
        charge.key = tree_key - costliest
        set_index = costliest - len(domain.entry_values) - 1
        if set_index >= 0:
            _charge_category_set(bound, domain, set_index, tree_key, charge.value)


@inner_kernel
def _charge_category_set(bound: MarginBound, domain: Domain, set_index: int, tree_key: int, value: float) -> None:
    """Raise the tree's bound to at least `value` on each open category of a set."""
    direction = domain.directions[2 * domain.sets.feature[set_index]]
    for condition in range(direction.open_start, direction.open_stop):
        charge = bound.category_charges[condition]
        previous_value = charge.value if charge.key == tree_key else 0.0
        is_member = domain.sets.members[condition - direction.start, set_index]
        if is_member and domain.costs[condition] < np.inf and value > previous_value:
            bound.values[condition] += value - previous_value
            charge.key, charge.value = tree_key, value
