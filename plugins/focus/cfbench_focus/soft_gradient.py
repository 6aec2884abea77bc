"""The Numba engine: reverse-mode differentiation of the prediction loss, for the runs that have not flipped.

The loss L is the soft probability of the non-target classes. With the class scores s of `soft_forest`,

    dL/ds_k = temperature * softmax_k * ([k is not a target] - L),    or [k is not a target] for a single tree.

A term's activation is its parent's times a branch probability, so one backward pass over the terms gives dL/dbranch.
A numeric gate's right branch has p = sigmoid(sigma * (z - centre)), with dp/dz = sigma * p * (1 - p); p is fixed at 0
or 1 if the run's bounds exclude the threshold. For a categorical gate, p sums the weights of the categories sent right.
Equation numbers are those of Morita (2023).

A pass over a tile costs the same however few of its lanes are occupied. So a few remaining runs are differentiated one
by one instead: the gates fill the lanes, and the terms are scalars. Both ways perform the same operations in the same
order, and give the same bits.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, Ints, inner_kernel
from cfbench_focus.columns import Columns
from cfbench_focus.simd import (
    LANE_COUNT,
    Vector,
    allocate_vectors,
    exp,
    expanded_kernel,
    generic_kernel,
    inlined_kernel,
    is_nan,
    load,
    maximum,
    minimum,
    pack_tiles,
    splat,
    store,
    where,
)
from cfbench_focus.soft_forest import Gates, SoftForest
from cfbench_focus.state import Block, Bounds, Hyperparameters

# A saturated sigmoid becomes exactly 0 or 1, because products of tiny probabilities are subnormal numbers (slow).
MAX_EXPONENT = 30.0
MIN_PROBABILITY = 1e-13
SIGMA, TEMPERATURE = 0, 1
# A pass for one run takes a quarter to two fifths of the time of a pass over a tile.
MAX_SINGLE_RUNS = 3


class Inputs(NamedTuple):
    """Up to `LANE_COUNT` unflipped runs, gathered into one tile."""

    run_indices: Ints
    hyperparameters: Floats
    """Indexed by `SIGMA` and `TEMPERATURE`."""
    first_interval: Floats
    last_interval: Floats
    non_target: Floats
    score_offset: Floats
    position: Floats


class Buffers(NamedTuple):
    """The arrays of the forward and the backward pass: with a lane axis for a tile, or without for a single run."""

    branch: Floats
    branch_gradient: Floats
    activation: Floats
    activation_gradient: Floats


class GateTiles(NamedTuple):
    """The gates on the lanes, in arrays of shape (tile, lane)."""

    centre: Floats
    last_left_interval: Floats
    right: Floats
    """Scratch space for the probability of the right branch."""


class Workspace(NamedTuple):
    """The arrays of one thread."""

    inputs: Inputs
    score: Floats
    score_gradient: Floats
    position_gradient: Floats
    tile_buffers: Buffers
    single_buffers: Buffers
    gate_tiles: GateTiles


def allocate_workspace(forest: SoftForest, columns: Columns) -> Workspace:
    gates, term_count = forest.gates, len(forest.parent)
    feature_count, column_count, class_count = len(columns.scale), len(columns.feature), len(forest.class_offsets) - 1
    input_sizes = (2, feature_count, feature_count, class_count, class_count, column_count)
    buffer_sizes = (2 * len(gates.centre), 2 * len(gates.centre), term_count, term_count)
    centre = pack_tiles(gates.centre)
    return Workspace(
        inputs=Inputs(np.zeros(LANE_COUNT, dtype=np.uint32), *map(allocate_vectors, input_sizes)),
        score=allocate_vectors(class_count),
        score_gradient=allocate_vectors(class_count),
        position_gradient=allocate_vectors(column_count),
        tile_buffers=Buffers(*map(allocate_vectors, buffer_sizes)),
        single_buffers=Buffers(*(np.zeros(size, dtype=np.float32) for size in buffer_sizes)),
        gate_tiles=GateTiles(centre, pack_tiles(gates.last_left_interval), allocate_vectors(len(centre))),
    )


@expanded_kernel
def compute_model_gradients(forest: SoftForest, columns: Columns, block: Block, work: Workspace) -> None:
    """Set `block.state.model_gradient` for the runs that have not flipped."""
    count = 0
    for run in range(block.run_count):
        # Branch-free compaction: the next run overwrites this entry if this run has flipped.
        work.inputs.run_indices[count] = run
        count += block.state.flipped[run // LANE_COUNT, run % LANE_COUNT] == 0
        if count == LANE_COUNT or (count > 0 and run == block.run_count - 1):
            _gather_inputs(block.bounds, block.hyperparameters, block.state.delta, work.inputs, count)
            if count > MAX_SINGLE_RUNS:
                _differentiate_tile(forest, columns, work)
            else:
                for slot in range(count):
                    _differentiate_run(forest, columns, work, slot)
            _store_gradients(work.inputs.run_indices, count, work.position_gradient, block.state.model_gradient)
            count = 0


@expanded_kernel
def _differentiate_tile(forest: SoftForest, columns: Columns, work: Workspace) -> None:
    inputs, buffers = work.inputs, work.tile_buffers
    _evaluate_tile_gates(forest.gates, columns, inputs, buffers.branch)
    _compute_scores(forest, buffers, inputs.score_offset, work.score)
    _propagate_loss(forest.uses_softmax, inputs, work.score, work.score_gradient)
    _propagate_terms(forest, buffers, work.score_gradient)
    _propagate_gates(forest.gates, columns, buffers, load(inputs.hyperparameters, SIGMA), work.position_gradient)


@expanded_kernel
def _differentiate_run(forest: SoftForest, columns: Columns, work: Workspace, slot: int) -> None:
    inputs, buffers = work.inputs, work.single_buffers
    _evaluate_run_gates(forest.gates, columns, inputs, slot, work.gate_tiles, buffers.branch)
    _compute_scores(forest, buffers, inputs.score_offset[:, slot], work.score[:, slot])
    _propagate_loss(forest.uses_softmax, inputs, work.score, work.score_gradient)
    _propagate_terms(forest, buffers, work.score_gradient[:, slot])
    sigma = inputs.hyperparameters[SIGMA, slot]
    _propagate_gates(forest.gates, columns, buffers, sigma, work.position_gradient[:, slot])


@inner_kernel
def _gather_inputs(bounds: Bounds, hyperparameters: Hyperparameters, delta: Floats, inputs: Inputs, count: int) -> None:
    for slot in range(count):
        run = inputs.run_indices[slot]
        tile, lane = np.uint32(run // LANE_COUNT), np.uint32(run % LANE_COUNT)
        inputs.hyperparameters[SIGMA, slot] = hyperparameters.sigma[tile, lane]
        inputs.hyperparameters[TEMPERATURE, slot] = hyperparameters.temperature[tile, lane]
        for index in range(len(inputs.non_target)):
            inputs.non_target[index, slot] = bounds.non_target[tile, index, lane]
            inputs.score_offset[index, slot] = bounds.score_offset[tile, index, lane]
        for feature in range(len(inputs.first_interval)):
            inputs.first_interval[feature, slot] = bounds.first_interval[tile, feature, lane]
            inputs.last_interval[feature, slot] = bounds.last_interval[tile, feature, lane]
        for column in range(len(inputs.position)):
            inputs.position[column, slot] = bounds.origin[tile, column, lane] + delta[tile, column, lane]


@inner_kernel
def _store_gradients(run_indices: Ints, count: int, position_gradient: Floats, model_gradient: Floats) -> None:
    for slot in range(count):
        tile, lane = np.uint32(run_indices[slot] // LANE_COUNT), np.uint32(run_indices[slot] % LANE_COUNT)
        for column in range(len(position_gradient)):
            model_gradient[tile, column, lane] = position_gradient[column, slot]


@inlined_kernel
def _compute_right_probability(sigma: Vector, offset: Vector, interval: Vector, first: Vector, last: Vector) -> Vector:
    """Compute p for a numeric gate whose centre lies `offset` above z, and whose left side ends with `interval`."""
    exponent = minimum(maximum(sigma * offset, -MAX_EXPONENT), MAX_EXPONENT)
    right = maximum(1 / (1 + exp(exponent)) - MIN_PROBABILITY, 0)
    return where(first > interval, 1, where(last <= interval, 0, right))


@inner_kernel
def _evaluate_tile_gates(gates: Gates, columns: Columns, inputs: Inputs, branch: Floats) -> None:
    """Compute the branch probabilities (Eq. 1) of all runs."""
    sigma = load(inputs.hyperparameters, SIGMA)
    for feature in range(len(columns.scale)):
        first, last = load(inputs.first_interval, feature), load(inputs.last_interval, feature)
        position = load(inputs.position, columns.offsets[feature])
        for gate in range(gates.offsets[feature], gates.offsets[feature + 1]):
            if columns.is_categorical[feature]:
                right = splat(0)
                for entry in range(gates.category_offsets[gate], gates.category_offsets[gate + 1]):
                    right += load(inputs.position, gates.right_categories[entry])
            else:
                interval = splat(gates.last_left_interval[gate])
                right = _compute_right_probability(sigma, gates.centre[gate] - position, interval, first, last)
            right = where(is_nan(first), gates.missing_right[gate], right)
            store(branch, 2 * gate, 1 - right)
            store(branch, 2 * gate + 1, right)


@inner_kernel
def _evaluate_run_gates(
    gates: Gates, columns: Columns, inputs: Inputs, slot: int, tiles: GateTiles, branch: Floats
) -> None:
    """Compute the branch probabilities (Eq. 1) of one run."""
    sigma = splat(inputs.hyperparameters[SIGMA, slot])
    for feature in range(len(columns.scale)):
        first, last = inputs.first_interval[feature, slot], inputs.last_interval[feature, slot]
        position = inputs.position[columns.offsets[feature], slot]
        start, stop = gates.offsets[feature], gates.offsets[feature + 1]
        # The first and the last tile may include other features' gates, whose results are not used.
        for tile in range(start // LANE_COUNT, (stop + LANE_COUNT - 1) // LANE_COUNT):
            offset, interval = load(tiles.centre, tile) - position, load(tiles.last_left_interval, tile)
            store(tiles.right, tile, _compute_right_probability(sigma, offset, interval, splat(first), splat(last)))
        for gate in range(start, stop):
            right = tiles.right[np.uint32(gate // LANE_COUNT), np.uint32(gate % LANE_COUNT)]
            if np.isnan(first):
                right = gates.missing_right[gate]
            elif columns.is_categorical[feature]:
                right = np.float32(0)
                for entry in range(gates.category_offsets[gate], gates.category_offsets[gate + 1]):
                    right += inputs.position[gates.right_categories[entry], slot]
            store(branch, 2 * gate, np.float32(1) - right)
            store(branch, 2 * gate + 1, right)


@generic_kernel
def _compute_scores(forest: SoftForest, buffers: Buffers, score_offset: Floats, scores: Floats) -> None:
    """Compute the activations (Eq. 2) and the class scores (Eq. 3)."""
    activation = buffers.activation
    store(activation, 0, 1.0)
    for term in range(1, len(forest.parent)):
        parent, branch = forest.parent[np.uint32(term)], forest.branch[np.uint32(term)]
        store(activation, term, load(activation, parent) * load(buffers.branch, branch))
    for index in range(len(scores)):
        score = load(score_offset, index)
        for entry in range(forest.class_offsets[index], forest.class_offsets[index + 1]):
            score += forest.weight[entry] * load(activation, forest.weighted_term[entry])
        store(scores, index, score)


@inner_kernel
def _propagate_loss(uses_softmax: bool, inputs: Inputs, scores: Floats, score_gradient: Floats) -> None:
    """Set `score_gradient`, through the softmax of Eq. 4."""
    temperature = load(inputs.hyperparameters, TEMPERATURE)
    highest = splat(-np.inf)
    target_sum = non_target_sum = splat(0)
    for index in range(len(scores)):
        highest = maximum(highest, load(scores, index))
    for index in range(len(scores)):
        odds = exp(maximum(temperature * (load(scores, index) - highest), -2 * MAX_EXPONENT))
        store(score_gradient, index, odds)
        non_target_sum += odds * load(inputs.non_target, index)
        target_sum += odds * (1 - load(inputs.non_target, index))
    factor = temperature / ((target_sum + non_target_sum) * (target_sum + non_target_sum))
    for index in range(len(scores)):
        non_target = load(inputs.non_target, index)
        gradient = factor * load(score_gradient, index) * where(non_target > 0, target_sum, 0 - non_target_sum)
        store(score_gradient, index, gradient if uses_softmax else non_target)


@generic_kernel
def _propagate_terms(forest: SoftForest, buffers: Buffers, score_gradients: Floats) -> None:
    """Accumulate `branch_gradient`. `activation_gradient` is zero on entry and on return."""
    gradients = buffers.activation_gradient
    for index in range(len(score_gradients)):
        score_gradient = load(score_gradients, index)
        for entry in range(forest.class_offsets[index], forest.class_offsets[index + 1]):
            weighted_term = forest.weighted_term[entry]
            store(gradients, weighted_term, load(gradients, weighted_term) + forest.weight[entry] * score_gradient)
    for term in range(len(forest.parent) - 1, 0, -1):
        parent, branch, gradient = forest.parent[np.uint32(term)], forest.branch[np.uint32(term)], load(gradients, term)
        store(gradients, term, 0.0)
        store(gradients, parent, load(gradients, parent) + gradient * load(buffers.branch, branch))
        total = load(buffers.branch_gradient, branch) + gradient * load(buffers.activation, parent)
        store(buffers.branch_gradient, branch, total)
    store(gradients, 0, 0.0)


@generic_kernel
def _propagate_gates(
    gates: Gates, columns: Columns, buffers: Buffers, sigma: Vector, position_gradient: Floats
) -> None:
    """Set `position_gradient`, and reset `branch_gradient` to zero."""
    for column in range(len(position_gradient)):
        store(position_gradient, column, 0.0)
    for feature in range(len(columns.scale)):
        gradient = load(position_gradient, columns.offsets[feature])
        for gate in range(gates.offsets[feature], gates.offsets[feature + 1]):
            left, right = 2 * gate, 2 * gate + 1
            gate_gradient = load(buffers.branch_gradient, right) - load(buffers.branch_gradient, left)
            store(buffers.branch_gradient, left, 0.0)
            store(buffers.branch_gradient, right, 0.0)
            if not columns.is_categorical[feature]:
                gradient += gate_gradient * load(buffers.branch, left) * load(buffers.branch, right)
                continue
            for entry in range(gates.category_offsets[gate], gates.category_offsets[gate + 1]):
                category = gates.right_categories[entry]
                store(position_gradient, category, load(position_gradient, category) + gate_gradient)
        if not columns.is_categorical[feature]:
            store(position_gradient, columns.offsets[feature], gradient * sigma)
