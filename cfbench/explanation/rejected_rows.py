"""Find the rows that a model cannot predict because of one value: an unseen category, or a missing value.

Each such value is tested in an otherwise ordinary training row, so the number of native calls does not grow with the
number of rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cfbench.errors import unknown_name
from cfbench.features.inference import EncodedData
from cfbench.models.predictor import PREDICTION_ERRORS, Predictor
from cfbench.utils.arrays import Bools, Floats


class _Suspect(NamedTuple):
    """Values of one feature that the model treats alike, and may reject."""

    feature: int
    value: float
    """One of the values."""
    has_value: Bools
    """Which rows hold any of them."""


def find_rejected_rows(model: Predictor, data: EncodedData) -> dict[int, str]:
    """Find the rows that hold a value which the model rejects. Returns the reason for each, by ascending row index."""
    ordinary_point = data.train[np.isnan(data.train).sum(axis=1).argmin()]
    if not _is_accepted(model, ordinary_point):
        return {}
    reasons: dict[int, str] = {}
    for feature, value, has_value in _iter_suspects(model, data):
        if _is_accepted(model, np.where(np.arange(len(data.space)) == feature, value, ordinary_point)):
            continue
        rows = np.flatnonzero(has_value)
        values, value_indices = np.unique(data.rows[rows, feature], return_inverse=True)
        value_reasons = [_describe_value(data, feature, each) for each in values]
        for row, value_index in zip(rows.tolist(), value_indices.tolist(), strict=True):
            reasons.setdefault(row, value_reasons[value_index])
    return dict(sorted(reasons.items()))


def _iter_suspects(model: Predictor, data: EncodedData) -> Iterator[_Suspect]:
    labels_by_column = {data.schema.columns[index]: labels for index, labels in model.adapted.categories().items()}
    for index, (feature, source) in enumerate(zip(data.space.features, data.schema.sources, strict=True)):
        values = data.rows[:, index]
        if np.isnan(values).any():
            yield _Suspect(index, np.nan, np.isnan(values))
        if feature.kind != "categorical":
            continue
        unseen_codes = np.unique(values[values > feature.maximum]).tolist()
        if known_labels := set(labels_by_column.get(source.columns[0], ())):
            if codes := [code for code in unseen_codes if feature.categories[int(code)] not in known_labels]:
                yield _Suspect(index, codes[0], np.isin(values, codes))
        else:
            yield from (_Suspect(index, code, values == code) for code in unseen_codes)


def _is_accepted(model: Predictor, point: Floats) -> bool:
    try:
        model.predict_native(point[None])
    except PREDICTION_ERRORS:
        return False
    return True


def _describe_value(data: EncodedData, feature_index: int, value: float) -> str:
    feature = data.space.features[feature_index]
    if np.isnan(value):
        return f"column {feature.name!r}: the value is missing"
    training_labels = feature.categories[: int(feature.maximum) + 1]
    return f"column {feature.name!r}: {unknown_name('category', feature.categories[int(value)], training_labels)}"
