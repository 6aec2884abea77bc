"""Cache what was derived from the last few models, for later calls of `cfbench.explain`.

Object identity is never enough: a model is compared by its fingerprint, and training data with a copy.
"""

import atexit
import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cfbench.core.context import ProblemContext, build_problem_context
from cfbench.features.columns import Columns
from cfbench.features.inference import EncodedData, encode_data, encode_rows
from cfbench.features.options import TARGET_KEYS, Options
from cfbench.features.schema import FLOAT64, Schema
from cfbench.models.base import Model
from cfbench.models.deferred import defer_predictions
from cfbench.models.predictor import Predictor

MAX_CACHED_CONTEXTS = 4
# Each seed, distance and explainer adds derived values to a context, which is evicted when it has more than this.
MAX_DERIVED_VALUES = 64
# Training data with more values is not cached; what depends on it is then built in every call.
MAX_TRAINING_VALUES = 5_000_000


@dataclass(frozen=True, eq=False)
class _CacheEntry:
    model_identity: tuple[Any, ...]
    space_options: Options
    """The options without the target."""
    train: Columns | None
    row_dtypes: list[Any]
    context: ProblemContext
    """Without rows. It references the native model, so that no other object can take its id."""


_entries: deque[_CacheEntry] = deque(maxlen=MAX_CACHED_CONTEXTS)
_lock = threading.Lock()
# Release native models while their libraries are intact: XGBoost's destructor fails during module teardown.
atexit.register(_entries.clear)


def build_cached_context(
    model: Model, train: pd.DataFrame, rows: pd.DataFrame, options: Options, may_defer: bool = False
) -> ProblemContext:
    """Build the context of `rows`, reusing whatever earlier calls derived that is still valid.

    With `may_defer`, its model may be a `DeferredPredictor`, whose predictions the caller must confirm.
    """
    fingerprint = model.fingerprint()
    identity = (id(model.native), type(model), model.classes.tolist(), fingerprint, options.cutoff, model.container)
    space_options = options.model_copy(update=dict.fromkeys(TARGET_KEYS))
    entries = _find_entries(identity)
    for entry in entries:
        is_match = vars(entry.space_options) == vars(space_options) and _is_same_data(entry.train, train)
        if is_match and (context := _reuse_context(entry, rows, options, may_defer)):
            _store_entry(entry)
            return context

    data = encode_data(train, rows, options, model, infers_steps=True)
    predictor = _inherit_derived_values(Predictor(model, data.schema, options.cutoff), data, entries)
    context = build_problem_context(predictor, data, options)
    if fingerprint is not None:
        without_rows = context.select(np.arange(0))
        is_too_large = train.size > MAX_TRAINING_VALUES
        if is_too_large:
            without_rows = replace(without_rows, train=np.empty((0, 0)), _shared={})
        train_copy = None if is_too_large else Columns(train.copy())
        _store_entry(_CacheEntry(identity, space_options, train_copy, rows.dtypes.tolist(), without_rows))
    return context


def _find_entries(identity: tuple[Any, ...]) -> list[_CacheEntry]:
    """Find the entries of the model with this identity, most recent first."""
    with _lock:
        for entry in list(_entries):
            if len(entry.context.model.derived) + len(entry.context._shared) > MAX_DERIVED_VALUES:
                _entries.remove(entry)
        return [entry for entry in reversed(_entries) if entry.model_identity == identity]


def _store_entry(entry: _CacheEntry) -> None:
    with _lock:
        if entry in _entries:
            _entries.remove(entry)
        _entries.append(entry)


def _reuse_context(entry: _CacheEntry, rows: pd.DataFrame, options: Options, may_defer: bool) -> ProblemContext | None:
    """Return the entry's context for other rows; None if they have a dtype or a value that its schema lacks."""
    context = entry.context
    columns = Columns(rows)
    if [*columns.dtypes.values()] != entry.row_dtypes or (points := encode_rows(context.model.schema, columns)) is None:
        return None
    data = EncodedData(context.model.schema, context.space, context.train, points)
    model = defer_predictions(context.model, context.space) if may_defer else context.model
    return replace(build_problem_context(model, data, options), _shared=context._shared)


def _inherit_derived_values(model: Predictor, data: EncodedData, entries: list[_CacheEntry]) -> Predictor:
    """Reuse the node table under the same schema, and everything built from it under the same feature space."""
    for context in (entry.context for entry in entries if _is_same_schema(entry.context.model.schema, model.schema)):
        if context.space == data.space:
            return replace(model, derived=context.model.derived)
        if "table" in context.model.derived:
            model.derived["table"] = context.model.derived["table"]
    return model


def _is_same_data(columns: Columns | None, train: pd.DataFrame) -> bool:
    if columns is None or (cached := columns.frame).shape != train.shape:
        return False
    cached_dtypes, dtypes = list(columns.dtypes.values()), train.dtypes.tolist()
    if {*cached_dtypes, *dtypes} == {FLOAT64} and cached.columns.equals(train.columns):
        # Comparing bits takes one pass, where pandas takes three to allow for NaN.
        return np.array_equal(cached.to_numpy().view(np.int64), train.to_numpy().view(np.int64))
    return bool(cached.equals(train)) and _has_same_category_order(cached_dtypes, dtypes)


def _is_same_schema(cached: Schema, schema: Schema) -> bool:
    return cached == schema and _has_same_category_order(
        *([each.dtype for each in one.sources] for one in (cached, schema))
    )


def _has_same_category_order(cached: list[Any], dtypes: list[Any]) -> bool:
    """pandas calls two category dtypes equal whatever their order, but a model may read their codes."""
    return all(
        one is other or not isinstance(one, pd.CategoricalDtype) or one.categories.equals(other.categories)
        for one, other in zip(cached, dtypes, strict=True)
    )
