"""Tables that compare explainers: the leaderboard and the pairwise comparisons."""

from collections.abc import Sequence

import pandas as pd

from cfbench.report.comparison_groups import ComparisonGroup, concatenate_by_group, get_group_keys
from cfbench.report.pairwise import ALL_PAIRS_LIMIT, GROUP_KEYS, PAIR_KEYS, compare_pairs
from cfbench.report.scoring import Scores
from cfbench.report.table import (
    MISSING_ENTRY,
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
    make_formatter,
    make_range_formatter,
)


def make_quality_formatters(data: pd.DataFrame) -> dict[str, EntryFormatter]:
    """Make the formatters of the leaderboard's score, gaps and time. A column without a value in `data` is omitted."""
    has_optimum, has_best_known = data["median_gap"].notna().any(), data["median_best_known_gap"].notna().any()
    return {
        "Score": format_score,
        "Solved": make_formatter("solved", format_fraction),
        **({"Optimal": make_formatter("optimal", format_fraction)} if has_optimum else {}),
        **({"Gap": make_formatter("median_gap", format_gap)} if has_optimum else {}),
        **({"Gap to best known": make_formatter("median_best_known_gap", format_gap)} if has_best_known else {}),
        "ms per row": make_formatter("median_seconds_per_row", format_milliseconds),
    }


def build_leaderboard_table(
    data: pd.DataFrame, groups: list[ComparisonGroup], proved_fraction: float, unranked: Sequence[str]
) -> Table:
    """Build the table of `Analysis.leaderboard`. `unranked` lists the explainers that are in no group."""
    notes = [
        "Score: the nearest known distance over the method's own, as a mean over rows and then over cells. A missed "
        "row or a failed cell scores 0. Rows proved infeasible are left out.",
        f"The nearest known is the proved optimum for {format_fraction(proved_fraction)} of rows, and Gap covers only "
        "those. Gaps and time are medians over cells."
        if proved_fraction
        else "No optimum is proved, so the nearest known is the nearest counterfactual in this run: add an "
        "explainer that proves lower bounds. Gap and time are medians over cells.",
    ]
    if proved_fraction and data["median_best_known_gap"].notna().any():
        notes[-1] += " Gap to best known covers only the unproved rows."
    if (data["score_low"] > 0).any() and proved_fraction < 1:
        notes.append(f"{SCORE_RANGE_NOTE} Ranks follow the upper end.")
    if len(groups) > 1:
        notes.append(
            "Each group holds the cells that the same methods take, so compare only within a group. Coverage is the "
            "share of the run's cells that a method takes."
        )
        notes += [_describe_group(group, groups) for group in groups]
    if unranked:
        notes.append(f"Not ranked, since they take no scored cell: {', '.join(unranked)}.")
    columns: dict[str, EntryFormatter] = {
        "Rank": _format_rank,
        **({"Coverage": make_formatter("coverage", format_fraction)} if (data["coverage"] < 1).any() else {}),
        **make_quality_formatters(data),
        **({"Invalid": make_formatter("invalid", format_count)} if data["invalid"].any() else {}),
        "Cells ok": lambda row: Entry(f"{row['cells_ok']:,} of {row['cells']:,}", row["cells_ok"]),
    }
    return build_table("leaderboard", "Leaderboard", notes, data, [*get_group_keys(groups), "explainer"], columns)


def _format_rank(row: Record) -> Entry:
    if row["reference"]:
        return Entry("reference", 0)
    return MISSING_ENTRY if pd.isna(row["rank"]) else Entry(str(row["rank"]), row["rank"])


def _describe_group(group: ComparisonGroup, groups: list[ComparisonGroup]) -> str:
    """Name the group's models, and its datasets and distances unless it has all of the run's."""
    parts = []
    for key in ("model", "dataset", "distance"):
        labels = group.summary[key].unique()
        if key == "model" or any(not other.summary[key].isin(labels).all() for other in groups):
            parts.append(f"{key} {', '.join(labels)}")
    return f"Group {group.number}: {'; '.join(parts)}; {format_fraction(group.proved_fraction)} of rows proved."


def build_membership_table(groups: list[ComparisonGroup]) -> Table:
    """Tabulate the group of each dataset, model and distance."""
    data = concatenate_by_group(groups, [group.cells[GROUP_KEYS].drop_duplicates() for group in groups])
    return build_pivot_table(
        "groups", "The group of each cell", [], data, ["dataset", "distance"], lambda cell: cell["group"]
    )


def build_pairwise_tables(groups: list[ComparisonGroup], scores: Scores) -> list[Table]:
    """Compare the explainers of each group in pairs, over the group and in each of its cells."""
    is_large = [len(group.explainers) > ALL_PAIRS_LIMIT for group in groups]
    # `compare_pairs` then compares only with the first explainer, which must be the top-ranked competitor.
    orders = [
        list(dict.fromkeys([*group.competitors, *group.explainers])) if large else group.explainers
        for group, large in zip(groups, is_large, strict=True)
    ]
    comparisons = [compare_pairs(group.summary, scores, order) for group, order in zip(groups, orders, strict=True)]
    overall, by_cell = (concatenate_by_group(groups, list(frames)) for frames in zip(*comparisons, strict=True))
    note = (
        "On the rows that both solved: the explainer's mean distance divided by the other's, so below 1 is closer, "
        "with a 95% bootstrap interval over rows; then the share of rows where it is closer, tied and farther."
    )
    notes = [note]
    if any(is_large):
        notes.append(f"Among more than {ALL_PAIRS_LIMIT} explainers, only the top-ranked one's pairs are shown.")
    aggregation_note = "The ratio is a geometric mean over datasets, models and distances."
    overall_keys = [*get_group_keys(groups), *PAIR_KEYS]
    return [
        _build_pair_table("pairwise", "Pairwise comparison", [*notes, aggregation_note], overall, overall_keys),
        _build_pair_table(
            "pairwise_by_cell", "Pairwise comparison in each cell", notes, by_cell, GROUP_KEYS + PAIR_KEYS
        ),
    ]


def _build_pair_table(name: str, title: str, notes: Sequence[str], data: pd.DataFrame, keys: Sequence[str]) -> Table:
    columns = {
        "Rows": make_formatter("rows", format_count),
        "Mean ratio": make_formatter("mean_ratio"),
        "95% interval": make_range_formatter("ratio_low", "ratio_high"),
        **{column.capitalize(): make_formatter(column, format_fraction) for column in ("closer", "tied", "farther")},
    }
    return build_table(name, title, notes, data, keys, columns)
