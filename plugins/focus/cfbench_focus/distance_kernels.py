"""Compiled values and gradients of the distances that declare a `cfbench.Geometry`, with delta = z - x.

Mahalanobis uses the Cholesky factorization precision = F F', which loses half as many float32 digits as the precision
matrix itself: the squared distance is |F' delta|^2, and half its gradient is F F' delta.

Cosine uses the component of delta orthogonal to z, which avoids cancellation at small angles:

    orthogonal = delta - z (delta . z) / |z|^2,    sin = |orthogonal| / |x|,
    1 - cos = sin^2 / (1 + cos),                   gradient = orthogonal / (|x| |z|).
"""

from typing import NamedTuple

import numpy as np

from cfbench import Distance, Floats, Ints, inner_kernel
from cfbench_focus.columns import Columns
from cfbench_focus.simd import (
    Vector,
    absolute,
    expanded_kernel,
    inlined_kernel,
    load,
    maximum,
    splat,
    sqrt,
    store,
    where,
)
from cfbench_focus.state import RunState

CALLBACK, MANHATTAN, EUCLIDEAN, COSINE, MAHALANOBIS = range(5)
KINDS = {"manhattan": MANHATTAN, "euclidean": EUCLIDEAN, "cosine": COSINE, "mahalanobis": MAHALANOBIS}
# Keeps the gradient of the square root finite at distance 0; the value is the FOCUS authors'.
SQRT_EPSILON = 1e-10
MIN_DENOMINATOR = 1e-30
# The number of matrix rows that `_multiply_rows` accumulates at once.
UNROLL_FACTOR = 4


class DistanceSpec(NamedTuple):
    """A distance as kernel arguments. If `kind` is `CALLBACK`, Python computes it between iterations."""

    kind: int
    squared: bool
    weights: Floats
    """The factor of each column's change; 0 for a column that is no input of the distance."""
    cholesky_factor: Floats
    """Lower triangular, with `weights` included, and padded with zeros to a multiple of `UNROLL_FACTOR`."""
    ordered_spans: Ints
    """Shape (ordered_feature_count, 2): the range of columns of each feature whose cost is its change of level."""
    level_positions: Floats
    """For each of those columns, the weighted position of its level."""


def build_distance_spec(distance: Distance, columns: Columns) -> DistanceSpec:
    """Describe `distance` to the kernels, with the kind `CALLBACK` if they cannot compute it."""
    geometry, mask = distance.geometry, columns.distance_mask
    spec = DistanceSpec(
        kind=CALLBACK,
        squared=False,
        weights=mask,
        cholesky_factor=np.zeros((0, 0), dtype=np.float32),
        ordered_spans=np.zeros((0, 2), dtype=np.int64),
        level_positions=np.zeros_like(mask),
    )
    if geometry is not None and geometry.kind == "sum" and geometry.slopes is not None:
        # A changed category moves two columns, since every category has one here.
        slopes = np.where(columns.is_categorical, geometry.slopes / 2, geometry.slopes)
        spec = spec._replace(kind=MANHATTAN, weights=slopes[columns.feature].astype(np.float32))
        return _add_levels(spec, distance, columns, geometry.slopes)
    if geometry is None or geometry.kind not in KINDS or (geometry.kind == "cosine" and geometry.weights is not None):
        return spec
    feature_weights = np.ones(len(columns.scale)) if geometry.weights is None else geometry.weights
    weights = (mask * feature_weights[columns.feature]).astype(np.float32)
    spec = spec._replace(kind=KINDS[geometry.kind], squared=bool(geometry.squared), weights=weights)
    if geometry.precision is not None:
        factor = np.zeros((len(mask) + -len(mask) % UNROLL_FACTOR,) * 2, dtype=np.float32)
        factor[np.ix_(mask > 0, mask > 0)] = weights[mask > 0, None] * np.linalg.cholesky(geometry.precision)
        return spec._replace(cholesky_factor=factor)
    return _add_levels(spec, distance, columns, feature_weights) if geometry.uses_levels else spec


def _add_levels(spec: DistanceSpec, distance: Distance, columns: Columns, feature_weights: Floats) -> DistanceSpec:
    """Replace the terms of each ordered feature's columns by one term for its change of level."""
    weights, level_positions, spans = spec.weights.copy(), np.zeros_like(spec.weights), []
    for feature, positions in distance.feature_changes.level_positions.items():
        start, stop = columns.offsets[feature : feature + 2]
        relative_positions = positions.take(np.arange(stop - start), mode="clip") - positions[-1]
        level_positions[start:stop] = feature_weights[feature] * relative_positions
        weights[start:stop] = 0
        spans.append((start, stop))
    ordered_spans = np.array(spans, dtype=np.int64).reshape(-1, 2)
    return spec._replace(weights=weights, ordered_spans=ordered_spans, level_positions=level_positions)


@expanded_kernel
def compute_distances(spec: DistanceSpec, origin: Floats, state: RunState, tile: int) -> None:
    """Set one tile's `candidate_distance`, and its `distance_gradient` at z."""
    gradient = state.distance_gradient
    # np.bool_, because Numba compiles a function once for each literal argument.
    distance, _ = _compute_distance(spec, origin, state.candidate_delta, tile, gradient, np.bool_(False))
    store(state.candidate_distance, tile, distance)
    _, scale = _compute_distance(spec, origin, state.delta, tile, gradient, np.bool_(True))
    for column in range(len(spec.weights)):
        store(gradient, (tile, column), load(gradient, (tile, column)) * scale)


