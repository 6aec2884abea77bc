"""An ensemble as a list of leaves, each with the conditions on its path.

The thresholds divide each numeric feature into intervals, and each category is an interval of its own. With the N
intervals of all features numbered as in `cfbench.Grid`, a *condition* is an integer:

    i              the feature is in interval i or above (for a category: has that category)
    2N - 1 - i     the feature is in interval i or below
    2N             always true; used as padding
    2N + 1 + s     the feature is in category set s

Numeric feature f therefore has two *directions*, 2f (up) and 2f + 1 (down). Within a direction a higher condition is
stricter, and the negation of condition c is 2N - c.
"""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Bools, Floats, Grid, Ints, inner_kernel
from cfbench_exact.trees.jit import entry_kernel, inlined_kernel

# Conditions are stored in padded blocks, since loops of a fixed length are faster. `sum_block` unrolls this size.
BLOCK_SIZE = 4


class Leaves(NamedTuple):
    """The leaves in tree order. A subtree whose leaves all have the same scores counts as one leaf."""

    node: Ints
    """The leaf's index in the node table."""
    tree: Ints
    first_block: Ints
    """Leaf i has the conditions `conditions[first_block[i] : first_block[i + 1]]`."""
    conditions: Ints
    """Shape (block_count, BLOCK_SIZE). A leaf has at most one condition per direction or categorical feature."""
    has_integer_scores: Bools
    """Integer scores add without rounding."""


class Scores(NamedTuple):
    """What the trees add to each class's sum. The search's classes are those of `targets.build_class_map`."""

    by_leaf: Floats
    """Shape (class_count, leaf_count)."""
    tree_min: Floats
    tree_max: Floats
    """Shape (class_count, tree_count): the extremes over each tree's leaves."""
    first_leaf: Ints
    """Tree t has the leaves from `first_leaf[t]` up to `first_leaf[t + 1]`."""
    base: Floats
    """Shape (class_count,), with the decision rule's threshold subtracted from the second class."""
    class_map: Floats


class CategorySets(NamedTuple):
    """The distinct category sets of all paths, in feature order."""

    feature: Ints
    members: Bools
    """Shape (category_count, set_count)."""


class Edges(NamedTuple):
    """For each node of the table, the edge from its parent; -1 at a root."""

    parent: Ints
    condition: Ints
    direction: Ints


