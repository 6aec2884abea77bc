"""The steps around the search, the metrics and the distances, at ten times the usual size in each dimension."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from cfbench.features.restoring import restore_frame
from cfbench.io.reading import read_table
from cfbench.io.writing import write_table
from cfbench.registry.plugins import get_installed_registry
from cfbench.report import write_report
from cfbench.results.entries import BatchRecord, CellEntry
from cfbench.results.exports import export_rows
from cfbench.results.loading import StoredRun
from sweeps.cases import BOOSTER, LINEAR, Case, scale_case
from sweeps.commands import write_benchmark
from sweeps.timing import TableRow, Timer, format_number

BATCH_ROWS = 500
STAGE_ROW_COUNT = 5000
METRIC_ROW_COUNT = 200
RESULT_ROW_COUNT = 100

type Steps = Iterator[tuple[str, Callable[[], object]]]


def _measure_steps(timer: Timer, steps_by_size: dict[str, Callable[[Path], Steps]]) -> Iterator[TableRow]:
    """Yield a table row for each step, with a column for each size."""
    table: dict[str, TableRow] = {}
    for size, iter_steps in steps_by_size.items():
        with tempfile.TemporaryDirectory() as temporary:
            steps = dict(iter_steps(Path(temporary)))
            for name in timer.select_labels(steps):
                if name not in table:
                    steps[name]()  # The first call pays for imports.
                usage = timer.measure_call(steps[name])
                table.setdefault(name, {"step": name})[size] = (
                    f"{format_number(1000 * usage.seconds)} ({usage.megabytes:.0f})"
                )
    yield from table.values()


def _scale_steps(iter_steps: Callable[..., Steps], case: Case, row_count: int) -> dict[str, Callable[[Path], Steps]]:
    sizes = {size: (scaled, row_count) for size, scaled in scale_case(case).items()}
    sizes["10x rows"] = case, 10 * row_count
    return {size: partial(iter_steps, *arguments) for size, arguments in sizes.items()}


def measure_stages(timer: Timer) -> Iterator[TableRow]:
    """Milliseconds (peak MB) for each step around the search, on 5,000 rows of a linear model."""
    return _measure_steps(timer, _scale_steps(_iter_stages, LINEAR, STAGE_ROW_COUNT))


def measure_metrics(timer: Timer) -> Iterator[TableRow]:
    """Milliseconds (peak MB) to set up each metric and distance, and measure 200 rows of the booster."""
    return _measure_steps(timer, _scale_steps(_iter_metrics, BOOSTER, METRIC_ROW_COUNT))


def measure_results(timer: Timer) -> Iterator[TableRow]:
    """Milliseconds (peak MB) to load, export and report a finished run of 12 cells of 100 rows."""
    sizes = {
        "usual": (BOOSTER, RESULT_ROW_COUNT, 1),
        "10x columns": (scale_case(BOOSTER)["10x columns"], RESULT_ROW_COUNT, 1),
        "10x rows": (BOOSTER, 10 * RESULT_ROW_COUNT, 1),
        "10x cells": (BOOSTER, RESULT_ROW_COUNT, 10),
    }
    return _measure_steps(timer, {size: partial(_iter_result_steps, *arguments) for size, arguments in sizes.items()})


def _iter_stages(case: Case, count: int, directory: Path) -> Steps:
    rows, model, train = case.get_test_rows(count), case.model, case.train
    for kind in ("csv", "parquet"):
        write_table(rows, directory / f"rows.{kind}")
        yield f"write {kind}", partial(write_table, rows, directory / f"rows.{kind}")
        yield f"load {kind}", partial(read_table, directory / f"rows.{kind}")
    yield "infer from the training rows", lambda: cfbench.make_problem(model, rows[:1], train=train.sample(frac=1))
    yield "encode and predict the rows", partial(cfbench.make_problem, model, rows, train=train)

    problem = cfbench.make_problem(model, rows, train=train)
    points = np.roll(problem.rows, 1, axis=0)
    validation = validate_candidates(problem, points)
    batches = [slice(start, start + BATCH_ROWS) for start in range(0, count, BATCH_ROWS)]
    yield "validate", lambda: [validate_candidates(problem.select(batch), points[batch]) for batch in batches]
    changed, found = problem.space.changed(problem.rows, validation.points), validation.status == "found"
    yield "restore the user's frame", partial(restore_frame, rows, problem.model.schema, points, changed, found)
    yield "store", partial(CellEntry(directory).write_batch, BatchRecord(0, count, 0, 0, 1), validation)


def _iter_metrics(case: Case, count: int, directory: Path) -> Steps:
    registry = get_installed_registry()
    problem = cfbench.make_problem(case.model, case.get_test_rows(count), train=case.train, count=2)
    candidates = registry.explainers["exact"]().explain(problem)
    has_all = candidates.found.all(axis=1)
    problem, sets = replace(problem.select(has_all), count=1), candidates.points[has_all]

    def measure_metric(metric: cfbench.Metric) -> object:
        return metric.measure(replace(problem, _train_cache={}), sets if metric.measures_sets else sets[:, 0])

    def measure_distance(distance_class: type[cfbench.Distance]) -> object:
        return distance_class(problem.space, problem.train)(problem.rows, sets[:, 0])

    # The `run` section has the metrics that need refits, which only a benchmark provides.
    for name, metric_class in registry.metrics.classes.items():
        if not metric_class.needs_refits:
            yield name, partial(measure_metric, metric_class())
    for name, distance_class in registry.distances.classes.items():
        yield name, partial(measure_distance, distance_class)


def _iter_result_steps(case: Case, count: int, seed_count: int, directory: Path) -> Steps:
    explainers = ["exact", "nearest_neighbour", "feature_tweaking"]
    distances = ["manhattan", "euclidean", "mad", "gower"]
    path = write_benchmark(directory, [case], count, explainers, distances, seeds=list(range(seed_count)))
    with contextlib.redirect_stderr(io.StringIO()):
        cfbench.run(path, directory / "results")
    stored = StoredRun(directory / "results")
    yield "rerun, with nothing to do", partial(cfbench.run, path, stored.directory)
    yield "load_results", partial(cfbench.load_results, stored.directory)
    yield "export the rows", partial(export_rows, stored, stored.read_results())
    yield "tables, plots and page", partial(write_report, stored.read_results(), stored.directory)
