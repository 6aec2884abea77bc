"""Linear rules, as half-spaces `normal . (z - x) <= slack` in scaled columns, each with a unit normal.

After each step, z is projected onto the violated half-spaces in turn, moving only the columns that their bounds leave
free. Rounding and `max_changes` can undo that, so a candidate becomes the incumbent only if it satisfies every rule.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, Problem, inner_kernel
from cfbench_focus.columns import Columns
from cfbench_focus.simd import (
    Vector,
    absolute,
    expanded_kernel,
    load,
    maximum,
    minimum,
    pack_tiles,
    splat,
    store,
    where,
)
from cfbench_focus.state import Bounds, RunState

# Projecting onto one half-space can violate another, or stop at a bound.
PROJECTION_PASS_COUNT = 3
# A projection ends this far inside its half-space, in scaled units, so that it also holds in float64.
PROJECTION_MARGIN = 1e-5
# The float32 error that a candidate may have, relative to the rule's terms. It admits equality on discrete features.
CANDIDATE_TOLERANCE = 1e-6
MIN_SQUARED_NORM = 1e-12


class HalfSpaces(NamedTuple):
    """The rules of a block of runs."""

    normals: Floats
    """Shape (rule_count, column_count)."""
    slacks: Floats
    """Shape (tile, rule, lane); infinite where a rule does not apply."""


def build_half_spaces(problem: Problem, columns: Columns) -> HalfSpaces:
    """Convert the rules of `problem.rows`."""
    rules, bounds = problem.space.rules, problem.rule_bounds
    slacks = bounds - (np.nan_to_num(problem.rows)[:, None] * rules.coefficients).sum(axis=2)
    slacks = np.where(rules.compute_excess(problem.rows, bounds) > 0, slacks, np.maximum(slacks, 0.0))
    normals = (rules.coefficients * columns.scale)[:, columns.feature]
    norms = np.linalg.norm(normals, axis=1)
    return HalfSpaces(np.array(normals / norms[:, None], dtype=np.float32, order="C"), pack_tiles(slacks / norms))


@expanded_kernel
def project_onto_rules(half_spaces: HalfSpaces, bounds: Bounds, state: RunState, tile: int) -> None:
    for _ in range(PROJECTION_PASS_COUNT):
        for rule in range(len(half_spaces.normals)):
            _project_onto_half_space(half_spaces, rule, bounds, state.delta, tile)


@inner_kernel
def _project_onto_half_space(half_spaces: HalfSpaces, rule: int, bounds: Bounds, delta: Floats, tile: int) -> None:
    normal = half_spaces.normals[rule]
    excess, _ = _compute_excess(half_spaces, rule, delta, tile)
    squared_norm = splat(MIN_SQUARED_NORM)
    for column in range(len(normal)):
        limit = bounds.iterate_low if normal[column] > 0 else bounds.iterate_high
        is_free = absolute(load(delta, (tile, column)) - load(limit, (tile, column))) > 0
        squared_norm += where(is_free, normal[column] * normal[column], 0)
    step = where(excess > 0, (excess + PROJECTION_MARGIN) / squared_norm, 0)
    for column in range(len(normal)):
        if normal[column] != 0:
            index = (tile, column)
            moved = maximum(load(delta, index) - step * normal[column], load(bounds.iterate_low, index))
            store(delta, index, minimum(moved, load(bounds.iterate_high, index)))


@inner_kernel
def reject_violating_candidates(half_spaces: HalfSpaces, state: RunState, tile: int) -> None:
    """Set `candidate_distance` to infinity where the candidate violates a rule."""
    for rule in range(len(half_spaces.normals)):
        excess, magnitude = _compute_excess(half_spaces, rule, state.candidate_delta, tile)
        is_violated = excess > CANDIDATE_TOLERANCE * magnitude
        store(state.candidate_distance, tile, where(is_violated, np.inf, load(state.candidate_distance, tile)))


@inner_kernel
def _compute_excess(half_spaces: HalfSpaces, rule: int, delta: Floats, tile: int) -> tuple[Vector, Vector]:
    """Return normal . delta - slack, and the sum of the absolute terms of that product."""
    total = magnitude = splat(0)
    for column in range(delta.shape[1]):
        term = half_spaces.normals[rule, column] * load(delta, (tile, column))
        total += term
        magnitude += absolute(term)
    return total - load(half_spaces.slacks, (tile, rule)), magnitude
