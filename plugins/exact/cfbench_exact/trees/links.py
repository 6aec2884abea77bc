"""The constraints that link each tree's choice of a leaf to the features' values, and their multipliers.

A *link* is a condition of one tree. It says that the tree selects a leaf with this condition, or a stricter one, only
if the point meets the condition. Links are numbered by tree and then by condition, so a tree's links in one direction
form a *chain* of increasing strictness. A leaf's *price* for a condition is the sum of the multipliers along the chain
up to that condition.

Each node copies its active leaves and undecided links to a compact `Subproblem`, which `decomposition` reads many
times. It starts from the prices that its parent saved. They need not fit the node: all non-negative ones are sound.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, inner_kernel
from cfbench_exact.trees.domain import MIN_UNMET_COST, Domain, get_set_condition, negate_condition
from cfbench_exact.trees.jit import Records, inlined_kernel
from cfbench_exact.trees.leaves import BLOCK_SIZE, Leaves

SAVED_PRICE = np.dtype([("link", "u4"), ("price", "f4")])
# A node saves at most this many prices for each tree, on average.
MAX_SAVED_PRICES_PER_TREE = 40
# Nodes further up the stack save none, and pass on the prices that they inherit.
MAX_SAVING_STACK_SIZE = 48
# `_list_marked_links` tests this many marks at once, as one integer.
MARKS_PER_WORD = 8


class Links(NamedTuple):
    """All links of an ensemble. Read-only, and shared by all threads."""

    of_leaves: Ints
    """The link of each element of `Leaves.conditions`."""
    condition: Ints
    chain: Ints


# For a search that is no worker, so that it shares the workers' compiled signature.
EMPTY_LINKS = Links(np.empty((0, BLOCK_SIZE), np.uint32), np.empty(0, np.uint32), np.empty(0, np.int64))


class Subproblem(NamedTuple):
    """One node's leaves and links, renumbered from 0. The arrays are longer than the node needs."""

    tree_start: Ints
    """Tree t has the leaves from `tree_start[t]` up to `tree_start[t + 1]`. Trees without any are left out."""
    leaf: Ints
    """The index in `Leaves`."""
    excess: Floats
    first_block: Ints
    leaf_links: Ints
    """In blocks, as `Leaves.conditions`. The padding is the index after the last link, whose price is 0."""
    entries: Ints
    """The flat view of `leaf_links`."""
    link: Ints
    """The index in `Links`."""
    condition: Ints
    continues_chain: Floats
    """1 if the previous link is of the same chain, else 0."""
    multipliers: Floats
    prices: Floats


class PriceStore(NamedTuple):
    """The prices that the nodes of the current path have saved, and buffers indexed like `Links` to load them."""

    saved: Records
    saved_counts: Ints
    """The node at stack index i saves its positive prices in `saved[i, : saved_counts[i]]`."""
    prices: Floats
    is_marked: Bools
    """Both are all zeros between nodes."""
    local_index: Ints


class LinkedConditions(NamedTuple):
    """The arrays of a `Domain` that has only the node's linked conditions, and buffers to build it."""

    directions: Records
    entry_values: Floats
    costs: Floats
    is_linked: Bools
    """All false between nodes."""
    renumbered: Ints
    original: Ints
    """Each linked condition's new number, and the inverse."""


class Sizes(NamedTuple):
    """The used lengths of a `Subproblem`."""

    tree_count: int
    leaf_count: int
    link_count: int


def build_links(leaves: Leaves, domain: Domain) -> Links:
    """Number the distinct conditions of each tree."""
    conditions = leaves.conditions[: leaves.first_block[-1]]
    tree_of_block = np.repeat(leaves.tree.astype(np.int64), np.diff(leaves.first_block))
    condition_count = len(domain.costs)
    keys, of_leaves = np.unique(tree_of_block[:, None] * condition_count + conditions, return_inverse=True)
    tree, condition = np.divmod(keys, condition_count)
    chain = tree * condition_count + domain.direction_of[condition]
    return Links(of_leaves.astype(np.uint32), condition.astype(np.uint32), chain)


def allocate_subproblem(links: Links, leaves: Leaves) -> Subproblem:
    """Allocate for the whole ensemble, with one spare element for the ends of ranges and for unconditional writes."""
    leaf_count, link_count = len(leaves.node) + 1, len(links.condition) + 1
    leaf_links = np.empty((len(links.of_leaves) + 1, BLOCK_SIZE), np.uint32)
    return Subproblem(
        tree_start=np.zeros(leaves.tree[-1] + 2, np.uint32),
        leaf=np.empty(leaf_count, np.uint32),
        excess=np.empty(leaf_count),
        first_block=np.zeros(leaf_count, np.uint32),
        leaf_links=leaf_links,
        entries=leaf_links.reshape(-1),
        link=np.empty(link_count, np.uint32),
        condition=np.empty(link_count, np.uint32),
        continues_chain=np.empty(link_count),
        multipliers=np.empty(link_count),
        prices=np.empty(link_count),
    )


