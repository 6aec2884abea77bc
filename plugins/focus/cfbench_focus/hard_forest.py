"""Incremental evaluation of the original (hard) trees at each run's candidate.

Steps are small, so most values stay in their grid interval, which one vector comparison per tile detects. When a value
crosses thresholds, only the trees whose current path contains one of those splits are traversed again, from that split.
The class scores are updated by the difference between the new and the old leaf.

Numbering a tree's nodes in preorder makes each subtree a contiguous range, so a split is on the current path if and
only if 0 <= preorder[leaf] - preorder[split] < subtree_size[split].

A set of lanes is an integer with bit i for lane i. `lanes &= lanes - 1` clears the lowest set bit.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from cfbench import (
    Floats,
    Grid,
    Ints,
    Nodes,
    Problem,
    cell_of,
    classify,
    compute_step_value,
    goes_left,
    inner_kernel,
    kernel,
)
from cfbench_focus.columns import Columns
from cfbench_focus.simd import LANE_COUNT, expanded_kernel, inlined_kernel, load, pack_tiles, to_bitmask
from cfbench_focus.targets import ScoreCondition, compute_slack

# Shrinks an interval so that rounding its ends to float32 cannot enlarge it.
SHRINK_FACTOR = 1 - 2.0**-20
# The number of incremental score updates in a run whose worst-case rounding error `tie_tolerance` covers.
MAX_SCORE_UPDATES = 2**22


class HardForest(NamedTuple):
    """The node table, indexed for incremental evaluation."""

    nodes: Nodes
    grid: Grid
    split_offsets: Ints
    splits: Ints
    """splits[split_offsets[i] : split_offsets[i + 1]] have the upper end of interval i as their threshold.
    The splits on a categorical feature are listed under its first interval."""
    tree: Ints
    preorder: Ints
    subtree_size: Ints
    """These three have shape (node_count,)."""
    tie_tolerance: float
    """If the top two scores are nearer than this, they are recomputed in the model library's order and precision."""


class Traversal(NamedTuple):
    """Each run's candidate in the model's units, and its leaves. The first axis is the run unless stated."""

    rows: Floats
    low: Floats
    high: Floats
    step_origin: Floats
    point: Floats
    """In the same intervals as the candidate; a value is updated only when it may have left its interval."""
    interval: Ints
    leaf: Ints
    scores: Floats
    score_buffer: Floats
    """Shape (class_count,): scratch space."""
    stable_low: Floats
    stable_high: Floats
    """Shape (tile, feature, lane): a range of `RunState.candidate` that lies within the current interval."""


def get_hard_forest(problem: Problem) -> HardForest:
    return problem.per_model("focus hard forest", lambda: _build_hard_forest(problem))


def _build_hard_forest(problem: Problem) -> HardForest:
    table, grid = problem.table, problem.grid
    splits = np.flatnonzero(table.left >= 0)
    interval = np.where(table.category_set < 0, grid.last_left_cell, grid.offsets[table.feature])[splits]
    order = np.argsort(interval, kind="stable")
    offsets = np.searchsorted(interval[order], np.arange(len(grid.up_to) + 1)).astype(np.uint32)
    tree = (np.searchsorted(table.roots, np.arange(len(table.left)), side="right") - 1).astype(np.uint32)
    preorder, size = np.zeros(len(tree), dtype=np.int32), np.ones(len(tree), dtype=np.int32)
    _compute_preorder(table.left, table.right, preorder, size)
    tolerance = table.compute_rounding_bound(MAX_SCORE_UPDATES)
    return HardForest(table.nodes, grid, offsets, splits[order].astype(np.int32), tree, preorder, size, tolerance)


@kernel(_nrt=False)
def _compute_preorder(left: Ints, right: Ints, preorder: Ints, subtree_size: Ints) -> None:
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            subtree_size[node] += subtree_size[left[node]] + subtree_size[right[node]]
    for node in range(len(left)):
        if left[node] >= 0:
            preorder[left[node]] = preorder[node] + 1
            preorder[right[node]] = preorder[node] + 1 + subtree_size[left[node]]


