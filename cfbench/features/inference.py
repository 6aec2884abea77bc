"""Infer the schema and the feature space from the data, the model and the user's options."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from cfbench.errors import InputError, unknown_name
from cfbench.features.columns import Columns
from cfbench.features.feature import Feature, Kind
from cfbench.features.feature_building import build_feature
from cfbench.features.formula_binding import build_derived_features, build_rules, warn_of_formula_mismatch
from cfbench.features.limits import MAX_CATEGORIES
from cfbench.features.model_inputs import ModelInputs
from cfbench.features.name_matching import match_labels
from cfbench.features.one_hot import find_groups
from cfbench.features.options import DIRECTIONS, KINDS, PER_FEATURE_KEYS, Options
from cfbench.features.schema import FLOAT32, FLOAT64, Schema, Source
from cfbench.features.space import FeatureSpace
from cfbench.features.user_dtypes import apply_user_dtypes, check_missing_kinds, has_same_missing_kind
from cfbench.utils.arrays import Floats, read_only

NO_CATEGORY = "(none)"
MAX_SHOWN_NAMES = 20


@dataclass(frozen=True, eq=False)
class EncodedData:
    """Training rows and rows to explain, as points.

    Attributes
    ----------
    schema : Schema
    space : FeatureSpace
    train : ndarray of shape (train_row_count, feature_count)
    rows : ndarray of shape (row_count, feature_count)
    """

    schema: Schema
    space: FeatureSpace
    train: Floats
    rows: Floats


def encode_data(
    train: pd.DataFrame,
    rows: pd.DataFrame,
    options: Options,
    model: ModelInputs | None = None,
    value_range: tuple[float, float] | None = None,
    infers_steps: bool = False,
) -> EncodedData:
    """Infer the features and encode the data, or raise `InputError` if the data or `options` are invalid.

    Parameters
    ----------
    train, rows : DataFrame
        Both hold exactly the model's columns, in its order.
    options : Options
    model : ModelInputs, optional
        None if the model is yet to be fitted.
    value_range : tuple of (float, float), optional
        The range of every numeric feature, instead of its training range.
    infers_steps : bool, default=False
        Whether to infer `Feature.step` and set `Feature.min_move`.

    Returns
    -------
    EncodedData
    """
    if train.empty:
        raise InputError("the training data is empty")
    names = [str(column) for column in train.columns.tolist()]
    if len(set(names)) < len(names):
        raise InputError("two columns have names that differ only in type, such as 1 and '1'")
    training, row_columns = Columns(train), Columns(rows)
    model_categories = {} if model is None else model.categories()
    options = _add_detected_groups(options, training, model_categories)
    _check_names(options, [*names, *_get_ignored_names(model)])
    if model is not None:
        model.check_training_data(train)
    sources = _build_sources(training, row_columns, options, model_categories)
    sentinel = None if model is None or np.isnan(model.missing_value) else float(model.missing_value)
    schema = Schema(tuple(training.dtypes), sources, sentinel)
    feature_values = np.ascontiguousarray(schema.read_points(training).T)
    train_points, row_points = read_only(feature_values.T.copy()), schema.read_points(row_columns).copy()

    minimum, maximum = np.fmin.reduce(feature_values, axis=1), np.fmax.reduce(feature_values, axis=1)
    if len(infinite := np.flatnonzero(np.isinf(minimum) | np.isinf(maximum) | np.isinf(row_points).any(axis=0))):
        index = infinite[0]
        raise InputError(f"column {sources[index].name!r} holds an infinite value; replace it or leave it empty")
    incomplete = np.isnan(feature_values).any(axis=1) | np.isnan(row_points).any(axis=0)
    schema = replace(schema, incomplete=frozenset(sources[index].name for index in np.flatnonzero(incomplete)))

    features = []
    for source, values, *extent in zip(
        sources, feature_values, np.nan_to_num(minimum), np.nan_to_num(maximum), strict=True
    ):
        low, high = value_range if value_range and source.categories is None else extent
        dtype = training.dtypes[source.columns[0]]
        features.append(build_feature(source, values, dtype, (float(low), float(high)), options, infers_steps))
    derived = build_derived_features(options.derived, features)
    for formula in derived:
        warn_of_formula_mismatch(formula, features[formula.feature].name, train_points)
    space = FeatureSpace(tuple(features), options.max_changes, build_rules(options.rules, features), derived)
    if model is not None:
        typed = (
            apply_user_dtypes(source, feature, training, row_columns, source.name in schema.incomplete)
            for source, feature in zip(sources, features, strict=True)
        )
        schema = replace(schema, sources=tuple(typed), keeps_dtypes=model.depends_on_dtypes)
        check_missing_kinds(model, schema, row_columns, row_points)
    return EncodedData(schema, space, train_points, row_points)


def encode_rows(schema: Schema, row_columns: Columns) -> Floats | None:
    """Encode further rows, or return None if `encode_data` would reject them or infer another schema.

    They must have the dtypes of the rows from which `schema` was inferred.
    """
    if not (schema.is_numeric or all(has_same_missing_kind(source, row_columns) for source in schema.sources)):
        return None
    points = np.array(schema.read_points(row_columns), order="C")
    has_new_label = ((points >= schema.category_counts) & (schema.category_counts > 0)).any()
    incomplete = {schema.sources[index].name for index in np.flatnonzero(np.isnan(points).any(axis=0))}
    return None if has_new_label or np.isinf(points).any() or not incomplete <= schema.incomplete else points


def describe_kinds(space: FeatureSpace) -> str:
    """Describe the features' kinds in one line, such as "integer: age; categorical: job (4)"."""
    parts = []
    for kind in (*get_args(Kind), "derived"):
        names = [
            _describe_feature(feature)
            for feature in space.features
            if kind == ("derived" if feature.is_derived else feature.kind)
        ]
        suffix = f" and {len(names) - MAX_SHOWN_NAMES:,} more" if len(names) > MAX_SHOWN_NAMES else ""
        if names:
            parts.append(f"{kind}: {', '.join(names[:MAX_SHOWN_NAMES])}{suffix}")
    return " ".join("; ".join(parts).split())


