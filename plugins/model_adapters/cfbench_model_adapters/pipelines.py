"""A scikit-learn pipeline that ends in a model that an adapter reads."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

import cfbench
from cfbench import Bools, Container, Floats, Ints, Network, NodeTable, TreeMixture, Unsupported
from cfbench_model_adapters.common import (
    EstimatorModel,
    convert_to_fitted_input,
    get_column_names,
    insert_ignored_columns,
    serialize_state,
)
from cfbench_model_adapters.exporting import SKOPS_NAME, export_skops
from cfbench_model_adapters.fitting import get_category_columns
from cfbench_model_adapters.steps import Column, ColumnTracer, find_ignored_columns, flatten_steps

if TYPE_CHECKING:
    import pandas as pd

MAX_BATCH_ELEMENTS = 2**23


class PipelineModel(EstimatorModel):
    """The fitted transformers followed by the final step's model. `native` may be a search over a pipeline."""

    n_features: int | None

    def __init__(self, native: Any, final_model: cfbench.Model) -> None:
        self.native = native
        self.final_model = final_model
        self.classes = final_model.classes
        self.is_regressor = final_model.is_regressor
        self._first_step = self._steps[0]
        self.n_features = getattr(self._first_step, "n_features_in_", None)
        self.feature_names = get_column_names(self._first_step)
        self.ignored_columns = find_ignored_columns(self._first_step)
        # Frames arrive without the ignored columns, so a source counts only the others.
        sources = np.cumsum([index not in self.ignored_columns for index in range(self.n_features or 0)]) - 1
        self._tracer = ColumnTracer()
        self._columns = [Column(source) for source in sources.tolist()]
        self._unsupported_reason = ""
        try:
            self._trace_columns()
        except Unsupported as error:
            self._unsupported_reason = str(error)

    @property
    def depends_on_dtypes(self) -> bool:
        return True

    @property
    def distinguishes_stored_zeros(self) -> bool:
        return getattr(self.final_model, "distinguishes_stored_zeros", False)

    @property
    def _steps(self) -> list[Any]:
        return flatten_steps(self.native)[:-1]

    def _trace_columns(self) -> None:
        if self.n_features is None:
            raise Unsupported(f"the pipeline's step {type(self._first_step).__name__} does not record its columns")
        for step in self._steps:
            self._columns = self._tracer.trace_step(step, self._columns)
        self._columns = [
            column for index, column in enumerate(self._columns) if index not in self.final_model.ignored_columns
        ]
        for position, minimum in self.final_model.get_domain_minima().items():
            self._tracer.restrict_domain(self._columns[position], minimum)
        for position, labels in self.final_model.categories().items():
            self._tracer.mark_categorical(self._columns[position], list(labels))
        if not np.isnan(self.final_model.missing_value):
            raise Unsupported(f"inside a pipeline, missing={self.final_model.missing_value} is not supported")

    def export_files(self) -> Mapping[str, bytes]:
        """Return one skops file, or two files if the final step has a format of its own."""
        from sklearn.pipeline import make_pipeline

        final_files = self.final_model.export_files()
        if SKOPS_NAME in final_files:
            return export_skops(self.native)
        return {**export_skops(make_pipeline(*self._steps), "preprocessing.skops"), **final_files}

    def convert_input(self, frame: pd.DataFrame) -> Any:
        # A step may modify its input.
        return convert_to_fitted_input(
            insert_ignored_columns(frame.copy(), self.ignored_columns), self._first_step, self.container
        )

    def _transform_frame(self, frame: pd.DataFrame) -> Any:
        data = self.convert_input(frame)
        for step in self._steps:
            data = step.transform(data)
        return data

    def _prepare_final_input(self, frame: pd.DataFrame) -> tuple[cfbench.Model, pd.DataFrame]:
        """Return the final model for the container type of the transform, and the transformed frame."""
        import pandas as pd

        data = self._transform_frame(frame)
        container = Container.from_data(data)
        if container.kind == "sparse":
            data = self._convert_to_dense(data)
        elif container.kind == "polars":
            data = data.to_pandas()
        transformed = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data), copy=False)
        if ignored_columns := list(self.final_model.ignored_columns):
            transformed = transformed.iloc[:, np.delete(np.arange(transformed.shape[1]), ignored_columns)]
        return self.final_model.with_container(container), transformed

    def _call_final_model(self, method: str, frame: pd.DataFrame) -> Any:
        model, transformed = self._prepare_final_input(frame)
        return getattr(model, method)(transformed)

    def _convert_to_dense(self, matrix: Any) -> Floats:
        dense: Floats = matrix.toarray().astype(np.float64, copy=False)
        if self.distinguishes_stored_zeros:
            # XGBoost reads an absent entry as missing, and a stored zero as a number, to which a subnormal rounds.
            entries = matrix.tocoo()
            values = entries.data.astype(np.float64)
            subnormal = np.copysign(np.finfo(np.float64).smallest_subnormal, values)
            dense[entries.row, entries.col] = np.where(values == 0, subnormal, values)
        return dense

    def _call_in_batches(self, call: Callable[[pd.DataFrame], NDArray[Any]], frame: pd.DataFrame) -> NDArray[Any]:
        """Limit the memory use, since one-hot encoding can multiply the column count by thousands."""
        batch_size = max(MAX_BATCH_ELEMENTS // (self.final_model.n_features or 1), 1)
        if len(frame) <= batch_size:
            return call(frame)
        return np.concatenate(
            [call(frame.iloc[start : start + batch_size]) for start in range(0, len(frame), batch_size)]
        )

    def call_native(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        return self._call_in_batches(partial(super().call_native, method), frame)

    def predict_proba_native(self, frame: pd.DataFrame) -> Floats | None:
        return self.call_native("predict_proba", frame) if hasattr(self.native, "predict_proba") else None

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return self._call_in_batches(partial(self._call_final_model, "predict"), frame)

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        return self._call_in_batches(partial(self._call_final_model, "probabilities"), frame)

    def margins(self, frame: pd.DataFrame) -> Floats | None:
        margins: Floats | None = self._call_final_model("margins", frame)
        return margins

    def encode(self, frame: pd.DataFrame) -> Floats:
        from sklearn import config_context

        # Threshold bisection probes values at which a power transform overflows; infinity preserves their order.
        with config_context(assume_finite=True):
            return np.asarray(self._call_final_model("encode", frame))

    def get_missing_intervals(self, frame: pd.DataFrame) -> Floats | None:
        intervals: Floats | None = self._call_final_model("get_missing_intervals", frame)
        return intervals

    def sources(self) -> Ints:
        sources, final_sources = np.array([column.source for column in self._columns]), self.final_model.sources()
        return sources if final_sources is None else sources[final_sources]

    def categories(self) -> Mapping[int, Sequence[Hashable]]:
        return self._tracer.labels

    def get_domain_minima(self) -> Mapping[int, float]:
        return self._tracer.domain_minima

    def get_bin_indicators(self) -> Bools | None:
        is_indicator = np.array([column.is_bin_indicator for column in self._columns])
        final_sources, final_indicators = self.final_model.sources(), self.final_model.get_bin_indicators()
        is_indicator = is_indicator if final_sources is None else is_indicator[final_sources]
        return is_indicator if final_indicators is None else is_indicator | final_indicators

    def bind_categories(self, build_sample: Callable[[], pd.DataFrame]) -> Self:
        model = copy.copy(self)
        if not self._unsupported_reason:
            model.final_model = self.final_model.bind_categories(lambda: self._prepare_final_input(build_sample())[1])
        return model

    def _check_steps_for_trees(self) -> None:
        if self._unsupported_reason:
            raise Unsupported(self._unsupported_reason)
        # The bins are found where the indicators change, which requires all of them.
        indicator_count = sum(column.is_bin_indicator for column in self._columns)
        if self._tracer.has_encoded_bins or indicator_count != self._tracer.bin_indicator_count:
            raise Unsupported("the pipeline encodes or selects the bins of a KBinsDiscretizer in a later step")

    def trees(self) -> NodeTable:
        self._check_steps_for_trees()
        return self.final_model.trees()

    def build_tree_mixture(self) -> TreeMixture | None:
        if (mixture := self.final_model.build_tree_mixture()) is not None:
            self._check_steps_for_trees()
        return mixture

    def network(self) -> Network:
        network = self.final_model.network()
        if self._unsupported_reason:
            raise Unsupported(self._unsupported_reason)
        final_sources = self.final_model.sources()
        columns = self._columns if final_sources is None else [self._columns[index] for index in final_sources]
        curves = {index: column.power_curve for index, column in enumerate(columns) if column.power_curve}
        return replace(network, power_curves=curves | dict(network.power_curves))

    def build_input_gradient(self) -> Callable[..., tuple[Floats, Floats]] | None:
        return None if self._unsupported_reason else self.final_model.build_input_gradient()

    def fingerprint(self) -> Hashable | None:
        if self._unsupported_reason or flatten_steps(self.native)[-1] is not self.final_model.native:
            return None
        final_fingerprint = self.final_model.fingerprint()
        state = serialize_state(self._steps)
        return final_fingerprint and state and (final_fingerprint, state)


class OneHotModel(PipelineModel):
    """The pipeline of `fit_one_hot`, with its encoder applied to codes, which is many times faster."""

    @property
    def depends_on_dtypes(self) -> bool:
        return False

    def _transform_frame(self, frame: pd.DataFrame) -> Floats:
        categories = self.categories()
        values = self.with_codes(frame, categories)[:, self.sources()]
        codes = np.array([code for labels in categories.values() for code in range(len(labels))])
        values[:, : len(codes)] = values[:, : len(codes)] == codes
        return values


def fit_one_hot(
    estimator: Any, features: pd.DataFrame, labels: NDArray[Any], wrap: Callable[[Any], cfbench.Model]
) -> cfbench.Model:
    """Fit `estimator` behind a one-hot encoder, which encodes a missing or unknown category as all zeros."""
    from sklearn.pipeline import Pipeline

    pipeline = Pipeline([("encode", build_one_hot_transformer(features)), ("model", estimator)]).fit(features, labels)
    return OneHotModel(pipeline, wrap(estimator))


def build_one_hot_transformer(features: pd.DataFrame, remainder: Any = "passthrough") -> Any:
    """Return an unfitted transformer that encodes the categorical columns, and applies `remainder` to the others."""
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder

    positions = list(get_category_columns(features))
    categories = [
        np.array(sorted(features.iloc[:, index].dropna().unique().tolist(), key=_get_sort_key), dtype=object)
        for index in positions
    ]
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer([("one_hot", encoder, positions)], remainder=remainder, sparse_threshold=0)


def _get_sort_key(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label
