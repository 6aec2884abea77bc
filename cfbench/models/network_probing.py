"""Find a model's `InputEncoding` by calling its `encode`. Nothing here knows a scaler or an encoder.

Each input depends on one feature, so one probe row tests all features at once. A numeric feature is affine if its
inputs lie on lines, also far outside its range; piecewise constant if bisection finds few values at which they
change; and otherwise it must be monotone. A curve that the adapter proposes for a monotone feature is tested as a
line is.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cfbench.errors import InputError, Unsupported
from cfbench.features.schema import FLOAT64, Schema
from cfbench.features.space import FeatureSpace
from cfbench.models.base import Model
from cfbench.models.network_encoding import InputEncoding
from cfbench.models.piecewise import Encoder, encode_values, find_thresholds
from cfbench.models.power_curve import PowerCurve
from cfbench.models.pullback import clip_to_domain, find_domain_minimum, find_encoded_column_features
from cfbench.utils.arrays import Bools, Floats, Ints

# Probes in a feature's range: this many evenly spaced values, and as many training quantiles.
GRID_SIZE = 129
# Probes outside the range, at these multiples of its width.
OUTSIDE_OFFSETS = np.array([0.01, 1.0, 1e2, 1e6])
# The deviation from a line, or from monotonicity, that counts as rounding. Relative to the size of the terms.
RELATIVE_TOLERANCE = 1e-12
# An input is locally constant if it is equal at these two fractions of the way from one probe to the next.
NEIGHBOR_FRACTIONS = (0.381966, 0.381967)


def probe_encoding(
    model: Model, schema: Schema, space: FeatureSpace, train: Floats, proposed_curves: Mapping[int, PowerCurve]
) -> InputEncoding:
    """Describe `model.encode` as a function of the features. Raises `Unsupported` if it fits no kind."""
    encode = partial(_encode_points, model, schema)
    encode_float64 = partial(_encode_points, model, _convert_to_float64(schema))
    source = find_encoded_column_features(model, schema)

    probes = clip_to_domain(_build_probes(space, train), find_domain_minimum(model, schema))
    inputs = encode_float64(probes)
    slope, intercept, is_on_line = _fit_lines(probes[:, source], inputs)
    is_affine = _reduce_by_feature(is_on_line, source, space) & ~space.is_categorical

    thresholds: dict[int, Floats] = {
        feature: np.arange(schema.category_counts[feature] - 1) + 0.5
        for feature in np.flatnonzero(space.is_categorical).tolist()
    }

    def encode_stored(points: Floats) -> Floats:
        return encode(schema.round_to_dtypes(points))

    if (is_nonlinear := ~is_affine & ~space.is_categorical).any():
        is_constant = _reduce_by_feature(_is_locally_constant(encode_float64, probes), source, space)
        thresholds |= find_thresholds(encode_stored, probes, source, np.flatnonzero(is_nonlinear & is_constant))
    is_piecewise = np.isin(np.arange(len(space)), list(thresholds))
    is_monotone = _reduce_by_feature(_is_monotone(inputs), source, space)
    if len(others := np.flatnonzero(~(is_affine | is_piecewise | is_monotone))):
        raise Unsupported(
            f"the model's encoding of {space.features[others[0]].name!r} is neither piecewise constant nor monotone"
        )

    kind = np.select([is_affine, is_piecewise], ["affine", "piecewise_constant"], "monotone")
    curves = {index: curve for index, curve in proposed_curves.items() if kind[source[index]] == "monotone"}
    power_curves, curve_slope, curve_intercept = _fit_curves(curves, probes, inputs, source)
    interval_inputs = _encode_intervals(encode_stored, thresholds, source, space)
    return InputEncoding(
        space=space,
        source=source,
        kind=kind,
        slope=np.where(is_affine[source], slope, 0.0),
        intercept=np.where(is_affine[source], intercept, curve_intercept),
        power_curves=power_curves,
        curve_slope=curve_slope,
        thresholds=tuple(thresholds.get(feature, np.empty(0)) for feature in range(len(space))),
        interval_inputs=tuple(interval_inputs.get(feature, np.empty((0, 0))) for feature in range(len(space))),
        missing_inputs=_encode_missing(encode, schema, source, space),
        encode=encode,
        encode_float64=encode_float64,
    )


def _encode_points(model: Model, schema: Schema, points: Floats) -> Floats:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(model.encode(schema.decode(points)), dtype=np.float64)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise Unsupported(f"the model cannot encode every value of its columns: {error}") from error


def _convert_to_float64(schema: Schema) -> Schema:
    sources = tuple(replace(each, dtype=FLOAT64) if each.categories is None else each for each in schema.sources)
    return replace(schema, sources=sources, keeps_dtypes=False)


def _reduce_by_feature(holds: Bools, source: Ints, space: FeatureSpace) -> Bools:
    """Return, for each feature, whether `holds` is true for all of its inputs."""
    return np.asarray(np.bincount(source[~holds], minlength=len(space)) == 0)


def _build_probes(space: FeatureSpace, train: Floats) -> Floats:
    """Return points in which each numeric feature increases from row to row. Categorical features are 0."""
    offsets = OUTSIDE_OFFSETS[:, None] * space.scale
    sorted_train = np.sort(np.where(np.isnan(train), space.minimum, train), axis=0)
    quantiles = sorted_train[np.linspace(0, len(train) - 1, GRID_SIZE).astype(np.int64)] if len(train) else train
    grid = np.linspace(space.minimum, space.maximum, GRID_SIZE)
    probes = np.vstack([space.minimum - offsets, grid, quantiles, space.maximum + offsets])
    return np.where(space.is_categorical, 0.0, np.sort(probes, axis=0))


def _fit_lines(values: Floats, inputs: Floats) -> tuple[Floats, Floats, Bools]:
    """Return each column's slope and intercept, and whether all its probes lie on that line."""
    middle = len(values) // 2
    with np.errstate(all="ignore"):
        slope = (inputs[-1] - inputs[0]) / (values[-1] - values[0])
        intercept = inputs[middle] - slope * values[middle]
        magnitude = np.abs(slope) * (np.abs(values) + np.abs(values[middle])) + np.abs(intercept)
        is_on_line = np.abs(slope * values + intercept - inputs) <= RELATIVE_TOLERANCE * magnitude
    return slope, intercept, is_on_line.all(axis=0) & np.isfinite(slope)