def allocate_traversal(problem: Problem, low: Floats, high: Floats) -> Traversal:
    rows, table = np.array(problem.rows), problem.table
    # The stable range starts empty, so the first iteration updates every value that is not missing.
    stable_low = pack_tiles(np.where(np.isnan(rows), -np.inf, np.inf))
    return Traversal(
        rows=rows,
        low=np.ascontiguousarray(low),
        high=np.ascontiguousarray(high),
        step_origin=np.array(problem.space.get_step_grid(rows)[0], order="C"),
        point=rows.copy(),
        interval=np.empty(rows.shape, dtype=np.int32),
        leaf=np.tile(table.roots, (len(rows), 1)),
        scores=np.tile(table.base, (len(rows), 1)),
        score_buffer=np.array(table.base),
        stable_low=stable_low,
        stable_high=-stable_low,
    )


@inner_kernel
def traverse_from_roots(forest: HardForest, traversal: Traversal) -> None:
    for run in range(len(traversal.rows)):
        for root in forest.nodes.roots:
            for index in range(traversal.scores.shape[1]):
                traversal.scores[run, index] += forest.nodes.scores[root, index]
            _traverse_subtree(forest, traversal, run, root)
        for feature in range(traversal.rows.shape[1]):
            traversal.interval[run, feature] = cell_of(forest.grid, feature, traversal.rows[run, feature])


@inner_kernel
def update_leaves(forest: HardForest, columns: Columns, candidates: Floats, traversal: Traversal, tile: int) -> int:
    """Move the runs of one tile to their `candidates`, and return the set of lanes whose leaves may have changed."""
    occupied = (1 << min(len(traversal.rows) - tile * LANE_COUNT, LANE_COUNT)) - 1
    rerouted = 0
    for feature in range(len(columns.scale)):
        candidate = load(candidates, (tile, feature))
        low, high = load(traversal.stable_low, (tile, feature)), load(traversal.stable_high, (tile, feature))
        outside = occupied & to_bitmask((candidate < low) | (candidate > high))
        while outside:
            lane = trailing_zeros(outside)
            outside &= outside - 1
            index = (tile, feature, lane)
            rerouted |= _update_value(forest, columns, traversal, index, candidates[index]) << lane
    return rerouted


@inlined_kernel
def is_condition_met(
    forest: HardForest, traversal: Traversal, condition: ScoreCondition, run: int, predicted: int
) -> bool:
    slack = compute_slack(condition, run, traversal.scores[run], predicted)
    if abs(slack) <= forest.tie_tolerance:
        classify(forest.nodes, traversal.point[run], traversal.score_buffer)
        slack = compute_slack(condition, run, traversal.score_buffer, predicted)
    return slack >= 0


@inlined_kernel
def _decode_value(columns: Columns, traversal: Traversal, run: int, feature: int, candidate: float) -> float:
    """Convert an entry of `RunState.candidate` to the model's units, rounded to the dtype of the user's column."""
    original = traversal.rows[run, feature]
    if columns.is_categorical[feature]:
        return float(candidate if candidate >= 0 else original)
    if candidate == 0:
        return float(original)
    value = original + candidate * columns.scale[feature]
    if columns.has_step_grid[feature]:
        origin, step = traversal.step_origin[run, feature], columns.step[feature]
        value = compute_step_value(origin, step, np.rint((value - origin) / step), columns.is_float32[feature])
    value = np.rint(value) if columns.is_integer[feature] else value
    value = np.float32(value) if columns.is_float32[feature] else value
    return float(min(max(value, traversal.low[run, feature]), traversal.high[run, feature]))


@inlined_kernel
def _find_interval(grid: Grid, interval: int, value: float) -> int:
    """Return the interval that contains `value`, by linear search from `interval`."""
    while value > grid.up_to[interval]:
        interval += 1
    while value <= grid.above[interval]:
        interval -= 1
    return interval


