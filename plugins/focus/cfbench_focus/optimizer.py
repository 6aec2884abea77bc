"""One iteration for a tile of runs: the gradient step, the constraints, the projection and the incumbent.

A numeric column takes an Adam step (Kingma and Ba 2015) and is clipped to its bounds. A categorical feature is relaxed
to a point of the probability simplex, which Adam's per-column step sizes would leave. It takes a Frank-Wolfe step
instead (Frank and Wolfe 1956): by the learning rate, towards the allowed vertex with the smallest first moment.

SIMD vectors have no integer type and no equality operator here, so an index is a float and `|a - b| < 1` tests a == b.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, inner_kernel
from cfbench_focus.columns import Columns
from cfbench_focus.simd import (
    Vector,
    absolute,
    inlined_kernel,
    load,
    maximum,
    minimum,
    rint,
    splat,
    sqrt,
    store,
    where,
)
from cfbench_focus.state import Bounds, RunState

ADAM_BETA_1, ADAM_BETA_2, ADAM_EPSILON = 0.9, 0.999, 1e-8
# Smaller magnitudes are flushed to zero: they vanish beside ADAM_EPSILON, and their squares are subnormal (slow).
FLUSH_THRESHOLD = 1e-17


class Step(NamedTuple):
    """The step size of one iteration. `learning_rate` has shape (tile, lane)."""

    learning_rate: Floats
    bias_correction: float
    uses_adam: bool


@inlined_kernel
def compute_bias_correction(iteration: int) -> float:
    return float(np.sqrt(1 - ADAM_BETA_2 ** (iteration + 1.0)) / (1 - ADAM_BETA_1 ** (iteration + 1.0)))


@inner_kernel
def update_moments(distance_weight: Floats, state: RunState, tile: int, uses_adam: bool) -> None:
    """Update the moving averages of the loss gradient. Without Adam, the first moment is the gradient itself."""
    is_unflipped, weight = load(state.flipped, tile) < 1, load(distance_weight, tile)
    decay = ADAM_BETA_1 if uses_adam else 0.0
    for column in range(state.delta.shape[1]):
        index = (tile, column)
        model_gradient = where(is_unflipped, load(state.model_gradient, index), 0)
        gradient = model_gradient + weight * load(state.distance_gradient, index)
        moment = decay * load(state.first_moment, index) + (1 - decay) * gradient
        magnitude = maximum(absolute(gradient), FLUSH_THRESHOLD)
        store(state.first_moment, index, where(absolute(moment) > FLUSH_THRESHOLD, moment, 0))
        moment = ADAM_BETA_2 * load(state.second_moment, index) + (1 - ADAM_BETA_2) * magnitude * magnitude
        store(state.second_moment, index, moment)


@inner_kernel
def apply_step(columns: Columns, bounds: Bounds, state: RunState, tile: int, step: Step) -> None:
    rate = load(step.learning_rate, tile)
    for feature in range(len(columns.scale)):
        start, stop = columns.offsets[feature], columns.offsets[feature + 1]
        if columns.is_categorical[feature]:
            _apply_frank_wolfe_step(bounds, state, tile, start, stop, minimum(rate, 1))
            continue
        index = (tile, start)
        update = rate * load(state.first_moment, index)
        if step.uses_adam:
            update = step.bias_correction * update / (sqrt(load(state.second_moment, index)) + ADAM_EPSILON)
        low, high = load(bounds.iterate_low, index), load(bounds.iterate_high, index)
        store(state.delta, index, minimum(maximum(load(state.delta, index) - update, low), high))


@inlined_kernel
def _apply_frank_wolfe_step(bounds: Bounds, state: RunState, tile: int, start: int, stop: int, rate: Vector) -> None:
    lowest, argmin = splat(np.inf), splat(-1)
    for column in range(start, stop):
        index = (tile, column)
        # Break ties in favour of the row's own category.
        moment = load(state.first_moment, index) - FLUSH_THRESHOLD * load(bounds.origin, index)
        is_lower = (moment < lowest) & (load(bounds.high, index) > 0)
        lowest, argmin = where(is_lower, moment, lowest), where(is_lower, column, argmin)
    for column in range(start, stop):
        index = (tile, column)
        vertex_delta = where(absolute(argmin - column) < 1, 1, 0) - load(bounds.origin, index)
        delta = load(state.delta, index) + rate * (vertex_delta - load(state.delta, index))
        store(state.delta, index, where(absolute(delta) > FLUSH_THRESHOLD, delta, 0))


@inner_kernel
def limit_changes(columns: Columns, bounds: Bounds, state: RunState, tile: int, max_changes: int) -> None:
    """Hard thresholding: reset all but the `max_changes` features with the largest |delta| * RMS gradient."""
    # `project_iterate` overwrites this array next, so it serves as scratch space. -1 marks a selected feature.
    saliencies = state.candidate
    for feature in range(len(columns.scale)):
        saliency = splat(0)
        for column in range(columns.offsets[feature], columns.offsets[feature + 1]):
            saliency += absolute(load(state.delta, (tile, column))) * sqrt(load(state.second_moment, (tile, column)))
        index = (tile, columns.offsets[feature])
        must_change = (load(bounds.iterate_low, index) > 0) | (load(bounds.iterate_high, index) < 0)
        store(saliencies, (tile, feature), where(must_change, np.inf, saliency))
    for _ in range(max_changes):
        highest = argmax = splat(-1)
        for feature in range(len(columns.scale)):
            saliency = load(saliencies, (tile, feature))
            highest, argmax = maximum(saliency, highest), where(saliency > highest, feature, argmax)
        for feature in range(len(columns.scale)):
            index = (tile, feature)
            store(saliencies, index, where(absolute(argmax - feature) < 1, -1, load(saliencies, index)))
    for column in range(len(columns.feature)):
        is_selected = load(saliencies, (tile, columns.feature[column])) < 0
        store(state.delta, (tile, column), where(is_selected, load(state.delta, (tile, column)), 0))


@inner_kernel
def project_iterate(columns: Columns, bounds: Bounds, state: RunState, tile: int) -> None:
    """Set the candidate to the allowed value nearest to z in each feature. The row's own value counts as allowed."""
    for feature in range(len(columns.scale)):
        start, stop = columns.offsets[feature], columns.offsets[feature + 1]
        if columns.is_categorical[feature]:
            store(state.candidate, (tile, feature), _project_category(bounds, state, tile, start, stop))
            continue
        index = (tile, start)
        delta = projection = load(state.delta, index)
        if columns.step[feature] > 0:
            fraction, scale = load(bounds.fractional_part, index), columns.scale[feature] / columns.step[feature]
            projection = (rint(fraction + delta * scale) - fraction) * (1 / scale)
        projection = minimum(maximum(projection, load(bounds.low, index)), load(bounds.high, index))
        projection = where(absolute(delta) > absolute(delta - projection), projection, 0)
        store(state.candidate_delta, index, projection)
        store(state.candidate, (tile, feature), projection)


@inlined_kernel
def _project_category(bounds: Bounds, state: RunState, tile: int, start: int, stop: int) -> Vector:
    """Select the category with the largest weight, and return its code; negative for a missing value."""
    highest, argmax = splat(0), splat(-1)
    for column in range(start, stop):
        weight = load(bounds.origin, (tile, column)) + load(state.delta, (tile, column))
        highest, argmax = maximum(weight, highest), where(weight > highest, column, argmax)
    for column in range(start, stop):
        index = (tile, column)
        store(state.candidate_delta, index, where(absolute(argmax - column) < 1, 1, 0) - load(bounds.origin, index))
    return argmax - start


@inner_kernel
def update_incumbent(state: RunState, tile: int) -> None:
    distance, incumbent_distance = load(state.candidate_distance, tile), load(state.incumbent_distance, tile)
    improves = (load(state.flipped, tile) > 0) & (distance < incumbent_distance)
    store(state.incumbent_distance, tile, where(improves, distance, incumbent_distance))
    for feature in range(state.candidate.shape[1]):
        index = (tile, feature)
        store(state.incumbent, index, where(improves, load(state.candidate, index), load(state.incumbent, index)))
