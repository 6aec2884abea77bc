"""Record the dtypes and the kind of missing value of the user's rows, so that the model gets points in those."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cfbench.errors import InputError
from cfbench.features.columns import Columns
from cfbench.features.feature import Feature
from cfbench.features.model_inputs import ModelInputs
from cfbench.features.schema import Schema, Source, get_integer_limits
from cfbench.utils.arrays import Floats


def apply_user_dtypes(source: Source, feature: Feature, train: Columns, rows: Columns, is_incomplete: bool) -> Source:
    """Return `source` with the `user_dtypes` or the `missing_kind` of `rows`."""
    if source.categories is None or source.one_hot:
        dtypes = (_choose_dtype(rows.dtypes[name], source, feature, is_incomplete) for name in source.columns)
        return replace(source, user_dtypes=tuple(dtypes))
    if not is_incomplete or isinstance(source.dtype, pd.CategoricalDtype):
        return source
    name = source.columns[0]
    if not (kinds := rows.find_missing_kinds(name)):
        return replace(source, missing_kind=train.find_missing_kinds(name)[0])
    is_text = pd.api.types.is_string_dtype(rows.dtypes[name]) and pd.api.types.is_string_dtype(source.dtype)
    return replace(source, dtype=rows.dtypes[name] if is_text else source.dtype, missing_kind=kinds[0])


def has_same_missing_kind(source: Source, rows: Columns) -> bool:
    """Return whether the missing labels of `rows`, if there are any, are those that `source` decodes to."""
    if source.categories is None or source.one_hot or isinstance(source.dtype, pd.CategoricalDtype):
        return True
    kinds = rows.find_missing_kinds(source.columns[0])
    return not kinds or (kinds == [source.missing_kind] and rows.dtypes[source.columns[0]] == source.dtype)


def check_missing_kinds(model: ModelInputs, schema: Schema, rows: Columns, points: Floats) -> None:
    """Raise `InputError` if a column mixes kinds of missing value that the model may tell apart: a point has one."""
    for index, source in enumerate(schema.sources):
        if source.dtype != np.dtype(object) or len(kinds := rows.find_missing_kinds(source.columns[0])) < 2:
            continue
        is_missing = np.isnan(points[:, index])
        decoded = schema.decode(points[is_missing])
        original = decoded.copy()
        original[source.columns[0]] = pd.Series(rows.arrays[source.columns[0]][is_missing], dtype=object)
        with suppress(ValueError, TypeError):
            if np.array_equal(model.encode(decoded), model.encode(original), equal_nan=True):
                continue
        raise InputError(
            f"column {source.name!r} of the rows has both {' and '.join(kinds)} as missing values, which the model "
            "may tell apart; explain the rows of each kind in a separate call"
        )


def _choose_dtype(dtype: Any, source: Source, feature: Feature, is_incomplete: bool) -> Any:
    """Return `dtype` if it holds every value that the feature may take, and otherwise the source's float dtype."""
    if dtype.kind not in "biuf" or isinstance(dtype, pd.SparseDtype):
        return source.dtype
    if isinstance(dtype, pd.ArrowDtype):
        # The libraries convert Arrow's numbers as they do pandas' nullable ones, or reject them.
        dtype = pd.array(np.zeros(0, np.float32 if dtype.numpy_dtype == np.float16 else dtype.numpy_dtype)).dtype
    if dtype.kind == "f":
        return dtype
    if is_incomplete and isinstance(dtype, np.dtype):
        return source.dtype
    if source.one_hot:
        return dtype
    low, high = get_integer_limits(dtype)
    extremes = [feature.minimum, feature.maximum, *(bound for bound in feature.bounds if bound is not None)]
    is_in_range = all(low <= value <= high or np.isinf(value) for value in extremes)
    return dtype if feature.kind == "integer" and is_in_range else source.dtype
