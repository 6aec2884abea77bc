"""Applies the two bounds to a node: `margin_bound` on every row, and then `decomposition` on a hard one."""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, inner_kernel
from cfbench_exact.trees import branching, knapsack, links, margin_bound
from cfbench_exact.trees.active_leaves import NodeLeaves, remove_costly_leaves
from cfbench_exact.trees.decomposition import Decomposition, Requirement, minimize_bound, remove_leaves
from cfbench_exact.trees.domain import Domain
from cfbench_exact.trees.jit import FALSE, Record, Records
from cfbench_exact.trees.knapsack import Knapsack
from cfbench_exact.trees.leaves import Leaves
from cfbench_exact.trees.margin_bound import MarginBound
from cfbench_exact.trees.schedule import count_nodes
from cfbench_exact.trees.workspace import Stack

# On an easy row, or with a larger `MarginOutcome.spare_fraction`, too few leaves are ruled out to pay for the test.
MAX_REMOVAL_SPARE_FRACTION = 0.5
# Subgradient steps at a node that inherits prices, and at one that does not.
STEP_COUNT = 12
COLD_STEP_COUNT = 20
# A step counts as one node per this many leaves and links, to which it adds a fixed overhead. Building the subproblem
# takes as long as some steps.
ELEMENTS_PER_NODE = 1000
STEP_OVERHEAD_ELEMENTS = 150
BUILD_STEP_COUNT = 3


class Node(NamedTuple):
    """A node whose projection lacks `required_margin` against its strongest competitor."""

    box: Floats
    leaves: NodeLeaves
    excess: Floats
    """Each leaf's excess against that competitor."""
    required_margin: float
    budget: float
    spare_changes: int
    """How many more features may change than the box forces."""


class MarginOutcome(NamedTuple):
    """The result of `apply_margin_bound`."""

    condition: int
    """The condition to branch on, or -1 to prune."""
    improving_count: int
    spare_fraction: float
    """The fraction of the budget that remains after the least cost at which the bound reaches the required margin."""


@inner_kernel
def apply_margin_bound(
    state: Record, node: Node, domain: Domain, leaves: Leaves, bound: MarginBound, buffers: Knapsack, levels: Records
) -> MarginOutcome:
    """Tighten the node's box and list of leaves, or prune it."""
    improving_count = margin_bound.list_improving_leaves(bound, node.leaves, node.excess, leaves.tree)
    required_gain = margin_bound.tighten_required_margin(bound, improving_count, leaves.tree, node.required_margin)
    if required_gain == np.inf:
        return MarginOutcome(-1, improving_count, 0.0)
    margin_bound.build_margin_bound(bound, domain, leaves, improving_count, required_gain)

    groups = buffers.groups[: knapsack.list_items(buffers, domain, bound.values, required_gain)]
    dual = knapsack.solve_dual(buffers.items, groups, required_gain, node.budget, node.spare_changes, FALSE)
    if dual.surplus < 0:
        return MarginOutcome(-1, improving_count, 0.0)
    knapsack.tighten_box(domain, groups, bound.values, dual, node.box)
    is_budget_binding = dual.multiplier > 0 and node.budget < np.inf
    spare_fraction = dual.surplus / (dual.multiplier * node.budget) if is_budget_binding else 1.0
    if state.is_worker and spare_fraction < MAX_REMOVAL_SPARE_FRACTION:
        knapsack.compute_losses(domain, groups, bound.values, dual.multiplier, buffers.losses)
        filtered = levels[node.leaves.level + 1]
        filtered.stop = filtered.start + remove_costly_leaves(node.leaves.active, leaves, buffers.losses, dual.surplus)
        knapsack.clear_losses(domain, buffers.losses)
    return MarginOutcome(dual.branching_condition, improving_count, spare_fraction)


@inner_kernel
def apply_decomposition(
    state: Record,
    node: Node,
    domain: Domain,
    leaves: Leaves,
    decomposition: Decomposition,
    buffers: Knapsack,
    stack: Stack,
    levels: Records,
) -> tuple[bool, int]:
    """Tighten the node's box and list of leaves. Return False to prune, and the condition to branch on or -1."""
    all_links, subproblem, store, linked, conditions, steps = decomposition
    filtered, top = levels[node.leaves.level + 1], state.stack_size
    active = node.leaves.active[: filtered.stop - filtered.start]
    sizes, projection_excess = links.build_subproblem(
        subproblem, store, all_links, leaves, active, node.excess, domain.costs
    )
    merged = links.merge_intervals(domain, subproblem.condition[: sizes.link_count], linked)
    is_cold = stack.price_sources[top] < 0
    if is_cold:
        links.estimate_prices(subproblem, sizes, merged.costs)
    else:
        links.load_prices(subproblem, sizes.link_count, store, stack.price_sources[top])

    requirement = Requirement(projection_excess + node.required_margin, node.budget, node.spare_changes)
    dual, group_count, step_count = minimize_bound(
        subproblem, sizes, conditions, steps, merged, buffers, requirement, COLD_STEP_COUNT if is_cold else STEP_COUNT
    )
    element_count = sizes.leaf_count + sizes.link_count + STEP_OVERHEAD_ELEMENTS
    count_nodes(state, (step_count + BUILD_STEP_COUNT) * element_count / ELEMENTS_PER_NODE)
    if dual.surplus < 0:
        return False, -1

    if top < len(store.saved):
        links.save_prices(subproblem, sizes.link_count, store, top)
        stack.price_sources[top] = top
    knapsack.tighten_box(merged, buffers.groups[:group_count], conditions.values, dual, node.box)
    filtered.stop = filtered.start + remove_leaves(subproblem, sizes.tree_count, steps, dual.surplus, active)
    condition = branching.find_fractional_condition(
        merged, conditions.charges, conditions.values, conditions.mean_fractions
    )
    return True, linked.original[condition] if condition >= 0 else -1
