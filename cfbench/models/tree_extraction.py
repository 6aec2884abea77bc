"""Extract a model's node table over the user's features, and verify it against the model."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cfbench.errors import Unsupported
from cfbench.features.inference import encode_data
from cfbench.features.options import Options
from cfbench.features.schema import FLOAT32, Schema, Source
from cfbench.models.base import Model
from cfbench.models.predictor import Predictor
from cfbench.models.pullback import clip_to_domain, find_domain_minimum, map_trees_to_features
from cfbench.models.tree_verification import check_mixture, check_table
from cfbench.trees.frames import OTHER, OTHER_NUMBER, Codes
from cfbench.trees.mixture import TreeMixture
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Floats


def build_standalone_table(adapted: Model, train: pd.DataFrame | None) -> NodeTable:
    """Build the table that `cfbench.node_table` returns, with the schema of `train` or else the model's own."""
    columns: tuple[Hashable, ...]
    if train is None:
        mixture = adapted.build_tree_mixture()
        trees = adapted.trees() if mixture is None else _convert_to_table(mixture, adapted)
        columns = adapted.feature_names or tuple(range(adapted.n_features or trees.n_features))
        schema = _infer_model_schema(adapted, trees, tuple(adapted.select_columns(columns)))
    else:
        columns = tuple(train.columns)
        train = train[adapted.select_columns(list(train.columns))]
        schema = encode_data(train, train, Options.model_validate({}), adapted).schema
        # Integer dtypes change the arithmetic only beside float32. Without them, the table also holds for fractions.
        schema = replace(
            schema, keeps_dtypes=schema.keeps_dtypes and any(source.dtype == FLOAT32 for source in schema.sources)
        )
    if adapted.ignored_columns:
        schema = replace(schema, array_columns=columns)
    schema = replace(schema, incomplete=frozenset(source.name for source in schema.sources))
    return get_table(Predictor(adapted, schema))


def get_table(predictor: Predictor) -> NodeTable:
    """Get the model's trees over its schema's features, built on first use. Raises `Unsupported` if it has none."""

    def build_table() -> NodeTable:
        if (mixture := get_tree_mixture(predictor)) is not None:
            return _convert_to_table(mixture, predictor.adapted)
        return _build_table(predictor.adapted, predictor.schema, predictor.cutoff)

    return predictor.get_derived("table", build_table)


def get_tree_mixture(predictor: Predictor) -> TreeMixture | None:
    """Get the ensembles that the model aggregates, built on first use; None if it is no such model."""
    return predictor.get_derived(
        "mixture", partial(_build_mixture, predictor.adapted, predictor.schema, predictor.cutoff)
    )


def _build_table(model: Model, schema: Schema, cutoff: float | None = None) -> NodeTable:
    model = model.bind_categories(partial(_build_category_sample, model, schema))
    table, schema = _map_trees(model.trees(), model, schema)
    check_table(table, model, schema, cutoff)
    return table if cutoff is None else table.with_cutoff(cutoff)


def _build_mixture(model: Model, schema: Schema, cutoff: float | None = None) -> TreeMixture | None:
    model = model.bind_categories(partial(_build_category_sample, model, schema))
    if (mixture := model.build_tree_mixture()) is None:
        return None
    table, schema = _map_trees(NodeTable.concatenate_tables(mixture.members), model, schema)
    mixture = mixture.with_trees(table)
    check_mixture(mixture, model, schema)
    return mixture if cutoff is None else replace(mixture, rule=mixture.rule.with_cutoff(cutoff))


def _convert_to_table(mixture: TreeMixture, model: Model) -> NodeTable:
    if not mixture.is_linear:
        raise Unsupported(
            f"this {type(model.native).__name__} is no sum of trees: it takes the {mixture.aggregation} of "
            f"{len(mixture.members)} members' outputs, which are calibrated or otherwise nonlinear in their leaves"
        )
    return mixture.to_table()


def _map_trees(trees: NodeTable, model: Model, schema: Schema) -> tuple[NodeTable, Schema]:
    """Return `trees` over the features of `schema`, and the schema with the features that may be missing."""
    schema = replace(schema, incomplete=_find_nullable_features(model, schema))
    return replace(map_trees_to_features(trees, model, schema), schema=schema), schema


def _build_default_point(model: Model, schema: Schema) -> Floats:
    """Return a point that the model accepts: zero, or the least value in the domain where that is greater."""
    return clip_to_domain(np.zeros(len(schema.sources)), find_domain_minimum(model, schema))


def _build_category_sample(model: Model, schema: Schema) -> pd.DataFrame:
    """Return a frame that holds every category of every categorical feature, and missing values if allowed."""
    counts = schema.category_counts
    codes = np.minimum(np.arange(counts.max(initial=1))[:, None], counts - 1)
    points = np.where(counts > 0, codes, _build_default_point(model, schema))
    nullable_names = _find_nullable_features(model, schema)
    is_nullable = [source.name in nullable_names for source in schema.sources]
    return schema.decode(np.vstack([points, np.where(is_nullable, np.nan, points[0])]))


def _find_nullable_features(model: Model, schema: Schema) -> frozenset[str]:
    """Return all nullable features if the model accepts NaN in all; else the incomplete ones where it does."""
    names = np.array([source.name for source in schema.sources], dtype=object)
    point = _build_default_point(model, schema)

    def predict_frame(frame: pd.DataFrame) -> object:
        classes = model.predict_native(frame)
        return model.predict(frame) if classes is None else classes

    if _is_accepted(predict_frame, schema, np.where(schema.is_nullable, np.nan, point)):
        return frozenset(names[schema.is_nullable])
    return frozenset(
        name
        for name in schema.incomplete
        if _is_accepted(predict_frame, schema, np.where(names == name, np.nan, point))
    )


def _is_accepted(call: Callable[[pd.DataFrame], object], schema: Schema, point: Any) -> bool:
    try:
        call(schema.decode(point[None]))
    except ValueError, TypeError:
        return False
    return True


def _infer_model_schema(model: Model, trees: NodeTable, columns: tuple[Hashable, ...]) -> Schema:
    """Build the schema that the model records, with a last category for unknown labels where it accepts them."""
    known_labels = {
        position: tuple(labels) or Codes(range(trees.left_categories.shape[1]))
        for position, labels in model.categories().items()
    }
    sentinel = None if np.isnan(model.missing_value) else float(model.missing_value)
    sources = [_build_source(column, known_labels.get(position)) for position, column in enumerate(columns)]
    for position, labels in known_labels.items():
        extended_sources = sources.copy()
        other_label = OTHER if isinstance(labels[0], str) else OTHER_NUMBER
        extended_sources[position] = _build_source(columns[position], type(labels)([*labels, other_label]))
        schema = Schema(columns, tuple(extended_sources))
        point = np.where(np.arange(len(columns)) == position, len(labels), _build_default_point(model, schema))
        if _is_accepted(model.encode, schema, point):
            sources = extended_sources
    return Schema(columns, tuple(sources), sentinel)


def _build_source(column: Hashable, labels: tuple[Any, ...] | None) -> Source:
    if labels is None:
        return Source(str(column), (column,))
    return Source(str(column), (column,), pd.Series(labels).dtype, labels)
