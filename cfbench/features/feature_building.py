"""Build one feature from its column's training values and the user's options."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cfbench.errors import InputError
from cfbench.features.category_options import build_levels, build_transitions
from cfbench.features.feature import Feature, Kind
from cfbench.features.options import Options
from cfbench.features.schema import Source
from cfbench.features.step_inference import MIN_VALUE_COUNT, infer_step_grid
from cfbench.utils.arrays import Floats

# A column that is not whole usually shows it within this many values, which saves a pass over all of them.
SAMPLE_SIZE = 8
# A move below this share of a continuous feature's range is negligible. `Feature.min_move` is the next larger number
# whose only digit is in `MIN_MOVE_DIGITS`, so that a few such moves stay below `VISIBLE_ABSOLUTE_GAP`.
NEGLIGIBLE_SHARE = 1e-6
MIN_MOVE_DIGITS = (1, 2, 5, 10)
# A declared step must be at least this share of the column's magnitude, for its grid values to be distinct floats.
MIN_RELATIVE_STEP = 1e-12


def build_feature(
    source: Source, values: Floats, dtype: Any, value_range: tuple[float, float], options: Options, infers_steps: bool
) -> Feature:
    """Build a feature, or raise `InputError` if an option does not apply to its kind.

    Parameters
    ----------
    source : Source
    values : ndarray of shape (train_row_count,)
        Its training values, as numbers or category codes.
    dtype
        The dtype of its first column in the training data.
    value_range : tuple of (float, float)
        Its default range.
    options : Options
    infers_steps : bool
        Whether to infer `Feature.step` and set `Feature.min_move`.

    Returns
    -------
    Feature
    """
    names = (source.name, *map(str, source.columns))
    is_mutable = set(names).isdisjoint(options.immutable)
    weights = {options.weights[name] for name in names if name in options.weights}
    if len(weights) > 1:
        raise InputError(f"weights: the one-hot group {source.name!r} is one feature, but has {sorted(weights)}")
    feature = Feature(
        source.name,
        minimum=value_range[0],
        maximum=value_range[1],
        can_increase=is_mutable and source.name not in options.decrease_only,
        can_decrease=is_mutable and source.name not in options.increase_only,
        weight=weights.pop() if weights else 1.0,
    )
    if source.categories is not None:
        return _build_categorical_feature(feature, source, dtype, options)
    feature = replace(
        feature,
        kind=_infer_numeric_kind(source.name, values, dtype, options),
        single_precision=source.dtype == np.float32,
        bounds=options.bounds.get(source.name, (None, None)),
    )
    if source.name in options.derived:
        for key in ("integer", "steps", "weights"):
            if source.name in getattr(options, key):
                raise InputError(f"{key}: {source.name!r} is derived, so its formula alone sets its value and cost")
        return replace(feature, is_derived=True)
    if source.name in options.steps:
        return _apply_declared_step(feature, options.steps[source.name])
    return _apply_inferred_step(feature, values, options) if infers_steps else feature


def _infer_numeric_kind(name: str, values: Floats, dtype: Any, options: Options) -> Kind:
    if name in options.integer:
        return "integer"
    if name in options.continuous or name in options.derived or options.steps.get(name, 0) % 1:
        return "continuous"
    if dtype.kind in "biu":
        return "integer"
    if len(values) < MIN_VALUE_COUNT or any(value % 1 > 0 for value in values[:SAMPLE_SIZE].tolist()):
        return "continuous"
    present = values[~np.isnan(values)]
    return "integer" if len(present) >= MIN_VALUE_COUNT and (present == np.rint(present)).all() else "continuous"


def _apply_declared_step(feature: Feature, step: float) -> Feature:
    if feature.kind == "integer" and step % 1:
        raise InputError(f"steps: {feature.name!r} is declared integer, so its step must be whole, not {step:g}")
    magnitude = max(abs(feature.minimum), abs(feature.maximum))
    if step < MIN_RELATIVE_STEP * magnitude:
        raise InputError(f"steps: the step {step:g} of {feature.name!r} is too small for values up to {magnitude:g}")
    return replace(feature, step=step, is_step_declared=True)


def _apply_inferred_step(feature: Feature, values: Floats, options: Options) -> Feature:
    is_integer = feature.kind == "integer"
    has_declared_kind = feature.name in options.continuous or feature.name in options.integer
    if not has_declared_kind and (grid := infer_step_grid(values, is_integer, feature.single_precision)):
        return replace(feature, step=grid.step, step_origin=grid.origin)
    threshold = NEGLIGIBLE_SHARE * (feature.maximum - feature.minimum)
    if is_integer or not 0 < threshold < math.inf:
        return feature
    sizes = (float(f"{digit}e{math.floor(math.log10(threshold))}") for digit in MIN_MOVE_DIGITS)
    return replace(feature, min_move=next((size for size in sizes if size > threshold), threshold))


def _build_categorical_feature(feature: Feature, source: Source, dtype: Any, options: Options) -> Feature:
    name, categories = source.name, source.categories or ()
    columns = set(map(str, source.columns)) - {name}
    for key in ("bounds", "steps", "derived"):
        if not {name, *columns}.isdisjoint(getattr(options, key)):
            raise InputError(f"{key}: {name!r} is categorical, where a numeric column is required")
    for key in ("ordered", "transitions", "increase_only", "decrease_only"):
        if named := sorted(columns.intersection(getattr(options, key))):
            raise InputError(f"{key}: {named[0]!r} is a column of the categorical group {name!r}; name the group")

    indicator_count = len(source.columns) if source.one_hot else int(feature.maximum) + 1
    last_code = max(feature.maximum, indicator_count - 1.0)
    has_direction = name in options.increase_only or name in options.decrease_only
    levels: tuple[int, ...] = ()
    if name in options.ordered:
        levels = build_levels(name, options.ordered[name], categories, int(last_code) + 1)
    elif isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and name not in options.categorical:
        levels = build_levels(name, dtype.categories.tolist(), categories, 0)
    elif has_direction:
        key = "increase_only" if name in options.increase_only else "decrease_only"
        raise InputError(f"{key}: {name!r} is categorical and has no order; give its levels in `ordered`")
    if not source.one_hot:
        # A level that only the rows have needs a scaled column too, or distances could not tell its position.
        indicator_count = max([indicator_count, *(code + 1 for code in levels if code < len(categories))])
    return replace(
        feature,
        kind="categorical",
        minimum=0.0,
        maximum=last_code,
        categories=categories,
        indicators=indicator_count,
        levels=levels,
        is_order_declared=not levels or name in options.ordered or has_direction,
        transitions=build_transitions(name, options.transitions.get(name, {}), categories),
    )
