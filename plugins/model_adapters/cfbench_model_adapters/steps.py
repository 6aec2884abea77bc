"""Trace each output column of scikit-learn's transformers to the input column on which it depends.

No step's arithmetic is reimplemented here. The harness runs the fitted transformers, and requires only that each
output depends on one input, monotonically if that input is numeric.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cfbench import PowerCurve, Unsupported
from cfbench_model_adapters.common import get_known_labels, inherits_prediction, is_instance

MONOTONE_TRANSFORMERS = (
    "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "QuantileTransformer", "Binarizer",
)  # fmt: skip
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
# The least arguments at which these NumPy functions are finite in float32, as in float64.
SMALLEST_POSITIVE = float(np.finfo(np.float32).smallest_normal)
MONOTONE_FUNCTION_MINIMA: dict[np.ufunc, float] = {
    **dict.fromkeys((np.log, np.log2, np.log10), SMALLEST_POSITIVE),
    np.log1p: float(np.nextafter(np.float32(-1), np.float32(0))),
    np.sqrt: 0.0,
    **dict.fromkeys((np.cbrt, np.arcsinh, np.arctan, np.tanh, np.negative, np.sign, np.floor, np.ceil), -np.inf),
}
FUNCTION_CURVES = {
    **dict.fromkeys((np.log, np.log2, np.log10), PowerCurve(0.0)),
    np.log1p: PowerCurve(0.0, is_shifted=True),
    np.sqrt: PowerCurve(0.5),
}


@dataclass(frozen=True)
class Column:
    """A column inside a pipeline, which depends on the input column with index `source`."""

    source: int
    is_transformed: bool = False
    """Whether a step has changed the input column's values."""
    is_binned: bool = False
    """Whether it is a piecewise constant function of a number."""
    is_bin_indicator: bool = False
    """Whether it marks one bin of a number, and so is not monotone in it."""
    power_curve: PowerCurve | None = None
    """The last such function that a step applied. The harness tests whether the column is affine in it."""


@dataclass
class ColumnTracer:
    """Traces steps, and collects what they imply for the input columns, by column index."""

    labels: dict[int, list[Hashable]] = field(default_factory=dict)
    """The labels of the columns that are encoded as categories."""
    domain_minima: dict[int, float] = field(default_factory=dict)
    """The least value of each column to which a function such as log is applied."""
    bin_indicator_count: int = 0
    has_encoded_bins: bool = False
    """Whether an encoder reads the bins of a number as categories."""

    def trace_step(self, step: Any, columns: list[Column]) -> list[Column]:
        """Return the output columns of `step`. Raises `Unsupported` unless it is column-wise and monotone."""
        step = unwrap_frozen_estimator(step)
        if step == "drop" or not columns:
            return []
        if is_identity_step(step):
            return columns
        if not _has_library_transform(step):
            raise Unsupported(f"the pipeline's step {type(step).__name__} has a `transform` that cfbench cannot read")
        if is_instance(step, "sklearn.pipeline", "Pipeline"):
            for _, inner in step.steps:
                columns = self.trace_step(inner, columns)
            return columns
        if is_instance(step, "sklearn.pipeline", "FeatureUnion"):
            return [
                output for _, transformer in step.transformer_list for output in self.trace_step(transformer, columns)
            ]
        if is_instance(step, "sklearn.compose", "ColumnTransformer"):
            input_indices = step._transformer_to_input_indices
            parts = [
                (transformer, [columns[index] for index in input_indices[name]])
                for name, transformer, _ in step.transformers_
            ]
            return [output for transformer, inputs in parts for output in self.trace_step(transformer, inputs)]
        if is_instance(step, "sklearn.feature_selection", "SelectorMixin"):
            return [columns[index] for index in step.get_support(indices=True)]
        if is_instance(step, "sklearn.impute", "SimpleImputer"):
            return _trace_imputer(step, columns)
        if is_instance(step, "sklearn.preprocessing", *ENCODERS):
            return self._trace_encoder(step, columns)
        if is_instance(step, "sklearn.preprocessing", "KBinsDiscretizer"):
            return self._trace_discretizer(step, columns)
        if (minimum := _find_monotone_domain_minimum(step)) is not None:
            for column in columns:
                self.restrict_domain(column, minimum)
            return [
                replace(column, is_transformed=True, power_curve=_find_power_curve(step, index) or column.power_curve)
                for index, column in enumerate(columns)
            ]
        raise Unsupported(
            f"the pipeline's step {type(step).__name__} is no scaler, encoder, imputer or known monotone function"
        )

    def mark_categorical(self, column: Column, labels: list[Hashable]) -> None:
        """Record that the source of `column` is categorical, with these labels."""
        if column.is_transformed and column.source not in self.labels:
            raise Unsupported("the pipeline scales or bins a number and then treats it as a category")
        self.labels.setdefault(column.source, labels)

    def restrict_domain(self, column: Column, minimum: float) -> None:
        """Record that a function of `column` is finite only from `minimum` on."""
        if minimum == -np.inf:
            return
        if column.is_transformed:
            raise Unsupported("the pipeline applies a function such as log or sqrt after another transformation")
        self.domain_minima[column.source] = max(minimum, self.domain_minima.get(column.source, minimum))

    def _trace_discretizer(self, discretizer: Any, columns: list[Column]) -> list[Column]:
        binned = [replace(column, is_transformed=True, is_binned=True) for column in columns]
        if discretizer.encode == "ordinal":
            return binned
        self.bin_indicator_count += int(discretizer.n_bins_.sum())
        return [
            replace(column, is_bin_indicator=True)
            for column, count in zip(binned, discretizer.n_bins_, strict=True)
            for _ in range(count)
        ]

    def _trace_encoder(self, encoder: Any, columns: list[Column]) -> list[Column]:
        for column, labels in zip(columns, encoder.categories_, strict=True):
            if column.is_binned and column.source not in self.labels:
                self.has_encoded_bins = True
            else:
                self.mark_categorical(column, get_known_labels(labels))
        widths = getattr(encoder, "_n_features_outs", None) or len(encoder.get_feature_names_out()) // len(columns)
        return [Column(source, True) for source in np.repeat([column.source for column in columns], widths).tolist()]


