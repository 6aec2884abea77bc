"""Turn a model, data and options into a problem. Benchmarks and `cfbench.explain` both come this way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfbench.core.distance import Distance
from cfbench.core.problem import Problem
from cfbench.core.target import Target, TargetRule, build_target_rule
from cfbench.errors import InputError, Unsupported, unknown_name
from cfbench.features.inference import EncodedData
from cfbench.features.options import Options
from cfbench.features.space import FeatureSpace
from cfbench.models.base import Model
from cfbench.models.predictor import PREDICTION_ERRORS, Predictor
from cfbench.utils.arrays import Bools, Floats, Ints


class RejectedRowError(InputError):
    """A row for which the model's own `predict` raises an exception."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemContext:
    """A problem before its distance is chosen. `Problem` documents the fields that the two share."""

    model: Predictor
    space: FeatureSpace
    train: Floats
    rows: Floats
    row_indices: Ints
    predicted: NDArray[Any]
    target: Target
    target_rule: TargetRule
    meets_target: Bools
    """The rows that need no change."""
    train_labels: NDArray[Any] | None = None
    extra_columns: Floats | None = None
    _shared: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def open_rows(self) -> Ints:
        """The indices in `rows` of those that do not meet their target."""
        return np.flatnonzero(~self.meets_target)

    def select(self, rows: Ints) -> ProblemContext:
        """Return the same context for some of its rows."""
        return replace(
            self,
            rows=self.rows[rows],
            row_indices=self.row_indices[rows],
            predicted=self.predicted[rows],
            target=self.target.select(rows),
            meets_target=self.meets_target[rows],
            extra_columns=None if self.extra_columns is None else self.extra_columns[rows],
        )

    def build_problem(self, distance: type[Distance], seed: int, threads: int) -> Problem:
        """Build the problem of the open rows."""
        return self.build_whole_problem(distance, seed, threads).select(self.open_rows)

    def build_whole_problem(self, distance: type[Distance], seed: int, threads: int) -> Problem:
        """Build the problem of all the rows, also those that meet their target."""
        if distance not in self._shared:
            self._shared[distance] = distance(self.space, self.train)
        return Problem(
            rows=self.rows,
            row_indices=self.row_indices,
            predicted=self.predicted,
            target=self.target,
            target_rule=self.target_rule,
            model=self.model,
            space=self.space,
            distance=self._shared[distance],
            train=self.train,
            train_labels=self.train_labels,
            extra_columns=self.extra_columns,
            seed=seed,
            threads=threads,
            _train_cache=self._shared,
        )


def build_problem_context(model: Predictor, data: EncodedData, options: Options) -> ProblemContext:
    """Predict the rows with the user's own object, and give each the target that `options` describe."""
    rule = build_target_rule(None if model.adapted.is_regressor else model.adapted.classes, options)
    try:
        outputs = model.compute_outputs(data.rows, with_probability=options.min_probability is not None, is_native=True)
    except Unsupported:
        raise
    except PREDICTION_ERRORS as error:
        raise _describe_rejected_row(model, data, error) from error
    target = rule.build_target(outputs.predicted)
    if isinstance(options.min_probability, tuple):
        if len(options.min_probability) != len(data.rows):
            raise InputError(f"min_probability has {len(options.min_probability)} values for {len(data.rows)} rows")
        target = replace(target, min_probability=np.array(options.min_probability))
    return ProblemContext(
        model=model,
        space=data.space,
        train=data.train,
        rows=data.rows,
        row_indices=np.arange(len(data.rows)),
        predicted=outputs.predicted,
        target=target,
        target_rule=rule,
        meets_target=target.contains_outputs(outputs),
    )


def _describe_rejected_row(model: Predictor, data: EncodedData, error: Exception) -> InputError:
    """Bisect for the first row that the model rejects, and name its unknown category or its missing values."""
    start, stop = 0, len(data.rows)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            model.predict_native(data.rows[start:middle])
        except PREDICTION_ERRORS as narrower:
            stop, error = middle, narrower
        else:
            start = middle
    reason = str(error).strip().partition("\n")[0]
    prefix = f"the model cannot predict data row {start + 1}"
    row = model.schema.decode(data.rows[start:stop])
    for position, labels in model.adapted.categories().items():
        label = row.iloc[:, position].tolist()[0]
        if len(labels) and not pd.isna(label) and label not in labels and str(label) in reason:
            return RejectedRowError(
                f"{prefix}, column {row.columns[position]!r}: {unknown_name('category', label, labels)}"
            )
    if isinstance(error, InputError):
        return RejectedRowError(f"{prefix}: {error}")
    missing = [data.space.features[index].name for index in np.flatnonzero(np.isnan(data.rows[start]))]
    hint = f" (values are missing in {', '.join(map(repr, missing))})" if missing else ""
    return RejectedRowError(f"{prefix}{hint}: {reason}")


def choose_columns(model: Model, train: Sequence[Hashable], rows: Sequence[Hashable]) -> list[Hashable]:
    """Choose the model's columns. If it has no names, a column that only `train` has, such as the label, is omitted."""
    if model.feature_names is None and model.n_features != len(train):
        shared = [column for column in train if column in rows]
        if shared and model.n_features in (None, len(shared)):
            return model.select_columns(shared)
    return model.select_columns(train)


def select_columns(frame: pd.DataFrame, columns: Sequence[Hashable], subject: str) -> pd.DataFrame:
    """Select `columns` by name. `subject` names the frame in error messages."""
    if frame.columns.has_duplicates:
        raise InputError(f"{subject} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    if frame.columns.tolist() == list(columns):
        return frame
    for column in columns:
        if column not in frame.columns:
            raise InputError(f"{subject} lacks a column: {unknown_name('column', column, frame.columns)}")
    return frame[list(columns)]
