"""A fitted Keras model of any shape: how columns become its inputs, and its outputs a prediction."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from cfbench import Floats, Model, Network, Unsupported
from cfbench_model_adapters.common import (
    EstimatorModel,
    expand_binary_margins,
    expand_binary_probabilities,
    get_column_names,
    make_not_fitted_error,
)
from cfbench_model_adapters.exporting import export_with
from cfbench_model_adapters.keras_layers import find_final_activation, read_dense_stack

if TYPE_CHECKING:
    import pandas as pd

type OutputKind = Literal["probabilities", "logits", "scores", "value"]
type InputGradient = Callable[[Floats, Callable[[Floats], Floats]], tuple[Floats, Floats]]

BATCH_SIZE = 4096
# Parts of the names of regression losses, in lower case and without underscores.
REGRESSION_LOSSES = ("mse", "mae", "mape", "msle", "meansquared", "meanabsolute", "huber", "logcosh", "poisson")
# The names that Keras gives to inputs that have none.
DEFAULT_INPUT_NAMES = ("input_layer", "keras_tensor")


class KerasModel(Model):
    """A `keras.Model` with one output. Its classes are the indices of that output."""

    n_features: int

    def __init__(self, native: Any) -> None:
        if not native.built:
            raise make_not_fitted_error(native)
        self.native = native
        self._input_structure, self._input_specs = _describe_inputs(native)
        self.n_features = sum(math.prod(spec.shape[1:]) for spec in self._input_specs)
        self.feature_names = _find_feature_names(self._input_structure, self._input_specs)
        self._output_count = self._count_outputs()
        self._output_kind = _find_output_kind(native, self._output_count)
        self.is_regressor = self._output_kind == "value"
        self.classes = np.empty(0) if self.is_regressor else np.arange(max(self._output_count, 2))

    def _count_outputs(self) -> int:
        import keras

        outputs = getattr(self.native, "outputs", None) or keras.tree.flatten(
            self.native(self._split_inputs(np.zeros((1, self.n_features), dtype=np.float32)))
        )
        if len(outputs) > 1:
            raise Unsupported(f"the Keras model {self.native.name!r} has several outputs, and cfbench explains one")
        return int(math.prod(outputs[0].shape[1:]))

    def _split_inputs(self, matrix: Any, convert: Callable[[Any, str], Any] = lambda part, dtype: part) -> Any:
        """Give each input its consecutive columns of an array or tensor, in the structure that the model takes."""
        import keras

        parts, start = [], 0
        for spec in self._input_specs:
            stop = start + math.prod(spec.shape[1:])
            parts.append(keras.ops.reshape(convert(matrix[:, start:stop], spec.dtype), (-1, *spec.shape[1:])))
            start = stop
        return keras.tree.pack_sequence_as(self._input_structure, parts)

    def _convert_frame(self, frame: pd.DataFrame) -> Any:
        import keras

        has_text = any(spec.dtype == "string" for spec in self._input_specs)
        return self._split_inputs(
            frame.to_numpy(dtype=object) if has_text else self.encode(frame),
            lambda part, dtype: keras.ops.convert_to_tensor(part.astype(str if dtype == "string" else dtype), dtype),
        )

    def _compute_outputs(self, frame: pd.DataFrame, uses_predict: bool) -> Floats:
        """`predict` takes about 70 times as long to start as `predict_on_batch`, which computes the same."""
        import keras

        if uses_predict or type(self.native).predict is not keras.Model.predict or len(frame) > BATCH_SIZE:
            outputs = self.native.predict(self._convert_frame(frame), batch_size=BATCH_SIZE, verbose=0)
        else:
            outputs = self._predict_batch(self._convert_frame(frame))
        matrix = np.asarray(keras.tree.flatten(outputs)[0], dtype=np.float64).reshape(len(frame), -1)
        if np.isnan(matrix).any():
            raise ValueError(f"the Keras model {self.native.name!r} returns NaN")
        return matrix[:, 0] if self._output_count == 1 else matrix

    def _predict_batch(self, inputs: Any) -> Any:
        """As `predict_on_batch`, but with the TensorFlow graphs that `predict` traces.

        `predict_on_batch` nests its argument differently, which doubles the tracing, and TensorFlow warns of that.
        """
        import keras

        if keras.config.backend() != "tensorflow":
            return self.native.predict_on_batch(inputs)
        self.native.make_predict_function()
        return self.native.predict_function([keras.utils.pack_x_y_sample_weight(inputs)])

    def _convert_to_prediction(self, outputs: Floats) -> Any:
        if self.is_regressor:
            return outputs
        if outputs.ndim == 2:
            return outputs.argmax(axis=1)
        return (outputs > (0.5 if self._output_kind == "probabilities" else 0.0)).astype(np.int64)

    def _compute_probabilities(self, frame: pd.DataFrame, uses_predict: bool) -> Floats:
        from scipy.special import softmax

        if self._output_kind not in ("probabilities", "logits"):
            return super().probabilities(frame)
        outputs = self._compute_outputs(frame, uses_predict)
        if self._output_kind == "logits":
            return np.asarray(softmax(expand_binary_margins(outputs), axis=1))
        return expand_binary_probabilities(outputs)

    def predict(self, frame: pd.DataFrame) -> Any:
        return self._convert_to_prediction(self._compute_outputs(frame, uses_predict=False))

    def predict_native(self, frame: pd.DataFrame) -> Any:
        return self._convert_to_prediction(self._compute_outputs(frame, uses_predict=True))

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        return self._compute_probabilities(frame, uses_predict=False)

    def predict_proba_native(self, frame: pd.DataFrame) -> Floats:
        return self._compute_probabilities(frame, uses_predict=True)

    def network(self) -> Network:
        return read_dense_stack(self.native, self.n_features, self.is_regressor, self._output_kind == "probabilities")

    def build_input_gradient(self) -> InputGradient | None:
        import keras

        if keras.config.backend() != "tensorflow" or not all("float" in spec.dtype for spec in self._input_specs):
            return None
        import tensorflow as tf

        matrix_spec = tf.TensorSpec((None, None), tf.float64)

        def compute_scores(inputs: Any) -> Any:
            outputs = self.native(self._split_inputs(inputs, tf.cast), training=False)
            return self._convert_to_scores(keras.tree.flatten(outputs)[0])

        def compute_gradient(inputs: Any, weights: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                total = tf.reduce_sum(compute_scores(inputs) * weights)
            return tape.gradient(total, inputs, unconnected_gradients=tf.UnconnectedGradients.ZERO)

        forward = tf.function(compute_scores, input_signature=[matrix_spec], autograph=False)
        backward = tf.function(compute_gradient, input_signature=[matrix_spec] * 2, autograph=False)

        def compute_input_gradient(inputs: Floats, get_weights: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
            scores = forward(inputs).numpy()
            return scores, backward(inputs, get_weights(scores)).numpy()

        return compute_input_gradient

    def export_files(self) -> Mapping[str, bytes]:
        return export_with(self.native.save, "model.keras")

    def _convert_to_scores(self, outputs: Any) -> Any:
        """Return a tensor of logits with a column for each class, or of the regressor's value."""
        import tensorflow as tf

        # Keras keeps the input of a final sigmoid or softmax, which does not saturate as the probabilities do.
        logits = getattr(outputs, "_keras_logits", None) if self._output_kind == "probabilities" else outputs
        scores = tf.reshape(tf.cast(outputs if logits is None else logits, tf.float64), (-1, self._output_count))
        is_binary = self._output_count == 1 and not self.is_regressor
        if logits is not None:
            return tf.pad(scores, [(0, 0), (int(is_binary), 0)])
        probabilities = tf.concat([1 - scores, scores], axis=1) if is_binary else scores
        return tf.math.log(probabilities + float(np.finfo(np.float32).tiny))


