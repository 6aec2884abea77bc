"""Execute runs on subsets of a problem's rows, and keep each row's incumbent across them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from cfbench import Bools, Floats, Ints, Problem, compute_differences
from cfbench_focus.columns import find_forbidden_categories, to_columns
from cfbench_focus.descent import Descent, LoopOptions, compile_problem, get_columns
from cfbench_focus.distance_kernels import CALLBACK
from cfbench_focus.simd import LANE_COUNT
from cfbench_focus.soft_forest import Leaves

# Runs per block. A compiled block fits the processor's cache; a larger one amortizes the cost of Python callbacks.
COMPILED_BLOCK_SIZE, CALLBACK_BLOCK_SIZE = 256, 1024

type Start = Literal["row", "incumbent", "reverted"] | int
"""The initial z: the row, its incumbent, the incumbent with its largest change reverted, or a random point's index."""


class RunSpec(NamedTuple):
    """A run with all its parameters resolved."""

    hyperparameters: Floats
    """Shape (row_count, 4), in the order of `Hyperparameters`."""
    leaves: Leaves
    options: LoopOptions
    start: Start


class Search:
    """The incumbent of each row: `points`, and `distance`, which is infinite where there is none."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.points = np.array(problem.rows)
        self.distance = np.full(len(problem.rows), np.inf)

    @property
    def found(self) -> Bools:
        return np.asarray(np.isfinite(self.distance))

    @property
    def changes(self) -> Floats:
        """The absolute scaled change of each feature in each incumbent; 1 for a changed category."""
        return compute_differences(self.problem.space, self.problem.rows, self.points)

    def execute_runs(self, specs: Sequence[RunSpec], row_mask: Bools) -> None:
        """Run each spec on the rows in `row_mask`. Specs with equal options and leaves share blocks."""
        groups = defaultdict(list)
        for spec in specs if row_mask.any() else ():
            groups[spec.options, spec.leaves].append(spec)
        rows = np.flatnonzero(row_mask)
        for group in groups.values():
            points, distance = self.evaluate_specs(group, rows)
            nearest = distance.argmin(axis=0), np.arange(len(rows))
            self.update_incumbents(rows, points[nearest], distance[nearest])

    def update_incumbents(self, rows: Ints, points: Floats, distance: Floats) -> bool:
        """Keep each of `points` that is nearer than its row's incumbent. Return whether any is."""
        improves = distance < self.distance[rows]
        self.points[rows[improves]] = points[improves]
        self.distance[rows[improves]] = distance[improves]
        return bool(improves.any())

    def evaluate_specs(self, specs: Sequence[RunSpec], rows: Ints) -> tuple[Floats, Floats]:
        """Run specs with equal options and leaves. Return points and distances with the leading axes (spec, row)."""
        options, leaves = specs[0].options, specs[0].leaves
        hyperparameters = np.concatenate([spec.hyperparameters[rows] for spec in specs])
        starts = np.concatenate([self._get_starts(spec.start, rows) for spec in specs])
        runs = self.problem.select(np.tile(rows, len(specs)))

        def run_block(indices: slice) -> tuple[Floats, Floats]:
            block = runs.select(indices)
            points, found = Descent(block, leaves, hyperparameters[indices], starts[indices]).run_loop(options)
            # The kernels test a rule in float32, and a probability or an interval on the trees' scores.
            if block.space.rules:
                found &= block.count_violations(points) == 0
            if block.is_regression or block.target.min_probability is not None:
                found[found] = block.flips(points[found], np.flatnonzero(found))
            distance = np.full(len(points), np.inf)
            if found.any():
                distance[found] = block.distance(block.rows[found], points[found])
            return points, distance

        # This also fills the problem's caches before the threads start.
        is_compiled = compile_problem(runs, leaves).distance.kind != CALLBACK and options.uses_numba
        max_size = COMPILED_BLOCK_SIZE if is_compiled else CALLBACK_BLOCK_SIZE
        block_count = runs.threads * math.ceil(len(starts) / (max_size * runs.threads))
        block_size = math.ceil(len(starts) / block_count)
        if block_size > LANE_COUNT:
            block_size = LANE_COUNT * math.ceil(block_size / LANE_COUNT)
        points, distance = map(np.concatenate, zip(*runs.in_threads(run_block, block_size), strict=True))
        return points.reshape(len(specs), len(rows), -1), distance.reshape(len(specs), len(rows))

    def _get_starts(self, start: Start, rows: Ints) -> Floats:
        if isinstance(start, int):
            return _draw_starts(self.problem.select(rows), start)
        if start == "reverted":
            is_largest = self.changes[rows].argmax(axis=1)[:, None] == np.arange(len(self.problem.space))
            return np.where(is_largest, self.problem.rows[rows], self.points[rows])
        return (self.points if start == "incumbent" else self.problem.rows)[rows]


def _draw_starts(problem: Problem, index: int) -> Floats:
    """Resample a random subset of the features. All rows share the random numbers, so batching has no effect."""
    space, rows, rng = problem.space, problem.rows, np.random.default_rng([problem.seed, index])
    low, high = problem.compute_limits()
    drawn = low + rng.random(len(space)) * (high - low + space.is_whole)
    is_drawn = rng.permutation(len(space)) < rng.integers(1, len(space), endpoint=True)
    starts = np.where(is_drawn, np.minimum(np.where(space.is_whole, np.floor(drawn), drawn), high), rows)
    columns = get_columns(problem)
    is_forbidden = find_forbidden_categories(columns, space, rows) & (to_columns(columns, space, starts) > 0)
    return np.where(np.logical_or.reduceat(is_forbidden, columns.offsets[:-1], axis=1), rows, starts)
