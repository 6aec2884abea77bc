"""Tables of per-cell and per-model statistics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import isinf, isnan, nan

import pandas as pd

from cfbench.report.summary import GAP_COLUMNS, MISS_COLUMNS, TIMER_COLUMNS
from cfbench.report.table import (
    SCORE_RANGE_NOTE,
    Entry,
    EntryFormatter,
    Record,
    Table,
    build_pivot_table,
    build_table,
    format_count,
    format_fraction,
    format_gap,
    format_milliseconds,
    format_score,
    format_significant,
    make_formatter,
)
from cfbench.results.frames import CELL

TEST_SCORES = ("accuracy", "r_squared")

ROW_KEYS = ["dataset", "distance", "explainer"]
# Mean distances within this relative difference of the lowest are highlighted too.
TIE_TOLERANCE = 1e-4
MAX_MESSAGE_LENGTH = 1000


def add_status(format_entry: Callable[[Record], Entry]) -> Callable[[Record], Entry]:
    """Wrap a formatter so that a status other than "ok" follows the value, or replaces it if no row was found."""

    def format_with_status(cell: Record) -> Entry:
        entry, status = format_entry(cell), cell["status"]
        if status == "ok":
            return entry
        highlight = "" if status == "unsupported" else "error"
        if not cell["found"]:
            return Entry(status, nan, highlight=highlight)
        status_text = "some unsupported" if status == "unsupported" else status
        return entry._replace(annotation=f"{entry.annotation} {status_text}".strip(), highlight=highlight)

    return format_with_status


def make_mean_formatter(column: str) -> Callable[[Record], Entry]:
    """Make a formatter for a mean over found rows, annotated with the count of missed rows."""
    return add_status(lambda cell: make_formatter(column)(cell)._replace(annotation=f"({cell['missed']:,})"))


def _select_columns(cells: pd.DataFrame, keys: Sequence[str], *names: str) -> pd.DataFrame:
    spreads = cells.filter([f"{name}_spread" for name in names]).dropna(axis=1, how="all")
    return cells[[*keys, "status", "rows", "found", *names, *spreads]]


def _get_aggregation_notes(keys: Sequence[str], statistic: str = "mean") -> list[str]:
    return [] if "dataset" in keys else [f"Each number is a {statistic} over datasets and distances."]


def _get_seed_notes(data: pd.DataFrame) -> list[str]:
    has_spread = any(name.endswith("_spread") for name in data)
    return ["Mean ± standard deviation over the seeds; counts are totals."] if has_spread else []


def build_reliability_table(cells: pd.DataFrame, keys: Sequence[str] = ROW_KEYS) -> Table:
    """Tabulate the fraction of rows with a valid counterfactual."""
    data = _select_columns(cells, [*keys, "model"], "reliability", "infeasible")
    note = "Share of all rows with a counterfactual that the model accepts."
    if data["infeasible"].any():
        note += " In brackets, the rows proved infeasible: no method can solve those."

    @add_status
    def format_entry(cell: Record) -> Entry:
        infeasible = f"[{cell['infeasible']:,}]" if cell["infeasible"] else ""
        return make_formatter("reliability", format_fraction)(cell)._replace(annotation=infeasible)

    notes = [note, *_get_aggregation_notes(keys), *_get_seed_notes(data)]
    return build_pivot_table("reliability", "Reliability", notes, data, keys, format_entry)


def build_distance_table(cells: pd.DataFrame) -> Table:
    """Tabulate mean distances, highlighting the lowest among the explainers that found the most rows."""
    problem_keys = [cells[key] for key in ("dataset", "model", "distance")]
    eligible = cells["mean_distance"].where(cells["found"] == cells["found"].groupby(problem_keys).transform("max"))
    has_competitors = cells["mean_distance"].groupby(problem_keys).transform("count") > 1
    nearest = has_competitors & (eligible <= eligible.groupby(problem_keys).transform("min") * (1 + TIE_TOLERANCE))
    data = _select_columns(cells, CELL, "mean_distance", "missed").assign(nearest=nearest)
    note = "Over the rows found. In parentheses, the rows missed: missing distant rows lowers a method's mean."
    notes = [note, *_get_seed_notes(data)]

    def format_entry(cell: Record) -> Entry:
        entry = make_mean_formatter("mean_distance")(cell)
        return entry._replace(highlight="best") if cell["nearest"] and not entry.highlight else entry

    return build_pivot_table("mean_distance", "Mean distance", notes, data, ROW_KEYS, format_entry)


def build_gap_table(cells: pd.DataFrame, keys: Sequence[str] = ROW_KEYS) -> Table:
    """Tabulate the gap to the optimum, as a range where some rows are unproved."""
    data = _select_columns(cells, [*keys, "model"], *GAP_COLUMNS, "proved", "missed")
    notes = [
        "A method's total distance over the optimum's on the rows that it found, minus 1 (rows missed).",
        "Where not every optimum is proved: the range that the bounds allow, and the share of rows proved."
        if (data["proved"] < 1).any()
        else "The optimum is proved for 100% of rows.",
    ]

    @add_status
    def format_entry(cell: Record) -> Entry:
        low, high, missed = cell["optimum_gap_low"], cell["optimum_gap_high"], f"({cell['missed']:,})"
        if cell["proved"] == 1 or isnan(low):
            return make_formatter("optimum_gap", format_gap)(cell)._replace(annotation=missed)
        limits = " to ".join(dict.fromkeys([format_gap(low), format_gap(high)]))
        text = f"{format_gap(low)} or more" if isinf(high) else limits
        return Entry(text, low, f"{missed} {format_fraction(cell['proved'])} proved")

    notes += _get_aggregation_notes(keys, "median") + _get_seed_notes(data)
    return build_pivot_table("optimum_gap", "Gap to the proved optimum", notes, data, keys, format_entry)


def build_time_table(cells: pd.DataFrame, keys: Sequence[str] = ROW_KEYS) -> Table:
    """Tabulate the explainers' wall time."""
    data = _select_columns(cells, [*keys, "model"], "seconds", "seconds_per_row", "cpu_seconds")
    notes = ["The explainer's own wall time for a cell in seconds, without warm-up or fit."]
    notes += _get_aggregation_notes(keys) + _get_seed_notes(data)
    format_entry = add_status(make_formatter("seconds", format_significant))
    return build_pivot_table("time", "Time", notes, data, keys, format_entry)