@inner_kernel
def _compute_distance(
    spec: DistanceSpec, origin: Floats, delta: Floats, tile: int, direction: Floats, needs_gradient: np.bool_
) -> tuple[Vector, Vector]:
    """Return (distance, scale) and overwrite `direction`. If `needs_gradient`, the gradient is scale * direction."""
    if spec.kind == MANHATTAN:
        distance, scale = _compute_manhattan(spec.weights, delta, tile, direction), splat(1)
        distance += _compute_level_terms(spec, delta, tile, direction)
    elif spec.kind == COSINE:
        distance, scale = _compute_cosine(spec.weights, origin, delta, tile, direction)
    else:
        if spec.kind == EUCLIDEAN:
            square = _compute_squared_euclidean(spec.weights, delta, tile, direction)
            square += _compute_level_terms(spec, delta, tile, direction)
        else:
            square = _compute_squared_mahalanobis(spec.cholesky_factor, delta, tile, direction, needs_gradient)
        distance, scale = sqrt(square), 1 / sqrt(square + SQRT_EPSILON)
    return (distance * distance, 2 * distance * scale) if spec.squared else (distance, scale)


@inner_kernel
def _compute_manhattan(weights: Floats, delta: Floats, tile: int, direction: Floats) -> Vector:
    total = splat(0)
    for column in range(len(weights)):
        change = weights[column] * load(delta, (tile, column))
        total += absolute(change)
        store(direction, (tile, column), where(change > 0, weights[column], where(change < 0, -weights[column], 0)))
    return total


@inner_kernel
def _compute_squared_euclidean(weights: Floats, delta: Floats, tile: int, direction: Floats) -> Vector:
    square = splat(0)
    for column in range(len(weights)):
        change = weights[column] * load(delta, (tile, column))
        square += change * change
        store(direction, (tile, column), weights[column] * change)
    return square


@inner_kernel
def _compute_level_terms(spec: DistanceSpec, delta: Floats, tile: int, direction: Floats) -> Vector:
    """Sum the ordered features' absolute or squared changes of level, and set `direction` in their columns."""
    total = splat(0)
    for index in range(len(spec.ordered_spans)):
        start, stop = spec.ordered_spans[index, 0], spec.ordered_spans[index, 1]
        change = splat(0)
        for column in range(start, stop):
            change += spec.level_positions[column] * load(delta, (tile, column))
        slope = where(change > 0, 1, where(change < 0, -1, 0)) if spec.kind == MANHATTAN else change
        total += slope * change
        for column in range(start, stop):
            store(direction, (tile, column), slope * spec.level_positions[column])
    return total


@inner_kernel
def _compute_squared_mahalanobis(
    factor: Floats, delta: Floats, tile: int, direction: Floats, needs_gradient: np.bool_
) -> Vector:
    """Set `direction` to F' delta, or to F F' delta if `needs_gradient`."""
    width, square = delta.shape[1], splat(0)
    for start in range(0, width, UNROLL_FACTOR):
        _multiply_rows(factor.T, start, range(start, width), delta, tile, direction)
    for column in range(width):
        square += load(direction, (tile, column)) * load(direction, (tile, column))
    # In place, in descending order: row i of a lower triangular matrix reads only the entries up to i.
    for start in range(len(factor) - UNROLL_FACTOR if needs_gradient else -1, -1, -UNROLL_FACTOR):
        _multiply_rows(factor, start, range(min(start + UNROLL_FACTOR, width)), direction, tile, direction)
    return square


@inlined_kernel
def _multiply_rows(matrix: Floats, start: int, columns: range, vector: Floats, tile: int, product: Floats) -> None:
    """Compute (matrix @ vector)[start : start + 4]. Independent accumulators hide the latency of the additions."""
    sum_0 = sum_1 = sum_2 = sum_3 = splat(0)
    for column in columns:
        entry = load(vector, (tile, column))
        sum_0 += matrix[start, column] * entry
        sum_1 += matrix[start + 1, column] * entry
        sum_2 += matrix[start + 2, column] * entry
        sum_3 += matrix[start + 3, column] * entry
    for offset, total in enumerate((sum_0, sum_1, sum_2, sum_3)):
        if start + offset < product.shape[1]:
            store(product, (tile, start + offset), total)


@inner_kernel
def _compute_cosine(mask: Floats, origin: Floats, delta: Floats, tile: int, direction: Floats) -> tuple[Vector, Vector]:
    """Return (distance, 1 / (|x| |z|)), and set `direction` to the orthogonal component."""
    x_square = z_square = delta_dot_z = orthogonal_square = splat(0)
    for column in range(len(mask)):
        x, change = mask[column] * load(origin, (tile, column)), mask[column] * load(delta, (tile, column))
        x_square += x * x
        z_square += (x + change) * (x + change)
        delta_dot_z += change * (x + change)
    coefficient = delta_dot_z / maximum(z_square, MIN_DENOMINATOR)
    for column in range(len(mask)):
        change = load(delta, (tile, column))
        orthogonal = mask[column] * (change - (load(origin, (tile, column)) + change) * coefficient)
        orthogonal_square += orthogonal * orthogonal
        store(direction, (tile, column), orthogonal)
    norms = sqrt(x_square) * sqrt(z_square)
    cosine = (z_square - delta_dot_z) / norms
    distance = where(cosine > 0, orthogonal_square / x_square / (1 + cosine), 1 - cosine)
    return where(norms > MIN_DENOMINATOR, distance, 1), where(norms > MIN_DENOMINATOR, 1 / norms, 0)
