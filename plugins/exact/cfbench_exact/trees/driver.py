"""Sets up the compiled search, and runs it in short time slices on the problem's threads."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cfbench import Bools, Floats, Geometry, Ints, Problem
from cfbench_exact.limits import SearchLimits
from cfbench_exact.trees.batches import Objective, build_batch, count_batch_rows
from cfbench_exact.trees.cost_table import list_knot_values
from cfbench_exact.trees.hard_rows import search_hard_rows
from cfbench_exact.trees.mahalanobis import EMPTY_METRIC, build_metric
from cfbench_exact.trees.preparation import PreparedModel, PreparedSearch, get_prepared_model, prepare_model
from cfbench_exact.trees.search import advance_search
from cfbench_exact.trees.state import DISTANCE_KINDS, ROW_RESULT, RowBatch
from cfbench_exact.trees.tolerances import compute_pruning_gap
from cfbench_exact.trees.variants import Variant, allocate_memory, find_loaded_variant, load_variant
from cfbench_exact.trees.workers import WorkerFactory

# The kernel returns to Python after about this many nodes, so that the clock can be read. A call has a fixed cost, so
# calls are longer without a time limit.
NODES_PER_CALL = 2000.0
NODES_PER_TIMED_CALL = 200.0
# A row is hard if its short search, of at most this many nodes and this fraction of the limits, does not solve it.
SHORT_SEARCH_NODES = 20_000.0
MAX_SHORT_SEARCH_FRACTION = 0.35
# Threads return to the caller this often, which is when Ctrl-C takes effect.
TIME_SLICE_SECONDS = 0.25
# The margin that excludes near-ties, in units of the margin slack. The search accepts a point one unit short of it,
# and calls anything within one unit of 0 a near-tie.
SAFE_MARGIN_FACTOR = 3


@dataclass(frozen=True, eq=False)
class RowOptions:
    """What restricts or shortens each row's search. The first axis of each array is the row."""

    excluded_sets: Bools
    """See `exclusions`."""
    known_bounds: Floats | None = None
    """Lower bounds that are proved already."""
    warm_starts: Floats | None = None
    """Initial incumbents."""
    cost_cap: Floats | None = None
    """If given, the search breaks ties: it minimizes the Manhattan distance over the points nearer than this."""

    def select(self, rows: slice | Ints) -> Self:
        """Return the options of some of the rows."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})


class SearchResult(NamedTuple):
    """The fields of these names in `RowBatch` and `ROW_RESULT`."""

    incumbents: Floats
    incumbent_distance: Floats
    lower_bound: Floats
    is_near_tie: Bools
    is_timed_out: Bools


class BatchSearch:
    """One thread's resumable search over consecutive rows. It writes its results to `batch`."""

    def __init__(self, search: PreparedSearch, variant: Variant, batch: RowBatch, limits: SearchLimits) -> None:
        self.ensemble = search.model.ensemble
        self.memory = allocate_memory(search, variant)
        self.batch = batch
        self.limits = limits
        self.states = search.states.copy()
        self.state = self.states[0]
        self.state["max_nodes"] = limits.max_nodes

    def run_time_slice(self) -> bool:
        """Search for about `TIME_SLICE_SECONDS`, and return whether all rows are finished."""
        deadline = time.perf_counter() + TIME_SLICE_SECONDS
        row_count = len(self.batch.features)
        while self.state["row"] < row_count and time.perf_counter() < deadline:
            if self.limits.max_seconds is None:
                self._call_kernel(stop_row=row_count)
            else:
                self._call_kernel_with_timeout(self.limits.max_seconds)
        return bool(self.state["row"] == row_count)

    def _call_kernel(self, stop_row: int) -> None:
        """Search the rows before `stop_row` for one call's quota of nodes."""
        node_quota = NODES_PER_CALL if self.limits.max_seconds is None else NODES_PER_TIMED_CALL
        advance_search(self.states, self.batch, self.ensemble, *self.memory, stop_row, node_quota)

    def _call_kernel_with_timeout(self, max_seconds: float) -> None:
        """Advance one row. Past `max_seconds`, the next call ends it."""
        row = int(self.state["row"])
        result = self.batch.results[row]
        self.state["max_nodes"] = self.limits.max_nodes if result["seconds"] < max_seconds else 0.0
        start_time = time.perf_counter()
        self._call_kernel(stop_row=row + 1)
        result["seconds"] += time.perf_counter() - start_time


def load_kernels(problem: Problem, geometry: Geometry) -> None:
    """Compile all kernels or load them from disk. Caches nothing of `problem` that would shorten a timed call."""
    objective = Objective.for_ties(problem) if geometry.breaks_ties else Objective.from_geometry(problem, geometry)
    knot_kernel: Any = list_knot_values
    if find_loaded_variant(Variant.COMPLETE) is None or (objective.has_knots and not knot_kernel.signatures):
        model = prepare_model(problem, keeps_all_thresholds=False)
        batch = build_batch(problem.select(slice(0)), model, objective, np.empty((0, 0, 0), np.bool_), None)
        load_variant(Variant.COMPLETE, PreparedSearch(model, model.domain, EMPTY_METRIC, model.states), batch)


