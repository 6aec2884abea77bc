"""A classifier's converted form, which predicts without a call to the model: its node table or its network."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from cfbench.features.space import FeatureSpace
from cfbench.models.network import Network
from cfbench.models.predictor import Predictor
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Floats

type ClassFunction = Callable[[Floats], NDArray[Any]]


def get_converted_classifier(predictor: Predictor, space: FeatureSpace) -> ClassFunction | None:
    """Get a function from points to class indices that no later edit of the model affects; None if none is built."""
    if predictor.adapted.is_regressor:
        return None
    if (table := predictor.derived.get("table")) is not None:
        return partial(_classify_with_table, table)
    if (network := get_standalone_network(predictor, space)) is not None:
        return partial(_classify_with_network, network)
    return None


def get_standalone_network(predictor: Predictor, space: FeatureSpace) -> Network | None:
    """Get the network if it is built, equals the model up to float64 rounding, and calls none of its transformers."""
    network: Network | None = predictor.derived.get((space, "network"))
    return None if network is None or network.single_precision or "monotone" in network.encoding.kind else network


# These are not closures, since a result that references them must pickle.
def _classify_with_table(table: NodeTable, points: Floats) -> NDArray[Any]:
    return table.evaluate(points)[0]


def _classify_with_network(network: Network, points: Floats) -> NDArray[Any]:
    return network.classify_scores(network.compute_scores(points))