def unwrap_frozen_estimator(estimator: Any) -> Any:
    """Return the estimator inside a FrozenEstimator, and any other object as it is."""
    is_frozen = inherits_prediction(estimator, "sklearn.frozen", "FrozenEstimator")
    return unwrap_frozen_estimator(estimator.estimator) if is_frozen else estimator


def flatten_steps(estimator: Any) -> list[Any]:
    """Return the transformers that change the data, and then the final estimator, through pipelines and searches.

    A subclass with its own `predict` is a final estimator.
    """
    estimator = unwrap_frozen_estimator(estimator)
    is_search = inherits_prediction(estimator, "sklearn.model_selection._search", "BaseSearchCV")
    if is_search and hasattr(estimator, "best_estimator_"):
        return flatten_steps(estimator.best_estimator_)
    if not any(
        inherits_prediction(estimator, module, "Pipeline") for module in ("sklearn.pipeline", "imblearn.pipeline")
    ):
        return [estimator]
    *steps, final_step = (step for _, step in estimator.steps)
    return [*(step for step in steps if not is_identity_step(step)), *flatten_steps(final_step)]


def find_ignored_columns(step: Any) -> frozenset[int]:
    """Return the positions of the input columns that a pipeline's first step drops without reading them."""
    step = unwrap_frozen_estimator(step)
    if not _has_library_transform(step):
        return frozenset()
    if is_instance(step, "sklearn.pipeline", "Pipeline"):
        return find_ignored_columns(step.steps[0][1])
    if is_instance(step, "sklearn.pipeline", "FeatureUnion"):
        parts = [find_ignored_columns(transformer) for _, transformer in step.transformer_list if transformer != "drop"]
        return frozenset.intersection(*parts) if parts else frozenset()
    if not (is_instance(step, "sklearn.compose", "ColumnTransformer") and hasattr(step, "transformers_")):
        return frozenset()
    input_indices = step._transformer_to_input_indices
    used = {
        index for name, transformer, _ in step.transformers_ if transformer != "drop" for index in input_indices[name]
    }
    return frozenset(range(step.n_features_in_)) - used


def _has_library_transform(step: Any) -> bool:
    """False for a subclass of a scikit-learn transformer that overrides `transform`."""
    method = getattr(type(step), "transform", None)
    return method is not None and method.__module__.startswith(("sklearn.", "imblearn."))


def is_identity_step(step: Any) -> bool:
    """Return whether `step` is a placeholder or an imbalanced-learn sampler, which acts only in training."""
    is_identity = is_instance(step, "sklearn.preprocessing", "FunctionTransformer") and step.func is None
    return step is None or step == "passthrough" or is_identity or hasattr(step, "fit_resample")


def _find_monotone_domain_minimum(step: Any) -> float | None:
    """Return the least input of a step that is monotone in each column, or None for any other step."""
    if is_instance(step, "sklearn.preprocessing", "PowerTransformer"):
        return -np.inf if step.method == "yeo-johnson" else SMALLEST_POSITIVE
    if is_instance(step, "sklearn.preprocessing", "FunctionTransformer"):
        return MONOTONE_FUNCTION_MINIMA.get(step.func) if isinstance(step.func, np.ufunc) and not step.kw_args else None
    return -np.inf if is_instance(step, "sklearn.preprocessing", *MONOTONE_TRANSFORMERS) else None


def _find_power_curve(step: Any, column_index: int) -> PowerCurve | None:
    """Return the curve that a monotone step applies to a column, up to scaling, or None."""
    if is_instance(step, "sklearn.preprocessing", "PowerTransformer"):
        is_yeo_johnson = step.method == "yeo-johnson"
        return PowerCurve(float(step.lambdas_[column_index]), is_shifted=is_yeo_johnson, is_mirrored=is_yeo_johnson)
    return FUNCTION_CURVES.get(step.func) if is_instance(step, "sklearn.preprocessing", "FunctionTransformer") else None


def _trace_imputer(imputer: Any, columns: list[Column]) -> list[Column]:
    """Return the output columns: an imputer drops those that were empty in training, and may add indicators."""
    sentinel = imputer.missing_values
    if isinstance(sentinel, int | float | np.number) and sentinel == sentinel:
        raise Unsupported(f"an imputer with missing_values={sentinel} is not supported")
    kept = [
        column
        for column, fill_value in zip(columns, imputer.statistics_, strict=True)
        if imputer.keep_empty_features or fill_value == fill_value
    ]
    flagged = imputer.indicator_.features_ if imputer.add_indicator else ()
    return kept + [replace(columns[index], is_transformed=True) for index in flagged]
