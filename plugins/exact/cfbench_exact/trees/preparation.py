"""Converts a model and its feature space to the search's arrays, once for all rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cfbench import FeatureSpace, Floats, Grid, Problem
from cfbench_exact.trees import targets
from cfbench_exact.trees.couplings import Couplings, build_couplings
from cfbench_exact.trees.domain import Domain, build_domain
from cfbench_exact.trees.jit import Records
from cfbench_exact.trees.leaves import build_leaves
from cfbench_exact.trees.links import Links, build_links
from cfbench_exact.trees.mahalanobis import Metric
from cfbench_exact.trees.state import SEARCH_STATE
from cfbench_exact.trees.tolerances import compute_margin_slack
from cfbench_exact.trees.workspace import Ensemble


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """What the search derives once from a model and its feature space."""

    ensemble: Ensemble
    domain: Domain
    couplings: Couplings
    margin_slack: float
    states: Records
    """One `SEARCH_STATE` record, with the fields that depend on nothing else."""

    @cached_property
    def links(self) -> Links:
        """The links, which only hard rows need."""
        return build_links(self.ensemble.leaves, self.domain)


@dataclass(frozen=True, eq=False)
class PreparedSearch:
    """A model with the weights, metric and state of one distance."""

    model: PreparedModel
    domain: Domain
    metric: Metric
    states: Records


def get_prepared_model(problem: Problem, keeps_all_thresholds: bool) -> PreparedModel:
    """Return the result of `prepare_model` from the problem's cache."""
    key = ("exact", problem.target.min_probability is None, keeps_all_thresholds)
    return problem.per_model(key, lambda: prepare_model(problem, keeps_all_thresholds))


def prepare_model(problem: Problem, keeps_all_thresholds: bool) -> PreparedModel:
    """Convert the problem's node table to the search's arrays. Of the target, only its kind has an effect."""
    table, rule, space = problem.table, problem.table.rule, problem.space
    grid = _remove_derived_gaps(problem.grid, space)
    if not keeps_all_thresholds:
        grid = _remove_empty_intervals(grid, space)
    leaves, scores, sets = build_leaves(table, grid, targets.build_class_map(problem))
    states = np.zeros(1, SEARCH_STATE)
    states["max_changes"] = len(space) if space.max_changes is None else space.max_changes
    has_class_target = not problem.is_regression and problem.target.min_probability is None
    states["compares_raw_sums"] = has_class_target and not (
        rule.single_precision or rule.threshold or rule.leaves == "votes" or (table.base % 1).any()
    )
    states["higher_class_wins_ties"] = len(table.classes) == 2 and rule.tie_class == 1
    states["budget_fraction"] = 1.0
    states["softmax_scale"] = targets.get_softmax_scale(problem)
    return PreparedModel(
        ensemble=Ensemble(table.nodes, grid, leaves, scores),
        domain=build_domain(space, grid, sets, None if table.schema is None else table.schema.missing_value),
        couplings=build_couplings(space),
        margin_slack=compute_margin_slack(table, scores),
        states=states,
    )


def compute_float32_boundary(values: Floats) -> Floats:
    """Return the float64 values up to which rounding to float32 gives at most `values`."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        below = np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        above = np.nextafter(below, np.float32(np.inf))
    return np.asarray((below.astype(np.float64) + above) / 2)


def _remove_empty_intervals(grid: Grid, space: FeatureSpace) -> Grid:
    """Merge the thresholds between the same two values of an integer feature. Extra trees have thousands of them."""
    is_integer = space.is_whole & ~space.is_derived & ~space.is_categorical
    is_kept = (grid.low <= grid.high) | ~np.repeat(is_integer, np.diff(grid.offsets))
    is_kept[grid.offsets[:-1]] = is_kept[grid.offsets[1:] - 1] = True
    if is_kept.all():
        return grid
    kept_counts = np.concatenate([[0], np.cumsum(is_kept)])
    # Nodes without a numeric split keep -1.
    last_left_cell = (kept_counts[grid.last_left_cell + 1] - 1).astype(grid.last_left_cell.dtype)
    edges = (edge[is_kept] for edge in (grid.above, grid.up_to, grid.low, grid.high))
    return _build_read_only_grid(kept_counts[grid.offsets], *edges, last_left_cell)


def _build_read_only_grid(*arrays: Any) -> Grid:
    """Build a grid like the harness's: a writable array is another type to a kernel."""
    for array in arrays:
        array.flags.writeable = False
    return Grid(*arrays)


def _remove_derived_gaps(grid: Grid, space: FeatureSpace) -> Grid:
    """Let derived features take every float64 value. A formula does not avoid the gap between two landing values."""
    if not space.derived:
        return grid
    feature_of_interval = np.repeat(np.arange(len(space)), np.diff(grid.offsets))
    is_derived = space.is_derived[feature_of_interval]
    is_rounded = is_derived & space.is_single[feature_of_interval]
    above, up_to = (np.where(is_rounded, compute_float32_boundary(edge), edge) for edge in (grid.above, grid.up_to))
    low, high = np.where(is_derived, np.nextafter(above, np.inf), grid.low), np.where(is_derived, up_to, grid.high)
    return _build_read_only_grid(grid.offsets, above, up_to, low, high, grid.last_left_cell)