def _describe_feature(feature: Feature) -> str:
    if feature.kind == "categorical":
        return f"{feature.name} ({int(feature.maximum) + 1}{', ordered' if feature.levels else ''})"
    return feature.name if feature.step is None else f"{feature.name} (step {feature.step:g})"


def _get_ignored_names(model: ModelInputs | None) -> list[str]:
    """Get the columns that the model ignores. Options may name them, without effect."""
    if model is None:
        return []
    return [model.feature_names[index] if model.feature_names else str(index) for index in model.ignored_columns]


def _add_detected_groups(options: Options, train: Columns, model_categories: Collection[int]) -> Options:
    """Add the one-hot groups among the columns that the user has neither typed nor constrained as numbers."""
    declared = set(options.model_copy(update={"immutable": (), "weights": {}}).columns)
    undeclared = [
        column
        for index, (column, dtype) in enumerate(train.dtypes.items())
        if isinstance(column, str) and dtype.kind in "biuf" and column not in declared and index not in model_categories
    ]
    if len(undeclared) < 2:
        return options
    groups = find_groups(undeclared, train.read_numbers(undeclared), {*map(str, train.dtypes), *options.one_hot})
    return options.model_copy(update={"one_hot": options.one_hot | groups}) if groups else options


def _check_names(options: Options, columns: Sequence[str]) -> None:
    grouped = [name for names in options.one_hot.values() for name in names]
    for key, names, known in (
        *((key, getattr(options, key), columns) for key in KINDS),
        ("one_hot", grouped, columns),
        *((key, getattr(options, key), [*columns, *options.one_hot]) for key in (*DIRECTIONS, *PER_FEATURE_KEYS)),
    ):
        for name in names:
            if name not in known:
                raise InputError(f"{key}: {unknown_name('column', name, known)}")
    for group, names in options.one_hot.items():
        if not names or (group in columns and group not in names):
            raise InputError(f"one_hot: the group {group!r} needs columns, and a name that no other column has")