def build_leaves(table: cfbench.NodeTable, grid: Grid, class_map: Floats) -> tuple[Leaves, Scores, CategorySets]:
    """Convert a node table to leaves with conditions on the grid's intervals."""
    node_count = len(table.left)
    always_true = 2 * len(grid.low)
    edges, sets = _build_edges(table, grid, always_true)

    equivalent_leaf = np.full(node_count, -1)
    depth = np.zeros(node_count, np.int64)
    _find_constant_subtrees(table.left, table.right, table.scores, equivalent_leaf, depth)
    is_constant = equivalent_leaf >= 0
    nodes = np.flatnonzero(is_constant & ((edges.parent < 0) | ~is_constant[edges.parent]))

    first_leaf = np.searchsorted(nodes, np.append(table.roots, node_count))
    by_leaf = np.ascontiguousarray(class_map @ table.scores[equivalent_leaf[nodes]].T)
    base = table.base.copy()
    base[-1] -= table.rule.threshold * table.rule.divisor
    tree_min = np.minimum.reduceat(by_leaf, first_leaf[:-1], axis=1)
    tree_max = np.maximum.reduceat(by_leaf, first_leaf[:-1], axis=1)

    leaves = Leaves(
        node=nodes,
        tree=np.repeat(np.arange(len(table.roots), dtype=np.uint32), np.diff(first_leaf)),
        first_block=np.zeros(len(nodes) + 1, np.uint32),
        conditions=np.full(((depth[nodes] // BLOCK_SIZE + 1).sum(), BLOCK_SIZE), always_true, np.uint32),
        has_integer_scores=(by_leaf == np.rint(by_leaf)).all(axis=0),
    )
    slot_of_direction = np.full(2 * table.n_features, -1)
    _collect_conditions(leaves, leaves.conditions.reshape(-1), edges, slot_of_direction, always_true)
    return leaves, Scores(by_leaf, tree_min, tree_max, first_leaf, class_map @ base, class_map), sets


def _build_edges(table: cfbench.NodeTable, grid: Grid, always_true: int) -> tuple[Edges, CategorySets]:
    splits = np.flatnonzero(table.left >= 0)
    left, right = table.left[splits], table.right[splits]
    parent, condition, direction = np.full((3, len(table.left)), -1)
    parent[left] = parent[right] = splits
    condition[right] = grid.last_left_cell[splits] + 1
    condition[left] = always_true - condition[right]
    # Both children of a categorical split count as the up direction.
    direction[right] = 2 * table.feature[splits]
    direction[left] = direction[right] + (table.category_set[splits] < 0)

    categorical_children = np.flatnonzero((parent >= 0) & (table.category_set[parent] >= 0))
    sets, set_indices = _build_category_sets(table, grid, categorical_children, parent)
    condition[categorical_children] = always_true + 1 + set_indices
    return Edges(parent, condition, direction), sets


def _build_category_sets(
    table: cfbench.NodeTable, grid: Grid, children: Ints, parent: Ints
) -> tuple[CategorySets, Ints]:
    """Find the categories that reach each child of a categorical split. Return the distinct sets and each child's."""
    if len(children) == 0:
        return CategorySets(np.empty(0, np.int32), np.empty((0, 0), np.bool_)), children
    splits = parent[children]
    feature = table.feature[splits]
    # The last column of `left_categories` stands for all higher codes.
    codes = np.minimum(np.arange(np.diff(grid.offsets)[feature].max()), table.left_categories.shape[1] - 1)
    is_left = table.left[splits] == children
    edge_members = np.packbits(table.left_categories[:, codes][table.category_set[splits]] == is_left[:, None], axis=1)

    # Intersect with every ancestor's split on the same feature, so that a leaf needs only its deepest set.
    members = edge_members.copy()
    pending, ancestors = np.arange(len(children)), splits
    while len(pending):
        has_parent = parent[ancestors] >= 0
        pending, ancestors = pending[has_parent], ancestors[has_parent]
        is_same_feature = table.feature[parent[ancestors]] == feature[pending]
        members[pending[is_same_feature]] &= edge_members[np.searchsorted(children, ancestors[is_same_feature])]
        ancestors = parent[ancestors]

    # Deduplicate as byte strings. The feature leads in big-endian order, so the sets sort by feature.
    keys = np.ascontiguousarray(np.column_stack([feature.astype(">u4")[:, None].view(np.uint8), members]))
    _, first, set_indices = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True)
    distinct_members = np.ascontiguousarray(np.unpackbits(members[first], axis=1).T, np.bool_)
    return CategorySets(feature[first], distinct_members), set_indices


@inner_kernel
def sum_block(values: Floats, blocks: Ints, block: int) -> float:
    """Sum the values at one block of indices. In pairs, so that the two halves do not wait for each other."""
    first_pair = values[blocks[block, 0]] + values[blocks[block, 1]]
    return float(first_pair + (values[blocks[block, 2]] + values[blocks[block, 3]]))


@inlined_kernel
def sum_over_conditions(values: Floats, leaves: Leaves, leaf: int) -> float:
    """Sum the values at a leaf's conditions. Most leaves have one block, which is therefore outside the loop."""
    block = leaves.first_block[leaf]
    total = sum_block(values, leaves.conditions, block)
    while block + 1 < leaves.first_block[leaf + 1]:
        block += 1
        total += sum_block(values, leaves.conditions, block)
    return total


@entry_kernel
def _find_constant_subtrees(left: Ints, right: Ints, scores: Floats, equivalent_leaf: Ints, depth: Ints) -> None:
    """Fill each node's `depth`, and its `equivalent_leaf` where all leaves below it have the same scores."""
    for node in range(len(left)):
        if left[node] >= 0:
            depth[left[node]] = depth[right[node]] = depth[node] + 1
    for node in range(len(left) - 1, -1, -1):
        if left[node] < 0:
            equivalent_leaf[node] = node
            continue
        left_leaf, right_leaf = equivalent_leaf[left[node]], equivalent_leaf[right[node]]
        if left_leaf >= 0 and right_leaf >= 0:
            equivalent_leaf[node] = left_leaf
            for class_index in range(scores.shape[1]):
                if scores[left_leaf, class_index] != scores[right_leaf, class_index]:
                    equivalent_leaf[node] = -1


@entry_kernel
def _collect_conditions(leaves: Leaves, slots: Ints, edges: Edges, slot_of_direction: Ints, always_true: int) -> None:
    """Fill `leaves.first_block` and `slots`, the flat view of `leaves.conditions`, from each path to the root."""
    for leaf in range(len(leaves.node)):
        node = leaves.node[leaf]
        start = stop = leaves.first_block[leaf] * BLOCK_SIZE
        while edges.parent[node] >= 0:
            slot, condition = slot_of_direction[edges.direction[node]], edges.condition[node]
            if slot < start:  # The slot is an earlier leaf's, so this path has no condition in that direction yet.
                slot_of_direction[edges.direction[node]] = stop
                slots[stop] = condition
                stop += 1
            elif slots[slot] < condition < always_true:
                slots[slot] = condition
            node = edges.parent[node]
        # Round up to whole blocks. A leaf without conditions has one block of padding.
        leaves.first_block[leaf + 1] = (max(stop, start + 1) + BLOCK_SIZE - 1) // BLOCK_SIZE