def run_search(
    problem: Problem, geometry: Geometry, limits: SearchLimits, options: RowOptions, exclude_near_ties: bool = False
) -> SearchResult:
    """Search all rows of `problem`. Distances in the result are never squared, even if `geometry.squared`.

    With `exclude_near_ties`, an incumbent's margin must exceed the rounding error, so the lower bounds do not hold for
    near-ties.
    """
    breaks_ties = options.cost_cap is not None
    objective = Objective.for_ties(problem) if breaks_ties else Objective.from_geometry(problem, geometry)
    min_variant = _get_min_variant(problem, objective, options.excluded_sets)
    incumbents, results = np.empty_like(problem.rows), np.zeros(len(problem.rows), ROW_RESULT)
    exponent = 0.5 if geometry.squared else 1
    for model, rows in _iter_batches(problem, objective):
        part, part_options = problem, options
        if len(rows) < len(problem.rows):
            part, part_options = problem.select(rows), options.select(rows)
        batch = build_batch(part, model, objective, part_options.excluded_sets, part_options.cost_cap)
        if part_options.known_bounds is not None:
            batch.results["lower_bound"] = part_options.known_bounds**exponent
        if part_options.warm_starts is not None:
            batch.incumbents[:] = part_options.warm_starts
            batch.results["incumbent_distance"] = part.distance(part.rows, part_options.warm_starts) ** exponent
        search = _prepare_search(part, model, geometry, objective, exclude_near_ties)
        _search_batch(part, search, min_variant, batch, limits)
        incumbents[rows], results[rows] = batch.incumbents, batch.results
    is_timed_out = ~results["is_solved"] & (results["seconds"] >= (limits.max_seconds or np.inf))
    return SearchResult(
        incumbents, results["incumbent_distance"], results["lower_bound"], results["is_near_tie"], is_timed_out
    )


def _iter_batches(problem: Problem, objective: Objective) -> Iterator[tuple[PreparedModel, Ints]]:
    """Yield row indices with their model. A row between the values of an integer feature needs all thresholds."""
    space = problem.space
    is_off_grid = ((space.round_up(problem.rows) > problem.rows) & space.is_whole).any(axis=1)
    for keeps_all_thresholds in (False, True):
        if len(rows := np.flatnonzero(is_off_grid == keeps_all_thresholds)):
            model = get_prepared_model(problem, keeps_all_thresholds)
            batch_size = count_batch_rows(problem, model, objective)
            for start in range(0, len(rows), batch_size):
                yield model, rows[start : start + batch_size]


def _prepare_search(
    problem: Problem, model: PreparedModel, geometry: Geometry, objective: Objective, exclude_near_ties: bool
) -> PreparedSearch:
    metric = EMPTY_METRIC
    if (precision := geometry.precision) is not None:
        metric = problem.per_training(
            ("exact", problem.distance), lambda: build_metric(precision, geometry.weights, problem.space)
        )
    features = model.domain.features.copy()
    features["weight"], features["is_tabulated"] = objective.weights, objective.kind == "sum"

    states = model.states.copy()
    states["distance_kind"] = DISTANCE_KINDS.index(objective.kind)
    states["caps_sum"] = geometry.kind == "sum"
    states["relative_gap"], states["absolute_gap"] = compute_pruning_gap(problem.distance, geometry.kind == "cosine")
    if exclude_near_ties:
        states["safety_factor"] = SAFE_MARGIN_FACTOR
        states["compares_raw_sums"] = False
    return PreparedSearch(model, model.domain._replace(features=features), metric, states)


def _get_min_variant(problem: Problem, objective: Objective, excluded_sets: Bools) -> Variant:
    space = problem.space
    is_coupled = bool(space.derived) or not space.rules.is_single_feature.all()
    has_exclusions = problem.count > 1 or excluded_sets.shape[1] > 0
    has_norm = objective.kind in ("manhattan", "euclidean") and not objective.has_knots
    is_plain = has_norm and not (is_coupled or has_exclusions)
    return Variant.PLAIN if is_plain else Variant.COMPLETE


def _search_batch(
    problem: Problem, search: PreparedSearch, min_variant: Variant, batch: RowBatch, limits: SearchLimits
) -> None:
    """Give every row a short search, with the rows divided among the threads. Then continue the unsolved rows."""
    short_limits = limits.scale_by(MAX_SHORT_SEARCH_FRACTION)
    short_limits = replace(short_limits, max_nodes=min(short_limits.max_nodes, SHORT_SEARCH_NODES))
    variant = load_variant(min_variant, search, batch)
    rows_per_thread = max(1, math.ceil(len(problem.rows) / problem.threads))
    searches = {
        start: BatchSearch(search, variant, batch.select_rows(slice(start, start + rows_per_thread)), short_limits)
        for start in range(0, len(problem.rows), rows_per_thread)
    }
    while not all(problem.in_threads(lambda rows: searches[rows.start].run_time_slice(), rows_per_thread)):
        pass
    if not batch.results["is_solved"].all():
        variant = load_variant(max(variant, Variant.PLAIN_WITH_HARD_ROWS), search, batch)
        search_hard_rows(batch, WorkerFactory(search, variant), limits, problem.threads)