def _build_sources(
    train: Columns, rows: Columns, options: Options, model_categories: Mapping[int, Sequence[Hashable]]
) -> tuple[Source, ...]:
    group_by_column = {column: group for group, columns in options.one_hot.items() for column in columns}
    sources: dict[str, Source] = {}
    for index, (column, dtype) in enumerate(train.dtypes.items()):
        name, row_dtype = str(column), rows.dtypes[column]
        declared_numeric = name in options.continuous or name in options.integer
        declared_categorical = name in options.categorical or name in options.ordered or name in options.transitions
        if name in group_by_column:
            if group_by_column[name] in sources:
                continue
            members = tuple(
                member for member in train.dtypes if group_by_column.get(str(member)) == group_by_column[name]
            )
            labels = (*map(str, members), NO_CATEGORY)
            sources[group_by_column[name]] = Source(group_by_column[name], members, categories=labels, one_hot=True)
        elif dtype.kind in "mM" or row_dtype.kind in "mM":
            raise InputError(f"column {name!r} holds dates or times; turn it into numbers or leave it out")
        elif index in model_categories and declared_numeric:
            raise InputError(f"the model treats column {name!r} as categorical, so it cannot be declared numeric")
        elif declared_categorical and declared_numeric:
            raise InputError(f"column {name!r} is declared numeric, so it cannot be in `ordered` or `transitions`")
        elif (
            index in model_categories
            or declared_categorical
            or not (declared_numeric or _is_numeric_column(train, column))
        ):
            sources[name] = _build_categorical_source(column, train, rows, model_categories.get(index, ()))
        else:
            sources[name] = Source(name, (column,), _choose_float_dtype(row_dtype))
    return tuple(sources.values())


def _choose_float_dtype(dtype: Any) -> Any:
    """Choose the precision in which the model gets a column that the rows hold in `dtype`."""
    return FLOAT32 if getattr(dtype, "numpy_dtype", dtype) == FLOAT32 else FLOAT64


def _is_numeric_column(train: Columns, column: Hashable) -> bool:
    dtype = train.dtypes[column]
    if dtype == np.dtype(object):
        inferred = pd.api.types.infer_dtype(train.arrays[column])
        return inferred in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    return dtype.kind in "biuf"


def _build_categorical_source(column: Hashable, train: Columns, rows: Columns, known: Sequence[Hashable]) -> Source:
    """Give the training labels the lowest codes, so that a row's counterfactual does not depend on the other rows."""
    seen = _sort_labels(train.get_factorization(column)[1])
    if len(seen) > MAX_CATEGORIES:
        raise InputError(
            f"column {column!r} has {len(seen):,} categories, such as {seen[0]!r}, and the limit is "
            f"{MAX_CATEGORIES:,}. If it is an identifier or free text, leave it out."
        )
    unseen = _sort_labels(set(rows.get_factorization(column)[1]).difference(seen))
    _check_label_notation(column, [*seen, *unseen], known)
    dtype = train.dtypes[column]
    if isinstance(dtype, pd.CategoricalDtype):
        new_labels = [label for label in unseen if label not in dtype.categories]
        dtype = pd.CategoricalDtype([*dtype.categories, *new_labels]) if new_labels else dtype
    elif unseen:
        dtype = pd.Series([*seen, *unseen], dtype=object if dtype == np.dtype(object) else None).dtype
    return Source(str(column), (column,), dtype, (*seen, *unseen))


def _check_label_notation(column: Hashable, labels: Sequence[Any], known: Sequence[Hashable]) -> None:
    """Reject "7" for the model's 7, or "a" for its " a": the model would silently treat it as an unseen category."""
    if not len(known) or not (unknown_labels := set(labels).difference(known)):
        return
    if matches := match_labels(_sort_labels(unknown_labels), set(known).difference(labels)):
        label, model_label = next(iter(matches.items()))
        raise InputError(f"column {column!r} has the label {label!r}, which the model knows as {model_label!r}")


def _sort_labels(labels: Iterable[Any]) -> list[Any]:
    python_labels = (label.item() if isinstance(label, np.generic) else label for label in labels)
    return sorted(python_labels, key=lambda label: (isinstance(label, str), label))
