"""Describe a prepared model: its size, test score, features and capabilities."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfbench.core.capabilities import find_unmet_needs
from cfbench.core.context import ProblemContext
from cfbench.core.distance import Distance
from cfbench.core.problem import Problem
from cfbench.core.target import get_class_index
from cfbench.errors import InputError
from cfbench.features.feature import Feature
from cfbench.features.schema import Source
from cfbench.models.base import Model
from cfbench.results.metadata import FeatureMetadata, ModelMetadata
from cfbench.trees.table import NodeTable

WHOLE_NUMBER_TYPES = {"b": "bool", "i": "int64", "u": "int64"}


class UnusedDistance(Distance):
    """Completes a `Problem` of which only the model is inspected."""

    accepts = frozenset({"weights", "derived"})


def describe_model(context: ProblemContext, row_count: int, test: pd.DataFrame, label_column: str) -> ModelMetadata:
    """Describe the model of `context`, which holds every row of `test`. `row_count` of them are explained."""
    model = context.model.adapted
    problem = replace(context, _shared={}).build_problem(UnusedDistance, seed=0, threads=1)
    table = None
    # Explainers that need the table meet the same failure, and report it; the others can still run.
    with suppress(Exception):
        table = problem.table
    # Only the table is sent to the cells, with the model.
    problem = problem.copy_without_caches()
    family = _get_family(problem)
    # A regressor's last digits depend on the order of its sums.
    signature = hashlib.sha256(context.predicted.astype(np.float32).tobytes())
    if table is not None:
        signature.update(table.cut.tobytes() + table.scores.astype(np.float32).tobytes())
    if family in ("linear", "network"):
        # In half precision, so that the last digits of a parallel fit do not count.
        signature.update(b"".join(np.arcsinh(each).astype(np.float16).tobytes() for each in problem.network.weights))
    columns = [
        _describe_feature(feature, source, test.dtypes.get(source.columns[0], np.dtype(float)))
        for feature, source in zip(context.space.features, context.model.schema.sources, strict=True)
    ]
    score = _compute_test_score(model, context.predicted, test[label_column])
    return ModelMetadata(
        row_count=row_count,
        test_row_count=len(context.rows),
        train_row_count=len(context.train),
        feature_count=len(columns),
        class_count=len(model.classes),
        is_regression=model.is_regressor,
        accuracy=None if model.is_regressor else score,
        r_squared=score if model.is_regressor else None,
        family=family,
        options_in_use=sorted(problem.options_in_use),
        unmet_needs=find_unmet_needs(problem),
        tree_count=None if table is None else len(table.roots),
        depth=None if table is None else _compute_depth(table),
        node_count=None if table is None else len(table.left),
        columns=columns,
        signature=signature.hexdigest(),
    )


def _get_family(problem: Problem) -> Literal["trees", "linear", "network", "other"]:
    if problem.get_built_table() is not None:
        return "trees"
    with suppress(Exception):
        return "linear" if len(problem.network.weights) == 1 else "network"
    return "other"


def _describe_feature(feature: Feature, source: Source, dtype: Any) -> FeatureMetadata:
    return FeatureMetadata(
        name=feature.name,
        kind=feature.kind,
        categories=list(feature.categories),
        one_hot=source.one_hot,
        dtype="float64" if feature.kind == "continuous" else WHOLE_NUMBER_TYPES.get(dtype.kind, "float64"),
    )


def _compute_depth(table: NodeTable) -> int:
    depth, level = 0, table.roots
    while len(splits := level[table.left[level] >= 0]):
        depth, level = depth + 1, np.concatenate([table.left[splits], table.right[splits]])
    return depth


def encode_labels(model: Model, labels: pd.Series) -> NDArray[Any] | None:
    """Return the class index of each label, -1 where the model lacks it; or a regressor's values.

    None if the labels are not the model's, as with a Booster that knows them only as numbers.
    """
    if model.is_regressor:
        return np.asarray(labels.to_numpy(np.float64)) if labels.dtype.kind in "biuf" else None
    codes, distinct = pd.factorize(labels)
    indices = np.full(len(distinct), -1)
    for code, label in enumerate(distinct.tolist()):
        with suppress(InputError):
            indices[code] = get_class_index(model.classes, label)
    return np.asarray(indices[codes]) if (indices >= 0).sum() >= min(2, len(distinct)) else None


def _compute_test_score(model: Model, predicted: NDArray[Any], labels: pd.Series) -> float | None:
    """Compute a classifier's accuracy or a regressor's R squared; None where it is undefined."""
    if (expected := encode_labels(model, labels)) is None or len(expected) == 0:
        return None
    if not model.is_regressor:
        return float((expected == predicted).mean())
    return float(1 - np.mean((expected - predicted) ** 2) / expected.var()) if expected.var() > 0 else None
