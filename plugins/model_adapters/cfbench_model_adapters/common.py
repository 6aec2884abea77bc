"""Helpers and the base class shared by all model adapters."""

import inspect
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cfbench import Container, Floats, InputError, Ints, Model, Unsupported
from cfbench_model_adapters.exporting import export_skops

if TYPE_CHECKING:
    import pandas as pd


def is_instance(native: Any, module: str, *names: str) -> bool:
    """Return `isinstance(native, names)` for classes of `module`, and False if `module` is not imported yet."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(native, tuple(getattr(loaded, name) for name in names))


def inherits_prediction(native: Any, module: str, *names: str) -> bool:
    """Return whether `native` is an instance of one of these classes of `module`, and overrides no prediction."""
    return any(
        all(
            inspect.getattr_static(native, method, None)
            is inspect.getattr_static(getattr(sys.modules[module], name), method, None)
            for method in ("predict", "predict_proba")
        )
        for name in names
        if is_instance(native, module, name)
    )


def is_regressor(native: Any) -> bool:
    """Return whether `native` is a regressor by scikit-learn's tags, or declares `is_regressor = True`."""
    if is_instance(native, "sklearn.base", "BaseEstimator"):
        from sklearn import base

        if base.is_regressor(native) or is_instance(native, "sklearn.base", "RegressorMixin"):
            return True
    return getattr(native, "is_regressor", None) is True


class EstimatorModel(Model):
    """A model whose native object has scikit-learn's `predict` and `predict_proba`."""

    outer_estimator: Any = None
    """The user's object, where that is a search or a pipeline around `native`."""

    @property
    def distinguishes_stored_zeros(self) -> bool:
        """Whether the model reads a sparse matrix's absent entries as missing, and its stored zeros as numbers."""
        return False

    def convert_input(self, frame: pd.DataFrame) -> Any:
        """Return `frame` as the native object takes it, in the user's container."""
        return convert_to_fitted_input(frame, self.native, self.container)

    def call_native(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        """Call a public method of the user's object."""
        return self._call_estimator(method, self.convert_input(frame))

    def _call_estimator(self, method: str, data: Any, **keywords: Any) -> NDArray[Any]:
        estimator = self.native if self.outer_estimator is None else self.outer_estimator
        with warnings.catch_warnings(), _disable_parallel_jobs():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return np.asarray(getattr(estimator, method)(data, **keywords))

    def convert_predictions(self, predictions: Any) -> NDArray[Any]:
        """Convert the result of the native `predict` to class indices, or to a regressor's float64 values."""
        if not self.is_regressor:
            return find_class_indices(self.classes, predictions)
        values = np.asarray(predictions, dtype=np.float64)
        if values.size != len(values):
            raise make_multi_output_error(self.native)
        return values.ravel()

    def export_files(self) -> Mapping[str, bytes]:
        return export_skops(self.native)

    def predict_native(self, frame: pd.DataFrame) -> NDArray[Any]:
        return self.convert_predictions(self.call_native("predict", frame))

    def predict_proba_native(self, frame: pd.DataFrame) -> Floats | None:
        return self.call_native("predict_proba", frame)


def _disable_parallel_jobs() -> AbstractContextManager[Any]:
    """Run joblib sequentially: with n_jobs > 1, a forest sums its trees in completion order, which changes ties."""
    joblib = sys.modules.get("joblib")
    return nullcontext() if joblib is None else joblib.parallel_config(backend="sequential")


def make_not_fitted_error(native: Any) -> InputError:
    """Return the error for an estimator that has not been fitted."""
    return InputError(f"this {type(native).__name__} is not fitted; call its `fit` first")


def make_multi_output_error(native: Any) -> Unsupported:
    """Return the error for an estimator that predicts several outputs per row."""
    return Unsupported(f"this {type(native).__name__} has several outputs, and cfbench explains one")


def check_node_indices(wrap: Callable[[Any], Model | None], native: Any) -> None:
    """Raise `InputError` if a loaded model has invalid node indices, which its library would follow unchecked."""
    with suppress(Unsupported):
        if (model := wrap(native)) is not None:
            _ = model.build_tree_mixture() or model.trees()


def describe_error(error: Exception) -> str:
    """Return a library's error message without its timestamp, source location and stack trace."""
    first_line = (str(error).strip() or type(error).__name__).splitlines()[0]
    return re.sub(r"^\[[\d:]+\] \S+:\d+: | at /\S+, line \d+ \.$", "", first_line)


def get_column_names(estimator: Any) -> tuple[str, ...] | None:
    """Return a scikit-learn estimator's `feature_names_in_`, or None if it has none."""
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else tuple(str(name) for name in names)


def get_known_labels(labels: NDArray[Any]) -> list[Any]:
    """Return a scikit-learn encoder's categories for one column, without None and NaN."""
    return [label for label in labels.tolist() if label is not None and label == label]


def convert_to_fitted_input(frame: pd.DataFrame, estimator: Any, container: Container) -> Any:
    """Convert `frame` to `container`, with column names if and only if `estimator` was fitted with names."""
    if container.kind == "sparse":
        return container.convert_frame(frame)
    if (names := get_column_names(estimator)) is not None:
        frame = frame if tuple(frame.columns) == names else frame.set_axis(names, axis=1)
        return container.convert_frame(frame) if container.kind == "polars" else frame
    has_names = isinstance(frame.columns[0], str)
    if has_names and getattr(estimator, "n_features_in_", None):
        return Container("array", container.is_object_array).convert_frame(frame)
    return frame if has_names and container.kind != "polars" else container.convert_frame(frame)


def insert_ignored_columns(frame: pd.DataFrame, positions: Collection[int]) -> pd.DataFrame:
    """Return `frame` with placeholders at `positions`. They are booleans, which change no array's numeric dtype."""
    if not positions:
        return frame
    frame = frame.copy(deep=False)
    for position in sorted(positions):
        name = f"ignored column {position}" if isinstance(frame.columns[0], str) else position
        frame.insert(position, name, False, allow_duplicates=True)
    return frame


def is_numeric(frame: pd.DataFrame) -> bool:
    """Return whether every column has a boolean, integer or floating-point dtype."""
    return all(dtype.kind in "biuf" for dtype in frame.dtypes.tolist())


def find_class_indices(classes: NDArray[Any], labels: Any) -> Ints:
    """Return each label's index in `classes`. Raises `InputError` for an unknown label."""
    matches = np.asarray(labels).reshape(len(labels), -1) == classes
    if not (is_known := matches.any(axis=1)).all():
        raise InputError(
            f"the model predicted {np.asarray(labels)[~is_known].tolist()[0]!r}, which is not among its classes "
            f"{classes.tolist()}; list its labels in its attribute `classes_`"
        )
    return np.asarray(matches.argmax(axis=1))


def expand_binary_margins(margins: Floats) -> Floats:
    """Return margins of shape (row_count, class_count). A one-dimensional input is the margin of class 1."""
    return margins if margins.ndim == 2 else np.column_stack([np.zeros(len(margins)), margins])


def expand_binary_probabilities(probabilities: Floats) -> Floats:
    """Return probabilities of shape (row_count, class_count). A one-dimensional input is that of class 1."""
    return probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities])


def serialize_state(state: Any) -> bytes | None:
    """Pickle `state` for use in a fingerprint. Returns None if it cannot be pickled."""
    try:
        return pickle.dumps(state)
    except pickle.PicklingError, AttributeError, TypeError:
        return None