def _describe_inputs(model: Any) -> tuple[Any, list[Any]]:
    """Return the model's symbolic inputs, in the structure that it takes and as a list."""
    import keras

    if isinstance(model, keras.Function):
        structure = model.input
    elif inputs := getattr(model, "inputs", None):
        structure = inputs[0]
    elif shape := (model.get_build_config() or {}).get("input_shape"):
        structure = keras.KerasTensor((None, *shape[1:]), model.input_dtype)
    else:
        raise Unsupported(f"the Keras model {model.name!r} does not record the shape of its input")
    specs = keras.tree.flatten(structure)
    if any(None in spec.shape[1:] for spec in specs):
        raise Unsupported(f"the Keras model {model.name!r} has an input of variable size")
    return structure, specs


def _find_feature_names(structure: Any, specs: list[Any]) -> tuple[str, ...] | None:
    """Named inputs of one value each are matched to columns by name. All others take columns by position."""
    are_scalars = all(math.prod(spec.shape[1:]) == 1 for spec in specs)
    if len(specs) == 1:
        return None
    if isinstance(structure, dict):
        if not are_scalars:
            raise Unsupported("a Keras model with a dictionary of inputs must take one column in each")
        # `keras.tree` orders a dictionary by its keys.
        return tuple(sorted(structure))
    names = tuple(spec.name for spec in specs)
    return names if are_scalars and not any(name.startswith(DEFAULT_INPUT_NAMES) for name in names) else None


