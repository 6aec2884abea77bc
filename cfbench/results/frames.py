"""A finished run, as the report reads it. Everything else is derived from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

CELL = ["dataset", "model", "explainer", "distance"]
# The columns of `Results.outcomes` and outcomes.parquet, and the names X of summary.csv's own `mean_X` columns.
RESERVED_COLUMNS = frozenset([*CELL, "seed", "cell", "row", "group", "status", "value", "lower_bound"]) | {
    "rounding",
    "violations",
    "distance_spread",
    "set_size",
}


@dataclass(frozen=True, eq=False)
class Results:
    """The cells of one benchmark file, in its order. Names are the file's labels; `*_use` are the plugins' names."""

    models: pd.DataFrame
    """A row for each dataset, model and seed, indexed from 0.

    Columns: dataset, model, seed; dataset_use and model_use ("" for a user's file); key (equal keys mean the same
    model, rows and constraints); params (a dict); constrained; rows (explained), test_rows, train_rows, features,
    classes; accuracy (on the test set); trees, depth and nodes (NaN without a node table). The numbers are NaN
    where the model could not be prepared. Also: is_regression, and r_squared in place of accuracy where it is true;
    family ("trees", "linear", "network" or "other"; "" if not prepared); group_by (a column's name, or "").
    """
    cells: pd.DataFrame
    """A row for each cell and seed, indexed from 0.

    Columns: dataset, model, explainer, distance, seed; explainer_use; params (a dict); model_index (a row of
    `models`); status; message (the reason, unless ok); log (a path from the results directory, or ""); rows; seconds;
    cpu_seconds; fit_seconds; warm_up_seconds; queries (of `fit` and `explain` together); threads; declined (true if
    it is unsupported because of the explainer's declared capabilities); base_explainer (the label of its table)
    and sweep (a dict of its swept parameters, which `explainer` then has as a suffix: "mine[epsilon=0.01]").
    """
    outcomes: pd.DataFrame
    """A row for each explained row of each cell that is not unsupported, ordered by cell and row.

    Columns: cell (a row of `cells`); row (its index in the test set); status; distance (NaN unless found);
    lower_bound (the explainer's own claim: NaN if none, infinite if infeasible); rounding (how far below a valid
    bound the distance may lie); violations; then a column for each of `metrics`, NaN unless found. Also
    group (categorical; the row's `group_by` value as text), only if a dataset has `group_by`. With `count` above 1,
    these describe the row's nearest counterfactual, and the metric `set_size` is the number that it has.
    """
    metrics: Mapping[str, str]
    """For each measured metric, whether "lower" or "higher" is better. A distance is one too, as `NAME_distance`."""
    tolerances: Mapping[str, tuple[float, float]]
    """Each distance's `proof_tolerance`."""
    references: pd.DataFrame
    """Published numbers, as `cfbench.report.references.read_references` returns them."""
    provenance: Mapping[str, Any]
    """The keys are format_version, file, finished, config, versions, data_hashes and machine."""
    rows_of: Callable[[int], pd.DataFrame]
    """For a row of `models`: the explained rows in the user's units and labels, indexed by row."""
    counterfactuals_of: Callable[[int], pd.DataFrame]
    """For a row of `cells`: the counterfactuals of its found rows, laid out like `rows_of`."""
    changes_of: Callable[[int], pd.Series]
    """For a row of `cells`: how many of its found rows change each feature, by the feature's name. Quick."""
    count: int = 1
    """The number of counterfactuals requested for each row."""
    alternatives: pd.DataFrame | None = None
    """Unless `count` is 1, a row for each counterfactual. Columns: cell, row, rank (from 1), distance, lower_bound
    (given the row's earlier ones) and rounding."""
    distance_columns: frozenset[str] = frozenset()
    """The keys of `metrics` that are distances."""
    gaps: Mapping[str, str] = field(default_factory=dict)
    """Further gaps of summary.csv, each with the column of `outcomes` that holds its reference distance."""
    citations: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Under "datasets" and "explainers": the BibTeX of each plugin in the run that has one, by its `*_use` name."""
