"""Compiled evaluation of a node table, also for use inside an explainer's own kernels.

Nothing here allocates, so reference counting is disabled (`_nrt=False`), which reduces compile time and run time.
"""

from typing import NamedTuple

import numpy as np

from cfbench.utils.arrays import Bools, Floats, Ints
from cfbench.utils.jit import kernel

VOTE_TIE_TOLERANCE = 1e-12


class Nodes(NamedTuple):
    """A `NodeTable` and its `DecisionRule` in the form that kernels take, as `NodeTable.nodes` returns it.

    Attributes
    ----------
    roots, left, right, feature, cut, missing_left, category_set, left_categories, scores, base : ndarray
        See `NodeTable`.
    single_precision, divisor, threshold, tie_class
        See `DecisionRule`.
    fraction_cutoff : float
        NaN unless class 1 is decided by its own mean fraction.
    recounts_votes : bool
        Whether a near tie is resolved with AdaBoost's own arithmetic.
    """

    roots: Ints
    left: Ints
    right: Ints
    feature: Ints
    cut: Floats
    missing_left: Bools
    category_set: Ints
    left_categories: Bools
    scores: Floats
    base: Floats
    single_precision: bool
    divisor: float
    threshold: float
    tie_class: int
    fraction_cutoff: float
    recounts_votes: bool


@kernel(inline="always")
def goes_left(nodes: Nodes, node: int, value: float) -> bool:
    """Return whether a value takes the left branch of a split.

    Parameters
    ----------
    nodes : Nodes
    node : int
        The split's node index.
    value : float
        The value of the feature that `node` splits: a number, a category index or NaN.

    Returns
    -------
    bool
    """
    if np.isnan(value):
        return bool(nodes.missing_left[node])
    if nodes.category_set[node] < 0:
        return bool(value <= nodes.cut[node])
    other_code = nodes.left_categories.shape[1] - 1
    return bool(nodes.left_categories[nodes.category_set[node], int(value) if 0 <= value < other_code else other_code])


@kernel(_nrt=False, optimizes_loops=False)
def decide(nodes: Nodes, sums: Floats) -> int:
    """Apply the decision rule to one point's summed scores.

    Parameters
    ----------
    nodes : Nodes
    sums : ndarray of shape (class_count,)
        The base plus one leaf's scores per tree.

    Returns
    -------
    int
        The class index. Unlike `classify`, it does not resolve a near tie with AdaBoost's own arithmetic.
    """
    if len(sums) == 2:
        score_0, score_1 = sums[0] / nodes.divisor, sums[1] / nodes.divisor
        if not np.isnan(nodes.fraction_cutoff):
            return int(score_1 >= nodes.fraction_cutoff)
        return nodes.tie_class if score_1 - score_0 == nodes.threshold else int(score_1 - score_0 > nodes.threshold)
    best_class = 0
    for index in range(1, len(sums)):
        if sums[index] / nodes.divisor > sums[best_class] / nodes.divisor:
            best_class = index
    return best_class


@kernel(inline="always")
def find_leaf(nodes: Nodes, node: int, point: Floats) -> int:
    """Return the index of the leaf that `point` reaches from `node`."""
    while nodes.left[node] >= 0:
        node = nodes.left[node] if goes_left(nodes, node, point[nodes.feature[node]]) else nodes.right[node]
    return node


@kernel(_nrt=False, cache=False, no_cpython_wrapper=True)
def _resolve_vote_tie(nodes: Nodes, point: Floats, sums: Floats, predicted: int) -> int:
    """Recompute a near tie as AdaBoost does: a tree also subtracts weight / (K - 1) from each other class."""
    tie_limit = sums[predicted] - VOTE_TIE_TOLERANCE * nodes.divisor
    tied_count = 0
    for index in range(len(sums)):
        tied_count += sums[index] >= tie_limit
    if tied_count < 2:
        return predicted
    best_score = -np.inf
    for index in range(len(sums)):
        total = 0.0
        for root in nodes.roots:
            leaf = find_leaf(nodes, root, point)
            for voted in range(len(sums)):
                total += nodes.scores[leaf, voted] * (1.0 if voted == index else -1 / (len(sums) - 1))
        if total / nodes.divisor > best_score:
            predicted, best_score = index, total / nodes.divisor
    return predicted


@kernel(_nrt=False, optimizes_loops=False)
def classify(nodes: Nodes, point: Floats, sums: Floats) -> int:
    """Predict the class of one point.

    Parameters
    ----------
    nodes : Nodes
    point : ndarray of shape (feature_count,)
    sums : ndarray of shape (class_count,)
        An output buffer. It receives the point's scores, added in the library's order and precision.

    Returns
    -------
    int
        The class index.
    """
    for index in range(len(sums)):
        sums[index] = nodes.base[index]
    for root in nodes.roots:
        leaf = find_leaf(nodes, root, point)
        for index in range(len(sums)):
            total = sums[index] + nodes.scores[leaf, index]
            sums[index] = np.float32(total) if nodes.single_precision else total
    predicted = decide(nodes, sums)
    return _resolve_vote_tie(nodes, point, sums, predicted) if nodes.recounts_votes else predicted


@kernel(_nrt=False, optimizes_loops=False)
def classify_all(nodes: Nodes, points: Floats, sums: Floats, classes: Ints) -> None:
    """Apply `classify` to each row of `points`, writing to the rows of `sums` and to `classes`."""
    for row in range(len(points)):
        classes[row] = classify(nodes, points[row], sums[row])