def _find_output_kind(model: Any, output_count: int) -> OutputKind:
    """Infer what the output means from the final activation function and the compiled loss."""
    activation, loss = find_final_activation(model), getattr(model, "loss", None)
    if isinstance(loss, list | tuple | dict) and len(loss) == 1:
        (loss,) = loss.values() if isinstance(loss, dict) else loss
    loss_name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    loss_name = loss_name.lower().replace("bce", "binary_crossentropy")
    is_cross_entropy = "crossentropy" in loss_name
    is_regression = any(name in loss_name.replace("_", "") for name in REGRESSION_LOSSES)

    if activation == "softmax":
        return "probabilities"
    if output_count > 1 and (is_regression or "binary" in loss_name or activation == "sigmoid"):
        raise Unsupported(
            f"the Keras model {model.name!r} has {output_count} independent outputs; cfbench explains one"
        )
    if is_regression:
        return "value"
    if "hinge" in loss_name:
        return "scores"
    if activation == "sigmoid":
        return "probabilities"
    if is_cross_entropy:
        loss_config: dict[str, Any] = getattr(loss, "get_config", dict)()
        return "logits" if loss_config.get("from_logits") else "probabilities"
    if activation is None:
        raise Unsupported(
            f"the Keras model {model.name!r} has no layer graph and no standard loss, so the meaning of its output is "
            "unknown; call its `compile` with a cross-entropy or a regression loss"
        )
    return "value" if output_count == 1 else "logits"


class KerasEstimatorModel(EstimatorModel):
    """A scikit-learn estimator around a Keras model, `native.model_`, whose outputs are in the order of `classes_`."""

    def __init__(self, native: Any) -> None:
        if not hasattr(native, "model_"):
            raise make_not_fitted_error(native)
        self.native, self._inner = native, KerasModel(native.model_)
        self.is_regressor = not hasattr(native, "classes_")
        if self.is_regressor != self._inner.is_regressor:
            raise Unsupported(f"the loss or output layer of this {type(native).__name__} does not fit its task")
        self.classes = np.asarray(getattr(native, "classes_", ()))
        self.n_features, self.feature_names = self._inner.n_features, get_column_names(native)

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return np.asarray(self._inner.predict(frame))

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        return self._inner.probabilities(frame)

    def predict_proba_native(self, frame: pd.DataFrame) -> Floats | None:
        return super().predict_proba_native(frame) if hasattr(self.native, "predict_proba") else None

    def network(self) -> Network:
        return self._inner.network()

    def export_files(self) -> Mapping[str, bytes]:
        return self._inner.export_files()

    def build_input_gradient(self) -> InputGradient | None:
        return self._inner.build_input_gradient()