@inlined_kernel
def _update_value(
    forest: HardForest, columns: Columns, traversal: Traversal, index: tuple[int, int, int], candidate: float
) -> int:
    """Update the value at index = (tile, feature, lane). Return 1 if a tree was traversed again, else 0."""
    tile, feature, lane = index
    grid, run = forest.grid, tile * LANE_COUNT + lane
    value = _decode_value(columns, traversal, run, feature, candidate)
    old = traversal.interval[run, feature]
    new = _find_interval(grid, old, value)
    traversal.point[run, feature], traversal.interval[run, feature] = value, new

    start, stop = min(old, new), max(old, new)
    stable_low = stable_high = np.float64(candidate)
    if columns.is_categorical[feature]:
        start, stop = grid.offsets[feature], grid.offsets[feature] + (old != new)
    else:
        low = (grid.low[new] - traversal.rows[run, feature]) / columns.scale[feature]
        high = (grid.high[new] - traversal.rows[run, feature]) / columns.scale[feature]
        stable_low = min(stable_low, max(low * SHRINK_FACTOR, low / SHRINK_FACTOR))
        stable_high = max(stable_high, min(high * SHRINK_FACTOR, high / SHRINK_FACTOR))
    traversal.stable_low[index], traversal.stable_high[index] = stable_low, stable_high

    rerouted = 0
    for entry in range(forest.split_offsets[start], forest.split_offsets[stop]):
        node = forest.splits[entry]
        leaf = traversal.leaf[run, forest.tree[node]]
        # A negative difference wraps to a large unsigned one, so one comparison tests both ends of the range.
        if np.uint32(forest.preorder[leaf] - forest.preorder[node]) < forest.subtree_size[node]:
            _traverse_subtree(forest, traversal, run, node)
            rerouted = 1
    return rerouted


@inlined_kernel
def _traverse_subtree(forest: HardForest, traversal: Traversal, run: int, node: int) -> None:
    """Descend from `node`, which is on the run's path, and replace the old leaf's scores with the new leaf's."""
    nodes, tree = forest.nodes, forest.tree[node]
    while nodes.left[node] >= 0:
        is_left = goes_left(nodes, node, traversal.point[run, nodes.feature[node]])
        node = nodes.left[node] if is_left else nodes.right[node]
    for index in range(traversal.scores.shape[1]):
        traversal.scores[run, index] += nodes.scores[node, index] - nodes.scores[traversal.leaf[run, tree], index]
    traversal.leaf[run, tree] = node


@expanded_kernel
def predict_class(forest: HardForest, traversal: Traversal, run: int) -> int:
    nodes, argmax = forest.nodes, 0
    highest = second_highest = -np.inf
    for index in range(traversal.scores.shape[1]):
        score = traversal.scores[run, index] - (nodes.threshold * nodes.divisor if index == 1 else 0.0)
        argmax = index if score > highest else argmax
        highest, second_highest = max(highest, score), max(second_highest, min(highest, score))
    if highest - second_highest > forest.tie_tolerance:
        return argmax
    return classify(nodes, traversal.point[run], traversal.score_buffer)


@kernel(_nrt=False)
def decode_points(grid: Grid, columns: Columns, traversal: Traversal, candidates: Floats) -> None:
    """Decode `candidates`, of shape (run, feature), into `traversal.point`, with the grid's margin to thresholds."""
    for run in range(len(candidates)):
        for feature in range(len(columns.scale)):
            value = _decode_value(columns, traversal, run, feature, candidates[run, feature])
            if value != traversal.rows[run, feature] and not np.isnan(value) and not columns.has_step_grid[feature]:
                interval = _find_interval(grid, traversal.interval[run, feature], value)
                value = min(max(value, grid.low[interval]), grid.high[interval])
                value = min(max(value, traversal.low[run, feature]), traversal.high[run, feature])
            traversal.point[run, feature] = value
