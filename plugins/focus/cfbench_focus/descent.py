"""The optimisation loop of FOCUS (Lucic et al. 2022), shared by both engines. `state` defines the terms.

Each iteration takes one optimiser step on

    [the model has not flipped] * soft probability of the non-target classes at z + distance_weight * d(x, z),

projects z onto the allowed values, evaluates the hard trees at that candidate, and updates the incumbent.
The loop is compiled. With an engine or a distance written in Python, it returns after each iteration for the callbacks.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from cfbench import Bools, Floats, Problem, inner_kernel, kernel
from cfbench_focus import hard_forest, optimizer, rules
from cfbench_focus.columns import Columns, build_columns, to_columns
from cfbench_focus.distance_callback import make_distance_callback
from cfbench_focus.distance_kernels import CALLBACK, DistanceSpec, build_distance_spec, compute_distances
from cfbench_focus.hard_forest import HardForest, Traversal
from cfbench_focus.simd import LANE_COUNT, pack_tiles, unpack_tiles
from cfbench_focus.soft_forest import Leaves, SoftForest, build_soft_forest
from cfbench_focus.soft_gradient import Workspace, allocate_workspace, compute_model_gradients
from cfbench_focus.state import Block, Hyperparameters, build_bounds, initialize_state
from cfbench_focus.targets import INSIDE, INTERVAL, NO_CONDITION, ScoreCondition, build_score_condition


class LoopOptions(NamedTuple):
    """The options that all runs of a block share."""

    iterations: int
    uses_adam: bool
    uses_numba: bool


class Extensions(NamedTuple):
    """What a problem may add to the published loop. Numba omits their code where the loop gets None instead."""

    half_spaces: rules.HalfSpaces
    max_changes: int
    condition: ScoreCondition


class CompiledProblem(NamedTuple):
    """The feature space, the distance and the model as read-only arrays for the kernels."""

    columns: Columns
    distance: DistanceSpec
    soft: SoftForest
    hard: HardForest


def needs_extensions(problem: Problem) -> bool:
    """Return whether the loop needs `Extensions`, and so which of its two specializations runs."""
    options = problem.options_in_use & {"rules", "regression", "min_probability"}
    return bool(options) or problem.space.max_changes is not None


def get_columns(problem: Problem) -> Columns:
    return problem.per_model("focus columns", lambda: build_columns(problem.space))


def get_soft_forest(problem: Problem, leaves: Leaves) -> SoftForest:
    return problem.per_model(("focus", leaves), lambda: build_soft_forest(problem, get_columns(problem), leaves))


def compile_problem(problem: Problem, leaves: Leaves) -> CompiledProblem:
    """Build the kernels' inputs, or take them from the problem's caches."""
    columns, distance = get_columns(problem), problem.distance
    spec = problem.per_training(("focus", distance), lambda: build_distance_spec(distance, columns))
    return CompiledProblem(columns, spec, get_soft_forest(problem, leaves), hard_forest.get_hard_forest(problem))


class Descent:
    """One run for each of `problem.rows`.

    `hyperparameters` has shape (row_count, 4), in the order of `Hyperparameters`. `starts` holds the initial points.
    """

    def __init__(self, problem: Problem, leaves: Leaves, hyperparameters: Floats, starts: Floats) -> None:
        self.problem = problem
        self.leaves = leaves
        self.compiled = compile_problem(problem, leaves)
        columns = self.compiled.columns
        limits, condition = problem.compute_limits(), build_score_condition(problem)
        origin, position = (to_columns(columns, problem.space, points) for points in (problem.rows, starts))
        self.traversal = hard_forest.allocate_traversal(problem, *limits)
        self.extensions = None
        if needs_extensions(problem):
            max_changes = len(problem.space) if problem.space.max_changes is None else problem.space.max_changes
            self.extensions = Extensions(rules.build_half_spaces(problem, columns), max_changes, condition)
        self.block = Block(
            run_count=len(starts),
            bounds=build_bounds(problem, columns, *limits, condition),
            hyperparameters=Hyperparameters(*map(pack_tiles, hyperparameters.T)),
            state=initialize_state(columns, position - origin),
        )

    def run_loop(self, options: LoopOptions) -> tuple[Floats, Bools]:
        """Run all iterations. Return each run's incumbent in the model's units, and whether it has one."""
        compiled, block = self.compiled, self.block
        workspace = allocate_workspace(compiled.soft, compiled.columns)
        callbacks = list(self._make_callbacks(options))
        stride = 1 if callbacks else options.iterations + 1
        for start in range(0, options.iterations + 1, stride):
            for callback in callbacks:
                callback()
            span = (start, start + stride)
            _run_iterations(compiled, block, self.extensions, self.traversal, workspace, options, span)

        incumbents = np.ascontiguousarray(unpack_tiles(block.state.incumbent, block.run_count))
        hard_forest.decode_points(compiled.hard.grid, compiled.columns, self.traversal, incumbents)
        return self.traversal.point, np.isfinite(unpack_tiles(block.state.incumbent_distance, block.run_count))

    def _make_callbacks(self, options: LoopOptions) -> Iterator[Callable[[], None]]:
        problem, compiled = self.problem, self.compiled
        if not options.uses_numba:
            from cfbench_focus.tensorflow_engine import compile_model_gradient, make_model_callback

            key = ("focus tensorflow", self.leaves)
            gradient = problem.per_model(key, lambda: compile_model_gradient(compiled.soft, compiled.columns))
            yield make_model_callback(gradient, self.block)
        if compiled.distance.kind == CALLBACK:
            yield make_distance_callback(problem, compiled.columns, self.block.state, not options.uses_numba)


@kernel(_nrt=False)
def _run_iterations(
    compiled: CompiledProblem,
    block: Block,
    extensions: Extensions | None,
    traversal: Traversal,
    workspace: Workspace,
    options: LoopOptions,
    span: tuple[int, int],
) -> None:
    """Run the passes in range(*span). Pass i scores the candidate of pass i - 1, so the last pass takes no step."""
    columns, bounds, state = compiled.columns, block.bounds, block.state
    if span[0] == 0:
        hard_forest.traverse_from_roots(compiled.hard, traversal)
    for iteration in range(span[0], span[1]):
        if options.uses_numba and iteration < options.iterations:
            compute_model_gradients(compiled.soft, columns, block, workspace)
        correction = optimizer.compute_bias_correction(iteration)
        step = optimizer.Step(block.hyperparameters.learning_rate, correction, options.uses_adam)
        for tile in range(len(state.delta)):
            if compiled.distance.kind != CALLBACK:
                compute_distances(compiled.distance, bounds.origin, state, tile)
            if extensions is not None:
                rules.reject_violating_candidates(extensions.half_spaces, state, tile)
            optimizer.update_incumbent(state, tile)
            if iteration == options.iterations:
                continue
            optimizer.update_moments(block.hyperparameters.distance_weight, state, tile, options.uses_adam)
            optimizer.apply_step(columns, bounds, state, tile, step)
            if extensions is not None:
                rules.project_onto_rules(extensions.half_spaces, bounds, state, tile)
                if extensions.max_changes < len(columns.scale):
                    optimizer.limit_changes(columns, bounds, state, tile, extensions.max_changes)
            optimizer.project_iterate(columns, bounds, state, tile)
            lanes = hard_forest.update_leaves(compiled.hard, columns, state.candidate, traversal, tile)
            _update_flipped(compiled.hard, traversal, extensions, bounds.non_target[tile], state.flipped, tile, lanes)


@inner_kernel
def _update_flipped(
    forest: HardForest,
    traversal: Traversal,
    extensions: Extensions | None,
    non_target: Floats,
    flipped: Floats,
    tile: int,
    lanes: int,
) -> None:
    """Test the target again for a set of lanes, as `hard_forest.update_leaves` returns it."""
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        run = tile * LANE_COUNT + lane
        is_regression = False
        if extensions is not None:
            is_regression = extensions.condition.kind == INTERVAL
        predicted = INSIDE if is_regression else hard_forest.predict_class(forest, traversal, run)
        is_flipped = non_target[predicted, lane] == 0
        if extensions is not None and is_flipped and extensions.condition.kind != NO_CONDITION:
            is_flipped = hard_forest.is_condition_met(forest, traversal, extensions.condition, run, predicted)
        flipped[tile, lane] = is_flipped
