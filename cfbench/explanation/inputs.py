"""The arguments of `cfbench.explain` as a problem context, and counterfactuals back in the user's container."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cfbench.core.context import ProblemContext, RejectedRowError, choose_columns, select_columns
from cfbench.errors import InputError
from cfbench.explanation.context_cache import build_cached_context
from cfbench.explanation.rejected_rows import find_rejected_rows
from cfbench.features.container import Container
from cfbench.features.conversion import assign_column_names, convert_to_input_type, has_names, to_frame
from cfbench.features.formula_binding import read_extra_columns
from cfbench.features.inference import encode_data
from cfbench.features.options import Options
from cfbench.features.restoring import restore_frame
from cfbench.features.row_constraints import RowConstraints
from cfbench.models.base import Model
from cfbench.models.predictor import Predictor
from cfbench.registry.plugins import get_installed_registry
from cfbench.utils.arrays import Bools, Floats, Ints
from cfbench.utils.validation import validate_values


@dataclass(frozen=True, eq=False)
class Arguments:
    """The validated arguments, before any prediction."""

    model: Model
    options: Options
    rows: Any
    frame: pd.DataFrame
    """`rows` with named columns, which need not all be features."""
    row_features: pd.DataFrame
    train_features: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Inputs:
    """The user's rows, in their own container and as a frame with named columns, and their context."""

    rows: Any
    frame: pd.DataFrame
    context: ProblemContext
    rejections: Mapping[int, str]
    """By row index, why the model cannot predict a row. `context` holds a placeholder for it, which is not open."""

    def restore_counterfactuals(self, points: Floats, found: Bools) -> Any:
        """Return `points` in the container, columns and dtypes of the rows; all missing where `found` is false."""
        changed = self.context.space.changed(self.context.rows, points)
        restored = restore_frame(self.frame, self.context.model.schema, points, changed, found)
        if found.any() and not found.all() and self.context.model.adapted.container.kind == "pandas":
            restored = self._restore_precision(restored, points, found)
        return convert_to_input_type(self.rows, restored)

    def restore_alternatives(self, points: Floats, owners: Ints) -> pd.DataFrame:
        """Return `points` as a frame of the model's columns, in the dtypes of their rows, which are at `owners`."""
        schema = self.context.model.schema
        changed = self.context.space.changed(self.context.rows[owners], points)
        frame = self.frame[list(schema.columns)].iloc[owners]
        return restore_frame(frame, schema, points, changed, np.ones(len(owners), dtype=bool))

    def _restore_precision(self, restored: pd.DataFrame, points: Floats, found: Bools) -> pd.DataFrame:
        """Return `restored`, with its small integer columns as float32 if only that keeps the validated classes.

        Missing rows make those columns nullable, and scikit-learn then scales the float32 beside them in float64.
        """
        model = self.context.model
        dtypes = self.frame.dtypes[list(model.schema.columns)]
        small = [
            name
            for name, dtype in dtypes.items()
            if isinstance(dtype, np.dtype) and dtype.kind in "biu" and dtype.itemsize <= 2
        ]
        if not (small and model.schema.keeps_dtypes):
            return restored
        expected = model.predict_native(points[found])
        for candidate in (restored, restored.astype(dict.fromkeys(small, np.float32))):
            with suppress(ValueError, TypeError):
                predicted = model.predict_frame(candidate[list(model.schema.columns)][found])
                if predicted is not None and np.array_equal(predicted, expected):
                    return candidate
        return restored


def read_arguments(model: Any, rows: Any, train: Any, target: Any, given: Mapping[str, Any]) -> Arguments:
    """Wrap the model, validate the `Options` in `given`, and match the columns."""
    adapted = get_installed_registry().wrap(model).with_container(Container.from_data(rows))
    if target is not None:
        key = "target_range" if adapted.is_regressor else "target_class"
        if given.get(key) is not None:
            raise InputError(f"give `target` or `{key}`, not both")
        given = {**given, key: target}
    options = validate_values(Options, given)
    frame, training = to_frame(rows, "rows"), to_frame(train, "train")
    if not has_names(train):
        if np.ndim(train) == 1:
            raise InputError("train must have two dimensions: a row for each example and a column for each feature")
        training = assign_column_names(
            training, [adapted.feature_names, frame.columns if has_names(rows) else None], "train"
        )
    columns = choose_columns(adapted, training.columns.tolist(), frame.columns.tolist() if has_names(rows) else [])
    if not has_names(rows):
        frame = assign_column_names(frame, [columns, training.columns], "rows")
    training, explained = select_columns(training, columns, "train"), select_columns(frame, columns, "rows")
    if adapted.container.kind == "sparse":
        _check_stored_zeros(adapted, rows, explained)
    # The copy shares no later edit of the user's frame.
    return Arguments(adapted, options, rows, frame.copy(), explained, training)


def build_inputs(arguments: Arguments, may_defer: bool) -> Inputs:
    """Build the context, with placeholders for the rows that the model rejects. If it rejects all, raise the error."""
    try:
        return Inputs(arguments.rows, arguments.frame, build_context(arguments, may_defer), {})
    except RejectedRowError:
        model, options, features = arguments.model, arguments.options, arguments.row_features
        data = encode_data(arguments.train_features, features, options, model)
        rejections = find_rejected_rows(Predictor(model, data.schema, options.cutoff), data)
        if len(rejections) in (0, len(features)):
            raise
    # A copy of an accepted row keeps every index aligned, and adds no label or missing value to the schema.
    indices = np.arange(len(features))
    is_rejected = np.isin(indices, list(rejections))
    features = features.iloc[np.where(is_rejected, is_rejected.argmin(), indices)]
    context = build_context(replace(arguments, row_features=features))
    context = replace(context, meets_target=context.meets_target | is_rejected)
    return Inputs(arguments.rows, arguments.frame, context, rejections)


def build_context(arguments: Arguments, may_defer: bool = False) -> ProblemContext:
    """Encode the data and predict the rows. See `build_cached_context` for `may_defer`."""
    context = build_cached_context(
        arguments.model, arguments.train_features, arguments.row_features, arguments.options, may_defer
    )
    context = replace(context, extra_columns=read_extra_columns(context.space.rules, arguments.frame))
    if rules := context.space.rules:
        # A row that violates a rule is not its own counterfactual, even if its output meets the target.
        bounds = rules.compute_bounds(context.rows, context.extra_columns)
        violation_counts = RowConstraints(context.space, context.rows, bounds).count_violations(context.rows)
        context = replace(context, meets_target=context.meets_target & (violation_counts == 0))
    return context


def _check_stored_zeros(model: Model, rows: Any, frame: pd.DataFrame) -> None:
    """A point has one zero, which stands for an absent entry. XGBoost reads a stored zero as another value."""
    if (rows.tocoo().data == 0).any() and model.get_missing_intervals(frame[:1]) is not None:
        raise InputError(
            "rows stores explicit zeros, and the model reads absent entries as missing; call rows.eliminate_zeros()"
        )