def _fit_curves(
    curves: Mapping[int, PowerCurve], probes: Floats, inputs: Floats, source: Ints
) -> tuple[dict[int, PowerCurve], Floats, Floats]:
    """Return the features whose inputs are all affine in one input's curve, and each input's slope and intercept."""
    confirmed, slope, intercept = {}, np.zeros(len(source)), np.zeros(len(source))
    for input_index, curve in curves.items():
        feature = int(source[input_index])
        curved = curve.compute_values(probes[:, [feature]])
        in_domain, indices = np.isfinite(curved[:, 0]), np.flatnonzero(source == feature)
        if in_domain.any():
            *line, is_on_line = _fit_lines(curved[in_domain], inputs[np.ix_(in_domain, indices)])
            if is_on_line.all():
                confirmed[feature] = curve
                slope[indices], intercept[indices] = line
    return confirmed, slope, intercept


def _is_monotone(inputs: Floats) -> Bools:
    """Test each column. NaN marks a probe outside the domain, which is ignored."""
    with np.errstate(invalid="ignore"):
        differences = np.diff(inputs, axis=0)
        is_significant = np.abs(differences) > RELATIVE_TOLERANCE * (1 + np.minimum(abs(inputs[1:]), abs(inputs[:-1])))
    rises, falls = is_significant & (differences > 0), is_significant & (differences < 0)
    return np.asarray(~(rises.any(axis=0) & falls.any(axis=0)))


def _is_locally_constant(encode: Encoder, probes: Floats) -> Bools:
    first, second = (encode(probes[:-1] + fraction * np.diff(probes, axis=0)) for fraction in NEIGHBOR_FRACTIONS)
    return np.asarray((first == second).all(axis=0))


def _encode_intervals(
    encode: Encoder, thresholds: dict[int, Floats], source: Ints, space: FeatureSpace
) -> dict[int, Floats]:
    """Return each piecewise constant feature's inputs in each of its intervals."""
    values = {
        feature: np.arange(len(each) + 1.0)
        if space.is_categorical[feature]
        else np.append(each, np.nextafter(each.max(initial=space.maximum[feature]), np.inf))
        for feature, each in thresholds.items()
    }
    return encode_values(encode, values, source, space.minimum)


def _encode_missing(encode: Encoder, schema: Schema, source: Ints, space: FeatureSpace) -> Floats:
    """Encode a missing value in each incomplete feature: in all at once, or else in each that the model accepts."""
    is_incomplete = np.array([each.name in schema.incomplete for each in schema.sources])
    inputs = np.full(len(source), np.nan)

    def encode_features(is_missing: Bools) -> None:
        np.copyto(inputs, encode(np.where(is_missing, np.nan, space.minimum)[None])[0], where=is_missing[source])

    try:
        encode_features(is_incomplete)
    except Unsupported:
        for feature in np.flatnonzero(is_incomplete):
            with suppress(Unsupported):
                encode_features(np.arange(len(space)) == feature)
    return inputs
