"""Read a file of candidates that another program wrote."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cfbench.core.explainer import Candidates
from cfbench.core.problem import Problem
from cfbench.errors import InputError, NoDataRowsError
from cfbench.features.schema import Schema, Source
from cfbench.io.problem_description import choose_column_name
from cfbench.io.reading import open_table
from cfbench.io.table import Table
from cfbench.models.predictor import QueryCounter
from cfbench.utils.arrays import Bools, Floats, Ints
from cfbench.utils.escaping import quote_formula

# A continuous value this near the row's own, relatively, may be a copy that passed through text or float32.
COPY_TOLERANCE = float(np.finfo(np.float32).eps)


def read_candidates(problem: Problem, path: str | Path, encoding: str = "utf-8") -> Candidates:
    """Read candidates in the user's columns from a CSV, TSV, Parquet or .xlsx file.

    Parameters
    ----------
    problem : Problem
    path : str or Path
        The file has the model's columns, and `row`, a value of `problem.row_indices`. A row may occur up to
        `problem.count` times. One that is absent, or has only empty features, has no candidate; it timed out if the
        optional column `status` says "timeout". Other columns are ignored.
    encoding : str
        The encoding of a text file.

    Returns
    -------
    Candidates
        Its points have the shape (row_count, count, feature_count).

    Raises
    ------
    InputError
        If the file is unreadable, lacks a column, or has an unknown row or too many candidates for a row.
    """
    schema, empty = problem.model.schema, build_empty_candidates(problem)
    try:
        table = open_table(path, encoding)
    except NoDataRowsError:
        return empty
    row_column, status_column = (choose_column_name(name, schema) for name in ("row", "status"))
    table = _match_columns(table, schema, row_column, status_column)
    owners = _read_owners(table, row_column, problem)
    ranks = _rank_records(table, owners, problem)
    records = _read_points(table, schema)
    is_empty = np.isnan(records).all(axis=1)
    points, found, timed_out = empty.points, np.asarray(empty.found), np.zeros(len(problem.rows), dtype=bool)
    points[owners, ranks] = _restore_copied_values(problem, records, owners)
    found[owners, ranks] = ~is_empty
    if status_column in table.columns:
        is_timeout = table.read_labels(status_column, ["timeout"]).isin(["timeout"]).to_numpy()
        timed_out[owners[is_timeout]] = True
    return Candidates(points, found, timed_out=timed_out & ~found.any(axis=1))


def build_empty_candidates(problem: Problem) -> Candidates:
    """Build `problem.count` candidates for each row, none of which is found."""
    points = np.repeat(problem.rows[:, None], problem.count, axis=1)
    return Candidates(points, np.zeros(points.shape[:2], dtype=bool))


def _match_columns(table: Table, schema: Schema, row_column: str, status_column: str) -> Table:
    names = list(map(str, schema.columns))
    unquoted = {quote_formula(name): name for name in names if name not in table.columns}
    table = replace(table, columns={unquoted.get(name, name): column for name, column in table.columns.items()})
    table = table.rename_columns([*names, row_column, status_column])
    table.require_columns([row_column], "the index of each candidate's row")
    table.require_columns(names, "a feature")
    numeric_names = [str(name) for source in schema.sources if not _has_labels(source) for name in source.columns]
    return replace(table, evidence_columns=numeric_names)


def _has_labels(source: Source) -> bool:
    return source.categories is not None and not source.one_hot


def _read_owners(table: Table, row_column: str, problem: Problem) -> Ints:
    """Read, for each record, the index of its row in `problem.rows`."""
    values = table.read_numbers(row_column).to_numpy(np.float64, na_value=np.nan)
    owners: Ints = pd.Index(problem.row_indices.astype(np.float64)).get_indexer(values)
    if (owners < 0).any():
        index = int(owners.argmin())
        value = "empty" if np.isnan(values[index]) else f"{values[index]:.15g}"
        raise InputError(
            f"{table.format_location(index)}: {row_column!r} is {value}, which is not one of the "
            f"{len(problem.rows):,} rows to explain. Copy it from the column {row_column!r} of the exported rows.csv."
        )
    return owners


def _rank_records(table: Table, owners: Ints, problem: Problem) -> Ints:
    """Number the records of each row from 0."""
    ranks: Ints = pd.Series(owners).groupby(owners).cumcount().to_numpy()
    if (is_excess := ranks >= problem.count).any():
        index = int(is_excess.argmax())
        raise InputError(
            f"{table.format_location(index)}: row {problem.row_indices[owners[index]]} is repeated. It occurs "
            f"{(owners == owners[index]).sum():,} times, but count={problem.count}; remove records or raise `count`."
        )
    return ranks


def _read_points(table: Table, schema: Schema) -> Floats:
    columns = {}
    for source in schema.sources:
        for name in source.columns:
            if _has_labels(source):
                labels = source.categories or ()
                unquoted = {quote_formula(label): label for label in labels} | {label: label for label in labels}
                column = table.read_labels(str(name), list(unquoted)).astype(object)
                columns[name] = column.mask(column.isin(list(unquoted)), column.map(unquoted))
            else:
                columns[name] = table.read_numbers(str(name)).to_numpy(np.float64, na_value=np.nan)
    try:
        return schema.encode(pd.DataFrame(columns))
    except InputError as error:
        raise InputError(f"{table.file_name}: {error}") from None


def _restore_copied_values(problem: Problem, points: Floats, owners: Ints) -> Floats:
    """Give the row's exact value to each that differs only by rounding, if the point then meets its target.

    Otherwise a rounded copy would count as a changed feature, and violate `immutable`.
    """
    rows = problem.rows[owners]
    is_rounded: Bools = np.isclose(points, rows, COPY_TOLERANCE, 0) & (points != rows) & ~problem.space.is_whole
    restored = np.where(is_rounded, rows, points)
    # The model may reject an infinite value, an unknown category or a new missing value.
    is_predictable = (np.isfinite(points) | np.isnan(rows)).all(axis=1)
    is_predictable &= ~(problem.space.is_categorical & (points >= problem.model.schema.category_counts)).any(axis=1)
    indices = np.flatnonzero(is_rounded.any(axis=1) & is_predictable)
    if len(indices):
        uncounted = replace(problem, model=replace(problem.model, queries=QueryCounter()))
        missed = indices[~uncounted.flips(restored[indices], owners[indices])]
        restored[missed] = points[missed]
    return restored
