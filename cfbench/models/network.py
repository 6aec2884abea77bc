"""A linear model or a fully connected network as plain arrays, with its forward and backward pass.

Matrix products use `vecmat` and `matvec`, which compute each row separately. A blocked matrix product would make the
last bits of a row's result depend on its batch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from cfbench.utils.arrays import Floats, Ints, read_only

if TYPE_CHECKING:
    from cfbench.models.network_encoding import InputEncoding
    from cfbench.models.power_curve import PowerCurve
    from cfbench.trees.decision_rule import DecisionRule

type Activation = Literal["relu", "tanh", "logistic", "identity"]
type OutputWeights = Callable[[Floats], Floats]
type InputGradient = Callable[[Floats, OutputWeights], tuple[Floats, Floats]]

ACTIVATIONS: dict[Activation, Callable[[Floats], Floats]] = {
    "relu": lambda values: np.maximum(values, 0.0),
    "tanh": np.tanh,
    "logistic": lambda values: (1 + np.tanh(values / 2)) / 2,
    "identity": lambda values: values,
}
# Each activation's derivative, as a function of its output.
DERIVATIVES: dict[Activation, Callable[[Floats], Floats]] = {
    "relu": np.sign,
    "tanh": lambda outputs: 1 - outputs**2,
    "logistic": lambda outputs: outputs * (1 - outputs),
    "identity": np.ones_like,
}
# For `compute_rounding_bound`: the operations of one layer besides its sum, such as scaling and normalization.
EXTRA_OPERATIONS_PER_LAYER = 8


@dataclass(frozen=True, eq=False)
class Network:
    """Affine layers with one activation function between them. A linear model has one layer.

    Attributes
    ----------
    weights : tuple of ndarray of shape (input_count, output_count)
        One array for each layer.
    biases : tuple of ndarray of shape (output_count,)
    activation : {"relu", "tanh", "logistic", "identity"}
        Applied after every layer but the last, whose outputs are the scores.
    rule : DecisionRule or None
        Turns the scores, one column for each class, into a class. None for a regressor, whose one score is its
        prediction.
    single_precision : bool
        The native model computes in float32, or may round as much.
    has_softmax_probabilities : bool
        The native model's probabilities are `softmax(rule.slope * scores)`. Set by the harness, which tests it.
    input_encoding : InputEncoding or None
        Set by the harness; read it as `encoding`.
    power_curves : mapping of int to PowerCurve
        By index, the first layer's inputs that may be an affine function of this curve of their feature. The harness
        tests each, and lists those that hold in `encoding.power_curves`.
    """

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    activation: Activation = "identity"
    rule: DecisionRule | None = None
    single_precision: bool = False
    has_softmax_probabilities: bool = False
    input_encoding: InputEncoding | None = None
    power_curves: Mapping[int, PowerCurve] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("weights", "biases"):
            arrays = tuple(read_only(np.array(array, dtype=np.float64)) for array in getattr(self, name))
            object.__setattr__(self, name, arrays)

    @property
    def encoding(self) -> InputEncoding:
        """The map from the features to the first layer's inputs."""
        if self.input_encoding is None:
            raise AttributeError("this network has no encoding; use `Problem.network`, not `Model.network()`")
        return self.input_encoding

    def compute_layer_outputs(self, inputs: Floats) -> list[Floats]:
        """Compute each hidden layer's activations, followed by the scores.

        Parameters
        ----------
        inputs : ndarray of shape (point_count, input_count)
            The first layer's inputs.
        """
        outputs: list[Floats] = [np.ascontiguousarray(inputs, dtype=np.float64)]
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            outputs.append(ACTIVATIONS[self.activation](np.vecmat(outputs[-1], weights) + biases))
        return [*outputs[1:], np.vecmat(outputs[-1], self.weights[-1]) + self.biases[-1]]

    def compute_scores(self, points: Floats) -> Floats:
        """Compute the scores, of shape (point_count, output_count), for points in the model's units."""
        return self.compute_layer_outputs(self.encoding.compute_inputs(points))[-1]

    def classify_scores(self, scores: Floats) -> Ints:
        """Return the class index that `rule` assigns to each row of `scores`."""
        if self.rule is None:
            raise ValueError("a regressor's network has no classes")
        if scores.shape[1] > 2:
            return np.asarray(scores.argmax(axis=1))
        difference = scores[:, 1] - scores[:, 0]
        return np.where(difference == self.rule.threshold, self.rule.tie_class, difference > self.rule.threshold)

    def compute_input_gradient(self, inputs: Floats, output_weights: OutputWeights) -> tuple[Floats, Floats]:
        """Compute the logits, and the gradient of their weighted sum with respect to the first layer's inputs.

        Parameters
        ----------
        inputs : ndarray of shape (point_count, input_count)
        output_weights : callable
            Maps the logits, which are the scores times `rule.slope`, to weights of the same shape.
        """
        *hidden_outputs, scores = self.compute_layer_outputs(inputs)
        slope = 1.0 if self.rule is None else self.rule.slope
        logits = slope * scores
        gradient = np.matvec(self.weights[-1], np.ascontiguousarray(slope * output_weights(logits)))
        for weights, outputs in zip(self.weights[-2::-1], hidden_outputs[::-1], strict=True):
            gradient = np.matvec(weights, gradient * DERIVATIVES[self.activation](outputs))
        return logits, gradient

    def compute_rounding_bound(self, points: Floats) -> Floats:
        """Bound the difference between `compute_scores(points)` and the native model's scores.

        This is the first-order bound for sums in any order (Higham, Accuracy and Stability of Numerical Algorithms,
        section 3.1). Every activation has a Lipschitz constant of at most 1. Typical errors are far smaller.

        Returns
        -------
        ndarray of shape (point_count, output_count)
        """
        inputs = self.encoding.compute_inputs(points)
        magnitude = np.abs(inputs) + np.abs(self.encoding.intercept)
        operation_count = 0
        for weights, biases in zip(self.weights, self.biases, strict=True):
            # The 1 covers the logistic function's value at 0, and the rounding of a probability near 0.5.
            magnitude = np.vecmat(magnitude, np.abs(weights)) + np.abs(biases) + 1
            operation_count += len(weights) + EXTRA_OPERATIONS_PER_LAYER
        epsilon = float(np.finfo(np.float32 if self.single_precision else np.float64).eps)
        return np.asarray(operation_count * epsilon * magnitude)
