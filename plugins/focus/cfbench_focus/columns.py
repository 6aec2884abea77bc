"""The optimisation variables: one scaled column for a numeric feature, and one per category for a categorical one.

These are the columns of `FeatureSpace.scaled`, plus the categories that have no one-hot column there.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Bools, FeatureSpace, Floats, Ints


class Columns(NamedTuple):
    """The mapping between features and columns."""

    offsets: Ints
    """Feature f has the columns in range(offsets[f], offsets[f + 1])."""
    feature: Ints
    """The feature index of each column."""
    distance_mask: Floats
    """1 for each column that is an input of the distance, else 0."""
    is_categorical: Bools
    is_integer: Bools
    is_float32: Bools
    has_step_grid: Bools
    step: Floats
    """The spacing of a feature's values: that of its step grid, else 1 for an integer, else 0."""
    scale: Floats
    """This, `step` and the four flags have shape (feature_count,)."""


def build_columns(space: FeatureSpace) -> Columns:
    widths = np.where(space.is_categorical, [len(feature.categories) for feature in space.features], 1)
    offsets = np.concatenate([[0], np.cumsum(widths)])
    feature = np.repeat(np.arange(len(space)), widths)
    mask = (np.arange(len(feature)) - offsets[feature] < np.diff(space.offsets)[feature]).astype(np.float32)
    return Columns(
        offsets=offsets,
        feature=feature,
        distance_mask=mask,
        is_categorical=space.is_categorical,
        is_integer=space.is_whole,
        is_float32=space.is_single,
        has_step_grid=space.steps > 0,
        step=np.where(space.steps > 0, space.steps, space.is_whole),
        scale=space.scale,
    )


def get_category_codes(columns: Columns) -> Ints:
    """Return the category code of each column; 0 for a numeric column."""
    return np.asarray(np.arange(len(columns.feature)) - columns.offsets[columns.feature])


def find_forbidden_categories(columns: Columns, space: FeatureSpace, rows: Floats) -> Bools:
    """Find the columns, for each row, of the categories that `ordered` or `transitions` excludes."""
    is_forbidden = np.zeros((len(rows), len(columns.feature)), dtype=bool)
    for index, feature in enumerate(space.features):
        if feature.levels or feature.transitions:
            is_forbidden[:, columns.feature == index] = ~space.get_allowed_categories(rows, index)
    return is_forbidden


def to_columns(columns: Columns, space: FeatureSpace, points: Floats) -> Floats:
    """Convert points to shape (row_count, column_count). A missing value becomes zeros, as in `space.scaled`."""
    values = ((points - space.minimum) / space.scale)[:, columns.feature]
    is_categorical = columns.is_categorical[columns.feature]
    return np.where(is_categorical, values == get_category_codes(columns), np.nan_to_num(values))
