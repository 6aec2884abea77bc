"""Rank the explainers of one comparison group, such that missing a row or failing a cell never improves a rank.

A problem is one dataset, model, distance and seed. A row scores the nearest known distance divided by the explainer's
distance, or 0 if it is missed. A problem scores the mean of its rows, or 0 if the explainer failed. Problems have equal
weights.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cfbench.report.scoring import Scores, divide_or_nan
from cfbench.report.summary import compute_medians
from cfbench.utils.arrays import Floats

PROBLEM_KEYS = ["dataset", "model", "distance", "seed"]
# Scores that agree to this many decimals are tied.
SCORE_DECIMALS = 6


def compute_problem_weights(summary: pd.DataFrame) -> Floats:
    """Compute each cell's weight in its explainer's score; 0 for a problem without solvable rows."""
    problems = summary.groupby(PROBLEM_KEYS, sort=False)
    is_scored = problems["score"].transform("count").to_numpy() > 0
    return np.asarray(is_scored / max(1, problems.ngroup()[is_scored].nunique()))


def compute_leaderboard(summary: pd.DataFrame, cells: pd.DataFrame, references: Collection[str]) -> pd.DataFrame:
    """Compute one row per explainer: `references`, which have no rank, and then the others by rank.

    `summary` holds one group's cells, and `cells` is `summary` aggregated over seeds.
    """
    weight = compute_problem_weights(summary)
    solvable_count = (summary["rows"] - summary["infeasible"]).to_numpy(float)
    optimal_count = (summary["optimal"] * summary["rows"]).to_numpy()
    weighted = summary.assign(
        score=weight * summary["score"].fillna(0),
        score_low=weight * summary["score_low"].fillna(0),
        solved=weight * np.nan_to_num(divide_or_nan(summary["found"].to_numpy(float), solvable_count)),
        optimal=weight * np.nan_to_num(divide_or_nan(optimal_count, solvable_count)),
        cells_ok=summary["status"] == "ok",
    )
    groups = weighted.groupby("explainer", sort=False)
    leaderboard = groups.agg(
        score=("score", "sum"),
        solved=("solved", "sum"),
        optimal=("optimal", "sum"),
        invalid=("invalid", "sum"),
        cells_ok=("cells_ok", "sum"),
    )
    medians = compute_medians(cells, ["explainer"])
    leaderboard.insert(3, "median_gap", medians["optimum_gap"])
    leaderboard.insert(4, "median_seconds_per_row", medians["seconds_per_row"])
    leaderboard["cells"] = len(summary.drop_duplicates(PROBLEM_KEYS))
    leaderboard["median_best_known_gap"] = medians["best_known_gap"]
    leaderboard["score_low"] = groups["score_low"].sum()
    leaderboard["reference"] = leaderboard.index.isin(references)
    seed_weight = weighted.assign(weight=weight).drop_duplicates(PROBLEM_KEYS).groupby("seed")["weight"].sum()
    seed_scores = weighted.groupby(["explainer", "seed"])["score"].sum().unstack(fill_value=0) / seed_weight
    leaderboard.insert(1, "score_spread", seed_scores.std(axis=1))
    if not weight.any():
        leaderboard[["score", "solved", "optimal"]] = np.nan
    if not summary["proved"].any():
        leaderboard["optimal"] = np.nan
    ranked_scores = leaderboard["score"].round(SCORE_DECIMALS).mask(leaderboard["reference"])
    leaderboard.insert(0, "rank", ranked_scores.rank(method="min", ascending=False).astype("Int64"))
    return leaderboard.sort_values("rank", kind="stable", na_position="first").reset_index()


def compute_profiles(summary: pd.DataFrame, scores: Scores, factors: Floats) -> pd.DataFrame:
    """Compute each explainer's fraction of rows solved within each of `factors` of the nearest known distance."""
    codes, names = pd.factorize(summary["explainer"])
    solvable_count = (summary["rows"] - summary["infeasible"]).to_numpy(float)
    is_selected = np.isin(scores.cell, summary.index)
    cell_positions = summary.index.get_indexer(scores.cell[is_selected])
    row_weight = np.nan_to_num(divide_or_nan(compute_problem_weights(summary), solvable_count))[cell_positions]
    bin_count = len(factors) + 1
    bin_index = codes[cell_positions] * bin_count + np.searchsorted(factors, scores.factor[is_selected])
    fractions = np.bincount(bin_index, row_weight, len(names) * bin_count).reshape(-1, bin_count)[:, :-1].cumsum(axis=1)
    return pd.DataFrame(fractions, index=names, columns=factors)
