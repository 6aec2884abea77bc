"""Per-cell statistics (summary.csv), and their aggregation over seeds and cells."""

import json

import numpy as np
import pandas as pd

from cfbench.report.scoring import Scores, divide_or_nan
from cfbench.results.frames import CELL, Results

FIRST_COLUMNS = [
    *CELL,
    *("status", "rows", "found", "reliability", "mean_distance", "seconds", "optimum_gap", "proved", "infeasible"),
]
MISS_COLUMNS = {"not_found": "not_found", "invalid": "invalid", "timeout": "timed_out", "error": "errors"}
COUNT_COLUMNS = ["rows", "found", "missed", "infeasible", *MISS_COLUMNS.values(), "violations"]
GAP_COLUMNS = ["optimum_gap", "optimum_gap_low", "optimum_gap_high"]
TIMER_COLUMNS = ["warm_up_seconds", "fit_seconds", "seconds", "seconds_per_row", "queries"]
STATUSES_BY_SEVERITY = ["error", "timeout", "unsupported", "ok"]


def summarize_by_seed(results: Results, scores: Scores) -> pd.DataFrame:
    """Compute the statistics of each cell and seed."""
    cells, outcomes = results.cells, results.outcomes
    rows = cells["rows"].astype(float).fillna(0).to_numpy()
    found = scores.sum_by_cell(scores.found)
    miss_counts = {
        name: scores.sum_by_cell((outcomes["status"] == status).to_numpy(bool)) for status, name in MISS_COLUMNS.items()
    }
    # An interrupted cell's seconds cover only the rows that it completed.
    timed_rows = np.where(cells["status"] == "ok", rows, rows - miss_counts["timed_out"] - miss_counts["errors"])
    proved_and_found = scores.proved & scores.found
    distance_sum = scores.sum_by_cell(scores.distance, scores.found)
    nearest_sum = scores.sum_by_cell(scores.nearest, scores.found)
    bound_sum = scores.sum_by_cell(scores.bound, scores.found)
    proved_distance_sum = scores.sum_by_cell(scores.distance, proved_and_found)
    unproved_and_found = ~scores.proved & scores.found
    unproved_distance_sum = scores.sum_by_cell(scores.distance, unproved_and_found)
    best_known_sum = scores.sum_by_cell(scores.nearest, unproved_and_found)
    is_unbounded = (bound_sum == 0) & (nearest_sum > 0)
    metrics = {name: outcomes[name].to_numpy(float) for name in results.metrics}
    statistics = {
        "rows": rows,
        "found": found,
        "reliability": divide_or_nan(found, rows),
        "mean_distance": divide_or_nan(distance_sum, found),
        "optimum_gap": divide_or_nan(proved_distance_sum, scores.sum_by_cell(scores.nearest, proved_and_found)) - 1,
        "proved": divide_or_nan(scores.sum_by_cell(scores.proved), rows),
        "infeasible": scores.sum_by_cell(scores.infeasible),
        "seed": cells["seed"],
        "missed": rows - found,
        **miss_counts,
        "optimum_gap_low": divide_or_nan(distance_sum, nearest_sum) - 1,
        "optimum_gap_high": np.where(is_unbounded, np.inf, divide_or_nan(distance_sum, bound_sum) - 1),
        "best_known_gap": divide_or_nan(unproved_distance_sum, best_known_sum) - 1,
        "optimal": divide_or_nan(scores.sum_by_cell(scores.proved & (scores.factor == 1)), rows),
        "score": scores.compute_cell_means(1 / scores.factor, ~scores.infeasible),
        "score_low": scores.compute_cell_means(scores.compute_bound_ratios(), ~scores.infeasible),
        "seconds_per_row": divide_or_nan(cells["seconds"].to_numpy(float), timed_rows),
        "cpu_seconds": cells["cpu_seconds"],
        **{name: cells[name] for name in ("fit_seconds", "warm_up_seconds", "queries")},
        "threads": cells["threads"].astype("Int64"),
        "violations": scores.sum_by_cell(outcomes["violations"].to_numpy(float)),
        **{f"mean_{name}": scores.compute_cell_means(values, ~np.isnan(values)) for name, values in metrics.items()},
    }
    for gap, column in results.gaps.items():
        has_reference = ~np.isnan(metrics[column])
        reference_sum = scores.sum_by_cell(metrics[column], has_reference)
        is_reserved = gap in statistics or gap in cells
        statistics[f"metric_{gap}" if is_reserved else gap] = (
            divide_or_nan(scores.sum_by_cell(scores.distance, has_reference), reference_sum) - 1
        )
    summary = pd.concat(
        [cells[[*CELL, "status", "seconds"]], pd.DataFrame(statistics), cells[["message", "log"]]], axis=1
    )
    summary = summary.astype(dict.fromkeys(COUNT_COLUMNS, np.int64))
    return summary[FIRST_COLUMNS + [name for name in summary if name not in FIRST_COLUMNS]]