def allocate_price_store(links: Links, leaves: Leaves) -> PriceStore:
    link_count = len(links.condition)
    max_saved_count = min(link_count, MAX_SAVED_PRICES_PER_TREE * (int(leaves.tree[-1]) + 1))
    return PriceStore(
        saved=np.empty((MAX_SAVING_STACK_SIZE, max_saved_count), SAVED_PRICE),
        saved_counts=np.zeros(MAX_SAVING_STACK_SIZE, np.int64),
        prices=np.zeros(link_count),
        is_marked=np.zeros((link_count // MARKS_PER_WORD + 1) * MARKS_PER_WORD, np.bool_),
        local_index=np.empty(link_count + 1, np.uint32),
    )


def allocate_linked_conditions(domain: Domain) -> LinkedConditions:
    condition_count = len(domain.costs)
    return LinkedConditions(
        directions=domain.directions.copy(),
        entry_values=np.empty_like(domain.entry_values),
        costs=np.empty(condition_count),
        is_linked=np.zeros(condition_count, np.bool_),
        renumbered=np.arange(condition_count, dtype=np.uint32),
        original=np.arange(condition_count),
    )


@inner_kernel
def build_subproblem(
    subproblem: Subproblem,
    store: PriceStore,
    links: Links,
    leaves: Leaves,
    active: Ints,
    excess: Floats,
    costs: Floats,
) -> tuple[Sizes, float]:
    """Copy the `active` leaves and their undecided links. Return the sizes, and their excess at the projection."""
    tree_count, previous_tree, projection_excess = 0, -1, 0.0
    entries, entry_count = subproblem.entries, np.uint64(0)
    padding = len(links.condition)
    for index, leaf in enumerate(active):
        subproblem.tree_start[tree_count] = index
        tree_count += leaves.tree[leaf] != previous_tree
        previous_tree = leaves.tree[leaf]
        leaf_cost = 0.0
        for block in range(leaves.first_block[leaf], leaves.first_block[leaf + 1]):
            for slot in range(BLOCK_SIZE):
                link, cost = links.of_leaves[block, slot], costs[leaves.conditions[block, slot]]
                # Branchless append. A condition of cost 0 holds in the whole box.
                entries[entry_count] = link
                store.is_marked[link] = cost > 0
                entry_count += np.uint64(cost > 0)
                leaf_cost += cost
        subproblem.leaf[index], subproblem.excess[index] = leaf, excess[leaf]
        for slot in range(BLOCK_SIZE - 1):
            entries[entry_count + np.uint64(slot)] = padding
        subproblem.first_block[index + 1] = (entry_count + np.uint64(BLOCK_SIZE - 1)) // np.uint64(BLOCK_SIZE)
        entry_count = np.uint64(subproblem.first_block[index + 1] * BLOCK_SIZE)
        projection_excess += excess[leaf] * (leaf_cost < MIN_UNMET_COST)
    subproblem.tree_start[tree_count] = len(active)

    link_count = _list_marked_links(store, subproblem.link)
    store.local_index[padding] = link_count
    subproblem.prices[link_count] = subproblem.continues_chain[link_count] = 0.0
    for entry in range(entry_count):
        entries[entry] = store.local_index[entries[entry]]
    previous_chain = -1
    for index in range(link_count):
        link = subproblem.link[index]
        subproblem.condition[index] = links.condition[link]
        subproblem.continues_chain[index] = links.chain[link] == previous_chain
        previous_chain = links.chain[link]
    return Sizes(tree_count, len(active), link_count), projection_excess


@inner_kernel
def _list_marked_links(store: PriceStore, marked_links: Ints) -> int:
    """List the marked links in order, fill their `local_index`, and clear the marks. Return their number."""
    words = store.is_marked.view(np.uint64)
    count = np.uint64(0)
    for word in range(len(words)):
        if words[word]:
            for link in range(word * MARKS_PER_WORD, (word + 1) * MARKS_PER_WORD):
                marked_links[count] = link
                count += np.uint64(store.is_marked[link])
            words[word] = 0
    for index in range(count):
        store.local_index[marked_links[index]] = index
    return np.int64(count)  # type: ignore[return-value]


@inner_kernel
def merge_intervals(domain: Domain, conditions: Ints, linked: LinkedConditions) -> Domain:
    """Return the domain without the open numeric conditions that no link tests, and renumber the links' `conditions`.

    Deep in the search, most thresholds belong to leaves that are out of reach. Categories keep their numbers.
    """
    for condition in conditions:
        linked.is_linked[condition] = True
    for direction_index in range(len(domain.directions)):
        direction, feature = domain.directions[direction_index], domain.features[direction_index >> 1]
        stop = direction.open_start
        if feature.is_categorical:
            stop = direction.open_stop
            for condition in range(direction.start, direction.stop):
                linked.costs[condition] = domain.costs[condition]
            for set_index in range(feature.first_set, feature.stop_set):
                condition = get_set_condition(domain.entry_values, set_index)
                linked.costs[condition] = domain.costs[condition]
        else:
            for condition in range(direction.open_start, direction.open_stop):
                negation = negate_condition(domain.entry_values, condition)
                if linked.is_linked[condition] or linked.is_linked[negation]:
                    for old, new in ((condition, stop), (negation, negate_condition(domain.entry_values, stop))):
                        linked.renumbered[old], linked.original[new] = new, old
                        linked.costs[new], linked.entry_values[new] = domain.costs[old], domain.entry_values[old]
                    stop += 1
        merged_direction = linked.directions[direction_index]
        merged_direction.open_start, merged_direction.open_stop = direction.open_start, stop
    for index in range(len(conditions)):
        linked.is_linked[conditions[index]] = False
        conditions[index] = linked.renumbered[conditions[index]]
    return Domain(
        domain.features,
        linked.directions,
        domain.sets,
        domain.direction_of,
        domain.category_costs,
        linked.entry_values,
        linked.costs,
    )


@inner_kernel
def load_prices(subproblem: Subproblem, link_count: int, store: PriceStore, stack_index: int) -> None:
    """Set the prices to those saved under `stack_index`."""
    saved = store.saved[stack_index, : store.saved_counts[stack_index]]
    for entry in saved:
        store.prices[entry.link] = entry.price
    for index in range(link_count):
        subproblem.prices[index] = store.prices[subproblem.link[index]]
    for entry in saved:
        store.prices[entry.link] = 0.0


@inner_kernel
def estimate_prices(subproblem: Subproblem, sizes: Sizes, costs: Floats) -> None:
    """Raise prices from 0 until no leaf is more profitable than its tree's leaf at the projection.

    As in `margin_bound`, costly conditions are charged most: here in proportion to the square of their cost.
    """
    prices = subproblem.prices
    for link in range(sizes.link_count):
        prices[link] = 0.0
    for tree in range(sizes.tree_count):
        leaves = range(subproblem.tree_start[tree], subproblem.tree_start[tree + 1])
        projection_excess = 0.0
        for leaf in leaves:
            if _sum_squared_costs(subproblem, leaf, sizes.link_count, costs) == 0:
                projection_excess = subproblem.excess[leaf]
        for leaf in leaves:
            total_weight = _sum_squared_costs(subproblem, leaf, sizes.link_count, costs)
            remainder = subproblem.excess[leaf] - projection_excess
            for link in get_leaf_links(subproblem, leaf):
                remainder -= prices[link]
            for link in get_leaf_links(subproblem, leaf):
                if link < sizes.link_count and remainder > 0 and total_weight > 0:
                    prices[link] += remainder * (costs[subproblem.condition[link]] ** 2 / total_weight)


@inner_kernel
def _sum_squared_costs(subproblem: Subproblem, leaf: int, link_count: int, costs: Floats) -> float:
    """Sum over a leaf's links. The squares of the sentinel costs underflow to 0."""
    total = 0.0
    for link in get_leaf_links(subproblem, leaf):
        total += costs[subproblem.condition[link]] ** 2 if link < link_count else 0.0
    return total


@inlined_kernel
def get_leaf_links(subproblem: Subproblem, leaf: int) -> Ints:
    """Return a leaf's links, with the padding."""
    return subproblem.entries[subproblem.first_block[leaf] * BLOCK_SIZE : subproblem.first_block[leaf + 1] * BLOCK_SIZE]


@inner_kernel
def save_prices(subproblem: Subproblem, link_count: int, store: PriceStore, stack_index: int) -> None:
    """Save the positive prices, as many as fit."""
    saved = store.saved[stack_index]
    count = index = 0
    while index < link_count and count < len(saved):
        saved[count].link, saved[count].price = subproblem.link[index], subproblem.prices[index]
        count += subproblem.prices[index] > 0
        index += 1
    store.saved_counts[stack_index] = count
