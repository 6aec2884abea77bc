"""The intervals into which an ensemble's thresholds divide each feature, and their landing values."""

from typing import NamedTuple

import numpy as np

from cfbench.features.schema import is_sentinel
from cfbench.features.space import FeatureSpace
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Floats, Ints, read_only
from cfbench.utils.jit import kernel
from cfbench.utils.optimality import VISIBLE_ABSOLUTE_GAP

# Spreadsheets keep 15 digits and pandas' default CSV parser as few as 13: a value next to a threshold would cross back.
TEXT_MARGIN = 1e-11


class Grid(NamedTuple):
    """The intervals of all features, concatenated, and ascending within a feature. Each category is one interval.

    Attributes
    ----------
    offsets : ndarray of shape (feature_count + 1,)
        Feature f has the interval indices `range(offsets[f], offsets[f + 1])`.
    above, up_to : ndarray of shape (interval_count,)
        An interval holds the values with above < x <= up_to.
    low, high : ndarray of shape (interval_count,)
        The landing values of a move from below and from above. low > high if the feature can hold no value in the
        interval.
    last_left_cell : ndarray of shape (node_count,)
        At a numeric split, the index of the last interval that goes left; -1 at other nodes.
    """

    offsets: Ints
    above: Floats
    up_to: Floats
    low: Floats
    high: Floats
    last_left_cell: Ints


def build_grid(table: NodeTable, space: FeatureSpace) -> Grid:
    splits = np.flatnonzero((table.left >= 0) & (table.category_set < 0))
    splits = splits[np.lexsort((table.cut[splits], table.feature[splits]))]
    feature, cut = table.feature[splits], table.cut[splits]
    is_new = np.ones(len(splits), dtype=bool)
    is_new[1:] = (feature[1:] != feature[:-1]) | (cut[1:] != cut[:-1])
    distinct, feature, cut = splits[is_new], feature[is_new], cut[is_new]

    cut_counts = np.bincount(feature, minlength=len(space))
    sizes = np.where(space.is_categorical, [len(each.categories) for each in space.features], cut_counts + 1)
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    owner = np.repeat(np.arange(len(space)), sizes)
    left_cell = offsets[feature] + np.arange(len(cut)) - (np.cumsum(cut_counts) - cut_counts)[feature]
    last_left_cell = np.full(len(table.left), -1, dtype=np.int32)
    last_left_cell[splits] = left_cell[np.cumsum(is_new) - 1]

    code = np.arange(len(owner)) - offsets[owner]
    above = np.where(space.is_categorical[owner], code - 0.5, -np.inf)
    up_to = np.where(space.is_categorical[owner], code + 0.5, np.inf)
    low, high = above.copy(), up_to.copy()
    up_to[left_cell] = above[left_cell + 1] = cut
    margin = np.where(np.isfinite(cut), TEXT_MARGIN * np.abs(cut), 0.0)
    last_left, first_right = table.last_left[distinct], table.first_right[distinct]
    # Where a step of the model's precision is a visible share of the range, as with Unix seconds in float32, a
    # value between the threshold and the next step would be visibly nearer. So a move lands next to the threshold.
    with np.errstate(invalid="ignore"):
        is_coarse = np.isfinite(cut) & (first_right - last_left > VISIBLE_ABSOLUTE_GAP * space.scale[feature])
    high[left_cell] = np.minimum(np.where(is_coarse, cut, last_left), cut - margin)
    low[left_cell + 1] = np.maximum(np.where(is_coarse, np.nextafter(cut, np.inf), first_right), cut + margin)

    is_on_inferred_grid = (space.steps > 0) & ~space.is_step_declared
    # Whole, stepped and float32 values survive text as they are, and a narrow interval has no room for a margin.
    first, last = space.round_up(np.nextafter(above, np.inf), owner), space.round_down(up_to, owner)
    to_the_edge = (space.is_whole | space.is_single | is_on_inferred_grid)[owner] | (low > high)
    low, high = np.where(to_the_edge, first, low), np.where(to_the_edge, last, high)
    if table.schema is not None and table.schema.missing_value is not None:
        # The model would read that one number as missing, so a move goes on past it.
        marker, is_number = np.float32(table.schema.missing_value), ~space.is_categorical[owner]
        under, over = (np.full(len(owner), float(np.nextafter(marker, np.float32(end)))) for end in (-np.inf, np.inf))
        with np.errstate(over="ignore"):
            low = np.where(is_number & is_sentinel(low, float(marker)), space.round_up(over, owner), low)
            high = np.where(is_number & is_sentinel(high, float(marker)), space.round_down(under, owner), high)
    return Grid._make(read_only(part) for part in (offsets, above, up_to, low, high, last_left_cell))


@kernel(_nrt=False, optimizes_loops=False)
def cell_of(grid: Grid, feature: int, value: float) -> int:
    """Find the interval that holds a value.

    Parameters
    ----------
    grid : Grid
    feature : int
        The feature's index.
    value : float
        A number or a category index. It must not be NaN.

    Returns
    -------
    int
        The interval's index in the arrays of `grid`.
    """
    first, last = grid.offsets[feature], grid.offsets[feature + 1] - 1
    while first < last:
        middle = (first + last) // 2
        if value <= grid.up_to[middle]:
            last = middle
        else:
            first = middle + 1
    return int(first)


@kernel(_nrt=False, optimizes_loops=False)
def landing(grid: Grid, cell: int, value: float, low: float, high: float) -> float:
    """Compute the landing value of a move into an interval.

    Parameters
    ----------
    grid : Grid
    cell : int
        The interval's index in the arrays of `grid`.
    value : float
        The feature's value before the move.
    low, high : float
        The limits of the move.

    Returns
    -------
    float
        `value`, bit for bit, if it is in the interval already. Otherwise the nearest allowed value in the interval, or
        NaN if there is none or `value` is NaN.
    """
    if grid.above[cell] < value <= grid.up_to[cell]:
        return value
    if np.isnan(value) or grid.low[cell] > grid.high[cell]:
        return np.nan
    # A limit may lie between the threshold and the usual landing value, so the result is tested against the thresholds.
    nearest = min(max(min(max(value, grid.low[cell]), grid.high[cell]), low), high)
    return float(nearest) if grid.above[cell] < nearest <= grid.up_to[cell] else np.nan