def build_score_table(cells: pd.DataFrame) -> Table:
    """Tabulate each cell's leaderboard score."""
    data = _select_columns(cells, CELL, "score", "score_low")
    notes = ["The nearest known distance over the method's own, as a mean over rows; a missed row scores 0."]
    if (data["score_low"].between(0, data["score"], inclusive="neither")).any():
        notes.append(SCORE_RANGE_NOTE)
    format_entry = add_status(format_score)
    return build_pivot_table("score", "Score", notes + _get_seed_notes(data), data, ROW_KEYS, format_entry)


def build_timer_table(medians: pd.DataFrame, keys: Sequence[str]) -> Table:
    """Tabulate each timer and the model queries. `medians` is from `compute_medians`, with `keys` as columns."""
    note = (
        "Medians over cells, for a whole cell. Warm-up is import and compilation, which mostly only a worker's first "
        "cell pays. Queries counts the points sent to the model; reading its trees or weights is no query."
    )
    columns = {
        "Warm-up s": make_formatter("warm_up_seconds", format_significant),
        "Fit s": make_formatter("fit_seconds", format_significant),
        "Explain s": make_formatter("seconds", format_significant),
        "ms per row": make_formatter("seconds_per_row", format_milliseconds),
        "Queries": make_formatter("queries", format_count),
    }
    return build_table("timers", "Warm-up, fit and queries", [note], medians[[*keys, *TIMER_COLUMNS]], keys, columns)


def aggregate_models(models: pd.DataFrame) -> pd.DataFrame:
    """Average the models' statistics over seeds, to one row per dataset and model."""
    groups = models.groupby(["dataset", "model"], sort=False)
    sizes = ["trees", "depth", "nodes", "features", "classes", "train_rows", "test_rows", "rows"]
    spreads = groups[list(TEST_SCORES)].std().add_suffix("_spread")
    return groups[[*TEST_SCORES, *sizes]].mean().join(spreads).reset_index()


