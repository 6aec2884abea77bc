"""From a model to its verified network over the user's features, and to gradients in scaled columns."""

from dataclasses import dataclass, replace

import numpy as np

from cfbench.errors import Unsupported
from cfbench.features.space import FeatureSpace
from cfbench.models.network import InputGradient, Network, OutputWeights
from cfbench.models.network_encoding import InputEncoding
from cfbench.models.network_probing import probe_encoding
from cfbench.models.network_verification import check_network, has_softmax_probabilities, sample_points
from cfbench.models.predictor import Predictor
from cfbench.utils.arrays import Floats


def get_network(predictor: Predictor, space: FeatureSpace, train: Floats) -> Network:
    """Get the model's network over the features of `space`, built on first use. Raises `Unsupported` without one."""
    return predictor.get_derived((space, "network"), lambda: _build_network(predictor, space, train))


def _build_network(predictor: Predictor, space: FeatureSpace, train: Floats) -> Network:
    network = predictor.adapted.network()
    encoding = probe_encoding(predictor.adapted, predictor.schema, space, train, network.power_curves)
    single_precision = network.single_precision or bool(space.is_single.any())
    network = replace(network, input_encoding=encoding, single_precision=single_precision)
    points = sample_points(encoding, train)
    if network.rule is not None:
        rule = replace(network.rule, single_precision=single_precision)
        is_softmax = has_softmax_probabilities(network, predictor, points)
        if predictor.cutoff is not None:
            if not is_softmax and rule.link is None:
                raise Unsupported(
                    f"cutoff={predictor.cutoff} needs probabilities that are a logistic function of the score, and "
                    f"those of this {type(predictor.native).__name__} are not"
                )
            rule = rule.with_cutoff(predictor.cutoff)
        network = replace(network, rule=rule, has_softmax_probabilities=is_softmax)
    check_network(network, predictor, points)
    return network


@dataclass(frozen=True, eq=False)
class GradientFunction:
    """A model's gradient with respect to its inputs, joined to the encoding that produces those inputs."""

    encoding: InputEncoding
    compute_input_gradient: InputGradient

    def __call__(self, points: Floats, output_weights: Floats | OutputWeights, scaled: bool) -> tuple[Floats, Floats]:
        """See `Problem.compute_gradient`."""
        points = np.atleast_2d(np.asarray(points, dtype=np.float64))
        space = self.encoding.space
        column_count = space.offsets[-1] if scaled else len(space)
        if points.shape[1:] != (column_count,):
            raise ValueError(f"with scaled={scaled}, points must have {column_count} columns, not shape {points.shape}")
        if scaled:
            points, inputs = self.encoding.convert_scaled_columns(points)
        else:
            inputs = self.encoding.compute_inputs(points)

        def get_weights(scores: Floats) -> Floats:
            weights = output_weights(scores) if callable(output_weights) else output_weights
            return np.broadcast_to(np.asarray(weights, dtype=np.float64), scores.shape)

        scores, input_gradient = self.compute_input_gradient(inputs, get_weights)
        return scores, self.encoding.compute_scaled_gradient(points, input_gradient)


def get_gradient_function(predictor: Predictor, space: FeatureSpace, train: Floats) -> GradientFunction:
    """Get the network's gradient, or else the model's own. Raises `Unsupported` if it has neither."""
    return predictor.get_derived((space, "gradient"), lambda: _build_gradient_function(predictor, space, train))


def _build_gradient_function(predictor: Predictor, space: FeatureSpace, train: Floats) -> GradientFunction:
    try:
        network = get_network(predictor, space, train)
    except Unsupported as error:
        if (compute_input_gradient := predictor.adapted.build_input_gradient()) is None:
            raise Unsupported(f"the model has no gradients: {error}") from error
        encoding = probe_encoding(predictor.adapted, predictor.schema, space, train, {})
        return GradientFunction(encoding, compute_input_gradient)
    return GradientFunction(network.encoding, network.compute_input_gradient)
