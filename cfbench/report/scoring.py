"""Combine the bounds and counterfactuals of all cells into per-row optima and scores.

Cells with the same model key and distance solve the same problem, so they share the highest lower bound and the nearest
validated counterfactual of each row. A row is proved if the two are equal within tolerance, or if its bound is
infinite.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfbench.results.frames import Results
from cfbench.utils.arrays import Bools, Floats, Ints
from cfbench.utils.optimality import compute_bound_limits


@dataclass(frozen=True, eq=False)
class Scores:
    """Per-row scores. Each array is aligned with `Results.outcomes`."""

    cell: Ints
    row: Ints
    cell_count: int
    found: Bools
    distance: Floats
    nearest: Floats
    """The distance of the nearest counterfactual from any cell; infinite if there is none."""
    bound: Floats
    """The highest unrefuted lower bound: 0 if there is none, and equal to `nearest` where the row is proved."""
    proved: Bools
    infeasible: Bools
    factor: Floats
    """`distance / nearest`: 1 where they differ only by rounding, and infinite where the row was missed."""
    refutations: pd.DataFrame
    """One row per counterfactual below a claimed bound: cell, row, distance, bound, and the bound's claimant."""

    def sum_by_cell(self, values: Floats | Bools, where: Bools | None = None) -> Floats:
        """Sum `values` for each cell, over the rows selected by `where`."""
        weights = values if where is None else np.where(where, values, 0.0)
        return np.bincount(self.cell, weights, self.cell_count).astype(np.float64)

    def compute_cell_means(self, values: Floats | Bools, where: Bools) -> Floats:
        """Average `values` for each cell, over the rows selected by `where`; NaN if there are none."""
        return divide_or_nan(self.sum_by_cell(values, where), self.sum_by_cell(where))

    def compute_bound_ratios(self) -> Floats:
        """Compute each row's score with its lower bound in place of `nearest`: equal if proved, and 0 if missed."""
        return np.where(self.proved, 1 / self.factor, np.nan_to_num(divide_or_nan(self.bound, self.distance)))


def divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    """Divide elementwise, with NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def compute_scores(results: Results) -> Scores:
    """Compute each row's nearest counterfactual, lower bound and proof status from all cells."""
    cells, outcomes = results.cells, results.outcomes
    cell, row = (outcomes[name].to_numpy(np.int64) for name in ("cell", "row"))
    distance, claimed_bound, rounding = (
        outcomes[name].to_numpy(float) for name in ("distance", "lower_bound", "rounding")
    )
    found = (outcomes["status"] == "found").to_numpy(bool)
    row_id = _compute_row_ids(results, cell, row)

    relative, absolute = np.reshape([results.tolerances[name] for name in cells["distance"]], (-1, 2)).T
    floor, ceiling = compute_bound_limits(distance, rounding, relative[cell], absolute[cell])

    nearest = _reduce_by_row_id(np.fmin, row_id, distance, np.inf)
    # A bound above a validated counterfactual's distance is false, and invalidates all bounds of its cell.
    is_refuted = np.isin(cell, np.unique(cell[claimed_bound > _reduce_by_row_id(np.fmin, row_id, ceiling, np.inf)]))
    valid_bound = np.where(is_refuted, np.nan, claimed_bound)
    bound = _reduce_by_row_id(np.fmax, row_id, valid_bound, -np.inf)
    proved = bound >= _reduce_by_row_id(np.fmin, row_id, floor, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = np.where(floor <= nearest, 1.0, distance / nearest)
    return Scores(
        cell=cell,
        row=row,
        cell_count=len(cells),
        found=found,
        distance=distance,
        nearest=nearest,
        bound=np.where(proved, nearest, np.maximum(bound, 0)),
        proved=proved,
        infeasible=np.isposinf(bound),
        factor=np.where(found, factor, np.inf),
        refutations=_find_refutations(outcomes, row_id, claimed_bound, ceiling),
    )


def _compute_row_ids(results: Results, cell: Ints, row: Ints) -> Ints:
    """Assign an integer to each row of each problem, shared by all the problem's cells."""
    keys = results.models["key"].to_numpy()[results.cells["model_index"].to_numpy(np.int64)]
    problem = results.cells.assign(key=keys).groupby(["key", "distance"], dropna=False).ngroup().to_numpy()[cell]
    row_counts = np.zeros(len(results.cells), np.int64)
    np.maximum.at(row_counts, problem, row + 1)
    return np.asarray((np.cumsum(row_counts) - row_counts)[problem] + row)


def _reduce_by_row_id(reduction: np.ufunc, row_id: Ints, values: Floats, initial: float) -> Floats:
    reduced = np.full(row_id.max(initial=0) + 1, initial)
    reduction.at(reduced, row_id, values)
    return reduced[row_id]


def _find_refutations(outcomes: pd.DataFrame, row_id: Ints, claimed_bound: Floats, ceiling: Floats) -> pd.DataFrame:
    max_bound = _reduce_by_row_id(np.fmax, row_id, claimed_bound, -np.inf)
    is_below = ceiling < max_bound
    claimant = np.zeros(row_id.max(initial=0) + 1, np.int64)
    claimant[row_id[claimed_bound == max_bound]] = outcomes["cell"].to_numpy()[claimed_bound == max_bound]
    return outcomes.loc[is_below, ["cell", "row", "distance"]].assign(
        bound=max_bound[is_below], claimant=claimant[row_id[is_below]]
    )


def describe_contradictions(results: Results, scores: Scores) -> list[str]:
    """Return one message per cell that found a counterfactual below a claimed bound or on an infeasible row."""
    refutations = scores.refutations.assign(infeasible=np.isposinf(scores.refutations["bound"]))
    groups = refutations.sort_values("row").groupby(["cell", "claimant", "infeasible"])
    cells, messages = list(results.cells.itertuples()), []
    for refutation in groups.first().assign(rows=groups.size()).reset_index().itertuples():
        cell, claimant = cells[refutation.cell], cells[refutation.claimant].explainer
        rows = "1 row" if refutation.rows == 1 else f"{refutation.rows:,} rows"
        description = (
            f"solved {rows} that {claimant!r} proved infeasible "
            f"(row {refutation.row}: distance {refutation.distance:.9g})"
            if refutation.infeasible
            else f"is below the lower bound that {claimant!r} proved on {rows} "
            f"(row {refutation.row}: distance {refutation.distance:.9g}, bound {refutation.bound:.9g})"
        )
        messages.append(
            f"{cell.explainer!r} {description}, with dataset {cell.dataset!r}, model {cell.model!r}, distance "
            f"{cell.distance!r} and seed {cell.seed}. The model accepted the counterfactuals, so none of "
            f"the proofs of {claimant!r} in that cell are used."
        )
    return messages