def build_accuracy_table(models: pd.DataFrame) -> Table:
    """Tabulate the models' test accuracy, with R squared in its place for a regressor."""
    is_regression = models["r_squared"].notna()
    scores = {
        f"accuracy{suffix}": models[f"accuracy{suffix}"].mask(is_regression, models[f"r_squared{suffix}"])
        for suffix in ("", "_spread")
    }
    data = models[["dataset", "model"]].assign(**scores)
    title = f"Model {'R²' if is_regression.all() else 'accuracy'} on the test set"
    notes = []
    if is_regression.any() and not is_regression.all():
        notes = [f"R² in place of accuracy for {', '.join(models.loc[is_regression, 'dataset'].unique())}."]
    return build_pivot_table("accuracy", title, notes, data, ["dataset"], make_formatter("accuracy"))


def build_size_table(models: pd.DataFrame) -> Table:
    """Tabulate the sizes of the models and their data."""
    sizes = [name for name in models if name not in ("dataset", "model") and not name.startswith(TEST_SCORES)]
    titles = {name: name.replace("_", " ").capitalize() for name in sizes} | {"rows": "Rows explained"}
    columns = {titles[name]: make_formatter(name, format_count) for name in sizes}
    keys = ["dataset", "model"]
    return build_table("model_sizes", "Model sizes", [], models[[*keys, *sizes]], keys, columns)


def build_metric_table(
    name: str, title: str, cells: pd.DataFrame, keys: Sequence[str], directions: Mapping[str, str]
) -> Table:
    """Tabulate metric means. `directions` maps each metric to "lower" or "higher", whichever is better."""
    means = [f"mean_{metric}" for metric in directions]
    data = _select_columns(cells, keys, "missed", *means, "violations", "seconds_per_row")
    higher = [metric for metric, direction in directions.items() if direction == "higher"]
    note = "Means over the rows found, so read them with the rows missed. Lower is better"
    note += f", except for {', '.join(higher)}." if higher else "."
    note += " Violations counts the constraint violations of invalid candidates."
    columns = {
        "Missed": add_status(make_formatter("missed", format_count)),
        **{metric: make_formatter(f"mean_{metric}", format_significant) for metric in directions},
        "Violations": make_formatter("violations", format_count),
        "ms per row": make_formatter("seconds_per_row", format_milliseconds),
    }
    return replace(build_table(name, title, [note, *_get_seed_notes(data)], data, keys, columns), pinned_count=1)


def build_outcome_table(cells: pd.DataFrame) -> Table:
    """Tabulate each cell's row counts by status."""
    counts = ["rows", "found", "infeasible", *MISS_COLUMNS.values()]
    note = (
        "Invalid: the candidate failed validation. Infeasible: proved to have no counterfactual by "
        "any explainer; an explainer without its own proof also counts these rows as not found."
    )
    columns = {name.replace("_", " ").capitalize(): make_formatter(name, format_count) for name in counts}
    data = cells[[*CELL, "status", *counts]]
    return build_table("outcomes", "Rows by status", [note], data, CELL, {"Status": _format_status, **columns})


def build_failure_table(summary: pd.DataFrame) -> Table:
    """Tabulate each cell and seed whose status is not "ok"."""
    data = summary.loc[summary["status"] != "ok", [*CELL, "seed", "status", "message", "log"]]
    data = data.sort_values("status", kind="stable")
    columns: dict[str, EntryFormatter] = {
        "Seed": lambda cell: str(cell["seed"]),
        "Status": _format_status,
        "Message": lambda cell: " ".join(cell["message"].split())[:MAX_MESSAGE_LENGTH],
        "Log": lambda cell: Entry(cell["log"], link=cell["log"]),
    }
    return build_table("failures", "Cells that did not finish", [], data, CELL, columns)


def _format_status(cell: Record) -> Entry:
    return Entry(cell["status"], highlight="error" if cell["status"] in ("error", "timeout") else "")