def aggregate_cells(summary: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Aggregate `summary` to one row per combination of `keys`, in benchmark file order.

    Counts are summed and the status is the most severe. Other numeric columns are means, with the standard deviation
    over seeds in `NAME_spread`. Unsupported cells contribute only to the counts.
    """
    mean_columns = [name for name in summary.select_dtypes("floating") if name not in keys]
    is_supported = summary["status"] != "unsupported"
    severity = summary["status"].map(STATUSES_BY_SEVERITY.index)
    summary = summary.assign(severity=severity, proved=summary["proved"].where(is_supported))
    groups = summary.groupby(keys, sort=False)
    seed_means = summary.groupby([*keys, "seed"], sort=False)[mean_columns].mean().groupby(level=keys, sort=False)
    status = groups["severity"].min().map(STATUSES_BY_SEVERITY.__getitem__).rename("status")
    spreads = seed_means.std().add_suffix("_spread")
    return pd.concat([status, groups[COUNT_COLUMNS].sum(), seed_means.mean(), spreads], axis=1).reset_index()


def compute_medians(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Compute the median gaps, times and queries over the cells of each group, indexed by `keys`.

    This is the only aggregation of gaps across cells. A gap is a ratio, so one cell whose optimum is near zero would
    dominate a mean. `cells` has one row per cell, already averaged over seeds, as in summary.csv.
    """
    return cells.groupby(keys, sort=False)[[*GAP_COLUMNS, "best_known_gap", *TIMER_COLUMNS]].median()


def compute_proved_fraction(summary: pd.DataFrame) -> float:
    """Compute the fraction of all rows whose optimum is proved, however many explainers ran on each row."""
    problems = summary.groupby(["dataset", "model", "distance", "seed"])[["rows", "proved"]].max()
    return float((problems["rows"] * problems["proved"]).sum() / max(1, problems["rows"].sum()))


def aggregate_by_model(summary: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Aggregate each explainer and model over datasets and distances. Gaps are medians, and `proved` counts rows."""
    keys = ["explainer", "model"]
    supported = summary[summary["status"] != "unsupported"]
    totals = supported.assign(proved=supported["proved"] * supported["rows"]).groupby(keys)[["proved", "rows"]].sum()
    gaps = compute_medians(cells, keys)[GAP_COLUMNS].assign(proved=totals["proved"] / totals["rows"])
    mean_columns = [*gaps, *gaps.add_suffix("_spread")]
    return aggregate_cells(summary, keys).drop(columns=mean_columns).join(gaps, on=keys)


def summarize_by_cell(summary: pd.DataFrame) -> pd.DataFrame:
    """Compute summary.csv: one row per cell, aggregated over seeds."""
    cells = aggregate_cells(summary, CELL)
    texts = summary[["message", "log"]].where(lambda frame: frame != "")
    groups = summary.assign(**texts).groupby(CELL, sort=False)
    extra_columns = groups.agg(
        seeds=("seed", "size"), threads=("threads", "max"), message=("message", "first"), log=("log", "first")
    )
    cells = pd.concat([cells, extra_columns.fillna({"message": "", "log": ""}).reset_index(drop=True)], axis=1)
    spreads = [f"{name}_spread" for name in ("reliability", "mean_distance", "seconds", "optimum_gap")]
    return cells[[*summary.rename(columns={"seed": "seeds"}).columns, *spreads]]


def add_sweep_columns(summary: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Add `param_NAME` to summary.csv for each swept parameter. `cells` is `Results.cells`."""
    sweeps = [
        {name: json.dumps(value) if isinstance(value, list | dict) else value for name, value in sweep.items()}
        for sweep in cells.drop_duplicates(CELL)["sweep"]
    ]
    return pd.concat([summary, pd.DataFrame(sweeps, index=summary.index).add_prefix("param_")], axis=1)
