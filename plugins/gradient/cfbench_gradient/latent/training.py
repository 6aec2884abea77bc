"""Deterministic training of the Keras autoencoder. Importing this module imports TensorFlow."""

import math
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from cfbench import Floats

if TYPE_CHECKING:
    from cfbench_gradient.latent.autoencoder import AutoencoderParams, Layers

# The values in the CARLA library.
BATCH_SIZE = 32
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 1e-6
MAX_CACHED_GRAPHS = 8


class Architecture(NamedTuple):
    """The sizes that determine the training graph. The columns are the numbers, followed by the one-hot groups."""

    numeric_count: int
    category_counts: tuple[int, ...]
    condition_count: int
    hidden_layer_sizes: tuple[int, ...]
    latent_size: int


def train_autoencoder(
    architecture: Architecture, columns: Floats, conditions: Floats, params: AutoencoderParams, seed: int
) -> tuple[Layers, Layers]:
    """Train on `columns`, in which NaN is missing, and return the encoder's and the decoder's layers."""
    rng = np.random.default_rng(seed)
    step_count = max(math.ceil(params.epochs * len(columns) / BATCH_SIZE), params.min_training_steps)
    epoch_count = math.ceil(step_count * BATCH_SIZE / len(columns))
    order = np.concatenate([rng.permutation(len(columns)) for _ in range(epoch_count)])
    batches = order[: step_count * BATCH_SIZE].reshape(step_count, BATCH_SIZE)
    inputs = (columns.astype(np.float32), conditions.astype(np.float32), batches, np.float32(params.kl_weight))
    return _build_trainer(architecture).train(inputs, rng)


class _Trainer:
    """The Keras models and their traced training loop, which later fits of the same architecture reuse."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture, self._lock = architecture, threading.Lock()
        column_count = architecture.numeric_count + sum(architecture.category_counts)
        hidden_sizes, latent_size = architecture.hidden_layer_sizes, architecture.latent_size
        self._encoder = _build_dense_model(column_count, hidden_sizes, 2 * latent_size)
        self._decoder = _build_dense_model(latent_size + architecture.condition_count, hidden_sizes[::-1], column_count)
        self._variables = self._encoder.trainable_variables + self._decoder.trainable_variables
        self._optimizer = keras.optimizers.Adam(LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        self._optimizer.build(self._variables)
        self._initial_optimizer_state = [variable.numpy() for variable in self._optimizer.variables]
        signature = [
            tf.TensorSpec((None, column_count)),
            tf.TensorSpec((None, architecture.condition_count)),
            tf.TensorSpec((None, BATCH_SIZE), tf.int64),
            tf.TensorSpec(()),
            tf.TensorSpec((), tf.int64),
        ]
        self._run_traced_steps = tf.function(self._run_steps, input_signature=signature, autograph=False)

    def train(self, inputs: tuple[Any, ...], rng: np.random.Generator) -> tuple[Layers, Layers]:
        """Reset all variables, and run `_run_steps` on `inputs` with a noise seed from `rng`."""
        # The rounding of a matrix product depends on the thread count. Only a dataset can limit that count once
        # TensorFlow has started, so the steps run inside one.
        options = tf.data.Options()
        options.threading.max_intra_op_parallelism = 1
        dataset = tf.data.Dataset.from_tensors((*inputs, rng.integers(2**31)))
        with self._lock:
            self._optimizer.set_weights(self._initial_optimizer_state)
            for layer in self._encoder.layers + self._decoder.layers:
                glorot_limit = np.sqrt(6 / sum(layer.kernel.shape))
                kernel = rng.uniform(-glorot_limit, glorot_limit, layer.kernel.shape)
                layer.set_weights([kernel, np.zeros(layer.units)])
            list(dataset.map(self._run_traced_steps).with_options(options))
            return _get_layers(self._encoder), _get_layers(self._decoder)

    def _run_steps(self, columns: Any, conditions: Any, batches: Any, kl_weight: Any, noise_seed: Any) -> Any:
        def run_step(step: Any) -> list[Any]:
            noise = tf.random.stateless_normal((BATCH_SIZE, self._architecture.latent_size), [noise_seed, step])
            batch = tf.gather(columns, batches[step]), tf.gather(conditions, batches[step])
            with tf.GradientTape() as tape:
                loss = self._compute_loss(*batch, noise, kl_weight)
            self._optimizer.apply(tape.gradient(loss, self._variables))
            return [step + 1]

        step_count = tf.shape(batches, tf.int64)[0]
        return tf.while_loop(lambda step: step < step_count, run_step, [np.int64(0)], parallel_iterations=1)

    def _compute_loss(self, columns: Any, conditions: Any, noise: Any, kl_weight: Any) -> Any:
        """Compute the negative evidence lower bound, with unit-variance Gaussian and categorical likelihoods."""
        sizes = [self._architecture.numeric_count, *self._architecture.category_counts]
        is_missing = tf.math.is_nan(columns)
        columns = tf.where(is_missing, 0.0, columns)
        means, log_variances = tf.split(self._encoder(columns), 2, axis=1)
        outputs = self._decoder(tf.concat([means + tf.exp(log_variances / 2) * noise, conditions], axis=1))
        errors = tf.where(is_missing, 0.0, outputs - columns)[:, : sizes[0]]
        loss = tf.reduce_sum(errors**2) / 2
        for logits, indicators in zip(tf.split(outputs, sizes, 1)[1:], tf.split(columns, sizes, 1)[1:], strict=True):
            loss -= tf.reduce_sum(indicators * tf.nn.log_softmax(logits))
        divergence = tf.reduce_sum(means**2 + tf.exp(log_variances) - log_variances - 1) / 2
        return (loss + kl_weight * divergence) / BATCH_SIZE


_build_trainer = lru_cache(MAX_CACHED_GRAPHS)(_Trainer)


def _build_dense_model(input_count: int, hidden_sizes: tuple[int, ...], output_count: int) -> Any:
    """Build a model of zero weights, so that no global random state is read."""
    hidden_layers = [keras.layers.Dense(size, "relu", kernel_initializer="zeros") for size in hidden_sizes]
    output_layer = keras.layers.Dense(output_count, kernel_initializer="zeros")
    return keras.Sequential([keras.Input((input_count,)), *hidden_layers, output_layer])


def _get_layers(model: Any) -> Layers:
    return [(layer.kernel.numpy().astype(np.float64), layer.bias.numpy().astype(np.float64)) for layer in model.layers]
