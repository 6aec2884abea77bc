"""A conditional variational autoencoder of the mutable features. Keras trains it, and NumPy runs the weights.

The encoder maps the mutable features' columns to a latent mean and log variance. The decoder maps a latent vector
and the immutable features' columns to a mean for each standardized number, and to logits for each category.

Arrays have the shape (row_count, sample_count, width). NumPy multiplies each row's matrix separately, so that a
row's result does not depend on its batch.
"""

import os
from importlib.util import find_spec

import numpy as np
from pydantic import Field, PositiveInt

import cfbench
from cfbench import Floats
from cfbench_gradient.relaxation import compute_moments

type Layers = list[tuple[Floats, Floats]]


class AutoencoderParams(cfbench.Params):
    """The parameters of the autoencoder."""

    latent_size: PositiveInt = Field(8, description="Latent dimensions; at most one for each mutable column is used.")
    hidden_layer_sizes: list[PositiveInt] = Field([64], description="ReLU units in each layer of the encoder.")
    kl_weight: float = Field(0.3, ge=0, description="The weight of the KL divergence in the training loss.")
    epochs: PositiveInt = Field(5, description="Passes over the training rows.")
    min_training_steps: int = Field(2000, ge=0, description="Further epochs are added to reach this many steps.")


class AutoencoderExplainer(cfbench.Explainer):
    """An explainer that trains an `Autoencoder` in `fit`. Its `Params` extend `AutoencoderParams`."""

    libraries = ("keras", "tensorflow")
    warm_up_seconds = 60

    @classmethod
    def check_support(cls, problem: cfbench.Problem) -> None:
        if find_spec("tensorflow") is None:
            raise cfbench.Unsupported(
                f"the autoencoder of {cls.name!r} needs TensorFlow, which is not installed; "
                "it has no build for Python 3.15"
            )

    def fit(self, problem: cfbench.Problem) -> None:
        """Train the autoencoder on all training rows."""
        # Otherwise TensorFlow reports its instruction sets, and the absence of a GPU, on standard error.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        has_mutable_feature = any(feature.can_increase or feature.can_decrease for feature in problem.space.features)
        self.autoencoder = Autoencoder(problem, self.params) if has_mutable_feature else None


class Autoencoder:
    """Train on `problem.train`. The weights depend only on those rows, the features, the seed and `params`."""

    def __init__(self, problem: cfbench.Problem, params: AutoencoderParams) -> None:
        from cfbench_gradient.latent.training import Architecture, train_autoencoder

        space = self._space = problem.space
        self._means, self._deviations = compute_moments(problem)
        is_mutable = np.array([feature.can_increase or feature.can_decrease for feature in space.features])
        self._numeric = np.flatnonzero(is_mutable & ~space.is_categorical)
        categorical = np.flatnonzero(is_mutable & space.is_categorical).tolist()
        self._mutable, self._immutable = [*self._numeric.tolist(), *categorical], np.flatnonzero(~is_mutable).tolist()
        category_counts = tuple(int(space.maximum[feature]) + 1 for feature in categorical)
        offsets = np.cumsum([len(self._numeric), *category_counts])
        self._category_columns = dict(zip(categorical, map(slice, offsets[:-1], offsets[1:], strict=True), strict=True))
        columns, conditions = self._build_columns(problem.train, self._mutable), self.build_conditions(problem.train)
        architecture = Architecture(
            numeric_count=len(self._numeric),
            category_counts=category_counts,
            condition_count=conditions.shape[2],
            hidden_layer_sizes=tuple(params.hidden_layer_sizes),
            latent_size=min(params.latent_size, columns.shape[2]),
        )
        self.latent_size = architecture.latent_size
        self.encoder, self.decoder = train_autoencoder(
            architecture, columns[:, 0], conditions[:, 0], params, problem.seed
        )

    def build_conditions(self, rows: Floats) -> Floats:
        """Build the decoder's inputs for the immutable features, with a `sample_count` of 1."""
        return np.nan_to_num(self._build_columns(rows, self._immutable))

    def encode_rows(self, rows: Floats) -> Floats:
        """Compute the latent means, with a `sample_count` of 1."""
        columns = np.nan_to_num(self._build_columns(rows, self._mutable))
        return _compute_activations(self.encoder, columns)[-1][..., : self.latent_size]

    def run_decoder(self, latents: Floats, conditions: Floats) -> list[Floats]:
        """Compute the activations of each layer of the decoder."""
        conditions = np.broadcast_to(conditions, (*latents.shape[:2], conditions.shape[2]))
        return _compute_activations(self.decoder, np.concatenate([latents, conditions], axis=2))

    def build_points(self, rows: Floats, activations: list[Floats]) -> Floats:
        """Build the most likely points, with the immutable values of `rows`. They are not yet projected."""
        outputs, numeric = activations[-1], self._numeric
        points = np.repeat(rows[:, None], outputs.shape[1], axis=1)
        points[..., numeric] = self._means[numeric] + outputs[..., : len(numeric)] * self._deviations[numeric]
        for feature, columns in self._category_columns.items():
            points[..., feature] = outputs[..., columns].argmax(axis=2)
        return points

    def compute_latent_gradient(self, activations: list[Floats], scaled_gradient: Floats) -> Floats:
        """Backpropagate a gradient in scaled columns to one latent vector a row. Categories go through a softmax."""
        space, numeric, outputs = self._space, self._numeric, activations[-1][:, 0]
        output_gradient = np.empty_like(outputs)
        factors = self._deviations[numeric] / space.scale[numeric]
        output_gradient[:, : len(numeric)] = scaled_gradient[:, space.offsets[numeric]] * factors
        for feature, columns in self._category_columns.items():
            logits = outputs[:, columns]
            probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            terms = probabilities * _get_category_gradient(space, scaled_gradient, feature)[:, : logits.shape[1]]
            output_gradient[:, columns] = terms - probabilities * terms.sum(axis=1, keepdims=True)
        gradient = output_gradient[:, None] @ self.decoder[-1][0].T
        for (weights, _), hidden in zip(self.decoder[-2::-1], activations[-2::-1], strict=True):
            gradient = (gradient * (hidden > 0)) @ weights.T
        return np.asarray(gradient[:, 0, : self.latent_size])

    def _build_columns(self, points: Floats, features: list[int]) -> Floats:
        """Build standardized and one-hot columns. A missing number is NaN, and a missing category all zeros."""
        space, blocks = self._space, [np.empty((len(points), 0))]
        for feature in features:
            values = points[:, [feature]]
            if space.is_categorical[feature]:
                blocks.append(values == np.arange(space.maximum[feature] + 1))
            else:
                values = values.clip(space.minimum[feature], space.maximum[feature])
                blocks.append((values - self._means[feature]) / self._deviations[feature])
        return np.hstack(blocks)[:, None]


def _get_category_gradient(space: cfbench.FeatureSpace, scaled_gradient: Floats, feature: int) -> Floats:
    """Get the gradient of each category's one-hot column; 0 for a category that has none."""
    start, stop = space.offsets[feature : feature + 2]
    gradient = np.zeros((len(scaled_gradient), len(space.features[feature].categories)))
    gradient[:, : stop - start] = scaled_gradient[:, start:stop]
    return gradient


def _compute_activations(layers: Layers, inputs: Floats) -> list[Floats]:
    """Compute the output of each dense layer. All but the last apply ReLU."""
    activations = [np.ascontiguousarray(inputs)]
    for weights, biases in layers[:-1]:
        activations.append(np.maximum(activations[-1] @ weights + biases, 0.0))
    weights, biases = layers[-1]
    return [*activations[1:], activations[-1] @ weights + biases]
